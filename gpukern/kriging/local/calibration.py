"""What some trials say of how roughness, and the width of a gap, should scale a standard error."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

#: No ground is taken to have less than this share of the usual roughness, since a ring may be flat by chance.
_CALMEST = 0.02
#: The factor is free at these quantiles of the trials' log variances, and linear between them.
_KNOTS = (0.05, 0.5, 0.95)
#: The trials that each coefficient's prior of 0 is worth: the level's, each knot's, and the roughness's.
_PRIORS = np.array([1.0, 10.0, 10.0, 10.0, 4.0])
#: Newton's steps for them.
_STEPS = 20
#: The mean size of a normal error, and the size that 95% of them are within.
_MEAN_SIZE, _COVERING = math.sqrt(2 / math.pi), 1.959964
#: The share of the trials that 95% intervals are to cover. It is more, as the kernel was fitted to such trials.
_COVERED = 0.955
#: With so many samples, that quantile of the trials is half believed.
_DOUBTING_SAMPLES = 100


def _regressed(terms: np.ndarray, sizes: np.ndarray, weight: float) -> np.ndarray:
    """Coefficients under which ``sizes / exp(terms @ them)`` are on average those of normal errors.

    Their squares would let a few blunders decide.
    """
    found = np.zeros(terms.shape[1])
    for _ in range(_STEPS):
        ratios = sizes * np.exp(-terms @ found) / _MEAN_SIZE
        curvature = weight * terms.T * np.maximum(ratios, 0.5) @ terms + np.diag(_PRIORS)
        step = np.linalg.solve(curvature, weight * terms.T @ (1 - ratios) + _PRIORS * found)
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
        cls, errors: np.ndarray, roughness: np.ndarray, variances: np.ndarray, samples: int, ends: np.ndarray
    ) -> Calibration:
        """From each trial's whitened ``errors`` and ``roughness``, (n, C), and its variance, among so many
        ``samples``. ``ends`` are the least and the greatest variance that any prediction can have."""
        varying = roughness.any(axis=0)  # a field of one value has no errors to learn from
        sizes, roughness = np.abs(errors[:, varying]).ravel(), roughness[:, varying].ravel()
        if not sizes.any():
            return cls()
        floor = _CALMEST * float(np.exp(np.log(roughness[roughness > 0]).mean()))
        logs, gaps = np.log(roughness + floor) / 2, np.log(variances).repeat(varying.sum())
        knots = np.quantile(gaps, _KNOTS)
        shares = [np.interp(gaps, knots, one) for one in np.eye(len(knots))]
        terms = np.column_stack([np.ones(len(gaps)), *shares, logs - logs.mean()])
        found = _regressed(terms, sizes, min(samples / len(errors), 1))
        # Errors with long tails are on average smaller than the normal ones that the same intervals cover.
        covering = np.quantile(sizes * np.exp(-terms @ found), _COVERED) / _COVERING
        levels = found[0] + found[1:-1] + math.log(covering or 1) * samples / (samples + _DOUBTING_SAMPLES)
        # Well beyond the trials on either side, the kernel's own variance is all that is known.
        least, greatest = np.log(ends)
        before = [least] if least < knots[0] - 1 else []
        after = [greatest] if greatest > knots[-1] + 1 else []
        knots, levels = np.r_[before, knots, after], np.pad(levels, (len(before), len(after)))
        return cls(floor, float(logs.mean()), float(found[-1]), knots, levels)
