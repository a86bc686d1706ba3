"""What a method is, and the shapes that all of them speak of."""

from __future__ import annotations

from typing import NamedTuple, Protocol

import numpy as np

from gpukern.engine.job import Job
from gpukern.engine.reduction import Problem
from gpukern.engine.result import Sink
from gpukern.engine.rows import Where

#: The interpreter's time for one call of a primitive and the array operations around it. Threads cannot
#: share it.
CALL_SECONDS = 4e-5


class Estimate(NamedTuple):
    """What a method expects a job to take."""

    seconds: float
    memory: int
    tile: tuple[int, ...]
    tiles: int


class Method(Protocol):
    """A module of this package that computes a `Problem`.

    ``run`` gives ``sink`` the sums of every row, or of those in a host mask ``wanted`` at least.
    ``estimate`` may assume that only rows with a sample within ``within`` (per axis) are wanted.
    """

    def obstacle(self, problem: Problem, where: Where) -> str | None:
        """Why the method cannot serve, if it cannot."""

    def estimate(
        self, job: Job, problem: Problem, where: Where, within: np.ndarray | None = None
    ) -> Estimate: ...

    def run(
        self, job: Job, problem: Problem, where: Where, sink: Sink, wanted: np.ndarray | None = None
    ) -> None: ...
