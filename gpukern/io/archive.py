"""The container of a saved model: one ``.npz`` with a JSON header, named arrays and no pickle."""

from __future__ import annotations

import json
import math
import os
import tokenize
import zipfile
import zlib
from collections.abc import Mapping
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from gpukern.io.atomic import atomic_path
from gpukern.sizes import format_bytes, free_host_memory

FORMAT, VERSION = "gpukern", 3
_HEADER = "header"
#: What zipfile and NumPy raise on broken bytes. A broken flag reads as encryption, a RuntimeError.
_BROKEN = (
    zipfile.BadZipFile,
    zlib.error,
    tokenize.TokenError,
    EOFError,
    OSError,
    RuntimeError,
    SyntaxError,
    TypeError,
    ValueError,
)

FilePath = str | os.PathLike[str]


def damaged(path: FilePath, cause: object) -> ValueError:
    return ValueError(f"{os.fspath(path)} is damaged, or is not a gpukern model: {cause}")


def write_archive(path: FilePath, header: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> None:
    """Write to exactly ``path``, atomically. Arrays are streamed, not copied."""
    text = json.dumps({"format": FORMAT, "version": VERSION, **header}, allow_nan=False)
    with atomic_path(path) as temporary, zipfile.ZipFile(temporary, "w") as archive:
        for name, array in {_HEADER: np.array(text), **arrays}.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as stream:
                npy.write_array(stream, array, version=(1, 0), allow_pickle=False)


def read_archive(path: FilePath) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The header and the arrays, each checked against its checksum."""
    with open(path, "rb") as file:
        try:
            archive = zipfile.ZipFile(file)
            members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
            if _HEADER not in members:
                raise ValueError("it has no header")
            header = json.loads(str(_read_member(archive, members.pop(_HEADER))))
            if not isinstance(header, dict) or header.get("format") != FORMAT:
                raise ValueError("its header is another program's")
            if header.get("version") in range(1, VERSION + 1):
                return header, {name: _read_member(archive, member) for name, member in members.items()}
        except _BROKEN as error:
            raise damaged(path, error) from error
    raise ValueError(
        f"{os.fspath(path)} has format version {header.get('version')!r}, and this gpukern reads "
        f"versions up to {VERSION}: upgrade gpukern"
    )


def _read_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> np.ndarray:
    with archive.open(member) as stream:
        # An array that stops short of its member's end would escape the checksum.
        if _stated_bytes(stream) != member.file_size:
            raise ValueError(f"the shape of {member.filename} does not match its size")
        if member.file_size > (free := free_host_memory()):
            raise MemoryError(
                f"{member.filename} in {archive.filename} needs {format_bytes(member.file_size)}, "
                f"but {format_bytes(free)} is free"
            )
        stream.seek(0)
        array = npy.read_array(stream, allow_pickle=False)
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def _stated_bytes(stream: IO[bytes]) -> int:
    npy.read_magic(stream)
    shape, _, dtype = npy.read_array_header_1_0(stream)
    if dtype.hasobject:
        raise ValueError("it holds pickled objects, which are never loaded")
    return stream.tell() + math.prod(shape) * dtype.itemsize
