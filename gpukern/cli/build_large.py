"""`gpukern build` beyond memory: samples by way of the disk, a grid in chunks, and clusters."""

import argparse
import contextlib
import dataclasses
import errno
import functools
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gpukern
from gpukern.cli import build_report, flags
from gpukern.cli.report import Report

if TYPE_CHECKING:
    from gpukern.io.samples import Samples
    from gpukern.io.store import StoreBuild
    from gpukern.scale.spill import Spill


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("large builds")
    add = group.add_argument
    add("--resume", action="store_true", help="go on with the .zarr store that this same command began")
    add("--chunks", type=flags.per_axis(int), metavar="N", help="nodes on each axis of a chunk, or per axis")
    add = group.add_mutually_exclusive_group().add_argument
    add("--workers", type=flags.count, metavar="N", help="run on N local Dask workers, of --threads (1) each")
    add("--scheduler", metavar="ADDRESS", help="run on this Dask cluster, whose workers must see the files")


def writes_store(args: argparse.Namespace) -> bool:
    return bool(args.output) and Path(args.output).suffix.lower() == ".zarr"


def asked_for(args: argparse.Namespace) -> bool:
    """Whether the grid is built in chunks, however few the samples."""
    return writes_store(args) or any(flag is not None for flag in (args.chunks, args.workers, args.scheduler))


def open_output(args: argparse.Namespace, model: Any) -> "StoreBuild | None":
    """The store to write, if any. One that is there already is only ever resumed, and never replaced."""
    if not writes_store(args):
        if args.resume:
            raise ValueError("--resume goes on with a store: give -o GRID.zarr")
        return None
    from gpukern.io.store import StoreBuild
    from gpukern.models.maps.files import require_same_parameters

    if not Path(args.output).absolute().parent.is_dir():
        raise ValueError(f"{args.output}: the folder {Path(args.output).parent} does not exist")
    if args.dry_run:
        return None
    store = StoreBuild(args.output)
    if store.header is not None and not args.resume:
        state, remedy = ("a finished", "") if store.finished else ("an unfinished", "go on with --resume, ")
        raise ValueError(f"{args.output} is {state} store: {remedy}delete it, or choose another name")
    require_same_parameters(store, model, args.chunks)
    return store


def _client(args: argparse.Namespace) -> contextlib.AbstractContextManager[Any]:
    from gpukern.scale.cluster import workers

    if args.scheduler is not None and not args.dry_run:
        return workers.scheduler_at(args.scheduler)
    return (
        workers.local_cluster(args.workers) if args.workers and not args.dry_run else contextlib.nullcontext()
    )


@contextlib.contextmanager
def _scratch(args: argparse.Namespace, store: "StoreBuild | None") -> Iterator[Path]:
    """Beside the output, which workers can see, and which unlike many a /tmp is not held in memory."""
    if store is None:
        beside = Path(args.output).absolute().parent if args.output else None
        with tempfile.TemporaryDirectory(
            prefix=".gpukern-samples-", dir=beside, ignore_cleanup_errors=True
        ) as folder:
            yield Path(folder)
        return
    try:
        with store.scratch() as own:
            yield own
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise OSError(
            error.errno, f"{error.strerror}; make room, and go on with --resume", args.output
        ) from None


def _spill(
    args: argparse.Namespace,
    samples: "Samples | None",
    batches: "Iterator[Samples] | None",
    folder: Path,
    client: Any,
) -> "Spill":
    from gpukern.scale.spill import spill_files, spill_samples

    parts = batches if samples is None else [samples]
    if parts is None:
        return spill_files(
            args.tables, flags.roles(args), flags.read_options(args), folder, args.memory, client
        )
    return spill_samples(parts, args.tables[0], folder / "samples", args.memory)


def _listed(counts: Counter[str]) -> str:
    return " and ".join(name for name, _ in counts.most_common()) or "none"


def fit_and_report(
    report: Report,
    model: Any,
    args: argparse.Namespace,
    store: "StoreBuild | None",
    samples: "Samples | None",
    batches: "Iterator[Samples] | None",
) -> Any:
    """The fitted model, from the ``samples``, their ``batches`` or, given neither, the files."""
    from gpukern.engine.job import Progress
    from gpukern.models.maps.files import SpilledFit
    from gpukern.scale.cluster.tasks import slots

    model._call()  # a bad setting is refused before the files are read
    start, choose = time.perf_counter(), None
    if samples is not None:
        arrays = {name: getattr(samples, name) for name in ("inputs", "targets", "weights", "groups")}
        arrays = {name: None if array is None else array[: args.train_rows] for name, array in arrays.items()}
        samples = dataclasses.replace(samples, **arrays)
        choose = functools.partial(model._select, *arrays.values(), args.progress)
    with _scratch(args, store) as folder, _client(args) as client:
        spill = _spill(args, samples, batches, folder, client)
        build_report.check_drawable(args, spill.input_names)
        build_report.samples(report, spill.rows, spill)
        fit = SpilledFit(
            model,
            spill,
            choose,
            args.chunks,
            store=store,
            in_memory=not writes_store(args),
            slots=None if client is None else slots(client),
        )
        if args.dry_run:
            build_report.plan(report, fit.plan())
            return model
        if store is not None and store.finished:
            model = gpukern.load(args.output)
            build_report.grid(report, model)
            report.add(
                "chunks", f"all {fit.count:,} were written already", chunks=fit.count, resumed=fit.count
            )
            return model
        with Progress(args.progress) as bar:
            totals = fit.into_memory(client, bar) if store is None else fit.into_store(client, bar)
    model = model if store is None else gpukern.load(args.output)
    far = None if fit.recipe.far is None else totals.far / totals.rows
    seconds = time.perf_counter() - start
    build_report.built(report, model, _listed(totals.backends), _listed(totals.methods), seconds, far)
    text = f"{fit.count:,} of {' x '.join(map(str, fit.sides))} nodes"
    text += f", {fit.resumed:,} written already" * bool(fit.resumed)
    report.add("chunks", text, chunks=fit.count, chunk_shape=fit.sides, resumed=fit.resumed)
    return model
