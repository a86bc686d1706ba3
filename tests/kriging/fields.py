"""Random fields, and kriging by the textbook's equations on the oracle's matrices."""

import numpy as np

import gpukern as gk
from tests import oracle

#: One formula for most tests, so that it is compiled once.
KERNEL = 2.0 * gk.Matern(bandwidth=(0.3, 0.15), angle=30)


def field(rng, kernel, X, noise):
    """Values drawn from the process itself."""
    K = oracle.matrix(kernel, X, X) + np.diag(np.broadcast_to(noise + 1e-10, len(X)))
    return np.linalg.cholesky(K) @ rng.normal(size=len(X))


def textbook(kernel, noise, trend, X, y, points):
    """The mean and the field's standard error, from the system with Lagrange multipliers."""
    size = {None: 0, "constant": 1, "linear": 1 + X.shape[1]}[trend]
    F, f = (np.c_[np.ones(len(x)), x][:, :size] for x in (X, points))
    K = oracle.matrix(kernel, X, X) + np.diag(np.broadcast_to(noise, len(X)))
    right = np.r_[oracle.matrix(kernel, X, points), f.T]
    weights = np.linalg.solve(np.block([[K, F], [F.T, np.zeros((size, size))]]), right)
    variance = oracle.matrix(kernel, points, points).diagonal() - (weights * right).sum(axis=0)
    return weights[: len(X)].T @ y, np.sqrt(np.maximum(variance, 0))


def rms(values):
    return float(np.sqrt(np.mean(np.square(values))))
