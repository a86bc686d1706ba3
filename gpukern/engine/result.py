"""Where finished sums go."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from gpukern.backends.protocol import Array, Backend, Partial

#: Turns sums (S, *rows) into K arrays shaped like the rows. It may overwrite the sums.
Finish = Callable[[Any, Partial], list[Array]]


class Sink(Protocol):
    def __call__(self, index: Any, partial: Partial, mask: np.ndarray | None = None) -> None:
        """Take the sums of some rows, in place of any given for them before.

        ``index`` is a tuple of slices of a grid, or else a slice or host indices of the flattened rows.
        ``mask``, on the host, picks which of them to take.
        """


class Result:
    """A `Sink` that finishes sums into ``array``, (*rows, K), on the host or on the device.

    Rows that the host mask ``wanted`` leaves out are NaN, whether or not they are given.
    """

    def __init__(
        self, backend: Backend, array: Array, finish: Finish, wanted: np.ndarray | None = None
    ) -> None:
        self.backend, self.array, self.finish, self.wanted = backend, array, finish, wanted
        if wanted is not None:
            array[...] = np.nan

    def __call__(self, index: Any, partial: Partial, mask: np.ndarray | None = None) -> None:
        backend = self.backend
        target = self.array if isinstance(index, tuple) else self.array.reshape(-1, self.array.shape[-1])
        if self.wanted is not None:
            wanted = (self.wanted if isinstance(index, tuple) else self.wanted.reshape(-1))[index]
            mask = mask if wanted.all() else wanted if mask is None else mask & wanted
        finished = self.finish(backend.xp, partial)
        if isinstance(target, np.ndarray) and not backend.on_host:
            block = backend.xp.stack(finished, axis=-1).astype(target.dtype, copy=False)
            if mask is None and not isinstance(index, np.ndarray):
                backend.download(block, target[index])
                return
            finished = list(np.moveaxis(backend.to_host(block), -1, 0))
        elif not backend.on_host:
            index = backend.upload(index) if isinstance(index, np.ndarray) else index
            mask = None if mask is None else backend.upload(mask)
        where = np.where if isinstance(target, np.ndarray) else backend.xp.where
        for k, column in enumerate(finished):
            plane = target[..., k]
            plane[index] = column if mask is None else where(mask, column, plane[index])
