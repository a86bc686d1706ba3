"""Writing a file so that a failure leaves the earlier one whole."""

from __future__ import annotations

import contextlib
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a new path, with the same suffixes, whose file takes the place of ``path`` on success."""
    target = Path(os.path.realpath(path))  # write through a link, rather than over it
    if target.is_dir():
        raise IsADirectoryError(f"cannot write {path}: it is a folder")
    if target.exists() and not target.is_file():
        raise OSError(f"cannot write {path}: it is not a regular file")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: its folder does not exist")
    temporary = target.with_name(f".{secrets.token_hex(6)}.{Path(path).name[-100:]}")
    try:
        yield temporary
        with open(temporary, "rb+") as written:
            os.fsync(written.fileno())
        if target.exists():
            shutil.copymode(target, temporary)
        os.replace(temporary, target)
    except OSError as error:
        if error.errno and (error.filename is None or os.fspath(error.filename) == str(temporary)):
            raise OSError(error.errno, os.strerror(error.errno), os.fspath(path)) from error
        raise
    finally:
        temporary.unlink(missing_ok=True)


def check_output(path: str | None, *others: str | None) -> None:
    """Refuse, before any work, an output that cannot be written or that would replace one of `others`."""
    if path is None or path == "-":
        return
    if not Path(path).absolute().parent.is_dir():
        raise ValueError(f"{path}: the folder {Path(path).parent} does not exist")
    if Path(path).is_dir():
        raise ValueError(f"{path} is a folder; give a file name")
    for other in filter(None, others):
        if os.path.realpath(other) == os.path.realpath(path):
            raise ValueError(f"{path}: writing there would replace {other}; choose another name")
