"""`gpukern compare`: each interpolator's held-out error and time, and the command that builds the best."""

import argparse
import dataclasses
import shlex
from typing import Any

import numpy as np

import gpukern
from gpukern.cli import flags, lines
from gpukern.cli.plot import fit_to_draw
from gpukern.cli.report import Report
from gpukern.cli.samples import read_whole
from gpukern.geometry.text import lengths_text
from gpukern.io.names import split_names
from gpukern.models.maps.choices import INTERPOLATORS
from gpukern.plot.files import save_picture


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("tables", nargs="+", metavar="table", help="the samples, in one file or many; - is standard input")
    add("--interpolators", type=split_names, metavar="A,B", help=f"default: {','.join(INTERPOLATORS)}")
    add("--block-size", type=flags.lengths, metavar="SIDE", help="of the blocks that are held out")
    add("--plot", metavar="FILE.png", help="also draw the variogram, with kriging's fitted curve")
    flags.add_modelling(parser)
    flags.add_missing(parser)
    flags.add_json(parser)
    flags.add_columns(parser, weights=True)
    flags.add_engine(parser)
    flags.add_reading(parser, projecting=True)


def run(args: argparse.Namespace) -> int:
    flags.check_plot(args.plot, *args.tables)
    options: Any = flags.given(args, "interpolators", "block_size", "missing") | flags.modelling_options(args)
    samples, units = read_whole(args, args.tables, "to compare interpolators", options)
    X, settings = samples.inputs, flags.engine_options(args) | {"geometry": options.pop("geometry", None)}
    found = gpukern.compare(X, samples.targets, samples.weights, **options, **settings)
    found = dataclasses.replace(found, targets=tuple(samples.target_names))

    report = Report()
    lines.report_rows(report, "samples", len(samples.inputs), samples.left_out)
    lines.report_names(report, samples.input_names, samples.target_names)
    text = f"a fifth: random rows, and blocks of {lengths_text(found.block_size, units, ' x ')}"
    report.add("held out", text, block_size=found.block_size)
    trials = {
        name: {
            s: t._asdict() | {"rmse": dict(zip(found.targets, t.rmse, strict=True))} for s, t in own.items()
        }
        for name, own in found.trials.items()
    }
    report.add_table(found.table(), interpolators=trials)
    if args.plot:
        y, name = samples.targets[:, 0], samples.target_names[0]
        y, name = (np.log(y), f"log {name}") if args.transform else (y, name)
        kriging = fit_to_draw(
            gpukern.Kriging(**settings), X, y, samples.weights, [*samples.input_names, name], units
        )
        save_picture(gpukern.plot.variogram(kriging), args.plot)
        report.add("picture", args.plot, plot=args.plot)
    report.add("best", found.best, best=found.best)
    command = shlex.join(
        ["gpukern", "build", *_reading_words(args), "--interpolator", found.best, "-o", "model.npz"]
    )
    report.add("to build it", command, command=command)
    lines.suggest_sphere(report, args, samples.input_names, samples.crs)
    report.show(args.json)
    return 0


def _reading_words(args: argparse.Namespace) -> list[str]:
    """The tables, and the flags that make `build` read them as they were read here."""
    words = list(args.tables)
    modelling = {
        "--geometry": args.geometry and flags.geometry_text(args.geometry),
        "--transform": args.transform,
    }
    for flag, value in (flags.reading_flags(args) | {k: v for k, v in modelling.items() if v}).items():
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
