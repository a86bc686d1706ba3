"""What a method is, and the shapes that all of them speak of."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from gpukern.backends.protocol import Array
from gpukern.engine.embedding import ArrayRows, Rows, column_ranges
from gpukern.engine.job import Job
from gpukern.engine.reduction import Problem
from gpukern.engine.result import Sink
from gpukern.engine.sizes import pieces
from gpukern.grid.grid import Grid, Nodes

#: Where sums are wanted: a grid, or an (M, d) array of points.
Where = Grid | Array
Tile = tuple[slice, ...]

#: The interpreter's time for one call of a primitive and the array operations around it. Threads cannot
#: share it.
CALL_SECONDS = 4e-5


class Estimate(NamedTuple):
    """What a method expects a job to take."""

    seconds: float
    memory: int
    tile: tuple[int, ...]
    tiles: int


class Method(Protocol):
    """A module of this package that computes a `Problem`.

    ``run`` gives ``sink`` the sums of every row, or of those in a host mask ``wanted`` at least.
    ``estimate`` may assume that only rows with a sample within ``within`` (per axis) are wanted.
    """

    def obstacle(self, problem: Problem, where: Where) -> str | None:
        """Why the method cannot serve, if it cannot."""

    def estimate(
        self, job: Job, problem: Problem, where: Where, within: np.ndarray | None = None
    ) -> Estimate: ...

    def run(
        self, job: Job, problem: Problem, where: Where, sink: Sink, wanted: np.ndarray | None = None
    ) -> None: ...


def shape_of(where: Where) -> tuple[int, ...]:
    return where.shape if isinstance(where, Grid) else (len(where),)


def rows_of(where: Where) -> Rows:
    return Nodes(where) if isinstance(where, Grid) else ArrayRows(where)


def box_of(where: Where) -> np.ndarray:
    """The rows' least and greatest coordinates, (2, d)."""
    return np.array(where.bounds).T if isinstance(where, Grid) else column_ranges(where)


def tiles_of(shape: Sequence[int], sides: Sequence[int]) -> list[Tile]:
    return list(itertools.product(*map(pieces, shape, sides)))


def count_tiles(shape: Sequence[int], sides: Sequence[int]) -> int:
    return math.prod(-(-n // side) for n, side in zip(shape, sides, strict=True))


def size_of(tile: Tile) -> int:
    return math.prod(part.stop - part.start for part in tile)


def halved(
    shape: Sequence[int], lengths: Sequence[float] | np.ndarray, fits: Callable[[list[int]], bool]
) -> tuple[int, ...]:
    """Sides of a tile that ``fits``, halving the longest each time. ``lengths`` are one node's."""
    sides = list(shape)
    while max(sides) > 1 and not fits(sides):
        axis = max(range(len(sides)), key=lambda a: (sides[a] > 1, sides[a] * lengths[a]))
        sides[axis] = -(-sides[axis] // 2)
    return tuple(sides)


def any_per_block(mask: np.ndarray, sides: Sequence[int]) -> np.ndarray:
    """Whether each block of ``sides`` nodes has a true one."""
    for axis, side in enumerate(sides):
        mask = np.moveaxis(mask, axis, 0)
        found = mask[::side].copy(order="K")
        for offset in range(1, min(side, len(mask))):
            found[: len(mask[offset::side])] |= mask[offset::side]
        mask = np.moveaxis(found, 0, axis)
    return mask


def block_boxes(
    grid: Grid, sides: Sequence[int], blocks: Iterable[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """The first and last node, (blocks, d) each, of the blocks numbered ``blocks`` along each axis."""
    ends = [
        (axis[b * side], axis[np.minimum((b + 1) * side, len(axis)) - 1])
        for axis, side, b in zip(grid.axes, sides, blocks, strict=True)
    ]
    low, high = np.transpose(ends, (1, 2, 0))
    return low, high
