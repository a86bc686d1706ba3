"""A Gaussian's sums at the many nodes that are far from every sample, with no underflow at any distance.

The convolution is taken the other way round from `spread`. A slightly narrower Gaussian is summed on a
coarse lattice by the nearby method, with a shift for each lattice point, and what is left of the kernel,
a narrow Gaussian, carries the lattice to the nodes. The lattice points that matter to a node lie a
ninth of the way to its samples.
"""

from __future__ import annotations

import dataclasses
import itertools
import math

import numpy as np

from gpukern import costs
from gpukern.backends.protocol import BLOCK, Array, Partial
from gpukern.engine.job import Job
from gpukern.engine.partials import merge
from gpukern.engine.problem import Problem, Sites
from gpukern.engine.result import Collector, Sink
from gpukern.engine.rows import fetched
from gpukern.geometry.grid import Grid
from gpukern.geometry.tiles import Tile, any_per_block, block_boxes, count_tiles, halved, size_of, tiles_of
from gpukern.kernels.stationary import Gaussian
from gpukern.methods import nearby
from gpukern.methods.index import SampleIndex, index_of
from gpukern.methods.lattice.carry import apart
from gpukern.methods.lattice.far_carry import VARIANCE, FarCarry, FarLattice, normalised
from gpukern.methods.lattice.footprint import SERVED, Quadrature
from gpukern.sizes import pieces

_DEVIATION = math.sqrt(VARIANCE * (1 - VARIANCE))
#: Blocks whose samples are counted to choose between this and the nearby method.
_PROBES = 64
#: The most bandwidths across a tile. Each size of smooth one is tried in turn.
_SMOOTH, _ROUGH = (32, 16), 16
#: The side, in patches, of the boxes for which the distance to the samples is searched.
_SEARCHED = 4
#: The share of the budget for one batch of samples.
_SAMPLES_SHARE = 0.7
#: The lattice takes longer in batches, by this power of their number: each has a nearest sample of its own.
_BATCHING = 0.15


def _quadrature(problem: Problem) -> Quadrature:
    return Quadrature.within(problem.tol, problem.dim, problem.moments)


def _cells(problem: Problem) -> np.ndarray:
    """The nodes' spacing in bandwidths."""
    return np.array(problem.where.resolution) / problem.bandwidths


def _tile_sides(job: Job, problem: Problem, smooth: float = 0) -> tuple[int, ...]:
    """Of a rough tile, or of a smooth one of so many bandwidths. That is never held whole."""
    room = (4 * job.scratch(32, 8) if smooth else job.scratch(4, 8)) // (16 * (problem.sums + 1))
    cells, most = _cells(problem), smooth or _ROUGH
    return halved(
        problem.where.shape, cells, lambda sides: math.prod(sides) <= room and (cells * sides).max() <= most
    )


def batches_for(job: Job, problem: Problem) -> int:
    """Into how many batches the samples must go, if the budget cannot hold them all and a lattice."""
    return math.ceil(nearby.sample_memory(job, problem) / (_SAMPLES_SHARE * job.memory))


def batch_of(problem: Problem, number: int, batches: int) -> Problem:
    """Every so many samples. They lie as all do, whatever their order, so each batch costs its share."""
    if batches == 1:
        return problem
    some = slice(number, None, batches)
    sites = Sites(problem.where, problem.samples[some], problem.sites.box)
    return dataclasses.replace(problem, sites=sites, columns=problem.columns.part(some))


def seconds(
    job: Job, problem: Problem, nodes: float, distance: float, block_seconds: float, batches: int = 1
) -> float:
    """For so many nodes, up to ``distance`` bandwidths out. ``block_seconds`` is the nearby method's."""
    quadrature, sides, cells = _quadrature(problem), _tile_sides(job, problem), _cells(problem)
    spacing, pace = quadrature.spacing * _DEVIATION, job.backend.pace
    # With its rim, the lattice covers about twice the nodes' area. One node alone needs 25 points an axis.
    per_node = math.prod(np.where(cells > 0, cells / spacing, 2 * quadrature.tail).tolist())
    summing = (2 * nodes * per_node + 25**problem.dim) / BLOCK * block_seconds * costs.FAR_BLOCK
    summing *= batches**_BATCHING
    # Tiles at the edge of the far region are only partly far, so they cover half as much again.
    tiles = min(1.5 * nodes / math.prod(sides) + 2, count_tiles(problem.where.shape, sides))
    window = math.prod((np.array(sides) * cells + 2 * (VARIANCE * distance + 2)) / spacing)
    passes = math.prod(sides) * (6 + 4 * problem.sums) + window * costs.FAR_PASSES
    each = math.prod(sides) * problem.sums * costs.FAR_PRODUCTS / pace.products + passes / pace.elements
    calls = costs.FAR_CALLS if job.backend.on_host else costs.FAR_DEVICE_CALLS
    return (summing + tiles * each) / job.threads + (40 + calls * problem.dim * tiles) * costs.CALL


