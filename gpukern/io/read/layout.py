"""Work out from the first lines of a text table where its numbers start and how they are written."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from gpukern.io.names import folded
from gpukern.io.read.options import MOST_COLUMNS, WHITESPACE, ReadOptions, too_wide

# What people, R, pandas and spreadsheets (#N/A, #DIV/0!) write for "no value". Matched in any letter case.
MISSING = r"|na|n/a|n\.a\.|[+-]?nan|nat|<na>|null|none|-+|\?|#[a-z/0]+[!?]|#n/[avd]"

# ISO 8601, and its plain relatives with the year first: 2024/2/1 9:30 can be read in only one way.
TIME = (
    r"(?P<year>\d{4})[-/](?P<month>\d\d?)(?:[-/](?P<day>\d\d?)"
    r"(?:[Tt ](?P<hour>\d\d?)(?::(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))?)?"
    r" ?(?:[Zz]|UTC|GMT|(?P<zone_hours>[-+]\d\d)(?::?(?P<zone_minutes>\d\d))?)?)?)?"
)

_DELIMITERS = ("\t", ";", "|", ",", WHITESPACE)
_SIGN = r"(?:[-+−(]|[<>≤≥]=? ?)?"  # a laboratory writes <0.5
# Loose on purpose: it tells a row of data from a row of names, whatever the locale. Arrow does the parsing.
_NUMBER = re.compile(rf"{_SIGN}([.,]?\d+([.,'\u00a0\u202f]\d+)*\.?([ed][-+]?\d+)?|inf(inity)?)[-)]?", re.I)
_MISSING = re.compile(MISSING, re.I)
_COMMENT = re.compile(r"\s*[#%>]+ |\s*#(?!n/[avd]\b|[a-z/0]+[!?])(?=[a-z_])", re.I)  # but not #N/A or #DIV/0!
_LOOKS_GROUPED = re.compile(_SIGN + r"[1-9]\d{0,2}[.,]\d{3}")
_ANGLE = re.compile(r"[NSEW]? ?-?[\d.,]+[°º˚].*|\d+[:.,][\d:.,]+ ?[NSEW]")


@dataclass(frozen=True)
class TextLayout:
    delimiter: str
    width: int
    start: int  # lines above the first row of data
    names: list[str] | None
    sample: list[list[str]]  # the first rows of data
    no_header_because: str = ""

    @property
    def starts_with_numbers(self) -> bool:
        return any(_NUMBER.fullmatch(row[0]) for row in self.sample[-1:])


@dataclass(frozen=True)
class _Row:
    line: int  # from 0
    cells: list[str]
    kinds: str  # a letter a cell: n for a number, w for a word, - for no value
    comment: bool


def find_layout(lines: Sequence[str], options: ReadOptions, expected: Iterable[str] = ()) -> TextLayout:
    """The layout of a table that begins with `lines`. A row with `expected` names is its header."""
    wanted = {folded(name) for name in expected}
    delimiters = (options.delimiter,) if options.delimiter else _DELIMITERS
    splits, obstacles = {}, []
    for delimiter in delimiters:
        try:
            splits[delimiter] = _split(lines, delimiter, options)
        except (ValueError, csv.Error) as error:  # the fault of the file, or of this delimiter
            obstacles.append(error)
    if not any(map(_usual_width, splits.values())):
        for obstacle in sorted(obstacles, key=lambda error: isinstance(error, csv.Error)):
            long = f"a cell has more than {csv.field_size_limit():,} characters"
            raise ValueError(long if isinstance(obstacle, csv.Error) else obstacle)
        # Times stand for numbers only where there are none, since they also head columns and date titles.
        splits = {d: list(map(_with_times, splits[d])) for d in splits if d != WHITESPACE or len(splits) == 1}
    delimiter = max(splits, key=lambda d: _plausibility(splits[d], d, wanted))
    rows = splits[delimiter]
    width = _usual_width(rows)
    if not width:
        raise ValueError(
            "no rows of numbers"
            + ("; if the cells are split in an unusual way, give `delimiter`" if len(rows) > 1 else "")
        )
    header, first = _find_header(rows, width, options.header, wanted)
    if first == len(rows):
        raise ValueError("no rows of numbers below the header")
    sample = [row.cells for row in rows[first:] if len(row.cells) == width]
    if header is not None:
        return TextLayout(delimiter, width, rows[first].line, (header.cells + [""] * width)[:width], sample)
    above = rows[first - 1] if first else None
    if above is None or above.comment or options.header is False:
        return TextLayout(delimiter, width, rows[first].line, None, sample)
    because = f"row {above.line + 1} has {len(above.cells)} cells, but the rows below have {width}"
    if delimiter != WHITESPACE and 1 < above.kinds.count("w") == len(above.cells) < width:
        # Unquoted decimal commas in a comma-separated file look like this, and would shift every column.
        raise ValueError(f"{because}; if it is only a title, give `header=False`")
    return TextLayout(delimiter, width, rows[first].line, None, sample, f" ({because})")


def find_decimal(layout: TextLayout, columns: Sequence[int], options: ReadOptions) -> str:
    """The decimal mark of `columns`. Where they leave it open (1,234), the other columns may settle it."""
    if options.decimal:
        return options.decimal
    if options.thousands in (".", ","):
        return "," if options.thousands == "." else "."
    chosen = [row[c] for row in layout.sample for c in columns if _NUMBER.fullmatch(row[c])]
    others = (cell for row in layout.sample for cell in row if _NUMBER.fullmatch(cell))
    for cells in (chosen, others):
        marks = Counter(filter(None, map(_evident_decimal, cells)))
        if marks:
            return marks.most_common(1)[0][0]
    # Spreadsheets that split with semicolons also write a thousand as 1.000.
    doubtful = ",." if layout.delimiter == ";" else ","
    for cell in chosen:
        for mark in doubtful:
            if mark in cell and _LOOKS_GROUPED.fullmatch(cell):
                raise ValueError(
                    f"{cell!r} could be {cell.replace(',', '.')} or {cell.replace(mark, '')}; "
                    f"give `decimal={mark!r}` for the first or `thousands={mark!r}` for the second"
                )
    return "."


def _evident_decimal(cell: str) -> str | None:
    last = max(cell.rfind("."), cell.rfind(","))
    if last < 0 or cell.count(cell[last]) > 1 or _LOOKS_GROUPED.fullmatch(cell):
        return None
    return cell[last]


def _split(lines: Sequence[str], delimiter: str, options: ReadOptions) -> list[_Row]:
    """The rows that hold anything. Comments are kept, since numpy.savetxt writes its header as one."""
    marked = [_COMMENT.match(line) for line in lines]
    texts = [line[mark.end() :] if mark else line for line, mark in zip(lines, marked, strict=True)]
    if delimiter == WHITESPACE:
        texts = [re.sub(r"[ \t]+", " ", text.strip()) + "\n" for text in texts]
    reader = csv.reader(texts, delimiter=delimiter, skipinitialspace=True)
    rows, line = [], 0
    for cells in reader:
        cells = [cell.strip() for cell in cells]
        if any(cells) and line >= options.skip_rows:
            if len(cells) > MOST_COLUMNS:
                raise ValueError(too_wide(len(cells)))
            kinds = "".join(_kind(cell, options) for cell in cells)
            label = "n" in kinds and re.match(r"\s*#\w", lines[line])  # "#a,1,2" is data
            rows.append(_Row(line, cells, kinds, bool(marked[line] and not label)))
        line = reader.line_num
    return rows


def _with_times(row: _Row) -> _Row:
    kinds = (
        "n" if re.fullmatch(TIME, cell) else kind for cell, kind in zip(row.cells, row.kinds, strict=True)
    )
    return replace(row, kinds="".join(kinds))


def _kind(cell: str, options: ReadOptions) -> str:
    if _NUMBER.fullmatch(cell.replace(" ", "") if options.thousands == " " else cell) or _ANGLE.fullmatch(
        cell
    ):
        return "n"
    return "-" if cell in options.nodata or _MISSING.fullmatch(cell) else "w"


def _usual_width(rows: list[_Row]) -> int:
    # Weighted by numbers, so that a few rows of data outvote a long preamble of "key, value" lines.
    widths: Counter[int] = Counter()
    for row in rows:
        if not row.comment and "n" in row.kinds:
            widths[len(row.cells)] += row.kinds.count("n")
    for width in {len(row.cells) for row in rows if "n" not in row.kinds} & widths.keys():
        widths[width] += width  # a row of names has a vote too
    return widths.most_common(1)[0][0] if widths else 0


def _fits(row: _Row, width: int) -> bool:
    return len(row.cells) >= width and not any(row.cells[width:])


def _plausibility(rows: list[_Row], delimiter: str, wanted: set[str]) -> tuple[int, ...]:
    """Ranks the ways of splitting a file, most telling sign first."""
    width = _usual_width(rows)
    data = [row for row in rows if len(row.cells) == width and "n" in row.kinds and not row.comment]
    if not data:
        return (0,)
    numbers = [cell for row in data for cell, kind in zip(row.cells, row.kinds, strict=True) if kind == "n"]
    above = [row for row in rows if row.line < data[-1].line and _fits(row, width) and "n" not in row.kinds]
    below = [row for row in rows if row.line >= data[0].line and not row.comment]
    return (
        1,
        any(wanted & set(map(folded, row.cells)) for row in above),
        width > 1 and 2 * len(data) >= len(below),
        bool(above),
        sum("w" in row.kinds for row in data) <= len(data) // 2,
        delimiter != WHITESPACE,
        len(numbers),
        sum(map(len, numbers)),
    )


def _find_header(
    rows: list[_Row], width: int, told: bool | None, wanted: set[str]
) -> tuple[_Row | None, int]:
    """The row of names, if there is one, and the index of the first row of data."""
    body = [row for row in rows if len(row.cells) == width and "n" in row.kinds and not row.comment]
    tally = [Counter(row.kinds[c] for row in body) for c in range(width)]
    numeric = [c for c in range(width) if tally[c]["n"] >= max(1, tally[c]["w"])]

    def count(row: _Row, kind: str) -> int:
        return sum(row.kinds[c : c + 1] == kind for c in numeric)

    def named(row: _Row) -> int:
        return len(wanted & {folded(c) for c, kind in zip(row.cells, row.kinds, strict=True) if kind == "w"})

    def is_data(row: _Row) -> bool:
        return not row.comment and count(row, "n") > 0 and count(row, "w") == 0

    def is_aside(row: _Row) -> bool:
        """Units or a comment. In a first column of text, "# 1" is a label."""
        if row.comment:
            return 0 in numeric or len(row.cells) != width or not count(row, "n")
        return not count(row, "n") and (count(row, "w") > 0 or set(row.cells) - {""} == {"-"})

    clean = next(
        (i for i, row in enumerate(rows) if is_data(row) and 2 * count(row, "n") > len(numeric)), None
    )
    if clean is None:
        clean = rows.index(body[0])
    # Records of words and numbers together: a header such as "time, 1, 2", or data with a slip in it.
    mixed = [i for i in range(clean) if rows[i] in body and 2 * count(rows[i], "-") < len(numeric)]
    first = next(i for i in range(clean + 1) if i == clean or is_data(rows[i]))
    if told is False:
        return None, min([first, *mixed])

    # A header may lack the name of a last, empty column; a title fills one cell only.
    filled = 1 + max(c for c in range(width) if tally[c]["-"] < len(body))
    candidates = [
        i
        for i, row in enumerate(rows[:clean])
        if len(row.cells) >= filled
        and not any(row.cells[width:])
        and (
            named(row)
            or count(row, "w") >= 2
            or (count(row, "w") and not count(row, "n") and all(row.cells[c] for c in numeric if c))
        )
    ]
    if candidates:
        # Of several (group names above, units below), the likeliest names most columns, each differently.
        def likelihood(i: int) -> tuple[int, ...]:
            next_to_data = rows[clean].line - rows[i].line == clean - i
            return named(rows[i]), not rows[i].comment, len(set(rows[i].cells) - {""}), next_to_data

        best = max(candidates, key=likelihood)
        if not count(rows[best], "n") or not any(map(is_data, rows[:best])):
            return rows[best], next(
                i for i in range(best + 1, clean + 1) if i == clean or not is_aside(rows[i])
            )

    top = min([first, *mixed])
    if told:
        return rows[top], top + 1
    if top in mixed or _is_pandas_header(rows[top : top + 2]):
        raise ValueError(
            f"row {rows[top].line + 1} ({', '.join(rows[top].cells[:6])}) could be column names or data; "
            "give `header=True` or `header=False`"
        )
    return None, top


def _is_pandas_header(rows: list[_Row]) -> bool:
    """A frame without column names is saved with 0, 1, 2, ... above its fractions."""
    if len(rows) < 2:
        return False
    indexed = rows[0].cells[0] == ""
    top, below = (row.cells[indexed:] for row in rows)
    counts = top == [str(i) for i in range(len(top))]
    return counts and (indexed or (len(top) > 2 and all("." in cell for cell in below)))
