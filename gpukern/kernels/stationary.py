"""Kernels of the distance between two points. Below, r is that distance in bandwidths."""

from __future__ import annotations

import functools
import math
from abc import abstractmethod
from typing import Any, ClassVar, Self

import numpy as np

from gpukern.kernels.angles import Angle, axes_turned, rotation, simplest, stated
from gpukern.kernels.base import Kernel, PerAxis, angle_argument, spread_over_axes, width_argument
from gpukern.kernels.formula import Form, Metric, MetricKind, Origin, Term, Tracer, maximum, minimum, sqrt
from gpukern.kernels.traits import Summand, Traits
from gpukern.messages import warn

LN2 = math.log(2)


class Stationary(Kernel):
    """A kernel with a width: ``bandwidth`` or ``gamma``, as a number or one per axis.

    ``angle`` turns the kernel's first two axes, in degrees anticlockwise from the data's first axis. So
    ``bandwidth=(30, 10), angle=40`` is 30 wide along the direction 40°, and 10 wide across it.

    ``angle=(turn, dip, roll)`` turns three axes, of which the third points up. After the turn, the kernel's
    first axis dips down, and then the other two roll about it, so that the second one rises.
    """

    angle: Angle | None = None
    metric: ClassVar[MetricKind] = "squared"
    #: The metric sees distances in bandwidths times this, which folds the formula's constants away.
    unit: float = 1.0
    #: The distance from which nothing counts.
    support: ClassVar[float] = math.inf
    #: Its nu as a Matérn kernel, which makes it a positive mixture of Gaussians. A Gaussian's is infinite.
    smoothness: float | None = None
    #: Whether its derivative by a squared distance grows without bound towards r = 0.
    has_cusp: bool = False
    #: Whether it is a product of one such kernel along each axis.
    separates: ClassVar[bool] = False
    #: One over its bandwidth is in proportion to this power of gamma.
    _gamma_power: ClassVar[float] = 1.0
    #: The most axes on which it is positive definite.
    _definite_axes: ClassVar[float] = math.inf

    def __init__(self, *, gamma: Any = None, bandwidth: Any = None, angle: Angle | None = None) -> None:
        super().__init__(**self._width(gamma, bandwidth, angle))

    def _width(self, gamma: Any, bandwidth: Any, angle: Any = None) -> dict[str, PerAxis]:
        if (gamma is None) == (bandwidth is None):
            raise TypeError(
                f"{type(self).__name__} takes exactly one of gamma and bandwidth, "
                f"not gamma={gamma!r} and bandwidth={bandwidth!r}"
            )
        name, value = ("bandwidth", bandwidth) if gamma is None else ("gamma", gamma)
        turn = {} if angle is None else {"angle": angle_argument(angle)}
        width = width_argument(name, value)
        is_turned = isinstance(own := turn.get("angle"), float | tuple) and simplest(own)
        if isinstance(width, float) and self.metric == "squared" and is_turned:
            warn(f"angle={angle} has no effect with one {name}: give one per axis")
        return {name: width, **turn}

    def _converted(self, value: float, to: str) -> float:
        """A gamma as a bandwidth, or the reverse."""
        return 1 / value

    def _stated_as(self, name: str, other: str) -> PerAxis:
        if name in self._arguments:
            return self._arguments[name]
        value, convert = self._arguments[other], functools.partial(self._converted, to=name)
        return tuple(map(convert, value)) if isinstance(value, tuple) else convert(value)

    @property
    def gamma(self) -> PerAxis:
        return self._stated_as("gamma", "bandwidth")

    @property
    def bandwidth(self) -> PerAxis:
        return self._stated_as("bandwidth", "gamma")

    def own_bandwidths(self, dim: int) -> np.ndarray:
        """The bandwidth along each of the kernel's own axes, which `angle` turns."""
        if self.angle is not None and dim < axes_turned(self.angle):
            count = "two" if axes_turned(self.angle) == 2 else "three"
            raise ValueError(f"angle={stated(self.angle)} turns {count} axes, but the points have {dim}")
        name = "gamma" if "gamma" in self._arguments else "bandwidth"
        spread_over_axes(name, self._arguments[name], dim)  # a mismatch names what the user gave
        return spread_over_axes("bandwidth", self.bandwidth, dim)

    def bandwidths(self, dim: int) -> np.ndarray:
        """With an angle, how far the ellipse of one bandwidth reaches along each of the data's axes."""
        widths = self.own_bandwidths(dim)
        if angle := simplest(self.angle):
            axes = rotation(angle)
            widths[: len(axes)] = np.hypot.reduce(axes.T * widths[: len(axes)], axis=1)
        return widths

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {"gamma": None, "bandwidth": None, "angle": None} | self._arguments

    def _rebuild(self, arguments: dict[str, Any]) -> Self:
        if arguments.get("gamma") is not None and arguments.get("bandwidth") is not None:
            # The newly given way of stating the width displaces the old one.
            old = "gamma" if "gamma" in self._arguments else "bandwidth"
            if arguments[old] is self._arguments[old]:
                del arguments[old]
        return super()._rebuild(arguments)

    def traits(self, dim: int) -> Traits:
        compact = self.support < math.inf
        angle, widths = simplest(self.angle), self.own_bandwidths(dim).tolist()
        aligned = not angle
        is_round = aligned and self.metric == "squared" and len(set(widths[:2])) == 1
        return Traits(
            dim,
            (Summand(1.0, (self,)),) if aligned else None,
            (self,) if compact and aligned else None,
            definite=dim <= self._definite_axes,
            log_form=not compact,
            stretches=aligned,
            narrowest=min(widths),
            angles=frozenset() if is_round else frozenset([angle]),
            level=is_round and len(set(widths[:3])) > 1,
        )

    def times(self, other: Stationary, dim: int) -> Stationary | None:
        """The product, where that is one radial kernel again."""
        return None

    def log_unit_volume(self, dim: int) -> float:
        """The logarithm of its integral at bandwidth 1: a unit sphere's surface times the radial integral."""
        return math.log(2) + dim / 2 * math.log(math.pi) - math.lgamma(dim / 2) + self._log_radial(dim)

    def _log_radial(self, d: int) -> float:
        """log ∫ k(r) r^(d-1) dr."""
        raise NotImplementedError

    def to_formula(self, tracer: Tracer) -> Form:
        scale, first = self.unit / self.own_bandwidths(tracer.dim), len(tracer.leaves)
        metric = tracer.metric(Metric(self.metric, tracer.dim), scale, angle=simplest(self.angle))
        for name, power in (("bandwidth", -1.0), ("gamma", self._gamma_power), ("angle", 0.0)):
            tracer.origins.append(Origin(self, name, None, range(first, len(tracer.leaves)), power))
        return self._formula(metric)

    @abstractmethod
    def _formula(self, s: Term) -> Form:
        """The kernel in terms of its metric."""

    def reach(self, fall: float) -> float:
        """A distance beyond which the kernel is below exp(-fall)."""
        return fall

    def margin(self, fall: float) -> tuple[float, float]:
        """(a, b): the kernel falls by exp(-fall) from r to where the unscaled metric is a + b r greater."""
        reach = self.reach(fall)  # these kernels fall as far from r to r + reach as from 0 to reach
        return (reach * reach, 2 * reach) if self.metric == "squared" else (reach, 0.0)


