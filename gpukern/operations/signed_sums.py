"""Sums against weights of either sign, by methods that drop terms.

Such a method judges what it may drop by a positive first column. Here that is the least of a sample's
weights' magnitudes, so a term that is negligible beside it is negligible in every column.
"""

from __future__ import annotations

import dataclasses
import functools
from typing import Any

import numpy as np

from gpukern.backends.protocol import Array, Partial
from gpukern.engine.columns import Columns
from gpukern.engine.job import Job
from gpukern.engine.reduction import Problem
from gpukern.engine.result import Result
from gpukern.engine.rows import Where, column_ranges
from gpukern.methods import choice as methods
from gpukern.methods import direct

#: Weights that differ by more than this are summed in float64, where their products cannot underflow.
_WIDEST_FLOAT32_WEIGHTS = 1e18
#: A first column's least value. Terms lighter still may underflow.
_LIGHTEST = 1e-200


def _finish(scales: list[float], xp: Any, partial: Partial) -> list[Array]:
    """The last sums, times their scales and the shift."""
    sums = list(partial.sums)[-len(scales) :]
    if partial.shift is not None:
        root = xp.exp2(partial.shift.astype(np.float64) / -2)  # in two steps, as the sums may be far above 1
        sums = [column * root * root for column in sums]
    return [column if scale == 1 else column * scale for column, scale in zip(sums, scales, strict=True)]


def _with_mass(job: Job, problem: Problem, weights: Array) -> tuple[Job, Problem] | None:
    """The problem for columns that are zero for the same samples, which are dropped; None if all are."""
    xp, samples = np if isinstance(weights, np.ndarray) else job.backend.xp, problem.samples
    scale = np.abs(column_ranges(weights)).max(axis=0)
    if not scale.any():
        return None
    mass = functools.reduce(
        xp.minimum, (xp.abs(weights[:, c].astype(np.float64)) / float(s) for c, s in enumerate(scale))
    )
    if float(mass.min()) == 0:
        (kept,) = xp.nonzero(weights[:, 0])
        if xp is np and not isinstance(samples, np.ndarray):
            samples = samples[job.backend.upload(kept)]
        else:
            samples = samples[
                kept if xp is np or not isinstance(samples, np.ndarray) else job.backend.to_host(kept)
            ]
        weights, mass = weights[kept], mass[kept]
    lightest = max(float(mass.min()), _LIGHTEST)
    columns = Columns(
        len(samples), weights, np.zeros_like(scale), scale, True, mass, 1.0, lightest, unweighted=True
    )
    if lightest * _WIDEST_FLOAT32_WEIGHTS < 1:
        job = dataclasses.replace(job, dtype=np.dtype(np.float64))
    return job, dataclasses.replace(problem, samples=samples, columns=columns)


def sum_into(out: Array, method: str, job: Job, problem: Problem, where: Where, factor: float) -> None:
    """Fill ``out`` (*rows, C) with ``factor`` times the problem's sums."""
    weights: Array = problem.columns.values
    width = problem.columns.width
    if not methods.only_direct(method, job, problem, where):
        zeros = weights == 0
        alike = not zeros.any() or bool((zeros == zeros[:, :1]).all())
        groups = [slice(0, width)] if alike else [slice(c, c + 1) for c in range(width)]
        share = dataclasses.replace(job, share=job.share / len(groups))
        parts = [(group, _with_mass(share, problem, weights[:, group])) for group in groups]
        chosen = {group.start: methods.choose(method, *part, where) for group, part in parts if part}
        seconds = sum(choice.estimate.seconds for choice in chosen.values())
        if method != "auto" or seconds < direct.estimate(job, problem, where).seconds:
            for group, part in parts:
                if part is None:
                    out[..., group] = 0
                    continue
                scale = part[1].columns.scale
                assert scale is not None
                finish = functools.partial(_finish, (scale * factor).tolist())
                methods.run(chosen[group.start], method, *part, where, Result(job, out[..., group], finish))
            return
    direct.run(job, problem, where, Result(job, out, functools.partial(_finish, [factor] * width)))
