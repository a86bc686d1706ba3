"""The lines that several commands print about samples and about a map."""

from __future__ import annotations

import argparse
from collections import Counter
from typing import TYPE_CHECKING, Any

import numpy as np

import gpukern
from gpukern.cli.report import Report
from gpukern.interface import words
from gpukern.interface.words import Legend, Map

if TYPE_CHECKING:
    from gpukern.interface.files import Samples

#: The tags of a map that have lines of their own.
_TOLD_ELSEWHERE = {
    "max_distance",
    "samples",
    "suspects_left_out",
    "held_out_rmse",
    "held_out_by",
    "held_out_coverage",
    "gpukern_version",
}


def report_rows(report: Report, label: str, rows: int, left_out: Counter[str]) -> None:
    from gpukern.interface.files import left_out_text

    note = f" ({left_out_text(left_out)})" if left_out else ""
    report.add(label, f"{rows:,}{note}", **{label: rows, "dropped": 0, **left_out})


def report_names(report: Report, legend: Legend) -> None:
    inputs = legend.inputs or legend.axis_names
    report.add("inputs", ", ".join(inputs), inputs=inputs)
    report.add("targets", ", ".join(legend.variables), targets=legend.variables)


def report_samples(report: Report, samples: Samples) -> None:
    report_rows(report, "samples", len(samples), samples.left_out)
    report_names(report, samples.legend)


def report_map(report: Report, mapped: Map) -> None:
    """Its columns, how it is made, and its grid."""
    legend, counts = mapped.legend, mapped.facts.get("counts_")
    report_names(report, legend)
    if (fields := legend.fields) is not None:
        text = (
            f"{len(fields.texts):,} of each, by {fields.name}, from {fields.texts[0]} to {fields.texts[-1]}"
        )
        report.add("maps", text, by=fields.name, fields=fields.texts)
    if counts is not None and fields is not None:
        by_name = dict(zip(legend.column_names, counts, strict=True))
        report.add("with a value", f"{counts.min():,} to {counts.max():,} in a map", counts=by_name)
    elif counts is not None:
        report.add_by_name("with a value", "counts", legend.column_names, counts, ",")
    _report_method(report, mapped)
    _report_grid(report, mapped.grid, legend.axis_names)


def _report_method(report: Report, mapped: Map) -> None:
    tags, facts = {key: text for key, text in mapped.tags.items() if key not in _TOLD_ELSEWHERE}, mapped.facts
    report.note(**tags)
    if "bandwidth" in tags:
        how = tags.pop("chosen_by")
        tags["bandwidth"] += " (given)" if how == "the user" else f" (chosen by --cv {facts['cv']}: {how})"
    for key, text in tags.items():
        report.add(key.replace("_", " "), text)
    report.note(**facts["stated"])


def _report_grid(report: Report, grid: gpukern.Grid, names: list[str]) -> None:
    sides = f"{' x '.join(map(str, grid.shape))} = " if grid.ndim > 1 else ""
    unit = "pixels" if grid.registration == "pixel" else "nodes"
    report.add("grid", f"{sides}{grid.size:,} {unit}", shape=grid.shape, registration=grid.registration)
    report.add("bounds", words.spans_text(names, grid.extent, grid.units), bounds=grid.extent)
    report.add("cell size", words.lengths_text(grid.resolution, grid.units), cell_size=grid.resolution)
    if any(grid.times):
        report.note(times=grid.times)
    if grid.crs is not None:
        report.add("crs", words.crs_label(grid.crs), crs=grid.crs)


def report_reach(report: Report, mapped: Map) -> None:
    report.add("max distance", mapped.tags["max_distance"], max_distance=mapped.facts["max_distance"])


def report_held_out(report: Report, error: Any, names: list[str], how: str) -> None:
    report.add_by_name("held-out RMSE", "held_out_rmse", names, error.rmse, ".4g")
    if error.coverage is not None:
        report.add_by_name("95% intervals cover", "held_out_coverage", names, error.coverage, ".1%")
    facts = {
        name: value for name, value in vars(error).items() if name not in ("rmse", "coverage", "residuals")
    }
    report.add("held out", how, held_out=facts)


def report_quality(report: Report, mapped: Map) -> None:
    """How wrong a map is."""
    names = mapped.legend.variables
    if (suspects := mapped.facts.get("suspects_")) is not None:
        report.add_by_name("suspects left out", "suspects", names, suspects, ",")
    if (error := mapped.facts.get("held_out_")) is not None:
        report_held_out(report, error, names, mapped.tags["held_out_by"])
    else:
        report.add("held-out RMSE", "not measured: build with --assess", held_out_rmse=None)


def suggest_sphere(report: Report, args: argparse.Namespace, legend: Legend) -> None:
    if args.geometry is None and words.is_in_degrees(legend):
        text = (
            "the inputs look like longitude and latitude, but were taken as planar: --geometry sphere "
            "measures distances in km, across the date line too (--geometry plane hides this hint)"
        )
        report.add("hint", text, hint=text)


def report_errors(
    report: Report, model: gpukern.GridRegressor, points: np.ndarray, targets: np.ndarray, by: Any = None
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
    legend = model.to_map(tables=False).legend
    names = legend.column_names if by is None else legend.variables
    note = f" ({blank:,} more have no prediction)" if blank else ""
    report.add("scored", f"{scored:,} rows{note}", scored=scored, unscored=blank)
    if (known.sum(axis=0) < scored).any():
        report.add_by_name("of which", "scored_by_target", names, known.sum(axis=0), ",")
    report.add("mse_sum", f"{mse.sum():.6g}", mse_sum=mse.sum())
    report.add_by_name("RMSE", "rmse", names, np.sqrt(mse), ".6g")
    report.add_by_name("R2", "r2", names, r2, ".6g")
