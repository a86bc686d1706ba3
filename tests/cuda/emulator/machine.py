"""A device's memory and streams, as unforgiving as a device may be.

Launches and copies wait in their stream until something synchronises with them. Besides, every use of
memory carries a vector clock, so work on two streams that no event orders is a fault even when the
values happen to come out right.
"""

import contextlib
import functools
import itertools
import mmap
import threading
from collections import deque

import numpy as np

from tests.cuda.emulator.ledger import Ledger, off_the_clock

GUARD = 256
POISON = 0xFF  # as floats these bytes are NaN, and as integers -1
#: Larger allocations are address space that is paid for only where it is touched, and start as zeros.
_LAZY = 1 << 30
_MAP_NORESERVE = 0x4000


class DeviceFault(AssertionError):
    """Something that a device would punish with a crash or, worse, now and then with a wrong result."""


class OutOfMemoryError(MemoryError):
    pass


def _catch_up(clock, other):
    for stream, tick in other.items():
        if tick > clock.get(stream, 0):
            clock[stream] = tick


class _Current(threading.local):
    """A thread's device and stream. As in CuPy, leaving a `with` forgets a stream chosen by `use`."""

    def __init__(self, stream):
        self.device, self.stream, self.entered, self.allocator = 0, stream, [stream], None


class Machine:
    """One emulated card's state. ``log`` lists the launches and copies, in the order asked for.

    Kernels named in ``skipped`` are checked and counted but not run: they write ones.
    """

    def __init__(self, memory):
        self.memory, self.limit = memory, 0
        self.used = self.peak = self.pooled = 0
        #: Bytes that another library holds, outside CuPy's pool.
        self.foreign = 0
        self.host_clock, self.faults, self.log = {}, [], deque(maxlen=10_000)
        self.ledger, self.skipped = Ledger(), ()
        self.lock = threading.RLock()
        self.streams = {}
        self.pinned = {}
        self.default_stream = Stream(self)
        self.local = _Current(self.default_stream)

    @contextlib.contextmanager
    def on_device(self, device=None):
        """Cards share one memory and one default stream here, but refuse each other's arrays."""
        previous, self.local.device = self.local.device, self.local.device if device is None else device
        try:
            yield
        finally:
            self.local.device = previous

    def get_allocator(self):
        return self.local.allocator or functools.partial(Allocation, self)

    @contextlib.contextmanager
    def using_allocator(self, allocator=None):
        previous, self.local.allocator = self.local.allocator, allocator
        try:
            yield
        finally:
            self.local.allocator = previous

    @property
    def stream(self):
        return self.local.stream

    def raise_faults(self):
        """Faults found where nothing can be raised, as when memory is dropped."""
        if self.faults:
            faults, self.faults = self.faults, []
            raise DeviceFault(faults[0])

    def synchronize(self):
        for stream in list(self.streams.values()):
            stream.synchronize()


class Event:
    def __init__(self, block=False, disable_timing=False, interprocess=False):
        self.stream = None

    @off_the_clock
    def synchronize(self):
        machine = self.stream.machine
        with machine.lock:
            machine.ledger.waits += 1
            self.stream.run_until(self.clock.get(self.stream, 0))
            _catch_up(machine.host_clock, self.clock)
            machine.raise_faults()


