"""What a kernel can do. Methods ask these traits, and never test a kernel's class.

A *radial* kernel (a `Stationary`) falls with one distance. Most of the traits follow from writing a kernel
as a positive sum of products of radial ones: ``2 * (a + b) * c`` has the summands ``2 a c`` and ``2 b c``.
"""

from __future__ import annotations

import dataclasses
import itertools
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gpukern.kernels.angles import Angle, axes_turned

#: A `Stationary` kernel. That class is built on this module.
Radial = Any
#: Products of sums multiply their summands. Past this many, no fast method would repay the work.
_MOST_SUMMANDS = 64


class Rule(NamedTuple):
    """Which samples matter at a point whose nearest sample is r away, in squared or else in L1 distance.

    With D for that nearest distance (r², or r), a sample matters while its own is within ``cap`` and
    within ``D + margin + slope * r + growth * D``.
    """

    squared: bool
    margin: float
    slope: float = 0.0
    growth: float = 0.0
    cap: float = math.inf

    def limit(self, nearest: Any) -> Any:
        """The plain distance within which samples matter, given that of the nearest."""
        power = 2 if self.squared else 1
        within = (1 + self.growth) * nearest**power + self.margin + self.slope * nearest
        return np.minimum(within, self.cap) ** (1 / power)


def _radial_rule(factor: Radial, fall: float, units: np.ndarray, squared: bool) -> Rule:
    """In ``units``, a distance r is between r / most and r / least of the factor's own bandwidths."""
    ratios = (factor.bandwidths(len(units)) / units).tolist()
    least, most, (margin, slope) = min(ratios), max(ratios), factor.margin(fall)
    if not squared:
        return Rule(False, most * margin, 0.0, most / least - 1)
    if factor.metric == "l1":  # which is from 1 to sqrt(d) times the Euclidean distance
        least, margin, slope = least / math.sqrt(len(units)), margin**2, 2 * margin
    cap = (most * factor.support) ** 2
    return Rule(True, most**2 * margin, most**2 / least * slope, (most / least) ** 2 - 1, cap)


class Summand(NamedTuple):
    """``weight`` times a product of radial kernels."""

    weight: float
    factors: tuple[Radial, ...]

    def times(self, other: Summand, dim: int) -> Summand:
        factors = list(self.factors)
        for factor in other.factors:
            joined = ((i, own.times(factor, dim)) for i, own in enumerate(factors))
            place, product = next(((i, k) for i, k in joined if k is not None), (len(factors), factor))
            factors[place : place + 1] = [product]
        return Summand(self.weight * other.weight, tuple(factors))

    @property
    def mixture(self) -> tuple[Radial | None, Radial | None] | None:
        """Its Gaussian factor and its Matérn factor, if it has no others and so is a mixture of Gaussians."""
        gaussians = [factor for factor in self.factors if factor.smoothness == math.inf]
        others = [factor for factor in self.factors if factor.smoothness != math.inf]
        if len(others) > 1 or any(factor.smoothness is None for factor in others):
            return None
        return next(iter(gaussians), None), next(iter(others), None)

    def rule(self, fall: float, units: np.ndarray, squared: bool) -> Rule:
        """It has fallen where one factor has and none has risen, or where a compact factor has ended."""
        rules = [_radial_rule(factor, fall, units, squared) for factor in self.factors]
        first, cap = min(rules, key=lambda rule: rule.margin), min(rule.cap for rule in rules)
        if cap <= first.margin:
            return Rule(squared, cap, cap=cap)
        return first._replace(growth=max(rule.growth for rule in rules), cap=cap)


class PowerLaw(NamedTuple):
    """``height / r ** power``, where r is the distance in ``lengths``, and counts as ``least`` at least."""

    power: float
    lengths: tuple[float, ...]
    least: float
    height: float


def _joined(a: Any, b: Any) -> Any:
    return None if a is None or b is None else a + b


