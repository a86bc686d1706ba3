"""Where finished sums go."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from gpukern.backends.protocol import Array, Partial, no_shift
from gpukern.engine.job import Job
from gpukern.engine.rows import beside, module_of, picked
from gpukern.sizes import pieces

#: Turns sums (S, *rows) into K arrays shaped like the rows. It may overwrite the sums.
Finish = Callable[[Any, Partial], list[Array]]


class Sink(Protocol):
    def __call__(self, index: Any, partial: Partial, mask: Array | None = None) -> None:
        """Take the sums of some rows, in place of any given for them before.

        ``index`` is a tuple of slices of a grid, or else a slice or indices of the flattened rows.
        A row that is given twice has the same sums each time. ``mask`` picks which of them to take.
        Indices and mask may be on either side of the bus, and the sums may be a list of arrays.
        """


class Result:
    """A `Sink` that finishes sums into ``array``, (*rows, K), on the host or on the device.

    Rows that the mask ``wanted`` leaves out are NaN, whether or not they are given.
    """

    def __init__(self, job: Job, array: Array, finish: Finish, wanted: Array | None = None) -> None:
        self.backend, self.array, self.finish, self.wanted = job.backend, array, finish, wanted
        if wanted is not None:
            job.map(lambda part: array[part].fill(np.nan), pieces(len(array), -(-len(array) // job.threads)))

    def __call__(self, index: Any, partial: Partial, mask: Array | None = None) -> None:
        backend = self.backend
        target = self.array if isinstance(index, tuple) else self.array.reshape(-1, self.array.shape[-1])
        if self.wanted is not None:
            wanted = picked(
                backend, self.wanted if isinstance(index, tuple) else self.wanted.reshape(-1), index
            )
            if not (isinstance(wanted, np.ndarray) and wanted.all()):  # a device would have to be waited for
                mask = wanted if mask is None else beside(backend, mask, wanted) & wanted
        finished = self.finish(backend.xp, partial)
        if isinstance(target, np.ndarray) and not backend.on_host:
            block = backend.xp.stack(finished, axis=-1).astype(target.dtype, copy=False)
            if mask is None and isinstance(index, slice | tuple):
                backend.download(block, target[index])
                return
            finished = list(np.moveaxis(backend.to_host(block), -1, 0))
        index, mask = beside(backend, index, target), beside(backend, mask, target)
        where = module_of(backend, target).where
        for k, column in enumerate(finished):
            plane = target[..., k]
            if mask is None:
                plane[index] = column
            elif isinstance(target, np.ndarray) and not isinstance(index, np.ndarray):
                np.copyto(plane[index], column, where=mask)
            else:
                plane[index] = where(mask, column, plane[index])


class Collector(Result):
    """A `Sink` that keeps the sums themselves, in float64. Rows that it is not given are empty."""

    def __init__(self, job: Job, shape: tuple[int, ...], sums: int, *, on_host: bool = False) -> None:
        xp = np if on_host else job.backend.xp
        self._planes = xp.zeros((sums + 1, *shape), np.float64)
        self._planes[-1] = no_shift(np.dtype(np.float32))
        super().__init__(job, xp.moveaxis(self._planes, 0, -1), self._flattened)

    @staticmethod
    def _flattened(xp: Any, partial: Partial) -> list[Array]:
        return [*partial.sums, xp.zeros_like(partial.sums[0]) if partial.shift is None else partial.shift]

    def partial(self) -> Partial:
        return Partial(self._planes[:-1], self._planes[-1])
