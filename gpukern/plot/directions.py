"""The directions of a variogram, and the pairs of samples that lie along each.

A pair's lag is measured on axes that share a unit, and never across them. On every other axis the two samples
must lie within a narrow *band* of each other, as they do down one hole, or at one time.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gpukern.geometry.spaces import Sphere
from gpukern.geometry.text import lengths_text
from gpukern.io.compass import is_latitude, is_longitude, map_axes
from gpukern.kernels.angles import rotation
from gpukern.kernels.base import finite_number
from gpukern.kernels.units import Units
from gpukern.kriging.space import KrigingSpace
from gpukern.plot.aspect import unit_ratio

#: Degrees to either side of a direction within which a pair counts.
_SECTOR = 22.5
#: Where more pairs than about this many are within reach, only some of the samples are paired.
_MOST_PAIRS = 2_000_000
#: The samples from which that is judged.
_PROBED = 2000
#: On more axes than this, hardly any pair lies along one of them, so a lag is measured on all.
_MOST_AXES = 4
#: Lags are so much shorter, lest rounding share equal ones between two classes, as on a regular grid.
_SHRUNK = 1 - 1e-9
#: The directions over which a model is averaged, for pairs in all directions.
_SPOKES = 12


class SamplePairs(NamedTuple):
    first: np.ndarray
    second: np.ndarray
    lags: np.ndarray
    #: How many of the samples were paired.
    samples: int


@dataclass(frozen=True, eq=False)
class Direction:
    """Both ``lag_axes`` and ``band_axes`` hold unit vectors of the kriging space, as rows."""

    name: str
    #: Those of the samples' axes whose panel it is drawn in. Its lags are in their unit.
    panel: tuple[int, ...]
    lag_axes: np.ndarray
    band_axes: np.ndarray
    #: Whether only the pairs in a sector about the first of the ``lag_axes`` count.
    has_sector: bool = False

    def spokes(self) -> np.ndarray:
        """Unit vectors that stand for its pairs."""
        if self.has_sector or len(self.lag_axes) == 1:
            return self.lag_axes[:1]
        # Evenly round two axes. Further ones go round twice as fast, and so on, which gives each its share.
        turns, axes = np.arange(_SPOKES) * (np.pi / _SPOKES), np.arange(len(self.lag_axes))
        spokes = np.cos(np.outer(turns, 1 + axes // 2) - np.pi / 2 * (axes % 2))
        return spokes / np.linalg.norm(spokes, axis=1, keepdims=True) @ self.lag_axes

    def pairs(self, points: np.ndarray, max_lag: float, bands: np.ndarray) -> SamplePairs:
        from scipy.spatial import cKDTree

        along = points @ self.lag_axes.T * _SHRUNK
        # In these coordinates, every pair that counts is at most 1 apart on each axis.
        boxed = np.c_[along / max_lag, points @ self.band_axes.T / bands]
        rows = np.random.default_rng(0).permutation(len(points))
        probe = cKDTree(boxed[rows[:_PROBED]])
        near = (probe.count_neighbors(probe, 1, p=np.inf) - probe.n) / 2
        if near:
            rows = rows[: math.ceil(probe.n * math.sqrt(_MOST_PAIRS / near))]
        first, second = rows[cKDTree(boxed[rows]).query_pairs(1, p=np.inf, output_type="ndarray").T]
        steps = along[second] - along[first]
        lags = np.linalg.norm(steps, axis=1)
        kept = (lags > 0) & (lags <= max_lag)
        if self.has_sector:
            kept &= np.abs(steps[:, 0]) >= lags * math.cos(math.radians(_SECTOR))
        return SamplePairs(first[kept], second[kept], lags[kept], len(rows))


def _turn_and_dip(angle: Any) -> tuple[float, float]:
    if np.shape(angle) not in ((), (2,)):
        raise ValueError(f"a direction is a turn, or a turn and a dip, not {angle!r}")
    turn, dip = angle if np.ndim(angle) else (angle, 0)
    return finite_number("angle", turn), finite_number("angle", dip)


class Compass:
    """Makes the directions of samples whose axes have these ``names``, ``units`` and ``spans``."""

    def __init__(self, space: KrigingSpace, names: Sequence[str], units: Units, spans: np.ndarray) -> None:
        self.space, self.names, self.units, self.spans = space, names, units, spans
        times = [unit is not None and unit.kind in ("date", "second") for unit in units]
        on_sphere = isinstance(space.geometry, Sphere)
        #: The map's two axes, if there are two.
        self.plane = (
            (0, 1)[: space.dim] if on_sphere or space.dim < 3 else tuple(sorted(map_axes(names, times)))
        )
        self.others = [axis for axis in range(space.dim) if axis not in self.plane]
        #: Whether a distance across both of them means something.
        self.is_map = on_sphere or (space.dim > 1 and self._compare(*self.plane))

    def _compare(self, a: int, b: int) -> bool:
        names = self.names[a], self.names[b]
        in_degrees = any(map(is_longitude, names)) and any(map(is_latitude, names))
        return in_degrees or unit_ratio(names, (self.units[a], self.units[b]), self.spans[[a, b]]) == 1

    def _on(self, *axes: int) -> Direction:
        """Pairs that differ on these of the samples' axes alone."""
        unit_vectors, own = np.eye(len(self.space.sources)), np.isin(self.space.sources, axes)
        name = "all directions" if len(axes) > 1 else f"along {self.names[axes[0]]}"
        return Direction(name, axes, unit_vectors[own], unit_vectors[~own])

    def describe_bands(self, direction: Direction, bands: np.ndarray) -> list[str]:
        """A line that says how near a pair's samples are on the other axes, if there are any."""
        texts = {}
        for vector, band in zip(direction.band_axes, bands, strict=True):
            axis = self.space.sources[np.abs(vector).argmax()]
            name = self.names[axis] if np.count_nonzero(vector) == 1 else "the offset across"
            texts[axis] = f"{name} within {lengths_text([float(f'{band:.2g}')], self.units[axis : axis + 1])}"
        return [", ".join(texts.values())] if texts else []

    def usual(self) -> list[Direction]:
        """All directions on the map, and then along each other axis."""
        if self.space.dim > _MOST_AXES:
            return [self._on(*range(self.space.dim))]
        groups = [self.plane] if self.is_map else [(axis,) for axis in self.plane]
        return [self._on(*axes) for axes in groups + [(axis,) for axis in self.others]]

    def towards(self, angle: Any) -> list[Direction]:
        """For one direction, or a sequence in which each is a turn, or a turn and a dip."""
        if self.space.geometry is not None:
            raise ValueError(
                f"angle={angle!r} is a direction in the plane, and the model is in {self.space.geometry!r}"
            )
        if self.space.dim < 2:
            raise ValueError(f"angle={angle!r} is a direction on two axes, but the samples have 1")
        wanted = list(map(_turn_and_dip, angle if np.iterable(angle) else [angle]))
        if not wanted:
            raise ValueError("angle holds no direction")
        # To ask for a direction between two axes is to say that they compare.
        is_map = self.is_map or any(turn % 90 for turn, _ in wanted)
        return [self._towards(turn, dip, is_map) for turn, dip in wanted]

    def _towards(self, turn: float, dip: float, is_map: bool) -> Direction:
        name = f"{turn:g}°, dip {dip:g}°" if dip else f"{turn:g}°"
        if dip and not self.others:
            raise ValueError(f"the direction {name} dips, but the samples have only two axes")
        if dip % 180 == 90:
            return self._on(self.others[0])
        if not (dip or is_map):
            return self._on(self.plane[turn % 180 == 90])
        axes = [*self.plane, self.others[0]] if dip else list(self.plane)
        if len({self.units[axis] for axis in axes}) > 1:
            held = ", ".join(f"{self.names[a]} in {self.units[a] or 'plain numbers'}" for a in axes)
            raise ValueError(f"the direction {name} runs across axes in different units: {held}")
        turned = np.eye(self.space.dim)
        turned[np.ix_(axes, axes)] = rotation((turn, dip, 0.0) if dip else turn)
        return Direction(name, self.plane, turned[list(self.plane)], turned[self.others], has_sector=True)
