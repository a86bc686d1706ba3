"""Cells of text as numbers, and ISO dates as seconds since 1970-01-01 UTC."""

from __future__ import annotations

import re
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpukern.io.read.angles import read_angles
from gpukern.io.read.layout import MISSING, TIME
from gpukern.io.read.options import ReadOptions

_NUMBER = r"^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)$"
_BELOW, _ABOVE = r"^(?:<=?|≤) *([\d.,])", r"^(?:>=?|≥) *([\d.,])"

#: Says where a cell is, given its index and its text, as in "a.csv: row 7 has 'x' in column 'z'".
Place = Callable[[int, str], str]


def _trimmed(cells: pa.Array, options: ReadOptions) -> tuple[pa.Array, pa.Array]:
    """The cells without spaces and quotes, and which of them say that they have no value."""
    text = pc.utf8_trim(pc.utf8_trim_whitespace(cells.fill_null("")), '"')
    missing = pc.match_substring_regex(text, f"^({MISSING})$", ignore_case=True)
    for sentinel in options.nodata:
        missing = pc.or_(missing, pc.equal(text, sentinel))
    return text, missing


def look_like_times(cells: pa.Array, options: ReadOptions) -> bool:
    """Whether most of the cells that hold anything hold a date."""
    text, missing = _trimmed(cells, options)
    dated = pc.match_substring_regex(text.filter(pc.invert(missing)), f"^{TIME}$")
    return bool(len(dated) and pc.mean(dated).as_py() >= 0.5)


def look_like_words(cells: pa.Array, options: ReadOptions) -> bool:
    """Whether some cells hold anything, and none begins as a number, a limit or an angle does."""
    text, missing = _trimmed(cells, options)
    numeric = pc.match_substring_regex(text.filter(pc.invert(missing)), r"^([NSEW] |[NSEW]\d+°|\W*\d)")
    return bool(len(numeric)) and not pc.any(numeric).as_py()


def to_numbers(
    cells: pa.Array, options: ReadOptions, decimal: str, place: Place, hemispheres: str, named: bool
) -> np.ndarray:
    """With the letters of `hemispheres`, cells may be angles too, as `read_angles` takes them."""
    given, missing = _trimmed(cells, options)
    text, factors = _without_limits(pc.replace_substring(given, "\u2212", "-"), options)
    if options.thousands:
        mark = "[ \u00a0\u202f]" if options.thousands == " " else f"[{options.thousands}]"
        grouped = pc.match_substring_regex(text, rf"^[-+]?\d{{1,3}}({mark}\d{{3}})+([{decimal}]\d*)?$")
        text = pc.if_else(grouped, pc.replace_substring_regex(text, mark, ""), text)
    if decimal == ",":  # a point must then fail, not pass as a decimal point
        text = pc.replace_substring(pc.replace_substring(text, ".", "?"), ",", ".")
    wrong = pc.invert(pc.or_(missing, pc.match_substring_regex(text, _NUMBER, ignore_case=True)))
    numbers = pc.if_else(pc.or_(missing, wrong), "nan", text).cast(pa.float64()).to_numpy() * factors
    rows = np.flatnonzero(np.asarray(wrong))
    if hemispheres and len(rows):
        numbers[rows], letters = read_angles(given.filter(wrong), named)
        for row in rows[np.isfinite(numbers[rows]) & ~np.isin(letters, ["", *hemispheres])][:1].tolist():
            axis = "x, or longitude" if "E" in hemispheres else "y, or latitude"
            raise ValueError(f"{place(row, given[row].as_py())}, which is taken as {axis}; swap the `inputs`")
        rows = rows[np.isnan(numbers[rows])]
    for row in rows[:1].tolist():
        cell = cells[row].as_py().strip()
        raise ValueError(f"{place(row, cell)}, which is not a number; {_remedy(cell, decimal, options)}")
    return numbers