class Gaussian(Stationary):
    """exp(-gamma d²) at distance d, with gamma = 1 / (2 bandwidth²)."""

    unit = math.sqrt(0.5 / LN2)
    smoothness, separates, _gamma_power = math.inf, True, 0.5

    def _converted(self, value: float, to: str) -> float:
        return 0.5 / value / value if to == "gamma" else math.sqrt(0.5 / value)

    def _formula(self, s: Term) -> Form:
        return Form.positive(s)

    def reach(self, fall: float) -> float:
        return math.sqrt(2 * fall)

    def margin(self, fall: float) -> tuple[float, float]:
        return 2 * fall, 0.0

    def times(self, other: Stationary, dim: int) -> Stationary | None:
        if other.smoothness != math.inf:
            return None
        return Gaussian(bandwidth=1 / np.hypot(1 / self.bandwidths(dim), 1 / other.bandwidths(dim)))

    def _log_radial(self, d: int) -> float:
        return (d / 2 - 1) * math.log(2) + math.lgamma(d / 2)


class Exponential(Stationary):
    """exp(-gamma d) at Euclidean distance d, with gamma = 1 / bandwidth."""

    unit = 1 / LN2
    smoothness, has_cusp = 0.5, True

    def _formula(self, s: Term) -> Form:
        return Form.positive(sqrt(s))

    def times(self, other: Stationary, dim: int) -> Stationary | None:
        return Exponential(bandwidth=self.bandwidths(dim) / 2) if other == self else None

    def _log_radial(self, d: int) -> float:
        return math.lgamma(d)


