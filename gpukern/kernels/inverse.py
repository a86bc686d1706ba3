"""The weights of inverse distance weighting: in full, within a radius, and as a near field."""

from __future__ import annotations

from gpukern.kernels.base import Kernel, PerAxis
from gpukern.kernels.formula import Form, Metric, Term, Tracer, decay, log2, maximum, minimum, sqrt
from gpukern.kernels.internal import Chebyshev
from gpukern.kernels.traits import PowerLaw, Traits
from gpukern.kernels.windows import Tophat

import numpy as np

#: A squared distance that is as good as 0, but has a logarithm. Powers with a fraction are worked in float64.
_TINY = 1e-300


def _inverse_power(squared: Term, power: float, least: float) -> Term:
    floor = squared.tracer.parameter(least**2)
    squared = maximum(squared, floor)
    if power % 1:  # as a share of the weight at a sample, so that `decay` is given no negative
        return decay(log2(squared / floor) * squared.tracer.parameter(power / 2))
    base, times = (sqrt(squared), power) if power % 2 else (squared, power / 2)
    return (squared.tracer.term(1) / base) ** int(times)


class InverseDistance(Kernel):
    """1 / r ** power, where r is the distance in ``lengths`` per axis, and counts as ``least`` at least.

    That keeps it finite at a sample, whose weight there is still so large that no other has a say.
    """

    power: float
    lengths: tuple[float, ...]
    least: float

    def __init__(self, *, power: float, lengths: tuple[float, ...], least: float) -> None:
        super().__init__(power=power, lengths=lengths, least=least)

    def traits(self, dim: int) -> Traits:
        height = self.least**self.power if self.power % 1 else 1.0
        return Traits(dim, power_law=PowerLaw(self.power, tuple(self.lengths), self.least, height))

    def to_formula(self, tracer: Tracer) -> Form:
        squared = tracer.metric(Metric("squared", tracer.dim), 1 / np.array(self.lengths))
        return Form(_inverse_power(squared, self.power, self.least))

    def __repr__(self) -> str:
        return f"InverseDistance(power={self.power:g})"


class InverseDistanceWithin(Tophat):
    """`InverseDistance` within one bandwidth, which is ``radius`` of its lengths."""

    power: float
    least: float
    radius: float

    def __init__(self, *, bandwidth: PerAxis, power: float, least: float, radius: float, **_: None) -> None:
        Kernel.__init__(self, power=power, least=least, radius=radius, **self._width(None, bandwidth))

    def _formula(self, s: Term) -> Form:
        whole = _inverse_power(s * s.tracer.parameter(self.radius**2), self.power, self.least)
        return Form(whole * super()._formula(s).value)


class NearInverseDistance(Chebyshev):
    """`InverseDistance` less a smooth part, which is all of it from one bandwidth on.

    That bandwidth is ``radius`` of its lengths. With f for the power's fraction, the smooth part's share is
    ``r ** f * (1 - c)``, where c is the `Chebyshev` kernel.
    """

    power: float
    least: float
    radius: float

    def __init__(self, law: PowerLaw, radius: float, series: tuple[float, ...]) -> None:
        width = self._width(None, np.multiply(law.lengths, radius))
        Kernel.__init__(self, power=law.power, least=law.least, radius=radius, series=series, **width)

    def _formula(self, s: Term) -> Form:
        share, parameter = super()._formula(s).value, s.tracer.parameter
        if fraction := self.power % 1:
            depth = log2(minimum(maximum(s, _TINY), 1)) * parameter(-fraction / 2)
            share = 1 - decay(maximum(depth, 0)) * (1 - share)
        return Form(share * _inverse_power(s * parameter(self.radius**2), self.power, self.least))
