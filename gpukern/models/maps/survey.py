"""A grid model's samples, wherever they are kept, and what its setup asks about them."""

from __future__ import annotations

import dataclasses
import functools
import logging
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpukern.engine.rows import column_ranges
from gpukern.geometry.spaces import Geometry
from gpukern.geometry.text import spans_text
from gpukern.io.fields import COLUMNS, Fields, labels_of
from gpukern.io.names import grid_names, stored_names
from gpukern.models.base import settings_of, take_names
from gpukern.models.maps import edges, layout
from gpukern.models.maps.long_tables import widened
from gpukern.models.maps.marks import MARKS, marks_of
from gpukern.models.maps.placement import Placement
from gpukern.models.maps.transforms import is_logged, require_positive
from gpukern.operations.arguments import on_host
from gpukern.scale.batches import Arrays, Batch, Outline, Targets, batch_rows
from gpukern.scale.targets import target_sets
from gpukern.validation.bandwidth.selection import numbered_groups
from gpukern.validation.suspects.screening import THRESHOLD, screened

_log = logging.getLogger("gpukern")
#: So many samples tell the share that is outside the bounds to about a hundredth.
_GLIMPSE = 4096


def _every(stride: int, batch: Arrays | Batch) -> np.ndarray:
    some = on_host("X", batch.samples[::stride])
    if batch.weights is None or not (counted := on_host("weights", batch.weights[::stride]) > 0).any():
        return some.copy()  # a view would keep its whole batch in memory
    return some[counted]


def _outermost(geometry: Geometry, batch: Arrays | Batch) -> np.ndarray:
    counted = batch.samples if batch.weights is None else batch.samples[batch.weights > 0]
    return on_host("X", layout.outermost(geometry, counted) if len(counted) else counted)


def _marks(count: int, logged: bool, batch: Arrays | Batch) -> np.ndarray:
    """A batch's share of the marks of ``count`` rows."""
    rows = slice(None, None, math.ceil(count / MARKS))
    return marks_of(batch.samples[rows], np.exp(batch.values[rows]) if logged else batch.values[rows])


def _itself(batch: Batch) -> Batch:
    return batch


