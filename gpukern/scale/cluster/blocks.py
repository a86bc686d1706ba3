"""Weighted samples on a cluster, and the tasks that finish a smooth from them a block of rows at a time."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gpukern.engine.rows import Where
from gpukern.geometry.grid import Grid, window
from gpukern.geometry.tiles import Tile, tiles_of
from gpukern.operations.arguments import Call
from gpukern.scale.accumulator import Accumulator, block_of
from gpukern.scale.batches import Batch, Outline, Targets, batch_rows, require_samples
from gpukern.scale.cluster.parts import joined, per_sample, samples_of
from gpukern.scale.cluster.tasks import merged, slots, submit
from gpukern.scale.reach import LEAF, Reach, Reaches, chunk_sides, leaves_of
from gpukern.scale.recipe import Block, Recipe

#: Tasks for each of the cluster's threads, so that they finish close together. More would repeat work.
TASKS_PER_SLOT = 2


def _run(ordered: bool, place: Any, samples: Any, values: Any, weights: Any) -> Batch:
    batch = Batch.of(
        place(joined(samples)), joined(values), None if weights is None else joined(weights)[:, 0]
    )
    return batch.in_spatial_order() if ordered else batch


def _selected(run: Batch, leaves: np.ndarray, reach: Reach) -> Batch:
    rows = [run.rows[leaf * LEAF : (leaf + 1) * LEAF] for leaf in leaves.tolist()]
    return reach.trimmed(run.holding(np.concatenate(rows)))


def _block(recipe: Recipe, where: Where, runs: list[Batch]) -> Block:
    return block_of(recipe, where, Batch.joined(runs))


def _added(recipe: Recipe, where: Where, runs: list[Batch]) -> Accumulator:
    return Accumulator(recipe, where).add(Batch.joined(runs))


def _merged(a: Accumulator, b: Accumulator) -> Accumulator:
    """Dask may give the same arguments to a task again, so neither is changed."""
    return Accumulator(a.recipe, a.where).merge(a).merge(b)


class ClusterSamples:
    """Checked samples as batches on the workers. If they are to serve a grid, each is in spatial order.

    ``place`` turns some rows of the samples into the coordinates to use. With ``gaps``, values may be NaN.
    """

    def __init__(
        self,
        client: Any,
        call: Call,
        samples: Any,
        values: Any,
        sample_weight: Any,
        *,
        for_grid: bool,
        place: Callable[[np.ndarray], np.ndarray] = np.asarray,
        gaps: bool = False,
    ) -> None:
        points = samples_of(client, call, samples)
        columns = per_sample(client, call, "values", values, len(points), gaps)
        call.require_fit("values", columns.checked)
        weights = None
        if sample_weight is not None:
            weights = per_sample(client, call, "sample_weight", sample_weight, len(points))
            if not weights.vector:
                raise ValueError(
                    f"sample_weight must have shape (samples,), not {len(weights), weights.width}"
                )
        self.client, self.dim, self.columns, self.vector = client, points.width, columns.width, columns.vector
        self._size = batch_rows(call.memory, points.width + columns.width + (weights is not None))
        self._spans = points.spans(self._size)
        self._runs = [
            submit(
                client,
                _run,
                for_grid,
                place,
                points.cuts(rows),
                columns.cuts(rows),
                weights and weights.cuts(rows),
            )
            for rows in self._spans
        ]
        outlines = [submit(client, Outline.of, run) for run in self._runs]
        self.outline = require_samples(merged(client, Outline.merged, outlines).result())

    def each(self, function: Callable[[Batch], Any]) -> list[Any]:
        """What ``function`` gives for each batch."""
        return self.client.gather([submit(self.client, function, run) for run in self._runs])

    def of_targets(self, targets: Targets) -> ClusterSamples:
        """One set of the targets. It cuts a grid into the same chunks as all of them do."""
        if targets is None:
            return self
        some = copy.copy(self)
        runs = [submit(self.client, Batch.of_targets, run, targets) for run in self._runs]
        vars(some).update(_runs=runs, outline=require_samples(self.outline.of_targets(targets)))
        return some

    @property
    def batches(self) -> int:
        return math.ceil(self.outline.count / self._size)

    def block(self, recipe: Recipe, where: Any, runs: list[tuple[Any, int]] | None = None) -> Any:
        """The future of a `Block`, from all runs or from some, each with a bound on its length."""
        if runs is None:
            runs = [(run, rows.stop - rows.start) for run, rows in zip(self._runs, self._spans, strict=True)]
        client = self.client
        groups: list[list[Any]] = []
        room = 0
        for run, length in runs:
            if length > room:
                groups.append([])
                room = self._size
            groups[-1].append(run)
            room -= length
        if len(groups) == 1:
            return submit(client, _block, recipe, where, groups[0])
        added = [submit(client, _added, recipe, where, group) for group in groups]
        whole = merged(client, _merged, added or [submit(client, Accumulator, recipe, where)])
        return submit(client, Accumulator.finish, whole)

    def chunks(self, recipe: Recipe, grid: Grid) -> tuple[list[Tile], Callable[[Tile], Any]]:
        """The grid's chunks, and what starts the block of one from the leaves that can matter to it."""
        client, reaches = self.client, Reaches(recipe, self.outline)
        leaves = client.gather([submit(client, leaves_of, run) for run in self._runs])

        def start(tile: Tile) -> Any:
            chunk = window(grid, tile)
            reach, runs = reaches(chunk), []
            for run, rows, boxes in zip(self._runs, self._spans, leaves, strict=True):
                some = reach.meets(*boxes)
                if len(some) == boxes.shape[1]:
                    runs.append((run, rows.stop - rows.start))
                elif len(some):
                    runs.append((submit(client, _selected, run, some, reach), len(some) * LEAF))
            return self.block(recipe, chunk, runs)

        sides = chunk_sides(recipe, grid, self.columns, TASKS_PER_SLOT * slots(client))
        return tiles_of(grid.shape, sides), start
