"""Raw kernels: launches are checked against the signature and CUDA's limits, then run on the host."""

import ctypes
import math

import numpy as np

from tests.cuda.emulator import build
from tests.cuda.emulator.arrays import ndarray
from tests.cuda.emulator.ledger import off_the_clock
from tests.cuda.emulator.machine import GUARD, POISON, DeviceFault

_MOST_GRID, _MOST_BLOCK, _MOST_THREADS, _MOST_SHARED = (
    (2**31 - 1, 65535, 65535),
    (1024, 1024, 64),
    1024,
    48 << 10,
)
#: A kernel's first few small launches run twice, in opposite orders and from different shared memory, and
#: must write the same bits. Other launches run once, with neighbouring blocks in opposite orders.
_TWICE_LAUNCHES, _TWICE_BLOCKS, _TWICE_BYTES = 4, 32, 1 << 20
_INTACT = bytes([POISON]) * GUARD


class RawKernel:
    def __init__(self, machine, code, name):
        self.machine, self.name, self.launches = machine, name, 0
        library = build.kernel_library(code, name)
        text, start = ctypes.create_string_buffer(1024), ctypes.c_void_p()
        library.emulated_describe(text)
        self.signature = [(word[0], np.dtype(word[1:])) for word in text.value.decode().split()]
        self.shared_bytes = library.emulated_section(ctypes.byref(start))
        self.shared, self.thread = start, ctypes.cast(library.emulated_thread, ctypes.c_void_p)
        # The host can flush denormals only in both types at once, and a device keeps those of doubles.
        self.flushes = any(use == "w" and dtype == np.float32 for use, dtype in self.signature)
        if self.shared_bytes > _MOST_SHARED:
            raise DeviceFault(f"{name} has {self.shared_bytes} bytes of static shared memory")

    def _slot(self, number, argument):
        use, dtype = self.signature[number]
        where = f"argument {number} of {self.name}"
        if use == "-":
            if not isinstance(argument, np.generic) or argument.dtype != dtype:
                raise DeviceFault(f"{where} must be a {dtype} scalar, not {argument!r}")
            return argument.tobytes().ljust(8, b"\0")
        if argument is None:
            return bytes(8)
        if not isinstance(argument, ndarray):
            raise DeviceFault(f"{where} must be a device array, not a host {type(argument).__name__}")
        if argument.dtype != dtype or argument.data.ptr % dtype.itemsize:
            raise DeviceFault(f"{where} must point to aligned {dtype}, not {argument.dtype}")
        return np.uint64(argument.data.ptr).tobytes()

    @off_the_clock
    def __call__(self, grid, block, args):
        if not all(isinstance(given, tuple) for given in (grid, block, args)):
            raise TypeError("a kernel's grid, block and arguments must be tuples")
        grid, block = (*grid, 1, 1)[:3], (*block, 1, 1)[:3]
        sizes = zip(grid + block, _MOST_GRID + _MOST_BLOCK, strict=True)
        if not all(1 <= size <= most for size, most in sizes) or math.prod(block) > _MOST_THREADS:
            raise DeviceFault(f"{self.name} cannot be launched with grid {grid} and block {block}")
        if len(args) != len(self.signature):
            raise DeviceFault(f"{self.name} takes {len(self.signature)} arguments, not {len(args)}")
        slots = b"".join(self._slot(number, argument) for number, argument in enumerate(args))
        arrays = [
            (use, a._allocation)
            for (use, _), a in zip(self.signature, args, strict=True)
            if isinstance(a, ndarray)
        ]
        used, written = [a for _, a in arrays], [a for use, a in arrays if use == "w"]
        memory, outputs = [a.guarded for a in used], [a.guarded for a in written]
        stream = self.machine.stream
        if self.name in self.machine.skipped:
            results = [
                a._values
                for (use, _), a in zip(self.signature, args, strict=True)
                if use == "w" and a is not None
            ]
            stream.enqueue(lambda: [result.fill(1) for result in results], used, written)
        else:
            stream.enqueue(lambda: self._run(grid, block, slots, memory, outputs), used, written)
        self.machine.ledger.launches += 1
        self.machine.ledger.traffic += sum(a.nbytes for a in args if isinstance(a, ndarray))
        self.machine.log.append((self.name, stream, math.prod(grid)))

    def _run(self, grid, block, slots, memory, outputs):
        sizes = (ctypes.c_uint * 6)(*grid, *block)

        def run(backwards, poison=POISON):
            launch, shared = build.scheduler().emulated_launch, (self.shared, self.shared_bytes, poison)
            if not launch(self.thread, slots, sizes, *shared, backwards, self.flushes):
                raise DeviceFault(f"the threads of a block of {self.name} did not all reach the same barrier")
            if any(m[:GUARD].tobytes() != _INTACT or m[-GUARD:].tobytes() != _INTACT for m in memory):
                raise DeviceFault(f"{self.name} wrote out of bounds")

        self.launches += 1
        small = math.prod(grid) <= _TWICE_BLOCKS and sum(map(len, outputs)) <= _TWICE_BYTES
        if not small or self.launches > _TWICE_LAUNCHES:
            return run(self.launches % 2)
        initial = [output.copy() for output in outputs]
        run(False, poison=0)
        forwards = [output.copy() for output in outputs]
        for output, values in zip(outputs, initial, strict=True):
            output[:] = values
        run(True)
        if not all(map(np.array_equal, outputs, forwards)):
            raise DeviceFault(
                f"{self.name} depends on the order of its threads, or on unwritten shared memory"
            )


class RawModule:
    def __init__(self, machine, code=None, *, options=()):
        if not isinstance(options, tuple):
            raise TypeError("Argument 'options' has incorrect type (expected tuple)")
        self.machine, self.code = machine, code

    @off_the_clock
    def get_function(self, name):
        return RawKernel(self.machine, self.code, name)
