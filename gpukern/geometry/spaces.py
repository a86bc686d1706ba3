"""Geometries other than the plane, and a kernel that measures its distances in one."""

from __future__ import annotations

import dataclasses
import functools
import operator
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpukern.geometry.charts import DEGREE, Along, Cut, Globe, wrapped
from gpukern.geometry.grid import Grid
from gpukern.kernels.angles import Angle, axes_turned, stated
from gpukern.kernels.base import Kernel, finite_number, length_per_axis, rebuilt, unscaled
from gpukern.kernels.formula import Chart, Form, Metric, Term, Tracer, minimum
from gpukern.kernels.traits import Traits
from gpukern.kernels.units import Unit, Units, has_amounts, in_units

_KILOMETRE = Unit("kilometer", "meter", 1000.0)
#: As a model's ``geometry``, it says that none is to be chosen.
PLANE = "plane"


class Geometry(ABC):
    """How far apart two points are. Only gpukern's own code calls its methods."""

    @abstractmethod
    def periods(self, dim: int) -> dict[int, float]:
        """The period of each axis that has one. It refuses points of the wrong number of axes."""

    @abstractmethod
    def metric(self, tracer: Tracer, metric: Metric, scale: np.ndarray, angle: Angle) -> Term:
        """`Tracer.metric`, as it is measured here."""

    def check(self, name: str, box: np.ndarray, slack: float = 0.0) -> None:
        """Refuse points within ``box``, (2, d), that cannot be here."""
        self.periods(box.shape[1])

    def check_grid(self, grid: Grid) -> None:
        """A resolution that does not divide the span may carry the last node past its bound."""
        self.check("the grid", np.transpose(grid.bounds), grid.resolution[min(1, grid.ndim - 1)] * (1 - 1e-9))

    def restated(self, units: Units) -> Geometry:
        """For points in ``units``."""
        return self

    def length_units(self, units: Units, dim: int) -> Units:
        """What a distance along each axis is counted in."""
        return units

    def in_coordinates(self, lengths: np.ndarray) -> np.ndarray:
        """A length for each axis, as the least change of that coordinate that goes so far."""
        return lengths

    def about(self, xp: Any, points: Any, centre: np.ndarray) -> Any:
        """A float64 copy of the points, each moved by whole periods to within half of one of ``centre``."""
        moved = points.astype(np.float64)
        for axis, period in self.periods(len(centre)).items():
            moved[:, axis] = wrapped(xp, moved[:, axis], float(centre[axis]) - period / 2, period)
        return moved

    def box(self, points: np.ndarray) -> np.ndarray:
        """The least box round host points, (d, 2). Along a period it leaves out their widest gap."""
        box = np.array([[float(column.min()), float(column.max())] for column in points.T])
        for axis, period in self.periods(points.shape[1]).items():
            low, high = box[axis]
            if high - low > period / 2:
                x = np.sort(wrapped(np, points[:, axis].astype(np.float64), low, period))
                gaps = np.diff(x, prepend=x[-1] - period)
                first = int(gaps.argmax())
                box[axis] = x[first], x[first - 1] + period * (first > 0)
                box[axis] -= period * (
                    first > 0 and box[axis, 1] > period
                )  # -10 to 5, rather than 350 to 365
        return box

    def unwrapped(self, bounds: np.ndarray) -> np.ndarray:
        """Bounds, (d, 2), in which a pair that crosses the seam, such as (170, -170), rises: (170, 190)."""
        bounds = np.array(bounds, np.float64)
        for axis, period in self.periods(len(bounds)).items():
            if bounds[axis, 1] < bounds[axis, 0]:
                bounds[axis, 1] = wrapped(np, bounds[axis, 1], bounds[axis, 0], period)
        return bounds


@dataclass(frozen=True)
class Sphere(Geometry):
    """Points are longitude and latitude in degrees, then any ordinary axes.

    Bandwidths and distances are in the unit of ``radius``, which by default is the Earth's in kilometres. A
    distance is the chord, the straight line through the sphere. Longitudes may be in any range.
    """

    radius: float = 6371.0088

    def __post_init__(self) -> None:
        if finite_number("radius", self.radius) <= 0:
            raise ValueError(f"radius must be positive, not {self.radius!r}")
        object.__setattr__(self, "radius", float(self.radius))

    def periods(self, dim: int) -> dict[int, float]:
        if dim < 2:
            raise ValueError(f"on a sphere a point is a longitude and a latitude, but these have {dim} axis")
        return {0: 360.0}

    def check(self, name: str, box: np.ndarray, slack: float = 0.0) -> None:
        super().check(name, box)
        if abs(worst := max(box[:, 1].tolist(), key=abs)) > 90 + slack:
            hint = "may be swapped" if abs(worst) <= 360 else "may be swapped, or not in degrees"
            raise ValueError(
                f"{name} has a latitude of {worst:g}, which is beyond ±90. On a sphere the longitude comes "
                f"first and the latitude second: the columns {hint}"
            )

    def restated(self, units: Units) -> Geometry:
        for unit in filter(None, units[:2]):
            if not unit.name.startswith("deg"):
                raise ValueError(f"on a sphere, longitude and latitude must be in degrees, not {unit}")
        return self

    def length_units(self, units: Units, dim: int) -> Units:
        return (_KILOMETRE, _KILOMETRE, *(units or [None] * dim)[2:])

    def in_coordinates(self, lengths: np.ndarray) -> np.ndarray:
        return np.r_[lengths[:2] / (self.radius * DEGREE), lengths[2:]]

    def metric(self, tracer: Tracer, metric: Metric, scale: np.ndarray, angle: Angle) -> Term:
        self.periods(len(scale))
        if metric.kind != "squared":
            raise ValueError("the sphere has no L1 distance: use Exponential in place of Laplacian")
        if angle or scale[0] != scale[1]:
            raise ValueError(
                "on a sphere, a bandwidth or a distance is the same in every direction: give longitude and "
                "latitude one value, and no angle"
            )
        lifted = np.r_[scale[0], scale]
        return tracer.metric(Metric("squared", len(lifted)), lifted, chart=Globe(self.radius))


