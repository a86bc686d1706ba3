"""A map's samples, wherever they are kept: in memory, on a card, in a spill, on a cluster or in a stream."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeVar

import numpy as np

from gpukern.io.samples import Legend, Samples, Targets
from gpukern.scale.accumulator import MeanSurface
from gpukern.scale.batches import Outline, batch_rows, require_samples
from gpukern.scale.recipe import Recipe
from gpukern.scale.surface import Surface, by_target

Finding = TypeVar("Finding")


class Batches(Protocol):
    @property
    def outline(self) -> Outline | None: ...

    def each(self, function: Callable[[Samples], Finding]) -> Iterable[Finding]:
        """What ``function`` finds in each batch. On a cluster, it is pickled."""

    def means(self, recipe: Recipe, sets: Sequence[Targets]) -> Surface:
        """A weighted mean's surface, which takes only the batches that matter to a chunk."""


def _itself(batch: Samples) -> Samples:
    return batch


@dataclass(frozen=True)
class Source:
    """The ``samples`` all at hand, or in ``batches``, or both. If it is ``growing``, more will come."""

    samples: Samples | None
    batches: Batches | None = None
    growing: bool = False
    #: Whether batches came in float32, which their outline cannot tell.
    came_in_float32: bool = False
    #: Fewer samples to choose a kernel from, if these crowd along lines.
    sparse: Samples | None = None

    @property
    def is_float32(self) -> bool:
        return self.came_in_float32 if self.samples is None else self.samples.is_float32

    @property
    def outline(self) -> Outline:
        return require_samples(None if self.batches is None else self.batches.outline)

    @property
    def spanning(self) -> Samples:
        """Samples whose columns have the ranges of all of them."""
        return self.outline.extremes if self.samples is None else self.samples

    @property
    def legend(self) -> Legend:
        return self.spanning.legend

    @property
    def count(self) -> int:
        return self.outline.count if self.samples is None else len(self.samples)

    def each(self, function: Callable[[Samples], Finding]) -> Iterable[Finding]:
        """What a function finds in the samples at hand, or else in each batch."""
        if self.samples is not None:
            return [function(self.samples)]
        assert self.batches is not None
        return self.batches.each(function)

    def gathered(self, memory: int | str | None) -> Samples | None:
        """All the samples, if they are at hand or no more than one batch."""
        if self.samples is not None or self.growing or self.count > batch_rows(memory, self.spanning.width):
            return self.samples
        return Samples.joined(list(self.each(_itself)))

    def gaps(self) -> tuple[list[int], np.ndarray]:
        """The columns that have gaps, and how many values of positive weight each column has."""
        if self.samples is None:
            owns = (self.outline.of_targets([c]) for c in range(self.legend.columns))
            return list(self.outline.gapped), np.array([0 if own is None else own.count for own in owns])
        known, weights = ~np.isnan(self.samples.values), self.samples.weights
        counts = (known if weights is None else known[weights > 0]).sum(axis=0)
        return np.flatnonzero(~known.all(axis=0)).tolist(), counts

    def means(self, recipe: Recipe, sets: Sequence[Targets]) -> Surface:
        """The surface of a weighted mean."""
        if self.batches is not None:
            return self.batches.means(recipe, sets)
        samples = self.spanning
        return by_target(sets, lambda targets: MeanSurface(recipe, samples.of_targets(targets)))
