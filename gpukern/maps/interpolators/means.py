"""Weighted means, which differ only in their kernel. Their sums add up over any batches of samples."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from gpukern.geometry.grid import Grid
from gpukern.kernels.base import Kernel, unscaled
from gpukern.maps.interpolators.base import Interpolator
from gpukern.maps.parts import Need
from gpukern.maps.survey import Survey
from gpukern.operations.arguments import FLOAT64
from gpukern.operations.estimates import held_out_smooth
from gpukern.operations.smooths import warn_of_lost
from gpukern.scale.batches import Outline, require_samples
from gpukern.scale.reach import recipe_sides
from gpukern.scale.recipe import Recipe
from gpukern.scale.surface import Surface

#: The share of nodes that are more than this many bandwidths from any sample is reported.
FAR_BANDWIDTHS = 3


@dataclass(frozen=True)
class WeightedMean(Interpolator):
    method: str = "auto"
    tol: float | None = None

    @property
    def needs(self) -> list[Need]:
        return []

    @property
    def method_for_points(self) -> str:
        """A method that is asked for may serve only grids, or only some bandwidths."""
        return "direct" if self.method == "direct" else "auto"

    def recipe(self, survey: Survey, **more: Any) -> Recipe:
        widths = self.kernel_.bandwidths(survey.dim) if survey.counts_far_nodes else None
        usual = {
            "kernel": self.kernel_,
            "max_distance": survey.max_distance,
            "far": None if widths is None else FAR_BANDWIDTHS * widths,
        }
        return Recipe(**usual | {"method": self.method, "tol": self.tol} | survey.settings | more)

    def surface(self, survey: Survey) -> Surface:
        return survey.source.means(self.recipe(survey), survey.sets)

    def without(self, survey: Survey, held: np.ndarray) -> Surface:
        survey = survey.without(held).replace(counts_far_nodes=False)
        if self.is_judged_in_float64:
            survey = survey.with_settings(dtype=FLOAT64)
        return self.for_points().surface(survey)

    def for_points(self) -> Self:
        """For values alone, at any points."""
        return self.replace(method=self.method_for_points)

    def chunk_sides(self, survey: Survey, grid: Grid, least: int) -> tuple[int, ...]:
        return recipe_sides(self.recipe(survey), grid, survey.legend.columns, least)

    def check_chunks(self, survey: Survey, grid: Grid) -> None:
        spanning = survey.source.spanning.mapped(np.nan_to_num).replace(further={})
        self.recipe(survey).in_batches(require_samples(Outline.of(spanning))).check(grid)

    def counts_far_nodes(self, survey: Survey) -> bool:
        return self.recipe(survey).far is not None

    def warn_of_lost(self, count: int, grid: Grid) -> None:
        warn_of_lost(count, grid, unscaled(self.kernel_, grid.ndim)[0])

    def each_held_out(self, survey: Survey, labels: np.ndarray, rows: np.ndarray) -> np.ndarray | None:
        recipe, samples = self.recipe(survey), survey.samples
        precision = {"dtype": FLOAT64} if self.is_judged_in_float64 else {"tol": recipe.tol}
        options = recipe.settings(**precision) | {"degree": recipe.degree, "method": self.method_for_points}
        found = np.full((len(rows), samples.values.shape[1]), np.nan)
        for targets in survey.sets:
            known = ~np.isnan(samples.values[:, targets[0] if targets else 0])
            if (scored := known[rows]).any() and np.ptp(labels[known]):
                own = samples.of_targets(targets)
                centre = own.values.mean(axis=0, dtype=np.float64)  # so that float32 keeps the errors' digits
                found[np.ix_(scored, targets or range(len(centre)))] = centre + held_out_smooth(
                    recipe.kernel,
                    recipe.placed(own.points),
                    own.values - centre,
                    sample_weight=own.weights,
                    groups=labels[known],
                    rows=(np.cumsum(known) - 1)[rows[scored]],
                    **options,
                )
        return found

    def weighing(self, grid: Grid, unit_sides: np.ndarray | None) -> tuple[Kernel, np.ndarray | None]:
        if self.kernel_ is None:
            raise ValueError("this model was saved without its kernel, which held Python code")
        return self.kernel_, None
