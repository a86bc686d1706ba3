"""``robust``: the values that `gpukern.check` finds suspect become gaps."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from gpukern.geometry.text import by_name
from gpukern.io.samples import Legend, Samples
from gpukern.maps.parts import Need, Wants, check_flags
from gpukern.maps.steps.base import Step
from gpukern.sizes import some_rows
from gpukern.validation.spacing import units_of
from gpukern.validation.suspects.screening import THRESHOLD, screened

#: Rounds of reweighting towards the least absolute residuals, and the samples that they are given.
_ROUNDS, _MOST_FITTED = 20, 20_000


def _robust_slopes(table: np.ndarray, values: np.ndarray) -> np.ndarray:
    scales = np.ones(len(values))
    for _ in range(_ROUNDS):
        slopes = np.linalg.lstsq(table * scales[:, None], values * scales, rcond=None)[0]
        misses = np.abs(values - table @ slopes)
        scales = np.maximum(misses, np.median(misses) or 1.0) ** -0.5
    return slopes


def _without_drift(samples: Samples) -> Samples:
    """Less what any covariates explain, or a cold summit would be suspect.

    Their slopes come from the differences between neighbours, in which the rest of the field nearly cancels.
    """
    if (covariates := samples.covariates) is None:
        return samples
    values = samples.values.astype(np.float64)
    for column in values.T:
        rows = np.flatnonzero(~np.isnan(column) & (True if samples.weights is None else samples.weights > 0))
        rows = rows[some_rows(len(rows), _MOST_FITTED)]
        # One row for each station, whose own series says nothing of covariates that do not change.
        plane = samples.points[rows][:, samples.legend.plane[: samples.dim]]
        rows = rows[np.unique(np.c_[plane, covariates[rows]], axis=0, return_index=True)[1]]
        if len(rows) > 1:
            points = samples.points[rows] / units_of(samples.points[rows])
            nearest = rows[KDTree(points).query(points, 2)[1][:, 1]]
            column -= covariates @ _robust_slopes(
                covariates[rows] - covariates[nearest], column[rows] - column[nearest]
            )
    return samples.replace(values=values)


@dataclass(frozen=True)
class ScreenSuspects(Step):
    robust: bool = False
    #: How many values of each target are suspect.
    suspects_: np.ndarray | None = None
    is_suspect: np.ndarray | None = None

    def check(self) -> None:
        check_flags(self, "robust")

    @property
    def needs(self) -> list[Need]:
        return [Need(Wants.ALL_SAMPLES, "`robust=True`"), Need(Wants.HOST, "`robust=True`")]

    def fitted(self, samples: Samples, settings: Any) -> ScreenSuspects:
        is_suspect = screened(_without_drift(samples), THRESHOLD, settings).suspect
        counts = is_suspect.sum(axis=0).reshape(-1, samples.legend.maps_of_each).sum(axis=1)
        return self.replace(suspects_=counts, is_suspect=is_suspect)

    def forward(self, samples: Samples) -> Samples:
        assert self.is_suspect is not None
        return samples.replace(values=np.where(self.is_suspect, np.nan, samples.values))

    def tags(self, legend: Legend) -> dict[str, str]:
        if self.suspects_ is None:
            return {}
        return {"suspects_left_out": by_name(legend.variables, self.suspects_, "d")}
