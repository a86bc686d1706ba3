"""What the smooth and Barnes share: a kernel that is given, or whose bandwidths a search chooses."""

from __future__ import annotations

import logging
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from gpukern.engine.job import Progress
from gpukern.geometry.spaces import measured_in
from gpukern.geometry.text import lengths_text, rounded
from gpukern.io.samples import Legend
from gpukern.kernels.base import Kernel, require_kernel, restated, stretched, upright
from gpukern.kernels.units import Units, in_units
from gpukern.maps.cells import CELLS_PER_BANDWIDTH
from gpukern.maps.interpolators.base import NO_KERNEL
from gpukern.maps.interpolators.means import WeightedMean
from gpukern.maps.layout import UNITS_UNDER_NORMALIZE
from gpukern.maps.parts import Need, Wants, check_flags
from gpukern.maps.survey import Survey
from gpukern.operations.arguments import Call, ShowProgress
from gpukern.operations.overrides import changed, warn_overridden
from gpukern.sizes import some_rows
from gpukern.validation.bandwidth.selection import Selection, of_any_width, select_bandwidth, with_widths
from gpukern.validation.spacing import RULES
from gpukern.validation.splits import HoldOut

_log = logging.getLogger("gpukern")
#: Of targets with gaps, so many have their bandwidths searched for. The mean of more would hardly differ.
_MOST_SEARCHES = 6
#: One with less than this share of the samples that another has is not searched for.
_FEWEST = 0.1


def in_plain_numbers(kernel: Kernel, survey: Survey) -> Kernel:
    """With its durations and quantities in the samples' units."""
    plain = restated(require_kernel("kernel", kernel), survey.length_units)
    if survey.unit_sides is not None and plain != kernel:
        raise ValueError(UNITS_UNDER_NORMALIZE)
    return plain


def in_data_units(kernel: Kernel, survey: Survey) -> Kernel:
    """From plain numbers, which under ``normalize`` are shares of the bounds."""
    if survey.unit_sides is None:
        return kernel
    if not kernel.traits(survey.dim).stretches:
        raise ValueError(
            f"normalize restates a kernel's bandwidths along the axes, and {kernel!r} has no such"
        )
    return stretched(kernel, survey.unit_sides)


@dataclass(frozen=True)
class KernelMean(WeightedMean):
    kernel: Kernel | None = None
    tune: bool = False
    limits: Any = None
    per_axis: bool = True
    #: The search, or one for each of several targets with gaps.
    selection_: Selection | tuple[Selection, ...] | None = field(default=None, kw_only=True)

    def check(self) -> None:
        check_flags(self, "tune", "per_axis")

    @property
    def is_given(self) -> bool:
        return self.kernel is not None and not self.tune

    @property
    def uses_cv(self) -> bool:
        return not self.is_given

    @property
    def has_lengths(self) -> bool:
        return self.kernel is not None

    @property
    def fit_share(self) -> float:
        return 0.0 if self.is_given else 0.8

    @property
    def needs(self) -> list[Need]:
        if self.is_given:
            return []
        return [Need(Wants.SAMPLES_IF_THEY_FIT, "choosing a bandwidth", "give the kernel's `bandwidth`")]

    @property
    def subject(self) -> str:
        return f"`kernel={self.kernel!r}`"

    def usable(self, kernel: Kernel, survey: Survey) -> Kernel:
        """The kernel that is given, as the map applies it. One that it cannot apply is refused."""
        return in_data_units(kernel, survey)

    def fit(self, survey: Survey, progress: ShowProgress) -> Self:
        Call((), **survey.settings).tolerance(self.tol)
        form = given = None
        if self.kernel is not None:
            form = in_plain_numbers(
                of_any_width(self.kernel, survey.dim) if self.tune else self.kernel, survey
            )
            measured_in(survey.geometry, form, survey.dim).bandwidths(survey.dim)
            given = self.usable(form, survey)
        if self.is_given:
            idle = changed(self, "limits", "per_axis")
            warn_overridden(f"{self.subject}, which leaves no bandwidth to choose", **idle)
            return self.replace(kernel_=given)
        return self if self.kernel_ is not None else self.searched(form, survey, progress)

    def searched(self, form: Kernel | None, survey: Survey, progress: ShowProgress, degree: int = 0) -> Self:
        """Targets with gaps have a search each, and share the geometric mean of what those find."""
        samples, units, hold_out = (
            survey.source.district(survey.settings["memory"]),
            survey.length_units,
            survey.hold_out,
        )
        counts = [
            1 if own is None else np.count_nonzero(~np.isnan(samples.values[:, own[0]]))
            for own in survey.sets
        ]
        sets = [own for own, count in zip(survey.sets, counts, strict=True) if count >= _FEWEST * max(counts)]
        sets = [sets[number] for number in some_rows(len(sets), _MOST_SEARCHES)]
        limits = self.limits
        if isinstance(limits, list | tuple):
            limits = tuple(in_units("limits", end, units) for end in limits)
        searches = []
        with Progress(progress) as bar:
            for own in map(samples.of_targets, sets):
                found = select_bandwidth(
                    own.points,
                    own.values,
                    kernel=form,
                    sample_weight=own.weights,
                    cv=hold_out.search_scheme,
                    groups=own.groups,
                    block_size=in_units("block_size", hold_out.block_size, units),
                    per_axis=self.per_axis,
                    limits=limits,
                    degree=degree,
                    method=self.method_for_points,
                    tol=self.tol,
                    progress=bar.part(1 / len(sets)),
                    **survey.settings,
                )
                _log.info(
                    "chose %r by %s, with a mean squared error of %.4g", found.kernel, found.cv, found.error
                )
                searches.append(found)
        if len(searches) == 1:
            return self.replace(kernel_=searches[0].kernel, selection_=searches[0])
        widths = np.exp(np.log([found.bandwidth for found in searches]).mean(axis=0))
        return self.replace(
            kernel_=with_widths(searches[0].form, len(widths), widths), selection_=tuple(searches)
        )

    def lengths(self, survey: Survey) -> np.ndarray | None:
        return upright(self.kernel_).bandwidths(survey.dim)

    def cell_sizes(self, survey: Survey) -> np.ndarray | None:
        widths = measured_in(survey.geometry, self.kernel_, survey.dim).bandwidths(survey.dim)
        return None if widths is None else widths / CELLS_PER_BANDWIDTH

    def stated(self, legend: Legend) -> dict[str, Any]:
        if self.kernel_ is None:
            return super().stated(legend) | {"kernel": None}
        widths = upright(self.kernel_).bandwidths(legend.dim)
        return super().stated(legend) | {"kernel": repr(self.kernel_), "bandwidth": widths}

    def tags(self, legend: Legend, units: Units, hold_out: HoldOut) -> dict[str, str]:
        how = f"{hold_out.cv.title()}'s rule" if hold_out.cv in RULES else "the least held-out error"
        chosen_by = {"chosen_by": "the user" if self.is_given else how}
        if self.kernel_ is None:
            return {"kernel": NO_KERNEL} | chosen_by
        given, widths = self.kernel_.get_params(deep=False), upright(self.kernel_).bandwidths(legend.dim)
        is_plain = "bandwidth" in given and "nu" not in given and not given["angle"]
        return {
            "kernel": type(self.kernel_).__name__ if is_plain else rounded(self.kernel_),
            "bandwidth": "none" if widths is None else lengths_text(widths, units),
        } | chosen_by
