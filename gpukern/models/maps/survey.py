"""A grid model's samples, wherever they are kept, and what its setup asks about them."""

from __future__ import annotations

import functools
import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpukern.engine.rows import column_ranges
from gpukern.geometry.grid import Grid
from gpukern.io.names import spans_text
from gpukern.models.maps import edges, layout
from gpukern.models.maps.placement import Placement
from gpukern.operations.arguments import on_host
from gpukern.scale.batches import Arrays, Batch, Outline, Targets
from gpukern.scale.targets import target_sets

_log = logging.getLogger("gpukern")
#: So many samples tell the share that is outside the bounds to about a hundredth.
_GLIMPSE = 4096


def _every(stride: int, batch: Arrays | Batch) -> np.ndarray:
    some = on_host("X", batch.samples[::stride])
    if batch.weights is None or not (counted := on_host("weights", batch.weights[::stride]) > 0).any():
        return some
    return some[counted]


@dataclass
class Survey:
    """Samples in the grid's CRS, as arrays in memory, or as an ``outline`` of batches, or as both.

    The arrays are needed where a kernel is to be chosen, and by the interpolators that `NEED_ALL_SAMPLES`.
    ``each(function)`` gives what a function finds in each batch. If ``more`` are to come, a target may have
    no value yet.
    """

    placement: Placement
    samples: Arrays | None = None
    outline: Outline | None = None
    each: Callable[[Callable[[Any], Any]], Iterable[Any]] | None = None
    groups: Any = None
    more: bool = False

    @property
    def _known(self) -> Any:
        """Samples that span all the others."""
        return self.samples if self.outline is None else self.outline.extremes

    @property
    def dim(self) -> int:
        return self._known.samples.shape[1]

    @property
    def count(self) -> int:
        return len(self._known.samples) if self.outline is None else self.outline.count

    def _found(self, function: Callable[[Any], Any]) -> Iterable[Any]:
        return (
            [function(self.samples)] if self.samples is not None or self.each is None else self.each(function)
        )

    def split(self, model: Any, names: Sequence[str]) -> tuple[list[Targets], np.ndarray | None]:
        """The sets of targets to map together, and under ``missing="skip"`` how many samples each has."""
        if model.missing != "skip":
            return [None], None
        if self.samples is not None:
            known, weights = ~np.isnan(self.samples.values), self.samples.weights
            gapped = np.flatnonzero(~known.all(axis=0)).tolist()
            counts = (known if weights is None else known[weights > 0]).sum(axis=0)
        else:
            assert self.outline is not None
            gapped, owns = (
                list(self.outline.gapped),
                (self.outline.of_targets([c]) for c in range(len(names))),
            )
            counts = np.array([0 if own is None else own.count for own in owns])
        if not self.more:
            for c in np.flatnonzero(counts == 0)[:1]:
                raise ValueError(f"the target {names[c]!r} has no value in any row of positive weight")
            _log.info("the samples of each target are %s", dict(zip(names, counts.tolist(), strict=True)))
        # Kriging fits each target's covariance in any case, and a later batch may bring a gap anywhere.
        apart = (gapped and model.interpolator == "kriging") or self.more
        return target_sets(len(names), range(len(names)) if apart else gapped), counts

    def box(self, model: Any, names: Sequence[str]) -> np.ndarray:
        """The bounds, (d, 2). Where they are given and miss the samples, it says so."""
        known, template, axes = self._known, self.placement.template, list(self.placement.template_axes())
        weights = known.weights
        if model.missing == "skip" and self.outline is None:
            weights = ~np.isnan(known.values).all(axis=1) * (1 if weights is None else weights)
        box = layout.bounds_for(None if len(axes) == self.dim else model.bounds, known.samples, weights)
        if template is None and model.bounds is None:
            return box
        some = np.concatenate(list(self._found(functools.partial(_every, self.count // _GLIMPSE | 1))))
        if template is not None:
            box[axes], own = template.extent, column_ranges(known.samples).T
            if ((own[:, 1] < box[:, 0]) | (own[:, 0] > box[:, 1]))[axes].any() and not self.more:
                hint = edges.swap_hint(some, box, names)[1] or "if they are in another CRS, give crs (--crs)"
                raise ValueError(
                    f"the template ({spans_text(names, box)}) does not overlap the samples "
                    f"({spans_text(names, own)}): {hint}"
                )
        edges.warn_of_outside(some, box, names, "the bounds" if template is None else "the template")
        return box

    def rims(self, grid: Grid, distance: np.ndarray, sets: Sequence[Targets]) -> list[np.ndarray] | None:
        """The `rim_of` each set of targets. Samples on a GPU stay there, and give none."""
        if not isinstance(self._known.samples, np.ndarray):
            return None
        found = self._found(functools.partial(edges.rims_of, grid, distance, sets))
        return edges.merged_rims(grid, distance, found)
