"""How wrong a map is: its error at samples that are held out, with its kernel as it was settled."""

from __future__ import annotations

import copy
import dataclasses
import math
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpukern import backends
from gpukern.engine.flat import lifted
from gpukern.geometry.text import lengths_text
from gpukern.kernels.base import distance_per_axis
from gpukern.kernels.units import Units
from gpukern.models.maps.parameters import chooses_kernel, scheme_of
from gpukern.models.maps.setup import Setup
from gpukern.models.maps.survey import Survey
from gpukern.operations.arguments import FLOAT64, on_host
from gpukern.operations.estimates import held_out_smooth
from gpukern.scale.batches import Arrays
from gpukern.sizes import some_rows
from gpukern.validation.bandwidth.selection import MOST_SCORED, Selection, numbered_groups
from gpukern.validation.spacing import (
    RULES,
    block_labels,
    gap_blocks,
    gathered_about,
    laid_flat,
    spacing_of,
    units_of,
)
from gpukern.validation.twins import find_twins

#: What cannot leave one label out at a time leaves out one of this many folds, until it has so many rows.
_FOLDS, _ENOUGH_ROWS = 10, 1_000
#: Rows times samples. Past it fewer rows are scored, as each may cost a pass over the samples.
_MOST_PAIRS = 1 << 30
#: Past so many samples the error is not measured unasked, and their spacing is judged from so many.
_MANY = 200_000


@dataclass(frozen=True)
class HeldOutError:
    """Each target's root mean square error, in its own units, over ``scored`` held-out rows."""

    rmse: tuple[float, ...]
    #: What was held out together: ``"loo"`` (a sample and its twins), ``"groups"`` or ``"blocks"``.
    cv: str
    scored: int
    block_size: tuple[float, ...] | None = None
    #: If samples have twins, how many stations or stretches of track they come to.
    places: int | None = None
    #: If a share was held out at a time, into how many such shares they were dealt.
    folds: int | None = None

    @classmethod
    def of_search(cls, found: Selection) -> HeldOutError:
        cv = "loo" if found.cv in RULES else found.cv
        return cls(found.rmse, cv, found.scored or 0, found.block_size, found.places)

    def how(self, units: Units = ()) -> str:
        what = {"loo": "samples", "groups": "groups"}.get(self.cv)
        if self.block_size is not None:
            what = f"blocks of {lengths_text(self.block_size, units, ' x ')}"
        elif self.places is not None:
            what = f"{self.places:,} places, each with its twins"
        pace = "one" if self.folds is None else f"1/{self.folds} of them"
        return f"{what}, {pace} at a time ({self.scored:,} scored)"


def _labels(model: Any, samples: Arrays, groups: Any, side: Any) -> tuple[np.ndarray, dict[str, Any]]:
    """A number for each sample, shared by those that are held out together, and what they stand for."""
    (X, y, _), cv = samples, scheme_of(model, groups)
    if cv == "groups":
        return numbered_groups(groups, len(X)), {"cv": cv}
    if cv != "blocks":
        labels = find_twins(gathered_about(model.geometry, X), np.nan_to_num(y)).labels(len(X))
        count = int(labels.max()) + 1
        return labels, {"cv": "loo", "places": count if count < len(X) else None}
    flat = laid_flat(model.geometry, X)
    added = flat.shape[1] - X.shape[1]
    if side is None:
        unit = units_of(some := flat[some_rows(len(X), _MANY)], added)
        side = gap_blocks(flat, unit, spacing_of(some, unit), added)
    else:
        side = lifted(distance_per_axis("block_size", side, X.shape[1]), flat.shape[1])
    return block_labels(flat, side), {"cv": cv, "block_size": tuple(side[added:].tolist())}


