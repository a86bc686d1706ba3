"""What smooths, log-sums and local fits share: weighted samples in, one finished array out."""

from __future__ import annotations

import dataclasses
import math
import warnings
from typing import Any

import numpy as np

from gpukern.backends.protocol import Array, Partial
from gpukern.engine.columns import Columns
from gpukern.engine.job import Job
from gpukern.engine.reduction import Problem
from gpukern.engine.result import Finish, Result, Sink
from gpukern.engine.rows import central_point, column_ranges, rows_of, shape_of
from gpukern.geometry.grid import Grid
from gpukern.kernels.base import Kernel, positive_per_axis, require_kernel, spread_over_axes, unscaled
from gpukern.kernels.formula import Tracer
from gpukern.kernels.internal import Magnitude
from gpukern.methods import choice as methods
from gpukern.methods import direct
from gpukern.methods.coverage import covered
from gpukern.operations.arguments import DEFAULT_TOL, FLOAT32, Call, Checked, work_of
from gpukern.sizes import pieces

ADVICE = "use fewer nodes or points at a time (for a matrix, see out= and tiles())"
#: Weights that differ by more than this are summed in float64, where their products cannot underflow.
WIDEST_FLOAT32_WEIGHTS = 1e9
#: A signed kernel's denominator is lost in rounding when within this many eps of its terms' magnitudes.
CANCELLED = 16
#: Planes are fitted to this ``tol`` at least: a looser one's ridge would flatten them at the data's edge.
PLANE_TOL = 1e-5
#: An axis whose span is at most this share of its coordinates is constant, but for rounding.
_CONSTANT = 1e-14


def value_ranges(values: Checked) -> np.ndarray:
    """The least and greatest of each column, (2, columns)."""
    if values.array.ndim == 1 or values.array.shape[1] == 1:
        return np.array([[values.low], [values.high]])
    return column_ranges(values.array)


