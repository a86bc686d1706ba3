"""Which rows have a sample within some distance."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from gpukern.backends.protocol import Array, Partial
from gpukern.engine.columns import Columns
from gpukern.engine.job import Job
from gpukern.engine.reduction import Problem
from gpukern.grid import direct
from gpukern.grid.direct import Where
from gpukern.grid.grid import Grid
from gpukern.kernels.internal import Nearest

#: A row exactly at the distance is within it, although rounding may put it a little past.
_WITHIN = 1 + 1e-12


def covered(job: Job, where: Where, samples: Array, distance: np.ndarray) -> np.ndarray:
    """A host mask of the rows with a sample inside the ellipsoid whose half-axes are ``distance``."""
    job = dataclasses.replace(job, dtype=np.dtype(np.float64), share=0.0)
    problem = Problem(Nearest(bandwidth=distance), samples, Columns(len(samples), mass=True), tol=0.5)
    rows = direct.rows_of(where)
    mask = np.empty(len(rows), bool)

    def sink(index: Any, partial: Partial) -> None:
        mask[index] = job.backend.to_host(partial.shift) <= _WITHIN

    direct.reduction(job, problem, where, shifted=True, split=True).run(rows, sink)
    return mask.reshape(where.shape) if isinstance(where, Grid) else mask
