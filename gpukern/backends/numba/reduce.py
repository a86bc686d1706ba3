"""The fused reduction. A lane owns a row, so no sum ever crosses lanes."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpukern.backends.numba import avx512, pairs
from gpukern.backends.numba.functions import decay
from gpukern.backends.numba.simd import (
    GROUP,
    Code,
    Value,
    Variable,
    aligned,
    array,
    lanes,
    registers,
    vector_loop,
)
from gpukern.backends.protocol import BLOCK, Partial, Program, moment_count, no_shift
from gpukern.backends.tree import Runs

#: Terms summed in the working type before they join a float64 total, where no tile sets the number.
_TERMS = 256
#: The most sums whose accumulators fit in registers beside the kernel's own values.
_FUSED_SUMS = 4
#: The most features and sums for which a whole float32 panel was quicker than half of one, with AVX-512.
_HELD_VECTORS = 7


class _Variant(NamedTuple):
    program: Program
    columns: int
    shifted: bool
    moments: bool
    labelled: bool

    @property
    def uses_avx512(self) -> bool:
        """A user's function keeps its subnormal numbers."""
        return avx512.serves(self.program.dtype) and pairs.is_cacheable(self.program)

    @property
    def sums(self) -> int:
        return (
            moment_count(self.program.formula.metrics[0].width, self.columns)
            if self.moments
            else self.columns
        )


class _Panel:
    """Writes the sums of one panel of rows."""

    def __init__(self, code: Code, arrays: Any, variant: _Variant, kernel: pairs.Pairs, first: Value) -> None:
        self.code, self.arrays, self.variant, self.kernel = code, arrays, variant, kernel
        self.weights, self.factors = (len(variant.program.formula.metrics) + i for i in (0, 1))  # tile planes
        self.decay = avx512.decay if variant.uses_avx512 else decay
        self.render = functools.partial(kernel.render, decay=self.decay)
        self.shift = Variable(code.real(no_shift(code.dtype), code.lanes))
        self.labels = arrays.row_labels.vector(first, code.lanes) if variant.labelled else None
        with code.loop(0, variant.sums) as s:
            arrays.totals[s, 0] = code.real(0, code.lanes).to(np.float64)

    def _unless_left_out(self, j: Value, value: Value, otherwise: float) -> Value:
        if self.labels is None:
            return value
        return self.labels.equals(self.arrays.sample_labels[j]).where(value.like(otherwise), value)

    def _stored(self, plane: int, row: Value) -> Value:
        return self.kernel.tile.vector((plane, row, 0), self.code.lanes)

    def add(self, start: Value, stop: Value) -> None:
        code, variant, kernel = self.code, self.variant, self.kernel
        kernel.stage(start, stop)
        plain = (
            self._shifted(start, stop)
            if variant.shifted
            else lambda j: self.render(j, variant.program.formula.value)[0]
        )

        def weight(j: Value) -> Value:
            return self._unless_left_out(j, plain(j), 0.0)

        if variant.sums <= _FUSED_SUMS:
            self._contract(start, stop, weight)
            return
        with code.loop(start, stop) as j:
            kernel.tile[self.weights, j - start, 0] = weight(j)
        self._contract(start, stop, lambda j: self._stored(self.weights, j - start))

    def _shifted(self, start: Value, stop: Value) -> Callable[[Value], Value]:
        """Lower the shift to the least depth among these samples, and return their weights under it."""
        code, tile, formula = self.code, self.kernel.tile, self.variant.program.formula
        before = self.shift.value
        with code.loop(start, stop) as j:
            depth, factor = self.render(j, formula.depth, formula.factor)
            depth = self._unless_left_out(j, depth, no_shift(code.dtype))
            tile[self.weights, j - start, 0] = depth
            if factor.count:
                tile[self.factors, j - start, 0] = factor
            self.shift.value = self.shift.value.min(depth)
        shift = self.shift.value
        with code.when((shift < before).any()):
            shrink = decay(before - shift).to(np.float64)
            with code.loop(0, self.variant.sums) as s:
                self.arrays.totals[s, 0] = self.arrays.totals.vector((s, 0), code.lanes) * shrink

        def weight(j: Value) -> Value:
            scale = (
                self._stored(self.factors, j - start) if factor.count else self.render(j, formula.factor)[0]
            )
            return self.decay(self._stored(self.weights, j - start) - shift) * scale

        return weight

    def _contract(self, start: Value, stop: Value, weight: Callable[[Value], Value]) -> None:
        code, columns = self.code, self.variant.columns

        def group(first: Value | int, terms: list[tuple[tuple[int, ...], Any]]) -> None:
            """Each term is the axes whose offsets multiply the weight, and a column."""
            totals = code.accumulators(len(terms))
            with code.loop(start, stop) as j:
                k = weight(j)
                for total, (axes, column) in zip(totals, terms, strict=True):
                    moment = functools.reduce(lambda m, axis: m * self.kernel.offset(0, axis, j), axes, k)
                    total.value = moment.fma(self.arrays.values[j, column], total.value)
            for s, total in enumerate(totals):
                self.arrays.totals.add((first + s, 0), total.value.to(np.float64))

        looped = columns // GROUP * GROUP
        if looped:
            with code.loop(0, looped, GROUP) as column:
                group(column, [((), column + g) for g in range(GROUP)])
        terms: list[tuple[tuple[int, ...], Any]] = [((), column) for column in range(looped, columns)]
        if self.variant.moments:
            axes = range(self.variant.program.formula.metrics[0].width)
            terms += [((axis,), column) for axis in axes for column in range(columns)]
            terms += [(pair, 0) for pair in itertools.combinations_with_replacement(axes, 2)]
        for first in range(0, len(terms), GROUP):
            group(looped + first, terms[first : first + GROUP])


