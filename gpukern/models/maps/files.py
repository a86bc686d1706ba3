"""A grid model fitted to what was read from files: at once, or from a spill in chunks."""

from __future__ import annotations

import dataclasses
import functools
import time
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gpukern.engine.job import Progress
from gpukern.geometry.grid import Grid, window
from gpukern.geometry.tiles import count_tiles, middle_tile, tiles_of
from gpukern.io.samples import Samples
from gpukern.io.store import StoreBuild
from gpukern.models.base import check_weights, result_type, settings_of, take_names
from gpukern.models.maps import header
from gpukern.models.maps.choices import NEED_ALL_SAMPLES
from gpukern.models.maps.fitting import fit_here, plan_of
from gpukern.models.maps.interpolators import Surface
from gpukern.models.maps.placement import Placement
from gpukern.models.maps.regressor import GridRegressor
from gpukern.models.maps.setup import GridPlanSummary, Setup, far_distance
from gpukern.models.maps.survey import Survey
from gpukern.operations.estimates import far_from_samples
from gpukern.scale.batches import Arrays, require_samples
from gpukern.scale.chunks import Maker, chunks
from gpukern.scale.cluster.blocks import TASKS_PER_SLOT
from gpukern.scale.cluster.tasks import slots
from gpukern.scale.reach import chunk_sides
from gpukern.scale.recipe import Block
from gpukern.scale.sinks import into_memory, into_store
from gpukern.scale.spill import Spill, SpillFiles
from gpukern.scale.targets import by_target


@dataclass
class BuildReport:
    """What a build read and did. A dry run has only the counts and the ``plan``."""

    samples: int
    dropped: int
    plan: GridPlanSummary | None = None
    #: What computed the table, and how long it took; None if a store was finished already.
    backend: str | None = None
    method: str | None = None
    seconds: float | None = None
    #: The share of nodes over three bandwidths from any sample, if the kernel has a bandwidth.
    far_share: float | None = None
    #: For a grid that was built in chunks: their number and sides, and how many an earlier run had written.
    chunks: int | None = None
    chunk_shape: tuple[int, ...] | None = None
    resumed: int = 0
    #: The inputs and the targets of the rows after ``train_rows``.
    held_out: tuple[np.ndarray, np.ndarray] | None = field(default=None, repr=False)


def _placed(model: GridRegressor, placement: Placement, read: Samples | Spill) -> Placement:
    """Give the model the names of samples, which were projected as they were read."""
    model.n_features_in_ = len(read.input_names)
    take_names(model, "feature_names_in_", read.input_names)
    take_names(model, "target_names_", read.target_names)
    return dataclasses.replace(placement, source=None).for_samples(model, read.crs)


def fit_at_once(model: GridRegressor, placement: Placement, samples: Samples, dry_run: bool) -> BuildReport:
    X, report = samples.inputs, BuildReport(len(samples.inputs), samples.dropped)
    # A single target is a vector, so that its grid has no last axis of 1.
    y = samples.targets[:, 0] if len(samples.target_names) == 1 else samples.targets
    arrays = Arrays(X, y, check_weights(samples.weights, len(X)))
    survey = Survey(_placed(model, placement, samples), arrays, groups=samples.groups)
    if dry_run:
        report.plan, model.axis_names_ = plan_of(model, survey), survey.placement.axis_names(model)
        return report
    start = time.perf_counter()
    with Progress(model.progress) as bar:
        fit_here(model, survey, bar)
    plan = model.plan_
    assert plan is not None
    report.backend, report.method, report.seconds = plan.backend, plan.method, time.perf_counter() - start
    if (far := far_distance(model, plan.kernel, X.shape[1])) is not None:
        # With gaps, it is that of the target with the fewest samples.
        counted = True if model.counts_ is None else ~np.isnan(samples.targets[:, model.counts_.argmin()])
        counted &= True if samples.weights is None else samples.weights > 0
        beyond = far_from_samples(
            model.grid_, X if np.all(counted) else X[counted], far, **settings_of(model, progress=False)
        )
        report.far_share = float(np.mean(beyond))
    return report


