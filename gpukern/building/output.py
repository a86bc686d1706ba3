"""Where a build's result goes: a model file, a raster, a store, or nowhere."""

from __future__ import annotations

import contextlib
import errno
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from gpukern.io.atomic import check_output, tidied
from gpukern.io.store import StoreBuild
from gpukern.io.write.rasters import check_raster, is_raster


class Output:
    """One that could not be written is refused now. A store that exists is only ever resumed."""

    def __init__(self, path: str | None, inputs: Sequence[str], resume: bool, dry_run: bool) -> None:
        suffix = "" if path is None else Path(path).suffix.lower()
        self.path = path
        self.is_store = suffix == ".zarr"
        self.is_raster = path is not None and is_raster(path)
        #: It is None in a dry run.
        self.store: StoreBuild | None = None
        if path is not None and self.is_store:
            if not Path(path).absolute().parent.is_dir():
                raise ValueError(f"{path}: the folder {Path(path).parent} does not exist")
            self.store = None if dry_run else _opened(path, resume)
            return
        self.check_inputs(None)
        if path is not None and not self.is_raster and suffix != ".npz":
            raise ValueError(
                f"{path}: a model is saved as .npz, or in chunks as .zarr, and its map as a raster such "
                "as .tif or .nc; gpukern export then writes other formats"
            )
        if resume:
            raise ValueError("`resume` goes on with a store: give one, as in `output='grid.zarr'`")
        check_output(path, *inputs)

    def check_inputs(self, count: int | None) -> None:
        if self.path is not None and self.is_raster:
            check_raster(self.path, count)

    @contextlib.contextmanager
    def scratch(self) -> Iterator[Path]:
        """A folder beside the output, which workers can see, and which unlike many a /tmp is not in
        memory."""
        if self.store is None:
            beside = None if self.path is None else Path(self.path).absolute().parent
            folder = tempfile.TemporaryDirectory(
                prefix=".gpukern-samples-", dir=beside, ignore_cleanup_errors=True
            )
            with tidied(folder.cleanup):
                yield Path(folder.name)
            return
        try:
            with self.store.scratch() as own:
                yield own
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise
            raise OSError(
                error.errno, f"{error.strerror}; make room, and go on with `resume=True`", self.path
            ) from None


def _opened(path: str, resume: bool) -> StoreBuild:
    store = StoreBuild(path)
    if store.header is not None and not resume:
        state, remedy = (
            ("a finished", "") if store.finished else ("an unfinished", "go on with `resume=True`, ")
        )
        raise ValueError(f"{path} is {state} store: {remedy}delete it, or choose another name")
    return store
