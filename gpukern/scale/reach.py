"""Cutting a grid into chunks, and bounding where the samples that can matter to each must lie.

A sample matters to a node if it is within the kernel's margin of the node's nearest sample, however far
that is. The nearest landmark bounds that distance from above, for each of some sixty boxes of a chunk.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from gpukern.geometry.grid import Grid
from gpukern.geometry.spaces import measured_in
from gpukern.geometry.tiles import any_per_block, block_boxes, halved
from gpukern.io.samples import Samples
from gpukern.kernels.base import distance_per_axis
from gpukern.kernels.traits import Rule
from gpukern.scale.batches import Outline, task_memory
from gpukern.scale.recipe import Recipe
from gpukern.sizes import pieces

_BOXES = 64
#: Planning a chunk costs as much as smoothing a million nodes, so it has up to four million. It has as few as
#: one million where that gives workers enough chunks to share, unless its rim of samples would outweigh it.
_USUAL_NODES, _MOST_NODES, _ENOUGH_CHUNKS = 1 << 20, 1 << 22, 16
#: The terms left out come to a hundredth of what a method may drop itself, which covers moments too.
_SPARE = 100
#: The nearest sample alone says whether there is any within a distance.
_ANY_WITHIN_ONE = Rule(True, 0.0, cap=1.0)


def chunk_sides(
    grid: Grid, planes: int, memory: int | str | None, chunks: int = 1, widths: np.ndarray | None = None
) -> tuple[int, ...]:
    """The sides of a chunk whose ``planes`` fit the budget, and of which the grid has at least so many.

    ``widths`` are the bandwidths of a kernel that draws in samples from round the chunk.
    """
    # A chunk's float64 sums are held up to three times: the lattice's, a batch's and their total.
    most = min(task_memory(memory) // (24 * planes), _MOST_NODES, -(-grid.size // chunks))
    cells = np.ones(grid.ndim) if widths is None else np.array(grid.resolution) / widths

    def fits(sides: list[int]) -> bool:
        # A Gaussian reaches some nine bandwidths beyond each side.
        narrow = all(
            side * cell > 36 for side, cell, n in zip(sides, cells, grid.shape, strict=True) if side < n
        )
        return math.prod(sides) <= (
            min(most, max(_USUAL_NODES, grid.size // _ENOUGH_CHUNKS)) if narrow else most
        )

    return halved(grid.shape, cells.tolist(), fits)


def sides_within(sides: tuple[int, ...], planes: int, memory: int | str | None) -> tuple[int, ...]:
    """Halved until a chunk's finished ``planes`` fit the budget, beside those of one being written."""
    most = task_memory(memory) // (16 * planes)
    return halved(sides, [1.0] * len(sides), lambda own: math.prod(own) <= most)


def recipe_sides(recipe: Recipe, grid: Grid, columns: int, chunks: int) -> tuple[int, ...]:
    widths = measured_in(recipe.geometry, recipe.kernel, grid.ndim).bandwidths(grid.ndim)
    return chunk_sides(grid, recipe.planes(grid.ndim, columns), recipe.memory, chunks, widths)


