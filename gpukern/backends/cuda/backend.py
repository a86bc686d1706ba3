"""The backend's primitives, as launches."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from gpukern.backends.cuda import lattice as lattices
from gpukern.backends.cuda import variants
from gpukern.backends.cuda.driver import Device
from gpukern.backends.cuda.launcher import Launcher
from gpukern.backends.cuda.transfers import Transfers
from gpukern.backends.protocol import BLOCK, Array, Backend, Partial, Program, Runs, Stencil, moment_count

#: The share of the budget for each of the backend's own needs: staged uploads, and shared-out sums.
_OWN_SHARE = 8
#: The fewest terms in a share of a sum: below it, a block's start and end cost more than its terms.
_LEAST_TERMS = 1024
_MOST_CONSTANTS = 16
_FLOATS = (np.dtype(np.float32), np.dtype(np.float64))


def _strides(array: Array) -> list[np.int64]:
    return [np.int64(stride // array.itemsize) for stride in array.strides]


def _has_function(program: Program) -> bool:
    return any(metric.function is not None for metric in program.formula.metrics)


class CudaBackend(Backend):
    name = "cuda"
    on_host = False

    def __init__(self, device: Device, device_arrays: Sequence[Any]) -> None:
        self.device, self.xp, self.pace = device, device.cupy, device.card.pace
        self.out_of_memory = device.out_of_memory
        self._callers = list(device_arrays)
        self._constants: dict[tuple[str, bytes], Array] = {}
        self._depth = 0
        self._use(device.callers_stream(self._callers))

    def _use(self, stream: Any) -> None:
        self._launcher, self._transfers = Launcher(self.device, stream), Transfers(self.device, stream)

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        if not self._depth:  # a job that is taken up again follows the caller to another stream
            self._use(self.device.callers_stream(self._callers))
        with self.device.current(self._launcher.stream):
            self._depth += 1
            try:
                yield
                self._transfers.finish_download()
            finally:
                self._depth -= 1
                if not self._depth:
                    self._transfers.close()

    def adopt(self, array: Any) -> Array:
        return self.device.adopt(array)

    def hand_over(self, array: Array) -> Any:
        return self.device.hand_over(array, self._callers[0])

    def upload(self, array: Array) -> Array:
        if isinstance(array, self.xp.ndarray):
            return array
        return self._transfers.upload(np.asarray(array), self.budget // _OWN_SHARE)

    def download(self, array: Array, out: np.ndarray) -> None:
        self._transfers.download(array, out)

    def to_host(self, array: Array) -> np.ndarray:
        self._transfers.finish_download()
        return array if isinstance(array, np.ndarray) else self.xp.asnumpy(array)

    def free_memory(self) -> int:
        with self.device.current(self._launcher.stream):
            return self.device.free_memory()

    def _constant(self, host: np.ndarray) -> Array | None:
        """A few numbers that every tile needs, uploaded once."""
        key = host.dtype.char, host.tobytes()
        if host.size and key not in self._constants:
            if len(self._constants) >= _MOST_CONSTANTS:
                self._constants.clear()
            self._constants[key] = self.upload(host)
        return self._constants.get(key)

    def pack(self, points: Array, centre: np.ndarray, scale: np.ndarray, out: Array) -> None:
        points = points if points.dtype in _FLOATS else points.astype(np.float64)
        variant, (count, axes) = variants.pack(points.dtype, out.dtype), points.shape
        affine = np.empty((2, axes))
        affine[0], affine[1] = centre, scale
        self._launcher.run(
            variant,
            -(-points.size // variant["THREADS"]),
            0,
            points,
            *_strides(points),
            np.int64(count),
            np.int32(axes),
            self._constant(affine),
            out,
            *_strides(out),
        )

    def fill(self, program: Program, parameters: np.ndarray, rows: Array, samples: Array, out: Array) -> None:
        rows, samples = map(self.xp.ascontiguousarray, (rows, samples))
        variant = variants.fill(program)
        width = variants.fill_width(variant)
        self._launcher.run(
            variant,
            -(-len(rows) // BLOCK) * -(-len(samples) // width),
            self.device.card.seconds(BLOCK * width * variants.pair_instructions(program), program.dtype),
            self._constant(parameters),
            rows,
            np.int64(len(rows)),
            samples,
            np.int64(len(samples)),
            out,
            _strides(out)[0],
        )

    def _visits(self, rows: int, samples: int, runs: Runs | None) -> tuple[list[Array | None], int, float]:
        """The runs as visit.cuh reads them, the most samples that a block of rows meets, and how many
        blocks of that length all of them amount to."""
        if runs is None:
            return [None] * 3, samples, -(-rows // BLOCK)
        before = np.concatenate([[0], np.cumsum(runs.stops - runs.starts)])
        lengths = np.diff(before[runs.offsets])
        table = self.upload(
            np.concatenate([runs.offsets, before, runs.starts, [0]]).astype(np.int64, copy=False)
        )
        first, second = len(runs.offsets), len(runs.offsets) + len(before)
        longest = max(int(lengths.max()), 1)
        return [table[:first], table[first:second], table[second:]], longest, max(lengths.sum() / longest, 1)

    def reduce(
        self,
        program: Program,
        parameters: np.ndarray,
        rows: Array,
        samples: Array,
        values: Array,
        *,
        shifted: bool = False,
        moments: bool = False,
        labels: tuple[Array, Array] | None = None,
        runs: Runs | None = None,
    ) -> Partial:
        xp, launcher, dtype = self.xp, self._launcher, program.dtype
        # A kernel sees bare pointers, and CuPy's indexing does not promise NumPy's layouts.
        rows, samples, values = map(xp.ascontiguousarray, (rows, samples, values))
        both_labels = [None, None] if labels is None else list(map(xp.ascontiguousarray, labels))
        columns = values.shape[1]
        sums = moment_count(program.formula.metrics[0].width, columns) if moments else columns
        variant = variants.reduce(program, columns, bool(shifted), bool(moments), labels is not None)
        chunks = variants.reduce_chunks(variant, columns, sums)
        visits, longest, full_blocks = self._visits(len(rows), len(samples), runs)
        instructions = BLOCK * longest * (variants.pair_instructions(program) + 2 * sums / chunks)
        seconds = launcher.card.seconds(instructions, dtype)
        room = self.budget / _OWN_SHARE / ((sums + shifted) * len(rows) * dtype.itemsize)
        shares = launcher.shares(full_blocks * chunks, seconds, min(longest / _LEAST_TERMS, room))
        parts = xp.empty((shares, sums, len(rows)), dtype)
        shifts = xp.empty((shares, len(rows)), dtype) if shifted else None
        launcher.run(
            variant,
            -(-len(rows) // BLOCK) * chunks * shares,
            seconds / shares,
            self._constant(parameters),
            rows,
            np.int64(len(rows)),
            samples,
            np.int64(len(samples)),
            values,
            np.int32(columns),
            *both_labels,
            *visits,
            np.int32(chunks),
            np.int32(shares),
            parts,
            shifts,
        )
        return launcher.merged(parts, shifts)

    def matmul(self, a: Array, b: Array) -> Array:
        launcher, dtype = self._launcher, np.result_type(a.dtype, b.dtype)
        a, b = (
            m if m.dtype == dtype and m.strides[1] == m.itemsize else self.xp.ascontiguousarray(m, dtype)
            for m in (a, b)
        )
        (height, inner), width = a.shape, b.shape[1]
        blocks = -(-height // BLOCK) * -(-width // BLOCK)
        seconds = launcher.card.seconds(2 * BLOCK * BLOCK * inner, dtype)
        room = self.budget / _OWN_SHARE / (height * width * dtype.itemsize)
        shares = launcher.shares(blocks, seconds, min(4 * inner / _LEAST_TERMS, room))
        parts = self.xp.empty((shares, height, width), dtype)
        launcher.run(
            variants.matmul(dtype),
            blocks * shares,
            seconds / shares,
            a,
            _strides(a)[0],
            b,
            _strides(b)[0],
            *map(np.int64, (height, inner, width)),
            np.int32(shares),
            parts,
        )
        return launcher.merged(parts).sums

    def scatter(self, stencil: Stencil, positions: Array, values: Array, lattice: Array) -> None:
        positions, values = map(self.xp.ascontiguousarray, (positions, values))
        lattices.scatter(self._launcher, stencil, positions, values, lattice, self.budget // _OWN_SHARE)

    def gather(self, stencil: Stencil, positions: Array, lattice: Array) -> Array:
        return lattices.gather(self._launcher, stencil, self.xp.ascontiguousarray(positions), lattice)
