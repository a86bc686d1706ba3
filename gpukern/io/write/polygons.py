"""Shapes with the columns of a table, in a GeoPackage or a GeoJSON file."""

from __future__ import annotations

import io
import os
import warnings
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa

from gpukern.extras import require
from gpukern.geometry.crs import crs_label, horizontal
from gpukern.io.atomic import atomic_path
from gpukern.io.names import distinct
from gpukern.io.write.geopackages import write_layer
from gpukern.messages import warn

_DRIVERS = {".gpkg": "GPKG", ".geojson": "GeoJSON"}
POLYGON_SUFFIXES = tuple(_DRIVERS)
#: A GeoPackage has these columns of its own.
_RESERVED = ("fid", "geom")


def write_polygons(
    path: str | os.PathLike[str],
    shapes: np.ndarray,
    table: pa.Table,
    crs: str | None,
    layer: str,
    tags: Mapping[str, str],
) -> None:
    shapely, pyogrio = (require(name, "Writing polygons") for name in ("shapely", "pyogrio"))
    driver, crs = _DRIVERS[Path(path).suffix.lower()], crs and horizontal(crs)
    if driver == "GeoJSON" and crs is not None and crs_label(crs) != crs:
        raise ValueError(f"GeoJSON cannot hold {crs_label(crs)}, which has no code; write a .gpkg")
    shapes = shapely.force_2d(shapes)
    if driver == "GeoJSON" and crs is None:
        warn("a GIS takes GeoJSON that names no CRS for longitudes and latitudes: give the zones' `crs`")
    kinds = {shape.geom_type for shape in shapes if shape is not None}
    encoded = shapely.to_wkb(shapes)
    # Names that differ only in their case are one name to GDAL.
    lowered = distinct([*_RESERVED, *(name.lower() for name in table.column_names)])[len(_RESERVED) :]
    names = [name + low[len(name.lower()) :] for name, low in zip(table.column_names, lowered, strict=True)]
    rows = pa.table([*map(_writable, table.columns), pa.array(encoded, pa.binary())], [*names, "geom"])

    def write(where: Path | io.BytesIO) -> None:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "'crs' was not provided")
            pyogrio.raw.write_arrow(
                rows,
                where,
                layer=layer,
                driver=driver,
                geometry_name="geom",
                geometry_type=next(iter(kinds)) if len(kinds) == 1 else "Unknown",
                crs=crs,
                layer_metadata=dict(tags) if driver == "GPKG" else None,
            )

    if driver == "GPKG":
        write_layer(path, layer, write, [shape or b"" for shape in encoded])
        return
    write(made := io.BytesIO())  # GDAL does not report every write that fails
    with atomic_path(path) as temporary:
        temporary.write_bytes(made.getbuffer())


def _writable(column: pa.ChunkedArray) -> pa.ChunkedArray | pa.Array:
    """As text, if GDAL has no such type."""
    if pa.types.is_null(column.type) or pa.types.is_nested(column.type) or pa.types.is_duration(column.type):
        return pa.array([None if cell is None else str(cell) for cell in column.to_pylist()], pa.string())
    return column
