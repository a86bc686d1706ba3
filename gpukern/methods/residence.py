"""Keeping a job's host arrays on the device while it runs, so that each crosses the bus once.

A fast method reads the samples more than once, and writes weak rows twice. The direct method does neither,
so it streams, with its copies beside its work. So does any job that has no memory to spare.
"""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from gpukern.backends.protocol import Array
from gpukern.engine.job import Job
from gpukern.engine.problem import Problem
from gpukern.methods.choice import Choice

#: Bytes whose pages take about a millisecond.
_WORTH_A_THREAD = 4 << 20


def _fits(job: Job, choice: Choice, masked: bool, arrays: list[Array]) -> bool:
    """Inputs and result may each take half of what the method leaves of the budget. Neither is given back
    if the device runs out of memory, so each also keeps to an eighth of what is free."""
    if job.backend.on_host or (choice.name == "direct" and not masked):
        return False
    size = sum(array.nbytes for array in arrays if isinstance(array, np.ndarray))
    return 0 < size <= (job.memory - choice.estimate.memory) // 2 and size <= job.backend.free_memory() // 8


def with_inputs(job: Job, choice: Choice, problem: Problem, masked: bool = False) -> Problem:
    """``problem`` with its arrays on the device, if that helps and they fit."""
    sites, columns = problem.sites, problem.columns
    if not _fits(job, choice, masked, [sites.where, sites.samples, columns.values, columns.weights]):
        return problem
    return dataclasses.replace(
        problem, sites=sites.uploaded(job.backend), columns=columns.uploaded(job.backend)
    )


@contextlib.contextmanager
def standing_in(job: Job, choice: Choice, out: Array, masked: bool = False) -> Iterator[Array]:
    """The array to fill in place of ``out``: likewise one on the device, which comes down at the end."""
    if not _fits(job, choice, masked, [out]):
        yield out
        return
    own = job.backend.xp.empty(out.shape, out.dtype)
    with ThreadPoolExecutor(1) as helper:
        # The system takes several times as long to give a new array its pages as the bus does to fill them.
        if out.nbytes >= _WORTH_A_THREAD:
            helper.submit(out.fill, 0)
        yield own
    job.backend.download(own, out)
