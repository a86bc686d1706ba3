"""The plain coordinates in which samples on a sphere, or along a period, are kriged.

A covariance must be positive definite, and a kernel of the shorter way round a circle need not be. One of
the chord always is. So each periodic axis becomes a circle in two axes, and the sphere a surface in three.

Samples within one hemisphere keep two axes, in the stereographic projection. That keeps shapes, so near
samples are the same there, and patches cost what they do in a plane. The kernel still reads the chord.
"""

from __future__ import annotations

import dataclasses
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpukern.backends.protocol import Array, Backend
from gpukern.engine.rows import column_ranges, fetched
from gpukern.geometry.charts import DEGREE, Globe
from gpukern.geometry.spaces import Geometry, Sphere, measured_in
from gpukern.kernels.angles import Angle
from gpukern.kernels.base import Kernel, with_bandwidths
from gpukern.kernels.formula import Metric, Term, Tracer
from gpukern.kriging.frame import PER_CELL, Frame

#: The projection sends the point opposite its centre to infinity. A point less than this many diameters
#: above it goes far away instead, which on the Earth moves it by a hundredth of a millimetre.
_OPPOSITE = 1e-24


@dataclass(frozen=True)
class _Stereographic(Geometry):
    """Projected points, as both the geometry that measures their chords and its chart."""

    radius: float

    def periods(self, dim: int) -> dict[int, float]:
        return {}

    def metric(self, tracer: Tracer, metric: Metric, scale: np.ndarray, angle: Angle) -> Term:
        return tracer.metric(Metric("squared", len(scale) + 1), np.r_[scale[0], scale], chart=self)

    def placed(self, xp: Any, points: Any, centre: np.ndarray) -> Any:
        def columns(rows: Any) -> list[Any]:
            spread = (rows[:, 0] ** 2 + rows[:, 1] ** 2) / (2 * self.radius) ** 2
            first = [-2 * self.radius * spread / (1 + spread), *(rows[:, a] / (1 + spread) for a in (0, 1))]
            return first + [rows[:, axis] for axis in range(2, len(centre))]

        pairs = zip(columns(points), columns(centre[None]), strict=True)
        return xp.stack([column - float(origin[0]) for column, origin in pairs], axis=1)


