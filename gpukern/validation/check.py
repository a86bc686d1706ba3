"""What `gpukern.check` finds: each sample's held-out residual, and which are bad."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gpukern.geometry.spaces import Geometry
from gpukern.kernels.units import Units


@dataclass(frozen=True, eq=False, repr=False)
class Check:
    """The first six arrays are shaped like the targets. A gap, or a row of no weight, has NaN."""

    values: np.ndarray
    #: From the nearest other samples, without the suspects. Under a log transform it is a median.
    predicted: np.ndarray
    #: Of a prediction, or under a log transform of its logarithm.
    std: np.ndarray
    #: Each value less its prediction, in standard errors.
    scores: np.ndarray
    suspect: np.ndarray
    #: A number from 0 for suspects that agree with each other, such as one track; -1 for all else.
    group: np.ndarray
    #: The samples' places, and what those are in.
    samples: np.ndarray
    inputs: tuple[str, ...]
    targets: tuple[str, ...]
    units: Units
    geometry: Geometry | None
    crs: str | None

    @property
    def residuals(self) -> np.ndarray:
        """Each value less its prediction, in the target's own units."""
        return self.values - self.predicted

    @property
    def rows(self) -> np.ndarray:
        """The indices of the rows that have a suspect value, the worst first."""
        sizes = np.where(self.suspect, np.abs(self.scores), -1).reshape(len(self.samples), -1).max(axis=1)
        return np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes >= 0)]

    def __repr__(self) -> str:
        return f"<Check: {len(self.rows):,} of {len(self.samples):,} rows are suspect>"
