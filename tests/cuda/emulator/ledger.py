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
    #: While `replayed` lasts: the list that takes the emulator's answers, or the iterator over them.
    recording = replaying = None


_EMULATING = _Stopwatch()


def host_seconds():
    """This thread's CPU time, less what it has spent standing in for a device."""
    return time.thread_time() - _EMULATING.seconds


def off_the_clock(function):
    """Leave a function's time out of `host_seconds`."""
    taped = function.__name__ != "__del__"  # which is not called in any fixed order

    @functools.wraps(function)
    def call(*arguments, **keywords):
        if _EMULATING.running:
            return function(*arguments, **keywords)
        if taped and _EMULATING.replaying is not None:
            if (answer := next(_EMULATING.replaying)) is AttributeError:
                raise answer
            return answer
        _EMULATING.running, start, answer = True, time.thread_time(), AttributeError
        try:
            return (answer := function(*arguments, **keywords))
        finally:
            if taped and _EMULATING.recording is not None:
                _EMULATING.recording.append(answer)
            _EMULATING.running = False
            _EMULATING.seconds += time.thread_time() - start

    return call


def replayed(job, repeats):
    """The least CPU time of ``job()`` when the emulator only repeats the answers that it gave the first time.

    Emulating a large job empties the processor's caches between any two of the host's steps, which a card
    would not. The answers hold all the memory that the job ever allocates.
    """
    answers, seconds = [], []
    try:
        _EMULATING.recording = answers
        job()
        _EMULATING.recording = None
        for _ in range(repeats):
            _EMULATING.replaying, start = iter(answers), time.thread_time()
            job()
            seconds.append(time.thread_time() - start)
            assert not list(_EMULATING.replaying), "the job took another course"
    finally:
        _EMULATING.recording = _EMULATING.replaying = None
    return min(seconds)
