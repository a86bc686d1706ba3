"""Batch dimensions: which axes of a call's arrays count problems.

Only ``shape``, ``reshape`` and ``swapaxes`` are used, so the arrays may be any library's, and tracked. In the
*standard form* every array has the same number of batch dimensions and then two more: points (M, d), samples
(N, d), weights or values (N, C), a sample weight (N, 1). The result is then (M, C), or for a matrix (M, N).
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, Literal

from gpukern.geometry.grid import Grid
from gpukern.operations.arguments import match_axes, match_rows

Operation = Literal["sum", "smooth", "log_sum", "matrix"]
#: A call's arrays by name: the points or a grid, the samples, and then any numbers for each sample.
Inputs = dict[str, Any]
#: Turns the result for rearranged arrays into the result for those that were given.
Restore = Callable[[Any], Any]


def has_batches(value: Any) -> bool:
    """Whether an array, or nested lists, has over two dimensions."""
    depth = 0
    while isinstance(value, list | tuple) and value:
        depth, value = depth + 1, value[0]
    return depth + (0 if isinstance(value, Grid) else getattr(value, "ndim", 0)) > 2


def core_shape(value: Any) -> tuple[int, int]:
    return (value.size, value.ndim) if isinstance(value, Grid) else tuple(value.shape[-2:])


def _leading(value: Any) -> tuple[int, ...]:
    return () if isinstance(value, Grid) else tuple(value.shape[:-2])


def batch_shape(inputs: Inputs) -> tuple[int, ...]:
    """The batch dimensions, broadcast."""
    shapes = {name: _leading(value) for name, value in inputs.items() if _leading(value)}
    found = [1] * max(map(len, shapes.values()), default=0)
    for shape in shapes.values():
        for axis, size in enumerate(shape, len(found) - len(shape)):
            if size != 1 and found[axis] != 1 and found[axis] != size:
                listed = ", ".join(f"{name} has {shape}" for name, shape in shapes.items())
                raise ValueError(f"mismatched shapes: the batch dimensions do not broadcast: {listed}")
            found[axis] = found[axis] if size == 1 else size
    return tuple(found)


def result_shape(operation: Operation, inputs: Inputs) -> tuple[int, ...]:
    """For inputs in the standard form."""
    (rows, _), (count, _), *others = map(core_shape, inputs.values())
    return (*batch_shape(inputs), rows, count if operation == "matrix" else others[0][1] if others else 1)


def _is_vector(name: str, array: Any, samples: Any, batched: bool) -> bool:
    """Whether numbers for each sample are (..., N) and not (..., N, C). The samples' rank settles a doubt."""
    count = samples.shape[-2]
    if array.ndim == 1 or name == "sample_weight":
        return True
    if array.ndim == samples.ndim - 1:
        return array.shape[-1] == count or array.shape[-2] != count
    return batched and array.shape[-2] != count and array.shape[-1] == count


def standard(operation: Operation, inputs: Inputs) -> tuple[Inputs, Restore]:
    """Inputs as a user gives them, in the standard form. It refuses shapes that do not fit together."""
    (rows, samples, *others), given = inputs, inputs
    inputs, grid = dict(given), given[rows] if isinstance(given[rows], Grid) else None
    for name, array in given.items():
        if isinstance(array, Grid) and (name != rows or operation == "matrix"):
            raise TypeError(f"{name} must be an array here, not a Grid: pass its points()")
        if array is not grid and array.ndim == 0:
            raise ValueError(f"{name} must be an array of one dimension at least, not one number")
        if array is not grid and array.ndim == 1 and name not in others:
            inputs[name] = array.reshape(array.shape[0], 1)
    count, dim = core_shape(inputs[samples])
    match_axes("the grid" if grid else rows, core_shape(inputs[rows])[1], samples, dim)
    if count == 0 and operation != "matrix":
        raise ValueError(f"{samples} is empty: there must be at least one sample")
    batched, trailing = bool(_leading(inputs[rows]) or _leading(inputs[samples])), operation == "matrix"
    for name in others:
        if (
            name == "sample_weight"
            and given[name].ndim > 1
            and not batched
            and given[name].shape[-1] != count
        ):
            raise ValueError(f"sample_weight must have shape (samples,), not {tuple(given[name].shape)}")
        if _is_vector(name, given[name], inputs[samples], batched):
            inputs[name] = given[name].reshape(*given[name].shape, 1)
        else:
            trailing = True
        match_rows(name, inputs[name].shape[-2], count)
    for name, array in inputs.items():
        if core_shape(array)[1] == 0:
            raise ValueError(f"{name} has no columns: its shape is {tuple(array.shape)}")

    batch, (size, _) = batch_shape(inputs), core_shape(inputs[rows])
    shape = (*batch, *(grid.shape if grid else [size]), *result_shape(operation, inputs)[-1:] * trailing)
    # Each column of a log-sum has a scale of its own, and so is a problem of its own.
    apart = operation == "log_sum" and trailing
    for name, array in inputs.items():
        if array is not grid:
            leading, core = (1,) * (len(batch) + 2 - array.ndim) + _leading(array), core_shape(array)
            if apart and name in others:
                array, leading, core = array.swapaxes(-1, -2), (*leading, core[1]), (count, 1)
            elif apart:
                leading = (*leading, 1)
            inputs[name] = array.reshape(*leading, *core)
    return inputs, lambda out: (out.swapaxes(-1, -3) if apart else out).reshape(shape)


def _is_shared(value: Any) -> bool:
    return math.prod(_leading(value)) == 1


def folded(operation: Operation, inputs: Inputs) -> tuple[Inputs, Restore]:
    """Standard inputs as one problem, if only the points differ between problems, or only the columns."""
    (rows, _, *others), shape = inputs, result_shape(operation, inputs)
    count, ones = math.prod(shape[:-2]), (1,) * (len(shape) - 2)
    varying = [name for name, value in inputs.items() if not _is_shared(value)]
    if varying == [rows]:
        size, dim = core_shape(inputs[rows])
        return inputs | {rows: inputs[rows].reshape(*ones, count * size, dim)}, lambda out: out.reshape(shape)
    if operation in ("sum", "smooth") and varying == others[:1] and count:
        (size, width), rest = core_shape(inputs[others[0]]), shape[-2]
        columns = inputs[others[0]].reshape(count, size, width).swapaxes(0, 1)
        return (
            inputs | {others[0]: columns.reshape(*ones, size, count * width)},
            lambda out: out.reshape(rest, count, width).swapaxes(0, 1).reshape(shape),
        )
    return inputs, lambda out: out
