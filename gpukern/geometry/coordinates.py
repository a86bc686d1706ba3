"""Coordinates that mean more than their numbers: times, quantities and named columns, as plain arrays."""

from __future__ import annotations

import datetime
import re
from typing import Any

import numpy as np

from gpukern.kernels.units import (
    ISO_DATE,
    SECONDS,
    Unit,
    Units,
    dates_of,
    in_ticks,
    quantity_of,
    rescaled,
    tick_of,
)
from gpukern.messages import warn


def _is_date(value: Any) -> bool:
    return isinstance(value, datetime.date | np.datetime64) or bool(
        isinstance(value, str) and re.match(ISO_DATE, value)
    )


def _moment(value: Any) -> tuple[np.datetime64, str | None]:
    """One date, in UTC, and the zone that it was in."""
    if isinstance(value, str):
        text = value.strip()
        value = np.datetime64(text) if len(text) <= 10 else datetime.datetime.fromisoformat(text)
    if value is None or value != value:
        return np.datetime64("NaT"), None
    if not _is_date(value):
        raise ValueError(f"{value!r} is among dates")
    if (zone := getattr(value, "tzinfo", None)) is not None:
        value = value.astimezone(datetime.UTC).replace(tzinfo=None)
    return np.datetime64(value), zone and str(zone)


def _typed(column: Any) -> tuple[np.ndarray, Unit | None]:
    """One column as an array of numbers or times, and its unit."""
    dtype = getattr(column, "dtype", getattr(column, "type", None))
    zone = getattr(dtype, "tz", None) or getattr(dtype, "time_zone", None)
    if quantity := quantity_of(getattr(getattr(column, "array", None), "quantity", column)):
        return np.asarray(quantity[0]), quantity[1]
    if hasattr(dtype, "freq"):  # pandas' periods
        column = getattr(column, "array", column).to_timestamp()
    elif zone and hasattr(dtype, "base") and hasattr(dtype, "tz"):  # pandas would give an object for each
        column = getattr(column, "array", column).tz_convert(None)
    array = np.asarray(column)
    first = (
        next((value for value in array.flat if value is not None), None) if array.dtype.kind in "OU" else None
    )
    if _is_date(first):
        moments, zones = zip(*map(_moment, array.flat), strict=True)
        dates = np.array(moments).reshape(array.shape)
        own = tick_of(dates.dtype) if isinstance(first, np.datetime64) else SECONDS
        return dates, Unit(own.name, own.kind, own.size, zone=next(filter(None, zones), None))
    if isinstance(first, datetime.timedelta | np.timedelta64):
        array = np.array([np.timedelta64(value) for value in array.flat]).reshape(array.shape)
    elif quantity := quantity_of(first):
        each = [converted("a column", *_typed(value), quantity[1]) for value in array.flat]
        return np.reshape(each, array.shape), quantity[1]
    return array, tick_of(array.dtype, zone and str(zone)) if array.dtype.kind in "mM" else None


def _warn_of_rounding(name: str, dates: np.ndarray, ticks: np.ndarray, own: Unit, unit: Unit) -> None:
    """Nanoseconds since 1970 have more digits than float64, which shows if the dates span under a second."""
    if dates.dtype.kind == "M" and dates.size and (step := np.spacing(ticks.max())) > 1:
        span = float(np.ptp(dates).astype(np.int64)) * own.size / unit.size
        if 0 < span < 1e6 * step:
            warn(
                f"{name} spans {span:g} {unit.name}, but float64 holds dates only to {step:g} {unit.name}: "
                "subtract a start, and pass the durations"
            )


def converted(name: str, array: np.ndarray, own: Unit | None, unit: Unit | None) -> np.ndarray:
    """In ``unit``. Plain numbers are taken to be in it already."""
    if own is None:
        return array
    if unit is None:
        what = f"datetime64[{own.name}] ticks" if own.kind == "date" else own.name
        warn(f"{name} holds {own}, but the samples were plain numbers: those are taken to be in {what}")
        unit = own
    if own.kind != unit.kind:
        raise ValueError(f"{name} holds {own}, which cannot be converted to the samples' {unit}")
    if own.kind == "date":
        if (own.zone is None) != (unit.zone is None) and (zone := own.zone or unit.zone) != "UTC":
            warn(f"times in {zone} meet times without a zone, in {name} and the samples: UTC is assumed")
        if array.dtype.kind == "M" or own.name != unit.name:
            ticks = in_ticks(array if array.dtype.kind == "M" else dates_of(array, own), unit)
            _warn_of_rounding(name, array, ticks, own, unit)
            return ticks
        return array
    if array.dtype.kind == "m":
        array = np.where(np.isnat(array), np.nan, array.astype(np.float64))
    moved = rescaled(array, own.size, unit.size)
    return moved if own.zero == unit.zero else moved + (own.zero - unit.zero) / unit.size


