"""Calls that have batch dimensions or tracked arrays: who is to compute each."""

from __future__ import annotations

from typing import Any

from gpukern.kernels.base import tracked_arguments
from gpukern.kernels.tracked import is_tracked, library_of
from gpukern.operations.arguments import Call, required
from gpukern.operations.shapes import Inputs, has_batches, standard
from gpukern.operations.stacks import Request, adopted, computed, without_units


def _is_bfloat16(value: Any) -> bool:
    return library_of(value) is not None and str(value.dtype).endswith("bfloat16")


def _tracked(k: Any, inputs: Inputs) -> list[Any]:
    """The arrays that go by way of their library. NumPy has no bfloat16, so only that can read one."""
    own = [value for value in inputs.values() if is_tracked(value) or _is_bfloat16(value)]
    return own + list(tracked_arguments(k).values())


def is_plain(k: Any, inputs: Inputs) -> bool:
    """Whether a call is one problem, of arrays that nothing tracks."""
    return not (_tracked(k, inputs) or any(has_batches(value) for value in inputs.values()))


def answered(request: Request, inputs: Inputs, **unusable: Any) -> Any:
    """The result of any call. ``unusable`` are arguments that only a plain call may have."""
    for name, value in unusable.items():
        if value is not None:
            raise ValueError(
                f"{name}= takes no batch dimensions, and no array that requires gradients or is traced"
            )
    for name, value in inputs.items():
        required(name, value)
    libraries = [library_of(value) for value in _tracked(request.kernel, inputs)]
    if "torch" in libraries and "jax" in libraries:
        raise TypeError("PyTorch tracks one of the arrays and JAX another: use one library")
    if "torch" in libraries:
        from gpukern.autodiff import for_torch

        return for_torch.applied(request, inputs)
    if libraries:
        from gpukern.autodiff import for_jax

        return for_jax.applied(request, inputs)
    request, inputs = without_units(request, inputs)
    with Call(tuple(inputs.values()), **request.settings) as call:
        inputs, restore = standard(request.operation, adopted(call, inputs))
        return call.give(restore(computed(call, request, inputs)))
