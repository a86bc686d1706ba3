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
        is_suspect = screened(samples, THRESHOLD, settings).suspect
        counts = is_suspect.sum(axis=0).reshape(-1, samples.legend.maps_of_each).sum(axis=1)
        return self.replace(suspects_=counts, is_suspect=is_suspect)

    def forward(self, samples: Samples) -> Samples:
        assert self.is_suspect is not None
        return samples.replace(values=np.where(self.is_suspect, np.nan, samples.values))

    def tags(self, legend: Legend) -> dict[str, str]:
        if self.suspects_ is None:
            return {}
        return {"suspects_left_out": by_name(legend.variables, self.suspects_, "d")}
