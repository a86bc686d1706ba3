"""GeoTIFF's keys as a CRS, by GDAL's reading of them. LAS files before version 1.4 name theirs so."""

from __future__ import annotations

import itertools
import struct
import warnings
from collections.abc import Mapping

import numpy as np

from gpukern.extras import require
from gpukern.geometry.crs import file_crs

#: The TIFF tags that hold the keys, their numbers and their texts.
KEYS, _NUMBERS, _TEXTS = 34735, 34736, 34737
#: TIFF's code for each tag's type, and that type's bytes. The others are 16-bit integers.
_TYPES = {_NUMBERS: (12, 8), _TEXTS: (2, 1)}
#: The least that makes an image: its width, height and bits, and the place and the bytes of its one pixel.
_ONE_PIXEL = {256: 1, 257: 1, 258: 8, 273: 8, 279: 1}
_MODEL_TYPE, _PROJECTED_CRS = 1024, 3072
_PROJECTED, _GEOGRAPHIC = 1, 2


def crs_of_keys(label: str, records: Mapping[int, bytes]) -> str | None:
    """`records` holds the tags' bytes. GDAL reads them only from an image, so they are put in one."""
    rasterio = require("rasterio", f"Reading the coordinate system of {label}")
    tags = {tag: struct.pack("<H", value) for tag, value in _ONE_PIXEL.items()}
    tags[KEYS] = _directory(records[KEYS])
    if records.get(_NUMBERS):
        tags[_NUMBERS] = records[_NUMBERS]
    if records.get(_TEXTS):  # LAS ends each text as TIFF ends them all
        tags[_TEXTS] = records[_TEXTS].replace(b"\0", b"|") + b"\0"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
        with rasterio.MemoryFile(_tiff(tags)) as memory, memory.open() as image:
            return file_crs(image.crs, label)


def _directory(record: bytes) -> bytes:
    """Without the empty keys that many programs pad it with, and with the model type that many leave out."""
    keys = {key[0]: key for key in np.frombuffer(record, "<u2").reshape(-1, 4)[1:].tolist() if key[0]}
    keys.setdefault(_MODEL_TYPE, [_MODEL_TYPE, 0, 1, _PROJECTED if _PROJECTED_CRS in keys else _GEOGRAPHIC])
    return np.array([1, 1, 0, len(keys), *itertools.chain(*sorted(keys.values()))], "<u2").tobytes()


def _tiff(tags: Mapping[int, bytes]) -> bytes:
    """A header, an entry for each tag, and then the values that are too long for their entries."""
    entries, values, start = b"", b"", 8 + 2 + 12 * len(tags) + 4
    for tag, value in sorted(tags.items()):
        kind, size = _TYPES.get(tag, (3, 2))
        held = value if len(value) <= 4 else struct.pack("<I", start + len(values))
        entries += struct.pack("<HHI4s", tag, kind, len(value) // size, held)
        values += value
    return struct.pack("<2sHIH", b"II", 42, 8, len(tags)) + entries + bytes(4) + values
