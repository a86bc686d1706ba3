"""Cutting a grid's nodes into tiles and blocks."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from gpukern.geometry.grid import Grid
from gpukern.sizes import pieces

Tile = tuple[slice, ...]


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


def unravelled(flat: Any, shape: Sequence[int]) -> Sequence[Any]:
    """`numpy.unravel_index`, for a device's arrays too. CuPy's own waits to check them."""
    if isinstance(flat, np.ndarray):
        return np.unravel_index(flat, shape)
    places = []
    for count in reversed(shape[1:]):
        flat, place = divmod(flat, count)
        places.append(place)
    return [flat, *reversed(places)]


def any_per_block(mask: Any, sides: Sequence[int], xp: Any = np) -> Any:
    """Whether each block of ``sides`` nodes has a true one. ``xp`` is the module of ``mask``."""
    if xp is not np:  # a device pays for each call, where NumPy pays for each short row
        split = [(-(-n // side), side) for n, side in zip(mask.shape, sides, strict=True)]
        padded = xp.zeros([count * side for count, side in split], bool)
        padded[tuple(map(slice, mask.shape))] = mask
        return padded.reshape(*itertools.chain(*split)).any(axis=tuple(range(1, 2 * mask.ndim, 2)))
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


def middle_tile(shape: Sequence[int], sides: Sequence[int]) -> Tile:
    return tuple(slice((n - side) // 2, (n + side) // 2) for n, side in zip(shape, sides, strict=True))
