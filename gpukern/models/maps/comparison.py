"""Which interpolator suits some samples: each one's error on samples that it has not seen."""

from __future__ import annotations

import itertools
import math
import time
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Unpack

import numpy as np

from gpukern.engine.flat import lifted
from gpukern.engine.job import Progress
from gpukern.engine.rows import column_ranges
from gpukern.geometry.coordinates import names_of
from gpukern.geometry.spaces import Sphere
from gpukern.io.compass import map_axes
from gpukern.io.frames import coordinates_of
from gpukern.io.names import grid_names
from gpukern.models.base import result_type
from gpukern.models.maps.choices import INTERPOLATORS
from gpukern.models.maps.parameters import check_choices
from gpukern.models.maps.placement import Placement, require_degrees
from gpukern.models.maps.regressor import GridRegressor
from gpukern.models.maps.setup import Setup
from gpukern.models.maps.survey import Survey
from gpukern.models.maps.transforms import require_positive
from gpukern.operations.arguments import FLOAT64, Call, Settings
from gpukern.operations.training import with_gaps
from gpukern.scale.batches import Arrays
from gpukern.sizes import some_rows
from gpukern.validation.bandwidth.selection import checked_samples
from gpukern.validation.spacing import (
    block_labels,
    fill_constant_axes,
    gathered_about,
    laid_flat,
    shared,
    spacing_of,
)
from gpukern.validation.twins import centroids, find_twins

#: The samples are dealt into this many folds, of which one is held out at a time.
_FOLDS = 5
#: With fewer samples than this, one fold is too few to judge by, and each is held out in turn.
_FEW = 500
#: Held-out rows that are scored at most. Their error is then known to about a hundredth.
_MOST_SCORED = 20_000
#: A default block is as wide as four gaps between the samples, holds this many of them on average if that is
#: wider, and is at most this share of their span, so that there are blocks to spare.
_PER_BLOCK, _WIDEST_BLOCK = 50, 0.2
SCHEMES = ("rows", "blocks")


class Trial(NamedTuple):
    """One interpolator under one scheme. If it could not be fitted, ``refusal`` says why."""

    #: The root mean square error of each target.
    rmse: tuple[float, ...]
    #: To fit, and to predict the held-out rows: the mean over folds. A whole grid takes longer.
    seconds: float
    refusal: str | None = None


