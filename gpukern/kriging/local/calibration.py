"""What some trials say of how roughness, and the width of a gap, should scale a standard error."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

#: No ground is taken to have less than this share of the usual roughness, since a ring may be flat by chance.
_CALMEST = 0.005
#: The factor is free at these quantiles of the trials' log variances, and linear between them.
_KNOTS = (0.05, 0.5, 0.95)
#: The trials that each coefficient's prior of 0 is worth: the level's, each knot's, and the roughness's.
_PRIORS = np.array([1.0, 10.0, 10.0, 10.0, 4.0])
#: Newton's steps for them.
_STEPS = 20
#: An error counts for no more than one of so many standard deviations, or a few blunders would decide.
_LARGEST = 4.0
#: 95% of normal errors are within this size. It is to cover a little more of the trials, as the kernel has
#: been fitted to such trials: on real surveys, 0.95 left lines short and 0.96 made scattered samples wide.
_COVERING, _COVERED = 1.959964, 0.957
#: A fit spends about so many degrees of freedom, so the samples' own errors are this / samples too small.
_FITTED = 5
#: With so many samples, that quantile of the trials is half believed.
_DOUBTING_SAMPLES = 100


def _regressed(terms: np.ndarray, sizes: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Coefficients under which ``sizes / exp(terms @ them)`` have a mean square of 1."""
    found = np.zeros(terms.shape[1])
    for _ in range(_STEPS):
        squares = np.minimum(sizes * np.exp(-terms @ found), _LARGEST) ** 2
        curvature = 2 * terms.T * (weights * np.maximum(squares, 0.5)) @ terms + np.diag(_PRIORS)
        step = np.linalg.solve(curvature, terms.T @ (weights * (1 - squares)) + _PRIORS * found)
        found -= step / max(1, np.abs(step).max())
    return found


class Calibration(NamedTuple):
    """The log of the factor is ``trust * (log(roughness + floor) / 2 - usual)``, plus a level that is
    ``levels`` at the log variances ``knots``. The defaults change nothing."""

    floor: float = 1.0
    usual: float = 0.0
    trust: float = 0.0
    knots: np.ndarray = np.zeros(1)
    levels: np.ndarray = np.zeros(1)

    @classmethod
    def of(
        cls,
        errors: np.ndarray,
        roughness: np.ndarray,
        variances: np.ndarray,
        ground: np.ndarray,
        samples: int,
        ends: np.ndarray,
    ) -> Calibration:
        """From each trial's whitened ``errors`` and ``roughness``, (n, C), and its variance, among so many
        ``samples``. ``ends`` are the least and the greatest variance that any prediction can have.

        A trial counts by the ``ground`` that it stands for, or clusters in rough ground would speak for the
        map.
        """
        varying = roughness.any(axis=0)  # a field of one value has no errors to learn from
        sizes, roughness = np.abs(errors[:, varying]).ravel(), roughness[:, varying].ravel()
        if not sizes.any():
            return cls()
        floor = _CALMEST * float(np.exp(np.log(roughness[roughness > 0]).mean()))
        logs, gaps = np.log(roughness + floor) / 2, np.log(variances).repeat(varying.sum())
        knots = np.quantile(gaps, _KNOTS)
        shares = [np.interp(gaps, knots, one) for one in np.eye(len(knots))]
        terms = np.column_stack([np.ones(len(gaps)), *shares, logs - logs.mean()])
        ground = ground.repeat(varying.sum())
        found = _regressed(terms, sizes, ground * min(samples / len(errors), 1))
        # Errors need not be normal, so the level is then set by what the intervals cover.
        order = np.argsort(sizes := sizes * np.exp(-terms @ found))
        covering = np.interp(_COVERED * ground.sum(), ground[order].cumsum(), sizes[order]) / _COVERING
        levels = found[0] + found[1:-1] + math.log(covering or 1) * samples / (samples + _DOUBTING_SAMPLES)
        levels += _FITTED / samples
        usual, trust, (least, greatest) = float(logs.mean()), float(found[-1]), np.log(ends)
        # Well beyond the trials, the kernel is right wherever it is right of the ring; far off, as it is.
        if least < knots[0] - 1:
            knots, levels = np.r_[least, knots], np.r_[trust * usual, levels]
        if greatest > knots[-1] + 1:
            knots, levels = np.r_[knots, greatest], np.r_[levels, 0]
        return cls(floor, usual, trust, knots, levels)
