"""Which samples can matter to each part of a grid, found in one pass over them and without sorting them.

The samples are counted in small cells. The occupied cells' centres stand in for them in a tree search, for
a few hundred *patches* of the grid, under a rule that is loosened by the size of a cell.
"""

from __future__ import annotations

import dataclasses
import math

import numpy as np

from gpukern import costs
from gpukern.engine.job import Job
from gpukern.engine.problem import Problem, Sites
from gpukern.geometry.tiles import Tile, any_per_block, block_boxes, halved
from gpukern.kernels.traits import Rule
from gpukern.methods.index import SampleIndex, chunk_size
from gpukern.sizes import pieces

#: About how many patches there are. With the cells, they bound the search's time.
_PATCHES = 256
#: A patch is shrunk to its wanted nodes in steps of this share of its side.
_STEPS = 8


def seconds(job: Job, problem: Problem) -> float:
    passes = len(problem.samples) * (6 + 4 * problem.dim) / job.backend.pace.elements
    return passes / job.threads + 100 * costs.CALL


def _loosened(rule: Rule, half: np.ndarray) -> Rule:
    """For centres, when both the nearest sample and any other may be ``half`` from their own on each axis."""
    if not rule.squared:
        by = float(half.sum())
        return rule._replace(margin=rule.margin + (2 + rule.growth) * by, cap=rule.cap + by)
    # The limit is at most `rate * nearest + root`, and grows no faster than that.
    by, root = float(np.linalg.norm(half)), math.sqrt(rule.margin)
    rate = max(math.sqrt(1 + rule.growth), rule.slope / (2 * root) if rule.slope else 0)
    more = (1 + rate) * by
    return rule._replace(
        margin=(root + more) ** 2, slope=rule.slope + 2 * more * rate, cap=(math.sqrt(rule.cap) + by) ** 2
    )


class Sketch:
    """Of a problem on a grid, on the host. For a plan, one sample in every ``stride`` will do.

    It has at ``most`` so many cells, whose numbers take 16 bits.
    """

    def __init__(
        self,
        job: Job,
        problem: Problem,
        wanted: np.ndarray | None = None,
        stride: int = 1,
        most: int = 1 << 16,
    ) -> None:
        grid, bandwidths = problem.where, problem.bandwidths
        samples, (low, high) = problem.samples[::stride], problem.sites.box
        spans = np.maximum(high - low, 1e-9 * bandwidths)
        shape = [1] * problem.dim
        while 2 * math.prod(shape) <= min(most, len(problem.samples) // 4, job.memory // (256 * job.threads)):
            shape[int(np.argmax(spans / bandwidths / shape))] *= 2
        sides = 1.001 * spans / shape
        self._cells = np.zeros(len(samples), np.uint16)

        def count(span: slice) -> np.ndarray:
            counts = np.zeros(math.prod(shape), np.int64)
            for part in pieces(span.stop, chunk_size(job), span.start):
                places, cells = np.empty(samples[part].shape), self._cells[part]
                job.backend.pack(samples[part], low, 1 / sides, places)
                for along, length in zip(places.astype(np.int32).T, shape, strict=True):
                    cells[:] = cells * np.int32(length) + along
                counts += np.bincount(cells, minlength=len(counts))
            return counts

        shares = pieces(len(samples), -(-len(samples) // job.threads))
        self._counts = stride * np.sum(job.map(count, shares), axis=0)
        occupied = np.flatnonzero(self._counts)
        centres = low + (np.transpose(np.unravel_index(occupied, shape)) + 0.5) * sides
        index = SampleIndex(job, dataclasses.replace(problem, sites=Sites(grid, centres)))
        self._sorted = occupied[index.order]

        steps = halved(
            grid.shape, grid.resolution / bandwidths, lambda s: math.prod(s) * _PATCHES <= grid.size
        )
        steps = tuple(-(-side // _STEPS) for side in steps)
        #: The nodes along each side of a patch.
        self.patch = np.array(steps) * _STEPS
        self._patches, first, last = _patches(grid.shape, steps, wanted)
        boxes = block_boxes(grid, steps, first.T)[0], block_boxes(grid, steps, last.T)[1]
        # The 0.51 and the eps allow for the rounding of the cells' places and of their centres.
        half = 0.51 * sides + 2 * np.finfo(np.float64).eps * np.abs(problem.sites.box).max(axis=0)
        self._runs = index.search(job, *boxes, _loosened(problem.rule(bandwidths), half / bandwidths))[0]
        self.nbytes = sum(a.nbytes for a in (self._cells, self._counts, self._sorted, *self._runs))

    def cells(self, tile: Tile) -> np.ndarray | None:
        """A mask of the cells that matter to a tile of whole patches; None if no node there is wanted."""
        starts, stops = np.transpose([(part.start, part.stop) for part in tile])
        corners, runs = self._patches * self.patch, self._runs
        if not (inside := ((corners >= starts) & (corners < stops)).all(axis=1)).any():
            return None
        own, size = np.repeat(inside, np.diff(runs.offsets)), len(self._sorted) + 1
        depth = np.bincount(runs.starts[own], minlength=size) - np.bincount(runs.stops[own], minlength=size)
        cells = np.zeros(len(self._counts), bool)
        cells[self._sorted] = np.cumsum(depth[:-1]) > 0
        return cells

    def count(self, cells: np.ndarray) -> int:
        return int(self._counts[cells].sum())

    def samples(self, job: Job, cells: np.ndarray) -> np.ndarray:
        """The indices of those in ``cells``. If there are none, it gives one that does not matter."""
        parts = pieces(len(self._cells), 4 * chunk_size(job))
        found = job.map(lambda part: np.flatnonzero(cells.take(self._cells[part])) + part.start, parts)
        return np.concatenate(found) if cells.any() else np.zeros(1, np.int64)


def _patches(
    shape: tuple[int, ...], steps: tuple[int, ...], wanted: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Those with a wanted node, (n, d), and in each the first and last such block of ``steps``."""
    counts = -(-np.array(shape) // steps)
    if wanted is None:
        patches = np.argwhere(np.ones(-(-counts // _STEPS), bool))
        return patches, patches * _STEPS, np.minimum((patches + 1) * _STEPS, counts) - 1
    blocks = np.pad(any_per_block(wanted, steps), [(0, -count % _STEPS) for count in counts])
    axes = range(len(shape))
    blocks = blocks.reshape([n for count in blocks.shape for n in (count // _STEPS, _STEPS)])
    blocks = blocks.transpose([2 * a for a in axes] + [2 * a + 1 for a in axes])
    patches = np.argwhere(blocks.any(axis=tuple(len(shape) + a for a in axes)))
    blocks = blocks[*patches.T]
    along = np.stack([blocks.any(axis=tuple(1 + b for b in axes if b != a)) for a in axes], axis=1)
    return (
        patches,
        patches * _STEPS + along.argmax(axis=2),
        (patches + 1) * _STEPS - 1 - along[..., ::-1].argmax(axis=2),
    )
