"""A map's contours as lines in a GeoPackage or GeoJSON file."""

from __future__ import annotations

import io
import os
import warnings
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gpukern.extras import require
from gpukern.geometry.crs import crs_label, horizontal
from gpukern.io.atomic import atomic_path
from gpukern.io.cf import MapFrame
from gpukern.io.levels import contour_levels, value_range
from gpukern.io.names import distinct
from gpukern.io.write.geopackages import write_layer
from gpukern.messages import warn
from gpukern.sizes import format_bytes, free_host_memory

_DRIVERS = {".gpkg": "GPKG", ".geojson": "GeoJSON"}
CONTOUR_SUFFIXES = tuple(_DRIVERS)
_BYTES_A_NODE = 30  # contourpy's float64 x, y and z, its mask and its cache


def write_contours(
    path: str | os.PathLike[str],
    frame: MapFrame,
    stack: np.ndarray,
    targets: list[str],
    tags: Mapping[str, str],
    contours: Any,
    levels: Any,
    log: bool,
    layer: str,
) -> None:
    """A feature for each line, with its level, its target, and where it lies along any further axes."""
    _, shapely, pyogrio = (require(name, "Writing contours") for name in ("contourpy", "shapely", "pyogrio"))
    driver = _DRIVERS[Path(path).suffix.lower()]
    if frame.crs is not None:  # lines have no heights
        frame = replace(frame, crs=horizontal(frame.crs))
    _check(frame, driver)
    *others, north, east = frame.raster_order
    lines: list[np.ndarray] = []
    rows: list[tuple[Any, ...]] = []
    for column in range(len(targets)):
        maps = stack[..., column].transpose(frame.raster_order)
        heights = contour_levels(*value_range(maps), True if contours is None else contours, levels, log)
        for index in np.ndindex(maps.shape[:-2]):
            for level, found in _traced(frame.axes[east], frame.axes[north], maps[index], heights):
                lines += found
                rows += [(level, column, *index)] * len(found)
    level, target, *places = np.reshape(rows, (len(rows), 2 + len(others))).T
    columns = [level, np.array(targets, object)[target.astype(int)]]
    columns += [_cells(frame.coordinates(a))[at.astype(int)] for a, at in zip(others, places, strict=True)]
    # A GeoPackage has the first two columns of its own, and its names ignore case.
    names = distinct(["fid", "geom", "level", "target", *(frame.names[axis].lower() for axis in others)])[2:]
    owners = np.repeat(np.arange(len(lines)), list(map(len, lines)))
    shapes = shapely.linestrings(np.concatenate(lines), indices=owners) if lines else np.empty(0, object)
    encoded = shapely.to_wkb(shapes)

    def write(where: Path | io.BytesIO) -> None:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "'crs' was not provided")
            pyogrio.raw.write(
                where,
                encoded,
                columns,
                names,
                layer=layer,
                driver=driver,
                geometry_type="LineString",
                crs=frame.crs,
                layer_metadata=dict(tags) if driver == "GPKG" else None,
            )

    if driver == "GPKG":
        write_layer(path, layer, write, encoded)
        return
    write(made := io.BytesIO())  # GDAL does not report every write that fails
    with atomic_path(path) as temporary:
        temporary.write_bytes(made.getbuffer())


def _check(frame: MapFrame, driver: str) -> None:
    if not frame.is_map or min(len(frame.axes[axis]) for axis in frame.plane) < 2:
        raise ValueError("contours need a map: two inputs that hold x and y, each with two nodes or more")
    x, y = (frame.axes[axis] for axis in frame.plane)
    if (needed := _BYTES_A_NODE * len(x) * len(y)) > free_host_memory():
        raise MemoryError(f"contours of {len(x):,} x {len(y):,} nodes need {format_bytes(needed)}")
    if driver != "GeoJSON":
        return
    if frame.crs is not None and crs_label(frame.crs) != frame.crs:
        raise ValueError(f"GeoJSON cannot hold {crs_label(frame.crs)}, which has no code; write a .gpkg")
    if frame.crs is None and frame.attributes(frame.plane[0]).get("standard_name") != "longitude":
        warn("a GIS takes GeoJSON that names no CRS for longitudes and latitudes: give the map's `crs`")


def _traced(
    x: np.ndarray, y: np.ndarray, image: np.ndarray, levels: np.ndarray
) -> list[tuple[float, list[Any]]]:
    """Each level's lines. They end at blank nodes."""
    tracer = require("contourpy", "Writing contours").contour_generator(x, y, image, line_type="Separate")
    return [(level, [line for line in tracer.lines(level) if (line != line[0]).any()]) for level in levels]


def _cells(labels: np.ndarray) -> np.ndarray:
    """In a type that GDAL writes."""
    return labels.astype({"M": "M8[ms]", "U": "O"}.get(labels.dtype.kind, "f8"))
