"""Whether CUDA can run here and, if not, what to do about it.

None of our own kernels is tried, so a fault in one can never pass for a missing GPU.
"""

from __future__ import annotations

import functools
import os
from typing import Any

from gpukern.backends.cuda import driver
from gpukern.backends.protocol import Status

INSTALL = 'in a clone of gpukern, pip install ".[cuda13]", or ".[cuda12]" if nvidia-smi shows CUDA 12'
_NO_DEVICE = 100  # cudaErrorNoDevice
#: Cards made for computing run float64 at half their float32 rate; the others at 1/32 or less.
_SLOW_FLOAT64 = 8


def status() -> Status:
    try:
        cupy = driver.load()
    except ImportError as error:
        if error.name == "cupy":
            return Status("cuda", False, f"CuPy is not installed: {INSTALL}")
        return Status("cuda", False, f"CuPy does not load ({_gist(error)}): {INSTALL}")
    return _status_of(cupy)


def _gist(error: BaseException) -> str:
    """One line. CuPy wraps a failed import in a page of advice, with the cause behind it."""
    return str(error.__cause__ or error).strip().partition("\n")[0]


def _version(number: int) -> str:
    return f"{number // 1000}.{number % 1000 // 10}"


def _obstacle(cupy: Any) -> str | None:
    runtime = cupy.cuda.runtime
    offered = runtime.driverGetVersion()
    if not offered:
        return "no NVIDIA driver was found (in Docker, run with --gpus all)"
    try:
        count = runtime.getDeviceCount()
    except runtime.CUDARuntimeError as error:
        if error.status != _NO_DEVICE:
            needed = runtime.runtimeGetVersion()
            if offered // 1000 >= needed // 1000:
                raise
            return (
                f"the NVIDIA driver is too old: it offers CUDA {_version(offered)}, and this CuPy needs "
                f"{needed // 1000}. Update it, or use the cuda12 extra with a CUDA 12 driver"
            )
        count = 0
    if not count:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        return "no GPU is visible" + ("" if visible is None else f" (CUDA_VISIBLE_DEVICES is {visible!r})")
    try:
        cupy.cuda.nvrtc.getVersion()
    except (ImportError, OSError, RuntimeError) as error:
        return f"NVRTC, CUDA's run-time compiler, is missing ({_gist(error)}): {INSTALL}"
    # One of CuPy's own kernels shows that there are headers, that NVRTC knows the card, and that it is free.
    int((cupy.arange(2) + 1)[1])
    return None


@functools.cache
def _status_of(cupy: Any) -> Status:
    try:
        obstacle = _obstacle(cupy)
    except Exception as error:  # CuPy's failures share no narrower class
        obstacle = f"CuPy cannot use the GPU ({type(error).__name__}: {_gist(error)})"
    if obstacle is not None:
        return Status("cuda", False, obstacle)
    cards = [driver.device(cupy, number).card for number in range(cupy.cuda.runtime.getDeviceCount())]
    described = [
        f"{card.name} ({card.memory / 1e9:.0f} GB, sm_{card.capability[0]}{card.capability[1]})"
        for card in cards
    ]
    notes = [
        f"{card.name} is slow in float64, at 1/{card.float64_ratio} of its float32 rate: prefer dtype float32"
        for card in dict.fromkeys(cards)
        if card.float64_ratio >= _SLOW_FLOAT64
    ]
    return Status("cuda", True, f"{', '.join(described)}; CuPy {cupy.__version__}", tuple(notes))
