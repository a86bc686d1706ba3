"""What a job asks of the bus and the driver, as the emulator counts it."""

import functools
import threading
import time
from dataclasses import dataclass


@dataclass
class Ledger:
    #: Bytes to the device and from it. A kernel's scalar arguments are not counted.
    up: int = 0
    down: int = 0
    #: Times that the host stops until the device has caught up.
    waits: int = 0
    #: Raw kernels, and calls of CuPy that write device memory. A sort counts once, though it takes several.
    launches: int = 0
    #: Bytes of device memory in the operands and results of those launches.
    traffic: int = 0


class _Stopwatch(threading.local):
    seconds, running = 0.0, False


_EMULATING = _Stopwatch()


def host_seconds():
    """This thread's CPU time, less what it has spent standing in for a device."""
    return time.thread_time() - _EMULATING.seconds


def off_the_clock(function):
    """Leave a function's time out of `host_seconds`."""

    @functools.wraps(function)
    def call(*arguments, **keywords):
        if _EMULATING.running:
            return function(*arguments, **keywords)
        _EMULATING.running, start = True, time.thread_time()
        try:
            return function(*arguments, **keywords)
        finally:
            _EMULATING.running = False
            _EMULATING.seconds += time.thread_time() - start

    return call
