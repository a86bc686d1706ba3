"""Moving values between points and a lattice. A vector is one row of a point's footprint."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from gpukern.backends.numba.functions import decay
from gpukern.backends.numba.jit import compiled
from gpukern.backends.numba.simd import Code, Memory, Value, Variable, aligned, array, vector_loop
from gpukern.backends.protocol import Stencil

#: The side, in lattice points, of the cells by which points are sorted.
CELL = 8

#: By dimension, the most points of one cell that are summed in float32. Beyond that, the many terms too
#: small to change a running sum add up to a bias, of about 1e-8 for each point per lattice site.
_BATCH = {1: 32, 2: 96, 3: 256}


class _Footprint:
    """One point's weights, from ``first`` on along each axis."""

    def __init__(self, code: Code, arrays: Any, width: int, dim: int, point: Value) -> None:
        self.code, self.width, self._weights, self.first = code, width, arrays.weights, []
        steps = code.real(range(1 - width // 2, 1 + width // 2))
        for axis in range(dim):
            below = arrays.positions[point, axis].call("floor")
            offsets = steps - (arrays.positions[point, axis] - below).to(code.dtype)
            self.last = decay(offsets * offsets * arrays.rate[0])
            self._weights[axis, 0] = self.last
            self.first.append(below.to(np.int64) - (width // 2 - 1))

    def rows(self, visit: Any, index: tuple[Value, ...] = (), weight: Value | None = None) -> None:
        """Call ``visit(index, weight)`` for each row: its first lattice point and its leading axes' weight."""
        axis = len(index)
        if axis == len(self.first) - 1:
            visit((*index, self.first[-1]), self.code.real(1) if weight is None else weight)
            return
        with self.code.loop(0, self.width, 4) as step:
            for i in (step + i for i in range(4)):
                own = self._weights[axis, i]
                self.rows(visit, (*index, self.first[axis] + i), own if weight is None else weight * own)


def _add_points(
    code: Code, arrays: Any, width: int, points: tuple[Value, Value], to: Memory, corner: Any
) -> None:
    with code.loop(*points) as point:
        footprint = _Footprint(code, arrays, width, len(corner), point)
        footprint.first = [first - origin for first, origin in zip(footprint.first, corner, strict=True)]
        with code.loop(0, arrays.values.shape[1]) as column:
            row = footprint.last * arrays.values[point, column]

            def visit(index: tuple[Value, ...], weight: Value) -> None:
                to[column, *index] = row.fma(weight, to.vector((column, *index), width))

            footprint.rows(visit)


@contextlib.contextmanager
def _box(code: Code, ranges: list[tuple[Any, ...]]) -> Iterator[tuple[Value, ...]]:
    with contextlib.ExitStack() as loops:
        yield tuple(loops.enter_context(code.loop(*limits)) for limits in ranges)


def _scatter(code: Code, arrays: Any, width: int, dim: int) -> None:
    """Sparse cells go straight to the lattice; a crowded one goes by batches, through a float64 total."""
    positions, lattice, side = arrays.positions.with_shape(dim), arrays.lattice, width + CELL
    if code.dtype == np.float64:
        _add_points(code, arrays, width, (code.index(0), positions.shape[0]), lattice, [0] * dim)
        return
    batch, total = (buffer.with_shape(*[side] * dim) for buffer in (arrays.batch, arrays.total))

    def cell(point: Value) -> list[Value]:
        return [positions[point, axis].to(np.int64) // CELL for axis in range(dim)]

    start = Variable(code.index(0))
    with code.loop(1, positions.shape[0] + 1) as stop:
        here = cell(start.value)
        same = stop < positions.shape[0]
        for a, b in zip(here, cell(stop.min(positions.shape[0] - 1)), strict=True):
            same = same & a.equals(b)
        with code.when(same.equals(0), likely=False):
            with code.when(stop - start.value <= _BATCH[dim]):
                _add_points(code, arrays, width, (start.value, stop), lattice, [0] * dim)
            with code.when(code.index(_BATCH[dim]) < stop - start.value):
                corner = [c * CELL - (width // 2 - 1) for c in here]
                columns = (0, lattice.shape[0])
                with code.pieces(start.value, stop, _BATCH[dim]) as points:
                    _add_points(code, arrays, width, points, batch, corner)
                    with _box(code, [columns] + [(0, side)] * (dim - 1)) as row:
                        total[*row, 0] = total.vector((*row, 0), side) + batch.vector((*row, 0), side).to(
                            np.float64
                        )
                        batch[*row, 0] = code.real(0, side)
                inside = [
                    ((0 - c).max(0), (n - c).min(side))
                    for c, n in zip(corner, lattice.shape[1:], strict=True)
                ]
                with _box(code, [columns, *inside]) as index:
                    place = (index[0], *(i + c for i, c in zip(index[1:], corner, strict=True)))
                    lattice[place] = lattice[place] + total[index].to(code.dtype)
                    total[index] = total[index].like(0.0)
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
    shared = {
        "positions": array(np.float64, 2),
        "rate": array(dtype, 1),
        "weights": array(dtype, 2, written=True),
    }
    lattice = array(dtype, dim + 1, written=scatter, strided=True)
    if scatter:
        buffers = {
            "batch": array(dtype, dim + 1, written=True),
            "total": array(np.float64, dim + 1, written=True),
        }
        return vector_loop(
            _scatter, dtype, (width, dim), **shared, lattice=lattice, values=array(dtype, 2), **buffers
        )
    return vector_loop(
        _gather, dtype, (width, dim), **shared, lattice=lattice, sums=array(dtype, 2, written=True)
    )


@compiled
def _by_cell(positions: np.ndarray, values: np.ndarray, cells: Any) -> tuple[np.ndarray, np.ndarray]:
    """A stable counting sort. ``cells`` is a tuple of their number along each axis."""
    total = 1
    for count in cells:
        total *= count
    keys, places = np.empty(len(positions), np.uintp), np.zeros(total + 1, np.uintp)
    for i in range(len(positions)):
        key = 0
        for axis in range(len(cells)):
            key = key * cells[axis] + int(positions[i, axis] / CELL)
        keys[i] = key
        places[key + 1] += 1
    for key in range(total):
        places[key + 1] += places[key]
    sorted_positions, sorted_values = np.empty_like(positions), np.empty_like(values)
    for i in range(len(positions)):
        place = places[keys[i]]
        places[keys[i]] += 1
        for axis in range(len(cells)):
            sorted_positions[place, axis] = positions[i, axis]
        for column in range(values.shape[1]):
            sorted_values[place, column] = values[i, column]
    return sorted_positions, sorted_values


def _run(
    scatter: bool, stencil: Stencil, positions: np.ndarray, lattice: np.ndarray, *others: np.ndarray
) -> None:
    dtype, dim = lattice.dtype, positions.shape[1]
    shared = positions, np.array([stencil.rate], dtype), aligned((dim, stencil.width), dtype)
    _compiled_loop(scatter, dtype, stencil.width, dim)((*shared, lattice, *others))


def scatter(stencil: Stencil, positions: np.ndarray, values: np.ndarray, lattice: np.ndarray) -> None:
    positions, values = _by_cell(positions, values, tuple(n // CELL + 1 for n in lattice.shape[1:]))
    shape = (len(lattice) * (lattice.dtype == np.float32), *[stencil.width + CELL] * positions.shape[1])
    _run(True, stencil, positions, lattice, values, np.zeros(shape, lattice.dtype), np.zeros(shape))


def gather(stencil: Stencil, positions: np.ndarray, lattice: np.ndarray) -> np.ndarray:
    sums = np.empty((len(lattice), len(positions)), lattice.dtype)
    _run(False, stencil, positions, lattice, sums)
    return sums
