"""Choosing the kernel and the noise under which the samples are most probable."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable

import numpy as np

from gpukern.backends.protocol import Backend
from gpukern.engine.job import Job
from gpukern.engine.rows import column_ranges, fetched
from gpukern.kernels.base import Kernel
from gpukern.kriging.fit.family import Family, Unknowns
from gpukern.kriging.fit.scoring import Errors, climb
from gpukern.kriging.frame import Frame
from gpukern.kriging.holding import HOST, product
from gpukern.kriging.levels import Levels
from gpukern.kriging.likelihood import Likelihood
from gpukern.kriging.measurements import Measurements, equal_rows
from gpukern.kriging.patches.members import PATCH_AXES
from gpukern.kriging.space import KrigingSpace
from gpukern.kriging.trend import TrendBasis
from gpukern.methods.neighbours import TreeSearch, nearest_to

#: Groups of 16 samples in the likelihood that most of the search uses, and in the one that finishes it.
_FIRST_GROUPS, _GROUPS = 100, 600
#: The most steps of a search, and of one that starts from another's end.
_STEPS, _FURTHER_STEPS = 25, 5
#: A term must gain this much log-likelihood a sample, which is about its share off the error.
_WORTH = 0.006
#: No term starts shorter than the distance within which this share of the map has a sample.
_NEAR_SHARE = 0.2
#: Samples from which the first units are judged.
_PROBES = 2000
#: The axes' own extents become their units only if neighbours then differ by less than this share as much.
_CLEARLY = 0.8
#: The fit is repeated in its own units if they differ from the first ones by more than this factor.
_MISJUDGED, _MOST_FITS = 4.0, 3
#: The share of what is left of the progress bar that one likelihood fills. A fit takes some 300.
_PROGRESS = 0.005
#: Values that differ from their trend by this share of their size lie on it. Zeros get the least variance.
_ROUNDING, _LEAST_VARIANCE = 1e-15, 1e-100
#: The normal equations lose digits, which this many solutions for what is left win back.
_REFINEMENTS = 3
#: The prior's standard deviation for the log of the noise.
_NOISE_DOUBT = 6.0


def _first_units(job: Job, data: Measurements, space: KrigingSpace) -> np.ndarray:
    """One unit for all axes, as on a map, unless the values say that they are metres and seconds."""
    some = data.take(job.backend.upload(np.random.default_rng(0).permutation(len(data.noise))[:_PROBES]))
    some = some.on(HOST)
    spreads = space.tied((some.points - some.points[0]).std(axis=0))
    common = np.full(len(spreads), spreads.max() or 1.0)
    own = np.where(spreads > 0, spreads, common)

    def roughness(units: np.ndarray) -> float:
        scaled = (some.points - some.points[0]) / units
        search = TreeSearch.of(job, job.backend.upload(scaled))
        nearest = fetched(job.backend, nearest_to(job, search, scaled, min(4, len(scaled))).index)
        return float(np.abs(some.values[nearest] - some.values[:, None]).mean())

    return own if len(own) > PATCH_AXES or roughness(own) < _CLEARLY * roughness(common) else common


def _variance(backend: Backend, data: Measurements, basis: TrendBasis) -> tuple[float, bool]:
    """Of the values about their least-squares trend, and whether that is only their own rounding."""
    functions = basis.at(data.points, backend.xp)
    left = (data.values - backend.upload(basis.level(backend, data.values))).T
    if basis.size > 1:
        gram = fetched(backend, product(backend, functions, functions.T))
        for _ in range(_REFINEMENTS):
            slopes = np.linalg.lstsq(gram, fetched(backend, product(backend, functions, left.T)))[0]
            left = left - product(backend, slopes.T, functions)
    rounding = max((_ROUNDING * float(abs(data.values).max())) ** 2, _LEAST_VARIANCE)
    return max(variance := float((left * left).mean()), rounding), variance <= rounding


class _Search:
    """One column of values, grouped in the given units. A ``kernel`` or a noise that is given stays."""

    def __init__(
        self,
        job: Job,
        data: Measurements,
        space: KrigingSpace,
        basis: TrendBasis,
        units: np.ndarray,
        kernel: Kernel | None,
        noisy: bool,
        report: Callable[[], None],
    ) -> None:
        levels = Levels(job, Frame(basis.centre, units).scaled(job.backend, data.points))
        self.job, self.given, self.noisy, self.report = job, kernel, noisy, report
        self._grouped = functools.partial(Likelihood, data.take(levels.order), levels, basis)
        self.likelihood = self._grouped(_FIRST_GROUPS)
        extent = float(np.linalg.norm(np.ptp(levels.box, axis=0))) or 1.0
        # Among repeated readings at stations, it is the stations' spacing that the map sees.
        spacing = max(levels.spacing(0, 3), float(np.quantile(levels.map_distances(), _NEAR_SHARE)))
        variance, self.flat = _variance(job.backend, data, basis)
        self.family = Family(space, units, spacing if 0 < spacing < extent else extent / 2, extent, variance)
        #: The log of the factor that makes a typical sample's noise as large as the values' variance.
        self.all_noise = math.log(self.family.variance / float(np.median(data.noise))) if noisy else 0.0

    def unknowns(self, terms: list[tuple[float, float]]) -> Unknowns:
        noise = (self.all_noise - 4, _NOISE_DOUBT, self.all_noise - 35, self.all_noise + 10)
        return Unknowns.of(
            [row for term in terms for row in self.family.unknowns(term)] + [noise] * self.noisy
        )

    def model(self, terms: list[tuple[float, float]], numbers: np.ndarray) -> tuple[Kernel, float]:
        each = numbers[: len(numbers) - self.noisy].reshape(len(terms), self.family.numbers)
        parts = [self.family.kernel(nu, own) for (nu, _), own in zip(terms, each, strict=True)]
        kernel = functools.reduce(operator.add, parts) if self.given is None else self.given
        return kernel, math.exp(numbers[-1]) if self.noisy else 1.0

    def measure(self, terms: list[tuple[float, float]], numbers: np.ndarray) -> Errors:
        """The restricted likelihood: that of what the best trend leaves."""
        self.report()
        kernel, factor = self.model(terms, numbers)
        whitened, pivots = self.likelihood.whiten(self.family.space.covariance(kernel), factor)
        Q, R = np.linalg.qr(whitened[:, 1:])
        left = whitened[:, 0] - Q @ (Q.T @ whitened[:, 0])
        return Errors(left * np.sqrt(pivots), np.log(pivots), float(np.log(np.abs(R.diagonal())).sum()))

    def climb(
        self, terms: list[tuple[float, float]], start: np.ndarray | None, steps: int
    ) -> tuple[np.ndarray, float]:
        unknowns = self.unknowns(terms)
        measure = functools.partial(self.measure, terms)
        return climb(self.job, measure, unknowns, unknowns.mean if start is None else start, steps)

    def best(self) -> tuple[Kernel, float]:
        """Fit every term, then drop those that do not earn their numbers and their time."""
        terms, each = list(self.family.terms) if self.given is None else [], self.family.numbers
        if self.flat:
            return self.model(terms[:1], self.unknowns(terms[:1]).mean)
        numbers, misfit = self.climb(terms, None, _STEPS)
        while len(terms) > 1:
            fewer = [
                (terms[:i] + terms[i + 1 :], np.delete(numbers, slice(i * each, (i + 1) * each)))
                for i in range(len(terms))
            ]
            kept, start = min(fewer, key=lambda option: self.measure(*option).misfit)
            found, worse = self.climb(kept, start, _FURTHER_STEPS)
            if worse > misfit + max(each / 2, _WORTH * len(self.likelihood)):
                break
            terms, numbers, misfit = kept, found, worse
        if not self.likelihood.complete:
            self.likelihood = self._grouped(_GROUPS)
            numbers, _ = self.climb(terms, numbers, _FURTHER_STEPS)
        return self.model(terms, numbers)


def fit(
    job: Job, data: Measurements, space: KrigingSpace, basis: TrendBasis, kernel: Kernel | None, noisy: bool
) -> tuple[Kernel, float]:
    """The kernel, unless it is given, and if ``noisy`` the factor by which to multiply ``data.noise``."""
    data = data._replace(points=space.placed(job.backend.xp, data.points))
    # A row that is listed twice would otherwise prove that there is no noise.
    order, spans = equal_rows(job.backend, job.backend.xp.concatenate([data.points, data.values], axis=1))
    data = data.take(order).merged(spans)

    def units_of(kernel: Kernel) -> np.ndarray:
        return space.tied(Frame.of(space.covariance(kernel), data.points).units)

    units = _first_units(job, data, space) if kernel is None else units_of(kernel)
    measured = itertools.count()

    def report() -> None:
        job.advance(_PROGRESS * (1 - _PROGRESS) ** next(measured))

    for _ in range(_MOST_FITS):
        found = _Search(job, data, space, basis, units, kernel, noisy, report).best()
        if kernel is not None or len(units) > PATCH_AXES:
            break
        own = units_of(found[0])
        ratios, units = (own / units)[np.ptp(column_ranges(data.points), axis=0) > 0], own
        if not len(ratios) or ratios.max() <= _MISJUDGED * ratios.min():
            break
    job.advance((1 - _PROGRESS) ** next(measured))
    return found
