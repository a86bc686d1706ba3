"""One operation's run: its backend, budget, threads, progress and interruption."""

from __future__ import annotations

import dataclasses
import os
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from gpukern.backends.compiling import is_watched
from gpukern.backends.protocol import Backend

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

#: The smallest budget accepted: a block of rows and a few samples must fit.
LEAST_MEMORY = 1 << 16


def default_threads() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Progress:
    """A bar on a terminal or in a notebook, nothing in a pipe; or calls of ``show(share_done)``."""

    def __init__(self, show: bool | Callable[[float], Any] = False) -> None:
        self._show, self.done, self._lock = show, 0.0, threading.Lock()
        self._bar: Any = None
        if show is True and is_watched():
            from tqdm.auto import tqdm

            self._bar = tqdm(
                total=1.0, leave=False, delay=0.3, bar_format="{l_bar}{bar}| {elapsed}<{remaining}"
            )

    def advance(self, share: float) -> None:
        with self._lock:
            self.done = min(self.done + share, 1.0)
            if self._bar is not None:
                self._bar.update(self.done - self._bar.n)
            elif callable(self._show):
                self._show(self.done)

    def part(self, share: float) -> Callable[[float], None]:
        """The ``progress=`` of one step, which fills ``share`` of this bar. Its reports may fall back."""
        shown = 0.0

        def show(done: float) -> None:
            nonlocal shown
            if (done := min(done, 1.0)) > shown:
                self.advance((done - shown) * share)
                shown = done

        return show

    def __enter__(self) -> Progress:
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        if error is None and self.done < 1:
            self.advance(1.0)
        if self._bar is not None:
            self._bar.close()


class _Stopped(Exception):
    """Ends a worker because another has failed, or the user has interrupted."""


@dataclass
class Job:
    """``dtype`` is the working type. ``share`` is how much of the progress bar this job fills."""

    backend: Backend
    dtype: np.dtype
    memory: int
    threads: int = 1
    progress: Progress = field(default_factory=Progress)
    share: float = 1.0
    _stop: threading.Event = field(default_factory=threading.Event)
    _worker: threading.local = field(default_factory=threading.local)

    def __post_init__(self) -> None:
        self.backend.budget = self.memory // self.threads

    def advance(self, share: float = 0.0) -> None:
        """Record that a share of the job is done. This is also where a stopped job ends."""
        if self._stop.is_set():
            raise _Stopped
        if share * self.share:
            self.progress.advance(share * self.share)

    def scratch(self, tiles: int, parts: int) -> int:
        """The bytes for one thread's step: one in ``parts`` of its budget. On the host that is also at most
        so many ``tiles``, to stay in cache. A device does better with few, large steps."""
        share = self.memory // (parts * self.threads)
        return min(tiles * self.backend.pace.tile_bytes, share) if self.backend.on_host else share

    def part(self, share: float, **changes: Any) -> Job:
        """The job for a step that is ``share`` of this one."""
        return dataclasses.replace(self, share=self.share * share, **changes)

    def map(self, work: Callable[[Item], Outcome], items: Sequence[Item]) -> list[Outcome]:
        """``work`` on every item, on all threads, with the outcomes in order. Nested calls run serially."""
        if min(self.threads, len(items)) <= 1 or getattr(self._worker, "busy", False):
            return [work(item) for item in items]
        outcomes: list[Any] = [None] * len(items)
        failures: list[BaseException] = []
        queue, lock = iter(range(len(items))), threading.Lock()

        def take() -> int | None:
            with lock:
                return next(queue, None)

        def serve() -> None:
            self._worker.busy = True
            try:
                with np.errstate(all="ignore"):
                    while (index := take()) is not None:
                        self.advance()
                        outcomes[index] = work(items[index])
            except _Stopped:
                pass
            except BaseException as error:
                failures.append(error)
                self._stop.set()
            finally:
                self._worker.busy = False

        # Threads live for one call, so there is no pool for a fork to inherit in a broken state.
        helpers = [threading.Thread(target=serve) for _ in range(min(self.threads, len(items)) - 1)]
        try:
            for helper in helpers:
                helper.start()
            serve()
            for helper in helpers:
                helper.join()
        except BaseException:
            self._stop.set()
            for helper in filter(threading.Thread.is_alive, helpers):
                helper.join()
            raise
        if failures:
            raise failures[0]
        return outcomes

    def shrinking(self, attempt: Callable[[], Outcome], release: Callable[[], None]) -> Outcome:
        """Call ``attempt``, which plans from ``memory``, with half as much after each failed allocation.

        ``release`` first drops what earlier attempts have kept.
        """
        while True:
            try:
                return attempt()
            except self.backend.out_of_memory:
                if self.memory < 2 * LEAST_MEMORY:
                    raise
            release()
            self.memory = self.backend.budget = self.memory // 2