@dataclass(frozen=True)
class Periodic(Geometry):
    """Axes that repeat: one period for all, or one for each with None for an ordinary axis.

    A distance is taken the shorter way round each period. On an axis of times it may be a duration: "24h".
    """

    period: Any

    def __post_init__(self) -> None:
        many = (
            isinstance(self.period, list | tuple)
            or np.ndim(getattr(self.period, "magnitude", self.period)) > 0
        )
        given = list(self.period) if many else [self.period]
        if all(period is None for period in given):
            raise ValueError(f"period must be given for one axis at least, not {self.period!r}")
        each = [None if period is None else length_per_axis("period", period) for period in given]
        object.__setattr__(self, "period", tuple(each) if many else each[0])

    def restated(self, units: Units) -> Geometry:
        return Periodic(in_units("period", self.period, units)) if has_amounts(self.period) else self

    def periods(self, dim: int) -> dict[int, float]:
        each = self.period if isinstance(self.period, tuple) else (self.period,) * dim
        if len(each) != dim:
            raise ValueError(
                f"period has {len(each)} values, {self.period}, but the points have {dim} axes: "
                "give None for an axis that does not repeat"
            )
        return {axis: period for axis, period in enumerate(each) if period is not None}

    def metric(self, tracer: Tracer, metric: Metric, scale: np.ndarray, angle: Angle) -> Term:
        periods = self.periods(len(scale))
        if angle and min(periods) < axes_turned(angle):
            which = "two axes, so neither" if axes_turned(angle) == 2 else "three axes, so none of them"
            raise ValueError(f"angle={stated(angle)} turns the first {which} may have a period")

        def along(axes: list[int], chart: Chart, turn: Angle = 0.0) -> Term:
            return tracer.metric(Metric(metric.kind, len(axes)), scale[axes], angle=turn, chart=chart)

        # The shorter way between two points passes at most one of two opposite cuts.
        terms = [
            minimum(*(along([axis], Cut(axis, period, -share * period)) for share in (0.25, 0.75)))
            for axis, period in periods.items()
        ]
        if others := [axis for axis in range(len(scale)) if axis not in periods]:
            terms.append(along(others, Along(tuple(others)), angle))
        return functools.reduce(operator.add, terms)


def length_units(geometry: Geometry | None, units: Units, dim: int) -> Units:
    """The units of bandwidths and distances, between points in ``units``."""
    return units if geometry is None else geometry.length_units(units, dim)


def check_geometry(geometry: Any) -> Geometry | None:
    if not (geometry is None or isinstance(geometry, Geometry)):
        raise TypeError(f"geometry must be None, gk.Sphere() or gk.Periodic(...), not {geometry!r}")
    return geometry


class _Measuring:
    """A tracer whose metrics are those of a geometry."""

    def __init__(self, tracer: Tracer, kernel: InGeometry) -> None:
        self._tracer, self._kernel = tracer, kernel

    def __getattr__(self, name: str) -> Any:
        return getattr(self._tracer, name)

    def metric(
        self, metric: Metric, scale: np.ndarray | None = None, transform: Any = None, angle: Angle = 0.0
    ) -> Term:
        kernel, geometry = self._kernel.kernel, self._kernel.geometry
        if metric.kind not in ("squared", "l1"):
            raise ValueError(f"{geometry!r} changes distances, and {kernel!r} reads the coordinates instead")
        return geometry.metric(self._tracer, metric, np.ones(metric.width) if scale is None else scale, angle)


class InGeometry(Kernel):
    """``kernel``, of the distance in ``geometry``. Whatever takes a kernel so takes a geometry too."""

    kernel: Kernel
    geometry: Geometry

    def traits(self, dim: int) -> Traits:
        inner = self.kernel.traits(dim)
        return dataclasses.replace(inner, summands=None, within=None, power_law=None, geometry=self.geometry)

    def bandwidths(self, dim: int) -> np.ndarray | None:
        lengths = self.kernel.bandwidths(dim)
        return None if lengths is None else self.geometry.in_coordinates(lengths)

    def to_formula(self, tracer: Tracer) -> Form:
        return self.kernel.to_formula(_Measuring(tracer, self))  # type: ignore[arg-type]

    def __repr__(self) -> str:
        return repr(self.kernel)


def measured_in(geometry: Any, kernel: Kernel, dim: int) -> Kernel:
    """``kernel`` in a geometry, which None leaves plain. A constant factor stays outside, for `unscaled`."""
    if check_geometry(geometry) is None:
        return kernel
    inner, factor = unscaled(kernel, dim)
    measured = InGeometry(kernel=inner, geometry=geometry)
    measured.to_formula(Tracer(np.zeros((1, dim))))  # refuses a kernel that has no meaning there
    return measured if factor == 1 else factor * measured


def in_the_plane(kernel: Kernel) -> Kernel:
    """The kernel without its geometry."""
    return rebuilt(kernel, lambda part: part.kernel if isinstance(part, InGeometry) else part)
