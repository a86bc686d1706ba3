"""A map's values along lines, with the distances along them."""

from __future__ import annotations

import copy
import os
import warnings
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from gpukern.geometry.crs import parse_crs
from gpukern.io.frames import has_shapes
from gpukern.io.maps import Map
from gpukern.io.names import distinct, folded
from gpukern.maps.lookups import quietly
from gpukern.maps.transects import Transects, transects_of
from gpukern.operations.overrides import warn_overridden


class MapModel(Protocol):
    """What is asked of a `GridRegressor` here."""

    outside: str

    def to_map(self, tables: bool = True) -> Map: ...

    def predict(self, X: Any, return_std: bool = False, *, crs: Any = None, by: Any = None) -> Any: ...

    def predict_interval(self, X: Any, level: float = 0.95, *, crs: Any = None, by: Any = None) -> Any: ...


def predicted_columns(
    model: MapModel, points: np.ndarray, std: bool, level: float | None, by: np.ndarray | None = None
) -> dict[str, np.ndarray]:
    """At points in the model's CRS, (N, C) each, by the suffix of their columns' names."""
    crs = model.to_map(tables=False).legend.crs
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "X does not have valid feature names")  # they are in its order
        found = model.predict(points, std, crs=crs, by=by)
        parts = dict(zip(("", "_std"), found if std else [found], strict=False))
        if level is not None:
            quiet = copy.copy(model)  # points off the grid have been warned of
            quiet.outside = quietly(model.outside)
            parts["_low"], parts["_high"] = quiet.predict_interval(points, level, crs=crs, by=by)
    return {suffix: np.asarray(part).reshape(len(points), -1) for suffix, part in parts.items()}


def transects_for(model: MapModel, line: Any, crs: Any = None) -> Transects:
    mapped = model.to_map(tables=False)
    if mapped.legend.crs is None:
        warn_overridden("a model that has no CRS", crs=crs)
    return transects_of(mapped, line, None if crs is None else parse_crs(crs))


def profile_table(mapped: Map, along: Transects, predicted: dict[str, np.ndarray]) -> pa.Table:
    """The lines' attributes give way to the columns that every profile has, and predictions to attributes."""
    numbers = {"line": along.features + 1} | ({"part": along.parts + 1} if along.parts.any() else {})
    places = [("distance", along.distances), *zip(mapped.legend.axis_names, along.points.T, strict=True)]
    attributes = [column.take(along.features) for column in along.attributes.columns]
    names = distinct([*numbers, *(name for name, _ in places), *along.attributes.column_names])
    taken = set(map(folded, names))
    names = distinct([*names, *(f"{n}_predicted" if folded(n) in taken else n for n in predicted)])
    values = [pa.array(column, from_pandas=True) for column in predicted.values()]  # NaN is an empty cell
    return pa.table([*numbers.values(), *(column for _, column in places), *attributes, *values], names)


def profile(
    model: MapModel, line: Any, *, std: bool = False, interval: float | None = None, crs: Any = None
) -> dict[str, np.ndarray]:
    """The map along a Shapely line, or the lines of a GeoDataFrame or a file, as columns by name.

    There is a row at each vertex, and at most a cell apart between them. The columns are ``line``, numbered
    from 1; ``part``, if any line has several; ``distance``, in the unit of the map's coordinates, or in km on
    a sphere; the coordinates; the lines' attributes; and the targets. ``std`` adds their standard errors, and
    ``interval``, such as 0.95, the ends of the range that holds a new measurement with that probability.

    Lines that name no CRS are taken to be in ``crs``, or else in the map's.
    """
    mapped, along = model.to_map(tables=False), transects_for(model, line, crs)
    parts = predicted_columns(model, along.points, std, interval)
    names = distinct([name + suffix for suffix in parts for name in mapped.legend.column_names])
    table = profile_table(mapped, along, dict(zip(names, np.hstack(list(parts.values())).T, strict=True)))
    return {name: np.array(table[name]) for name in table.column_names}


def are_lines(given: Any) -> bool:
    """Whether it is a file, or shapes that are not all points."""
    if isinstance(given, str | os.PathLike):
        return True
    is_shaped = has_shapes(given) or hasattr(given, "wkb")
    return is_shaped and not all(
        str(kind).endswith(("Point", "None", "nan")) for kind in set(np.ravel(given.geom_type))
    )
