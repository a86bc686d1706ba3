"""Writing a file so that a failure leaves the earlier one whole."""

from __future__ import annotations

import contextlib
import os
import secrets
import shutil
import signal
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from gpukern.io.containers import check_replaceable

_PROBE = 1 << 20
#: What `kill`, a batch system and a closed terminal send. By default they end a process with no clean-up.
_ENDINGS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
#: What is to be tidied away now, each with the process that it belongs to: a forked child must leave it.
_untidy: list[tuple[int, Callable[[], object]]] = []


def _tidy_and_end(number: int, _: object) -> None:
    # An exception would unwind more neatly, but a library that is calling back into Python can swallow it.
    for owner, tidy in _untidy[::-1]:
        if owner == os.getpid():
            with contextlib.suppress(Exception):
                tidy()
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    os._exit(128 + number)  # a container's first process is not ended by its own signal


@contextlib.contextmanager
def tidied(tidy: Callable[[], object]) -> Iterator[None]:
    """Call `tidy` on leaving, or if a signal ends the process first. A program's own handlers stay."""
    entry, main = (os.getpid(), tidy), threading.current_thread() is threading.main_thread()
    taken = [number for number in _ENDINGS if main and signal.getsignal(number) == signal.SIG_DFL]
    _untidy.append(entry)
    for number in taken:
        signal.signal(number, _tidy_and_end)
    try:
        yield
    finally:
        try:
            tidy()
        finally:
            _untidy.remove(entry)
            for number in taken:
                signal.signal(number, signal.SIG_DFL)


@contextlib.contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a new path, with the same suffixes, whose file takes the place of ``path`` on success.

    The writer must raise when a write fails. Python's own files do, but GDAL, Pillow and NumPy can miss it.
    """
    target = Path(os.path.realpath(path))  # write through a link, rather than over it
    if target.is_dir():
        raise IsADirectoryError(f"cannot write {path}: it is a folder")
    if target.exists() and not target.is_file():
        raise OSError(f"cannot write {path}: it is not a regular file")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: its folder does not exist")
    check_replaceable(path)
    temporary = target.with_name(f".{secrets.token_hex(6)}.{Path(path).name[-100:]}")
    try:
        with tidied(lambda: temporary.unlink(missing_ok=True)):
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


def failed_write(path: Path, size: int, error: Exception) -> OSError:
    """Why a library could not write about `size` bytes to a temporary `path`.

    It says only "HDF error" or "disk I/O error". Writing as much by hand gives the system's own cause.
    """
    with open(path, "ab", buffering=0) as file:
        end = file.tell() + size + _PROBE
        try:
            while file.tell() < end:
                file.write(os.urandom(_PROBE))
        except OSError as cause:
            return cause
        finally:
            file.truncate(0)  # the library may still have it open, and then deleting it would free nothing
    return OSError(f"the file could not be written: {error}")


def save_array(path: str | os.PathLike[str], array: np.ndarray) -> None:
    with atomic_path(path) as temporary, open(temporary, "wb") as file:
        # Given a real file, NumPy writes through a buffer of C's, and does not notice if its last part fails.
        np.save(SimpleNamespace(write=file.write), array)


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
    check_replaceable(path)
