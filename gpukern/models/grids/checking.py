"""`gpukern.check` and `gpukern.compare`: which samples are bad, and which interpolator suits them."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, Unpack

import numpy as np

from gpukern.geometry.coordinates import names_of, plain_numbers
from gpukern.io.frames import coordinates_of, crs_of
from gpukern.io.samples import Legend, Samples
from gpukern.maps.chain import values_at
from gpukern.maps.interpolators import INTERPOLATORS
from gpukern.maps.specification import Specification
from gpukern.maps.steps.covariates import AttachCovariates
from gpukern.maps.steps.nodata import RefuseNoData
from gpukern.models.grids.sources import parted_covariates, target_names, with_covariates
from gpukern.operations.arguments import Call, Settings, as_floats, positive_number
from gpukern.operations.training import check_weights, with_gaps
from gpukern.validation.bandwidth.selection import checked_samples
from gpukern.validation.check import Check
from gpukern.validation.comparison import Comparison, Contender, compared
from gpukern.validation.suspects.screening import THRESHOLD, screened

#: The usual mark of a strong skewness.
_SKEWED = 1.0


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


def predictions(spec: Specification, samples: Samples, asked: Samples) -> np.ndarray:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # a search's doubts are what held-out errors settle
        return values_at(spec, samples, asked)


def _suited_transforms(values: np.ndarray) -> list[str]:
    """Those that can take the values, if any target has a long upper tail."""
    centred = values.astype(np.float64) - np.nanmean(values, axis=0)
    if not (np.nanmean(centred**3, axis=0) > _SKEWED * np.nanmean(centred**2, axis=0) ** 1.5).any():
        return []
    least = np.nanmin(values)
    return ["log"] * int(least > 0) + ["sqrt"] * int(least >= 0) + ["normal-score"]


def compare(
    X: Any,
    y: Any,
    sample_weight: Any = None,
    *,
    interpolators: Sequence[str] = tuple(INTERPOLATORS),
    block_size: Any = None,
    missing: str = "raise",
    transform: str | None = None,
    covariates: Mapping[str, Any] | None = None,
    categorical: Sequence[str] = (),
    **settings: Unpack[Settings],
) -> Comparison:
    """Each interpolator's held-out error and time, with its default settings, on the same splits.

    A fifth of the samples is held out in two ways. Random ``"rows"`` show the error among the samples, and
    whole ``"blocks"``, of side ``block_size``, the error in gaps. The same samples give the same splits.
    ``missing`` and ``transform`` are as for `GridRegressor`; the errors are in the targets' own units.
    Skewed targets with no ``transform`` are also kriged under each one that can take them.
    ``covariates`` add kriging with them. One that is a column of ``X`` needs no raster, and may be None.
    """
    names = [interpolators] if isinstance(interpolators, str) else list(dict.fromkeys(interpolators))
    if not names or set(names) - set(INTERPOLATORS):
        raise ValueError(f"interpolators must be some of {', '.join(INTERPOLATORS)}, not {interpolators!r}")
    Call((), **settings)
    shared = {"transform": transform, "missing": missing, **settings}
    first = Specification.for_fit({"interpolator": names[0], **shared})
    attach = AttachCovariates.of({"covariates": covariates, "categorical": categorical, "missing": missing})
    attach.check()
    X, columns = parted_covariates(X, covariates)
    samples = _samples(X, y, sample_weight, missing)
    if covariates is not None:
        attach = attach.replace(covariates=attach.opened({"covariates": covariates})["covariates"])
        samples = with_covariates(samples, columns)
        samples = attach.filled(samples, attach.rasters_for(samples))
    own_settings = first.prepared(samples)[0].settings_for(samples.legend)  # it refuses what all would
    Call((), **own_settings).points("X", samples.points)
    ways: dict[str, dict[str, Any]] = {name: {"interpolator": name} for name in names}
    if transform is None and "kriging" in names:
        # A mean has the least squared error, which is what is compared.
        for name in _suited_transforms(samples.counted().values):
            ways[f"kriging, {name}"] = {"interpolator": "kriging", "transform": name, "statistic": "mean"}
    if covariates is not None:
        given = {"covariates": covariates} | ({"categorical": categorical} if categorical else {})
        kriged = {"kriging": {"interpolator": "kriging"}} | {
            n: w for n, w in ways.items() if "transform" in w
        }
        ways |= {f"{name}, with covariates": own | given for name, own in kriged.items()}
    contenders = {}
    for name, own in ways.items():
        # The samples have their covariates by now, and no nodes are asked for.
        at_samples = {"covariates": dict.fromkeys(own["covariates"])} if "covariates" in own else {}
        spec = Specification.for_fit(shared | own | at_samples)
        contenders[name] = Contender(own, functools.partial(predictions, spec))
    progress = settings.get("progress", False)
    return compared(contenders, samples.counted(), own_settings["geometry"], block_size, progress)
