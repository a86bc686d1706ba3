"""What the samples say of the field, and its prediction tile by tile."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from gpukern.backends.protocol import Array, Backend
from gpukern.engine.job import Job
from gpukern.engine.rows import axes_of
from gpukern.geometry.grid import Grid, window
from gpukern.geometry.tiles import halved, tiles_of
from gpukern.kernels.base import Kernel
from gpukern.methods.patches.covariance import Covariance
from gpukern.methods.patches.levels import z_order
from gpukern.methods.patches.trend import Trend
from gpukern.sizes import pieces

#: The fewest points in a tile, and the tiles wanted for each thread so that they end together.
_LEAST_TILE, _TILES_EACH = 64, 4


class Posterior(ABC):
    """A kernel and a trend, conditioned on samples. It holds host arrays alone, so it can be pickled."""

    kernel: Kernel
    trend: Trend
    #: The unit of length along each axis, in which near points share their work.
    units: np.ndarray

    @abstractmethod
    def tile_size(self, job: Job) -> int:
        """The most points to predict at once."""

    @abstractmethod
    def sums(self, job: Job, where: Grid | np.ndarray, points: Array, variance: bool) -> Array:
        """`Backend.krige` of the values less the trend, and with ``variance`` of the basis too.

        ``points`` are the nodes or the host points ``where``, as a backend array.
        """

    def _tiles(self, job: Job, where: Grid | np.ndarray, count: int) -> list[Any]:
        size = max(min(self.tile_size(job), count // (_TILES_EACH * job.threads - 3) + 1), _LEAST_TILE)
        if not isinstance(where, Grid):
            order = z_order(where / self.units)[0]
            return [order[part] for part in pieces(count, size)]
        sides = halved(where.shape, where.resolution / self.units, lambda sides: math.prod(sides) <= size)
        return tiles_of(where.shape, sides)

    def predict(
        self, job: Job, where: Grid | np.ndarray, mean: np.ndarray, std: np.ndarray | None, noise: float
    ) -> None:
        """Fill ``mean`` and ``std``, (*shape, C). ``noise`` is added to the field's own variance."""
        columns, count = mean.shape[-1], math.prod(mean.shape[:-1])
        backend, xp = job.backend, job.backend.xp
        covariance = Covariance(backend, self.kernel, self.trend.basis.centre)

        def predict_tile(tile: Any) -> None:
            if isinstance(where, Grid):
                own = window(where, tile)
                nodes = xp.stack(xp.meshgrid(*axes_of(backend, own), indexing="ij", copy=False), axis=-1)
            else:
                nodes = backend.upload(own := where[tile].astype(np.float64))
            points, shape = nodes.reshape(-1, nodes.shape[-1]), (*nodes.shape[:-1], -1)
            sums = self.sums(job, own, points, std is not None)
            _store(backend, (sums[:columns] + self.trend.at(points, xp)).T.reshape(shape), mean, tile)
            if std is not None:
                left = xp.maximum(covariance.own_variances(points) - sums[-1], 0)
                total = left + self.trend.variance(points, sums[columns:-1], xp) + noise
                _store(backend, xp.sqrt(total).reshape(shape), std, tile)
            job.advance(len(points) / count)

        if count:
            job.map(predict_tile, self._tiles(job, where, count))
            backend.to_host(mean)  # wait for downloads


def _store(backend: Backend, block: Array, out: np.ndarray, tile: Any) -> None:
    """A grid's tile comes down from a device while the next is computed."""
    block = block.astype(out.dtype, copy=False)
    if isinstance(tile, tuple):
        backend.download(block, out[tile])
    else:
        out[tile] = backend.to_host(block)
