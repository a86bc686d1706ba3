"""Write tables: predictions beside the columns they came with, or a grid with a row for each node."""

import csv
import io
import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from gpukern.io.atomic import atomic_path
from gpukern.io.read.sources import COMPRESSORS, suffixes

_DELIMITER_OF = {".csv": ",", ".tsv": "\t", ".txt": "\t", ".xyz": " "}
SHEET_SUFFIXES = (*_DELIMITER_OF, ".parquet")

# A spreadsheet runs a cell that starts like this, unless the cell is a plain number.
_FORMULA = r"^\s*[=+\-@]|^[\t\r]"
_PLAIN = r"^\s*(?:[-+]?(?:[\d.,' ]+(?:e[-+]?\d+)?|inf|nan)|-+)\s*$"
_ROWS_AT_ONCE = 1 << 16


def is_sheet(path: str | os.PathLike[str]) -> bool:
    suffix, compression = suffixes(Path(path))
    return str(path) == "-" or suffix in _DELIMITER_OF or (suffix == ".parquet" and not compression)


def write_sheet(path: str | os.PathLike[str], parts: Iterable[pa.Table], decimal: str = ".") -> None:
    """Write `parts`, one below the other, as the suffix of `path` says. "-" is CSV on standard output."""
    suffix, compression = suffixes(Path(path))
    delimiter = _DELIMITER_OF.get(suffix, ",")
    if delimiter == decimal:
        delimiter = ";"
    if str(path) == "-":
        try:
            _write_text(sys.stdout.buffer, parts, delimiter, decimal)
            sys.stdout.buffer.flush()
        except OSError as error:
            raise OSError(error.errno, error.strerror, "standard output") from None
        return
    with atomic_path(path) as temporary:
        if suffix == ".parquet":
            _write_parquet(temporary, parts)
        else:
            with COMPRESSORS.get(compression, open)(temporary, "wb") as stream:
                _write_text(stream, parts, delimiter, decimal)


def _write_parquet(path: Path, parts: Iterable[pa.Table]) -> None:
    from pyarrow import parquet

    parts = iter(parts)
    first = next(parts)
    with parquet.ParquetWriter(path, first.schema) as writer:
        writer.write_table(first)
        for part in parts:
            writer.write_table(part)


def _write_text(stream: BinaryIO, parts: Iterable[pa.Table], delimiter: str, decimal: str) -> None:
    unquoted = pyarrow.csv.WriteOptions(include_header=False, delimiter=delimiter, quoting_style="none")
    for index, part in enumerate(parts):
        if index == 0:
            stream.write(_quoted([_inert(pa.array(part.column_names)).to_pylist()], delimiter))
        for batch in part.to_batches(_ROWS_AT_ONCE):
            columns = [_as_text(column, decimal) for column in batch.columns]
            if delimiter == " ":  # an empty cell would vanish between the spaces
                columns = [pc.if_else(pc.equal(c.fill_null(""), ""), "nan", c) for c in columns]
            buffer = pa.BufferOutputStream()
            try:
                pyarrow.csv.write_csv(pa.table(columns, batch.schema.names), buffer, unquoted)
                stream.write(buffer.getvalue())
            except pa.ArrowInvalid:  # some cell needs quotes, and Arrow would put them round every cell
                stream.write(_quoted(zip(*(c.to_pylist() for c in columns), strict=True), delimiter))


def _quoted(rows: Iterable[Iterable[str | None]], delimiter: str) -> bytes:
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator="\n").writerows(rows)
    return text.getvalue().encode()


def _as_text(column: pa.Array, decimal: str) -> pa.Array:
    if pa.types.is_floating(column.type) or pa.types.is_integer(column.type):
        text = column.cast(pa.string())
        return text if decimal == "." else pc.replace_substring(text, ".", decimal)
    if pa.types.is_timestamp(column.type):  # Arrow would give every time all the decimals of its unit
        return pc.replace_substring_regex(column.cast(pa.string()), r"\.0+(\D|$)", r"\1")
    try:
        return _inert(column.cast(pa.string()))
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):  # Parquet's lists, structs and bytes
        return _inert(pa.array([None if v is None else str(v) for v in column.to_pylist()], pa.string()))


def _inert(text: pa.Array) -> pa.Array:
    """`text` with an apostrophe before anything that a spreadsheet would run as a formula."""
    live = pc.and_not(
        pc.match_substring_regex(text, _FORMULA), pc.match_substring_regex(text, _PLAIN, ignore_case=True)
    )
    return pc.if_else(live, pc.binary_join_element_wise("'", text, ""), text)
