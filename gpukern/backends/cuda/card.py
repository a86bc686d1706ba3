"""A card's fixed properties, and the speeds that plans assume of it."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gpukern import costs
from gpukern.backends.protocol import Pace

#: The longest that one launch is planned to take. Desktops reset a card after two seconds.
LAUNCH_SECONDS = 0.1
#: Blocks for each processor that a launch aims at: a few rounds of as many as fit, so the last costs little.
_BLOCKS_PER_PROCESSOR = 32


class Card(NamedTuple):
    name: str
    capability: tuple[int, int]
    processors: int
    clock: float  # in hertz
    memory: int
    float64_ratio: int  # how many float32 operations take the time of one in float64

    @property
    def instructions(self) -> float:
        """Float32 instructions a second, over all threads."""
        return self.processors * self.clock * (64 if self.capability <= (8, 0) else 128)

    def seconds(self, instructions: float, dtype: np.dtype) -> float:
        return instructions * (1 if dtype == np.float32 else self.float64_ratio) / self.instructions

    @property
    def blocks(self) -> int:
        """How many blocks keep the card busy."""
        return self.processors * _BLOCKS_PER_PROCESSOR

    @property
    def pace(self) -> Pace:
        """Speeds from the kernels' instruction counts, with a margin; none is a measurement."""
        elements = self.processors * self.clock / 2  # cards have about 8 bytes a cycle for each processor
        return Pace(
            pairs=self.instructions / 10,
            products=self.instructions / 2,
            stencil_points=self.instructions / 40,
            elements=elements,
            tile_seconds=LAUNCH_SECONDS / 2,
            tile_bytes=min(max(self.processors, 4), 128) << 19,
            planning=elements / costs.NUMBA_ELEMENTS,
        )
