"""Open a path, or standard input, as a table of the right format."""

import bz2
import contextlib
import gzip
import io
import itertools
import lzma
import os
import re
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa

from gpukern.io.read import arrays
from gpukern.io.read.headings import headed_table
from gpukern.io.read.las import LasTable
from gpukern.io.read.options import ReadOptions
from gpukern.io.read.points import point_table
from gpukern.io.read.shapes import gdal_layer, parquet_layer
from gpukern.io.read.stations import station_table
from gpukern.io.read.table import Table
from gpukern.io.read.text import TextTable, blocks_of
from gpukern.io.read.typed import ParquetTable, open_parquet
from gpukern.io.read.workbooks import sheet_table
from gpukern.operations.overrides import warn_overridden

COMPRESSORS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".xz": lzma.open, ".bz2": bz2.open}
#: Each format that is known by its suffixes, with what people call it.
_FORMATS = {
    "parquet": ("Parquet", ".parquet", ".pq", ".geoparquet"),
    "excel": ("Excel", ".xlsx", ".xlsm"),
    "netcdf": ("NetCDF", ".nc", ".nc4"),
    "las": ("LAS", ".las", ".laz"),
    "vector": ("layers of points", ".gpkg", ".shp", ".geojson", ".geojsonl", ".json", ".fgb", ".zip"),
    "mat": ("MATLAB", ".mat"),
    "npy": ("NumPy", ".npy"),
    "npz": ("NumPy archives", ".npz"),
    "libsvm": ("LIBSVM", ".libsvm", ".svm"),
}
_OTHER_WORKBOOKS = (".xls", ".xlsb", ".ods", ".numbers")
#: The options for text, and those of them that other formats heed.
_SPELLING = {"encoding", "delimiter", "decimal", "thousands", "header", "skip_rows"}
_HEEDS = {
    "libsvm": {"encoding"},
    "parquet": {"decimal", "thousands"},
    "vector": {"encoding", "decimal", "thousands"},
    "excel": {"decimal", "thousands", "header", "skip_rows"},
}
_LIBSVM_ROW = re.compile(rb"(#.*\n)*[-+.\deE]+([ \t]+\d+:[-+.\deE]+)+[ \t]*(#|\r|\n|$)")


def suffixes(path: Path) -> tuple[str, str]:
    """The suffix that gives a file's format, and the one that gives its compression or ""."""
    last = path.suffix.lower()
    return (Path(path.stem).suffix.lower(), last) if last in COMPRESSORS else (last, "")


def format_of(path: Path) -> str | None:
    """By its suffix. Text may have any."""
    return next((kind for kind, (_, *own) in _FORMATS.items() if suffixes(path)[0] in own), None)


@contextlib.contextmanager
def open_table(
    path: str | os.PathLike[str], options: ReadOptions, expected: Iterable[str] = ()
) -> Iterator[Table]:
    """The table at `path` ("-" is standard input). `expected` names help to find a text file's header."""
    path = Path(path)
    piped = str(path) == "-"
    label = "standard input" if piped else str(path)
    suffix, compression = suffixes(path)
    kind = options.format or format_of(path)
    if kind is None and suffix in _OTHER_WORKBOOKS:
        raise ValueError(f"{label}: {suffix} workbooks are not read; save it as .xlsx, or the sheet as CSV")
    _check_options(label, kind, options)

    opened = (
        contextlib.nullcontext(sys.stdin.buffer) if piped else COMPRESSORS.get(compression, open)(path, "rb")
    )
    with opened as stream, contextlib.ExitStack() as stack:
        try:
            if kind in (None, "text", "libsvm"):
                yield _open_text(label, kind, stream, options, expected)
                return
            seekable = not piped and not compression and path.is_file()
            held = stream if seekable else io.BytesIO(stream.read())
            if kind == "las":
                yield LasTable(label, held, options)
            elif kind == "excel":
                yield sheet_table(label, held, options, expected)
            elif kind == "netcdf":
                yield station_table(label, held, options)
            elif kind == "vector":
                encoding = None if options.encoding == "utf-8" else options.encoding
                layer = gdal_layer(
                    label, path if seekable else held.read(), options.layer, "Point", encoding=encoding
                )
                yield stack.enter_context(point_table(layer, options))
            elif kind == "parquet":
                points = parquet_layer(label, file := open_parquet(path if seekable else held), "Point")
                yield (
                    stack.enter_context(point_table(points, options))
                    if points
                    else ParquetTable(label, file, options)
                )
            else:
                yield _open_stored(label, kind, path if seekable else held, options)
        except UnicodeError:
            others = ", ".join(f"{name} ({own})" for name, own, *_ in _FORMATS.values())
            raise ValueError(
                f"{label} is not a table that gpukern reads: neither {options.encoding} text, nor by its "
                f"suffix {others}. If it is text, give its `encoding` (Windows spreadsheets write cp1252 or "
                "utf-16); if it is one of the others, give its `format`"
            ) from None
        except (EOFError, OSError, lzma.LZMAError, zlib.error, pa.ArrowInvalid) as error:
            if getattr(error, "errno", None):  # the system's complaint, not a decompressor's
                raise
            raise ValueError(f"{label}: the file is damaged or cut short ({error})") from None


def _open_text(
    label: str, kind: str | None, stream: BinaryIO, options: ReadOptions, expected: Iterable[str]
) -> Table:
    """With no `kind`, and no word on where the table starts, its first lines may show another format."""
    blocks = blocks_of(stream, options.encoding, label)
    head = next(blocks, bytearray())
    blocks = itertools.chain([head], blocks)
    if kind == "libsvm" or (kind is None and _LIBSVM_ROW.match(head)):
        return _open_stored(label, "libsvm", io.BytesIO(b"".join(blocks).replace(b"\r", b"\n")), options)
    headed = headed_table(label, head, blocks, options) if kind is None and not options.skip_rows else None
    return headed or TextTable(label, blocks, options, expected)


def _open_stored(label: str, kind: str, source: Any, options: ReadOptions) -> Table:
    readers: dict[str, Callable[[Path | BinaryIO], arrays.NamedColumns]] = {
        "npy": arrays.npy_columns,
        "npz": lambda source: arrays.npz_columns(source, options.variables),
        "mat": lambda source: arrays.mat_columns(source, options.variables),
    }
    try:
        columns = arrays.libsvm_columns(source) if kind == "libsvm" else readers[kind](source)
    except (ImportError, MemoryError):
        raise
    except Exception as error:  # each library has its own family of errors for a damaged file
        raise ValueError(f"{label}: cannot be read as a table ({kind}): {error}") from error
    return arrays.ArrayTable(label, columns, options)


def _check_options(label: str, kind: str | None, options: ReadOptions) -> None:
    """An option that chooses the data must apply. One that only says how it is spelt gets a warning."""
    for given, kinds, rule in (
        (options.variables, ("mat", "npz", "netcdf"), "`variables` applies to .mat, .npz and NetCDF files"),
        (options.sheet, ("excel",), "`sheet` applies to workbooks"),
        (options.layer, ("vector",), "`layer` applies to GeoPackages and other files of shapes"),
        (options.classes, ("las",), "`classes` applies to LAS and LAZ files"),
    ):
        if given and kind not in kinds:
            raise ValueError(f"{label}: {rule} only")
    if kind not in (None, "text"):
        idle = {name: getattr(options, name) for name in _SPELLING - _HEEDS.get(kind, set())}
        stated = {
            name: value
            for name, value in sorted(idle.items())
            if value is False or value not in (None, 0, "utf-8")
        }
        warn_overridden(f"{label}, which is not text", **stated)
