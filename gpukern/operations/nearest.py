"""Each point's nearest samples."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from gpukern.backends.neighbours import Found
from gpukern.engine.problem import Sites
from gpukern.engine.rows import beside, shape_of
from gpukern.methods.neighbours import Ruler, each_nearest
from gpukern.operations.arguments import Call, required, whole_number, work_of

#: One neighbour takes NumPy as long as this many Gaussian pairs, beyond which no more samples count.
_NEIGHBOUR_WORK = 2000


def neighbours_of(call: Call, points: Any, samples: Any, k: Any) -> tuple[Any, Any]:
    """`gpukern.nearest`: the distances and the indices, each shaped like the rows and then (k,)."""
    samples = call.samples(samples)
    where, (total, dim) = call.where(required("points", points), samples), samples.shape
    if (count := whole_number("k", k, 1)) > total:
        raise ValueError(
            f"k is {count:,}, but there {f'are only {total:,} samples' if total > 1 else 'is 1 sample'}"
        )
    shape, rows = (*shape_of(where), count), math.prod(shape_of(where))
    call.require_room(
        (*shape, 1 + 8 // call.result_type.itemsize), "ask for fewer points at a time, or a smaller k"
    )
    met = min(total, _NEIGHBOUR_WORK * count << max(dim - 2, 0))
    job = call.start(None, dim, work_of(rows, met, dim), needs_float64=True)
    distances = call.allocate((rows, count))
    indices = (job.backend.xp if call.on_device else np).empty((rows, count), np.int64)
    # Tiny coordinates are multiplied by a power of two, which is exact, so that their squares do not vanish.
    scale = 2.0 ** -max(min(math.frexp(call.extent)[1], 0), -1000)

    def sink(index: Any, found: Found) -> None:
        index, lengths = beside(job.backend, index, indices), job.backend.xp.sqrt(found.squared) / scale
        distances[index] = beside(job.backend, lengths.astype(distances.dtype, copy=False), distances)
        indices[index] = beside(job.backend, found.index, indices)

    sites = Sites(where, samples, call.known_ranges(samples))
    each_nearest(job, sites, Ruler(np.zeros(dim), np.full(dim, scale)), count, sink)
    return call.give(distances.reshape(shape)), call.give(indices.reshape(shape))
