"""Results on the host, as the kind of array that the caller gave."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import Any

import numpy as np

from gpukern.backends import is_device_array
from gpukern.kernels.tracked import library_of


def in_kind(result: Any, inputs: Iterable[Any]) -> Any:
    """A NumPy ``result`` as the first of the ``inputs`` that is PyTorch's or JAX's on the CPU, if any."""
    like = next((value for value in inputs if library_of(value) and not is_device_array(value)), None)
    if like is None or type(result) is not np.ndarray:
        return result
    if library_of(like) == "torch":
        return sys.modules["torch"].from_numpy(result)
    # JAX's own default may be a GPU. An array that is not committed to a device may follow it there.
    return sys.modules["jax"].device_put(result, next(iter(like.devices())) if like.committed else None)
