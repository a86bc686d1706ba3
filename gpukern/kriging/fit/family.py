"""The covariances that a fit chooses among.

A *family* gives, for the scales of some samples, the *terms* whose sum is the kernel. A term is a few
numbers, all logarithms: its variance first, then its size and how it is stretched. A stretch is the
exponential of a symmetric matrix, which is smooth where the term is round, as an angle is not.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from gpukern.kernels.base import Kernel, Scaled, Sum, rebuilt, upright
from gpukern.kernels.stationary import Matern
from gpukern.kriging.covariance import small_matrix, states_variance
from gpukern.kriging.ellipsoid import principal
from gpukern.kriging.fit.scoring import Unknown
from gpukern.kriging.series import Series
from gpukern.kriging.space import KrigingSpace

#: Each term's smoothness, and where its size starts: from 0 at the samples' spacing to 1 at their extent.
_TERMS = ((0.5, 0.6), (1.5, 0.15), (1.5, 0.7))
#: In more dimensions than this there is one term, with no angle.
MOST_TURNED_AXES = 3
#: The prior's standard deviations. They are wide, and matter only where the data say little.
_VARIANCE_DOUBT, _SIZE_DOUBT, _STRETCH_DOUBT = 5.0, 2.5, 0.7
#: The most that a term is longer than it is wide, in the scales' shape. Beyond this it draws streaks.
_MOST_RATIO = 10.0
#: The log of a smooth term's greatest variance, over the values' own. With more it is the same among the
#: samples, but carries their slopes on beyond them, and has done twice as badly there as their plain mean.
_MOST_SMOOTH = 0.35
#: A few samples are no cluster, and say little of their own variance. So it gains (this / count)².
_FEW_SAMPLES = 20
#: The longest size, in the samples' longest sides. Longer ones give the same map, and lose digits.
_LONGEST = 5.0
#: Axes along which the field changes within this factor of equally fast are taken to share a unit.
_ALIKE = 3.0
#: A bandwidth of so many extents makes a term the same all along its axis.
_ENDLESS = 1e6


class Scales(NamedTuple):
    """What a family knows of the samples. The columns of ``shape`` are the units of its lengths."""

    space: KrigingSpace
    shape: np.ndarray
    spacing: float
    extent: float
    longest: float
    samples: int
    #: Of the values about their trend.
    variance: float
    series: Series | None
    #: The units along the axes in which the samples are grouped.
    units: np.ndarray

    def size(self, place: float) -> Unknown:
        """The log of a length that starts at ``place``, from 0 at the spacing to 1 at the extent."""
        shortest = math.log(self.spacing)
        start = shortest + place * (math.log(self.extent) - shortest)
        return Unknown(start, _SIZE_DOUBT, shortest - 6, math.log(_LONGEST * self.longest))

    def sill(self, start: float = 0.0, most: float = 12.0) -> Unknown:
        """The log of a variance. Both arguments are logs too, of shares of the values' own."""
        own = math.log(self.variance)
        return Unknown(own + start, _VARIANCE_DOUBT, own - 35, own + most)


class FamilyTerm(Hashable, Protocol):
    @property
    def unknowns(self) -> list[Unknown]: ...

    def kernel(self, numbers: np.ndarray) -> Kernel: ...


class Family(NamedTuple):
    terms: Callable[[Scales], Sequence[FamilyTerm]]
    #: Whether its terms take their shape from the scales, whose units must then be found first.
    shaped: bool = True
    #: Whether a term that adds nothing may be left out.
    pruned: bool = True
    #: Whether its variance is fitted.
    scaled: bool = True


def stretches(space: KrigingSpace, groups: Sequence[int], turned: int = 0) -> np.ndarray:
    """The ways to stretch a term at one volume, as symmetric matrices (n, d, d).

    Axes of one of the ``groups`` stretch together, and the first ``turned`` axes also along their diagonals.
    """
    dim, members = space.dim, np.unique(groups)[:, None] == np.array(groups)[: space.dim]
    found = [
        np.diag(members[:i].any(axis=0) - members[i] * members[:i].sum() / members[i].sum())
        for i in range(1, len(members))
    ]
    for a, b in itertools.combinations(range(turned), 2):
        found.append(np.zeros((dim, dim)))
        found[-1][[a, b], [b, a]] = 1
    return np.array([way * math.sqrt(2) / np.linalg.norm(way) for way in found]).reshape(-1, dim, dim)


def _exponential(matrix: np.ndarray, most_ratio: float | None) -> np.ndarray:
    diagonal = np.count_nonzero(matrix) == np.count_nonzero(matrix.diagonal())
    logs, axes = (matrix.diagonal(), np.eye(len(matrix))) if diagonal else np.linalg.eigh(matrix)
    if most_ratio is not None and (asked := float(np.ptp(logs)) / math.log(most_ratio)):
        logs = logs * (math.tanh(asked) / asked)
    return axes * np.exp(logs) @ axes.T


@dataclass(frozen=True, eq=False)
class MaternTerm:
    scales: Scales
    nu: float
    place: float
    ways: np.ndarray
    stretch_doubt: float = _STRETCH_DOUBT
    most_ratio: float | None = None

    @functools.cached_property
    def unknowns(self) -> list[Unknown]:
        size = self.scales.size(self.place)
        start = self.nu * (size.mean - math.log(self.scales.extent)) / 2 - 1
        most = _MOST_SMOOTH + min(_FEW_SAMPLES / self.scales.samples, 3) ** 2
        sill = self.scales.sill(start, most) if self.nu > 1 else self.scales.sill(start)
        stretch = Unknown(0.0, self.stretch_doubt, -8.0, 8.0)
        return [sill, size, *[stretch] * len(self.ways)]

    def unstretched(self) -> MaternTerm:
        return dataclasses.replace(self, ways=self.ways[:0])

    def shape(self, numbers: np.ndarray) -> np.ndarray:
        stretching = _exponential(np.tensordot(numbers[2:], self.ways, 1), self.most_ratio)
        return math.exp(numbers[1]) * self.scales.shape @ stretching

    def kernel(self, numbers: np.ndarray) -> Kernel:
        widths, angle = principal(self.shape(numbers))
        bandwidth = widths if np.ptp(widths) or angle else widths[0]
        return math.exp(numbers[0]) * Matern(nu=self.nu, bandwidth=bandwidth, angle=angle)


