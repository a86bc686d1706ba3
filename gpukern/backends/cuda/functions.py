"""Formulas with a user's function in them, fused and tiled by Numba CUDA. No other module imports it.

The two kernels take the arguments of fill.cu and reduce.cu, with arrays for pointers and sizes. A thread
keeps one point of its own, and its block passes the others through shared memory.
"""

from __future__ import annotations

import functools
import inspect
import math
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba import cuda
from numba.core.errors import NumbaError
from numba.cuda.core.errors import UnsupportedBytecodeError

from gpukern.backends import BackendUnavailable
from gpukern.backends.cuda.launcher import Launcher
from gpukern.backends.protocol import BLOCK, Array, Program

#: Columns that a thread sums at once. A function is dear, so many share each value of it.
COLUMNS = 8
#: What a function is taken to cost for each feature, in float64 instructions: a Python float is a double.
INSTRUCTIONS = 200
#: Points with more features than this stay in global memory.
_NARROW = 32

_OPERATIONS = {
    "constant": "real({!r})",
    "parameter": "parameters[{}]",
    "add": "{} + {}",
    "sub": "{} - {}",
    "mul": "{} * {}",
    "div": "{} / {}",
    "min": "min({}, {})",
    "max": "max({}, {})",
    "sqrt": "math.sqrt({})",
    "decay": "math.exp2(-{})",
    "tanh": "math.tanh({})",
}


class CannotCompile(BackendUnavailable, TypeError):
    """A user's function holds something that Numba CUDA does not know."""


def compile_alone(function: Callable[..., float], capability: tuple[int, int]) -> None:
    """Raise whatever compiling a user's function for such a card would."""
    parameters = ", float64" * (len(inspect.signature(function).parameters) - 2)
    cuda.compile_ptx(function, f"(float64[::1], float64[::1]{parameters})", device=True, cc=capability)


def _jit(function: Callable[..., Any], signature: str | None = None) -> Any:
    """A kernel, compiled now, or without a signature a device function."""
    return cuda.jit(function, device=True) if signature is None else cuda.jit(signature)(function)


def _launch(kernel: Any, blocks: int, threads: int, stream: Any, arguments: list[Any]) -> None:
    """Numba works in the context that CuPy made current. One stream orders all, so nothing need wait."""
    given = [a if isinstance(a, np.generic) else cuda.as_cuda_array(a, sync=False) for a in arguments]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Grid size")  # that a small job does not fill the card
        kernel[blocks, threads, cuda.external_stream(stream.ptr) if stream.ptr else 0](*given)


def _metric_lines(program: Program, index: int) -> list[str]:
    metric, first = program.formula.metrics[index], program.offsets[index]
    last, name = first + metric.width, f"metric{index}"
    if metric.function is not None:
        arguments = "".join(f", parameters[{slot}]" for slot in metric.arguments)
        return [f"{name} = real(function{index}(x[{first}:{last}], y[{first}:{last}]{arguments}))"]
    offset = "(y[a] - x[a])"
    if program.is_split(index):
        offset = f"({offset} + (y[a + {metric.width}] - x[a + {metric.width}]))"
    term = {"squared": f"{offset} * {offset}", "l1": f"abs{offset}", "dot": "x[a] * y[a]"}[metric.kind]
    start = "real(0)" if metric.width <= _NARROW else "0.0"  # a long sum needs a double
    return [f"{name} = {start}", f"for a in range({first}, {last}): {name} += {term}"]


def _weigh(program: Program) -> Any:
    """The formula as a device function of two packed points and the parameters."""
    formula, lines = program.formula, []
    names: dict[str, Any] = {"math": math, "real": program.dtype.type, "__name__": __name__}
    for index, metric in enumerate(formula.metrics):
        lines += _metric_lines(program, index)
        if metric.function is not None:
            names[f"function{index}"] = _jit(metric.function)

    def writer(expression: str) -> Callable[..., str]:
        def write(*arguments: Any) -> str:
            lines.append(f"t{len(lines)} = {expression.format(*arguments)}")
            return f"t{len(lines) - 1}"

        return write

    writers = {name: writer(text) for name, text in (_OPERATIONS | {"metric": "real(metric{})"}).items()}
    (value,) = formula.render([formula.value], writers)
    exec("\n    ".join(["def weigh(x, y, parameters):", *lines, f"return {value}"]), names)
    return _jit(names["weigh"])


class DeviceSource(NamedTuple):
    function: Callable[..., None]
    signature: str


def _signature(program: Program, arguments: str) -> str:
    return f"void(int64, {arguments.replace('real', program.dtype.name)})"


