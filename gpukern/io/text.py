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

from gpukern.io import table
from gpukern.io.layout import MISSING, find_decimal, find_layout
from gpukern.io.options import WHITESPACE, ReadOptions
from gpukern.io.table import Records, Table

_HEAD_LINES = 500  # the layout is judged from this many lines,
_HEAD_BYTES = 1 << 18  # or from this much of a wide table
_BLOCKS_AHEAD = 2  # keeps Arrow's threads busy while a block is fetched or copied
_CELL_LINES = 1000  # a quote still open after this many lines is an inch mark, not the start of a cell
_NUMBER = r"^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)$"
_LINE = re.compile(rb"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")


def blocks_of(stream: Any, encoding: str) -> Iterator[bytearray]:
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
        end = _last_row_end(block) if more else len(block)
        rest = block[end:]
        del block[end:]
        if block:
            yield block
            size = table.BATCH_BYTES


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
        self, label: str, blocks: Iterator[bytearray], options: ReadOptions, expected: Iterable[str]
    ) -> None:
        head = next(blocks, bytearray())
        if not head.strip():
            raise ValueError(f"{label}: the file is empty")
        lines = [m[0] for m in itertools.islice(_LINE.finditer(head), options.skip_rows + _HEAD_LINES)]
        texts = [line.decode() for line in lines]
        if "\0" in texts[0]:
            raise ValueError(f"{label}: not UTF-8 text; give --encoding (such as utf-16-le) or --format")
        try:
            self._layout = find_layout(texts, options, expected)
        except ValueError as error:
            raise ValueError(f"{label}: {error}") from None
        super().__init__(label, self._layout.names or [""] * self._layout.width, options)
        body = head[sum(map(len, lines[: self._layout.start])) :]
        blocks = itertools.chain([body], blocks)
        spaced = self._layout.delimiter == WHITESPACE
        self._blocks = filter(None, map(_single_spaced, blocks) if spaced else blocks)
        self._keys = [str(i) for i in range(self._layout.width)]  # Arrow needs names that differ

    def describe(self) -> str:
        return super().describe() + self._layout.no_header_because

    def typed(self, cells: pa.Table) -> pa.Table:
        for c, column in enumerate(cells.columns):
            # Codes such as 007, and serial numbers too long for a float, are labels.
            if pc.any(pc.match_substring_regex(column, r"^\s*(0\d+|\d{16,})\s*$")).as_py():
                continue
            with contextlib.suppress(ValueError):
                values = self._to_numbers(column, c, range(len(column)))
                cells = cells.set_column(c, self.names[c], pa.array(values, from_pandas=True))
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
                values = np.array([self._to_numbers(cells[c], c, numbers) for c in columns]).T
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
                    column_types=dict.fromkeys(keys, pa.float64()),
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
            np.concatenate(
                [np.from_dlpack(chunk) for chunk in parsed[self._keys[c]].chunks], out=values[:, j]
            )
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
                        "; --skip-rows passes over rows above the table"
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

    def _to_numbers(self, cells: pa.ChunkedArray, column: int, numbers: Sequence[int]) -> np.ndarray:
        text = pc.utf8_trim(pc.utf8_trim_whitespace(cells), '"')
        missing = pc.match_substring_regex(text, f"^({MISSING})$", ignore_case=True)
        for sentinel in self.options.nodata:
            missing = pc.or_(missing, pc.equal(text, sentinel))
        text = pc.replace_substring(text, "\u2212", "-")
        if self.options.thousands:
            mark = "[ \u00a0\u202f]" if self.options.thousands == " " else f"[{self.options.thousands}]"
            grouped = pc.match_substring_regex(
                text, rf"^[-+]?\d{{1,3}}({mark}\d{{3}})+([{self.decimal}]\d*)?$"
            )
            text = pc.if_else(grouped, pc.replace_substring_regex(text, mark, ""), text)
        if self.decimal == ",":  # a point must then fail, not pass as a decimal point
            text = pc.replace_substring(pc.replace_substring(text, ".", "?"), ",", ".")
        wrong = pc.invert(pc.or_(missing, pc.match_substring_regex(text, _NUMBER, ignore_case=True)))
        if pc.any(wrong).as_py():
            index = pc.index(wrong, True).as_py()
            cell = cells[index].as_py().strip()
            raise ValueError(
                f"{self.label}: row {numbers[index]} has {cell[:60]!r} in column {self.names[column]!r}, "
                f"which is not a number; {self._remedy(cell)}"
            )
        return pc.if_else(missing, "nan", text).cast(pa.float64()).to_numpy()

    def _remedy(self, cell: str) -> str:
        if grouped := re.fullmatch(r"[-+−]?\d{1,3}([.,'\s])\d{3}(\1\d{3})*([.,]\d*)?", cell):
            mark = "space" if grouped[1].isspace() else repr(grouped[1])
            return f"if that is a thousands separator, give --thousands {mark}"
        if re.fullmatch(r"[-+−]?\d*[.,]\d+", cell):
            return f"the decimal mark was taken to be {self.decimal!r}, and --decimal sets it"
        if re.fullmatch(r"\([\d.,]+\)|[\d.,]+-", cell):
            return "write negative numbers with a leading minus sign"
        return "correct it, choose other columns, or name it with --nodata if it means no value"
