"""Every call of CuPy but its array functions. Tests put an emulator in the place of `load`'s result."""

from __future__ import annotations

import contextlib
import functools
import importlib
import importlib.util
import math
import os
import sys
import tempfile
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from gpukern.backends.compiling import compiling
from gpukern.backends.cuda.card import Card
from gpukern.backends.cuda.source import FOLDER, OPTIONS, Variant
from gpukern.backends.protocol import Array

#: More than the kernels of one job take in CuPy's cache.
_CACHE_ROOM = 1 << 20


def _compile_in_memory() -> None:
    """CuPy notices a damaged file in its cache, but a file that it cannot write fails the kernel's call."""
    os.environ["CUPY_CACHE_IN_MEMORY"] = "1"


@functools.cache
def _check_cache() -> None:
    folder = os.environ.get("CUPY_CACHE_DIR", os.path.expanduser("~/.cupy/kernel_cache"))
    try:
        os.makedirs(folder, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder) as file:
            file.write(bytes(_CACHE_ROOM))
    except OSError:
        _compile_in_memory()
        if not os.path.isdir(folder):  # importing CuPy would try to make it
            os.environ["CUPY_CACHE_DIR"] = str(FOLDER)


def load() -> Any:
    if importlib.util.find_spec("cupy") is not None:
        _check_cache()
    return importlib.import_module("cupy")


class _ForeignStream(NamedTuple):
    """Another library's stream, in the form that CuPy accepts."""

    handle: int

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.handle


