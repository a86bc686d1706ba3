"""Numba's CUDA simulator, on the emulator's memory and streams.

It is imported by name and not switched on by NUMBA_ENABLE_CUDASIM, so the process keeps the real compiler.
"""

import sys

import numpy as np
from numba.core import sigutils
from numba.cuda.simulator import jit as simulated

from tests.cuda.emulator.arrays import ndarray
from tests.cuda.emulator.machine import DeviceFault


def jit(function, signature=None):
    kernel = simulated(function, device=signature is None)
    kernel.signature = signature
    return kernel


def _check(signature, arguments):
    """Numba CUDA does not hold arguments to a kernel's one signature, so that is done here."""
    for number, (kind, given) in enumerate(
        zip(sigutils.normalize_signature(signature)[0], arguments, strict=True)
    ):
        if isinstance(given, ndarray):
            fits = (str(getattr(kind, "dtype", "")), kind.ndim) == (given.dtype.name, given.ndim)
            fits = fits and (kind.layout == "A" or given.flags.c_contiguous)
        else:
            fits = isinstance(given, np.generic) and str(kind) == given.dtype.name
        if not fits:
            raise DeviceFault(f"argument {number} must be {kind}, not {given!r}")


def launch(kernel, blocks, threads, stream, arguments):
    _check(kernel.signature, arguments)
    allocations = [a._allocation for a in arguments if isinstance(a, ndarray)]
    values = [a._values if isinstance(a, ndarray) else a for a in arguments]

    def run():
        interval = sys.getswitchinterval()
        sys.setswitchinterval(1e-4)  # the simulator spins at barriers, holding the interpreter's lock
        try:
            kernel[blocks, threads](*values)
        finally:
            sys.setswitchinterval(interval)

    stream.enqueue(run, allocations, allocations[-1:])
    stream.machine.log.append((kernel.__name__, stream, blocks))
