"""`build`: files of samples in, and a grid model out, in memory or chunk by chunk in a Zarr store."""

from __future__ import annotations

import contextlib
import dataclasses
import errno
import functools
import os
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gpukern import plot as pictures
from gpukern.io.archive import FilePath
from gpukern.io.atomic import check_output, tidied
from gpukern.io.fields import COLUMNS
from gpukern.io.names import split_names
from gpukern.io.read import many
from gpukern.io.read.options import ReadOptions
from gpukern.io.read.samples import Roles, Samples
from gpukern.io.store import StoreBuild
from gpukern.io.write.rasters import check_raster, is_raster, write_model
from gpukern.kernels.base import Kernel
from gpukern.models.base import result_type, settings_of
from gpukern.models.maps import header
from gpukern.models.maps.files import as_mapped, fit_at_once, fit_in_chunks, survey_of
from gpukern.models.maps.parameters import check_choices, chooses_kernel, needs_all_samples
from gpukern.models.maps.placement import Placement
from gpukern.models.maps.reading import SampleReader
from gpukern.models.maps.regressor import GridRegressor
from gpukern.models.storage import load
from gpukern.operations.arguments import whole_number
from gpukern.operations.overrides import changed, warn_overridden
from gpukern.plot.files import check_picture, save_picture
from gpukern.scale.batches import batch_rows
from gpukern.scale.cluster import workers as clusters
from gpukern.scale.cluster.tasks import require_client
from gpukern.scale.spill import Spill, spill_files, spill_samples


def build(
    files: FilePath | Sequence[FilePath],
    output: FilePath | None = None,
    kernel: Kernel | None = None,
    *,
    inputs: Any = (),
    targets: Any = (),
    weights: str | None = None,
    groups: str | None = None,
    by: str | None = None,
    train_rows: int | None = None,
    plot: FilePath | None = None,
    dry_run: bool = False,
    resume: bool = False,
    chunks: Any = None,
    workers: int | None = None,
    scheduler: str | None = None,
    **options: Any,
) -> GridRegressor:
    """Fit a `GridRegressor` to tables of samples, which need not fit in memory, as ``gpukern build`` does.

    ``output`` is a ``.npz`` file, a ``.zarr`` store that is written in chunks, a raster such as
    ``.tif``, or None to keep the model in memory alone. Each other keyword is the flag of that name.
    ``options`` are those of `GridRegressor`, with ``dtype`` float32 by default, and the reading flags, such
    as ``delimiter`` and ``drop_missing``.

    It returns the model, whose ``build_`` says what was read and done.
    """
    paths = [os.fspath(path) for path in ([files] if isinstance(files, str | os.PathLike) else files)]
    output, plot = (None if path is None else os.fspath(path) for path in (output, plot))
    reading = _reading(options)
    roles = Roles(_listed(inputs), _listed(targets), weights, groups, None if by == COLUMNS else by)
    options = {"dtype": "float32", "cv": "groups" if groups else "loo"} | options
    model = GridRegressor(kernel, **options)
    result_type(model)  # a bad setting is refused before the files are read
    check_choices(model, groups)
    if roles.by and train_rows:
        raise ValueError("--train-rows does not go with --by COLUMN: score the model on a file of its own")
    if sum(place is not None for place in (workers, scheduler, model.client)) > 1:
        raise ValueError("give one of workers, scheduler and client")
    for name, count in (("train_rows", train_rows), ("workers", workers)):
        if count is not None:
            whole_number(name, count, 1)
    suffix = "" if output is None else Path(output).suffix.lower()
    to_store, raster = suffix == ".zarr", output if output is not None and is_raster(output) else None
    sources = [*paths, *(os.fspath(p) for p in (model.like, model.clip) if isinstance(p, str | os.PathLike))]
    store = _open_output(model, output, sources, to_store, resume, chunks, dry_run)
    check_picture(plot, *sources)
    many.check_paths(paths)
    if raster is not None:
        _warn_of_unwritten(model, raster, bool(train_rows))
    placement = Placement.asked_by(model)
    reading = dataclasses.replace(
        reading, crs=model.crs, to_crs=model.to_crs, to_crs_if_known=placement.crs, missing=model.missing
    )

    in_chunks = to_store or any(given is not None for given in (chunks, workers, scheduler, model.client))
    reader = SampleReader.for_model(model, placement, roles, reading)
    samples, batches = _read(model, reader(paths), "--by" if by else train_rows and "--train-rows", in_chunks)
    held_out = None
    if samples is not None and train_rows:
        if train_rows >= len(samples.inputs):
            raise ValueError(
                f"--train-rows {train_rows} leaves none of the {len(samples.inputs):,} rows to test on"
            )
        held_out, samples = (
            (samples.inputs[train_rows:], samples.targets[train_rows:]),
            samples.first(train_rows),
        )

    survey = None if samples is None else survey_of(model, placement, samples, by)
    if samples is not None and survey is not None and not in_chunks:
        _check_inputs(samples, plot, raster)
        report = fit_at_once(model, survey, samples, dry_run)
    else:
        start = time.perf_counter()
        with _scratch(output, store) as folder, _client(model, workers, scheduler, dry_run) as client:
            if samples is not None and survey is not None:
                spill = spill_samples(
                    [as_mapped(model, samples, survey)], paths[0], folder / "samples", model.memory
                )
            elif batches is not None:
                spill = spill_samples(map(reader.mapped, batches), paths[0], folder / "samples", model.memory)
            else:
                spill = spill_files(paths, reader.as_mapped, folder, model.memory, client)
            _check_inputs(spill, plot, raster)
            report = fit_in_chunks(model, placement, spill, survey, chunks, store, client, to_store, dry_run)
        if store is not None:
            own = settings_of(model)
            model = load(store.label).set_params(
                **{name: own[name] for name in own if name not in ("dtype", "geometry")}
            )
        report.seconds = None if report.method is None else time.perf_counter() - start
    model.build_ = dataclasses.replace(report, held_out=held_out)
    if raster is not None and not dry_run:
        write_model(raster, model)
    elif output is not None and not to_store and not dry_run:
        model.save(output)
    if plot is not None and not dry_run:
        drawn = () if samples is None or roles.by else (samples.inputs, samples.targets)
        save_picture(pictures.grid(model, *drawn, crs=model.crs_), plot)
    return model


