"""A table of any format: finding its columns, and the rules for missing values."""

import re
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from gpukern.io.crs import check_coordinates, crs_label, project, same_crs
from gpukern.io.names import folded, map_axes, position_in, positional_name
from gpukern.io.options import ReadOptions

BATCH_BYTES = 16 << 20  # enough for every core to parse a share, and small beside any grid
_LISTED = 5  # row numbers shown in a message
_LISTED_NAMES = 20


@dataclass
class Records:
    """Consecutive rows of a table."""

    values: np.ndarray  # (rows, chosen columns), float64
    cells: pa.Table | None = None  # every column as the file has it, when asked for
    dropped: int = 0


class Table(ABC):
    """An open table, to be read once. A column without a name gets one from its position."""

    decimal = "."
    #: Where the format says so: the columns that hold x and y, their CRS, and the column of heights.
    position: tuple[int, int] | None = None
    crs: str | None = None
    height: int | None = None

    def __init__(self, label: str, names: Sequence[str], options: ReadOptions) -> None:
        self.label = label
        self.named = any(names)
        self.names = [name or positional_name(i) for i, name in enumerate(names)]
        self.options = options

    @abstractmethod
    def _parse(self, columns: Sequence[int], keep: bool) -> Iterator[tuple[Records, Sequence[int]]]:
        """Batches with NaN for no value, each with the numbers by which a person would find its rows."""

    def find(self, wanted: Sequence[str], flag: str) -> list[int]:
        """The columns that a user asked for with `flag`: names, positions from 1, or ranges such as 2-5."""
        columns: list[int] = []
        for item in wanted:
            match = re.fullmatch(r"([0-9]+)(?:[-:]([0-9]+))?", item)
            low, high = (int(match[1]), int(match[2] or match[1])) if match else (0, 0)
            if 1 <= low <= high <= len(self.names):
                columns.extend(range(low - 1, high))
            elif match and item not in self.names:
                raise ValueError(
                    f"{self.label}: {flag} {item} is out of range: positions run from 1 to {len(self.names)}"
                )
            else:
                columns.append(self.find_name(item, flag))
        return columns

    def find_name(self, name: str, flag: str) -> int:
        """The column called `name`, or failing that the one called so in another case or spacing."""
        matches = [i for i, own in enumerate(self.names) if own == name] or [
            i for i, own in enumerate(self.names) if folded(own) == folded(name)
        ]
        if len(matches) == 1:
            return matches[0]
        if matches:
            positions = " and ".join(str(i + 1) for i in matches)
            raise ValueError(
                f"{self.label}: columns {positions} are both called {name!r}; give {flag} by position"
            )
        raise ValueError(f"{self.label}: no column {name!r}; {self.describe()}; choose with {flag}")

    def find_like(self, names: Sequence[str] | None, usual: range, widths: set[int], flag: str) -> list[int]:
        """The columns that a model was built from: by name, else by position if the width leaves no doubt."""
        positions = [position_in(name) for name in names or ()]
        remembered = [p for p in positions if p is not None and p < len(self.names)]
        if names and len(remembered) == len(names):
            return remembered
        if names and self.named and None in positions:
            return [self.find_name(name, flag) for name in names]
        if len(self.names) in widths:
            return list(usual)
        raise ValueError(f"{self.label}: {self.describe()}; say which {len(usual)} to use with {flag}")

    def describe(self) -> str:
        if not self.named:
            return f"it has {len(self.names)} unnamed columns, which go by position from 1"
        more = ", ..." if len(self.names) > _LISTED_NAMES else ""
        return f"its columns are {', '.join(map(repr, self.names[:_LISTED_NAMES]))}{more}"

    def batches(self, columns: Sequence[int], keep: bool = False) -> Iterator[Records]:
        """The finite values of `columns` in bounded memory. `keep` adds the cells of all columns."""
        total = dropped = 0
        for rows, numbers in self._parse(columns, keep):
            usable = np.isfinite(rows.values)
            for sentinel in self._sentinels():
                usable &= rows.values != sentinel
            if not usable.all():
                whole = usable.all(axis=1)
                if not self.options.drop_missing:
                    raise ValueError(self._missing(rows, numbers, usable, columns))
                cells = None if rows.cells is None else rows.cells.filter(whole)
                rows = Records(rows.values[whole], cells, int(np.count_nonzero(~whole)))
            total += len(rows.values)
            dropped += rows.dropped
            yield rows
        if not total:
            why = f": all {dropped:,} have a missing value" if dropped else ""
            raise ValueError(f"{self.label}: no rows of numbers{why}")

    def read(self, columns: Sequence[int], keep: bool = False) -> Records:
        """All the batches as one."""
        parts = list(self.batches(columns, keep))
        ends = np.cumsum([len(part.values) for part in parts])
        values = np.empty((ends[-1], len(columns)), order="F")

        def place(part: Records, end: int) -> None:
            values[end - len(part.values) : end] = part.values

        with ThreadPoolExecutor() as pool:  # touching fresh memory is slow, and threads share it out
            list(pool.map(place, parts, ends))
        return Records(
            values,
            pa.concat_tables([part.cells for part in parts]) if keep else None,
            sum(part.dropped for part in parts),
        )

    def are_times(self, columns: Sequence[int]) -> tuple[bool, ...]:
        """Which of `columns` hold times. Those are read as seconds since 1970-01-01 UTC."""
        return (False,) * len(columns)

    def placed(self, inputs: Sequence[int], values: np.ndarray) -> tuple[np.ndarray, str | None]:
        """The `values` of the columns `inputs`, projected as the options ask, and their CRS after that."""
        stated, wanted = self.options.crs, self.options.to_crs
        own = self.crs if self.position and set(self.position) <= set(inputs) else None
        if own and stated and not same_crs(own, stated):
            clash = f"{self.label} is in {crs_label(own)}, but --crs says {crs_label(stated)}"
            if wanted is None:
                raise ValueError(f"{clash}; to project it, give --to-crs in place of --crs")
            warnings.warn(f"{clash}, which is taken only for files that name no CRS", stacklevel=2)
        crs = own or stated
        if crs is None:
            if wanted:
                raise ValueError(f"{self.label} names no CRS to project from; give --crs, such as EPSG:4326")
            return values, None
        times = self.are_times(inputs)
        if times.count(False) < 2:
            raise ValueError(f"{self.label}: a CRS needs two inputs that hold x and y")
        if own and self.position:
            axes = inputs.index(self.position[0]), inputs.index(self.position[1])
        else:
            axes = map_axes([self.names[c] for c in inputs], times)
        x, y = (self.names[inputs[axis]] for axis in axes)
        check_coordinates(crs, values[:, axes[0]], values[:, axes[1]], f"{self.label}: {x!r} and {y!r}")
        return (project(values, crs, wanted, axes), wanted) if wanted else (values, crs)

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
            else "the --nodata value"
        )
        others = ", ".join(str(numbers[i]) for i in bad[1:_LISTED]) + (", ..." if len(bad) > _LISTED else "")
        return (
            f"{self.label}: row {numbers[bad[0]]} has {what} in column {self.names[columns[column]]!r}"
            + (f" (values are also missing in row{'s' * (len(bad) > 2)} {others})" if others else "")
            + "; --drop-missing leaves such rows out"
        )
