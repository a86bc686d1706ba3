"""A grid's chunks from spilled samples, in this process or as tasks on a cluster."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from gpukern.geometry.grid import Grid
from gpukern.geometry.tiles import Tile
from gpukern.io.store import ChunkWriter
from gpukern.scale.batches import Batch, require_samples
from gpukern.scale.cluster.tasks import results, submit
from gpukern.scale.reach import Reaches
from gpukern.scale.recipe import Block, Recipe
from gpukern.scale.spill import Spill, SpillFiles


@dataclass(frozen=True)
class _Chunker:
    """All that a chunk's task needs, but the chunk. With a ``writer``, tables go to the store, not back."""

    recipe: Recipe
    grid: Grid
    runs: SpillFiles
    reaches: Reaches
    count: int
    writer: ChunkWriter | None

    def chunk(self, tile: Tile) -> Block:
        window = self.grid._window(tile)
        reach = self.reaches(window)
        block = self.recipe.streamed_block(
            window,
            lambda mask: self.runs.batches(reach.of_nodes(mask), self.recipe.memory),
            self.runs.like,
            self.count,
        )
        if self.writer is None:
            return block
        facts = {"lost": block.lost, "far": block.far, "backend": block.backend, "method": block.method}
        self.writer.write(tile, block.tables, facts)
        return dataclasses.replace(block, tables={})


def _same(chunker: _Chunker) -> _Chunker:
    return chunker


def batches_for(recipe: Recipe, chunk: Grid, spill: Spill) -> Iterator[Batch]:
    """The samples that one chunk would read."""
    summary = require_samples(spill.summary)
    return SpillFiles(spill.files, summary.extremes).batches(Reaches(recipe, summary)(chunk), recipe.memory)


def chunks(
    recipe: Recipe,
    grid: Grid,
    spill: Spill,
    tiles: Iterable[Tile],
    client: Any,
    writer: ChunkWriter | None = None,
) -> Iterator[tuple[Tile, Block]]:
    """Each tile's block, as it is finished."""
    summary = require_samples(spill.summary)
    runs = SpillFiles(spill.files, summary.extremes)
    chunker = _Chunker(recipe, grid, runs, Reaches(recipe, summary), summary.count, writer)
    if client is None:
        return ((tile, chunker.chunk(tile)) for tile in tiles)
    # The list of files goes to each worker once. Unlike scattered data, a task's result outlives a worker.
    shared = submit(client, _same, chunker)
    return results(client, lambda tile: submit(client, _Chunker.chunk, shared, tile), tiles)
