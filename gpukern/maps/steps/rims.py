"""With ``max_distance``, a map keeps a few samples, to tell how far beyond its grid's edges it holds."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpukern.backends.protocol import Array
from gpukern.geometry.grid import Grid
from gpukern.geometry.spaces import Geometry, Sphere
from gpukern.io.samples import Samples, Targets
from gpukern.maps.parts import Need
from gpukern.maps.steps.base import Step
from gpukern.maps.survey import Survey
from gpukern.operations.arguments import Call, on_host
from gpukern.operations.estimates import far_from_samples
from gpukern.operations.lookup import Blanks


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

    def of_batch(self, sets: Sequence[Targets], batch: Samples) -> list[np.ndarray]:
        """One batch's rim for each set of targets."""
        return [self._of(batch.of_targets(targets).counted().points) for targets in sets]

    def merged(self, rims: Iterable[list[np.ndarray]]) -> list[np.ndarray]:
        return [self._of(np.concatenate(each)) for each in zip(*rims, strict=True)]


@dataclass(frozen=True)
class KeepRims(Step):
    max_distance: Any = None
    #: One for all the targets, or one for each. A file of version 1 has none.
    rim_: tuple[np.ndarray, ...] | None = None

    @property
    def needs(self) -> list[Need]:
        return []

    def on_grid(self, survey: Survey, grid: Grid) -> KeepRims:
        assert survey.max_distance is not None
        rims, columns = Rims(grid, survey.max_distance, survey.geometry), [own or [0] for own in survey.sets]
        found = list(survey.source.each(functools.partial(rims.of_batch, survey.sets)))
        if self.rim_ is not None:  # of the batches before
            found.append([self.rim_[own[0]] for own in columns])
        by_column = {c: rim for own, rim in zip(columns, rims.merged(found), strict=True) for c in own}
        return self.replace(rim_=tuple(by_column[c] for c in sorted(by_column)))

    def blanks(self, grid: Grid, distance: np.ndarray | None, settings: Any) -> Blanks | None:
        assert distance is not None
        return functools.partial(self._beyond, grid, distance, settings)

    def _beyond(self, grid: Grid, distance: np.ndarray, settings: Any, points: np.ndarray) -> np.ndarray:
        if self.rim_ is None:
            gaps = points - points.clip(*np.transpose(grid.extent))
            return np.linalg.norm(gaps / distance, axis=1, keepdims=True) > 1
        far = [
            far_from_samples(points, rim, distance, **settings) if len(rim) else np.ones(len(points), bool)
            for rim in self.rim_
        ]
        return np.column_stack(far)
