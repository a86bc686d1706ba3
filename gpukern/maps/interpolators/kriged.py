"""The layers of a kriging model, at any nodes."""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpukern.engine.job import Progress
from gpukern.engine.rows import Where
from gpukern.geometry.grid import Grid
from gpukern.io.layers import FIELD_STD, GRADIENTS, REALIZATIONS, STD, VALUES
from gpukern.kriging.model import KrigingModel
from gpukern.kriging.simulation.simulator import Simulator
from gpukern.maps.covariates import Covariates
from gpukern.operations.arguments import ShowProgress
from gpukern.operations.plan import PlanSummary
from gpukern.scale.surface import Block, Surface

#: So many realizations take about as long as the values with their standard errors.
_DRAWS_PER_MAP = 8


@dataclass
class KrigedSurface(Surface):
    model: KrigingModel
    settings: Any
    covariates: Covariates | None
    gradients: bool
    support: str
    realizations: int
    seed: int

    @functools.cached_property
    def _simulator(self) -> Simulator:
        """Made where it is first needed, and then kept for all the chunks."""
        return self.model.simulator(self.realizations, self.seed, self.settings | {"progress": False})

    @property
    def _work(self) -> float:
        """In maps with their standard errors."""
        return 1 + self.gradients + self.realizations / _DRAWS_PER_MAP

    def __call__(self, where: Where, progress: ShowProgress = False) -> Block:
        (plan := self.describe(where)).announce()
        coded = None if self.covariates is None else self.covariates.at(where)
        with Progress(progress) as bar:

            def settings(work: float) -> Any:
                return self.settings | {"progress": bar.part(work / self._work)}

            found = self.model.prediction(where, settings(1), covariates=coded, support=self.support)
            tables = {VALUES: found.mean, STD: found.measurement_std, FIELD_STD: found.field_std}
            if self.gradients:
                tables[GRADIENTS] = self._slopes(where, coded, settings(1))
            if self.realizations:
                own = settings(self.realizations / _DRAWS_PER_MAP)
                tables[REALIZATIONS] = self._simulator(where, own, covariates=coded, support=self.support)
        return Block(tables, backend=plan.backend, method=plan.method, plan=plan)

    def _slopes(self, where: Where, coded: np.ndarray | None, settings: Any) -> np.ndarray:
        slopes = self.model.gradients(where, settings, covariates=coded)
        if self.covariates is not None and coded is not None:
            assert isinstance(where, Grid)
            slopes += self.covariates.slopes_through(self.model.coefficients_at(where, self.settings), where)
            slopes[np.isnan(coded).any(axis=-1)] = np.nan
        return slopes

    def describe(self, where: Where) -> PlanSummary:
        plan = self.model.describe(where, self.settings)  # of the values and one standard error
        tables = 3 + self.gradients * self.model.data.X.shape[1] + self.realizations
        return replace(
            plan, seconds=plan.seconds * self._work, result_memory=plan.result_memory * tables // 2
        )
