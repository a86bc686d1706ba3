"""Where kriging's arrays are held: on a device if they fit it, and else on the host."""

from __future__ import annotations

import dataclasses
import os
import weakref
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import numpy as np

from gpukern import backends
from gpukern.backends.numpy import NumpyBackend
from gpukern.backends.protocol import Array, Backend
from gpukern.backends.tree import Tree
from gpukern.engine.job import Job

Held = TypeVar("Held")

#: For work on host arrays, whatever the job's backend.
HOST = NumpyBackend()


def holder(job: Job, nbytes: int) -> Job:
    """The job for arrays of so many bytes: this one, unless they take over half of a device's budget."""
    if job.backend.on_host or nbytes <= job.memory // 2:
        return job
    return hosted(job)


def hosted(job: Job) -> Job:
    """The same job on the host."""
    return job if job.backend.on_host else dataclasses.replace(job, backend=backends.on_host())


def on_side(backend: Backend, array: Array) -> Array:
    """An array from either side of the bus, as the backend's."""
    return array.get() if backend.on_host and not isinstance(array, np.ndarray) else backend.upload(array)


def product(backend: Backend, a: Array, b: Array) -> Array:
    """A matrix product with so few terms or results that the host need compile nothing for it."""
    return a @ b if backend.on_host else backend.matmul(backend.upload(a), backend.upload(b))


def _each(change: Callable[[Array], Any], arrays: Any) -> Any:
    if not isinstance(arrays, tuple):
        return change(arrays)
    if isinstance(arrays, Tree):
        return Tree(*map(change, arrays[:-1]), arrays.levels)  # type: ignore[call-arg]
    changed = [_each(change, part) for part in arrays]
    return type(arrays)(*changed) if hasattr(arrays, "_fields") else tuple(changed)


class Mirror(Generic[Held]):
    """Nested tuples of arrays, copied to each side of the bus that uses them. It pickles the host's."""

    def __init__(self, backend: Backend, arrays: Held) -> None:
        self._copies, sizes = {backend.device: arrays}, []  # type: ignore[var-annotated]
        _each(lambda array: sizes.append(array.nbytes), arrays)
        self.nbytes = sum(sizes)
        _MIRRORS.add(self)

    def holder(self, job: Job) -> Job:
        return job if job.backend.device in self._copies else holder(job, self.nbytes)

    def on(self, backend: Backend) -> Held:
        if backend.device not in self._copies:
            known = self._copies.get(None) or _each(
                lambda array: array.get(), next(iter(self._copies.values()))
            )
            self._copies[backend.device] = _each(backend.upload, known)
        return self._copies[backend.device]

    def __reduce__(self) -> tuple[Any, ...]:
        return Mirror, (HOST, self.on(HOST))


_MIRRORS: weakref.WeakSet[Mirror[Any]] = weakref.WeakSet()


def _copy_all_to_host() -> None:
    """A forked child cannot read the card, so it predicts from the host's copies."""
    for mirror in list(_MIRRORS):
        mirror.on(HOST)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_copy_all_to_host)
