"""A grid model's `fit`, in this process or on a cluster."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from gpukern.engine.job import Progress
from gpukern.geometry.coordinates import plain_numbers
from gpukern.geometry.tiles import Tile, tiles_of
from gpukern.kernels.units import Units
from gpukern.models.base import result_type, settings_of, take_names
from gpukern.models.maps.assessment import assess
from gpukern.models.maps.parameters import chooses_kernel, needs_all_samples
from gpukern.models.maps.placement import Placement
from gpukern.models.maps.setup import GridPlanSummary, Setup
from gpukern.models.maps.survey import Survey
from gpukern.models.maps.transforms import is_logged, logarithms
from gpukern.operations.arguments import Call
from gpukern.scale.batches import Arrays, task_memory
from gpukern.scale.chunks import chunks
from gpukern.scale.cluster.blocks import TASKS_PER_SLOT, ClusterSamples
from gpukern.scale.cluster.parts import is_dask
from gpukern.scale.cluster.tasks import require_client, results, slots, submit
from gpukern.scale.reach import chunk_sides
from gpukern.scale.recipe import Block
from gpukern.scale.sinks import into_memory
from gpukern.scale.targets import side_by_side

#: The share of the progress bar that a bandwidth search fills, and that a kriging fit does.
_SEARCH, _KRIGING_FIT = 0.8, 0.4


def _search_share(model: Any) -> float:
    return _KRIGING_FIT if model.interpolator == "kriging" else _SEARCH * chooses_kernel(model)


def set_up(model: Any, survey: Survey, bar: Progress) -> tuple[Setup, Arrays]:
    """From checked samples that are all here, whose values are (N,) or (N, C). They come back as (N, C)."""
    assert survey.samples is not None
    X, y, weights = survey.samples
    samples = Arrays(X, y.reshape(len(y), -1), weights)
    survey, progress = dataclasses.replace(survey, samples=samples), bar.part(_search_share(model))
    return Setup(model, survey, y.shape[1:], result_type(model, *samples), progress=progress), samples


def plan_of(model: Any, survey: Survey) -> GridPlanSummary:
    with Progress(model.progress) as bar:
        setup, samples = set_up(model, survey, bar)
    return setup.summary(setup.surface(samples).describe(setup.nodes))


def fit_here(model: Any, survey: Survey, bar: Progress, from_files: bool = False) -> None:
    setup, samples = set_up(model, survey, bar)
    assess(setup, survey, from_files)
    block = setup.surface(samples)(setup.nodes, bar.part(1 - _search_share(model)))
    setup.warn_of(block.lost)
    setup.install(model, block.tables, block.plan)


def fit_on_cluster(model: Any, survey: Survey, bar: Progress) -> None:
    """From samples that are all here."""
    client, (setup, samples) = require_client(model.client), set_up(model, survey, bar)
    assess(setup, survey, client=client)
    if needs_all_samples(model) or survey.fields is not None:
        recipe = dataclasses.replace(
            setup.recipe, memory=task_memory(model.memory), threads=model.threads or 1
        )
        sides = chunk_sides(recipe, setup.nodes, samples.values.shape[1], TASKS_PER_SLOT * slots(client))
        blocks = chunks(
            setup.surface(samples, recipe), setup.nodes, client, tiles_of(setup.grid.shape, sides)
        )
    else:
        with Call((), **settings_of(model)) as call:
            source = ClusterSamples(client, call, *samples, for_grid=True, gaps=model.missing == "skip")
        blocks = _blocks(model, setup, source)
    _gather(model, setup, blocks, bar)


def _by_parts(value: Any, change: Callable[[Any], np.ndarray]) -> Any:
    """``change`` of each part of a Dask collection, as a lazy float64 array; or of anything else, now."""
    if not is_dask(value):
        return change(value)
    meta = np.empty((0,) * value.ndim)
    return (value.map_blocks if hasattr(value, "map_blocks") else value.map_partitions)(change, meta=meta)


def _plain(units: Units, part: Any) -> np.ndarray:
    return np.asarray(plain_numbers("X", part, units)[0], np.float64)


def _in_numbers(model: Any, X: Any) -> Any:
    """Times and quantities as numbers in the units of the first row, which the model keeps."""
    if is_dask(X) and all(
        dtype.kind in "fiub" for dtype in (X.dtypes if hasattr(X, "columns") else [X.dtype])
    ):
        return X
    first = X if not is_dask(X) else X.head(1, npartitions=-1) if hasattr(X, "head") else X[:1].compute()
    if not (units := plain_numbers("X", first)[1]):
        return X
    model.units_ = units
    return _by_parts(X, functools.partial(_plain, units))


def fit_to_dask(model: Any, X: Any, y: Any, weights: Any, groups: Any, bar: Progress) -> None:
    """From samples of which some part is a Dask array or frame."""
    client = require_client(model.client)
    if what := needs_all_samples(model):
        raise ValueError(f"{what} is fitted to samples in memory: compute the Dask inputs first")
    if chooses_kernel(model):
        raise ValueError("a bandwidth is chosen from samples in memory: with Dask inputs, give a kernel")
    series = [getattr(y, "name", None)] * hasattr(y, "index")  # a Dask array's name is its graph's key
    take_names(model, "feature_names_in_", getattr(X, "columns", ()))
    take_names(model, "target_names_", getattr(y, "columns", series))
    model.n_features_in_ = len(X.columns) if hasattr(X, "columns") else (*np.shape(X), 1)[1]
    placement, gaps = Placement.asked_by(model).for_samples(model, None), model.missing == "skip"
    X, y = _in_numbers(model, X), _by_parts(y, logarithms) if is_logged(model) else y
    with Call((), **settings_of(model)) as call:
        try:
            source = ClusterSamples(
                client, call, X, y, weights, for_grid=True, place=placement.placed, gaps=gaps
            )
        except ValueError as error:
            if not (is_logged(model) and "-inf" in str(error)):
                raise
            raise ValueError(f"{error}, as its logarithm: transform='log' needs positive values") from None
    survey = Survey(placement, None, source.outline, source.each, groups)
    setup = Setup(model, survey, () if source.vector else (source.columns,), call.result_type)
    assess(setup, survey, client=client)
    _gather(model, setup, _blocks(model, setup, source), bar)


def _blocks(model: Any, setup: Setup, source: ClusterSamples) -> Iterator[tuple[Tile, Block]]:
    starts = []
    for own in map(source.of_targets, setup.sets):
        recipe = setup.recipe.in_batches(own.outline, threads=model.threads or 1)
        recipe.check(setup.nodes)
        tiles, start = own.chunks(recipe, setup.nodes)
        starts.append(start)

    def start_all(tile: Tile) -> Any:
        return submit(source.client, side_by_side, setup.sets, [start(tile) for start in starts])

    return results(source.client, start if setup.sets[0] is None else start_all, tiles)


def _gather(model: Any, setup: Setup, blocks: Iterator[tuple[Tile, Block]], bar: Progress) -> None:
    with Progress(bar.part(1 - _search_share(model))) as own:
        tables, totals = into_memory(setup.grid.shape, blocks, own)
    setup.warn_of(totals.lost)
    setup.install(model, tables)
