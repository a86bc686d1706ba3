"""An input as checked host arrays on the workers. The client learns only their shapes and ranges."""

from __future__ import annotations

import bisect
import itertools
import math
from typing import Any

import numpy as np

from gpukern.backends import is_device_array
from gpukern.operations.arguments import FLOAT32, Call, Checked, match_rows
from gpukern.scale.cluster.tasks import submit
from gpukern.sizes import pieces

#: The client's own arrays travel inside tasks, so that the scheduler can send them again if a worker dies.
#: Dask warns of a task over 10 MB.
_SENT_BYTES = 1 << 23


def is_dask(value: Any) -> bool:
    return hasattr(value, "__dask_graph__") and hasattr(value, "to_delayed")


def _numbers(call: Call, name: str, value: Any, shape: str, gaps: bool) -> Any:
    if gaps and (array := np.asarray(value)).dtype.kind == "f":
        call.numbers(name, np.where(np.isnan(array), 0, array), shape)
        return array
    return call.numbers(name, value, shape).array


def _checked(name: str, shape: str, gaps: bool, part: Any) -> np.ndarray:
    with Call((part,)) as call:
        array = _numbers(call, name, part, shape, gaps)
        return array if isinstance(array, np.ndarray) else call.open_backend().to_host(array)


def _facts(array: np.ndarray) -> tuple[tuple[int, ...], np.dtype, float, float]:
    ends = [float(end.reduce(array, None)) if array.size else math.nan for end in (np.fmin, np.fmax)]
    low, high = (math.inf, -math.inf) if math.isnan(ends[0]) else ends
    return array.shape, array.dtype, low, high


def joined(cuts: list[list[Any]]) -> np.ndarray:
    """On a worker: the rows that `Parts.cuts` named, with a vector as one column."""
    arrays = [array[start:stop] for array, start, stop in cuts]
    rows = arrays[0] if len(arrays) == 1 else np.concatenate(arrays)
    return rows[:, None] if rows.ndim == 1 else rows


class Parts:
    """The rows of a Dask array, frame or series, or of anything that the client can make an array of.

    They are finite, or with ``gaps`` may be NaN.
    """

    def __init__(
        self, client: Any, call: Call, name: str, value: Any, shape: str, gaps: bool = False
    ) -> None:
        self.lazy = is_dask(value)
        if self.lazy:
            self._futures = self._computed(client, name, value, shape, gaps)
            facts = client.gather([submit(client, _facts, future) for future in self._futures])
        else:
            if is_device_array(value):
                raise ValueError(f"{name} is on this machine's GPU: copy it to the host to use client=")
            array = _numbers(call, name, value, shape, gaps)
            size = max(_SENT_BYTES // (array.itemsize * math.prod(array.shape[1:])), 1)
            parts = [array[rows] for rows in pieces(max(len(array), 1), size)]
            self._futures, facts = [submit(client, np.asarray, part) for part in parts], [*map(_facts, parts)]
        shapes, dtypes, lows, highs = zip(*facts, strict=True)
        if len({shape[1:] for shape in shapes}) > 1:
            raise ValueError(f"the partitions of {name} differ in their columns: {sorted(set(shapes))[:4]}")
        self.vector, self.width = len(shapes[0]) == 1, math.prod(shapes[0][1:])
        self._starts = [0, *itertools.accumulate(shape[0] for shape in shapes)]
        call.narrow = call.narrow and all(np.can_cast(dtype, FLOAT32) for dtype in dtypes)
        self.checked = (
            Checked(None, min(lows), max(highs)) if min(lows) < math.inf else Checked(None, 0.0, 0.0)
        )

    @staticmethod
    def _computed(client: Any, name: str, value: Any, shape: str, gaps: bool) -> list[Any]:
        from dask import delayed

        if hasattr(value, "numblocks"):
            if value.ndim not in (1, 2):
                raise ValueError(f"{name} must have shape {shape}, not {value.shape}")
            value = value.rechunk({1: -1}) if value.ndim == 2 and value.numblocks[1] > 1 else value
            parts = value.to_delayed().ravel().tolist()
        else:
            parts = value.to_delayed()
        check = delayed(_checked)
        return client.compute(
            [check(f"{name} (partition {i})", shape, gaps, part) for i, part in enumerate(parts)]
        )

    def __len__(self) -> int:
        return self._starts[-1]

    def spans(self, size: int) -> list[slice]:
        """Runs of at most ``size`` rows that end, where they can, with a part."""
        spans: list[slice] = []
        for start, stop in itertools.pairwise(self._starts):
            if spans and stop - spans[-1].start <= size:
                spans[-1] = slice(spans[-1].start, stop)
            elif stop > start:
                spans += pieces(stop, math.ceil((stop - start) / math.ceil((stop - start) / size)), start)
        return spans

    def cuts(self, rows: slice) -> list[list[Any]]:
        """A task's argument, which `joined` turns into these rows."""
        first, last = bisect.bisect(self._starts, rows.start) - 1, bisect.bisect_left(self._starts, rows.stop)
        return [
            [self._futures[i], max(rows.start - self._starts[i], 0), rows.stop - self._starts[i]]
            for i in range(first, last)
        ]


def per_sample(client: Any, call: Call, name: str, value: Any, count: int, gaps: bool = False) -> Parts:
    parts = Parts(client, call, name, value, "(samples,) or (samples, columns)", gaps)
    match_rows(name, len(parts), count)
    return parts


def samples_of(client: Any, call: Call, value: Any) -> Parts:
    parts = Parts(client, call, "samples", value, "(points, axes)")
    if not len(parts):
        raise ValueError("samples is empty: there must be at least one sample")
    return parts
