"""The posterior of any number of samples, as a blend of small exact ones."""

from __future__ import annotations

import numpy as np

from gpukern.backends.protocol import LARGEST_PATCH, Array
from gpukern.engine.job import Job
from gpukern.engine.rows import column_ranges
from gpukern.geometry.grid import Grid
from gpukern.kernels.base import Kernel
from gpukern.methods.patches.blending import blended, cover_of, listed
from gpukern.methods.patches.boxes import Boxes
from gpukern.methods.patches.covariance import Covariance, semivariances
from gpukern.methods.patches.frame import Frame
from gpukern.methods.patches.levels import Levels
from gpukern.methods.patches.likelihood import Likelihood
from gpukern.methods.patches.measurements import Measurements
from gpukern.methods.patches.members import Neighbours, Surroundings, corners
from gpukern.methods.patches.pooling import pooled
from gpukern.methods.patches.posterior import Posterior
from gpukern.methods.patches.trend import TrendBasis
from gpukern.sizes import pieces

#: Groups that the trend is estimated from. Their 16,000 samples give a mean to 0.01 of the values' spread.
_TREND_GROUPS = 1000
#: By the number of axes, the nearest samples, which every patch holds. With the few beyond them, they make
#: the least patch that came within 0.03 standard errors of the exact answer on even samples of terrain.
_NEAREST = {1: 48, 2: 84, 3: 144}
#: Beyond this many samples, time counts for more. Patches start a size smaller, which takes a third off the
#: time and is off by 0.03 to 0.05 standard errors, and only gaps get wide margins.
_MANY, _NEAREST_OF_MANY = 250_000, {1: 48, 2: 56, 3: 112}
#: Boxes are classed by emptiness, at these limits, and each class has one size of patch.
_EMPTINESS = (0.35, 0.5, 0.8)
_SIZES = (64, 96, 128, 160, 192, 256, 320, 384, LARGEST_PATCH)
#: A class takes the least size that comes this near the largest, in standard errors rms, on trial boxes.
_NEAR_ENOUGH = 0.03
#: But a class's patches hold no more samples in all than these, which bounds each class's time at some
#: seconds; and a fifth as many beyond `_MANY` samples. They may always hold the sizes on the next line.
_MOST_MEMBERS, _THRIFT = (600_000, 600_000, 1_500_000, 1_500_000), 5
_ALWAYS_ALLOWED = (0, 128, 160, 192)
#: A step between samples, as a share of the radius of a patch's nearest: half their spacing in a plane.
_BETWEEN = 0.1
#: Boxes drawn for the trials, and the most of them tried in one class.
_DRAWN, _TRIED = 1024, 16
#: The most points in a tile, and samples in a batch of patches. Either is some tenths of a second on a core.
_TILE, _BATCH = 1 << 17, 1 << 16
#: A device's tile is as large as a 2048² grid, so that few patches lie in two tiles.
_DEVICE_TILE = 1 << 22
#: What a point takes for each feature or column, over its patches; and what one sample of a patch takes.
_NUMBER_BYTES, _MEMBER_BYTES = 64, 400


