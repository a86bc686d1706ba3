"""The perceptron, in a kernel's feature space."""

from __future__ import annotations

import math
import warnings
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state

from gpukern.engine.job import Progress
from gpukern.geometry.spaces import Geometry
from gpukern.models.base import all_or_nothing
from gpukern.models.machines.machine import KernelMachine, dense, encode_classes
from gpukern.operations.arguments import ShowProgress, whole_number
from gpukern.operations.overrides import changed, warn_overridden
from gpukern.sizes import pieces
from gpukern.solvers.gram import RowCache

#: Samples visited between two updates of all the scores, so that their rows are computed in one batch.
_BATCH = 256


def _visit(K: np.ndarray, signs: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Apply the rule to some samples in order, for every column. Return the coefficients' changes."""
    changes, i = np.zeros_like(signs), 0
    while len(wrong := np.flatnonzero((signs[i:] * scores[i:] <= 0).any(axis=1))):
        i += int(wrong[0])
        changes[i] = signs[i] * (signs[i] * scores[i] <= 0)
        scores = scores + K[i][:, None] * changes[i]
        i += 1
    return changes


class KernelPerceptron(ClassifierMixin, KernelMachine):
    """Visits the samples in turn, and adds y k(x, ·) to its function for each that it gets wrong.

    It stops once every sample is right. If ``max_iter`` passes do not achieve that, it warns, and keeps the
    function that made the fewest mistakes at the end of a pass. More than two classes are each fitted
    against the rest. ``kernel``, ``gamma``, ``degree`` and ``coef0`` are as for `SVC`.

    A fit sets ``classes_``, ``support_``, ``support_vectors_``, ``dual_coef_`` (a row for each function),
    ``intercept_``, ``n_iter_``, ``kernel_``, ``expansion_`` and, with the linear kernel, ``coef_``.
    """

    _fitted = ("_kernel", "classes_", "support_", "support_vectors_", "dual_coef_", "intercept_", "n_iter_")

    def __init__(
        self,
        kernel: Any = "rbf",
        *,
        degree: int = 3,
        gamma: Any = "scale",
        coef0: float = 0.0,
        fit_intercept: bool = True,
        max_iter: int = 100,
        shuffle: bool = True,
        random_state: Any = 0,
        backend: str | None = None,
        memory: int | str | None = None,
        dtype: Any = None,
        threads: int | None = None,
        progress: ShowProgress = False,
        geometry: Geometry | None = None,
    ) -> None:
        self.kernel, self.degree, self.gamma, self.coef0 = kernel, degree, gamma, coef0
        self.fit_intercept, self.max_iter = fit_intercept, max_iter
        self.shuffle, self.random_state = shuffle, random_state
        self.backend, self.memory, self.dtype = backend, memory, dtype
        self.threads, self.progress, self.geometry = threads, progress, geometry

    @all_or_nothing
    def fit(self, X: Any, y: Any) -> Self:
        passes, random = whole_number("max_iter", self.max_iter, 1), check_random_state(self.random_state)
        if not self.shuffle:
            warn_overridden("`shuffle=False`", **changed(self, "random_state"))
        X, y = self._check_labelled(dense(X), y)
        self.classes_, codes = encode_classes(y)
        targets = np.arange(len(self.classes_))[len(self.classes_) == 2 :]
        signs = np.where(codes[:, None] == targets, 1.0, -1.0)
        gram, budget = self._begin_fit(X)
        cache = RowCache(gram, RowCache.room(gram, budget * 3 // 4))
        batch = max(min(_BATCH, math.isqrt(budget // 128)), 1)
        offset = float(bool(self.fit_intercept))  # an intercept is a constant feature, so it adds 1 to k

        scores, coefficients, best = (np.zeros_like(signs) for _ in range(3))
        fewest = np.full(len(targets), np.inf)
        with Progress(self.progress) as bar:
            for self.n_iter_ in range(1, passes + 1):
                order = random.permutation(len(X)) if self.shuffle else np.arange(len(X))
                for index in (order[part] for part in pieces(len(X), batch)):
                    if (signs[index] * scores[index] > 0).all():
                        continue
                    changes = _visit(cache.block(index) + offset, signs[index], scores[index])
                    coefficients[index] += changes
                    scores += cache.combine(index, changes.T).T + offset * changes.sum(axis=0)
                if not np.isfinite(scores).all():
                    raise gram.not_finite()
                mistakes = (signs * scores <= 0).sum(axis=0)
                better = mistakes <= fewest
                best[:, better], fewest[better] = coefficients[:, better], mistakes[better]
                bar.advance(1 / passes)
                if not mistakes.any():
                    break
        if fewest.any():
            warnings.warn(
                f"{fewest.max():.0f} of {len(X):,} samples are still wrong after max_iter={passes} passes: "
                "this kernel may not separate the classes; SVC allows for overlap",
                ConvergenceWarning,
                stacklevel=3,
            )
        self.support_ = np.flatnonzero(best.any(axis=1))
        self.support_vectors_ = (
            np.empty((0, 0)) if self.kernel_ is None else X[self.support_].astype(np.float64)
        )
        self.dual_coef_, self.intercept_ = best[self.support_].T, offset * best.sum(axis=0)
        return self._end_fit()

    def _terms(self) -> tuple[np.ndarray, np.ndarray]:
        return self.support_vectors_, self.dual_coef_.T

    def decision_function(self, X: Any) -> np.ndarray:
        """With two classes (M,), positive for the second. Else a column for each class."""
        scores = self._evaluate(self._host_points(X), self.support_) + self.intercept_
        return scores[:, 0] if len(self.classes_) == 2 else scores

    def predict(self, X: Any) -> np.ndarray:
        scores = self.decision_function(X)
        return self.classes_[(scores > 0).astype(np.intp) if scores.ndim == 1 else scores.argmax(axis=1)]

    def _check_state(self) -> None:
        functions = 1 if len(self.classes_) == 2 else len(self.classes_)
        if (self.dual_coef_.shape, self.intercept_.shape) != ((functions, len(self.support_)), (functions,)):
            raise ValueError(f"coefficients of shape {self.dual_coef_.shape} do not fit the classes")
        super()._check_state()
