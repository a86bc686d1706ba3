"""Delimited text, handed to Arrow's CSV reader a block of whole rows at a time.

A block is first read straight to numbers. Only if that fails or leaves gaps is it read again as text, which
is slower but tells an empty row from a missing value and finds the cell at fault.
"""

import codecs
import contextlib
import itertools
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from gpukern.io.read import table
from gpukern.io.read.cells import look_like_times, look_like_words
from gpukern.io.read.layout import TIME, find_decimal, find_layout
from gpukern.io.read.options import MOST_COLUMNS, MOST_ROW_BYTES, WHITESPACE, ReadOptions
from gpukern.io.read.table import Records, Table
from gpukern.kernels.units import SECONDS, dates_of, in_ticks

_HEAD_LINES = 500  # the layout is judged from this many lines,
_HEAD_BYTES = 1 << 18  # or from this much of a wide table,
_FEWEST_LINES = 8  # but from no fewer lines than a title, names, units and some data take
_BLOCKS_AHEAD = 2  # keeps Arrow's threads busy while a block is fetched or copied
_CELL_LINES = 1000  # a quote still open after this many lines is an inch mark, not the start of a cell
_TAIL_BYTES = 1 << 10  # as much as is searched for the mark that ends the data
_END_OF_DATA = re.compile(rb"(?<=[\r\n])EOD[\s,;|]*\Z")
_LINE = re.compile(rb"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")


def blocks_of(stream: Any, encoding: str, label: str) -> Iterator[bytearray]:
    """A binary `stream` as UTF-8, in blocks that end where a row ends. The first is small."""
    if codecs.lookup(encoding).name != "utf-8":
        stream = pa.transcoding_input_stream(pa.PythonFile(stream, "r"), encoding, "utf-8")
    rest = stream.read(len(codecs.BOM_UTF8)).removeprefix(codecs.BOM_UTF8)
    size, more = _HEAD_BYTES, True
    while more:
        # Read and cut in place: two more copies of the text would add a fifth to the time.
        block = bytearray(len(rest) + size)
        block[: len(rest)] = rest
        count = stream.readinto(memoryview(block)[len(rest) :])
        del block[len(rest) + count :]
        more = count == size
        if size == _HEAD_BYTES and re.match(rb"[^\r\n\0]*\0", block):  # binary, yet it may pass as UTF-8
            raise UnicodeError
        _check_row_lengths(block, label)
        end = _last_row_end(block) if more else len(block)
        rest = block[end:]
        del block[end:]
        if ending := _END_OF_DATA.search(block, max(0, end - _TAIL_BYTES)):
            del block[ending.start() :]
        if block:
            yield block
            size = table.BATCH_BYTES


def _check_row_lengths(block: bytearray, label: str) -> None:
    start = 0
    while len(block) > (stop := start + MOST_ROW_BYTES):
        start = block.rfind(b"\n", start, stop + 1) + 1 or block.rfind(b"\r", start, stop + 1) + 1
        if not start:
            raise ValueError(
                f"{label}: a line is too long: a table's rows may have at most {MOST_ROW_BYTES:,} bytes "
                f"and {MOST_COLUMNS:,} columns"
            )


def _head(blocks: Iterator[bytearray], skipped: int) -> tuple[list[bytearray], list[bytes]]:
    """The first blocks, and their lines as far as the layout is judged from them, past those `skipped`."""
    head, lines, size = list[bytearray](), list[bytes](), 0
    for block in blocks:
        head.append(block)
        for line in _LINE.finditer(block):
            lines.append(bytes(line[0]))
            size += len(line[0]) * (len(lines) > skipped)
            if len(lines) >= skipped + (_HEAD_LINES if size < _HEAD_BYTES else _FEWEST_LINES):
                return head, lines
        if len(lines) >= skipped + _FEWEST_LINES:
            break
    return head, lines


def _last_row_end(block: bytearray) -> int:
    # A final \r may be half of \r\n, so it waits for the next block.
    newline = b"\n" if b"\n" in block else b"\r"
    last = end = block.rfind(newline, 0, len(block) - (newline == b"\r")) + 1
    quotes = block.count(b'"', 0, end) if b'"' in block else 0
    for _ in range(_CELL_LINES):
        if quotes % 2 == 0 or end == 0:
            break
        previous = block.rfind(newline, 0, end - 1) + 1
        quotes -= block.count(b'"', previous, end)
        end = previous
    return end if end and quotes % 2 == 0 else last


