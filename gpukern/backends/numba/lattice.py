"""Moving values between points and a lattice. A vector is one row of a point's footprint."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from gpukern.backends.numba.functions import decay, log2_of_normal
from gpukern.backends.numba.simd import GROUP, Code, Value, Variable, aligned, array, registers, vector_loop
from gpukern.backends.protocol import RadialStencil, Stencil

#: By dimension, the sides, in lattice points, of the cells by which points are sorted. A footprint is padded
#: to its cell's along all axes but the first of three. In 3-D that is most of the work, and a cell one point
#: wide halves it; in fewer dimensions the sort would cost more than that saves.
_CELLS = {1: (8,), 2: (8, 8), 3: (32, 8, 1)}

#: By dimension, the most points of one cell that are summed in float32. Beyond that, the many terms too
#: small to change a running sum add up to a bias, of about 1e-8 for each point per lattice site.
_BATCH = {1: 32, 2: 96, 3: 256}
#: Fewer points than this do not pay for a pass over their cell's whole region, or, at the lattice's edge,
#: where that pass is not in vectors, fewer than the second.
_DENSE = 8, 40


#: A row of a footprint: its first lattice point, and the weight that the axes before the last give it.
_Row = tuple[tuple[Value, ...], Value | None]
#: As `RadialStencil.pole` gives it.
_Pole = tuple[int, bool]


class _Footprint:
    """One point's weights, from ``first`` on along each axis. A ``radial`` one's are its shares of r²."""

    def __init__(
        self, code: Code, arrays: Any, width: int, dim: int, point: Value, radial: bool = False
    ) -> None:
        self.code, self.width, self._weights, self.first = code, width, arrays.weights, []
        self.each: list[Value] = []
        self._joined = Value.__add__ if radial else Value.__mul__
        steps = code.real(range(1 - width // 2, 1 + width // 2))
        for axis in range(dim):
            below = arrays.positions[point, axis].call("floor")
            past = arrays.positions[point, axis] - below
            # Beside a pole, a short way to the next lattice point must keep its digits.
            offsets = (steps.to(np.float64) - past).to(code.dtype) if radial else steps - past.to(code.dtype)
            self.last = offsets * offsets * arrays.numbers[axis if radial else 0]
            self.last = self.last if radial else decay(self.last)
            self._weights[axis, 0] = self.last
            self.each.append(self.last)
            self.first.append(below.to(np.int64) - (width // 2 - 1))

    def parts(self) -> list[tuple[int, Value]]:
        """The last axis's weights as vectors whose lengths are powers of two, and where each starts.

        LLVM carries a vector of any other length round a loop lane by lane, which is several times slower.
        """
        spans = [(self.width & -2 * lanes, lanes) for lanes in (64, 32, 16, 8) if self.width & lanes]
        return [(left, self.last.shuffle(self.last, range(left, left + lanes))) for left, lanes in spans]

    def rows(self, visit: Callable[[list[_Row]], None], count: int = 4, above: _Row = ((), None)) -> None:
        """Call ``visit`` with ``count`` rows at a time, or with the one row of a line."""
        (index, weight), axis = above, len(above[0])
        if len(self.first) == 1:
            visit([((self.first[0],), None)])
            return

        def row(i: Value) -> _Row:
            own = self._weights[axis, i]
            return (*index, self.first[axis] + i), own if weight is None else self._joined(weight, own)

        if axis < len(self.first) - 2:
            with self.code.loop(0, self.width) as i:
                self.rows(visit, count, row(i))
            return
        with self.code.loop(0, self.width, count) as step:
            visit([((*i, self.first[-1]), own) for i, own in (row(step + i) for i in range(count))])


def _add_points(code: Code, arrays: Any, width: int, dim: int, start: Value, stop: Value) -> None:
    """Add footprints to the lattice one at a time."""
    with code.loop(start, stop) as point:
        footprint = _Footprint(code, arrays, width, dim, point)
        with code.loop(0, arrays.values.shape[1]) as column:
            line = footprint.last * arrays.values[point, column]

            def visit(rows: list[_Row]) -> None:
                for index, weight in rows:
                    before = arrays.lattice.vector((column, *index), width)
                    arrays.lattice[column, *index] = line.fma(weight or 1.0, before)

            footprint.rows(visit)


def _with_pole(weight: Value, square: Value, pole: _Pole, least: Value, half_fraction: Value) -> Value:
    whole, has_fraction = pole
    square = square.max(least).min(1.0)
    below = functools.reduce(Value.__mul__, [square] * (whole // 2) + [square.call("sqrt")] * (whole % 2))
    if not has_fraction:
        return weight / below
    root = decay((0.0 - log2_of_normal(square)) * half_fraction)
    return weight.fma(root, 1.0 - root) / (below * root)


def _add_radial(
    code: Code,
    arrays: Any,
    width: int,
    dim: int,
    pole: _Pole,
    points: Any,
    add: Callable[[Any, Value, Value], None],
) -> None:
    """Call ``add(place, weights, value)`` for each row and column of the radial footprints of ``points``."""
    numbers, last = arrays.numbers, arrays.numbers.shape[0] - (3 if pole[0] else 1)
    # Enough rows at once that no term of the polynomial waits for the one before.
    count = next(n for n in (8, 4, 2, 1) if n == 1 or n * width <= 2 * code.lanes)
    with code.loop(*points) as point:
        footprint = _Footprint(code, arrays, width, dim, point, radial=True)

        def visit(rows: list[_Row]) -> None:
            places, squares = [], []
            for (*index, first), others in rows:
                for left, share in footprint.parts():
                    places.append((*index, first + left))
                    squares.append(share if others is None else share + others)
            ts = [square.call("sqrt").fma(2.0, -1.0).min(1.0) for square in squares]
            totals = [Variable(numbers[last].spread(t.count)) for t in ts]
            with code.loop(1, last - dim, 2) as term:
                for total, t in zip(totals, ts, strict=True):
                    total.value = total.value.fma(t, numbers[last - term]).fma(t, numbers[last - term - 1])
            weights = [
                total.value.fma(t, numbers[dim]) * t.fma(-0.5, 0.5)
                for total, t in zip(totals, ts, strict=True)
            ]
            if pole[0]:
                own_numbers = numbers[last + 1], numbers[last + 2]
                weights = [
                    _with_pole(w, s, pole, *own_numbers) for w, s in zip(weights, squares, strict=True)
                ]
            with code.loop(0, arrays.values.shape[1]) as column:
                value = arrays.values[point, column]
                for place, own in zip(places, weights, strict=True):
                    add((column, *place), own, value)

        footprint.rows(visit, count)


@contextlib.contextmanager
def _box(code: Code, ranges: list[tuple[Any, ...]]) -> Iterator[tuple[Value, ...]]:
    with contextlib.ExitStack() as loops:
        yield tuple(loops.enter_context(code.loop(*limits)) for limits in ranges)


class _Region:
    """The lattice points that one cell's footprints can touch: ``sides`` of them along the axes.

    With the weights padded to those sides, each plane of it is a matrix product over the points, and
    is summed in registers. What a plane or a row beyond the lattice is given is zero.
    """

    def __init__(self, code: Code, arrays: Any, width: int, cell: list[Value]) -> None:
        self.code, self.arrays, self.width, self.dim = code, arrays, width, len(cell)
        self.sides = sides = _sides(width, self.dim)
        self.corner = [c * n - (width // 2 - 1) for c, n in zip(cell, _CELLS[self.dim], strict=True)]
        self.padded = arrays.padded.with_shape(self.dim, max(sides))
        self.total = arrays.total.with_shape(*sides)
        self._lengths = arrays.lattice.shape[1:]
        #: Whether its rows end on the lattice.
        self.is_inside = (self.corner[-1] >= 0) & (self.corner[-1] + sides[-1] <= self._lengths[-1])
        size, count = registers()
        step = size // code.dtype.itemsize
        #: A row as registers: where each starts, and its lanes.
        self._parts = [(left, min(step, sides[-1] - left)) for left in range(0, sides[-1], step)]
        heights = range(1, GROUP * count // len(self._parts) + 1) if self.dim > 1 else ()
        self._height = max((n for n in heights if not sides[-2] % n), default=1)

    def _on_lattice(self, index: tuple[Any, ...]) -> tuple[Value, ...]:
        places = [c + i for i, c in zip(index[1:], self.corner, strict=True)]
        return index[0], *(i.max(0).min(n - 1) for i, n in zip(places, self._lengths, strict=True))

    def _pad(self, start: Value, stop: Value) -> None:
        """In 3-D, ``ends[i]`` also becomes the end of the points whose footprint starts before plane i."""
        code, ends, planes = self.code, self.arrays.ends, _CELLS[3][0] * (self.dim == 3)
        with code.loop(0, planes + 1) as i:
            ends[i] = start
        with code.loop(start, stop) as point:
            footprint = _Footprint(code, self.arrays, self.width, self.dim, point)
            for axis, (first, weights) in enumerate(zip(footprint.first, footprint.each, strict=True)):
                if (spare := self.sides[axis] - self.width) and (axis or not planes):
                    for left in (0, self.width):
                        self.padded[point - start, axis, left] = code.real(0, spare)
                self.padded[point - start, axis, first - self.corner[axis]] = weights
            if planes:
                ends[footprint.first[0] - self.corner[0] + 1] = point + 1
        with code.loop(0, planes) as i:
            ends[i + 1] = ends[i + 1].max(ends[i])

    def add(self, start: Value, stop: Value, straight: Value) -> None:
        """Sum a batch of points, ``straight`` onto the lattice or else onto the float64 total."""
        code, ends = self.code, self.arrays.ends
        self._pad(start, stop)
        leading = [
            (0, side, self._height if a == self.dim - 2 else 1) for a, side in enumerate(self.sides[:-1])
        ]
        with _box(code, [*leading, (0, self.arrays.values.shape[1])]) as (*index, column):
            first, last = start, stop
            if self.dim == 3:
                first, last = (
                    ends[(index[0] - (self.width - 1)).max(0)],
                    ends[(index[0] + 1).min(_CELLS[3][0])],
                )
            with code.when(first < last):
                sums = self._rows(column, index, start, (first, last))
                with code.when(straight):
                    for place, total in sums.items():
                        self.arrays.lattice.add(self._on_lattice(place), total.value)
                with code.when(straight.equals(0)):
                    for place, total in sums.items():
                        self.total.add(place, total.value.to(np.float64))

    def _rows(self, column: Value, index: list[Value], start: Value, points: Any) -> dict[Any, Variable]:
        """The sums over ``points`` of the rows from ``index`` on that the registers hold, by their place."""
        code, padded = self.code, self.padded
        rows = [(*index[:-1], index[-1] + i) if index else () for i in range(self._height)]
        sums: dict[Any, Variable] = {
            (column, *row, left): Variable(code.real(0, n)) for row in rows for left, n in self._parts
        }
        with code.loop(*points) as point:
            own, factor = point - start, self.arrays.values[point, column]
            if self.dim == 3:
                factor = factor * padded[own, 0, index[0]]
            line = {left: padded.vector((own, self.dim - 1, left), n) * factor for left, n in self._parts}
            for place, total in sums.items():
                weight = padded[own, self.dim - 2, place[-2]] if index else 1.0
                total.value = line[place[-1]].fma(weight, total.value)
        return sums

    def flush(self) -> None:
        """Move the total to the lattice."""
        code, lattice, total = self.code, self.arrays.lattice, self.total
        ends = zip(self.corner, self._lengths, self.sides, strict=True)
        inside = [(0, lattice.shape[0]), *(((0 - c).max(0), (n - c).min(side)) for c, n, side in ends)]
        with code.when(self.is_inside), _box(code, inside[:-1]) as row:
            for left, count in self._parts:
                lattice.add(self._on_lattice((*row, left)), total.vector((*row, left), count).to(code.dtype))
                total[*row, left] = code.real(0, count).to(np.float64)
        with code.when(self.is_inside.equals(0)), _box(code, inside) as index:
            lattice.add(self._on_lattice(index), total[index].to(code.dtype))
            total[index] = total[index].like(0.0)


def _sides(width: int, dim: int) -> list[int]:
    return [width + side // 2 * 2 for side in _CELLS[dim]]


def _scatter_cell(code: Code, arrays: Any, region: _Region, start: Value, stop: Value) -> None:
    """A crowded cell goes by batches, through a float64 total."""
    count, batch = stop - start, _BATCH[region.dim]
    dense = region.is_inside.where(code.index(_DENSE[0]), min(_DENSE[1], batch)) <= count
    with code.when(dense.equals(0)):
        _add_points(code, arrays, region.width, region.dim, start, stop)
    with code.when(dense):
        straight = region.is_inside & (count <= batch)
        with code.pieces(start, stop, batch) as points:
            region.add(*points, straight)
        with code.when(straight.equals(0)):
            region.flush()


def _scatter_radial_cell(
    pole: _Pole, code: Code, arrays: Any, region: _Region, start: Value, stop: Value
) -> None:
    """Each point is added as it comes, so half as many as in a batch make a cell crowded."""
    crowded, width = stop - start >= _BATCH[min(region.dim, 2)] // 2, region.width

    def add(place: Any, weights: Value, value: Value) -> None:
        with code.when(crowded.equals(0), likely=True):
            arrays.lattice[place] = weights.fma(value, arrays.lattice.vector(place, weights.count))
        with code.when(crowded):
            own = (i - corner for i, corner in zip(place[1:], region.corner, strict=True))
            region.total.add((place[0], *own), (weights * value).to(np.float64))

    _add_radial(code, arrays, width, region.dim, pole, (start, stop), add)
    with code.when(crowded):
        region.flush()


def _scatter(code: Code, arrays: Any, width: int, dim: int, pole: _Pole | None) -> None:
    """The points are sorted by cell, and each cell's end at its entry in ``bounds``. A Gaussian's ``pole`` is
    None."""
    positions, bounds = arrays.positions.with_shape(dim), arrays.bounds
    start = Variable(code.index(0))
    with code.loop(0, bounds.shape[0]) as number, code.when(start.value < bounds[number]):
        cell = [positions[start.value, axis].to(np.int64) // side for axis, side in enumerate(_CELLS[dim])]
        add = _scatter_cell if pole is None else functools.partial(_scatter_radial_cell, pole)
        add(code, arrays, _Region(code, arrays, width, cell), start.value, bounds[number])
        start.value = bounds[number]


def _gather(code: Code, arrays: Any, width: int, dim: int) -> None:
    with code.loop(0, arrays.positions.with_shape(dim).shape[0]) as point:
        footprint = _Footprint(code, arrays, width, dim, point)
        with code.loop(0, arrays.lattice.shape[0]) as column:
            parts = footprint.parts()
            # Several for each part, so that no sum waits for the one before.
            totals = [code.accumulators(4, weights.count) for _, weights in parts]

            def visit(rows: list[_Row]) -> None:
                for (left, weights), own in zip(parts, totals, strict=True):
                    for total, ((*index, first), weight) in zip(own, rows, strict=False):
                        line = arrays.lattice.vector((column, *index, first + left), weights.count)
                        total.value = line.fma(weight or 1.0, total.value)

            footprint.rows(visit)
            sums = [
                (((a.value + b.value) + (c.value + d.value)) * weights).total()
                for (_, weights), (a, b, c, d) in zip(parts, totals, strict=True)
            ]
            arrays.sums[column, point] = sum(sums[1:], sums[0])


def _shared(dtype: np.dtype) -> dict[str, Any]:
    return {
        "positions": array(np.float64, 2),
        "numbers": array(dtype, 1),
        "weights": array(dtype, 2, written=True),
    }


@functools.cache
def _compiled_scatter(dtype: np.dtype, width: int, dim: int, pole: _Pole | None) -> Any:
    return vector_loop(
        _scatter,
        dtype,
        (width, dim, pole),
        **_shared(dtype),
        lattice=array(dtype, dim + 1, written=True, strided=True),
        values=array(dtype, 2),
        bounds=array(np.int64, 1),
        padded=array(dtype, 3, written=True),
        ends=array(np.int64, 1, written=True),
        total=array(np.float64, dim + 1, written=True),
    )


@functools.cache
def _compiled_gather(dtype: np.dtype, width: int, dim: int) -> Any:
    lattice, sums = array(dtype, dim + 1, strided=True), array(dtype, 2, written=True)
    return vector_loop(_gather, dtype, (width, dim), **_shared(dtype), lattice=lattice, sums=sums)


def _by_cell(code: Code, arrays: Any, sides: tuple[int, ...]) -> None:
    """A stable counting sort by cell, then in 3-D by plane. Each of ``places`` becomes the end of one key's.

    ``cells`` holds their numbers along the axes.
    """
    dim, keys, places, values = len(sides), arrays.keys, arrays.places, arrays.values
    positions, sorted_positions = arrays.positions.with_shape(dim), arrays.sorted_positions.with_shape(dim)
    cells, columns = [arrays.cells[axis] for axis in range(dim)], values.shape[1]
    with code.loop(0, positions.shape[0]) as i:
        whole, key = [positions[i, axis].to(np.int64) for axis in range(dim)], code.index(0)
        for place, count, side in zip(whole, cells, sides, strict=True):
            key = key * count + place // side
        keys[i] = key = key * sides[0] + (whole[0] & sides[0] - 1) if dim == 3 else key
        places[key + 1] = places[key + 1] + 1
    with code.loop(1, places.shape[0]) as key:
        places[key] = places[key] + places[key - 1]
    with code.loop(0, positions.shape[0]) as i:
        key = keys[i]
        place = places[key]
        places[key], sorted_positions[place, 0] = place + 1, positions.vector((i, 0), dim)
        with code.loop(0, columns) as column:
            arrays.sorted_values[place, column] = values[i, column]


@functools.cache
def _compiled_sort(dtype: np.dtype, dim: int) -> Any:
    return vector_loop(
        _by_cell,
        dtype,
        (_CELLS[dim],),
        positions=array(np.float64, 2),
        values=array(dtype, 2),
        cells=array(np.int64, 1),
        sorted_positions=array(np.float64, 2, written=True),
        sorted_values=array(dtype, 2, written=True),
        **dict.fromkeys(("keys", "places"), array(np.int64, 1, written=True)),
    )


def scatter(
    stencil: Stencil | RadialStencil, positions: np.ndarray, values: np.ndarray, lattice: np.ndarray
) -> None:
    dtype, dim, width = lattice.dtype, positions.shape[1], stencil.width
    cells = tuple(n // side + 1 for n, side in zip(lattice.shape[1:], _CELLS[dim], strict=True))
    planes, sides = _CELLS[3][0] if dim == 3 else 1, _sides(width, dim)
    in_order = np.empty_like(positions, order="C"), np.empty_like(values, order="C")
    keys, places = np.empty(len(positions), np.int64), np.zeros(math.prod(cells) * planes + 1, np.int64)
    given = np.ascontiguousarray(positions), np.ascontiguousarray(values), np.array(cells, np.int64)
    _compiled_sort(dtype, dim)((*given, *in_order, keys, places))
    if isinstance(stencil, Stencil):
        numbers = [stencil.rate]
    else:  # the loop takes an even number of terms
        numbers = [*np.square(stencil.scales), *stencil.polynomial, *[0.0] * (len(stencil.polynomial) % 2)]
        numbers += stencil.pole_numbers
    _compiled_scatter(dtype, width, dim, stencil.pole if isinstance(stencil, RadialStencil) else None)(
        (
            in_order[0],
            np.array(numbers, dtype),
            aligned((dim, width), dtype),
            lattice,
            in_order[1],
            np.ascontiguousarray(places[planes - 1 : -1 : planes]),
            aligned((_BATCH[dim], dim, max(sides)), dtype),
            np.empty(planes + 1, np.int64),
            np.zeros((len(lattice), *sides)),
        )
    )


def gather(stencil: Stencil, positions: np.ndarray, lattice: np.ndarray) -> np.ndarray:
    dtype, dim, width = lattice.dtype, positions.shape[1], stencil.width
    sums, rate = np.empty((len(lattice), len(positions)), dtype), np.array([stencil.rate], dtype)
    _compiled_gather(dtype, width, dim)((positions, rate, aligned((dim, width), dtype), lattice, sums))
    return sums
