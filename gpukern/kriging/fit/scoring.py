"""Maximising a Gaussian likelihood by Fisher scoring, from its errors and variances alone."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpukern.engine.job import Job
from gpukern.kriging.fit.family import Unknowns

#: The step of the finite differences: far above the rounding of a pivot, which may be 1e-4 of it.
_NUDGE = 0.01
#: The most that any unknown, a logarithm, moves in one step.
_STRIDE = 1.5
#: A gain in log-likelihood below which a search ends. One standard error in one unknown is 0.5.
_SETTLED = 0.3
#: The ridge on the information that each failed step tries next, as a share of its diagonal.
_DAMPING = (0.0, 0.003, 0.03, 0.3, 3.0)


class Errors(NamedTuple):
    """Each sample's error given earlier ones, its log variance, and the rest of -log(likelihood)."""

    errors: np.ndarray
    log_variances: np.ndarray
    rest: float

    @property
    def misfit(self) -> float:
        total = float(
            (self.errors**2 * np.exp(-self.log_variances) + self.log_variances).sum() / 2 + self.rest
        )
        return total if np.isfinite(total) else np.inf


def _slope_and_information(at: Errors, nudged: list[Errors]) -> tuple[np.ndarray, np.ndarray]:
    weight = np.exp(-at.log_variances / 2)
    errors = np.array([(other.errors - at.errors) * weight for other in nudged]) / _NUDGE
    logs = np.array([other.log_variances - at.log_variances for other in nudged]) / _NUDGE
    rest, whitened = np.array([other.rest - at.rest for other in nudged]) / _NUDGE, at.errors * weight
    return errors @ whitened + logs @ (1 - whitened**2) / 2 + rest, errors @ errors.T + logs @ logs.T / 2


def climb(
    job: Job, measure: Callable[[np.ndarray], Errors], unknowns: Unknowns, start: np.ndarray, steps: int
) -> tuple[np.ndarray, float]:
    """The most probable unknowns within ``steps`` steps of ``start``, and their misfit plus the prior's."""

    def total(numbers: np.ndarray, errors: Errors) -> float:
        return errors.misfit + float((((numbers - unknowns.mean) / unknowns.doubt) ** 2).sum()) / 2

    numbers, here = start, measure(start)
    best = total(numbers, here)
    for _ in range(steps):
        nudged = job.map(measure, list(numbers + _NUDGE * np.eye(len(numbers))))
        slope, information = _slope_and_information(here, nudged)
        slope += (numbers - unknowns.mean) / unknowns.doubt**2
        information += np.diag(unknowns.doubt**-2)
        free = np.where(slope > 0, numbers > unknowns.low, numbers < unknowns.high)
        if not (free.any() and np.isfinite(information).all()):
            break
        information, before = information[np.ix_(free, free)], best
        for damping in _DAMPING:
            step = np.zeros(len(numbers))
            step[free] = _bounded_step(information + damping * np.diag(information.diagonal()), slope[free])
            trial = np.clip(numbers + step, unknowns.low, unknowns.high)
            if (misfit := total(trial, there := measure(trial))) < best:
                numbers, here, best = trial, there, misfit
                break
        if before - best < _SETTLED:
            break
    return numbers, best


def _bounded_step(information: np.ndarray, slope: np.ndarray) -> np.ndarray:
    """Newton's step, with the least ridge that keeps it within the stride."""
    curvatures, directions = np.linalg.eigh(information)
    along, ridge = directions.T @ slope, 0.0
    while np.abs(step := -directions @ (along / (np.abs(curvatures) + ridge))).max() > _STRIDE:
        ridge = max(2 * ridge, 0.01)
    return step
