"""The choice between the ways to compute kernel sums."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gpukern.engine.job import Job
from gpukern.engine.reduction import Problem
from gpukern.engine.result import Sink
from gpukern.engine.rows import Where, shape_of
from gpukern.methods import budget, direct, nearby, separable, spread
from gpukern.methods.budget import Division
from gpukern.methods.protocol import CALL_SECONDS, Estimate, Method
from gpukern.sizes import format_bytes

METHODS: dict[str, Method] = {"direct": direct, "spread": spread, "separable": separable, "nearby": nearby}

#: A direct job shorter than this would be over before the other methods were weighed.
_NOT_WORTH_PLANNING = 75 * CALL_SECONDS


def requested(name: str) -> str:
    if name not in ("auto", *METHODS):
        raise ValueError(f"method must be auto, {', '.join(METHODS)}, not {name!r}")
    return name


class Choice(NamedTuple):
    name: str
    division: Division

    @property
    def estimate(self) -> Estimate:
        return self.division.estimate


def only_direct(name: str, job: Job, problem: Problem, where: Where) -> Choice | None:
    """The direct method, if no other need be looked at."""
    if name not in ("auto", "direct"):
        return None
    brute = Choice(
        "direct", Division(shape_of(where), len(problem.samples), direct.estimate(job, problem, where))
    )
    settled = (
        name == "direct" or brute.estimate.seconds < _NOT_WORTH_PLANNING or nearby.obstacle(problem, where)
    )
    return brute if settled else None


def require_able(name: str, problem: Problem, where: Where) -> None:
    if name != "auto" and (reason := METHODS[name].obstacle(problem, where)):
        raise ValueError(f"method={name!r} cannot serve {problem.kernel!r} here: {reason}")


def choose(name: str, job: Job, problem: Problem, where: Where, within: np.ndarray | None = None) -> Choice:
    """The method ``name`` (for ``auto`` the quickest by a fixed model), divided to fit the budget."""
    if brute := only_direct(name, job, problem, where):
        return brute
    if name != "auto":
        require_able(name, problem, where)
        if division := budget.divide(METHODS[name], job, problem, where, within):
            return Choice(name, division)
        raise ValueError(
            f"method={name!r} cannot serve {problem.kernel!r} here in {format_bytes(job.memory)}: "
            "allow more memory"
        )
    best = choose("direct", job, problem, where)
    for other, method in METHODS.items():
        # These cannot beat a method that is done before they have sorted the samples.
        indexed = method is not spread
        if method is direct or (indexed and best.estimate.seconds < nearby.preparation_seconds(job, problem)):
            continue
        if method.obstacle(problem, where) is None:
            division = budget.divide(method, job, problem, where, within, give_up=best.estimate.seconds)
            if division is not None and division.estimate.seconds < best.estimate.seconds:
                best = Choice(other, division)
    return best


def run(
    choice: Choice,
    name: str,
    job: Job,
    problem: Problem,
    where: Where,
    sink: Sink,
    wanted: np.ndarray | None = None,
) -> None:
    """Carry out a choice made for ``name``. If a device runs out of memory, choose again with less."""
    if choice.name == "direct":
        direct.run(job, problem, where, sink, wanted)
        return
    planned = job.memory

    def attempt() -> None:
        current = choice if job.memory == planned else choose(name, job, problem, where)
        budget.run(METHODS[current.name], job, problem, where, sink, wanted, current.division)

    job.shrinking(attempt)
