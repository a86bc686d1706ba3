"""A map's tables, read at points."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpukern.geometry.charts import wrapped
from gpukern.geometry.grid import Grid
from gpukern.geometry.spaces import Sphere
from gpukern.io.fields import Fields
from gpukern.io.maps import LayerTable
from gpukern.operations.arguments import Call, on_host
from gpukern.operations.lookup import Blanks, look_up
from gpukern.scale.stored_table import StoredTable


@dataclass(frozen=True)
class TableReader:
    grid: Grid
    lookup: str
    blanks: Callable[[], Blanks | None]
    settings: Any

    def __call__(self, table: LayerTable, X: Any, outside: str) -> Any:
        """A table at checked points, which are in the grid's CRS and units."""
        grid, settings = self.grid, self.settings
        if isinstance(table, StoredTable):
            X = on_host("X", X)
            settings = settings | {"backend": "numpy", "threads": 1, "memory": None, "progress": False}

        def read(points: Any, outside: str) -> Any:
            return look_up(grid, table, points, self.lookup, outside, self.blanks, **settings)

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
