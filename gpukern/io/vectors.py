"""Points and polygons from GeoPackage, Shapefile, GeoJSON and whatever else GDAL reads as a layer."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from gpukern.io.crs import check_coordinates, is_geographic, parse_crs, projected
from gpukern.io.extras import require
from gpukern.io.names import choose

_NODES_AT_ONCE = 1 << 20


def _shapely() -> Any:
    return require("shapely", "Working with points and polygons")


@dataclass(frozen=True)
class Region:
    """Polygons to clip by, as WKB in hexadecimal, and their CRS if it is known. An edge counts as inside."""

    wkb: str
    crs: str | None = None

    def contains(self, x: np.ndarray, y: np.ndarray, crs: str | None = None) -> np.ndarray:
        """Whether each point is inside. Where either CRS is unknown, they are taken to be the same."""
        shapely, (x, y) = _shapely(), np.broadcast_arrays(np.asarray(x, float), np.asarray(y, float))
        if crs and self.crs:
            # The points move and the polygons stay, so that no edge bends or is torn at the date line.
            x, y = projected(x, y, crs, self.crs)
        own = self.crs or crs
        turns = (0, -360, 360) if own and is_geographic(own) else (0,)
        shape = shapely.from_wkb(self.wkb)  # a prepared shape must not be shared between threads
        shapely.prepare(shape)
        west, south, east, north = shape.bounds
        inside = np.zeros(x.shape, bool)
        for moved in (x + turn for turn in turns):
            near = (west <= moved) & (moved <= east) & (south <= y) & (y <= north)
            inside[near] |= shapely.intersects_xy(shape, moved[near], y[near])
        return inside

    def mask(self, x: np.ndarray, y: np.ndarray, crs: str | None = None) -> np.ndarray:
        """Whether each node of the grid with these axes is inside, shaped (len(x), len(y))."""
        step = max(1, _NODES_AT_ONCE // len(y))
        return np.concatenate([self.contains(x[i : i + step, None], y, crs) for i in range(0, len(x), step)])


def read_region(path: str | os.PathLike[str], layer: str | None = None) -> Region:
    """All the polygons of a file, as one region."""
    label, shapely = os.fspath(path), _shapely()
    with _open_layer(label, Path(path), layer, "Polygon", columns=[]) as (crs, geometry, reader):
        shapes = _shapes(reader.read_all()[geometry])
    parts = shapely.get_parts(shapely.get_parts(shapes))  # a collection may hold multipolygons
    parts = parts[~shapely.is_empty(parts)]
    for other in parts[shapely.get_type_id(parts) != shapely.GeometryType.POLYGON][:1]:
        raise ValueError(f"{label} holds a {other.geom_type}, and only polygons can clip")
    # An outline that crosses itself is a common slip, and a union fails on one.
    region = shapely.union_all(shapely.make_valid(shapely.force_2d(parts)))
    if not region.area:
        raise ValueError(f"{label} holds no polygons to clip by")
    if crs is not None:
        check_coordinates(crs, region.bounds[::2], region.bounds[1::2], f"the polygons of {label}")
    return Region(shapely.to_wkb(region, hex=True), crs)


def _shapes(column: pa.Array | pa.ChunkedArray) -> np.ndarray:
    return _shapely().from_wkb(column.to_numpy(zero_copy_only=False))


@contextlib.contextmanager
def _open_layer(
    label: str, source: Path | BinaryIO, layer: str | None, kind: str, **options: Any
) -> Iterator[tuple[str | None, str, pa.RecordBatchReader]]:
    """The CRS, the geometry's column and the rows of `layer`, or of the only one that may be of `kind`."""
    pyogrio = require("pyogrio", f"Reading {label}")
    if isinstance(source, Path):
        source.stat()
        source = source.absolute()  # or GDAL may take its name for an address
    try:
        layers = {name: held for name, held in pyogrio.list_layers(source) if held is not None}
        likely = [name for name, held in layers.items() if kind in held or held.startswith("Unknown")]
        layer = choose(label, "layer", list(layers), layer, likely or list(layers))
        facts = pyogrio.read_info(source, layer)
        crs = facts["crs"] and parse_crs(facts["crs"], f"{label}: its CRS")
        # GDAL calls a GeoJSON file that names no CRS longitude and latitude, and many are in metres.
        if facts["driver"].startswith("GeoJSON") and crs and is_geographic(crs):
            box = (
                facts["total_bounds"]
                or pyogrio.read_info(source, layer, force_total_bounds=True)["total_bounds"]
            )
            crs = crs if np.abs(box or 0).max() <= 360 else None
        with pyogrio.raw.open_arrow(source, layer=layer, use_pyarrow=True, **options) as (meta, reader):
            yield crs, meta["geometry_name"] or "wkb_geometry", reader
    except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError) as error:
        cause = str(error).partition("; It might help")[0]
        raise ValueError(f"{label}: cannot be read as a layer of shapes: {cause}") from None