def _listed(names: Any) -> list[str]:
    return split_names(names) if isinstance(names, str) else list(map(str, np.atleast_1d(names)))


def _reading(options: dict[str, Any]) -> ReadOptions:
    """Take the reading flags out of ``options``, but for those that are the model's."""
    flags = {field.name for field in dataclasses.fields(ReadOptions)} - set(GridRegressor().get_params())
    given = {name: options.pop(name) for name in flags & set(options)}
    given["nodata"] = tuple(map(str, np.atleast_1d(given.get("nodata", ()))))
    if "variables" in given:
        warn_overridden("variables", variable=options.pop("variable", None))
    given.setdefault("variables", tuple(_listed(options.pop("variable", ()))))
    return ReadOptions(**given)


def _open_output(
    model: GridRegressor,
    output: str | None,
    paths: list[str],
    to_store: bool,
    resume: bool,
    chunks: Any,
    dry_run: bool,
) -> StoreBuild | None:
    """The store to write, if any. One that is there already is only ever resumed, and never replaced."""
    if output is None or not to_store:
        if output is not None and is_raster(output):
            check_raster(output)
        elif output is not None and Path(output).suffix.lower() != ".npz":
            raise ValueError(
                f"{output}: a model is saved as .npz, or in chunks as .zarr, and its map as a raster such "
                "as .tif or .nc; gpukern export then writes other formats"
            )
        if resume:
            raise ValueError("--resume goes on with a store: give -o GRID.zarr")
        check_output(output, *paths)
        return None
    if not Path(output).absolute().parent.is_dir():
        raise ValueError(f"{output}: the folder {Path(output).parent} does not exist")
    if dry_run:
        return None
    store = StoreBuild(output)
    if store.header is not None and not resume:
        state, remedy = ("a finished", "") if store.finished else ("an unfinished", "go on with --resume, ")
        raise ValueError(f"{output} is {state} store: {remedy}delete it, or choose another name")
    header.require_same_parameters(store, model, chunks)
    return store


def _warn_of_unwritten(model: GridRegressor, raster: str, scored: bool) -> None:
    unwritten = changed(model, "gradients", "effective_size", *(() if scored else ("lookup", "outside")))
    warn_overridden(f"the output {raster}, which holds the map and not the model", **unwritten)


def _read(
    model: GridRegressor, batches: Iterator[Samples], flag: Any, in_chunks: bool
) -> tuple[Samples | None, Iterator[Samples] | None]:
    """All the samples, if they are few or must be in memory; or else their batches, if reading has begun.

    ``flag`` names one that needs them in memory, if any does.
    """
    if what := needs_all_samples(model):
        return many.whole(batches, f"for {what}: the plain smooth reads them in batches"), None
    if chooses_kernel(model):
        return many.whole(batches, "to choose a bandwidth: give --bandwidth, to read them in batches"), None
    if model.assess or model.cv in ("groups", "blocks"):
        return many.whole(
            batches, "to measure a held-out error: give --no-assess, to read them in batches"
        ), None
    if flag:
        return many.whole(batches, f"for {flag}: split the file, and give one part at a time"), None
    return (
        (None, None)
        if in_chunks
        else many.few_or_batches(batches, functools.partial(batch_rows, model.memory))
    )


def _check_inputs(read: Samples | Spill, plot: FilePath | None, raster: str | None) -> None:
    if raster is not None:
        check_raster(raster, len(read.input_names))
    if plot is not None and len(read.input_names) > 3:
        raise ValueError(f"--plot draws at most 3 inputs, and there are {len(read.input_names)}")


def _client(
    model: GridRegressor, workers: int | None, scheduler: str | None, dry_run: bool
) -> contextlib.AbstractContextManager[Any]:
    if dry_run or (workers is None and scheduler is None):
        return contextlib.nullcontext(
            None if dry_run or model.client is None else require_client(model.client)
        )
    return clusters.scheduler_at(str(scheduler)) if workers is None else clusters.local_cluster(workers)


@contextlib.contextmanager
def _scratch(output: FilePath | None, store: StoreBuild | None) -> Iterator[Path]:
    """Beside the output, which workers can see, and which unlike many a /tmp is not held in memory."""
    if store is None:
        beside = None if output is None else Path(output).absolute().parent
        folder = tempfile.TemporaryDirectory(
            prefix=".gpukern-samples-", dir=beside, ignore_cleanup_errors=True
        )
        with tidied(folder.cleanup):
            yield Path(folder.name)
        return
    try:
        with store.scratch() as own:
            yield own
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise OSError(error.errno, f"{error.strerror}; make room, and go on with --resume", output) from None