@dataclass(frozen=True, eq=False)
class Reach:
    """A chunk as ``boxes`` (2, B, d) of ``sides`` nodes.

    Each of ``balls`` is bandwidths, a norm's order, and (B,) radii. A sample can matter to a box only if it
    is within one of that box's radii of it.
    """

    sides: tuple[int, ...]
    boxes: np.ndarray
    balls: list[tuple[np.ndarray, int, np.ndarray]]

    def of_nodes(self, mask: np.ndarray | None) -> Reach:
        if mask is None:
            return self
        some = any_per_block(mask, self.sides).reshape(-1)
        return Reach(self.sides, self.boxes[:, some], [(h, p, radii[some]) for h, p, radii in self.balls])

    def _in_hull(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        rims = np.max([radii[:, None] * h for h, _, radii in self.balls], axis=0)
        first, last = (self.boxes[0] - rims).min(axis=0), (self.boxes[1] + rims).max(axis=0)
        inside = np.ones(len(low), bool)
        for axis in range(low.shape[1]):
            inside &= (high[:, axis] >= first[axis]) & (low[:, axis] <= last[axis])
        return inside

    def meets(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """The indices of the boxes of samples, from ``low`` to ``high``, that may hold one that matters."""
        near = np.flatnonzero(self._in_hull(low, high))
        found = np.zeros(len(near), bool)
        for part in pieces(len(near), 1024):
            gaps = np.maximum(low[near[part], None] - self.boxes[1], self.boxes[0] - high[near[part], None])
            for h, order, radii in self.balls:
                found[part] |= (np.linalg.norm(gaps.clip(0) / h, order, axis=2) <= radii).any(axis=1)
        return near[found]

    def trimmed(self, batch: Samples) -> Samples:
        """Without the samples outside the box round the whole reach."""
        inside = self._in_hull(batch.points, batch.points)
        return batch if inside.all() else batch.take(inside)


class Reaches:
    """The `Reach` of any chunk, for one recipe and one set of samples."""

    def __init__(self, recipe: Recipe, outline: Outline) -> None:
        from scipy.spatial import KDTree

        dim, weights = outline.extremes.dim, outline.extremes.weights
        spread = 0.0 if weights is None else math.log(weights[1]) - math.log(weights[0])
        fall = math.log(4 * _SPARE * outline.count / recipe.tolerance) + spread
        # Boxes of coordinates bound no distance in a geometry, where every chunk reads every sample.
        units = (
            None
            if recipe.unit_box is not None or recipe.geometry is not None
            else recipe.kernel.bandwidths(dim)
        )
        rule = None if units is None else recipe.kernel.traits(dim).rule(fall, units)
        distance = recipe.max_distance
        distance = None if distance is None else distance_per_axis("max_distance", distance, dim)
        #: Each is units, a rule in them, and a distance to the nearest sample beyond which nothing is asked.
        self._rules: list[tuple[np.ndarray, Rule, float]] = []
        if units is not None and rule is not None:
            # A node beyond max_distance has no value, though it has an effective size.
            blank = math.inf if distance is None or recipe.sizes else distance / units
            self._rules = [
                (units, rule, float(np.linalg.norm(np.ravel(blank), math.inf if rule.squared else 2)))
            ]
            self._rules += [(d, _ANY_WITHIN_ONE, math.inf) for d in (distance, recipe.far) if d is not None]
        self._origin = outline.landmarks[0]
        self._trees = [
            KDTree((outline.landmarks - self._origin) / h, balanced_tree=False) for h, *_ in self._rules
        ]

    def __call__(self, chunk: Grid) -> Reach:
        each = max(int(_BOXES ** (1 / chunk.ndim) + 1e-9), 1)
        sides = tuple(-(-n // each) for n in chunk.shape)
        counts = [-(-n // side) for n, side in zip(chunk.shape, sides, strict=True)]
        low, high = boxes = np.array(block_boxes(chunk, sides, np.indices(counts).reshape(chunk.ndim, -1)))
        balls = []
        for (h, rule, blank), tree in zip(self._rules, self._trees, strict=True):
            order = 2 if rule.squared else 1
            nearest = tree.query(((low + high) / 2 - self._origin) / h, p=order)[0]
            nearest += np.linalg.norm((high - low) / h, order, axis=1) / 2
            rounding = 8 * np.finfo(np.float64).eps * np.sum(np.abs(boxes).max(axis=(0, 1)) / h)
            balls.append((h, order, rule.limit(np.minimum(nearest, blank)) * (1 + 1e-9) + rounding))
        return Reach(sides, boxes, balls or [(np.ones(chunk.ndim), 2, np.full(len(low), np.inf))])


#: Rows that share a box. Fewer would fit a chunk more closely, but each is one read from a file.
LEAF = 1024


def leaves_of(batch: Samples) -> np.ndarray:
    """The boxes, (2, leaves, d), of each `LEAF` rows of a batch that is in spatial order."""
    starts = np.arange(0, len(batch), LEAF)
    ends = [[end.reduceat(x, starts) for x in batch.points.T] for end in (np.minimum, np.maximum)]
    return np.ascontiguousarray(np.transpose(ends, (0, 2, 1)), np.float64)
