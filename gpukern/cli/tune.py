"""`gpukern tune`: the bandwidth search, shown."""

import argparse
from typing import Any

import numpy as np

import gpukern
from gpukern.cli import flags, lines
from gpukern.cli.kernel_flags import add_shape, kernel_options
from gpukern.cli.report import Report
from gpukern.cli.samples import read_whole
from gpukern.geometry.text import lengths_text, rounded


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("table", help="the samples; - is standard input")
    parser.add_argument("--plot", metavar="FILE.png", help="also draw the error curve")
    flags.add_json(parser)
    flags.add_modelling(parser)
    flags.add_columns(parser, fitting=True)
    add_shape(parser.add_argument_group("kernel", "a Gaussian by default"))
    parser.set_defaults(bandwidth=None, gamma=None, coef0=None, interpolator=None, tune=False)
    group = add_search(parser)
    add = group.add_argument
    add("--degree", type=int, choices=(0, 1), help="score weighted means (default) or local-linear fits")
    flags.add_method(group)
    flags.add_engine(parser)
    flags.add_reading(parser, projecting=True)


def add_search(parser: argparse.ArgumentParser) -> Any:
    group = parser.add_argument_group("holding out", "to choose a bandwidth, and to measure the error")
    add = group.add_argument
    add(
        "--cv",
        choices=("loo", "groups", "blocks", "scott", "silverman"),
        help="what is held out at a time, or a rule (default: loo, or groups if there are --groups)",
    )
    add("--block-size", type=flags.lengths, metavar="SIDE", help="default: that of the gaps in the data")
    add("--limits", type=flags.limits, metavar="LOW:HIGH", help="the range to search, or one per axis")
    add(
        "--per-axis",
        action=argparse.BooleanOptionalAction,
        help="a bandwidth for each axis (default), or one",
    )
    return group


def search_options(args: argparse.Namespace) -> dict[str, Any]:
    cv = args.cv or ("groups" if args.groups else "blocks" if args.block_size else "loo")
    if (cv == "groups") != bool(args.groups):
        raise ValueError("--cv groups and --groups COLUMN go together")
    return {"cv": cv} | flags.given(args, "block_size", "limits", "per_axis")


def run(args: argparse.Namespace) -> int:
    from gpukern.models.maps.assessment import HeldOutError
    from gpukern.plot.files import save_picture

    flags.check_plot(args.plot, args.table)
    options = search_options(args) | flags.given(args, "degree", "method", "tol") | flags.engine_options(args)
    options["kernel"], options["geometry"] = (
        kernel_options(args)["kernel"],
        flags.modelling_options(args).get("geometry"),
    )
    samples, units = read_whole(args, [args.table], "to choose a bandwidth", options)
    y = np.log(samples.targets) if args.transform else samples.targets
    selection = gpukern.select_bandwidth(
        samples.inputs, y, sample_weight=samples.weights, groups=samples.groups, **options
    )

    report, names = Report(), [f"log {name}" if args.transform else name for name in samples.target_names]
    lines.report_rows(report, "samples", len(samples.inputs), samples.left_out)
    lines.report_names(report, samples.input_names, samples.target_names)
    _report_curve(report, selection, units)
    report.add("cv", selection.cv, cv=selection.cv, block_size=selection.block_size, places=selection.places)
    best = f"--bandwidth {lengths_text(selection.bandwidth, units, ',', named=False)}"
    if selection.form is not None and "bandwidth" not in selection.form.get_params(deep=False):
        best = f"--kernel '{rounded(selection.kernel).lower()}'"
    report.add("best", best, bandwidth=selection.bandwidth, at_limit=selection.at_limit)
    lines.report_held_out(report, HeldOutError.of_search(selection), names, units)
    report.add("error", f"{selection.error:.6g} (held-out mse_sum)", error=selection.error)
    lines.suggest_sphere(report, args, samples.input_names, samples.crs)
    if args.plot:
        save_picture(gpukern.plot.tuning(selection), args.plot)
        report.add("picture", args.plot, plot=args.plot)
    report.show(args.json)
    return 0


def _report_curve(report: Report, selection: Any, units: Any) -> None:
    """People get the scan and the best point; scripts get every candidate."""
    points = list(zip(*selection.curve, strict=True))
    curve = [{"bandwidth": widths, "error": error, "scanned": scanned} for widths, error, scanned in points]
    report.add("curve", f"{'RMSE':<12}bandwidth", curve=curve)
    for widths, error, scanned in points:
        best = tuple(widths) == selection.bandwidth
        if scanned or best:
            report.add("", f"{error**0.5:<12.6g}{lengths_text(widths, units)}{'  <- best' * best}")
