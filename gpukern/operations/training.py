"""Checks of training data, by scikit-learn's rules and in its words."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpukern.operations.arguments import as_floats, on_host


def check_array(array: Any, **rules: Any) -> np.ndarray:
    """Scikit-learn's, which is imported only now: that takes longer than a small map does."""
    from sklearn.utils import validation

    return validation.check_array(array, **rules)


def check_weights(sample_weight: Any, count: int) -> np.ndarray | None:
    if sample_weight is None:
        return None
    weights = np.asarray(on_host("sample_weight", sample_weight))
    weights = np.full(count, weights) if weights.ndim == 0 else weights
    if weights.shape != (count,):
        raise ValueError(f"sample_weight must have shape {(count,)}, one per sample, not {weights.shape}")
    if not (weights.dtype.kind == "f" and weights.size and np.isfinite(weights).all()):
        weights = check_array(weights, ensure_2d=False, input_name="sample_weight")
    weights = as_floats(weights)
    if weights.min() < 0:
        raise ValueError(f"sample_weight must not be negative, but holds {weights.min():g}")
    if not weights.any():
        raise ValueError("sample_weight is zero for every sample: at least one weight must be positive")
    return weights


def with_gaps(y: Any) -> np.ndarray:
    """Targets in which NaN, None or a mask says that a value is missing."""
    if isinstance(y, np.ma.MaskedArray):
        y = np.ma.filled(as_floats(y), np.nan)
    return check_array(on_host("y", y), ensure_2d=False, ensure_all_finite="allow-nan", input_name="y")