class Device:
    """One card. It lasts as long as the process, and so do its compiled kernels and copy streams."""

    def __init__(self, cupy: Any, number: int) -> None:
        self.cupy, self.number = cupy, number
        runtime = cupy.cuda.runtime
        properties = runtime.getDeviceProperties(number)
        self.card = Card(
            properties["name"].decode(),
            (properties["major"], properties["minor"]),
            properties["multiProcessorCount"],
            1e3 * runtime.deviceGetAttribute(runtime.cudaDevAttrClockRate, number),
            properties["totalGlobalMem"],
            runtime.deviceGetAttribute(runtime.cudaDevAttrSingleToDoublePrecisionPerfRatio, number),
        )
        self.pace = self.card.pace
        #: Whether another library's array has been read here. That library needs the card's memory too.
        self.is_shared = False
        #: The backends that are at work here, in any thread.
        self.jobs: set[Any] = set()
        self._kernels: dict[Variant, Any] = {}
        self._process = os.getpid()

    @contextlib.contextmanager
    def current(self, stream: Any) -> Iterator[None]:
        """Make this the current device, and ``stream`` its current stream. The rest need that."""
        with self.cupy.cuda.Device(self.number):
            # Leaving `with stream` would drop a stream that the caller had chosen with `use`.
            callers = self.cupy.cuda.get_current_stream()
            stream.use()
            try:
                yield
            finally:
                callers.use()

    def callers_stream(self, arrays: Sequence[Any]) -> Any:
        """PyTorch's current stream if an array is PyTorch's, else CuPy's. JAX does not show its own."""
        if any(map(_is_tensor, arrays)):
            handle = sys.modules["torch"].cuda.current_stream(self.number).cuda_stream
            return self.cupy.cuda.Stream.from_external(_ForeignStream(handle))
        return self.cupy.cuda.get_current_stream(self.number)

    @functools.cached_property
    def copy_streams(self) -> tuple[Any, Any]:
        """For uploads and for downloads, which cards can run at once."""
        return self.cupy.cuda.Stream(non_blocking=True), self.cupy.cuda.Stream(non_blocking=True)

    def mark(self, stream: Any) -> Any:
        """An event that happens when the work now in ``stream`` is done."""
        return stream.record(self.cupy.cuda.Event(disable_timing=True))

    def launch(self, variant: Variant, blocks: int, arguments: tuple[Any, ...]) -> None:
        """Scalars must be NumPy's, of the signature's own types: CuPy checks nothing."""
        if variant not in self._kernels:
            try:
                self._kernels[variant] = self._compiled(variant)
            except OSError:  # the disk has filled since the cache was checked
                _compile_in_memory()
                self._kernels[variant] = self._compiled(variant)
        self._kernels[variant]((blocks,), (variant["THREADS"],), arguments)

    def _compiled(self, variant: Variant) -> Any:
        with compiling():
            return self.cupy.RawModule(code=variant.text(), options=OPTIONS).get_function(variant.name)

    def free_memory(self) -> int:
        """What the driver has free, and what CuPy and PyTorch hold unused, within CuPy's limit."""
        pool = self.cupy.get_default_memory_pool()
        free = self.cupy.cuda.runtime.memGetInfo()[0] + pool.free_bytes()
        if torch := _torch_on_gpu():
            free += torch.cuda.memory_reserved(self.number) - torch.cuda.memory_allocated(self.number)
        return max(min(free, pool.get_limit() - pool.used_bytes()), 0) if pool.get_limit() else free

    def allocating(self) -> contextlib.AbstractContextManager[Any]:
        """While this lasts, an allocation that fails takes PyTorch's unused cache and tries again."""
        if not (torch := _torch_on_gpu()):
            return contextlib.nullcontext()
        usual = self.cupy.cuda.get_allocator()

        def allocate(size: int) -> Any:
            try:
                return usual(size)
            except MemoryError:
                torch.cuda.empty_cache()
                return usual(size)

        return self.cupy.cuda.using_allocator(allocate)

    def empty_pool(self) -> None:
        """Return the unused memory of CuPy's pool to the driver, which a forked child cannot call."""
        if os.getpid() == self._process:
            with self.cupy.cuda.Device(self.number):
                self.cupy.get_default_memory_pool().free_all_blocks()

    def pinned(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        """Page-locked host memory. It returns to CuPy's pool when dropped, so keep it until its copy ends."""
        count = math.prod(shape)
        return np.frombuffer(
            self.cupy.cuda.alloc_pinned_memory(count * dtype.itemsize), dtype, count
        ).reshape(shape)

    def copy_in(self, pinned: np.ndarray, array: Array, stream: Any) -> None:
        array.data.copy_from_host_async(pinned.ctypes.data, pinned.nbytes, stream)

    def copy_out(self, array: Array, pinned: np.ndarray, stream: Any) -> None:
        array.data.copy_to_host_async(pinned.ctypes.data, pinned.nbytes, stream)

    def adopt(self, array: Any) -> Array:
        """Through DLPack, the array's library orders its pending work before the current stream's."""
        if isinstance(array, self.cupy.ndarray):
            return array
        self.is_shared = True
        return self.cupy.from_dlpack(array)

    def hand_over(self, array: Array, like: Any) -> Any:
        if _is_tensor(like):
            return sys.modules["torch"].from_dlpack(array)
        if isinstance(like, self.cupy.ndarray) or not hasattr(like, "__array_namespace__"):
            return array
        compact = array if array.flags.c_contiguous else array.copy()  # JAX has no strided arrays
        return like.__array_namespace__().from_dlpack(compact)


def _is_tensor(array: Any) -> bool:
    return "torch" in sys.modules and isinstance(array, sys.modules["torch"].Tensor)


def _torch_on_gpu() -> Any:
    """PyTorch, if the program has used it on a GPU."""
    torch = sys.modules.get("torch")
    return torch if torch is not None and torch.cuda.is_initialized() else None


@functools.cache
def device(cupy: Any, number: int) -> Device:
    return Device(cupy, number)


def device_of(arrays: Sequence[Any]) -> Device:
    """The card that holds ``arrays`` or, without any, the current one."""
    cupy = load()
    numbers = sorted({int(array.__dlpack_device__()[1]) for array in arrays})
    if len(numbers) > 1:
        raise ValueError(f"the arrays are on GPUs {' and '.join(map(str, numbers))}: move them to one")
    return device(cupy, numbers[0] if numbers else cupy.cuda.runtime.getDevice())
