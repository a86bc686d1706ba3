"""`gpukern.check` and `gpukern.compare`: which samples are bad, and which interpolator suits them."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Sequence
from typing import Any, Unpack

import numpy as np

from gpukern.geometry.coordinates import names_of, plain_numbers
from gpukern.io.frames import coordinates_of, crs_of
from gpukern.io.samples import Legend, Samples
from gpukern.maps.chain import values_at
from gpukern.maps.interpolators import INTERPOLATORS
from gpukern.maps.specification import Specification
from gpukern.maps.steps.nodata import RefuseNoData
from gpukern.models.grids.sources import target_names
from gpukern.operations.arguments import Call, Settings, as_floats, positive_number
from gpukern.operations.training import check_weights, with_gaps
from gpukern.validation.bandwidth.selection import checked_samples
from gpukern.validation.check import Check
from gpukern.validation.comparison import Comparison, compared
from gpukern.validation.suspects.screening import THRESHOLD, screened


def _samples(X: Any, y: Any, sample_weight: Any, missing: str) -> Samples:
    """``X`` may be samples already, as a file gives them."""
    if isinstance(X, Samples):
        return X.replace(weights=check_weights(X.weights, len(X)))
    crs, X, targets, trailing = crs_of(X), coordinates_of(X), target_names(y), np.shape(y)[1:]
    (points, units), gaps = plain_numbers("X", X), False
    if missing == "skip":
        y = as_floats(with_gaps(y))
        y, gaps = np.where(np.isnan(y), 0, y), np.isnan(y).reshape(len(y), -1)
    points, values, _, _ = checked_samples(points, y, None, None)
    legend = Legend(points.shape[1], trailing, names_of(X), targets, units, crs)
    return Samples(points, np.where(gaps, np.nan, values), check_weights(sample_weight, len(points)), legend)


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
    Call((), **settings)
    spec = Specification.for_fit(
        {
            "interpolator": "kriging",
            "value_range": None,
            "transform": transform,
            "missing": missing,
            **settings,
        }
    )
    # A mark for no data is one more bad sample here.
    spec = spec.replace(steps=tuple(step for step in spec.steps if not isinstance(step, RefuseNoData)))
    samples = _samples(X, y, sample_weight, missing)
    spec, mapped = spec.prepared(samples.replace(values=samples.values.astype(np.float64)))
    legend, own_settings = samples.legend, spec.settings_for(samples.legend)
    verdict = screened(mapped, threshold, {**settings, **own_settings})
    scores = (mapped.values - verdict.predicted) / verdict.std
    arrays = (
        samples.values,
        spec.restored(verdict.predicted),
        verdict.std,
        scores,
        verdict.suspect,
        verdict.group,
    )
    values, predicted, std, scores, suspect, group = (
        a.reshape(len(samples), *legend.trailing) for a in arrays
    )
    names = tuple(legend.axis_names), tuple(legend.column_names)
    return Check(
        values,
        predicted,
        std,
        scores,
        suspect,
        group,
        samples.points,
        *names,
        legend.units,
        own_settings["geometry"],
        legend.crs,
    )


def predictions(spec: Specification, samples: Samples, points: np.ndarray) -> np.ndarray:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # a search's doubts are what held-out errors settle
        return values_at(spec, samples, points)


def compare(
    X: Any,
    y: Any,
    sample_weight: Any = None,
    *,
    interpolators: Sequence[str] = tuple(INTERPOLATORS),
    block_size: Any = None,
    missing: str = "raise",
    transform: str | None = None,
    **settings: Unpack[Settings],
) -> Comparison:
    """Each interpolator's held-out error and time, with its default settings, on the same splits.

    A fifth of the samples is held out in two ways. Random ``"rows"`` show the error among the samples, and
    whole ``"blocks"``, of side ``block_size``, the error in gaps. The same samples give the same splits.
    ``missing`` and ``transform`` are as for `GridRegressor`; the errors are in the targets' own units.
    """
    names = [interpolators] if isinstance(interpolators, str) else list(dict.fromkeys(interpolators))
    if not names or set(names) - set(INTERPOLATORS):
        raise ValueError(f"interpolators must be some of {', '.join(INTERPOLATORS)}, not {interpolators!r}")
    Call((), **settings)
    arguments = {"transform": transform, "missing": missing, **settings}
    specs = {name: Specification.for_fit({"interpolator": name, **arguments}) for name in names}
    samples = _samples(X, y, sample_weight, missing)
    own_settings = (
        specs[names[0]].prepared(samples)[0].settings_for(samples.legend)
    )  # it refuses what all would
    Call((), **own_settings).points("X", samples.points)
    contenders = {name: functools.partial(predictions, spec) for name, spec in specs.items()}
    progress = settings.get("progress", False)
    return compared(contenders, samples.counted(), own_settings["geometry"], block_size, progress)
