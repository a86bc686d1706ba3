"""Filters: a Gaussian that is no product along the axes, applied to a lattice through its Fourier series.

A filter takes a lattice that a footprint's narrow Gaussian has scattered, and gives the one that the same
Gaussian is to carry. So it divides by that Gaussian's spectrum twice. Frequencies are in radians a bandwidth.
"""

from __future__ import annotations

import functools
import math
from abc import ABC, abstractmethod

import numpy as np

from gpukern.backends.protocol import Array
from gpukern.engine.job import Job
from gpukern.engine.problem import Sites
from gpukern.geometry.charts import DEGREE
from gpukern.methods.lattice.footprint import Footprint
from gpukern.methods.lattice.scatter import Lattice
from gpukern.sizes import pieces

#: What the transforms' rounding leaves, as a share of the largest mass. The most seen was a third of it.
_ROUNDING = 3e-15
#: A filter's error is no less than this many times ``tol``. More digits would save few nodes their repair.
_FINER = 1e-7
#: Rows of latitude in one step.
_ROWS = 16


def _fast_size(least: float) -> int:
    """The least even number from there on that has no prime factor above 5."""
    odd = (3**threes * 5**fives for threes in range(4) for fives in range(3))
    return min(n << max(math.ceil(math.log2(least / n)), 1) for n in odd)


def _lattice(footprint: Footprint, sites: Sites, bandwidths: np.ndarray, reach: np.ndarray) -> Lattice:
    """Under the rows, and under the samples within ``reach`` of them."""
    rows = sites.row_box
    box = np.array([np.minimum(rows[0], sites.box[0]), np.maximum(rows[1], sites.box[1])])
    beyond = np.maximum(reach - footprint.reach * bandwidths, 0)
    return Lattice.under(box, rows + np.array([-beyond, beyond]), footprint, bandwidths)


class Filter(ABC):
    """Its ``lattice`` is laid out in ``bandwidths``, which no direction of the kernel is narrower than."""

    bandwidths: np.ndarray
    lattice: Lattice
    #: For plans: the points that it transforms for each column, and the passes over an array that each costs.
    points: int
    passes: float

    def __init__(self, footprint: Footprint, tol: float) -> None:
        self.spacing, self.variance = footprint.spacing, footprint.variance
        aliasing = math.exp(-((math.pi / self.spacing) ** 2) / 2)
        self.error = max(tol * _FINER, _ROUNDING) + aliasing
        #: The distance, and the frequency, from which a Gaussian is negligible.
        self.cut = math.sqrt(2 * math.log(10 / self.error))

    @abstractmethod
    def applied(self, job: Job, lattice: Array) -> tuple[Array, Array]:
        """The filtered lattice, and a bound on its error at each place along the last axis."""


