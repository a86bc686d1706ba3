"""The cells of a grid over a box: as they are stated, or as fine as a map needs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpukern.geometry.grid import Grid
from gpukern.messages import warn

#: At this many cells a bandwidth, looking up the nearest node adds under 1 % to the kernel's variance.
CELLS_PER_BANDWIDTH = 4
#: By number of varying axes: the least nodes an axis, so that a wide kernel still draws a smooth map,
_LEAST_NODES = {1: 512, 2: 256, 3: 32}
#: and the most nodes in all that are chosen unasked. Beyond three axes, each node costs a direct sum.
_MOST_NODES, _MOST_DIRECT_NODES = 1 << 24, 1 << 16


def stated_grid(box: np.ndarray, shape: Any, resolution: Any, normalize: bool, registration: str) -> Grid:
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
