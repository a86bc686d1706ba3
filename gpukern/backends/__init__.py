"""Choosing a backend.

Each backend's module has ``status() -> Status`` and ``start(device_arrays) -> Backend``. They are
imported only when asked for, because Numba and CuPy take far longer to load than a small job to run.
"""

from __future__ import annotations

import functools
import importlib
import importlib.util
import os
import warnings
from collections.abc import Sequence
from typing import Any

from gpukern.backends import hardware
from gpukern.backends.protocol import Backend, Status
from gpukern.kernels.base import Kernel

NAMES = ("cuda", "numba", "numpy")

#: Work, in 2-D Gaussian pairs, from which ``auto`` considers a backend. NumPy takes some 20 ms for the
#: first, and Numba about as long for the second as a device takes to start.
_WORTH = {"numpy": 0, "numba": 1 << 22, "cuda": 1 << 28}
_DLPACK_CUDA, _DLPACK_CUDA_MANAGED = 2, 13


class BackendUnavailable(RuntimeError):
    """The backend that was asked for cannot run here."""


def _module(name: str) -> Any:
    return importlib.import_module(f"{__name__}.{name}")


def status(name: str) -> Status:
    return _module(name).status()


def survey() -> list[Status]:
    """Every backend's status, best first."""
    return [status(name) for name in NAMES]


def requested(name: str | None) -> str:
    """The ``backend=`` argument, checked, with the environment's default filled in."""
    source = "backend"
    if name is None:
        source, name = "GPUKERN_BACKEND", os.environ.get("GPUKERN_BACKEND") or "auto"
    if name not in ("auto", *NAMES):
        raise ValueError(f"{source} must be auto, {', '.join(NAMES)}, not {name!r}")
    return name


def is_device_array(array: Any) -> bool:
    locate = getattr(array, "__dlpack_device__", None)
    try:
        return locate is not None and locate()[0] in (_DLPACK_CUDA, _DLPACK_CUDA_MANAGED)
    except (BufferError, TypeError):  # a sharded JAX array, which NumPy gathers; an older Arrow's times
        return False


@functools.cache
def _warn_once(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=2)


def _might_use_gpu() -> bool:
    """Without a card there is nothing to warn of, and no need to spend half a second on loading CuPy."""
    return importlib.util.find_spec("cupy") is not None and hardware.has_card()


def choose(
    name: str,
    work: float,
    device_arrays: Sequence[Any] = (),
    kernel: Kernel | None = None,
    factored: Sequence[Kernel | None] = (),
) -> Backend:
    """Start the backend ``name``; for ``auto``, the best that can do the job and that ``work`` is worth.

    The job evaluates ``kernel``, and factors patches of the kernels ``factored``.
    """
    if device_arrays:
        if name not in ("auto", "cuda"):
            raise ValueError(f"backend={name!r} cannot read arrays on a GPU: copy them to the host first")
        name = "cuda"
    if name != "auto":
        found = status(name)
        if not found.available:
            raise BackendUnavailable(f"the {name} backend cannot run: {found.detail}")
        return _module(name).start(device_arrays)
    for name in NAMES:
        if work < _WORTH[name] or (name == "cuda" and not _might_use_gpu()):
            continue
        found = status(name)
        obstacle = None if found.available else found.detail
        if found.available and name == "cuda":
            obstacle = _module(name).obstacle(kernel, factored)
        if obstacle is None:
            break
        _warn_once(f"not using the {name} backend: {obstacle}")
    return _module(name).start(())


def beside_job(name: str | None, work: float) -> str | None:
    """The ``backend=`` for small jobs that go with one of so much ``work``. If that one loads Numba, they
    may as well use it."""
    loads_numba = requested(name) == "auto" and work >= _WORTH["numba"] and not _might_use_gpu()
    return "numba" if loads_numba and status("numba").available else name


def on_host() -> Backend:
    """The quickest backend that needs no device."""
    return choose("auto", _WORTH["numba"])
