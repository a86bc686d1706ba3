"""What a grid's axes mean, and how the CF conventions say so in NetCDF, Zarr and xarray."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from gpukern.geometry.crs import check_coordinates, is_geographic, unit_of
from gpukern.geometry.grid import Grid
from gpukern.io.compass import is_latitude, is_longitude, map_axes
from gpukern.io.layers import Layer
from gpukern.kernels.units import SECONDS, Unit, dates_of, in_ticks

#: The name that GDAL's Python users expect of the variable that holds the CRS.
MAPPING = "spatial_ref"
_EAST = {"standard_name": "longitude", "units": "degrees_east"}
_NORTH = {"standard_name": "latitude", "units": "degrees_north"}
_TIME = {"standard_name": "time", "axis": "T"}
_TIME_ENCODING = {"units": "seconds since 1970-01-01", "calendar": "proleptic_gregorian"}
_LENGTHS = {1.0: "m", 1000.0: "km", 0.3048: "ft", round(1200 / 3937, 9): "US_survey_foot"}
_DURATIONS = {86400.0: "days", 3600.0: "hours", 60.0: "minutes", 1.0: "seconds", 1e-3: "milliseconds"}
_POSITIVE = {"depth": "down", "height": "up", "altitude": "up", "elevation": "up", "z": "up"}


@dataclass(frozen=True)
class MapFrame:
    """A grid's axes with their names and units, and the CRS of the two that make its map.

    Times are in seconds here, whatever the grid counts them in.
    """

    axes: Sequence[np.ndarray]
    names: Sequence[str]
    units: Sequence[Unit | None]
    crs: str | None = None
    #: For a grid of pixels, each axis's outer edges and pixel size. From the nodes they would be rounded.
    pixels: Sequence[tuple[float, float, float]] | None = None
    #: Whether the last axis is not the grid's, but holds a label for each of many fields.
    layered: bool = False

    @classmethod
    def of(cls, grid: Grid | Sequence[np.ndarray], names: Sequence[str], crs: str | None = None) -> MapFrame:
        if not isinstance(grid, Grid):
            return cls(grid, names, [None] * len(grid), crs)
        axes, units = list(grid.axes), list(grid.units or [None] * grid.ndim)
        cells = [(*edges, size) for edges, size in zip(grid.extent, grid.resolution, strict=True)]
        for a, unit in enumerate(units):
            if unit is not None and grid.times[a]:
                axes[a], (low, high) = (in_ticks(dates_of(x, unit), SECONDS) for x in (axes[a], cells[a][:2]))
                units[a], cells[a] = SECONDS, (low, high, (high - low) / len(axes[a]))
        return cls(axes, names, units, crs, cells if grid.registration == "pixel" else None)

    def with_layers(self, name: str, labels: Any) -> MapFrame:
        """With one more axis, whose `labels` are dates, numbers or text."""
        labels = np.asarray(labels)
        dated = labels.dtype.kind == "M"
        axis = (
            in_ticks(labels, SECONDS) if dated else labels.astype(str if labels.dtype.kind in "OU" else float)
        )
        more = {"axes": axis, "names": name, "units": SECONDS if dated else None}
        grown: dict[str, Any] = {key: [*getattr(self, key), last] for key, last in more.items()}
        return replace(self, layered=True, **grown)

    def __post_init__(self) -> None:
        if self.crs is None:
            return
        if not self.is_map:
            raise ValueError("`crs` applies only to a grid with two inputs that hold x and y")
        x, y = (self.axes[axis] for axis in self.plane)
        step = max(float(np.ptp(axis[:2])) for axis in (x, y))
        named = " and ".join(repr(self.names[axis]) for axis in self.plane)
        check_coordinates(self.crs, x, y, f"the grid's axes {named}", slack=step)

    @property
    def times(self) -> list[bool]:
        return [unit is not None and unit.kind == "date" for unit in self.units]

    @property
    def dim(self) -> int:
        """How many of the axes are the grid's."""
        return len(self.axes) - self.layered

    @property
    def is_map(self) -> bool:
        return sum(not time for time in self.times[: self.dim]) > 1

    @cached_property
    def plane(self) -> tuple[int, int]:
        """The axis that runs across a raster, and the one that runs up it."""
        return map_axes(self.names[: self.dim], self.times)

    @property
    def raster_order(self) -> list[int]:
        """The axes as (layer, time, any others, y, x). GDAL and GMT take the last for x, by any name."""
        last = [0] if self.dim == 1 else self.plane[::-1]
        others = [axis for axis in range(len(self.axes)) if axis not in last]
        return [*sorted(others, key=lambda axis: (axis < self.dim, not self.times[axis])), *last]

    def stacked(self, values: np.ndarray) -> np.ndarray:
        """A table in memory, with these axes and a last one for the targets."""
        shape = tuple(map(len, self.axes))
        if self.layered:
            return np.asarray(values).reshape(*shape[:-1], -1, shape[-1]).swapaxes(-1, -2)
        return np.asarray(values).reshape(*shape, -1)

    def cells(self, axis: int) -> tuple[float, float, float]:
        """The outer edges of the pixels that are centred on an axis's nodes, and their size."""
        if self.pixels is not None:
            return self.pixels[axis]
        nodes = self.axes[axis]
        if len(nodes) < 2:
            raise ValueError("a raster needs two nodes an axis to have a pixel size; write NetCDF (.nc)")
        size = (nodes[-1] - nodes[0]) / (len(nodes) - 1)
        return nodes[0] - size / 2, nodes[-1] + size / 2, size

    def coordinates(self, axis: int) -> np.ndarray:
        """An axis's nodes as people read them: times are dates."""
        return dates_of(self.axes[axis]) if self.times[axis] else self.axes[axis]

    def stored_attributes(self, axis: int) -> dict[str, Any]:
        """For a file, which holds times as the seconds that they are."""
        return self.attributes(axis) | (_TIME_ENCODING if self.times[axis] else {})

    def attributes(self, axis: int) -> dict[str, Any]:
        if self.times[axis]:
            return dict(_TIME)
        if axis >= self.dim:
            return {}
        return _stated(self.units[axis]) | self._by_name(axis)

    def _by_name(self, axis: int) -> dict[str, Any]:
        name, reach = self.names[axis], np.abs(self.axes[axis]).max()
        letter = dict(zip(self.plane, "XY", strict=True)).get(axis) if self.is_map else None
        if letter and self.crs:
            unit = unit_of(self.crs)
            if is_geographic(self.crs) and math.isclose(unit, math.radians(1)):
                return (_EAST if letter == "X" else _NORTH) | {"axis": letter}
            if not is_geographic(self.crs):
                units = _LENGTHS.get(round(unit, 9), f"{unit!r} m")
                # GDAL takes a marked X for a longitude, and may move it by 360, unless it is in "m".
                return _planar(letter, name) | {"units": units} | ({"axis": letter} if units == "m" else {})
        elif is_latitude(name) and reach <= 90:
            return _NORTH | ({"axis": "Y"} if letter == "Y" else {})
        elif is_longitude(name) and reach <= 540:  # a grid across the seam runs past 360
            return _EAST | ({"axis": "X"} if letter == "X" else {})
        if letter:
            return _planar(letter, name)
        positive = _POSITIVE.get(re.split(r"[\W_]", name.lower())[0])
        return {"axis": "Z", "positive": positive} if positive and self.dim > 2 else {}


def dimension_coordinate(layer: Layer) -> tuple[np.ndarray, dict[str, str]]:
    """The numbers along a counted layer's own dimension, which are its indices, and their attributes."""
    return np.arange(layer.count or 0, dtype=np.int32), {"standard_name": str(layer.dimension)}


def filled(values: np.ndarray, nodata: float | None) -> np.ndarray:
    return values if nodata is None else np.where(np.isnan(values), values.dtype.type(nodata), values)


def _stated(unit: Unit | None) -> dict[str, str]:
    if unit is None:
        return {}
    return {"units": _DURATIONS.get(unit.size, f"{unit.size!r} s") if str(unit) == "durations" else unit.name}


def global_attributes(tags: Mapping[str, Any] | None) -> dict[str, Any]:
    """How a map was made, with what CF calls its source."""
    return {"source": f"gpukern {tags.get('gpukern_version', '')}".strip(), **tags} if tags else {}


def _planar(letter: str, name: str) -> dict[str, str]:
    """Without this, GDAL does not place a raster whose axes are not degrees."""
    return {"standard_name": f"projection_{letter.lower()}_coordinate", "long_name": name}