class TurnFilter(Filter):
    """A Gaussian of ``widths`` along the rows of ``axes``, whose spectrum is a Gaussian too."""

    passes = 60

    def __init__(
        self, footprint: Footprint, sites: Sites, widths: np.ndarray, axes: np.ndarray, tol: float
    ) -> None:
        super().__init__(footprint, tol)
        self._axes = axes * (widths / widths.min())[:, None]
        self.bandwidths, extents = np.full(2, widths.min()), np.hypot(*self._axes)
        self.lattice = _lattice(footprint, sites, self.bandwidths, footprint.reach * extents * widths.min())
        # Zeros beyond the lattice keep one edge from reaching the other.
        self._shape = [_fast_size(n) for n in self.lattice.shape + self.cut * extents / self.spacing]
        self.points = math.prod(self._shape)

    def applied(self, job: Job, lattice: Array) -> tuple[Array, Array]:
        xp, (height, width), own = job.backend.xp, self._shape, tuple(map(slice, lattice.shape[1:]))
        across = ((xp.arange(height) + height // 2) % height - height // 2)[:, None] * (2 * math.pi / height)
        along = xp.arange(width // 2 + 1) * (2 * math.pi / width)
        exponent = self.variance * (across**2 + along**2)
        for x, y in self._axes.tolist():
            exponent -= (x * across + y * along) ** 2 / 2
        spectrum = xp.exp(xp.maximum(exponent / self.spacing**2, -100)) * abs(np.linalg.det(self._axes))

        def column(plane: Array) -> None:
            product = xp.fft.rfft2(plane.astype(np.float64), self._shape)
            product *= spectrum
            plane[...] = xp.fft.irfft2(product, self._shape)[own]

        job.map(column, list(lattice))
        return lattice, xp.ones(lattice.shape[2]) * (lattice[0].max() * self.error)


@functools.cache
def _sharpening(spacing: float, variance: float, cut: float) -> tuple[np.ndarray, float]:
    """Taps that undo the narrow Gaussian as far as the kernel's spectrum reaches, and their error."""
    k = np.linspace(0, math.pi / spacing, 200)
    for half in range(8, 25, 2):
        basis = (
            np.cos(np.outer(k * spacing, np.arange(half + 1))) * np.exp(-(1 + variance) * k**2 / 2)[:, None]
        )
        taps = np.linalg.lstsq(basis, np.exp(-(k**2) / 2), rcond=1e-15)[0]
        if (error := float(np.abs(basis @ taps - np.exp(-(k**2) / 2)).max())) < 20 * math.exp(-(cut**2) / 2):
            break
    return np.r_[taps[:0:-1] / 2, taps[0], taps[1:] / 2], error


class SphereFilter(Filter):
    """A Gaussian of the chord, ``width`` radii wide, on a lattice of longitudes and latitudes.

    Between two rows of latitude it depends only on the difference in longitude, so each frequency of a row
    is a short sum over the rows nearby. Across the rows, a few taps undo the narrow Gaussian. Rows beyond a
    pole need no care of their own: the formula for the chord goes on over it.
    """

    passes = 120

    def __init__(self, footprint: Footprint, sites: Sites, width: float, tol: float) -> None:
        super().__init__(footprint, tol)
        self.width, (south, north) = width, sites.row_box[:, 1].tolist()
        self._taps, missed = _sharpening(self.spacing, self.variance, self.cut)
        self._rim, self.error = len(self._taps) // 2, self.error + 2 * missed
        reach = self._arc(footprint.reach)
        margin = reach + (footprint.stencil.width / 2 + 2 + self._rim) * self.spacing * width / DEGREE
        # The cosine of latitude is what makes a degree of longitude short.
        longest = math.cos(max(south - margin, -north - margin, 0) * DEGREE)
        shortest = math.cos(min(max(north + margin, margin - south), 90) * DEGREE)
        # The 1 allows for the high frequencies that a wide kernel has beyond a Gaussian of the arc.
        self._round = _fast_size(2 * math.pi * (longest / width + 1) / self.spacing)
        self.bandwidths = np.array([360 / self._round / self.spacing, 1 / (1 / width + 1) / DEGREE])
        sideways = self._arc(footprint.reach / shortest)
        self.lattice = _lattice(footprint, sites, self.bandwidths, np.array([sideways, reach]))
        # A lattice of few longitudes is closed into a shorter ring, whose ends do not reach each other.
        (columns, rows), spare = self.lattice.shape, sideways / self.lattice.step[0]
        self._ring = min(_fast_size(max(columns, spare + 1) + spare + 1), self._round)
        self.points = self._ring * (rows + 2 * self._rim)

    def _arc(self, widths: float) -> float:
        """The degrees that a chord of so many widths spans."""
        return 2 * math.asin(min(widths * self.width / 2, 1)) / DEGREE

    def applied(self, job: Job, lattice: Array) -> tuple[Array, Array]:
        backend, xp, rim, ring = job.backend, job.backend.xp, self._rim, self._ring
        count, columns, rows = lattice.shape
        sharpen = backend.upload(sum(t * np.eye(_ROWS, _ROWS + 2 * rim, i) for i, t in enumerate(self._taps)))

        def sharpened(source: Array, part: slice) -> Array:
            size, some = part.stop - part.start, source[part.start : part.stop + 2 * rim]
            product = backend.matmul(sharpen[:size, : len(some)], some.reshape(len(some), -1))
            return product.reshape(size, count, -1)

        given = xp.zeros((rows + 4 * rim, count, -(-columns // ring) * ring))
        given[2 * rim : -2 * rim, :, :columns] = lattice.transpose(2, 0, 1)
        spectra = xp.empty((ring // 2 + 1, rows + 2 * rim, 2 * count))
        mixed = xp.empty((rows + 2 * rim, count, ring))

        def transform(part: slice) -> None:
            found = xp.fft.rfft(
                sharpened(given, part).reshape(-1, count, given.shape[2] // ring, ring).sum(2)
            )
            found = found.transpose(2, 0, 1)
            spectra[:, part, :count], spectra[:, part, count:] = found.real, found.imag

        latitudes = (self.lattice.origin[1] + self.lattice.step[1] * np.arange(-rim, rows + rim)) * DEGREE
        circle = xp.cos(xp.arange(ring) * (2 * math.pi / ring))

        def mix(part: slice) -> None:
            near, weights = self._weights(job, latitudes, part, circle)
            found = (weights @ spectra[: len(weights), near]).transpose(1, 2, 0)
            mixed[part] = xp.fft.irfft(found[:, :count] + 1j * found[:, count:], ring)
            job.advance()

        def finish(part: slice) -> None:
            found = sharpened(mixed, part).transpose(1, 2, 0)
            for some in pieces(columns, ring):
                lattice[:, some, part] = found[:, : some.stop - some.start]

        job.map(transform, pieces(len(mixed), _ROWS))
        job.map(mix, pieces(len(mixed), _ROWS))
        job.map(finish, pieces(rows, _ROWS))
        peaks, spread = mixed[:, 0].max(axis=1), xp.arange(rows)[:, None] + xp.arange(-rim, 3 * rim + 1)
        return lattice, peaks[spread.clip(0, len(peaks) - 1)].max(axis=1) * self.error

    def _weights(self, job: Job, latitudes: np.ndarray, part: slice, circle: Array) -> tuple[slice, Array]:
        """The rows that reach those of ``part``, and each pair's spectrum along the ring: (m, part, near)."""
        xp, ring, own = job.backend.xp, self._ring, latitudes[part, None]
        rate, step = self.width**-2, 2 * math.pi / self._round
        steps = np.arange(part.start, part.stop)[:, None] - np.arange(
            len(latitudes)
        )  # exact, as degrees are not
        apart = 2 * np.sin(steps * (self.lattice.step[1] * DEGREE / 2)) ** 2
        rings = np.cos(own) * np.cos(latitudes)
        reaching = rate * (apart + 2 * np.minimum(rings, 0)) <= self.cut**2 / 2
        near = slice(*(np.flatnonzero(reaching.any(axis=0))[[0, -1]] + [0, 1]).tolist())
        least, most = (float(end(rings[reaching])) for end in (np.min, lambda x: np.abs(x).max()))
        offsets = min(int(self._arc(self.cut / math.sqrt(max(least, 1e-30))) * DEGREE / step) + 1, ring // 2)
        waves = min(int(self.cut * (math.sqrt(rate * most) + 1) * ring / self._round) + 1, ring // 2)
        # Towards a pole the kernel is wide in longitude, so every few points of the ring give its spectrum.
        every = next(k for k in range(ring // 2 // waves, 0, -1) if ring // 2 % k == 0)
        n, m = xp.arange(0, offsets + 1, every)[:, None], xp.arange(waves + 1)[:, None]
        apart, rings = job.backend.upload(np.array([apart[:, near], rings[:, near]]).reshape(2, -1) * -rate)
        kernel = xp.exp(xp.maximum(apart + rings * (2 * xp.sin(n * (step / 2)) ** 2), -100))
        frequencies = m * (2 * math.pi / ring / self.spacing)
        cosines = circle[m * n.T % ring] * xp.exp(self.variance * frequencies**2)
        cosines *= xp.where(n.T % (ring // 2) == 0, 0.5, 1.0) * (every * self.spacing**2 / math.pi)
        return near, job.backend.matmul(cosines, kernel).reshape(waves + 1, len(own), -1)
