"""A grid model fitted to what was read from files: at once, or from a spill in chunks."""

from __future__ import annotations

import dataclasses
import functools
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gpukern.engine.job import Progress
from gpukern.geometry.grid import Grid, as_plain_grid, window
from gpukern.geometry.tiles import count_tiles, middle_tile, tiles_of
from gpukern.io.read.samples import Samples
from gpukern.io.read.table import DROPPED
from gpukern.io.store import StoreBuild
from gpukern.kernels.units import column_units
from gpukern.models.base import result_type, settings_of, take_names
from gpukern.models.maps import header
from gpukern.models.maps.assessment import assess
from gpukern.models.maps.fitting import fit_here, plan_of
from gpukern.models.maps.interpolators import Surface
from gpukern.models.maps.parameters import needs_all_samples
from gpukern.models.maps.placement import Placement
from gpukern.models.maps.regressor import GridRegressor
from gpukern.models.maps.setup import GridPlanSummary, Setup, far_distance, finish
from gpukern.models.maps.survey import Survey
from gpukern.operations.estimates import far_from_samples
from gpukern.operations.training import check_weights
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
    #: Rows, by the reason.
    left_out: Counter[str]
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

    @property
    def dropped(self) -> int:
        """The rows that were left out for a missing value."""
        return self.left_out[DROPPED]


def _placed(model: GridRegressor, placement: Placement, read: Samples | Spill) -> Placement:
    """Give the model the names of samples, which were projected as they were read."""
    model.n_features_in_ = len(read.input_names)
    take_names(model, "feature_names_in_", read.input_names)
    take_names(model, "target_names_", read.target_names)
    if any(read.times):
        model.units_ = column_units(read.times)
    return dataclasses.replace(placement, source=None).for_samples(model, read.crs)


def survey_of(model: GridRegressor, placement: Placement, samples: Samples, by: str | None) -> Survey:
    """Samples that were read whole. ``by`` is as for `gpukern.build`."""
    # A single target is a vector, so that its grid has no last axis of 1.
    X, y = samples.inputs, samples.targets[:, 0] if len(samples.target_names) == 1 else samples.targets
    arrays, placement = (
        Arrays(X, y, check_weights(samples.weights, len(X))),
        _placed(model, placement, samples),
    )
    survey = Survey.of(model, placement, arrays, samples.groups, by if samples.by is None else samples.by)
    if samples.by is not None and survey.fields is not None:
        survey.fields = dataclasses.replace(survey.fields, name=samples.by_name)
    return survey


def as_mapped(model: GridRegressor, samples: Samples, survey: Survey) -> Samples:
    """The samples in their survey's form, for a spill."""
    assert survey.samples is not None
    (X, y, weights), names = survey.samples, list(model.target_names_)
    return dataclasses.replace(
        samples, inputs=X, targets=y.reshape(len(y), -1), weights=weights, target_names=names
    )


def fit_at_once(model: GridRegressor, survey: Survey, samples: Samples, dry_run: bool) -> BuildReport:
    assert survey.samples is not None
    (X, y, weights), report = survey.samples, BuildReport(len(samples.inputs), samples.left_out)
    if dry_run:
        model.fields_ = survey.fields
        report.plan, model.axis_names_ = plan_of(model, survey), survey.placement.axis_names(model)
        return report
    start = time.perf_counter()
    with Progress(model.progress) as bar:
        fit_here(model, survey, bar, from_files=True)
    plan = model.plan_
    assert plan is not None
    report.backend, report.method, report.seconds = plan.backend, plan.method, time.perf_counter() - start
    if (far := far_distance(model, plan.kernel, X.shape[1])) is not None:
        # With gaps, it is that of the target with the fewest samples.
        counted = (
            True if model.counts_ is None else ~np.isnan(y.reshape(len(y), -1)[:, model.counts_.argmin()])
        )
        counted &= True if weights is None else weights > 0
        nodes = as_plain_grid(model.grid_, model.grid_.units)
        beyond = far_from_samples(
            nodes, X if np.all(counted) else X[counted], far, **settings_of(model, progress=False)
        )
        report.far_share = float(np.mean(beyond))
    return report


def fit_in_chunks(
    model: GridRegressor,
    placement: Placement,
    spill: Spill,
    survey: Survey | None,
    sides: Any,
    store: StoreBuild | None,
    client: Any,
    to_store: bool,
    dry_run: bool,
) -> BuildReport:
    """Into the model, or else into the ``store``. Some need the ``survey`` of samples in memory too."""
    outline, columns, earlier = require_samples(spill.outline), len(spill.target_names), None
    if store is not None and store.header is not None:
        header.require_same_samples(store, spill)
        earlier, sides = header.earlier_choice(store.header), store.header["chunks"]
    survey = dataclasses.replace(
        survey or Survey(_placed(model, placement, spill)), outline=outline, each=spill.each
    )
    arrays = survey.samples
    if arrays is not None:
        arrays = survey.samples = arrays._replace(values=arrays.values.reshape(-1, columns))
    rows = spill.rows if survey.as_given is None else survey.as_given[0]
    setup = Setup(
        model,
        survey,
        (columns,) * (columns > 1 or survey.fields is not None),
        result_type(model, outline.extremes.rows),
        progress=model.progress,
        earlier=earlier,
        in_memory=not to_store,
    )
    nodes, far = setup.nodes, far_distance(model, setup.kernel, setup.grid.ndim)
    recipe = setup.recipe.in_batches(
        outline, far=far, threads=model.threads if client is None else model.threads or 1
    )
    whole = bool(needs_all_samples(model)) or survey.fields is not None
    for targets in setup.sets if survey.fields is None else ():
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
    count = count_tiles(nodes.shape, sides)
    source = (
        setup.surface(arrays, recipe)
        if whole and arrays is not None
        else by_target(setup.sets, functools.partial(SpillFiles, recipe, spill))
    )
    if dry_run:
        model.axis_names_, model.fields_ = setup.axis_names, setup.fields
        return BuildReport(rows, spill.left_out, _plan(setup, source, sides))
    if store is not None and store.finished:
        return BuildReport(rows, spill.left_out, chunks=count, chunk_shape=sides, resumed=count)

    if store is None or store.header is None:
        assess(setup, survey, cheap=True, client=client)
    finishing = functools.partial(finish, setup.placement, setup.logged)
    make = source if store is None else functools.partial(_finished, source, finishing, setup.grid)
    blocks = functools.partial(chunks, make, nodes, client)
    with Progress(model.progress) as bar:
        if store is None:
            tables, totals = into_memory(nodes.shape, blocks(tiles_of(nodes.shape, sides)), bar)
            setup.install(model, tables)
        else:
            if store.header is None:
                store.begin(
                    header.header_for(model, setup, spill, sides), setup.grid, setup.grid.crs, setup.fields
                )
            totals = into_store(store, nodes, blocks, bar)
    setup.warn_of(totals.lost)
    backend, method = (
        " and ".join(dict(used.most_common())) or "none" for used in (totals.backends, totals.methods)
    )
    share = None if far is None else totals.far / totals.rows
    return BuildReport(rows, spill.left_out, None, backend, method, None, share, count, sides, totals.resumed)


def _finished(make: Maker, finishing: Callable[..., None], grid: Grid, chunk: Grid) -> Block:
    """A block for a store. The ``chunk`` is in the kernel's coordinates, which may not be the ``grid``'s."""
    block, tile = make(chunk), [slice(axis.nodes.start, axis.nodes.stop) for axis in chunk.definition]
    finishing(window(grid, tile), block.tables)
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
