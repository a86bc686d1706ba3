"""One Gaussian on a 2-D grid, at an angle or on the sphere, by way of a *filtered* lattice.

The samples are scattered with a narrow Gaussian along the grid's own axes, and the same one carries the
lattice to the nodes. The filter between them is the kernel with those two Gaussians divided out. The
trapezoid rule's error is relative, as in `footprint`. The filter works on Fourier coefficients, so its own
error is a share of the largest mass nearby, and nodes with too little beside that are repaired.
"""

from __future__ import annotations

import dataclasses
import math
from typing import Any

import numpy as np

from gpukern import costs
from gpukern.backends.protocol import Array, Partial
from gpukern.engine.flat import in_one_period, lifted
from gpukern.engine.job import Job
from gpukern.engine.problem import Problem, Sites
from gpukern.engine.result import Sink
from gpukern.geometry.charts import Turn
from gpukern.geometry.grid import Grid
from gpukern.geometry.tiles import Tile, size_of, tiles_of
from gpukern.methods import flattening, repair
from gpukern.methods.census import Census
from gpukern.methods.lattice.convolution import Convolution
from gpukern.methods.lattice.filters import Filter, SphereFilter, TurnFilter
from gpukern.methods.lattice.footprint import SERVED, Footprint, Quadrature, footprints, gaussian_reach
from gpukern.methods.protocol import Estimate
from gpukern.methods.spread import method as spread

#: At this spacing, in bandwidths, a Gaussian has 1e-13 of its spectrum left at the highest frequency.
_COARSEST = 0.41
#: With a looser ``tol`` or a shorter reach, even the narrowest stencil would have a coarser lattice.
_LOOSEST_TOL, _LEAST_REACH = 1e-5, 9.3
#: A filter's error may take this share of ``tol``.
_SHARE = 0.1
#: About how many bandwidths from the samples a node's sums are trusted, for plans: in float32, and beyond.
_TRUSTED = 5.0, 3.0
#: The samples at which a plan looks first.
_SOME = 1 << 12


def serves(problem: Problem) -> bool:
    plain = flattening.plain_of(problem)
    if plain is None or plain.chart is None or problem.moments or not isinstance(problem.where, Grid):
        return False
    return problem.dim == 2 and len(plain.kernel.traits(plain.dim).gaussians or ()) == 1


def obstacle(problem: Problem) -> str | None:
    return flattening.adapted(spread, problem).obstacle(problem)


def _footprint(problem: Problem) -> Footprint:
    tol = min(problem.tol, _LOOSEST_TOL)
    reach = max(gaussian_reach(len(problem.samples), tol), _LEAST_REACH)
    finest, *others = footprints(Quadrature.within(tol, 4, False), reach)
    return next((other for other in others if other.spacing <= _COARSEST), finest)


def _design(job: Job, problem: Problem) -> tuple[Convolution, Filter, float]:
    """What scatters and carries, the filter between the two, and the kernel's height."""
    plain, footprint = flattening.plain_of(problem), _footprint(problem)
    assert plain is not None and plain.chart is not None
    weight, widths = (plain.kernel.traits(plain.dim).gaussians or [])[0]
    if isinstance(plain.chart, Turn):
        sites = problem.sites
        found: Filter = TurnFilter(footprint, sites, widths, plain.chart.axes, problem.tol)
    else:
        sites = in_one_period(job.backend, problem.sites, problem.traits.geometry)
        found = SphereFilter(footprint, sites, widths[0] / plain.chart.radius, problem.tol)
    own = dataclasses.replace(problem, sites=sites)
    return Convolution(job, own, found.bandwidths, footprint, found.lattice), found, weight


def estimate(job: Job, problem: Problem, within: np.ndarray | None = None) -> Estimate:
    convolution, found, _ = _design(job, problem)
    own, points = convolution.estimate, found.points * problem.columns.width
    own = own._replace(
        seconds=own.seconds
        + points * found.passes / job.backend.pace.elements / job.threads
        + 40 * costs.CALL,
        memory=own.memory + 48 * points + len(problem.samples) * 40,
    )
    plain: Any = flattening.plain_of(problem)
    trusted = _TRUSTED[problem.tol < _LOOSEST_TOL]
    # Charting all the samples takes a while, and a few of them may show that no node is far.
    if (count := len(problem.samples)) > 4 * _SOME:
        sites = Sites(problem.where, problem.samples[:: count // _SOME], problem.sites.box)
        some = flattening.charted(job, dataclasses.replace(problem, sites=sites), plain)
        if Census(job, some, count).nearest.max() <= trusted:
            return own._replace(memory=own.memory + problem.rows)
    flat = flattening.charted(job, problem, plain)
    return repair.added_to(own, job, flat, None if within is None else lifted(within, flat.dim), trusted)


def prepare(job: Job, problem: Problem) -> None:
    _design(job, problem)[0].prepare()


def run(job: Job, problem: Problem, sink: Sink, wanted: Array | None = None) -> None:
    convolution, found, weight = _design(job, problem)
    lattice, errors = found.applied(job, convolution.scatter(0.3))
    job.advance(0.2)
    # The least mass at each place along the last axis, which is the latitude.
    places = (problem.where.axes[1] - found.lattice.origin[1]) / found.lattice.step[1]
    errors = errors[job.backend.upload(places.astype(np.int64))]
    least = job.backend.xp.maximum(errors / (_SHARE * problem.tol), math.exp(-(SERVED**2) / 2))
    least, sides = (least * weight).astype(job.dtype), convolution.task_sides()
    reader = convolution.reader(lattice if weight == 1 else lattice * weight)
    screen = repair.Screen(job, problem, sink, wanted)

    def task(tile: Tile) -> None:
        for part, sums in reader(tile, screen.skips):
            screen(part, None if sums is None else Partial(sums), least[part[1]])
            job.advance(0.4 * size_of(part) / problem.rows)

    job.map(task, [tile for tile in tiles_of(problem.where.shape, sides) if not screen.skips(tile)])
    screen.repair(0.1)
