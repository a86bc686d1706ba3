"""`gpukern.check`: which samples are bad."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np

from gpukern.geometry.coordinates import names_of
from gpukern.geometry.spaces import Geometry, Sphere
from gpukern.io.compass import map_axes
from gpukern.io.frames import coordinates_of, crs_of
from gpukern.io.names import grid_names
from gpukern.kernels.units import Units
from gpukern.models.maps.choices import MISSING, TRANSFORMS
from gpukern.models.maps.comparison import checked_with_gaps
from gpukern.models.maps.placement import require_degrees
from gpukern.models.maps.transforms import require_positive
from gpukern.operations.arguments import Call, Settings, positive_number
from gpukern.scale.batches import Arrays
from gpukern.validation.suspects.screening import THRESHOLD, screened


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


def check(
    X: Any,
    y: Any,
    sample_weight: Any = None,
    *,
    threshold: float = THRESHOLD,
    transform: str | None = None,
    missing: str = "raise",
    **settings: Unpack[Settings],
) -> Check:
    """Each sample's held-out residual, its size in standard errors, and whether it is suspect.

    A value is suspect if it is over ``threshold`` standard errors from what kriging predicts of the others,
    or if it is in a group, such as one ship's track, that disagrees with all round it. These are the values
    that ``GridRegressor(robust=True)`` leaves out. ``transform`` and ``missing`` are as they are there.
    """
    if positive_number("threshold", threshold) < 3:
        raise ValueError(f"threshold must be at least 3, or good samples would fail it, not {threshold!r}")
    for name, value, choices in (
        ("transform", transform, (None, *TRANSFORMS)),
        ("missing", missing, MISSING),
    ):
        if not isinstance(value, str | None) or value not in choices:
            raise ValueError(f"{name} must be {' or '.join(map(repr, choices))}, not {value!r}")
    call, crs, shape = Call((), **settings), crs_of(X), np.shape(y)
    named, own = names_of(X := coordinates_of(X)), getattr(y, "name", None)
    given = names_of(y) or ([own] if isinstance(own, str) else None)
    X, y, weights = checked_with_gaps(call.plain("X", X), y, sample_weight, missing)
    inputs, targets = grid_names(X.shape[1], y.shape[1], named, given)
    if isinstance(call.geometry, Sphere) and named:
        require_degrees(named, map_axes(named), crs)
    if transform is not None:
        require_positive(y, targets, "row {} of y".format)
    values = y.astype(np.float64) if transform is None else np.log(y, dtype=np.float64)
    verdict = screened(Arrays(X, values, weights), threshold, {**settings, "geometry": call.geometry})
    predicted = verdict.predicted if transform is None else np.exp(verdict.predicted)
    arrays = y, predicted, verdict.std, (values - verdict.predicted) / verdict.std, *verdict[2:]
    where = X, tuple(inputs), tuple(targets), call.units or (), call.geometry, crs
    return Check(*(array.reshape(shape) for array in arrays), *where)  # type: ignore[call-arg,arg-type]
