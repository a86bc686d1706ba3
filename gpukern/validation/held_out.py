"""The error at samples that were held out."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from gpukern.geometry.text import lengths_text
from gpukern.io.samples import Legend
from gpukern.kernels.units import Units
from gpukern.validation.bandwidth.selection import Selection
from gpukern.validation.gaps import Fold
from gpukern.validation.spacing import RULES

#: From a mask of the samples that it may not see, and some rows among those: its values there, (rows, C).
Predict = Callable[[np.ndarray, np.ndarray], np.ndarray]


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


def fold_predictions(folds: Sequence[Fold], predict: Predict) -> tuple[np.ndarray, np.ndarray]:
    """The rows that are scored, and each one's prediction without its fold."""
    rows = np.concatenate([fold.scored for fold in folds])
    return rows, np.concatenate([predict(fold.held, fold.scored) for fold in folds])


def mean_squares(errors: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """Of each column, without its gaps and blank predictions. One that has nothing else is NaN."""
    return np.ma.filled(np.ma.average(np.ma.masked_invalid(errors) ** 2, axis=0, weights=weights), np.nan)


def pooled(squares: np.ndarray, legend: Legend) -> tuple[float, ...]:
    """Each target's root mean square error over all its fields, from each column's mean square."""
    means = np.ma.masked_invalid(squares).reshape(-1, legend.maps_of_each).mean(axis=1)
    return tuple(np.sqrt(np.ma.filled(means, np.nan)).tolist())
