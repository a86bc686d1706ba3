"""The kernel between a *panel* of points, one to a lane, and other points taken one at a time.

A metric of a few features is computed where it is used, from registers. A wider one is *staged*: a
matrix-product loop writes it to a small tile first, for `GROUP` other points at once.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba.core import types
from numba.np.unsafe.ndarray import to_fixed_tuple

from gpukern.backends.numba.functions import OPERATIONS
from gpukern.backends.numba.simd import GROUP, Code, Memory, Value, Variable, aligned, lanes
from gpukern.backends.protocol import WIDE, Program
from gpukern.kernels.formula import Metric

#: Other points per tile: a multiple of GROUP, at which a tile fills most of a 32 kB cache.
CHUNK = 96
#: The most features of one metric that stay in registers.
_IN_REGISTERS = 6
#: Features summed in one run, before the run joins the total. It bounds rounding in very high dimension.
_RUN = 256
#: The side of the squares in which a panel is transposed.
_SQUARE = 8


def _staged(program: Program) -> list[int]:
    widths = [stop - start for start, stop in itertools.pairwise(program.offsets)]
    return [i for i, m in enumerate(program.formula.metrics) if m.function or widths[i] > _IN_REGISTERS]


def _expanded(program: Program) -> list[int]:
    metrics = enumerate(program.formula.metrics)
    return [i for i, m in metrics if m.kind == "squared" and m.width >= WIDE and not program.split]


def is_staged(program: Program) -> bool:
    return bool(_staged(program))


def is_cacheable(program: Program) -> bool:
    """A user's function may read globals, which no cache key can cover."""
    return all(metric.function is None for metric in program.formula.metrics)


def new_tile(program: Program) -> np.ndarray:
    """A plane for each metric, and two for the caller."""
    return aligned((len(program.formula.metrics) + 2, CHUNK, lanes(program.dtype)), program.dtype)


def new_panels(program: Program, count: int) -> np.ndarray:
    """A row for each feature, then one for each metric's squared norms."""
    return aligned(
        (count, program.features + len(program.formula.metrics), lanes(program.dtype)), program.dtype
    )


def new_norms(program: Program, points: np.ndarray) -> np.ndarray:
    return np.empty((len(program.formula.metrics), len(points) if is_staged(program) else 0), program.dtype)


@functools.cache
def _caller(metric: Metric, start: int) -> Callable[..., Any]:
    function, stop = numba.njit(error_model="numpy")(metric.function), start + metric.width
    first, count = min(metric.arguments, default=0), len(metric.arguments)

    def with_parameters(xs: Any, i: int, ys: Any, j: int, parameters: Any) -> Any:
        return function(xs[i, start:stop], ys[j, start:stop], *to_fixed_tuple(parameters[first:], count))

    def without(xs: Any, i: int, ys: Any, j: int, parameters: Any) -> Any:
        return function(xs[i, start:stop], ys[j, start:stop])

    return with_parameters if count else without


