"""Running a design: its near fields first, then all its layers together, a tile of rows at a time."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from gpukern import costs
from gpukern.backends.protocol import Array, Partial
from gpukern.engine.job import Job
from gpukern.engine.problem import Problem
from gpukern.engine.result import Sink
from gpukern.engine.rows import fetched, shape_of
from gpukern.geometry.tiles import Tile, halved, size_of, tiles_of
from gpukern.methods import nearby, repair
from gpukern.methods.index import index_of
from gpukern.methods.lattice.carry import Band, apart
from gpukern.methods.lattice.convolution import Convolution
from gpukern.methods.lattice.footprint import SERVED
from gpukern.methods.protocol import Estimate
from gpukern.methods.spread import design as mixtures
from gpukern.methods.spread import powers
from gpukern.methods.spread.design import (
    Design,
    LatticeLayer,
    NearField,
    of_gaussians,
    served,
    total_bytes,
)

#: A held-out row's own term is subtracted from its sums only if that leaves at least this share of them.
_LEFT_OVER = 0.3
#: A lattice's own rounding in float64 comes close to this. Only planes ask for less.
_TIGHTEST_TOL = 2.5e-13
#: The calls that it takes to design a mixture and to climb the shortest ladder.
_MIXTURE_CALLS = 250
#: Layers' weights within this factor of 1 are added in the working type, where no term then underflows.
_ORDINARY_WEIGHT = 1e6


def design_for(job: Job, problem: Problem) -> Design:
    return (powers if problem.traits.power_law else mixtures).design_for(job, problem)


def obstacle(problem: Problem) -> str | None:
    if problem.traits.power_law:
        return powers.obstacle(problem)
    factors = [f for s in problem.traits.summands or () if s.mixture is not None for f in s.factors]
    if not factors:
        return "it needs a Gaussian, exponential or Matérn kernel, alone or in a positive sum"
    if problem.dim > 3:
        return "it serves at most 3 dimensions"
    if problem.labels is not None and not (problem.own_labels and len(problem.traits.gaussians or ()) == 1):
        return "it can leave out only a Gaussian's own sample"
    if problem.tol < _TIGHTEST_TOL:
        return "the samples span too little of a bandwidth for a lattice to give their planes"
    # Lattice coordinates are float64, and an error in one is multiplied by up to twice the distance.
    bandwidths, box = np.min([f.bandwidths(problem.dim) for f in factors], axis=0), problem.sites.box
    extent = np.minimum(np.ptp(box, axis=0), np.ptp(problem.sites.row_box, axis=0)) / bandwidths
    eps = np.finfo(np.float64).eps
    if extent.max() * eps * 2 * SERVED > problem.tol or (np.abs(box) / bandwidths).max() * eps > 1e-5:
        return "the bandwidth is too small, beside the coordinates, for a lattice"
    return None


def least_seconds(job: Job, problem: Problem) -> float:
    """A mixture has so many lattices that even its design takes a while."""
    count = sum(bool(s.mixture and s.mixture[1]) for s in problem.traits.summands or ())
    return (count + bool(problem.traits.power_law)) * _MIXTURE_CALLS * costs.CALL


def estimate(job: Job, problem: Problem, within: np.ndarray | None = None) -> Estimate:
    own = design_for(job, problem).estimate(job, problem)
    if problem.traits.power_law:  # every sample reaches every row, so none is weak
        return own
    return repair.added_to(own, job, problem, within, served(job, problem) if problem.labels is None else 1.0)


def _near(job: Job, problem: Problem, design: Design) -> list[nearby.Nearby]:
    """The near fields' samples."""
    if not design.near:
        return []
    index, share = index_of(job, problem), job.part(0.9 / (len(design.layers) + len(design.near)))
    return [
        nearby.Nearby(
            share.part(1.0, dtype=f.dtype or job.dtype),
            dataclasses.replace(problem, kernel=f.kernel()),
            index,
        )
        for f in design.near
    ]


def prepare(job: Job, problem: Problem) -> None:
    design = design_for(job, problem)
    for step in (*_near(job, problem, design), *_Layers(job, problem, design).convolutions):
        step.prepare()


def run(job: Job, problem: Problem, sink: Sink, wanted: Array | None = None) -> None:
    design = design_for(job, problem)
    near = _near(job, problem, design)
    total = job.backend.xp.zeros((problem.sums, *shape_of(problem.where)), np.float64) if near else None
    for field in design.near:
        near.pop(0).run(functools.partial(_add_near, job, problem, total, field), wanted)
    screen, count = repair.Screen(job, problem, sink, wanted), len(design.layers)
    layers = _Layers(job.part(0.9 * count / (count + len(design.near))), problem, design)
    layers.read((c.scatter(0.5 / count) for c in layers.convolutions), screen, total)
    del layers, total
    screen.repair(0.1)


