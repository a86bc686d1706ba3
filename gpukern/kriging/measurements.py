"""Samples with their values and noise, and the merging of several into one."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gpukern.backends.protocol import Array, Backend
from gpukern.engine.rows import fetched
from gpukern.kriging.holding import on_side
from gpukern.kriging.spans import Spans


class Measurements(NamedTuple):
    """A backend's float64 arrays: ``points`` (n, d), ``values`` (n, C) and the ``noise`` variances (n,).

    Any covariates are further columns of ``values``, so that they are sorted and merged with them. The
    trend's basis tells them apart.
    """

    points: Array
    values: Array
    noise: Array

    def on(self, backend: Backend) -> Measurements:
        return Measurements(*(on_side(backend, array) for array in self))

    def take(self, index: Array) -> Measurements:
        return Measurements(*(array.take(index, axis=0) for array in self))

    def merged(self, spans: Spans) -> Measurements:
        """One measurement for each run: its mean, weighted by precision.

        In a run that has samples free of noise, only those count.
        """
        if len(spans.starts) == len(self.noise):
            return self
        least = spans.least(self.noise)
        share = spans.backend.xp.where(self.noise > 0, spans.each(least) / self.noise, 1.0)
        total = spans.sum(share)

        def mean(array: Array) -> Array:
            firsts = array.take(spans.starts, axis=0)  # taken out, so that equal numbers stay as they are
            return firsts + spans.sum((array - spans.each(firsts)) * share[:, None]) / total[:, None]

        return Measurements(mean(self.points), mean(self.values), least / total)


def equal_rows(backend: Backend, rows: Array) -> tuple[Array, Spans]:
    """The order that sorts the rows, and the runs of equal ones in it."""
    xp = backend.xp
    order, tied, opens = xp.argsort(rows[:, 0]), xp.zeros(len(rows) + 1, bool), xp.ones(len(rows), bool)
    tied[1:-1] = xp.diff(rows[:, 0][order]) == 0
    if len(places := xp.flatnonzero(tied[1:] | tied[:-1])):  # only these need the slower sort
        order[places] = order[places][xp.lexsort(rows[order[places]].T[::-1])]
        opens[places[1:]] = xp.diff(rows[order[places]], axis=0).any(axis=1)
    return order, Spans(backend, xp.flatnonzero(opens), len(rows))


def without_copies(backend: Backend, data: Measurements) -> Measurements:
    """Sorted, and with each row once where a table has listed it several times, as a join does.

    Readings at one place may also be equal by chance, such as rounded ones. So a place's rows count as copies
    only by the factor that all their numbers share: 12 and 24 become 1 and 2, but 7 and 3 stay.
    """
    xp = backend.xp
    values = xp.where(xp.isnan(data.values), np.finfo(np.float64).max, data.values)  # gaps are equal
    order, runs = equal_rows(backend, xp.concatenate([data.points, values, data.noise[:, None]], axis=1))
    if len(runs.starts) == len(order):
        return data.take(order)
    firsts = order[runs.starts]
    moves = xp.concatenate([xp.ones(1, bool), xp.diff(data.points[firsts], axis=0).any(axis=1)])
    counts, opens = fetched(backend, runs.lengths), fetched(backend, moves)
    copies = np.gcd.reduceat(counts, np.flatnonzero(opens))[opens.cumsum() - 1]
    return data.take(firsts[backend.upload(np.arange(len(counts)).repeat(counts // copies))])