@dataclass
class Survey:
    """Samples in the grid's CRS, as arrays in memory, or as an ``outline`` of batches, or as both.

    The arrays are needed where a kernel is to be chosen, and by the interpolators that `NEED_ALL_SAMPLES`.
    ``each(function)`` gives what a function finds in each batch. If ``more`` are to come, a target may have
    no value yet. The values are as they are mapped: logarithms, say, and with a column for each field.
    """

    placement: Placement
    samples: Arrays | None = None
    outline: Outline | None = None
    each: Callable[[Callable[[Any], Any]], Iterable[Any]] | None = None
    groups: Any = None
    more: bool = False
    fields: Fields | None = None
    #: If the samples were reshaped: how many rows they came in, and the marks of those.
    as_given: tuple[int, np.ndarray] | None = None
    #: Under ``robust``, how many of each column's values were found bad, and are now gaps.
    suspects: np.ndarray | None = None

    @classmethod
    def of(
        cls, model: Any, placement: Placement, given: Arrays, groups: Any = None, by: Any = None
    ) -> Survey:
        """From checked samples on the host. The model has their names, and gets those of any fields."""
        X, y, weights = given
        columns = y.reshape(len(y), -1)
        targets = grid_names(X.shape[1], columns.shape[1], *stored_names(model))[1]
        if is_logged(model):
            require_positive(columns, targets, "row {} of y".format)
        samples = Arrays(X, np.log(y), weights) if is_logged(model) else given
        survey = cls(placement, samples, groups=groups, as_given=(len(X), _marks(len(X), False, given)))
        survey = survey if by is None else survey.by_fields(model, by, targets)
        return survey.without_suspects(model) if model.robust else survey

    def without_suspects(self, model: Any) -> Survey:
        assert self.samples is not None
        suspect = screened(self.samples, THRESHOLD, settings_of(model, progress=False)).suspect
        values = np.where(suspect.reshape(self.samples.values.shape), np.nan, self.samples.values)
        return dataclasses.replace(
            self, samples=self.samples._replace(values=values), suspects=suspect.sum(axis=0)
        )

    def by_fields(self, model: Any, by: Any, targets: list[str]) -> Survey:
        assert self.samples is not None
        (X, y, _), groups = self.samples, self.groups
        samples = self.samples._replace(values=y.reshape(len(y), -1))
        if isinstance(by, str):
            if by != COLUMNS:
                raise ValueError(f"by must be {COLUMNS!r} or a label for each row, not {by!r}")
            return dataclasses.replace(self, samples=samples, fields=Fields.of_columns(targets))
        if len(labels := labels_of(by)) != len(X):
            raise ValueError(f"by must have a label for each of {len(X):,} rows, not {len(labels):,}")
        groups = None if groups is None else numbered_groups(groups, len(X))
        samples, groups, labels = widened(samples, groups, labels)
        fields = Fields(str(getattr(by, "name", None) or "time"), labels, tuple(targets))
        take_names(model, "target_names_", fields.column_names())
        return dataclasses.replace(self, samples=samples, groups=groups, fields=fields)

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

    def found(self, function: Callable[[Any], Any]) -> Iterable[Any]:
        """What a function finds in the samples in memory, or else in each batch."""
        return (
            [function(self.samples)] if self.samples is not None or self.each is None else self.each(function)
        )

    def rows(self, model: Any) -> tuple[int, np.ndarray | None]:
        """How many rows the samples came in, and the marks of those. Samples on a GPU give none."""
        if self.as_given is not None or not isinstance(self._known.samples, np.ndarray):
            return self.as_given or (self.count, None)
        found = self.found(functools.partial(_marks, self.count, is_logged(model)))
        return self.count, np.concatenate(list(found))

    def in_memory(self, model: Any) -> Arrays | None:
        """The samples, which are gathered if they are no more than one batch."""
        if self.samples is not None or self.count > batch_rows(model.memory, self._known.rows.shape[1]):
            return self.samples
        batch = Batch.joined(list(self.found(_itself)))
        return Arrays(batch.samples, batch.values, batch.weights)

    def split(self, model: Any, names: Sequence[str]) -> tuple[list[Targets], np.ndarray | None]:
        """The sets of targets to map together, and under ``missing="skip"`` how many samples each has."""
        if model.missing != "skip" and self.fields is None and not np.any(self.suspects):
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
        kriged = model.interpolator == "kriging" or model.std
        if self.fields is not None:
            # Fields with the same stations share a plan, and under kriging those of one target alone.
            each = len(self.fields.labels) if kriged else len(names)
            kinds = [(known[:, c].tobytes(), c // each) for c in range(len(names))]
            plain = not gapped and each == len(names)
            return [None] if plain else target_sets(
                kinds
            ), counts if gapped or model.missing == "skip" else None
        # Kriging fits each target's covariance in any case, and a later batch may bring a gap anywhere.
        apart = (gapped and kriged) or self.more
        sets = target_sets([c if apart or c in gapped else None for c in range(len(names))])
        return sets, counts if model.missing == "skip" else None

    def _own_box(self, model: Any) -> np.ndarray:
        """That round the samples that count."""
        known = self._known if self.samples is None else self.samples
        X, weights, survey = known.samples, known.weights, self
        if model.missing == "skip" and self.samples is not None:
            weights = ~np.isnan(known.values).all(axis=1) * (1 if weights is None else weights)
            survey = dataclasses.replace(self, samples=known._replace(weights=weights))
        if model.geometry is None:
            return column_ranges(X if weights is None or weights.all() else X[weights > 0]).T
        found = survey.found(functools.partial(_outermost, model.geometry))
        return layout.own_box(model.geometry, np.concatenate(list(found)))

    def box(self, model: Any, names: Sequence[str]) -> np.ndarray:
        """The bounds, (d, 2). Where they are given and miss the samples, it says so."""
        known, template, axes = self._known, self.placement.template, list(self.placement.template_axes())
        geometry, units = model.geometry, getattr(model, "units_", ())
        if geometry is not None:
            geometry.check("X", column_ranges(known.samples))
        if model.bounds is None or len(axes) == self.dim:
            box = self._own_box(model)
        else:
            box = layout.stated_box(model.bounds, self.dim, geometry)
        if template is None and model.bounds is None:
            return box
        some = np.concatenate(list(self.found(functools.partial(_every, self.count // _GLIMPSE | 1))))
        if template is not None:
            box[axes] = template.extent
        some = some if geometry is None else geometry.about(np, some, box.mean(axis=1))
        if template is not None:
            own = column_ranges(known.samples if geometry is None else some).T
            if ((own[:, 1] < box[:, 0]) | (own[:, 0] > box[:, 1]))[axes].any() and not self.more:
                hint = edges.swap_hint(some, box, names)[1] or "if they are in another CRS, give crs (--crs)"
                raise ValueError(
                    f"the template ({spans_text(names, box, units)}) does not overlap the samples "
                    f"({spans_text(names, own, units)}): {hint}"
                )
        edges.warn_of_outside(some, box, names, units, "the bounds" if template is None else "the template")
        return box

    def rims(self, rims: edges.Rims, sets: Sequence[Targets]) -> list[np.ndarray]:
        """The rim of each set of targets."""
        return rims.merged(self.found(functools.partial(rims.of_batch, sets)))