def _felt(problem: Problem) -> list[tuple[float, np.ndarray]]:
    """The kernel's Gaussians, less those that have died out wherever a lattice leaves a node weak."""
    gaussians = sorted(problem.traits.gaussians or (), key=lambda term: -np.log(term[1]).sum())
    weight, widest = gaussians[0]
    # At a weak node, the widest is at most g at every sample, and one that is n times narrower g ** n².
    log_g = math.log(sum(w for w, _ in gaussians) / weight / problem.columns.lightest) - SERVED**2 / 2

    def felt(other: float, bandwidths: np.ndarray) -> bool:
        power = (widest / bandwidths).min() ** 2 - 1
        return power <= 0 or math.log(other / weight) + power * log_g > math.log(problem.tol / 100)

    return [term for term in gaussians if felt(*term)]


def fields(
    job: Job, problem: Problem, index: SampleIndex, batches: int, weak: Array
) -> list[FarField] | None:
    """The ``weak`` nodes' far field for each Gaussian, unless visiting their samples directly is quicker.

    ``index`` is that of the first of so many ``batches``.
    """
    grid, gaussians = problem.where, _felt(problem)
    sides = nearby.block_sides(grid, index.bandwidths)
    blocks = fetched(job.backend, any_per_block(weak, sides, job.backend.xp))
    chosen = np.flatnonzero(blocks)
    probes = np.unravel_index(chosen[np.linspace(0, len(chosen) - 1, _PROBES).astype(int)], blocks.shape)
    runs, distances = index.search(job, *block_boxes(grid, sides, probes), problem.rule(index.bandwidths))
    each = nearby.block_seconds(job, problem, np.array(batches * runs.total() / _PROBES)).item()
    own = seconds(job, problem, len(chosen) * BLOCK, float(distances.max()), each, batches)
    if len(gaussians) * own >= len(chosen) * each / job.threads:
        return None
    found = []
    for weight, bandwidths in gaussians:
        one = dataclasses.replace(problem, kernel=Gaussian(bandwidth=bandwidths))
        # Patches of about a bandwidth, in whole blocks.
        merged = [
            max(int(1 / max(cell * side, 1e-6)), 1) for cell, side in zip(_cells(one), sides, strict=True)
        ]
        patch = tuple(m * side for m, side in zip(merged, sides, strict=True))
        its = index if (bandwidths == index.bandwidths).all() else index_of(job, batch_of(one, 0, batches))
        share = job.part(1 / len(gaussians))
        found.append(FarField(share, one, weight, its, batches, patch, any_per_block(blocks, merged)))
    fits = sum(field.memory for field in found) <= job.memory // (2 if batches == 1 else 4)
    return found if fits and all(field.is_precise for field in found) else None


def run(job: Job, found: list[FarField], sink: Sink, weak: Array) -> None:
    xp, on_host, carriers = job.backend.xp, job.backend.on_host, [field.carrier() for field in found]
    smooth = [_tile_sides(job, found[0].problem, most) for most in _SMOOTH if on_host and len(found) == 1]
    sizes = [
        *dict.fromkeys(smooth),
        np.min([_tile_sides(job, field.problem) for field in found], axis=0).tolist(),
    ]
    tiles = tiles_of(weak.shape, sizes[0])
    if not on_host:  # one wait serves every tile
        tiles = list(
            itertools.compress(tiles, job.backend.to_host(any_per_block(weak, sizes[0], xp)).ravel())
        )

    def rough(tile: Tile) -> Partial:
        total, *others = (carrier.rough(tile) for carrier in carriers)
        for other in others:  # a field's sums come as a list, which `merge` cannot scale
            total = merge(xp, *(Partial(xp.stack(list(p.sums)), p.shift) for p in (total, other)))
        return total

    def task(whole: Tile) -> None:
        left = [(whole, 0)]  # a closure that called itself would keep the result alive until a collection
        while left:
            tile, level = left.pop()
            if on_host and not weak[tile].any():
                continue
            bands = [(tile, rough(tile))] if level == len(sizes) - 1 else carriers[0].smooth(tile)
            if bands is None:
                cuts = (pieces(p.stop, side, p.start) for p, side in zip(tile, sizes[level + 1], strict=True))
                left += [(part, level + 1) for part in itertools.product(*cuts)]
            for part, sums in bands or ():
                sink(part, sums, None if on_host and weak[part].all() else weak[part])
                job.advance()
        job.advance(size_of(whole) / weak.size / 2)

    job.map(task, apart(job, tiles))


