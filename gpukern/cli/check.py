"""`gpukern check`: each row's held-out residual, and the rows that are suspect."""

import argparse
from typing import Any

import numpy as np

import gpukern
from gpukern.cli import flags, lines
from gpukern.cli.report import Report
from gpukern.interface import files
from gpukern.interface.words import date_text

#: The suspects, and the groups of them, that are printed. JSON and the table have all.
_LISTED, _LISTED_GROUPS = 20, 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("table", help="the samples; - is standard input")
    add(
        "-o",
        "--output",
        metavar="FILE",
        help=".csv, .tsv, .xyz or .parquet: the table, with each row's residual",
    )
    add("--plot", metavar="FILE.png", help="draw a map of the first target's suspects")
    add(
        "--threshold",
        type=float,
        metavar="Z",
        help="standard errors beyond which a row is suspect (default: 5)",
    )
    flags.add_modelling(parser)
    flags.add_missing(parser)
    flags.add_json(parser)
    flags.add_columns(parser, weights=True)
    flags.add_engine(parser)
    flags.add_reading(parser, projecting=True)


def run(args: argparse.Namespace) -> int:

    if args.output == "-":
        raise ValueError("-o must be a file, since the report goes to standard output")
    if args.output is not None:
        files.check_sheet(args.output, args.table)
    files.check_picture(args.plot, args.table, args.output)
    geometry, roles = flags.geometry_of(args), files.Roles(args.inputs, args.targets, args.weights)
    samples, sheet = files.read_sheet(args.table, roles, flags.read_options(args), geometry)
    options = flags.given(args, "threshold", "missing", "transform") | flags.engine_options(args)
    columns_apart = samples.with_legend(trailing=(samples.legend.columns,))
    found, numbers = gpukern.check(columns_apart, None, geometry=geometry, **options), sheet.rows.numbers
    assert numbers is not None

    report = Report()
    lines.report_samples(report, samples)
    _report_verdict(report, found, numbers)
    if args.output is not None:
        parts = {"predicted": found.predicted, "residual": found.residuals, "score": found.scores}
        parts["suspect"] = found.suspect.astype(np.int8)
        columns = {f"{t}_{part}": parts[part][:, c] for c, t in enumerate(found.targets) for part in parts}
        sheet.write_beside(args.output, columns)
        report.add("wrote", args.output, output=args.output)
    if args.plot:
        files.save_picture(gpukern.plot.suspects(found), args.plot)
        report.add("picture", args.plot, plot=args.plot)
    lines.suggest_sphere(report, args, samples.legend)
    report.show(args.json)
    return 0


def _place(found: Any, row: int) -> list[Any]:
    pairs = zip(found.samples[row].tolist(), found.units or [None] * len(found.inputs), strict=True)
    return [date_text(number) if unit else number for number, unit in pairs]


def _text(cell: Any, digits: int) -> str:
    return f"{cell:.{digits}g}" if isinstance(cell, float) else str(cell)


def _report_verdict(report: Report, found: Any, numbers: np.ndarray) -> None:
    names, good = list(found.targets), np.where(found.suspect, np.nan, found.residuals)
    report.add("held out", "each row, kriged from its nearest others")
    report.add_by_name("RMSE of the rest", "rmse", names, np.sqrt(np.nanmean(good**2, axis=0)), ".4g")
    report.add_by_name("suspect", "suspect", names, found.suspect.sum(axis=0), ",")
    groups = sorted(_groups(found, numbers), key=lambda group: -len(group["rows"]))
    report.note(groups=groups)
    for group in groups[:_LISTED_GROUPS]:
        first, last = (", ".join(_text(x, 7) for x in group[end]) for end in ("from", "to"))
        off = f"{group['target']} off by about {group['residual']:.4g}"
        report.add("group", f"{len(group['rows']):,} rows from ({first}) to ({last}), {off}")
    rows, columns = np.nonzero(found.suspect)
    worst = np.argsort(-np.abs(found.scores[rows, columns]), kind="stable")
    figures = {
        "value": found.values,
        "predicted": found.predicted,
        "residual": found.residuals,
        "score": found.scores,
    }
    listed: list[dict[str, Any]] = [
        {"row": int(numbers[row]), "place": _place(found, row), "target": names[c]}
        | {key: float(array[row, c]) for key, array in figures.items()}
        for row, c in zip(rows[worst], columns[worst], strict=True)
    ]
    cells = [["row", *found.inputs, "target", *figures]] + [
        [str(one["row"]), *(_text(x, 9) for x in one["place"]), one["target"]]
        + [_text(one[key], digits) for key, digits in zip(figures, (7, 5, 4, 3), strict=True)]
        for one in listed[:_LISTED]
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    text = ["  ".join(map(str.rjust, line, widths)) for line in cells]
    text += [f"and {len(listed) - _LISTED:,} more, which -o and --json list"] * (len(listed) > _LISTED)
    report.note(suspects=listed)
    if listed:
        report.add_table("\n".join(text))


def _groups(found: Any, numbers: np.ndarray) -> list[dict[str, Any]]:
    """Each with its two ends, along the input in which it is longest."""
    groups, spans = [], np.ptp(found.samples, axis=0) + np.finfo(float).tiny
    for c, target in enumerate(found.targets):
        for number in range(found.group[:, c].max() + 1):
            own = np.flatnonzero(found.group[:, c] == number)
            along = found.samples[own, (np.ptp(found.samples[own], axis=0) / spans).argmax()]
            ends = {"from": _place(found, own[along.argmin()]), "to": _place(found, own[along.argmax()])}
            residual = float(np.median(found.residuals[own, c]))
            groups.append({"target": target, "residual": residual, **ends, "rows": numbers[own]})
    return groups
