"""A kernel as the covariance of a field: its variance at a point, and how fast the field changes."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from gpukern.backends.numpy import OPERATIONS
from gpukern.backends.protocol import Array, Backend
from gpukern.engine.embedding import Embedding
from gpukern.geometry.charts import Turn
from gpukern.kernels.base import Kernel, Scaled
from gpukern.kriging.holding import HOST
from gpukern.sizes import pieces

#: The least noise, as a share of the field's variance. A factorisation's rounding is about a hundredth of it.
_JITTER = 1e-12
#: Points whose matrix is filled at once for the sake of its diagonal.
_DIAGONAL = 64


class Covariance(Embedding):
    """A kernel traced in float64 about a centre."""

    def __init__(self, backend: Backend, kernel: Kernel, centre: np.ndarray) -> None:
        super().__init__(backend, kernel, np.dtype(np.float64), centre)
        self.kernel = kernel

    def features(self, points: Array) -> Array:
        return self.pack(self.backend.upload(points))

    @functools.cached_property
    def mixing(self) -> np.ndarray | None:
        """The matrix that makes features of offsets from the centre, if they are linear in those."""
        if any(
            leaf.chart or leaf.transform or leaf.metric.kind not in ("squared", "l1") for leaf in self.leaves
        ):
            return None
        axes = np.eye(dim := len(self.centre))
        turned = (
            Turn(leaf.angle).placed(np, axes, np.zeros(dim)) if leaf.angle else axes for leaf in self.leaves
        )
        return np.hstack([own * leaf.scale for own, leaf in zip(turned, self.leaves, strict=True)])

    def between(self, rows: Array, samples: Array) -> Array:
        out = self.backend.xp.empty((len(rows), len(samples)), np.float64)
        self.backend.fill(self.program, self.parameters, rows, samples, out)
        return out

    def variances(self, features: Array) -> Array:
        """k(x, x) for the backend's ``features``. Where it is the same everywhere, it is one number."""
        formula, offsets = self.program.formula, self.program.offsets
        if any(metric.function for metric in formula.metrics):  # no device kriges with these
            parts = [features[part] for part in pieces(len(features), _DIAGONAL)]
            return np.concatenate([self.between(part, part).diagonal() for part in parts])

        def metric(index: int) -> Array:
            own = features[:, offsets[index] : offsets[index + 1]]
            return (own * own).sum(axis=1) if formula.metrics[index].kind == "dot" else 0.0

        ours: dict[str, Any] = {
            "metric": metric,
            "parameter": self.parameters.__getitem__,
            "decay": lambda x: np.exp2(-x),
        }
        return formula.render([formula.value], OPERATIONS | ours)[0]

    def least_noise(self, points: Array) -> float:
        return self.jitter(self.features(points[:: len(points) // _DIAGONAL + 1]))

    def jitter(self, features: Array) -> float:
        """The least noise, at a few points."""
        variance = float(np.max(self.variances(features)))
        return max(_JITTER * variance, float(np.finfo(np.float64).tiny) ** 0.5)


def states_variance(kernel: Kernel) -> bool:
    """Whether any part of it is multiplied by a number."""
    return any(isinstance(part, Scaled) for part in (kernel, *kernel.get_params().values()))


def split_factor(kernel: Kernel) -> tuple[float, Kernel]:
    """Any factor outside terms with variances of their own, as a pooled field's kernel has; and the rest."""
    if isinstance(kernel, Scaled) and kernel.scale and states_variance(kernel.kernel):
        return kernel.scale, kernel.kernel
    return 1.0, kernel


def small_matrix(kernel: Kernel, points: np.ndarray) -> np.ndarray:
    """The covariance of a few points. It is made on the host, so that no plan depends on the backend."""
    covariance = Covariance(HOST, kernel, points[0])
    features = covariance.features(points)
    return covariance.between(features, features)


def semivariances(kernel: Kernel, centre: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Half the variance of the field's change over each of ``steps`` (n, d) from ``centre``."""
    K = small_matrix(kernel, np.vstack([centre, centre + steps]))
    return np.maximum((K[0, 0] + K.diagonal()[1:]) / 2 - K[0, 1:], 0)
