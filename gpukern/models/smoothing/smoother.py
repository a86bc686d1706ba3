"""What the two regressors share: a kernel that is given or chosen, and a local fit of degree 0 or 1."""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn.metrics import r2_score
from sklearn.utils.validation import check_array

from gpukern.kernels.base import Kernel, require_kernel, restated
from gpukern.messages import warn
from gpukern.models.base import Regressor, length_units_of, settings_of
from gpukern.operations.arguments import ShowProgress, check_degree, on_host
from gpukern.operations.overrides import changed, warn_overridden
from gpukern.operations.training import check_weights, with_gaps
from gpukern.validation.bandwidth.selection import Selection, check_cv, select_bandwidth


class Smoother(Regressor):
    kernel: Kernel | None
    degree: int
    cv: str
    method: str
    tol: float | None

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R², averaged over the targets. Blank predictions are left out, and one warning counts them."""
        predicted = on_host("X", self.predict(X))
        y = self._plain("target_units_", "y", y, False)
        skipping = getattr(self, "missing", None) == "skip"
        y = with_gaps(y) if skipping else check_array(on_host("y", y), ensure_2d=False, input_name="y")
        y, predicted = y.reshape(len(y), -1), predicted.reshape(len(predicted), -1)
        if y.shape != predicted.shape:
            raise ValueError(f"y must have the predictions' shape, {predicted.shape}, not {y.shape}")
        blank, weights = np.isnan(predicted) & ~np.isnan(y), check_weights(sample_weight, len(y))
        scores = [
            r2_score(y[rows, c], predicted[rows, c], sample_weight=None if weights is None else weights[rows])
            for c, rows in enumerate(np.isfinite(y - predicted).T)
            if rows.any()
        ]
        if blank.any() or not scores:
            counted = f"{np.count_nonzero(blank.any(axis=1)):,} of {len(y):,} predictions are blank (NaN)"
            why = "they are off the grid or the clip, or beyond max_distance or the kernel's reach"
            if not scores:
                raise ValueError(f"{counted}, so there is no R²: {why}")
            warn(f"{counted}, and R² leaves them out: {why}")
        return float(np.mean(scores))


def smooth_options(model: Any, **changes: Any) -> dict[str, Any]:
    """The keywords of a smoother's smooth."""
    return settings_of(model, method=model.method, tol=model.tol) | changes


def check_smoother(model: Any, dim: int, groups: Any) -> None:
    check_degree(model.degree)
    if model.kernel is None:
        check_cv(model.cv)
    else:
        restated(require_kernel("kernel", model.kernel), length_units_of(model, dim)).bandwidths(dim)
        if groups is not None:
            raise ValueError("groups serve to choose the bandwidth, so they do not apply with a kernel")
        warn_overridden(
            f"`kernel={model.kernel!r}`, which leaves no bandwidth to choose", **changed(model, "cv")
        )


def select_for(model: Any, X: Any, y: Any, weights: Any, groups: Any, progress: ShowProgress) -> Selection:
    """The bandwidth search of a smoother that has no kernel."""
    cv = "groups" if groups is not None and model.cv == "loo" else model.cv
    # A method that is asked for may serve only grids, or only some of the bandwidths tried.
    options = smooth_options(
        model, progress=progress, method="direct" if model.method == "direct" else "auto"
    )
    return select_bandwidth(X, y, sample_weight=weights, cv=cv, groups=groups, degree=model.degree, **options)
