"""Support vector classification."""

from __future__ import annotations

import itertools
import math
import warnings
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.class_weight import compute_class_weight

from gpukern.engine.job import Progress
from gpukern.geometry.spaces import Geometry
from gpukern.models.base import all_or_nothing
from gpukern.models.machines.expansion import KernelExpansion
from gpukern.models.machines.machine import KernelMachine, dense, encode_classes
from gpukern.models.machines.validity import dense_size, examine
from gpukern.operations.arguments import (
    DEFAULT_TOL,
    FLOAT32,
    Call,
    ShowProgress,
    positive_number,
    whole_number,
    work_of,
)
from gpukern.operations.overrides import changed, warn_overridden
from gpukern.operations.training import check_weights
from gpukern.solvers.gram import Gram, RowCache
from gpukern.solvers.smo import Solution, Solver, Task

#: Steps for one pair of classes when ``max_iter`` is -1, unless 100 for each sample is more.
_MOST_STEPS = 50_000_000
#: Samples on which a kernel that theory does not vouch for is examined; this many take milliseconds.
_EXAMINED = 400


class SVC(ClassifierMixin, KernelMachine):
    """A soft-margin support vector classifier, with the arguments and attributes of scikit-learn's.

    ``kernel`` is a gpukern kernel, or a scikit-learn name that takes ``gamma``, ``degree`` and ``coef0``.
    Kernel rows are cached in ``cache_size`` megabytes (by default 200, or 1,024 rows), within ``memory``.
    More than two classes are fitted pair by pair, and vote. ``verbose`` shows progress; ``random_state`` has
    no effect, since the fit draws nothing.

    Beside scikit-learn's attributes, a fit sets ``kernel_``, ``objective_`` (each pair's dual objective)
    and ``expansion_``, whose columns plus ``intercept_`` are the pairs' decision functions.
    """

    _fitted = (
        *("_kernel", "classes_", "class_weight_", "support_", "support_vectors_", "n_support_", "dual_coef_"),
        *("intercept_", "objective_", "n_iter_", "fit_status_", "shape_fit_"),
    )

    def __init__(
        self,
        kernel: Any = "rbf",
        *,
        C: float = 1.0,
        degree: int = 3,
        gamma: Any = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        probability: bool = False,
        tol: float = 1e-3,
        cache_size: float | None = None,
        class_weight: Any = None,
        verbose: bool = False,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: Any = None,
        backend: str | None = None,
        memory: int | str | None = None,
        dtype: Any = None,
        threads: int | None = None,
        progress: ShowProgress = False,
        geometry: Geometry | None = None,
    ) -> None:
        self.kernel, self.degree, self.gamma, self.coef0 = kernel, degree, gamma, coef0
        self.C, self.class_weight, self.probability = C, class_weight, probability
        self.tol, self.max_iter, self.shrinking, self.cache_size = tol, max_iter, shrinking, cache_size
        self.decision_function_shape, self.break_ties = decision_function_shape, break_ties
        self.verbose, self.random_state = verbose, random_state
        self.backend, self.memory, self.dtype = backend, memory, dtype
        self.threads, self.progress, self.geometry = threads, progress, geometry

    def _check_parameters(self) -> None:
        if math.inf != self.C:
            positive_number("C", self.C)
        elif not (isinstance(self.class_weight, dict) and 0 in self.class_weight.values()):
            warn_overridden("`C=inf`, which no weight changes", class_weight=self.class_weight)
        if callable(self.progress):
            warn_overridden("a function as `progress`", **changed(self, "verbose"))
        positive_number("tol", self.tol)
        whole_number("max_iter", self.max_iter, -1)
        if self.decision_function_shape not in ("ovr", "ovo"):
            raise ValueError(
                f"decision_function_shape must be ovr or ovo, not {self.decision_function_shape!r}"
            )
        if self.break_ties and self.decision_function_shape == "ovo":
            raise ValueError("break_ties must be False when decision_function_shape is 'ovo'")
        if self.probability not in (False, "deprecated"):  # scikit-learn's own default is the latter
            raise ValueError(
                f"probability={self.probability!r} is not offered: for probabilities, use scikit-learn's "
                "CalibratedClassifierCV(SVC(), ensemble=False)"
            )

    def _members(self, y: np.ndarray, sample_weight: Any) -> tuple[list[np.ndarray], np.ndarray]:
        """Set the classes. Return each one's samples that have any weight, and every sample's own C."""
        self.classes_, codes = encode_classes(y)
        weights = check_weights(sample_weight, len(y))
        self.class_weight_ = np.ones(len(self.classes_))
        if self.class_weight is not None:
            self.class_weight_ = compute_class_weight(self.class_weight, classes=self.classes_, y=y)
        if not (np.isfinite(self.class_weight_) & (self.class_weight_ >= 0)).all():
            raise ValueError(f"class_weight must be finite and not negative, not {self.class_weight!r}")
        weights = self.class_weight_[codes] * (1.0 if weights is None else weights)
        members = [np.flatnonzero((codes == c) & (weights > 0)) for c in range(len(self.classes_))]
        if sum(len(own) > 0 for own in members) < 2:
            raise ValueError(
                "at least two classes must have a sample with positive weight, but one class or none has"
            )
        return members, np.where(weights > 0, weights, 1) * self.C

    @all_or_nothing
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """A sample's weight multiplies its ``C``."""
        self._check_parameters()
        X, y = self._check_labelled(dense(X), y)
        members, penalties = self._members(y, sample_weight)
        gram, budget = self._begin_fit(X)
        self._warn_if_indefinite(gram, np.concatenate(members), budget)
        cache = (
            None if self.cache_size is None else int(positive_number("cache_size", self.cache_size) * 2**20)
        )
        solver = Solver(
            RowCache.room(gram, budget * 3 // 4, cache), budget // 8, self.tol, bool(self.shrinking)
        )

        pairs, tasks = list(itertools.combinations(members, 2)), []
        for (a, first), (b, second) in itertools.combinations(enumerate(members), 2):
            if len(first) and len(second):
                most = max(_MOST_STEPS, 100 * (len(first) + len(second)))
                tasks.append(Task(a, b, self.max_iter if self.max_iter >= 0 else most))
        with Call((), **self._settings(progress=self.progress or bool(self.verbose))) as call:
            # The matrix's own work, and so its backend: a GPU takes one thread.
            work = 0 if self.kernel_ is None else work_of(len(X), len(X), 2 * X.shape[1])
            job = call.start(self.kernel_, X.shape[1], work)
            solved = iter(solver.solve(gram, members, penalties, tasks, job))
        solutions = [
            next(solved)
            if len(first) and len(second)  # a class without weight loses every vote
            else Solution(np.zeros(len(first) + len(second)), 1.0 if len(first) else -1.0, 0.0, 0.0, 0)
            for first, second in pairs
        ]
        self._keep(X, members, solutions)
        if self.fit_status_:
            worst = max(solutions, key=lambda solution: solution.violation)
            warnings.warn(
                f"the solver stopped after {worst.steps:,} iterations, with a violation of "
                f"{worst.violation:.3g} against tol={self.tol:g}: scale the features, lower C, "
                "or raise max_iter or tol",
                ConvergenceWarning,
                stacklevel=3,
            )
        return self._end_fit()

    def _warn_if_indefinite(self, gram: Gram, index: np.ndarray, budget: int) -> None:
        if self.kernel_ is not None and self.kernel_.traits(self.n_features_in_).definite:
            return
        some = np.random.default_rng(0).permutation(index)[: dense_size(budget, _EXAMINED)]
        # A precomputed matrix may have passed through float32, whatever its type now.
        finding = examine(gram.among(some), DEFAULT_TOL[FLOAT32 if self.kernel_ is None else gram.dtype])
        if finding.convicts:
            warnings.warn(
                f"{self.kernel_ or 'the precomputed kernel'} is indefinite on X (an eigenvalue is "
                f"{finding.value:.3g} or less), so the fit may end at a local optimum",
                RuntimeWarning,
                stacklevel=4,
            )

    def _keep(self, X: np.ndarray, members: list[np.ndarray], solutions: list[Solution]) -> None:
        """Lay the pairs' solutions out as LIBSVM does: a sample has one coefficient for each other class."""
        table = np.zeros((len(members) - 1, len(X)))
        for (a, b), solution in zip(itertools.combinations(range(len(members)), 2), solutions, strict=True):
            count = len(members[a])
            table[b - 1, members[a]], table[a, members[b]] = solution.beta[:count], solution.beta[count:]
        supports = [own[table[:, own].any(axis=0)] for own in members]
        if not any(map(len, supports)):
            raise ValueError(f"tol={self.tol!r} and max_iter={self.max_iter!r} let the solver take no step")
        sign = -1.0 if len(members) == 2 else 1.0  # with two classes, a positive decision means the second
        self.support_ = np.concatenate(supports).astype(np.int32)
        self.n_support_ = np.array(list(map(len, supports)), np.int32)
        self.support_vectors_ = (
            np.empty((0, 0)) if self.kernel_ is None else X[self.support_].astype(np.float64)
        )
        self.dual_coef_ = sign * table[:, self.support_]
        self.intercept_ = sign * np.array([solution.bias for solution in solutions])
        self.objective_ = np.array([solution.objective for solution in solutions])
        self.n_iter_ = np.array([solution.steps for solution in solutions])
        self.fit_status_ = int(any(solution.violation > self.tol for solution in solutions))
        self.shape_fit_ = X.shape

    def _by_class(self) -> list[tuple[slice, np.ndarray]]:
        """Each class's support vectors, and the pairs that the rows of ``dual_coef_`` stand for there."""
        count, ends = len(self.classes_), np.cumsum(self.n_support_).tolist()
        pair = np.zeros((count, count), np.int64)
        pair[np.triu_indices(count, 1)] = np.arange(math.comb(count, 2))
        parts = itertools.starmap(slice, itertools.pairwise([0, *ends]))
        return [(part, np.delete(pair[c] + pair[:, c], c)) for c, part in enumerate(parts)]

    def _terms(self) -> tuple[np.ndarray, np.ndarray]:
        coefficients = np.zeros((len(self.support_), len(self.intercept_)))
        for part, pairs in self._by_class():
            coefficients[part, pairs] = self.dual_coef_[:, part].T
        return self.support_vectors_, coefficients

    def _pairwise(self, X: Any) -> np.ndarray:
        """Every pair's decision, (M, pairs)."""
        X, kernel = self._host_points(X), self.kernel_
        if len(self.classes_) == 2 or kernel is None or hasattr(self, "coef_"):
            return self._evaluate(X, self.support_) + self.intercept_
        # A support vector takes part in its own class's pairs only, which `expansion_` cannot exploit.
        decisions = np.tile(self.intercept_, (len(X), 1))
        with Progress(self.progress) as bar:
            for part, pairs in self._by_class():
                if part.stop > part.start:
                    settings, centres = self._settings(progress=False), self.support_vectors_[part]
                    share = KernelExpansion(kernel, centres, self.dual_coef_[:, part].T, settings["geometry"])
                    decisions[:, pairs] += share(X, **settings)
                    bar.advance(len(share.centres) / len(self.support_))
        return decisions

    def _tally(self, decisions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each class's votes, and the sum of the decisions in its favour."""
        votes, confidence = np.zeros((2, len(self.classes_), len(decisions)))
        for (a, b), decision in zip(itertools.combinations(range(len(votes)), 2), decisions.T, strict=True):
            votes[a] += decision > 0
            votes[b] += decision <= 0
            confidence[a] += decision
            confidence[b] -= decision
        return votes.T, confidence.T

    def decision_function(self, X: Any) -> np.ndarray:
        """With two classes (M,), positive for the second. Else a column for each class, or pair if "ovo"."""
        decisions = self._pairwise(X)
        if len(self.classes_) == 2:
            return decisions[:, 0]
        if self.decision_function_shape == "ovo":
            return decisions
        votes, confidence = self._tally(decisions)
        return votes + confidence / (3 * (np.abs(confidence) + 1))  # within ±1/3, so it only breaks ties

    def predict(self, X: Any) -> np.ndarray:
        decisions = self._pairwise(X)
        if len(self.classes_) == 2:
            return self.classes_[(decisions[:, 0] >= 0).astype(np.intp)]
        votes, confidence = self._tally(decisions)
        if self.break_ties:
            votes = np.where(votes == votes.max(axis=1, keepdims=True), confidence, -np.inf)
        return self.classes_[votes.argmax(axis=1)]

    def __gpukern_state__(self) -> dict[str, Any]:
        state = super().__gpukern_state__()
        if isinstance(self.class_weight, dict):  # a file's keys are text, and labels need not be
            state["class_weight"] = list(self.class_weight.items())
        return state

    def _check_state(self) -> None:
        if isinstance(self.class_weight, tuple):
            self.class_weight = dict(self.class_weight)
        count, vectors = len(self.classes_), len(self.support_)
        found = self.dual_coef_.shape, self.intercept_.shape, self.n_support_.shape, self.n_support_.sum()
        if found != ((count - 1, vectors), (math.comb(count, 2),), (count,), vectors):
            raise ValueError(f"the coefficients do not fit {count} classes and {vectors} support vectors")
        super()._check_state()