def fit_in_chunks(
    model: GridRegressor,
    placement: Placement,
    spill: Spill,
    samples: Samples | None,
    sides: Any,
    store: StoreBuild | None,
    client: Any,
    to_store: bool,
    dry_run: bool,
) -> BuildReport:
    """Into the model, or else into the ``store``. Some models need the ``samples`` too: see `Survey`."""
    outline, columns, earlier = require_samples(spill.outline), len(spill.target_names), None
    if store is not None and store.header is not None:
        header.require_same_samples(store, spill)
        earlier, sides = header.earlier_choice(store.header), store.header["chunks"]
    placement, groups = _placed(model, placement, spill), None if samples is None else samples.groups
    arrays = None if samples is None else Arrays(samples.inputs, samples.targets, samples.weights)
    setup = Setup(
        model,
        Survey(placement, arrays, outline, spill.each, groups),
        (columns,) * (columns > 1),
        result_type(model, outline.extremes.rows),
        progress=model.progress,
        earlier=earlier,
        in_memory=not to_store,
    )
    nodes, far = setup.nodes, far_distance(model, setup.kernel, setup.grid.ndim)
    recipe = setup.recipe.in_batches(
        outline, far=far, threads=model.threads if client is None else model.threads or 1
    )
    for targets in setup.sets:
        recipe.in_batches(require_samples(outline.of_targets(targets))).check(nodes)
    if store is not None and store.header is not None:
        header.require_same_place(store, setup)
    # A store is cut the same way wherever it is built, so that its values are the same too.
    least = 1 if client is None or to_store else TASKS_PER_SLOT * slots(client)
    sides = (
        chunk_sides(recipe, nodes, columns, least)
        if sides is None
        else header.stated_sides(sides, nodes.shape)
    )
    whole, count = model.interpolator in NEED_ALL_SAMPLES, count_tiles(nodes.shape, sides)
    source = (
        setup.surface(arrays, recipe)
        if whole and arrays is not None
        else by_target(setup.sets, functools.partial(SpillFiles, recipe, spill))
    )
    if dry_run:
        model.axis_names_ = setup.axis_names
        return BuildReport(spill.rows, spill.dropped, _plan(setup, source, sides))
    if store is not None and store.finished:
        return BuildReport(spill.rows, spill.dropped, chunks=count, chunk_shape=sides, resumed=count)

    make = source if store is None else functools.partial(_clipped, source, setup.placement, setup.grid)
    blocks = functools.partial(chunks, make, nodes, client)
    with Progress(model.progress) as bar:
        if store is None:
            tables, totals = into_memory(nodes.shape, blocks(tiles_of(nodes.shape, sides)), bar)
            setup.install(model, tables)
        else:
            if store.header is None:
                store.begin(header.header_for(model, setup, spill, sides), setup.grid, setup.grid.crs)
            totals = into_store(store, nodes, blocks, bar)
    setup.warn_of(totals.lost)
    backend, method = (
        " and ".join(dict(used.most_common())) or "none" for used in (totals.backends, totals.methods)
    )
    share = None if far is None else totals.far / totals.rows
    return BuildReport(
        spill.rows, spill.dropped, None, backend, method, None, share, count, sides, totals.resumed
    )


def _clipped(make: Maker, placement: Placement, grid: Grid, chunk: Grid) -> Block:
    """A block for a store. The ``chunk`` is in the kernel's coordinates, which may not be the ``grid``'s."""
    block, tile = make(chunk), [slice(axis.nodes.start, axis.nodes.stop) for axis in chunk.definition]
    placement.clip(window(grid, tile), block.tables)
    return block


def _plan(setup: Setup, source: Surface, sides: tuple[int, ...]) -> GridPlanSummary:
    """The middle chunk's plan, scaled up to every chunk."""
    middle = window(setup.nodes, middle_tile(setup.grid.shape, sides))
    each = setup.summary(source.describe(middle))
    return dataclasses.replace(
        each,
        tile=sides,
        tiles=count_tiles(setup.grid.shape, sides),
        result_memory=each.result_memory // middle.size * setup.grid.size,
        seconds=each.seconds * setup.grid.size / middle.size,
    )
