"""Carrying the far field's lattice, whose every point has an exponent of its own, to a tile of nodes.

Over most tiles the exponents lie near a parabola along each axis. Without those they fit the working type,
and a parabola only makes the carry's Gaussian another one, and gives each node a shift. Such a tile is
*smooth*.

A *rough* tile, such as one that lies midway between two groups of samples, is still a matrix product.
About a band's centre c, the
exponent (x - z)² is (c - z)², which joins the lattice point's shift, plus 2 (x - c)(c - z), which stays
within the range of float64 for a band that is narrow enough, plus a shift for the node.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gpukern.backends.protocol import Array, Partial, Taps, no_shift
from gpukern.engine.job import Job
from gpukern.engine.problem import Problem
from gpukern.engine.rows import axes_of
from gpukern.geometry.tiles import Tile
from gpukern.kernels.stationary import LN2
from gpukern.methods.lattice.carry import Carry, CarrySizes, offset_polynomial
from gpukern.sizes import pieces

#: Of the narrow Gaussian, which is carried.
VARIANCE = 1 / 5
_RATE = 1 / (2 * VARIANCE * LN2)
#: The most, in powers of two, that a band's cross term may tilt the weights, either way.
_TILT = 350
#: The most, in powers of two, that a smooth tile's exponents may stray from parabolas, by a number's bytes.
_STRAY = {4: 90, 8: 600}


class FarLattice(NamedTuple):
    """Point i is ``origin + i * spacing`` bandwidths from ``centre``, with sums ``means * 2 ** -depth``."""

    centre: np.ndarray
    origin: np.ndarray
    spacing: float
    depth: Array
    means: Array


class _Line(NamedTuple):
    """Coordinates along an axis: on the host, to plan from, and the same as the backend's ``own`` array."""

    host: np.ndarray
    own: Array

    def part(self, index: slice) -> _Line:
        return _Line(self.host[index], self.own[index])


class _Parabola(NamedTuple):
    """``slope * i + bend * i²`` along one axis of a window, with i counted from its middle."""

    slope: float
    bend: float
    heights: np.ndarray
    #: The most that the window's depths, less those heights, change in one step along the axis.
    steepest: float

    @classmethod
    def along(cls, depth: np.ndarray, axis: int) -> _Parabola:
        rises, others = np.diff(depth, axis=axis), tuple(a for a in range(depth.ndim) if a != axis)
        least, most, count = rises.min(axis=others), rises.max(axis=others), depth.shape[axis]
        first, last = float(least[0] + most[0]) / 2, float(least[-1] + most[-1]) / 2
        slope, bend = (first + last) / 2, max(last - first, 0) / (2 * (count - 2))
        i = np.arange(count) - (count - 1) / 2
        own = np.diff(heights := i * (slope + bend * i))
        return cls(slope, bend, heights, float(np.maximum(most - own, own - least).max()))


