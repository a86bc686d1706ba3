"""The executors: a grid's chunks, made in this process or as tasks on a cluster."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from gpukern.geometry.grid import Grid, window
from gpukern.geometry.tiles import Tile
from gpukern.io.store import ChunkWriter
from gpukern.scale.cluster.tasks import results, submit
from gpukern.scale.recipe import Block

#: Makes the block of any window of a grid. On a cluster, it is pickled.
Maker = Callable[[Grid], Block]


def _chunk(shared: tuple[Maker, Grid, ChunkWriter | None], tile: Tile) -> Block:
    make, grid, writer = shared
    block = make(window(grid, tile))
    return block if writer is None else _written(writer, tile, block)


def _written(writer: ChunkWriter, tile: Tile, block: Block) -> Block:
    """What is left of a block once its tables are in the store."""
    facts: dict[str, Any] = {
        "lost": block.lost,
        "far": block.far,
        "backend": block.backend,
        "method": block.method,
    }
    writer.write(tile, block.tables, facts)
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
    make: Maker, grid: Grid, client: Any, tiles: Iterable[Tile], writer: ChunkWriter | None = None
) -> Iterator[tuple[Tile, Block]]:
    """Each tile's block, as it is finished. With a ``writer``, its tables go to the store, and not back."""
    if client is None:
        made = ((tile, make(window(grid, tile))) for tile in tiles)
        return made if writer is None else _written_behind(made, writer)
    # This goes to each worker once. Unlike scattered data, a task's result outlives a worker.
    shared = submit(client, tuple, [make, grid, writer])
    return results(client, lambda tile: submit(client, _chunk, shared, tile), tiles)