def run_streamed(
    job: Job, first: Problem, batches: Iterable[Problem], count: int, sink: Sink, wanted: Array | None
) -> np.ndarray | None:
    """Scatter ``batches`` of at most ``count`` samples in all onto the same lattices, and carry those once.

    They must have the box and the columns' scales of ``first``. It returns a host mask of the nodes too
    weak to trust; or None, having done nothing, if the kernel or the budget rules that out.
    """
    if first.traits.gaussians is None or obstacle(first):
        return None
    design = of_gaussians(job, first, first.traits.gaussians, count)
    layers = _Layers(job, first, design)
    shapes = [(first.columns.width, *convolution.source.shape) for convolution in layers.convolutions]
    if design.estimate(job, first).memory + 8 * sum(map(math.prod, shapes)) > job.memory:
        return None
    totals = [job.backend.xp.zeros(shape, np.float64) for shape in shapes]
    for batch in batches:
        for total, layer in zip(totals, design.layers, strict=True):
            total += layer.convolution(job, batch).scatter(0.0)
    screen = repair.Screen(job, first, sink, None if wanted is None else job.backend.upload(wanted))
    layers.read((total.astype(job.dtype) for total in totals), screen)
    return fetched(job.backend, screen.weak)


def _scales(problem: Problem, part: LatticeLayer | NearField) -> list[float]:
    return [part.weight * part.unit ** sum(powers) for _, powers in problem.terms]


def _add_near(
    job: Job, problem: Problem, total: Array, field: NearField, index: Any, partial: Partial, mask: Any = None
) -> None:
    planes = total.reshape(len(total), -1)
    factor = 1.0 if partial.shift is None else job.backend.xp.exp2(-partial.shift.astype(np.float64))
    for plane, sums, scale in zip(planes, partial.sums, _scales(problem, field), strict=True):
        plane[index] += sums.astype(np.float64) * (scale * factor)


class _Layers:
    """A design's convolutions. They share their tiles, so that their sums are added while in cache."""

    def __init__(self, job: Job, problem: Problem, design: Design) -> None:
        self.job, self.problem, self.design = job, problem, design
        self.convolutions = [layer.convolution(job, problem) for layer in design.layers]
        plain = all(
            layer.dtype == job.dtype and 1 / _ORDINARY_WEIGHT < layer.weight < _ORDINARY_WEIGHT
            for layer in design.layers
        )
        self.dtype = job.dtype if plain and not design.near else np.dtype(np.float64)
        carried = (c for c in self.convolutions if isinstance(c, Convolution))
        largest = max(carried, key=lambda convolution: convolution.held)
        if design.is_single:
            self.tiles = largest.tiles()
        else:  # halving the first axis first keeps the bands long
            most = total_bytes(job) // (problem.sums * self.dtype.itemsize)
            sides = halved(largest.task_sides(), [8, 1, 1], lambda sides: math.prod(sides) <= most)
            self.tiles = tiles_of(shape_of(problem.where), sides)

    def read(self, lattices: Iterable[Array], screen: repair.Screen, near: Array | None = None) -> None:
        """Give ``screen`` the sums of scattered ``lattices``, plus the ``near`` fields' total."""
        job, problem, design, skip = self.job, self.problem, self.design, screen.skips
        readers = [c.reader(lattice) for c, lattice in zip(self.convolutions, lattices, strict=True)]

        def added(tile: Tile, skip: Callable[[Tile], bool]) -> Iterator[Band]:
            shape = problem.sums, *(part.stop - part.start for part in tile)
            total = job.backend.xp.zeros(shape, self.dtype) if near is None else near[:, *tile]
            for layer, reader in zip(design.layers, readers, strict=True):
                for (band, *_), sums in reader(tile, skip):
                    planes = total[:, band.start - tile[0].start : band.stop - tile[0].start]
                    for plane, found, scale in zip(planes, sums or (), _scales(problem, layer), strict=False):
                        found = found.astype(self.dtype, copy=False)
                        if scale != 1:
                            found *= scale
                        plane += found
                job.advance()
            yield tile, list(total)

        def task(tile: Tile) -> None:
            for part, sums in (readers[0] if design.is_single else added)(tile, skip):
                least: Any = design.least
                if sums is not None and problem.labels is not None:
                    own = _own_columns(job, problem, problem.labels[0][part])
                    least = least + sums[0] * _LEFT_OVER
                    for column in range(problem.columns.width):
                        sums[column] -= own[:, column]
                screen(part, None if sums is None else Partial(sums), least)
                job.advance(0.5 * size_of(part) / problem.rows)

        job.map(task, [tile for tile in apart(job, self.tiles) if not skip(tile)])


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
