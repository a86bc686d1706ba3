"""Any scikit-learn regressor as the trend. What it misses of samples that it has not seen is kriged.

Its residuals at its own samples would not do: a forest nearly passes through those.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import numpy as np

from gpukern.backends.protocol import Array, Backend
from gpukern.engine.rows import Where, beside, fetched, rows_of, shape_of
from gpukern.kriging.holding import HOST
from gpukern.kriging.series import series_of
from gpukern.kriging.space import KrigingSpace
from gpukern.sizes import pieces

_FOLDS = 5
#: Rows that a regressor is given to predict at once.
_AT_ONCE = 1 << 16


@runtime_checkable
class TrendRegressor(Protocol):
    def get_params(self, deep: bool = True) -> dict[str, Any]: ...

    def fit(self, X: Any, y: Any, /) -> Any: ...

    def predict(self, X: Any, /) -> Any: ...


def _folds(X: np.ndarray, space: KrigingSpace) -> np.ndarray:
    """Each sample's fold. A place is held out whole, with all its series, as a node of the map is."""
    series = series_of(HOST, space.placed(np, X.astype(np.float64)), space)
    places = np.unique(X if series is None else np.delete(X, series.axis, 1), axis=0, return_inverse=True)[1]
    if not places.any():
        raise ValueError("a regressor as `trend` needs samples at two places or more, to hold some out")
    return np.random.default_rng(0).permutation(places.max() + 1)[places.ravel()] % _FOLDS


def _fitted(template: TrendRegressor, inputs: np.ndarray, y: np.ndarray, weights: np.ndarray) -> Any:
    """One that takes no weights is fitted without them."""
    from sklearn.base import clone
    from sklearn.utils.validation import has_fit_parameter

    weighted = np.ptp(weights) > 0 and has_fit_parameter(template, "sample_weight")
    regressor = clone(template)
    regressor.fit(inputs, y, **({"sample_weight": weights} if weighted else {}))
    return regressor


@dataclass(frozen=True, eq=False)
class RegressorTrend:
    """A fitted copy of the user's regressor for each target. All its arrays are the host's."""

    regressors: tuple[TrendRegressor, ...]
    #: The values less their predictions from the other folds, (N, C). A row of no weight keeps its value.
    residuals: np.ndarray

    @classmethod
    def fitted(
        cls,
        template: TrendRegressor,
        space: KrigingSpace,
        X: np.ndarray,
        y: np.ndarray,
        weights: np.ndarray | None,
        covariates: np.ndarray | None,
    ) -> RegressorTrend:
        """To the ``covariates``, or to ``X`` if there are none. It sees no gap, and no row of no weight."""
        inputs = (X if covariates is None else covariates).astype(np.float64)
        weights = np.ones(len(X)) if weights is None else weights
        regressors, residuals = [], y.reshape(len(X), -1).astype(np.float64)
        for column in residuals.T:
            rows = np.flatnonzero((weights > 0) & ~np.isnan(column))
            own, folds = (inputs[rows], column[rows], weights[rows]), _folds(X[rows], space)
            for fold in np.unique(folds):
                held, others = folds == fold, (array[folds != fold] for array in own)
                column[rows[held]] -= np.ravel(_fitted(template, *others).predict(own[0][held]))
            regressors.append(_fitted(template, *own))
        if not np.array_equal(np.isfinite(residuals), np.isfinite(y).reshape(residuals.shape)):
            raise ValueError(f"`trend={template!r}` predicts NaN or infinity at some samples")
        return cls(tuple(regressors), residuals)

    def at(self, inputs: np.ndarray) -> np.ndarray:
        """(n, C), and NaN in any row whose ``inputs`` hold NaN."""
        out, known = np.full((len(inputs), len(self.regressors)), np.nan), ~np.isnan(inputs).any(axis=1)
        if known.any():
            own = inputs[known].astype(np.float64)
            out[known] = np.column_stack([regressor.predict(own) for regressor in self.regressors])
        return out

    def add_to(self, backend: Backend, results: list[Array], where: Where, covariates: Array | None) -> None:
        """Add it to the first of the ``results``, (*shape, C, ...). Where it is NaN, so are they all."""
        axes = len(shape_of(where))
        mean, *errors = (
            own.reshape(-1, own.shape[axes], math.prod(own.shape[axes + 1 :])) for own in results
        )
        inputs = rows_of(where if covariates is None else covariates.reshape(-1, covariates.shape[-1]))
        for part in pieces(len(mean), _AT_ONCE):
            trend = beside(backend, self.at(fetched(backend, inputs.take(backend, part))), mean)[..., None]
            mean[part] += trend
            for std in errors:
                std[part] += 0 * trend
