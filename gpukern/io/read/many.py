"""Samples from several files as one run of batches, and batches joined where they are few enough."""

import copy
import dataclasses
import errno
import itertools
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from gpukern.geometry.crs import crs_label, same_crs
from gpukern.io.read.options import ReadOptions
from gpukern.io.read.samples import Roles, Samples, sample_batches
from gpukern.sizes import free_host_memory

#: Copies of the samples that a fit in memory may hold at once: as read, joined, sorted and packed.
_COPIES = 6


def check_paths(paths: Sequence[str]) -> None:
    """Refuse now what would fail after hours of reading, or count some samples twice."""
    if not paths:
        raise ValueError("there must be at least one file of samples")
    seen: set[str] = set()
    for path in paths:
        if path != "-" and not os.path.exists(path):
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
        if (real := os.path.realpath(path)) in seen:
            raise ValueError(f"{path} is given twice")
        seen.add(real)


def require_alike(first_path: str, first: Any, path: str, other: Any) -> None:
    """Refuse samples, or spills, that differ in their columns or in what their coordinates mean."""
    expected, found = _columns_of(first), _columns_of(other)
    if found != expected:
        raise ValueError(
            f"{path} gives {found}, but {first_path} gives {expected}; name them with `inputs` and `targets`"
        )
    if first.crs != other.crs and not (first.crs and other.crs and same_crs(first.crs, other.crs)):
        expected, found = (crs_label(part.crs) if part.crs else "no stated CRS" for part in (first, other))
        remedy = "`to_crs` projects them into one" if first.crs and other.crs else "`crs` states it"
        raise ValueError(f"{path} is in {found}, but {first_path} is in {expected}; {remedy}")


def _columns_of(samples: Any) -> str:
    inputs = (name + " (times)" * time for name, time in zip(samples.input_names, samples.times, strict=True))
    return f"inputs {','.join(inputs)} and targets {','.join(samples.target_names)}"


def read_files(
    paths: Sequence[str],
    roles: Roles,
    options: ReadOptions,
    check: Callable[[str, int, Samples], None] | None = None,
) -> Iterator[Samples]:
    """Each file's samples in turn, a batch at a time.

    ``check`` is called with the file's path, the count of its rows before the batch, and the batch.
    """
    first = None
    for path in paths:
        before = 0
        for samples in sample_batches(path, roles, options):
            first = first or copy.deepcopy(samples.first(0))  # a view would keep the batch in memory
            require_alike(paths[0], first, path, samples)
            if check is not None:
                check(path, before, samples)
            before += len(samples.inputs) + samples.left_out.total()
            yield samples


def _width(samples: Samples) -> int:
    return len(samples.input_names) + len(samples.target_names) + (samples.weights is not None)


def _joined(parts: list[Samples]) -> Samples:
    arrays: dict[str, Any] = {
        name: np.concatenate([getattr(part, name) for part in parts])
        for name in ("inputs", "targets", "weights", "groups", "by")
        if getattr(parts[0], name) is not None
    }
    return dataclasses.replace(parts[0], **arrays, left_out=sum((p.left_out for p in parts), Counter()))


def few_or_batches(
    batches: Iterable[Samples], most: Callable[[int], int]
) -> tuple[Samples | None, Iterator[Samples] | None]:
    """All the samples, if they have at most ``most(columns)`` rows; or else all their batches."""
    source, head, rows = iter(batches), [], 0
    for samples in source:
        head.append(samples)
        rows += len(samples.inputs)
        if rows > most(_width(samples)):
            return None, itertools.chain((head.pop(0) for _ in range(len(head))), source)
    return _joined(head), None


def whole(batches: Iterable[Samples], need: str) -> Samples:
    """All the samples, or an error that ends with ``need``, before they fill the memory."""
    free = free_host_memory()
    samples, _ = few_or_batches(batches, lambda width: free // (8 * width * _COPIES))
    if samples is None:
        raise MemoryError(f"the samples do not fit in memory, as they must {need}")
    return samples
