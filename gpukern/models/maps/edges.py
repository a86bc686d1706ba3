"""Samples and points beyond the edges of a grid."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpukern.backends.protocol import Array
from gpukern.geometry.grid import Grid
from gpukern.geometry.spaces import Geometry, Sphere
from gpukern.geometry.text import spans_text
from gpukern.kernels.units import Units
from gpukern.messages import warn
from gpukern.operations.arguments import Call, on_host
from gpukern.operations.estimates import far_from_samples
from gpukern.scale.batches import Arrays, Batch, Targets

#: A swap is tried among so many of the first axes.
_SWAPPED_AXES = 4


def _share_inside(samples: np.ndarray, box: np.ndarray) -> float:
    """An axis of no length is a slice, which holds the samples if it passes through them."""
    low, high = box.T
    cut = (low == high) & (samples.min(axis=0) <= low) & (low <= samples.max(axis=0))
    return float((((low <= samples) & (samples <= high)) | cut).all(axis=1).mean())


def swap_hint(samples: np.ndarray, box: np.ndarray, names: Sequence[str]) -> tuple[float, str]:
    """The greatest share of the samples that the box holds with two axes swapped, and words for that."""
    best, hint = 1.25 * _share_inside(samples, box), ""
    for a, b in itertools.combinations(range(min(len(box), _SWAPPED_AXES)), 2):
        swapped = box.copy()
        swapped[[a, b]] = box[[b, a]]
        if (share := _share_inside(samples, swapped)) > best:
            best, hint = (
                share,
                f"{names[a]} and {names[b]} may be swapped: the other way round, {share:.0%} are inside",
            )
    return best * bool(hint), hint


def warn_of_outside(
    samples: np.ndarray, box: np.ndarray, names: Sequence[str], units: Units, what: str
) -> None:
    """Warn if ``samples``, a fair choice among all of them, say that ``box`` (d, 2) is a slip.

    A box that lies mostly among the samples is a detail of the survey, however few of them it holds.
    """
    if (outside := 1 - _share_inside(samples, box)) < 0.25:
        return
    own = np.quantile(samples, [0.01, 0.99], axis=0, method="nearest").T  # without a few stray rows
    shared = np.minimum(own[:, 1], box[:, 1]) - np.maximum(own[:, 0], box[:, 0])
    detail = (shared >= np.minimum(np.ptp(box, axis=1) / 2, np.ptp(own, axis=1))).all()
    swapped, hint = swap_hint(samples, box, names)
    if (outside > 0.5 and not detail) or 1 - swapped <= outside / 4:
        share = "all" if outside == 1 else f"{min(outside, 0.99):.0%} of"
        warn(
            f"{share} the samples are outside {what} ({spans_text(names, box, units)}); most lie in "
            f"{spans_text(names, own, units, 7)}. {hint or 'Check that both are in the same units and order'}"
        )


@dataclass(frozen=True)
class Rims:
    """A grid's *rim* has, for each node on each of its faces, the sample in line with it that is nearest.

    Those tell, to within a cell, whether a point just off the grid is within ``distance`` of any sample.
    """

    grid: Grid
    distance: np.ndarray
    geometry: Geometry | None

    @property
    def _reach(self) -> np.ndarray:
        """The most that each coordinate changes within the distance of the grid."""
        if not isinstance(self.geometry, Sphere):
            return self.distance
        reach = self.geometry.in_coordinates(self.distance)
        reach[1] *= math.pi / 2  # an arc is at most so much longer than its chord
        poleward = min(np.abs(self.grid.extent[1]).max() + reach[1], 90)
        reach[0] = min(reach[1] / math.cos(math.radians(poleward)), 180)
        return reach

    def _of(self, samples: Array) -> np.ndarray:
        """Of samples on a GPU, only the rim comes to the host."""
        with Call((samples,)) as call:
            found = self._nearest_to_faces(call.open_backend().xp if call.on_device else np, samples)
            return np.unique(on_host("X", found).astype(np.float64), axis=0)

    def _nearest_to_faces(self, xp: Any, samples: Array) -> Array:
        grid, reach, found = self.grid, self._reach, []
        (low, high), first = np.transpose(grid.extent), np.array(grid.bounds)[:, 0]
        samples = samples if self.geometry is None else self.geometry.about(xp, samples, (low + high) / 2)
        around = xp.ones(len(samples), bool)
        for axis in range(grid.ndim):
            around &= (samples[:, axis] >= (low - reach)[axis]) & (samples[:, axis] <= (high + reach)[axis])
        for axis, end in {*enumerate(low), *enumerate(high)}:
            near = samples[around & (xp.abs(samples[:, axis] - end) <= reach[axis])]
            if not len(near):
                continue
            nodes = xp.zeros(len(near))
            for other, count in enumerate(grid.shape):
                if other != axis and count > 1:
                    place = xp.rint((near[:, other] - first[other]) / grid.resolution[other])
                    nodes = nodes * count + place.clip(0, count - 1)
            order = xp.lexsort(xp.stack([xp.abs(near[:, axis] - end), nodes]))
            nodes, is_first = nodes[order], xp.ones(len(near), bool)
            is_first[1:] = nodes[1:] > nodes[:-1]
            found.append(near[order[is_first]])
        return xp.concatenate([samples[:0], *found])

    def of_batch(self, sets: Sequence[Targets], batch: Arrays | Batch) -> list[np.ndarray]:
        """One batch's rim for each set of targets."""
        owns = (batch.of_targets(targets) for targets in sets)
        return [
            self._of(own.samples if own.weights is None else own.samples[own.weights > 0]) for own in owns
        ]

    def merged(self, rims: Iterable[list[np.ndarray]]) -> list[np.ndarray]:
        return [self._of(np.concatenate(each)) for each in zip(*rims, strict=True)]


def beyond_reach(
    grid: Grid, rims: Sequence[np.ndarray] | None, distance: np.ndarray, points: np.ndarray, **settings: Any
) -> np.ndarray:
    """Which ``points`` off the grid are beyond ``distance`` from the samples, with a column for each rim.

    With no rims, as from a file of version 1, it is those that are so far from the grid.
    """
    if rims is None:
        gaps = points - points.clip(*np.transpose(grid.extent))
        return np.linalg.norm(gaps / distance, axis=1, keepdims=True) > 1
    far = (
        far_from_samples(points, rim, distance, **settings) if len(rim) else np.ones(len(points), bool)
        for rim in rims
    )
    return np.column_stack(list(far))
