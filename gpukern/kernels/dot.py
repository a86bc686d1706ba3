"""Kernels of the dot product of two points, or of their features."""

from __future__ import annotations

from collections.abc import Callable
from numbers import Integral
from typing import Any

import numpy as np

from gpukern.kernels.base import Kernel, PerAxis, number_argument, spread_over_axes, width_argument
from gpukern.kernels.formula import Form, Metric, Origin, Term, Tracer, tanh
from gpukern.kernels.traits import Traits


class _Dot(Kernel):
    def traits(self, dim: int) -> Traits:
        return Traits(dim, signed=True, definite=True)


class Linear(_Dot):
    """x·y."""

    def __init__(self) -> None:
        super().__init__()

    def to_formula(self, tracer: Tracer) -> Form:
        return Form(tracer.metric(Metric("dot", tracer.dim)))


class _Affine(_Dot):
    gamma: PerAxis
    coef0: float

    def __init__(self, gamma: Any, coef0: float, **others: Any) -> None:
        super().__init__(
            **others, gamma=width_argument("gamma", gamma), coef0=number_argument("coef0", coef0)
        )

    def _affine(self, tracer: Tracer) -> Term:
        """gamma x·y + coef0. A single gamma stays out of the features, so whole numbers stay whole."""
        gamma = spread_over_axes("gamma", self.gamma, tracer.dim)
        dot = tracer.metric(Metric("dot", tracer.dim), np.sqrt(gamma / gamma.max()))
        # The product is the same for any constant in the place of the greatest gamma.
        tracer.origins.append(Origin(self, "gamma", None, range(len(tracer.leaves))[-1:], 0.5))
        return tracer.parameter(gamma.max()) * dot + tracer.argument(self, "coef0")


class Polynomial(_Affine):
    """(gamma x·y + coef0) ** degree."""

    degree: int

    def __init__(self, *, degree: int, gamma: Any = 1.0, coef0: float = 1.0) -> None:
        if isinstance(degree, bool) or not isinstance(degree, Integral):
            raise TypeError(f"degree must be a whole number, not {degree!r}")
        if degree < 1:
            raise ValueError(f"degree must be at least 1, not {degree!r}")
        super().__init__(gamma, coef0, degree=int(degree))

    def traits(self, dim: int) -> Traits:
        return Traits(dim, signed=True, definite=self.coef0 >= 0)

    def to_formula(self, tracer: Tracer) -> Form:
        return Form(self._affine(tracer) ** self.degree)


class Sigmoid(_Affine):
    """tanh(gamma x·y + coef0). It is not positive semi-definite."""

    def __init__(self, *, gamma: Any = 1.0, coef0: float = 0.0) -> None:
        super().__init__(gamma, coef0)

    def traits(self, dim: int) -> Traits:
        return Traits(dim, signed=True)

    def to_formula(self, tracer: Tracer) -> Form:
        return Form(tanh(self._affine(tracer)))


class FeatureKernel(_Dot):
    """φ(x)·φ(y), where ``features`` is φ: a function of an (n, d) array, or a fitted transformer.

    φ runs on the host, on a tile of float64 points at a time, and may be called from several threads.
    """

    features: Any

    def __init__(self, *, features: Any) -> None:
        if not callable(getattr(features, "transform", features)):
            raise TypeError(f"features must be a function or have a transform method, not {features!r}")
        super().__init__(features=features)

    def mapped(self, points: np.ndarray) -> np.ndarray:
        transform: Callable[[Any], Any] = getattr(self.features, "transform", self.features)
        mapped = transform(points)
        mapped = np.asarray(mapped.toarray() if hasattr(mapped, "toarray") else mapped, dtype=np.float64)
        if mapped.ndim != 2 or mapped.shape[0] != points.shape[0]:
            raise ValueError(
                f"features must give one row per point: {points.shape[0]} points gave shape {mapped.shape}"
            )
        return mapped

    def to_formula(self, tracer: Tracer) -> Form:
        return Form(tracer.metric(Metric("dot", self.mapped(tracer.example).shape[1]), transform=self.mapped))
