"""`smooth` and `kernel_sum` on a cluster."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gpukern.engine.job import Progress
from gpukern.engine.rows import shape_of
from gpukern.geometry.grid import Grid, counted_in, window
from gpukern.geometry.tiles import Tile, halved, size_of, tiles_of
from gpukern.io.layers import VALUES
from gpukern.kernels.base import Kernel, require_kernel, restated, unscaled
from gpukern.methods import choice
from gpukern.operations.arguments import Call, match_axes
from gpukern.operations.plan import Plan
from gpukern.operations.smooths import warn_of_lost
from gpukern.operations.sums import summed
from gpukern.scale.batches import batch_rows, task_memory
from gpukern.scale.cluster.blocks import TASKS_PER_SLOT, ClusterSamples
from gpukern.scale.cluster.parts import Parts, joined, per_sample, samples_of
from gpukern.scale.cluster.tasks import merged, require_client, results, slots, submit
from gpukern.scale.reach import recipe_sides
from gpukern.scale.recipe import Recipe
from gpukern.scale.sinks import into_memory
from gpukern.scale.surface import Block


def task_settings(call: Call) -> dict[str, Any]:
    """Each worker picks its own backend, and a task takes the one thread that Dask gives it, unless told."""
    return {
        "backend": call.backend,
        "memory": task_memory(call.memory),
        "dtype": call.result_type,
        "threads": call.threads or 1,
        "geometry": call.geometry,
    }


def in_plain_numbers(call: Call, k: Kernel, points: Any, samples: Any) -> tuple[Kernel, Any, Any]:
    """Workers see only parts of the arrays, so units are settled here."""
    samples = call.plain("samples", samples)
    points = (
        counted_in(points, call.units or ()) if isinstance(points, Grid) else call.plain("points", points)
    )
    dim = len(getattr(samples, "columns", ())) or math.prod(np.shape(samples)[1:])
    return restated(k, call.length_units(dim)), points, samples


class _Rows:
    """Where sums are wanted, cut into tiles."""

    def __init__(self, client: Any, call: Call, points: Any) -> None:
        self.client, self.call = client, call
        self.where = (
            points if isinstance(points, Grid) else Parts(client, call, "points", points, "(points, axes)")
        )
        self.shape = shape_of(self.where)
        #: Whether the points are a Dask collection, so that the result stays on the cluster too.
        self.lazy = isinstance(self.where, Parts) and self.where.lazy

    def check(self, dim: int, columns: int) -> None:
        if isinstance(self.where, Grid):
            match_axes("the grid", self.where.ndim, "samples", dim)
        else:
            match_axes("points", self.where.width, "samples", dim)
        if not self.lazy:
            self.call.require_room((*self.shape, columns))

    def tiles(self, width: int, batches: int) -> list[Tile]:
        """Enough that, with a task for each tile and batch of samples, every thread has work."""
        count = math.ceil(TASKS_PER_SLOT * slots(self.client) / batches)
        size = max(min(batch_rows(self.call.memory, width), math.ceil(math.prod(self.shape) / count)), 1)
        if isinstance(self.where, Grid):
            return tiles_of(
                self.shape, halved(self.shape, [1.0] * len(self.shape), lambda s: math.prod(s) <= size)
            )
        return [(rows,) for rows in self.where.spans(size)]

    def at(self, tile: Tile) -> Any:
        if isinstance(self.where, Grid):
            return window(self.where, tile)
        return submit(self.client, joined, self.where.cuts(tile[0]))

    def gathered(self, tiles: list[Tile], start: Callable[[Tile], Any], columns: int) -> tuple[Any, int]:
        """The values of the block that ``start`` gives the future of for each tile, and how many are lost."""
        client, dtype, lost = self.client, self.call.result_type, 0
        with Progress(self.call.progress) as bar:
            if not self.lazy:
                tables, totals = into_memory(self.shape, results(client, start, tiles), bar)
                return tables.get(VALUES, np.empty((0, columns), dtype)), totals.lost
            blocks = list(map(start, tiles))
            for _, count in results(client, lambda block: submit(client, getattr, block, "lost"), blocks):
                lost += count
                bar.advance(1 / len(blocks))
        import dask.array as da

        parts = zip(tiles, blocks, strict=True)
        arrays = [da.from_delayed(submit(client, _values, b), (size_of(t), columns), dtype) for t, b in parts]
        return da.concatenate(arrays) if arrays else da.empty((0, columns), dtype=dtype), lost


def _values(block: Block) -> np.ndarray:
    return block.tables[VALUES]


def smooth(
    client: Any,
    call: Call,
    k: Kernel,
    points: Any,
    samples: Any,
    values: Any,
    max_distance: Any,
    sample_weight: Any,
    method: str,
    tol: float | None,
) -> Any:
    require_client(client), require_kernel("k", k), choice.requested(method)
    k, points, samples = in_plain_numbers(call, k, points, samples)
    rows, on_grid = _Rows(client, call, points), isinstance(points, Grid)
    runs = ClusterSamples(client, call, samples, values, sample_weight, for_grid=on_grid)
    rows.check(runs.dim, runs.columns)
    max_distance = None if max_distance is None else call.distance("max_distance", max_distance, runs.dim)
    recipe = Recipe(k, max_distance=max_distance, method=method, tol=tol, **task_settings(call))
    recipe = recipe.in_batches(runs.outline)
    recipe.check(points if on_grid else runs.outline.extremes.points)
    if on_grid:
        sides = recipe_sides(recipe, points, runs.columns, TASKS_PER_SLOT * slots(client))
        start = runs.starter(recipe)
        tiles = tiles_of(points.shape, sides)
    else:
        tiles = rows.tiles(runs.dim + runs.columns, runs.batches)
        start = functools.partial(runs.block, recipe)
    out, lost = rows.gathered(tiles, lambda tile: start(rows.at(tile)), runs.columns)
    warn_of_lost(lost, rows.where, unscaled(k, runs.dim)[0])
    return out[..., 0] if runs.vector else out


def _part_sum(
    k: Kernel, method: str, tol: float, settings: Any, where: Any, samples: Any, weights: Any
) -> Any:
    with Call((), **settings) as call:
        return summed(call, Plan(call, k, where, joined(samples), method, tol), joined(weights))


def _as_block(sums: np.ndarray, dtype: np.dtype) -> Block:
    return Block({VALUES: sums.astype(dtype, copy=False)})


def _add(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.add(a, b, dtype=np.float64)


def kernel_sum(
    client: Any,
    call: Call,
    k: Kernel,
    points: Any,
    samples: Any,
    weights: Any,
    method: str,
    tol: float | None,
) -> Any:
    """The sums over batches of the samples add up."""
    require_client(client), require_kernel("k", k), choice.requested(method)
    k, points, samples = in_plain_numbers(call, k, points, samples)
    rows, sources = _Rows(client, call, points), samples_of(client, call, samples)
    k.bandwidths(sources.width)
    columns = per_sample(client, call, "weights", weights, len(sources))
    call.require_fit("weights", columns.checked)
    rows.check(sources.width, columns.width)
    width = sources.width + columns.width
    operation = functools.partial(_part_sum, k, method, call.tolerance(tol), task_settings(call))
    spans = sources.spans(batch_rows(call.memory, width))

    def start(tile: Tile) -> Any:
        where = rows.at(tile)
        parts = [submit(client, operation, where, sources.cuts(s), columns.cuts(s)) for s in spans]
        return submit(client, _as_block, merged(client, _add, parts), call.result_type)

    out, _ = rows.gathered(rows.tiles(width, len(spans)), start, columns.width)
    return out[..., 0] if columns.vector else out
