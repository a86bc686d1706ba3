"""Launching: long work in short slices, few of them queued, and sums shared out to fill the card."""

from __future__ import annotations

import functools
import math
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np

from gpukern.backends.cuda import variants
from gpukern.backends.cuda.card import LAUNCH_SECONDS
from gpukern.backends.cuda.driver import Device
from gpukern.backends.cuda.source import Variant
from gpukern.backends.protocol import Array, Partial

#: Launches' worth of time that may be queued: the card never idles, and Ctrl-C waits for no more.
QUEUED = 3
#: A processor holds about this many blocks at once, and each then runs as many times slower.
_RESIDENT = 8
_MOST_BLOCKS = 2**31 - 1


class Launcher:
    def __init__(self, device: Device, stream: Any) -> None:
        self.device, self.card, self.stream = device, device.card, stream
        self._marks: deque[Any] = deque()
        self._unmarked_seconds = 0.0

    def run(self, variant: Variant, blocks: int, block_seconds: float, *arguments: Any) -> None:
        """Launch ``blocks`` blocks, none of which takes more than ``block_seconds`` of the whole card."""
        self.slices(
            lambda first, count: self.device.launch(variant, count, (np.int64(first), *arguments)),
            blocks,
            block_seconds,
        )

    def slices(self, launch: Callable[[int, int], None], blocks: int, block_seconds: float) -> None:
        """Call ``launch(first block, blocks)`` for slices that no watchdog would stop."""
        step = int(min(max(LAUNCH_SECONDS / max(block_seconds, 1e-12), self.card.processors), _MOST_BLOCKS))
        for first in range(0, blocks, step):
            count = min(step, blocks - first)
            launch(first, count)
            self._unmarked_seconds += count * block_seconds
            if self._unmarked_seconds >= LAUNCH_SECONDS / 2:
                self._marks.append(self.device.mark(self.stream))
                self._unmarked_seconds = 0.0
                if len(self._marks) > QUEUED:
                    self._marks.popleft().synchronize()

    def shares(self, blocks: float, block_seconds: float, most: float) -> int:
        """Into how many shares to cut each block's terms: up to ``most`` if that fills the card, and in
        any case enough that one block is short. ``blocks`` counts in units of the longest."""
        to_fill = min(self.card.blocks / blocks, most)
        to_be_short = block_seconds * self.card.processors * _RESIDENT / LAUNCH_SECONDS
        return max(int(to_fill), math.ceil(to_be_short), 1)

    @staticmethod
    def longest(seconds: float) -> int:
        """How many items of so many seconds each one launch may take."""
        return max(int(LAUNCH_SECONDS / seconds), 1)

    def merged(self, parts: Array, shifts: Array | None = None) -> Partial:
        """The total of ``parts`` (shares, sums, rows), whose ``shifts`` are (shares, rows)."""
        shares, sums, rows = parts.shape
        if shares == 1:
            return Partial(parts[0], None if shifts is None else shifts[0])
        empty = functools.partial(self.device.cupy.empty, dtype=parts.dtype)
        total = Partial(empty((sums, rows)), None if shifts is None else empty(rows))
        variant = variants.merge(parts.dtype)
        blocks = sums * -(-rows // variant["LANES"])
        self.run(variant, blocks, 0, parts, shifts, np.int32(shares), np.int64(sums), np.int64(rows), *total)
        return total
