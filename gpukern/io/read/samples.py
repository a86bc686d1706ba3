"""Samples from a file: inputs, targets, and optionally weights and groups, whole or in batches."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from gpukern.io.names import folded
from gpukern.io.read.options import ReadOptions
from gpukern.io.read.sources import open_table
from gpukern.io.read.table import Records, Table
from gpukern.io.read.unstated import inputs_among, inputs_and_target_among
from gpukern.io.samples import Legend, Samples, covariate_role
from gpukern.kernels.units import column_units

_DEFAULTS = ReadOptions()


@dataclass(frozen=True)
class Roles:
    """Columns by name, position from 1 or range. Inputs or targets left empty are found in the rest."""

    inputs: Sequence[str] = ()
    targets: Sequence[str] = ()
    weights: str | None = None
    groups: str | None = None
    by: str | None = None
    #: By name alone. A table need not have them, and is then blank in them.
    covariates: Sequence[str] = ()


def read_samples(path: str | os.PathLike[str], roles: Roles, options: ReadOptions = _DEFAULTS) -> Samples:
    """Every sample in the file at `path`."""
    with open_table(path, options, [*roles.inputs, *roles.targets]) as table:
        cast = _Cast(table, roles)
        return cast.samples(table.read(cast.numeric, cast.has_text, cast.gaps))


def samples_and_rows(table: Table, roles: Roles) -> tuple[Samples, Records]:
    """Every sample in an open table, and the rows that they are in, with all their cells."""
    cast = _Cast(table, roles)
    rows = table.read(cast.numeric, True, cast.gaps)
    return cast.samples(rows), rows


def sample_batches(
    path: str | os.PathLike[str], roles: Roles, options: ReadOptions = _DEFAULTS
) -> Iterator[Samples]:
    """The same samples a batch at a time; one may be empty. Most formats take bounded memory."""
    with open_table(path, options, [*roles.inputs, *roles.targets]) as table:
        cast = _Cast(table, roles)
        for rows in table.batches(cast.numeric, cast.has_text, cast.gaps):
            yield cast.samples(rows)


def labels_in(rows: Records, column: int) -> np.ndarray:
    """A column of rows whose cells were kept, as text."""
    assert rows.cells is not None
    return rows.cells[column].cast("string").fill_null("").to_numpy().astype(str)


class _Cast:
    """The columns of one table that play each role."""

    def __init__(self, table: Table, roles: Roles) -> None:
        self.table, self.names = table, table.names
        self.inputs = table.find(roles.inputs, "inputs")
        self.targets = table.find(roles.targets, "targets")
        self.weights = table.find([roles.weights] if roles.weights else [], "weights")
        self.groups = table.find([roles.groups] if roles.groups else [], "groups")
        self.by = table.find([roles.by] if roles.by else [], "by")
        if max(map(len, (self.weights, self.groups, self.by))) > 1:
            raise ValueError("`weights`, `groups` and `by` each take one column, not a range")
        for column in set(self.by) & {*self.inputs, *self.targets}:
            raise ValueError(f"{table.label}: column {table.names[column]!r} is `by`, so no input or target")
        present = set(map(folded, table.names))
        self.covariates = {
            name: table.find_name(name, "covariates") if folded(name) in present else None
            for name in roles.covariates
        }
        covariates = [column for column in self.covariates.values() if column is not None]
        for column in set(covariates) & {*self.inputs, *self.targets}:
            raise ValueError(
                f"{table.label}: column {table.names[column]!r} is a covariate, so no input or target"
            )
        self.measured = [c for c in covariates if not (c in table.labels or table.holds_words(c))]
        self.has_text = bool(self.groups or self.by or self.measured != covariates)
        taken = {
            *self.inputs,
            *self.targets,
            *self.weights,
            *self.groups,
            *self.by,
            *covariates,
            *table.labels,
        }
        rest = [c for c in range(len(table.names)) if c not in taken]
        if table.position:
            self.inputs = self.inputs or list(table.position)
            if not self.targets and table.usual_target in rest:
                self.targets = [table.usual_target]
        elif not self.inputs and not self.targets:
            self.inputs, self.targets = inputs_and_target_among(table, rest)
        elif not self.inputs:
            self.inputs = inputs_among(table, rest)
            if not self.inputs:
                raise ValueError(f"{table.label}: {table.describe()}; choose the coordinates with `inputs`")
        else:
            self.targets = self.targets or rest
        if not self.inputs or not self.targets:
            raise ValueError(f"{table.label}: {table.describe()}; choose with `inputs` and `targets`")
        for column, count in Counter([*self.inputs, *self.targets]).items():
            if count > 1:
                raise ValueError(
                    f"{table.label}: column {table.names[column]!r} is given twice in `inputs` and `targets`"
                )
        table.expect_inputs(self.inputs)
        self.numeric = self.inputs + self.weights + self.targets + self.measured
        for column in compress(self.weights + self.targets, table.are_times(self.weights + self.targets)):
            raise ValueError(
                f"{table.label}: column {table.names[column]!r} holds times, which can only be inputs; "
                "choose with `inputs` and `targets`"
            )
        self.gaps = len(self.targets) * (table.options.missing == "skip") + len(self.measured)
        table.skippable = self.targets if len(self.targets) > 1 else ()

    def _covariate(self, rows: Records, column: int | None) -> np.ndarray:
        if column is None:
            return np.full(len(rows.values), np.nan)
        if column in self.measured:
            return rows.values[:, self.measured.index(column) - len(self.measured)]
        labels = labels_in(rows, column)
        return np.where(labels == "", np.array(None), labels)

    def samples(self, rows: Records) -> Samples:
        d, c = len(self.inputs), len(self.targets)
        further = {
            role: labels_in(rows, columns[0])
            for role, columns in (("groups", self.groups), ("by", self.by))
            if columns
        }
        further |= {covariate_role(name): self._covariate(rows, own) for name, own in self.covariates.items()}
        points, crs = self.table.placed(self.inputs, rows.values[:, :d])
        legend = Legend(
            d,
            (c,) if c > 1 else (),  # a single target is a vector, so that its grid has no last axis of 1
            [self.names[i] for i in self.inputs],
            [self.names[i] for i in self.targets],
            column_units(self.table.are_times(self.inputs)),
            crs,
            by=self.names[self.by[0]] if self.by else Legend.by,
            is_from_files=True,
        )
        weights = rows.values[:, d] if self.weights else None
        values = rows.values[:, d + len(self.weights) :][:, :c]
        return Samples(points, values, weights, legend, further, rows.left_out)
