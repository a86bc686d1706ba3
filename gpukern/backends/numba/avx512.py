"""What AVX-512 does in fewer instructions than LLVM's portable operations can say."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator

import numpy as np
from llvmlite import ir
from numba.core import cgutils

from gpukern.backends.numba.simd import Code, Value, registers

_INT, _LANES = ir.IntType(32), 16
_FLOATS, _INTS = ir.VectorType(ir.FloatType(), _LANES), ir.VectorType(_INT, _LANES)
_ALL_LANES, _USUAL_ROUNDING, _DOWNWARD, _FLUSH_TO_ZERO = ir.IntType(_LANES)(-1), 4, 9, 1 << 15
#: The table has 2 ** (i / 32), and fills two registers.
_BITS = 5
_TABLE = np.exp2(np.arange(1 << _BITS) / (1 << _BITS)).astype(np.float32).reshape(2, _LANES).tolist()
#: 1 + f (a + b f) is 2 ** f at 0 and at two more points, and within 1e-7 of it up to the table's step.
_NODES = np.array([0.38, 0.92]) / (1 << _BITS)
_B, _A = np.linalg.solve(np.vander(_NODES), np.expm1(math.log(2) * _NODES) / _NODES).tolist()


def serves(dtype: np.dtype) -> bool:
    return dtype == np.float32 and registers()[0] == 64


def _call(builder: ir.IRBuilder, name: str, *arguments: ir.Value, result: ir.Type = _FLOATS) -> Value:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.x86.{name}")
    return Value(builder, builder.call(function, arguments))


def decay(x: Value) -> Value:
    """2 ** -x, in 7 instructions where the portable one takes 11. It is for use within `flushing`."""
    if x.count > _LANES:
        half = x.count // 2
        low, high = (decay(x.shuffle(x, range(start, start + half))) for start in (0, half))
        return low.shuffle(high, range(x.count))
    builder = x.builder
    y, masked = builder.fneg(x.ir, flags=("nsz",)), (x.ir, _ALL_LANES, _INT(_USUAL_ROUNDING))
    # Beside so large a number, y keeps only the first bits of its fraction, as the lowest of the sum.
    place = _call(
        builder, "avx512.add.ps.512", y, _FLOATS([1.5 * 2 ** (23 - _BITS)] * _LANES), _INT(_DOWNWARD)
    )
    indices = builder.bitcast(place.ir, _INTS)
    step = _call(builder, "avx512.vpermi2var.ps.512", _FLOATS(_TABLE[0]), indices, _FLOATS(_TABLE[1]))
    rest = _call(builder, "avx512.mask.reduce.ps.512", y, _INT(_BITS << 4 | _DOWNWARD), *masked)
    power = step * rest.fma(_B, _A).fma(rest, 1.0)
    return _call(builder, "avx512.mask.scalef.ps.512", power.ir, y, *masked)  # times 2 ** floor(y)


@contextlib.contextmanager
def flushing(code: Code) -> Iterator[None]:
    """Within this, results below the normal numbers are zero, as on a GPU. They are slow on many CPUs."""
    builder, slot = code.builder, cgutils.alloca_once(code.builder, _INT)

    def move(name: str) -> None:
        _call(builder, f"sse.{name}", builder.bitcast(slot, cgutils.voidptr_t), result=ir.VoidType())

    move("stmxcsr")
    before = builder.load(slot)
    builder.store(builder.or_(before, _INT(_FLUSH_TO_ZERO)), slot)
    move("ldmxcsr")
    yield
    builder.store(before, slot)
    move("ldmxcsr")
