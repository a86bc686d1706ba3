"""The ways to compute kernel sums, and the choice between them."""

from __future__ import annotations

from typing import Protocol

import numpy as np

from gpukern.engine.job import Job
from gpukern.engine.reduction import Problem
from gpukern.engine.result import Sink
from gpukern.grid import direct
from gpukern.grid.direct import Estimate, Where
from gpukern.kernels.base import Kernel, Scaled
from gpukern.kernels.formula import Tracer


class Method(Protocol):
    """A module of this package that computes a `Problem`."""

    def obstacle(self, problem: Problem, where: Where) -> str | None:
        """Why the method cannot serve, if it cannot."""

    def estimate(self, job: Job, problem: Problem, where: Where) -> Estimate: ...

    def run(
        self, job: Job, problem: Problem, where: Where, sink: Sink, wanted: np.ndarray | None = None
    ) -> None:
        """Give ``sink`` every row's sums. Rows that a host mask ``wanted`` leaves out may get anything."""


METHODS: dict[str, Method] = {"direct": direct}


def requested(name: str) -> str:
    if name not in ("auto", "separable", "spread", "nearby", *METHODS):
        raise ValueError(f"method must be auto, {', '.join(METHODS)}, not {name!r}")
    return name


def unscaled(kernel: Kernel) -> tuple[Kernel, float]:
    """A kernel without its positive constant factors, and their product."""
    if isinstance(kernel, Scaled) and kernel.scale > 0:
        inner, scale = unscaled(kernel.kernel)
        return inner, scale * kernel.scale
    return kernel, 1.0


def is_positive(problem: Problem) -> bool:
    return problem.kernel._trace(Tracer(np.ones((1, problem.dim)))).depth is not None


def choose(
    name: str, job: Job, problem: Problem, where: Where, max_distance: np.ndarray | None = None
) -> tuple[str, Estimate]:
    return "direct", direct.estimate(job, problem, where)


def run(
    name: str, job: Job, problem: Problem, where: Where, sink: Sink, wanted: np.ndarray | None = None
) -> None:
    METHODS[name].run(job, problem, where, sink, wanted)
