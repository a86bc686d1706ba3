"""The numbers that make a Gaussian the convolution of narrower ones, on a lattice, to a tolerance.

Lengths are in bandwidths. A sample is spread with variance v and carried on with 1 - v. Between a sample
and a row at distance r, the product of the two is a Gaussian of variance v (1 - v), centred v r from the
sample. The trapezoid rule integrates it with an error that falls exponentially as the spacing shrinks,
and that error is relative, whatever r is, so long as the stencil still covers the centre.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from gpukern.backends.protocol import Stencil

#: A lattice serves a row whose mass is at least that of one sample this many bandwidths away. It
#: can be made to serve out to the second, beyond which float32 would underflow.
SERVED, FARTHEST_SERVED = 6.0, 10.0
#: The most points along one axis of a stencil.
WIDEST = 64
#: Limits on sqrt(v / (1 - v)). Below, the lattice is wastefully fine; above, a second narrow stencil, for
#: gathering, would alias with the first.
_RATIOS = 0.15, 0.7


class Quadrature(NamedTuple):
    """In standard deviations of the integrand: the lattice's spacing, and how far out it must be summed."""

    spacing: float
    tail: float

    @classmethod
    def within(cls, tol: float, integrals: int, moments: bool) -> Quadrature:
        # A fifth of tol goes to aliasing, over all axes, and as much to the tails. Moments differentiate
        # the integrand, which magnifies both.
        error = tol / 5 / integrals / (10 if moments else 1)
        return cls(math.pi * math.sqrt(2 / math.log(2 / error)), math.sqrt(2 * math.log(0.6 / error)))


class Footprint(NamedTuple):
    """Right for every pair that is within ``reach`` along each axis; farther pairs come out too small."""

    stencil: Stencil
    spacing: float
    variance: float  # of the stencil
    reach: float
    tail: float
    #: Whether a pair at ``reach`` is negligible, as is then every weight that is smaller than its own.
    fades: bool = False

    def carry_radius(self, variance: float) -> float:
        radius = self.reach * variance + self.tail * math.sqrt(variance * (1 - variance))
        return min(radius, self.reach * math.sqrt(variance)) if self.fades else radius


def footprints(quadrature: Quadrature, reach: float, fades: bool = False) -> list[Footprint]:
    """The two narrowest stencils that will do. The wider one has the coarser lattice."""
    found = []
    for width in range(8, WIDEST + 1, 8):
        ratio = min((width / 2 * quadrature.spacing - quadrature.tail) / reach, _RATIOS[1])
        if ratio >= _RATIOS[0]:
            variance = ratio**2 / (1 + ratio**2)
            spacing = quadrature.spacing * math.sqrt(variance * (1 - variance))
            stencil = Stencil(width, spacing**2 / (2 * variance * math.log(2)))
            found.append(Footprint(stencil, spacing, variance, reach, quadrature.tail, fades))
    return found[:2]


def gaussian_reach(count: int, tol: float, served: float = SERVED) -> float:
    """All the samples beyond this together weigh a quarter of ``tol`` times the least mass served."""
    return math.sqrt(served**2 + 2 * math.log(4 * count / tol))