def centre_and_scale(low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where it can be, the centre is a float32 number, so that adding it back rounds only once."""
    middle = low + (high - low) / 2
    rounded = middle.astype(np.float32)
    centre = np.where((low <= rounded) & (rounded <= high), rounded, middle)
    return centre, np.maximum(np.maximum(high - centre, centre - low), np.finfo(np.float64).tiny)


def distance_per_axis(name: str, distance: Any, dim: int) -> np.ndarray:
    return spread_over_axes(name, positive_per_axis(name, distance), dim)


class Weighted:
    """A checked job whose first sum is the samples' mass, and whose others are centred, scaled values.

    Samples of zero weight are dropped; ``kept`` then holds the others' indices. ``points=None`` means
    the samples themselves, dropped ones included. For ``moments`` of one batch among several, ``box``
    holds the bounds of them all, (2, d).
    """

    def __init__(
        self,
        call: Call,
        kernel: Kernel,
        points: Any,
        samples: Any,
        values: Any,
        sample_weight: Any,
        method: str,
        tol: float | None,
        *,
        moments: bool = False,
        box: np.ndarray | None = None,
    ) -> None:
        self.call, self.method = call, methods.requested(method)
        #: A constant factor is taken out of the kernel, since it cancels in every ratio.
        require_kernel("k", kernel)
        samples = call.samples(samples)
        kernel, self.factor = unscaled(kernel, samples.shape[1])
        self.where = samples if points is None else call.where(points, samples)
        kernel.bandwidths(samples.shape[1])
        checked = None if values is None else call.per_sample("values", values, len(samples))
        if checked is not None:
            call.require_fit("values", checked)
        #: Whether the values were a vector, so that the result has no axis of columns.
        self.vector = checked is None or checked.array.ndim == 1
        self.kept: Array | None = None
        #: How many such jobs the caller will run, which together may be worth a faster backend.
        self.passes = 1
        columns = Columns(len(samples), mass=True)
        if sample_weight is not None:
            columns = self._weigh(call.per_sample("sample_weight", sample_weight, len(samples)))
        if self.kept is not None:
            samples = self._keep(samples)
        if checked is not None:
            if self.kept is not None:
                array = self._keep(checked.array)
                checked = Checked(array, float(array.min()), float(array.max()))
            array = checked.array[:, None] if self.vector else checked.array
            centre, scale = centre_and_scale(*value_ranges(checked))
            columns = dataclasses.replace(columns, values=array, centre=centre, scale=scale)
        self.tol = needed = call.tolerance(tol)
        #: For moments, the samples' extent on each axis, in bandwidths. A constant axis has infinity.
        self.spans = np.full(samples.shape[1], np.inf)
        if moments and (bandwidths := kernel.bandwidths(samples.shape[1])) is not None:
            low, high = ends = column_ranges(samples) if box is None else box
            varies = high - low > _CONSTANT * np.abs(ends).max(axis=0)
            self.spans[varies] = np.maximum((high - low) / bandwidths, 1e-100)[varies]
            # A lattice's error in a moment is a share of the squared bandwidth, however little samples span.
            needed = min(needed, PLANE_TOL) * max(min(float(self.spans.min()) / 2, 1) ** 2, 1e-12)
        self.problem = Problem(kernel, samples, columns, needed, moments)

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
            (kept,) = xp.nonzero(array)
            array = array[kept]
            self.kept, low = kept if xp is np else self.call.open_backend().to_host(kept), float(array.min())
        return Columns(len(array), mass=True, weights=array, weight_scale=high, lightest=low / high)

    def _keep(self, array: Array) -> Array:
        return array[
            self.kept if isinstance(array, np.ndarray) else self.call.open_backend().upload(self.kept)
        ]

    def start(self) -> Job:
        problem = self.problem
        work = work_of(math.prod(shape_of(self.where)), len(problem.samples), problem.dim + problem.sums)
        delicate = problem.tol < DEFAULT_TOL[FLOAT32] or problem.columns.lightest * WIDEST_FLOAT32_WEIGHTS < 1
        return self.call.start(problem.kernel, problem.dim, self.passes * work, needs_float64=delicate)

    def choose(self, job: Job, max_distance: Any) -> methods.Choice:
        dim = self.problem.dim
        distance = None if max_distance is None else distance_per_axis("max_distance", max_distance, dim)
        return methods.choose(self.method, job, self.problem, self.where, distance)

    def means(self, xp: Any, partial: Partial) -> list[Array]:
        """A `Finish`: each column's weighted mean, in the values' own units."""
        return [self.restore(c, column / partial.sums[0]) for c, column in enumerate(partial.sums[1:])]

    def restore(self, column: int, scaled: Array) -> Array:
        """Undo the centring and scaling of one column, in place."""
        columns = self.problem.columns
        assert columns.centre is not None and columns.scale is not None
        scaled *= float(columns.scale[column])
        scaled += float(columns.centre[column])
        return scaled

    def compute(self, finish: Finish, outputs: int, max_distance: Any = None, *, ratio: bool = True) -> Array:
        """The finished array, (*rows, outputs). If it is a ``ratio``, rows with no denominator are NaN."""
        problem, where = self.problem, self.where
        distance = (
            None if max_distance is None else distance_per_axis("max_distance", max_distance, problem.dim)
        )
        self.call.require_room((*shape_of(where), outputs), ADVICE)
        job = self.start()
        out = self.call.allocate((*shape_of(where), outputs))
        if not out.size:
            return out
        choice = self.choose(job, max_distance)
        wanted = None if distance is None else covered(job, where, problem.samples, distance)
        sink: Sink = Result(job, out, finish, wanted)
        fragile = (
            ratio
            and problem.kernel.to_formula(Tracer(central_point(job.backend, problem.samples[:1])[None])).depth
            is None
        )
        if fragile:
            sink = self._guarded(job, sink)
        methods.run(choice, self.method, job, problem, where, sink, wanted)
        if fragile:
            self._count_lost(job, out, wanted)
        return out

    def _guarded(self, job: Job, sink: Sink) -> Sink:
        """Make NaN of every denominator that is zero, or is zero but for rounding."""
        problem, xp, magnitudes = self.problem, job.backend.xp, None
        if problem.kernel.traits(2).signed:
            masses = dataclasses.replace(problem.columns, values=None)
            unsigned = dataclasses.replace(problem, kernel=Magnitude(kernel=problem.kernel), columns=masses)
            magnitudes = direct.reduction(dataclasses.replace(job, share=0.0), unsigned, self.where)

        def guarded(index: Any, partial: Partial, mask: np.ndarray | None = None) -> None:
            least = float(np.finfo(job.dtype).tiny / np.finfo(job.dtype).eps)
            if magnitudes is not None:
                magnitude = magnitudes.at(rows_of(self.where), index).sums[0]
                least = least + magnitude * float(CANCELLED * np.finfo(job.dtype).eps)
            partial.sums[0] = xp.where(xp.abs(partial.sums[0]) > least, partial.sums[0], np.nan)
            sink(index, partial, mask)

        return guarded

    def _count_lost(self, job: Job, out: Array, wanted: np.ndarray | None) -> None:
        job.backend.to_host(job.backend.xp.zeros(1))  # wait for downloads
        xp = np if isinstance(out, np.ndarray) else job.backend.xp
        first = out.reshape(-1, out.shape[-1])[:, 0]
        lost = sum(
            int(xp.count_nonzero(xp.isnan(first[part]))) for part in pieces(len(first), job.memory // 2)
        )
        lost -= 0 if wanted is None else wanted.size - int(np.count_nonzero(wanted))
        if lost:
            rows = "nodes" if isinstance(self.where, Grid) else "points"
            warnings.warn(
                f"{lost:,} of {len(first):,} {rows} are NaN: "
                f"the weights of {self.problem.kernel!r} there sum to zero",
                RuntimeWarning,
                stacklevel=4,
            )
