"""`gpukern tune`: the bandwidth search, shown."""

import argparse
from typing import Any

import gpukern
from gpukern.cli import flags, lines
from gpukern.cli.kernel_flags import add_shape, kernel_options
from gpukern.cli.report import Report
from gpukern.interface import files
from gpukern.interface.words import lengths_text, rounded


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("table", help="the samples; - is standard input")
    parser.add_argument("--plot", metavar="FILE.png", help="also draw the error curve")
    flags.add_json(parser)
    flags.add_modelling(parser)
    flags.add_columns(parser, fitting=True)
    add_shape(parser.add_argument_group("kernel", "a Gaussian by default"))
    parser.set_defaults(bandwidth=None, gamma=None, coef0=None, interpolator=None, tune=False)
    group = flags.add_search(parser)
    add = group.add_argument
    add("--degree", type=int, choices=(0, 1), help="score weighted means (default) or local-linear fits")
    flags.add_method(group)
    flags.add_engine(parser, "float32")
    flags.add_reading(parser, projecting=True)


def run(args: argparse.Namespace) -> int:

    files.check_picture(args.plot, args.table)
    options = (
        flags.search_options(args) | flags.given(args, "degree", "method", "tol") | flags.engine_options(args)
    )
    kernel, geometry = kernel_options(args)["kernel"], flags.geometry_of(args)
    roles = files.Roles(args.inputs, args.targets, args.weights, args.groups)
    samples = files.read_samples(
        [args.table], roles, flags.read_options(args), geometry, "to choose a bandwidth"
    )
    mapped = files.as_mapped(samples, args.transform, geometry)
    units = files.units_of_lengths(samples, geometry)
    selection, held_out = files.search_bandwidth(mapped, geometry, kernel=kernel, **options)

    report = Report()
    lines.report_samples(report, samples)
    _report_curve(report, selection, units)
    report.add("cv", selection.cv, cv=selection.cv, block_size=selection.block_size, places=selection.places)
    best = f"--bandwidth {lengths_text(selection.bandwidth, units, ',', named=False)}"
    if selection.form is not None and "bandwidth" not in selection.form.get_params(deep=False):
        best = f"--kernel '{rounded(selection.kernel).lower()}'"
    report.add("best", best, bandwidth=selection.bandwidth, at_limit=selection.at_limit)
    lines.report_held_out(report, held_out, mapped.legend.column_names, held_out.how(units))
    report.add("error", f"{selection.error:.6g} (held-out mse_sum)", error=selection.error)
    lines.suggest_sphere(report, args, samples.legend)
    if args.plot:
        files.save_picture(gpukern.plot.tuning(selection), args.plot)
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
