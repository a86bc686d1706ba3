"""The choice between the ways to compute kernel sums."""

from __future__ import annotations

import contextlib
import math
from typing import NamedTuple

import numpy as np

from gpukern import costs
from gpukern.backends.protocol import Array
from gpukern.engine.job import Job
from gpukern.engine.problem import Problem
from gpukern.engine.result import Sink
from gpukern.engine.rows import shape_of
from gpukern.geometry.grid import Grid
from gpukern.methods import budget, direct, flattening, nearby, separable
from gpukern.methods.budget import Division
from gpukern.methods.protocol import Estimate, Method
from gpukern.methods.regional import Regional
from gpukern.methods.spread import filtered
from gpukern.methods.spread import method as spread
from gpukern.sizes import format_bytes

METHODS: dict[str, Method] = {"direct": direct, "spread": spread, "separable": separable, "nearby": nearby}

#: Weighing the other methods takes as long as this many calls, so a shorter direct job just runs.
_PLANNING_CALLS = 75
#: Weighing one more, and starting it, take so many.
_WEIGHING_CALLS = {"nearby": 25, "separable": 75}


def requested(name: str) -> str:
    if name not in ("auto", *METHODS):
        raise ValueError(f"method must be auto, {', '.join(METHODS)}, not {name!r}")
    return name


def method_for(name: str, problem: Problem, give_up: float = math.inf) -> Method:
    """The method of that name, in the form that serves the problem's angle or geometry."""
    if name == "spread" and filtered.serves(problem):
        return filtered
    if name == "direct":
        return direct
    return flattening.adapted(spread if name == "spread" else Regional(METHODS[name], give_up), problem)


class Choice(NamedTuple):
    name: str
    division: Division

    @property
    def estimate(self) -> Estimate:
        return self.division.estimate


def only_direct(name: str, job: Job, problem: Problem) -> Choice | None:
    """The direct method, if no other need be looked at."""
    if name not in ("auto", "direct"):
        return None
    brute = choose("direct", job, problem)
    short = name == "direct" or brute.estimate.seconds < _PLANNING_CALLS * costs.CALL
    if short or all(method_for(other, problem).obstacle(problem) for other in ("nearby", "spread")):
        return brute
    return None


def require_able(name: str, problem: Problem) -> None:
    if name != "auto" and (reason := method_for(name, problem).obstacle(problem)):
        raise ValueError(f"method={name!r} cannot serve {problem.kernel!r} here: {reason}")


def choose(name: str, job: Job, problem: Problem, within: np.ndarray | None = None) -> Choice:
    """The method ``name`` (for ``auto`` the quickest by a fixed model), divided to fit the budget."""
    key = name, problem.key(job), None if within is None else within.tobytes()
    return problem.sites.note(key, lambda: _choose(name, job, problem, within))


def _choose(name: str, job: Job, problem: Problem, within: np.ndarray | None) -> Choice:
    if name == "direct":
        return Choice(
            name, Division(shape_of(problem.where), len(problem.samples), direct.estimate(job, problem))
        )
    if brute := only_direct(name, job, problem):
        return brute
    if name != "auto":
        require_able(name, problem)
        if division := budget.divide(method_for(name, problem), job, problem, within):
            return Choice(name, division)
        raise ValueError(
            f"method={name!r} cannot serve {problem.kernel!r} here in {format_bytes(job.memory)}: "
            "allow more memory"
        )
    best = choose("direct", job, problem)
    for other in ("spread", "nearby", "separable"):  # the last is seldom the best, and slow to weigh
        method = method_for(other, problem, best.estimate.seconds)
        if best.estimate.seconds < _least_seconds(other, job, problem):
            continue
        if method.obstacle(problem) is None:
            division = budget.divide(method, job, problem, within, give_up=best.estimate.seconds)
            if division is not None and division.estimate.seconds < best.estimate.seconds:
                best = Choice(other, division)
    return best


def _least_seconds(name: str, job: Job, problem: Problem) -> float:
    """What a method takes to be weighed, to start and to write its rows. It cannot beat one that is done."""
    if name == "spread":
        return spread.least_seconds(job, problem)
    plain, pace = flattening.plain_of(problem), job.backend.pace
    each = (4 + 3 * problem.sums + (8 + 4 * problem.dim) * (name == "nearby")) / pace.elements / job.threads
    if not isinstance(problem.where, Grid) or (plain is not None and plain.chart is not None):
        each += costs.ORDER_POINT / pace.planning
    return nearby.preparation_seconds(job, problem) + problem.rows * each + _WEIGHING_CALLS[name] * costs.CALL


def prepare(choice: Choice, job: Job, problem: Problem) -> None:
    """A job that the budget has divided keeps nothing, since one part's structures take all of it."""
    if choice.division[:2] == (shape_of(problem.where), len(problem.samples)):
        with contextlib.suppress(*job.backend.out_of_memory):  # running it will make do with less
            method_for(choice.name, problem).prepare(job, problem)


def run(
    choice: Choice,
    name: str,
    job: Job,
    problem: Problem,
    sink: Sink,
    wanted: Array | None = None,
) -> None:
    """Carry out a choice made for ``name``. If a device runs out of memory, choose again with less."""
    if choice.name == "direct":
        direct.run(job, problem, sink, wanted)
        return
    planned = job.memory

    def attempt() -> None:
        current = choice if job.memory == planned else choose(name, job, problem)
        budget.run(method_for(current.name, problem), job, problem, sink, wanted, current.division)

    job.shrinking(attempt, problem.sites.release)
