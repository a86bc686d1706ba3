"""`gpukern score`: a model's error on rows whose values are known."""

import argparse
from typing import Any

import numpy as np

from gpukern.cli import flags, saved
from gpukern.cli.report import Report
from gpukern.io.names import model_names


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a model from gpukern build")
    parser.add_argument("table", help="inputs and targets; - is standard input")
    flags.add_json(parser)
    flags.add_columns(parser)
    flags.add_lookup(parser)
    flags.add_reading(parser)


def run(args: argparse.Namespace) -> int:
    model = saved.load_model(args)
    with saved.open_for(model, args.table, args) as table:
        inputs = saved.input_columns(model, table, args)
        rows = table.read(inputs + saved.target_columns(model, table, args))
    report = Report()
    saved.report_rows(report, "rows", len(rows.values), rows.dropped)
    report_errors(report, model, rows.values[:, : len(inputs)], rows.values[:, len(inputs) :])
    report.show(args.json)
    return 0


def report_errors(report: Report, model: Any, inputs: np.ndarray, targets: np.ndarray) -> None:
    """Add mse_sum, and RMSE and R² for each target, over the rows where the model has a value."""
    errors = model.predict(inputs).reshape(targets.shape) - targets
    known = np.isfinite(errors).all(axis=1)
    scored, blank = int(known.sum()), int((~known).sum())
    if not scored:
        raise ValueError(
            f"the model has no value at any of the {blank:,} rows: they are blanked or outside it"
        )
    mse = np.mean(errors[known] ** 2, axis=0)
    constant = np.ptp(targets[known], axis=0) == 0  # R² is then undefined
    r2 = 1 - mse / np.where(constant, np.nan, np.var(targets[known], axis=0))
    names = model_names(model)[1]
    note = f" ({blank:,} more have no prediction)" if blank else ""
    report.add("scored", f"{scored:,} rows{note}", scored=scored, unscored=blank)
    report.add("mse_sum", f"{mse.sum():.6g}", mse_sum=mse.sum())
    for label, key, figures in (("RMSE", "rmse", np.sqrt(mse)), ("R2", "r2", r2)):
        by_name = dict(zip(names, figures, strict=True))
        text = ", ".join(f"{figure:.6g} ({name})" for name, figure in by_name.items())
        report.add(label, text, **{key: by_name})
