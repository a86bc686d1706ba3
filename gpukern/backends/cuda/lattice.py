"""Launching `scatter`, `gather` and `carry`."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpukern.backends.cuda import variants
from gpukern.backends.cuda.card import Card
from gpukern.backends.cuda.launcher import Launcher
from gpukern.backends.cuda.source import Variant
from gpukern.backends.protocol import BLOCK, Array, RadialStencil, Stencil, Taps
from gpukern.sizes import pieces

#: Instructions for one sample, lattice point and column, with their share of loads and weights.
_POINT_INSTRUCTIONS = 3
#: Those for a radial stencil's weight at one lattice point, beside one for each term of its polynomial.
_RADIAL_INSTRUCTIONS = 12


def _three_sizes(shape: tuple[int, ...]) -> list[np.int64]:
    """The sizes of z, y and x in a lattice of ``shape``, (C, ...)."""
    return list(map(np.int64, [1] * (4 - len(shape)) + list(shape[1:])))


def _three_strides(lattice: Array) -> list[np.int64]:
    """The strides, in entries, of the columns, z and y."""
    column, *strides = (stride // lattice.itemsize for stride in lattice.strides[:-1])
    return list(map(np.int64, [column, *[0] * (4 - lattice.ndim), *strides]))


@dataclass(frozen=True)
class Binned:
    """Positions in batches. Each has its stable order by cell, and where each cell's begin in that."""

    positions: Array
    batches: list[tuple[slice, Array, Array]]

    def __len__(self) -> int:
        return len(self.positions)

    @property
    def nbytes(self) -> int:
        return self.positions.nbytes + sum(order.nbytes + bounds.nbytes for _, order, bounds in self.batches)


class _Blocks(NamedTuple):
    """The blocks that own a lattice."""

    variant: Variant
    number: int
    visits: int  # how many of them visit one sample, at most
    seconds: float  # for one such visit

    @classmethod
    def of(
        cls, card: Card, stencil: Stencil | RadialStencil, shape: tuple[int, ...], dtype: np.dtype
    ) -> _Blocks:
        terms, pole = (
            (len(stencil.polynomial), stencil.pole) if isinstance(stencil, RadialStencil) else (0, (0, False))
        )
        variant = variants.scatter(dtype, len(shape) - 1, shape[0], terms, pole)
        tile, chunks = [variant[f"TILE_{axis}"] for axis in "ZYX"], -(-shape[0] // variant["COLUMNS"])
        sides = list(zip(shape[1:], tile[1 - len(shape) :], strict=True))
        number = chunks * math.prod(-(-size // side) for size, side in sides)
        visits = chunks * math.prod(-(-(stencil.width + variants.CELL) // side) + 1 for _, side in sides)
        each = variant["COLUMNS"] * _POINT_INSTRUCTIONS + (terms and terms + _RADIAL_INSTRUCTIONS)
        seconds = card.seconds(math.prod(tile) * each, dtype)
        return cls(variant, number, min(visits, number), seconds)


def binned(
    launcher: Launcher,
    stencil: Stencil | RadialStencil,
    positions: Array,
    shape: tuple[int, ...],
    dtype: np.dtype,
) -> Binned:
    xp, variant, sizes = launcher.device.cupy, variants.cells(positions.shape[1]), _three_sizes(shape)
    owners, batches = _Blocks.of(launcher.card, stencil, shape, dtype), []
    cell_count = math.prod(-(-size // variants.CELL) for size in shape[1:])
    # Only the device knows how samples cluster, so a batch is what one block could take alone.
    batch = launcher.longest(owners.seconds * max(launcher.card.processors, owners.visits))
    for part in pieces(len(positions), batch):
        count = part.stop - part.start
        cells, blocks = xp.empty(count, np.int32), -(-count // variant["THREADS"])
        launcher.run(
            variant, blocks, 0, positions[part], np.int64(count), np.int32(stencil.width), *sizes[1:], cells
        )
        order = xp.argsort(cells, kind="stable")
        batches.append(
            (part, order, xp.searchsorted(cells[order], xp.arange(cell_count + 1, dtype=np.int32)))
        )
    return Binned(positions, batches)


def scatter(
    launcher: Launcher,
    stencil: Stencil | RadialStencil,
    numbers: Array,
    samples: Binned,
    values: Array,
    lattice: Array,
    room: int,
) -> None:
    """``numbers`` are the stencil's, on the device: its rate, or else its scales and its polynomial."""
    variant, blocks, visits, seconds = _Blocks.of(launcher.card, stencil, lattice.shape, lattice.dtype)
    for part, order, bounds in samples.batches:
        most = min(len(order) * visits / blocks / (4 * variant["STAGE"]), room / lattice.nbytes)
        shares = launcher.shares(blocks, 0, most)
        parts = (
            lattice[None]
            if shares == 1
            else launcher.device.cupy.zeros((shares, *lattice.shape), lattice.dtype)
        )
        launcher.run(
            variant,
            blocks * shares,
            len(order) * seconds * visits / (blocks * shares),
            np.int32(stencil.width),
            numbers,
            samples.positions[part],
            values[part],
            np.int32(len(lattice)),
            order,
            bounds,
            np.int32(shares),
            parts,
            *_three_sizes(lattice.shape),
            np.int64(lattice.size),
            *_three_strides(parts[0]),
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
        *_three_strides(lattice),
        out,
    )
    return out


def carry(launcher: Launcher, lattice: Array, taps: Taps, out: Array | None, add: bool) -> Array:
    (outer, length, inner), count, dtype = lattice.shape, len(taps.nodes), lattice.dtype
    out = launcher.device.cupy.empty((outer, count, inner), dtype) if out is None else out
    lines = -(-outer // BLOCK) if inner == 1 else outer * -(-inner // BLOCK)
    window = min(BLOCK * taps.stride + 2 * taps.radius, length)
    launcher.run(
        variants.carry(dtype, inner == 1),
        lines * -(-count // BLOCK),
        launcher.card.seconds(2 * BLOCK * BLOCK * (window + 16), dtype),
        lattice,
        *map(np.int64, (outer, length, inner, count)),
        *((None, np.int64(taps.nodes.start)) if isinstance(taps.nodes, range) else (taps.nodes, np.int64(0))),
        *map(np.float64, (taps.origin, taps.step, taps.first, taps.radius, taps.rate)),
        *map(dtype.type, taps.polynomial),
        np.int32(add),
        out,
    )
    return out
