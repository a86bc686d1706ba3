"""A table of any format: finding its columns, and the rules for missing values."""

import re
import warnings
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from gpukern.geometry.crs import check_coordinates, crs_label, is_geographic, project, same_crs
from gpukern.io.compass import is_latitude, is_longitude, map_axes, warn_of_guess
from gpukern.io.names import folded, position_in, positional_name
from gpukern.io.read.cells import to_numbers, to_times
from gpukern.io.read.options import MOST_COLUMNS, ReadOptions, too_wide

#: Why rows are left out, by the names that a report counts them under.
DROPPED, NOISE = "dropped", "noise_points"
REASONS = {DROPPED: "dropped for a missing value", NOISE: "left out as noise"}
BATCH_BYTES = 16 << 20  # enough for every core to parse a share, and small beside any grid
_FEW_ROWS, _SHEET_ROWS = 4, 100_000  # a table between these lengths may end in a spreadsheet's totals
_LISTED = 5  # row numbers shown in a message
_LISTED_NAMES = 20


@dataclass
class Records:
    """Consecutive rows of a table."""

    values: np.ndarray  # (rows, chosen columns), float64
    cells: pa.Table | None = None  # every column as the file has it, when asked for
    left_out: Counter[str] = field(default_factory=Counter)  # rows, by reason
    numbers: np.ndarray | None = None  # with the cells, each row's number as messages give it


def left_out_text(left_out: Counter[str]) -> str:
    return ", ".join(f"{left_out[key]:,} {reason}" for key, reason in REASONS.items() if left_out[key])


def _are_totals(row: np.ndarray, sums: np.ndarray) -> bool:
    """To the digits that a spreadsheet is likely to show."""
    return len(row) > 1 and bool(np.all(np.abs(row - sums) < 1e-3 * np.abs(sums)))


