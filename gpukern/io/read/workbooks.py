"""A sheet of an Excel workbook. It is read as the text that it would be saved as, by the same rules."""

from __future__ import annotations

import csv
import dataclasses
import datetime
import io
import itertools
import re
import warnings
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

from gpukern.extras import require
from gpukern.io.names import choose
from gpukern.io.read.options import ReadOptions
from gpukern.io.read.text import TextTable, blocks_of
from gpukern.messages import warn
from gpukern.sizes import free_host_memory

_FIRST_ROWS = 500  # a sheet is judged from this many
_CELL_BYTES = 100  # a cell as a Python string in a list, and then in the text


def sheet_table(label: str, stream: BinaryIO, options: ReadOptions, expected: Iterable[str]) -> TextTable:
    """The sheet that the options name, or else the only one that is shown and has numbers."""
    openpyxl, decimal = require("openpyxl", "Reading a workbook"), options.decimal or "."
    if options.thousands == ".":
        decimal = ","
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # of styles and validation, which hold no values
        book = _guarded(
            label, openpyxl.load_workbook, stream, read_only=True, data_only=True, keep_links=False
        )
        sheets = {sheet.title: sheet for sheet in book.worksheets}
        ranks = {name: _guarded(label, _promise, sheet) for name, sheet in sheets.items()}
        likely = [name for name in ranks if ranks[name] == max(ranks.values())]
        name = choose(label, "sheet", list(sheets), options.sheet, likely)
        label = f"{label}, sheet {name!r}"
        rows = _guarded(label, _cells, label, sheets[name], decimal)
        if any("0" in row for row in rows) and _guarded(label, _awaits_calculation, stream):
            book = _guarded(label, openpyxl.load_workbook, stream, read_only=True, keep_links=False)
            if blanked := _guarded(label, _blank_placeholders, rows, book[name]):
                warn(
                    f"{label}: {blanked:,} formulas were never calculated, and count as missing: "
                    "open the workbook in a spreadsheet, recalculate it and save it"
                )
    width = max(map(len, rows), default=0)
    left = next((c for c in range(width) if any(any(row[c : c + 1]) for row in rows)), 0)
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        row[left:] + [""] * (width - max(left, len(row))) for row in rows
    )
    blocks = blocks_of(io.BytesIO(text.getvalue().encode()), "utf-8", label)
    return TextTable(label, blocks, dataclasses.replace(options, delimiter=",", decimal=decimal), expected)


def _guarded(label: str, read: Any, *arguments: Any, **keywords: Any) -> Any:
    try:
        return read(*arguments, **keywords)
    except MemoryError:
        raise
    except Exception as error:  # zipfile, the XML parser and openpyxl each have their own for a damaged file
        raise ValueError(
            f"{label}: the file is damaged, locked by a password or not a workbook ({error})"
        ) from error


def _rows(sheet: Any) -> Iterator[tuple[Any, ...]]:
    sheet.reset_dimensions()  # many programs state a wrong size, at which openpyxl would stop
    return sheet.iter_rows(values_only=True)


def _promise(sheet: Any) -> tuple[bool, ...]:
    """Ranks the sheets that may be meant, most telling sign first. One of notes has no numbers."""
    cells = [cell for row in itertools.islice(_rows(sheet), _FIRST_ROWS) for cell in row if cell is not None]
    numbers = any(re.fullmatch(r"[-+.,e]*\d[-+.,e\d]*", str(cell)) for cell in cells)
    return sheet.sheet_state == "visible", bool(cells), numbers


def _cells(label: str, sheet: Any, decimal: str) -> list[list[str]]:
    """Each row up to its last cell that holds anything, down to the last such row."""
    rows, room = list[list[str]](), free_host_memory() // _CELL_BYTES
    width = empty = 0
    for values in _rows(sheet):
        row = [_as_text(value, decimal) for value in values]
        while row and not row[-1]:
            row.pop()
        empty += not row
        if row:
            rows += [*[[]] * empty, row]
            width, empty = max(width, len(row)), 0
            if len(rows) * width > room:
                raise MemoryError(f"{label}: {len(rows):,} rows of {width:,} cells do not fit in memory")
    return rows


def _awaits_calculation(stream: BinaryIO) -> bool:
    """Whether its writer asks for the formulas to be calculated. openpyxl reports that of every workbook."""
    with zipfile.ZipFile(stream) as archive:
        parts = (archive.read(name) for name in archive.namelist() if name.endswith("workbook.xml"))
        return any(re.search(rb'fullCalcOnLoad="(1|true)"|calcOnSave="(0|false)"', part) for part in parts)


def _blank_placeholders(rows: list[list[str]], sheet: Any) -> int:
    """Empty the formulas that hold 0 for want of a result, and count them. `sheet` has the formulas.

    Where another formula of the column has a result, the writer worked them out, and a 0 is one too.
    """
    bounds_of = require("openpyxl.utils", "Reading a workbook").range_boundaries
    formulas: dict[int, list[list[str]]] = defaultdict(list)  # the rows that have one, by column
    sheet.reset_dimensions()
    for cell in (cell for cells in sheet.iter_rows() for cell in cells if cell.data_type == "f"):
        left, top, right, bottom = bounds_of(
            getattr(cell.value, "ref", cell.coordinate)
        )  # an array's is wide
        for column in range(left - 1, right):
            formulas[column] += [row for row in rows[top - 1 : bottom] if any(row[column : column + 1])]
    idle = {c: own for c, own in formulas.items() if all(row[c] == "0" for row in own)}
    for column, own in idle.items():
        for row in own:
            row[column] = ""
    return sum(map(len, idle.values()))


def _as_text(value: Any, decimal: str) -> str:
    if isinstance(value, float):
        return repr(value).replace(".", decimal)
    if isinstance(value, datetime.datetime):
        return value.isoformat().removesuffix("T00:00:00")
    return "" if value is None else str(int(value) if isinstance(value, bool) else value).replace("\n", " ")
