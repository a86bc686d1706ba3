"""The operations in JAX: a `jax.custom_vjp` around `jax.pure_callback`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gpukern.autodiff.traced import FIRST_ORDER_ONLY, TracedCall, traced
from gpukern.kernels.tracked import is_tracked
from gpukern.operations.shapes import Inputs
from gpukern.operations.stacks import Request


def _called(work: Callable[..., Any], results: Any, arrays: Sequence[Any]) -> Any:
    """``work`` on the arrays: now, if they have values, and otherwise when they do."""
    if not any(map(is_tracked, arrays)):
        return jax.tree.map(jnp.asarray, work(*arrays))

    @jax.custom_jvp
    def later(*arrays: Any) -> Any:
        return jax.pure_callback(
            lambda *own: work(*map(np.asarray, own)), results, *arrays, vmap_method="expand_dims"
        )

    @later.defjvp
    def refuse(*_: Any) -> Any:
        raise NotImplementedError(FIRST_ORDER_ONLY)

    return later(*arrays)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _operation(call: TracedCall, *arrays: Any) -> Any:
    result = jax.ShapeDtypeStruct(call.result_shape(arrays), call.dtype)
    return _called(lambda *own: call.forward(own), result, arrays)


def _forward(call: TracedCall, *primals: Any) -> tuple[Any, Any]:
    arrays = [primal.value for primal in primals]
    out = _operation.fun(call, *arrays)
    # Only its structure survives in a residual, so that is where each array says whether it is wanted.
    wishes = [() if primal.perturbed else None for primal in primals]
    return out, (arrays, wishes, jnp.isnan(out) if call.request.operation == "smooth" else None)


def _backward(call: TracedCall, residuals: Any, cotangent: Any) -> tuple[Any, ...]:
    arrays, wishes, blank = residuals
    wanted = [
        wish is not None and jnp.issubdtype(a.dtype, jnp.floating)
        for a, wish in zip(arrays, wishes, strict=True)
    ]
    if isinstance(cotangent, jax.custom_derivatives.SymbolicZero) or not any(wanted):
        return (None,) * len(arrays)
    call.require_differentiable(wanted)
    cotangent = cotangent if blank is None else jnp.where(blank, 0, cotangent)
    results = [
        jax.ShapeDtypeStruct(shape, call.dtype) for shape in call.gradient_shapes(arrays, cotangent, wanted)
    ]
    found = iter(
        _called(lambda first, *own: call.backward(own, first, wanted), results, [cotangent, *arrays])
    )

    def summed(array: Any) -> Any:
        axes = [axis for axis, size in enumerate(array.shape[:-2]) if size == 1]
        return next(found).sum(axes, keepdims=True).astype(array.dtype)

    return tuple(summed(array) if wish else None for array, wish in zip(arrays, wanted, strict=True))


_operation.defvjp(_forward, _backward, symbolic_zeros=True)


def _is_short(array: Any) -> bool:
    return jnp.issubdtype(array.dtype, jnp.floating) and array.dtype.itemsize < 4


def applied(request: Request, inputs: Inputs) -> Any:
    call, arrays, restore = traced(
        request,
        inputs,
        is_passed=lambda value: isinstance(value, jax.Array),
        fits_float32=lambda array: _is_short(array) or np.can_cast(array.dtype, np.float32),
        widest=jax.dtypes.canonicalize_dtype(np.float64),
    )
    return restore(_operation(call, *(a.astype(np.float32) if _is_short(a) else a for a in arrays)))
