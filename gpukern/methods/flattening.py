"""The fast methods for a kernel with an angle or a geometry, by *flattening* its problem into a plain one."""

from __future__ import annotations

import bisect
import dataclasses
import functools
import math
from typing import Any, NamedTuple

import numpy as np

from gpukern.backends.protocol import Array, Partial
from gpukern.engine.flat import in_one_period, lifted, on_chart, with_images
from gpukern.engine.job import Job
from gpukern.engine.problem import Problem, Sites
from gpukern.engine.result import Sink
from gpukern.engine.rows import PlacedNodes, beside, fetched, shape_of
from gpukern.geometry.charts import Globe, Turn
from gpukern.geometry.grid import Grid
from gpukern.geometry.spaces import Sphere, in_the_plane
from gpukern.kernels.base import Kernel, upright, with_bandwidths
from gpukern.kernels.traits import Traits
from gpukern.methods import direct
from gpukern.methods.census import census
from gpukern.methods.protocol import Estimate, Method

#: Images serve only a kernel that, half a period away, has fallen this far beyond what is negligible.
_LEAST_SPARE_FALL = 4.0
#: The passes over an array that it takes to place one coordinate on a chart.
_PLACING_PASSES = 12


class Plain(NamedTuple):
    """A kernel as an ordinary one: on a ``chart``, or else among images."""

    kernel: Kernel
    dim: int
    chart: Turn | Globe | None


@functools.lru_cache(16)
def plain_form(kernel: Kernel, dim: int) -> Plain | None:
    """None if the kernel is ordinary already, or its parts lie at several angles."""
    traits = kernel.traits(dim)
    if isinstance(traits.geometry, Sphere):
        raised = with_bandwidths(in_the_plane(kernel), dim, lambda widths: lifted(widths, dim + 1))
        return Plain(raised, dim + 1, Globe(traits.geometry.radius))
    if traits.geometry is not None:
        return Plain(in_the_plane(kernel), dim, None)
    return Plain(upright(kernel), dim, Turn(traits.angle)) if traits.angle else None


def plain_of(problem: Problem) -> Plain | None:
    traits = problem.traits
    return plain_form(problem.kernel, problem.dim) if traits.geometry or traits.angle else None


def adapted(method: Method, problem: Problem) -> Method:
    """``method``, as it serves this problem's kernel."""
    return method if plain_of(problem) is None else _Flattened(method)


def charted(job: Job, problem: Problem, plain: Plain) -> Problem:
    assert plain.chart is not None
    return dataclasses.replace(
        problem, kernel=plain.kernel, sites=on_chart(job.backend, problem.sites, plain.chart)
    )


def _fall_within(traits: Traits, distances: dict[int, float]) -> float:
    """The least that the kernel falls, as a logarithm, over the distance given for any one axis."""

    def has_fallen(fall: float) -> bool:
        return all(
            any(
                min(k.reach(fall), k.support) * k.bandwidths(traits.dim)[axis] <= way for k in summand.factors
            )
            for summand in traits.summands or ()
            for axis, way in distances.items()
        )

    falls = 1.05 ** np.arange(200.0)
    count = bisect.bisect_left(falls, True, key=lambda fall: not has_fallen(fall))
    return math.inf if count == len(falls) else float(falls[count - 1]) if count else 0.0


def _upright_traits(plain: Plain) -> Traits:
    """An angle turns only axes that have no period, so it leaves the reach along the others as it is."""
    return upright(plain.kernel).traits(plain.dim)


