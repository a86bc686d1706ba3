"""Where the ``cuda`` backend runs in tests: on the GPU if one works, else on the emulator.

With ``GPUKERN_REQUIRE_GPU=1``, a test that would fall back to the emulator fails.
"""

import contextlib
import functools
import os
import shutil
from unittest import mock

import pytest

from gpukern.backends import cuda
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


@contextlib.contextmanager
def emulated(emulator=None, **card):
    """Run the backend on an emulator, even beside a GPU. Yields it; it stands for the ``cupy`` module."""
    emulator = emulator or new_emulator(**card)
    with mock.patch.object(driver, "load", lambda: emulator):
        try:
            yield emulator
            emulator.machine.synchronize()
        finally:
            emulator.machine.faults.clear()


@contextlib.contextmanager
def cuda_device():
    """Make ``backend="cuda"`` work. Yields ``cupy`` or its stand-in, for making device arrays."""
    found = cuda.status()
    if found.available:
        yield driver.load()
    elif os.environ.get("GPUKERN_REQUIRE_GPU"):
        pytest.fail(f"GPUKERN_REQUIRE_GPU is set, but {found.detail}")
    else:
        with emulated(_shared_emulator()) as emulator:
            yield emulator
