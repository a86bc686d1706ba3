"""`gpukern build`: tables of samples in, a grid model out."""

import argparse
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

import gpukern
from gpukern.cli import build_large, build_report, flags
from gpukern.cli.kernel_flags import add_kernel, kernel_and_degree
from gpukern.cli.plot import check_picture, save_picture
from gpukern.cli.report import Report
from gpukern.cli.score import report_errors
from gpukern.cli.tune import add_cv, cv_of

if TYPE_CHECKING:
    from gpukern.io.samples import Samples


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "tables",
        nargs="+",
        metavar="table",
        help="one file of samples or many: text, Parquet, .npy, .npz, .mat or LIBSVM; - is standard input",
    )
    add("-o", "--output", metavar="MODEL.npz", help="where to save the model; GRID.zarr is written in chunks")
    add("--plot", metavar="FILE.png", help="also draw the first target")
    add("--train-rows", type=flags.count, metavar="N", help="build on the first N rows and score on the rest")
    add("--dry-run", action="store_true", help="show the method, tiles, memory and time, and build nothing")
    flags.add_json(parser)
    flags.add_columns(parser, fitting=True)
    add_kernel(parser)

    group = parser.add_argument_group(
        "grid", "with neither --shape nor --resolution, cells resolve the kernel"
    )
    size = group.add_mutually_exclusive_group().add_argument
    size("--shape", type=flags.per_axis(int), metavar="N", help="nodes on each axis, or one count per axis")
    size("--resolution", type=flags.per_axis(float), metavar="CELL", help="node spacing, or one per axis")
    add = group.add_argument
    add("--bounds", type=flags.bounds, metavar="LOW:HIGH,...", help="default: the box round the samples")
    add("--normalize", action="store_true", help="take widths, cells and distances as shares of the bounds")
    add(
        "--max-distance",
        type=flags.per_axis(float),
        metavar="D",
        help="blank nodes farther than this from every sample",
    )
    add("--effective-size", action="store_true", help="also store the effective sample size of each node")
    add("--gradients", action="store_true", help="with --degree 1, also store the slopes")
    flags.add_method(group)
    add_cv(group)
    flags.add_lookup(parser)
    flags.add_engine(parser)
    build_large.add_arguments(parser)
    flags.add_reading(parser)


def run(args: argparse.Namespace) -> int:
    _check_outputs(args)
    model, report = make_model(args), Report()
    store = build_large.open_output(args, model)
    samples, rest = _read(args, model)
    X = y = None
    train = slice(args.train_rows)
    if samples is not None:
        total = len(samples.inputs)
        if args.train_rows and args.train_rows >= total:
            raise ValueError(f"--train-rows {args.train_rows} leaves none of the {total:,} rows to test on")
        build_report.check_drawable(args, samples.input_names)
        X, y, extras = fit_arguments(samples, train)

    if samples is None or build_large.asked_for(args):
        model = build_large.fit_and_report(report, model, args, store, samples, rest)
    else:
        build_report.samples(report, len(samples.inputs[train]), samples)
        if args.dry_run:
            build_report.plan(report, model.plan(X, y, **extras))
        else:
            fit_and_report(report, model, samples, train)

    if not args.dry_run:
        if args.train_rows and samples is not None:
            report_errors(
                report, model, samples.inputs[args.train_rows :], samples.targets[args.train_rows :]
            )
        if args.output:
            if store is None:
                model.save(args.output)
            report.add("model", args.output, output=args.output)
        if args.plot:
            save_picture(gpukern.plot.grid(model, X, y), args.plot)
            report.add("picture", args.plot, plot=args.plot)
    report.show(args.json)
    return 0


def _check_outputs(args: argparse.Namespace) -> None:
    if not (args.output or args.plot or args.train_rows or args.dry_run):
        raise ValueError("give -o MODEL.npz to keep the model (or --plot, --train-rows or --dry-run)")
    if args.output and Path(args.output).suffix.lower() not in (".npz", ".zarr"):
        raise ValueError(
            f"{args.output}: a model is saved as .npz, or in chunks as .zarr; "
            "gpukern export then writes other formats"
        )
    if not build_large.writes_store(args):
        flags.check_output(args.output, *args.tables)
    check_picture(args.plot, *args.tables)


def _read(args: argparse.Namespace, model: Any) -> tuple["Samples | None", "Iterator[Samples] | None"]:
    """All the samples, if they are few or must be in memory; or else their batches, if reading has begun."""
    from gpukern.io import many
    from gpukern.scale.batches import batch_rows

    many.check_paths(args.tables)
    batches = many.read_files(args.tables, flags.roles(args), flags.read_options(args))
    if model.kernel is None:
        return many.whole(batches, "to choose a bandwidth: give --bandwidth, to read them in batches"), None
    if args.train_rows:
        return many.whole(batches, "for --train-rows: keep the rows to test on in a file of their own"), None
    if build_large.asked_for(args):
        return None, None
    return many.few_or_batches(batches, lambda width: batch_rows(args.memory, width))


def make_model(args: argparse.Namespace) -> Any:
    kernel, degree = kernel_and_degree(args)
    if kernel is not None and (args.cv or args.groups):
        raise ValueError(
            "--cv and --groups choose the bandwidth, so they do not apply when a kernel is given"
        )
    grid = ("shape", "resolution", "bounds", "normalize", "max_distance", "effective_size", "gradients")
    return gpukern.GridRegressor(
        kernel,
        degree=degree,
        cv=cv_of(args),
        **flags.given(args, *grid, "method", "tol", "lookup", "outside"),
        **flags.engine_options(args),
    )


def fit_arguments(samples: "Samples", rows: slice) -> tuple[np.ndarray, np.ndarray, dict[str, Any]]:
    """X, y and the keywords of `fit`. A single target is a vector, so that its grid has no last axis of 1."""
    y = samples.targets[rows, 0] if len(samples.target_names) == 1 else samples.targets[rows]
    extras = {"sample_weight": samples.weights, "groups": samples.groups}
    return samples.inputs[rows], y, {key: value[rows] for key, value in extras.items() if value is not None}


def fit_and_report(report: Report, model: Any, samples: "Samples", rows: slice) -> None:
    from gpukern.models.maps.setup import FAR_BANDWIDTHS
    from gpukern.operations.estimates import far_from_samples

    X, y, extras = fit_arguments(samples, rows)
    start = time.perf_counter()
    model.fit(X, y, **extras)
    seconds = time.perf_counter() - start
    model.feature_names_in_ = np.array(samples.input_names, dtype=object)
    model.target_names_ = np.array(samples.target_names, dtype=object)

    far = None
    if (widths := model.kernel_.bandwidths(X.shape[1])) is not None:
        counted = X[extras["sample_weight"] > 0] if "sample_weight" in extras else X
        settings = model._settings(progress=False)
        far = float(np.mean(far_from_samples(model.grid_, counted, FAR_BANDWIDTHS * widths, **settings)))
    build_report.built(report, model, model.plan_.backend, model.plan_.method, seconds, far)
