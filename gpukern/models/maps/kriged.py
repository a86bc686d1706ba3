"""Kriging for a grid model: a fitted `Kriging` for each set of targets."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpukern.engine.job import Progress
from gpukern.kriging.arguments import is_kept, kernels_for, noise_table
from gpukern.models.base import settings_of
from gpukern.models.kriging import Kriging
from gpukern.models.maps.interpolators import PATCHES_PAY, KrigedSurface
from gpukern.models.maps.survey import Survey
from gpukern.operations.arguments import ShowProgress, on_host
from gpukern.scale.batches import Targets
from gpukern.scale.recipe import Recipe

#: The share of the progress bar that the search for many fields' kernels fills.
_SEARCH_SHARE = 0.7


@dataclass
class Kriged:
    """A model for each set of targets, and what one for all of them would report."""

    models: list[Kriging]
    kernel: Any
    noise: Any
    trend: Any

    def surface(self, recipe: Recipe, number: int) -> KrigedSurface:
        return KrigedSurface(recipe, self.models[number])

    def without(self, held: np.ndarray) -> Kriged:
        """With the same covariance, given all the samples but a mask of them. It is for values alone."""
        models = []
        for model in self.models:
            own = Kriging(**model.get_params(deep=False) | {"stationary": True})
            X, y, weights = (on_host("X", array) for array in model.training)  # any on a GPU stay there too
            weights = ~held * (1.0 if weights is None else weights)
            models.append(own.fit_with((model.kernel_, model.noise_), X, y, weights))
        return dataclasses.replace(self, models=models)


def kriged(
    model: Any,
    survey: Survey,
    trailing: tuple[int, ...],
    sets: Sequence[Targets],
    kernel: Any,
    earlier: tuple[Any, Any] | None = None,
    progress: ShowProgress = False,
) -> Kriged:
    """From the model's ``kernel``, in the data's units. ``earlier`` is what a search for it has found before.

    With gaps, a set is one target. A target's fields are fitted together, and pooled where they are alike.
    """
    assert survey.samples is not None
    X, y, weights = survey.samples

    def unfitted(kernel: Any, noise: Any, progress: ShowProgress) -> Kriging:
        options = {name: getattr(model, name) for name in ("tune", "stationary", "method")}
        return Kriging(kernel, noise, model.trend, **options, **settings_of(model, progress=progress))

    if sets[0] is None and survey.fields is None:
        one = unfitted(kernel, model.noise, progress).fit_with(earlier, X, y.reshape(-1, *trailing), weights)
        return Kriged([one.set_params(progress=False)], one.kernel_, one.noise_, one.trend_)
    each = 1 if survey.fields is None else len(survey.fields.labels)
    count, models = y.shape[1] // each, []
    kernels = kernels_for(kernel, X, count, model.geometry)
    table = None if model.noise is None else noise_table(model.noise, len(X), count)
    given = [
        (own, None if table is None else table[:, t % table.shape[1]].squeeze())
        for t, own in enumerate(kernels)
    ]
    kept = is_kept(kernels, model.noise, model.tune)
    columns = [targets or range(y.shape[1]) for targets in sets]
    with Progress(progress) as bar:
        found: Any = [(None, None)] * y.shape[1]
        if earlier is not None:
            own_kernels = [None] * len(found) if kept else np.ravel(earlier[0])
            found = list(zip(own_kernels, np.resize(earlier[1], len(found)), strict=True))
        elif not kept or table is None:
            for t, own in enumerate(given):
                fields = slice(t * each, (t + 1) * each)
                found[fields] = unfitted(*own, bar.part(_SEARCH_SHARE / count)).search_fields(
                    X, y[:, fields], weights
                )
        for own_columns in map(list, columns):
            # A row of no weight is left out, and keeps its place among the samples' noise.
            known = ~np.isnan(y[:, own_columns[0]])
            own_weights = known.astype(y.dtype) if weights is None else weights * known
            one = unfitted(*given[own_columns[0] // each], bar.part((1 - _SEARCH_SHARE) / len(sets)))
            settled = [found[c][0] for c in own_columns], [found[c][1] for c in own_columns]
            one.fit_with(settled, X, np.nan_to_num(y[:, own_columns]), own_weights)
            models.append(one.set_params(progress=False))
    trends = np.vstack([np.atleast_2d(one.trend_) for one in models])[np.argsort(np.concatenate(columns))]
    kernel, noise = kernel if kept else tuple(own for own, _ in found), model.noise
    noise = np.array([factor for _, factor in found] if noise is None else noise, float)[()]
    if y.shape[1] == 1 and survey.fields is None:
        return Kriged(models, models[0].kernel_, models[0].noise_, trends[0])
    return Kriged(models, kernel, noise, trends)


def kriged_for_errors(
    model: Any, survey: Survey, trailing: tuple[int, ...], sets: Sequence[Targets], recipe: Recipe
) -> Kriged:
    """With kriging's defaults, in the coordinates of another interpolator's ``recipe``."""
    assert survey.samples is not None
    samples, own = survey.samples._replace(samples=recipe.placed(survey.samples.samples)), copy.copy(model)
    own.tune, own.method = False, "patches" if survey.dim <= 3 and survey.count > PATCHES_PAY else "auto"
    return kriged(own, dataclasses.replace(survey, samples=samples), trailing, sets, None)
