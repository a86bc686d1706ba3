"""The lines that several commands print about samples and about a grid model."""

import argparse
from collections import Counter
from typing import Any

import gpukern
from gpukern.cli.report import Report
from gpukern.geometry.crs import crs_label, is_geographic
from gpukern.geometry.text import lengths_text, spans_text
from gpukern.io.compass import is_latitude, is_longitude
from gpukern.io.names import model_names, stored_names
from gpukern.kernels.base import upright
from gpukern.kernels.units import Units


def report_rows(report: Report, label: str, rows: int, left_out: Counter[str]) -> None:
    from gpukern.io.read.table import DROPPED, left_out_text

    note = f" ({left_out_text(left_out)})" if left_out else ""
    report.add(label, f"{rows:,}{note}", **{label: rows, DROPPED: 0, **left_out})


def report_names(report: Report, inputs: list[str], targets: list[str]) -> None:
    report.add("inputs", ", ".join(inputs), inputs=inputs)
    report.add("targets", ", ".join(targets), targets=targets)


def report_targets(report: Report, model: Any) -> None:
    """A model's columns, its fields, and how many samples each has."""
    from gpukern.models.maps.provenance import true_targets

    report_names(report, stored_names(model)[0] or model_names(model)[0], true_targets(model))
    fields, counts = model.fields_, getattr(model, "counts_", None)
    if fields is not None:
        texts = fields.texts
        text = f"{len(texts):,} of each, by {fields.name}, from {texts[0]} to {texts[-1]}"
        report.add("maps", text, by=fields.name, fields=texts)
    if counts is not None and fields is not None:
        by_name = dict(zip(model_names(model)[1], counts, strict=True))
        report.add("with a value", f"{counts.min():,} to {counts.max():,} in a map", counts=by_name)
    elif counts is not None:
        report.add_by_name("with a value", "counts", model_names(model)[1], counts, ",")


def report_method(report: Report, model: Any, kernel: Any) -> None:
    """The interpolator, its ``kernel``, and how that was chosen."""
    from gpukern.models.maps.parameters import searches
    from gpukern.models.maps.provenance import method_of, own_parameters

    tags = method_of(model, kernel)
    report.note(**tags)
    if "bandwidth" in tags:
        how = tags.pop("chosen_by")
        tags["bandwidth"] += f" (chosen by --cv {model.cv}: {how})" if searches(model) else " (given)"
    for key, text in tags.items():
        report.add(key.replace("_", " "), text)
    report.note(interpolator=model.interpolator, **own_parameters(model))
    if "kernel" in tags:
        report.note(kernel=None if kernel is None else repr(kernel))
    if "bandwidth" in tags:
        report.note(bandwidth=upright(kernel).bandwidths(model.n_features_in_))
    if "noise" in tags:
        report.note(noise=model.noise_)
    if "transform" in tags:
        report.note(transform=model.transform, values="medians")


def report_grid(report: Report, grid: gpukern.Grid, names: list[str]) -> None:
    sides = f"{' x '.join(map(str, grid.shape))} = " if grid.ndim > 1 else ""
    unit = "pixels" if grid.registration == "pixel" else "nodes"
    report.add("grid", f"{sides}{grid.size:,} {unit}", shape=grid.shape, registration=grid.registration)
    report.add("bounds", spans_text(names, grid.extent, grid.units), bounds=grid.extent)
    report.add("cell size", lengths_text(grid.resolution, grid.units), cell_size=grid.resolution)
    if any(grid.times):
        report.note(times=grid.times)
    if grid.crs is not None:
        report.add("crs", crs_label(grid.crs), crs=grid.crs)


def report_held_out(report: Report, error: Any, names: list[str], units: Units) -> None:
    report.add_by_name("held-out RMSE", "held_out_rmse", names, error.rmse, ".4g")
    report.add("held out", error.how(units), held_out={k: v for k, v in vars(error).items() if k != "rmse"})


def report_quality(report: Report, model: Any) -> None:
    """How wrong a fitted model is."""
    from gpukern.models.base import length_units_of
    from gpukern.models.maps.provenance import true_targets

    if model.suspects_ is not None:
        report.add_by_name("suspects left out", "suspects", true_targets(model), model.suspects_, ",")
    if model.held_out_ is not None:
        units = length_units_of(model, model.n_features_in_)
        report_held_out(report, model.held_out_, true_targets(model), units)
    else:
        report.add("held-out RMSE", "not measured: build with --assess", held_out_rmse=None)


def report_limits(report: Report, model: Any) -> None:
    """Where a fitted model is blank, and where its standard errors are from."""
    from gpukern.models.maps.setup import distance_of

    tags = model.provenance()
    report.add("max distance", tags["max_distance"], max_distance=distance_of(model, model.scale_))
    if "standard_errors" in tags:
        report.add("standard errors", tags["standard_errors"], standard_errors=tags["standard_errors"])


def suggest_sphere(report: Report, args: argparse.Namespace, inputs: list[str], crs: str | None) -> None:
    """If no geometry was given, and the inputs are in degrees by their CRS, or else by their names."""
    named = any(map(is_longitude, inputs)) and any(map(is_latitude, inputs))
    if args.geometry is None and (named if crs is None else is_geographic(crs)):
        text = (
            "the inputs look like longitude and latitude, but were taken as planar: --geometry sphere "
            "measures distances in km, across the date line too (--geometry plane hides this hint)"
        )
        report.add("hint", text, hint=text)
