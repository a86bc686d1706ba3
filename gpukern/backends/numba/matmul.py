"""A matrix product on the calling thread. BLAS would start threads of its own inside each of ours."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from gpukern.backends.numba.simd import GROUP, Code, aligned, array, lanes, vector_loop

#: Rows of b copied side by side, so that they stay in the first cache whatever b's stride.
_DEPTH = 96


def _matmul(code: Code, arrays: Any) -> None:
    a, b, out, panel = arrays.a, arrays.b, arrays.out, arrays.panel.with_shape(code.lanes)
    with (
        code.pieces(0, b.shape[1], code.lanes) as (left, right),
        code.pieces(0, b.shape[0], _DEPTH) as (top, bottom),
    ):
        with code.loop(top, bottom) as k:
            with code.when((right - left).equals(code.lanes), likely=True):
                panel[k - top, 0] = b.vector((k, left), code.lanes)
            with code.when(right - left < code.lanes, likely=False):
                panel[k - top, 0] = code.real(0, code.lanes)
                with code.loop(left, right) as j:
                    panel[k - top, j - left] = b[k, j]
        with code.loop(0, a.shape[0], GROUP) as i:
            rows = [(i + g).min(a.shape[0] - 1) for g in range(GROUP)]
            totals = code.accumulators(GROUP)
            with code.loop(top, bottom) as k:
                vector = panel.vector((k - top, 0), code.lanes)
                for total, row in zip(totals, rows, strict=True):
                    total.value = vector.fma(a[row, k], total.value)
            with code.when(code.index(0) < top):
                for g, total in enumerate(totals):
                    total.value = total.value + out.vector((i + g, left), code.lanes)
            for g, total in enumerate(totals):
                out[i + g, left] = total.value


@functools.cache
def _compiled_loop(dtype: np.dtype) -> Any:
    given, written = array(dtype, 2, strided=True), array(dtype, 2, written=True)
    return vector_loop(_matmul, dtype, (), a=given, b=given, panel=written, out=written)


def matmul(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    width, (rows, columns) = lanes(a.dtype), (len(a), b.shape[1])
    # An odd number of vectors to a row keeps successive rows out of each other's cache sets.
    out = aligned((rows + -rows % GROUP, (-(-columns // width) | 1) * width), a.dtype)
    _compiled_loop(a.dtype)((a, b, aligned((_DEPTH, width), a.dtype), out))
    return out[:rows, :columns]
