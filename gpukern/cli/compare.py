"""`gpukern compare`: each interpolator's held-out error and time, and the command that builds the best."""

import argparse
import shlex
from collections.abc import Mapping, Sequence

import gpukern
from gpukern.cli import flags, lines
from gpukern.cli.report import Report
from gpukern.cli.spelling import flag_for
from gpukern.interface import files
from gpukern.interface.words import CHOICES, lengths_text, split_names


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("tables", nargs="+", metavar="table", help="the samples, in one file or many; - is standard input")
    add(
        "--interpolators",
        type=split_names,
        metavar="A,B",
        help=f"default: {','.join(CHOICES['interpolator'])}",
    )
    add("--block-size", type=flags.lengths, metavar="SIDE", help="of the blocks that are held out")
    add("--plot", metavar="FILE.png", help="also draw the variogram, with kriging's fitted curve")
    flags.add_modelling(parser)
    flags.add_covariates(parser)
    flags.add_missing(parser)
    flags.add_json(parser)
    flags.add_columns(parser, weights=True)
    flags.add_engine(parser)
    flags.add_reading(parser, projecting=True)


def run(args: argparse.Namespace) -> int:
    files.check_picture(args.plot, *args.tables)
    geometry, options = flags.geometry_of(args), flags.covariate_options(args)
    roles = files.Roles(
        args.inputs, args.targets, args.weights, covariates=list(options.get("covariates", ()))
    )
    samples = files.read_samples(
        args.tables, roles, flags.read_options(args), geometry, "to compare interpolators"
    )
    settings = flags.engine_options(args) | {"geometry": geometry}
    units = files.units_of_lengths(samples, geometry)
    options |= flags.given(args, "interpolators", "block_size", "missing", "transform")
    found = gpukern.compare(samples, None, **options, **settings)

    report = Report()
    lines.report_samples(report, samples)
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
        mapped = files.as_mapped(samples, args.transform, geometry)
        files.save_picture(files.draw_variogram(gpukern.Kriging(**settings), mapped), args.plot)
        report.add("picture", args.plot, plot=args.plot)
    report.add("best", found.winner, best=found.best)
    chosen = [word for name, value in found.best_arguments.items() for word in _as_flags(name, value)]
    command = shlex.join(["gpukern", "build", *_reading_words(args), *chosen, "-o", "model.npz"])
    report.add("to build it", command, command=command)
    lines.suggest_sphere(report, args, samples.legend)
    report.show(args.json)
    return 0


def _as_flags(name: str, value: str | Sequence[str] | Mapping[str, str | None]) -> list[str]:
    if isinstance(value, Mapping):
        return [word for key, path in value.items() for word in (flag_for(name), f"{key}={path or 'RASTER'}")]
    return [flag_for(name), value if isinstance(value, str) else ",".join(value)]


def _reading_words(args: argparse.Namespace) -> list[str]:
    """The tables, and the flags that make `build` read them as they were read here."""
    words = list(args.tables)
    modelling = {
        "geometry": args.geometry and flags.geometry_text(args.geometry),
        "transform": args.transform,
    }
    for name, value in (flags.reading_flags(args) | {k: v for k, v in modelling.items() if v}).items():
        flag = flag_for(name)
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
