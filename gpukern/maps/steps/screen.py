"""``robust``: the values that `gpukern.check` finds suspect become gaps."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpukern.geometry.text import by_name
from gpukern.io.samples import Legend, Samples
from gpukern.maps.parts import Need, Wants, check_flags
from gpukern.maps.steps.base import Step
from gpukern.validation.suspects.screening import THRESHOLD, screened

#: Rounds of reweighting towards the least absolute residuals. The slopes need only be roughly right.
_ROUNDS = 20


def _without_drift(samples: Samples) -> Samples:
    """Less what any covariates explain, or a cold summit would be suspect. Bad values hardly sway the fit."""
    if samples.covariates is None:
        return samples
    table, values = np.c_[np.ones(len(samples)), samples.covariates], samples.values.astype(np.float64)
    for column in values.T:
        rows = ~np.isnan(column) & (True if samples.weights is None else samples.weights > 0)
        own, scales = table[rows], np.ones(np.count_nonzero(rows))
        for _ in range(_ROUNDS if rows.any() else 0):
            column -= table @ np.linalg.lstsq(own * scales[:, None], column[rows] * scales, rcond=None)[0]
            misses = np.abs(column[rows])
            scales = np.maximum(misses, np.median(misses) or 1.0) ** -0.5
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
