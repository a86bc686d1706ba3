"""Maximising a likelihood by Fisher scoring, from its errors and variances alone."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpukern.engine.job import Job

#: The step of the finite differences: far above the rounding of a pivot, which may be 1e-4 of it.
_NUDGE = 0.01
#: The most that any unknown, a logarithm, moves in one step.
_STRIDE = 1.5
#: A gain in log-likelihood below which a search ends. One standard error in one unknown is 0.5.
_SETTLED = 0.3
#: Or this gain for each sample, which is about its share off the error.
_SETTLED_EACH = 0.0005
#: The ridge on the information that each failed step tries next, as a share of its diagonal.
_DAMPING = (0.0, 0.003, 0.03, 0.3, 3.0)


class Unknown(NamedTuple):
    """A number that is fitted: the prior's mean and standard deviation, and its bounds."""

    mean: float
    doubt: float
    low: float
    high: float


class Errors(NamedTuple):
    """Each sample's error given others, its log variance and its group; and the rest of -log(likelihood).

    A group's errors are Student's, with ``freedom`` degrees: its ground may be calmer or rougher than usual.
    """

    errors: np.ndarray
    log_variances: np.ndarray
    groups: np.ndarray
    rest: float
    freedom: float

    @property
    def squares(self) -> np.ndarray:
        return self.errors**2 * np.exp(-self.log_variances)

    @property
    def misfit(self) -> float:
        sums, counts = np.bincount(self.groups, self.squares), np.bincount(self.groups)
        surprise = (self.freedom + counts) @ np.log1p(sums / self.freedom)
        total = float((surprise + self.log_variances.sum()) / 2 + self.rest)
        return total if np.isfinite(total) else np.inf


Measure = Callable[[np.ndarray], Errors]


def slope_and_information(
    job: Job, measure: Measure, numbers: np.ndarray, at: Errors
) -> tuple[np.ndarray, np.ndarray]:
    """Of the misfit, whose errors at ``numbers`` are ``at``."""
    nudged = job.map(measure, list(numbers + _NUDGE * np.eye(len(numbers))))
    freedom = at.freedom + np.bincount(at.groups)
    calmness = freedom / (at.freedom + np.bincount(at.groups, at.squares))
    weight = np.exp(-at.log_variances / 2) * np.sqrt(calmness)[at.groups]
    errors = np.array([(other.errors - at.errors) * weight for other in nudged]) / _NUDGE
    logs = np.array([other.log_variances - at.log_variances for other in nudged]) / _NUDGE
    rest, whitened = np.array([other.rest - at.rest for other in nudged]) / _NUDGE, at.errors * weight
    # A change of all a group's variances together says little, since the group has a scale of its own.
    together = np.array([np.bincount(at.groups, line) for line in logs])
    spread = logs * (freedom / (freedom + 2))[at.groups] @ logs.T - together / (freedom + 2) @ together.T
    return errors @ whitened + logs @ (1 - whitened**2) / 2 + rest, errors @ errors.T + spread / 2


def climb(
    job: Job, measure: Measure, unknowns: list[Unknown], start: np.ndarray, steps: int
) -> tuple[np.ndarray, float]:
    """The most probable numbers within ``steps`` steps of ``start``, and their misfit plus the prior's."""
    mean, doubt, low, high = np.array(unknowns).T

    def total(numbers: np.ndarray, errors: Errors) -> float:
        return errors.misfit + float((((numbers - mean) / doubt) ** 2).sum()) / 2

    numbers = np.clip(start, low, high)
    best = total(numbers, here := measure(numbers))
    for _ in range(steps):
        slope, information = slope_and_information(job, measure, numbers, here)
        slope += (numbers - mean) / doubt**2
        information += np.diag(doubt**-2)
        free = np.where(slope > 0, numbers > low, numbers < high)
        if not (free.any() and np.isfinite(information).all()):
            break
        information, before = information[np.ix_(free, free)], best
        for damping in _DAMPING:
            step = np.zeros(len(numbers))
            damped = information + damping * np.diag(information.diagonal())
            step[free] = _bounded_step(damped, slope[free])
            trial = np.clip(numbers + step, low, high)
            if (misfit := total(trial, there := measure(trial))) < best:
                numbers, here, best = trial, there, misfit
                break
        if before - best < max(_SETTLED, _SETTLED_EACH * len(here.errors)):
            break
    return numbers, best


def _bounded_step(information: np.ndarray, slope: np.ndarray) -> np.ndarray:
    """Newton's step, with the least ridge that keeps it within the stride."""
    curvatures, directions = np.linalg.eigh(information)
    along, ridge = directions.T @ slope, 0.0
    while np.abs(step := -directions @ (along / (np.abs(curvatures) + ridge))).max() > _STRIDE:
        ridge = max(2 * ridge, 0.01)
    return step