@dataclass(frozen=True)
class Comparison:
    """``trials[interpolator][scheme]`` is a `Trial`; the schemes are ``"rows"`` and ``"blocks"``."""

    trials: dict[str, dict[str, Trial]]
    targets: tuple[str, ...]
    block_size: tuple[float, ...]

    @property
    def best(self) -> str:
        """The least geometric mean of errors over schemes and targets, in which their units cancel."""
        errors = {name: np.ravel([trial.rmse for trial in own.values()]) for name, own in self.trials.items()}
        judged = ~np.isnan(list(errors.values())).all(axis=0)  # a target may have no held-out value
        served = [name for name in errors if not np.isnan(errors[name][judged]).any()]
        return min(served, key=lambda name: np.log(errors[name][judged] + np.finfo(float).tiny).sum())

    def table(self) -> str:
        several = len(self.targets) > 1
        heads = [f"RMSE, {scheme}" + f" ({name})" * several for scheme in SCHEMES for name in self.targets]
        rows, notes = [["interpolator", *heads, "seconds"]], []
        for name, own in self.trials.items():
            if refusal := next(filter(None, (trial.refusal for trial in own.values())), None):
                notes.append(f"{name} is left out: {refusal}")
                continue
            errors = [f"{error:#.4g}".rstrip(".") for scheme in SCHEMES for error in own[scheme].rmse]
            rows.append([name, *errors, f"{np.mean([trial.seconds for trial in own.values()]):.2f}"])
        first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
        lines = ["  ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]) for row in rows]
        return "\n".join(lines + notes)

    def __str__(self) -> str:
        return f"{self.table()}\n\nbest: gk.GridRegressor(interpolator={self.best!r})"


def compare(
    X: Any,
    y: Any,
    sample_weight: Any = None,
    *,
    interpolators: Sequence[str] = INTERPOLATORS,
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
    given = list(getattr(y, "columns", [getattr(y, "name", None)]))
    call, inputs = Call((), **settings), names_of(X)
    X, y, weights = checked_with_gaps(call.plain("X", coordinates_of(X)), y, sample_weight, missing)
    options: Any = {**settings, "geometry": call.geometry, "missing": missing, "transform": transform}
    targets = grid_names(
        X.shape[1], y.shape[1], None, given if all(isinstance(n, str) for n in given) else None
    )[1]
    check_choices(GridRegressor(**options), None)
    call.points("X", X)
    if isinstance(call.geometry, Sphere) and inputs:
        require_degrees(inputs, map_axes(inputs), None)
    if transform is not None:
        require_positive(y, targets, "row {} of y".format)
    flat, dim = laid_flat(call.geometry, X), X.shape[1]
    added = flat.shape[1] - dim
    given_side = (
        None if block_size is None else lifted(call.distance("block_size", block_size, dim), dim + added)
    )
    side = _block_size(flat, added) if given_side is None else given_side
    # Twins are held out together, or each would be predicted by the other. A block has those of its own.
    places = np.unique(X, axis=0, return_inverse=True)[1].reshape(-1)
    twins = find_twins(gathered_about(call.geometry, X), np.nan_to_num(y))
    places = min(places, twins.labels(len(X)), key=np.max)
    blocks = block_labels(centroids(flat, places), side)[places]
    folds = {"rows": _folds(places, "places"), "blocks": _folds(blocks, f"blocks of {side[added:].tolist()}")}

    trials: dict[str, dict[str, Trial]] = {name: {} for name in names}
    with Progress(settings.get("progress", False)) as bar:
        for name, scheme in itertools.product(names, SCHEMES):
            own = options | {"progress": False}
            trials[name][scheme] = _trial(name, Arrays(X, y, weights), folds[scheme], own)
            bar.advance(1 / len(names) / len(SCHEMES))
    refusals = [[trial.refusal for trial in own.values() if trial.refusal] for own in trials.values()]
    if all(refusals):
        raise ValueError(f"no interpolator can be fitted: {refusals[0][0]}")
    return Comparison(trials, tuple(targets), tuple(side[added:].tolist()))


def checked_with_gaps(X: Any, y: Any, sample_weight: Any, missing: str) -> Arrays:
    if missing != "skip":
        return Arrays(*checked_samples(X, y, sample_weight, None)[:3])
    # The gaps go through the checks as columns of their own.
    y = np.reshape(y := with_gaps(y), (len(y), -1))
    X, both, weights, _ = checked_samples(X, np.c_[np.nan_to_num(y), np.isnan(y)], sample_weight, None)
    values, gaps = np.hsplit(both, 2)
    return Arrays(X, np.where(gaps, np.nan, values), weights)


def _block_size(X: np.ndarray, added: int) -> np.ndarray:
    spans = shared(np.ptp(column_ranges(X), axis=0), added)
    unit, axes = fill_constant_axes(spans), max(int(np.count_nonzero(spans)) - added, 1)
    gap = spacing_of(X[some_rows(len(X), 200_000)], unit).gap
    return unit * min(max(4 * gap, (_PER_BLOCK / len(X)) ** (1 / axes)), _WIDEST_BLOCK)


def _folds(labels: np.ndarray, what: str) -> list[np.ndarray]:
    """Masks of the samples to hold out. Those with one label, from 0 up, stay together."""
    if (count := int(labels.max()) + 1) < _FOLDS:
        raise ValueError(f"the samples lie in only {count} {what}, and holding out a fifth takes {_FOLDS}")
    fold = (np.random.default_rng(0).permutation(count) % _FOLDS)[labels]
    return [fold == number for number in range(_FOLDS if len(labels) < _FEW else 1)]


def predictions(interpolator: str, samples: Arrays, points: np.ndarray, settings: Any) -> np.ndarray:
    """An interpolator's values at ``points``, (M, C), with its defaults and no grid."""
    model = GridRegressor(interpolator=interpolator, shape=2, **settings)
    # Float64 keeps the digits of close pairs, which decide an inverse distance.
    dtype = FLOAT64 if interpolator == "idw" else result_type(model, *samples)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # a search's doubts are what held-out errors settle
        survey = Survey.of(model, Placement(), samples)
        setup = Setup(model, survey, samples.values.shape[1:], dtype, in_memory=False)
    assert survey.samples is not None
    values = setup.surface(survey.samples)(points).tables["values"]
    return np.exp(values) if setup.logged else values


def _trial(interpolator: str, samples: Arrays, folds: list[np.ndarray], settings: Any) -> Trial:
    (X, y, weights), errors, scored, start = samples, [], [], time.perf_counter()
    for held in folds:
        train = Arrays(X[~held], y[~held], None if weights is None else weights[~held])
        scored.append(np.flatnonzero(held)[some_rows(int(held.sum()), _MOST_SCORED)])
        try:
            errors.append(
                predictions(interpolator, train, X[scored[-1]], settings) - y[scored[-1]].astype(np.float64)
            )
        except ValueError as error:
            return Trial((math.nan,) * y.shape[1], math.nan, str(error))
    own = None if weights is None else weights[np.concatenate(scored)]
    squares = np.ma.masked_array(np.concatenate(errors) ** 2, np.isnan(y[np.concatenate(scored)]))
    rmse = np.sqrt(np.ma.filled(np.ma.average(squares, axis=0, weights=own), np.nan))
    return Trial(tuple(rmse.tolist()), (time.perf_counter() - start) / len(folds))
