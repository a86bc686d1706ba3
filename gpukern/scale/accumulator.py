"""The accumulator, under every way to make a table: add samples, merge, finish."""

from __future__ import annotations

import copy
import dataclasses
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self

import numpy as np

from gpukern.engine.job import Progress
from gpukern.engine.problem import Sites
from gpukern.engine.result import Collector, Result
from gpukern.engine.rows import Where, shape_of
from gpukern.io.layers import GRADIENTS, SIZES, VALUES, Layer
from gpukern.io.samples import Samples
from gpukern.kernels.base import unscaled
from gpukern.kernels.internal import Magnitude
from gpukern.methods.spread.method import run_streamed
from gpukern.operations.arguments import Call, ShowProgress
from gpukern.operations.estimates import effective_sizes, far_from_samples, log_kernel_sum, size_logs
from gpukern.operations.plan import PlanSummary
from gpukern.operations.smooths import Smooth, count_lost, without_lost
from gpukern.scale.recipe import Recipe
from gpukern.scale.sums import SLAB, HeldSums
from gpukern.scale.surface import Block, Surface
from gpukern.sizes import pieces

#: Reads the samples that can matter to a mask of the rows, or to all of them, in batches that are not empty.
Rest = Callable[[np.ndarray | None], Iterator[Samples]]