def _among_images(job: Job, problem: Problem, plain: Plain) -> tuple[Problem, float]:
    """The plain problem, and the logarithm of the least mass at which its sums are those of ``problem``.

    They differ by the images that are left out, and by those that are not a sample's nearest. All of those
    are a margin away or more. A margin is as wide as the rows seem to need, up to half a period.
    """
    backend, geometry, traits = job.backend, problem.traits.geometry, _upright_traits(plain)
    flat = dataclasses.replace(
        problem, kernel=plain.kernel, sites=in_one_period(backend, problem.sites, geometry)
    )
    rule = traits.rule(problem.fall + _LEAST_SPARE_FALL, flat.bandwidths)
    assert rule is not None
    needed = rule.limit(1.5 * float(census(job, flat).nearest.max()) + 3) * (1 + 1e-9)
    # In steps, so that a plan's next columns mostly find the same images.
    reach = 1.25 ** math.ceil(math.log(needed, 1.25)) * flat.bandwidths
    images, labels = with_images(backend, problem.sites, geometry, reach), problem.labels
    if labels is not None:
        labels = labels[0], labels[1][fetched(backend, images.origins)]
    margins = {axis: min(reach[axis], period / 2) for axis, period in geometry.periods(problem.dim).items()}
    height = sum(summand.weight for summand in traits.summands or ()) * problem.columns.lightest
    least = math.log(height * len(margins) * 2) + problem.fall - _fall_within(traits, margins)
    columns = problem.columns.picked(backend, images.origins)
    return dataclasses.replace(flat, sites=images, columns=columns, labels=labels, own_labels=False), least


class _Flattened:
    """A `Method` for the problems that have a `Plain` form."""

    def __init__(self, method: Method) -> None:
        self.method = method

    def obstacle(self, problem: Problem) -> str | None:
        plain: Any = plain_of(problem)
        boxes = problem.sites.row_box, problem.sites.box
        if plain.chart is not None:
            boxes = [plain.chart.placed(np, box, boxes[1].mean(axis=0)) for box in boxes]  # type: ignore[assignment]
        elif problem.labels is not None:
            problem = dataclasses.replace(problem, own_labels=False)
        rows = problem.where if plain.chart is None and isinstance(problem.where, Grid) else boxes[0]
        outline = dataclasses.replace(problem, kernel=plain.kernel, sites=Sites(rows, boxes[1]))
        if reason := adapted(self.method, outline).obstacle(outline):
            return reason
        if plain.chart is None:
            halves = {axis: p / 2 for axis, p in problem.traits.geometry.periods(problem.dim).items()}
            if _fall_within(_upright_traits(plain), halves) < problem.fall + _LEAST_SPARE_FALL:
                return "the kernel reaches too far round the period"
        return None

    def _flat(self, job: Job, problem: Problem) -> tuple[Method, Problem, float]:
        plain: Any = plain_of(problem)
        flat, least = (
            (charted(job, problem, plain), -math.inf) if plain.chart else _among_images(job, problem, plain)
        )
        return adapted(self.method, flat), flat, least

    def estimate(self, job: Job, problem: Problem, within: np.ndarray | None = None) -> Estimate:
        method, flat, least = self._flat(job, problem)
        own = method.estimate(job, flat, None if within is None else lifted(within, flat.dim))
        placed = flat.dim * (len(flat.samples) + flat.rows * (not isinstance(flat.where, Grid)))
        held = len(flat.samples) * (flat.dim + 1 + flat.columns.width) + flat.dim * flat.rows * (
            not isinstance(problem.where, Grid)
        )
        return own._replace(
            seconds=own.seconds + placed * _PLACING_PASSES / job.backend.pace.elements / job.threads,
            memory=own.memory + 8 * held + flat.rows * (least > -math.inf),
        )

    def prepare(self, job: Job, problem: Problem) -> None:
        method, flat, _ = self._flat(job, problem)
        method.prepare(job, flat)

    def run(self, job: Job, problem: Problem, sink: Sink, wanted: Array | None = None) -> None:
        method, flat, least = self._flat(job, problem)
        backend, shape = job.backend, shape_of(flat.where)
        weak = backend.xp.zeros(shape, bool) if least > -math.inf else None

        def given(index: Any, partial: Partial, mask: Array | None = None) -> None:
            index = index[0] if isinstance(index, tuple) and isinstance(flat.where, PlacedNodes) else index
            if weak is not None:
                logs = backend.xp.log(partial.sums[0].astype(np.float64))
                low = ~((logs if partial.shift is None else logs - partial.shift * math.log(2)) >= least)
                rows, own = (
                    weak if isinstance(index, tuple) else weak.reshape(-1),
                    beside(backend, index, weak),
                )
                rows[own] = low if mask is None else backend.xp.where(backend.upload(mask), low, rows[own])
            sink(index, partial, mask)

        method.run(job, flat, given, None if wanted is None else wanted.reshape(shape))
        if weak is not None:
            weak = weak if wanted is None else weak & wanted
            if weak.any():
                direct.run(job.part(0.0), problem, sink, weak)
