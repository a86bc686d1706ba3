"""The weights of inverse distance weighting: in full, within a radius, and as a near field."""

from __future__ import annotations

import dataclasses

import numpy as np

from gpukern.kernels.base import Kernel, PerAxis
from gpukern.kernels.formula import Form, Metric, Term, Tracer, decay, log2, maximum, minimum, sqrt
from gpukern.kernels.internal import Chebyshev
from gpukern.kernels.traits import PowerLaw, Traits
from gpukern.kernels.windows import Tophat

#: The most powers of ten by which float32 weights may exceed 1, so that sums of them still fit.
_FLOAT32_DIGITS = 30


def least_distance(power: float, in_float32: bool) -> float:
    """Weights run from 1, at a distance of 1, to 1e30 or 1e250 at this one."""
    digits, floor = (_FLOAT32_DIGITS, 1e-18) if in_float32 else (250, 1e-100)
    return float(max(10 ** (-digits / power), floor))


def _whole_power(squared: Term, power: float) -> Term:
    base, times = (sqrt(squared), power) if power % 2 else (squared, power / 2)
    return (squared.tracer.term(1) / base) ** int(times)


def _inverse_power(squared: Term, power: float, least: float) -> Term:
    floor = squared.tracer.parameter(least**2)
    squared = maximum(squared, floor)
    if power % 1:  # as a share of the weight at a sample, so that `decay` is given no negative
        return decay(log2(squared / floor) * squared.tracer.parameter(power / 2))
    return _whole_power(squared, power)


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
        law = PowerLaw(self.power, tuple(self.lengths), self.least, height)
        return Traits(dim, power_law=law, needs_float64=self.least < least_distance(self.power, True))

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

    def traits(self, dim: int) -> Traits:
        """Float32's rounding would move samples across the radius."""
        return dataclasses.replace(super().traits(dim), needs_float64=True)

    def _formula(self, s: Term) -> Form:
        whole = _inverse_power(s * s.tracer.parameter(self.radius**2), self.power, self.least)
        return Form(whole * super()._formula(s).value)


class NearInverseDistance(Chebyshev):
    """1 / r ** power less a smooth part, which is all of it from one bandwidth on.

    With n for the power's whole part and c for the `Chebyshev` kernel, the smooth part is (1 - c) / r ** n.
    """

    power: float
    least: float

    def __init__(self, *, bandwidth: PerAxis, power: float, least: float, series: tuple[float, ...]) -> None:
        Kernel.__init__(self, power=power, least=least, series=series, **self._width(None, bandwidth))

    def _formula(self, s: Term) -> Form:
        (whole, fraction), parameter = divmod(self.power, 1), s.tracer.parameter
        s = minimum(maximum(s, parameter(self.least**2)), 1)
        left = super()._formula(s).value
        if fraction:
            depth = maximum(log2(s) * parameter(-fraction / 2), 0)
            left += s.tracer.term(1) / decay(depth) - 1
        return Form(left * _whole_power(s, whole) if whole else left)
