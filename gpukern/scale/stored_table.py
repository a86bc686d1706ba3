"""A grid model's table that stays in a Zarr store, and is read a chunk at a time."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gpukern.geometry.grid import Grid
from gpukern.io.archive import damaged
from gpukern.io.extras import require
from gpukern.operations.arguments import Call, on_host
from gpukern.operations.lookup import check_lookup, look_up, report_outside
from gpukern.sizes import pieces

#: Nodes fetched together. Each time, the chunks that they are in are read again.
_NODES_AT_ONCE = 1 << 22


class StoredTable:
    """Shaped like the grid and then ``trailing``, whose entries are the ``planes``, in order.

    Integers and slices read only the chunks that they touch. NumPy reads all of it, if it fits.
    """

    def __init__(self, path: str, planes: Sequence[Any], trailing: Sequence[int]) -> None:
        self.path, self._planes = path, list(planes)
        self._numbers = np.arange(len(planes)).reshape(trailing)
        self.shape: tuple[int, ...] = (*planes[0].shape, *trailing)
        self.dtype, self.ndim, self.size = planes[0].dtype, len(self.shape), math.prod(self.shape)
        self._dim = planes[0].ndim

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"<{self.dtype} table of shape {self.shape}, in {self.path}>"

    def _read(self, plane: Any, index: tuple[Any, ...]) -> np.ndarray:
        try:
            return np.asarray(plane[index])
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
            return self._read(self._planes[numbers.item()], nodes).reshape(shape + numbers.shape)[()]
        out = np.empty((*shape, numbers.size), self.dtype)
        for k, number in enumerate(numbers.flat):
            out[..., k] = self._read(self._planes[number], nodes)
        return out.reshape(shape + numbers.shape)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[...], dtype)

    def to_xarray(self) -> Any:
        """A dataset of these planes, which reads them only when asked."""
        dataset = require("xarray", "to_xarray").open_zarr(self.path)
        return dataset[[Path(plane.store.root).name for plane in self._planes]].drop_attrs()

    def look_up(self, grid: Grid, points: Any, lookup: str, outside: str) -> np.ndarray:
        """As `operations.look_up`, but the result is always on the host."""
        check_lookup(lookup, outside)
        points = on_host("X", points)
        if points.shape[1:] != (grid.ndim,):
            raise ValueError(f"X must have shape (points, {grid.ndim}), not {points.shape}")
        places, off = np.empty(points.shape[::-1]), np.zeros(len(points), bool)
        for axis, description in enumerate(grid._describe()):
            # Looking up each node's number along one axis gives the rules for ties and edges of the whole.
            line = (
                Grid._rebuild([description]),
                np.arange(grid.shape[axis], dtype=np.float64),
                points[:, [axis]],
            )
            places[axis] = look_up(*line, lookup, "edge", backend="numpy")
            off |= outside != "edge" and np.isnan(look_up(*line, "nearest", "nan", backend="numpy"))
        report_outside(int(np.count_nonzero(off)), len(points), grid, outside)
        out = np.empty((len(points), len(self._planes)), self.dtype)
        corners = 2**grid.ndim if lookup == "linear" else 1
        order = np.argsort(places[0], kind="stable")  # so that each pass meets few chunks
        for part in pieces(len(points), max(_NODES_AT_ONCE // corners, 1)):
            out[order[part]] = self._between(places[:, order[part]], corners)
        if outside == "nan":
            out[off] = np.nan
        return out.reshape(len(points), *self._numbers.shape)

    def _between(self, places: np.ndarray, corners: int) -> np.ndarray:
        """The mean of the nodes round each place. At a whole number, no other node has a say."""
        upper = (np.arange(corners) >> np.arange(len(places))[:, None] & 1).astype(bool)[:, :, None]
        below = np.floor(places)[:, None]
        nodes = np.where(upper, np.ceil(places)[:, None], below).astype(np.intp)
        shares = places[:, None] - below
        weights = np.where(upper, shares, 1 - shares).prod(axis=0)
        return np.transpose(
            [(self._read(plane.vindex, tuple(nodes)) * weights).sum(axis=0) for plane in self._planes]
        )


def _is_plain(part: Any) -> bool:
    if isinstance(part, slice):
        return part.step is None or part.step > 0
    return isinstance(part, int | np.integer) and not isinstance(part, bool)