def with_one_unit(units: np.ndarray, count: int) -> np.ndarray:
    """The first ``count`` axes get their geometric mean."""
    return np.r_[np.full(count, np.exp(np.log(units[:count]).mean())), units[count:]]


def turned_axes(space: KrigingSpace) -> int:
    return space.dim if space.geometry is None and space.dim <= MOST_TURNED_AXES else 0


def _matern_terms(scales: Scales) -> list[FamilyTerm]:
    space, turned = scales.space, turned_axes(scales.space)
    level = np.count_nonzero(scales.shape) == space.dim  # layers that do not dip are turned only on the map
    ways = stretches(space, space.sources, min(turned, 2) if level else turned)
    if space.dim > MOST_TURNED_AXES:
        return [MaternTerm(scales, 1.5, 1.0, ways)]
    terms: list[FamilyTerm] = [
        MaternTerm(scales, nu, place, ways, most_ratio=_MOST_RATIO if turned else None)
        for nu, place in _TERMS
    ]
    if scales.series is None:
        return terms
    # What lasts at each station, and what all the stations share.
    units, along = scales.units, np.arange(space.dim) == scales.series.axis
    lasting, shared = (
        MaternTerm(scales._replace(shape=np.diag(units * np.where(axes, _ENDLESS, 1))), nu, 0.15, ways[:0])
        for nu, axes in ((0.5, along), (1.5, ~along))
    )
    return [lasting, *terms, shared]


#: Sums of Matérn terms, each with its own size and direction.
MATERNS = Family(_matern_terms)


def _summands(kernel: Kernel) -> list[Kernel]:
    if isinstance(kernel, Scaled):
        return _summands(kernel.kernel)
    return _summands(kernel.left) + _summands(kernel.right) if isinstance(kernel, Sum) else [kernel]


@dataclass(frozen=True, eq=False)
class _KeptTerm:
    given: Kernel
    unknowns: list[Unknown]

    def kernel(self, numbers: np.ndarray) -> Kernel:
        return math.exp(numbers[0]) * self.given if len(numbers) else self.given


def _kept(kernel: Kernel, scales: Scales, places: np.ndarray) -> _KeptTerm:
    """With its variance to be fitted. That of a dot product is taken at some ``places``."""
    own = small_matrix(scales.space.covariance(kernel), places).diagonal().mean()
    return _KeptTerm(kernel, [scales._replace(variance=scales.variance / (own or 1)).sill()])


@dataclass(frozen=True, eq=False)
class _TunedTerm:
    """A kernel whose bandwidths are times the scales' units, and times what is fitted."""

    kept: _KeptTerm
    scales: Scales
    place: float
    ways: np.ndarray
    #: Of the kernel as it was given. The factors of a product keep their shares of it.
    widest: float

    @functools.cached_property
    def unknowns(self) -> list[Unknown]:
        stretch = Unknown(0.0, 2 * _STRETCH_DOUBT, -8.0, 8.0)
        return [*self.kept.unknowns, self.scales.size(self.place), *[stretch] * len(self.ways)]

    def kernel(self, numbers: np.ndarray) -> Kernel:
        stretching = np.exp(numbers[1] + np.tensordot(numbers[2:], self.ways, 1).diagonal())
        widths = self.scales.shape.diagonal() * stretching

        def resized(part: Kernel) -> Kernel:
            arguments = part.get_params(deep=False)
            if "bandwidth" not in arguments:
                return part
            own = widths * (np.max(part.bandwidth) / self.widest)  # type: ignore[attr-defined]
            return part.replace(bandwidth=own if np.ptp(own) or arguments["angle"] else own[0])

        return rebuilt(self.kept.kernel(numbers), resized)


def given_family(kernel: Kernel, tune: bool, places: np.ndarray) -> Family:
    """The user's kernel. Each of its summands has a variance fitted, unless one is stated, and with ``tune``
    its bandwidths too. One bandwidth then stays one for all the axes that share a unit."""
    if states_variance(kernel) and not tune:
        return Family(lambda _: [_KeptTerm(kernel, [])], shaped=False, pruned=False, scaled=False)

    def terms(scales: Scales) -> list[FamilyTerm]:
        space, found, units = scales.space, list[FamilyTerm](), np.linalg.norm(scales.shape, axis=1)
        alike = np.maximum.accumulate(units) < _ALIKE * np.minimum.accumulate(units)
        scales = scales._replace(shape=np.diag(units := with_one_unit(units, int(alike.sum()))))
        summands = [(part, upright(part).bandwidths(space.dim)) for part in _summands(kernel)]
        sizes = [0 if widths is None else widths.max() for _, widths in summands]
        for (part, widths), rank in zip(summands, np.argsort(np.argsort(sizes)), strict=True):
            kept = _kept(part, scales, places)
            if not tune or widths is None:
                found.append(kept)
                continue
            per_axis = any(isinstance(value, tuple) for value in part.get_params().values())
            groups = space.sources if per_axis else units.tolist()
            place = (rank + 1) / (len(sizes) + 1)
            found.append(_TunedTerm(kept, scales, place, stretches(space, groups), widths.max()))
        return found

    return Family(terms, shaped=tune, pruned=False)
