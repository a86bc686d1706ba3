"""Kriging for a grid model: a fitted `Kriging` for each set of targets."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpukern.engine.job import Progress
from gpukern.functions import nearest
from gpukern.kriging.arguments import kernels_for, noise_table
from gpukern.models.base import settings_of
from gpukern.models.kriging import Kriging
from gpukern.models.maps.interpolators import PATCHES_PAY, KrigedSurface
from gpukern.models.maps.survey import Survey
from gpukern.operations.arguments import ShowProgress, on_host
from gpukern.scale.batches import Arrays, Targets
from gpukern.scale.recipe import Recipe
from gpukern.sizes import some_rows

#: So many samples, each with its neighbour, tell a field's roughness to a few per cent.
_PAIRS = 5_000


@dataclass
class Kriged:
    """A model for each set of targets, and what one for all of them would report."""

    models: list[Kriging]
    kernel: Any
    noise: Any
    trend: Any
    #: For each set, as in `KrigedSurface`.
    spreads: Sequence[np.ndarray] | None = None

    def surface(self, recipe: Recipe, number: int) -> KrigedSurface:
        return KrigedSurface(recipe, self.models[number], self.spreads[number] if self.spreads else None)

    def without(self, held: np.ndarray) -> Kriged:
        """With the same covariance, given all the samples but a mask of them."""
        models = []
        for model in self.models:
            own = Kriging(**model.get_params(deep=False) | {"kernel": model.kernel_, "noise": model.noise_})
            X, y, weights = (on_host("X", array) for array in model.training)  # any on a GPU stay there too
            models.append(own.fit(X, y, ~held * (1.0 if weights is None else weights)))
        return dataclasses.replace(self, models=models)


def _roughness(model: Any, samples: Arrays) -> np.ndarray:
    """Each column's root mean square difference between neighbouring samples."""
    X, y, _ = samples
    some = some_rows(len(X), _PAIRS)
    other = nearest(X[some], X, k=min(len(X), 2), **settings_of(model, progress=False))[1]
    other = np.where(other[:, -1] == some, other[:, 0], other[:, -1])
    squares = np.ma.masked_invalid(np.square(y[some] - y[other], dtype=np.float64))
    return np.sqrt(squares.mean(axis=0).filled(0))


def kriged(
    model: Any,
    survey: Survey,
    trailing: tuple[int, ...],
    sets: Sequence[Targets],
    given: tuple[Any, Any],
    progress: ShowProgress,
) -> Kriged:
    """From the kernel and the noise that are ``given``, or None.

    With gaps, a set is one target. The fields of a target share the covariance of a typical one, and so their
    factorisations; if it is fitted, each field's standard errors are scaled by its own roughness.
    """
    assert survey.samples is not None
    (X, y, weights), (kernel, noise) = survey.samples, given

    def fitted(kernel: Any, noise: Any, y: Any, weights: Any, progress: ShowProgress) -> Kriging:
        own = Kriging(
            kernel, noise, model.trend, method=model.method, **settings_of(model, progress=progress)
        )
        return own.fit(X, y, weights).set_params(progress=False)

    def of_columns(kernel: Any, noise: Any, columns: Any, progress: ShowProgress) -> Kriging:
        # A row of no weight is left out, and keeps its place among the samples' noise.
        known = ~np.isnan(y[:, np.ravel(columns)[0]])
        own_weights = known.astype(y.dtype) if weights is None else weights * known
        return fitted(kernel, noise, np.nan_to_num(y[:, columns]), own_weights, progress)

    if sets[0] is None and survey.fields is None:
        one = fitted(kernel, noise, y.reshape(-1, *trailing), weights, progress)
        return Kriged([one], one.kernel_, one.noise_, one.trend_)
    each = 1 if survey.fields is None else len(survey.fields.labels)
    count, typical = y.shape[1] // each, np.arange(y.shape[1])
    if survey.fields is not None:
        rough = _roughness(model, survey.samples).reshape(count, each)
        # The median of those that vary: an hour without rain has no covariance.
        middle = each - 1 - np.maximum(np.count_nonzero(rough, axis=1) - 1, 0) // 2
        typical = np.arange(count) * each + np.argsort(rough, axis=1)[np.arange(count), middle]
    table, fits = None if noise is None else noise_table(noise, len(X), count), []
    with Progress(progress) as bar:
        for t, own_kernel in enumerate(kernels_for(kernel, X, count, model.geometry)):
            own_noise = None if table is None else table[:, t % table.shape[1]].squeeze()
            fits.append(of_columns(own_kernel, own_noise, typical[t], bar.part(1 / count)))

    def of_each(name: str, kind: Any) -> Any:
        return getattr(fits[0], name) if count == 1 else kind([getattr(one, name) for one in fits])

    kernel = of_each("kernel_", tuple) if kernel is None or isinstance(kernel, list | tuple) else kernel
    noise = of_each("noise_", np.array) if noise is None else np.array(noise, float)[()]
    if survey.fields is None:
        return Kriged(fits, kernel, noise, of_each("trend_", np.array))
    columns = [targets or list(range(y.shape[1])) for targets in sets]
    models = [
        of_columns(fits[own[0] // each].kernel_, fits[own[0] // each].noise_, own, False) for own in columns
    ]
    trends = np.vstack([np.atleast_2d(one.trend_) for one in models])[np.argsort(np.concatenate(columns))]
    spreads, of_typical = None, rough.reshape(-1)[typical, None]
    if model.kernel is None and model.noise is None and of_typical.all():
        spreads = [(rough / of_typical).reshape(-1)[own] for own in columns]
    return Kriged(models, kernel, noise, trends, spreads)


def kriged_for_errors(
    model: Any, survey: Survey, trailing: tuple[int, ...], sets: Sequence[Targets], recipe: Recipe
) -> Kriged:
    """With kriging's defaults, in the coordinates of another interpolator's ``recipe``."""
    assert survey.samples is not None
    samples, own = survey.samples._replace(samples=recipe.placed(survey.samples.samples)), copy.copy(model)
    own.kernel, own.method = None, "patches" if survey.dim <= 3 and survey.count > PATCHES_PAY else "auto"
    return kriged(own, dataclasses.replace(survey, samples=samples), trailing, sets, (None, None), False)
