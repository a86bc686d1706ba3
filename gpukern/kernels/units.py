"""What an axis's numbers are counted in, and lengths that come with a unit, such as ``"6h"``.

Below the public door everything is a plain number in the unit of the samples: for times, the ticks of their
``datetime64`` since 1970 in UTC.
"""

from __future__ import annotations

import datetime
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpukern.messages import warn

_DAY = 86400.0
#: In seconds. A year and a month are the calendar's mean ones, as in NumPy.
_TICKS = {
    "Y": 365.2425 * _DAY,
    "M": 365.2425 * _DAY / 12,
    "W": 7 * _DAY,
    "D": _DAY,
    "h": 3600.0,
    "m": 60.0,
    "s": 1.0,
}
_TICKS |= {prefix + "s": 1000.0**-power for power, prefix in enumerate("munpfa", 1)}
#: A lone m is left out, since it may mean metres, minutes or months.
_SPELLINGS = {
    "Y": "y yr year", "M": "mo month", "W": "w week", "D": "d day", "h": "h hr hour", "m": "min minute",
    "s": "s sec second", "ms": "ms", "us": "us", "ns": "ns",
}  # fmt: skip
_SECONDS_IN = {
    word + plural: _TICKS[tick]
    for tick, words in _SPELLINGS.items()
    for word in words.split()
    for plural in ("", "s")[: 1 + (len(word) > 2)]
}
_TERM = r"\s*(\d+\.?\d*(?:e[-+]?\d+)?|\.\d+)\s*([a-z]+)"


@dataclass(frozen=True)
class Unit:
    """A number x of it is ``size * x + zero`` of its ``kind``, such as "meter", "second" or "date"."""

    name: str
    kind: str
    size: float = 1.0
    zero: float = 0.0
    #: Of dates: the time zone that they came in, if any.
    zone: str | None = None

    def __str__(self) -> str:
        if self.kind == "date":
            return "dates"
        return (
            "durations" if self.kind == "second" and self.name.lstrip("0123456789") in _TICKS else self.name
        )


#: One for each axis, with None for plain numbers. It is empty if all are.
Units = tuple[Unit | None, ...]


def tick_of(dtype: np.dtype, zone: str | None = None) -> Unit:
    """The unit of a ``datetime64`` or a ``timedelta64``."""
    tick, count = np.datetime_data(dtype)
    if tick == "generic":
        raise TypeError(f"a {dtype} has no unit: give it one, as in np.timedelta64(6, 'h')")
    name = f"{count}{tick}" if count > 1 else tick
    return Unit(name, "date" if dtype.kind == "M" else "second", count * _TICKS[tick], zone=zone)


#: Times that have no unit of their own, such as those in files and text, are counted in this.
SECONDS = tick_of(np.dtype("M8[s]"))
#: How the text of a date begins.
ISO_DATE = r"\s*\d{4}-\d\d"


def column_units(times: Sequence[bool]) -> Units:
    """The units of a file's columns, from which of them hold times."""
    return tuple(SECONDS if time else None for time in times) if any(times) else ()


def quantity_of(value: Any) -> tuple[Any, Unit] | None:
    """The magnitude and the unit of a pint quantity, or of an array that names one, as xarray's may."""
    if isinstance(value, Amount):
        return value.number, value.unit
    if hasattr(value, "dims") and hasattr(value, "attrs"):
        named = value.attrs.get("units")
        return quantity_of(value.data) or (
            None if named is None else (value.data, Unit(str(named), str(named)))
        )
    if hasattr(value, "to_base_units"):
        zero, one = (type(value)(x, value.units).to_base_units() for x in (0.0, 1.0))
        size = float(one.magnitude - zero.magnitude)
        return value.magnitude, Unit(str(value.units), format(one.units, "D"), size, float(zero.magnitude))
    if isinstance(value, np.ndarray) and (named := getattr(value, "unit", getattr(value, "units", None))):
        return np.asarray(value), Unit(str(named), str(named))
    return None


def rescaled(numbers: Any, size: float, to_size: float) -> Any:
    """A whole ratio is applied exactly: 240 hours are 10 days."""
    ratio = max(size, to_size) / min(size, to_size)
    ratio = float(round(ratio)) if abs(ratio - round(ratio)) < 1e-14 * ratio else ratio
    return numbers if ratio == 1 else numbers * ratio if size > to_size else numbers / ratio


