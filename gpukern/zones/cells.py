"""The cells that a map's nodes stand for, and how large each is."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from gpukern.geometry.grid import Grid
from gpukern.io.ground import Ellipsoid, Ground
from gpukern.io.maps import Map

_MEASURES = {1: "length", 2: "area"}


@dataclass(frozen=True, eq=False)
class MapCells:
    ground: Ground | None
    #: The axes of x and y, if there is a ``ground``, and the lines between the cells along each.
    plane: tuple[int, ...]
    lines: tuple[np.ndarray, ...]
    #: On a map, the first axis of dates. Each of its nodes is summarized apart.
    time: int | None
    #: By axis, the size of each cell along every axis but ``time``. Their product is a cell's size.
    sizes: dict[int, np.ndarray]
    #: What that product is, such as "area", and its unit.
    measure: str
    unit: str

    @classmethod
    def of(cls, mapped: Map) -> MapCells:
        grid, legend, ground = mapped.grid, mapped.legend, Ground.of(mapped)
        plane: tuple[int, ...] = () if ground is None else legend.plane
        periods = {} if mapped.geometry is None else mapped.geometry.periods(grid.ndim)
        if isinstance(ground, Ellipsoid):
            periods[plane[0]] = ground.turn
        lines = [_lines(grid, axis, periods.get(axis)) for axis in range(grid.ndim)]
        time = legend.times.index(True) if plane and any(legend.times) else None
        sizes = {axis: np.diff(own) for axis, own in enumerate(lines) if axis != time}
        for axis in plane or [0]:
            if not sizes[axis].any():
                raise ValueError(
                    f"the grid has no extent along {legend.axis_names[axis]!r}, so it has no totals"
                )
        # An axis with one node makes a slice, which has an area and no volume.
        others = [axis for axis, own in sizes.items() if axis not in plane and own.any()]
        sizes |= {axis: np.ones(1) for axis, own in sizes.items() if not own.any()}

        def unit_along(axis: int) -> str:
            unit = legend.units[axis] if legend.units else None
            return legend.axis_names[axis] if unit is None else unit.name

        units = list(map(unit_along, others))
        if ground is not None:
            if isinstance(ground, Ellipsoid):  # the last node may lie beyond a pole
                lines[plane[1]] = np.clip(lines[plane[1]], -ground.turn / 4, ground.turn / 4)
            sizes[plane[1]] = np.diff(ground.area_to(lines[plane[1]]))
            units[:0] = map(unit_along, plane) if ground.unit is None else [f"{ground.unit}²"]
        measure = _MEASURES.get(len(plane) + len(others), "volume")
        return cls(
            ground, plane, tuple(lines[axis] for axis in plane), time, sizes, measure, " × ".join(units)
        )

    @property
    def box(self) -> tuple[float, float, float, float]:
        x, y = self.lines
        return x[0], y[0], x[-1], y[-1]

    @property
    def depth(self) -> float:
        """The size of the whole column under a unit of area."""
        return math.prod(own.sum() for axis, own in self.sizes.items() if axis not in self.plane)

    @property
    def total(self) -> float:
        return math.prod(own.sum() for own in self.sizes.values())


def _lines(grid: Grid, axis: int, period: float | None) -> np.ndarray:
    """Halfway between nodes. So a node on the grid's edge has half a cell, and a pixel is whole."""
    nodes, (low, high), step = grid.axes[axis], grid.extent[axis], grid.resolution[axis]
    if period is not None and math.isclose(len(nodes) * step, period):  # it goes right round, and has no edge
        low, high = nodes[0] - step / 2, nodes[-1] + step / 2
    lines = np.r_[low, (nodes[1:] + nodes[:-1]) / 2, high]
    return lines if period is None else np.minimum(lines, low + period)  # no ground counts twice
