"""A tile of the matrix. A lane owns a column, so rows are stored a vector at a time."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from gpukern.backends.numba import pairs
from gpukern.backends.numba.simd import Code, array, vector_loop
from gpukern.backends.protocol import Program

#: Bytes of panels held at once. With few features that is many panels, and rows are written in long runs.
_STRIP_BYTES = 16 << 10
#: Rows written side by side when nothing is staged: enough to hide the panel's load, few enough to stream.
_ROWS = 4


def _strip(program: Program) -> int:
    return max(_STRIP_BYTES // pairs.new_panels(program, 1).nbytes, 1)


def _fill(code: Code, arrays: Any, program: Program) -> None:
    kernel = pairs.Pairs(code, arrays, program, arrays.samples, arrays.rows, swapped=True)
    out, spare = arrays.out, len(program.formula.metrics)
    with code.pieces(0, out.shape[1], _strip(program) * code.lanes) as (left, right):
        with code.loop(left, right, code.lanes) as first:
            kernel.transpose((first - left) // code.lanes, first)
        with (
            code.pieces(0, out.shape[0], pairs.CHUNK if pairs.is_staged(program) else _ROWS) as rows,
            code.loop(left, right, code.lanes) as first,
        ):
            kernel.use((first - left) // code.lanes, first)
            kernel.stage(*rows)
            with code.loop(*rows) as i:
                (value,) = kernel.render(i, program.formula.value)
                with code.when(first + code.lanes <= right, likely=True):
                    out[i, first] = value
                with code.when(right < first + code.lanes, likely=False):
                    kernel.tile[spare, 0, 0] = value
                    with code.loop(first, right) as j:
                        out[i, j] = kernel.tile[spare, 0, j - first]


@functools.cache
def _compiled_loop(program: Program) -> tuple[Any, int]:
    dtype = program.dtype
    loop = vector_loop(
        _fill,
        dtype,
        (program,),
        cache=pairs.is_cacheable(program),
        parameters=array(dtype, 1),
        **dict.fromkeys(("rows", "samples"), array(dtype, 2)),
        **dict.fromkeys(("panels", "tile"), array(dtype, 3, written=True)),
        norms=array(dtype, 2, written=True),
        out=array(dtype, 2, written=True, strided=True),
    )
    return loop, _strip(program)


def fill(
    program: Program, parameters: np.ndarray, rows: np.ndarray, samples: np.ndarray, out: np.ndarray
) -> None:
    loop, strip = _compiled_loop(program)
    scratch = pairs.new_panels(program, strip), pairs.new_tile(program), pairs.new_norms(program, rows)
    loop((parameters, rows, samples, *scratch, out))
