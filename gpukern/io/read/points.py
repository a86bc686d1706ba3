"""A layer of points as a table."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from gpukern.io.names import distinct, folded
from gpukern.io.read.options import ReadOptions
from gpukern.io.read.shapes import ShapeLayer, load_shapely
from gpukern.io.read.typed import TypedTable

_SERIAL_NUMBERS = {"id", "fid", "objectid"}


@contextlib.contextmanager
def point_table(layer: ShapeLayer, options: ReadOptions) -> Iterator[PointTable]:
    with contextlib.closing(layer.batches()) as batches:
        yield PointTable(layer, batches, options)


class PointTable(TypedTable):
    """x, y, z if the points have heights, and then the attributes. A multipoint gives a row for each part."""

    position = (0, 1)

    def __init__(self, layer: ShapeLayer, batches: Iterator[pa.RecordBatch], options: ReadOptions) -> None:
        self.crs, self._layer, self._first = layer.crs, layer, next(batches)
        self._batches = itertools.chain([self._first], batches)
        self._attributes = [i for i, name in enumerate(self._first.schema.names) if name != layer.geometry]
        fields = [self._first.schema[i] for i in self._attributes]
        own = ["x", "y"]
        if load_shapely().has_z(layer.shapes(self._first)).any():
            own.append("geometry_z" if "z" in (folded(field.name) for field in fields) else "z")
        types = [pa.float64()] * len(own) + [field.type for field in fields]
        names = distinct([*own, *(field.name for field in fields)])
        super().__init__(layer.label, list(map(pa.field, names, types)), options)
        self._own = len(own)

    @functools.cached_property
    def usual_target(self) -> int | None:  # type: ignore[override]
        """z, or else the only attribute of numbers. Many programs give a flat layer a z of 0 throughout."""
        names = list(map(folded, self.names))
        others = [c for c in range(self._own, len(names)) if names[c] not in {"z", *_SERIAL_NUMBERS}]
        if "z" in names and (not others or self._varies(names.index("z"))):
            return names.index("z")
        numeric = list(filter(self.holds_numbers, others))
        return numeric[0] if len(numeric) == 1 else None

    def _varies(self, column: int) -> bool:
        """It reads the layer apart from this table, and seldom beyond the first batch."""
        seen: set[object] = set()
        with contextlib.closing(self._layer.batches()) as batches:
            for (cells,), _ in self._rows(batches, [column]):
                seen |= {cell for cell in cells.unique()[:4].drop_null().to_pylist() if cell == cell}
                if len(seen) > 1:
                    return True
        return False

    def _first_cells(self, column: int) -> pa.Array:
        return self._first[self._attributes[column - self._own]]

    def _read(self, columns: Sequence[int]) -> Iterator[tuple[Sequence[pa.Array], Sequence[int]]]:
        return self._rows(self._batches, columns)

    def _rows(
        self, batches: Iterator[pa.RecordBatch], columns: Sequence[int]
    ) -> Iterator[tuple[Sequence[pa.Array], Sequence[int]]]:
        shapely, first = load_shapely(), 1
        points = (shapely.GeometryType.MISSING, shapely.GeometryType.POINT, shapely.GeometryType.MULTIPOINT)
        for batch in batches:
            shapes = self._layer.shapes(batch)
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
        if first <= self._layer.count:
            raise EOFError(f"it has {first - 1:,} of its {self._layer.count:,} features")
