"""Samples with their values and noise, and the merging of several into one."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np


class Measurements(NamedTuple):
    """Host arrays in float64: ``points`` (n, d), ``values`` (n, C) and the ``noise`` variances (n,)."""

    points: np.ndarray
    values: np.ndarray
    noise: np.ndarray

    def take(self, index: np.ndarray) -> Measurements:
        return Measurements(*(array.take(index, axis=0) for array in self))

    def merged(self, starts: np.ndarray) -> Measurements:
        """One measurement for each run from one of ``starts`` to the next: its mean, weighted by precision.

        In a run that has samples free of noise, only those count.
        """
        if len(starts) == len(self.noise):
            return self
        lengths = np.diff(starts, append=len(self.noise))
        least = np.minimum.reduceat(self.noise, starts)
        share = np.divide(
            least.repeat(lengths), self.noise, out=np.ones(len(self.noise)), where=self.noise > 0
        )
        total = np.add.reduceat(share, starts)

        def mean(array: np.ndarray) -> np.ndarray:
            offsets = array - array[starts].repeat(lengths, axis=0)  # so that equal numbers stay as they are
            return array[starts] + np.add.reduceat(offsets * share[:, None], starts) / total[:, None]

        return Measurements(mean(self.points), mean(self.values), least / total)


def equal_rows(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The order that sorts the rows, and where each run of equal ones starts in it."""
    order = np.argsort(rows[:, 0])
    tied = np.diff(rows[order, 0]) == 0
    places = np.flatnonzero(np.r_[tied, False] | np.r_[False, tied])  # only these need the slower sort
    order[places] = order[places][np.lexsort(rows[order[places]].T[::-1])]
    opens = np.ones(len(rows), bool)
    opens[places[1:]] = np.diff(rows[order[places]], axis=0).any(axis=1)
    return order, np.flatnonzero(opens)
