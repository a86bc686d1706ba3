"""A saved grid model, and the columns of a table that answer to its inputs and targets."""

import argparse
import dataclasses
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

import gpukern
from gpukern.cli.flags import read_options
from gpukern.cli.report import Report, listed
from gpukern.io.crs import crs_label
from gpukern.io.frames import in_model_crs
from gpukern.io.names import model_names, spans_text, stored_names
from gpukern.operations.overrides import warn_overridden

if TYPE_CHECKING:
    from gpukern.io.table import Records, Table


def load_model(args: argparse.Namespace) -> Any:
    """The model at `args.model`, with any --lookup, --outside and --missing applied."""
    model = gpukern.load(args.model)
    if not hasattr(model, "grid_"):
        raise ValueError(
            f"{args.model} holds a {type(model).__name__}; the command line works on grid models"
        )
    for flag in ("lookup", "outside", "missing"):
        if getattr(args, flag, None):
            setattr(model, flag, getattr(args, flag))
    return model


@contextmanager
def open_for(model: Any, path: str, args: argparse.Namespace) -> Iterator["Table"]:
    from gpukern.io.sources import open_table

    options = dataclasses.replace(read_options(args), to_crs_if_known=model.crs_)
    with open_table(path, options, args.inputs or [*input_names(model), *model_names(model)[1]]) as table:
        yield table


def input_names(model: Any) -> list[str]:
    """Those of the samples' columns, which projected axes may not have."""
    return stored_names(model)[0] or model_names(model)[0]


def read_rows(
    model: Any, table: "Table", args: argparse.Namespace, *, targets: bool = False, keep: bool = False
) -> tuple[np.ndarray, np.ndarray, "Records"]:
    """A table's points, in the model's CRS; its targets, if they are wanted; and the rows as read."""
    inputs = input_columns(model, table, args)
    others = target_columns(model, table, args) if targets else []
    rows = table.read(inputs + others, keep, len(others) * (model.missing == "skip"))
    points = rows.values[:, : len(inputs)]
    if model.crs_ is None:
        warn_overridden(f"{args.model}, which has no CRS", **{"--crs": args.crs})
    elif table.crs and table.position and set(table.position) <= set(inputs):
        points = table.placed(inputs, points)[0]
    else:
        points = in_model_crs(model, points, args.crs)
    return points, rows.values[:, len(inputs) :], rows


def input_columns(model: Any, table: "Table", args: argparse.Namespace) -> list[int]:
    d, c = map(len, model_names(model))
    if args.inputs:
        return _exactly(d, table, args.inputs, "--inputs")
    return table.find_like(stored_names(model)[0], range(d), {d, d + c}, "--inputs")


def target_columns(model: Any, table: "Table", args: argparse.Namespace) -> list[int]:
    d, c = map(len, model_names(model))
    if args.targets:
        columns = _exactly(c, table, args.targets, "--targets")
    else:
        columns = table.find_like(stored_names(model)[1], range(d, d + c), {d + c}, "--targets")
    for column in set(columns) & set(input_columns(model, table, args)):
        raise ValueError(
            f"{table.label}: column {table.names[column]!r} would be both an input and a target; "
            "give --inputs and --targets"
        )
    return columns


def _exactly(count: int, table: "Table", wanted: list[str], flag: str) -> list[int]:
    columns = table.find(wanted, flag)
    if len(columns) != count:
        raise ValueError(f"{flag} must give {count} for this model, not {len(columns)}: {','.join(wanted)}")
    return columns


def report_rows(report: Report, label: str, rows: int, dropped: int) -> None:
    note = f" ({dropped:,} dropped for a missing value)" if dropped else ""
    report.add(label, f"{rows:,}{note}", **{label: rows, "dropped": dropped})


def report_names(report: Report, inputs: list[str], targets: list[str]) -> None:
    report.add("inputs", ", ".join(inputs), inputs=inputs)
    report.add("targets", ", ".join(targets), targets=targets)


def report_interpolator(report: Report, model: Any, kernel: Any, note: str = "") -> None:
    name = model.interpolator
    own = {"idw": ("power",), "barnes": ("passes", "convergence"), "kriging": ("trend",)}.get(name, ())
    facts = {key: getattr(model, key) for key in own}
    text = ", ".join([name, *(f"{key} {value}" for key, value in facts.items())])
    report.add("interpolator", text, interpolator=name, **facts)
    if name == "kriging" and kernel is not None:
        for one in kernel if isinstance(kernel, tuple) else [kernel]:
            report.add(
                "kernel",
                re.sub(r"\d+\.\d+(e[-+]\d+)?", lambda m: f"{float(m[0]):.4g}", repr(one)),
                kernel=repr(kernel),
            )
        if (noise := getattr(model, "noise_", None)) is not None:
            text = (
                listed(np.atleast_1d(noise))
                if np.size(noise) <= len(model_names(model)[1])
                else "one for each sample"
            )
            report.add("noise", f"{text} (variance)", noise=noise)
    elif name != "idw":
        _report_kernel(report, kernel, model.n_features_in_, note)


def _report_kernel(report: Report, kernel: Any, dim: int, note: str) -> None:
    if kernel is None:
        report.add("kernel", "Python code, which a model file does not hold", kernel=None)
        return
    widths = kernel.bandwidths(dim)
    alone = "bandwidth" in kernel.get_params(deep=False) and "nu" not in kernel.get_params()
    report.add("kernel", type(kernel).__name__ if alone else repr(kernel), kernel=repr(kernel))
    report.add("bandwidth", "none" if widths is None else listed(widths) + note, bandwidth=widths)


def report_counts(report: Report, model: Any) -> None:
    if (counts := getattr(model, "counts_", None)) is not None:
        report.add_by_name("with a value", "counts", model_names(model)[1], counts, ",")


def report_grid(report: Report, grid: gpukern.Grid, names: list[str]) -> None:
    sides = f"{' x '.join(map(str, grid.shape))} = " if grid.ndim > 1 else ""
    unit = "pixels" if grid.registration == "pixel" else "nodes"
    report.add("grid", f"{sides}{grid.size:,} {unit}", shape=grid.shape, registration=grid.registration)
    report.add("bounds", spans_text(names, grid.extent), bounds=grid.extent)
    report.add("cell size", listed(grid.resolution), cell_size=grid.resolution)
    if grid.crs is not None:
        report.add("crs", crs_label(grid.crs), crs=grid.crs)
