"""``std``: standard errors for an interpolator that has none, from a kriging model of the same samples.

If the truth is spread about kriging's mean with kriging's variance, another map's expected squared error is
that variance plus the square of its difference from that mean. So it grows where peaks are flattened.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpukern.engine.job import Progress
from gpukern.engine.rows import Where
from gpukern.io.layers import FIELD_STD, STD, VALUES, Layer
from gpukern.io.samples import Legend
from gpukern.maps.interpolators.base import Interpolator
from gpukern.maps.interpolators.kriging import KrigingInterpolator
from gpukern.maps.parts import Need, Wants, check_flags
from gpukern.maps.steps.base import Step
from gpukern.maps.survey import Survey
from gpukern.operations.arguments import ShowProgress
from gpukern.operations.plan import PlanSummary
from gpukern.scale.surface import Block, Surface, in_turn


@dataclass(frozen=True)
class AddStandardErrors(Step):
    std: bool = False
    interpolator: Interpolator | None = None

    def check(self) -> None:
        check_flags(self, "std")

    @property
    def is_asked_for(self) -> bool:
        return bool(self.std) and not (self.interpolator and STD in self.interpolator.layers)

    @property
    def needs(self) -> list[Need]:
        return [Need(Wants.ALL_SAMPLES, "`std=True`"), Need(Wants.HOST, "`std=True`")]

    @property
    def layers(self) -> list[Layer]:
        return [STD, FIELD_STD]

    def wrapped(self, surface: Surface, survey: Survey, task_settings: Any) -> Surface:
        survey = survey.replace(max_distance=None)  # the surface's blanks are its errors' too
        kriging = KrigingInterpolator().fit(survey, False)
        return _SurfaceWithErrors(surface, kriging.surface(survey.replace(settings=task_settings)))

    def tags(self, legend: Legend) -> dict[str, str]:
        return {"standard_errors": "expected under a kriging model of the same samples"}


@dataclass
class _SurfaceWithErrors(Surface):
    surface: Surface
    kriged: Surface

    def __call__(self, where: Where, progress: ShowProgress = False) -> Block:
        with Progress(progress) as bar:
            block, best = self.surface(where, bar.part(0.2)), self.kriged(where, bar.part(0.8)).tables
        best[VALUES] -= block.tables[VALUES]
        for layer in (STD, FIELD_STD):
            block.tables[layer] = np.hypot(best[VALUES], best[layer], out=best[layer])
        return block

    def describe(self, where: Where) -> PlanSummary:
        return in_turn([self.surface.describe(where), self.kriged.describe(where)])
