"""What the samples say of the field, and its prediction tile by tile."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from gpukern.backends.protocol import Array, Backend
from gpukern.engine.job import Job
from gpukern.engine.rows import PlacedNodes, axes_of, beside, module_of, rows_of
from gpukern.geometry.grid import Grid, window
from gpukern.geometry.tiles import halved, tiles_of
from gpukern.kernels.base import Kernel
from gpukern.kriging.covariance import Covariance
from gpukern.kriging.holding import HOST
from gpukern.kriging.levels import z_order
from gpukern.kriging.trend import Trend
from gpukern.sizes import pieces

#: The fewest points in a tile, and the tiles wanted for each thread so that they end together.
_LEAST_TILE, _TILES_EACH = 64, 4
#: The most in a device's tile whose results go to the host, so that they come down beside the next's work.
_DOWNLOADED_TILE = 1 << 22

#: From a job, points (n, d) in the user's coordinates and the field's variance there: (n, C) or (n, 1).
StandardErrors = Callable[[Job, Array, Array], Array]


class Placing(Protocol):
    """The way from the user's coordinates to those of the samples."""

    def placed(self, xp: Any, points: Array) -> Array: ...

    def steps(self, grid: Grid) -> np.ndarray:
        """About how far apart the grid's nodes then are."""


class Posterior(ABC):
    """A kernel and a trend, conditioned on samples. It is pickled with host arrays alone."""

    kernel: Kernel
    trend: Trend
    #: The origin of its features, and the unit along each axis in which near points share their work.
    centre: np.ndarray
    units: np.ndarray

    @abstractmethod
    def tile_size(self, job: Job) -> int:
        """The most points to predict at once."""

    @abstractmethod
    def sums(self, job: Job, where: Grid | Array, points: Array, features: Array, variance: bool) -> Array:
        """`Backend.krige` of the values less the trend, and with ``variance`` of the basis too.

        ``points`` are the nodes or the points ``where`` as a backend array, and have these ``features``.
        """

    def _tiles(
        self, job: Job, where: Grid | Array, count: int, to_host: bool, chart: Placing | None
    ) -> list[Any]:
        size = min(self.tile_size(job), count // (_TILES_EACH * job.threads - 3) + 1)
        size = max(min(size, _DOWNLOADED_TILE) if to_host else size, _LEAST_TILE)
        if isinstance(where, Grid):
            steps = where.resolution if chart is None else chart.steps(where)
            sides = halved(
                where.shape, steps / self.units[: where.ndim], lambda sides: math.prod(sides) <= size
            )
            return tiles_of(where.shape, sides)
        if isinstance(where, PlacedNodes) or (count <= size and not job.backend.on_host):
            return pieces(count, size)
        side = HOST if isinstance(where, np.ndarray) else job.backend
        order = z_order(side, where / side.upload(self.units))[0]
        return [order[part] for part in pieces(count, size)]

    def predict(
        self,
        job: Job,
        where: Grid | Array,
        mean: Array,
        std: Array | None,
        errors: StandardErrors | None,
        chart: Placing | None = None,
    ) -> None:
        """Fill ``mean`` and ``std``, (*shape, C), on either side of the bus.

        ``errors`` turns the field's variance into ``std``. A ``chart`` places the rows first.
        """
        columns, count = mean.shape[-1], math.prod(mean.shape[:-1])
        backend, xp = job.backend, job.backend.xp
        covariance = Covariance(backend, self.kernel, self.centre)
        given, moved = where, chart is not None and not isinstance(where, Grid)
        if chart is not None and moved:
            where, chart = chart.placed(module_of(backend, where), where), None

        def predict_tile(tile: Any) -> None:
            if isinstance(where, Grid):
                own = window(where, tile)
                nodes = xp.stack(xp.meshgrid(*axes_of(backend, own), indexing="ij", copy=False), axis=-1)
            else:
                own = nodes = rows_of(where).take(backend, tile).astype(np.float64, copy=False)
            points, shape = nodes.reshape(-1, nodes.shape[-1]), (*nodes.shape[:-1], -1)
            unplaced = rows_of(given).take(backend, tile) if moved else points
            if chart is not None:
                own = points = chart.placed(xp, points)
            features = covariance.features(points)
            sums = self.sums(job, own, points, features, std is not None)
            _store(backend, (sums[:columns] + self.trend.at(points, xp)).T.reshape(shape), mean, tile)
            if std is not None and errors is not None:
                left = xp.maximum(covariance.variances(features) - sums[-1], 0)
                total = left + self.trend.variance(points, sums[columns:-1], xp)
                _store(backend, errors(job, unplaced, total).reshape(shape), std, tile)
            job.advance(len(points) / count)

        def attempt() -> None:
            job.map(predict_tile, self._tiles(job, where, count, isinstance(mean, np.ndarray), chart))

        if count:
            job.shrinking(attempt, lambda: None)
            backend.to_host(np.empty(0))  # wait for downloads


def _store(backend: Backend, block: Array, out: Array, tile: Any) -> None:
    """A tile of slices comes down from a device while the next is computed."""
    if isinstance(out, np.ndarray) and isinstance(tile, slice | tuple):
        backend.download(block.astype(out.dtype, copy=False), out[tile])
    else:
        out[tile] = beside(backend, block.astype(out.dtype, copy=False), out)
