"""`gpukern tune`: the bandwidth search, shown."""

import argparse
from typing import Any

import gpukern
from gpukern.cli import flags, saved
from gpukern.cli.report import Report, listed
from gpukern.plot.files import save_picture


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("table", help="the samples; - is standard input")
    parser.add_argument("--plot", metavar="FILE.png", help="also draw the error curve")
    flags.add_json(parser)
    flags.add_columns(parser, fitting=True)
    group = parser.add_argument_group("search")
    add_cv(group)
    add = group.add_argument
    add(
        "--block-size",
        type=flags.per_axis(float),
        metavar="SIDE",
        help="default: that of the gaps in the data",
    )
    add("--limits", type=flags.bounds, metavar="LOW:HIGH", help="the range to search, or one per axis")
    add(
        "--per-axis",
        action=argparse.BooleanOptionalAction,
        help="a bandwidth for each axis (default), or one",
    )
    add("--degree", type=int, choices=(0, 1), help="score weighted means (default) or local-linear fits")
    flags.add_method(group)
    flags.add_engine(parser)
    flags.add_reading(parser, projecting=True)


def add_cv(group: Any) -> None:
    group.add_argument(
        "--cv",
        choices=("loo", "groups", "blocks", "scott", "silverman"),
        help="how the bandwidth is chosen (default: loo, or groups if there are --groups)",
    )


def cv_of(args: argparse.Namespace) -> str:
    cv = args.cv or ("groups" if args.groups else "loo")
    if (cv == "groups") != bool(args.groups):
        raise ValueError("--cv groups and --groups COLUMN go together")
    return cv


def run(args: argparse.Namespace) -> int:
    from gpukern.io.samples import Roles, read_samples

    flags.check_plot(args.plot, args.table)
    options = flags.given(args, "block_size", "per_axis", "degree", "method", "tol")
    options["cv"] = cv_of(args)
    if args.limits:
        options["limits"] = tuple(zip(*args.limits, strict=True))
    samples = read_samples(
        args.table, Roles(args.inputs, args.targets, args.weights, args.groups), flags.read_options(args)
    )
    selection = gpukern.select_bandwidth(
        samples.inputs,
        samples.targets,
        sample_weight=samples.weights,
        groups=samples.groups,
        **options,
        **flags.engine_options(args),
    )

    report = Report()
    saved.report_rows(report, "samples", len(samples.inputs), samples.dropped)
    saved.report_names(report, samples.input_names, samples.target_names)
    _report_curve(report, selection)
    blocks = f", of {listed(selection.block_size, ' x ')}" if selection.block_size else ""
    twins = f", each of {selection.places:,} places with its twins" if selection.places else ""
    report.add(
        "cv",
        selection.cv + blocks + twins,
        cv=selection.cv,
        block_size=selection.block_size,
        places=selection.places,
    )
    flag = f"--bandwidth {listed(selection.bandwidth, ',')}"
    report.add("best", flag, bandwidth=selection.bandwidth, at_limit=selection.at_limit)
    report.add("error", f"{selection.error:.6g} (held-out mse_sum)", error=selection.error)
    if args.plot:
        save_picture(gpukern.plot.tuning(selection), args.plot)
        report.add("picture", args.plot, plot=args.plot)
    report.show(args.json)
    return 0


def _report_curve(report: Report, selection: Any) -> None:
    """People get the scan and the best point; scripts get every candidate."""
    points = list(zip(*selection.curve, strict=True))
    curve = [{"bandwidth": widths, "error": error, "scanned": scanned} for widths, error, scanned in points]
    report.add("curve", f"{'error':<12}bandwidth", curve=curve)
    for widths, error, scanned in points:
        best = tuple(widths) == selection.bandwidth
        if scanned or best:
            report.add("", f"{error:<12.6g}{listed(widths)}{'  <- best' * best}")