def _single_spaced(block: bytearray) -> bytearray:
    block = block.replace(b"\t", b" ")
    while b"  " in block:
        block = block.replace(b"  ", b" ")
    for newline in (b"\n", b"\r"):
        block = block.replace(newline + b" ", newline).replace(b" " + newline, newline)
    return block.strip(b" ")


class TextTable(Table):
    """Records are numbered as a spreadsheet shows them: titles, the header and empty rows all count."""

    def __init__(
        self,
        label: str,
        blocks: Iterator[bytearray],
        options: ReadOptions,
        expected: Iterable[str],
        names: Sequence[str] = (),
    ) -> None:
        """`expected` names help to find the header. `names` are for a table that has them elsewhere."""
        head, lines = _head(blocks, options.skip_rows)
        if not any(block.strip() for block in head):
            raise ValueError(f"{label}: the file is empty")
        texts = [line.decode() for line in lines]
        try:
            self._layout = find_layout(texts, options, expected)
        except ValueError as error:
            raise ValueError(f"{label}: {error}") from None
        if names and len(names) != self._layout.width:
            raise ValueError(
                f"{label}: it names {len(names)} columns, but its rows have {self._layout.width}"
            )
        super().__init__(label, names or self._layout.names or [""] * self._layout.width, options)
        above = sum(map(len, lines[: self._layout.start]))
        for index, block in enumerate(head):
            head[index], above = block[above:], max(0, above - len(block))
        blocks = itertools.chain(head, blocks)
        spaced = self._layout.delimiter == WHITESPACE
        self._blocks = filter(None, map(_single_spaced, blocks) if spaced else blocks)
        self._keys = [str(i) for i in range(self._layout.width)]  # Arrow needs names that differ
        self._times = {c: kind for c in range(self._layout.width) if (kind := self._time_type(c))}

    def _time_type(self, column: int) -> pa.DataType | None:
        """As what Arrow may be able to read a column of times."""
        cells = [row[column] for row in self._layout.sample]
        first = next(filter(None, map(re.compile(TIME).fullmatch, cells)), None)
        if first is None or not look_like_times(pa.array(cells), self.options):
            return None
        return pa.timestamp("us", "UTC" if first["zone_hours"] or first[0].endswith("Z") else None)

    def are_times(self, columns: Sequence[int]) -> tuple[bool, ...]:
        return tuple(c in self._times for c in columns)

    def holds_words(self, column: int) -> bool:
        return look_like_words(
            pa.array([row[column] for row in self._layout.sample], pa.string()), self.options
        )

    def describe(self) -> str:
        return super().describe() + self._layout.no_header_because

    def typed(self, cells: pa.Table) -> pa.Table:
        for c, column in enumerate(cells.columns):
            # Codes such as 007, and serial numbers too long for a float, are labels.
            if (
                c in self.labels
                or pc.any(pc.match_substring_regex(column, r"^\s*(0\d+|\d{16,})\s*$")).as_py()
            ):
                continue
            with contextlib.suppress(ValueError):
                values = self.from_text(column, c, range(len(column)))
                values = dates_of(values) if c in self._times else values
                typed = pa.array(values, self._times.get(c), from_pandas=True)
                cells = cells.set_column(c, self.names[c], typed)
        return cells

    def _parse(self, columns: Sequence[int], keep: bool) -> Iterator[tuple[Records, Sequence[int]]]:
        try:
            self.decimal = find_decimal(self._layout, columns, self.options)
        except ValueError as error:
            raise ValueError(f"{self.label}: {error}") from None
        first = self._layout.start + 1
        quick = ((block, None) for block in self._blocks) if keep else self._read_ahead(columns)
        for block, values in quick:
            if values is not None:
                yield Records(values), range(first, first + len(values))
                first += len(values)
            else:
                cells, numbers, first = self._read_cells(block, first)
                values = np.array([self.from_text(cells[c], c, numbers) for c in columns]).T
                yield Records(values, cells.rename_columns(self.names) if keep else None), numbers

    def _read_ahead(self, columns: Sequence[int]) -> Iterator[tuple[bytearray, np.ndarray | None]]:
        """Each block with its numbers. Arrow parses the next while the caller works on this one."""
        with ThreadPoolExecutor(_BLOCKS_AHEAD) as pool:
            pending: deque[tuple[bytearray, Future[np.ndarray | None]]] = deque()
            for block in self._blocks:
                pending.append((block, pool.submit(self._read_numbers, block, columns)))
                if len(pending) > _BLOCKS_AHEAD:
                    done, future = pending.popleft()
                    yield done, future.result()
            for done, future in pending:
                yield done, future.result()

    def _read_numbers(self, block: bytearray, columns: Sequence[int]) -> np.ndarray | None:
        keys = sorted({self._keys[c] for c in columns})
        try:
            parsed = csv.read_csv(
                pa.BufferReader(block),
                csv.ReadOptions(column_names=self._keys),
                csv.ParseOptions(
                    delimiter=self._layout.delimiter,
                    ignore_empty_lines=False,
                    newlines_in_values=b'"' in block,
                ),
                csv.ConvertOptions(
                    column_types={self._keys[c]: self._times.get(c, pa.float64()) for c in columns},
                    include_columns=keys,
                    decimal_point=self.decimal,
                    null_values=[],
                ),
            )
        except pa.ArrowInvalid:
            return None
        if b'"' in block and parsed.num_rows < max(block.count(b"\n"), block.count(b"\r")):
            return None  # some cell spans lines, and may have swallowed rows
        values = np.empty((parsed.num_rows, len(columns)), order="F")
        for j, c in enumerate(columns):
            column = parsed[self._keys[c]]
            if c in self._times:
                values[:, j] = in_ticks(column.to_numpy(), SECONDS)
            else:
                np.concatenate([np.from_dlpack(chunk) for chunk in column.chunks], out=values[:, j])
        return values

    def _read_cells(self, block: bytearray, first: int) -> tuple[pa.Table, list[int], int]:
        """The rows that hold anything, as text; their numbers; and the number of the row after the block."""
        block.decode()  # Arrow's own report of a wrong encoding does not say that it is one
        ragged: list[csv.InvalidRow] = []

        def note(row: csv.InvalidRow) -> str:
            ragged.append(row)
            return "skip"

        cells = csv.read_csv(
            pa.BufferReader(block),
            # Arrow numbers rows only when it reads them in order.
            csv.ReadOptions(column_names=self._keys, use_threads=False, block_size=len(block) + 1),
            csv.ParseOptions(
                delimiter=self._layout.delimiter,
                ignore_empty_lines=False,
                newlines_in_values=True,
                invalid_row_handler=note,
            ),
            csv.ConvertOptions(column_types=dict.fromkeys(self._keys, pa.string())),
        )
        for row in ragged:
            text = row.text.replace(self._layout.delimiter, " ").strip()
            if text and not row.text.lstrip().startswith(("#", "%", ">", "```")):
                raise ValueError(
                    f"{self.label}: row {first + row.number - 1} has {row.actual_columns} cells where the "
                    f"others have {row.expected_columns}: {row.text[:60]!r}"
                    + (
                        "; `skip_rows` passes over rows above the table"
                        if row.number == 1 and not self.named
                        else ""
                    )
                )
        total = cells.num_rows + len(ragged)
        numbers = np.delete(np.arange(first, first + total), [row.number - 1 for row in ragged])
        if b'"' in block:
            self._check_quotes(cells, numbers)
        filled = np.zeros(cells.num_rows, bool)
        for column in cells.columns:
            filled |= pc.utf8_length(pc.utf8_trim_whitespace(column)).to_numpy() > 0
            if filled.all():
                break
        if self._layout.starts_with_numbers:  # then this is a row commented out, not a label
            filled &= ~pc.starts_with(cells[0], "# ").to_numpy()
        return cells.filter(filled), numbers[filled].tolist(), first + total

    def _check_quotes(self, cells: pa.Table, numbers: np.ndarray) -> None:
        """A quote that is never closed takes the rows below it into its cell."""
        for column in cells.columns:
            spanning = pc.match_substring_regex(column, r"[\r\n]")
            for index in pc.indices_nonzero(spanning).to_pylist():
                for line in column[index].as_py().splitlines()[1:]:
                    parts = line.split(self._layout.delimiter)
                    if len(parts) == len(self.names) and sum(bool(re.search(r"\d", p)) for p in parts) > 1:
                        raise ValueError(
                            f"{self.label}: row {numbers[index]} opens a quote and leaves it open"
                        )
