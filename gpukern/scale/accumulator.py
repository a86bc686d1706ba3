"""The unfinished sums of some of the samples, which take in those of others."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gpukern.backends.protocol import Partial
from gpukern.engine.partials import merge
from gpukern.operations.weighted import centre_and_scale
from gpukern.sizes import pieces

#: Rows merged or finished at once, so that the temporaries stay in cache.
SLAB = 1 << 14


@dataclass(eq=False)
class Sums:
    """A `Partial` on the host in float64, with flattened rows, whose shift includes the weights' scale.

    Its columns are centred and scaled to ``ranges``, the values' least and greatest. Its sums begin with
    ``blocks`` runs of a mass and those columns: one, and with moments one more for each axis.
    """

    sums: np.ndarray
    shift: np.ndarray
    ranges: np.ndarray | None
    blocks: int
    #: The type in which they were summed, and by what.
    working: np.dtype
    backend: str
    method: str

    def slab(self, rows: slice, ranges: np.ndarray | None = None) -> Partial:
        """A copy of some rows, with the columns centred and scaled to wider ``ranges`` if they are given."""
        sums = self.sums[:, rows].copy()
        if self.ranges is not None and ranges is not None and (ranges != self.ranges).any():
            (centre, scale), (to_centre, to_scale) = (centre_and_scale(*r) for r in (self.ranges, ranges))
            width = 1 + len(centre)
            for block in pieces(self.blocks * width, width):
                columns = sums[block][1:]
                columns *= (scale / to_scale)[:, None]
                columns += ((centre - to_centre) / to_scale)[:, None] * sums[block.start]
        return Partial(sums, self.shift[rows].copy())

    def absorb(self, other: Sums) -> Sums:
        """Add ``other``, which is left as it is."""
        ranges = None
        if self.ranges is not None and other.ranges is not None:
            both = np.vstack([self.ranges, other.ranges])
            ranges = np.array([both.min(axis=0), both.max(axis=0)])
        sums, shift = self.sums, self.shift
        with np.errstate(all="ignore"):
            for rows in pieces(len(shift), SLAB):
                sums[:, rows], shift[rows] = merge(np, other.slab(rows, ranges), self.slab(rows, ranges))
        self.ranges = ranges
        self.working = min(self.working, other.working, key=lambda dtype: dtype.itemsize)
        return self


@dataclass(eq=False)
class Tally:
    """A smooth's sums, by name, over ``count`` samples, and the rows within ``max_distance`` of one."""

    sums: dict[str, Sums]
    covered: np.ndarray | None
    count: int

    def absorb(self, other: Tally) -> Tally:
        """Add ``other``, which is left as it is."""
        for name, sums in self.sums.items():
            sums.absorb(other.sums[name])
        if self.covered is not None:
            self.covered |= other.covered
        self.count += other.count
        return self

    def __sizeof__(self) -> int:
        """Dask places tasks, and spills their results, by this."""
        return sum(part.sums.nbytes + part.shift.nbytes for part in self.sums.values())
