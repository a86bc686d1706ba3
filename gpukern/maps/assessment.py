"""How wrong a map is: its error at samples that are held out, with its kernel as it was settled."""

from __future__ import annotations

import dataclasses
import warnings

import numpy as np

from gpukern.io.layers import VALUES
from gpukern.maps.specification import Specification
from gpukern.maps.survey import Survey
from gpukern.scale.source import Source
from gpukern.sizes import some_rows
from gpukern.validation.bandwidth.selection import MOST_SCORED
from gpukern.validation.held_out import HeldOutError, fold_predictions, mean_squares, pooled
from gpukern.validation.splits import MANY_SAMPLES

#: What cannot leave one label out at a time leaves out one of this many folds, until it has so many rows.
_FOLDS, _ENOUGH_ROWS = 10, 1_000
#: Rows times samples. Past it fewer rows are scored, as each may cost a pass over the samples.
_MOST_PAIRS = 1 << 30


def held_out_error(spec: Specification, survey: Survey, is_cheap: bool) -> HeldOutError | None:
    """Unasked, it is measured up to `MANY_SAMPLES`, if no kernel is given or it ``is_cheap`` anyway."""
    hold_out, interpolator, source = spec.hold_out, spec.interpolator, survey.source
    if hold_out.assess is not None and not hold_out.assess:
        return None
    search = interpolator.own_search
    if search is not None and len(survey.sets) == 1 and not any(step.changes_values for step in spec.steps):
        rmse = pooled(np.square(search.rmse), survey.legend)
        return dataclasses.replace(HeldOutError.of_search(search), rmse=rmse)
    is_wanted = (is_cheap or not interpolator.is_given) and source.count <= MANY_SAMPLES
    if not (hold_out.is_asked_for or is_wanted):
        return None
    try:
        if (samples := source.gathered(survey.settings["memory"])) is None:
            raise ValueError(
                f"a held-out error is measured on samples in memory, not on {source.count:,} in batches"
            )
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the map itself says whatever a part of the samples would
            return _measured(spec, survey.replace(source=Source(samples.on_host())))
    except ValueError:  # such as too few samples being left to fit, which does not spoil the map
        if hold_out.is_asked_for:
            raise
        return None


def _measured(spec: Specification, survey: Survey) -> HeldOutError:
    interpolator, samples, hold_out = spec.interpolator, survey.samples, spec.hold_out
    searched_side = getattr(interpolator.found.get("selection_"), "block_size", None)
    split = hold_out.split(samples, survey.geometry, searched_side)
    counted = np.arange(len(samples)) if samples.weights is None else np.flatnonzero(samples.weights)
    if not np.ptp(split.labels[counted]):
        raise ValueError(f"`cv={split.cv!r}` puts all the samples together, so none can be held out")
    most = min(MOST_SCORED, max(_MOST_PAIRS // len(samples), _ENOUGH_ROWS))

    rows, folds = counted[some_rows(len(counted), most)], None
    if (predicted := interpolator.each_held_out(survey, split.labels, rows)) is None:
        folds = min(_FOLDS, split.count)

        def predict(held: np.ndarray, rows: np.ndarray) -> np.ndarray:
            return interpolator.without(survey, held)(samples.points[rows]).tables[VALUES]

        rows, predicted = fold_predictions(split.folds(folds, counted, most, _ENOUGH_ROWS), predict)
    errors = spec.restored(predicted) - spec.restored(samples.values[rows].astype(np.float64))
    rmse = pooled(mean_squares(errors, samples.take(rows).weights), survey.legend)
    scored = int(np.isfinite(errors).any(axis=1).sum())
    return HeldOutError(rmse, split.cv, scored, split.block_size, split.places, folds)
