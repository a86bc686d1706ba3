"""Carrying one axis of a lattice: a product with a banded matrix, whose weights are made on the way.

The lanes run along the array's last axis. If that is the axis being carried, they hold nodes, and the
weights are the vectors; otherwise they hold lines, and the weights are the numbers.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gpukern.backends.numba.functions import decay
from gpukern.backends.numba.simd import GROUP, Code, Value, Variable, aligned, array, lanes, vector_loop
from gpukern.backends.protocol import Taps

#: Sets of nodes whose weights are made at once, and then used for every line. A set shares its lattice
#: points: it is `GROUP` nodes, or a vector of them.
_SETS = 8
#: Weights in one step.
_STEP = 8


class _Loops:
    def __init__(self, code: Code, arrays: Any) -> None:
        self.code, self.arrays, self.count = code, arrays, arrays.nodes.shape[0]
        numbers = [arrays.numbers[i] for i in range(10)]
        self.origin, self.step, self.first, self.length, self.radius, self.rate = numbers[:6]
        self.polynomial, self.adds = [n.to(code.dtype) for n in numbers[6:9]], numbers[9] >= 1.0
        self.panel, self.done = arrays.panel.with_shape(code.lanes), arrays.done.with_shape(code.lanes)

    def position(self, node: Value) -> Value:
        """Nodes past the last repeat it."""
        return (self.arrays.nodes[node.min(self.count - 1)] - self.origin) / self.step - self.first

    def reached(self, node: Value, count: int, room: Value) -> tuple[Value, Value, Value]:
        """The first lattice point that ``count`` nodes reach, as a float and an index, and how many."""
        low = (self.position(node) - self.radius).call("ceil").max(0.0).min(self.length)
        high = ((self.position(node + (count - 1)) + self.radius).call("floor") + 1.0).min(self.length)
        return low, low.to(np.int64), (high - low).max(0.0).to(np.int64).min(room)

    def weights(self, u: Value) -> Value:
        constant, linear, square = self.polynomial
        own = u.to(self.code.dtype)
        found = decay((u * u * self.rate).to(self.code.dtype)) * own.fma(own.fma(square, linear), constant)
        return (u.call("fabs") <= self.radius).where(found, 0.0)

    def product(self, taps: Value, top: Value, number: Callable[[int, Value], Value]) -> list[Variable]:
        """For each of `GROUP` rows, the sum of its numbers times the panel's vectors from ``top`` on."""
        totals = self.code.accumulators(GROUP)
        with self.code.loop(0, taps) as k:
            vector = self.panel.vector((top + k, 0), self.code.lanes)
            for g, total in enumerate(totals):
                total.value = vector.fma(number(g, k), total.value)
        return totals

    def store(self, totals: list[Variable], row: Value, rows: Value, left: Value) -> None:
        """Put the first ``rows`` totals in the output, as far as its rows go."""
        code, out = self.code, self.arrays.out
        width = (out.shape[1] - left).min(code.lanes)
        whole = width.equals(code.lanes) & (rows >= GROUP)
        with code.when(whole & self.adds):
            for g, total in enumerate(totals):
                total.value = total.value + out.vector((row + g, left), code.lanes)
        with code.when(whole, likely=True):
            for g, total in enumerate(totals):
                out[row + g, left] = total.value
        with code.when(whole.equals(0)):
            for g, total in enumerate(totals):
                self.done[g, 0] = total.value
            with code.loop(0, rows.min(GROUP)) as i:

                def put(j: Value, count: int) -> None:
                    found = self.done.vector((i, j), count)
                    before = self.adds.where(out.vector((row + i, left + j), count), 0.0)
                    out[row + i, left + j] = found + before

                self.in_steps(width, put)

    def in_steps(self, width: Value, move: Callable[[Value, int], None]) -> None:
        """Call ``move(place, lanes)`` to cover a short row."""
        with self.code.loop(0, width - (_STEP - 1), _STEP) as j:
            move(j, _STEP)
        with self.code.loop(width // _STEP * _STEP, width) as j:
            move(j, 0)

    def along_rows(self) -> None:
        code, arrays, panel = self.code, self.arrays, self.panel
        source, room, spans = arrays.source, panel.shape[0] // _SETS, arrays.spans
        with code.pieces(0, self.count, _SETS * code.lanes) as (start, stop):
            with code.loop(start, stop, code.lanes) as node:
                own = (node - start) // code.lanes
                low, spans[own, 0], spans[own, 1] = self.reached(node, code.lanes, room)
                with code.loop(0, code.lanes, step := min(_STEP, code.lanes)) as lane:
                    with code.loop(0, step) as i:
                        arrays.positions[i] = self.position(node + lane + i)
                    point, positions = Variable(low), arrays.positions.vector(0, step)
                    with code.loop(0, spans[own, 1]) as k:
                        panel[own * room + k, lane] = self.weights(point.value - positions)
                        point.value = point.value + 1.0
            with code.loop(0, source.shape[0], GROUP) as row, code.loop(start, stop, code.lanes) as node:
                own = (node - start) // code.lanes
                rows, first = [(row + g).min(source.shape[0] - 1) for g in range(GROUP)], spans[own, 0]
                totals = self.product(spans[own, 1], own * room, lambda g, k: source[rows[g], first + k, 0])
                self.store(totals, row, source.shape[0] - row, node)

    def across_rows(self) -> None:
        code, arrays, panel = self.code, self.arrays, self.panel
        source, weights, spans = arrays.source, arrays.weights, arrays.spans
        with code.pieces(0, self.count, _SETS * GROUP) as (start, stop):
            _, top, height = self.reached(start, _SETS * GROUP, panel.shape[0])
            with code.loop(start, stop, GROUP) as node:
                own = (node - start) // GROUP
                low, spans[own, 0], spans[own, 1] = self.reached(node, GROUP, weights.shape[1] - _STEP)
                with code.loop(0, GROUP) as i:
                    points = Variable(code.real(range(_STEP)).to(np.float64) + low)
                    position = self.position(node + i)
                    with code.loop(0, spans[own, 1], _STEP) as k:
                        weights[node - start + i, k] = self.weights(points.value - position)
                        points.value = points.value + float(_STEP)
            with code.loop(0, source.shape[0]) as plane, code.loop(0, source.shape[2], code.lanes) as left:
                width = source.shape[2] - left

                def copy(j: Value | int, count: int) -> None:
                    # Side by side, the rows stay in the first cache whatever their stride.
                    with code.loop(0, height) as k:
                        panel[k, j] = source.vector((plane, top + k, left + j), count)

                with code.when(width >= code.lanes, likely=True):
                    copy(0, code.lanes)
                with code.when(width < code.lanes):
                    with code.loop(0, height) as k:
                        panel[k, 0] = code.real(0, code.lanes)
                    self.in_steps(width, copy)
                with code.loop(start, stop, GROUP) as node:
                    own, row = (node - start) // GROUP, node - start
                    totals = self.product(
                        spans[own, 1], spans[own, 0] - top, lambda g, k: weights[row + g, k]
                    )
                    self.store(totals, plane * self.count + node, stop - node, left)


def _carry(code: Code, arrays: Any) -> None:
    loops, last = _Loops(code, arrays), arrays.source.shape[2].equals(1)
    with code.when(last):
        loops.along_rows()
    with code.when(last.equals(0)):
        loops.across_rows()


@functools.cache
def _compiled_loop(dtype: np.dtype) -> Any:
    return vector_loop(
        _carry,
        dtype,
        (),
        source=array(dtype, 3),
        **dict.fromkeys(("nodes", "numbers"), array(np.float64, 1)),
        positions=array(np.float64, 1, written=True),
        spans=array(np.int64, 2, written=True),
        **dict.fromkeys(("weights", "panel", "done", "out"), array(dtype, 2, written=True)),
    )


def carry(lattice: np.ndarray, taps: Taps, out: np.ndarray | None = None, *, add: bool = False) -> np.ndarray:
    (outer, length, inner), dtype, count = lattice.shape, lattice.dtype, len(taps.nodes)
    width, out = lanes(dtype), aligned((outer, count, inner), dtype) if out is None else out

    def window(nodes: int) -> int:  # the 3 allows for both ends, and for the rounding of the positions
        return min(math.ceil((min(nodes, count) - 1) * taps.stride + 2 * taps.radius) + 3, length)

    rows = _SETS * window(width) if inner == 1 else window(_SETS * GROUP)
    vectors = aligned((rows + GROUP, width), dtype)
    numbers = taps.origin, taps.step, taps.first, length, taps.radius, taps.rate, *taps.polynomial
    _compiled_loop(dtype)(
        (
            lattice,
            taps.coordinates(),
            np.array([*numbers, add]),
            np.empty(_STEP),
            np.empty((_SETS, 2), np.int64),
            np.empty((_SETS * GROUP, window(GROUP) + _STEP), dtype),
            vectors[:rows],
            vectors[rows:],
            out.reshape(-1, count if inner == 1 else inner),
        )
    )
    return out
