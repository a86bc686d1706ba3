"""Each point's nearest samples."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gpukern.backends.neighbours import Found
from gpukern.engine.embedding import Embedding
from gpukern.engine.flat import Images, for_search
from gpukern.engine.job import Job
from gpukern.engine.matrix import Matrix
from gpukern.engine.problem import Sites
from gpukern.engine.rows import beside, rows_of, shape_of
from gpukern.geometry.spaces import Geometry, Periodic, measured_in
from gpukern.kernels.internal import SquaredDistance
from gpukern.methods.neighbours import Ruler, each_nearest
from gpukern.operations.arguments import Call, required, whole_number, work_of
from gpukern.sizes import pieces

#: One neighbour takes NumPy as long as this many Gaussian pairs, beyond which no more samples count.
_NEIGHBOUR_WORK = 2000
#: Each periodic axis doubles the samples' images. With more than these, every distance is computed instead.
_MOST_IMAGED_AXES = 4


def search(
    job: Job,
    sites: Sites,
    geometry: Geometry | None,
    scale: float,
    count: int,
    sink: Callable[[Any, Found], None],
) -> None:
    backend, xp, dim = job.backend, job.backend.xp, sites.samples.shape[1]
    if isinstance(geometry, Periodic) and len(geometry.periods(dim)) > _MOST_IMAGED_AXES:
        _by_every_distance(job, sites, geometry, count, sink)
        return
    own = for_search(backend, sites, geometry, np.full(dim, np.inf))
    ruler = Ruler(np.zeros(own.samples.shape[1]), np.full(own.samples.shape[1], scale))
    if not isinstance(own, Images):
        each_nearest(job, own, ruler, count, sink)
        return
    origins = backend.upload(own.origins)
    copies = int(xp.bincount(origins).max())

    def first_images(index: Any, found: Found) -> None:
        samples = origins[found.index]
        order = xp.argsort(samples, axis=1, kind="stable")
        in_order, again = xp.take_along_axis(samples, order, 1), xp.zeros(samples.shape, bool)
        again[:, 1:] = in_order[:, 1:] == in_order[:, :-1]
        firsts = xp.sort(xp.where(again, samples.shape[1], order), axis=1)[:, :count]
        sink(
            index, Found(xp.take_along_axis(found.squared, firsts, 1), xp.take_along_axis(samples, firsts, 1))
        )

    each_nearest(job, own, ruler, min((count - 1) * copies + 1, len(origins)), first_images)


def _by_every_distance(
    job: Job, sites: Sites, geometry: Geometry, count: int, sink: Callable[[Any, Found], None]
) -> None:
    xp, rows, (total, dim) = job.backend.xp, rows_of(sites.where), sites.samples.shape
    embedding = Embedding(job.backend, measured_in(geometry, SquaredDistance(), dim), job.dtype, sites.box[0])
    matrix = Matrix(job.part(0), embedding, rows, sites.samples)
    for part in pieces(len(rows), max(job.scratch(16, 8) // (8 * total), 1)):
        squared = xp.empty((part.stop - part.start, total))
        matrix.fill(squared, rows=part)
        firsts = xp.argsort(squared, axis=1, kind="stable")[:, :count]
        sink(part, Found(xp.take_along_axis(squared, firsts, 1), firsts))
        job.advance(len(squared) / len(rows))


def job_for_neighbours(call: Call, rows: int, total: int, dim: int, count: int) -> Job:
    met = min(total, _NEIGHBOUR_WORK * count << max(dim - 2, 0))
    return call.start(None, dim, work_of(rows, met, dim), needs_float64=True)


def exact_scale(call: Call) -> float:
    """Tiny coordinates are multiplied by a power of two, which is exact, so that their squares do not
    vanish."""
    return 2.0 ** -max(min(math.frexp(call.extent)[1], 0), -1000) if call.geometry is None else 1.0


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
    job, scale = job_for_neighbours(call, rows, total, dim, count), exact_scale(call)
    distances = call.allocate((rows, count))
    indices = (job.backend.xp if call.on_device else np).empty((rows, count), np.int64)

    def sink(index: Any, found: Found) -> None:
        index, lengths = beside(job.backend, index, indices), job.backend.xp.sqrt(found.squared) / scale
        distances[index] = beside(job.backend, lengths.astype(distances.dtype, copy=False), distances)
        indices[index] = beside(job.backend, found.index, indices)

    sites = Sites(where, samples, call.known_ranges(samples))
    if rows:
        search(job, sites, call.geometry, scale, count, sink)
    return call.give(distances.reshape(shape)), call.give(indices.reshape(shape))