class FarCarry:
    """``window`` gives the lattice points that a tile's weak nodes may need."""

    def __init__(
        self, job: Job, problem: Problem, lattice: FarLattice, window: Callable[[Tile], Tile]
    ) -> None:
        self.job, self.problem, self.lattice, self._window = job, problem, lattice, window
        self._z = [
            _Line(*(origin + lattice.spacing * xp.arange(n) for xp in (np, job.backend.xp)))
            for origin, n in zip(lattice.origin, lattice.depth.shape, strict=True)
        ]
        grid = problem.where
        self._cells = (grid.resolution / problem.bandwidths).tolist()
        axes = zip(grid.axes, axes_of(job.backend, grid), lattice.centre, problem.bandwidths, strict=True)
        self._x = [_Line((x - c) / h, (own - c) / h) for x, own, c, h in axes]

    def smooth(self, tile: Tile) -> Iterator[tuple[Tile, Partial]] | None:
        """The sums of each band of a tile, on the host; None if it is rough."""
        problem, spacing, window = self.problem, self.lattice.spacing, self._narrowed(tile)
        depth, rate = self.lattice.depth[window], _RATE * spacing**2
        if problem.moments or min(depth.shape) < 3 or depth.max() > no_shift(np.dtype(np.float32)) / 2:
            return None
        parabolas = [_Parabola.along(depth, axis) for axis in range(depth.ndim)]
        left = depth - functools.reduce(np.add.outer, [parabola.heights for parabola in parabolas])
        low, high = float(left.min()), float(left.max())
        # What is left changes by at most `steepest` a step, and the carry's own weights must outrun that.
        steepest, rates = max(p.steepest for p in parabolas), [rate + p.bend for p in parabolas]
        centre, bits = steepest / (2 * min(rates)), math.log2(40 * depth.ndim / problem.tol) + steepest / 2
        radius = centre + math.sqrt(centre**2 + bits / min(rates))
        for dtype in self.job.dtype, np.dtype(np.float64):
            if high - low <= 2 * _STRAY[dtype.itemsize] and max(rates) * radius**2 < -np.finfo(dtype).minexp:
                break
        else:
            return None
        taps, shifts = [], []
        for axis, (parabola, own) in enumerate(zip(parabolas, rates, strict=True)):
            # For a node at u, rate (i - u)² + slope i + bend i² is own (i - moved)² + a shift.
            middle = (depth.shape[axis] - 1) / 2
            u = (self._x[axis].host[tile[axis]] - self._z[axis].host[window[axis].start]) / spacing - middle
            moved = (rate * u - parabola.slope / 2) / own
            stride = rate / own * self._cells[axis] / spacing
            taps.append(Taps(moved, -middle, 1.0, 0, stride, radius, own, (1.0, 0.0, 0.0)))
            shifts.append(rate * (u - moved) ** 2 + moved * (parabola.slope + parabola.bend * moved))
        least = sum(shift.min() for shift in shifts) + (low + high) / 2
        shifts = [shift - shift.min() + least / len(shifts) for shift in shifts]
        # With no parts that cancel, a shift near the node's own depth rounds as that would in any method.
        if least > 1.5 * (high - low):
            shifts = [shift.astype(dtype) for shift in shifts]
        planes = (self.lattice.means[:, *window] * np.exp2((low + high) / 2 - left)).astype(dtype)
        return self._bands(tile, planes, taps, shifts)

    def _bands(
        self, tile: Tile, planes: np.ndarray, taps: list[Taps], shifts: list[np.ndarray]
    ) -> Iterator[tuple[Tile, Partial]]:
        shape, starts = tuple(map(len, shifts)), [float(t.nodes[0]) - t.origin for t in taps]
        sizes = CarrySizes(planes.shape[1:], shape, tuple(t.stride for t in taps), taps[0].radius)
        carry, first = (
            Carry(self.job, self.problem, sizes, taps, starts, self.lattice.spacing, VARIANCE),
            tile[0].start,
        )
        for (band, *_), sums in carry.bands(planes, tuple(slice(0, n) for n in shape), lambda _: False):
            if sums is not None:
                shift = functools.reduce(np.add.outer, shifts[1:], shifts[0][band])
                yield (slice(first + band.start, first + band.stop), *tile[1:]), Partial(sums, shift)

    def rough(self, tile: Tile) -> Partial:
        window = self._narrowed(tile)
        z = [axis.part(part) for axis, part in zip(self._z, window, strict=True)]
        x = [axis.part(part) for axis, part in zip(self._x, tile, strict=True)]
        return self._carry(self.lattice.depth[window], self.lattice.means[:, *window], z, x)

    def _narrowed(self, tile: Tile) -> Tile:
        """The part of a tile's window whose terms come near the heaviest at some corner of the tile."""
        window = self._window(tile)
        if not self.job.backend.on_host:  # a device carries the whole window sooner than it could be asked
            return window
        z, depth = (
            [axis.host[part] for axis, part in zip(self._z, window, strict=True)],
            self.lattice.depth[window],
        )
        x = [axis.host[part] for axis, part in zip(self._x, tile, strict=True)]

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
                shift, sums = normalised(xp, sums, shift)
            stages = dict(zip(keys, sums, strict=True))
        return Partial([stages[term] for term in terms], shift)


def _offset_weights(offsets: Array, power: int) -> Array:
    constant, linear, square = offset_polynomial(VARIANCE, power)
    return constant + offsets * (linear + offsets * square) if square else offsets * linear


def normalised(xp: Array, sums: Array, shift: Array) -> tuple[Array, Array]:
    """The same sums with a mass of 1, and their shift. Where there is no mass, they stay zero."""
    some = sums[0] > 0
    mass = xp.where(some, sums[0], 1)
    return xp.where(some, shift - xp.log2(mass), no_shift(np.dtype(np.float32))), xp.stack(
        [s / mass for s in sums]
    )
