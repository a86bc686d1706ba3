"""`gpukern predict`: a table of points in, the same table with the model's values out."""

import argparse
import sys
from pathlib import Path
from typing import Any

import numpy as np

from gpukern.cli import flags, lines, saved
from gpukern.cli.report import Report
from gpukern.cli.samples import write_beside
from gpukern.io.atomic import check_output, save_array
from gpukern.io.names import model_names
from gpukern.models.maps.transforms import is_logged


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


def _columns(
    model: Any, points: np.ndarray, by: Any, args: argparse.Namespace
) -> tuple[np.ndarray, list[str]]:
    """The predictions and all that is asked for beside them, and their names."""
    from gpukern.models.maps.lookups import quietly

    inputs, targets = model_names(model)
    targets = targets if by is None else list(model.fields_.targets)
    found = model.predict(points, args.std, crs=model.crs_, by=by)
    parts = dict(zip(("", "_std"), found if args.std else [found], strict=False))
    model.outside = quietly(model.outside)
    if args.interval is not None:
        parts["_low"], parts["_high"] = model.predict_interval(points, args.interval, crs=model.crs_, by=by)
    names = [target + suffix for suffix in parts for target in targets]
    if args.gradients:
        parts["slopes"] = model.predict_gradient(points, crs=model.crs_).reshape(len(points), -1)
        names += [f"d{target}_d{axis}" for target in model_names(model)[1] for axis in inputs]
    return np.column_stack(list(parts.values())) if len(parts) > 1 else found, names


def run(args: argparse.Namespace) -> int:
    from gpukern.io.read.table import left_out_text
    from gpukern.io.write.sheets import SHEET_SUFFIXES, is_sheet

    bare = Path(args.output).suffix.lower() == ".npy"
    if not bare and not is_sheet(args.output):
        raise ValueError(f"{args.output}: the suffix must be one of {', '.join(SHEET_SUFFIXES)}, .npy")
    if args.json and args.output == "-":
        raise ValueError("--json needs -o FILE, since the predictions would go to standard output too")
    check_output(args.output, args.model, args.table)
    model = saved.load_model(args)
    if args.gradients and model.gradients_ is None:
        raise ValueError(f"{args.model} holds no slopes; build it with --degree 1 --gradients")
    if (args.std or args.interval is not None) and model.std_ is None:
        raise ValueError(
            f"{args.model} holds no standard errors; build it with --std, or --interpolator kriging"
        )
    with saved.open_for(model, args.table, args) as table:
        points, _, rows = saved.read_rows(model, table, args, keep=not bare)
        by = saved.row_fields(model, table, rows)
    predictions, names = _columns(model, points, by, args)

    if bare or rows.cells is None:
        save_array(args.output, predictions)
    else:
        write_beside(args.output, table, rows, names, predictions.reshape(len(predictions), -1).T)

    if args.output != "-":
        report = Report()
        lines.report_rows(report, "rows", len(predictions), rows.left_out)
        if is_logged(model):
            report.add("values", "medians, in the targets' own units", values="medians")
        report.add("wrote", args.output, output=args.output)
        report.show(args.json)
    elif rows.left_out:
        print(f"gpukern: {left_out_text(rows.left_out)}", file=sys.stderr)
    return 0
