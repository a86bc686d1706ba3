"""The CUDA backend: the kernels of ``kernels_cuda``, compiled at run time and launched through CuPy."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from gpukern.backends.cuda import driver
from gpukern.backends.cuda.backend import CudaBackend
from gpukern.backends.cuda.diagnosis import obstacle, status
from gpukern.backends.protocol import Backend

__all__ = ["obstacle", "start", "status"]


def start(device_arrays: Sequence[Any]) -> Backend:
    return CudaBackend(driver.device_of(device_arrays), device_arrays)
