"""Tables whose columns have types, and come from Arrow a batch at a time. Parquet is the plainest."""

from __future__ import annotations

import re
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import numpy as np
import pyarrow as pa

from gpukern.io.read import table
from gpukern.io.read.cells import look_like_times, look_like_words
from gpukern.io.read.options import ReadOptions
from gpukern.io.read.table import Records, Table
from gpukern.kernels.units import SECONDS, in_ticks

if TYPE_CHECKING:
    from pyarrow.parquet import ParquetFile

_FIRST_ROWS = 500  # a column of text is judged from this many


def _plain(kind: pa.DataType) -> pa.DataType:
    """Without its wrapping: categories are a dictionary, and GDAL gives numbers among words as JSON."""
    return kind.value_type if pa.types.is_dictionary(kind) else getattr(kind, "storage_type", kind)


class TypedTable(Table):
    """A table that comes as Arrow's batches. Text in it may be numbers or dates."""

    def __init__(self, label: str, schema: Sequence[pa.Field], options: ReadOptions) -> None:
        super().__init__(label, [field.name for field in schema], options)
        self.types = [_plain(field.type) for field in schema]
        self.decimal = options.decimal or "."
        self._are_times: dict[int, bool] = {}

    @abstractmethod
    def _read(self, columns: Sequence[int]) -> Iterator[tuple[Sequence[pa.Array], Sequence[int]]]:
        """`columns` a batch at a time, each batch with the numbers of its rows."""

    def _first_cells(self, column: int) -> pa.Array:
        """The start of a column of text, from which to tell whether it holds times."""
        return next((arrays[0] for arrays, _ in self._read([column])), pa.array([], pa.string()))

    def holds_numbers(self, column: int) -> bool:
        tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean)
        return any(test(self.types[column]) for test in tests)

    def holds_words(self, column: int) -> bool:
        if not self._holds_text(column):
            return False
        return look_like_words(self._first_cells(column)[:_FIRST_ROWS].cast(pa.string()), self.options)

    def _holds_text(self, column: int) -> bool:
        return self.types[column] in (pa.string(), pa.large_string(), pa.string_view())

    def are_times(self, columns: Sequence[int]) -> tuple[bool, ...]:
        for c in set(columns) - self._are_times.keys():
            self._are_times[c] = (
                look_like_times(self._first_cells(c)[:_FIRST_ROWS].cast(pa.string()), self.options)
                if self._holds_text(c)
                else pa.types.is_timestamp(self.types[c]) or pa.types.is_date(self.types[c])
            )
        return tuple(self._are_times[c] for c in columns)

    def _parse(self, columns: Sequence[int], keep: bool) -> Iterator[tuple[Records, Sequence[int]]]:
        for c, is_time in zip(columns, self.are_times(columns), strict=True):
            if not (is_time or self.holds_numbers(c) or self._holds_text(c)):
                raise ValueError(f"{self.label}: column {self.names[c]!r} holds {self.types[c]}, not numbers")
        wanted = range(len(self.names)) if keep else sorted(set(columns))
        for arrays, numbers in self._read(wanted):
            by_column = dict(zip(wanted, arrays, strict=True))
            values = np.array([self._values(by_column[c], c, numbers) for c in columns]).T
            yield Records(values, pa.table(list(arrays), self.names) if keep else None), numbers

    def _values(self, cells: pa.Array, column: int, numbers: Sequence[int]) -> np.ndarray:
        if self._holds_text(column):
            return self.from_text(cells.cast(pa.string()), column, numbers)
        if self._are_times[column]:
            return in_ticks(cells.to_numpy(zero_copy_only=False), SECONDS)
        return cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)


def open_parquet(source: Path | BinaryIO) -> ParquetFile:
    from pyarrow import parquet

    # Buffered and without read-ahead, or Arrow holds whole row groups in memory.
    return parquet.ParquetFile(source, buffer_size=1 << 20, pre_buffer=False)


def parquet_fields(file: ParquetFile) -> list[pa.Field]:
    """Without the row labels, which pandas stores once a frame has been sorted or filtered."""
    return [field for field in file.schema_arrow if not re.fullmatch(r"__index_level_\d+__", field.name)]


class ParquetTable(TypedTable):
    def __init__(self, label: str, file: ParquetFile, options: ReadOptions) -> None:
        self._file, self._fields = file, parquet_fields(file)
        super().__init__(label, self._fields, options)

    def _read(self, columns: Sequence[int]) -> Iterator[tuple[Sequence[pa.Array], Sequence[int]]]:
        names, first = [self._fields[c].name for c in columns], 1
        for batch in self._file.iter_batches(max(1, table.BATCH_BYTES // (8 * len(names))), columns=names):
            yield [batch[name] for name in names], range(first, first + len(batch))
            first += len(batch)
