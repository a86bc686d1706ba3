"""A Gaussian's sums at the many nodes that are far from every sample, with no underflow at any distance.

The convolution is taken the other way round from `spread`. A slightly narrower Gaussian is summed on a
coarse lattice by the nearby method, with a shift for each lattice point, and what is left of the kernel,
a narrow Gaussian, carries the lattice to the nodes. The lattice points that matter to a node lie a
ninth of the way to its samples.

The carry is a matrix product although each term has its own exponent. About a band's centre c, the
exponent (x - z)² is (c - z)², which joins the lattice point's shift, plus 2 (x - c)(c - z), which stays
within the range of float64 for a band that is narrow enough, plus a shift for the node.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from gpukern import costs
from gpukern.backends.protocol import BLOCK, Array, Partial, no_shift
from gpukern.engine.job import Job
from gpukern.engine.partials import merge
from gpukern.engine.problem import Problem
from gpukern.engine.result import Collector, Sink
from gpukern.engine.rows import axes_of, fetched
from gpukern.geometry.grid import Grid
from gpukern.geometry.tiles import Tile, any_per_block, block_boxes, count_tiles, halved, size_of, tiles_of
from gpukern.kernels.stationary import LN2, Gaussian
from gpukern.methods import nearby
from gpukern.methods.index import SampleIndex, index_of
from gpukern.methods.lattice.carry import offset_polynomial
from gpukern.methods.lattice.footprint import SERVED, Quadrature
from gpukern.sizes import pieces

_VARIANCE = 1 / 9
_DEVIATION = math.sqrt(_VARIANCE * (1 - _VARIANCE))
_RATE = 1 / (2 * _VARIANCE * LN2)
#: The most, in powers of two, that a band's cross term may tilt the weights, either way.
_TILT = 350
#: Blocks whose samples are counted to choose between this and the nearby method.
_PROBES = 64


def _quadrature(problem: Problem) -> Quadrature:
    return Quadrature.within(problem.tol, problem.dim, problem.moments)


def _cells(problem: Problem) -> np.ndarray:
    """The nodes' spacing in bandwidths."""
    return np.array(problem.where.resolution) / problem.bandwidths


def _tile_sides(job: Job, problem: Problem) -> tuple[int, ...]:
    room = job.scratch(4, 8) // (16 * (problem.sums + 1))
    cells = _cells(problem)
    return halved(
        problem.where.shape, cells, lambda sides: math.prod(sides) <= room and (cells * sides).max() <= 16
    )


def seconds(job: Job, problem: Problem, nodes: float, distance: float, block_seconds: float) -> float:
    """For so many nodes, up to ``distance`` bandwidths out. ``block_seconds`` is the nearby method's."""
    quadrature, sides, cells = _quadrature(problem), _tile_sides(job, problem), _cells(problem)
    spacing, pace = quadrature.spacing * _DEVIATION, job.backend.pace
    # With its rim, the lattice covers about twice the nodes' area. One node alone needs 25 points an axis.
    per_node = math.prod(np.where(cells > 0, cells / spacing, 2 * quadrature.tail).tolist())
    summing = (2 * nodes * per_node + 25**problem.dim) / BLOCK * block_seconds * costs.FAR_BLOCK
    # Tiles at the edge of the far region are only partly far, so they cover half as much again.
    tiles = min(1.5 * nodes / math.prod(sides) + 2, count_tiles(problem.where.shape, sides))
    window = math.prod((np.array(sides) * cells + 2 * (_VARIANCE * distance + 2)) / spacing)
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


def fields(job: Job, problem: Problem, index: SampleIndex, weak: Array) -> list[FarField] | None:
    """The ``weak`` nodes' far field for each Gaussian, unless visiting their samples directly is quicker."""
    grid, gaussians = problem.where, _felt(problem)
    sides = nearby.block_sides(grid, index.bandwidths)
    blocks = fetched(job.backend, any_per_block(weak, sides, job.backend.xp))
    chosen = np.flatnonzero(blocks)
    probes = np.unravel_index(chosen[np.linspace(0, len(chosen) - 1, _PROBES).astype(int)], blocks.shape)
    runs, distances = index.search(job, *block_boxes(grid, sides, probes), problem.rule(index.bandwidths))
    each = nearby.block_seconds(job, problem, np.array(runs.total() / _PROBES)).item()
    own = seconds(job, problem, len(chosen) * BLOCK, float(distances.max()), each)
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
        its = index if (bandwidths == index.bandwidths).all() else index_of(job, one)
        share = job.part(1 / len(gaussians))
        found.append(FarField(share, one, weight, its, patch, any_per_block(blocks, merged)))
    fits = sum(field.memory for field in found) <= job.memory // 2
    return found if fits and all(field.is_precise for field in found) else None


