"""`gpukern compare`: each interpolator's held-out error and time, and the command that builds the best."""

import argparse
import dataclasses
import shlex
from typing import Any

import gpukern
from gpukern.cli import flags, saved
from gpukern.cli.plot import variogram_of
from gpukern.cli.report import Report, listed
from gpukern.io.names import split_names
from gpukern.models.maps.choices import INTERPOLATORS
from gpukern.plot.files import save_picture


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("tables", nargs="+", metavar="table", help="the samples, in one file or many; - is standard input")
    add("--interpolators", type=split_names, metavar="A,B", help=f"default: {','.join(INTERPOLATORS)}")
    add("--block-size", type=flags.per_axis(float), metavar="SIDE", help="of the blocks that are held out")
    add("--plot", metavar="FILE.png", help="also draw the variogram, with kriging's fitted curve")
    flags.add_missing(parser)
    flags.add_json(parser)
    flags.add_columns(parser, weights=True)
    flags.add_engine(parser)
    flags.add_reading(parser, projecting=True)


def run(args: argparse.Namespace) -> int:
    from gpukern.io import many
    from gpukern.io.samples import Roles

    flags.check_plot(args.plot, *args.tables)
    many.check_paths(args.tables)
    batches = many.read_files(
        args.tables, Roles(args.inputs, args.targets, args.weights), flags.read_options(args)
    )
    samples, settings = many.whole(batches, "to compare interpolators"), flags.engine_options(args)
    arrays = samples.inputs, samples.targets, samples.weights
    options: Any = flags.given(args, "interpolators", "block_size", "missing") | settings
    found = gpukern.compare(*arrays, **options)
    found = dataclasses.replace(found, targets=tuple(samples.target_names))

    report = Report()
    saved.report_rows(report, "samples", len(samples.inputs), samples.dropped)
    saved.report_names(report, samples.input_names, samples.target_names)
    text = f"a fifth: random rows, and blocks of {listed(found.block_size, ' x ')}"
    report.add("held out", text, block_size=found.block_size)
    trials = {
        name: {
            s: t._asdict() | {"rmse": dict(zip(found.targets, t.rmse, strict=True))} for s, t in own.items()
        }
        for name, own in found.trials.items()
    }
    report.add_table(found.table(), interpolators=trials)
    if args.plot:
        first = samples.inputs, samples.targets[:, 0], samples.weights, samples.target_names[0]
        save_picture(variogram_of(gpukern.Kriging(**settings), *first), args.plot)
        report.add("picture", args.plot, plot=args.plot)
    report.add("best", found.best, best=found.best)
    command = shlex.join(
        ["gpukern", "build", *_reading_words(args), "--interpolator", found.best, "-o", "model.npz"]
    )
    report.add("to build it", command, command=command)
    report.show(args.json)
    return 0


def _reading_words(args: argparse.Namespace) -> list[str]:
    """The tables, and the flags that make `build` read them as they were read here."""
    words = list(args.tables)
    for flag, value in flags.reading_flags(args).items():
        if isinstance(value, bool):
            words.append(flag if value else f"--no-{flag[2:]}")
        elif flag == "--nodata":
            words += [f"{flag}={one}" for one in value]
        elif isinstance(value, list | tuple):
            names = ('"' + n.replace('"', '""') + '"' if set(n) & set(',"') else n for n in map(str, value))
            words += [flag, ",".join(names)]
        else:
            words += [flag, {"\t": "tab", " ": "space"}.get(value, str(value))]
    return words
