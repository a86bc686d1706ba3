"""Samples in spatial order, so that those which matter somewhere can be found without reading the rest."""

from __future__ import annotations

import copy

import numpy as np

from gpukern import costs
from gpukern.backends.protocol import Array
from gpukern.backends.tree import LEAF, TABLE_BITS, Runs, Tree, levels_above
from gpukern.engine.job import Job
from gpukern.engine.problem import Problem
from gpukern.engine.rows import ArrayRows, PlacedNodes, Where, column_ranges, fetched
from gpukern.kernels.traits import Rule
from gpukern.sizes import pieces

#: A search looks at all the samples in a cell of the curve. Beyond so many, that costs more than its walk.
_CROWD = 64


def chunk_size(job: Job) -> int:
    """Points handled at once, in whole leaves, so that their temporaries stay in cache and in the budget."""
    return job.scratch(1, 8) // (64 * LEAF) * LEAF


def gathered(job: Job, points: Where, index: Array | None) -> Array:
    """Scattered rows as one of the backend's arrays: all of them, or those at ``index``."""
    backend = job.backend
    if not isinstance(points, PlacedNodes):
        return backend.upload(points) if index is None else backend.upload(points)[index]
    parts = pieces(len(points if index is None else index), chunk_size(job)) or [slice(0, 0)]
    return backend.xp.concatenate(
        job.map(lambda p: points.take(backend, p if index is None else index[p]), parts)
    )


def spatial_order(
    job: Job, points: Array, bandwidths: np.ndarray, box: np.ndarray | None = None, *, fine: bool = False
) -> Array:
    """The order of the backend's ``points`` along a Z curve through cubic cells. Ties keep their order.

    ``box`` bounds them, if that is known. ``fine`` also orders the points within crowded cells, as when an
    outlier has put all the others in one. It waits for a device.
    """
    backend, xp, (count, dim) = job.backend, job.backend.xp, points.shape
    low, high = column_ranges(points) if box is None else box
    # A key shares its 63 bits with the point's index: NumPy sorts several times faster than it ranks.
    index_bits = count.bit_length()
    bits = min((63 - index_bits) // dim, 2 * TABLE_BITS)
    scale = ((1 << bits) - 1) / max(((high - low) / bandwidths).max(), 1e-200) / bandwidths
    keys = xp.empty(count, np.int64)

    def encode(part: slice) -> None:
        places = backend.curve(points[part], low, scale, bits)
        keys[part] = places << index_bits | xp.arange(part.start, part.stop, dtype=np.int64)

    job.map(encode, pieces(count, chunk_size(job)))
    keys.sort()
    places = keys >> index_bits if fine and count > _CROWD else None
    keys &= (1 << index_bits) - 1
    if places is not None and (places[_CROWD:] == places[:-_CROWD]).any():
        crowded = xp.flatnonzero(
            xp.searchsorted(places, places, "right") - xp.searchsorted(places, places) > LEAF
        )
        cells, digits = xp.empty((len(crowded), dim), np.float64), [places[crowded]]
        backend.pack(points[keys[crowded]], low, scale, cells)
        for _ in range(np.finfo(np.float64).nmant // bits):
            cells = (cells - xp.floor(cells)) * 2.0**bits
            digits.insert(0, backend.curve(cells, np.zeros(dim), np.ones(dim), bits))
        keys[crowded] = keys[crowded][xp.lexsort(xp.stack(digits))]
    return keys


class SampleIndex:
    """A problem's samples as backend arrays: their ``order``, themselves in it, and a tree in bandwidths."""

    def __init__(self, job: Job, problem: Problem) -> None:
        backend, xp, box = job.backend, job.backend.xp, problem.sites.box
        self.centre, self.bandwidths = centre, bandwidths = box.mean(axis=0), problem.bandwidths
        self.nbytes = self.memory(problem)
        given = xp.ascontiguousarray(backend.upload(problem.samples))
        self.order = spatial_order(job, given, bandwidths, box)
        self.samples, points = xp.empty(given.shape, given.dtype), xp.empty(given.shape, np.float64)

        def arrange(part: slice) -> tuple[Array, Array]:
            self.samples[part] = some = ArrayRows(given).take(backend, self.order[part])
            backend.pack(some, centre, 1 / bandwidths, points[part])
            return backend.boxed(points[part], LEAF)

        leaves = job.map(arrange, pieces(len(given), chunk_size(job)))
        low, high = (xp.concatenate(ends) for ends in zip(*leaves, strict=True))
        labels = (
            xp.empty(0, np.int32) if problem.labels is None else backend.upload(problem.labels[1])[self.order]
        )
        self.tree = Tree(points, labels, *backend.branched(low, high), levels_above(len(low)))

    @staticmethod
    def memory(problem: Problem) -> int:
        """Two copies of the points, the order and labels, the boxes, and the search's lists."""
        return len(problem.samples) * (22 * problem.dim + 20)

    @staticmethod
    def seconds(job: Job, problem: Problem) -> float:
        each = costs.INDEX_SAMPLE + costs.INDEX_COORDINATE * problem.dim / job.threads
        return costs.INDEX_START + len(problem.samples) * each / job.backend.pace.planning

    def centred(self, job: Job) -> SampleIndex:
        """The same index, with every coordinate counted from the samples' centre."""
        moved = copy.copy(self)
        moved.samples, moved.centre = job.backend.xp.empty(self.samples.shape), np.zeros_like(self.centre)
        job.backend.pack(self.samples, self.centre, np.ones_like(self.centre), moved.samples)
        return moved

    def search(self, job: Job, low: Array, high: Array, rule: Rule) -> tuple[Runs, Array]:
        """The samples that matter to each box, and the bandwidths within which all its points have one."""
        backend = job.backend
        centre, scale = backend.upload(np.array([self.centre, 1 / self.bandwidths]))
        low, high = ((backend.upload(ends) - centre) * scale for ends in (low, high))
        runs, farthest = backend.search(self.tree, low, high, rule)
        return runs, backend.xp.sqrt(farthest) if rule.squared else farthest

    def distance_bound(self, job: Job, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """For each host box, a distance in bandwidths within which every point of it has a sample."""
        centres = job.backend.upload((low + high) / 2)
        distance = fetched(job.backend, self.search(job, centres, centres, Rule(True, 0.0))[1])
        return distance + np.linalg.norm((high - low) / self.bandwidths, axis=1) / 2


def index_of(job: Job, problem: Problem) -> SampleIndex:
    key = "index", job.backend.on_host, problem.bandwidths.tobytes()
    return problem.sites.keep(key, lambda: SampleIndex(job, problem))
