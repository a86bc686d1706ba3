"""The cross-validated error of a Gaussian smooth, as a function of its bandwidths."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gpukern.engine.job import Progress
from gpukern.kernels.stationary import Gaussian
from gpukern.models.selection.twins import Twins, centroids
from gpukern.operations.estimates import held_out_smooth
from gpukern.sizes import some_rows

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
    rows: np.ndarray | None = None
    #: The part of the error that no bandwidth changes: that of twins about their place's mean.
    within: float = 0.0
    tried: dict[tuple[float, ...], float] = field(default_factory=dict, init=False)

    @staticmethod
    def key(logs: np.ndarray) -> tuple[float, ...]:
        """Rounded, so that a candidate reached by two routes costs one pass."""
        return tuple(logs.round(14).tolist())

    def __call__(self, logs: np.ndarray) -> float:
        key = self.key(logs)
        if key not in self.tried:
            self.tried[key] = self._error(np.exp(key)) + self.within
            self.bar.advance((1 - self.bar.done) * 2 / USUAL_PASSES)
        return self.tried[key]

    def _error(self, bandwidth: np.ndarray) -> float:
        predicted = held_out_smooth(
            Gaussian(bandwidth=bandwidth),
            self.X,
            self.y,
            sample_weight=self.weights,
            groups=self.groups,
            rows=self.rows,
            **self.options,
        )
        rows = slice(None) if self.rows is None else self.rows
        errors = np.subtract(predicted, self.y[rows], dtype=np.float64)
        if self.weights is None:
            return float(np.einsum("ij,ij", errors, errors)) / len(errors)
        return float(np.average(np.einsum("ij,ij->i", errors, errors), weights=self.weights[rows]))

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
            within = np.average(np.square(self.y - y[places]).sum(axis=1), weights=self.weights)
            weights = np.bincount(places, self.weights)
            shares = weights / weights.max() if np.ptp(weights) else None
            found = dataclasses.replace(self, X=X, y=y, weights=shares, within=float(within))
        return dataclasses.replace(found, groups=twins.series)

    def thinned(self, most: int) -> HeldOut:
        """Leave-one-out among at most ``most`` of the samples."""
        kept = some_rows(len(self.X), most)
        weights = None if self.weights is None else self.weights[kept]
        return HeldOut(self.X[kept], self.y[kept], weights, None, self.options, self.bar, within=self.within)