def _reduce(code: Code, arrays: Any, variant: _Variant) -> None:
    tiled = variant.shifted or variant.sums > _FUSED_SUMS or pairs.is_staged(variant.program)
    fits = variant.uses_avx512 and variant.program.features + variant.sums <= _HELD_VECTORS
    if not tiled and registers()[0] == 64 and not fits:
        code.lanes //= 2  # a whole panel spills registers here, which costs float64 a tenth of its speed
    kernel = pairs.Pairs(code, arrays, variant.program, arrays.rows, arrays.samples, swapped=False)
    arrays.values.with_shape(variant.columns)
    arrays.totals.with_shape(code.lanes)
    with (
        avx512.flushing(code) if variant.uses_avx512 else contextlib.nullcontext(),
        code.loop(0, arrays.rows.shape[0], code.lanes) as first,
    ):
        kernel.transpose(0, first)
        kernel.use(0, first)
        panel = _Panel(code, arrays, variant, kernel, first)
        block = (first // BLOCK).min(arrays.offsets.shape[0] - 2)  # a single list of runs serves every block
        with (
            code.loop(arrays.offsets[block], arrays.offsets[block + 1]) as run,
            code.pieces(arrays.starts[run], arrays.stops[run], pairs.CHUNK if tiled else _TERMS) as chunk,
        ):
            panel.add(*chunk)
        with code.loop(0, variant.sums) as s:
            arrays.sums[s, first] = arrays.totals.vector((s, 0), code.lanes).to(code.dtype)
        if variant.shifted:
            arrays.sums[variant.sums, first] = panel.shift.value


@functools.cache
def compiled_loop(variant: _Variant) -> Any:
    dtype = variant.program.dtype
    return vector_loop(
        _reduce,
        dtype,
        (variant,),
        cache=pairs.is_cacheable(variant.program),
        parameters=array(dtype, 1),
        **dict.fromkeys(("rows", "samples", "values"), array(dtype, 2)),
        **dict.fromkeys(("row_labels", "sample_labels"), array(np.int32, 1)),
        **dict.fromkeys(Runs._fields, array(np.int64, 1)),
        **dict.fromkeys(("panels", "tile"), array(dtype, 3, written=True)),
        **dict.fromkeys(("norms", "sums"), array(dtype, 2, written=True)),
        totals=array(np.float64, 2, written=True),
    )


def reduce(
    program: Program,
    parameters: np.ndarray,
    rows: np.ndarray,
    samples: np.ndarray,
    values: np.ndarray,
    *,
    shifted: bool = False,
    moments: bool = False,
    labels: tuple[np.ndarray, np.ndarray] | None = None,
    runs: Runs | None = None,
    line: int = 0,
) -> Partial:
    variant = _Variant(program, values.shape[1], shifted, moments, labels is not None)
    count, padded = len(rows), len(rows) + -len(rows) % BLOCK
    sums = aligned((variant.sums + shifted, padded), program.dtype)
    unlabelled = np.empty(0, np.int32)
    compiled_loop(variant)(
        (
            parameters,
            rows,
            samples,
            values,
            *(
                (unlabelled,) * 2
                if labels is None
                else (np.resize(labels[0], padded), np.ascontiguousarray(labels[1]))
            ),
            *(runs or Runs(np.arange(2), np.zeros(1, np.int64), np.full(1, len(samples)))),
            pairs.new_panels(program, 1),
            pairs.new_tile(program),
            pairs.new_norms(program, samples),
            sums,
            aligned((variant.sums, lanes(program.dtype)), np.float64),
        )
    )
    return Partial(sums[: variant.sums, :count], sums[-1, :count] if shifted else None)
