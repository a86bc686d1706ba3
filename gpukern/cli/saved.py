"""A saved grid model, and the columns of a table that answer to its inputs and targets."""

import argparse
import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

import gpukern
from gpukern.cli.flags import read_options
from gpukern.io.frames import in_model_crs
from gpukern.io.names import folded, model_names, stored_names
from gpukern.kernels.units import SECONDS, dates_of, in_ticks
from gpukern.operations.overrides import warn_overridden

if TYPE_CHECKING:
    from gpukern.io.read.table import Records, Table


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
    from gpukern.io.read.sources import open_table

    options = dataclasses.replace(read_options(args), to_crs_if_known=model.crs_)
    with open_table(path, options, args.inputs or [*input_names(model), *model_names(model)[1]]) as table:
        yield table


def input_names(model: Any) -> list[str]:
    """Those of the samples' columns, which projected axes may not have."""
    return stored_names(model)[0] or model_names(model)[0]


def read_rows(
    model: Any, table: "Table", args: argparse.Namespace, *, targets: bool = False, keep: bool = False
) -> tuple[np.ndarray, np.ndarray, "Records"]:
    """A table's points, in the model's CRS and units; its targets, if wanted; and the rows as read.

    The targets have the model's columns. A row of a long table is NaN in all but its own field's.
    """
    inputs = input_columns(model, table, args)
    table.expect_inputs(inputs)
    others = target_columns(model, table, args) if targets else []
    if (column := by_column(model, table)) is not None:
        keep, table.labels = True, [*table.labels, column]
    rows = table.read(inputs + others, keep, len(others) * (model.missing == "skip"))
    points = rows.values[:, : len(inputs)]
    units = model.grid_.units or [None] * len(inputs)
    for axis, (is_time, unit) in enumerate(zip(table.are_times(inputs), units, strict=True)):
        if is_time != model.grid_.times[axis]:
            held, wanted = ("dates", "numbers") if is_time else ("numbers", "dates")
            name = table.names[inputs[axis]]
            raise ValueError(
                f"{table.label}: column {name!r} holds {held}, but the model's axis holds {wanted}"
            )
        if is_time and unit.name != SECONDS.name:
            points[:, axis] = in_ticks(dates_of(points[:, axis]), unit)
    if model.crs_ is None:
        warn_overridden(f"{args.model}, which has no CRS", crs=args.crs)
    elif table.crs and table.position and set(table.position) <= set(inputs):
        points = table.placed(inputs, points)[0]
    else:
        points = in_model_crs(model, points, args.crs)
    values = rows.values[:, len(inputs) :]
    if targets and (by := row_fields(model, table, rows)) is not None:
        wide = np.full((*values.shape, len(model.fields_.labels)), np.nan)
        wide[np.arange(len(by)), :, model.fields_.index_of(by)] = values
        values = wide.reshape(len(by), -1)
    return points, values, rows


def by_column(model: Any, table: "Table") -> int | None:
    """The column of a long table that says which of the model's fields each row is in."""
    wanted = None if model.fields_ is None else folded(model.fields_.name)
    return next((column for column, name in enumerate(table.names) if folded(name) == wanted), None)


def row_fields(model: Any, table: "Table", rows: "Records") -> np.ndarray | None:
    """That column, as ``by`` takes it."""
    from gpukern.io.read.samples import labels_in

    return None if (column := by_column(model, table)) is None else labels_in(rows, column)


def input_columns(model: Any, table: "Table", args: argparse.Namespace) -> list[int]:
    d, c = map(len, model_names(model))
    if args.inputs:
        return _exactly(d, table, args.inputs, "inputs")
    return table.find_like(stored_names(model)[0], range(d), {d, d + c}, "inputs")


def target_columns(model: Any, table: "Table", args: argparse.Namespace) -> list[int]:
    d, c = map(len, model_names(model))
    if by_column(model, table) is not None:
        columns = _exactly(
            len(model.fields_.targets), table, args.targets or model.fields_.targets, "targets"
        )
    elif args.targets:
        columns = _exactly(c, table, args.targets, "targets")
    else:
        columns = table.find_like(stored_names(model)[1], range(d, d + c), {d + c}, "targets")
    for column in set(columns) & set(input_columns(model, table, args)):
        raise ValueError(
            f"{table.label}: column {table.names[column]!r} would be both an input and a target; "
            "give --inputs and --targets"
        )
    return columns


def _exactly(count: int, table: "Table", wanted: list[str], argument: str) -> list[int]:
    columns = table.find(wanted, argument)
    if len(columns) != count:
        raise ValueError(
            f"`{argument}` must give {count} for this model, not {len(columns)}: {','.join(wanted)}"
        )
    return columns
