"""A grid model's table that stays in a Zarr store, and is read a chunk at a time."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpukern.extras import require
from gpukern.io.archive import damaged
from gpukern.io.planes import StoredPlane
from gpukern.operations.arguments import Call


class StoredTable:
    """Shaped like the grid and then ``trailing``, whose entries are the ``planes``, in order.

    Integers and slices read only the chunks that they touch. NumPy reads all of it, if it fits.
    """

    def __init__(self, path: str, planes: Sequence[StoredPlane], trailing: Sequence[int]) -> None:
        self.path, self._planes = path, list(planes)
        self._numbers = np.arange(len(planes)).reshape(trailing)
        self.shape: tuple[int, ...] = (*planes[0].shape, *trailing)
        self.dtype, self.ndim, self.size = planes[0].array.dtype, len(self.shape), math.prod(self.shape)
        self._dim = len(planes[0].shape)
        #: The sides, in nodes, of the windows that are read with no waste.
        self.chunk_sides = planes[0].chunks

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"<{self.dtype} table of shape {self.shape}, in {self.path}>"

    def _read(self, read: Callable[[Any], np.ndarray], index: tuple[Any, ...]) -> np.ndarray:
        try:
            return read(index)
        except (RuntimeError, ValueError) as error:
            raise damaged(self.path, error) from error

    def __getitem__(self, index: Any) -> Any:
        index = index if isinstance(index, tuple) else (index,)
        if [part is ... for part in index].count(True) == 1:
            at = [part is ... for part in index].index(True)
            whole = (*index[:at], *[slice(None)] * (self.ndim - len(index) + 1), *index[at + 1 :])
        else:
            whole = (*index, *[slice(None)] * (self.ndim - len(index)))
        if len(whole) != self.ndim or not all(map(_is_plain, whole)):
            return np.asarray(self)[index]
        nodes, numbers = whole[: self._dim], self._numbers[whole[self._dim :]]
        shape = np.broadcast_to(0, self.shape[: self._dim])[nodes].shape
        advice = "index a part of it, or open the store with xarray"
        Call((), dtype=self.dtype).require_room((*shape, numbers.size), advice)
        if numbers.size == 1:
            return self._read(self._planes[numbers.item()].part, nodes).reshape(shape + numbers.shape)[()]
        out = np.empty((*shape, numbers.size), self.dtype)
        for k, number in enumerate(numbers.flat):
            out[..., k] = self._read(self._planes[number].part, nodes)
        return out.reshape(shape + numbers.shape)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[...], dtype)

    def to_xarray(self) -> Any:
        """A dataset of these planes, which reads them only when asked."""
        dataset = require("xarray", "to_xarray").open_zarr(self.path)
        dataset.attrs.clear()
        return dataset[list(dict.fromkeys(plane.slot.array for plane in self._planes))]

    @property
    def by_node(self) -> _ByNode:
        return _ByNode(
            lambda column, nodes: self._read(self._planes[column].at, nodes), self.shape[: self._dim]
        )


@dataclass
class _ByNode:
    """A table as a lookup reads it: by flat node numbers, and one column."""

    read: Callable[[int, tuple[np.ndarray, ...]], np.ndarray]
    shape: tuple[int, ...]

    def __getitem__(self, index: tuple[np.ndarray, int]) -> np.ndarray:
        return self.read(index[1], np.unravel_index(index[0], self.shape))


def _is_plain(part: Any) -> bool:
    if isinstance(part, slice):
        return part.step is None or part.step > 0
    return isinstance(part, int | np.integer) and not isinstance(part, bool)
