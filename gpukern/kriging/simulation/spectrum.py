"""A stationary kernel as a distribution of frequencies: it is the mean of cos(frequency · offset)."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import spherical_jn

from gpukern.geometry.spaces import InGeometry
from gpukern.kernels.base import Kernel, Product, Scaled, Sum
from gpukern.kernels.stationary import Laplacian, Spherical, Stationary, Wendland

#: The highest frequencies, in radians a bandwidth. The roughest kernels have 1e-10 of their variance beyond
#: the first, and a Gaussian 1e-20 beyond the second.
_HIGHEST, _HIGHEST_GAUSSIAN = 1e10, 10.0


def _spherical(r: np.ndarray) -> np.ndarray:
    return (spherical_jn(1, r / 2) / r) ** 2


def _wendland(r: np.ndarray) -> np.ndarray:
    r = np.maximum(r, 0.3)  # below this the terms cancel, and the density is level
    return (4 * r * r - 24 + (24 - r * r) * np.cos(r) + 9 * r * np.sin(r)) / r**8


#: The Fourier transforms of compact kernels in three dimensions. Fewer axes take a projection.
_COMPACT: dict[type[Kernel], Callable[[np.ndarray], np.ndarray]] = {
    Spherical: _spherical,
    Wendland: _wendland,
}


class _Radial:
    """The frequencies of a kernel of the distance along some of the ``features``."""

    def __init__(self, kernel: Stationary, features: range, count: int) -> None:
        self.features, self._axes, nu = features, len(features), kernel.smoothness or 0.5
        density = _COMPACT.get(type(kernel))
        # Even near 0 and geometric far out, so that the tail has as many frequencies as the bulk.
        top, steps = (
            math.asinh(_HIGHEST if nu < math.inf else _HIGHEST_GAUSSIAN),
            (np.arange(count) + 0.5) / count,
        )
        r = np.sinh(top * steps**2)
        if density is not None:
            self._axes, shares = 3, density(r)
        elif nu < math.inf:
            shares = (2 * nu + r * r) ** -(nu + self._axes / 2)
        else:
            shares = np.exp(-r * r / 2)
        shares = shares * r ** (self._axes - 1) * np.hypot(1, r) * steps
        self._radii, self._weights = r / kernel.unit, shares / shares.mean()

    def drawn(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        order, ways = rng.permutation(len(self._radii)), rng.normal(size=(self._axes, len(self._radii)))
        ways *= self._radii[order] / np.sqrt((ways * ways).sum(axis=0))
        return ways[: len(self.features)], self._weights[order]


class TermSpectrum(NamedTuple):
    """One term of a kernel: a ``variance`` times a product of ``factors``."""

    variance: float
    factors: tuple[_Radial, ...]

    @property
    def features(self) -> list[int]:
        """Those of the whole kernel's that it reads."""
        return [feature for factor in self.factors for feature in factor.features]

    def drawn(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Frequencies (features, n) in radians for each unit of a feature, and the variance that each has."""
        frequencies, weights = zip(*(factor.drawn(rng) for factor in self.factors), strict=True)
        return np.vstack(frequencies), self.variance * np.prod(weights, axis=0) / len(weights[0])


def spectra_of(kernel: Kernel, offsets: tuple[int, ...], count: int) -> list[TermSpectrum]:
    """Of each term, drawn ``count`` frequencies at a time. ``offsets`` are those of the kernel's program."""
    metrics: Iterator[range] = itertools.starmap(range, itertools.pairwise(offsets))

    def terms(part: Kernel) -> list[TermSpectrum]:
        if isinstance(part, InGeometry):
            return terms(part.kernel)
        if isinstance(part, Scaled):
            return [term._replace(variance=part.scale * term.variance) for term in terms(part.kernel)]
        if isinstance(part, Sum):
            return terms(part.left) + terms(part.right)
        if isinstance(part, Product):
            pairs = itertools.product(terms(part.left), terms(part.right))
            return [TermSpectrum(a.variance * b.variance, a.factors + b.factors) for a, b in pairs]
        if isinstance(part, Laplacian):  # an exponential along each axis
            return [TermSpectrum(1.0, tuple(_Radial(part, range(f, f + 1), count) for f in next(metrics)))]
        if isinstance(part, Stationary) and (part.smoothness or type(part) in _COMPACT):
            return [TermSpectrum(1.0, (_Radial(part, next(metrics), count),))]
        raise ValueError(
            f"cannot simulate with {part!r} in the `kernel`, as its spectrum is not known: use Matern, "
            "Gaussian, Exponential, Laplacian, Spherical or Wendland, or sums and products of them"
        )

    return terms(kernel)
