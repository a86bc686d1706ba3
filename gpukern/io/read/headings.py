"""Text tables whose programs write a heading of a fixed form: GSLIB and GeoEAS, Geosoft, and OpendTect.

Each function is given a file's first lines, and returns their heading, or None if they are another format's.
"""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from gpukern.io.names import folded
from gpukern.io.read.options import WHITESPACE, ReadOptions
from gpukern.io.read.text import TextTable

_SURVEY_LINE = r"[ \t]*(Line|Tie|Trend|Base|Test|Random|Special)[ \t]+(\w*\d[\w.:-]*)[ \t]*\r?$"


@dataclass(frozen=True)
class _Heading:
    names: list[str]
    #: How many lines it takes.
    length: int
    #: What the program writes for no value.
    nodata: tuple[str, ...]


def _gslib(lines: list[str]) -> _Heading | None:
    """A title, the number of columns (and perhaps a grid's sizes), and a line for each name."""
    counted = re.fullmatch(r"\s*(\d{1,5})(\s+[-+.\deE]+)*\s*", "".join(lines[1:2]))
    if counted is None or (count := int(counted[1])) < 2:
        return None
    names, row = lines[2 : 2 + count], "".join(lines[2 + count : 3 + count])
    if len(row.replace(",", " ").split()) != count or not re.search(r"\d", row):
        return None
    if not all(re.search(r"[^\W\d]", name) and not re.search(r"\d[\s,]+[-.\d]", name) for name in names):
        return None
    # GeoEAS puts a unit and a format after the name, each in a field of its own.
    return _Heading([re.split(r"\s{2,}|\t", name.strip())[0] for name in names], 2 + count, ("1e31",))


def _opendtect(lines: list[str]) -> _Heading | None:
    """A comment for each column, as in "# 1: Inline", and then one of dashes."""
    names: list[str] = []
    for number, line in enumerate(lines, 1):
        if not line.startswith(f"# {number}:"):
            return _Heading(names, number, ("1e30",)) if names and line.startswith("# - -") else None
        names.append(line.partition(":")[2].strip('" '))
    return None


def _geosoft(lines: list[str]) -> _Heading | None:
    """Comments that start with a slash, of which one has the names. Then "Line 10", and that line's rows."""
    filled = [line.strip() for line in lines if line.strip()]
    row = next((line for line in filled if not re.match(f"/|{_SURVEY_LINE}", line, re.IGNORECASE)), "")
    if not re.match(r"[-+.\d*]", row) or re.search("[,;]", row) or not (above := filled[: filled.index(row)]):
        return None
    width = len(row.split())
    comments = (line[1:].split() for line in above[::-1] if re.match(r"/(?!/).*[^\W\d]", line))
    names = next((words for words in comments if len(words) == width), [""] * width)
    return _Heading([*names, "line_2" if "line" in map(folded, names) else "line"], 0, ("*", "-1e32"))


def _with_line_numbers(blocks: Iterable[bytearray]) -> Iterator[bytearray]:
    """Geosoft's rows, each with its survey line's number. Other lines are emptied, so rows keep their own."""
    marker, label = re.compile(f"^{_SURVEY_LINE}".encode(), re.MULTILINE | re.IGNORECASE), b"0"
    for block in blocks:
        first, *rest = marker.split(re.sub(rb"(?m)^[ \t]*/.*", b"", block))
        labelled = bytearray()
        for kind, number, rows in ((b"", b"", first), *zip(rest[::3], rest[1::3], rest[2::3], strict=True)):
            if kind:  # a tie line may have the number of a line that it crosses
                label = number if kind.lower() == b"line" else kind.title() + number
            labelled += re.sub(rb"(?m)^.*\S", rb"\g<0> " + label, rows)
        yield labelled


def headed_table(
    label: str, head: bytearray, blocks: Iterator[bytearray], options: ReadOptions
) -> TextTable | None:
    """The table in `blocks`, if `head`, the first of them, starts with one of these headings."""
    lines = head.decode(errors="replace").splitlines()
    for read in (_gslib, _opendtect, _geosoft):
        if (heading := read(lines)) is None:
            continue
        options = dataclasses.replace(
            options, header=False, skip_rows=heading.length, nodata=(*options.nodata, *heading.nodata)
        )
        if read is not _geosoft:
            return TextTable(label, blocks, options, (), heading.names)
        options = dataclasses.replace(options, delimiter=WHITESPACE)
        table = TextTable(label, _with_line_numbers(blocks), options, (), heading.names)
        table.labels = [len(table.names) - 1]
        return table
    return None
