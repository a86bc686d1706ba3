"""The smooth: a plan applied to weighted values, and its sums finished as means or as planes."""

from __future__ import annotations

import dataclasses
import functools
import math
from typing import Any

import numpy as np

from gpukern.backends.protocol import Array, Partial
from gpukern.engine.columns import Columns
from gpukern.engine.job import Job
from gpukern.engine.problem import Problem, Sites
from gpukern.engine.result import Finish, Result, Sink
from gpukern.engine.rows import Where, column_ranges, module_of, shape_of
from gpukern.geometry.grid import Grid
from gpukern.geometry.spaces import Geometry
from gpukern.kernels.base import Kernel
from gpukern.kernels.internal import Magnitude
from gpukern.messages import warn
from gpukern.methods import choice, direct, residence
from gpukern.methods.coverage import covered
from gpukern.operations.arguments import DEFAULT_TOL, FLOAT32, Call, Checked, work_of
from gpukern.operations.plan import Plan, PlanSummary
from gpukern.operations.planes import Planes, moment_tol, spans_of
from gpukern.sizes import pieces

#: Weights that differ by more than this are summed in float64, where their products cannot underflow.
_WIDEST_FLOAT32_WEIGHTS = 1e9
#: A signed kernel's denominator is lost in rounding when within this many eps of its terms' magnitudes.
_CANCELLED = 16


