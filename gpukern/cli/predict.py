"""`gpukern predict`: a table of points in, the same table with the model's values out."""

import argparse
import sys
from pathlib import Path

import numpy as np

from gpukern.cli import flags, saved
from gpukern.cli.report import Report
from gpukern.io.atomic import check_output, save_array
from gpukern.io.names import distinct, folded, model_names, std_names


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
    parser.add_argument("--std", action="store_true", help="add the standard errors of a kriged model")
    flags.add_json(parser)
    flags.add_columns(parser, targets=False)
    flags.add_lookup(parser)
    flags.add_reading(parser)


def run(args: argparse.Namespace) -> int:
    import pyarrow as pa

    from gpukern.io.sheets import SHEET_SUFFIXES, is_sheet, write_sheet

    bare = Path(args.output).suffix.lower() == ".npy"
    if not bare and not is_sheet(args.output):
        raise ValueError(f"{args.output}: the suffix must be one of {', '.join(SHEET_SUFFIXES)}, .npy")
    if args.json and args.output == "-":
        raise ValueError("--json needs -o FILE, since the predictions would go to standard output too")
    check_output(args.output, args.model, args.table)
    model = saved.load_model(args)
    if args.gradients and model.gradients_ is None:
        raise ValueError(f"{args.model} holds no slopes; build it with --degree 1 --gradients")
    if args.std and model.std_ is None:
        raise ValueError(f"{args.model} holds no standard errors; build it with --interpolator kriging")
    with saved.open_for(model, args.table, args) as table:
        points, _, rows = saved.read_rows(model, table, args, keep=not bare)
    predictions, (inputs, names) = model.predict(points, args.std, crs=model.crs_), model_names(model)
    if args.std:
        predictions, names = np.column_stack(predictions), names + std_names(model)
    if args.gradients:
        slopes = model.predict_gradient(points, crs=model.crs_)
        predictions = np.hstack([part.reshape(len(slopes), -1) for part in (predictions, slopes)])
        names += [f"d{target}_d{axis}" for target in names for axis in inputs]

    if rows.cells is None:
        save_array(args.output, predictions)
    else:
        cells = rows.cells
        if Path(args.output).suffix.lower() == ".parquet":
            cells = table.typed(cells)
        taken = set(map(folded, table.names))
        names = [f"{n}_predicted" if folded(n) in taken else n for n in names]
        names = distinct([*table.names, *names])[len(table.names) :]
        for name, column in zip(names, predictions.reshape(len(predictions), -1).T, strict=True):
            cells = cells.append_column(name, pa.array(column, from_pandas=True))  # NaN is an empty cell
        write_sheet(args.output, [cells], table.decimal)

    if args.output != "-":
        report = Report()
        saved.report_rows(report, "rows", len(predictions), rows.dropped)
        report.add("wrote", args.output, output=args.output)
        report.show(args.json)
    elif rows.dropped:
        print(f"gpukern: {rows.dropped:,} dropped for a missing value", file=sys.stderr)
    return 0
