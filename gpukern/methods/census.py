"""A quick guess, for plans, at how the samples lie around the rows."""

from __future__ import annotations

import functools
import math

import numpy as np

from gpukern.backends.protocol import Array
from gpukern.engine.job import Job
from gpukern.engine.problem import Problem
from gpukern.engine.rows import PlacedNodes, fetched, picked
from gpukern.geometry.grid import Grid
from gpukern.kernels.traits import Rule

_ROWS, _SAMPLES = 64, 1024
#: Ranks of the two neighbours from whose distances the local density is read.
_NEAR, _FARTHER = 4, 32
_SEVERAL = 8


@functools.cache
def _shares(count: int, dim: int) -> np.ndarray:
    return np.random.default_rng(0).random((count, dim))


def _some(job: Job, points: Array | PlacedNodes, count: int) -> np.ndarray:
    """Points at fixed, irregular places in the array, which no period in its order can alias."""
    index = np.arange(min(len(points), count))
    if len(points) > count:
        index = ((index + _shares(count, 1)[:, 0]) * (len(points) / count)).astype(np.int64)
    is_array = not isinstance(points, PlacedNodes)
    points = picked(job.backend, points, index) if is_array else points.take(job.backend, index)
    return fetched(job.backend, points).astype(np.float64)


class Census:
    """Distances, in bandwidths, from a few rows to a few samples.

    ``nearest`` is each row's likely distance to the nearest of all the samples, and ``spread`` the
    rows' extent along each axis. The problem's samples may stand for a larger ``total``.
    """

    def __init__(self, job: Job, problem: Problem, total: int | None = None) -> None:
        if isinstance(problem.where, Grid):
            low, high = problem.sites.row_box
            rows = low + (high - low) * _shares(_ROWS, problem.dim)
        else:
            rows = _some(job, problem.where, _ROWS)
        samples = _some(job, problem.samples, _SAMPLES)
        self.bandwidths = problem.bandwidths
        squared, term = np.zeros((2, len(rows), len(samples)))
        for x, y, h in zip(rows.T, samples.T, self.bandwidths, strict=True):
            squared += np.square(np.subtract.outer((x - y[0]) / h, (y - y[0]) / h, out=term), out=term)
        squared.sort(axis=1)
        # Past the first few, one distance stands for each several.
        ranks = np.r_[0 : min(_FARTHER, len(samples)), _FARTHER : len(samples) : _SEVERAL]
        self._distances = distances = np.sqrt(squared[:, ranks])
        self._counts = np.append(ranks, len(samples))
        self.total = total or len(problem.samples)
        self._each, self._dim = self.total / len(samples), problem.dim
        self.nearest = distances[:, 0]
        self.spread = np.ptp(rows, axis=0) / self.bandwidths
        if self._each > 1:
            # Inside the data, rank grows as distance ** d. Outside, it does so from the data's edge.
            near, farther = distances[:, _NEAR - 1], distances[:, _FARTHER - 1]
            edge = near - (farther - near) / ((_FARTHER / _NEAR) ** (1 / self._dim) - 1)
            self._edge = np.where(edge > 0.6 * near, np.minimum(edge, self.nearest), 0)
            self._scale = np.maximum(near - self._edge, 1e-30)
            self.nearest = self._edge + self._scale * (_NEAR * self._each) ** (-1 / self._dim)

    def wanted(self, within: np.ndarray | None) -> np.ndarray:
        """Which rows have a sample within a distance per axis."""
        return self.nearest <= (math.inf if within is None else (within / self.bandwidths).max())

    def visited(self, rule: Rule, half_diagonal: float) -> np.ndarray:
        """How many samples matter to a box about each row."""
        near = self.nearest
        reach = rule._replace(margin=rule.margin + rule.slope * half_diagonal).limit(near)
        if not rule.squared:  # an L1 ball holds about as much as a round one of this radius
            reach /= math.sqrt(self._dim) ** 0.7
        # A box widens the ball in full only where samples lie all around it.
        reach = reach + half_diagonal * np.sqrt(np.maximum(1 - (near / reach) ** 2, 0)) * 0.9
        count = self._counts[(self._distances <= reach[:, None]).sum(axis=1)]
        if self._each > 1:
            local = _NEAR * (np.maximum(reach - self._edge, 0) / self._scale) ** self._dim
            count = np.where(count >= _NEAR, count, np.minimum(local, _NEAR))
        return count * self._each


def census(job: Job, problem: Problem) -> Census:
    """One census serves every method's estimate."""
    return problem.sites.note(("census", problem.bandwidths.tobytes()), lambda: Census(job, problem))
