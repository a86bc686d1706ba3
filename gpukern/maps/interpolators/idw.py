"""Inverse distance weighting: the mean of all the samples, weighted by 1 / distance ** power."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from gpukern.kernels.base import finite_number
from gpukern.kernels.internal import InverseDistance
from gpukern.maps.interpolators.means import WeightedMean
from gpukern.maps.survey import Survey
from gpukern.messages import warn
from gpukern.operations.arguments import FLOAT32, Call, ShowProgress
from gpukern.scale.recipe import Recipe

#: Below the first, a sample cannot outweigh all the others at its own place; above the second, the weights of
#: near and far samples are too far apart.
_LEAST_POWER, _MOST_POWER = 0.1, 20
#: Float32 holds the weights of only the whole powers up to this.
_MOST_FLOAT32_POWER = 4
#: A tolerance that has a float32 table worked in float64.
_BEYOND_FLOAT32 = 1e-6


@dataclass(frozen=True)
class InverseDistanceWeighting(WeightedMean):
    power: float = 2

    shown = ("power",)
    is_judged_in_float64 = True  # which keeps the digits of close pairs, and those decide an inverse distance

    def check(self) -> None:
        if not _LEAST_POWER <= finite_number("power", self.power) <= _MOST_POWER:
            raise ValueError(f"power must be from {_LEAST_POWER} to {_MOST_POWER}, not {self.power!r}")

    def _works_in_float32(self, survey: Survey) -> bool:
        return (
            survey.settings["dtype"] == FLOAT32 and self.power % 1 == 0 and self.power <= _MOST_FLOAT32_POWER
        )

    def fit(self, survey: Survey, progress: ShowProgress) -> Self:
        Call((), **survey.settings).tolerance(self.tol)
        if survey.unit_sides is None and len(set(survey.length_units)) > 1:
            warn(
                "inverse distances add up axes of different units, such as metres and seconds: give "
                "`normalize=True`, or use an interpolator that has a bandwidth for each axis"
            )
        # Weights run from 1, across the grid, to 1e30 or 1e250 at a sample, and sums of those still fit.
        digits, floor = (30, 1e-18) if self._works_in_float32(survey) else (250, 1e-100)
        unit = survey.scale if survey.geometry is None else survey.geometry.in_coordinates(survey.scale)
        across = float(np.linalg.norm(np.ptp(survey.box, axis=1) / unit)) or 1.0
        lengths, least = tuple((survey.scale * across).tolist()), max(10 ** (-digits / self.power), floor)
        return self.replace(kernel_=InverseDistance(power=float(self.power), lengths=lengths, least=least))

    def recipe(self, survey: Survey, **more: Any) -> Recipe:
        if survey.settings["dtype"] == FLOAT32 and not self._works_in_float32(survey):
            more["tol"] = _BEYOND_FLOAT32
        return super().recipe(survey, **more)
