"""From a grid model's arguments to its grid, and from the unit box to the data's units."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpukern.engine.rows import column_ranges
from gpukern.geometry.grid import Grid, check_bounds
from gpukern.geometry.spaces import Geometry, Sphere
from gpukern.messages import warn

#: At this many cells a bandwidth, looking up the nearest node adds under 1 % to the kernel's variance.
CELLS_PER_BANDWIDTH = 4
#: By number of varying axes: the least nodes an axis, so that a wide kernel still draws a smooth map,
_LEAST_NODES = {1: 512, 2: 256, 3: 32}
#: and the most nodes in all that are chosen unasked. Beyond three axes, each node costs a direct sum.
_MOST_NODES, _MOST_DIRECT_NODES = 1 << 24, 1 << 16
#: Samples whose widest gap is at most this share of a period go all the way round it.
_CLOSED = 0.1
#: A period is cut into this many arcs, each far shorter than that, to find its gaps a batch at a time.
_ARCS = 720


def stated_box(bounds: Any, dim: int, geometry: Geometry | None) -> np.ndarray:
    """``bounds`` as (d, 2). Along a period, a pair may cross the seam, as (170, -170) does."""
    if geometry is not None and np.size(pairs := np.array(bounds, object)) == 2 * dim:
        bounds = geometry.unwrapped(pairs.reshape(dim, 2)).tolist()
    if len(box := check_bounds(bounds)) != dim:
        raise ValueError(f"bounds has {len(box)} (low, high) pairs, {bounds!r}, but X has {dim} columns")
    return box


def outermost(geometry: Geometry, X: np.ndarray) -> np.ndarray:
    """A few of the samples that have the same `own_box` as all of them, alone or with those of others."""
    kept = [X.argmin(axis=0), X.argmax(axis=0)]
    for axis, period in geometry.periods(X.shape[1]).items():
        order = np.argsort(x := X[:, axis] % period)
        ends = np.flatnonzero(np.diff(x[order] // (period / _ARCS)))
        kept += [order[:1], order[ends], order[ends + 1], order[-1:]]
    return X[np.concatenate(kept)]


def own_box(geometry: Geometry, X: np.ndarray) -> np.ndarray:
    """The box round the samples, the short way. If they go round a period, it is all of that one."""
    box, (low, high) = geometry.box(X), column_ranges(X)
    for axis, period in geometry.periods(len(box)).items():
        places = np.unique(X[:, axis] % period)
        gaps = np.diff(places, append=places[0] + period)
        even = len(gaps) > 2 and gaps.max() <= 1.01 * gaps.min()  # as the days of a week are
        if even or gaps.max() <= _CLOSED * period:
            usual = (s for s in (0, -period / 2) if s <= low[axis] and high[axis] <= s + period)
            box[axis] = (start := next(usual, low[axis])), start + period
            if isinstance(geometry, Sphere):  # and so is a pole that they ring
                box[1] = np.where(box[1] * [-1, 1] >= (1 - 2 * _CLOSED) * 90, [-90, 90], box[1])
    return box


def unit_lengths(box: np.ndarray, normalize: bool) -> np.ndarray:
    """The length, in the data's units, of one unit of the arguments."""
    spans = np.ptp(box, axis=1)
    return np.where(spans > 0, spans, 1.0) if normalize else np.ones(len(box))


def stated_grid(
    box: np.ndarray, shape: Any, resolution: Any, normalize: bool, registration: str
) -> Grid | None:
    if shape is None and resolution is None:
        return None
    if resolution is None or not normalize:
        return Grid(box, shape=shape, resolution=resolution, registration=registration)
    sides = [(0, int(high > low)) for low, high in box]
    unit = Grid(sides, shape=shape, resolution=resolution, registration=registration)
    ends = zip(box.tolist(), unit.extent, strict=True)
    reach = [(low, high if far <= 1 else low + far * (high - low)) for (low, high), (_, far) in ends]
    return Grid(reach, shape=unit.shape, registration=registration)


def with_template(grid: Grid | None, template: Grid, axes: Sequence[int]) -> Grid:
    """``grid`` with the template's cells along its ``axes``. If there are no others, it may be None."""
    lines = {} if grid is None else dict(enumerate(zip(grid.definition, grid.extent, strict=True)))
    lines |= dict(zip(axes, zip(template.definition, template.extent, strict=True), strict=True))
    definition, edges = zip(*(lines[axis] for axis in sorted(lines)), strict=True)
    pixel = "pixel" in (template.registration, (grid or template).registration)
    return Grid.from_definition(definition, edges if pixel else None)


def most_nodes(box: np.ndarray) -> int:
    """The most nodes to choose unasked. It refuses a box whose corners alone are more."""
    axes = int(np.count_nonzero(np.ptp(box, axis=1)))
    most = _MOST_NODES if axes in _LEAST_NODES else _MOST_DIRECT_NODES
    if 2**axes > most:
        raise ValueError(
            f"a grid of {axes} inputs has at least {2**axes:,} nodes, too many to choose unasked: "
            "give shape, or use KernelRegressor, which needs no grid"
        )
    return most


def is_large(box: np.ndarray, bandwidths: np.ndarray) -> bool:
    """Whether resolving these bandwidths takes over a quarter of `most_nodes`."""
    return 4 * math.prod((CELLS_PER_BANDWIDTH * np.ptp(box, axis=1) / bandwidths + 1).tolist()) > most_nodes(
        box
    )


def resolving_grid(box: np.ndarray, bandwidths: np.ndarray | None, registration: str) -> Grid:
    """A grid whose cells resolve the kernel, or else the finest of `most_nodes`, with a warning."""
    spans, most = np.ptp(box, axis=1), most_nodes(box)
    across = np.zeros(len(box)) if bandwidths is None else spans / bandwidths
    least = _LEAST_NODES.get(int(np.count_nonzero(spans)), 8)
    cells = np.clip(np.ceil(CELLS_PER_BANDWIDTH * across), least - 1, most) * (spans > 0)
    while math.prod((cells + 1).tolist()) > most:
        # Take from the axis that can best spare it: the one with most cells a bandwidth.
        spare = np.argmax(np.where(cells > 1, cells / np.maximum(across, 1e-9), 0))
        cells[spare] = math.floor(cells[spare] * 0.98)
    grid = Grid(box, shape=[int(count) + 1 for count in cells], registration=registration)
    if (cells < across).any():
        warn(
            f"a grid of {' x '.join(map(str, grid.shape))} nodes, the largest chosen unasked, has cells "
            f"up to {np.max(across / np.maximum(cells, 1)):.3g} bandwidths wide: "
            "give shape or resolution for a finer one",
        )
    return grid


def mean_spacing(box: np.ndarray, count: int) -> np.ndarray:
    """How far apart so many samples would be along each axis, were they spread evenly over the box."""
    spans = np.ptp(box, axis=1)
    return np.where(spans > 0, spans / count ** (1 / max(int(np.count_nonzero(spans)), 1)), 1.0)
