"""Samples that lie in series, cut across those into slices, such as a day's readings at all the stations."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gpukern.backends.protocol import PATCH_STEP, Array, Backend
from gpukern.engine.rows import fetched
from gpukern.kriging.levels import z_order
from gpukern.kriging.likelihood import WHOLE
from gpukern.kriging.series import Series
from gpukern.sizes import round_up, some_rows

#: A slice holds about half of the stations or more, and so many samples for each coefficient of the trend.
_SAMPLES_EACH = 3


class Slices(NamedTuple):
    """Samples at one place along the series stay together. A large slice is cut into patches of near ones."""

    #: Each slice's place along the series, and its first patch.
    places: np.ndarray
    firsts: np.ndarray
    #: The samples of each patch, padded with -1. The stations come in the same order in every slice.
    members: np.ndarray

    @classmethod
    def of(cls, backend: Backend, points: Array, series: Series, coefficients: int) -> Slices:
        least = max(series.stations // 2, _SAMPLES_EACH * coefficients)
        across = np.where(np.arange(points.shape[1]) == series.axis, 0.0, 1.0)
        near = fetched(backend, z_order(backend, points * backend.upload(across))[0])
        along = fetched(backend, points[:, series.axis])[near]
        _, own, counts = np.unique(along, return_inverse=True, return_counts=True)
        slices = np.unique((counts.cumsum() - counts) // least, return_inverse=True)[1][own]
        order, sizes = np.argsort(slices, kind="stable"), np.bincount(slices)
        patches = -(-sizes // WHOLE)
        firsts, each = patches.cumsum() - patches, -(-sizes // patches)
        ranks = np.arange(len(order)) - (sizes.cumsum() - sizes).repeat(sizes)
        patch, place = np.divmod(ranks, each.repeat(sizes))
        members = np.full((patches.sum(), round_up(int(each.max()), PATCH_STEP)), -1)
        members[patch + firsts.repeat(sizes), place] = near[order]
        start = along.min()
        return cls(start + np.bincount(slices, along - start) / sizes, firsts, members)

    def cross(self, count: int) -> np.ndarray:
        """About so many samples: half from every station at a few times, and half from a few at all times."""
        usual = int(np.count_nonzero(self.members >= 0)) // len(self.members)
        across = self.members[some_rows(len(self.members), max(count // (2 * usual), 1))]
        firsts = self.firsts[some_rows(len(self.firsts), count // 2)]
        both = np.union1d(across, self.members[firsts, : count // (2 * len(firsts))])
        return both[both >= 0]