@dataclass(frozen=True, eq=False)
class KrigingSpace:
    """Its first ``dim`` axes stand for the samples' own, and any that a geometry adds follow them."""

    geometry: Geometry | None
    dim: int
    #: On a sphere, the point from which east, north and up are counted.
    centre: np.ndarray | None = None
    projected: bool = False

    @classmethod
    def of(cls, backend: Backend, geometry: Geometry | None, points: Array) -> KrigingSpace:
        dim = points.shape[1]
        if not isinstance(geometry, Sphere):
            return cls(geometry, dim)
        east, north, up = fetched(backend, Globe(1.0).placed(backend.xp, points, np.zeros(2)).mean(axis=0))
        # Rounded, so that neither the samples' order nor the backend moves it.
        middle = np.degrees([math.atan2(east, 1 + up), math.atan2(north, math.hypot(east, 1 + up))]).round(3)
        space = cls(geometry, dim, np.r_[middle, np.zeros(dim - 2)])
        lowest = column_ranges(space.placed(backend.xp, points))[0, -1]
        return dataclasses.replace(space, projected=bool(lowest >= -geometry.radius))

    @property
    def sources(self) -> list[int]:
        """For each axis, the samples' axis whose bandwidth it takes."""
        own = list(range(self.dim))
        if isinstance(self.geometry, Sphere):
            return [0, 0, *own[2:]] + [0] * (not self.projected)
        return own + list(self.geometry.periods(self.dim) if self.geometry else ())

    def tied(self, lengths: np.ndarray) -> np.ndarray:
        """A length for each axis, with the longest of them for axes that share a bandwidth."""
        sources = np.array(self.sources)
        return np.where(sources[:, None] == sources, lengths, 0).max(axis=1)

    def frame(self, covariance: Kernel, points: Array, per_cell: int = PER_CELL) -> Frame:
        """That of a covariance here, with one unit for axes that share a bandwidth."""
        frame = Frame.of(covariance, points, per_cell)
        return frame._replace(units=self.tied(frame.units))

    def placed(self, xp: Any, points: Array) -> Array:
        if self.geometry is None:
            return points
        if isinstance(self.geometry, Sphere) and self.centre is not None:
            radius = self.geometry.radius
            east, north, up, *others = Globe(radius).placed(xp, points, self.centre).T
            if not self.projected:
                return xp.stack([east, north, *others, up], axis=1)
            # Above the opposite point, in diameters. The first form keeps its digits there.
            low = (east * east + north * north) / (2 * radius * xp.maximum(-up, radius))
            height = xp.where(up < -radius, low, 1 + up / (2 * radius))
            east = xp.where(height < _OPPOSITE, 2 * radius * _OPPOSITE**0.5, east)
            height = xp.maximum(height, _OPPOSITE)
            return xp.stack([east / height, north / height, *others], axis=1)
        columns = list(points.astype(np.float64).T)
        for axis, period in self.geometry.periods(self.dim).items():
            turn = columns[axis] % period * (2 * math.pi / period)
            columns[axis] = xp.sin(turn) * (period / (2 * math.pi))
            columns.append(xp.cos(turn) * (period / (2 * math.pi)))
        return xp.stack(columns, axis=1)

    @property
    def is_curved(self) -> bool:
        """Whether places lie on a surface within its axes."""
        return len(self.sources) > self.dim

    def on_surface(self, backend: Backend, points: Array) -> Array:
        """The places nearest to any ``points`` (..., axes) of a curved space."""
        if isinstance(self.geometry, Sphere):
            rounds = [([0, 1, self.dim], self.geometry.radius, -self.geometry.radius)]
        else:
            periods = self.geometry.periods(self.dim).items() if self.geometry else ()
            rounds = [
                ([a, self.dim + k], period / (2 * math.pi), 0.0) for k, (a, period) in enumerate(periods)
            ]
        points = points.copy()
        for axes, radius, middle in rounds:
            points[..., axes[-1]] -= middle
            length = backend.xp.sqrt(sum(points[..., axis] ** 2 for axis in axes))
            for axis in axes:
                points[..., axis] *= radius / backend.xp.maximum(length, _OPPOSITE * radius)
            points[..., axes[-1]] += middle
        return points

    @property
    def unit_lengths(self) -> np.ndarray:
        """About how long a unit of each of the samples' axes is here."""
        lengths = np.ones(self.dim)
        if isinstance(self.geometry, Sphere):
            lengths[:2] = self.geometry.radius * DEGREE
        return lengths

    def covariance(self, kernel: Kernel) -> Kernel:
        """A kernel of the samples' own axes, as one of these."""
        if self.geometry is None:
            return kernel
        measured_in(self.geometry, kernel, self.dim)  # refuses one that has no meaning there
        kernel.to_formula(tracer := Tracer(np.zeros((1, self.dim))))
        if any(leaf.metric.kind != "squared" for leaf in tracer.leaves):
            raise ValueError("kriging measures a period by its chord: use Exponential in place of Laplacian")
        if self.projected and isinstance(self.geometry, Sphere):
            return measured_in(_Stereographic(self.geometry.radius), kernel, self.dim)
        return with_bandwidths(kernel, self.dim, lambda widths: widths[self.sources])

    def unprojected(self) -> KrigingSpace:
        """The one in which distances are the plain ones."""
        return dataclasses.replace(self, projected=False)

    def names(self, inputs: list[str]) -> list[str]:
        """Of the axes, from those of the samples'."""
        if isinstance(self.geometry, Sphere):
            return ["east", "north", *inputs[2:]] + ["up"] * (not self.projected)
        turning = self.sources[self.dim :]
        own = [f"sin({name})" if axis in turning else name for axis, name in enumerate(inputs)]
        return own + [f"cos({inputs[axis]})" for axis in turning]
