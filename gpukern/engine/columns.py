"""The columns that a kernel is summed against."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpukern.backends.protocol import Array, Backend
from gpukern.engine.rows import ArrayRows, picked


@dataclass(frozen=True, eq=False)
class Columns:
    """``(values - centre) / scale`` for each sample, made a few samples at a time.

    With ``mass``, a first column holds each sample's positive weight over ``weight_scale`` (1 without
    weights), and the others are multiplied by it and lie within ±1 before that. The first column's sum
    then says how small a row's sums are, and so which terms can be ignored. With ``unweighted`` the
    others are not multiplied, and the weights are at most their magnitudes.
    """

    count: int
    values: Array | None = None
    centre: np.ndarray | None = None
    scale: np.ndarray | None = None
    mass: bool = False
    weights: Array | None = None
    weight_scale: float = 1.0
    #: The least of the first column.
    lightest: float = 1.0
    unweighted: bool = False

    @property
    def width(self) -> int:
        return self.mass + (0 if self.values is None else int(self.values.shape[1]))

    def part(self, index: slice) -> Columns:
        values, weights = (None if array is None else array[index] for array in (self.values, self.weights))
        return dataclasses.replace(self, count=len(range(self.count)[index]), values=values, weights=weights)

    def picked(self, backend: Backend, index: Array) -> Columns:
        values, weights = (
            None if a is None else picked(backend, a, index) for a in (self.values, self.weights)
        )
        return dataclasses.replace(self, count=len(index), values=values, weights=weights)

    def uploaded(self, backend: Backend) -> Columns:
        values, weights = (None if a is None else backend.upload(a) for a in (self.values, self.weights))
        return dataclasses.replace(self, values=values, weights=weights)

    def restore(self, column: int, scaled: Array) -> Array:
        """Undo the centring and scaling of one column of values, in place."""
        assert self.centre is not None and self.scale is not None
        scaled *= float(self.scale[column])
        scaled += float(self.centre[column])
        return scaled

    def take(self, backend: Backend, index: Any, dtype: np.dtype) -> Array:
        """The columns at a slice or at indices, (n, width)."""
        count = len(range(self.count)[index] if isinstance(index, slice) else index)
        out = backend.xp.empty((count, self.width), dtype)
        if self.values is not None:
            values = ArrayRows(self.values).take(backend, index)
            if self.centre is None or self.scale is None:
                out[:, int(self.mass) :] = values
            else:
                backend.pack(values, self.centre, 1 / self.scale, out[:, int(self.mass) :])
        if self.weights is not None:
            out[:, 0] = ArrayRows(self.weights).take(backend, index).astype(np.float64) / self.weight_scale
            for column in range(1, 0 if self.unweighted else self.width):
                out[:, column] *= out[:, 0]
        elif self.mass:
            out[:, 0] = 1
        return out
