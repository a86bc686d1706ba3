"""A regular grid of nodes."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gpukern.geometry.coordinates import converted, plain_bounds
from gpukern.geometry.templates import RasterCells, read_template
from gpukern.kernels.base import distance_per_axis
from gpukern.kernels.units import Unit, Units, date_text, dates_of, rescaled
from gpukern.sizes import format_bytes, free_host_memory

#: NumPy's limit on dimensions, less two for value columns and gradients.
_MOST_AXES = 62
REGISTRATIONS = ("node", "pixel")


def check_bounds(bounds: Any) -> np.ndarray:
    """``bounds`` as a (d, 2) array."""
    try:
        array = np.atleast_2d(np.array(bounds, dtype=np.float64))
    except (TypeError, ValueError):
        array = np.empty(0)
    if array.ndim != 2 or array.shape[1] != 2 or not len(array):
        raise ValueError(f"bounds must be one (low, high) pair per axis, not {bounds!r}")
    if not all(0 <= high - low < math.inf for low, high in array.tolist()):
        raise ValueError(f"bounds must be finite, with each low no greater than its high, not {bounds!r}")
    if len(array) > _MOST_AXES:
        raise ValueError(f"a grid has at most {_MOST_AXES} axes, not {len(array)}")
    return array


def check_registration(registration: Any) -> None:
    if not isinstance(registration, str) or registration not in REGISTRATIONS:
        raise ValueError(f"registration must be one of {', '.join(REGISTRATIONS)}, not {registration!r}")


def _counts(shape: Any, dim: int) -> list[int]:
    counts = [shape] * dim if np.ndim(shape) == 0 else list(shape)
    if not all(isinstance(count, int | np.integer) and not isinstance(count, bool) for count in counts):
        raise TypeError(f"shape must be a whole number or one per axis, not {shape!r}")
    if len(counts) not in (1, dim):
        raise ValueError(f"shape has {len(counts)} values, {shape!r}, but the bounds have {dim} axes")
    return [int(count) for count in counts] * (dim // len(counts))


def _by_count(low: float, high: float, count: int, pixel: bool) -> tuple[float, float, float, int]:
    """The ends, the step and the number of lines that divide an axis. Pixels lie between the lines."""
    if count < (1 if low == high else 2 - pixel):
        raise ValueError(
            f"shape must be at least {2 - pixel} on an axis from {low:g} to {high:g}, not {count}"
        )
    if low == high:
        return low, high, 0.0, 1
    step = (high - low) / (count + pixel - 1)
    _check_step(low, high, step)
    return low, high, step, count + pixel


def _by_step(low: float, high: float, step: float) -> tuple[float, float, float, int]:
    if low == high:
        return low, high, step, 1
    _check_step(low, high, step)
    cells = (high - low) / step
    # 0.3 / 0.1 is not 3: a span that divides but for rounding must not gain a node.
    if round(cells) and abs(cells - round(cells)) * step <= 4 * math.ulp(
        max(abs(low), abs(high), high - low)
    ):
        return low, high, step, round(cells) + 1
    return low, low + math.ceil(cells) * step, step, math.ceil(cells) + 1


def _centres(low: float, high: float, step: float, lines: int) -> tuple[float, float, float, int]:
    if lines == 1:
        return low, high, step, 1
    return low + step / 2, low + step / 2 if lines == 2 else high - step / 2, step, lines - 1


def _check_step(low: float, high: float, step: float) -> None:
    if step < 2 * math.ulp(max(abs(low), abs(high))):
        raise ValueError(
            f"a resolution of {step:g} from {low!r} to {high!r} is finer than float64 can hold: "
            f"it needs {(high - low) / step:.3g} nodes on that axis"
        )


class Axis(NamedTuple):
    """The first and last node of a whole axis, its step, its number of nodes, and those that a grid has."""

    low: float
    high: float
    step: float
    total: int
    nodes: range

    def node(self, index: int) -> float:
        return self.high if index == self.total - 1 else index * self.step + self.low


class Grid:
    """Evenly spaced nodes over ``bounds``, one ``(low, high)`` pair per axis.

    Give ``shape`` (nodes per axis) or ``resolution`` (their spacing), as a number or one per axis. A
    resolution is kept exactly: where it does not divide the span, the grid reaches past the upper
    bound. An axis whose bounds are equal has one node. Flattened, the last axis runs fastest.

    Both ends of an axis are nodes. With ``registration="pixel"`` they are instead the outer edges of cells,
    as in a raster, and the nodes are the cells' centres.

    An axis whose bounds are dates holds times, and its resolution may be a duration, such as ``"6h"``.
    """

    #: The coordinate reference system of a grid that is `like` a raster, as text.
    crs: str | None = None
    #: What each axis's numbers are counted in. It is empty if all are plain.
    units: Units = ()
    #: The outer edges of pixels. Worked out from the nodes, they could be a rounding off.
    _edges: tuple[tuple[float, float], ...] | None = None

    def __init__(
        self, bounds: Any, *, shape: Any = None, resolution: Any = None, registration: str = "node"
    ) -> None:
        check_registration(registration)
        bounds, self.units = plain_bounds(bounds)
        box, pixel = check_bounds(bounds).tolist(), registration == "pixel"
        if (shape is None) == (resolution is None):
            raise TypeError(
                f"a grid takes exactly one of shape and resolution, not {shape=!r} and {resolution=!r}"
            )
        if shape is not None:
            axes = [
                _by_count(low, high, count, pixel)
                for (low, high), count in zip(box, _counts(shape, len(box)), strict=True)
            ]
        else:
            steps = distance_per_axis("resolution", resolution, len(box), self.units)
            axes = [_by_step(low, high, step) for (low, high), step in zip(box, steps.tolist(), strict=True)]
        if pixel:
            self._edges = tuple(axis[:2] for axis in axes)
            axes = [_centres(*axis) for axis in axes]
        self.definition = tuple(Axis(*axis, range(axis[3])) for axis in axes)

    @classmethod
    def like(cls, path: str | os.PathLike[str]) -> Grid:
        """The cells and the CRS of a raster, such as a GeoTIFF. Its axes are x and then y, both rising."""
        return cls.of_cells(read_template(path))

    @classmethod
    def of_cells(cls, cells: RasterCells) -> Grid:
        grid = cls(cells.edges, resolution=cells.sizes, registration="pixel")
        grid.crs = cells.crs
        return grid

    @classmethod
    def from_definition(
        cls, definition: Iterable[Axis], edges: Any = None, crs: str | None = None, units: Units = ()
    ) -> Grid:
        """A grid with exactly these nodes and pixels' edges, which bounds might round otherwise."""
        grid = cls.__new__(cls)
        grid.definition, grid.crs, grid.units = tuple(definition), crs, tuple(units)
        if edges is not None:
            grid._edges = tuple((float(low), float(high)) for low, high in edges)  # noqa: SLF001
        return grid

    @property
    def registration(self) -> str:
        return "node" if self._edges is None else "pixel"

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(axis.nodes) for axis in self.definition)

    @property
    def ndim(self) -> int:
        return len(self.definition)

    @cached_property
    def size(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def resolution(self) -> tuple[float, ...]:
        """The spacing of nodes along each axis."""
        return tuple(axis.step for axis in self.definition)

    @property
    def bounds(self) -> tuple[tuple[float, float], ...]:
        """The first and last node along each axis."""
        return tuple((axis.node(axis.nodes[0]), axis.node(axis.nodes[-1])) for axis in self.definition)

    @property
    def extent(self) -> tuple[tuple[float, float], ...]:
        """What the grid covers along each axis: its `bounds`, or the outer edges of its pixels."""
        return self._edges or self.bounds

    @cached_property
    def axes(self) -> tuple[np.ndarray, ...]:
        """The nodes' coordinates, one read-only array per axis."""
        axes = []
        for (low, _, step, _, nodes), (_, last) in zip(self.definition, self.bounds, strict=True):
            axis = np.arange(nodes.start, nodes.stop) * step + low
            axis[-1] = last
            axis.flags.writeable = False
            axes.append(axis)
        return tuple(axes)

    @property
    def times(self) -> tuple[bool, ...]:
        """Which axes hold dates."""
        return tuple(unit is not None and unit.kind == "date" for unit in self.units or [None] * self.ndim)

    @property
    def coordinates(self) -> tuple[np.ndarray, ...]:
        """The `axes`, with those of times as ``datetime64`` in UTC."""
        return tuple(dates_of(x, unit) if unit and time else x for x, unit, time in self._by_axis(self.axes))

    def _by_axis(self, items: Iterable[Any]) -> Iterable[tuple[Any, Unit | None, bool]]:
        return zip(items, self.units or [None] * self.ndim, self.times, strict=True)

    def points(self) -> np.ndarray:
        """Every node, (M, d)."""
        needed = 8 * self.size * self.ndim
        if needed > free_host_memory():
            raise MemoryError(f"the {self.size:,} nodes of {self!r} need {format_bytes(needed)} as points")
        return np.stack(np.meshgrid(*self.axes, indexing="ij", copy=False), axis=-1).reshape(-1, self.ndim)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Grid) and (self.definition, self.extent) == (other.definition, other.extent)

    def __hash__(self) -> int:
        return hash(self.definition)

    def __repr__(self) -> str:
        pixel = "" if self._edges is None else ", registration='pixel'"
        ends = [
            tuple(date_text(end, unit) for end in pair) if unit and time else pair
            for pair, unit, time in self._by_axis(self.extent)
        ]
        return f"Grid({ends}, shape={self.shape}{pixel})"


