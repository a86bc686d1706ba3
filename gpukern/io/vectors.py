"""Points and polygons from GeoPackage, Shapefile, GeoJSON and whatever else GDAL reads as a layer."""

from __future__ import annotations

import contextlib
import itertools
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from gpukern.io.crs import check_coordinates, file_crs, is_geographic, projected, warn_of_ballpark
from gpukern.io.extras import require
from gpukern.io.names import choose, distinct, folded
from gpukern.io.options import ReadOptions
from gpukern.io.typed import TypedTable

_BLOCK = 32  # nodes a side: judging a block costs as much as testing some tens of nodes
_SERIAL_NUMBERS = {"id", "fid", "objectid"}

#: An open layer's CRS, the name of its column of shapes, its rows, and their count or -1.
_Layer = tuple[str | None, str, pa.RecordBatchReader, int]


def _shapely() -> Any:
    return require("shapely", "Working with points and polygons")


@dataclass(frozen=True)
class Region:
    """Polygons to clip by, as WKB in hexadecimal, and their CRS if it is known. An edge counts as inside."""

    wkb: str
    crs: str | None = None

    def contains(self, x: np.ndarray, y: np.ndarray, crs: str | None = None) -> np.ndarray:
        """Whether each point is inside. Where either CRS is unknown, they are taken to be the same."""
        return _Stencil(self, crs).contains(x, y)

    def warn_of_ballpark(self, crs: str | None) -> None:
        """If the polygons cannot be placed exactly on a map in `crs`."""
        if crs and self.crs:
            box = np.array(_shapely().from_wkb(self.wkb).bounds)
            warn_of_ballpark(box[::2], box[1::2], self.crs, crs)

    def mask(self, x: np.ndarray, y: np.ndarray, crs: str | None = None) -> np.ndarray:
        """Whether each node of the grid with these axes is inside, shaped (len(x), len(y)).

        Most blocks of nodes are wholly in or out, and only those on an edge are tested node by node.
        """
        stencil, inside = _Stencil(self, crs), np.empty((len(x), len(y)), bool)
        ys = np.pad(y, (0, -len(y) % _BLOCK), "edge").reshape(-1, _BLOCK)
        for start in range(0, len(x), _BLOCK):
            xs = x[start : start + _BLOCK]
            sides = [
                np.broadcast_arrays(*side) for end in (0, -1) for side in ((xs, ys[:, [end]]), (xs[end], ys))
            ]
            within, doubtful = stencil.judge(*map(np.hstack, zip(*sides, strict=True)))
            inside[start : start + _BLOCK] = within.repeat(_BLOCK)[: len(y)]
            on_edge = doubtful.repeat(_BLOCK)[: len(y)]
            inside[start : start + _BLOCK, on_edge] = stencil.contains(xs[:, None], y[on_edge])
        return inside


