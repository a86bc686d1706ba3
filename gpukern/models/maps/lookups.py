"""A fitted grid model's tables, read at points."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from gpukern.geometry.charts import wrapped
from gpukern.geometry.grid import Grid
from gpukern.geometry.spaces import Sphere
from gpukern.models.base import settings_of
from gpukern.models.maps.edges import beyond_reach
from gpukern.models.maps.setup import distance_of
from gpukern.models.residence import table_beside
from gpukern.operations.arguments import Call, on_host
from gpukern.operations.lookup import look_up
from gpukern.scale.stored_table import StoredTable


def values_at(model: Any, name: str, X: Any, outside: str) -> Any:
    """The table ``name`` at checked points, which are in the grid's CRS and units."""
    table, settings, grid = table_beside(model, name, X), settings_of(model), model.grid_
    if isinstance(table, StoredTable):
        X = on_host("X", X)
        settings |= {"backend": "numpy", "threads": 1, "memory": None, "progress": False}
    unknown = (
        None if model.clip is None and model.max_distance is None else functools.partial(_unknown, model)
    )

    def read(points: Any, outside: str) -> Any:
        return look_up(grid, table, points, model.lookup, outside, unknown, **settings)

    if (geometry := settings["geometry"]) is None:
        return read(X, outside)
    with Call((X,), **settings | {"progress": False}) as call:
        points = call.points("X", X, ("the grid", grid))
        xp = np if isinstance(points, np.ndarray) else call.open_backend().xp
        points = geometry.about(xp, points, np.mean(grid.extent, axis=1))
        if isinstance(geometry, Sphere):  # a pole is at every longitude
            points[:, 0] = xp.where(xp.abs(points[:, 1]) == 90, grid.bounds[0][0], points[:, 0])
        seams = _seams(grid, geometry.periods(grid.ndim))
        return call.give(_round_seams(xp, read, grid, seams, points, outside, model.lookup == "linear"))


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


def _unknown(model: Any, points: np.ndarray) -> np.ndarray:
    """Which points off the grid are blank, for all targets or for each."""
    if model.clip is not None or (distance := distance_of(model, model.scale_)) is None:
        return np.ones((len(points), 1), bool)
    return beyond_reach(model.grid_, model.rim_, distance, points, **settings_of(model, progress=False))


def own_fields(model: Any, values: Any, by: Any) -> Any:
    """From every field's value at each point, that of the field which ``by`` names for the point."""
    if by is None:
        return values
    if model.fields_ is None:
        raise ValueError("by names a field, and this model was fitted without by")
    index, values = model.fields_.index_of(by), on_host("X", values)
    if len(index) != len(values):
        raise ValueError(f"by must have a label for each of {len(values):,} points, not {len(index):,}")
    count = len(model.fields_.targets)
    own = values.reshape(len(index), count, len(model.fields_.labels))[np.arange(len(index)), :, index]
    return own[:, 0] if count == 1 else own
