"""`kernel_matrix` on a cluster."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gpukern.backends import is_device_array
from gpukern.engine.job import Progress
from gpukern.geometry.grid import Grid
from gpukern.kernels.base import Kernel
from gpukern.operations.arguments import Call, match_axes
from gpukern.operations.matrices import MATRIX_ADVICE, checked_out, whole_matrix
from gpukern.scale.batches import task_memory
from gpukern.scale.cluster.blocks import TASKS_PER_SLOT
from gpukern.scale.cluster.parts import Parts, joined
from gpukern.scale.cluster.sums import in_plain_numbers, task_settings
from gpukern.scale.cluster.tasks import require_client, results, slots, submit

#: A float64 block of this side is 134 MB, Dask's own choice of a chunk.
_MOST_SIDE = 4096


def _local(kernel: Kernel, settings: dict[str, Any], x: Any, y: Any = None) -> np.ndarray:
    return whole_matrix(kernel, x, y, None, Call((), **settings))


def _block(
    operation: Callable[..., np.ndarray], symmetric: bool, x: Any, y: Any, i: Any, j: Any
) -> np.ndarray:
    """Block (i, j). Each block of a symmetric matrix is computed as its mirror image is, to the same bits."""
    if symmetric and i[0] >= j[0]:
        return operation(x) if i[0] == j[0] else operation(y, x).T
    return operation(x, y)


class ClusterMatrix:
    """The points of a kernel matrix, checked and on the workers."""

    def __init__(self, client: Any, call: Call, kernel: Kernel, X: Any, Y: Any) -> None:
        if Y is None or Y is X:
            kernel, _, X = in_plain_numbers(call, kernel, None, X)
            Y = X
        else:
            kernel, X, Y = in_plain_numbers(call, kernel, X, Y)
        self.client, self.call, self.kernel = require_client(client), call, kernel
        self.rows = self._points("X", X)
        self.columns = self.rows if Y is X else self._points("Y", Y)
        match_axes("Y", self.columns.width, "X", self.rows.width)
        kernel.bandwidths(self.rows.width)
        self.shape = len(self.rows), len(self.columns)
        self.lazy = self.rows.lazy or self.columns.lazy

    def _points(self, name: str, value: Any) -> Parts:
        if isinstance(value, Grid):
            raise TypeError(f"{name} must be an array here, not a Grid: pass its points()")
        return Parts(self.client, self.call, name, value, "(points, axes)")

    def _tasks(
        self,
    ) -> tuple[Callable[..., np.ndarray], list[list[tuple[slice, Any]]]]:
        """The function of a block, and each axis as spans with the futures of their points."""
        client, call = self.client, self.call
        even = math.ceil(max(self.shape) / math.sqrt(TASKS_PER_SLOT * slots(client)))
        side = max(min(_MOST_SIDE, math.isqrt(task_memory(call.memory) // 32), even), 1)

        @functools.cache
        def axis(parts: Parts) -> list[tuple[slice, Any]]:
            return [(span, submit(client, joined, parts.cuts(span))) for span in parts.spans(side)]

        symmetric = self.rows is self.columns and not self.kernel.traits(self.rows.width).holds_code
        operation = functools.partial(_local, self.kernel, task_settings(call))
        return functools.partial(_block, operation, symmetric), [axis(self.rows), axis(self.columns)]

    def fill(self, out: np.ndarray) -> None:
        block, (rows, columns) = self._tasks()

        def start(place: tuple[int, int]) -> Any:
            i, j = place
            return submit(self.client, block, rows[i][1], columns[j][1], [i], [j])

        with Progress(self.call.progress) as bar:
            for (i, j), found in results(
                self.client, start, itertools.product(range(len(rows)), range(len(columns)))
            ):
                out[rows[i][0], columns[j][0]] = found
                bar.advance(found.size / out.size)

    def as_dask_array(self) -> Any:
        """Not yet computed, since it may be far larger than the cluster's memory."""
        import dask.array as da

        dtype = self.call.result_type
        if not all(self.shape):
            return da.empty(self.shape, dtype=dtype)
        block, axes = self._tasks()
        x, y = (
            da.concatenate([da.from_delayed(f, (s.stop - s.start, self.rows.width), dtype) for s, f in axis])
            for axis in axes
        )
        i, j = (da.arange(len(axis), chunks=1) for axis in axes)
        arguments = x, "ia", y, "jb", i, "i", j, "j"
        chunks = {"i": x.chunks[0], "j": y.chunks[0]}
        return da.blockwise(
            block,
            "ij",
            *arguments,
            adjust_chunks=chunks,
            align_arrays=False,
            concatenate=True,
            meta=np.empty((0, 0), dtype),
        )


def kernel_matrix(client: Any, call: Call, kernel: Kernel, X: Any, Y: Any, out: Any) -> Any:
    if is_device_array(out):
        raise ValueError("out is on this machine's GPU: with client=, give a host array or a memory map")
    with call:
        matrix = ClusterMatrix(client, call, kernel, X, Y)
        if out is None and matrix.lazy:
            return matrix.as_dask_array()
        if out is None:
            call.require_room(matrix.shape, MATRIX_ADVICE)
            out = call.allocate(matrix.shape)
        matrix.fill(checked_out(call, out, matrix.shape, (X, Y)))
        return out