def _without_limits(text: pa.Array, options: ReadOptions) -> tuple[pa.Array, np.ndarray]:
    """A laboratory's <0.5 as 0.5, where the options say what to take; and the factor for each cell."""
    factors = np.ones(len(text))
    for mark, factor in ((_BELOW, options.below_limit), (_ABOVE, options.above_limit)):
        if factor is not None:
            factors[np.asarray(pc.match_substring_regex(text, mark))] = factor
            text = pc.replace_substring_regex(text, mark, r"\1")
    return text, factors


def _remedy(cell: str, decimal: str, options: ReadOptions) -> str:
    if re.match(_BELOW, cell) and options.below_limit is None:
        return (
            "it is below a detection limit, and to leave such rows out would bias the map upward: "
            "`below_limit=0.5` takes half of the limit, and `below_limit=1` the limit itself"
        )
    if re.match(_ABOVE, cell) and options.above_limit is None:
        return (
            "it is above a measuring limit, and to leave such rows out would bias the map downward: "
            "`above_limit=1` takes the limit itself"
        )
    cell = re.sub(f"{_BELOW}|{_ABOVE}", r"\1\2", cell)
    if re.fullmatch(r"[<≤].*|n\.?d\.?|b\.?d\.?l?\.?|lo[dq]|dl", cell, re.IGNORECASE):
        return "if it is below a detection limit, write that limit, as in <0.5, and give `below_limit`"
    if grouped := re.fullmatch(r"[-+−]?\d{1,3}([.,'\s])\d{3}(\1\d{3})*([.,]\d*)?", cell):
        mark = " " if grouped[1].isspace() else grouped[1]
        return f"if that is a thousands separator, give `thousands={mark!r}`"
    if re.fullmatch(r"[-+−]?\d*[.,]\d+", cell):
        return f"the decimal mark was taken to be {decimal!r}, and `decimal` sets it"
    if re.fullmatch(r"\([\d.,]+\)|[\d.,]+-", cell):
        return "write negative numbers with a leading minus sign"
    if re.match(r"\d+([-/. ])\w+\1\d{2}|[A-Za-z]+\.? \d+,? \d{4}|\d+:\d\d", cell):
        return "a column of times must have ISO dates throughout, as in 2024-02-01 or 2024-02-01T13:30"
    return "correct it, choose other columns, or name it with `nodata` if it means no value"


def to_times(cells: pa.Array, options: ReadOptions, place: Place) -> np.ndarray:
    """Each cell may have a zone of its own, or none, which means UTC. Arrow's parser takes no such mix."""
    text, missing = _trimmed(cells, options)
    found = pc.extract_regex(text, f"^{TIME}$")

    def part(name: str, default: str = "0") -> np.ndarray:
        digits = pc.replace_substring(pc.struct_field(found, name).fill_null(""), ",", ".")
        return pc.if_else(pc.equal(digits, ""), default, digits).cast(pa.float64()).to_numpy()

    month, day = part("month", "1"), part("day", "1")
    hour, minute, second = part("hour"), part("minute"), part("second")
    months = (12 * (part("year") - 1970) + month - 1).astype(np.int64).view("M8[M]")
    start, end = ((months + later).astype("M8[D]").view(np.int64) for later in (0, 1))
    valid = np.asarray(found.is_valid()) & (month >= 1) & (month <= 12) & (day >= 1) & (day <= end - start)
    valid &= (minute < 60) & (second < 61) & (3600 * hour + 60 * minute + second <= 86400)
    absent = np.asarray(missing)
    for index in np.flatnonzero(~valid & ~absent)[:1].tolist():
        raise ValueError(
            f"{place(index, cells[index].as_py().strip())}, which is not a date; "
            "write times as in 2024-02-01, 2024-02-01T13:30 or 2024-02-01T13:30:00+01:00"
        )
    hours = part("zone_hours")
    zone = np.copysign(3600 * np.abs(hours) + 60 * part("zone_minutes"), hours)
    return np.where(absent, np.nan, 86400 * (start + day - 1) + 3600 * hour + 60 * minute - zone + second)
