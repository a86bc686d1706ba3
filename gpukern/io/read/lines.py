"""Layers of lines, and of polygons as their outlines: their vertices, and the values along them."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from gpukern.geometry import polylines
from gpukern.geometry.crs import is_geographic, same_crs
from gpukern.io.names import distinct, folded
from gpukern.io.read.options import ReadOptions
from gpukern.io.read.shapes import ShapeLayer, gdal_layer, layer_kinds, load_shapely, parquet_layer
from gpukern.io.read.sources import format_of, suffixes
from gpukern.io.read.typed import TypedTable, open_parquet
from gpukern.io.samples import Legend, Samples
from gpukern.messages import warn

#: Formats that GDAL reads and that hold lines, though no table of points is taken from them.
_DRAWINGS = (".dxf", ".gml", ".kml")
#: Numbers that programs add to every layer, and that are no heights.
_BOOKKEEPING = {
    *("id", "fid", "objectid", "osmid", "area", "length", "perimeter"),
    *("shapearea", "shapelen", "shapeleng", "shapelength"),  # ArcGIS's
    *("tessellate", "extrude", "visibility", "draworder"),  # KML's
}
#: A straight segment bends when it is projected, so it is first cut to this share of the layer's size.
_LONGEST_SHARE = 1 / 128


class Vertices(NamedTuple):
    """``xyz`` has NaN for no height. Each part or ring is one of the ``lines``, and a feature a row."""

    xyz: np.ndarray
    lines: np.ndarray
    rows: np.ndarray


def vertices_of(shapes: np.ndarray, label: str) -> Vertices:
    shapely = load_shapely()
    kinds = shapely.GeometryType
    parts, rows = shapely.get_parts(shapes, return_index=True)
    while (shapely.get_type_id(parts) >= kinds.MULTIPOINT).any():  # a collection may hold multi-lines
        parts, within = shapely.get_parts(parts, return_index=True)
        rows = rows[within]
    for row in rows[shapely.get_type_id(parts) == kinds.POINT][:1]:
        raise ValueError(f"{label}: row {row + 1} holds a point, and not a line or a polygon")
    parts = np.where(shapely.get_type_id(parts) == kinds.POLYGON, shapely.boundary(parts), parts)
    parts, within = shapely.get_parts(parts, return_index=True)
    xyz, lines = shapely.get_coordinates(parts, include_z=True, return_index=True)
    if not len(xyz):
        raise ValueError(f"{label} holds no lines")
    rows = rows[within][lines]
    for row in rows[~np.isfinite(xyz[:, :2]).all(axis=1)][:1]:
        raise ValueError(f"{label}: row {row + 1} has a vertex whose x or y is not a finite number")
    return Vertices(xyz, lines, rows)


def _are_lines(kind: str) -> bool:
    return "LineString" in kind or "Polygon" in kind or "Curve" in kind


def _starts_with_line(layer: ShapeLayer) -> bool:
    with contextlib.closing(layer.batches()) as batches:
        dimensions = load_shapely().get_dimensions(layer.shapes(next(batches)))
    return bool(dimensions[dimensions >= 0][:1].any())


def line_layer(
    path: str, options: ReadOptions, inputs: Sequence[str] = (), points_first: bool = True
) -> ShapeLayer | None:
    """The layer of lines or polygons that a file stands for, if it does.

    Unless `options` name a layer, a file that also has one of points stands for that if ``points_first``.
    A GeoParquet file that has all the ``inputs`` among its attributes is a plain table of those.
    """
    file = Path(path)
    if not file.is_file() or suffixes(file)[1]:
        return None
    if format_of(file) == "parquet":
        try:
            parquet = open_parquet(file)
        except (OSError, pa.ArrowInvalid):  # the reader of tables says what is wrong with it
            return None
        if inputs and set(map(folded, inputs)) <= set(map(folded, parquet.schema_arrow.names)):
            return None
        layer = parquet_layer(path, parquet, "")
        if layer is None or not pa.types.is_binary(_storage(parquet.schema_arrow.field(layer.geometry).type)):
            return None
        return layer if _starts_with_line(layer) else None
    if "vector" not in (format_of(file), options.format) and file.suffix.lower() not in _DRAWINGS:
        return None
    kinds = layer_kinds(path, file)
    # `layer` goes to every file, and may be meant for another.
    wanted = options.layer if len(kinds) > 1 else None
    if wanted is None:
        has_points = any("Point" in kind for kind in kinds.values())
        likely = [name for name, kind in kinds.items() if _are_lines(kind) or "Point" not in kind]
        if not likely or (has_points and points_first):
            return None
        wanted = likely[0] if len(likely) == 1 else None
    encoding = None if options.encoding == "utf-8" else options.encoding
    layer = gdal_layer(path, file, wanted, "", encoding=encoding)
    return layer if _starts_with_line(layer) else None


def required_line_layer(path: str, options: ReadOptions) -> ShapeLayer:
    """Where nothing but lines will do."""
    Path(path).stat()
    if (layer := line_layer(path, options, points_first=False)) is None:
        raise ValueError(f"{path} holds no layer of lines or polygons, as a GeoPackage or a GeoJSON file may")
    return layer


def _storage(kind: pa.DataType) -> pa.DataType:
    kind = getattr(kind, "storage_type", kind)
    return pa.binary() if pa.types.is_large_binary(kind) or pa.types.is_binary_view(kind) else kind


def features_of(layer: ShapeLayer) -> tuple[np.ndarray, pa.Table]:
    """All of a layer's shapes, and their attributes."""
    batches = list(layer.batches())
    attributes = pa.Table.from_batches(batches).drop_columns([layer.geometry])
    if len(attributes := attributes.combine_chunks()) < layer.count and attributes.num_columns:
        raise ValueError(f"{layer.label}: the file is damaged or cut short")
    return np.concatenate([layer.shapes(batch) for batch in batches]), attributes


