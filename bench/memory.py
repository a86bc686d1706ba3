"""The most memory that this process, and perhaps its children, have held."""

from __future__ import annotations

import contextlib
import ctypes
import gc
import sys
import threading
from pathlib import Path

import psutil

#: Seconds between looks at a tree of processes: often enough for a peak, too seldom to slow the work.
_POLL = 0.05
#: Finding the tree reads every process on the machine, so it is done on only one look in so many.
_LOOKS = 20


def _high_water() -> int:
    if sys.platform == "linux":  # getrusage would count the parent's memory from before exec
        return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


class Peak:
    """Resident bytes at the start of a ``with`` block, and the most within it.

    Only Linux can forget an earlier peak: elsewhere ``most`` is an upper bound.
    """

    def __init__(self, children: bool) -> None:
        self._children, self._done = children, threading.Event()
        self._watcher = threading.Thread(target=self._watch, daemon=True)

    def _tree(self) -> list[psutil.Process]:
        me = psutil.Process()
        return [me, *(me.children(recursive=True) if self._children else ())]

    @staticmethod
    def _held(tree: list[psutil.Process]) -> int:
        total = 0
        for process in tree:
            with contextlib.suppress(psutil.NoSuchProcess):
                total += process.memory_info().rss
        return total

    def _watch(self) -> None:
        looks = 0
        while self._children and not self._done.wait(_POLL):
            if looks % _LOOKS == 0:
                tree = self._tree()
            self.most, looks = max(self.most, self._held(tree)), looks + 1

    def __enter__(self) -> Peak:
        gc.collect()
        if sys.platform == "linux":
            # Freed memory that glibc still holds would be reused unseen.
            with contextlib.suppress(AttributeError):
                ctypes.CDLL(None).malloc_trim(0)
            with contextlib.suppress(OSError):
                Path("/proc/self/clear_refs").write_text("5")
        self.start = self.most = self._held(self._tree())
        self._watcher.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._watcher.join()
        self.most = max(self.most, _high_water())
