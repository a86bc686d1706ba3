"""Whether this machine has an NVIDIA card, found out without CuPy."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import sys
from pathlib import Path

_PCI_DEVICES = Path("/sys/bus/pci/devices")
_NVIDIA, _DISPLAY_CLASS = "0x10de", "0x03"
#: What the driver answers where it has no card, and what a toolkit's stub of it answers.
_NO_DEVICE, _STUB = 100, 34


@functools.cache
def has_card() -> bool:
    """Usable or not. One that ``CUDA_VISIBLE_DEVICES`` hides on purpose does not count."""
    if os.environ.get("CUDA_VISIBLE_DEVICES", "0").strip() in ("", "-1"):
        return False
    with contextlib.suppress(OSError):
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
        if driver.cuInit(0) not in (_NO_DEVICE, _STUB):
            return True
    with contextlib.suppress(OSError):
        return any(
            (device / "vendor").read_text().strip() == _NVIDIA
            and (device / "class").read_text().startswith(_DISPLAY_CLASS)
            for device in _PCI_DEVICES.iterdir()
        )
    return False