class Table(ABC):
    """An open table, to be read once. A column without a name gets one from its position."""

    decimal = "."
    #: Where the format says so: the columns that hold x and y, their CRS, and the target to take by default.
    position: tuple[int, int] | None = None
    crs: str | None = None
    usual_target: int | None = None
    #: The columns of labels. They stay text, and are no input or target unless the user says so.
    labels: Sequence[int] = ()
    #: The columns whose gaps `missing='skip'` would pass, for a refusal to say so.
    skippable: Sequence[int] = ()

    def __init__(self, label: str, names: Sequence[str], options: ReadOptions) -> None:
        if len(names) > MOST_COLUMNS:
            raise ValueError(f"{label}: {too_wide(len(names))}")
        self.label = label
        self.named = any(names)
        self.names = [name or positional_name(i) for i, name in enumerate(names)]
        self.options = options
        self._hemispheres: dict[int, str] = {}

    def expect_inputs(self, inputs: Sequence[int]) -> None:
        """Those of a map may hold degrees such as 69°27'W. In any other column, W may well be watts."""
        if len(inputs) == 1:
            self._hemispheres = {inputs[0]: "NSEW"}
        else:
            east, north = map_axes([self.names[c] for c in inputs], self.are_times(inputs))
            self._hemispheres = {inputs[east]: "EW", inputs[north]: "NS"}

    @abstractmethod
    def _parse(self, columns: Sequence[int], keep: bool) -> Iterator[tuple[Records, Sequence[int]]]:
        """Batches with NaN for no value, each with the numbers by which a person would find its rows."""

    def find(self, wanted: Sequence[str], argument: str) -> list[int]:
        """The columns given as an `argument`: names, positions from 1, or ranges such as 2-5."""
        columns: list[int] = []
        for item in wanted:
            match = re.fullmatch(r"([0-9]+)(?:[-:]([0-9]+))?", item)
            low, high = (int(match[1]), int(match[2] or match[1])) if match else (0, 0)
            if 1 <= low <= high <= len(self.names):
                columns.extend(range(low - 1, high))
            elif match and item not in self.names:
                raise ValueError(
                    f"{self.label}: `{argument}` {item} is out of range: "
                    f"positions run from 1 to {len(self.names)}"
                )
            else:
                columns.append(self.find_name(item, argument))
        return columns

    def find_name(self, name: str, argument: str) -> int:
        """The column called `name`, or failing that the one called so in another case or spacing."""
        matches = [i for i, own in enumerate(self.names) if own == name] or [
            i for i, own in enumerate(self.names) if folded(own) == folded(name)
        ]
        if len(matches) == 1:
            return matches[0]
        if matches:
            positions = " and ".join(str(i + 1) for i in matches)
            raise ValueError(
                f"{self.label}: columns {positions} are both called {name!r}; give `{argument}` by position"
            )
        raise ValueError(f"{self.label}: no column {name!r}; {self.describe()}; choose with `{argument}`")

    def find_like(
        self, names: Sequence[str] | None, usual: range, widths: set[int], argument: str
    ) -> list[int]:
        """The columns that a model was built from: by name, else by position if the width leaves no doubt."""
        if argument == "inputs" and (found := self._position_for(names, len(usual))):
            return found
        positions = [position_in(name) for name in names or ()]
        remembered = [p for p in positions if p is not None and p < len(self.names)]
        if names and len(remembered) == len(names):
            return remembered
        if names and self.named and None in positions:
            return [self.find_name(name, argument) for name in names]
        if len(self.names) in widths:
            return list(usual)
        raise ValueError(f"{self.label}: {self.describe()}; say which {len(usual)} to use with `{argument}`")

    def _position_for(self, names: Sequence[str] | None, count: int) -> list[int] | None:
        """A model's inputs, with this table's x and y for the two that make its map, whatever their names."""
        position = self.position or self._in_degrees()
        if position is None or count < 2 or (count > 2 and not names):
            return None
        own = dict(zip(map_axes(names or "xy"), position, strict=True))
        attributes = {folded(name) for name in self.names}
        placed = self.position and self.options.to_crs_if_known
        if names and not placed and {folded(names[i]) for i in own} <= attributes:
            return None  # the model may have been built from these attributes, and not from the shapes
        return [
            own[i] if i in own else self.find_name(name, "inputs") for i, name in enumerate(names or "xy")
        ]

    def _in_degrees(self) -> tuple[int, int] | None:
        """The columns named as a longitude and a latitude, if `crs` says so and a model can project them."""
        if not (self.options.to_crs_if_known and self.options.crs and is_geographic(self.options.crs)):
            return None
        east, north = (
            [c for c, name in enumerate(self.names) if is_so(name)] for is_so in (is_longitude, is_latitude)
        )
        return (east[0], north[0]) if len(east) == len(north) == 1 and east != north else None

    def describe(self) -> str:
        if not self.named:
            return f"it has {len(self.names)} unnamed columns, which go by position from 1"
        more = ", ..." if len(self.names) > _LISTED_NAMES else ""
        return f"its columns are {', '.join(map(repr, self.names[:_LISTED_NAMES]))}{more}"

    def batches(self, columns: Sequence[int], keep: bool = False, gaps: int = 0) -> Iterator[Records]:
        """The finite values of `columns` in bounded memory. `keep` adds the cells of all columns.

        The last `gaps` of the columns may lack values, and are NaN there.
        """
        total, left_out = 0, Counter[str]()
        sums, last = np.zeros(len(columns)), None
        for rows, numbers in self._parse(columns, keep):
            rows.numbers = np.asarray(numbers, np.int64) if keep else None
            usable = np.isfinite(rows.values)
            for sentinel in self._sentinels():
                usable &= rows.values != sentinel
            if 0 < len(numbers) <= _SHEET_ROWS - total:
                with np.errstate(all="ignore"):
                    sums += rows.values.sum(axis=0, where=usable)
                last = (numbers[-1], rows.values[-1].copy()) if usable[-1].all() else None
            elif len(numbers):
                last = None
            if gaps:
                rows.values[~usable & (np.arange(len(columns)) >= len(columns) - gaps)] = np.nan
                usable[:, -gaps:] = True
            if not usable.all():
                whole = usable.all(axis=1)
                if not self.options.drop_missing:
                    raise ValueError(self._missing(rows, numbers, usable, columns))
                cells = None if rows.cells is None else rows.cells.filter(whole)
                kept = None if rows.numbers is None else rows.numbers[whole]
                rows.left_out[DROPPED] = int(np.count_nonzero(~whole))
                rows = Records(rows.values[whole], cells, rows.left_out, kept)
            total += len(rows.values)
            left_out += rows.left_out
            yield rows
        if not total:
            why = f": {left_out_text(left_out)}" if left_out else ""
            raise ValueError(f"{self.label}: no rows of numbers{why}")
        if last is not None and _FEW_ROWS < total <= _SHEET_ROWS and _are_totals(last[1], sums - last[1]):
            warnings.warn(
                f"{self.label}: row {last[0]} holds the sums of the rows above, and is read like them: "
                "if it is a row of totals, delete it",
                stacklevel=2,
            )

    def read(self, columns: Sequence[int], keep: bool = False, gaps: int = 0) -> Records:
        """All the batches as one."""
        parts = list(self.batches(columns, keep, gaps))
        ends = np.cumsum([len(part.values) for part in parts])
        values = np.empty((ends[-1], len(columns)), order="F")

        def place(part: Records, end: int) -> None:
            values[end - len(part.values) : end] = part.values

        with ThreadPoolExecutor() as pool:  # touching fresh memory is slow, and threads share it out
            list(pool.map(place, parts, ends))
        return Records(
            values,
            pa.concat_tables([part.cells for part in parts]) if keep else None,
            sum((part.left_out for part in parts), Counter()),
            np.concatenate([part.numbers for part in parts if part.numbers is not None]) if keep else None,
        )

    @abstractmethod
    def are_times(self, columns: Sequence[int]) -> tuple[bool, ...]:
        """Which of `columns` hold times. Those are read as seconds since 1970-01-01 UTC."""

    def holds_words(self, column: int) -> bool:
        """Whether a column begins with text that cannot be read as values, such as stations' names."""
        return False

    def from_text(self, cells: pa.Array, column: int, numbers: Sequence[int]) -> np.ndarray:
        """The values of a `column` whose `cells` are text, in the rows with those `numbers`."""

        def place(index: int, cell: str) -> str:
            return f"{self.label}: row {numbers[index]} has {cell[:60]!r} in column {self.names[column]!r}"

        if self.are_times([column])[0]:
            return to_times(cells, self.options, place)
        named = is_longitude(self.names[column]) or is_latitude(self.names[column])
        return to_numbers(cells, self.options, self.decimal, place, self._hemispheres.get(column, ""), named)

    def placed(self, inputs: Sequence[int], values: np.ndarray) -> tuple[np.ndarray, str | None]:
        """The `values` of the columns `inputs`, projected as the options ask, and their CRS after that."""
        crs, wanted = self.options.crs, self.options.to_crs or self.options.to_crs_if_known
        own_position = self.position if self.position and set(self.position) <= set(inputs) else None
        if not (crs or (own_position and self.crs)):
            if self.options.to_crs:
                which = f" for {', '.join(self.names[c] for c in inputs)}" * bool(self.crs)
                raise ValueError(
                    f"{self.label} names no CRS{which} to project from; give `crs`, such as EPSG:4326"
                )
            return values, wanted
        times = self.are_times(inputs)
        if times.count(False) < 2:
            raise ValueError(f"{self.label}: a CRS needs two inputs that hold x and y")
        if own_position:
            axes = inputs.index(own_position[0]), inputs.index(own_position[1])
        else:
            axes = map_axes(names := [self.names[c] for c in inputs], times)
            warn_of_guess(names, axes)
        x, y = values[:, axes[0]], values[:, axes[1]]
        if own_position and self.crs:
            crs = self._own_or_stated(self.crs, x, y, projecting=bool(wanted))
        assert crs is not None
        named = " and ".join(repr(self.names[inputs[axis]]) for axis in axes)
        check_coordinates(crs, x, y, f"{self.label}: columns {named}")
        return (project(values, crs, wanted, axes), wanted) if wanted else (values, crs)

    def _own_or_stated(self, own: str, x: np.ndarray, y: np.ndarray, projecting: bool) -> str:
        stated = self.options.crs
        if stated is None or same_crs(own, stated):
            return own
        if not len(x):  # nothing to judge by, or to misplace
            return stated
        try:
            check_coordinates(own, x, y, self.label)
        except ValueError:  # the file is labelled wrongly, and `crs` corrects it
            return stated
        clash = f"{self.label} is in {crs_label(own)}, but `crs` says {crs_label(stated)}"
        if not projecting:
            raise ValueError(f"{clash}; to project it, give `to_crs` in place of `crs`")
        warnings.warn(f"{clash}, which is taken only for files that name no CRS", stacklevel=2)
        return own

    def typed(self, cells: pa.Table) -> pa.Table:
        """Kept `cells` with their numbers as numbers, for a format that has types."""
        return cells

    def _sentinels(self) -> set[float]:
        sentinels = set()
        for text in self.options.nodata:
            try:
                value = float(text.replace(",", "."))
            except ValueError:
                continue  # a word, which only a text file can hold
            with np.errstate(over="ignore"):  # a float32 file holds -9999.9 rounded
                sentinels |= {value, float(np.float32(value))}
        return sentinels

    def _missing(
        self, rows: Records, numbers: Sequence[int], usable: np.ndarray, columns: Sequence[int]
    ) -> str:
        bad = np.flatnonzero(~usable.all(axis=1))
        column = int(np.argmin(usable[bad[0]]))
        value = rows.values[bad[0], column]
        what = (
            "no value"
            if np.isnan(value)
            else "an infinite value"
            if np.isinf(value)
            else f"the nodata value {value:g}"
        )
        others = ", ".join(str(numbers[i]) for i in bad[1:_LISTED]) + (", ..." if len(bad) > _LISTED else "")
        return (
            f"{self.label}: row {numbers[bad[0]]} has {what} in column {self.names[columns[column]]!r}"
            + (f" (values are also missing in row{'s' * (len(bad) > 2)} {others})" if others else "")
            + "; `drop_missing=True` leaves such rows out"
            + ", and `missing='skip'` leaves them out for that target alone"
            * (columns[column] in self.skippable)
        )
