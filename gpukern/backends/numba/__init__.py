"""The tuned CPU backend."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from gpukern.backends.protocol import Backend, Status


def status() -> Status:
    try:
        import numba

        from gpukern.backends.numba.jit import target
        from gpukern.backends.numba.simd import registers
    except (ImportError, OSError) as error:
        return Status("numba", False, f"Numba does not load ({error}): pip install --upgrade numba")
    if numba.config.DISABLE_JIT:
        return Status("numba", False, "NUMBA_DISABLE_JIT is set: unset it")
    return Status(
        "numba", True, f"Numba {numba.__version__} on {target()[1]}, {8 * registers()[0]}-bit vectors"
    )


def start(device_arrays: Sequence[Any]) -> Backend:
    from gpukern.backends.numba.backend import NumbaBackend

    return NumbaBackend()
