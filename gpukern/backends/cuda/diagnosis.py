"""Whether CUDA can run here and, if not, what to do about it.

None of our own kernels is tried, so a fault in one can never pass for a missing GPU.
"""

from __future__ import annotations

import functools
import os
from typing import Any

from gpukern.backends.cuda import driver
from gpukern.backends.protocol import Status

_NO_DEVICE = 100  # cudaErrorNoDevice
#: Cards made for computing run float64 at half their float32 rate; the others at 1/32 or less.
_SLOW_FLOAT64 = 8


def install_hint(custom_kernels: bool = False) -> str:
    """A new driver shows CUDA 13 beside any card, so the choice has to name the card's capability too."""
    suffix = "" if custom_kernels else "-lite"
    return (
        f'in a clone of gpukern, pip install ".[cuda13{suffix}]" for driver 580 or newer and compute '
        f'capability 7.5 or higher, and otherwise ".[cuda12{suffix}]" '
        "(nvidia-smi --query-gpu=driver_version,compute_cap --format=csv shows both)"
    )


def status() -> Status:
    try:
        cupy = driver.load()
    except ImportError as error:
        if error.name == "cupy":
            return Status("cuda", False, f"CuPy is not installed: {install_hint()}")
        return Status("cuda", False, f"CuPy does not load ({_gist(error)}): {install_hint()}")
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
                f"{needed // 1000}. Update it, or use the cuda12-lite or cuda12 extra with a CUDA 12 driver"
            )
        count = 0
    if not count:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        return "no GPU is visible" + ("" if visible is None else f" (CUDA_VISIBLE_DEVICES is {visible!r})")
    try:
        version, oldest = cupy.cuda.nvrtc.getVersion()[0], min(cupy.cuda.nvrtc.getSupportedArchs())
    except (ImportError, OSError, RuntimeError) as error:
        return f"NVRTC, CUDA's run-time compiler, is missing ({_gist(error)}): {install_hint()}"
    card = driver.device(cupy, runtime.getDevice()).card
    if card.capability < divmod(oldest, 10):
        remedy = "swap cupy-cuda13x for the cuda12-lite or cuda12 extra" if version > 12 else "use the CPU"
        return (
            f"{card.name} has compute capability {card.capability[0]}.{card.capability[1]}, and CUDA "
            f"{version} compiles only for {oldest / 10} or higher: {remedy}"
        )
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
