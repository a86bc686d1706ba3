"""The cross-validated error of a smooth, as a function of its bandwidths."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gpukern.engine.job import Progress
from gpukern.kernels.base import Kernel
from gpukern.operations.estimates import held_out_smooth
from gpukern.sizes import some_rows
from gpukern.validation.twins import Twins, centroids

#: About how many passes a search takes. It cannot know, so each fills a share of what is left of the bar.
USUAL_PASSES = 32


@dataclass
class HeldOut:
    """Call it with log-bandwidths for the mean, over ``rows``, of the squared error summed over targets."""

    X: np.ndarray
    #: (N, C), and centred, so that a float32 prediction keeps the digits of its error.
    y: np.ndarray
    weights: np.ndarray | None
    groups: np.ndarray | None
    #: Keywords of `held_out_smooth`.
    options: dict[str, Any]
    bar: Progress
    #: The kernel of some bandwidths.
    kernel_of: Callable[[np.ndarray], Kernel]
    rows: np.ndarray | None = None
    #: The part of each target's error that no bandwidth changes: that of twins about their place's mean.
    within: np.ndarray | float = 0.0
    #: Each target's mean squared error, for each candidate.
    tried: dict[tuple[float, ...], np.ndarray] = field(default_factory=dict, init=False)

    @staticmethod
    def key(logs: np.ndarray) -> tuple[float, ...]:
        """Rounded, so that a candidate reached by two routes costs one pass."""
        return tuple(logs.round(14).tolist())

    def __call__(self, logs: np.ndarray) -> float:
        key = self.key(logs)
        if key not in self.tried:
            self.tried[key] = self._errors(np.exp(key)) + self.within
            self.bar.advance((1 - self.bar.done) * 2 / USUAL_PASSES)
        return float(self.tried[key].sum())

    def _errors(self, bandwidth: np.ndarray) -> np.ndarray:
        predicted = held_out_smooth(
            self.kernel_of(bandwidth),
            self.X,
            self.y,
            sample_weight=self.weights,
            groups=self.groups,
            rows=self.rows,
            **self.options,
        )
        rows = slice(None) if self.rows is None else self.rows
        # A sample that a compact kernel does not reach is given the mean, so that blanks are no way to win.
        predicted[np.isnan(predicted)] = 0
        errors = np.subtract(predicted, self.y[rows], dtype=np.float64)
        if self.weights is None:
            return np.einsum("ij,ij->j", errors, errors) / len(errors)
        return np.average(np.square(errors), axis=0, weights=self.weights[rows])

    def scoring(self, most: int) -> HeldOut:
        """The same samples, of which at most ``most`` are predicted."""
        return dataclasses.replace(self, rows=some_rows(len(self.X), most) if len(self.X) > most else None)

    def without_twins(self, twins: Twins) -> HeldOut:
        """Each place as one sample, with its twins' mean and their weight, and each series as a group.

        For twins at exactly one place that gives the error of holding them out together, at the speed of
        leaving one out.
        """
        places, found = twins.places, self
        if places is not None:
            X, y = (centroids(array, places, self.weights) for array in (self.X, self.y))
            within = np.average(np.square(self.y - y[places]), axis=0, weights=self.weights)
            weights = np.bincount(places, self.weights)
            shares = weights / weights.max() if np.ptp(weights) else None
            found = dataclasses.replace(self, X=X, y=y, weights=shares, within=within)
        return dataclasses.replace(found, groups=twins.series)

    def thinned(self, most: int) -> HeldOut:
        """Leave-one-out among at most ``most`` of the samples."""
        kept = some_rows(len(self.X), most)
        weights = None if self.weights is None else self.weights[kept]
        return dataclasses.replace(
            self, X=self.X[kept], y=self.y[kept], weights=weights, groups=None, rows=None
        )
