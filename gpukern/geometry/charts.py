"""Charts: coordinates in which a distance is the plain one.

Each puts a ``centre`` at its origin, and works from offsets to that, so that near points keep their digits.
"""

from __future__ import annotations

import functools
import math
import operator
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpukern.kernels.angles import Angle, rotation

DEGREE = math.pi / 180


def wrapped(xp: Any, x: Any, start: float, period: float) -> Any:
    """``x`` moved by whole periods to within one period from ``start``. What is there stays as it is."""
    return x - period * xp.floor((x - start) / period)


def _offsets(points: Any, centre: np.ndarray, first: int = 0) -> list[Any]:
    return [points[:, axis].astype(np.float64) - float(centre[axis]) for axis in range(first, len(centre))]


def _mixed(matrix: np.ndarray, columns: list[Any]) -> list[Any]:
    """``matrix`` times as many of the first columns as it takes, and then the others as they are."""
    first = [functools.reduce(operator.add, map(operator.mul, columns, row)) for row in matrix.tolist()]
    return first + columns[len(first) :]


@dataclass(frozen=True)
class Turn:
    """The first two or three axes, turned as a kernel's are by its ``angle``."""

    angle: Angle
    #: The greatest length of one unit of the coordinates that it mixes.
    length = 1.0

    @functools.cached_property
    def axes(self) -> np.ndarray:
        """The matrix whose rows are the turned axes, in the data's coordinates."""
        return rotation(self.angle)

    def placed(self, xp: Any, points: Any, centre: np.ndarray) -> Any:
        return xp.stack(_mixed(self.axes, _offsets(points, centre)), axis=1)

    def back(self, columns: list[Any]) -> list[Any]:
        """An offset or a slope along each turned axis, as one along each of the data's."""
        return _mixed(self.axes.T, columns) if self.angle else columns


@dataclass(frozen=True)
class Globe:
    """Longitude and latitude as three axes through the centre: east, north and up."""

    radius: float

    @property
    def length(self) -> float:
        return self.radius * DEGREE

    def placed(self, xp: Any, points: Any, centre: np.ndarray) -> Any:
        (longitude, latitude), middle = centre[:2].tolist(), float(centre[1]) * DEGREE
        east = wrapped(xp, points[:, 0].astype(np.float64), longitude - 180, 360)
        east, own = (east - longitude) * DEGREE, points[:, 1].astype(np.float64)
        north = (own - latitude) * DEGREE
        ring = xp.sin((90 - xp.abs(own)) * DEGREE) * self.radius  # a cosine that is exactly 0 at a pole
        sag = 2 * ring * xp.sin(east / 2) ** 2
        columns = [
            ring * xp.sin(east),
            self.radius * xp.sin(north) + sag * math.sin(middle),
            -2 * self.radius * xp.sin(north / 2) ** 2 - sag * math.cos(middle),
        ]
        return xp.stack([*columns, *_offsets(points, centre, 2)], axis=1)


@dataclass(frozen=True)
class Along:
    """Some of the axes."""

    axes: tuple[int, ...]

    def placed(self, xp: Any, points: Any, centre: np.ndarray) -> Any:
        return xp.stack([points[:, a].astype(np.float64) - float(centre[a]) for a in self.axes], axis=1)


@dataclass(frozen=True)
class Cut:
    """One periodic axis, cut open at ``start`` from the centre."""

    axis: int
    period: float
    start: float

    def placed(self, xp: Any, points: Any, centre: np.ndarray) -> Any:
        middle, x = float(centre[self.axis]), points[:, self.axis : self.axis + 1].astype(np.float64)
        return wrapped(xp, x, middle + self.start, self.period) - middle
