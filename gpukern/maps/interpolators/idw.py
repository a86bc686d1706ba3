"""Inverse distance weighting: the mean of the samples, weighted by 1 / distance ** power."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from gpukern.geometry.grid import Grid
from gpukern.kernels.base import Kernel, finite_number
from gpukern.kernels.inverse import InverseDistance, InverseDistanceWithin, least_distance
from gpukern.maps.interpolators.means import WeightedMean
from gpukern.maps.interpolators.nearest import neighbour_surface
from gpukern.maps.parts import Need, Wants
from gpukern.maps.survey import Survey
from gpukern.messages import warn
from gpukern.operations.arguments import FLOAT32, Call, ShowProgress, whole_number
from gpukern.operations.overrides import warn_overridden
from gpukern.scale.recipe import Recipe
from gpukern.scale.surface import Surface

#: Below the first, a sample cannot outweigh all the others at its own place; above the second, the weights of
#: near and far samples are too far apart.
_LEAST_POWER, _MOST_POWER = 0.1, 20
#: Float32 holds the weights of only the whole powers up to this.
_MOST_FLOAT32_POWER = 4
#: A sample that is at the radius, but for rounding, is within it.
_RADIUS_SLACK = 1 + 1e-9


@dataclass(frozen=True)
class InverseDistanceWeighting(WeightedMean):
    power: float = 2
    radius: float | None = None
    neighbours: int | None = None

    shown = ("power", "radius", "neighbours")
    is_judged_in_float64 = True  # which keeps the digits of close pairs, and those decide an inverse distance

    def check(self) -> None:
        if not _LEAST_POWER <= finite_number("power", self.power) <= _MOST_POWER:
            raise ValueError(f"power must be from {_LEAST_POWER} to {_MOST_POWER}, not {self.power!r}")
        if self.radius is not None and finite_number("`radius`", self.radius) <= 0:
            raise ValueError(f"`radius` must be positive, not {self.radius!r}")
        if self.neighbours is not None:
            whole_number("`neighbours`", self.neighbours, 1)
            given = {"method": None if self.method == "auto" else self.method, "tol": self.tol}
            warn_overridden("`neighbours`, which are found exactly", **given)

    @property
    def needs(self) -> list[Need]:
        return [] if self.neighbours is None else [Need(Wants.ALL_SAMPLES, "`neighbours`")]

    @property
    def _reach(self) -> float:
        return math.inf if self.radius is None else self.radius * _RADIUS_SLACK

    def _works_in_float32(self, survey: Survey) -> bool:
        fits = self.power % 1 == 0 and self.power <= _MOST_FLOAT32_POWER and self.radius is None
        return fits and survey.settings["dtype"] == FLOAT32

    def _kernel(self, scale: np.ndarray) -> Kernel:
        """``scale`` is the unit of ``radius`` along each axis."""
        if self.radius is None:
            return self.kernel_
        whole, widths = self.kernel_, tuple((self._reach * scale).tolist())
        return InverseDistanceWithin(
            bandwidth=widths, power=whole.power, least=whole.least, radius=widths[0] / whole.lengths[0]
        )

    def fit(self, survey: Survey, progress: ShowProgress) -> Self:
        Call((), **survey.settings).tolerance(self.tol)
        if survey.unit_sides is None and len(set(survey.length_units)) > 1:
            warn(
                "inverse distances add up axes of different units, such as metres and seconds: give "
                "`normalize=True`, or use an interpolator that has a bandwidth for each axis"
            )
        unit = survey.scale if survey.geometry is None else survey.geometry.in_coordinates(survey.scale)
        across = float(np.linalg.norm(np.ptp(survey.box, axis=1) / unit)) or 1.0
        lengths, least = (
            tuple((survey.scale * across).tolist()),
            least_distance(self.power, self._works_in_float32(survey)),
        )
        return self.replace(kernel_=InverseDistance(power=float(self.power), lengths=lengths, least=least))

    def recipe(self, survey: Survey, **more: Any) -> Recipe:
        return super().recipe(survey, kernel=self._kernel(survey.scale), **more)

    def surface(self, survey: Survey) -> Surface:
        if self.neighbours is None:
            return super().surface(survey)
        return neighbour_surface(survey, self.neighbours, self.power, self._reach)

    def each_held_out(self, survey: Survey, labels: np.ndarray, rows: np.ndarray) -> np.ndarray | None:
        return super().each_held_out(survey, labels, rows) if self.neighbours is None else None

    def warn_of_lost(self, count: int, grid: Grid) -> None:
        if self.radius is None:  # beyond it, blanks are what was asked for
            super().warn_of_lost(count, grid)

    def weighing(self, grid: Grid, unit_sides: np.ndarray | None) -> tuple[Kernel, np.ndarray | None]:
        if self.neighbours is not None:
            raise ValueError(
                "with `neighbours`, a sample's weight is no one kernel: it depends on the others"
            )
        return self._kernel(np.ones(grid.ndim) if unit_sides is None else unit_sides), None
