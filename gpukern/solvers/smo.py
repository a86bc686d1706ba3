"""The support vector machine's dual problem, by decomposition.

With signs y = ±1 and signed multipliers β = y α, the problem is to maximise y·β − βᵀKβ / 2, with Σβ = 0 and
each β between 0 and y C. Its gradient is g = y − Kβ. At the optimum, no β that can still rise has a greater
g than one that can still fall; the *violation* is by how much that fails.

A round takes the worst violators as a working set, computes their rows in one batch, and improves the set
two multipliers at a time, choosing the second by its second-order gain (Fan, Chen and Lin 2005).
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gpukern import backends
from gpukern.engine.job import Job
from gpukern.solvers.gram import Gram, RowCache

#: Samples in a working set. From 128 to 1024, this fitted 20,000 samples of 50 features fastest.
_WORKING_SET = 256
#: A round ends when its own violation has fallen to this share, since the rest of g is stale by then.
_ROUND_GAIN = 0.1
#: Steps in one round at most, so that Ctrl-C and shrinking get their turn.
_ROUND_STEPS = 10_000
#: Steps on a shrunk problem before the samples set aside are looked at again, beside ten per sample.
_SHRUNK_STEPS = 100_000
#: Fewer samples than this are not worth shrinking.
_FEW = 32
#: Stands in for a curvature that is zero or negative, so that the step goes to a bound, as in LIBSVM.
_FLAT = 1e-12
#: Steps that take NumPy about as long as Numba takes to load.
_WORTH_COMPILING = 30_000
_BACKWARDS = slice(None, None, -1)


class _Quarters(NamedTuple):
    """A symmetric float64 matrix in parts: two squares on its diagonal, and the block above the second."""

    upper: np.ndarray
    across: np.ndarray
    lower: np.ndarray

    @classmethod
    def of(cls, matrix: np.ndarray) -> _Quarters:
        return cls(matrix.astype(np.float64, copy=False), np.empty((len(matrix), 0)), np.empty((0, 0)))


def _pair_steps(
    upper: np.ndarray,
    across: np.ndarray,
    lower: np.ndarray,
    beta: np.ndarray,
    g: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    tol: float,
    flat: float,
    limit: int,
) -> int:
    """Improve ``beta`` and ``g`` in place until the violation is within ``tol``, and count the steps.

    The matrix is given as `_Quarters`. `gpukern.backends.numba.steps` gives the same bits.
    """
    K = np.block([[upper, across], [across.T, lower]]) if len(lower) else upper
    diagonal = np.diag(K).copy()
    cannot_rise, cannot_fall = np.where(beta < high, 0.0, np.inf), np.where(beta > low, 0.0, np.inf)
    for done in range(limit):
        i = (g - cannot_rise).argmax()
        slope = np.maximum(g[i] - g - cannot_fall, 0.0)
        j = (slope * slope / np.maximum(diagonal[i] + diagonal - 2 * K[i], flat)).argmax()
        if slope[j] <= tol and slope.max() <= tol:
            return done
        headroom, legroom = high[i] - beta[i], beta[j] - low[j]
        step = min(slope[j] / max(diagonal[i] + diagonal[j] - 2 * K[i, j], flat), headroom, legroom)
        beta[i] = high[i] if step == headroom else beta[i] + step
        beta[j] = low[j] if step == legroom else beta[j] - step
        for moved in (i, j):
            cannot_rise[moved] = 0.0 if beta[moved] < high[moved] else np.inf
            cannot_fall[moved] = 0.0 if beta[moved] > low[moved] else np.inf
        g -= step * (K[i] - K[j])
    return limit


class _Stepper:
    """`_pair_steps`, compiled once the process has taken enough steps to repay the wait."""

    taken = 0

    @functools.cached_property
    def _compiled(self) -> Callable[..., int]:
        if not backends.status("numba").available:
            return _pair_steps
        from gpukern.backends.numba.steps import pair_steps

        return pair_steps

    def __call__(self, samples: int, *arguments: Any) -> int:
        """``samples``, the size of all the problems together, foretells about as many steps."""
        steps = (self._compiled if self.taken + 4 * samples > _WORTH_COMPILING else _pair_steps)(*arguments)
        self.taken += steps
        return steps


_take_steps = _Stepper()


@dataclass
class _Dual:
    """The problem on some of the samples, with the rest held still."""

    gram: Gram
    beta: np.ndarray
    g: np.ndarray
    low: np.ndarray
    high: np.ndarray

    def among(self, index: np.ndarray) -> _Dual:
        return _Dual(self.gram.among(index), *(a[index] for a in (self.beta, self.g, self.low, self.high)))

    def movable(self) -> tuple[np.ndarray, np.ndarray]:
        """g where β can rise, else -inf; and g where β can fall, else inf."""
        return np.where(self.beta < self.high, self.g, -np.inf), np.where(
            self.beta > self.low, self.g, np.inf
        )

    def extremes(self) -> tuple[float, float, np.ndarray]:
        """The greatest g where β can rise, the least where it can fall, and those where it can do both."""
        rising, falling = self.movable()
        return rising.max(), falling.min(), self.g[rising == falling]


class Task(NamedTuple):
    """The problem of two classes, by their numbers. ``limit`` is the most steps."""

    positive: int
    negative: int
    limit: int


class Solution(NamedTuple):
    beta: np.ndarray
    bias: float
    objective: float
    violation: float
    steps: int


def _working_set(rising: np.ndarray, falling: np.ndarray, recent: np.ndarray, size: int) -> np.ndarray:
    """The worst violators, worst first, and then ``recent`` ones, which keeps rounds from zigzagging."""
    half = max((size - len(recent)) // 2, 1)

    def least(values: np.ndarray) -> np.ndarray:
        found = np.argpartition(values, half)[:half]
        return found[np.argsort(values[found], kind="stable")]

    chosen = np.concatenate([np.column_stack([least(-rising), least(falling)]).ravel(), recent])
    return chosen[np.sort(np.unique(chosen, return_index=True)[1])][:size]


@dataclass
class Solver:
    """``room`` is for cached rows, and ``block_bytes`` for a working set's own matrix."""

    room: np.ndarray
    block_bytes: int
    tol: float
    shrinking: bool

    def solve(
        self, gram: Gram, classes: list[np.ndarray], penalties: np.ndarray, tasks: list[Task], job: Job
    ) -> list[Solution]:
        """``classes`` list their samples, and ``penalties`` has every sample's C.

        Threads share the small problems. The others take turns in the cache, and threads share their rows.
        """
        sizes = {task: len(classes[task.positive]) + len(classes[task.negative]) for task in tasks}
        self._samples = sum(sizes.values())
        self._most_in_a_round = min(2 * _WORKING_SET, max(math.isqrt(self.block_bytes // 16), 2))
        most = min(2 * _WORKING_SET, math.isqrt(self.block_bytes // (16 * job.threads)))
        small = [task for task in tasks if sizes[task] <= most]
        squares = self._squares(gram, classes, small, job)

        def solved(task: Task) -> Solution:
            show, (a, b, limit) = job.progress.part(1 / len(tasks)), task

            def report(done: float) -> None:
                job.advance()  # which ends this thread if the user has interrupted
                show(done)

            blocks = None
            if squares and sizes[task] <= most:
                blocks = _Quarters(squares[b][1], gram.between(squares[b][0], squares[a][0]), squares[a][1])
            bounds = np.concatenate([penalties[classes[a]], -penalties[classes[b]]])
            solution = self._solve(
                gram.among(np.concatenate([classes[a], classes[b]])), blocks, bounds, limit, report
            )
            report(1.0)
            return solution

        found = dict(zip(small, job.map(solved, small), strict=True))
        squares.clear()
        return [found.get(task) or solved(task) for task in tasks]

    def _squares(
        self, gram: Gram, classes: list[np.ndarray], tasks: list[Task], job: Job
    ) -> dict[int, tuple[Any, np.ndarray]]:
        """Each class's group and its own matrix, which all its pairs share; none, if they do not fit."""
        wanted = sorted({c for task in tasks for c in task[:2]})
        if len(tasks) < 2 or sum(gram.group_bytes(len(classes[c])) for c in wanted) > self.room.nbytes:
            return {}
        groups = [gram.group(classes[c][_BACKWARDS]) for c in wanted]
        return dict(zip(wanted, job.map(lambda own: (own, gram.between(own, own)), groups), strict=True))

    def _solve(
        self,
        gram: Gram,
        blocks: _Quarters | None,
        bounds: np.ndarray,
        limit: int,
        report: Callable[[float], Any],
    ) -> Solution:
        """``bounds`` is y C. ``report`` is told the share of the work that seems done."""
        signs = np.sign(bounds)
        dual = _Dual(gram, np.zeros(len(gram)), signs.copy(), np.minimum(bounds, 0), np.maximum(bounds, 0))
        steps = 0 if blocks is None else self._round(dual, blocks, _BACKWARDS, self.tol, limit)
        top, bottom, free = dual.extremes()
        if top - bottom > self.tol:
            steps += self._descend(dual, limit - steps, report)
            top, bottom, free = dual.extremes()
        bias = free.sum() / len(free) if len(free) else (top + bottom) / 2
        return Solution(dual.beta, float(bias), float(dual.beta @ (signs + dual.g) / 2), top - bottom, steps)

    def _descend(self, dual: _Dual, limit: int, report: Callable[[float], Any]) -> int:
        count, steps = len(dual.beta), 0
        cache: RowCache | None = None
        recent = np.empty(0, np.int64)
        size = min(_WORKING_SET, self._most_in_a_round)
        while steps < limit:
            rising, falling = dual.movable()
            top, bottom = rising.max(), falling.min()
            if top - bottom <= self.tol:
                break
            report(math.log(2 / (top - bottom)) / math.log(2 / self.tol))
            (active,) = np.nonzero((rising >= bottom) | (falling <= top))
            if self.shrinking and count > _FEW and len(active) <= count // 2:
                taken = self._descend_among(
                    dual, active, min(limit - steps, _SHRUNK_STEPS + 10 * count), report
                )
                cache = None  # the smaller problem has used its room
            elif count <= self._most_in_a_round:
                blocks = _Quarters.of(dual.gram.block(np.arange(count)[_BACKWARDS]))
                taken = self._round(dual, blocks, _BACKWARDS, self.tol, limit - steps)
            else:
                cache = cache or RowCache(dual.gram, self.room)
                chosen = _working_set(rising, falling, recent, size)
                tol = max(self.tol, _ROUND_GAIN * (top - bottom))
                own = np.sort(chosen)[_BACKWARDS].copy()
                taken = self._round(dual, _Quarters.of(cache.block(own)), own, tol, limit - steps, cache)
                free = (dual.low[chosen] < dual.beta[chosen]) & (dual.beta[chosen] < dual.high[chosen])
                recent = chosen[free][: size // 2]
            if not taken:
                break
            steps += taken
        return steps

    def _round(
        self,
        dual: _Dual,
        blocks: _Quarters,
        chosen: Any,
        tol: float,
        limit: int,
        cache: RowCache | None = None,
    ) -> int:
        """The steps taken; 0 if rounding kept them from changing anything. All samples need no ``cache``.

        ``chosen`` runs backwards, since LIBSVM gives ties to the last sample. Doing likewise leads a small
        problem with an indefinite kernel to the same local optimum.
        """
        beta, g, low, high = (array[chosen].copy() for array in (dual.beta, dual.g, dual.low, dual.high))
        limit = int(min(limit, _ROUND_STEPS))
        steps = _take_steps(self._samples, *blocks, beta, g, low, high, float(tol), _FLAT, limit)
        change = beta - dual.beta[chosen]
        dual.beta[chosen] = beta
        if not np.isfinite(g).all() and not all(np.isfinite(block).all() for block in blocks):
            raise dual.gram.not_finite()
        if cache is None:
            dual.g[chosen] = g
        else:
            dual.g -= cache.combine(chosen, change[None])[0]
        if not np.isfinite(dual.g).all():
            raise ValueError("the fit diverged: scale the features, or lower C")
        return steps if change.any() else 0

    def _descend_among(
        self, dual: _Dual, active: np.ndarray, limit: int, report: Callable[[float], Any]
    ) -> int:
        """Shrinking: leave out the samples that are stuck at a bound, and update their gradient after."""
        smaller = dual.among(active)
        steps = self._descend(smaller, limit, report)
        change = smaller.beta - dual.beta[active]
        dual.beta[active], dual.g[active] = smaller.beta, smaller.g
        (moved,), rest = np.nonzero(change), np.delete(np.arange(len(dual.beta)), active)
        if len(moved):
            dual.g[rest] -= dual.gram.operator(rest, active[moved]) @ change[moved]
        return steps
