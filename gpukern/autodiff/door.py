"""Who computes a call: one small matrix, a plan, a cluster, PyTorch or JAX, or a stack of problems."""

from __future__ import annotations

from typing import Any

from gpukern.kernels.base import require_kernel, tracked_arguments
from gpukern.kernels.tracked import is_tracked, library_of
from gpukern.operations.arguments import Call, required
from gpukern.operations.kinds import in_kind
from gpukern.operations.shapes import Inputs, has_batches, standard
from gpukern.operations.small import small_plan
from gpukern.operations.stacks import Request, adopted, computed, planned, without_units


def _is_bfloat16(value: Any) -> bool:
    return library_of(value) is not None and str(value.dtype).endswith("bfloat16")


def _tracked(k: Any, inputs: Inputs) -> list[Any]:
    """The arrays that go by way of their library. NumPy has no bfloat16, so only that can read one."""
    own = [value for value in inputs.values() if is_tracked(value) or _is_bfloat16(value)]
    return own + list(tracked_arguments(k).values())


def _on_cluster(client: Any, request: Request, inputs: Inputs, out: Any) -> Any:
    from gpukern.scale.cluster import matrices, sums

    operation, k, settings, method, tol, max_distance = request
    points, samples, *columns = inputs.values()
    call = Call((*inputs.values(), out), **settings)
    if operation == "matrix":
        found = matrices.kernel_matrix(client, call, require_kernel("k", k), points, samples, out)
        return in_kind(found, call.inputs) if out is None else found
    with call:
        if operation == "sum":
            found = sums.kernel_sum(client, call, k, points, samples, columns[0], method, tol)
        else:
            arrays = required("points", points), samples, required("values", columns[0])
            found = sums.smooth(
                client, call, k, *arrays, max_distance, inputs.get("sample_weight"), method, tol
            )
        return in_kind(found, call.inputs)


def answered(request: Request, inputs: Inputs, client: Any = None, out: Any = None) -> Any:
    """The result of any call of a public function."""
    operation, k, settings, method, tol, max_distance = request
    columns = inputs.get("weights" if operation == "sum" else "values")
    if columns is not None and client is None is max_distance and "sample_weight" not in inputs:
        small = small_plan(k, inputs["points"], inputs["samples"], settings, method, tol)
        found = small and (small.sum(columns) if operation == "sum" else small.smooth(columns))
        if found is not None:
            return found
    if operation != "log_sum" and not (_tracked(k, inputs) or any(map(has_batches, inputs.values()))):
        return planned(request, inputs, out) if client is None else _on_cluster(client, request, inputs, out)
    for name, value in (("out", out), ("client", client)):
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