def fill_source(program: Program) -> DeviceSource:
    weigh, real, narrow = _weigh(program), program.dtype.type, program.features <= _NARROW
    kept = program.features if narrow else 1

    def fill(first_block: int, parameters: Array, rows: Array, samples: Array, out: Array) -> None:
        staged = cuda.shared.array((BLOCK, kept), real)
        own = cuda.local.array(kept, real)
        thread, block = cuda.threadIdx.x, first_block + cuda.blockIdx.x
        across = (len(samples) + BLOCK - 1) // BLOCK
        first_row, column = block // across * BLOCK, block % across * BLOCK + thread
        count = min(BLOCK, len(rows) - first_row)
        for f in range(kept):
            staged[thread, f] = rows[first_row + min(thread, count - 1), f]
            own[f] = samples[min(column, len(samples) - 1), f]
        cuda.syncthreads()
        if column < len(samples):  # a warp's stores are consecutive
            for i in range(count):
                if narrow:
                    out[first_row + i, column] = weigh(staged[i], own, parameters)
                else:
                    out[first_row + i, column] = weigh(rows[first_row + i], samples[column], parameters)

    return DeviceSource(fill, _signature(program, "real[::1], real[:, ::1], real[:, ::1], real[:, :]"))


def reduce_source(program: Program) -> DeviceSource:
    weigh, real, narrow = _weigh(program), program.dtype.type, program.features <= _NARROW
    kept = program.features if narrow else 1

    def reduce(
        first_block: int,
        parameters: Array,
        rows: Array,
        samples: Array,
        values: Array,
        labelled: int,
        row_labels: Array,
        sample_labels: Array,
        offsets: Array,
        before: Array,
        starts: Array,
        out: Array,
    ) -> None:
        staged = cuda.shared.array((BLOCK, kept), real)
        staged_values = cuda.shared.array((BLOCK, COLUMNS), real)
        staged_samples = cuda.shared.array(BLOCK, np.int64)
        own = cuda.local.array(kept, real)
        parts = cuda.local.array(COLUMNS, real)
        totals = cuda.local.array(COLUMNS, np.float64)

        thread, block, columns = cuda.threadIdx.x, first_block + cuda.blockIdx.x, values.shape[1]
        row_blocks, chunks = (len(rows) + BLOCK - 1) // BLOCK, (columns + COLUMNS - 1) // COLUMNS
        row_block, share = block % row_blocks, block // row_blocks // chunks
        row, first_column = row_block * BLOCK + thread, block // row_blocks % chunks * COLUMNS
        wanted = min(COLUMNS, columns - first_column)
        with_runs, run, begin, end = len(offsets) > 1, 0, 0, len(samples)
        if with_runs:
            run = offsets[row_block]
            begin, end = before[run], before[offsets[row_block + 1]]
        length = (end - begin + len(out) - 1) // len(out)
        begin += share * length
        end = min(begin + length, end)
        for f in range(kept):
            own[f] = rows[min(row, len(rows) - 1), f]
        for c in range(COLUMNS):
            totals[c] = 0

        for position in range(begin, end, BLOCK):
            count = min(BLOCK, end - position)
            if thread < count:
                sample = position + thread
                if with_runs:
                    while before[run + 1] <= sample:
                        run += 1
                    sample += starts[run] - before[run]
                staged_samples[thread] = sample
                for f in range(kept):
                    staged[thread, f] = samples[sample, f]
                for c in range(wanted):
                    staged_values[thread, c] = values[sample, first_column + c]
            cuda.syncthreads()
            if row < len(rows):
                for c in range(COLUMNS):
                    parts[c] = 0
                for j in range(count):
                    if labelled and row_labels[row] == sample_labels[staged_samples[j]]:
                        continue
                    if narrow:
                        weight = weigh(own, staged[j], parameters)
                    else:
                        weight = weigh(rows[row], samples[staged_samples[j]], parameters)
                    for c in range(COLUMNS):  # a fixed count keeps the sums in registers
                        if c < wanted:
                            parts[c] += weight * staged_values[j, c]
                for c in range(COLUMNS):
                    totals[c] += parts[c]
            cuda.syncthreads()

        for c in range(COLUMNS):
            if c < wanted and row < len(rows):
                out[share, first_column + c, row] = totals[c]

    floats = "real[::1], real[:, ::1], real[:, ::1], real[:, ::1]"
    integers = "int32, int32[::1], int32[::1], int64[::1], int64[::1], int64[::1]"
    return DeviceSource(reduce, _signature(program, f"{floats}, {integers}, real[:, :, ::1]"))


@functools.lru_cache(64)
def _compiled(write: Callable[[Program], DeviceSource], program: Program, device: Any) -> Any:
    """Compiled code is for one device's architecture."""
    try:
        return _jit(*write(program))
    except (NumbaError, UnsupportedBytecodeError) as error:
        names = ", ".join(m.function.__name__ for m in program.formula.metrics if m.function is not None)
        raise CannotCompile(f"Numba CUDA cannot compile the custom kernel {names}: {error}") from None


def run(
    launcher: Launcher,
    write: Callable[[Program], DeviceSource],
    program: Program,
    blocks: int,
    block_seconds: float,
    *arguments: Any,
) -> None:
    kernel = _compiled(write, program, launcher.device)

    def launch(first: int, count: int) -> None:
        _launch(kernel, count, BLOCK, launcher.stream, [np.int64(first), *arguments])

    launcher.slices(launch, blocks, block_seconds)