@dataclass(frozen=True, eq=False)
class LineSamples(Samples):
    """Places in order along the lines of one layer. ``further`` has each one's "line" and feature's "row"."""

    label: str = ""
    #: For each target, the column that gave its values, or None if the lines have none.
    sources: tuple[str | None, ...] = ()

    def row_text(self, row: int) -> str:
        return f"{self.label}, row {self.further['row'][row] + 1:,}"

    def at(self, positions: np.ndarray) -> LineSamples:
        further = {role: column[positions.astype(np.int64)] for role, column in self.further.items()}
        points, values = (polylines.at_positions(rows, positions) for rows in (self.points, self.values))
        return dataclasses.replace(self, points=points, values=values, further=further)


class LineTable(TypedTable):
    """A row for each feature: where it starts, the mean of any heights, and then its attributes."""

    position = (0, 1)

    def __init__(self, layer: ShapeLayer, options: ReadOptions) -> None:
        self.crs, (self._shapes, attributes) = layer.crs, features_of(layer)
        self._vertices = xyz, _, rows = vertices_of(self._shapes, layer.label)
        count, first = len(self._shapes), polylines.ends_of(rows)[0]
        own = {"x": np.full(count, np.nan), "y": np.full(count, np.nan)}
        own["x"][rows[first]], own["y"][rows[first]] = xyz[first, :2].T
        self._heights = None if np.isnan(xyz[:, 2]).all() else 2
        if self._heights is not None:
            name = "geometry_z" if "z" in map(folded, attributes.column_names) else "z"
            own[name] = np.bincount(rows, xyz[:, 2], count) / np.bincount(rows, minlength=count).clip(1)
        self._attributes = range(len(own), len(own) + attributes.num_columns)
        self._columns = [*map(pa.array, own.values()), *(c.combine_chunks() for c in attributes.columns)]
        names = distinct([*own, *attributes.column_names])
        fields = [pa.field(name, column.type) for name, column in zip(names, self._columns, strict=True)]
        super().__init__(layer.label, fields, options)

    def _read(self, columns: Sequence[int]) -> Iterator[tuple[Sequence[pa.Array], Sequence[int]]]:
        yield [self._columns[c] for c in columns], range(1, len(self._shapes) + 1)

    def _usual_column(self, target: str | None, not_values: Sequence[str]) -> int:
        """The heights, or the only attribute of numbers. Many programs give a flat layer a Z of 0."""
        ignored = _BOOKKEEPING | set(map(folded, not_values))
        numeric = [
            c for c in self._attributes if self.holds_numbers(c) and folded(self.names[c]) not in ignored
        ]
        if self._heights is not None and (not numeric or np.nan_to_num(self._vertices.xyz[:, 2]).any()):
            return self._heights
        if len(numeric) == 1:
            return numeric[0]
        if numeric:
            names = ", ".join(repr(self.names[c]) for c in numeric)
            remedy = "choose with `targets`" if target is None else f"name the right one {target!r}"
            raise ValueError(f"{self.label}: its lines could take their values from any of {names}: {remedy}")
        names = ", ".join(repr(self.names[c]) for c in self._attributes)
        remedy = "one" if target is None else f"one called {target!r}"
        raise ValueError(
            f"{self.label}: its lines have no heights: neither Z coordinates nor an attribute of numbers "
            f"to take them from{f' (it has {names})' if names else ''}. Add {remedy}, such as 0 for a "
            "shoreline; or to blank the map outside polygons, give them as `clip`"
        )

    def columns_for(self, targets: Sequence[str], not_values: Sequence[str]) -> list[int | None]:
        """The column that answers to each of a table's targets. With none, it is the usual one."""
        by_name = {folded(self.names[c]): c for c in reversed(self._attributes)}
        named = [by_name.get(folded(name)) for name in targets]
        if any(column is not None for column in named):
            return named
        if len(targets) > 1:
            raise ValueError(
                f"{self.label} has no attribute named as any of the targets ({', '.join(targets)}), so it "
                f"is not known which of them its lines hold: {self.describe()}"
            )
        return [self._usual_column(targets[0] if targets else None, not_values)]

    def samples(self, columns: Sequence[int | None], on_sphere: bool) -> LineSamples:
        """The vertices, projected as the options ask. A target whose column is None has gaps."""
        held = [column for column in columns if column is not None]
        self.skippable = held if len(held) > 1 else ()
        features = self.read([0, 1, *held], True, len(held) * (self.options.missing == "skip"))
        assert features.numbers is not None
        by_row = np.full((len(self._shapes), len(columns)), np.nan)
        by_row[np.ix_(features.numbers - 1, [c is not None for c in columns])] = features.values[:, 2:]
        if not (is_kept := ~np.isnan(by_row).all(axis=1)[self._vertices.rows]).any():
            raise ValueError(f"{self.label}: none of its lines has a value")
        xyz, lines, rows = (array[is_kept] for array in self._vertices)
        values = by_row[rows]
        if self._heights is not None and self._heights in columns:
            values[:, columns.index(self._heights)] = xyz[:, 2]

        names = [None if column is None else self.names[column] for column in columns]
        legend = Legend(2, (len(names),) if len(names) > 1 else (), ["x", "y"], [n or "" for n in names])
        further = {"line": lines, "row": rows}
        own = LineSamples(
            xyz[:, :2], values, None, legend, further, features.left_out, (), self.label, tuple(names)
        )
        self._warn_of_crossings(own)
        return self._projected(own, on_sphere)

    def _projected(self, own: LineSamples, on_sphere: bool) -> LineSamples:
        source, wanted = self.crs or self.options.crs, self.options.to_crs or self.options.to_crs_if_known
        lines = own.further["line"]
        moves = source is not None and wanted is not None and not same_crs(source, wanted)
        if is_geographic(source) and (moves or on_sphere) if source else on_sphere:
            own = dataclasses.replace(own, points=polylines.the_short_way(own.points, lines, {0: 360}))
        if moves and (size := np.ptp(own.points, axis=0).max()):
            steps = polylines.segment_lengths(own.points, lines) / (size * _LONGEST_SHARE)
            own = own.at(polylines.dividing(steps))
        points, crs = self.placed([0, 1], own.points)
        if on_sphere:
            points = polylines.the_short_way(points, own.further["line"], {0: 360})
        return dataclasses.replace(own, points=points, legend=dataclasses.replace(own.legend, crs=crs))

    def _warn_of_crossings(self, own: LineSamples) -> None:
        """Of level lines that meet, as the outlines of depth bands do. Others may well agree there."""
        shapely, lines, values = load_shapely(), own.further["line"], np.nan_to_num(own.values)
        first, last = polylines.ends_of(lines)
        is_level = (np.minimum.reduceat(values, first) == np.maximum.reduceat(values, first)).all(axis=1)
        if not is_level.any() or not np.ptp(values[first[is_level]], axis=0).any():
            return
        numbers = np.repeat(np.arange(len(first)), last - first + 1)
        shapes, first = shapely.linestrings(own.points, indices=numbers)[is_level], first[is_level]
        one, other = first[shapely.STRtree(shapes).query(shapes, "intersects")]
        for pair in np.flatnonzero((values[one] != values[other]).any(axis=1))[:1]:
            rows = own.further["row"][[one[pair], other[pair]]] + 1
            warn(
                f"{self.label}: the lines of rows {rows[0]} and {rows[1]} meet, but have different values, "
                "so the map cannot pass through both there"
            )
