"""`gpukern summarize`: a map's means and totals, within polygons or as a whole."""

import argparse
import datetime
import sys

from gpukern.cli import all_flags, flags
from gpukern.cli.report import Report
from gpukern.cli.spelling import in_flags
from gpukern.interface import files
from gpukern.interface.saved import SavedModel


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", help="a model from gpukern build")
    add("--zones", metavar="FILE", help="polygons, which get a row each (default: the whole map)")
    add("--layer", metavar="NAME", help="that of the zones, if their file has several")
    add("--crs", help="the system that the zones are in, if their file names none")
    for side in ("above", "below"):
        add(
            f"--{side}",
            type=flags.per_axis(float),
            metavar="A,B",
            help=f"add the area, the mean and the integral {side} this limit; several give a row each",
        )
    add(
        "--level", type=float, default=0.9, help="the share of realizations within an interval (default: 0.9)"
    )
    add("--target", metavar="NAME", help="this target alone, by name or position from 1")
    add(
        "-o",
        "--output",
        metavar="FILE",
        help="a table: .csv, .tsv, .parquet, or - for standard output; or the polygons: .gpkg, .geojson",
    )
    flags.add_json(parser)


def run(args: argparse.Namespace) -> int:
    if args.output is not None:
        files.check_sheet(args.output, args.model, args.zones, or_else=(".gpkg", ".geojson"))
    if args.json and args.output == "-":
        raise ValueError("--json and -o - would both write to standard output: give one")
    saved = SavedModel(args.model)
    summary = saved.model.summarize(
        args.zones,
        args.above,
        args.below,
        args.level,
        saved.target(args.target),
        layer=args.layer,
        crs=args.crs,
    )
    notes, report = [in_flags(note, all_flags) for note in summary.notes], Report()
    if args.output is not None:
        summary.write(args.output)
    if args.json:
        rows = [{name: _for_json(cell) for name, cell in row.items()} for row in summary.table.to_pylist()]
        report.note(rows=rows, notes=notes, output=args.output)
        report.show(as_json=True)
        return 0
    lines = [summary.as_text(), ""] if args.output is None else []
    if args.output not in (None, "-"):
        lines.append(f"wrote {args.output}")
    if args.output is not None and (noted := len(summary) - summary.table["note"].null_count):
        lines.append(f"Rows with a remark in the column 'note': {noted:,} of {len(summary):,}.")
    print("\n".join(lines + notes), file=sys.stderr if args.output == "-" else sys.stdout)
    return 0


def _for_json(cell: object) -> object:
    if isinstance(cell, datetime.date):
        return cell.isoformat()
    return cell if isinstance(cell, str | int | float | None) else str(cell)
