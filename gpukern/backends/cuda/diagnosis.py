"""Whether CUDA can run here and, if not, what to do about it.

None of our own kernels is tried, so a fault in one can never pass for a missing GPU.
"""

from __future__ import annotations

import functools
import importlib
import importlib.util
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gpukern.backends.cuda import driver
from gpukern.backends.protocol import Status
from gpukern.kernels.base import Kernel
from gpukern.kernels.custom import python_functions

_NO_DEVICE = 100  # cudaErrorNoDevice
#: An older one's sort goes on without its scratch memory, where the engine counts on a `MemoryError`.
_OLDEST_CUPY = 14, 1
#: Cards made for computing run float64 at half their float32 rate; the others at 1/32 or less.
_SLOW_FLOAT64 = 8
#: With fewer bytes free, a card has no room for tiles that would keep it busy, and perhaps for none at all.
_LEAST_FREE = 1 << 26
_FORKED = (
    "this process was forked from one that had used the GPU, and CUDA does not survive a fork: "
    'start workers with the "spawn" method to use it there'
)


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
    found, process = _status_of(cupy)
    return Status("cuda", False, _FORKED) if found.available and process != os.getpid() else found


def obstacle(kernel: Kernel | None, factored: Sequence[Kernel | None]) -> str | None:
    """Why the current card, which works, cannot evaluate ``kernel`` and factor patches of ``factored``."""
    if functions := [function for each in factored for function in python_functions(each)]:
        return f"it {cannot_factor(functions)}"
    device = driver.device_of(())
    for function in python_functions(kernel):
        if reason := numba_cuda_obstacle():
            return reason
        if reason := _compile_fault(function, device.card.capability):
            return f"Numba CUDA cannot compile the custom kernel {function.__name__} ({reason})"
    return "the GPU's memory is full" if device.free_memory() < _LEAST_FREE else None


def cannot_factor(functions: Sequence[Callable[..., float]]) -> str:
    return f"cannot krige with the custom kernel {', '.join(function.__name__ for function in functions)}"


def numba_cuda_obstacle() -> str | None:
    """Why no custom kernel can be compiled for a GPU, with the cure."""
    needs = f"a custom kernel on a GPU needs numba-cuda: {install_hint(custom_kernels=True)}"
    if importlib.util.find_spec("numba_cuda") is None:
        return needs
    # It imports under a NumPy that is too new for it, and fails only when it compiles.
    if fault := _compile_fault(_constant, (9, 0)):
        return (
            f"the installed numba-cuda does not work with NumPy {np.__version__} ({fault}), and {needs}. "
            "That installs a NumPy before 2.5"
        )
    return None


def _constant(x: Any, y: Any) -> float:
    return 1.0


@functools.lru_cache(64)
def _compile_fault(function: Callable[..., float], capability: tuple[int, int]) -> str | None:
    try:
        importlib.import_module("gpukern.backends.cuda.functions").compile_alone(function, capability)
    except Exception as error:  # Numba's failures share no narrower class
        return f"{type(error).__name__}: {_gist(error)}"
    return None


def _gist(error: BaseException) -> str:
    """One line. CuPy wraps a failed import in a page of advice, with the cause behind it."""
    return str(error.__cause__ or error).strip().partition("\n")[0]


def _version(number: int) -> str:
    return f"{number // 1000}.{number % 1000 // 10}"


def _card_obstacle(cupy: Any) -> str | None:
    if tuple(map(int, cupy.__version__.split(".")[:2])) < _OLDEST_CUPY:
        return (
            f"CuPy {cupy.__version__} may sort wrongly when memory is short, and 14.1 or newer is needed: "
            f"{install_hint()}"
        )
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
def _status_of(cupy: Any) -> tuple[Status, int]:
    """With the process that found it out."""
    try:
        reason = _card_obstacle(cupy)
    except Exception as error:  # CuPy's failures share no narrower class
        reason = f"CuPy cannot use the GPU ({type(error).__name__}: {_gist(error)})"
    return _description(cupy) if reason is None else Status("cuda", False, reason), os.getpid()


def _description(cupy: Any) -> Status:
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
