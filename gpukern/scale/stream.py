"""Samples that come a batch at a time, of which only the sums are kept."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from gpukern.engine.job import Progress
from gpukern.engine.rows import Where, shape_of
from gpukern.io.samples import Samples, Targets
from gpukern.operations.arguments import Call, ShowProgress
from gpukern.operations.plan import PlanSummary
from gpukern.scale.accumulator import Accumulator
from gpukern.scale.batches import Outline, as_batch, require_samples
from gpukern.scale.recipe import Recipe
from gpukern.scale.surface import Block, Surface, side_by_side

Finding = TypeVar("Finding")


class RunningSums:
    """The sums of the ``earlier`` batches, which stay as they are, and one more batch to add to them."""

    def __init__(self, batch: Samples, earlier: RunningSums | None) -> None:
        self.batch = as_batch(batch)
        #: One for each set of targets. Once the surface is called, they hold this batch too.
        self.accumulators: list[Accumulator] = [] if earlier is None else earlier.accumulators
        # The outline leaves the weights out, as one batch may have them and another not.
        own = Outline.of(self.batch.replace(weights=None))
        self.outline: Outline = require_samples(
            Outline.merged(own, None if earlier is None else earlier.outline)
        )

    def each(self, function: Callable[[Samples], Finding]) -> list[Finding]:
        return [function(self.batch)]

    def means(self, recipe: Recipe, sets: Sequence[Targets]) -> Surface:
        return _AddingSurface(self, recipe, sets)


@dataclass
class _AddingSurface(Surface):
    """It is called once, with the whole grid."""

    sums: RunningSums
    recipe: Recipe
    sets: Sequence[Targets]

    def __call__(self, where: Where, progress: ShowProgress = False) -> Block:
        batch, outline, count = self.sums.batch, self.sums.outline, len(self.sets)
        planes = self.recipe.planes(batch.dim, batch.values.shape[1] // count) * count
        Call((), dtype=np.float64).require_room((*shape_of(where), planes), "use a coarser grid")
        # A target that has had no value yet is blank, whatever range it is said to have.
        blank = require_samples(Outline.of(outline.extremes.replace(values=np.zeros((2, 1)))))
        accumulators, blocks = [], []
        with Progress(progress) as bar:
            for number, targets in enumerate(self.sets):
                own = outline.of_targets(targets)
                accumulator = Accumulator(self.recipe.in_batches(own or blank), where)
                accumulator.add(batch.of_targets(targets), bar.part(1 / count))
                if self.sums.accumulators:
                    accumulator.merge(self.sums.accumulators[number])
                accumulators.append(accumulator)
                blocks.append(accumulator.finish())
                if own is None:
                    blocks[-1].lost = 0
        self.sums.accumulators, self.sums.batch = accumulators, batch.take(np.empty(0, np.intp))
        return side_by_side(self.sets, blocks)

    def describe(self, where: Where) -> PlanSummary:
        return self.recipe.describe(where, self.sums.batch)
