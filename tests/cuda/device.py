"""Where the ``cuda`` backend runs in tests: on the GPU if one works, else on the emulator.

With ``GPUKERN_REQUIRE_GPU=1``, a test that would fall back to the emulator fails.
"""

import contextlib
import functools
import importlib.util
import os
import shutil
from unittest import mock

import pytest

from gpukern.backends import cuda, hardware
from gpukern.backends.cuda import driver


@functools.cache
def _shared_emulator():
    return new_emulator()


def new_emulator(**card):
    pytest.importorskip("cupy", reason="the emulator checks its calls against CuPy, which is not installed")
    if shutil.which("g++") is None:
        pytest.skip("the emulator needs g++")
    from tests.cuda.emulator import Emulator

    return Emulator(**card)


def _simulated_numba():
    if importlib.util.find_spec("numba_cuda") is None:
        return contextlib.nullcontext()
    from tests.cuda.emulator import simulator

    return mock.patch.multiple(
        "gpukern.backends.cuda.functions", _jit=simulator.jit, _launch=simulator.launch
    )


@contextlib.contextmanager
def emulated(emulator=None, **card):
    """Run the backend on an emulator, even beside a GPU. Yields it; it stands for the ``cupy`` module."""
    emulator = emulator or new_emulator(**card)
    with (
        mock.patch.object(driver, "load", lambda: emulator),
        mock.patch.object(hardware, "has_card", lambda: True),
        _simulated_numba(),
    ):
        try:
            yield emulator
            emulator.machine.synchronize()
        finally:
            emulator.machine.faults.clear()


@contextlib.contextmanager
def watched(**card):
    """A new emulator, whose log starts after the backend's check that the card works."""
    with emulated(**card) as emulator:
        assert cuda.status().available
        emulator.machine.log.clear()
        yield emulator


def has_gpu():
    found = cuda.status()
    if not found.available and os.environ.get("GPUKERN_REQUIRE_GPU"):
        pytest.fail(f"GPUKERN_REQUIRE_GPU is set, but {found.detail}")
    return found.available


@contextlib.contextmanager
def cuda_device(**card):
    """Make ``backend="cuda"`` work. Yields ``cupy`` or its stand-in, for making device arrays.

    ``card`` describes the emulated card, where there is no real one.
    """
    if has_gpu():
        yield driver.load()
    else:
        with emulated(None if card else _shared_emulator(), **card) as emulator:
            yield emulator
