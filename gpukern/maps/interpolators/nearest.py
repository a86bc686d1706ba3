"""Each node takes the value of its nearest sample, so the map is the samples' Voronoi cells."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpukern.engine.rows import Where, shape_of
from gpukern.functions import nearest
from gpukern.io.layers import VALUES
from gpukern.io.samples import Samples
from gpukern.maps.interpolators.base import Interpolator
from gpukern.maps.survey import Survey
from gpukern.operations.arguments import FLOAT64, Call, ShowProgress, work_of
from gpukern.operations.plan import PlanSummary
from gpukern.scale.recipe import in_unit_box
from gpukern.scale.surface import Block, Surface

#: What a tree search takes for one node on one thread, as measured among 100,000 samples.
_NODE_SECONDS = 1e-7
#: A node's distance and index, and a sample's place in the tree.
_NODE_BYTES, _SAMPLE_BYTES = 16, 64


@dataclass(frozen=True)
class NearestSample(Interpolator):
    def planes(self, survey: Survey) -> int:
        return survey.legend.columns + _NODE_BYTES // survey.settings["dtype"].itemsize

    def surface(self, survey: Survey) -> Surface:
        box = None if survey.unit_sides is None else np.array([survey.box[:, 0], survey.unit_sides])
        return survey.surface(
            lambda targets: _NearestSurface(
                survey.samples.of_targets(targets).counted(), box, survey.settings
            )
        )


@dataclass
class _NearestSurface(Surface):
    samples: Samples
    #: Under ``normalize``, distances are measured in this.
    unit_box: np.ndarray | None
    settings: Any

    def __call__(self, where: Where, progress: ShowProgress = False) -> Block:
        places = where, self.samples.points
        if self.unit_box is not None:
            places = in_unit_box(self.unit_box, where), in_unit_box(self.unit_box, self.samples.points)
        # In float32, two samples that are nearly as far as each other could swap.
        index = nearest(*places, **self.settings | {"dtype": FLOAT64, "progress": progress})[1][..., 0]
        plan, values = self.describe(where), self.samples.values.astype(self.settings["dtype"], copy=False)
        return Block({VALUES: values[index]}, backend=plan.backend, method=plan.method, plan=plan)

    def describe(self, where: Where) -> PlanSummary:
        shape, (count, columns) = shape_of(where), self.samples.values.shape
        rows, dim = math.prod(shape), self.samples.dim
        with Call((self.samples.points,), **self.settings) as call:
            job = call.start(None, dim, work_of(rows, count, dim), needs_float64=True)
        how = "tree search", job.backend.name, job.dtype.name, job.threads
        sizes = rows * _NODE_BYTES + count * _SAMPLE_BYTES, rows * columns * call.result_type.itemsize
        return PlanSummary(*how, shape, 1, *sizes, rows * _NODE_SECONDS / job.threads)
