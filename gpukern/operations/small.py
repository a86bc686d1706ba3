"""Calls so small that to check and plan them would take ten times as long as their arithmetic.

Their whole matrix is one tile, which NumPy renders from the kernel's formula in float64. Nothing is refused
here. Whatever is unusual, a NaN or an underflow included, gives None, and the call then takes the usual way.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from gpukern import backends
from gpukern.backends.numpy import OPERATIONS, NumpyBackend
from gpukern.engine.embedding import Embedding, whole_reach
from gpukern.engine.reduction import too_small
from gpukern.kernels.base import Kernel
from gpukern.operations.arguments import DEFAULT_TOL, FLOAT32, FLOAT64, Settings, thread_count

#: Pairs times axes, whose differences stay in a core's own cache.
_MOST_DIFFERENCES = 1 << 17
#: Bounds on sums of squares, of features and of values. A NaN or an infinity fails them too.
_MOST_FEATURES = whole_reach(FLOAT64, DEFAULT_TOL[FLOAT64]) ** 2
_LEAST_VALUES, _MOST_VALUES = 1e-160, 1e60
#: It leaves room for its products with the differences of the least values.
_LEAST_MASS = too_small(FLOAT64) * 1e100


def _is_usual(settings: Settings, method: Any, tol: Any) -> bool:
    """Whether a call leaves the way to its result open."""
    get = settings.get
    return (
        tol is None is get("memory") is get("dtype") is get("geometry") is get("backend")
        and get("progress", False) is False
        and method == "auto"
        and backends.requested(None) == "auto"
        and thread_count(get("threads")) > 0
    )


def _is_floats(array: Any) -> bool:
    return type(array) is np.ndarray and array.dtype in DEFAULT_TOL and 0 < array.ndim < 3 and array.size > 0


@functools.lru_cache(64)
def _traced(k: Kernel, dim: int) -> tuple[Embedding, bool]:
    """The kernel's formula, and whether it is signed."""
    return Embedding(NumpyBackend(), k, FLOAT64, np.zeros(dim)), k.traits(dim).signed


class SmallPlan:
    """The matrix itself. ``narrow`` says that its points were float32."""

    def __init__(self, matrix: np.ndarray, signed: bool, narrow: bool) -> None:
        self.matrix, self._signed, self._narrow = matrix, signed, narrow
        self._mass: np.ndarray | None = None

    def _takes(self, values: Any) -> bool:
        if not (_is_floats(values) and len(values) == self.matrix.shape[1]):
            return False
        return _LEAST_VALUES < float(np.vdot(values, values)) < _MOST_VALUES

    def _finished(self, result: np.ndarray, values: np.ndarray) -> np.ndarray:
        return result.astype(FLOAT32) if self._narrow and values.dtype == FLOAT32 else result

    @np.errstate(all="ignore")
    def sum(self, weights: Any) -> np.ndarray | None:
        return self._finished(self.matrix.dot(weights), weights) if self._takes(weights) else None

    @np.errstate(all="ignore")
    def smooth(self, values: Any) -> np.ndarray | None:
        if self._signed or not self._takes(values):
            return None
        if self._mass is None:
            mass = self.matrix.dot(np.ones(len(values)))
            if not mass.min() > _LEAST_MASS:
                return None
            self._mass = mass
        means = self.matrix.dot(np.subtract(values, values[0], dtype=FLOAT64))
        means /= self._mass if values.ndim == 1 else self._mass[:, None]
        means += values[0]
        return self._finished(means, values)


def small_plan(
    k: Any, points: Any, samples: Any, settings: Settings, method: Any, tol: Any
) -> SmallPlan | None:
    is_small = _is_floats(points) and _is_floats(samples) and len(points) * samples.size <= _MOST_DIFFERENCES
    if is_small and isinstance(k, Kernel) and k.is_bare() and _is_usual(settings, method, tol):
        return _filled(k, points, samples)
    return None


@np.errstate(all="ignore")
def _filled(k: Kernel, points: np.ndarray, samples: np.ndarray) -> SmallPlan | None:
    count, dim = len(points), samples.size // len(samples)
    if points.size != count * dim:
        return None
    (embedding, signed), metrics = _traced(k, dim), []
    both = np.empty((dim, count + len(samples)))
    both[:, :count], both[:, count:] = points.T, samples.T
    for leaf in embedding.leaves:
        kind = leaf.metric.kind
        features = (both if kind == "dot" else both - both[:, -1:]) * leaf.scale[:, None]
        if not np.vdot(features, features) < _MOST_FEATURES:
            return None
        metrics.append(_metric(kind, features[:, :count], features[:, count:]))
    sources: dict[str, Any] = {"metric": metrics.__getitem__, "parameter": embedding.parameters.__getitem__}
    formula = embedding.program.formula
    (matrix,) = formula.render([formula.value], OPERATIONS | sources)
    return SmallPlan(matrix, signed, points.dtype == samples.dtype == FLOAT32)


def _metric(kind: str, rows: np.ndarray, samples: np.ndarray) -> np.ndarray:
    """Of features that are (axes, points)."""
    if kind == "dot":
        return rows.T @ samples
    # 1 y - x 1 rounds just as y - x does, and a matrix product is three times as fast as broadcasting.
    left, right = np.ones((*rows.shape, 2)), np.ones((len(samples), 2, samples.shape[1]))
    left[..., 1], right[:, 0] = -rows, samples
    offsets = left @ right
    return np.abs(offsets).sum(axis=0) if kind == "l1" else np.einsum("aij,aij->ij", offsets, offsets)