def run(job: Job, found: list[FarField], sink: Sink, weak: Array) -> None:
    xp, carriers = job.backend.xp, [field.carrier() for field in found]

    sides = np.min([_tile_sides(job, field.problem) for field in found], axis=0).tolist()
    tiles, on_host = tiles_of(weak.shape, sides), job.backend.on_host
    if not on_host:  # one wait serves every tile
        tiles = list(itertools.compress(tiles, job.backend.to_host(any_per_block(weak, sides, xp)).ravel()))

    def task(tile: Tile) -> None:
        if not on_host or weak[tile].any():
            total, *others = (carry(tile) for carry in carriers)
            for other in others:  # a field's sums come as a list, which `merge` cannot scale
                total = merge(xp, *(Partial(xp.stack(list(p.sums)), p.shift) for p in (total, other)))
            sink(tile, total, None if on_host and weak[tile].all() else weak[tile])
        job.advance(size_of(tile) / weak.size / 2)

    job.map(task, tiles)


class _Line(NamedTuple):
    """Coordinates along an axis: on the host, to plan from, and the same as the backend's ``own`` array."""

    host: np.ndarray
    own: Array

    def part(self, index: slice) -> _Line:
        return _Line(self.host[index], self.own[index])


class FarField:
    """``weight`` times one Gaussian. Coordinates here are in bandwidths from the samples' centre."""

    def __init__(
        self,
        job: Job,
        problem: Problem,
        weight: float,
        index: SampleIndex,
        patch: tuple[int, ...],
        patches: np.ndarray,
    ) -> None:
        self.job, self.problem, self.weight, self.index = job, problem, weight, index
        quadrature = _quadrature(problem)
        self.spacing, tail = quadrature.spacing * _DEVIATION, quadrature.tail * _DEVIATION
        self.patch, self.patches = patch, np.nonzero(patches)
        boxes = block_boxes(problem.where, patch, self.patches)
        low, high, (least, most) = (
            (x - index.centre) / index.bandwidths for x in (*boxes, problem.sites.box)
        )
        pull = _VARIANCE * np.sqrt(index.distance_bound(job, *boxes) ** 2 + 2 * problem.fall)[:, None]
        low = np.maximum(low - pull, low + _VARIANCE * (least - low)) - tail
        high = np.minimum(high + pull, high + _VARIANCE * (most - high)) + tail
        self.origin = low.min(axis=0)
        #: For each patch with a weak node, the lattice points that it may need.
        self.first = np.floor((low - self.origin) / self.spacing).astype(np.int64)
        self.last = np.ceil((high - self.origin) / self.spacing).astype(np.int64)
        self.shape = tuple((self.last.max(axis=0) + 1).tolist())
        self.memory = math.prod(self.shape) * (8 * problem.columns.width + 16)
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
        index, bandwidths = self.index.centred(self.job), self.index.bandwidths
        ends = self.origin + self.spacing * np.array([np.zeros(len(self.shape)), np.subtract(self.shape, 1)])
        kernel = Gaussian(bandwidth=bandwidths * math.sqrt(1 - _VARIANCE))
        job, sites = self.job.part(0.5), self.problem.sites.at(Grid((ends * bandwidths).T, shape=self.shape))
        problem = dataclasses.replace(self.problem, kernel=kernel, sites=sites, moments=False)
        collector = Collector(job, self.shape, problem.columns.width)
        nearby.Nearby(job, problem, index).run(collector, job.backend.upload(self._needed()))
        sums, shift = collector.partial()
        return _normalised(job.backend.xp, sums, shift)

    def carrier(self) -> Callable[[Tile], Partial]:
        """Sum the lattice, and return what carries it to a tile that has a weak node."""
        grid, index, (depth, means) = self.problem.where, self.index, self._lattice()
        backend = self.job.backend
        lattice = [
            _Line(*(origin + self.spacing * xp.arange(n) for xp in (np, backend.xp)))
            for origin, n in zip(self.origin, self.shape, strict=True)
        ]
        axes = zip(grid.axes, axes_of(backend, grid), index.centre, index.bandwidths, strict=True)
        nodes = [_Line((x - c) / h, (own - c) / h) for x, own, c, h in axes]
        first, last = (
            np.full((*(p.max() + 1 for p in self.patches), grid.ndim), fill) for fill in (max(self.shape), -1)
        )
        first[self.patches], last[self.patches] = self.first, self.last
        # The trapezoid rule's weight, the constant of the two Gaussians' convolution, and the kernel's own.
        constant = grid.ndim * math.log2(self.spacing / (math.sqrt(2 * math.pi) * _DEVIATION))
        constant += math.log2(self.weight)

        def carry(tile: Tile) -> Partial:
            own = tuple(slice(p.start // n, -(-p.stop // n)) for p, n in zip(tile, self.patch, strict=True))
            low, high = (ends[own].reshape(-1, grid.ndim) for ends in (first, last))
            x = [axis.part(part) for axis, part in zip(nodes, tile, strict=True)]
            window = tuple(map(slice, low.min(axis=0).tolist(), (high.max(axis=0) + 1).tolist()))
            if backend.on_host:  # a device carries the whole window sooner than it could be asked
                window = self._narrowed(window, depth, [a.host for a in lattice], [a.host for a in x])
            z = [axis.part(part) for axis, part in zip(lattice, window, strict=True)]
            return self._carry(depth[window] - constant, means[:, *window], z, x)

        return carry

    def _narrowed(
        self, window: Tile, depth: np.ndarray, lattice: Sequence[np.ndarray], x: Sequence[np.ndarray]
    ) -> Tile:
        """The part of a window whose terms come near the heaviest at some corner of the tile."""
        z, depth = [axis[part] for axis, part in zip(lattice, window, strict=True)], depth[window]

        def exponents(per_axis: Sequence[np.ndarray]) -> np.ndarray:
            return depth + _RATE * functools.reduce(np.add.outer, per_axis)

        middle = exponents([(a - (b[0] + b[-1]) / 2) ** 2 for a, b in zip(z, x, strict=True)])
        heaviest = np.unravel_index(middle.argmin(), depth.shape)
        excess = [
            np.minimum(*((a - end) ** 2 - (a[i] - end) ** 2 for end in b[[0, -1]]))
            for a, b, i in zip(z, x, heaviest, strict=True)
        ]
        matters = np.nonzero(exponents(excess) <= depth[heaviest] + math.log2(300 / self.problem.tol))
        return tuple(
            slice(part.start + i.min(), part.start + i.max() + 1)
            for part, i in zip(window, matters, strict=True)
        )

    def _carry(self, shift: Array, means: Array, z: Sequence[_Line], x: Sequence[_Line]) -> Partial:
        """Each pass carries the last axis that is left, after moving it to the front."""
        backend, xp, terms = self.job.backend, self.job.backend.xp, self.problem.terms
        stages: dict[tuple[int, tuple[int, ...]], Array] = {(c, ()): mean for c, mean in enumerate(means)}
        for axis in reversed(range(len(x))):
            keys = list(dict.fromkeys((column, powers[axis:]) for column, powers in terms))
            rest = shift.shape[:-1]
            shift, *arrays = (
                xp.ascontiguousarray(a.reshape(-1, a.shape[-1]).T) for a in (shift, *stages.values())
            )
            sources, (along, points) = dict(zip(stages, arrays, strict=True)), (x[axis].host, z[axis].own)
            middle = (z[axis].host[0] + z[axis].host[-1]) / 2
            span = (along[-1] - along[0]) * _RATE * (z[axis].host[-1] - middle)
            bands = []
            for band in pieces(len(along), max(int(len(along) * _TILT / max(span, _TILT)), 1)):
                nodes, centre = x[axis].own[band, None], (along[band.start] + along[band.stop - 1]) / 2
                exponent = shift + _RATE * (points - centre)[:, None] ** 2
                least = exponent.min(axis=0)
                scale = xp.exp2(least - exponent)
                tilt = xp.exp2(2 * _RATE * ((nodes - centre) * (points - middle)))
                sums = [
                    backend.matmul(
                        tilt * _offset_weights(points - nodes, p[0]) if p[0] else tilt,
                        sources[c, p[1:]] * scale,
                    )
                    for c, p in keys
                ]
                bands.append([least + _RATE * ((nodes - centre) * (nodes + centre - 2 * middle)), *sums])
            shift, *sums = (
                (xp.concatenate(parts) if len(parts) > 1 else parts[0]).reshape(-1, *rest)
                for parts in zip(*bands, strict=True)
            )
            if axis:
                shift, sums = _normalised(xp, sums, shift)
            stages = dict(zip(keys, sums, strict=True))
        return Partial([stages[term] for term in terms], shift)


def _offset_weights(offsets: Array, power: int) -> Array:
    constant, linear, square = offset_polynomial(_VARIANCE, power)
    return constant + offsets * (linear + offsets * square) if square else offsets * linear


def _normalised(xp: Array, sums: Array, shift: Array) -> tuple[Array, Array]:
    """The same sums with a mass of 1, and their shift. Where there is no mass, they stay zero."""
    some = sums[0] > 0
    mass = xp.where(some, sums[0], 1)
    return xp.where(some, shift - xp.log2(mass), no_shift(np.dtype(np.float32))), xp.stack(
        [s / mass for s in sums]
    )
