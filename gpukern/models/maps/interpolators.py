"""The interpolators: how a grid model turns samples into a value at any row.

``smooth`` and ``idw`` are weighted means, which differ only in their kernel, so any accumulator serves them.
``barnes`` and ``kriging`` need all the samples at once. With those at hand, any of the four is a *surface*,
which gives the block of any rows.
"""

from __future__ import annotations

import copy
import dataclasses
import math
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from gpukern import costs
from gpukern.engine.job import Progress
from gpukern.engine.problem import Sites
from gpukern.engine.rows import Where, fetched, shape_of
from gpukern.functions import smooth
from gpukern.kernels.base import Kernel, stretched
from gpukern.kernels.internal import InverseDistance
from gpukern.messages import warn
from gpukern.models.kriging import Kriging
from gpukern.operations.arguments import FLOAT32, FLOAT64, Call, ShowProgress
from gpukern.operations.estimates import far_from_samples
from gpukern.operations.plan import PlanSummary
from gpukern.operations.prepared import PreparedPlan
from gpukern.scale.accumulator import block_of
from gpukern.scale.batches import Arrays
from gpukern.scale.recipe import Block, Recipe
from gpukern.scale.targets import in_turn
from gpukern.sizes import some_rows

#: Float32 holds the weights of only the whole powers up to this.
_MOST_FLOAT32_POWER = 4
#: What kriging holds for each sample, in bytes: copies of it, its place in the trees, and its patches.
_KRIGING_BYTES = 400
#: Patches are advised past so many samples, if the exact answer would take so many seconds.
PATCHES_PAY, _LONG_WAIT = 400, 100


def inverse_distance(power: float, box: np.ndarray, scale: np.ndarray, recipe: dict[str, Any]) -> Kernel:
    """The kernel for a grid over ``box`` (d, 2). Where float32 cannot hold it, ``recipe`` gets a ``tol`` that
    has it worked in float64."""
    narrow = recipe["dtype"] == FLOAT32 and power % 1 == 0 and power <= _MOST_FLOAT32_POWER
    if recipe["dtype"] == FLOAT32 and not narrow:
        recipe["tol"] = 1e-6
    # Weights run from 1, across the grid, to 1e30 or 1e250 at a sample, and sums of those still fit.
    least = max(10 ** (-30 / power), 1e-18) if narrow else max(10 ** (-250 / power), 1e-100)
    unit = scale if recipe["geometry"] is None else recipe["geometry"].in_coordinates(scale)
    across = float(np.linalg.norm(np.ptp(box, axis=1) / unit)) or 1.0
    return InverseDistance(power=float(power), lengths=tuple((scale * across).tolist()), least=least)


class Surface(Protocol):
    """It pickles, and a row's value does not depend on what other rows are asked for."""

    def __call__(self, where: Where, progress: ShowProgress = False) -> Block: ...

    def describe(self, where: Where) -> PlanSummary: ...


@dataclass
class MeanSurface:
    """The weighted mean that a recipe describes."""

    recipe: Recipe
    samples: Arrays

    def __call__(self, where: Where, progress: ShowProgress = False) -> Block:
        return block_of(self.recipe, where, self.samples, progress)

    def describe(self, where: Where) -> PlanSummary:
        return self.recipe.describe(where, self.samples)


class BarnesSurface:
    """Successive corrections: each pass after the first smooths what is left at the samples.

    Those passes share a kernel, ``convergence`` times the first's in variance, so their residuals are added
    up and gridded once.
    """

    def __init__(self, recipe: Recipe, samples: Arrays, passes: int, convergence: float) -> None:
        X, y, weights = self.samples = _weighing(samples)
        self.recipe, self.passes = recipe, passes
        narrower = stretched(recipe.kernel, np.full(X.shape[1], math.sqrt(convergence)))
        self.correction = dataclasses.replace(recipe, kernel=narrower, far=None)
        # A method that is asked for may serve only grids. Float64 keeps the digits of small residuals.
        method, self.residuals = "direct" if recipe.method == "direct" else "auto", np.zeros(y.shape)
        options = recipe.settings(dtype=FLOAT64, method=method, tol=recipe.tolerance)
        if passes > 1:
            self.residuals = y - smooth(recipe.kernel, X, X, y, sample_weight=weights, **options)
        plan, left = PreparedPlan(narrower, X, X, lazy=True, **options), self.residuals
        for _ in range(passes - 2):
            left = left - plan.smooth(left, sample_weight=weights)
            self.residuals = self.residuals + left

    def __call__(self, where: Where, progress: ShowProgress = False) -> Block:
        with Progress(progress) as bar:
            block = block_of(self.recipe, where, self.samples, bar.part(1 / min(self.passes, 2)))
            if self.passes > 1:
                left = block_of(
                    self.correction, where, self.samples._replace(values=self.residuals), bar.part(0.5)
                )
                # Beyond the reach of a compact kernel there is nothing to correct.
                block.tables["values"] += np.nan_to_num(left.tables["values"], copy=False)
        return block

    def describe(self, where: Where) -> PlanSummary:
        first, later = (recipe.describe(where, self.samples) for recipe in (self.recipe, self.correction))
        return dataclasses.replace(first, seconds=first.seconds + later.seconds * (self.passes > 1))


