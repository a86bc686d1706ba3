"""A saved grid model, and the columns of a table that answer to its inputs and targets."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gpukern.interface.files import Sheet
from gpukern.io.layers import GRADIENTS, STD
from gpukern.io.maps import missing_layer
from gpukern.io.names import distinct, folded
from gpukern.io.read.lines import line_layer, required_line_layer
from gpukern.io.read.options import ReadOptions
from gpukern.io.read.samples import labels_in
from gpukern.io.read.shapes import ShapeLayer
from gpukern.io.read.sources import open_table
from gpukern.io.read.table import Table
from gpukern.io.write.sheets import write_sheet
from gpukern.kernels.units import SECONDS, dates_of, in_ticks
from gpukern.maps.lookups import quietly
from gpukern.maps.steps.marks import training_share
from gpukern.models.grids.profiles import predicted_columns, profile_table, transects_for
from gpukern.models.grids.regressor import GridRegressor
from gpukern.models.storage import load
from gpukern.operations.overrides import warn_overridden
from gpukern.plot.influence import point_for

__all__ = ["GridRegressor", "point_for", "training_share"]


class TableRows(NamedTuple):
    """Points in a model's CRS and units, any targets that were wanted, and any labels of a long table."""

    points: np.ndarray
    values: np.ndarray
    by: np.ndarray | None
    sheet: Sheet


class SavedModel:
    def __init__(self, path: str, **changes: Any) -> None:
        """``changes`` are to its parameters."""
        model = load(path)
        if not isinstance(model, GridRegressor):
            raise ValueError(f"{path} holds a {type(model).__name__}; the command line works on grid models")
        self.path, self.model = path, model.set_params(**changes)
        self.map = model.to_map()
        self.legend = self.map.legend

    def target(self, text: str | None) -> int | str | None:
        """What a user means by ``text``: a name or a field's label, or else a position from 1."""
        fields, columns = self.legend.fields, self.legend.column_names
        if not text or text in columns or (fields is not None and text in fields.texts):
            return text
        return int(text) - 1 if text.isdecimal() and 1 <= int(text) <= len(columns) else text

    @contextlib.contextmanager
    def open(
        self, path: str, reading: Mapping[str, Any], inputs: Sequence[str], targets: Sequence[str] = ()
    ) -> Iterator[MatchedTable]:
        """``inputs`` and ``targets`` name the table's columns, if the model's own names do not."""
        legend = self.legend
        if legend.crs is None:
            warn_overridden(f"{self.path}, which has no CRS", crs=reading.get("crs"))
        options = ReadOptions(**reading, to_crs_if_known=legend.crs)
        with open_table(
            path, options, inputs or [*(legend.inputs or legend.axis_names), *legend.column_names]
        ) as table:
            yield MatchedTable(self, table, inputs, targets)

    def lines_in(self, path: str, reading: Mapping[str, Any], inputs: Sequence[str]) -> ShapeLayer | None:
        """The layer of lines that a file stands for, unless it is a table of points."""
        return line_layer(path, ReadOptions(**reading), inputs or self.legend.inputs or ())

    def write_profile(
        self, path: str, layer: ShapeLayer, crs: str | None, std: bool, level: float | None, gradients: bool
    ) -> int:
        """It returns the number of rows."""
        along = transects_for(self.model, layer, crs)
        columns = self.columns_at(along.points, None, std, level, gradients)
        write_sheet(path, [profile_table(self.map, along, columns)])
        return len(along.points)

    def require(self, std: bool, gradients: bool) -> None:
        for layer, is_wanted in ((STD, std), (GRADIENTS, gradients)):
            if is_wanted and layer not in self.map.tables:
                raise ValueError(missing_layer(layer, self.path))

    def columns_at(
        self, points: np.ndarray, by: np.ndarray | None, std: bool, level: float | None, gradients: bool
    ) -> dict[str, np.ndarray]:
        """The predictions, and what is asked for beside them, by name."""
        model, legend = self.model, self.legend
        parts = predicted_columns(model, points, std, level, by)
        model.outside = quietly(model.outside)
        names = [
            name + suffix
            for suffix in parts
            for name in (legend.column_names if by is None else legend.variables)
        ]
        tables = list(parts.values())
        if gradients:
            names += self.map.names(GRADIENTS)
            tables.append(model.predict_gradient(points, crs=legend.crs).reshape(len(points), -1))
        return dict(zip(distinct(names), np.column_stack(tables).T, strict=True))


def lines_to_draw(path: str, reading: Mapping[str, Any]) -> ShapeLayer:
    return required_line_layer(path, ReadOptions(**reading))


@dataclass
class MatchedTable:
    saved: SavedModel
    table: Table
    inputs: Sequence[str]
    targets: Sequence[str]

    @property
    def _by_column(self) -> int | None:
        """The column of a long table that says which of the model's fields each row is in."""
        wanted = None if (fields := self.saved.legend.fields) is None else folded(fields.name)
        return next((column for column, name in enumerate(self.table.names) if folded(name) == wanted), None)

    def _exactly(self, count: int, wanted: Sequence[str], argument: str) -> list[int]:
        if len(columns := self.table.find(wanted, argument)) != count:
            raise ValueError(
                f"`{argument}` must give {count} for this model, not {len(columns)}: {','.join(wanted)}"
            )
        return columns

    def input_columns(self) -> list[int]:
        legend = self.saved.legend
        if self.inputs:
            return self._exactly(legend.dim, self.inputs, "inputs")
        return self.table.find_like(
            legend.inputs, range(legend.dim), {legend.dim, legend.dim + legend.columns}, "inputs"
        )

    def target_columns(self) -> list[int]:
        legend, table = self.saved.legend, self.table
        if self._by_column is not None:
            columns = self._exactly(len(legend.variables), self.targets or legend.variables, "targets")
        elif self.targets:
            columns = self._exactly(legend.columns, self.targets, "targets")
        else:
            width = legend.dim + legend.columns
            columns = table.find_like(legend.targets, range(legend.dim, width), {width}, "targets")
        if shared := set(columns) & set(self.input_columns()):
            raise ValueError(
                f"{table.label}: column {table.names[min(shared)]!r} would be both an input and a target; "
                "give `inputs` and `targets`"
            )
        return columns

    def read(self, *, targets: bool = False, keep: bool = False) -> TableRows:
        """To ``keep`` the cells lets them be written again."""
        table, model, legend = self.table, self.saved.model, self.saved.legend
        inputs, by_column = self.input_columns(), self._by_column
        table.expect_inputs(inputs)
        others = self.target_columns() if targets else []
        if by_column is not None:
            keep, table.labels = True, [*table.labels, by_column]
        rows = table.read(inputs + others, keep, len(others) if model.missing == "skip" else 0)
        points = rows.values[:, : len(inputs)]
        for axis, is_time in enumerate(table.are_times(inputs)):
            if is_time != legend.times[axis]:
                held, wanted = ("dates", "numbers") if is_time else ("numbers", "dates")
                raise ValueError(
                    f"{table.label}: column {table.names[inputs[axis]]!r} holds {held}, but the model's axis "
                    f"holds {wanted}"
                )
            if is_time and (unit := legend.units[axis]) is not None and unit.name != SECONDS.name:
                points[:, axis] = in_ticks(dates_of(points[:, axis]), unit)
        if legend.crs is not None and table.crs and table.position and set(table.position) <= set(inputs):
            points = table.placed(inputs, points)[0]
        else:
            points = model.in_own_crs(points, table.options.crs)
        by = None if by_column is None else labels_in(rows, by_column)
        return TableRows(points, rows.values[:, len(inputs) :], by, Sheet(table, rows))