def _columns(value: Any) -> list[Any] | None:
    """The parts of ``value`` that may each have a unit: its columns, or itself. None if it is plain."""
    if type(value) is np.ndarray and value.dtype.kind in "fiub":
        return None
    if hasattr(value, "get_columns"):  # Polars
        return None if all(dtype.is_numeric() for dtype in value.dtypes) else value.get_columns()
    if hasattr(value, "iloc") and hasattr(value, "columns") and hasattr(value, "to_numpy"):
        plain = all(dtype.kind in "fiub" and not hasattr(dtype, "units") for dtype in value.dtypes)
        return None if plain else [value.iloc[:, c] for c in range(value.shape[1])]
    if hasattr(value, "column_names") and hasattr(value, "schema"):  # Arrow
        return list(value.columns)
    if isinstance(value, list | tuple) and len(value):
        row = value[0] if isinstance(value[0], list | tuple) else value[:1]
        if all(isinstance(cell, int | float | np.floating | np.bool_) for cell in row):
            return None
        if row is value[0] and len({len(other) for other in value}) == 1:
            return [np.fromiter(column, object) for column in zip(*value, strict=True)]
        first: Any = getattr(value[0], "magnitude", value[0])
        return [np.fromiter(value, object)] if np.ndim(first) == 0 else None
    if isinstance(value, np.ndarray) and value.dtype.kind in "OU" and value.ndim == 2:
        return list(np.asarray(value).T)
    if hasattr(value, "null_count") and hasattr(value, "type"):  # one column of Arrow's
        return [value]
    dtype = getattr(value, "dtype", None)
    is_numbers = getattr(dtype, "kind", "f") in "fiub" and not hasattr(dtype, "units")
    return [value] if quantity_of(value) or not is_numbers or hasattr(dtype, "is_temporal") else None


def plain_numbers(name: str, value: Any, units: Units | None = None) -> tuple[Any, Units]:
    """``value`` as numbers in ``units``, or by default in its own, and which units those are.

    What has no unit comes back as it is, for the caller to check.
    """
    try:
        typed = [_typed(column) for column in _columns(value) or ()]
    except ValueError as error:
        raise ValueError(f"{name} cannot be read: {error}") from None
    if not any(unit for _, unit in typed):
        return value, units or ()
    if whole := len(typed) == 1 and typed[0][0].ndim != 1:
        if typed[0][0].ndim != 2:
            return typed[0][0], units or ()
        typed = [(column, typed[0][1]) for column in typed[0][0].T]
    own = tuple(unit for _, unit in typed)
    if units is None or (units and len(units) != len(own)):  # the caller names a mismatch of shapes
        units = own
    columns = [
        converted(name, *column, unit) for column, unit in zip(typed, units or [None] * len(own), strict=True)
    ]
    is_vector = (
        not whole
        and len(columns) == 1
        and len(getattr(value, "shape", None) or np.shape(np.array(value[:1], object))) == 1
    )
    return columns[0] if is_vector else np.column_stack(columns), units


def plain_bounds(bounds: Any, units: Units | None = None) -> tuple[Any, Units]:
    """`plain_numbers` of a (low, high) pair for each axis, or of a lone pair."""
    if quantity_of(bounds) or getattr(getattr(bounds, "dtype", None), "kind", "") in ("m", "M"):
        numbers, units = plain_numbers("bounds", bounds.reshape(-1, 2).T, units)
        return numbers.T, units
    if not isinstance(bounds, list | tuple) or not bounds:
        return bounds, units or ()
    pairs: Any = bounds if np.iterable(bounds[0]) and not isinstance(bounds[0], str) else [bounds]
    if not all(hasattr(pair, "__len__") and len(pair) == 2 for pair in pairs):
        return bounds, units or ()
    rows = [[pair[end] for pair in pairs] for end in (0, 1)]
    numbers, units = plain_numbers("bounds", rows, units)
    return bounds if numbers is rows else numbers.T, units


def names_of(value: Any) -> list[str] | None:
    """A frame's column names, if they are all different texts."""
    names = list(getattr(value, "columns", ()))
    return (
        names if names and all(isinstance(n, str) for n in names) and len(set(names)) == len(names) else None
    )


def row_labels(value: Any) -> Any:
    """The index of a pandas frame or series, or None."""
    return value.index if type(value).__module__.startswith("pandas") and hasattr(value, "iloc") else None


def warn_of_row_order(labels: Any, name: str, value: Any) -> None:
    """pandas would match rows by their labels, and here they meet by position."""
    own = row_labels(value) if labels is not None else None
    if own is None or own.equals(labels) or not own.is_unique or len(own) != len(labels):
        return
    if own.isin(labels).all():
        warn(
            f"{name} has the samples' row labels in another order, and rows are matched by position: "
            f"to match them by label, pass {name}.loc[samples.index]"
        )
