"""The places along some lines at which a map's profile is read, and how far along each one is."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from gpukern.geometry import polylines
from gpukern.geometry.crs import is_geographic, project, turned
from gpukern.geometry.spaces import Sphere
from gpukern.io.frames import crs_of, has_shapes
from gpukern.io.maps import Map
from gpukern.io.read.lines import features_of, required_line_layer, vertices_of
from gpukern.io.read.options import ReadOptions
from gpukern.io.read.shapes import ShapeLayer, load_shapely

#: A profile with more rows than this is a mistake of coordinates, which would otherwise fill the memory.
_MOST_ROWS = 20_000_000
#: In radians. Ends that are this close to opposite have no one great circle between them.
_OPPOSITE = np.pi - 1e-6


@dataclass(frozen=True)
class Transects:
    """A row for each place, in order along the lines."""

    #: In the map's CRS, and in the order of its inputs.
    points: np.ndarray
    #: From the start of the feature. The gaps between its parts do not count.
    distances: np.ndarray
    #: Which feature it is on, and which of that feature's parts or rings, both from 0.
    features: np.ndarray
    parts: np.ndarray
    #: A row for each feature.
    attributes: pa.Table


def _features(line: Any) -> tuple[np.ndarray, pa.Table, str | None, str]:
    """The shapes, their attributes, any CRS of their own, and what to call them."""
    if isinstance(line, str | os.PathLike):
        line = required_line_layer(os.fspath(line), ReadOptions())
    if isinstance(line, ShapeLayer):
        return *features_of(line), line.crs, line.label
    if has_shapes(line):
        names = [name for name in getattr(line, "columns", ()) if line[name].dtype.name != "geometry"]
        attributes = pa.table([_as_arrow(line[name]) for name in names], list(map(str, names)))
        return np.array(line.geometry), attributes, crs_of(line), "`line`"
    if not hasattr(line, "wkb") or not load_shapely().is_geometry(line):
        raise TypeError(f"`line` must be a file of lines, a GeoDataFrame or a Shapely line, not {line!r}")
    return np.array([line]), pa.table({}), None, "`line`"


def _as_arrow(column: Any) -> pa.Array:
    try:
        return pa.array(column)
    except (pa.ArrowInvalid, pa.ArrowTypeError):  # words among numbers
        return pa.array(column.astype(str))


def _on_unit_sphere(degrees: np.ndarray) -> np.ndarray:
    lon, lat = np.radians(degrees).T
    return np.column_stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)])


def _angles(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.arctan2(np.linalg.norm(np.cross(first, second), axis=1), (first * second).sum(axis=1))


def _on_great_circles(vertices: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """As `polylines.at_positions`, for longitudes and latitudes. Vertices stay just as they are."""
    before, share = positions.astype(np.int64), positions % 1
    start, end = (_on_unit_sphere(vertices[own]) for own in (before, np.ceil(positions).astype(np.int64)))
    angles = _angles(start, end)
    x, y, z = np.sin((1 - share) * angles) * start.T + np.sin(share * angles) * end.T
    places = np.degrees([np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))]).T
    places[:, 0] += 360 * np.round((vertices[before, 0] - places[:, 0]) / 360)
    return np.where((angles == 0)[:, None], vertices[before], places)


def transects_of(mapped: Map, line: Any, stated_crs: str | None) -> Transects:
    """At every vertex, and at most a cell apart between them. ``stated_crs`` is for lines that name none."""
    legend, grid, geometry = mapped.legend, mapped.grid, mapped.geometry
    if legend.dim != 2 or any(legend.times):
        raise ValueError(
            f"a profile needs a map of x and y, and this one's inputs are {', '.join(legend.axis_names)}"
        )
    shapes, attributes, own_crs, label = _features(line)
    xyz, lines, features = vertices_of(shapes, label)
    vertices, source, crs = xyz[:, :2], own_crs or stated_crs, legend.crs
    if crs is None and isinstance(geometry, Sphere) and source and not is_geographic(source):
        crs = "EPSG:4326"
    if source and crs:
        vertices = project(vertices, source, crs)
    vertices = vertices[:, np.argsort(legend.plane)]
    cell = np.where(np.array(grid.shape) > 1, grid.resolution, np.inf)

    if isinstance(geometry, Sphere):
        geometry.check(label, np.array([vertices.min(axis=0), vertices.max(axis=0)]))
        directions = _on_unit_sphere(vertices)
        angles = _angles(directions[:-1], directions[1:]) * (np.diff(lines) == 0)
        for row in features[:-1][angles > _OPPOSITE][:1]:
            raise ValueError(
                f"{label}: row {row + 1} joins opposite sides of the sphere: add a vertex between"
            )
        # Cells narrow towards the poles. One in the middle of the map stands for them all.
        width = cell[0] * np.cos(np.radians(np.mean(grid.extent[1])))
        lengths, steps = angles * geometry.radius, np.degrees(angles) / min(width, cell[1])
    else:
        if geometry is None:
            vertices = turned(vertices, legend.plane[0], crs, grid.extent[legend.plane[0]])
        lengths, steps = (polylines.segment_lengths(own, lines) for own in (vertices, vertices / cell))
    if steps.sum() > _MOST_ROWS:
        raise ValueError(
            f"{label} is {steps.sum():,.0f} cells long, too long to profile: are its coordinates the map's?"
        )

    positions = polylines.dividing(steps)
    between = _on_great_circles if isinstance(geometry, Sphere) else polylines.at_positions
    first, last = polylines.ends_of(features)
    starts, before = np.repeat(first, last - first + 1), positions.astype(np.int64)
    travelled, parts = np.r_[0, np.cumsum(lengths)], np.r_[0, np.cumsum(np.diff(lines) != 0)]
    distances = polylines.at_positions((travelled - travelled[starts])[:, None], positions)[:, 0]
    return Transects(
        between(vertices, positions), distances, features[before], (parts - parts[starts])[before], attributes
    )
