"""Samples as rows of one array, and the little that must be known of all of them at once."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpukern import backends
from gpukern.engine.job import Job
from gpukern.engine.rows import column_ranges
from gpukern.methods.index import spatial_order
from gpukern.sizes import parse_bytes

#: One task's working memory, unless the caller says. It is fixed, so that plans do not follow free memory.
TASK_MEMORY = 1 << 29
_MOST_ROWS = 1 << 20
#: One sample in at least this many is a landmark, and there are never more landmarks than that many.
_LEAST_STRIDE, _MOST_LANDMARKS = 64, 1 << 18


#: Some of the targets, by position, which have values in the same rows. None is all of them.
Targets = list[int] | None


def task_memory(memory: int | str | None) -> int:
    return TASK_MEMORY if memory is None else parse_bytes("memory", memory)


def batch_rows(memory: int | str | None, width: int) -> int:
    """How many rows of ``width`` numbers to hold at once: an eighth of the budget, since they are copied."""
    return min(max(task_memory(memory) // (64 * width), 1), _MOST_ROWS)


class Arrays(NamedTuple):
    """Checked arrays that stand for a `Batch`, without being copied into one. A sole one may be on a GPU."""

    samples: np.ndarray
    values: np.ndarray
    weights: np.ndarray | None

    def of_targets(self, targets: Targets) -> Arrays:
        """Those targets alone, in the rows where they have values."""
        if targets is None:
            return self
        rows = ~np.isnan(self.values[:, targets[0]])
        weights = None if self.weights is None else self.weights[rows]
        return Arrays(self.samples[rows], self.values[:, targets][rows], weights)


@dataclass(frozen=True, eq=False)
class Batch:
    """Each row is a sample's ``dim`` coordinates, its values and, if ``weighted``, its positive weight."""

    rows: np.ndarray
    dim: int
    weighted: bool

    @classmethod
    def of(cls, samples: np.ndarray, values: np.ndarray, weights: np.ndarray | None) -> Batch:
        """From checked host arrays. Samples of no weight, or with NaN for every target, are left out."""
        rows = np.column_stack([samples, values] if weights is None else [samples, values, weights])
        rows = np.ascontiguousarray(rows, np.float32 if np.can_cast(rows.dtype, np.float32) else np.float64)
        if weights is not None and not (weights > 0).all():
            if weights.min() < 0:
                raise ValueError(f"sample_weight must not be negative, but holds {weights.min():g}")
            rows = rows[weights > 0]
        batch = cls(rows, samples.shape[1], weights is not None)
        if np.isnan(batch.values[:, 0]).any():
            return batch.holding(rows[~np.isnan(batch.values).all(axis=1)])
        return batch

    @classmethod
    def joined(cls, batches: list[Batch]) -> Batch:
        first = batches[0]
        return first if len(batches) == 1 else first.holding(np.concatenate([b.rows for b in batches]))

    def holding(self, rows: np.ndarray) -> Batch:
        return Batch(rows, self.dim, self.weighted)

    def of_targets(self, targets: Targets) -> Batch:
        """As for `Arrays`."""
        return self if targets is None else Batch.of(self.samples, self.values[:, targets], self.weights)

    def __len__(self) -> int:
        return len(self.rows)

    def __sizeof__(self) -> int:
        """Dask places tasks, and spills their results, by this."""
        return self.rows.nbytes

    @property
    def samples(self) -> np.ndarray:
        return self.rows[:, : self.dim]

    @property
    def values(self) -> np.ndarray:
        return self.rows[:, self.dim : self.rows.shape[1] - self.weighted]

    @property
    def weights(self) -> np.ndarray | None:
        return self.rows[:, -1] if self.weighted else None

    def in_spatial_order(self) -> Batch:
        if not len(self):
            return self
        spans = np.ptp(column_ranges(self.samples), axis=0)
        job = Job(backends.choose("numpy", 0), np.dtype(np.float64), TASK_MEMORY)
        order = spatial_order(job, self.samples, np.where(spans > 1e-200, spans, 1.0))
        return self.holding(self.rows.take(order, axis=0))


def regrouped(batches: Iterable[Batch], size: int) -> Iterator[Batch]:
    """The same rows in batches of ``size``, the last maybe shorter."""
    held: list[Batch] = []
    count = 0
    for batch in batches:
        while len(batch):
            room = size - count
            held.append(batch.holding(batch.rows[:room]))
            count, batch = count + len(held[-1]), batch.holding(batch.rows[room:])
            if count == size:
                full, held, count = Batch.joined(held), [], 0
                yield full
    if held:
        yield Batch.joined(held)


@dataclass(frozen=True, eq=False)
class Outline:
    """What is known of all the samples.

    ``extremes`` has two rows: the least and greatest of each column. ``landmarks`` are one sample's
    coordinates in every ``stride``, from which the distance to the nearest sample can be bounded. A
    target with gaps has NaN for its extremes, and in ``gapped`` the outline of its own rows, if it has any.
    """

    count: int
    extremes: Batch
    landmarks: np.ndarray
    stride: int = _LEAST_STRIDE
    gapped: dict[int, Outline | None] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(cls, batch: Batch) -> Outline | None:
        """In spatial order, a batch gives landmarks that are evenly spread."""
        if not len(batch):
            return None
        landmarks = batch.samples[::_LEAST_STRIDE].astype(np.float64)
        extremes = batch.holding(column_ranges(batch.rows))
        gapped = {
            c: cls.of(batch.of_targets([c])) for c in np.flatnonzero(np.isnan(extremes.values[0])).tolist()
        }
        return cls(len(batch), extremes, landmarks, gapped=gapped)

    def of_targets(self, targets: Targets) -> Outline | None:
        """That of one target with gaps, or of some without."""
        if targets is not None and targets[0] in self.gapped:
            return self.gapped[targets[0]]
        return Outline(self.count, self.extremes.of_targets(targets), self.landmarks, self.stride)

    @staticmethod
    def merged(a: Outline | None, b: Outline | None) -> Outline | None:
        if a is None or b is None:
            return a or b
        stride = max(a.stride, b.stride)
        landmarks = np.concatenate([part.landmarks[:: stride // part.stride] for part in (a, b)])
        if len(landmarks) > _MOST_LANDMARKS:
            landmarks, stride = landmarks[::2].copy(), 2 * stride
        extremes = a.extremes.holding(column_ranges(Batch.joined([a.extremes, b.extremes]).rows))
        gapped = {c: Outline.merged(a.of_targets([c]), b.of_targets([c])) for c in a.gapped | b.gapped}
        return Outline(a.count + b.count, extremes, landmarks, stride, gapped)


def require_samples(summary: Outline | None) -> Outline:
    if summary is None:
        raise ValueError(
            "sample_weight is zero for every sample that has a value: at least one weight must be positive"
        )
    return summary
