"""Launching `scatter` and `gather`."""

from __future__ import annotations

import math

import numpy as np

from gpukern.backends.cuda import variants
from gpukern.backends.cuda.launcher import Launcher
from gpukern.backends.protocol import Array, Stencil

#: Instructions for one sample, lattice point and column, with their share of loads and weights.
_POINT_INSTRUCTIONS = 3


def _three_axes(lattice: Array) -> tuple[list[np.int64], list[np.int64]]:
    """The sizes of z, y and x, and the strides, in entries, of the columns, z and y."""
    missing = 4 - lattice.ndim
    column, *strides = (stride // lattice.itemsize for stride in lattice.strides[:-1])
    sizes = [1] * missing + list(lattice.shape[1:])
    return list(map(np.int64, sizes)), list(map(np.int64, [column, *[0] * missing, *strides]))


def _sorted(
    launcher: Launcher, stencil: Stencil, positions: Array, sizes: list[np.int64]
) -> tuple[Array, Array]:
    """The samples' stable order by cell, and where each cell's begin in it."""
    xp, (count, dim) = launcher.device.cupy, positions.shape
    variant, cells = variants.cells(dim), xp.empty(count, np.int32)
    blocks = -(-count // variant["THREADS"])
    launcher.run(variant, blocks, 0, positions, np.int64(count), np.int32(stencil.width), *sizes[1:], cells)
    order = xp.argsort(cells, kind="stable")
    cell_count = math.prod(-(-int(size) // variants.CELL) for size in sizes)
    return order, xp.searchsorted(cells[order], xp.arange(cell_count + 1, dtype=np.int32))


def scatter(
    launcher: Launcher, stencil: Stencil, positions: Array, values: Array, lattice: Array, room: int
) -> None:
    card, dim, columns = launcher.card, positions.shape[1], len(lattice)
    variant = variants.scatter(lattice.dtype, dim, columns)
    tile = [variant[f"TILE_{axis}"] for axis in "ZYX"]
    sizes, _ = _three_axes(lattice)
    chunks = -(-columns // variant["COLUMNS"])
    blocks = chunks * math.prod(-(-int(size) // side) for size, side in zip(sizes, tile, strict=True))
    # A sample is visited by this many blocks, at most.
    visits = chunks * math.prod(-(-(stencil.width + variants.CELL) // side) + 1 for side in tile[-dim:])
    visit_seconds = card.seconds(math.prod(tile) * variant["COLUMNS"] * _POINT_INSTRUCTIONS, lattice.dtype)
    # Only the device knows how samples cluster, so a batch is what one block could take alone.
    batch = launcher.longest(max(visit_seconds * card.processors, visit_seconds * min(visits, blocks)))
    for first in range(0, len(positions), batch):
        some, their_values = positions[first : first + batch], values[first : first + batch]
        most = min(len(some) * min(visits / blocks, 1) / (4 * variant["STAGE"]), room / lattice.nbytes)
        shares = launcher.shares(blocks, 0, most)
        parts = (
            lattice[None]
            if shares == 1
            else launcher.device.cupy.zeros((shares, *lattice.shape), lattice.dtype)
        )
        launcher.run(
            variant,
            blocks * shares,
            len(some) * visit_seconds * min(visits, blocks) / (blocks * shares),
            np.int32(stencil.width),
            lattice.dtype.type(stencil.rate),
            some,
            their_values,
            np.int32(columns),
            *_sorted(launcher, stencil, some, sizes),
            np.int32(shares),
            parts,
            *sizes,
            np.int64(lattice.size),
            *_three_axes(parts[0])[1],
        )
        if shares > 1:
            lattice += launcher.merged(parts.reshape(shares, 1, -1)).sums.reshape(lattice.shape)


def gather(launcher: Launcher, stencil: Stencil, positions: Array, lattice: Array) -> Array:
    (count, dim), columns = positions.shape, len(lattice)
    variant = variants.gather(lattice.dtype, dim)
    out = launcher.device.cupy.empty((columns, count), lattice.dtype)
    points = variant["THREADS"] * variant["COLUMNS"] * stencil.width**dim
    launcher.run(
        variant,
        -(-count // variant["THREADS"]) * -(-columns // variant["COLUMNS"]),
        launcher.card.seconds(points * 4 * _POINT_INSTRUCTIONS, lattice.dtype),  # a load takes four slots
        np.int32(stencil.width),
        lattice.dtype.type(stencil.rate),
        positions,
        np.int64(count),
        lattice,
        np.int32(columns),
        *_three_axes(lattice)[1],
        out,
    )
    return out
