"""What a grid's axes mean, and how the CF conventions say so in NetCDF, Zarr and xarray."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gpukern.geometry.grid import Grid
from gpukern.io.cells import dates_of
from gpukern.io.crs import check_coordinates, is_geographic, unit_of
from gpukern.io.names import is_latitude, is_longitude, map_axes

#: The name that GDAL's Python users expect of the variable that holds the CRS.
MAPPING = "spatial_ref"
_EAST = {"standard_name": "longitude", "units": "degrees_east"}
_NORTH = {"standard_name": "latitude", "units": "degrees_north"}
_TIME = {"standard_name": "time", "axis": "T"}
_TIME_ENCODING = {"units": "seconds since 1970-01-01", "calendar": "proleptic_gregorian"}
_LENGTHS = {1.0: "m", 1000.0: "km", 0.3048: "ft", round(1200 / 3937, 9): "US_survey_foot"}
_POSITIVE = {"depth": "down", "height": "up", "altitude": "up", "elevation": "up", "z": "up"}


@dataclass(frozen=True)
class MapFrame:
    """A grid's axes with their names, which of them are times, and the CRS of the two that make its map."""

    axes: Sequence[np.ndarray]
    names: Sequence[str]
    times: Sequence[bool]
    crs: str | None = None
    #: For a grid of pixels, each axis's outer edges and pixel size. From the nodes they would be rounded.
    pixels: Sequence[tuple[float, float, float]] | None = None

    @classmethod
    def of(cls, grid: Grid | Sequence[np.ndarray], names: Sequence[str], crs: str | None = None) -> MapFrame:
        if not isinstance(grid, Grid):
            return cls(grid, names, [False] * len(grid), crs)
        pixels = None
        if grid.registration == "pixel":
            pixels = [(*edges, size) for edges, size in zip(grid.extent, grid.resolution, strict=True)]
        return cls(grid.axes, names, getattr(grid, "times", [False] * grid.ndim), crs, pixels)

    def __post_init__(self) -> None:
        if self.crs is None:
            return
        if not self.is_map:
            raise ValueError("--crs applies only to a grid with two inputs that hold x and y")
        x, y = (self.axes[axis] for axis in self.plane)
        step = max(float(np.ptp(axis[:2])) for axis in (x, y))
        named = " and ".join(repr(self.names[axis]) for axis in self.plane)
        check_coordinates(self.crs, x, y, f"the grid's axes {named}", slack=step)

    @property
    def is_map(self) -> bool:
        return sum(not time for time in self.times) > 1

    @cached_property
    def plane(self) -> tuple[int, int]:
        """The axis that runs across a raster, and the one that runs up it."""
        return map_axes(self.names, self.times)

    @property
    def raster_order(self) -> list[int]:
        """The axes as (time, any others, y, x). GDAL and GMT take the last for x, whatever it is called."""
        if len(self.axes) == 1:
            return [0]
        others = [axis for axis in range(len(self.axes)) if axis not in self.plane]
        return [*sorted(others, key=lambda axis: not self.times[axis]), *self.plane[::-1]]

    def cells(self, axis: int) -> tuple[float, float, float]:
        """The outer edges of the pixels that are centred on an axis's nodes, and their size."""
        if self.pixels is not None:
            return self.pixels[axis]
        nodes = self.axes[axis]
        if len(nodes) < 2:
            raise ValueError("a GeoTIFF needs two nodes an axis to have a pixel size; write NetCDF (.nc)")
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
        return {"axis": "Z", "positive": positive} if positive and len(self.axes) > 2 else {}


def _planar(letter: str, name: str) -> dict[str, str]:
    """Without this, GDAL does not place a raster whose axes are not degrees."""
    return {"standard_name": f"projection_{letter.lower()}_coordinate", "long_name": name}
