"""Cutting a grid's cells into blocks that each meet only a few of the patches' boxes."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from gpukern.backends.partition import Partition
from gpukern.geometry.grid import Grid
from gpukern.geometry.tiles import Tile
from gpukern.kriging.frame import Frame
from gpukern.kriging.holding import HOST
from gpukern.kriging.space import KrigingSpace

#: A block of several cells meets at most so many times the boxes that share a corner.
_MOST_BOXES = 4
#: Places along each axis of a block at which its bounds are taken, where a geometry bends it.
_PROBED = 9


def blocks_of(
    boxes: Partition, frame: Frame, grid: Grid, space: KrigingSpace | None
) -> Iterator[tuple[Tile, np.ndarray]]:
    """Each block's cells in the window ``grid``, and the childless boxes that it meets, on the host.

    It is the whole grid that is halved, so that a cell has the same block in every window.
    """
    origin, steps = np.array([(axis.low, axis.step) for axis in grid.definition]).T
    first, stop = np.array([(axis.nodes[0], axis.nodes[-1] + 1) for axis in grid.definition]).T
    lengths = steps * (1 if space is None else space.unit_lengths) / frame.reaches[: grid.ndim]
    shares = np.linspace(0, 1, 2 if space is None else _PROBED)
    shares = np.stack(np.meshgrid(*[shares] * grid.ndim), axis=-1).reshape(-1, grid.ndim)
    cube = boxes.centres[0] - boxes.halves[0], boxes.centres[0] + boxes.halves[0]

    def split(low: np.ndarray, high: np.ndarray, leaves: np.ndarray) -> Iterator[tuple[Tile, np.ndarray]]:
        if (high <= first).any() or (low >= stop).any():
            return
        places = origin + (low - 0.5 + shares * (high - low)) * steps
        scaled = frame.scaled(HOST, places if space is None else space.placed(np, places)).clip(*cube)
        centre, half = (scaled.max(axis=0) + scaled.min(axis=0)) / 2, np.ptp(scaled, axis=0) / 2
        # A bent block bulges between its probes, and rounding must not lose a box that it touches.
        half *= 1 if space is None else 1 + 1 / _PROBED
        leaves = leaves[
            (abs(boxes.centres[leaves] - centre) <= half + 1.001 * boxes.halves[leaves]).all(axis=1)
        ]
        if len(leaves) <= _MOST_BOXES * 2 ** len(centre) or (high - low == 1).all():
            nodes = (axis.nodes for axis in grid.definition)
            yield (
                tuple(slice(*np.searchsorted(n, ends)) for n, *ends in zip(nodes, low, high, strict=True)),
                leaves,
            )
            return
        along = np.arange(grid.ndim) == np.where(high - low > 1, (high - low) * lengths, -1).argmax()
        yield from split(low, np.where(along, (low + high) // 2, high), leaves)
        yield from split(np.where(along, (low + high) // 2, low), high, leaves)

    totals = np.array([axis.total for axis in grid.definition])
    return split(0 * totals, totals, np.flatnonzero(boxes.children == 0))
