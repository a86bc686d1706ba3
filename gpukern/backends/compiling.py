"""Saying why a first call is slow."""

from __future__ import annotations

import contextlib
import sys
import threading
import time
from collections.abc import Iterator

_MESSAGE = "gpukern: compiling for this machine; later runs reuse the result"


def is_watched() -> bool:
    """Whether a person sees standard error, on a terminal or in a notebook."""
    return "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())


class CompileNotice:
    """One line on a watched standard error, once a process has spent ``patience`` seconds compiling."""

    def __init__(self, patience: float) -> None:
        self._patience, self._said = patience, False
        #: How long the process has spent compiling.
        self.seconds = 0.0

    def _say(self) -> None:
        from tqdm import tqdm

        if not self._said:
            self._said = True
            tqdm.write(_MESSAGE, sys.stderr, nolock=True)  # above any progress bar

    @contextlib.contextmanager
    def __call__(self) -> Iterator[None]:
        timer, start = threading.Timer(self._patience - self.seconds, self._say), time.monotonic()
        if waiting := not self._said and is_watched():
            timer.start()
        try:
            yield
        finally:
            self.seconds += time.monotonic() - start
            if waiting:
                timer.cancel()
                timer.join()


#: Loading the compiler comes before this wait, so the line appears some two seconds into the call.
compiling = CompileNotice(1.5)