class BlendedPosterior(Posterior):
    def __init__(self, job: Job, kernel: Kernel, data: Measurements, basis: TrendBasis) -> None:
        self.kernel, self.frame = kernel, Frame.of(kernel, data.points)
        self.units = self.frame.units
        least = Covariance(job.backend, kernel, basis.centre).least_noise(data.points)
        data = data._replace(noise=np.maximum(data.noise, least))
        count, typical_noise = len(data.noise), float(np.median(data.noise))
        data = pooled(data, kernel, self.frame) if count > LARGEST_PATCH else data
        job.advance(0.2)
        scaled = self.frame.scaled(data.points)
        levels = Levels(self.frame.rounded(scaled))
        data, nearest = data.take(levels.order), _NEAREST if len(scaled) <= _MANY else _NEAREST_OF_MANY
        self._neighbours = Neighbours(levels.trees[0], self.frame, nearest[len(self.units)])
        job.advance(0.3)
        self.trend = Likelihood(data, levels, basis, _TREND_GROUPS).trend(job.backend, kernel)
        self._data = data._replace(values=self.trend.columns(data.points, data.values))
        smooth = count <= _MANY and self._is_smooth()
        self.boxes = Boxes(job, self._neighbours, column_ranges(scaled), smooth)
        job.advance(0.3)
        #: The size of patch in each class of emptiness.
        self.sizes = self._choose_sizes(job, typical_noise)
        job.advance(0.2)

    def _is_smooth(self) -> bool:
        """Whether noise outweighs the field's change between samples, so that the map passes between them."""
        step = np.diag(self.units)[:1] * min(self._neighbours.usual_radius(), 1e9) * _BETWEEN
        return bool(semivariances(self.kernel, self.frame.centre, step)[0] < np.median(self._data.noise))

    def _surroundings(self, boxes: np.ndarray) -> tuple[Surroundings, np.ndarray]:
        """Of some boxes, with the class of each."""
        around = Surroundings(self._neighbours, self.boxes.centres[boxes], self.boxes.halves[boxes])
        return around, np.searchsorted(_EMPTINESS, around.emptiness)

    def _krige(
        self, covariance: Covariance, members: np.ndarray, rows: Array, counts: np.ndarray, variance: bool
    ) -> Array:
        data, backend, offsets = self._data, covariance.backend, np.r_[0, counts.cumsum()]
        values = data.values[members, : None if variance else self.trend.coefficients.shape[1]]
        patches = covariance.patches(
            data.points[members], np.where(members < 0, np.inf, data.noise[members]), values
        )
        return backend.krige(
            covariance.program, covariance.parameters, patches, rows, offsets, variance=variance
        )

    def _choose_sizes(self, job: Job, noise: float) -> list[int]:
        """How many samples screen off the rest depends on the kernel and the layout, so it is tried.

        The variance that more samples take away is the mean square by which they move the prediction.
        """
        dim, covariance = len(self.units), Covariance(job.backend, self.kernel, self.frame.centre)
        sizes = [size for size in _SIZES if size > self._neighbours.nearest]
        leaves = np.flatnonzero(self.boxes.children == 0)
        drawn = np.random.default_rng(0).permutation(leaves)[:_DRAWN]
        around, classes = self._surroundings(drawn)

        def size_for(number: int) -> int | None:
            tried = np.flatnonzero(classes == number)[:_TRIED]
            if not len(tried):
                return None
            boxes, places = drawn[tried, None], np.vstack([corners(dim) * 0.8, corners(dim) * 0.3])
            scaled = (self.boxes.centres[boxes] + self.boxes.halves[boxes] * places).reshape(-1, dim)
            points, counts = scaled * self.units + self.frame.centre, np.full(len(tried), len(places))

            def variance(size: int) -> np.ndarray:
                job.advance()
                sums = self._krige(
                    covariance, around.members(tried, size), covariance.features(points), counts, True
                )
                return np.maximum(covariance.variances(points) - job.backend.to_host(sums[-1]), 0) + noise

            most = _MOST_MEMBERS[number] / (len(leaves) * np.mean(classes == number))
            most = max(most / (_THRIFT if self._neighbours.tree.n > _MANY else 1), _ALWAYS_ALLOWED[number])
            *smaller, largest = [size for size in sizes if size <= most] or sizes[:1]
            least = variance(sizes[-1]) if smaller else None
            return next(
                (size for size in smaller if np.mean(variance(size) / least - 1) <= _NEAR_ENOUGH**2), largest
            )

        found = job.map(size_for, range(len(_EMPTINESS) + 1))
        return [size or max(filter(None, found)) for size in found]

    def tile_size(self, job: Job) -> int:
        features = Covariance(job.backend, self.kernel, self.frame.centre).program.features
        each = _NUMBER_BYTES * (features + self._data.values.shape[1] + 2)
        return min(job.memory // (2 * job.threads * each), _TILE if job.backend.on_host else _DEVICE_TILE)

    def sums(self, job: Job, where: Grid | np.ndarray, points: Array, variance: bool) -> Array:
        backend, covariance = job.backend, Covariance(job.backend, self.kernel, self.frame.centre)
        cover = cover_of(backend, self.boxes, self.frame, where)
        features, starts = covariance.features(points), cover.counts.cumsum() - cover.counts
        lines = self.trend.coefficients.shape[1] + variance * (self.trend.basis.size + 1)
        found = backend.xp.empty((lines, len(cover.points)), np.float64)
        most = min(job.memory // (2 * job.threads * _MEMBER_BYTES), _BATCH)
        for batch in pieces(len(cover.boxes), most // max(self.sizes) + 1):
            around, classes = self._surroundings(cover.boxes[batch])
            sizes = np.array(self.sizes)[classes]
            for size in np.unique(sizes).tolist():
                some = np.flatnonzero(sizes == size)
                counts = cover.counts[batch][some]
                places = listed(backend, starts[batch][some], counts)
                rows = backend.xp.take(features, cover.points[places], axis=0)
                sums = self._krige(covariance, around.members(some, size), rows, counts, variance)
                for line, part in zip(found, sums, strict=True):
                    line[places] = part
                job.advance()
        return blended(backend, cover, found, len(points))
