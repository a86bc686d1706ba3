"""A plan applied to weights of either sign.

A method that drops terms judges what it may drop by a positive first column. Here that is the least of
a sample's weights' magnitudes, so a term that is negligible beside it is negligible in every column.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from typing import Any

import numpy as np

from gpukern.backends.protocol import Array, Partial
from gpukern.engine.columns import Columns
from gpukern.engine.job import Job
from gpukern.engine.problem import Problem, Sites
from gpukern.engine.result import Result
from gpukern.engine.rows import column_ranges, module_of, picked, shape_of
from gpukern.methods import choice, direct, residence
from gpukern.operations.arguments import DEFAULT_TOL, FLOAT32, Call, work_of
from gpukern.operations.plan import Plan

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
    xp, samples = module_of(job.backend, weights), problem.samples
    sites = problem.sites
    scale = np.abs(column_ranges(weights)).max(axis=0)
    if not scale.any():
        return None
    mass = functools.reduce(
        xp.minimum, (xp.abs(weights[:, c].astype(np.float64)) / float(s) for c, s in enumerate(scale))
    )
    if float(mass.min()) == 0:
        (kept,) = xp.nonzero(weights[:, 0])
        samples = picked(job.backend, samples, kept)
        sites, weights, mass = Sites(sites.where, samples), weights[kept], mass[kept]
    # A power of 16, so that a solver's vectors mostly find the design and the search of an earlier one.
    lightest = 16.0 ** math.floor(math.log2(max(float(mass.min()), _LIGHTEST)) / 4)
    columns = Columns(
        len(samples), weights, np.zeros_like(scale), scale, True, mass, 1.0, lightest, unweighted=True
    )
    if lightest * _WIDEST_FLOAT32_WEIGHTS < 1:
        job = dataclasses.replace(job, dtype=np.dtype(np.float64))
    return job, dataclasses.replace(problem, sites=sites, columns=columns)


def _parts(job: Job, problem: Problem) -> list[tuple[slice, tuple[Job, Problem] | None]]:
    """Groups of the columns, each with its own job and problem."""
    weights: Array = problem.columns.values
    width = problem.columns.width
    if problem.traits.within is not None:  # a compact kernel's terms are dropped only where they are zero
        return [(slice(0, width), (job, problem))]
    zeros = weights == 0
    alike = not zeros.any() or bool((zeros == zeros[:, :1]).all())
    groups = [slice(0, width)] if alike else [slice(c, c + 1) for c in range(width)]
    return [(group, _with_mass(job.part(1 / len(groups)), problem, weights[:, group])) for group in groups]


def _sum_into(out: Array, plan: Plan, job: Job, problem: Problem) -> None:
    parts = [] if choice.only_direct(plan.method, job, problem) else _parts(job, problem)
    chosen = {group.start: choice.choose(plan.method, *part) for group, part in parts if part}
    seconds = sum(found.estimate.seconds for found in chosen.values())
    if not parts or (plan.method == "auto" and seconds >= direct.estimate(job, problem).seconds):
        direct.run(job, problem, Result(job, out, functools.partial(_finish, [plan.factor] * out.shape[-1])))
        return
    for group, part in parts:
        if part is None:
            out[..., group] = 0
            continue
        scale = np.ones(out.shape[-1]) if part[1].columns.scale is None else part[1].columns.scale
        finish = functools.partial(_finish, (scale * plan.factor).tolist())
        own, its = part[0], chosen[group.start]
        with residence.standing_in(own, its, out[..., group]) as target:
            choice.run(
                its, plan.method, own, residence.with_inputs(own, its, part[1]), Result(job, target, finish)
            )


def summed(call: Call, plan: Plan, weights: Any) -> Any:
    """``K @ weights``, as the caller gets it."""
    count = len(plan.sites.samples)
    weights, low, high = checked = call.per_sample("weights", weights, count)
    call.require_fit("weights", checked)
    columns = Columns(count, weights[:, None] if weights.ndim == 1 else weights)
    problem = Problem(plan.kernel, plan.sites, columns, call.tolerance(plan.tol))
    shape = (*shape_of(problem.where), columns.width)
    call.require_room(shape)
    extreme = not 1e-20 < (max(-low, high) or 1) * count < 1e37 or not 1e-20 < plan.factor < 1e20
    work, delicate = (
        work_of(problem.rows, count, problem.dim + columns.width),
        problem.tol < DEFAULT_TOL[FLOAT32],
    )
    job = call.start(plan.kernel, problem.dim, work, needs_float64=extreme or delicate)
    out = call.allocate(shape)
    if out.size:
        _sum_into(out, plan, job, problem)
    return call.give(out[..., 0] if weights.ndim == 1 else out)