def centre_and_scale(low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where it can be, the centre is a float32 number, so that adding it back rounds only once."""
    middle = low + (high - low) / 2
    rounded = middle.astype(np.float32)
    centre = np.where((low <= rounded) & (rounded <= high), rounded, middle)
    return centre, np.maximum(np.maximum(high - centre, centre - low), np.finfo(np.float64).tiny)


def require_flat_for(degree: int, geometry: Geometry | None) -> None:
    if degree and geometry is not None:
        raise ValueError(f"degree=1 fits planes in flat coordinates, not under {geometry!r}: use degree=0")


class Smooth:
    """A problem whose first sum is the samples' mass, and whose others are centred, scaled values.

    Samples of zero weight are dropped; ``kept`` then holds the others' indices. If these samples are one
    batch of several, ``box`` bounds them all, so that each batch's planes get the same ridge.
    """

    def __init__(
        self,
        call: Call,
        plan: Plan,
        values: Any = None,
        sample_weight: Any = None,
        max_distance: Any = None,
        *,
        degree: int = 0,
        gradients: bool = False,
        box: np.ndarray | None = None,
    ) -> None:
        self.call, self.plan, self.gradients = call, plan, gradients
        sites, (count, dim) = plan.sites, plan.sites.samples.shape
        checked = None if values is None else call.per_sample("values", values, count)
        self.kept: Array | None = None
        columns = Columns(count, mass=True)
        if sample_weight is not None:
            columns = self._weigh(call.per_sample("sample_weight", sample_weight, count))
        if self.kept is not None:
            sites = Sites(sites.where, call.picked(sites.samples, self.kept))
        #: What follows the rows in the result's shape: nothing, if the values are a vector.
        self.trailing = () if checked is None else checked.array.shape[1:]
        if checked is not None:
            call.require_fit("values", checked)
            array = checked.array if self.trailing else checked.array[:, None]
            array = array if self.kept is None else call.picked(array, self.kept)
            known = self.kept is None and array.shape[1] == 1
            #: The least and the greatest of each column of values, (2, C).
            self.ranges = np.array([[checked.low], [checked.high]]) if known else column_ranges(array)
            centre, scale = centre_and_scale(*self.ranges)
            columns = dataclasses.replace(columns, values=array, centre=centre, scale=scale)
        tol = call.tolerance(plan.tol)
        require_flat_for(degree, call.geometry)
        if degree:
            self._spans = spans_of(sites.box if box is None else box, plan.kernel)
            tol = moment_tol(tol, self._spans)
        self.problem = Problem(plan.kernel, sites, columns, tol, bool(degree))
        self.distance = None if max_distance is None else call.distance("max_distance", max_distance, dim)
        #: How many such jobs the caller will run, which together may be worth a faster backend.
        self.passes = 1
        #: Rows that are NaN because their weights sum to zero, once they are finished.
        self.lost = 0

    def _weigh(self, weights: Checked) -> Columns:
        array, low, high = weights
        if array.ndim != 1:
            raise ValueError(f"sample_weight must have shape (samples,), not {array.shape}")
        if low < 0 or high == 0:
            raise ValueError(
                f"sample_weight must not be negative, nor all zero, but is from {low:g} to {high:g}"
            )
        if low == 0:
            xp = np if isinstance(array, np.ndarray) else self.call.open_backend().xp
            (self.kept,) = xp.nonzero(array)
            array = array[self.kept]
            low = float(array.min())
        return Columns(len(array), mass=True, weights=array, weight_scale=high, lightest=low / high)

    @property
    def shape(self) -> tuple[int, ...]:
        """The rows, and then each value with any slopes after it; without values, one number."""
        outputs = (self.problem.columns.width - 1) * (1 + self.gradients * self.problem.dim)
        return (*shape_of(self.problem.where), outputs or 1)

    @functools.cached_property
    def job(self) -> Job:
        problem = self.problem
        work = self.passes * work_of(problem.rows, len(problem.samples), problem.dim + problem.sums)
        delicate = (
            problem.tol < DEFAULT_TOL[FLOAT32] or problem.columns.lightest * _WIDEST_FLOAT32_WEIGHTS < 1
        )
        return self.call.start(problem.kernel, problem.dim, work, needs_float64=delicate)

    @property
    def chosen(self) -> choice.Choice:
        return choice.choose(self.plan.method, self.job, self.problem, self.distance)

    def describe(self) -> PlanSummary:
        self.call.require_room(self.shape)
        job, (seconds, memory, tile, tiles) = self.job, self.chosen.estimate
        result = math.prod(self.shape) * self.call.result_type.itemsize
        how = self.chosen.name, job.backend.name, job.dtype.name, job.threads
        return PlanSummary(*how, tile, tiles, memory, result, float(seconds))

    def run(self, sink: Sink, wanted: Array | None = None) -> None:
        """Give ``sink`` the unfinished sums."""
        self._run(residence.with_inputs(self.job, self.chosen, self.problem), sink, wanted)

    def _run(self, problem: Problem, sink: Sink, wanted: Array | None) -> None:
        choice.run(self.chosen, self.plan.method, self.job, problem, sink, wanted)

    def finisher(self) -> Finish:
        problem = self.problem
        if problem.moments:
            return Planes(problem, self._spans, self.gradients)
        return lambda xp, p: [problem.columns.restore(c, s / p.sums[0]) for c, s in enumerate(p.sums[1:])]

    def compute(self, finish: Finish | None = None) -> Array:
        """The finished array. Without a ``finish`` of its own, it is a ratio, and NaN where that has none."""
        problem, ratio, finish = self.problem, finish is None, finish or self.finisher()
        self.call.require_room(self.shape)
        job, out = self.job, self.call.allocate(self.shape)
        if not out.size:
            return out
        masked = self.distance is not None
        problem = residence.with_inputs(job, self.chosen, problem, masked)
        wanted = (
            None if self.distance is None else covered(job, problem.sites, self.distance, self.call.geometry)
        )
        with residence.standing_in(job, self.chosen, out, masked) as target:
            sink = Result(job, target, finish, wanted)
            if not ratio or problem.traits.log_form:
                self._run(problem, sink, wanted)
            else:
                self._run(problem, self._guarded(problem, sink), wanted)
                self.lost = count_lost(job, target, wanted)
        return out

    def _guarded(self, problem: Problem, sink: Sink) -> Sink:
        """``sink``, for a ratio whose denominator may be lost."""
        job, magnitudes = self.job, None
        if problem.traits.signed:
            masses = dataclasses.replace(problem.columns, values=None)
            unsigned = dataclasses.replace(problem, kernel=Magnitude(kernel=problem.kernel), columns=masses)
            magnitudes = direct.reduction(job.part(0.0), unsigned)

        def guarded(index: Any, partial: Partial, mask: Array | None = None) -> None:
            magnitude = 0.0 if magnitudes is None else magnitudes.at(index).sums[0]
            sink(index, without_lost(job.backend.xp, partial, job.dtype, magnitude), mask)

        return guarded

    def result(self) -> Any:
        """What the caller gets: the values or, with ``gradients``, those and the slopes."""
        out = self.compute()
        warn_of_lost(self.lost, self.problem.where, self.plan.kernel)
        out = out.reshape(*out.shape[:-1], *self.trailing, 1 + self.gradients * self.problem.dim)
        values = self.call.give(out[..., 0])
        return (values, self.call.give(out[..., 1:])) if self.gradients else values


def least_mass(dtype: np.dtype, magnitude: Array) -> Array:
    limits = np.finfo(dtype)
    return float(limits.tiny / limits.eps) + magnitude * float(_CANCELLED * limits.eps)


def without_lost(xp: Any, partial: Partial, dtype: np.dtype, magnitude: Array) -> Partial:
    """With NaN for each denominator that is zero, or is rounding beside the ``magnitude`` of its terms."""
    partial.sums[0] = xp.where(
        xp.abs(partial.sums[0]) > least_mass(dtype, magnitude), partial.sums[0], np.nan
    )
    return partial


def count_lost(job: Job, out: Array, wanted: Array | None) -> int:
    """The rows that are NaN although they are ``wanted``."""
    xp, first = module_of(job.backend, out), out.reshape(-1, out.shape[-1])[:, 0]
    if xp is not job.backend.xp:
        job.backend.to_host(first)  # wait for downloads
    blank = sum(int(xp.count_nonzero(xp.isnan(first[part]))) for part in pieces(len(first), job.memory // 2))
    return blank - (
        0 if wanted is None else wanted.size - int(module_of(job.backend, wanted).count_nonzero(wanted))
    )


def warn_of_lost(lost: int, where: Where, kernel: Kernel) -> None:
    if lost:
        rows = f"{math.prod(shape_of(where)):,} {'nodes' if isinstance(where, Grid) else 'points'}"
        warn(f"{lost:,} of {rows} are NaN: the weights of {kernel!r} there sum to zero", RuntimeWarning)
