"""`gpukern build`: a table of samples in, a grid model out."""

import argparse
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

import gpukern
from gpukern.cli import flags, saved
from gpukern.cli.kernel_flags import add_kernel, kernel_and_degree
from gpukern.cli.plot import check_picture, save_picture
from gpukern.cli.report import Report
from gpukern.cli.score import report_errors
from gpukern.cli.tune import add_cv, cv_of

if TYPE_CHECKING:
    from gpukern.io.samples import Samples

_FAR_BANDWIDTHS = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("table", help="the samples: text, Parquet, .npy, .npz, .mat or LIBSVM; - is standard input")
    add("-o", "--output", metavar="MODEL.npz", help="where to save the model")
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
    flags.add_reading(parser)


def run(args: argparse.Namespace) -> int:
    from gpukern.io.samples import read_samples

    _check_outputs(args)
    model = make_model(args)
    samples = read_samples(args.table, flags.roles(args), flags.read_options(args))
    total = len(samples.inputs)
    if args.train_rows and args.train_rows >= total:
        raise ValueError(f"--train-rows {args.train_rows} leaves none of the {total:,} rows to test on")
    if args.plot and len(samples.input_names) > 3:
        raise ValueError(f"--plot draws at most 3 inputs, and there are {len(samples.input_names)}")
    train = slice(args.train_rows)
    X, y, extras = fit_arguments(samples, train)

    report = Report()
    saved.report_rows(report, "samples", len(X), samples.dropped)
    saved.report_names(report, samples.input_names, samples.target_names)
    if args.dry_run:
        _report_plan(report, model.plan(X, y, **extras))
        report.show(args.json)
        return 0

    fit_and_report(report, model, samples, train)
    if args.train_rows:
        report_errors(report, model, samples.inputs[len(X) :], samples.targets[len(X) :])
    if args.output:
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
    if args.output and Path(args.output).suffix.lower() != ".npz":
        raise ValueError(f"{args.output}: a model is saved as .npz; gpukern export then writes other formats")
    flags.check_output(args.output, args.table)
    check_picture(args.plot, args.table)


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
    from gpukern.operations import far_from_samples

    X, y, extras = fit_arguments(samples, rows)
    start = time.perf_counter()
    model.fit(X, y, **extras)
    seconds = time.perf_counter() - start
    model.feature_names_in_ = np.array(samples.input_names, dtype=object)
    model.target_names_ = np.array(samples.target_names, dtype=object)

    dim = X.shape[1]
    saved.report_kernel(
        report, model.kernel_, dim, f" (chosen by --cv {model.cv})" if model.selection_ else ""
    )
    saved.report_grid(report, model.grid_)
    plan = model.plan_
    report.add(
        "backend",
        f"{plan.backend}, {model.values_.dtype}",
        backend=plan.backend,
        dtype=str(model.values_.dtype),
    )
    report.add("method", plan.method, method=plan.method)
    report.add("built in", f"{seconds:.2f} s", seconds=seconds)
    if (widths := model.kernel_.bandwidths(dim)) is not None:
        far = np.mean(far_from_samples(model.grid_, X, _FAR_BANDWIDTHS * widths))
        text = f"{far:.1%} are more than {_FAR_BANDWIDTHS} bandwidths from any sample"
        report.add("far nodes", text, far_share=far)


def _report_plan(report: Report, plan: Any) -> None:
    saved.report_kernel(report, plan.kernel, plan.grid.ndim)
    saved.report_grid(report, plan.grid)
    facts = {key: value for key, value in vars(plan).items() if key not in ("grid", "kernel")}
    for line in str(plan).splitlines():
        report.add(*line.split(": ", 1), **facts)
