"""Zones as the user gives them: a shape for each row, with its other columns."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from gpukern.geometry.crs import check_coordinates, crs_label, parse_crs, same_crs
from gpukern.io.frames import crs_of, has_shapes
from gpukern.io.read.shapes import ShapeLayer, gdal_layer, has_layers, load_shapely, parquet_layer
from gpukern.io.read.sources import format_of
from gpukern.io.read.typed import open_parquet
from gpukern.io.read.vectors import read_region
from gpukern.operations.overrides import warn_overridden


@dataclass(frozen=True, eq=False)
class Zones:
    #: Shapely's shapes, or None where a row has none.
    shapes: np.ndarray
    columns: list[tuple[str, pa.ChunkedArray]]
    crs: str | None
    label: str = "`zones`"


def read_zones(zones: Any, layer: str | None, crs: Any, samples_crs: Any) -> Zones:
    """``crs`` is that of zones which name none. An outline's corners are otherwise taken as samples are."""
    crs = None if crs is None else parse_crs(crs)
    if isinstance(zones, str | os.PathLike):
        found = _from_file(os.fspath(zones), layer, crs or (samples_crs and parse_crs(samples_crs)))
    else:
        warn_overridden("`zones` that are not a file", layer=layer)
        found = _from_frame(zones) if has_shapes(zones) else Zones(_shapes_in(zones), [], None)
    if found.crs and crs and not same_crs(found.crs, crs):
        warn_overridden(f"zones that are in {crs_label(found.crs)}", crs=crs_label(crs))
    shapely, crs = load_shapely(), found.crs or crs
    has_area = shapely.get_dimensions(found.shapes) == 2
    if not (has_area & ~shapely.is_empty(found.shapes)).any():
        raise ValueError(f"{found.label} holds no polygons to summarize by")
    if crs is not None:
        corners = shapely.get_coordinates(found.shapes[has_area])
        x, y = corners[np.isfinite(corners).all(axis=1)].T
        check_coordinates(crs, x, y, f"the polygons of {found.label}")
    return Zones(found.shapes, found.columns, crs, found.label)


def _from_file(label: str, name: str | None, outline_crs: str | None) -> Zones:
    path, layer = Path(label), None
    if format_of(path) == "vector" or (format_of(path) != "parquet" and has_layers(path)):
        return _from_layer(gdal_layer(label, path, name, "Polygon"))
    warn_overridden(f"{label}, which has no layers", layer=name)
    if format_of(path) == "parquet" and (layer := parquet_layer(label, open_parquet(path), "")):
        return _from_layer(layer)
    outline = read_region(label, outline_crs)
    return Zones(load_shapely().from_wkb([outline.wkb]), [], outline.crs, label)


def _from_layer(layer: ShapeLayer) -> Zones:
    batches = list(layer.batches())
    table = pa.Table.from_batches(batches)
    columns = [(name, table[at]) for at, name in enumerate(table.column_names) if name != layer.geometry]
    return Zones(np.concatenate(list(map(layer.shapes, batches))), columns, layer.crs, layer.label)


def _from_frame(frame: Any) -> Zones:
    """An index that is named, or is not the rows' numbers, is one of the columns."""
    given = (
        [(str(name), cells) for name, cells in frame.items() if not has_shapes(cells)]
        if frame.ndim > 1
        else []
    )
    index = frame.index
    if index.name is not None or index.tolist() != list(range(len(index))):
        given.insert(0, (str(index.name or "index"), index.to_series()))
    return Zones(np.array(frame.geometry), [(name, _arrow(cells)) for name, cells in given], crs_of(frame))


def _arrow(cells: Any) -> pa.ChunkedArray:
    try:
        array = pa.array(cells, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # of mixed or foreign types
        array = pa.array([None if cell is None else str(cell) for cell in cells], pa.string())
    array = array.cast(array.type.value_type) if pa.types.is_dictionary(array.type) else array
    return array if isinstance(array, pa.ChunkedArray) else pa.chunked_array([array])


def _shapes_in(zones: Any) -> np.ndarray:
    shapes = np.fromiter(zones if isinstance(zones, list | tuple | np.ndarray) else [zones], object)
    for wrong in shapes[~load_shapely().is_valid_input(shapes)]:
        raise TypeError(
            "`zones` must be a file of polygons, a GeoDataFrame, or one or more of Shapely's polygons, "
            f"not a {type(wrong).__name__}"
        )
    return shapes