class Stream:
    _handles = itertools.count(16)

    def __init__(self, machine):
        self.machine, self.clock, self.queue = machine, {}, deque()
        self.ptr = next(self._handles)
        machine.streams[self.ptr] = self

    def __enter__(self):
        self.machine.local.entered.append(self)
        return self.use()

    def __exit__(self, *_):
        self.machine.local.entered.pop()
        self.machine.local.entered[-1].use()

    def use(self):
        self.machine.local.stream = self
        return self

    def enqueue(self, work, reads=(), writes=()):
        """``work`` must hold no `Allocation`: a device does not keep dropped memory alive either."""
        with self.machine.lock:
            _catch_up(self.clock, self.machine.host_clock)
            tick = self.clock[self] = self.clock.get(self, 0) + 1
            for allocation in (*reads, *writes):
                allocation.use(self, tick, allocation in writes)
            self.queue.append((tick, work))

    def run_now(self, work, reads=(), writes=()):
        """Run this stream's work, and then ``work``, without the host or any other stream knowing."""
        with self.machine.lock:
            self.enqueue(tuple, reads, writes)
            self.run_until(self.clock[self])
            return work()

    def run_until(self, tick):
        while self.queue and self.queue[0][0] <= tick:
            self.queue.popleft()[1]()

    def record(self, event=None):
        event = event or Event()
        with self.machine.lock:
            _catch_up(self.clock, self.machine.host_clock)
            event.stream, event.clock = self, dict(self.clock)
        return event

    def wait_event(self, event):
        other, tick = event.stream, event.clock.get(event.stream, 0)
        with self.machine.lock:
            _catch_up(self.clock, event.clock)
            self.enqueue(lambda: other.run_until(tick))

    def synchronize(self):
        self.record().synchronize()


class Allocation:
    """Device memory between guard bytes. As in CuPy's pool, it belongs to the stream that asked for it."""

    size = 0

    def __init__(self, machine, nbytes):
        self.machine, self.stream, self.device = machine, machine.stream, machine.local.device
        size = -(-nbytes // 512) * 512
        with machine.lock:
            if machine.used + size > (machine.limit or machine.memory - machine.foreign):
                raise OutOfMemoryError(
                    f"out of memory allocating {size:,} bytes, with {machine.used:,} in use"
                )
            self.size = size
            machine.used += size
            machine.peak, machine.pooled = max(machine.peak, machine.used), max(machine.pooled, machine.used)
        if nbytes < _LAZY:
            self.guarded = np.full(nbytes + 2 * GUARD, POISON, np.uint8)
        else:
            flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE
            self.guarded = np.frombuffer(mmap.mmap(-1, nbytes + 2 * GUARD, flags), np.uint8)
            self.guarded[:GUARD] = self.guarded[-GUARD:] = POISON
        # The pool may have given these bytes to work that is still in this stream.
        self.written, self.read = {self.stream: self.stream.clock.get(self.stream, 0)}, {}

    def use(self, stream, tick, writing):
        if self.device != self.machine.local.device:
            raise DeviceFault(f"an array on GPU {self.device} is used on GPU {self.machine.local.device}")
        for earlier in (self.written, self.read) if writing else (self.written,):
            if any(stream.clock.get(other, 0) < when for other, when in earlier.items()):
                raise DeviceFault("two streams use the same memory, and neither waits for the other")
        if writing:
            self.written, self.read = {stream: tick}, {}
        else:
            self.read[stream] = tick

    @off_the_clock
    def __del__(self):
        if self.size:
            machine, self.guarded = self.machine, None
            machine.used -= self.size
            for other, when in (*self.written.items(), *self.read.items()):
                if max(self.stream.clock.get(other, 0), machine.host_clock.get(other, 0)) < when:
                    machine.faults.append(
                        "device memory went back to the pool while another stream was using it"
                    )


class Pinned(bytearray):
    """Page-locked host memory, which starts as NaN."""

    @classmethod
    @off_the_clock
    def allocate(cls, machine, nbytes):
        self = cls(bytes([POISON]) * nbytes)
        self.machine, self.uses = machine, {}
        self.address = np.frombuffer(self, np.uint8).ctypes.data
        machine.pinned[self.address] = nbytes, self.uses
        return self

    def __del__(self):
        with contextlib.suppress(KeyError):
            del self.machine.pinned[self.address]
        if any(self.machine.host_clock.get(stream, 0) < tick for stream, tick in self.uses.items()):
            self.machine.faults.append("pinned memory went back to the pool while a copy was using it")
            self.machine.pinned[object()] = bytes(self), self  # the late copy needs somewhere to land
