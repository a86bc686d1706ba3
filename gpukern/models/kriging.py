"""The kriging estimator."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from gpukern.backends.protocol import Array
from gpukern.engine.job import Job
from gpukern.engine.rows import column_ranges
from gpukern.geometry.grid import Grid
from gpukern.geometry.spaces import Geometry
from gpukern.kernels.base import Kernel, restated
from gpukern.kriging import arguments
from gpukern.kriging.conditioning import Conditioned, runs_alike
from gpukern.kriging.holding import HOST, holder, on_side
from gpukern.kriging.space import KrigingSpace
from gpukern.kriging.summary import describe_target
from gpukern.kriging.training import Found, Training, Wanted
from gpukern.kriging.trend import TrendBasis
from gpukern.messages import warn
from gpukern.models.base import Estimator, Regressor, all_or_nothing, length_units_of
from gpukern.models.residence import DeviceTable, TableAttribute, fitted_in_place, stored, wants_device
from gpukern.operations.arguments import Call, ShowProgress, on_host, typed_by
from gpukern.operations.overrides import warn_overridden
from gpukern.operations.training import check_weights

#: Work, in the Gaussian pairs by which a backend is chosen: of a sample in a fit, and of one covariance.
_FITTING_WORK, _PAIR_WORK = 100_000, 10
#: The share of a fit's progress bar that the search for the kernel and the noise fills.
_SEARCH_SHARE = 0.7
#: What a fit takes at its peak for each sample of up to three axes and one target.
_SAMPLE_BYTES = 300
#: With no noise, a map that misses a sample by this share of the values' range is warned of.
_MISSED = 1e-3
#: Stored attributes that a file may lack, so that it predicts as it did when it was saved.
_HABITS = ("_local", "_distinct", "_in_series")


class Kriging(Regressor):
    """Kriging, or Gaussian process regression: the best linear prediction, and its standard error.

    Parameters
    ----------
    kernel
        The field's covariance. None fits a sum of Matérn terms, each with its own bandwidths and angle. One
        that is given is kept, but its variance is fitted if it states none and ``noise`` is None. Several
        targets take one kernel, or a sequence with one for each.
    noise
        The variance of a measurement's error: one number, one for each sample (or target), or 0 to pass
        through the samples. None fits it.
    trend
        The field's mean: ``"constant"`` (ordinary kriging), ``"linear"`` (universal kriging), or None for
        zero. Its coefficients are always fitted, and their uncertainty is part of the standard error.
    tune
        Fit the variance and the bandwidths of the ``kernel`` that is given, which keeps its kind and angle.
    stationary
        One variance everywhere, as in the textbook. By default, standard errors are wider where the ground is
        rough, unless the kernel and the noise are both given.
    method
        ``"exact"`` factors the whole covariance. ``"patches"`` blends small exact solutions, at any size,
        in up to three dimensions. ``"auto"`` is exact up to 2,000 locations.
    backend, memory, dtype, threads, progress
        As everywhere. The work is in float64, and ``dtype`` is the results' type.
    geometry
        A `Sphere` or `Periodic`. Here a distance along a period is a chord too, and no angle is fitted.

    Attributes
    ----------
    kernel_, noise_
        As given, or as fitted: then for several targets a tuple and an array, with an entry for each.
    trend_
        The mean at the origin, then its slope along each axis. Several targets have a row each.
        In a geometry, `summary` names those axes.
    method_
        ``"exact"`` or ``"patches"``.
    samples_, targets_, sample_weight_
        The training data. Arrays on a GPU stay there until they are asked for here, or saved.
    """

    _fitted = ("kernel_", "noise_", "trend_", "method_", "samples_", "targets_", "sample_weight_", "_choices")
    _optional = (*Estimator._optional, "_geometry", *_HABITS)  # noqa: SLF001
    #: The geometry of the fit, in the samples' units.
    _geometry: Geometry | None = None
    #: Whether standard errors follow the ground, rows listed again count once, and patches heed series.
    _local = _distinct = _in_series = False
    samples_: Any = TableAttribute()
    targets_: Any = TableAttribute()
    sample_weight_: Any = TableAttribute()

    def __init__(
        self,
        kernel: Kernel | tuple[Kernel, ...] | None = None,
        noise: Any = None,
        trend: str | None = "constant",
        *,
        tune: bool = False,
        stationary: bool = False,
        method: str = "auto",
        backend: str | None = None,
        memory: int | str | None = None,
        dtype: Any = None,
        threads: int | None = None,
        progress: ShowProgress = False,
        geometry: Geometry | None = None,
    ) -> None:
        self.kernel = kernel
        self.noise = noise
        self.trend = trend
        self.tune = tune
        self.stationary = stationary
        self.method = method
        self.backend = backend
        self.memory = memory
        self.dtype = dtype
        self.threads = threads
        self.progress = progress
        self.geometry = geometry

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """A sample's noise is ``noise`` over its weight, and a weight of 0 leaves it out."""
        return self.fit_with(None, X, y, sample_weight)

    @all_or_nothing
    def fit_with(self, found: tuple[Any, Any] | None, X: Any, y: Any, sample_weight: Any) -> Self:
        """`fit`, as if its search had ``found`` this kernel and noise. It is for gpukern's own use."""
        #: One number in an array of the kind that was given, if that was on a GPU.
        self._origin: DeviceTable | None = None
        if fitted_in_place(self, X, y, sample_weight, functools.partial(self._fit, found)):
            with Call((X,)) as call:
                self._origin = DeviceTable(call.give(call.open_backend().xp.zeros(1)))
        else:
            X, y = self._check_regression(X, y)
            self._fit(found, X, y, check_weights(sample_weight, len(X)))
        return self

    def _take(self, X: Array, y: Array, weights: Array | None) -> tuple[Any, list[Kernel | None], np.ndarray]:
        """Keep the samples. It returns the kernel as given, each target's, and the table of noise."""
        arguments.check_choices(self.trend, self.method, tune=self.tune, stationary=self.stationary)
        self.samples_, self.targets_ = X.copy(), y.copy()
        self.__dict__.pop("_space", None)
        self.sample_weight_ = None if weights is None else weights.copy()
        given = restated(self.kernel, length_units_of(self, X.shape[1]))
        self._geometry = self._settings()["geometry"]
        kernels = arguments.kernels_for(given, X, self._targets, self._geometry)
        noise = arguments.noise_table(1 if self.noise is None else self.noise, len(X), self._targets)
        if weights is not None and not noise.any() and 0 < weights.min() < weights.max():
            warn_overridden("noise=0, which no weight changes", sample_weight=weights)
        kept = arguments.is_kept(kernels, self.noise, self.tune)
        #: What `set_params` must not change under a fitted model: its trend, and what was given.
        self._choices = (self.trend, kept, self.noise is not None)
        self._distinct = not (kept and self.noise is not None)
        self._local, self._in_series = self._distinct and not self.stationary, True
        return given, kernels, noise

    def _run(self, kernels: Sequence[Kernel | None], searches: int, work: Callable[[Training], None]) -> None:
        with Call((X := self.training[0],), **self._settings()) as call:
            call.points("X", X)
            self._with_samples(self._start(call, kernels, len(X) * _FITTING_WORK * searches), work)

    def _fit(self, found: tuple[Any, Any] | None, X: Array, y: Array, weights: Array | None) -> None:
        given, kernels, noise = self._take(X, y, weights)
        searching = self._distinct and found is None

        def fit(training: Training) -> None:
            job, space, first = training.job, training.space, training.measurements(noise[:, 0], slice(1))
            locations = arguments.by_location(job.backend, first, space).points
            arguments.check_trend(
                job.backend, TrendBasis.over(self.trend, locations), locations, fitting=False
            )
            self.method_ = arguments.method_for(self.method, len(locations), space)
            del first, locations
            if searching:
                each = training._replace(job=job.part(_SEARCH_SHARE)).search_each(
                    self._wanted, kernels, noise
                )
                self._settle(given, *zip(*each, strict=True))
            else:
                self._settle(given, *found or (None, None))
            self._condition(training._replace(job=job.part(1 - _SEARCH_SHARE * searching)))
            self._warn_of_missed_samples(training._replace(job=job.part(0)))

        self._run(kernels, searching, fit)
        trends = np.vstack([part.posterior.trend.in_data_units().T for part in self._parts])
        self.trend_ = trends[0] if self._targets == 1 else trends

    @property
    def _wanted(self) -> Wanted:
        return Wanted(self.trend, self.tune, self.noise is None)

    def _settle(self, given: Any, kernels: Any, factors: Any) -> None:
        """Keep what was given, and else what was found: for the one target, or for each."""
        one = self._targets == 1
        self.kernel_: Any = given if self._choices[1] else np.ravel(kernels)[0] if one else tuple(kernels)
        noise = on_host("noise", self.noise) if self._choices[2] else np.ravel(factors)[0] if one else factors
        self.noise_: Any = float(noise) if np.ndim(noise) == 0 else np.array(noise, float)

    def search_fields(self, X: np.ndarray, y: np.ndarray, weights: np.ndarray | None) -> list[Found]:
        """The kernel and the noise's factor for each column of ``y``, which may have gaps, pooled where they
        are alike. It leaves the model unfitted, and is for gpukern's own use."""
        _, (kernel,), noise = self._take(X, y[:, 0], weights)
        self.n_features_in_, self.targets_, found = X.shape[1], y, list[list[Found]]()
        self._run(
            [kernel], y.shape[1], lambda own: found.append(own.search_fields(self._wanted, kernel, noise))
        )
        return found[-1]

    @property
    def training(self) -> tuple[Array, Array, Array | None]:
        """The samples, the targets and any weights, wherever they are. It is for gpukern's own use."""
        return stored(self, "samples_"), stored(self, "targets_"), stored(self, "sample_weight_")

    @property
    def space(self) -> KrigingSpace:
        """The coordinates that it kriges in. It is for gpukern's own use."""
        if not hasattr(self, "_space"):
            self._space = KrigingSpace.of(HOST, self._geometry, self.samples_)
        return self._space

    @property
    def _count(self) -> int:
        return len(self.training[0])

    @property
    def _targets(self) -> int:
        return math.prod(self.training[1].shape[1:])

    def _start(self, call: Call, kernels: Sequence[Kernel | None], work: float) -> Job:
        work += self._count * min(self._count, arguments.EXACT_UP_TO) * _PAIR_WORK
        return call.start(kernels[0], self.n_features_in_, work, needs_float64=True, factored=kernels)

    def _with_samples(self, job: Job, work: Callable[[Training], None]) -> None:
        """Do ``work`` with the training data as a backend's arrays: the host's, if a device has no room."""
        size = self._count * max(_SAMPLE_BYTES, 64 * (self.n_features_in_ + self._targets))

        def attempt() -> None:
            own = holder(job, size)
            X, y, weights = (
                None if array is None else on_side(own.backend, array) for array in self.training
            )
            if not hasattr(self, "_space"):
                self._space = KrigingSpace.of(own.backend, self._geometry, X)
            work(Training(own, self._space, X, y, weights, self._distinct))

        job.shrinking(attempt, lambda: None)

    def _model(self) -> tuple[list[Kernel], np.ndarray]:
        """Each target's kernel, and the table of noise."""
        kernels = list(self.kernel_) if isinstance(self.kernel_, tuple) else [self.kernel_] * self._targets
        if not self._choices[2]:
            return kernels, np.reshape(self.noise_, (1, -1))
        return kernels, arguments.noise_table(self.noise_, self._count, self._targets)

    def _condition(self, training: Training) -> None:
        runs = runs_alike(*self._model())
        how = self.space, self._choices[0], self.method_, self._local, self._in_series
        job = training.job.part(1 / len(runs))
        self._parts = [
            Conditioned.on(job, run, training.measurements(run.noise, run.columns), *how) for run in runs
        ]

    def _warn_of_missed_samples(self, training: Training) -> None:
        job = training.job
        for alike, posterior, _ in self._parts:
            if alike.noise.all():
                continue
            data = training.measurements(alike.noise, alike.columns)
            spans, exact = (
                np.ptp(column_ranges(data.values), axis=0),
                job.backend.xp.flatnonzero(data.noise == 0),
            )
            data = data.take(exact[:: len(exact) // (arguments.EXACT_UP_TO + 1) + 1]).on(HOST)
            found = np.empty(data.values.shape)
            posterior.predict(job, self.space.placed(np, data.points), found, None, None)
            if ((misses := np.abs(found - data.values)) > _MISSED * spans)[:, spans > 0].any():
                warn(
                    f"with noise=0 the map still misses a sample by {misses.max():.3g}: float64 cannot "
                    "pass so smooth a kernel through samples so close. Fit the noise, or use a rougher one",
                    RuntimeWarning,
                )

    def predict(self, X: Any, return_std: bool = False, include_noise: bool = True) -> Any:
        """The prediction at each row of ``X``, or at each node of a `Grid` and in its shape.

        ``return_std`` adds the standard error of a new measurement there, of weight 1 and the samples' mean
        noise; or, without ``include_noise``, that of the field itself. A point's result does not depend on
        what else is asked for, so windows of a grid join without seams. A grid's results are on
        the GPU if the model was fitted to arrays there.
        """
        check_is_fitted(self)
        if not (return_std or include_noise):
            warn_overridden("return_std=False", include_noise=include_noise)
        X = self._check_grid(X) if isinstance(X, Grid) else self._check_points(X, finite=False)
        origin = vars(self).get("_origin") if isinstance(X, Grid) and wants_device(self) else None
        with Call((X, getattr(origin, "array", None)), **self._settings(geometry=self._geometry)) as call:
            (samples, targets, _) = self.training
            where = call.where(X, samples)
            typed_by(call, samples, targets, None if isinstance(where, Grid) else where)
            shape = where.shape if isinstance(where, Grid) else (len(where),)
            call.require_room((*shape, self._targets * (1 + return_std)), "predict one window at a time")
            job = self.prediction_job(call, math.prod(shape))
            if not hasattr(self, "_parts"):  # a file holds the samples, but not their factorisations
                self._with_samples(job.part(0), self._condition)
            results = [call.allocate((*shape, self._targets)) for _ in range(1 + return_std)]
            job, chart = job.part(1 / len(self._parts)), None if self._geometry is None else self.space
            for part in self._parts:
                mean, std = results[0][..., part.alike.columns], results[-1][..., part.alike.columns]
                errors = functools.partial(
                    part.standard_errors, include_noise=include_noise, noise_given=self._choices[2]
                )
                part.posterior.predict(job, where, mean, std if return_std else None, errors, chart)
            results = [call.give(result.reshape(shape + targets.shape[1:])) for result in results]
        return tuple(results) if return_std else results[0]

    def prediction_job(self, call: Call, rows: int) -> Job:
        """The backend and threads that so many rows are worth. It is for gpukern's own use."""
        return self._start(call, self._model()[0], rows * min(self._count, 256) * _PAIR_WORK)

    def sample_noise(self) -> np.ndarray:
        """Each sample's noise variance, shaped like the targets. It is infinite where the weight is 0."""
        check_is_fitted(self)
        weights = np.ones(len(self.samples_)) if self.sample_weight_ is None else self.sample_weight_
        noise = np.full((len(weights), self._targets), np.inf)
        np.divide(self._model()[1], weights[:, None], out=noise, where=weights[:, None] > 0)
        return noise.reshape(self.targets_.shape)

    def summary(self) -> str:
        """The kernel, the noise and the trend of each target, as lines of text."""
        check_is_fitted(self)
        (kernels, noise), trends = self._model(), np.atleast_2d(self.trend_)
        inputs = list(getattr(self, "feature_names_in_", [f"x{axis}" for axis in range(self.n_features_in_)]))
        inputs = self.space.names(inputs)
        names = getattr(self, "target_names_", [f"target {c}" for c in range(len(kernels))])
        how = "exact" if self.method_ == "exact" else "by patches"
        lines = [f"Kriging of {self._count:,} samples in {self.n_features_in_}-D, {how}"]
        lines += [f"  {'geometry':15}  {self._geometry!r}"] * (self._geometry is not None)
        for c, kernel in enumerate(kernels):
            lines += [str(names[c])] * (len(kernels) > 1)
            lines += describe_target(
                kernel, noise[:, c % noise.shape[1]], trends[c], inputs, self._choices[1:]
            )
        return "\n".join(lines)

    def _check_state(self) -> None:
        if self.samples_.shape != (len(self.targets_), self.n_features_in_):
            raise ValueError(
                f"samples of shape {self.samples_.shape} do not fit {len(self.targets_)} targets"
            )
        arguments.check_choices(self._choices[0], self.method_)
        arguments.kernels_for(self.kernel_, self.samples_, self._targets, self._geometry)
        self._model()
