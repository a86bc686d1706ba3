"""The sinks: whole tables, in memory or in a Zarr store, from blocks that come in any order."""

from __future__ import annotations

import collections
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import numpy as np

from gpukern.engine.job import Progress
from gpukern.geometry.grid import Grid
from gpukern.geometry.tiles import Tile, size_of, tiles_of
from gpukern.io.layers import Layer
from gpukern.io.store import StoreBuild
from gpukern.scale.surface import Block


@dataclass
class Totals:
    """What a job's blocks add up to: rows in all, rows lost and far, and rows by backend and method."""

    rows: int = 0
    lost: int = 0
    far: int = 0
    #: The chunks that an earlier run had written.
    resumed: int = 0
    backends: collections.Counter[str] = field(default_factory=collections.Counter)
    methods: collections.Counter[str] = field(default_factory=collections.Counter)

    def add(self, rows: int, block: Block) -> None:
        self.rows, self.lost, self.far = self.rows + rows, self.lost + block.lost, self.far + block.far
        if block.backend and block.method:
            self.backends[block.backend] += rows
            self.methods[block.method] += rows


def into_memory(
    shape: tuple[int, ...], blocks: Iterable[tuple[Tile, Block]], bar: Progress
) -> tuple[dict[Layer, np.ndarray], Totals]:
    tables, totals = dict[Layer, np.ndarray](), Totals()
    for tile, block in blocks:
        for layer, part in block.tables.items():
            if layer not in tables:
                tables[layer] = np.empty((*shape, *part.shape[len(shape) :]), part.dtype)
            tables[layer][tile] = part
        totals.add(size_of(tile), block)
        bar.advance(size_of(tile) / math.prod(shape))
    return tables, totals


def into_store(
    store: StoreBuild, grid: Grid, blocks: Callable[..., Iterable[tuple[Tile, Block]]], bar: Progress
) -> Totals:
    """Write the chunks that a store, which is begun, still lacks, by ``blocks(tiles, writer)``; finish it."""
    writer, done, totals, missing = store.writer(), store.done(), Totals(), []
    for tile in tiles_of(grid.shape, writer.chunks):
        if (facts := done.get(writer.index(tile))) is None:
            missing.append(tile)
        else:
            totals.add(size_of(tile), Block({}, **facts))
    totals.resumed = len(done)
    assert store.header is not None
    store.require_room(store.header, grid.size - totals.rows)
    bar.advance(totals.rows / grid.size)
    for tile, block in blocks(missing, writer):
        totals.add(size_of(tile), block)
        bar.advance(size_of(tile) / grid.size)
    store.finish()
    return totals
