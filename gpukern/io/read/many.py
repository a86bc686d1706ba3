"""Samples from several files as one run of batches, and batches joined where they are few enough."""

import errno
import os
from collections.abc import Callable, Iterable, Iterator, Sequence

from gpukern.geometry.crs import crs_label, same_crs
from gpukern.io.read.options import ReadOptions
from gpukern.io.read.samples import Roles, sample_batches
from gpukern.io.samples import Legend, Samples, Stretch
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


def require_alike(first_path: str, first: Legend, path: str, other: Legend) -> None:
    """Refuse samples that differ in their columns or in what their coordinates mean."""
    expected, found = _columns_of(first), _columns_of(other)
    if found != expected:
        raise ValueError(
            f"{path} gives {found}, but {first_path} gives {expected}; name them with `inputs` and `targets`"
        )
    if first.crs != other.crs and not (first.crs and other.crs and same_crs(first.crs, other.crs)):
        expected, found = (crs_label(part.crs) if part.crs else "no stated CRS" for part in (first, other))
        remedy = "`to_crs` projects them into one" if first.crs and other.crs else "`crs` states it"
        raise ValueError(f"{path} is in {found}, but {first_path} is in {expected}; {remedy}")


def _columns_of(legend: Legend) -> str:
    inputs = (
        f"{name} (times)" if time else name
        for name, time in zip(legend.axis_names, legend.times, strict=True)
    )
    return f"inputs {','.join(inputs)} and targets {','.join(legend.column_names)}"


def read_files(paths: Sequence[str], roles: Roles, options: ReadOptions) -> Iterator[Samples]:
    """Each file's samples in turn, a batch at a time."""
    first = None
    for path in paths:
        before = 0
        for samples in sample_batches(path, roles, options):
            first = first or samples.legend
            require_alike(paths[0], first, path, samples.legend)
            yield samples.replace(stretches=(Stretch(path, before, len(samples), bool(samples.left_out)),))
            before += len(samples) + samples.left_out.total()


class Lookahead:
    """A run of batches, whose first rows can be counted without losing them."""

    def __init__(self, batches: Iterable[Samples]) -> None:
        self._rest, self.head = iter(batches), list[Samples]()

    def has_at_most(self, most: Callable[[int], int]) -> bool:
        """Whether there are at most ``most(numbers in a row)`` rows. It reads no further than it must."""
        rows = sum(map(len, self.head))
        while not self.head or rows <= most(self.head[0].width):
            if (samples := next(self._rest, None)) is None:
                return True
            self.head.append(samples)
            rows += len(samples)
        return False

    def fits_in_memory(self) -> bool:
        free = free_host_memory()
        return self.has_at_most(lambda width: free // (8 * width * _COPIES))

    def __iter__(self) -> Iterator[Samples]:
        while self.head:
            yield self.head.pop(0)
        yield from self._rest


def whole(batches: Iterable[Samples], need: str) -> Samples:
    """All the samples, or an error that ends with ``need``, before they fill the memory."""
    if not (ahead := Lookahead(batches)).fits_in_memory():
        raise MemoryError(f"the samples do not fit in memory, as they must {need}")
    return Samples.joined(ahead.head)
