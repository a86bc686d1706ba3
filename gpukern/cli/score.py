"""`gpukern score`: a model's error on rows whose values are known."""

import argparse
from typing import Any

import numpy as np

from gpukern.cli import flags, lines, saved
from gpukern.cli.report import Report
from gpukern.io.names import model_names


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a model from gpukern build")
    parser.add_argument("table", help="inputs and targets; - is standard input")
    flags.add_missing(parser)
    flags.add_json(parser)
    flags.add_columns(parser)
    flags.add_lookup(parser)
    flags.add_reading(parser)


def run(args: argparse.Namespace) -> int:
    model = saved.load_model(args)
    with saved.open_for(model, args.table, args) as table:
        points, targets, rows = saved.read_rows(model, table, args, targets=True)
        if (by := saved.row_fields(model, table, rows)) is not None:
            targets = rows.values[:, points.shape[1] :]
    report = Report()
    lines.report_rows(report, "rows", len(rows.values), rows.left_out)
    report_errors(report, model, points, targets, by)
    _report_training(report, model, points, targets)
    report.show(args.json)
    return 0


def _report_training(report: Report, model: Any, points: np.ndarray, targets: np.ndarray) -> None:
    from gpukern.models.maps.marks import training_share

    share = training_share(model.marks_, model.n_samples_, points, targets)
    report.note(training_share=None if model.marks_ is None else share)
    if share:
        whole = share == 1 and len(points) == model.n_samples_
        some = "these are the" if whole else "most of these are" if share > 0.5 else "some of these are"
        report.add("caution", f"{some} training rows, so the error above is less than at new places")
        lines.report_quality(report, model)


def report_errors(
    report: Report, model: Any, points: np.ndarray, targets: np.ndarray, by: Any = None
) -> None:
    """Add mse_sum, and RMSE and R² for each target, over the rows where it and the model have a value.

    The ``points`` are in the model's CRS.
    """
    errors = model.predict(points, crs=model.crs_, by=by).reshape(targets.shape) - targets
    known = np.isfinite(errors)
    scored = int(known.any(axis=1).sum())
    blank = int(np.isfinite(targets).any(axis=1).sum()) - scored
    if not scored:
        raise ValueError(
            f"the model has no value at any of the {blank:,} rows: they are blanked or outside it"
        )
    mse, r2 = np.full((2, targets.shape[1]), np.nan)
    for c, rows in enumerate(known.T):
        if rows.any():
            mse[c] = np.mean(errors[rows, c] ** 2)
            r2[c] = 1 - mse[c] / np.var(targets[rows, c]) if np.ptp(targets[rows, c]) else np.nan
    names = model_names(model)[1] if by is None else list(model.fields_.targets)
    note = f" ({blank:,} more have no prediction)" if blank else ""
    report.add("scored", f"{scored:,} rows{note}", scored=scored, unscored=blank)
    if (known.sum(axis=0) < scored).any():
        report.add_by_name("of which", "scored_by_target", names, known.sum(axis=0), ",")
    report.add("mse_sum", f"{mse.sum():.6g}", mse_sum=mse.sum())
    report.add_by_name("RMSE", "rmse", names, np.sqrt(mse), ".6g")
    report.add_by_name("R2", "r2", names, r2, ".6g")
