"""Samples in batches, and the little that must be known of all of them at once."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from gpukern import backends
from gpukern.engine.job import Job
from gpukern.engine.rows import column_ranges
from gpukern.io.samples import Samples, Targets
from gpukern.methods.index import spatial_order
from gpukern.operations.arguments import as_floats
from gpukern.sizes import parse_bytes

#: One task's working memory, unless the caller says. It is fixed, so that plans do not follow free memory.
TASK_MEMORY = 1 << 29
_MOST_ROWS = 1 << 20
#: One sample in at least this many is a landmark, and there are never more landmarks than that many.
_LEAST_STRIDE, _MOST_LANDMARKS = 64, 1 << 18


def task_memory(memory: int | str | None) -> int:
    return TASK_MEMORY if memory is None else parse_bytes("memory", memory)


def batch_rows(memory: int | str | None, width: int) -> int:
    """How many rows of ``width`` numbers to hold at once: an eighth of the budget, since they are copied."""
    return min(max(task_memory(memory) // (64 * width), 1), _MOST_ROWS)


def in_spatial_order(batch: Samples) -> Samples:
    if not len(batch):
        return batch
    spans = np.ptp(column_ranges(batch.points), axis=0)
    job = Job(backends.choose("numpy", 0), np.dtype(np.float64), TASK_MEMORY)
    return batch.take(spatial_order(job, batch.points, np.where(spans > 1e-200, spans, 1.0)))


def as_batch(samples: Samples) -> Samples:
    """Host samples as sums take them: floats, with no further columns, and only the rows that count."""
    if samples.weights is not None and (least := samples.weights.min(initial=0)) < 0:
        raise ValueError(f"sample_weight must not be negative, but holds {least:g}")
    return (
        Samples(samples.points, samples.values, samples.weights, samples.legend).mapped(as_floats).counted()
    )


def regrouped(batches: Iterable[Samples], size: int) -> Iterator[Samples]:
    """The same rows in batches of ``size``, the last maybe shorter."""
    held: list[Samples] = []
    count = 0
    for batch in batches:
        while len(batch):
            room = size - count
            held.append(batch.take(slice(room)))
            count, batch = count + len(held[-1]), batch.take(slice(room, None))
            if count == size:
                full, held, count = Samples.joined(held), [], 0
                yield full
    if held:
        yield Samples.joined(held)


def _extremes(batch: Samples) -> Samples:
    return batch.mapped(
        lambda array: column_ranges(array.reshape(len(array), -1)).reshape(2, *array.shape[1:])
    )


@dataclass(frozen=True, eq=False)
class Outline:
    """What is known of all the samples.

    ``extremes`` has two rows: the least and greatest of each column. ``landmarks`` are one sample's
    coordinates in every ``stride``, from which the distance to the nearest sample can be bounded. A
    target with gaps has NaN for its extremes, and in ``gapped`` the outline of its own rows, if it has any.
    """

    count: int
    extremes: Samples
    landmarks: np.ndarray
    stride: int = _LEAST_STRIDE
    gapped: dict[int, Outline | None] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(cls, batch: Samples) -> Outline | None:
        """In spatial order, a batch gives landmarks that are evenly spread."""
        if not len(batch):
            return None
        landmarks = batch.points[::_LEAST_STRIDE].astype(np.float64)
        extremes = _extremes(batch)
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
        extremes = _extremes(Samples.joined([a.extremes, b.extremes]))
        gapped = {c: Outline.merged(a.of_targets([c]), b.of_targets([c])) for c in a.gapped | b.gapped}
        return Outline(a.count + b.count, extremes, landmarks, stride, gapped)


def require_samples(summary: Outline | None) -> Outline:
    if summary is None:
        raise ValueError(
            "sample_weight is zero for every sample that has a value: at least one weight must be positive"
        )
    return summary
