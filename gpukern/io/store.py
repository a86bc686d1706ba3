"""A grid as a Zarr store, written a chunk at a time by any number of processes.

The group's own ``zarr.json`` waits in a hidden folder until the last chunk is written, so that no program
opens an unfinished store. Beside it are the build's header, and a record for each chunk that is on disk.
"""

from __future__ import annotations

import contextlib
import itertools
import json
import math
import os
import re
import shutil
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gpukern.extras import require
from gpukern.geometry.crs import grid_mapping
from gpukern.geometry.grid import Grid
from gpukern.geometry.tiles import Tile
from gpukern.io.archive import FilePath, damaged
from gpukern.io.atomic import tidied
from gpukern.io.cf import MAPPING, MapFrame, dimension_coordinate, global_attributes
from gpukern.io.layers import LAYERS, Layer
from gpukern.io.names import distinct
from gpukern.io.planes import Slot, StoredPlane, layouts_of, plane_keys, slots_of
from gpukern.sizes import format_bytes

FORMAT, VERSION = "gpukern-grid", 3
_GROUP, _WORK, _ATTRIBUTE = "zarr.json", ".unfinished", "gpukern"

Header = dict[str, Any]


def _zarr() -> Any:
    return require("zarr", "A .zarr store")


def array_names(names: Sequence[str]) -> list[str]:
    """Names that are each one folder on any system, and that Zarr allows."""
    plain = (re.sub(r'[\x00-\x1f/\\:*?"<>|]|^\.|^_(?=_)', "-", name) or "-" for name in names)
    return distinct([_GROUP, *(name.encode()[:200].decode(errors="ignore") for name in plain)])[1:]


def _read_header(path: Path, file: Path) -> Header:
    try:
        header = json.loads(json.loads(file.read_bytes())["attributes"][_ATTRIBUTE])
        if header["format"] != FORMAT:
            raise ValueError(header["format"])
        version = header["version"]
    except (KeyError, TypeError, ValueError) as error:
        raise damaged(path, f"{file.name} has no header of gpukern's") from error
    if version not in range(1, VERSION + 1):
        raise ValueError(
            f"{path} has format version {version!r}, and this gpukern reads versions up to {VERSION}: "
            "upgrade gpukern"
        )
    return header


def _axes(header: Header) -> list[str]:
    return [*header["axes"], header["layers"]["axis"]] if "layers" in header else header["axes"]


def _dimensions(header: Header) -> dict[str, Layer]:
    """The tables' own dimensions, by name, each with a layer that has it."""
    return {
        table["dimension"]: layer.counted_from(table["trailing"])
        for layer in LAYERS
        if "dimension" in (table := header["tables"].get(layer.name, {}))
    }


def _arrays(header: Header) -> list[str]:
    """The axes, the variables, and last the array that holds the CRS if there is one."""
    return distinct([*_axes(header), *_dimensions(header), *layouts_of(header), MAPPING])


def _with_layers(header: Header, frame: MapFrame, variables: Sequence[str]) -> Header:
    """Each of ``variables`` is then, in each layer like the values, one array of (field, y, x)."""
    stacked = {
        layer.name: layer.names(variables)
        for layer in LAYERS
        if layer.is_like_values and layer.name in header["tables"]
    }
    apart = (entry["arrays"] for table, entry in header["tables"].items() if table not in stacked)
    taken = [*header["axes"], *_dimensions(header), *itertools.chain(*apart)]
    legal = iter(array_names([*taken, frame.names[-1], *itertools.chain(*stacked.values())])[len(taken) :])
    layers = {"axis": next(legal), "count": len(frame.axes[-1]), "order": frame.raster_order[1:]}
    arrays = {table: [next(legal) for _ in names] for table, names in stacked.items()}
    return header | {"layers": layers | {"arrays": arrays}}


def _chunk_file(path: Path, slot: Slot, index: Sequence[int]) -> Path:
    return path.joinpath(slot.array, "c", *map(str, slot.layer + slot.arranged(index)))


