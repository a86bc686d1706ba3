"""A stand-in for the ``cupy`` module, on which the CUDA backend runs unchanged. It is never timed."""

import functools
from types import SimpleNamespace

import cupy

from tests.cuda.emulator import arrays, kernels
from tests.cuda.emulator.ledger import Ledger
from tests.cuda.emulator.machine import DeviceFault, Event, Machine, OutOfMemoryError, Pinned, Stream

__all__ = ["DeviceFault", "Emulator", "Ledger", "Stream"]


class Emulator:
    """By default a small card, so that small tests have several tiles and shares."""

    __version__ = f"{cupy.__version__} (emulated)"
    ndarray = arrays.ndarray

    def __init__(self, *, memory=1 << 30, processors=2, clock=1e9, float64_ratio=2, capability=(9, 0)):
        self.machine = machine = Machine(memory)
        real = cupy.cuda.runtime
        attributes = {
            real.cudaDevAttrClockRate: clock / 1e3,
            real.cudaDevAttrSingleToDoublePrecisionPerfRatio: float64_ratio,
        }
        properties = {"name": b"Emulated GPU", "major": capability[0], "minor": capability[1]}
        properties |= {"multiProcessorCount": processors, "totalGlobalMem": memory}
        runtime = SimpleNamespace(
            CUDARuntimeError=real.CUDARuntimeError,
            cudaDevAttrClockRate=real.cudaDevAttrClockRate,
            cudaDevAttrSingleToDoublePrecisionPerfRatio=real.cudaDevAttrSingleToDoublePrecisionPerfRatio,
            deviceGetAttribute=lambda attrib, device: attributes[attrib],
            deviceSynchronize=machine.synchronize,
            driverGetVersion=lambda: 13000,
            getDevice=lambda: machine.local.device,
            getDeviceCount=lambda: 1,
            getDeviceProperties=lambda device: properties,
            memGetInfo=lambda: (memory - machine.pooled - machine.foreign, memory),
            runtimeGetVersion=lambda: 13000,
        )

        def stream(*, non_blocking=False):
            return Stream(machine)

        stream.from_external = lambda obj: machine.streams[obj.__cuda_stream__()[1]]
        self.cuda = SimpleNamespace(
            Device=machine.on_device,
            Event=Event,
            Stream=stream,
            alloc_pinned_memory=lambda size: Pinned.allocate(machine, size),
            get_allocator=machine.get_allocator,
            get_current_stream=lambda device_id=-1: machine.stream,
            memory=SimpleNamespace(OutOfMemoryError=OutOfMemoryError),
            nvrtc=SimpleNamespace(getVersion=lambda: (13, 0), getSupportedArchs=lambda: (75, 80, 90, 120)),
            runtime=runtime,
            using_allocator=machine.using_allocator,
        )
        self.RawModule = functools.partial(kernels.RawModule, machine)
        self.empty = functools.partial(arrays.empty, machine)

    def new_ledger(self):
        """Count from zero, in the ledger that this returns."""
        self.machine.ledger = Ledger()
        return self.machine.ledger

    def __getattr__(self, name):
        return self.__dict__.setdefault(name, arrays.function(self.machine, name))

    def empty_like(self, prototype, dtype=None, *, shape=None):
        return self.empty(prototype.shape if shape is None else shape, dtype or prototype.dtype)

    def asnumpy(self, a):
        return a.get()

    def from_dlpack(self, array):
        """Emulated foreign arrays give the array itself as their capsule."""
        return array.__dlpack__(stream=self.machine.stream.ptr)

    def get_default_memory_pool(self):
        machine = self.machine
        return SimpleNamespace(
            free_all_blocks=lambda: setattr(machine, "pooled", machine.used),
            free_bytes=lambda: machine.pooled - machine.used,
            get_limit=lambda: machine.limit,
            set_limit=lambda size: setattr(machine, "limit", size),
            used_bytes=lambda: machine.used,
        )
