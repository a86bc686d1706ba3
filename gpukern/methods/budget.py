"""Keeping a method within the budget, by giving it a region of rows and a batch of samples at a time."""

from __future__ import annotations

import dataclasses
import math
from typing import Any, NamedTuple

import numpy as np

from gpukern.backends.protocol import Array, Partial
from gpukern.engine.job import Job
from gpukern.engine.partials import merge
from gpukern.engine.problem import Problem, Sites
from gpukern.engine.result import Collector, Sink
from gpukern.engine.rows import region, shape_of
from gpukern.geometry.grid import Grid
from gpukern.geometry.tiles import Tile, count_tiles, halved, middle_tile, size_of, tiles_of, unravelled
from gpukern.methods import direct
from gpukern.methods.protocol import Estimate, Method
from gpukern.sizes import pieces

#: A row's bytes for each sum while batches are merged: a batch's, the total, and temporaries.
_MERGING = 40
#: Regions far smaller than a kernel's reach are nearly all rim, so each repeats its neighbours' work. Parts
#: are of no use once they take over so many seconds, so many times as long as the whole, and longer than
#: the direct method.
_PATIENCE, _SLOWEST = 60.0, 100


class Division(NamedTuple):
    sides: tuple[int, ...]  # of a region
    batch: int
    estimate: Estimate


def mergeable(job: Job, problem: Problem) -> float:
    """The most rows whose batches can be merged within the budget."""
    return job.memory / 2 / (problem.sums + 1) / _MERGING


def _part(problem: Problem, tile: Tile, batch: slice) -> Problem:
    sites, whole = problem.sites, batch.stop - batch.start == len(problem.samples)
    if whole and size_of(tile) == problem.rows:
        return problem
    where = region(sites.where, tile)
    return dataclasses.replace(
        problem,
        sites=sites.at(where) if whole else Sites(where, sites.samples[batch]),
        columns=problem.columns.part(batch),
        labels=None if problem.labels is None else (problem.labels[0][tile], problem.labels[1][batch]),
    )


def _own_job(job: Job, problem: Problem, sides: tuple[int, ...], batch: int) -> tuple[Job, int]:
    """The job for one part, and the memory that merging holds back from it."""
    held = math.prod(sides) * (problem.sums + 1) * _MERGING * (batch < len(problem.samples))
    return dataclasses.replace(job, memory=max(job.memory - held, job.memory // 2)), held


def divide(
    method: Method,
    job: Job,
    problem: Problem,
    within: np.ndarray | None = None,
    give_up: float = math.inf,
) -> Division | None:
    """The largest parts in which ``method`` fits the budget and ``give_up`` seconds, if there are any."""
    where, shape, count = problem.where, shape_of(problem.where), len(problem.samples)
    lengths = where.resolution / problem.bandwidths if isinstance(where, Grid) else [1.0]

    def trial(sides: tuple[int, ...], batch: int) -> Division:
        own, held = _own_job(job, problem, sides, batch)
        each = method.estimate(own, _part(problem, middle_tile(shape, sides), slice(0, batch)), within)
        parts = count_tiles(shape, sides) * math.ceil(count / batch)
        return Division(
            sides, batch, Estimate(each.seconds * parts, each.memory + held, each.tile, each.tiles * parts)
        )

    def shrunk(sides: tuple[int, ...], nodes: float) -> tuple[int, ...]:
        return halved(sides, lengths, lambda smaller: math.prod(smaller) <= nodes)

    division = trial(shape, count)
    longest = max(_PATIENCE, _SLOWEST * division.estimate.seconds)
    while division.estimate.memory > job.memory:
        if division.estimate.seconds > give_up:
            return None
        sides, batch, _ = division
        merged = shrunk(sides, mergeable(job, problem))
        options = trial(shrunk(sides, math.prod(sides) * 0.75), batch), trial(merged, -(-batch // 2))
        fitting = [option for option in options if option.estimate.memory <= job.memory]
        better = (
            min(fitting, key=lambda o: o.estimate.seconds)
            if fitting
            else min(options, key=lambda o: o.estimate.memory)
        )
        if not fitting and better.estimate.memory > 0.98 * division.estimate.memory:
            return None
        if (
            better.estimate.seconds > longest
            and better.estimate.seconds > direct.estimate(job, problem).seconds
        ):
            return None
        division = better
    return division


def run(
    method: Method, job: Job, problem: Problem, sink: Sink, wanted: Array | None, division: Division
) -> None:
    shape, batches = shape_of(problem.where), pieces(len(problem.samples), division.batch)
    own, _ = _own_job(job, problem, division.sides, division.batch)
    for tile in tiles_of(shape, division.sides):
        mask, total = None if wanted is None else wanted[tile], None
        if mask is not None:
            # Asking a device is worth the wait only if it can save one region of several.
            if (isinstance(mask, np.ndarray) or division.sides != shape) and not mask.any():
                continue
            mask = job.backend.upload(mask)
        own.share = job.share * size_of(tile) / problem.rows / len(batches)
        for part in (_part(problem, tile, batch) for batch in batches):
            if len(batches) == 1:
                method.run(own, part, sink if part is problem else moved(job, sink, tile, shape), mask)
            else:
                collector = Collector(job, shape_of(part.where), problem.sums)
                method.run(own, part, collector, mask)
                total = merge(job.backend.xp, total, collector.partial())
        if total is not None:
            sink(tile, total, mask)


def moved(job: Job, sink: Sink, tile: Tile, shape: tuple[int, ...]) -> Sink:
    """``sink`` as a region's rows see it."""

    def given(index: Any, partial: Partial, mask: Array | None = None) -> None:
        if isinstance(index, tuple):
            index = tuple(
                slice(r.start + i.start, r.start + i.stop) for r, i in zip(tile, index, strict=True)
            )
        else:
            flat = job.backend.xp.arange(index.start, index.stop) if isinstance(index, slice) else index
            index = 0
            for place, r, count in zip(
                unravelled(flat, [r.stop - r.start for r in tile]), tile, shape, strict=True
            ):
                index = index * count + (place + r.start)
        sink(index, partial, mask)

    return given
