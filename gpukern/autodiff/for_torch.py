"""The operations in PyTorch: a `torch.autograd.Function` around two custom operators.

An operator's arguments are tensors and numbers, so it finds the rest of its call by a number.
"""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gpukern.autodiff.traced import FIRST_ORDER_ONLY, TracedCall, traced
from gpukern.geometry.spaces import Periodic, Sphere
from gpukern.kernels.base import Kernel
from gpukern.kernels.catalogue import STORED
from gpukern.kernels.internal import SquaredDistance
from gpukern.operations.shapes import Inputs
from gpukern.operations.stacks import Request

_CALLS: weakref.WeakValueDictionary[int, TracedCall] = weakref.WeakValueDictionary()
_NUMBERS = itertools.count()
#: The calls that compiled graphs name, which last as long as the process.
_COMPILED: list[TracedCall] = []
_TYPES = {np.dtype(np.float32): torch.float32, np.dtype(np.float64): torch.float64}
_CLASSES: dict[str, Any] = {**STORED, **{c.__name__: c for c in (SquaredDistance, Sphere, Periodic)}}
#: The operators wait for the card and copy from it, which no CUDA graph can hold. Older PyTorch has no tags.
_TAGS: dict[str, Any] = (
    {"tags": (torch.Tag.cudagraph_unsafe,)} if hasattr(torch.Tag, "cudagraph_unsafe") else {}
)


def _plain(tensor: Tensor) -> Any:
    return tensor.detach() if tensor.is_cuda else tensor.numpy(force=True)


def _device(arrays: Sequence[Tensor]) -> torch.device:
    return next((array.device for array in arrays if not array.is_cpu), arrays[0].device)


def _tensor(found: Any, arrays: Sequence[Tensor]) -> Tensor:
    return torch.as_tensor(found, device=_device(arrays)).contiguous()


@torch.library.custom_op("gpukern::forward", mutates_args=(), **_TAGS)
def _forward(number: int, arrays: list[Tensor]) -> Tensor:
    return _tensor(_CALLS[number].forward([_plain(array) for array in arrays]), arrays)


@torch.library.custom_op("gpukern::backward", mutates_args=(), **_TAGS)
def _backward(number: int, arrays: list[Tensor], wanted: list[bool]) -> list[Tensor]:
    """The gradient by the result is the last of ``arrays``."""
    *plain, cotangent = map(_plain, arrays)
    return [_tensor(found, arrays) for found in _CALLS[number].backward(plain, cotangent, wanted)]


def _empty(number: int, shape: tuple[int, ...], arrays: Sequence[Tensor]) -> Tensor:
    return arrays[0].new_empty(shape, dtype=_TYPES[_CALLS[number].dtype], device=_device(arrays))


@_forward.register_fake
def _(number: int, arrays: list[Tensor]) -> Tensor:
    return _empty(number, _CALLS[number].result_shape(arrays), arrays)


@_backward.register_fake
def _(number: int, arrays: list[Tensor], wanted: list[bool]) -> list[Tensor]:
    return [
        _empty(number, shape, arrays)
        for shape in _CALLS[number].gradient_shapes(arrays[:-1], arrays[-1], wanted)
    ]


def _mapped(operator: Any) -> Callable[..., Any]:
    def rule(_: Any, axes: Any, number: int, arrays: list[Tensor], *others: Any) -> tuple[Any, Any]:
        pairs = zip(arrays, axes[1], strict=True)
        found = operator(
            number, [a[None] if axis is None else a.movedim(axis, 0) for a, axis in pairs], *others
        )
        return found, [0] * len(found) if others else 0

    return rule


_forward.register_vmap(_mapped(_forward))
_backward.register_vmap(_mapped(_backward))


class _FirstOrder(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        pass

    @staticmethod
    def backward(ctx: Any, *cotangents: Any) -> Any:
        raise NotImplementedError(FIRST_ORDER_ONLY)

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        raise NotImplementedError(FIRST_ORDER_ONLY)


class _Gradients(_FirstOrder):
    @staticmethod
    def forward(number: int, wanted: str, *arrays: Tensor) -> tuple[Tensor, ...]:
        return tuple(_backward(number, list(arrays), [wish == "1" for wish in wanted]))


class _Operation(_FirstOrder):
    @staticmethod
    def forward(number: int, *arrays: Tensor) -> Tensor:
        return _forward(number, list(arrays))

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Tensor) -> None:
        ctx.number, *arrays = inputs
        ctx.call = _CALLS[ctx.number]
        ctx.save_for_backward(*arrays, output.isnan() if ctx.call.request.operation == "smooth" else None)

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor | None, ...]:
        (*arrays, blank), wanted = ctx.saved_tensors, ctx.needs_input_grad[1:]
        ctx.call.require_differentiable(wanted)
        cotangent = cotangent if blank is None else torch.where(blank, 0, cotangent)
        found = iter(_Gradients.apply(ctx.number, "".join("01"[wish] for wish in wanted), *arrays, cotangent))
        pairs = zip(arrays, wanted, strict=True)
        return None, *(
            next(found).sum_to_size(array.shape).to(array) if wish else None for array, wish in pairs
        )


def _is_short(array: Tensor) -> bool:
    return array.is_floating_point() and array.dtype.itemsize < 4


def _applied(request: Request, inputs: Inputs, *, lasting: bool = False) -> Tensor:
    call, arrays, restore = traced(
        request,
        inputs,
        is_passed=lambda value: isinstance(value, Tensor),
        fits_float32=lambda array: array.dtype == torch.float32 or array.dtype.itemsize < 4,
    )
    _CALLS[number := next(_NUMBERS)] = call
    _COMPILED.extend([call] * lasting)
    return restore(_Operation.apply(number, *(a.float() if _is_short(a) else a for a in arrays)))


def _written(value: Any) -> Any:
    """A value as nested tuples of what a graph can hold, or as `...` if it cannot be. `_read` undoes it."""
    if value is None or isinstance(value, Tensor | str | bool | int | float):
        return value
    if isinstance(value, Kernel) and type(value).__name__ in _CLASSES:
        kind, parts = type(value).__name__, value.get_params(deep=False)
    elif isinstance(value, Sphere):
        kind, parts = "Sphere", {"radius": value.radius}
    elif isinstance(value, Periodic):
        kind, parts = "Periodic", {"period": value.period}
    elif isinstance(value, dict):
        kind, parts = "dict", value
    elif isinstance(value, tuple | list):
        kind, parts = "tuple", {str(place): part for place, part in enumerate(value)}
    else:
        return ...
    written = [(name, _written(part)) for name, part in parts.items()]
    return ... if any(part is ... for _, part in written) else (kind, *written)


def _read(written: Any) -> Any:
    if isinstance(written, torch.SymFloat | torch.SymInt):  # a number that has changed between two calls
        return float(written) if isinstance(written, torch.SymFloat) else int(written)
    if not isinstance(written, tuple):
        return written
    kind, parts = written[0], {name: _read(part) for name, part in written[1:]}
    return parts if kind == "dict" else tuple(parts.values()) if kind == "tuple" else _CLASSES[kind](**parts)


@torch.compiler.allow_in_graph
def _in_graph(written: Any) -> Tensor:
    request, inputs = _read(written)
    return _applied(Request(*request), inputs, lasting=True)


_outside_graph = torch.compiler.disable(_applied)


def applied(request: Request, inputs: Inputs) -> Tensor:
    if torch.compiler.is_compiling() and (written := _written((request, inputs))) is not ...:
        return _in_graph(written)
    return _outside_graph(request, inputs)
