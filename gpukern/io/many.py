"""Samples from several files as one run of batches, and batches joined where they are few enough."""

import dataclasses
import errno
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from gpukern.io.options import ReadOptions
from gpukern.io.samples import Roles, Samples, sample_batches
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


def columns_of(samples: Any) -> str:
    return f"inputs {','.join(samples.input_names)} and targets {','.join(samples.target_names)}"


def require_same_columns(first_path: str, expected: str, path: str, found: str) -> None:
    if found != expected:
        raise ValueError(
            f"{path} gives {found}, but {first_path} gives {expected}; name them with --inputs and --targets"
        )


def read_files(paths: Sequence[str], roles: Roles, options: ReadOptions) -> Iterator[Samples]:
    """Each file's samples in turn, a batch at a time."""
    expected = None
    for path in paths:
        for samples in sample_batches(path, roles, options):
            expected = expected or columns_of(samples)
            require_same_columns(paths[0], expected, path, columns_of(samples))
            yield samples


def _width(samples: Samples) -> int:
    return len(samples.input_names) + len(samples.target_names) + (samples.weights is not None)


def _joined(parts: list[Samples]) -> Samples:
    arrays: dict[str, Any] = {
        name: np.concatenate([getattr(part, name) for part in parts])
        for name in ("inputs", "targets", "weights", "groups")
        if getattr(parts[0], name) is not None
    }
    return dataclasses.replace(parts[0], **arrays, dropped=sum(part.dropped for part in parts))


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
