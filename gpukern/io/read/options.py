"""What a user can say about how a file is to be read."""

import codecs
from dataclasses import dataclass

import numpy as np

from gpukern.geometry.crs import parse_crs

FORMATS = ("text", "parquet", "npy", "npz", "mat", "libsvm", "las", "vector", "excel", "netcdf")
MOST_COLUMNS = 16_384  # as many as a spreadsheet holds
MOST_ROW_BYTES = 1 << 20  # of text: 64 for each of those
WHITESPACE = " "  # as a delimiter: any run of spaces and tabs


def too_wide(columns: int) -> str:
    return (
        f"it has {columns:,} columns, and a table may have at most {MOST_COLUMNS:,}; "
        "if each sample is a column, transpose it"
    )


@dataclass(frozen=True)
class ReadOptions:
    """The reading arguments of `gpukern.build`. None leaves the matter to the file."""

    format: str | None = None
    variables: tuple[str, ...] = ()
    encoding: str = "utf-8"
    delimiter: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    header: bool | None = None
    skip_rows: int = 0
    nodata: tuple[str, ...] = ()
    drop_missing: bool = False
    #: What a laboratory's <0.5 and >100 stand for, as multiples of the limit.
    below_limit: float | None = None
    above_limit: float | None = None
    sheet: str | None = None
    layer: str | None = None
    classes: tuple[int, ...] = ()
    #: The CRS of a file that names none, and the one into which the inputs are projected as they are read.
    crs: str | None = None
    to_crs: str | None = None
    #: As `to_crs`, but a file of no known CRS is taken to be in this one already.
    to_crs_if_known: str | None = None
    #: "skip" lets targets have gaps, which are read as NaN.
    missing: str = "raise"

    def __post_init__(self) -> None:
        if self.format not in (None, *FORMATS):
            raise ValueError(f"`format` must be one of {', '.join(FORMATS)}, got {self.format!r}")
        if self.delimiter is not None and not (len(self.delimiter) == 1 and self.delimiter.isascii()):
            raise ValueError(
                f"`delimiter` must be one character, such as a tab or a space, got {self.delimiter!r}"
            )
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"`decimal` must be '.' or ',', got {self.decimal!r}")
        if self.thousands not in (None, ".", ",", " ", "'"):
            raise ValueError(f"`thousands` must be '.', ',', \"'\" or a space, got {self.thousands!r}")
        if self.thousands is not None and self.thousands == self.decimal:
            raise ValueError(f"`decimal` and `thousands` must differ, got {self.decimal!r} for both")
        if self.skip_rows < 0:
            raise ValueError(f"`skip_rows` must not be negative, got {self.skip_rows}")
        if self.below_limit is not None and not 0 <= self.below_limit <= 1:
            raise ValueError(f"`below_limit` is a share of the limit, from 0 to 1, got {self.below_limit}")
        if self.above_limit is not None and not 1 <= self.above_limit < np.inf:
            raise ValueError(f"`above_limit` is a multiple of the limit, at least 1, got {self.above_limit}")
        object.__setattr__(self, "classes", tuple(np.atleast_1d(self.classes).tolist()))
        if not all(code in range(256) for code in self.classes):
            raise ValueError(f"`classes` are whole numbers from 0 to 255, got {self.classes}")
        for name, argument in (("crs", "`crs`"), ("to_crs", "`to_crs`"), ("to_crs_if_known", "`to_crs`")):
            if getattr(self, name) is not None:
                object.__setattr__(self, name, parse_crs(getattr(self, name), argument))
        try:
            codecs.lookup(self.encoding)
        except LookupError:
            raise ValueError(f"`encoding` {self.encoding!r} is not a known encoding") from None
