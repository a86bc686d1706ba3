"""Points as a map takes them: GeoPandas' as plain coordinates, and any in the map's own CRS."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpukern.geometry.crs import crs_label, file_crs, parse_crs, project
from gpukern.io.compass import map_axes
from gpukern.io.samples import Legend
from gpukern.operations.arguments import on_host


def has_shapes(value: Any) -> bool:
    geopandas = sys.modules.get("geopandas")
    if geopandas is not None and isinstance(value, geopandas.GeoDataFrame):
        return value.active_geometry_name in value.columns
    return geopandas is not None and isinstance(value, geopandas.GeoSeries)


def crs_of(value: Any) -> str | None:
    """The CRS of a frame of shapes, if ``value`` is one and has one."""
    return file_crs(value.crs, "the frame") if has_shapes(value) else None


def coordinates_of(value: Any, names: Sequence[str] | None = None) -> Any:
    """The x and y of a frame's points. Anything else is returned as it is.

    Given the ``names`` of a model's inputs, it is a frame of those, with x and y for the two of its map.
    """
    if not has_shapes(value):
        return value
    points = value.geometry
    for row in np.flatnonzero((points.geom_type != "Point") | points.is_empty)[:1]:
        shape = points.iloc[row]
        held = "no shape" if shape is None or shape.is_empty else f"a {shape.geom_type}"
        raise ValueError(f"X must hold points, but row {row} holds {held}")
    xy = points.x.to_numpy(), points.y.to_numpy()
    if names is None or len(names) < 2:
        return np.column_stack(xy)
    own = dict(zip(map_axes(names), xy, strict=True))
    for name in (n for axis, n in enumerate(names) if axis not in own and n not in value):
        raise ValueError(f"X has points, but no column {name!r}, which is an input of the model")
    columns = {name: own[axis] if axis in own else value[name].array for axis, name in enumerate(names)}
    return sys.modules["pandas"].DataFrame(columns)


def in_crs_of(legend: Legend, points: Any, crs: Any, usual: Any = None) -> Any:
    """Points in a legend's CRS, if it has one, from ``crs`` or else from the ``usual`` one of its samples."""
    source = usual if crs is None else crs
    if source is None or legend.crs is None or (source := parse_crs(source)) == legend.crs:
        return points
    try:
        return project(on_host("X", points), source, legend.crs, legend.plane)
    except ValueError as error:
        if crs is not None:
            raise
        raise ValueError(
            f"{error}. Points are taken to be in {crs_label(source)}, as the samples were: `crs` names "
            "another"
        ) from None
