"""Host builds of CUDA text, cached on disk by content."""

import ctypes
import functools
import hashlib
import os
import subprocess
import tempfile
from pathlib import Path

HERE = Path(__file__).parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gpukern" / "emulator"
# Products and sums are fused as a device's compiler fuses them.
_COMPILER = ["g++", "-std=c++17", "-O2", "-march=native", "-ffp-contract=fast", "-fno-math-errno", "-fPIC"]
_COMPILER += ["-fno-strict-aliasing", "-fno-exceptions", "-fcf-protection=none", "-shared", "-pipe", "-xc++"]


@functools.cache
def _toolchain():
    """The compiler's macros, which name its version and this processor's features."""
    return subprocess.run(
        [*_COMPILER, "-E", "-dM", "-"], input="", capture_output=True, text=True, check=True
    ).stdout


def _library(text, *flags):
    command = [*_COMPILER, "-", *flags]
    path = CACHE / f"{hashlib.sha256(repr((_toolchain(), command, text)).encode()).hexdigest()[:32]}.so"
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as folder:  # others see the whole file or none
            built = Path(folder) / path.name
            done = subprocess.run([*command, "-o", built], input=text, capture_output=True, encoding="utf-8")
            if done.returncode:
                raise RuntimeError(f"g++ failed:\n{done.stderr}")
            built.replace(path)
    return str(path)


@functools.cache
def scheduler():
    # PyDLL keeps the interpreter's lock during a call, and the scheduler's state is global.
    library = ctypes.PyDLL(_library((HERE / "scheduler.cpp").read_text()), ctypes.RTLD_GLOBAL)
    library.emulated_launch.restype = ctypes.c_bool
    library.emulated_launch.argtypes = [
        *[ctypes.c_void_p] * 4,
        ctypes.c_longlong,
        ctypes.c_int,
        ctypes.c_bool,
        ctypes.c_bool,
    ]
    return library


@functools.cache
def kernel_library(text, name):
    scheduler()
    whole = f"{(HERE / 'cuda.h').read_text()}\n{text}\nEMULATE({name})\n"
    return ctypes.PyDLL(_library(whole, "-nostdinc", "-nostdlib", "-Wl,-Bsymbolic", "-lm"))
