"""Point clouds: LAS and LAZ files."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from gpukern.extras import require
from gpukern.geometry.crs import file_crs
from gpukern.io.read import table
from gpukern.io.read.geokeys import KEYS, crs_of_keys
from gpukern.io.read.options import ReadOptions
from gpukern.io.read.table import NOISE, Records
from gpukern.io.read.typed import TypedTable

_NOISE_CLASSES = (7, 18)  # low points, and high noise
_WKT = 2112  # the number of the record


def _crs(label: str, header: Any) -> str | None:
    """From the WKT, or else from GeoTIFF's keys, of which laspy reads only the code and not its unit."""
    records = {
        record.record_id: record.record_data_bytes()
        for record in (*header.vlrs, *(header.evlrs or ()))
        if record.user_id == "LASF_Projection"
    }
    # A CRS that cannot be made out is as good as none.
    with contextlib.suppress(ValueError):
        if crs := file_crs(records.get(_WKT, b"").rstrip(b"\0").decode(errors="replace"), label):
            return crs
    with contextlib.suppress(ValueError, OSError):
        return crs_of_keys(label, records) if KEYS in records else None
    return None


class LasTable(TypedTable):
    """x, y and z, and then each field of the point format. Points marked as withheld count as deleted.

    Noise is left out and counted, unless the classes are chosen.
    """

    position, usual_target = (0, 1), 2

    def __init__(self, label: str, stream: BinaryIO, options: ReadOptions) -> None:
        laspy, self.label = require("laspy", "Reading a LAS or LAZ file"), label
        with self._reading():
            self._file = laspy.open(stream, closefd=False)
            header = self._file.header
            empty = laspy.ScaleAwarePointRecord.empty(header=header)
        if header.are_points_compressed:
            require("lazrs", "Reading a LAZ file")
        require("pyproj", "Reading a LAS or LAZ file")
        self.crs, self._noise = _crs(label, header), 0
        scalars = [field.name for field in header.point_format.dimensions if field.num_elements == 1]
        schema = [
            pa.field(n, pa.from_numpy_dtype(np.asarray(empty[n]).dtype)) for n in (*"xyz", *scalars[3:])
        ]
        super().__init__(label, schema, options)

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except MemoryError:
            raise
        except Exception as error:  # laspy, its decompressor and NumPy each have their own for a damaged file
            raise ValueError(f"{self.label}: the file is damaged, cut short or not LAS ({error})") from error

    def _chunks(self) -> Iterator[Any]:
        header = self._file.header
        step = max(1, table.BATCH_BYTES // header.point_format.size)
        for start in range(0, header.point_count, step):
            with self._reading():
                points = self._file.read_points(step)
                if len(points) < min(step, header.point_count - start):
                    raise EOFError(f"it has {start + len(points):,} of its {header.point_count:,} points")
            yield points

    def _parse(self, columns: Sequence[int], keep: bool) -> Iterator[tuple[Records, Sequence[int]]]:
        for rows, numbers in super()._parse(columns, keep):
            rows.left_out += Counter({NOISE: self._noise})
            yield rows, numbers

    def _read(self, columns: Sequence[int]) -> Iterator[tuple[Sequence[pa.Array], Sequence[int]]]:
        wanted, first, seen = self.options.classes, 1, np.zeros(256, bool)
        for points in self._chunks():
            classes, kept = np.asarray(points.classification), np.asarray(points.withheld) == 0
            seen[classes] = True
            if wanted:
                kept &= np.isin(classes, wanted)
            else:
                noise = kept & np.isin(classes, _NOISE_CLASSES)
                kept, self._noise = kept & ~noise, int(noise.sum())
            numbers: Any = first + np.flatnonzero(kept)
            yield [pa.array(np.asarray(points[self.names[c]])[kept]) for c in columns], numbers
            first += len(points)
        if wanted and seen.any() and not seen[list(wanted)].any():
            asked, held = (", ".join(map(str, codes)) for codes in (wanted, np.flatnonzero(seen)))
            raise ValueError(f"{self.label}: no point is of class {asked}; its classes are {held}")
