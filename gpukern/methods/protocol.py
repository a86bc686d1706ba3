"""What a method is."""

from __future__ import annotations

from typing import NamedTuple, Protocol

import numpy as np

from gpukern.backends.protocol import Array
from gpukern.engine.job import Job
from gpukern.engine.problem import Problem
from gpukern.engine.result import Sink


class Estimate(NamedTuple):
    """What a method expects a job to take."""

    seconds: float
    memory: int
    tile: tuple[int, ...]
    tiles: int


class Method(Protocol):
    """A module of this package that computes a `Problem`."""

    def obstacle(self, problem: Problem) -> str | None:
        """Why the method cannot serve, if it cannot."""

    def estimate(self, job: Job, problem: Problem, within: np.ndarray | None = None) -> Estimate:
        """It may assume that only rows with a sample within ``within`` (per axis) are wanted."""

    def prepare(self, job: Job, problem: Problem) -> None:
        """Do now the part of `run` that does not depend on the columns, for the problem's sites to keep."""

    def run(self, job: Job, problem: Problem, sink: Sink, wanted: Array | None = None) -> None:
        """Give ``sink`` the sums of every row, or at least of those in the backend's mask ``wanted``."""
