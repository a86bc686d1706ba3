"""Covariates as users have them, with names and categories, and as the table of numbers that is kriged."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from gpukern.messages import warn
from gpukern.operations.arguments import on_host

Category = str | int | float
#: The most categories that a message lists.
_LISTED = 5


def _by_name(table: Any, ndim: int) -> dict[str, Any] | None:
    """The columns of a mapping, a frame or a named series. An array has no names."""
    if isinstance(table, Mapping):
        return {str(name): column for name, column in table.items()}
    names = list(getattr(table, "column_names", getattr(table, "columns", ())))
    if len(set(map(str, names))) < len(names):
        raise ValueError(f"`covariates` has several columns of one name: {_listed(names)}")
    if names:
        return {str(name): table[name] for name in names}
    name = getattr(table, "name", None)
    return {name: table} if isinstance(name, str) and name and np.ndim(table) == ndim else None


def _by_place(table: Any, shape: tuple[int, ...]) -> list[Any]:
    if not isinstance(table, np.ndarray):
        table = on_host("covariates", table)
        if hasattr(table, "dtype") and np.ndim(table) == len(shape):
            return [table]
        table = np.asarray(table, object if isinstance(table, list | tuple) else None)
    if table.shape != shape and table.shape[:-1] != shape:
        raise ValueError(
            f"`covariates` must have shape {shape}, or that and one more axis for several, not {table.shape}"
        )
    return [table] if table.shape == shape else list(np.moveaxis(table, -1, 0))


def _is_categorical(column: Any) -> bool:
    """By the type of a column of pandas, Polars or Arrow."""
    kind = str(getattr(column, "dtype", getattr(column, "type", ""))).lower()
    return kind.startswith(("categor", "enum", "dictionary"))


def _entries(name: str, column: Any, shape: tuple[int, ...]) -> np.ndarray:
    """Floats with NaN for a blank, or else objects with None."""
    blank = np.ma.getmask(column) if isinstance(column, np.ma.MaskedArray) else np.False_
    array = np.asarray(column if blank.any() else on_host(name, column))
    if isinstance(column, list | tuple) and array.dtype.kind == "U":  # NumPy would spell out a NaN
        array = np.array(column, object)
    if array.shape != shape:
        raise ValueError(f"the covariate {name!r} must have shape {shape}, not {array.shape}")
    if array.dtype.kind in "biuf":
        return np.where(blank, np.nan, array) if blank.any() else array
    if array.dtype.kind not in "OUST":
        raise TypeError(f"the covariate {name!r} must hold numbers or text, not {array.dtype}")
    entries = [_entry(entry) for entry in np.where(blank, np.array(None), array).ravel().tolist()]
    if any(isinstance(entry, str) for entry in entries):
        return np.array(entries, object).reshape(shape)
    return np.array(entries, np.float64).reshape(shape)


def _entry(entry: Any) -> Category | None:
    if entry is None or type(entry).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(entry, Real | np.bool_) or type(entry).__name__ == "Decimal":
        return None if math.isnan(entry) else float(entry)
    return entry.decode() if isinstance(entry, bytes) else str(entry)


def _is_blank(entries: np.ndarray) -> np.ndarray:
    return np.equal(entries, np.array(None)) if entries.dtype == object else np.isnan(entries)


def _categories(entries: np.ndarray) -> tuple[Category, ...]:
    """Numbers in order, then texts."""
    found = set((entries if entries.dtype == object else np.unique(entries)).tolist())
    plain = (int(each) if isinstance(each, float) and each.is_integer() else each for each in found)
    return tuple(sorted(plain, key=lambda each: (isinstance(each, str), each)))


def _listed(items: Collection[Any]) -> str:
    more = f" and {len(items) - _LISTED} more" if len(items) > _LISTED else ""
    return ", ".join(map(repr, list(items)[:_LISTED])) + more


@dataclass(frozen=True)
class CovariateCoding:
    """A number is one column. A covariate with categories has a column of 0 and 1 for each but its first.

    A *table* is an array with the covariates along its last axis, a frame, or a mapping of names to arrays.
    """

    names: tuple[str, ...]
    #: For each covariate, the categories that the samples have, or None for a number.
    categories: tuple[tuple[Category, ...] | None, ...]
    #: For each covariate, the samples' least and greatest value, or None for categories.
    ranges: tuple[tuple[float, float] | None, ...]
    #: Whether the samples' table had names. Later ones that have names are then matched by them.
    named: bool

    @classmethod
    def of(
        cls, table: Any, count: int, weights: np.ndarray | None = None, categorical: Collection[str] = ()
    ) -> CovariateCoding:
        """From the ``table`` of ``count`` samples, of which those of no weight may be blank.

        Text is categories, and so are a frame's categorical columns and those named in ``categorical``.
        """
        named = _by_name(table, 1)
        columns = (
            {f"c{k}": own for k, own in enumerate(_by_place(table, (count,)))} if named is None else named
        )
        if not columns:
            raise ValueError("`covariates` has no columns: leave it out")
        counted = np.ones(count, bool) if weights is None else weights > 0
        categories, ranges = list[Any](), list[Any]()
        for name, column in columns.items():
            entries = _entries(name, column, (count,))
            if len(blank := np.flatnonzero(_is_blank(entries) & counted)):
                raise ValueError(
                    f"the covariate {name!r} is NaN or blank at {len(blank):,} of the samples, first in row "
                    f"{blank[0]}: fill those in, or leave them out"
                )
            entries = entries[counted]
            is_number = not (entries.dtype == object or name in categorical or _is_categorical(column))
            categories.append(None if is_number else _categories(entries))
            ranges.append((float(entries.min()), float(entries.max())) if is_number else None)
        return cls(tuple(columns), tuple(categories), tuple(ranges), named is not None)

    @property
    def columns(self) -> list[str]:
        """The name of each coded column, such as ``elevation`` or ``soil=clay``."""
        return [
            label
            for name, categories in zip(self.names, self.categories, strict=True)
            for label in (
                [name] if categories is None else [f"{name}={each}" for each in _marked(categories)]
            )
        ]

    def _matched(self, table: Any, shape: tuple[int, ...]) -> list[np.ndarray]:
        if table is None:
            raise ValueError(
                f"the model was fitted with the covariates {_listed(self.names)}, so it needs `covariates` "
                "wherever it predicts"
            )
        named = _by_name(table, len(shape))
        if named is not None and self.named:
            if missing := [name for name in self.names if name not in named]:
                raise ValueError(f"`covariates` lacks {_listed(missing)}, which the model was fitted with")
            columns = [named[name] for name in self.names]
        else:
            columns = _by_place(table, shape) if named is None else list(named.values())
        if len(columns) != len(self.names):
            raise ValueError(
                f"`covariates` has {len(columns)} columns, but the model was fitted with {len(self.names)}: "
                f"{_listed(self.names)}"
            )
        return [_entries(name, column, shape) for name, column in zip(self.names, columns, strict=True)]

    def encode(self, table: Any, shape: tuple[int, ...], weights: np.ndarray | None = None) -> np.ndarray:
        """The ``table`` of rows or nodes in a ``shape``, as floats: (*shape, columns).

        A blank gives NaN. So does a category that no sample has, with a warning unless the
        ``weights`` of its rows are 0.
        """
        lines, counted = list[np.ndarray](), True if weights is None else weights > 0
        for name, categories, entries in zip(
            self.names, self.categories, self._matched(table, shape), strict=True
        ):
            if categories is None:
                lines.append(_numbers(name, entries))
            else:
                lines += _indicators(name, categories, entries, counted)
        if type(table) is np.ndarray and table.dtype.kind == "f" and not any(self.categories):
            return table.reshape(*shape, len(lines))  # a large grid's are not copied
        return np.stack(lines, axis=-1, dtype=np.float64)

    def outside(self, coded: np.ndarray) -> dict[str, np.ndarray]:
        """For each covariate that is a number, where ``coded`` rows lie outside the samples' range."""
        found, column = {}, 0
        for name, categories, ends in zip(self.names, self.categories, self.ranges, strict=True):
            if ends is not None:
                found[name] = (coded[..., column] < ends[0]) | (coded[..., column] > ends[1])
            column += 1 if categories is None else len(_marked(categories))
        return found

    def warn_of_unused(self, errors: np.ndarray) -> None:
        """From the standard errors of the coefficients, (C, columns), which are NaN for a column left out."""
        unused = np.isnan(errors).all(axis=0)
        if names := [name for name, left_out in zip(self.columns, unused, strict=True) if left_out]:
            warn(
                f"the trend leaves out {_listed(names)}: at the samples, each is constant, or is collinear "
                "with the trend and the covariates before it"
            )


def _marked(categories: tuple[Category, ...]) -> tuple[Category, ...]:
    """Those that have a column. A lone one has, so that its blanks are kept."""
    return categories[1:] or categories


def _numbers(name: str, entries: np.ndarray) -> np.ndarray:
    if entries.dtype == object:
        raise TypeError(f"the covariate {name!r} holds text, but it held numbers at the samples")
    if np.isinf(entries).any():
        raise ValueError(f"the covariate {name!r} holds infinity")
    return entries


def _indicators(
    name: str, categories: tuple[Category, ...], entries: np.ndarray, counted: np.ndarray | bool
) -> list[np.ndarray]:
    marks = {category: entries == category for category in categories}
    known = np.any(list(marks.values()), axis=0)
    if unseen := _categories(entries[counted & ~known & ~_is_blank(entries)]):
        warn(f"no sample has {name!r} equal to {_listed(unseen)}, so the prediction there is NaN")
    return [np.where(known, marks[category], np.nan) for category in _marked(categories)]