def _distances(
    job: Job, problem: Problem, index: SampleIndex, patch: tuple[int, ...], patches: np.ndarray
) -> np.ndarray:
    """For each of the mask's patches, the bandwidths within which all its nodes have a sample."""
    coarse = any_per_block(patches, [_SEARCHED] * patches.ndim)
    bounds, sides = np.zeros(coarse.shape), [_SEARCHED * side for side in patch]
    bounds[coarse] = index.distance_bound(job, *block_boxes(problem.where, sides, np.nonzero(coarse)))
    return bounds[tuple(along // _SEARCHED for along in np.nonzero(patches))]


class FarField:
    """``weight`` times one Gaussian. Coordinates here are in bandwidths from the samples' centre."""

    def __init__(
        self,
        job: Job,
        problem: Problem,
        weight: float,
        index: SampleIndex,
        batches: int,
        patch: tuple[int, ...],
        patches: np.ndarray,
    ) -> None:
        self.job, self.problem, self.weight, self.batches = job, problem, weight, batches
        self.centre, self._indexes = index.centre, [index]
        quadrature = _quadrature(problem)
        self.spacing, tail = quadrature.spacing * _DEVIATION, quadrature.tail * _DEVIATION
        self.patch, self.patches = patch, np.nonzero(patches)
        boxes = block_boxes(problem.where, patch, self.patches)
        low, high, (least, most) = (
            (x - index.centre) / index.bandwidths for x in (*boxes, problem.sites.box)
        )
        pull = (
            VARIANCE
            * np.sqrt(_distances(job, problem, index, patch, patches) ** 2 + 2 * problem.fall)[:, None]
        )
        low = np.maximum(low - pull, low + VARIANCE * (least - low)) - tail
        high = np.minimum(high + pull, high + VARIANCE * (most - high)) + tail
        self.origin = low.min(axis=0)
        #: For each patch with a weak node, the lattice points that it may need.
        self.first = np.floor((low - self.origin) / self.spacing).astype(np.int64)
        self.last = np.ceil((high - self.origin) / self.spacing).astype(np.int64)
        self.shape = tuple((self.last.max(axis=0) + 1).tolist())
        self.memory = math.prod(self.shape) * (8 * problem.columns.width + 16) * (1 if batches == 1 else 2)
        self.is_precise = (
            max(np.abs(low).max(), np.abs(high).max()) * np.finfo(np.float64).eps * 20 < problem.tol
        )

    def _needed(self) -> np.ndarray:
        """The union of the patches' boxes, by summing their corners' signs along every axis."""
        signs = np.zeros(np.add(self.shape, 1), np.int32)
        for upper in itertools.product((False, True), repeat=len(self.shape)):
            np.add.at(signs, tuple(np.where(upper, self.last + 1, self.first).T), (-1) ** sum(upper))
        for axis in range(signs.ndim):
            np.cumsum(signs, axis=axis, out=signs)
        return signs[tuple(map(slice, self.shape))] > 0

    def _lattice(self) -> tuple[Array, Array]:
        """Depths, and each column's mean."""
        bandwidths, job, total = self.problem.bandwidths, self.job.part(0.5 / self.batches), None
        ends = self.origin + self.spacing * np.array([np.zeros(len(self.shape)), np.subtract(self.shape, 1)])
        kernel = Gaussian(bandwidth=bandwidths * math.sqrt(1 - VARIANCE))
        points, needed = Grid((ends * bandwidths).T, shape=self.shape), job.backend.upload(self._needed())
        for number in range(self.batches):
            batch = batch_of(self.problem, number, self.batches)
            index = (self._indexes.pop() if self._indexes else index_of(job, batch)).centred(job)
            batch = dataclasses.replace(batch, kernel=kernel, sites=batch.sites.at(points), moments=False)
            collector = Collector(job, self.shape, batch.columns.width)
            nearby.Nearby(job, batch, index).run(collector, needed)
            total = merge(job.backend.xp, total, collector.partial())
            del index
        assert total is not None
        return normalised(job.backend.xp, *total)

    def carrier(self) -> FarCarry:
        """Sum the lattice, and return what carries it to a tile that has a weak node."""
        dim, (depth, means) = self.problem.dim, self._lattice()
        first, last = (
            np.full((*(p.max() + 1 for p in self.patches), dim), fill) for fill in (max(self.shape), -1)
        )
        first[self.patches], last[self.patches] = self.first, self.last

        def window(tile: Tile) -> Tile:
            own = tuple(slice(p.start // n, -(-p.stop // n)) for p, n in zip(tile, self.patch, strict=True))
            low, high = (ends[own].reshape(-1, dim) for ends in (first, last))
            return tuple(map(slice, low.min(axis=0).tolist(), (high.max(axis=0) + 1).tolist()))

        # The trapezoid rule's weight, the constant of the two Gaussians' convolution, and the kernel's own.
        depth -= dim * math.log2(self.spacing / (math.sqrt(2 * math.pi) * _DEVIATION)) + math.log2(
            self.weight
        )
        lattice = FarLattice(self.centre, self.origin, self.spacing, depth, means)
        return FarCarry(self.job, self.problem, lattice, window)
