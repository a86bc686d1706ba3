"""Kriging as a map's interpolator: a model for each set of targets, and standard errors at every node."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from gpukern.engine.job import Progress
from gpukern.engine.rows import Where
from gpukern.geometry.grid import Grid
from gpukern.geometry.text import lengths_text, rounded
from gpukern.io.layers import STD, VALUES, Layer
from gpukern.io.samples import Legend, Targets
from gpukern.kernels.units import Units
from gpukern.kriging.arguments import is_kept, kernels_for, noise_table
from gpukern.kriging.covariance import split_factor
from gpukern.kriging.model import KrigingModel, KrigingOptions
from gpukern.kriging.training import Found
from gpukern.maps.interpolators.bandwidths import in_data_units, in_plain_numbers
from gpukern.maps.interpolators.base import NO_KERNEL, Interpolator
from gpukern.maps.interpolators.pins import pinned, pinned_for_search
from gpukern.maps.survey import Survey
from gpukern.messages import warn
from gpukern.operations.arguments import ShowProgress, on_host
from gpukern.operations.plan import PlanSummary
from gpukern.scale.surface import Block, Surface
from gpukern.validation.splits import HoldOut

#: Patches are advised past so many samples, if the exact answer would take so many seconds.
PATCHES_PAY, _LONG_WAIT = 400, 100
#: The share of a fit's progress bar that the search for the kernels fills.
_SEARCH_SHARE = 0.7


@dataclass(frozen=True)
class KrigingInterpolator(Interpolator):
    kernel: Any = None
    noise: Any = None
    trend: Any = "constant"
    tune: bool = False
    stationary: bool = False
    method: str = "auto"
    #: As `kernel_`, these have an entry for each column if they were fitted and there are several.
    noise_: Any = field(default=None, kw_only=True)
    trend_: np.ndarray | None = field(default=None, kw_only=True)
    #: One for each set of targets.
    models: tuple[KrigingModel, ...] = field(default=(), kw_only=True)

    shown = ("trend",)

    def _options(self, kernel: Any, noise: Any) -> KrigingOptions:
        return KrigingOptions(kernel, noise, self.trend, self.tune, self.stationary, self.method)

    def check(self) -> None:
        self._options(None, None)

    @property
    def layers(self) -> list[Layer]:
        return [VALUES, STD]

    @property
    def is_given(self) -> bool:
        return self.kernel is not None and not self.tune

    @property
    def has_lengths(self) -> bool:
        return self.kernel is not None

    @property
    def fit_share(self) -> float:
        return 0.4

    @property
    def _keeps_kernel(self) -> bool:
        kernels = self.kernel if isinstance(self.kernel, list | tuple) else [self.kernel]
        return is_kept(kernels, self.noise, self.tune)

    def _given_kernel(self, survey: Survey) -> Any:
        """One, or one for each target, in the data's units."""
        if isinstance(self.kernel, list | tuple):
            return tuple(in_data_units(in_plain_numbers(own, survey), survey) for own in self.kernel)
        return (
            self.kernel
            if self.kernel is None
            else in_data_units(in_plain_numbers(self.kernel, survey), survey)
        )

    def _options_for(self, survey: Survey, columns: list[int]) -> KrigingOptions:
        """A kernel or a noise that is given for each target holds for all its fields."""
        samples, each = survey.samples, survey.legend.maps_of_each
        count, targets = samples.values.shape[1] // each, [column // each for column in columns]
        kernel, noise = self._given_kernel(survey), self.noise
        if isinstance(kernel, tuple):
            kernels = kernels_for(kernel, samples.points, count, survey.geometry)
            kernel = tuple(kernels[target] for target in targets)
        if noise is not None and (noise := noise_table(noise, len(samples), count)).shape[1] > 1:
            noise = np.broadcast_to(noise[:, targets], (len(samples), len(targets)))
        return self._options(kernel, noise.item() if np.shape(noise) == (1, 1) else noise)

    def _search(self, survey: Survey, progress: ShowProgress) -> list[Found]:
        """For each column. A target's fields are fitted together, and pooled where they are alike."""
        samples, each, columns = survey.samples, survey.legend.maps_of_each, survey.legend.columns
        if self.kernel_ is not None:
            return list(
                zip(np.resize(np.ravel(self.kernel_), columns), np.resize(self.noise_, columns), strict=True)
            )
        if survey.sets[0] is None and survey.legend.fields is None:
            options = self._options_for(survey, list(range(columns)))
            settings = survey.settings | {"progress": progress}
            return options.search(samples.points, samples.values, samples.weights, settings)
        found = []
        with Progress(progress) as bar:
            for first in range(0, columns, each):
                values = samples.values[:, first : first + each]
                settings = {"progress": bar.part(each / columns)}
                options = self._options_for(survey, [first])
                found += options.search_fields(
                    samples.points, values, samples.weights, survey.settings | settings
                )
        return found

    def _conditioned(
        self, survey: Survey, found: list[Found], targets: Targets, progress: ShowProgress
    ) -> KrigingModel:
        samples, columns = pinned(survey.samples, self.noise), targets or list(range(survey.legend.columns))
        if targets is not None:  # a row with a gap gets no weight, and so keeps its place among the noises
            values = samples.values[:, targets]
            samples = samples.replace(values=np.nan_to_num(values)).without(np.isnan(values[:, 0]))
        return self._options_for(survey, columns).condition(
            [found[column] for column in columns] if found else [],
            samples.points,
            samples.values,
            samples.weights,
            survey.settings | {"progress": progress},
        )

    def fit(self, survey: Survey, progress: ShowProgress) -> Self:
        with Progress(progress) as bar:
            found = self._search(pinned_for_search(survey, self.noise), bar.part(_SEARCH_SHARE))
            share = (1 - _SEARCH_SHARE) / len(survey.sets)
            models = tuple(
                self._conditioned(survey, found, targets, bar.part(share)) for targets in survey.sets
            )
        order = np.argsort(np.concatenate([own or range(survey.legend.columns) for own in survey.sets]))
        trends = np.vstack([model.trend for model in models])[order]
        kernel = self._given_kernel(survey) if self._keeps_kernel else tuple(own for own, _ in found)
        noise = np.array(
            [factor for _, factor in found] if self.noise is None else on_host("noise", self.noise), float
        )
        if survey.legend.columns == 1 and survey.legend.fields is None:
            kernel, trends = kernel if self._keeps_kernel else kernel[0], trends[0]
            noise = noise[0] if self.noise is None else noise
        return self.replace(
            kernel_=kernel, noise_=noise if noise.ndim else float(noise), trend_=trends, models=models
        )

    def surface(self, survey: Survey) -> Surface:
        return survey.surface(
            lambda targets: _KrigedSurface(self.models[survey.sets.index(targets)], survey.settings)
        )

    def without(self, survey: Survey, held: np.ndarray) -> Surface:
        survey = survey.without(held)
        return self.replace(stationary=True).fit(survey, False).surface(survey)

    def warn_if_slow(self, survey: Survey, grid: Grid) -> None:
        """An exact standard error costs the square of the samples at every node."""
        model, is_large = self.models[0], survey.source.count > PATCHES_PAY and survey.dim <= 3
        if (self.method, model.method) != ("auto", "exact") or not is_large:
            return
        if (seconds := model.describe(grid, survey.settings).seconds) > _LONG_WAIT:
            warn(
                f"exact kriging at {grid.size:,} nodes may take {seconds / 60:.0f} minutes; "
                "`method='patches'` is far quicker, and within 0.05 standard errors"
            )

    def stated(self, legend: Legend) -> dict[str, Any]:
        kernel = None if self.kernel_ is None else repr(self.kernel_)
        return super().stated(legend) | {"kernel": kernel, "noise": self.noise_}

    def tags(self, legend: Legend, units: Units, hold_out: HoldOut) -> dict[str, str]:
        kernels = self.kernel_ if isinstance(self.kernel_, tuple) else [self.kernel_]
        tags = {"kernel": NO_KERNEL if self.kernel_ is None else "; ".join(map(rounded, kernels))}
        if len(kernels) > len(legend.variables):
            shapes = len({split_factor(own)[1] for own in kernels})
            tags["kernel"] = f"{shapes} for {len(kernels)} fields, each of which has its own variance"
        if np.size(self.noise_) <= len(legend.variables):
            tags["noise"] = f"{lengths_text(np.ravel(self.noise_), ())} (variance)"
        else:
            tags["noise"] = f"one for each {'field' if self.noise is None else 'sample'} (variance)"
        fitted = [] if self._keeps_kernel else ["variance" if self.is_given else "kernel"]
        fitted += ["noise"] if self.noise is None else []
        return tags | {"chosen_by": f"maximum likelihood ({' and '.join(fitted)})" if fitted else "the user"}


@dataclass
class _KrigedSurface(Surface):
    model: KrigingModel
    settings: Any

    def __call__(self, where: Where, progress: ShowProgress = False) -> Block:
        values, std = self.model.predict(where, self.settings | {"progress": progress}, return_std=True)
        plan = self.describe(where)
        return Block({VALUES: values, STD: std}, backend=plan.backend, method=plan.method, plan=plan)

    def describe(self, where: Where) -> PlanSummary:
        return self.model.describe(where, self.settings)
