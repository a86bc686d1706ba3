"""A smooth's sums at every row, held on the host between one batch of samples and the next."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from gpukern.backends.protocol import Partial, no_shift
from gpukern.engine.partials import merge
from gpukern.engine.result import Collector
from gpukern.engine.rows import column_ranges
from gpukern.operations.smooths import Smooth, centre_and_scale
from gpukern.sizes import pieces

#: Rows merged or finished at once, so that the temporaries stay in cache.
SLAB = 1 << 14


@dataclass(eq=False)
class HeldSums:
    """A `Partial` on the host in float64, with flattened rows, whose shift includes the weights' scale.

    Its columns are centred and scaled to ``ranges``, the values' least and greatest. Its sums begin with
    ``blocks`` runs of a mass and those columns: one, and with moments one more for each axis.
    """

    sums: np.ndarray
    shift: np.ndarray
    ranges: np.ndarray
    blocks: int
    #: The type in which they were summed, and by what.
    working: np.dtype
    backend: str
    method: str

    @classmethod
    def collected(cls, smooth: Smooth, collector: Collector, ranges: np.ndarray, method: str) -> HeldSums:
        problem, job, (sums, shift) = smooth.problem, smooth.job, collector.partial()
        assert shift is not None
        shift -= math.log2(problem.columns.weight_scale)
        how = job.dtype, job.backend.name, method
        return cls(
            sums.reshape(len(sums), -1), shift.reshape(-1), ranges, 1 + problem.dim * problem.moments, *how
        )

    def without(self, rows: np.ndarray) -> HeldSums:
        """Empty the rows of a mask."""
        self.sums[:, rows.reshape(-1)], self.shift[rows.reshape(-1)] = 0, no_shift(np.dtype(np.float32))
        return self

    def slab(self, rows: slice, ranges: np.ndarray | None = None) -> Partial:
        """A copy of some rows, with the columns centred and scaled to wider ``ranges`` if they are given."""
        sums = self.sums[:, rows].copy()
        if ranges is not None and (ranges != self.ranges).any():
            (centre, scale), (to_centre, to_scale) = (centre_and_scale(*r) for r in (self.ranges, ranges))
            width = 1 + len(centre)
            for block in pieces(self.blocks * width, width):
                columns = sums[block][1:]
                columns *= (scale / to_scale)[:, None]
                columns += ((centre - to_centre) / to_scale)[:, None] * sums[block.start]
        return Partial(sums, self.shift[rows].copy())

    def absorb(self, other: HeldSums) -> HeldSums:
        """Add ``other``, which is left as it is."""
        ranges, sums, shift = column_ranges(np.vstack([self.ranges, other.ranges])), self.sums, self.shift
        with np.errstate(all="ignore"):
            for rows in pieces(len(shift), SLAB):
                sums[:, rows], shift[rows] = merge(np, other.slab(rows, ranges), self.slab(rows, ranges))
        self.ranges = ranges
        self.working = min(self.working, other.working, key=lambda dtype: dtype.itemsize)
        return self
