"""Arrays that PyTorch or JAX *tracks*: it records their use, to differentiate, map or compile that.

Neither library is imported here: one of its arrays can exist only if the program has imported it.
"""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

NOT_DIFFERENTIATED = (
    "requires gradients or is being traced, which only kernel_sum, smooth, log_kernel_sum, kernel_matrix and "
    "sqdist allow: detach it"
)


def library_of(value: Any) -> str | None:
    """``"torch"`` or ``"jax"``, if ``value`` is an array of that library."""
    torch, jax = sys.modules.get("torch"), sys.modules.get("jax")
    if torch is not None and isinstance(value, torch.Tensor) and hasattr(value, "__torch_function__"):
        return "torch"
    return "jax" if jax is not None and isinstance(value, jax.Array) else None


def is_tracked(value: Any) -> bool:
    if type(value) is np.ndarray:
        return False
    library = library_of(value)
    if library != "torch":
        return library == "jax" and isinstance(value, sys.modules["jax"].core.Tracer)
    torch = sys.modules["torch"]
    if value.requires_grad or torch.compiler.is_compiling():
        return True
    if torch.autograd.forward_ad.unpack_dual(value).tangent is not None:
        return True
    try:
        value.data_ptr()
    except RuntimeError:  # inside `torch.vmap`, a tensor stands for many and has no memory of its own
        return True
    return False