@dataclass(frozen=True)
class Traits:
    """A kernel's traits on points of ``dim`` axes. The defaults claim nothing."""

    dim: int
    #: The kernel, if it is a positive sum of products of radial kernels.
    summands: tuple[Summand, ...] | None = None
    #: Compact kernels, if it is zero wherever they all are.
    within: tuple[Radial, ...] | None = None
    #: It is known to take both signs, so that its sums can cancel.
    signed: bool = False
    #: Theory vouches that it is positive semi-definite.
    definite: bool = False
    #: It is positive everywhere, and its formula has the log form.
    log_form: bool = False
    #: It sees only differences along the axes, so that scaling its bandwidths is scaling the data.
    stretches: bool = False
    #: Part of it is a user's function.
    holds_code: bool = False
    #: The least bandwidth in it.
    narrowest: float = math.inf
    #: The angles at which its parts lie. A part that is round on the first two axes has none.
    angles: frozenset[Angle] = frozenset()
    #: Such a part has another bandwidth on the third axis, so that it can be turned, but not dipped.
    level: bool = False
    #: The `Geometry` in which it measures, or None for the plane.
    geometry: Any = None
    #: The kernel, if it is a power of the plain distance.
    power_law: PowerLaw | None = None
    #: Float32 cannot evaluate it.
    needs_float64: bool = False

    def _combined(self, other: Traits, summands: tuple[Summand, ...] | None, within: Any) -> Traits:
        return Traits(
            self.dim,
            summands if summands and len(summands) <= _MOST_SUMMANDS else None,
            within,
            self.signed or other.signed,
            self.definite and other.definite,
            self.log_form and other.log_form,
            self.stretches and other.stretches,
            self.holds_code or other.holds_code,
            min(self.narrowest, other.narrowest),
            self.angles | other.angles,
            self.level or other.level,
            self.geometry or other.geometry,
            needs_float64=self.needs_float64 or other.needs_float64,
        )

    def __add__(self, other: Traits) -> Traits:
        return self._combined(
            other, _joined(self.summands, other.summands), _joined(self.within, other.within)
        )

    def __mul__(self, other: Traits) -> Traits:
        pairs = itertools.product(self.summands or (), other.summands or ())
        return self._combined(
            other, tuple(a.times(b, self.dim) for a, b in pairs), self.within or other.within
        )

    def scaled(self, scale: float) -> Traits:
        summands = tuple(Summand(scale * weight, factors) for weight, factors in self.summands or ())
        return dataclasses.replace(
            self,
            summands=summands if summands and scale > 0 else None,
            signed=self.signed or scale < 0,
            definite=self.definite and scale >= 0,
            log_form=self.log_form and scale > 0,
            power_law=None,
        )

    @property
    def angle(self) -> Angle | None:
        """The angle at which all of its parts lie, if there is one."""
        angle, *others = self.angles or [0.0]
        return None if others or (self.level and axes_turned(angle) > 2) else angle

    @property
    def radial(self) -> Radial | None:
        """The one radial kernel of which this is a multiple, if there is one."""
        match self.summands:
            case [Summand(_, [only])]:
                return only
        return None

    @property
    def gaussians(self) -> list[tuple[float, np.ndarray]] | None:
        """Weights and bandwidths, if the kernel is a sum of Gaussians and nothing else."""
        if not self.summands or any(f.smoothness != math.inf for s in self.summands for f in s.factors):
            return None
        return [(weight, factors[0].bandwidths(self.dim)) for weight, factors in self.summands]

    def rule(self, fall: float, units: np.ndarray) -> Rule | None:
        """Where samples weigh over exp(-fall) of the nearest, in ``units`` per axis. None if all may."""
        summands = self.summands or [Summand(1.0, (factor,)) for factor in self.within or ()]
        if not summands:
            return None
        squared = any(factor.metric == "squared" for summand in summands for factor in summand.factors)
        rules = [summand.rule(fall, units, squared)[1:] for summand in summands]
        return Rule(squared, *map(max, zip(*rules, strict=True)))
