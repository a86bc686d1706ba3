"""The mean of each row's nearest samples, weighted by inverse distance."""

from __future__ import annotations

import math

import numpy as np

from gpukern.backends.neighbours import Found
from gpukern.backends.protocol import Array
from gpukern.engine.problem import Sites
from gpukern.engine.rows import Where, beside, shape_of
from gpukern.operations.arguments import Call
from gpukern.operations.nearest import exact_scale, job_for_neighbours, search

#: A squared distance counts as this at least, so a sample at the row itself leaves no other a say.
_LEAST_SQUARE = 1e-300


def neighbour_means(
    call: Call,
    where: Where,
    samples: Array,
    values: Array,
    weights: Array | None,
    count: int,
    power: float,
    radius: float,
) -> Array:
    """(*rows, C), from the ``count`` nearest samples within ``radius``. A row that has none is NaN."""
    samples = call.samples(samples)
    where, count, scale = call.where(where, samples), min(count, len(samples)), exact_scale(call)
    rows, width = math.prod(shape_of(where)), values.shape[1]
    call.require_room((*shape_of(where), width))
    job = job_for_neighbours(call, rows, len(samples), samples.shape[1], count)
    backend, xp, out = job.backend, job.backend.xp, call.allocate((rows, width))
    values, weights = backend.upload(values), None if weights is None else backend.upload(weights)

    def sink(index: slice | Array, found: Found) -> None:
        squared = xp.maximum(found.squared, _LEAST_SQUARE)
        shares = xp.where(squared <= (radius * scale) ** 2, (squared[:, :1] / squared) ** (power / 2), 0.0)
        if weights is not None:
            shares *= weights[found.index]
        shares /= shares.sum(axis=1)[:, None]
        means = xp.stack([(shares * values[:, c][found.index]).sum(axis=1) for c in range(width)], axis=1)
        out[beside(backend, index, out)] = beside(backend, means.astype(out.dtype), out)

    if rows:
        with np.errstate(invalid="ignore"):
            search(job, Sites(where, samples, call.known_ranges(samples)), call.geometry, scale, count, sink)
    return call.give(out.reshape(*shape_of(where), width))