def window(grid: Grid, tile: Sequence[slice]) -> Grid:
    """The nodes at one slice per axis, at exactly the same coordinates, and as nodes alone."""
    axes = zip(grid.definition, tile, strict=True)
    return Grid.from_definition(
        (axis._replace(nodes=axis.nodes[part]) for axis, part in axes), units=grid.units
    )


def counted_in(grid: Grid, units: Units) -> Grid:
    """The same nodes, as numbers in ``units``. Plain numbers are taken to be in them already."""
    pixel, definition = grid.registration == "pixel", list(grid.definition)
    edges = list(grid.extent)
    for a, own in enumerate(grid.units):
        if own is not None:
            axis, unit = definition[a], units[a] if units else None
            ends = np.array([axis.low, axis.high, *edges[a]])
            low, high, *edges[a] = converted("the grid", ends, own, unit).tolist()
            step = axis.step if unit is None else rescaled(axis.step, own.size, unit.size)
            if unit is not None and own.name != unit.name and {own.name[-1], unit.name[-1]} & set("YM"):
                step = (high - low) / (axis.total - 1) if axis.total > 1 else step  # months differ in length
            definition[a] = axis._replace(low=low, high=high, step=step)
    return Grid.from_definition(definition, edges if pixel else None, grid.crs, units)


def as_plain_grid(grid: Grid, units: Units) -> Grid:
    """`counted_in`, for a call whose samples are numbers already."""
    own = counted_in(grid, units)
    own.units = ()
    return own


def rebuilt_grid(
    description: Sequence[Sequence[Any]], edges: Any = None, crs: str | None = None, units: Units = ()
) -> Grid:
    """A whole grid from each axis's first node, last node, step and count, as a file holds them."""
    even = Grid([axis[:2] for axis in description], shape=[axis[3] for axis in description])
    for given, axis in zip(description, even.definition, strict=True):
        if axis.total != given[3] or (axis.total > 1 and not math.isclose(given[2], axis.step, rel_tol=1e-3)):
            raise ValueError(f"{list(given)} is no grid axis: its step does not fit its ends and count")
    steps = zip(description, even.definition, strict=True)
    axes = [axis._replace(step=float(given[2])) for given, axis in steps]
    for axis, (low, high) in () if edges is None else zip(axes, edges, strict=True):
        if not (0 <= axis.low - low <= axis.step and 0 <= high - axis.high <= axis.step):
            raise ValueError(f"{[low, high]} are not the edges of pixels from {axis.low} to {axis.high}")
    return Grid.from_definition(axes, edges, crs, units)
