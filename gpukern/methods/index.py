"""Samples in spatial order, so that those which matter somewhere can be found without reading the rest."""

from __future__ import annotations

import copy
import functools

import numpy as np

from gpukern import costs
from gpukern.backends.tree import FAN, LEAF, Runs, Tree
from gpukern.engine.job import Job
from gpukern.engine.problem import Problem
from gpukern.engine.rows import column_ranges, fetched
from gpukern.kernels.traits import Rule
from gpukern.sizes import pieces

#: Bits of a coordinate that one table look-up interleaves.
_TABLE_BITS = 11


def chunk_size(job: Job) -> int:
    """Points handled at once, in whole leaves, so that their temporaries stay in cache and in the budget."""
    return min(job.backend.pace.tile_bytes, job.memory // (8 * job.threads)) // (64 * LEAF) * LEAF


@functools.cache
def _spaced_bits(dim: int) -> np.ndarray:
    """Each number with its bits moved ``dim`` places apart."""
    numbers = np.arange(1 << _TABLE_BITS)
    return sum(((numbers >> bit) & 1) << (bit * dim) for bit in range(min(_TABLE_BITS, 62 // dim)))  # type: ignore[return-value]


def spatial_order(job: Job, points: np.ndarray, bandwidths: np.ndarray) -> np.ndarray:
    """The order of host ``points`` along a Z curve through cubic cells. Ties keep their order."""
    count, dim = points.shape
    low, high = column_ranges(points)
    # A key shares its 63 bits with the point's index: NumPy sorts several times faster than it ranks.
    index_bits = count.bit_length()
    bits = min((63 - index_bits) // dim, 2 * _TABLE_BITS)
    scale = ((1 << bits) - 1) / max(((high - low) / bandwidths).max(), 1e-200) / bandwidths
    keys, table = np.empty(count, np.int64), _spaced_bits(dim)

    def encode(part: slice) -> None:
        key = np.zeros(part.stop - part.start, np.int64)
        for axis in range(dim):
            cell = ((points[part, axis] - low[axis]) * scale[axis]).astype(np.int64)
            for shift in range(0, bits, _TABLE_BITS):
                key |= table.take((cell >> shift) & (len(table) - 1)) << (shift * dim + axis)
        keys[part] = key << index_bits | np.arange(part.start, part.stop)

    job.map(encode, pieces(count, chunk_size(job)))
    keys.sort()
    keys &= (1 << index_bits) - 1
    return keys


def _grouped(ufunc: np.ufunc, boxes: np.ndarray, size: int) -> np.ndarray:
    """``ufunc`` over each ``size`` rows; the last group may be short."""
    out = boxes[::size].copy()
    for offset in range(1, size):
        for axis in range(boxes.shape[1]):
            some = boxes[offset::size, axis]
            ufunc(out[: len(some), axis], some, out=out[: len(some), axis])
    return out


class SampleIndex:
    """A problem's samples on the host: their ``order``, themselves in it, and a tree in bandwidths."""

    def __init__(self, job: Job, problem: Problem) -> None:
        self.centre = problem.sites.box.mean(axis=0)
        self.bandwidths = bandwidths = problem.bandwidths
        self.nbytes = self.memory(problem)
        given = fetched(job.backend, problem.samples)
        self.order = spatial_order(job, given, bandwidths)
        self.samples, points = np.empty(given.shape, given.dtype), np.empty(given.shape)

        def arrange(part: slice) -> tuple[np.ndarray, np.ndarray]:
            for axis in range(problem.dim):
                self.samples[part, axis] = column = given[:, axis][self.order[part]]
                points[part, axis] = (column - self.centre[axis]) / bandwidths[axis]
            return _grouped(np.minimum, points[part], LEAF), _grouped(np.maximum, points[part], LEAF)

        lows, highs = (
            [np.concatenate(ends)]
            for ends in zip(*job.map(arrange, pieces(len(given), chunk_size(job))), strict=True)
        )
        while len(lows[-1]) > 1:
            lows.append(_grouped(np.minimum, lows[-1], FAN))
            highs.append(_grouped(np.maximum, highs[-1], FAN))
        labels = np.empty(0, np.int32) if problem.labels is None else problem.labels[1][self.order]
        self.tree = Tree(
            points, labels, np.concatenate(lows), np.concatenate(highs), np.cumsum([0, *map(len, lows)])
        )

    @staticmethod
    def memory(problem: Problem) -> int:
        """Two copies of the points, the order and labels, the boxes, and the search's lists."""
        return len(problem.samples) * (22 * problem.dim + 20)

    @staticmethod
    def seconds(job: Job, problem: Problem) -> float:
        each = costs.INDEX_SAMPLE + costs.INDEX_COORDINATE * problem.dim / job.threads
        return costs.INDEX_START + len(problem.samples) * each

    def centred(self) -> SampleIndex:
        """The same index, with every coordinate counted from the samples' centre."""
        moved = copy.copy(self)
        moved.samples, moved.centre = self.samples - self.centre, np.zeros_like(self.centre)
        return moved

    def search(self, job: Job, low: np.ndarray, high: np.ndarray, rule: Rule) -> tuple[Runs, np.ndarray]:
        """The samples that matter to each box, and the bandwidths within which all its points have one."""
        low, high = ((ends - self.centre) / self.bandwidths for ends in (low, high))
        runs, farthest = job.backend.search(self.tree, low, high, rule)
        return runs, np.sqrt(farthest) if rule.squared else farthest

    def distance_bound(self, job: Job, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """For each box, a distance in bandwidths within which every point of it has a sample."""
        centres = (low + high) / 2
        _, distance = self.search(job, centres, centres, Rule(True, 0.0))
        return distance + np.linalg.norm((high - low) / self.bandwidths, axis=1) / 2


def index_of(job: Job, problem: Problem) -> SampleIndex:
    return problem.sites.keep(("index", problem.bandwidths.tobytes()), lambda: SampleIndex(job, problem))
