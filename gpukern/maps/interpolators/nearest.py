"""Each node takes the value of its nearest sample, so the map is the samples' Voronoi cells."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpukern.engine.rows import Where, shape_of
from gpukern.io.layers import VALUES
from gpukern.io.samples import Samples
from gpukern.maps.interpolators.base import Interpolator
from gpukern.maps.survey import Survey
from gpukern.operations.arguments import Call, ShowProgress
from gpukern.operations.nearest import job_for_neighbours
from gpukern.operations.neighbour_means import neighbour_means
from gpukern.operations.plan import PlanSummary
from gpukern.scale.recipe import in_unit_box
from gpukern.scale.surface import Block, Surface

#: What a tree search takes for one neighbour of one node on one thread, as measured among 100,000 samples.
_NODE_SECONDS = 1e-7
#: A sample's place in the tree.
_SAMPLE_BYTES = 64


@dataclass(frozen=True)
class NearestSample(Interpolator):
    def surface(self, survey: Survey) -> Surface:
        return neighbour_surface(survey)


def neighbour_surface(
    survey: Survey, count: int = 1, power: float = 1.0, radius: float = math.inf
) -> Surface:
    """The mean of the ``count`` nearest samples within ``radius``, weighted by 1 / distance ** ``power``."""
    box = None if survey.unit_sides is None else np.array([survey.box[:, 0], survey.unit_sides])
    return survey.surface(
        lambda targets: _NeighbourSurface(
            survey.samples.of_targets(targets).counted(), box, survey.settings, count, power, radius
        )
    )


@dataclass
class _NeighbourSurface(Surface):
    samples: Samples
    #: Under ``normalize``, distances are measured in this.
    unit_box: np.ndarray | None
    settings: Any
    count: int
    power: float
    radius: float

    def __call__(self, where: Where, progress: ShowProgress = False) -> Block:
        plan, points, columns = (
            self.describe(where),
            self.samples.points,
            (self.samples.values, self.samples.weights),
        )
        if self.unit_box is not None:
            where, points = in_unit_box(self.unit_box, where), in_unit_box(self.unit_box, points)
        with Call((where, points), **self.settings, progress=progress) as call:
            values = neighbour_means(call, where, points, *columns, self.count, self.power, self.radius)
        return Block({VALUES: values}, backend=plan.backend, method=plan.method, plan=plan)

    def describe(self, where: Where) -> PlanSummary:
        shape, (total, columns) = shape_of(where), self.samples.values.shape
        rows, count = math.prod(shape), min(self.count, total)
        with Call((self.samples.points,), **self.settings) as call:
            job = job_for_neighbours(call, rows, total, self.samples.dim, count)
        how = "tree search", job.backend.name, job.dtype.name, job.threads
        sizes = total * _SAMPLE_BYTES, rows * columns * call.result_type.itemsize
        return PlanSummary(*how, shape, 1, *sizes, rows * count * _NODE_SECONDS / job.threads)