def in_ticks(dates: np.ndarray, unit: Unit) -> np.ndarray:
    """A ``datetime64`` array as float64, with NaN for NaT. Months and years have their own lengths."""
    own = tick_of(dates.dtype)
    if unit.name[-1] in "YM" and own.name != unit.name:
        start = dates.astype(f"M8[{unit.name}]")
        first, last, exact = (in_ticks(x, SECONDS) for x in (start, start + 1, dates))
        return in_ticks(start, unit) + (exact - first) / (last - first)
    if own.name[-1] in "YM" and own.name != unit.name:
        return in_ticks(dates.astype("M8[D]"), unit)
    return np.where(np.isnat(dates), np.nan, rescaled(dates.astype(np.float64), own.size, unit.size))


def dates_of(numbers: Any, unit: Unit = SECONDS) -> np.ndarray:
    """What `in_ticks` counted, to the microsecond."""
    numbers = np.asarray(numbers, np.float64)
    if unit.name[-1] in "YM":
        start = np.floor(numbers).astype(f"M8[{unit.name}]")
        first, last = (in_ticks(x, SECONDS) for x in (start, start + 1))
        return dates_of(first + (last - first) * (numbers % 1))
    return np.round(rescaled(numbers, unit.size, _TICKS["us"])).astype("M8[us]")


def date_text(number: float, unit: Unit = SECONDS) -> str:
    return str(np.datetime_as_string(dates_of(number, unit), "auto"))


def duration_text(seconds: float, digits: int = 4) -> str:
    """In the largest unit of which it is one or more. `amount_of` reads it."""
    word = next((w for w in ("d", "h", "min", "s", "ms", "us") if seconds >= _SECONDS_IN[w]), "ns")
    return f"{rescaled(seconds, 1.0, _SECONDS_IN[word]):.{digits}g}{word}"


@dataclass(frozen=True)
class Amount:
    """A length with its unit."""

    number: float
    unit: Unit

    def __repr__(self) -> str:
        if str(self.unit) == "durations":
            return repr(duration_text(self.number * self.unit.size, 15))
        return f"<{self.number:g} {self.unit}>"

    def along(self, name: str, axis: int, unit: Unit | None) -> float:
        """As a number, on an axis that is counted in ``unit``."""
        if unit is None and str(self.unit) != "durations":
            warn(f"{name} is {self!r}, but axis {axis} holds plain numbers, taken to be in {self.unit}")
            return self.number
        if unit is None or self.unit.kind != ("second" if unit.kind == "date" else unit.kind):
            raise ValueError(
                f"{name} is {self!r}, but axis {axis} holds {unit or 'plain numbers'}: give each axis a "
                f"length of its own kind, as in {name}=(10, 10, '6h') for x, y and a column of times"
            )
        return float(rescaled(self.number, self.unit.size, unit.size))


def amount_of(value: Any) -> Any:
    """A duration or a quantity as an `Amount`, and a sequence that holds some as a tuple. Others stay."""
    if isinstance(value, str):
        terms = re.findall(_TERM, text := value.lower().strip())
        if not re.fullmatch(f"({_TERM})+", text) or any(word not in _SECONDS_IN for _, word in terms):
            return value
        seconds = sum(rescaled(float(number), _SECONDS_IN[word], 1.0) for number, word in terms)
        return Amount(seconds, Unit("s", "second"))
    if isinstance(value, datetime.timedelta):
        return amount_of(getattr(value, "asm8", None) or np.timedelta64(value))
    if isinstance(value, np.timedelta64):
        return Amount(
            rescaled(float(value.astype(np.int64)), tick_of(value.dtype).size, 1.0), Unit("s", "second")
        )
    if quantity := quantity_of(value):
        each = [Amount(float(number), quantity[1]) for number in np.ravel(quantity[0])]
        return tuple(each) if np.ndim(quantity[0]) else each[0]
    if isinstance(value, list | tuple) or (
        isinstance(value, np.ndarray) and value.dtype.kind in "mOU" and value.ndim
    ):
        parts = tuple(map(amount_of, value))
        return parts if has_amounts(parts) else value
    return value


def has_amounts(value: Any) -> bool:
    return any(map(has_amounts, value)) if isinstance(value, tuple) else isinstance(value, Amount)


def in_units(name: str, value: Any, units: Units) -> Any:
    """One length, or one for each axis, with any that has a unit as a number in that of its axis."""
    if not has_amounts(value := amount_of(value)):
        return value
    each = value if isinstance(value, tuple) else (value,)
    each *= len(units) if len(each) == 1 and units else 1
    if units and len(each) != len(units):
        raise ValueError(f"{name} has {len(each)} values, {value}, but the points have {len(units)} axes")
    numbers = tuple(
        length.along(name, axis, units[axis] if units else None) if isinstance(length, Amount) else length
        for axis, length in enumerate(each)
    )
    return numbers if isinstance(value, tuple) or len(set(numbers)) > 1 else numbers[0]
