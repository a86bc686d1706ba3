"""A map's tables, read at points."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpukern.backends.protocol import Array
from gpukern.geometry.charts import wrapped
from gpukern.geometry.grid import Grid
from gpukern.geometry.spaces import Sphere
from gpukern.io.fields import Fields
from gpukern.io.layers import STD, Layer
from gpukern.io.maps import LayerTable
from gpukern.maps.specification import Specification
from gpukern.operations.arguments import Call, on_host
from gpukern.operations.lookup import Blanks, look_up
from gpukern.scale.stored_table import StoredTable


@dataclass(frozen=True)
class TableReader:
    grid: Grid
    lookup: str
    blanks: Callable[[], Blanks | None]
    #: Whether its tables may have blank nodes. A point beside one then takes its nearest node's value.
    has_blank_nodes: bool
    settings: Any

    def __call__(self, table: LayerTable, X: Any, outside: str) -> Any:
        """A table at checked points, which are in the grid's CRS and units."""
        grid, settings = self.grid, self.settings
        if isinstance(table, StoredTable):
            X = on_host("X", X)
            settings = settings | {"backend": "numpy", "threads": 1, "memory": None, "progress": False}

        def read(points: Any, outside: str) -> Any:
            found = look_up(grid, table, points, self.lookup, outside, self.blanks, **settings)
            if self.lookup == "nearest" or not self.has_blank_nodes:
                return found
            nearest = look_up(grid, table, points, "nearest", quietly(outside), self.blanks, **settings)
            with Call((points,)) as call:
                found, nearest = (_adopted(call, array) for array in (found, nearest))
                return call.give(np.where(np.isnan(found), nearest, found))

        if (geometry := settings["geometry"]) is None:
            return read(X, outside)
        with Call((X,), **settings | {"progress": False}) as call:
            points = call.points("X", X, ("the grid", grid))
            xp = np if isinstance(points, np.ndarray) else call.open_backend().xp
            points = geometry.about(xp, points, np.mean(grid.extent, axis=1))
            if isinstance(geometry, Sphere):  # a pole is at every longitude
                points[:, 0] = xp.where(xp.abs(points[:, 1]) == 90, grid.bounds[0][0], points[:, 0])
            seams = _seams(grid, geometry.periods(grid.ndim))
            return call.give(_round_seams(xp, read, grid, seams, points, outside, self.lookup == "linear"))


def _adopted(call: Call, array: Any) -> Array:
    """A result as the backend's own array, which NumPy's functions take."""
    return call.open_backend().adopt(array) if call.on_device else np.asarray(array)


def with_lookup_error(
    spec: Specification, grid: Grid, tables: Mapping[Layer, Any], points: Any, errors: Sequence[float] | None
) -> tuple[Mapping[Layer, Array], Any]:
    """From layers at some points: the values and standard errors as they were mapped, (M, C), and the latter
    in the targets' units.

    Both take in the lookup's ``errors``, which are root mean squares. A lookup is exact at a node, and errs
    most halfway to the next.
    """
    with Call((points,)) as call:
        points, shape = _adopted(call, points), tables[STD].shape
        columns = shape[1] if shape[1:] else 1
        own = {layer: _adopted(call, table).reshape(len(points), columns) for layer, table in tables.items()}
        mapped = spec.as_mapped(own)
        if errors is None:
            return mapped, tables[STD]
        axes = [
            (axis, first, step)
            for axis, ((first, _), step) in enumerate(zip(grid.bounds, grid.resolution, strict=True))
            if step
        ]
        shares = ((points[:, axis].astype(np.float64) - first) / step % 1 for axis, first, step in axes)
        off_node = sum((6 * share * (1 - share) for share in shares), 0.0 * points[:, 0]) / max(
            len(axes), 1
        )  # 1 on average
        squares = np.square(errors)
        added = off_node[:, None] * (call.open_backend().upload(squares) if call.on_device else squares)
        std = np.sqrt(mapped[STD] * mapped[STD] + added).astype(own[STD].dtype)
        in_own_units = np.where(mapped[STD] > 0, own[STD] / mapped[STD], 1) * std
        return {**mapped, STD: std}, call.give(in_own_units.reshape(shape))


def _seams(grid: Grid, periods: dict[int, float]) -> list[tuple[int, float]]:
    """The axes, with their periods, whose last node is at most one cell short of their first."""
    gaps = {axis: period - float(np.ptp(grid.bounds[axis])) for axis, period in periods.items()}
    return [(a, periods[a]) for a, gap in gaps.items() if 0 < gap <= grid.resolution[a] * (1 + 1e-6)]


def _round_seams(
    xp: Any,
    read: Callable[[Any, str], Any],
    grid: Grid,
    seams: list[tuple[int, float]],
    points: Any,
    outside: str,
    linear: bool,
) -> Any:
    """A point in the cell that closes a period lies between the last node and the first."""
    if not seams:
        return read(points, outside)
    (axis, period), others = seams[0], seams[1:]
    first, last = grid.bounds[axis]
    x = wrapped(xp, points[:, axis], first, period)
    past = (x - last) / (first + period - last)
    points[:, axis] = xp.where(past > 0, last if linear else xp.where(past < 0.5, last, first), x)
    (rows,) = xp.nonzero(past > 0)
    across = points[rows]
    found = _round_seams(xp, read, grid, others, points, outside, linear)
    if linear and len(rows):
        across[:, axis] = first
        beyond = _round_seams(xp, read, grid, others, across, quietly(outside), linear)
        share = past[rows].reshape(-1, *[1] * (found.ndim - 1))
        found[rows] = (found[rows] * (1 - share) + beyond * share).astype(found.dtype)
    return found


def quietly(outside: str) -> str:
    """For a second lookup at points that have been warned of."""
    return "edge" if outside == "warn" else outside


def own_fields(fields: Fields | None, values: Any, by: Any) -> Any:
    """From every field's value at each point, that of the field which ``by`` names for the point."""
    if by is None:
        return values
    if fields is None:
        raise ValueError("by names a field, and this model was fitted without by")
    index, values = fields.index_of(by), on_host("X", values)
    if len(index) != len(values):
        raise ValueError(f"by must have a label for each of {len(values):,} points, not {len(index):,}")
    count = len(fields.targets)
    own = values.reshape(len(index), count, len(fields.labels))[np.arange(len(index)), :, index]
    return own[:, 0] if count == 1 else own
