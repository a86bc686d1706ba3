"""Reading a grid of values at points, by index arithmetic."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, Unpack

import numpy as np

from gpukern.backends.protocol import Lookup
from gpukern.engine.rows import ArrayRows, fetched, module_of
from gpukern.geometry.grid import Grid
from gpukern.messages import warn
from gpukern.operations.arguments import FLOAT32, Call, Settings
from gpukern.sizes import pieces

LOOKUPS = ("nearest", "linear")
OUTSIDES = ("warn", "edge", "nan", "raise")
#: Points looked up together in a table on disk. Each time, the chunks that they are in are read again.
_STORED_POINTS = 1 << 20
#: From points that are off a grid, which get NaN and not the value at its edge: a mask with one column, or
#: with one for each of the values' first columns.
Blanks = Callable[[np.ndarray], np.ndarray]


def check_lookup(lookup: Any, outside: Any) -> None:
    for name, value, allowed in (("lookup", lookup, LOOKUPS), ("outside", outside, OUTSIDES)):
        if not isinstance(value, str) or value not in allowed:
            raise ValueError(f"{name} must be one of {', '.join(allowed)}, not {value!r}")


def look_up(
    grid: Grid,
    values: Any,
    points: Any,
    lookup: str,
    outside: str,
    blanks: Callable[[], Blanks | None] = lambda: None,
    **settings: Unpack[Settings],
) -> Any:
    """``values``, a float array shaped like ``grid`` and then any columns, at ``points``, in its own type.

    It may be on the GPU that holds the points.
    For the ``numpy`` backend it may instead have ``by_node``, which is indexed by flat nodes and a column.

    ``blanks()`` is asked for only if some points are off the grid.
    """
    check_lookup(lookup, outside)
    with Call((points,), **(settings | {"dtype": values.dtype})) as call:  # type: ignore[arg-type]
        points = call.points("X", points, ("the grid", grid))
        trailing = values.shape[grid.ndim :]
        # Host points stay on the host: a round trip to a device costs more than the lookup.
        job = call.start(None, grid.ndim, min(len(points) * 16, 1 << 27))
        backend, rows = job.backend, ArrayRows(points)
        first, (low, high) = np.array(grid.bounds)[:, 0], np.array(grid.extent).T
        steps = np.array(grid.resolution)
        inverse = np.divide(1, steps, out=np.zeros_like(steps), where=steps > 0)
        # A point that is a bound, or a node, but for the rounding of its own type, counts as one.
        own = FLOAT32 if call.narrow else np.dtype(np.float64)
        slack = np.maximum(np.abs(low), np.abs(high)) * (np.finfo(own).eps * (0.5 if call.narrow else 4))
        snap = np.minimum(slack * inverse, 1e-9)
        stored = getattr(values, "by_node", None)
        flat = stored or module_of(backend, values).ascontiguousarray(values.reshape(grid.size, -1))
        table = Lookup(
            backend.upload(flat),
            grid.shape,
            first,
            inverse,
            low - slack,
            high + slack,
            snap,
            lookup == "linear",
            outside == "nan",
        )
        out = call.allocate((len(points), math.prod(trailing)))

        def tile(part: slice) -> int:
            some = rows.take(backend, part)
            some = backend.xp.ascontiguousarray(some, own)
            in_place = backend.on_host or call.on_device
            block = out[part] if in_place else backend.xp.empty(out[part].shape, out.dtype)
            count = backend.look_up(table, some, block)
            if not in_place:
                backend.download(block, out[part])
            job.advance(len(some) / len(points))
            return count

        point_bytes = 16 * (2 + 2**grid.ndim if table.linear else 4)
        size = max(job.scratch(4, 1) // point_bytes, 1)
        count = sum(job.map(tile, pieces(len(points), _STORED_POINTS if stored else size)))
        if count and outside in ("warn", "edge") and (unknown := blanks()) is not None:
            here = fetched(backend, points)
            if not call.on_device:
                backend.to_host(out)  # wait for downloads
            (off,) = np.nonzero(((here < table.low) | (here > table.high)).any(axis=1))
            blank = unknown(here[off])
            count -= int(blank.all(axis=1).sum())
            factors = (
                np.where(blank, np.nan, 1).astype(out.dtype).repeat(out.shape[1] // blank.shape[1], axis=1)
            )
            off, factors = (backend.upload(a) if call.on_device else a for a in (off, factors))
            out[off] = out[off] * factors
        message = f"{count:,} of {len(points):,} points are outside the grid's bounds {list(grid.extent)}"
        if count and outside == "raise":
            raise ValueError(message)
        if count and outside == "warn":
            warn(f"{message}, and take the value at its edge")
        return call.give(out.reshape(len(points), *trailing))
