"""Moving values between points and a lattice. A vector is one row of a point's footprint."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from gpukern.backends.numba.functions import decay
from gpukern.backends.numba.jit import compiled
from gpukern.backends.numba.simd import GROUP, Code, Value, Variable, aligned, array, registers, vector_loop
from gpukern.backends.protocol import Stencil

#: The side, in lattice points, of the cells by which points are sorted.
CELL = 8

#: By dimension, the most points of one cell that are summed in float32. Beyond that, the many terms too
#: small to change a running sum add up to a bias, of about 1e-8 for each point per lattice site.
_BATCH = {1: 32, 2: 96, 3: 256}
#: Fewer points than this do not pay for a pass over their cell's whole region, or, at the lattice's edge,
#: where that pass is not in vectors, fewer than the second.
_DENSE = 8, 40


class _Footprint:
    """One point's weights, from ``first`` on along each axis."""

    def __init__(self, code: Code, arrays: Any, width: int, dim: int, point: Value) -> None:
        self.code, self.width, self._weights, self.first = code, width, arrays.weights, []
        self.each: list[Value] = []
        steps = code.real(range(1 - width // 2, 1 + width // 2))
        for axis in range(dim):
            below = arrays.positions[point, axis].call("floor")
            offsets = steps - (arrays.positions[point, axis] - below).to(code.dtype)
            self.last = decay(offsets * offsets * arrays.rate[0])
            self._weights[axis, 0] = self.last
            self.each.append(self.last)
            self.first.append(below.to(np.int64) - (width // 2 - 1))

    def rows(self, visit: Any, index: tuple[Value, ...] = (), weight: Value | None = None) -> None:
        """Call ``visit(index, weight)`` with each row's first lattice point and leading axes' weight."""
        axis = len(index)
        if axis == len(self.first) - 1:
            visit((*index, self.first[-1]), self.code.real(1) if weight is None else weight)
            return
        with self.code.loop(0, self.width, 4) as step:
            for i in (step + i for i in range(4)):
                own = self._weights[axis, i]
                self.rows(visit, (*index, self.first[axis] + i), own if weight is None else weight * own)


def _add_points(code: Code, arrays: Any, width: int, dim: int, start: Value, stop: Value) -> None:
    """Add footprints to the lattice one at a time."""
    with code.loop(start, stop) as point:
        footprint = _Footprint(code, arrays, width, dim, point)
        with code.loop(0, arrays.values.shape[1]) as column:
            row = footprint.last * arrays.values[point, column]

            def visit(index: tuple[Value, ...], weight: Value) -> None:
                place = (column, *index)
                arrays.lattice[place] = row.fma(weight, arrays.lattice.vector(place, width))

            footprint.rows(visit)


@contextlib.contextmanager
def _box(code: Code, ranges: list[tuple[Any, ...]]) -> Iterator[tuple[Value, ...]]:
    with contextlib.ExitStack() as loops:
        yield tuple(loops.enter_context(code.loop(*limits)) for limits in ranges)


class _Region:
    """The lattice points that one cell's footprints can touch: ``side`` of them along each axis.

    With the weights padded to that side, each plane of it is a matrix product over the points, and
    is summed in registers.
    """

    def __init__(self, code: Code, arrays: Any, width: int, cell: list[Value]) -> None:
        self.code, self.arrays, self.width, self.side, self.dim = code, arrays, width, width + CELL, len(cell)
        self.corner = [c * CELL - (width // 2 - 1) for c in cell]
        self.padded = arrays.padded.with_shape(self.dim, self.side)
        self.total = arrays.total.with_shape(*[self.side] * self.dim)
        self._lengths = arrays.lattice.shape[1:]
        fits = [(c >= 0) & (c + self.side <= n) for c, n in zip(self.corner, self._lengths, strict=True)]
        self.is_inside = functools.reduce(Value.__and__, fits)
        size, count = registers()
        step = size // code.dtype.itemsize
        #: A row as registers: where each starts, and its lanes.
        self._parts = [(left, min(step, self.side - left)) for left in range(0, self.side, step)]
        fitting = (
            n for n in range(1, self.side) if not self.side % n and n * len(self._parts) <= GROUP * count
        )
        self._height = max(fitting, default=1) if self.dim > 1 else 1

    def _on_lattice(self, index: tuple[Any, ...]) -> tuple[Value, ...]:
        return (index[0], *(c + i for i, c in zip(index[1:], self.corner, strict=True)))

    def _pad(self, start: Value, stop: Value) -> None:
        """In 3-D, ``ends[i]`` also becomes the end of the points whose footprint starts before plane i."""
        code, ends = self.code, self.arrays.ends
        with code.loop(0, CELL + 1) as i:
            ends[i] = start
        with code.loop(start, stop) as point:
            footprint = _Footprint(code, self.arrays, self.width, self.dim, point)
            for axis, (first, weights) in enumerate(zip(footprint.first, footprint.each, strict=True)):
                for left in (0, self.width):
                    self.padded[point - start, axis, left] = code.real(0, CELL)
                self.padded[point - start, axis, first - self.corner[axis]] = weights
            if self.dim == 3:
                ends[footprint.first[0] - self.corner[0] + 1] = point + 1
        with code.loop(0, CELL) as i:
            ends[i + 1] = ends[i + 1].max(ends[i])

    def add(self, start: Value, stop: Value, straight: Value) -> None:
        """Sum a batch of points, ``straight`` onto the lattice or else onto the float64 total."""
        code, arrays, padded = self.code, self.arrays, self.padded
        self._pad(start, stop)
        leading = [(0, self.side - 1), (0, self.side, self._height)][3 - self.dim :]
        with _box(code, [(0, arrays.values.shape[1]), *leading]) as (column, *index):
            points = start, stop
            if self.dim == 3:
                points = (
                    arrays.ends[(index[0] - (self.width - 1)).max(0)],
                    arrays.ends[(index[0] + 1).min(CELL)],
                )
            rows = [(*index[:-1], index[-1] + i) if index else () for i in range(self._height)]
            sums: dict[tuple[Any, ...], Variable] = {
                (column, *row, left): Variable(code.real(0, count))
                for row in rows
                for left, count in self._parts
            }
            with code.loop(*points) as point:
                own, factor = point - start, arrays.values[point, column]
                if self.dim == 3:
                    factor = factor * padded[own, 0, index[0]]
                line = {left: padded.vector((own, self.dim - 1, left), n) * factor for left, n in self._parts}
                for place, total in sums.items():
                    weight = padded[own, self.dim - 2, place[-2]] if index else 1.0
                    total.value = line[place[-1]].fma(weight, total.value)
            with code.when(straight):
                for place, total in sums.items():
                    arrays.lattice.add(self._on_lattice(place), total.value)
            with code.when(straight.equals(0)):
                for place, total in sums.items():
                    self.total.add(place, total.value.to(np.float64))

    def flush(self) -> None:
        """Move the total to the lattice."""
        code, lattice, total = self.code, self.arrays.lattice, self.total
        columns = (0, lattice.shape[0])
        with code.when(self.is_inside), _box(code, [columns] + [(0, self.side)] * (self.dim - 1)) as row:
            for left, count in self._parts:
                lattice.add(self._on_lattice((*row, left)), total.vector((*row, left), count).to(code.dtype))
                total[*row, left] = code.real(0, count).to(np.float64)
        inside = [
            ((0 - c).max(0), (n - c).min(self.side)) for c, n in zip(self.corner, self._lengths, strict=True)
        ]
        with code.when(self.is_inside.equals(0)), _box(code, [columns, *inside]) as index:
            lattice.add(self._on_lattice(index), total[index].to(code.dtype))
            total[index] = total[index].like(0.0)


def _scatter(code: Code, arrays: Any, width: int, dim: int) -> None:
    """The points are sorted by cell. A crowded cell goes by batches, through a float64 total."""
    positions = arrays.positions.with_shape(dim)

    def cell(point: Value) -> list[Value]:
        return [positions[point, axis].to(np.int64) // CELL for axis in range(dim)]

    start = Variable(code.index(0))
    with code.loop(1, positions.shape[0] + 1) as stop:
        here = cell(start.value)
        same = stop < positions.shape[0]
        for a, b in zip(here, cell(stop.min(positions.shape[0] - 1)), strict=True):
            same = same & a.equals(b)
        with code.when(same.equals(0), likely=False):
            region, count = _Region(code, arrays, width, here), stop - start.value
            dense = region.is_inside.where(code.index(_DENSE[0]), min(_DENSE[1], _BATCH[dim])) <= count
            with code.when(dense.equals(0)):
                _add_points(code, arrays, width, dim, start.value, stop)
            with code.when(dense):
                straight = region.is_inside & (count <= _BATCH[dim])
                with code.pieces(start.value, stop, _BATCH[dim]) as points:
                    region.add(*points, straight)
                with code.when(straight.equals(0)):
                    region.flush()
            start.value = stop


def _gather(code: Code, arrays: Any, width: int, dim: int) -> None:
    with code.loop(0, arrays.positions.with_shape(dim).shape[0]) as point:
        footprint = _Footprint(code, arrays, width, dim, point)
        with code.loop(0, arrays.lattice.shape[0]) as column:
            totals = code.accumulators(4, width)

            def visit(index: tuple[Value, ...], weight: Value) -> None:
                totals.append(totals.pop(0))  # in turn, so that no sum waits for the one before
                totals[0].value = arrays.lattice.vector((column, *index), width).fma(weight, totals[0].value)

            footprint.rows(visit)
            total = (totals[0].value + totals[1].value) + (totals[2].value + totals[3].value)
            arrays.sums[column, point] = (total * footprint.last).total()


@functools.cache
def _compiled_loop(scatter: bool, dtype: np.dtype, width: int, dim: int) -> Any:
    shared: dict[str, Any] = {
        "positions": array(np.float64, 2),
        "rate": array(dtype, 1),
        "weights": array(dtype, 2, written=True),
    }
    lattice = array(dtype, dim + 1, written=scatter, strided=True)
    if scatter:
        buffers: dict[str, Any] = {
            "padded": array(dtype, 3, written=True),
            "ends": array(np.int64, 1, written=True),
            "total": array(np.float64, dim + 1, written=True),
        }
        return vector_loop(
            _scatter, dtype, (width, dim), **shared, lattice=lattice, values=array(dtype, 2), **buffers
        )
    return vector_loop(
        _gather, dtype, (width, dim), **shared, lattice=lattice, sums=array(dtype, 2, written=True)
    )


@compiled
def _by_cell(positions: np.ndarray, values: np.ndarray, cells: Any, out: Any) -> None:
    """A stable counting sort by cell, then in 3-D by plane. ``cells`` is a tuple of their numbers."""
    sorted_positions, sorted_values = out
    total = planes = CELL if len(cells) == 3 else 1
    for count in cells:
        total *= count
    keys, places = np.empty(len(positions), np.uintp), np.zeros(total + 1, np.uintp)
    for i in range(len(positions)):
        key = 0
        for axis in range(len(cells)):
            key = key * cells[axis] + int(positions[i, axis] / CELL)
        keys[i] = key = key * planes + int(positions[i, 0]) % planes
        places[key + 1] += 1
    for key in range(total):
        places[key + 1] += places[key]
    for i in range(len(positions)):
        place = places[keys[i]]
        places[keys[i]] += 1
        for axis in range(len(cells)):
            sorted_positions[place, axis] = positions[i, axis]
        for column in range(values.shape[1]):
            sorted_values[place, column] = values[i, column]


def _run(
    scatter: bool, stencil: Stencil, positions: np.ndarray, lattice: np.ndarray, *others: np.ndarray
) -> None:
    dtype, dim = lattice.dtype, positions.shape[1]
    shared = positions, np.array([stencil.rate], dtype), aligned((dim, stencil.width), dtype)
    _compiled_loop(scatter, dtype, stencil.width, dim)((*shared, lattice, *others))


def scatter(stencil: Stencil, positions: np.ndarray, values: np.ndarray, lattice: np.ndarray) -> None:
    in_order = np.empty_like(positions, order="C"), np.empty_like(values, order="C")
    _by_cell(positions, values, tuple(n // CELL + 1 for n in lattice.shape[1:]), in_order)
    positions, values = in_order
    dim, side = positions.shape[1], stencil.width + CELL
    padded, ends = aligned((_BATCH[dim], dim, side), lattice.dtype), np.empty(CELL + 1, np.int64)
    _run(True, stencil, positions, lattice, values, padded, ends, np.zeros((len(lattice), *[side] * dim)))


def gather(stencil: Stencil, positions: np.ndarray, lattice: np.ndarray) -> np.ndarray:
    sums = np.empty((len(lattice), len(positions)), lattice.dtype)
    _run(False, stencil, positions, lattice, sums)
    return sums
