"""Which columns are the inputs, and which is the target, when the user has not said.

A wrong guess gives a map that looks right, so in doubt the answer is no columns, and the reader asks.
"""

import re
from collections.abc import Sequence

from gpukern.io.compass import UNITS, east_and_north, words_of
from gpukern.io.names import position_in
from gpukern.io.read.table import Table
from gpukern.messages import warn

_VERTICAL = words_of("z depth")
_TIME = words_of("time date datetime timestamp year month day hour")
#: Under the ground or in the air these are axes. At a station they follow from x and y, and are not.
_PERHAPS_VERTICAL = words_of("elevation elev altitude alt height level pressure")
#: These mark an ID or a flag wherever they stand in a name, and the next only if they are all of it.
_MARKS = words_of("id fid oid gid uid objectid flag qc code rownames unnamed")
_THINGS = words_of("station stn site well hole borehole sample point name index no nr number held out")
#: Inputs that may have any names: those of a curve or of a map.
_MOST_UNRECOGNIZED = 2


def inputs_among(table: Table, columns: Sequence[int]) -> list[int]:
    """The coordinates among `columns`, which have no other role, in the table's order."""
    if not (pair := _map_columns(table, columns)):
        return list(columns) if _can_all_be_axes(table, columns) else []
    others = [c for c in columns if c not in pair]
    vertical = [c for c in others if _is_only(table.names[c], _VERTICAL)]
    times = [c for c in others if _is_time(table, c)]
    if len(vertical) > 1 or len(times) > 1:
        return []
    inputs = sorted({*pair, *vertical, *times})
    doubtful = [table.names[c] for c in others if _is_only(table.names[c], _PERHAPS_VERTICAL)]
    if doubtful and not vertical:
        taken = ", ".join(repr(table.names[c]) for c in inputs)
        warn(f"the coordinates are taken to be {taken}; if {doubtful[0]!r} is an axis too, give `inputs`")
    return inputs


def inputs_and_target_among(table: Table, columns: Sequence[int]) -> tuple[list[int], list[int]]:
    """A map's two coordinates and the one column of values beside them; or else "x value" or "x y value"."""
    pair, names = _map_columns(table, columns), [table.names[c].lower() for c in columns]
    if pair and not (names[-1] == "y" and names[-2] != "x"):  # in "x t y", y is the response
        values = [c for c in columns if c not in pair and not _is_label(table, c)]
        if len(values) == 1 and not _is_time(table, values[0]):
            return pair, values
    if len(columns) in (2, 3) and _can_all_be_axes(table, columns[:-1]):  # a fourth could be either
        return list(columns[:-1]), list(columns[-1:])
    return [], []


def _map_columns(table: Table, columns: Sequence[int]) -> list[int]:
    return sorted(columns[i] for i in east_and_north([table.names[c] for c in columns]) or ())


def _has_name(table: Table, column: int) -> bool:
    return position_in(table.names[column]) is None


def _is_only(name: str, calls: set[str]) -> bool:
    """So depth_m is a depth, and snow_depth and depth_flag are not."""
    words = words_of(name)
    return bool(words & calls) and words <= calls | UNITS


def _is_time(table: Table, column: int) -> bool:
    name = table.names[column]
    return name == "t" or _is_only(name, _TIME) or table.are_times([column])[0]  # T is a temperature


def _is_label(table: Table, column: int) -> bool:
    """Whether a column tells rows apart or marks them, and measures nothing."""
    if column == 0 and not _has_name(table, 0):  # pandas and R write their index so
        return True
    words = words_of(table.names[column])
    return bool(words & _MARKS or (words and words <= _THINGS)) or table.holds_words(column)


def _can_all_be_axes(table: Table, columns: Sequence[int]) -> bool:
    if not any(_has_name(table, c) for c in columns):
        return True
    numbered = len({re.sub(r"\d+", "", table.names[c]) for c in columns}) == 1  # x1, x2, x3
    few = len(columns) <= _MOST_UNRECOGNIZED
    return (few or numbered) and not any(_is_label(table, c) for c in columns)
