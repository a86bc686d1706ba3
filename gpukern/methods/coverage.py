"""Which rows have a sample within some distance."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from gpukern.backends.neighbours import Found
from gpukern.backends.protocol import Array
from gpukern.engine.flat import for_search, lifted
from gpukern.engine.job import Job
from gpukern.engine.problem import Sites
from gpukern.engine.rows import beside, shape_of
from gpukern.geometry.grid import Grid
from gpukern.geometry.spaces import Geometry, measured_in
from gpukern.kernels.stationary import Gaussian
from gpukern.methods.index import chunk_size
from gpukern.methods.neighbours import Ruler, each_nearest
from gpukern.sizes import pieces

#: A row exactly at the distance is within it, although rounding may put it a little past.
_WITHIN = 1 + 5e-13
#: Cells to the distance, by dimension. Finer cells leave fewer nodes in doubt, but cost more themselves.
_CELLS = {1: 16, 2: 10, 3: 5}
#: So few nodes are searched for in less time than the cells take.
_FEW_NODES = 4096
#: A mask stays on a device if it takes at most one part in this many of the budget, and of what is free.
_MASK_PARTS = 16


def covered(job: Job, sites: Sites, distance: np.ndarray, geometry: Geometry | None) -> Array:
    """A mask of the rows with a sample inside the ellipsoid whose half-axes are ``distance``.

    It is the backend's array, unless it would take too much of a device's budget.
    """
    job = job.part(0.0, dtype=np.dtype(np.float64))
    key = "covered", job.backend.on_host, distance.tobytes()
    measured_in(geometry, Gaussian(bandwidth=distance), len(distance))  # on a sphere, it must be round

    def mask() -> Array:
        own = for_search(job.backend, sites.at(sites.where), geometry, distance)
        return _covered(job, own, lifted(distance, own.samples.shape[1])).reshape(shape_of(sites.where))

    return sites.keep(key, mask)


def _covered(job: Job, sites: Sites, distance: np.ndarray) -> Array:
    backend, where, shape = job.backend, sites.where, shape_of(sites.where)
    stays = not backend.on_host and math.prod(shape) * _MASK_PARTS <= min(job.memory, backend.free_memory())
    mask, doubtful = (backend.xp if stays else np).zeros(shape, bool), None
    if not mask.size:
        return mask
    # Cells take hundreds of small passes, in which time a device has searched for every node.
    has_cells = (
        backend.on_host and isinstance(where, Grid) and where.ndim in _CELLS and where.size > _FEW_NODES
    )
    if has_cells and (sorted_out := _by_cells(job, where, sites.samples, distance)) is not None:
        mask, doubtful, samples = sorted_out
        if not len(samples):
            return mask
        sites = Sites(where, samples)
    flat = mask.reshape(-1)

    def sink(index: Any, found: Found) -> None:
        flat[beside(backend, index, mask)] = beside(backend, found.index[:, 0] >= 0, mask)

    # Axes of shorter distances are stretched to the longest, from the samples' centre, and that rounds.
    radius, unit = math.frexp(float(distance.max()))
    stretched, (low, high) = distance < distance.max(), sites.box
    ruler = Ruler((low + high) / 2 * stretched, np.where(stretched, radius / distance, 2.0**-unit))
    rounding = 4 * float(np.finfo(np.float64).eps * ((high - low) / distance * stretched).max())
    within = radius * (_WITHIN + rounding)
    search = functools.partial(each_nearest, job, sites, ruler, 1, sink, within=within, any_will_do=True)
    if doubtful is None:
        search()
        return mask
    for part in pieces(len(flat), job.memory // 16):  # indices take eight times the mask's memory
        search(chosen=np.flatnonzero(doubtful.reshape(-1)[part]) + part.start)
    return mask


def _reached(cells: np.ndarray, sizes: np.ndarray, pad: int) -> np.ndarray:
    """Cells within distance 1 of a true one, where cells k apart along an axis are (k + pad) sizes apart."""
    squared = np.where(cells, np.float32(0), np.float32(np.inf))
    for axis, size in enumerate(sizes.tolist()):
        source = np.moveaxis(squared, axis, 0)
        nearest = source + np.float32((max(pad, 0) * size) ** 2)
        for k in range(1, min(int(1 / size) - pad + 1, len(source))):
            moved = source + np.float32(((k + pad) * size) ** 2)
            np.minimum(nearest[k:], moved[:-k], out=nearest[k:])
            np.minimum(nearest[:-k], moved[k:], out=nearest[:-k])
        squared = np.moveaxis(nearest, 0, axis)
    return squared <= 1 - pad * 1e-4  # a hair on the side of doubt


def _by_cells(
    job: Job, grid: Grid, samples: np.ndarray, distance: np.ndarray
) -> tuple[np.ndarray, ...] | None:
    """Settle most nodes by which cells hold a sample: (surely covered, in doubt, the samples that decide)."""
    # An axis with a single node has no spacing of its own, so it is given the cells'.
    steps = np.where(np.array(grid.shape) > 1, grid.resolution, distance / _CELLS[grid.ndim])
    least = math.ceil(32 ** (1 / grid.ndim)) * (np.array(grid.shape) > 1)
    sides = np.maximum(np.maximum(np.ceil(distance / steps / _CELLS[grid.ndim]), least), 1)
    sizes = sides * steps / distance
    margins = (1 / sizes).astype(int) + 2  # the outermost cells take in everything beyond, and are cleared
    inner = np.ceil(np.array(grid.shape) / sides).astype(int)
    shape, origin = tuple((inner + 2 * margins).tolist()), np.array(grid.bounds)[:, 0]
    if (sizes.min() > 1 and len(samples) * 8 > grid.size) or 4 * len(samples) + 16 * math.prod(
        shape
    ) + grid.size > job.memory:
        return None
    keys, occupied = (
        np.empty(len(samples), np.intp if math.prod(shape) >> 31 else np.int32),
        np.zeros(math.prod(shape), bool),
    )

    def locate(part: slice) -> None:
        key = 0
        for axis, count in enumerate(shape):
            place = samples[part, axis] - origin[axis]
            place *= 1 / (sides[axis] * steps[axis])
            place += margins[axis]
            key = key * count + place.clip(0, count - 1, out=place).astype(keys.dtype)
        keys[part], occupied[key] = key, True

    job.map(locate, pieces(len(samples), chunk_size(job)))
    cells, own = np.zeros(shape, bool), tuple(slice(m, m + n) for m, n in zip(margins, inner, strict=True))
    cells[(slice(1, -1),) * grid.ndim] = occupied.reshape(shape)[(slice(1, -1),) * grid.ndim]
    sure, doubtful = _reached(cells, sizes, 1), np.zeros(shape, bool)
    doubtful[own] = (_reached(cells, sizes, -1) & ~sure)[own]
    deciding = (_reached(doubtful, sizes, -1) & cells).reshape(-1)

    def per_node(mask: np.ndarray) -> np.ndarray:
        for axis in reversed(range(grid.ndim)):
            mask = mask.take(
                np.arange(grid.shape[axis]) // int(min(sides[axis], grid.shape[axis])), axis=axis
            )
        return mask

    return (*job.map(per_node, [sure[own], doubtful[own]]), samples.compress(deciding.take(keys), axis=0))