def _indices(header: Header) -> Iterator[tuple[int, ...]]:
    counts = (-(-n // side) for n, side in zip(header["shape"], header["chunks"], strict=True))
    return itertools.product(*map(range, counts))


def _flush(path: Path) -> None:
    with open(path, "rb+") as file:
        os.fsync(file.fileno())


@dataclass(frozen=True)
class ChunkWriter:
    """``tables`` says where each table's planes go, in order."""

    path: Path
    chunks: tuple[int, ...]
    tables: dict[str, list[Slot]]

    def index(self, tile: Tile) -> tuple[int, ...]:
        return tuple(part.start // side for part, side in zip(tile, self.chunks, strict=True))

    def _opened(self, name: str) -> Any:
        """Zarr would leave out a chunk that is all NaN, and then a lost file would read as one."""
        zarr = _zarr()
        array = zarr.open_array(self.path / name, mode="r+", zarr_format=3)
        return zarr.Array(zarr.AsyncArray(array.metadata, array.store_path, {"write_empty_chunks": True}))

    def write(self, tile: Tile, tables: Mapping[str, np.ndarray], facts: Mapping[str, Any]) -> None:
        """Write one whole chunk of each table, and only when it is on disk, the record that says so."""
        index = self.index(tile)
        for table, slots in self.tables.items():
            planes = tables[table].reshape(*tables[table].shape[: len(tile)], -1)
            arrays = {name: self._opened(name) for name in {slot.array for slot in slots}}
            for k, slot in enumerate(slots):
                array = arrays[slot.array]
                try:
                    array[slot.layer + slot.arranged(tile)] = planes[..., k].transpose(slot.order)
                    _flush(_chunk_file(self.path, slot, index))
                except OSError as error:
                    raise OSError(error.errno, error.strerror, str(self.path / slot.array)) from None
        # A record that is lost or cut short costs only its chunk, so it needs no temporary file and no flush.
        (self.path / _WORK / "done" / ".".join(map(str, index))).write_text(json.dumps(facts), "utf-8")


class StoreBuild:
    """The store at ``path``, which may be absent, begun or finished. Anything else there is refused."""

    def __init__(self, path: FilePath) -> None:
        _zarr()
        self.label, self.path = os.fspath(path), Path(path).absolute()
        self._work = self.path / _WORK
        self.finished, self.header = self._found()
        foreign = self.header is None and self.path.exists() and not self._work.is_dir()
        if foreign and (self.path.is_file() or any(self.path.iterdir())):
            raise ValueError(f"{self.label} exists, and is not a store of gpukern's; choose another name")

    def _found(self) -> tuple[bool, Header | None]:
        """Whether the store on disk is finished, and its header if it is begun."""
        finished = (self.path / _GROUP).exists()
        group = (self.path if finished else self._work) / _GROUP
        return finished, _read_header(Path(self.label), group) if group.exists() else None

    def _lock(self) -> Any:
        """The system lets go of it when this process ends, however it ends."""
        filelock = require("filelock", "A .zarr store")
        self._work.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(self._work / "lock")
        with contextlib.suppress(filelock.Timeout):
            lock.acquire(blocking=False)
            if self._found() == (self.finished, self.header):
                return lock
            lock.release()
        raise ValueError(f"another build is writing {self.label}: wait for it, or choose another name")

    @contextlib.contextmanager
    def scratch(self) -> Iterator[Path]:
        """An empty folder on the store's disk. If the store is never begun, nothing is left of it."""
        existed, lock = self.path.exists(), self._lock()
        for left in self._work.glob("samples-*"):
            shutil.rmtree(left, ignore_errors=True)
        folder = self._work / f"samples-{os.urandom(6).hex()}"

        def tidy() -> None:
            shutil.rmtree(folder, ignore_errors=True)
            if self.header is None:
                self._clear()
            lock.release()
            if self.finished or self.header is None:
                shutil.rmtree(self._work, ignore_errors=True)
            if self.header is None and not existed:
                with contextlib.suppress(OSError):
                    self.path.rmdir()

        with tidied(tidy):
            folder.mkdir(parents=True)
            yield folder

    def _clear(self) -> None:
        """Remove what an attempt to begin, cut short, had moved into place."""
        staged = self._work / "new" / _GROUP
        with contextlib.suppress(OSError, ValueError):
            header = _read_header(self.path, staged)
            for name in _arrays(header):
                shutil.rmtree(self.path / Path(name).name, ignore_errors=True)
        shutil.rmtree(staged.parent, ignore_errors=True)

    def begin(self, header: Header, grid: Grid, crs: str | None = None, fields: Any = None) -> None:
        """``header`` has the ``axes``' names, the ``shape``, ``chunks`` and ``dtype``, and the ``tables``.

        Any ``tags`` in it become the group's attributes.
        """
        zarr, staged = _zarr(), self._work / "new"
        header = {"format": FORMAT, "version": VERSION, **header}
        self.require_room(header, math.prod(header["shape"]), sum(header["shape"]))
        frame = MapFrame.of(grid, header["axes"], crs)
        if fields is not None:
            frame = frame.with_layers(fields.name, fields.labels)
            header = _with_layers(header, frame, fields.targets)
        mapping, attributes = _arrays(header)[-1], global_attributes(header.get("tags"))
        self._clear()
        group = zarr.create_group(
            staged, zarr_format=3, attributes=attributes | {_ATTRIBUTE: json.dumps(header, allow_nan=False)}
        )
        for index, (name, axis) in enumerate(zip(_axes(header), frame.axes, strict=True)):
            coordinate = group.create_array(
                name,
                shape=axis.shape,
                chunks=(min(len(axis), 1 << 20),),
                dtype=str if axis.dtype.kind == "U" else axis.dtype,
                dimension_names=[name],
                attributes=frame.stored_attributes(index),
            )
            coordinate[:] = axis
        for name, layer in _dimensions(header).items():
            entries, described = dimension_coordinate(layer)
            # Not 0, which readers of Zarr would take for a blank.
            group.create_array(
                name, data=entries, fill_value=-1, dimension_names=[name], attributes=described
            )
        if crs is not None:
            group.create_array(mapping, shape=(), dtype="int32", attributes=grid_mapping(crs))
        for name, layout in layouts_of(header).items():
            group.create_array(
                name,
                shape=layout.shape,
                chunks=layout.chunks,
                dtype=header["dtype"],
                fill_value=np.nan,
                dimension_names=layout.dimensions,
                attributes={} if crs is None else {"grid_mapping": mapping, "coordinates": mapping},
                compressors=[
                    zarr.codecs.BloscCodec(cname="lz4", shuffle="shuffle"),
                    zarr.codecs.Crc32cCodec(),
                ],
            )
        with warnings.catch_warnings():
            # Zarr warns that the specification has no such summary, and xarray warns if there is none.
            warnings.filterwarnings("ignore", "Consolidated metadata")
            zarr.consolidate_metadata(staged, zarr_format=3)
        for file in filter(Path.is_file, staged.rglob("*")):
            _flush(file)
        for name in _arrays(header):
            if name != mapping or crs is not None:
                os.replace(staged / name, self.path / name)
        (self._work / "done").mkdir(exist_ok=True)
        os.replace(staged / _GROUP, self._work / _GROUP)
        self.header = _read_header(self.path, self._work / _GROUP)

    def require_room(self, header: Header, nodes: int, coordinates: int = 0) -> None:
        """Refuse to write what may not fit. Compression is not counted, as it cannot be known first."""
        needed = nodes * len(slots_of(header)) * np.dtype(header["dtype"]).itemsize + 8 * coordinates
        if needed > (free := shutil.disk_usage(self.path).free):
            raise OSError(
                f"{self.label}: {nodes:,} nodes need {format_bytes(needed)}, but its disk has "
                f"{format_bytes(free)} free; choose a coarser grid or another disk"
            )

    def writer(self) -> ChunkWriter:
        assert self.header is not None
        slots = slots_of(self.header)
        tables = {
            name: [slots[key] for key in plane_keys(table)] for name, table in self.header["tables"].items()
        }
        return ChunkWriter(self.path, tuple(self.header["chunks"]), tables)

    def done(self) -> dict[tuple[int, ...], dict[str, Any]]:
        """By index, the facts recorded for each chunk that is written."""
        assert self.header is not None
        found, slots = {}, slots_of(self.header).values()
        for index in _indices(self.header):
            record = self._work / "done" / ".".join(map(str, index))
            if record.exists() and all(_chunk_file(self.path, slot, index).exists() for slot in slots):
                with contextlib.suppress(ValueError):
                    found[index] = json.loads(record.read_bytes())
        return found

    def finish(self) -> None:
        assert self.header is not None
        if missing := len(list(_indices(self.header))) - len(self.done()):
            raise OSError(f"{self.label}: {missing:,} chunks that were written are not there to be seen")
        for name in layouts_of(self.header):
            for torn in list((self.path / name).rglob("*.partial")):  # Zarr's, from a writer that was killed
                torn.unlink(missing_ok=True)
        os.replace(self._work / _GROUP, self.path / _GROUP)
        self.finished = True


def open_store(path: FilePath) -> tuple[Header, dict[str, StoredPlane]]:
    """A finished store's header, and its planes by name. No chunk is read."""
    folder = Path(path).absolute()
    if not (folder / _GROUP).exists():
        if (folder / _WORK).is_dir():
            raise ValueError(f"{os.fspath(path)} is unfinished: run its build again, with `resume=True`")
        raise damaged(path, f"it is a folder with no {_GROUP}")
    header, zarr = _read_header(Path(path), folder / _GROUP), _zarr()
    try:
        arrays = {}
        for name, layout in layouts_of(header).items():
            arrays[name] = array = zarr.open_array(folder / Path(name).name, mode="r")
            if (array.shape, array.chunks, array.dtype) != (layout.shape, layout.chunks, header["dtype"]):
                raise ValueError(f"the array {name} does not fit its header")
            written = sum(name.isdecimal() for _, _, names in os.walk(folder / name / "c") for name in names)
            if missing := math.prod(array.cdata_shape) - written:
                raise ValueError(f"{missing:,} chunks of {name} are missing")
    except (ArithmeticError, AttributeError, LookupError, OSError, TypeError, ValueError) as error:
        raise damaged(path, error) from error
    return header, {name: StoredPlane(arrays[slot.array], slot) for name, slot in slots_of(header).items()}