class Accumulator:
    """A recipe's unfinished table at some rows, over the samples that it has been given."""

    def __init__(self, recipe: Recipe, where: Where) -> None:
        self.recipe, self.rows, self.count = recipe, where, 0
        #: The rows in the coordinates that the kernel works in.
        self.where = recipe.placed(where)
        self.sums: HeldSums | None = None
        #: Logarithms of other sums: `size_logs`, or that of a signed kernel's magnitudes.
        self.logs: np.ndarray | None = None
        #: The rows within ``max_distance`` of a sample.
        self.covered: np.ndarray | None = None

    def __sizeof__(self) -> int:
        """Dask places tasks, and spills their results, by this."""
        return 0 if self.sums is None else self.sums.sums.nbytes + self.sums.shift.nbytes

    def add(self, batch: Samples, progress: ShowProgress = False) -> Self:
        """It is summed at every row, since a later batch may bring any within ``max_distance``."""
        if len(batch):
            self._take_besides([batch])
            self._take(self._summed(batch, None, progress))
        return self

    def merge(self, other: Accumulator) -> Self:
        """Take in the samples of ``other``, which is left as it is."""
        if other.sums is not None:
            self._take(copy.deepcopy(other.sums) if self.sums is None else other.sums)
            self._take_others(other.count, other.logs, other.covered)
        return self

    def finish(self, rest: Rest = lambda mask: iter(()), progress: ShowProgress = False) -> Block:
        """The finished rows, once the ``rest`` of the samples are added.

        A source's samples cost less than added ones. One batch alone goes straight to its result, and many
        share one lattice where the kernel allows.
        """
        head = list(itertools.islice(rest(None), 2))
        if len(head) == 1 and self.sums is None:
            block = self._at_once(head[0], progress)
        else:
            if head:
                head.clear()
                self._take_besides(rest(None))
                self._take_source(rest)
            block = self._finished()
        if self.recipe.far is not None:
            near = self._within(self.recipe.far, head or rest(None))
            block.far = int(near.size - np.count_nonzero(near))
        return block

    def _take(self, sums: HeldSums) -> None:
        self.sums = sums if self.sums is None else self.sums.absorb(sums)

    def _take_others(self, count: int, logs: np.ndarray | None, covered: np.ndarray | None) -> None:
        self.count += count
        if logs is not None:
            self.logs = logs if self.logs is None else np.logaddexp(self.logs, logs)
        if covered is not None:
            self.covered = covered if self.covered is None else self.covered | covered

    def _take_besides(self, batches: Iterable[Samples]) -> None:
        """All that the batches add but their sums."""
        distance = self.recipe.max_distance
        for batch in batches:
            settled = distance is None or (self.covered is not None and self.covered.all())
            covered = None if settled else self._within(distance, [batch])
            self._take_others(len(batch), self._logs(batch, Progress()), covered)

    def _logs(self, batch: Samples, bar: Progress) -> np.ndarray | None:
        recipe, dim = self.recipe, batch.points.shape[1]
        if not recipe.sizes and not recipe.kernel.traits(dim).signed:
            return None
        arguments = (self.where, recipe.placed(batch.points), batch.weights)
        options = recipe.settings(tol=recipe.tolerance)
        if recipe.sizes:
            return size_logs(recipe.kernel, *arguments, bar, method=recipe.method, **options)
        magnitude = Magnitude(kernel=unscaled(recipe.kernel, dim)[0])
        return log_kernel_sum(magnitude, *arguments, **options).astype(np.float64)

    def _within(self, distance: Any, batches: Iterable[Samples]) -> np.ndarray:
        mask = np.zeros(shape_of(self.where), bool)
        for batch in batches:
            mask |= ~far_from_samples(
                self.where, self.recipe.placed(batch.counted().points), distance, **self.recipe.settings()
            )
            if mask.all():
                break
        return mask

    def _summed(self, batch: Samples, wanted: np.ndarray | None, progress: ShowProgress = False) -> HeldSums:
        with Call((), **self.recipe.settings(progress=progress)) as call:
            smooth = self.recipe.smooth(call, self.where, batch, blanked=wanted is not None)
            collector = Collector(smooth.job, shape_of(self.where), smooth.problem.sums, on_host=True)
            smooth.run(collector, wanted)
            method = smooth.chosen.name
        return HeldSums.collected(smooth, collector, smooth.ranges, method)

    def _take_source(self, source: Rest) -> None:
        """By one lattice where that serves. The rows that it leaves, or all, take a sum for each batch."""
        weak = self._take_by_lattice(source) if self.recipe.method in ("auto", "spread") else None
        if weak is None:
            for batch in source(None):
                self._take(self._summed(batch, self.covered))
        elif weak.any():
            for batch in source(weak):
                self._take(self._summed(batch, weak).without(~weak))

    def _take_by_lattice(self, source: Rest) -> np.ndarray | None:
        """Returns the rows that the lattice is too weak at, and has left out; or None if it cannot serve."""
        recipe, where = self.recipe, self.where
        assert recipe.extremes is not None
        with Call((), **recipe.settings()) as call:
            whole = recipe.smooth(call, where, recipe.extremes)

            def scaled_alike(batch: Samples) -> Smooth:
                own = recipe.smooth(call, where, batch)
                sites, its = Sites(where, own.problem.samples, whole.problem.sites.box), own.problem.columns
                columns = dataclasses.replace(
                    whole.problem.columns, count=its.count, values=its.values, weights=its.weights
                )
                own.problem = dataclasses.replace(whole.problem, sites=sites, columns=columns)
                return own

            first = scaled_alike(next(source(None)))
            problems = (scaled_alike(b).problem for b in source(None))
            collector = Collector(first.job, shape_of(where), first.problem.sums, on_host=True)
            weak = run_streamed(first.job, first.problem, problems, recipe.count, collector, self.covered)
        if weak is not None:
            self._take(HeldSums.collected(first, collector, whole.ranges, "spread").without(weak))
        return weak

    def _at_once(self, batch: Samples, progress: ShowProgress) -> Block:
        recipe = self.recipe
        with Progress(progress) as bar:
            inputs = batch.points, batch.values, batch.weights  # from a GPU, the table stays there
            with Call(inputs, **recipe.settings(progress=bar.part(1 - recipe.sizes / 2))) as call:
                smooth = recipe.smooth(call, self.where, batch)
                (plan := smooth.describe()).announce()
                out = smooth.compute()
            self._take_others(
                len(batch), self._logs(batch, Progress(bar.part(0.5))) if recipe.sizes else None, None
            )
        return Block(self._tables(out, smooth.problem.dim), smooth.lost, 0, plan.backend, plan.method, plan)

    def _finished(self) -> Block:
        recipe, held, extremes = self.recipe, self.sums, self.recipe.extremes
        assert extremes is not None
        with Call((), **recipe.settings(backend="numpy")) as call:
            # Two samples that span the values' range give the sums' own centre and scale.
            ends = extremes.replace(values=extremes.values if held is None else held.ranges, weights=None)
            smooth = recipe.smooth(call, self.where, ends)
            job, traits, out = smooth.job, smooth.problem.traits, np.full(smooth.shape, np.nan, recipe.dtype)
            if held is None:
                lost = smooth.problem.rows * (recipe.max_distance is None)
                return Block(self._tables(out, extremes.dim), lost)
            result = Result(job, out, smooth.finisher(), self.covered)

            def finish(rows: slice) -> None:
                partial, magnitude = held.slab(rows), 0.0
                if traits.signed and self.logs is not None:
                    magnitude = np.exp(self.logs.reshape(-1)[rows] + held.shift[rows] * math.log(2))
                result(
                    rows, partial if traits.log_form else without_lost(np, partial, held.working, magnitude)
                )

            job.map(finish, pieces(smooth.problem.rows, SLAB))
            lost = 0 if traits.log_form else count_lost(job, out, self.covered)
        return Block(self._tables(out, extremes.dim), lost, 0, held.backend, held.method)

    def _tables(self, out: np.ndarray, dim: int) -> dict[Layer, np.ndarray]:
        tables = {VALUES: out}
        if self.recipe.gradients:
            both = out.reshape(*out.shape[:-1], -1, 1 + dim)
            tables = {VALUES: both[..., 0].copy(), GRADIENTS: both[..., 1:].copy()}
        if self.recipe.sizes:
            empty = np.zeros(out.shape[:-1], out.dtype)
            tables[SIZES] = empty if self.logs is None else effective_sizes(self.logs, self.count, out.dtype)
        return tables


def block_of(recipe: Recipe, where: Where, batch: Samples, progress: ShowProgress = False) -> Block:
    """The finished rows, from one batch that holds every sample that matters to them."""
    return Accumulator(recipe, where).finish(lambda mask: iter([batch] if len(batch) else []), progress)


@dataclasses.dataclass
class MeanSurface(Surface):
    """The weighted mean that a recipe describes, of samples that are all at hand."""

    recipe: Recipe
    samples: Samples

    def __call__(self, where: Where, progress: ShowProgress = False) -> Block:
        return block_of(self.recipe, where, self.samples, progress)

    def describe(self, where: Where) -> PlanSummary:
        return self.recipe.describe(where, self.samples)
