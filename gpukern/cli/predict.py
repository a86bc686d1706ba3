"""`gpukern predict`: a table of points in, the same table with the model's values out."""

import argparse
import sys
from pathlib import Path

import numpy as np

from gpukern.cli import flags, lines
from gpukern.cli.report import Report
from gpukern.interface import files
from gpukern.interface.saved import SavedModel


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a model from gpukern build")
    parser.add_argument("table", help="the points; - is standard input")
    parser.add_argument(
        "-o",
        "--output",
        default="-",
        metavar="FILE",
        help=".csv, .tsv, .xyz or .parquet with the table's own columns, or .npy with the predictions alone "
        "(default: CSV on standard output)",
    )
    parser.add_argument("--gradients", action="store_true", help="add the slopes of a model built with them")
    parser.add_argument("--std", action="store_true", help="add the standard errors of a model that has them")
    parser.add_argument(
        "--interval",
        type=float,
        nargs="?",
        const=0.95,
        metavar="LEVEL",
        help="add the ends of the range that holds a new measurement with this probability (0.95)",
    )
    flags.add_json(parser)
    flags.add_columns(parser, targets=False)
    flags.add_lookup(parser)
    flags.add_reading(parser)


def run(args: argparse.Namespace) -> int:
    files.check_sheet(args.output, args.model, args.table, or_else=[".npy"])
    if args.json and args.output == "-":
        raise ValueError("--json needs -o FILE, since the predictions would go to standard output too")
    saved = SavedModel(args.model, **flags.given(args, "lookup", "outside"))
    is_bare = Path(args.output).suffix.lower() == ".npy"
    saved.require(args.std or args.interval is not None, args.gradients)
    with saved.open(args.table, flags.read_options(args), args.inputs) as table:
        rows = table.read(keep=not is_bare)
    columns = saved.columns_at(rows, args.std, args.interval, args.gradients)
    left_out = rows.sheet.rows.left_out
    if is_bare:
        array = np.column_stack(list(columns.values()))
        is_vector = not saved.legend.trailing or rows.by is not None
        files.save_array(args.output, array[:, 0] if is_vector and len(columns) == 1 else array)
    else:
        rows.sheet.write_beside(args.output, columns)

    if args.output != "-":
        report = Report()
        lines.report_rows(report, "rows", len(rows.points), left_out)
        if "values" in saved.map.facts["stated"]:
            kind = saved.map.facts["stated"]["values"]
            report.add("values", f"{kind}, in the targets' own units", values=kind)
        report.add("wrote", args.output, output=args.output)
        report.show(args.json)
    elif left_out:
        print(f"gpukern: {files.left_out_text(left_out)}", file=sys.stderr)
    return 0
