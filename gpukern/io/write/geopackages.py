"""One layer written into a GeoPackage, whose other layers, tiles and styles are kept."""

from __future__ import annotations

import contextlib
import os
import shutil
import sqlite3
from collections.abc import Callable, Collection
from pathlib import Path

from gpukern.extras import require
from gpukern.io.atomic import atomic_path, failed_write

_SQLITE = b"SQLite format 3\0"


def write_layer(
    path: str | os.PathLike[str], layer: str, write: Callable[[Path], None], shapes: Collection[bytes]
) -> None:
    """Have `write` add or replace the `layer` of these `shapes`, in a copy that then becomes `path`."""
    pyogrio = require("pyogrio", "Writing a GeoPackage")
    errors = (sqlite3.Error, pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError)
    refusal = f"{path} cannot take a layer, and is left as it is"
    with atomic_path(path) as copy:
        try:
            if tables := _tables(path):
                _check(path, layer, tables)
                shutil.copyfile(path, copy)
        except errors as error:
            raise ValueError(f"{refusal}: {error}") from None
        try:
            write(copy)
            # GDAL builds the spatial index as it closes the file, and does not report a failure then.
            written = pyogrio.read_info(copy, layer)
            if written["features"] != len(shapes) or not written["capabilities"]["fast_spatial_filter"]:
                raise OSError("the layer is not whole")
        except (OSError, *errors) as error:
            raise failed_write(copy, sum(map(len, shapes)), error) from error
        if tables - _tables(copy):  # pyogrio starts afresh where it cannot open a file
            raise ValueError(f"{refusal}: it is damaged, or is another kind of database")


def _tables(path: str | os.PathLike[str]) -> set[str]:
    """There are none if the file is absent, or is no database."""
    with contextlib.suppress(FileNotFoundError), open(path, "rb") as file:
        if file.read(len(_SQLITE)) == _SQLITE:
            with contextlib.closing(sqlite3.connect(path)) as database:
                return {name for (name,) in database.execute("SELECT tbl_name FROM sqlite_master")}
    return set()


def _check(path: str | os.PathLike[str], layer: str, tables: set[str]) -> None:
    # The last connection to close folds this log into the file, so one that remains is in use.
    if os.path.exists(f"{os.path.realpath(path)}-wal"):
        raise ValueError(f"{path} is open in another program: close it there, or choose another name")
    pyogrio, source = require("pyogrio", "Writing a GeoPackage"), Path(path).absolute()
    for name in (name for name in tables if name.lower() == layer.lower()):
        tags = name in pyogrio.list_layers(source)[:, 0] and pyogrio.read_info(source, name)["layer_metadata"]
        if name != layer or not (tags and tags.get("source", "").startswith("gpukern")):
            raise ValueError(f"{path} has its own layer {name!r}: give the new one another name with `layer`")
