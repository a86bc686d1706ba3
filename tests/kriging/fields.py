"""Random fields, and kriging by the textbook's equations on the oracle's matrices."""

import numpy as np

import gpukern as gk
from tests import oracle

#: One formula for most tests, so that it is compiled once.
KERNEL = 2.0 * gk.Matern(bandwidth=(0.3, 0.15), angle=30)
#: The covariance of `stations`: each day's weather, and what lasts at each.
DAILY = gk.Matern(bandwidth=(0.6, 0.6, 0.01)) + 0.09 * gk.Matern(bandwidth=(1e-3, 1e-3, 1e6))


def field(rng, kernel, X, noise):
    """Values drawn from the process itself."""
    K = oracle.matrix(kernel, X, X) + np.diag(np.broadcast_to(noise + 1e-10, len(X)))
    return np.linalg.cholesky(K) @ rng.normal(size=len(X))


def stations(rng, count, days, change):
    """Daily temperatures, with the stations' heights and each day's lapse rate."""
    places, heights = rng.random((count, 2)), rng.gamma(2, 250, count)
    lapse = -0.006 + change * rng.normal(size=days)
    K = oracle.matrix(gk.Matern(bandwidth=0.6), places, places) + 0.04 * np.eye(count)
    weather = np.linalg.cholesky(K) @ rng.normal(size=(count, days))
    y = weather + 0.3 * rng.normal(size=(count, 1)) + heights[:, None] * lapse
    return (
        np.c_[places.repeat(days, 0), np.tile(np.arange(days), count)],
        y.ravel(),
        heights.repeat(days),
        lapse,
    )


def textbook(kernel, noise, trend, X, y, points):
    """The mean and the field's standard error, from the system with Lagrange multipliers."""
    size = {None: 0, "constant": 1, "linear": 1 + X.shape[1]}[trend]
    F, f = (np.c_[np.ones(len(x)), x][:, :size] for x in (X, points))
    K = oracle.matrix(kernel, X, X) + np.diag(np.broadcast_to(noise, len(X)))
    right = np.r_[oracle.matrix(kernel, X, points), f.T]
    weights = np.linalg.solve(np.block([[K, F], [F.T, np.zeros((size, size))]]), right)
    variance = oracle.matrix(kernel, points, points).diagonal() - (weights * right).sum(axis=0)
    return weights[: len(X)].T @ y, np.sqrt(np.maximum(variance, 0))


def posterior(kernel, noise, X, y, F, points, f):
    """The mean and the covariance at ``points``, where the trend's functions are ``F`` and ``f``, as
    columns."""
    K = oracle.matrix(kernel, X, X) + np.diag(np.broadcast_to(noise, len(X)))
    right = np.r_[oracle.matrix(kernel, X, points), f.T]
    weights = np.linalg.solve(np.block([[K, F], [F.T, np.zeros((F.shape[1],) * 2)]]), right)
    return weights[: len(X)].T @ y, oracle.matrix(kernel, points, points) - right.T @ weights


def on_globe(points):
    """Longitudes and latitudes as places on a sphere of radius 1."""
    lon, lat = np.radians(points.T)
    return np.c_[np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)]


def cell_nodes(grid, index, side):
    """The middles of ``side`` parts along each axis of one cell."""
    shares = (np.arange(side) + 0.5) / side - 0.5
    along = [axis[i] + shares * step for axis, i, step in zip(grid.axes, index, grid.resolution, strict=True)]
    return np.stack(np.meshgrid(*along), axis=-1).reshape(-1, grid.ndim)


def rms(values):
    return float(np.sqrt(np.mean(np.square(values))))