class Pairs:
    """``own`` points go in the lanes. ``swapped`` says that they are the kernel's second argument."""

    def __init__(self, code: Code, arrays: Any, program: Program, own: Memory, others: Memory, swapped: bool):
        metrics = program.formula.metrics
        self.code, self.program, self.swapped, self._arrays = code, program, swapped, arrays
        self.own, self.others = own.with_shape(program.features), others.with_shape(program.features)
        self.panels = arrays.panels.with_shape(program.features + len(metrics), code.lanes)
        self.tile = arrays.tile.with_shape(CHUNK, code.lanes)
        self._staged, self._expanded = _staged(program), _expanded(program)
        self._parameters = [arrays.parameters[i] for i in range(program.formula.parameter_count)]
        for index in self._expanded:
            with code.loop(0, others.shape[0]) as j:
                arrays.norms[index, j] = self._squares(index, lambda f, n: others.vector((j, f), n))

    def _point(self, first: Value, lane: Value | int) -> Value:
        """Lanes past the last point repeat it."""
        return (first + lane).min(self.own.shape[0] - 1)

    def transpose(self, panel: Value | int, first: Value) -> None:
        """Put the points from ``first`` on into a panel."""
        code, features = self.code, self.program.features
        side = min(_SQUARE, code.lanes)
        zipped = [i // 2 + i % 2 * side for i in range(side)]
        if features >= side:
            with code.loop(0, code.lanes, side) as lane, code.loop(0, features, side) as f:
                f = f.min(features - side)
                square = [self.own.vector((self._point(first, lane + i), f), side) for i in range(side)]
                for _ in range(side.bit_length() - 1):
                    halves = zip(square[: side // 2], square[side // 2 :], strict=True)
                    square = [
                        a.shuffle(b, [i + h for i in zipped]) for a, b in halves for h in (0, side // 2)
                    ]
                for i, column in enumerate(square):
                    self.panels[panel, f + i, lane] = column
        else:
            with code.loop(0, code.lanes, side) as lane:
                with code.when(first + lane + side <= self.own.shape[0], likely=True):
                    run = self.own.vector((first + lane, 0), side * features)
                    for axis in range(features):
                        self.panels[panel, axis, lane] = run.shuffle(run, range(axis, run.count, features))
                with code.when(self.own.shape[0] < first + lane + side), code.loop(lane, lane + side) as last:
                    for axis in range(features):
                        self.panels[panel, axis, last] = self.own[self._point(first, last), axis]
        for index in self._expanded:
            with code.loop(0, code.lanes) as lane:
                point = self._point(first, lane)
                norm = self._squares(index, lambda f, n: self.own.vector((point, f), n))  # noqa: B023
                self.panels[panel, features + index, lane] = norm

    def use(self, panel: Value | int, first: Value) -> None:
        """Work with a transposed panel from here on."""
        self._panel, self._first, offsets = panel, first, self.program.offsets
        narrow = (i for i in range(len(offsets) - 1) if i not in self._staged)
        self._held: dict[int, Value] = {}
        self._held = {f: self._feature(f) for i in narrow for f in range(offsets[i], offsets[i + 1])}

    def _feature(self, f: Value | int) -> Value:
        if isinstance(f, int) and f in self._held:
            return self._held[f]
        return self.panels.vector((self._panel, f, 0), self.code.lanes)

    def offset(self, index: int, axis: Value | int, j: Value) -> Value:
        """Other point minus own, along one axis of a metric."""
        coarse = axis + self.program.offsets[index]
        offset = self.others[j, coarse] - self._feature(coarse)
        if self.program.is_split(index):
            fine = coarse + self.program.formula.metrics[index].width
            offset = offset + (self.others[j, fine] - self._feature(fine))
        return offset

    def _add_axis(self, index: int, axis: Value | int, j: Value, total: Value | None) -> Value:
        kind = self.program.formula.metrics[index].kind
        if kind == "dot" or index in self._expanded:
            f = axis + self.program.offsets[index]
            a, b = self._feature(f), self.others[j, f]
        else:
            a = b = self.offset(index, axis, j)
            if kind == "l1":
                return a.call("fabs") if total is None else total + a.call("fabs")
        return a * b if total is None else a.fma(b, total)

    def stage(self, start: Value, stop: Value) -> None:
        """Prepare for `render` on these other points, at most `CHUNK` of them."""
        self._start = start
        for index in self._staged:
            if self.program.formula.metrics[index].function is not None:
                self._stage_function(index, start, stop)
                continue
            self._stage_product(index, start, stop)
            if index in self._expanded:
                with self.code.loop(start, stop) as j:
                    self._finish_expansion(index, j)

    def _stage_product(self, index: int, start: Value, stop: Value) -> None:
        code, width = self.code, self.program.formula.metrics[index].width
        with code.loop(start, stop, GROUP) as j:
            group = [(j + g).min(stop - 1) for g in range(GROUP)]
            places = [(index, j - start + g, 0) for g in range(GROUP)]
            for place in places if width > _RUN else ():
                self.tile[place] = code.real(0, code.lanes)
            with code.pieces(0, width, _RUN) as run:
                totals = code.accumulators(GROUP)
                with code.loop(*run) as axis:
                    for total, other in zip(totals, group, strict=True):
                        total.value = self._add_axis(index, axis, other, total.value)
                for total, place in zip(totals, places, strict=True):
                    self.tile[place] = (
                        total.value + self.tile.vector(place, code.lanes) if width > _RUN else total.value
                    )

    def _finish_expansion(self, index: int, j: Value) -> None:
        code, row = self.code, j - self._start
        norms = self._feature(self.program.features + index) + self._arrays.norms[index, j]
        squared = self.tile.vector((index, row, 0), code.lanes).fma(-2.0, norms)
        floor, cap = self.program.closeness
        least = norms * (floor if floor == cap else (norms * (1 / 16)).max(floor).min(cap))
        self.tile[index, row, 0] = squared
        close = squared < least
        with code.when(close.any(), likely=False), code.each_lane(close) as lane:
            point = self._point(self._first, lane)
            self.tile[index, row, lane] = self._squares(
                index, lambda f, n: self.own.vector((point, f), n) - self.others.vector((j, f), n)
            )

    def _squares(self, index: int, read: Callable[[Any, int], Value]) -> Value:
        """The sum of squares of ``read(feature, count)`` over one metric's features."""
        code, (start, stop) = self.code, self.program.offsets[index : index + 2]
        whole = stop - (stop - start) % code.lanes
        total = Variable(code.real(0, code.lanes))
        with code.loop(start, whole, code.lanes) as f:
            part = read(f, code.lanes)
            total.value = part.fma(part, total.value)
        result = total.value.total()
        while whole < stop:
            count = 1 << (stop - whole).bit_length() - 1
            part = read(whole, count)
            result, whole = result + (part * part).total(), whole + count
        return result

    def _stage_function(self, index: int, start: Value, stop: Value) -> None:
        code, parameters = self.code, self._arrays.parameters
        caller = _caller(self.program.formula.metrics[index], self.program.offsets[index])
        signature = self.own.kind.dtype(self.own.kind, types.intp, self.own.kind, types.intp, parameters.kind)
        with code.loop(start, stop) as j, code.loop(0, code.lanes) as lane:
            points = [[self.own.ir, self._point(self._first, lane).ir], [self.others.ir, j.ir]]
            x, y = reversed(points) if self.swapped else points
            value = code.context.compile_internal(code.builder, caller, signature, [*x, *y, parameters.ir])
            self.tile[index, j - start, lane] = Value(code.builder, value)

    def render(self, j: Value, *outputs: Any, **operations: Callable[..., Value]) -> list[Value]:
        """The formula's steps for the panel and other point ``j``. ``operations`` replace the usual ones."""

        def metric(index: int) -> Value:
            if index in self._staged:
                return self.tile.vector((index, j - self._start, 0), self.code.lanes)
            total = self._add_axis(index, 0, j, None)
            for axis in range(1, self.program.formula.metrics[index].width):
                total = self._add_axis(index, axis, j, total)
            return total

        sources: dict[str, Any] = {
            "metric": metric,
            "parameter": self._parameters.__getitem__,
            "constant": self.code.real,
        }
        return self.program.formula.render(outputs, OPERATIONS | operations | sources)
