"""The kernel matrix of a training set as solvers use it: by rows, by products, and through a cache."""

from __future__ import annotations

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from gpukern.engine.job import LEAST_MEMORY
from gpukern.functions import kernel_matrix
from gpukern.kernels.base import Kernel
from gpukern.operations.arguments import Call, Settings
from gpukern.operations.matrices import KernelRows
from gpukern.operations.operator import KernelOperator
from gpukern.sizes import format_bytes, free_host_memory, parse_bytes, pieces

#: Without ``memory=``. It holds a matrix of 14,000 samples, beyond which iterating beats factoring it.
_DEFAULT_BUDGET = 1 << 31
#: A cache's default size is the larger of these. Touching fresh pages costs more than computing a row of
#: 50 features: a cache of 1.2 GB made a fit of 20,000 such samples twice as slow.
_CACHE_BYTES, _CACHE_ROWS = 200 << 20, 1024


def divide_budget(settings: Settings) -> tuple[int, Settings]:
    """The bytes that a solver may hold, and settings for its operations, which get the last quarter."""
    Call((), **settings)  # checks them
    memory = settings.get("memory")
    if memory is None:
        budget = min(_DEFAULT_BUDGET, 1 << max(free_host_memory() // 2, LEAST_MEMORY).bit_length() - 1)
    else:
        budget = parse_bytes("memory", memory)
    tiles = max(budget // 4, LEAST_MEMORY)
    return budget - tiles, settings | {"memory": tiles, "progress": False}


def too_little_memory(needed: int, purpose: str) -> ValueError:
    """The refusal for a solver that needs more than `divide_budget` left it."""
    least = format_bytes(1.01 * (needed + max(needed / 3, LEAST_MEMORY)))
    return ValueError(f"memory must be at least {least} {purpose}")


class Gram(ABC):
    """A symmetric matrix that is never held unless `whole` is asked for."""

    dtype: np.dtype

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def among(self, index: np.ndarray) -> Gram:
        """The matrix of these samples alone."""

    @abstractmethod
    def fill(self, out: np.ndarray) -> None: ...

    def whole(self) -> np.ndarray:
        """A new float64 array."""
        out = np.empty((len(self), len(self)))
        self.fill(out)
        if not np.isfinite([out.min(), out.max()]).all():
            raise self.not_finite()
        return out

    @abstractmethod
    def group(self, index: np.ndarray) -> Any:
        """A few hundred samples, made ready for `between`."""

    @abstractmethod
    def between(self, rows: Any, columns: Any) -> np.ndarray:
        """The float64 matrix of two groups, from the calling thread alone. It may not be finite."""

    def group_bytes(self, count: int) -> int:
        """About what a group takes, with its own matrix."""
        return 8 * count * count

    def block(self, index: np.ndarray) -> np.ndarray:
        """``K[index][:, index]``, for a few hundred samples."""
        group = self.group(index)
        return self.between(group, group)

    def not_finite(self) -> ValueError:
        return ValueError(f"the kernel's values on X are not all finite in {self.dtype}: scale the features")

    @abstractmethod
    def rows(self, index: np.ndarray, out: np.ndarray) -> None: ...

    @abstractmethod
    def diagonal(self) -> np.ndarray: ...

    @abstractmethod
    def operator(self, rows: Any = slice(None), columns: Any = slice(None)) -> Any:
        """Some rows and columns, as something that multiplies vectors with ``@``."""


class KernelGram(Gram):
    """A part of a ``whole`` takes its blocks from that, and so from the backend that the whole is worth."""

    def __init__(
        self, kernel: Kernel, X: np.ndarray, settings: Settings, whole: Gram | None = None, index: Any = None
    ) -> None:
        self.kernel, self.settings, self.dtype = kernel, settings, np.dtype(settings["dtype"])
        self._all, self._whole, self._index = X, whole, np.arange(len(X)) if whole is None else index

    def __len__(self) -> int:
        return len(self._index)

    @cached_property
    def X(self) -> np.ndarray:
        return self._all if self._whole is None else self._all[self._index]

    @cached_property
    def _rows(self) -> KernelRows:
        return KernelRows(self.kernel, self.X, **self.settings)

    def group(self, index: np.ndarray) -> Any:
        return self._rows.packed(index) if self._whole is None else self._whole.group(self._index[index])

    def between(self, rows: Any, columns: Any) -> np.ndarray:
        return (self._rows if self._whole is None else self._whole).between(rows, columns)

    def group_bytes(self, count: int) -> int:
        return 8 * count * (count + self._all.shape[1])

    def among(self, index: np.ndarray) -> Gram:
        whole = self if self._whole is None else self._whole
        return KernelGram(self.kernel, self._all, self.settings, whole, self._index[index])

    def fill(self, out: np.ndarray) -> None:
        if out.dtype == self.dtype:
            kernel_matrix(self.kernel, self.X, out=out, **self.settings)
        else:
            self._rows(slice(None), out=out)

    def rows(self, index: np.ndarray, out: np.ndarray) -> None:
        self._rows(index, out=out)

    def diagonal(self) -> np.ndarray:
        return self._rows.diagonal()

    def operator(self, rows: Any = slice(None), columns: Any = slice(None)) -> Any:
        return KernelOperator(self.kernel, self.X[rows], self.X[columns], **self.settings)


class PrecomputedGram(Gram):
    """Rows and columns of the caller's own matrix, which is neither copied nor changed."""

    def __init__(self, matrix: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> None:
        self.matrix, self._rows, self._columns = matrix, rows, columns
        self.dtype = np.dtype(np.float64)

    def __len__(self) -> int:
        return len(self._rows)

    def among(self, index: np.ndarray) -> Gram:
        return self.operator(index, index)

    def group(self, index: np.ndarray) -> Any:
        return index

    def between(self, rows: Any, columns: Any) -> np.ndarray:
        return np.ascontiguousarray(self.matrix[self._rows[rows, None], self._columns[columns]], np.float64)

    def fill(self, out: np.ndarray) -> None:
        self.rows(np.arange(len(self)), out)

    def rows(self, index: np.ndarray, out: np.ndarray) -> None:
        for row, target in zip(self._rows[index], out, strict=True):
            target[:] = self.matrix[row, self._columns]

    def diagonal(self) -> np.ndarray:
        return self.matrix[self._rows, self._columns].astype(self.dtype)

    def operator(self, rows: Any = slice(None), columns: Any = slice(None)) -> PrecomputedGram:
        return PrecomputedGram(self.matrix, self._rows[rows], self._columns[columns])

    def __matmul__(self, vectors: np.ndarray) -> np.ndarray:
        return np.array([self.matrix[row, self._columns] @ vectors for row in self._rows])


class RowCache:
    """The rows of a `Gram` that were computed last, in a ring, so that a batch is written in place."""

    def __init__(self, gram: Gram, room: np.ndarray) -> None:
        """``room`` is a flat array of the matrix's type, which the cache takes over."""
        count = len(gram)
        self.gram, self.capacity = gram, min(len(room) // count, count)
        self._table = room[: self.capacity * count].reshape(self.capacity, count)
        self._slot_of, self._row_in, self._head = np.full(count, -1), np.full(self.capacity, -1), 0

    @staticmethod
    def room(gram: Gram, budget: int, wanted: int | None = None) -> np.ndarray:
        """Space for ``wanted`` bytes of rows, within ``budget``, and at least the two that a step needs."""
        row_bytes = len(gram) * gram.dtype.itemsize
        wanted = max(_CACHE_BYTES, _CACHE_ROWS * row_bytes) if wanted is None else wanted
        return np.empty(min(max(min(wanted, budget) // row_bytes, 2), len(gram)) * len(gram), gram.dtype)

    def _slots(self, index: np.ndarray) -> np.ndarray:
        """Where the rows are, once the missing ones are computed. There are at most ``capacity``."""
        slots = self._slot_of[index]
        missing = index[slots < 0]
        if not len(missing):
            return slots
        ring = np.roll(np.arange(self.capacity), -self._head)
        (spare,) = np.nonzero(~np.isin(ring, slots, kind="table"))
        spare = spare[: len(missing)]
        evicted = self._row_in[ring[spare]]
        self._slot_of[evicted[evicted >= 0]] = -1
        self._row_in[ring[spare]], self._slot_of[missing] = missing, ring[spare]
        # Wanted rows that lie between the new ones are computed again: that is cheaper than more batches.
        start, stop = self._head + int(spare[0]), self._head + int(spare[-1]) + 1
        wrapped = slice(max(start - self.capacity, 0), max(stop - self.capacity, 0))
        for part in (slice(start, stop), wrapped):
            if len(self._row_in[part]):
                self.gram.rows(self._row_in[part], self._table[part])
        self._head = stop % self.capacity
        return self._slot_of[index]

    def block(self, index: np.ndarray) -> np.ndarray:
        """``K[index][:, index]``. Unless every row fits, it computes none: half would never be used."""
        if self.capacity < len(self.gram) and (self._slot_of[index] < 0).any():
            return self.gram.block(index)
        block = np.empty((len(index), len(index)), self._table.dtype)
        for slot, row in zip(self._slots(index).tolist(), block, strict=True):
            self._table[slot].take(index, out=row, mode="clip")
        return block

    def combine(self, index: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """``weights @ K[index]``, for weights of shape (C, len(index)). It computes no row without one."""
        total, used = np.zeros((len(weights), len(self.gram))), weights.any(axis=0)
        index, weights = index[used], weights[:, used]
        for part in pieces(len(index), self.capacity):
            i, j = np.nonzero(weights[:, part])
            entries = weights[:, part][i, j].astype(self._table.dtype), (i, self._slots(index[part])[j])
            # A sparse product reads just the rows that have a weight, and copies none.
            total += csr_array(entries, shape=(len(weights), self.capacity)) @ self._table
        return total
