"""The executors: a grid's chunks, made in this process or as tasks on a cluster."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from gpukern.geometry.grid import Grid, window
from gpukern.geometry.tiles import Tile
from gpukern.io.store import ChunkWriter
from gpukern.operations.arguments import ShowProgress
from gpukern.operations.plan import PlanSummary
from gpukern.scale.cluster.tasks import results
from gpukern.scale.surface import Block, Surface


@dataclass
class _Writing(Surface):
    """A surface whose blocks go to a store from the task that makes them."""

    surface: Surface
    writer: ChunkWriter

    def __call__(self, where: Grid, progress: ShowProgress = False) -> Block:
        tile = tuple(slice(axis.nodes.start, axis.nodes.stop) for axis in where.definition)
        return _written(self.writer, tile, self.surface(where))

    def describe(self, where: Grid) -> PlanSummary:
        return self.surface.describe(where)


def _written(writer: ChunkWriter, tile: Tile, block: Block) -> Block:
    """What is left of a block once its tables are in the store."""
    facts: dict[str, Any] = {
        "lost": block.lost,
        "far": block.far,
        "backend": block.backend,
        "method": block.method,
    }
    writer.write(tile, {layer.name: table for layer, table in block.tables.items()}, facts)
    return Block({}, **facts)


def _written_behind(
    blocks: Iterable[tuple[Tile, Block]], writer: ChunkWriter
) -> Iterator[tuple[Tile, Block]]:
    """Each block is compressed, and waits for the disk, while the next one is made."""
    with ThreadPoolExecutor(1, "gpukern-store") as pool:
        last: tuple[Tile, Future[Block]] | None = None
        for tile, block in blocks:
            if last is not None:
                yield last[0], last[1].result()
            last = tile, pool.submit(_written, writer, tile, block)
            del block
        if last is not None:
            yield last[0], last[1].result()


def chunks(
    surface: Surface, grid: Grid, client: Any, tiles: Iterable[Tile], writer: ChunkWriter | None = None
) -> Iterator[tuple[Tile, Block]]:
    """Each tile's block, as it is finished. With a ``writer``, its tables go to the store, and not back."""
    if client is None:
        made = ((tile, surface(window(grid, tile))) for tile in tiles)
        return made if writer is None else _written_behind(made, writer)
    start = (surface if writer is None else _Writing(surface, writer)).starter(client)
    return results(client, lambda tile: start(window(grid, tile)), tiles)
