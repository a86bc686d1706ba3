"""The spread method: sums by way of a lattice, in about N + M operations, then a repair of the weak rows."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from gpukern.backends.protocol import Array, Partial
from gpukern.engine.job import Job
from gpukern.engine.reduction import Problem
from gpukern.engine.result import Sink
from gpukern.engine.rows import Where, box_of
from gpukern.kernels.stationary import Exponential, Gaussian, Matern
from gpukern.methods import mixture, repair
from gpukern.methods.lattice.convolution import Convolution
from gpukern.methods.protocol import Estimate

#: A row is served by the lattice while its mass is at least that of one sample this many bandwidths away.
_SERVED = 6.0
#: A held-out row's own term is subtracted from its sums only if that leaves at least this share of them.
_LEFT_OVER = 0.3
#: A lattice's own rounding in float64 comes close to this. Only planes ask for less.
_TIGHTEST_TOL = 2.5e-13


def obstacle(problem: Problem, where: Where) -> str | None:
    if not isinstance(problem.kernel, Gaussian | Exponential | Matern):
        return "it needs a Gaussian, exponential or Matérn kernel"
    if problem.dim > 3:
        return "it serves at most 3 dimensions"
    if problem.labels is not None and not (problem.own_labels and isinstance(problem.kernel, Gaussian)):
        return "it can leave out only a Gaussian's own sample"
    if problem.tol < _TIGHTEST_TOL:
        return "the samples span too little of a bandwidth for a lattice to give their planes"
    # Lattice coordinates are float64, and an error in one is multiplied by up to twice the distance.
    bandwidths, eps = problem.kernel.bandwidths(problem.dim), np.finfo(np.float64).eps
    extent = np.minimum(np.ptp(problem.box, axis=0), np.ptp(box_of(where), axis=0)) / bandwidths
    if (
        extent.max() * eps * 2 * _SERVED > problem.tol
        or (np.abs(problem.box) / bandwidths).max() * eps > 1e-5
    ):
        return "the bandwidth is too small, beside the coordinates, for a lattice"
    return None


def _convolution(job: Job, problem: Problem, where: Where) -> Convolution:
    # All the samples beyond this reach together weigh a quarter of tol times the least mass served.
    reach = math.sqrt(_SERVED**2 + 2 * math.log(4 * len(problem.samples) / problem.tol))
    bandwidths = problem.kernel.bandwidths(problem.dim)
    assert bandwidths is not None
    return Convolution.best(job, problem, where, bandwidths, reach)


def estimate(job: Job, problem: Problem, where: Where, within: np.ndarray | None = None) -> Estimate:
    if not isinstance(problem.kernel, Gaussian):
        return mixture.estimate(job, problem, where, within)
    served = _SERVED if problem.labels is None else 1.0
    return repair.added_to(_convolution(job, problem, where).estimate, job, problem, where, within, served)


def run(job: Job, problem: Problem, where: Where, sink: Sink, wanted: np.ndarray | None = None) -> None:
    if not isinstance(problem.kernel, Gaussian):
        mixture.run(job, problem, where, sink, wanted)
        return
    screen = repair.Screen(job, where, sink, wanted)

    def emit(index: Any, sums: list[Array] | None) -> None:
        least: Any = math.exp(-(_SERVED**2) / 2)
        if sums is not None and problem.labels is not None:
            own = _own_columns(job, problem, problem.labels[0][index])
            least = least + sums[0] * _LEFT_OVER
            for column in range(problem.columns.width):
                sums[column] -= own[:, column]
        screen(index, None if sums is None else Partial(sums), least)

    _convolution(job, problem, where).run(emit, wanted, 0.9)
    screen.repair(problem, 0.1)


def _own_columns(job: Job, problem: Problem, labels: np.ndarray) -> Array:
    """The columns of the samples with these labels, which increase; zero where there is none."""
    assert problem.labels is not None
    known = problem.labels[1]
    if known[-1] - known[0] == len(known) - 1:
        index = (labels - known[0]).clip(0, len(known) - 1)
    else:
        index = np.searchsorted(known, labels).clip(0, len(known) - 1)
    own = problem.columns.take(job.backend, index, job.dtype)
    missing = np.flatnonzero(known[index] != labels)
    if len(missing):
        own[job.backend.upload(missing)] = 0
    return own
