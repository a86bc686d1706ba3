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
#: Each sample is worth so many nodes, which on a plane makes cells an eighth of the mean spacing.
#: However few the samples, they are worth the second number.
_NODES_PER_SAMPLE, _ALWAYS_SUPPORTED = 64, 1 << 18
#: Square cells may be this much wider than an axis needs. It is the widest step between round sizes.
_COARSER_IF_SQUARE = 2.0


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


def touched(template: Grid, box: np.ndarray) -> Grid:
    """The pixels that a box touches, of a template that is continued as far as need be."""
    corner, sides = np.array(template.extent)[:, :1], np.array(template.resolution)[:, None]
    low, high = ((box - corner) / sides).T
    first = np.floor(low + 1e-6)
    counts = np.maximum(np.ceil(high - 1e-6) - first, 1)
    return Grid(corner + sides * np.c_[first, first + counts], shape=counts.astype(int), registration="pixel")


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


def least_nodes(box: np.ndarray) -> int:
    axes = int(np.count_nonzero(np.ptp(box, axis=1)))
    return int(_LEAST_NODES.get(axes, 8) ** axes)


def supported_nodes(box: np.ndarray, count: int) -> int:
    """The most nodes that so many samples are worth."""
    return min(max(_NODES_PER_SAMPLE * count, 4 * least_nodes(box), _ALWAYS_SUPPORTED), most_nodes(box))


def _cell_counts(spans: np.ndarray, wanted: np.ndarray, most: int) -> np.ndarray:
    """The ``wanted`` numbers of cells along each axis, as far as there are at ``most`` so many nodes."""
    least = _LEAST_NODES.get(int(np.count_nonzero(spans)), 8)
    cells = np.clip(np.ceil(wanted), least - 1, most) * (spans > 0)
    while math.prod((cells + 1).tolist()) > most:
        spare = np.argmax(np.where(cells > 1, cells / np.maximum(wanted, 1e-9), 0))  # the axis that can best
        cells[spare] = math.floor(cells[spare] * 0.98)
    return cells


def resolving_grid(box: np.ndarray, sizes: np.ndarray | None, registration: str, most: int) -> Grid:
    """Over just that box, with cells of at most these ``sizes`` as far as it has at ``most`` so many
    nodes."""
    spans = np.ptp(box, axis=1)
    cells = _cell_counts(spans, np.zeros(len(box)) if sizes is None else spans / sizes, most)
    return Grid(box, shape=[int(count) + 1 for count in cells], registration=registration)


def warn_if_coarse(grid: Grid, sizes: np.ndarray | None) -> None:
    """If the cells are wider than the bandwidths that ``sizes`` resolve."""
    if sizes is not None and (widest := np.max(grid.resolution / sizes) / CELLS_PER_BANDWIDTH) > 1:
        warn(
            f"a grid of {' x '.join(map(str, grid.shape))} nodes, the largest chosen unasked, has cells "
            f"up to {widest:.3g} bandwidths wide: give `shape` or `resolution` for a finer one",
        )


def _round_sizes(near: float) -> np.ndarray:
    """Those within ten times of a size, rising."""
    powers = range(math.floor(math.log10(near)) - 1, math.floor(math.log10(near)) + 2)
    return np.array([float(f"{digits}e{power}") for power in powers for digits in (1, 2, 2.5, 5)])


def squared(grid: Grid, plane: list[int], sizes: np.ndarray, most: int, is_fixed: Sequence[bool]) -> Grid:
    """With square cells of a round size on two axes, unless those would be too many or too coarse.

    The ends of those axes move out to multiples of that size, but for one that ``is_fixed``.
    """
    box, cells = np.array(grid.extent), np.array(grid.resolution)[plane]
    spans, layers = np.ptp(box[plane], axis=1), grid.size // math.prod(grid.shape[axis] for axis in plane)
    needed = np.maximum(sizes[plane], cells)  # the grid may have had no room for what was wanted
    candidates = _round_sizes(ideal := min(needed.min(), math.sqrt(cells.prod())))
    affordable = candidates[(spans / candidates[:, None] + 3).prod(axis=1) * layers <= most]
    if not len(affordable):
        return grid
    side = float(affordable[affordable <= ideal * (1 + 1e-9)].max(initial=affordable[0]))
    if side > _COARSER_IF_SQUARE * needed.min():
        return grid
    is_pixel = grid.registration == "pixel"
    shape = list(grid.shape)
    for axis in plane:
        if not is_fixed[axis]:
            steps = math.floor(box[axis, 0] / side + 1e-9), math.ceil(box[axis, 1] / side - 1e-9)
            box[axis] = [float(f"{step * side:.15g}") for step in steps]
        shape[axis] = max(math.ceil(np.ptp(box[axis]) / side - 1e-6), 1) + (not is_pixel)
    axes = Grid(box, shape=shape, registration=grid.registration)
    # Worked out from the ends, the step would be a rounding off the round size.
    definition = [
        own._replace(step=side) if math.isclose(own.step, side, rel_tol=1e-7) else own
        for own in axes.definition
    ]
    return Grid.from_definition(definition, axes.extent if is_pixel else None)


def mean_spacing(box: np.ndarray, count: int) -> np.ndarray:
    """How far apart so many samples would be along each axis, were they spread evenly over the box."""
    spans = np.ptp(box, axis=1)
    return np.where(spans > 0, spans / count ** (1 / max(int(np.count_nonzero(spans)), 1)), 1.0)