@dataclass
class KrigedSurface:
    recipe: Recipe
    model: Kriging

    def __call__(self, where: Where, progress: ShowProgress = False) -> Block:
        recipe, model = self.recipe, copy.copy(self.model)
        found = model.set_params(**recipe.settings(progress=progress)).predict(where, return_std=True)
        tables = {
            name: t.reshape(*shape_of(where), -1) for name, t in zip(("values", "std"), found, strict=True)
        }
        if recipe.max_distance is not None:
            counted = _weighing(Arrays(*model.training)).samples
            blank = far_from_samples(where, counted, recipe.max_distance, stay=True, **recipe.settings())
            for table in tables.values():
                np.copyto(table, np.nan, where=blank[..., None])
        plan = self.describe(where)
        return Block(tables, backend=plan.backend, method=plan.method, plan=plan)

    def describe(self, where: Where) -> PlanSummary:
        model, shape, (samples, values, _) = self.model, shape_of(where), self.model.training
        count = len(samples)
        with Call((samples,), **self.recipe.settings()) as call:
            job = model.prediction_job(call, math.prod(shape))
            X = fetched(job.backend, call.picked(samples, some_rows(count, 1000)))
        # A window costs the patches of the samples in it.
        low, high = Sites(where, samples).row_box
        share = float(((low <= X) & (high >= X)).all(axis=1).mean())
        targets = math.prod(values.shape[1:])
        pairs = count**2 * (model.method_ == "exact")
        node = costs.KRIGING_NODE + pairs * costs.KRIGING_PAIR
        seconds = targets * (count * share * costs.KRIGING_SAMPLE + math.prod(shape) * node) / job.threads
        result = 2 * math.prod(shape) * targets * self.recipe.dtype.itemsize
        how = model.method_, job.backend.name, job.dtype.name, job.threads
        return PlanSummary(*how, shape, 1, targets * (count * _KRIGING_BYTES + 8 * pairs), result, seconds)


@dataclass
class SurfaceWithErrors:
    """Any surface, with the error that a ``kriged`` one of the same samples expects of it.

    If the truth is spread about kriging's mean with kriging's variance, another map's expected squared error
    is that variance plus the square of its difference from that mean. So it grows where peaks are flattened.
    """

    surface: Surface
    kriged: KrigedSurface

    def __call__(self, where: Where, progress: ShowProgress = False) -> Block:
        with Progress(progress) as bar:
            block, best = self.surface(where, bar.part(0.2)), self.kriged(where, bar.part(0.8)).tables
        best["values"] -= block.tables["values"]
        block.tables["std"] = np.hypot(best["values"], best["std"], out=best["std"])
        return block

    def describe(self, where: Where) -> PlanSummary:
        return in_turn([self.surface.describe(where), self.kriged.describe(where)])


def warn_if_slow(surface: KrigedSurface, where: Where) -> None:
    """An exact standard error costs the square of the samples at every node."""
    plan, model = surface.describe(where), surface.model
    unasked = (model.method, model.method_) == ("auto", "exact") and len(model.training[0]) > PATCHES_PAY
    if unasked and model.n_features_in_ <= 3 and plan.seconds > _LONG_WAIT:
        warn(
            f"exact kriging at {math.prod(shape_of(where)):,} nodes may take {plan.seconds / 60:.0f} "
            "minutes; method='patches' (--method patches) is far quicker, and within 0.05 standard errors"
        )


def _weighing(samples: Arrays) -> Arrays:
    """Without the samples of no weight."""
    if samples.weights is None or samples.weights.all():
        return samples
    kept = samples.weights > 0
    return Arrays(samples.samples[kept], samples.values[kept], samples.weights[kept])
