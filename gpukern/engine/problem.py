"""What is to be summed, where, and what has been worked out about that already."""

from __future__ import annotations

import copy
import functools
import itertools
import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

import numpy as np

from gpukern.backends.protocol import Array, Backend, moment_count
from gpukern.engine.columns import Columns
from gpukern.engine.job import Job
from gpukern.engine.rows import Where, box_of, column_ranges, shape_of
from gpukern.kernels.base import Kernel
from gpukern.kernels.traits import Rule, Traits

Kept = TypeVar("Kept")
Derived = TypeVar("Derived", bound="Sites")

#: Notes for one set of sites. Each distinct kind of columns that a plan is applied to adds a few.
_MOST_NOTES = 64
#: The interpreter's own bytes for each kept array and its key, which count where tiles are tiny.
_OVERHEAD = 1024


@dataclass
class _Shelf:
    room: int = 0
    kept: dict[Hashable, Any] = field(default_factory=dict)


class Sites:
    """The rows and the samples of a job, and whatever follows from their coordinates alone.

    Small findings are noted, so that choosing a method and running it share them. Large ones, such as a
    tree, are kept while they fit ``room`` bytes, which only a plan that will be applied again has.
    """

    def __init__(self, where: Where, samples: Array, box: np.ndarray | None = None) -> None:
        self.where, self.samples, self._box = where, samples, box
        self._notes: dict[Hashable, Any] = {}
        self._shelf, self._owner = _Shelf(), cast(Hashable, None)

    @property
    def room(self) -> int:
        return self._shelf.room

    @room.setter
    def room(self, room: int) -> None:
        self._shelf.room = room

    @property
    def box(self) -> np.ndarray:
        """Bounds of the samples, (2, d)."""
        if self._box is None:
            self._box = column_ranges(self.samples)
        return self._box

    @functools.cached_property
    def row_box(self) -> np.ndarray:
        """Bounds of the rows, (2, d)."""
        return box_of(self.where)

    def at(self, where: Where) -> Sites:
        """The same samples, at other rows."""
        return Sites(where, self.samples, self._box)

    def derived(self, key: Hashable, make: Callable[[], Derived]) -> Derived:
        """Other sites that follow from these. They are made once, and share the room to keep things."""
        sites = self.note(key, make)
        sites._shelf, sites._owner = self._shelf, (self._owner, key)  # noqa: SLF001
        return sites

    def uploaded(self, backend: Backend) -> Sites:
        """The same sites, with the same notes and the same things kept, whose arrays are the backend's."""

        def own(name: str, array: Where) -> Where:
            on_host = isinstance(array, np.ndarray)
            return self.keep((name, backend.name), lambda: backend.upload(array)) if on_host else array

        twin = copy.copy(self)
        twin.samples = own("samples", self.samples)
        twin.where = twin.samples if self.where is self.samples else own("rows", self.where)
        return twin

    def note(self, key: Hashable, make: Callable[[], Kept]) -> Kept:
        if (found := self._notes.get(key)) is None:
            if len(self._notes) >= _MOST_NOTES:
                self._notes.clear()
            found = self._notes[key] = make()
        return found

    def keep(self, key: Hashable, make: Callable[[], Kept]) -> Kept:
        """``make`` gives something that has ``nbytes``, or a tuple of such and of None."""
        if (found := self._shelf.kept.get(key := (self._owner, key))) is None:
            found = make()
            parts: Any = found if isinstance(found, tuple) else [found]
            size = sum(part.nbytes + _OVERHEAD for part in parts if part is not None)
            if size <= self.room:
                self._shelf.kept[key], self.room = found, self.room - size
        return found

    def release(self) -> None:
        """Let go of all that is kept, and keep no more: a device has run out of memory."""
        self._shelf.kept, self.room = {}, 0


@functools.lru_cache(64)
def _terms(dim: int, width: int, moments: bool) -> tuple[tuple[int, tuple[int, ...]], ...]:
    axes, columns = range(dim), range(width)
    terms: list[tuple[int, tuple[int, ...]]] = [(column, ()) for column in columns]
    if moments:
        terms += [(column, (axis,)) for axis in axes for column in columns]
        terms += [(0, pair) for pair in itertools.combinations_with_replacement(axes, 2)]
    return tuple((column, tuple(map(offsets.count, axes))) for column, offsets in terms)


@dataclass(frozen=True, eq=False)
class Problem:
    """Sums of ``kernel`` against ``columns``, to within ``tol``.

    ``moments`` adds sums about each row's point, in bandwidths times the kernel's unit. ``labels`` are
    host int32 arrays for the rows and the samples: pairs with equal labels are left out.
    ``own_labels`` says that a row's label is that of one sample at most, which lies at the row's point.
    """

    kernel: Kernel
    sites: Sites
    columns: Columns
    tol: float
    moments: bool = False
    labels: tuple[np.ndarray, np.ndarray] | None = None
    own_labels: bool = False

    @property
    def where(self) -> Where:
        return self.sites.where

    @property
    def samples(self) -> Array:
        return self.sites.samples

    @functools.cached_property
    def rows(self) -> int:
        return math.prod(shape_of(self.where))

    @functools.cached_property
    def dim(self) -> int:
        return int(self.samples.shape[1])

    @functools.cached_property
    def sums(self) -> int:
        """How many sums each row has."""
        return moment_count(self.dim, self.columns.width) if self.moments else self.columns.width

    @property
    def terms(self) -> tuple[tuple[int, tuple[int, ...]], ...]:
        """For each sum: its column, and the power of the offset along each axis."""
        return _terms(self.dim, self.columns.width, self.moments)

    @functools.cached_property
    def traits(self) -> Traits:
        return self.kernel.traits(self.dim)

    @functools.cached_property
    def bandwidths(self) -> np.ndarray:
        """The units in which the fast methods measure. They serve only kernels that have some."""
        if self.traits.power_law is not None:
            return np.array(self.traits.power_law.lengths)
        bandwidths = self.kernel.bandwidths(self.dim)
        assert bandwidths is not None
        return bandwidths

    def rule(self, units: np.ndarray) -> Rule:
        """Which samples matter, in ``units`` per axis."""
        rule = self.traits.rule(self.fall, units)
        assert rule is not None
        return rule

    def key(self, job: Job) -> Hashable:
        """All that a method's design for this job depends on, but the sites."""
        columns = self.columns.width, self.columns.lightest, self.moments, self.labels is None
        return self.traits, self.tol, *columns, job.backend.name, job.dtype, job.memory, job.threads

    @property
    def fall(self) -> float:
        """Terms that are each exp(-fall) of another add up to well within ``tol`` of it."""
        return math.log(4 * len(self.samples) / self.tol / self.columns.lightest)