class Laplacian(Stationary):
    """exp(-gamma d) at L1 distance d, with gamma = 1 / bandwidth."""

    metric, separates = "l1", True
    unit = 1 / LN2

    def times(self, other: Stationary, dim: int) -> Stationary | None:
        if not isinstance(other, Laplacian):
            return None
        return Laplacian(gamma=1 / self.bandwidths(dim) + 1 / other.bandwidths(dim))

    def log_unit_volume(self, dim: int) -> float:
        return dim * math.log(2)

    def _formula(self, s: Term) -> Form:
        return Form.positive(s)


class Matern(Stationary):
    """p(a) exp(-a) with a = sqrt(2 nu) r; p is 1, 1 + a or 1 + a + a²/3 for nu = 0.5, 1.5 or 2.5.

    The bandwidth is scikit-learn's ``length_scale``, and gamma = 1 / bandwidth.
    """

    nu: float

    def __init__(
        self, *, nu: float = 1.5, gamma: Any = None, bandwidth: Any = None, angle: Angle | None = None
    ) -> None:
        if getattr(nu, "ndim", 0) or nu not in (0.5, 1.5, 2.5):
            raise ValueError(f"nu must be 0.5, 1.5 or 2.5, not {nu!r}")
        Kernel.__init__(self, nu=float(nu), **self._width(gamma, bandwidth, angle))
        self.__dict__.update(unit=math.sqrt(2 * nu) / LN2, smoothness=self.nu, has_cusp=self.nu == 0.5)

    def _polynomial(self, x: Any, unit: float = 1.0) -> Any:
        """p(unit * x)."""
        if self.nu == 0.5:
            return 1.0
        return 1 + x * (unit if self.nu == 1.5 else unit + x * (unit * unit / 3))

    def _formula(self, s: Term) -> Form:
        depth = sqrt(s)
        return Form.positive(depth, self._polynomial(depth, LN2))

    def reach(self, fall: float) -> float:
        # p(a + b) <= p(a) p(b), so a further b = fall + log p(b) is enough; b < 2 fall + 6 bounds p.
        return (fall + math.log(self._polynomial(2 * fall + 6))) / math.sqrt(2 * self.nu)

    def _log_radial(self, d: int) -> float:
        factor = 1 + d * (self.nu > 1) + d * (d + 1) / 3 * (self.nu > 2)  # ∫ p(a) exp(-a) a^(d-1) da / Γ(d)
        return math.lgamma(d) + math.log(factor) - d / 2 * math.log(2 * self.nu)


class Compact(Stationary):
    """A kernel that is 1 at r = 0 and zero from r = 1 on."""

    support, _definite_axes = 1.0, 0

    def margin(self, fall: float) -> tuple[float, float]:
        return math.inf, 0.0


class Epanechnikov(Compact):
    """1 - r² within one bandwidth."""

    def _formula(self, s: Term) -> Form:
        return Form(maximum(1 - s, 0))

    def _log_radial(self, d: int) -> float:
        return math.log(2 / (d * (d + 2)))


class Tricube(Compact):
    """(1 - r³)³ within one bandwidth."""

    def _formula(self, s: Term) -> Form:
        return Form(maximum(1 - s * sqrt(s), 0) ** 3)

    def _log_radial(self, d: int) -> float:
        return math.log(162 / (d * (d + 3) * (d + 6) * (d + 9)))


class Cressman(Compact):
    """(1 - r²) / (1 + r²) within one bandwidth."""

    def _formula(self, s: Term) -> Form:
        return Form(maximum(1 - s, 0) / (1 + s))

    def _log_radial(self, d: int) -> float:
        from scipy.special import digamma

        return math.log((digamma(d / 4 + 0.5) - digamma(d / 4)) / 2 - 1 / d)


class Wendland(Compact):
    """(1 - r)⁴ (1 + 4 r) within one bandwidth; positive definite in up to three dimensions."""

    _definite_axes = 3

    def _log_radial(self, d: int) -> float:
        return math.log(120 / (d * (d + 2) * (d + 3) * (d + 4) * (d + 5)))

    def _formula(self, s: Term) -> Form:
        r = minimum(sqrt(s), 1)
        return Form((1 - r) ** 4 * (1 + 4 * r))


class Spherical(Compact):
    """1 - 1.5 r + 0.5 r³ within one bandwidth, its range; positive definite in up to three dimensions."""

    _definite_axes, has_cusp = 3, True

    def _log_radial(self, d: int) -> float:
        return math.log(3 / (d * (d + 1) * (d + 3)))

    def _formula(self, s: Term) -> Form:
        r = minimum(sqrt(s), 1)
        return Form((1 - r) ** 2 * (1 + 0.5 * r))
