"""A kernel as the covariance of a field: its variance at a point, and how fast the field changes."""

from __future__ import annotations

import numpy as np

from gpukern.backends.numpy import NumpyBackend
from gpukern.backends.protocol import Array, Backend, Patches
from gpukern.engine.embedding import Embedding
from gpukern.kernels.base import Kernel
from gpukern.sizes import pieces

FLOAT64 = np.dtype(np.float64)
#: The least noise, as a share of the field's variance. A factorisation's rounding is about a hundredth of it.
_JITTER = 1e-12
#: Points whose matrix is filled at once for the sake of its diagonal.
_DIAGONAL = 64


class Covariance(Embedding):
    """A kernel traced in float64 about a centre."""

    def __init__(self, backend: Backend, kernel: Kernel, centre: np.ndarray) -> None:
        super().__init__(backend, kernel, FLOAT64, centre)
        self.kernel = kernel

    def features(self, points: Array) -> Array:
        return self.pack(self.backend.upload(points))

    def between(self, rows: Array, samples: Array) -> Array:
        out = self.backend.xp.empty((len(rows), len(samples)), FLOAT64)
        self.backend.fill(self.program, self.parameters, rows, samples, out)
        return out

    @property
    def _is_stationary(self) -> bool:
        return all(metric.kind in ("squared", "l1") for metric in self.program.formula.metrics)

    def own_variances(self, points: Array) -> Array | float:
        """`variances` of the backend's points: one number if they are all the same, else its array."""
        if self._is_stationary:
            return float(self.variances(self.centre[None])[0])
        return self.backend.upload(self.variances(self.backend.to_host(points)))

    def variances(self, points: np.ndarray) -> np.ndarray:
        """k(x, x) at each point, on the host."""
        if self._is_stationary:
            anywhere, out = np.zeros((1, self.program.features)), np.empty((1, 1))
            NumpyBackend().fill(self.program, self.parameters, anywhere, anywhere, out)
            return np.broadcast_to(out[0], len(points))
        parts = pieces(len(points), _DIAGONAL)
        return np.concatenate([small_matrix(self.kernel, points[part]).diagonal() for part in parts])

    def least_noise(self, points: np.ndarray) -> float:
        variance = float(self.variances(points[:: len(points) // _DIAGONAL + 1]).max())
        return max(_JITTER * variance, float(np.finfo(FLOAT64).tiny) ** 0.5)

    def patches(self, points: np.ndarray, noise: np.ndarray, values: np.ndarray) -> Patches:
        """From host arrays: points (P, m, d), noise (P, m) and values (P, m, C)."""
        samples = self.features(points.reshape(-1, points.shape[-1])).reshape(*noise.shape, -1)
        by_column = np.ascontiguousarray(values.transpose(0, 2, 1))
        return Patches(samples, self.backend.upload(noise), self.backend.upload(by_column))


def small_matrix(kernel: Kernel, points: np.ndarray) -> np.ndarray:
    """The covariance of a few points. It is made on the host, so that no plan depends on the backend."""
    covariance = Covariance(NumpyBackend(), kernel, points[0])
    features = covariance.features(points)
    return covariance.between(features, features)


def semivariances(kernel: Kernel, centre: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Half the variance of the field's change over each of ``steps`` (n, d) from ``centre``."""
    K = small_matrix(kernel, np.vstack([centre, centre + steps]))
    return np.maximum((K[0, 0] + K.diagonal()[1:]) / 2 - K[0, 1:], 0)
