"""Marks: the hashes of a few training rows, by which a model knows them again without keeping them."""

from __future__ import annotations

import numpy as np

from gpukern.validation.twins import hashed

#: So many show a table that holds a hundredth of the training rows, 99 times in 100.
MARKS = 512


def marks_of(X: np.ndarray, y: np.ndarray) -> np.ndarray:
    """One for each row. They are of float32 numbers, so that the type of the arrays does not matter."""
    with np.errstate(over="ignore"):
        rows = np.nan_to_num(np.column_stack([X, y]).astype(np.float32))
    return (hashed(rows) >> np.uint64(11)).astype(np.int64)  # which JSON's readers keep exactly


def training_share(marks: np.ndarray | None, count: int | None, X: np.ndarray, y: np.ndarray) -> float:
    """About what share of these rows were among the ``count`` that the ``marks`` were drawn from."""
    if marks is None or not count or not len(X):
        return 0.0
    return min(float(np.isin(marks, marks_of(X, y)).mean()) * count / len(X), 1.0)