class _Stencil:
    """A region made ready for points in `crs`, for one thread: Shapely's prepared shapes cannot be shared."""

    def __init__(self, region: Region, crs: str | None) -> None:
        self._shape, self._from, self._to = _shapely().from_wkb(region.wkb), crs, region.crs
        _shapely().prepare(self._shape)
        own = region.crs or crs
        self._geographic = bool(own and is_geographic(own))
        self._turns = (0, -360, 360) if self._geographic else (0,)

    def _placed(self, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        # The points move and the polygons stay, so that no edge bends or is torn at the date line.
        x, y = np.broadcast_arrays(np.asarray(x, float), np.asarray(y, float))
        return projected(x, y, self._from, self._to) if self._from and self._to and x.size else (x, y)

    def contains(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        (x, y), (west, south, east, north) = self._placed(x, y), self._shape.bounds
        inside = np.zeros(x.shape, bool)
        for moved in (x + turn for turn in self._turns):
            near = (west <= moved) & (moved <= east) & (south <= y) & (y <= north)
            inside[near] |= _shapely().intersects_xy(self._shape, moved[near], y[near])
        return inside

    def judge(self, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Given a row of points round the rim of each block: which blocks are inside, and which in doubt."""
        shapely, rims = _shapely(), np.stack(self._placed(x, y))
        doubtful = ~np.isfinite(rims).all(axis=(0, 2))
        rims[:, doubtful] = 0
        low, high = rims.min(axis=2), rims.max(axis=2)
        # A rim that is this wide may go round a pole, and so not bound what it encloses.
        doubtful |= self._geographic & (high[0] - low[0] > 90)
        bulge = 2 * (high - low).max(axis=0) / _BLOCK  # of a projected rim, between two of its points
        (west, south), (east, north) = low - bulge, high + bulge
        boxes = [shapely.box(west + turn, south, east + turn, north) for turn in self._turns]
        within = shapely.covers(self._shape, boxes).any(axis=0)
        return within, doubtful | (bulge == 0) | (
            shapely.intersects(self._shape, boxes).any(axis=0) & ~within
        )


def read_region(path: str | os.PathLike[str], layer: str | None = None) -> Region:
    """All the polygons of a file, as one region."""
    label = os.fspath(path)
    with _open_layer(label, Path(path), layer, "Polygon", columns=[]) as (crs, geometry, reader, _):
        shapes = _shapes(label, reader.read_all()[geometry])
    return region_of(shapes, crs, label)


def region_of(shapes: Any, crs: str | None, label: str) -> Region:
    """One of Shapely's polygons, or an array of them, as one region."""
    shapely = _shapely()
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


class PointTable(TypedTable):
    """x, y, z if the points have heights, and then the attributes. A multipoint gives a row for each part."""

    position, numbers_as_text = (0, 1), True

    def __init__(self, label: str, layer: _Layer, options: ReadOptions) -> None:
        self.crs, self._geometry, reader, self._count = layer
        self._first = next(reader, pa.RecordBatch.from_pylist([], reader.schema))
        self._batches = itertools.chain([self._first], reader)
        self._attributes = [i for i, name in enumerate(reader.schema.names) if name != self._geometry]
        fields = [reader.schema[i] for i in self._attributes]
        own = ["x", "y"]
        if _shapely().has_z(_shapes(label, self._first[self._geometry])).any():
            own.append("geometry_z" if "z" in (folded(field.name) for field in fields) else "z")
        types = [pa.float64()] * len(own) + [field.type for field in fields]
        names = distinct([*own, *(field.name for field in fields)])
        super().__init__(label, list(map(pa.field, names, types)), options)
        self._own = len(own)
        numeric = [
            c
            for c in range(2, len(names))
            if self.holds_numbers(c) and folded(names[c]) not in _SERIAL_NUMBERS
        ]
        if "z" in map(folded, names):
            self.usual_target = list(map(folded, names)).index("z")
        elif len(numeric) == 1:
            self.usual_target = numeric[0]

    def _first_cells(self, column: int) -> pa.Array:
        return self._first[self._attributes[column - self._own]]

    def _read(self, columns: Sequence[int]) -> Iterator[tuple[Sequence[pa.Array], Sequence[int]]]:
        shapely, first = _shapely(), 1
        points = (shapely.GeometryType.MISSING, shapely.GeometryType.POINT, shapely.GeometryType.MULTIPOINT)
        for batch in self._batches:
            shapes = _shapes(self.label, batch[self._geometry])
            for row in np.flatnonzero(~np.isin(shapely.get_type_id(shapes), points))[:1]:
                raise ValueError(
                    f"{self.label}: row {first + row} is a {shapes[row].geom_type}, and not a point"
                )
            # A feature with no shape keeps its row, in which x and y are missing.
            counts = shapely.get_num_coordinates(shapes)
            rows: Any = np.repeat(np.arange(len(shapes)), np.maximum(counts, 1))
            xyz = np.full((len(rows), 3), np.nan)
            xyz[counts[rows] > 0] = shapely.get_coordinates(shapes, include_z=True)
            yield (
                [
                    pa.array(xyz[:, c])
                    if c < self._own
                    else batch[self._attributes[c - self._own]].take(rows)
                    for c in columns
                ],
                first + rows,
            )
            first += len(batch)
        if first <= self._count:
            raise EOFError(f"it has {first - 1:,} of its {self._count:,} features")


@contextlib.contextmanager
def point_table(label: str, source: Path | bytes, options: ReadOptions) -> Iterator[PointTable]:
    encoding = None if options.encoding == "utf-8" else options.encoding
    with _open_layer(label, source, options.layer, "Point", encoding=encoding) as layer:
        yield PointTable(label, layer, options)


def _shapes(label: str, column: pa.Array | pa.ChunkedArray) -> np.ndarray:
    shapely = _shapely()
    try:
        return shapely.from_wkb(column.to_numpy(zero_copy_only=False))
    except (NotImplementedError, shapely.errors.ShapelyError) as error:
        raise ValueError(f"{label} holds curves or broken shapes, which cannot be read: {error}") from None


@contextlib.contextmanager
def _open_layer(
    label: str, source: Path | bytes, layer: str | None, kind: str, **options: Any
) -> Iterator[_Layer]:
    """The layer of that name, or else the only one that may hold shapes of that `kind`."""
    pyogrio = require("pyogrio", f"Reading {label}")
    if isinstance(source, Path):
        source.stat()
        source = source.absolute()  # or GDAL may take its name for an address
    try:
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
        with pyogrio.raw.open_arrow(source, layer=number, use_pyarrow=True, **options) as (meta, reader):
            yield crs, meta["geometry_name"] or "wkb_geometry", reader, facts["features"]
    except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError) as error:
        cause = str(error).partition("; It might help")[0]
        raise ValueError(f"{label}: cannot be read as a layer of shapes: {cause}") from None
