"""Operations that return the matrix, whole or in pieces."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, Unpack

import numpy as np

from gpukern.backends import is_device_array
from gpukern.backends.protocol import Array
from gpukern.engine.embedding import Embedding
from gpukern.engine.job import Progress
from gpukern.engine.matrix import Matrix
from gpukern.engine.problem import Sites
from gpukern.engine.rows import ArrayRows, central_point
from gpukern.geometry.spaces import Geometry
from gpukern.kernels.base import Kernel, require_kernel
from gpukern.operations.arguments import FLOAT64, Call, Settings, ShowProgress, work_of
from gpukern.sizes import pieces

MATRIX_ADVICE = "pass a memory map as out=, or take it a block at a time from tiles()"


def _points(call: Call, X: Any, Y: Any) -> tuple[Array, Array]:
    Y = None if Y is None or Y is X else call.plain("Y", Y)  # the samples settle the units
    rows = call.points("X", X)
    return rows, rows if Y is None else call.points("Y", Y, ("X", rows))


def _matrix(call: Call, kernel: Kernel, rows: Array, samples: Array) -> Matrix:
    dim = rows.shape[1]
    kernel = call.kernel(kernel, dim)
    job = call.start(kernel, dim, work_of(len(rows), len(samples), 2 * dim))
    centre, box = central_point(job.backend, samples) if len(samples) else np.zeros(dim), None
    if len(samples) and (call.geometry is not None or kernel.traits(dim).narrowest < math.inf):
        box = Sites(rows, samples, call.known_ranges(samples)).box
    exact, tol = call.narrow or job.dtype == FLOAT64, call.tolerance(None)
    embedding = Embedding(job.backend, kernel, job.dtype, centre, exact=exact, box=box, tol=tol)
    return Matrix(job, embedding, ArrayRows(rows), samples)


def checked_out(call: Call, out: Any, shape: tuple[int, int], points: tuple[Any, Any]) -> Array:
    array = call.open_backend().adopt(out) if is_device_array(out) else out
    if array is out and not isinstance(out, np.ndarray) and not is_device_array(out):
        raise TypeError(f"out must be an array or a memory map, not {type(out).__name__}")
    if array.shape != shape:
        raise ValueError(f"out must have shape {shape}, not {array.shape}")
    if array.dtype.kind != "f" or array.dtype.itemsize not in (4, 8):
        raise TypeError(f"out must be float32 or float64, not {array.dtype}")
    call.result_in(array.dtype.newbyteorder("="))
    if isinstance(array, np.ndarray):
        if not array.flags.writeable:
            raise ValueError("out is read-only")
        if any(isinstance(x, np.ndarray) and np.shares_memory(array, x) for x in points):
            raise ValueError("out shares memory with the points")
        return np.asarray(array)
    return array


def whole_matrix(kernel: Kernel, X: Any, Y: Any, out: Any, call: Call) -> Any:
    with call:
        rows, samples = _points(call, X, Y)
        shape = len(rows), len(samples)
        if out is None:
            call.require_room(shape, MATRIX_ADVICE)
        array = call.allocate(shape) if out is None else checked_out(call, out, shape, (rows, samples))
        traits = call.kernel(kernel, rows.shape[1]).traits(rows.shape[1]) if rows is samples else None
        _matrix(call, kernel, rows, samples).fill(
            array, symmetric=traits is not None and not traits.holds_code
        )
        return call.give(array) if out is None else out


def tiles(
    k: Kernel,
    X: Any,
    Y: Any = None,
    *,
    backend: str | None = None,
    memory: int | str | None = None,
    dtype: Any = None,
    threads: int | None = None,
    progress: ShowProgress = False,
    geometry: Geometry | None = None,
) -> Iterator[tuple[slice, slice, Any]]:
    """The kernel matrix as ``(row slice, column slice, block)``. Each block is the caller's to keep."""
    with Call((X, Y), backend, memory, dtype, threads, geometry=geometry) as call:
        matrix = _matrix(call, require_kernel("k", k), *_points(call, X, Y))

    def blocks() -> Iterator[tuple[slice, slice, Any]]:
        shape = len(matrix.rows), len(matrix.samples)
        height, width = matrix.tile_shape(shape[0])
        with Progress(progress) as bar:
            for i in pieces(shape[0], height * matrix.job.threads):
                for j in pieces(shape[1], width):
                    with call.again():
                        block = call.allocate((i.stop - i.start, j.stop - j.start))
                        matrix.fill(block, rows=i, columns=j)
                        given = call.give(block)
                    bar.advance(block.size / shape[0] / shape[1])
                    yield i, j, given

    return blocks()


class KernelRows:
    """Chosen rows of one kernel matrix, again and again, from samples that are prepared once."""

    def __init__(self, k: Kernel, X: Any, Y: Any = None, **settings: Unpack[Settings]) -> None:
        with Call((X, Y), **settings) as self._call:
            self._matrix = _matrix(self._call, require_kernel("k", k), *_points(self._call, X, Y))
        self.dtype = self._call.result_type
        self.shape = len(self._matrix.rows), len(self._matrix.samples)

    def __call__(
        self, index: np.ndarray | slice, columns: slice = slice(None), out: Any = None
    ) -> np.ndarray:
        """The host array ``K[index, columns]``. ``index`` is trusted: a slice, or integers within range."""
        part = slice(*columns.indices(self.shape[1]))
        index = (
            slice(*index.indices(self.shape[0])) if isinstance(index, slice) else np.asarray(index, np.int64)
        )
        if out is None:
            count = index.stop - index.start if isinstance(index, slice) else len(index)
            out = np.empty((count, part.stop - part.start), self.dtype)
        with self._call.again():
            self._matrix.fill(out, rows=index, columns=part)
        return out

    def packed(self, index: np.ndarray) -> Array:
        """The features of a few hundred samples, for `between`."""
        with self._call.again() as backend:
            return self._matrix.embedding.pack(self._matrix.samples.take(backend, index))

    def between(self, rows: Array, samples: Array) -> np.ndarray:
        """The matrix of two sets of features as one tile, on the host and in float64."""
        with self._call.again() as backend:
            embedding = self._matrix.embedding
            out = backend.xp.empty((len(rows), len(samples)), embedding.program.dtype)
            backend.fill(embedding.program, embedding.parameters, rows, samples, out)
            return backend.to_host(out).astype(np.float64, copy=False)

    def diagonal(self) -> np.ndarray:
        return np.concatenate([self(part, part).diagonal().copy() for part in pieces(min(self.shape), 128)])
