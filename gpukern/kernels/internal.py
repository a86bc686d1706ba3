"""Formulas that the operations run on the same engine, but that are no kernels of the user's."""

from __future__ import annotations

from typing import Any

from gpukern.kernels.base import Kernel
from gpukern.kernels.formula import Form, Metric, Term, Tracer, maximum, minimum, sqrt
from gpukern.kernels.stationary import Compact
from gpukern.kernels.traits import Traits


class SquaredDistance(Kernel):
    """|x - y|²."""

    def to_formula(self, tracer: Tracer) -> Form:
        return Form(tracer.metric(Metric("squared", tracer.dim)))


class Magnitude(Kernel):
    """abs(kernel): the scale against which a signed kernel's sum has cancelled."""

    kernel: Kernel

    def traits(self, dim: int) -> Traits:
        inner = self.kernel.traits(dim)
        return Traits(dim, holds_code=inner.holds_code, narrowest=inner.narrowest)

    def to_formula(self, tracer: Tracer) -> Form:
        value = self.kernel.to_formula(tracer).value
        return Form(maximum(value, 0 - value))


class Chebyshev(Compact):
    """(1 - r) times a Chebyshev series in 2 r - 1, within one bandwidth."""

    series: tuple[float, ...]

    def __init__(self, *, bandwidth: Any, series: tuple[float, ...]) -> None:
        Kernel.__init__(self, series=series, **self._width(None, bandwidth))

    def _formula(self, s: Term) -> Form:
        r = minimum(sqrt(s), 1)
        twice, (first, *middle, second_last, last) = 4 * r - 2, map(s.tracer.parameter, self.series)
        b, before = twice * last + second_last, last
        for coefficient in reversed(middle):  # Clenshaw's recurrence
            b, before = twice * b + (coefficient - before), b
        return Form((1 - r) * (0.5 * twice * b + (first - before)))