def _by_labels(setup: Setup, samples: Arrays, labels: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """A weighted mean leaves out each row's own label, all in one pass."""
    recipe, found = setup.recipe, np.full((len(rows), samples.values.shape[1]), np.nan)
    # Float64 keeps the digits of close pairs, which decide an inverse distance.
    options = recipe.settings(
        **{"dtype": FLOAT64} if setup.model.interpolator == "idw" else {"tol": recipe.tol}
    )
    options |= {"degree": recipe.degree, "method": "direct" if recipe.method == "direct" else "auto"}
    for targets in setup.sets:
        known = ~np.isnan(samples.values[:, targets[0] if targets else 0])
        if (own := known[rows]).any() and np.ptp(labels[known]):
            (X, y, weights), at = samples.of_targets(targets), (np.cumsum(known) - 1)[rows[own]]
            centre = y.mean(axis=0, dtype=np.float64)  # so that float32 keeps the digits of the errors
            found[np.ix_(own, targets or range(y.shape[1]))] = centre + held_out_smooth(
                recipe.kernel,
                recipe.placed(X),
                y - centre,
                sample_weight=weights,
                groups=labels[known],
                rows=at,
                **options,
            )
    return found


def _by_folds(
    setup: Setup, samples: Arrays, labels: np.ndarray, folds: int, counted: np.ndarray, most: int
) -> tuple[np.ndarray, np.ndarray]:
    """Some of the ``counted`` rows, and each one's value from a surface without its fold."""
    fold = (np.random.default_rng(0).permutation(labels.max() + 1) % folds)[labels]
    rows, found = list[np.ndarray](), []
    for number in range(folds):
        held = counted[fold[counted] == number]
        if len(held) and sum(map(len, rows)) < _ENOUGH_ROWS:
            rows.append(held[some_rows(len(held), most)])
            points = setup.recipe.placed(samples.samples[rows[-1]])
            found.append(setup.surface_without(samples, fold == number)(points).tables["values"])
    return np.concatenate(rows), np.concatenate(found)


def assess(setup: Setup, survey: Survey, cheap: bool = False, client: Any = None) -> None:
    """Give the setup its held-out error, if that is asked for.

    Unasked, it is measured where a kernel is chosen, or where it is ``cheap`` beside reading the samples.
    That is done here, even if a ``client`` makes the map on cards that only its workers have.
    """
    model, found = setup.model, setup.selection
    if model.assess is not None and not model.assess:
        return
    searched = isinstance(found, Selection) and len(setup.sets) == 1
    if searched and model.interpolator == "smooth" and not setup.logged:
        rmse = _pooled(np.square(found.rmse), setup)
        setup.held_out = dataclasses.replace(HeldOutError.of_search(found), rmse=rmse)
        return
    asked = model.assess or scheme_of(model, survey.groups) in ("groups", "blocks")
    wanted = cheap or model.kernel is None or chooses_kernel(model)
    if not (asked or (wanted and survey.count <= _MANY)):
        return
    if (samples := survey.in_memory(model)) is None:
        if asked:
            raise ValueError(
                f"a held-out error is measured on samples in memory, not on {survey.count:,} in batches"
            )
    else:
        X, y, weights = (on_host("X", array) for array in samples)
        here = copy.copy(setup)
        if client is not None and backends.requested(setup.recipe.backend) == "cuda":
            here.recipe = dataclasses.replace(setup.recipe, backend="auto")
        try:
            setup.held_out = _measured(here, Arrays(X, y.reshape(len(y), -1), weights), survey.groups)
        except ValueError:  # too few samples would be left to fit, which does not spoil the map
            if asked:
                raise


def _measured(setup: Setup, samples: Arrays, groups: Any) -> HeldOutError:
    """Blank predictions are left out, and the fields of one target are pooled."""
    model, found, (_, y, weights) = setup.model, setup.selection, samples
    side = found.block_size if isinstance(found, Selection) else model.block_size
    labels, scheme = _labels(model, samples, groups, side)
    counted = np.arange(len(y)) if weights is None else np.flatnonzero(weights)
    if not np.ptp(labels[counted]):
        raise ValueError(f"cv={scheme['cv']!r} puts all the samples together, so none can be held out")
    most = min(MOST_SCORED, max(_MOST_PAIRS // len(y), _ENOUGH_ROWS))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the map itself says whatever a part of the samples would
        if model.interpolator in ("smooth", "idw"):
            rows = counted[some_rows(len(counted), most)]
            predicted = _by_labels(setup, samples, labels, rows)
        else:
            scheme["folds"] = min(_FOLDS, int(labels.max()) + 1)
            rows, predicted = _by_folds(setup, samples, labels, scheme["folds"], counted, most)
    true = y[rows].astype(np.float64)
    errors = np.ma.masked_invalid(np.exp(predicted) - np.exp(true) if setup.logged else predicted - true)
    squares = np.ma.average(errors**2, axis=0, weights=None if weights is None else weights[rows])
    return HeldOutError(
        _pooled(squares, setup), scored=int(errors.count(axis=1).astype(bool).sum()), **scheme
    )


def _pooled(squares: Any, setup: Setup) -> tuple[float, ...]:
    """Each target's root mean square error, from each column's mean square."""
    means = np.ma.reshape(squares, (-1, setup.maps_of_each)).mean(axis=1)
    return tuple(np.sqrt(np.ma.filled(means, math.nan)).tolist())
