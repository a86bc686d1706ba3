"""Barnes's successive corrections: each pass after the first smooths what is left at the samples."""

from __future__ import annotations

import dataclasses
import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from gpukern.engine.job import Progress
from gpukern.engine.rows import Where
from gpukern.functions import smooth
from gpukern.geometry.grid import Grid
from gpukern.io.layers import VALUES
from gpukern.io.samples import Samples
from gpukern.kernels.base import Kernel, stretched, upright
from gpukern.maps.interpolators.bandwidths import KernelMean
from gpukern.maps.interpolators.base import Interpolator
from gpukern.maps.parts import Need, Wants
from gpukern.maps.survey import Survey
from gpukern.operations.arguments import FLOAT64, ShowProgress, positive_number, whole_number
from gpukern.operations.overrides import changed, warn_overridden
from gpukern.operations.plan import PlanSummary
from gpukern.operations.prepared import PreparedPlan
from gpukern.scale.accumulator import block_of
from gpukern.scale.recipe import Recipe
from gpukern.scale.surface import Block, Surface, by_target


@dataclass(frozen=True)
class Barnes(KernelMean):
    passes: int = 2
    convergence: float = 0.3

    shown = ("passes", "convergence")

    def check(self) -> None:
        super().check()
        whole_number("passes", self.passes, 1)
        if positive_number("convergence", self.convergence) > 1:
            raise ValueError(f"convergence must be at most 1, not {self.convergence!r}")
        if self.passes == 1:
            warn_overridden("`passes=1`, which makes no correction", **changed(self, "convergence"))

    @property
    def needs(self) -> list[Need]:
        return [Need(Wants.ALL_SAMPLES, "`interpolator='barnes'`")]

    @property
    def overshoots(self) -> bool:
        return self.passes > 1

    @property
    def _narrowing(self) -> float:
        """The last pass's bandwidth over the first's."""
        return math.sqrt(self.convergence) if self.passes > 1 else 1.0

    def usable(self, kernel: Kernel, survey: Survey) -> Kernel:
        if survey.unit_sides is None and not upright(kernel).traits(survey.dim).stretches:
            raise ValueError(
                f"barnes narrows a kernel's bandwidths along the axes, and {kernel!r} has no such"
            )
        return super().usable(kernel, survey)

    def searched(self, form: Kernel | None, survey: Survey, progress: ShowProgress, degree: int = 0) -> Self:
        """The corrections, which decide the map's detail, get the bandwidths that are best for a smooth."""
        best = super().searched(form, survey, progress)
        return best.replace(kernel_=stretched(best.kernel_, np.full(survey.dim, 1 / self._narrowing)))

    def surface(self, survey: Survey) -> Surface:
        recipe, samples = self.recipe(survey), survey.samples
        return by_target(
            survey.sets, lambda own: _BarnesSurface(self, recipe, samples.of_targets(own).counted())
        )

    def cell_sizes(self, survey: Survey) -> np.ndarray | None:
        return None if (widths := super().cell_sizes(survey)) is None else widths * self._narrowing

    def planes(self, survey: Survey) -> int:
        return 2 * survey.legend.columns

    # A correction depends on every sample, so the weighted mean's short cuts do not hold.

    def each_held_out(self, survey: Survey, labels: np.ndarray, rows: np.ndarray) -> None:
        return None

    def weighing(self, grid: Grid, unit_sides: np.ndarray | None) -> tuple[Kernel, np.ndarray | None]:
        return Interpolator.weighing(self, grid, unit_sides)


class _BarnesSurface(Surface):
    """The corrections share a kernel, so their residuals are added up and gridded once."""

    def __init__(self, barnes: Barnes, recipe: Recipe, samples: Samples) -> None:
        X, y, weights = samples.points, samples.values, samples.weights
        narrower = stretched(recipe.kernel, np.full(samples.dim, math.sqrt(barnes.convergence)))
        #: Each pass over the grid: its recipe, and what it smooths.
        self.passes = [(recipe, samples)]
        if barnes.passes > 1:
            # Float64 keeps the digits of small residuals.
            options = recipe.settings(dtype=FLOAT64, method=barnes.method_for_points, tol=recipe.tolerance)
            total = left = y - smooth(recipe.kernel, X, X, y, sample_weight=weights, **options)
            plan = PreparedPlan(narrower, X, X, lazy=True, **options)
            for _ in range(barnes.passes - 2):
                left = left - plan.smooth(left, sample_weight=weights)
                total = total + left
            self.passes.append(
                (dataclasses.replace(recipe, kernel=narrower, far=None), samples.replace(values=total))
            )

    def __call__(self, where: Where, progress: ShowProgress = False) -> Block:
        with Progress(progress) as bar:
            block, *corrections = (
                block_of(recipe, where, samples, bar.part(1 / len(self.passes)))
                for recipe, samples in self.passes
            )
        for correction in corrections:  # beyond the reach of a compact kernel there is nothing to correct
            block.tables[VALUES] += np.nan_to_num(correction.tables[VALUES], copy=False)
        return block

    def describe(self, where: Where) -> PlanSummary:
        plans = [recipe.describe(where, samples) for recipe, samples in self.passes]
        return dataclasses.replace(plans[0], seconds=sum(plan.seconds for plan in plans))
