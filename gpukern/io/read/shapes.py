"""Layers of shapes: from GeoPackage, Shapefile, GeoJSON and whatever else GDAL reads, or from GeoParquet."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from gpukern.extras import require
from gpukern.geometry.crs import file_crs, is_geographic
from gpukern.io.names import choose
from gpukern.io.read.typed import parquet_fields

if TYPE_CHECKING:
    from pyarrow.parquet import ParquetFile


def load_shapely() -> Any:
    return require("shapely", "Working with points and polygons")


@dataclass(frozen=True)
class ShapeLayer:
    label: str
    crs: str | None
    #: The name of the column of shapes.
    geometry: str
    #: Of the rows, or -1 if the file does not say.
    count: int
    #: Reads the rows from the start. There is always a batch, if only an empty one.
    batches: Callable[[], Generator[pa.RecordBatch]]

    def shapes(self, batch: pa.RecordBatch) -> np.ndarray:
        shapely, column = load_shapely(), batch[self.geometry]
        column = getattr(column, "storage", column)
        if pa.types.is_struct(column.type):  # GeoParquet may hold a point as its coordinates
            parts = [part.to_numpy(zero_copy_only=False) for part in column.flatten()[:3]]
            return shapely.points(*parts)
        try:
            return shapely.from_wkb(column.to_numpy(zero_copy_only=False))
        except (NotImplementedError, TypeError, shapely.errors.ShapelyError) as error:
            raise ValueError(
                f"{self.label} holds curves or broken shapes, which cannot be read: {error}"
            ) from None


def _never_empty(batches: Iterator[pa.RecordBatch], schema: pa.Schema) -> Generator[pa.RecordBatch]:
    yield next(batches, pa.RecordBatch.from_pylist([], schema))
    yield from batches


def parquet_layer(label: str, file: ParquetFile, kind: str) -> ShapeLayer | None:
    """A Parquet file as a layer, if it says that it has shapes, and that they are all of that `kind`."""
    try:
        geo = json.loads((file.schema_arrow.metadata or {})[b"geo"])
        column = geo["columns"][geometry := geo["primary_column"]]
    except KeyError:
        return None
    schema = pa.schema(parquet_fields(file))
    if geometry not in schema.names or not all(kind in held for held in column.get("geometry_types", ())):
        return None
    crs = column.get("crs", "OGC:CRS84")  # the standard's default; null means unknown
    return ShapeLayer(
        label,
        file_crs(json.dumps(crs) if isinstance(crs, dict) else crs, label),
        geometry,
        file.metadata.num_rows,
        lambda: _never_empty(file.iter_batches(columns=schema.names), schema),
    )


@contextlib.contextmanager
def _reading(label: str) -> Iterator[Any]:
    pyogrio = require("pyogrio", f"Reading {label}")
    try:
        yield pyogrio
    except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError) as error:
        cause = str(error).partition("; It might help")[0]
        raise ValueError(f"{label}: cannot be read as a layer of shapes: {cause}") from None


def has_layers(path: Path) -> bool:
    """Whether GDAL finds shapes in a file, as it does in KML, or in a CSV file with a column of WKT."""
    with contextlib.suppress(ValueError), _reading(str(path)) as pyogrio:
        return any(pyogrio.list_layers(path.absolute())[:, 1])
    return False


def layer_kinds(label: str, path: Path) -> dict[str, str]:
    """The kind of shape that each layer of shapes is said to hold, by the layer's name."""
    with _reading(label) as pyogrio:
        return {
            name: kind for name, kind in pyogrio.list_layers(path.absolute()).tolist() if kind is not None
        }


def gdal_layer(label: str, source: Path | bytes, layer: str | None, kind: str, **options: Any) -> ShapeLayer:
    """The layer of that name, or else the only one that may hold shapes of that `kind`."""
    if isinstance(source, Path):
        source.stat()
        source = source.absolute()  # or GDAL may take its name for an address
    with _reading(label) as pyogrio:
        every = dict(pyogrio.list_layers(source).tolist())
        layers = {name: held for name, held in every.items() if held is not None}
        likely = [name for name, held in layers.items() if kind in held or held.startswith("Unknown")]
        number = list(every).index(choose(label, "layer", list(layers), layer, likely or list(layers)))
        facts = pyogrio.read_info(source, number)
        crs = file_crs(facts["crs"], label)
        # GDAL calls a GeoJSON file that names no CRS longitude and latitude, and many are in metres.
        if facts["driver"].startswith("GeoJSON") and crs and is_geographic(crs):
            box = (
                facts["total_bounds"]
                or pyogrio.read_info(source, number, force_total_bounds=True)["total_bounds"]
            )
            crs = crs if np.abs(box or 0).max() <= 360 else None

    def batches() -> Generator[pa.RecordBatch]:
        with (
            _reading(label),
            pyogrio.raw.open_arrow(source, layer=number, use_pyarrow=True, **options) as (_, reader),
        ):
            yield from _never_empty(reader, reader.schema)

    return ShapeLayer(label, crs, facts["geometry_name"] or "wkb_geometry", facts["features"], batches)
