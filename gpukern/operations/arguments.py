"""The public door: every argument is checked here, once."""

from __future__ import annotations

import contextlib
import math
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple, TypedDict

import numpy as np

from gpukern import backends
from gpukern.backends.numpy import NumpyBackend
from gpukern.backends.protocol import WIDE, Array, Backend
from gpukern.engine.embedding import whole_reach
from gpukern.engine.job import LEAST_MEMORY, Job, Progress, default_threads
from gpukern.engine.rows import column_ranges, picked
from gpukern.geometry.coordinates import names_of, plain_numbers, row_labels, warn_of_row_order
from gpukern.geometry.grid import Grid, counted_in
from gpukern.geometry.spaces import Geometry, check_geometry, length_units, measured_in
from gpukern.kernels.base import Kernel, distance_per_axis, finite_number, require_kernel, restated
from gpukern.kernels.tracked import NOT_DIFFERENTIATED, is_tracked
from gpukern.kernels.traits import Traits
from gpukern.kernels.units import Units, quantity_of
from gpukern.operations.kinds import in_kind
from gpukern.sizes import format_bytes, free_host_memory, parse_bytes, pieces

FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
DEFAULT_TOL = {FLOAT32: 1e-5, FLOAT64: 1e-11}
_LEAST_TOL = {FLOAT32: 1e-6, FLOAT64: 1e-12}
#: Distances in bandwidths. Two float32 parts still hold the first, and float64 the square of the second.
_FARTHEST = {FLOAT32: 1e8, FLOAT64: 1e150}
#: In a sum of kernels, a part that is heavier than this rules at exponents too large for float32's digits.
_WIDEST_FLOAT32_SUM = 1e6
#: Below this, neither a budget nor a result is worth asking the system about free memory.
_SMALL = 1 << 24
#: Bytes whose range takes longer to find than a thread to start, and bytes that a core's cache holds.
_WORTH_THREADS, _CACHED = 1 << 22, 1 << 19

_ADVICE = "use fewer nodes or points at a time (for a matrix, see out= and tiles())"

ShowProgress = bool | Callable[[float], Any]


class Settings(TypedDict, total=False):
    """The keywords that every operation takes."""

    backend: str | None
    memory: int | str | None
    dtype: Any
    threads: int | None
    progress: ShowProgress
    geometry: Geometry | None


class Checked(NamedTuple):
    """A finite array, with its least and greatest entry."""

    array: Array
    low: float
    high: float


def thread_count(threads: Any) -> int:
    name = "threads"
    if threads is None:
        name, text = "GPUKERN_THREADS", os.environ.get("GPUKERN_THREADS", "").strip()
        if not text:
            return default_threads()
        threads = int(text) if text.isdecimal() else text
    if isinstance(threads, bool) or not isinstance(threads, Integral) or threads < 1:
        raise ValueError(f"{name} must be a whole number from 1 up, not {threads!r}")
    return int(threads)


def _float_type(dtype: Any) -> np.dtype:
    name = str(dtype).removeprefix("torch.") if type(dtype).__module__ == "torch" else dtype
    with contextlib.suppress(TypeError):
        if np.dtype(name) in DEFAULT_TOL:
            return np.dtype(name)
    raise ValueError(f"dtype must be float32 or float64, not {dtype!r}")


def _is_watched(value: Any) -> bool:
    return getattr(value, "requires_grad", False) or is_tracked(value)


def as_array(name: str, value: Any) -> np.ndarray:
    if hasattr(value, "toarray"):
        raise TypeError(f"{name} is a sparse matrix: pass {name}.toarray()")
    if isinstance(value, np.ndarray) and (masked := np.count_nonzero(getattr(value, "mask", False))):
        raise ValueError(f"{name} has {masked} masked entries: drop or fill them")
    try:
        array = np.asarray((quantity_of(value) or [value])[0])
        return array.astype(np.float64) if array.dtype == object else array
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name} must be a rectangular array of numbers: {error}") from None


@dataclass
class Call(contextlib.ExitStack):
    """One call of an operation. Enter it, check each input through it, then `start` the job."""

    inputs: tuple[Any, ...]
    backend: str | None = None
    memory: int | str | None = None
    dtype: Any = None
    threads: int | None = None
    progress: ShowProgress = False
    geometry: Geometry | None = None

    def __post_init__(self) -> None:
        contextlib.ExitStack.__init__(self)
        self._name = backends.requested(self.backend)
        self._threads = thread_count(self.threads)
        check_geometry(self.geometry)
        self._budget = None if self.memory is None else parse_bytes("memory", self.memory)
        if self._budget is not None and self._budget < LEAST_MEMORY:
            raise ValueError(f"memory must be at least {LEAST_MEMORY} bytes, not {self.memory!r}")
        self._stated = None if self.dtype is None else _float_type(self.dtype)
        if not (isinstance(self.progress, bool) or self.progress is None or callable(self.progress)):
            raise TypeError(f"progress must be True, False or a function, not {self.progress!r}")
        if any(map(_is_watched, self.inputs)):
            raise ValueError(f"an array {NOT_DIFFERENTIATED}")
        self.device_arrays = [value for value in self.inputs if backends.is_device_array(value)]
        self._backend: Backend | None = None
        self._ranges: dict[int, tuple[Array, np.ndarray]] = {}
        #: The largest coordinate so far, in magnitude.
        self.extent = 0.0
        #: Whether every input so far fits float32 exactly.
        self.narrow = True
        #: The units and the names of the axes, which the first points that are checked settle.
        self.units: Units | None = None
        self._names: list[str] | None = None
        self._labels: Any = None
        #: Whether a device's working memory stays in its pool afterwards, for the next call of a plan.
        self.keeps_memory = False

    def __enter__(self) -> Call:
        self.enter_context(np.errstate(all="ignore"))
        return self

    @property
    def on_device(self) -> bool:
        return bool(self.device_arrays)

    @property
    def result_type(self) -> np.dtype:
        if self._stated is not None:
            return self._stated
        return FLOAT32 if self.narrow else FLOAT64

    def result_in(self, dtype: np.dtype) -> None:
        """The result's array exists already, in this type."""
        if self._stated is not None and self._stated != dtype:
            raise ValueError(f"dtype is {self._stated}, but out holds {dtype}")
        self._stated = dtype

    @contextlib.contextmanager
    def again(self) -> Iterator[Backend]:
        """Do more work with the job of a call that has ended."""
        with np.errstate(all="ignore"), self.open_backend().active():
            yield self.open_backend()

    def open_backend(
        self, work: float = 0.0, kernel: Kernel | None = None, factored: Sequence[Kernel | None] = ()
    ) -> Backend:
        if self._backend is None:
            self._backend = backends.choose(self._name, work, self.device_arrays, kernel, factored)
            self.enter_context(self._backend.active(self.keeps_memory))
        return self._backend

    def picked(self, array: Array, index: Array) -> Array:
        """The rows at some indices. If both are on the host, this starts no backend."""
        on_host = isinstance(array, np.ndarray) and isinstance(index, np.ndarray)
        return array[index] if on_host else picked(self.open_backend(), array, index)

    def known_ranges(self, array: Array) -> np.ndarray | None:
        """The `column_ranges` of a device array that this call has checked, which saves a second wait."""
        return self._ranges.get(id(array), (None, None))[1]

    def numbers(self, name: str, value: Any, shape: str) -> Checked:
        """A finite real array of one or two dimensions."""
        array = self.open_backend().adopt(value) if backends.is_device_array(value) else as_array(name, value)
        if array.dtype.kind not in "fiub":
            raise TypeError(f"{name} must hold real numbers, not {array.dtype}")
        if array.ndim not in (1, 2) or 0 in array.shape[1:]:
            raise ValueError(f"{name} must have shape {shape}, not {array.shape}")
        self.narrow = self.narrow and np.can_cast(array.dtype, FLOAT32)
        ends = array
        if array.size and not isinstance(array, np.ndarray):
            ends = column_ranges(array[:, None] if array.ndim == 1 else array)
            self._ranges[id(array)] = array, ends
        elif array.nbytes > _WORTH_THREADS and array.flags.c_contiguous:
            flat, job = array.reshape(-1), Job(NumpyBackend(), FLOAT64, _SMALL, self._threads)
            parts = pieces(len(flat), _CACHED // flat.itemsize)
            ends = np.array(job.map(lambda part: (flat[part].min(), flat[part].max()), parts))
        low, high = (float(ends.min()), float(ends.max())) if array.size else (0.0, 0.0)
        if not math.isfinite(high - low):
            self._refuse_not_finite(name, array)
        return Checked(array, low, high)

    def _refuse_not_finite(self, name: str, array: Array) -> None:
        for part in pieces(len(array), 1 << 16):
            some = array[part] if isinstance(array, np.ndarray) else self.open_backend().to_host(array[part])
            for place in np.argwhere(~np.isfinite(some))[:1]:
                value = "NaN" if np.isnan(some[tuple(place)]) else some[tuple(place)]
                raise ValueError(f"{name} must be finite, but row {part.start + place[0]} holds {value}")
        raise ValueError(f"{name} spans more than float64 can hold")

    def plain(self, name: str, value: Any) -> Any:
        """Coordinates as plain numbers, in the units and the order of columns of the first."""
        names = names_of(value)
        if self.units is None:
            self._names, self._labels = names, row_labels(value)
        elif names and self._names and names != self._names and set(names) == set(self._names):
            value = value[self._names] if hasattr(value, "dtypes") else value.select(self._names)
        value, self.units = plain_numbers(name, value, self.units)
        self.geometry = self.geometry and self.geometry.restated(self.units)
        return value

    def points(self, name: str, value: Any, like: tuple[str, Any] | None = None) -> Array:
        """Points as (n, d); a vector is n points on a line. ``like`` names other points of the same d."""
        return self.checked_points(name, value, like).array

    def checked_points(self, name: str, value: Any, like: tuple[str, Any] | None = None) -> Checked:
        if isinstance(value, Grid):
            raise TypeError(f"{name} must be an array here, not a Grid: pass its points()")
        array, low, high = self.numbers(name, self.plain(name, value), "(points, axes)")
        vector = array.ndim == 1
        array = array[:, None] if vector else array
        self.extent = max(self.extent, abs(low), abs(high))
        if like is not None:
            other = like[1].ndim if isinstance(like[1], Grid) else like[1].shape[1]
            match_axes(name, array.shape[1], like[0], other, " (one point is written [[x, y]])" * vector)
        if self.geometry is not None and len(array):
            known = self.known_ranges(array)
            self.geometry.check(name, column_ranges(array) if known is None else known)
        return Checked(array, low, high)

    def length_units(self, dim: int) -> Units:
        """What lengths along each axis are counted in, for the points that the call has seen."""
        return length_units(self.geometry, self.units or (), dim)

    def kernel(self, k: Kernel, dim: int) -> Kernel:
        """The kernel as it measures between this call's points."""
        own = restated(require_kernel("k", k), self.length_units(dim))
        return measured_in(self.geometry, own, dim)

    def distance(self, name: str, value: Any, dim: int) -> np.ndarray:
        """A distance between this call's points, for each axis."""
        return distance_per_axis(name, value, dim, self.length_units(dim))

    def samples(self, value: Any, name: str = "samples", like: tuple[str, Any] | None = None) -> Array:
        array = self.points(name, value, like)
        if not len(array):
            raise ValueError(f"{name} is empty: there must be at least one sample")
        return array

    def where(self, value: Any, samples: Array) -> Grid | Array:
        """A grid or an array of points, with as many axes as the samples."""
        if not isinstance(value, Grid):
            return self.points("points", value, ("samples", samples))
        match_axes("the grid", value.ndim, "samples", samples.shape[1])
        value = counted_in(value, self.units or ()) if value.units else value
        self.extent = max(self.extent, float(np.abs(value.bounds).max()))
        if self.geometry is not None:
            self.geometry.check_grid(value)
        return value

    def per_sample(self, name: str, value: Any, count: int) -> Checked:
        warn_of_row_order(self._labels, name, value)
        checked = self.numbers(name, value, "(samples,) or (samples, columns)")
        match_rows(name, len(checked.array), count)
        return checked

    def require_fit(self, name: str, checked: Checked) -> None:
        """Refuse numbers that the stated type of the result cannot hold."""
        largest = max(checked.low, checked.high, key=abs)
        if self._stated is not None and abs(largest) > float(np.finfo(self._stated).max):
            raise ValueError(
                f"{name} holds {largest:g}, which {self._stated} cannot: use float64, or drop that row"
            )

    def tolerance(self, tol: Any) -> float:
        if tol is None:
            return DEFAULT_TOL[self.result_type]
        least = _LEAST_TOL[self.result_type]
        if not least <= finite_number("tol", tol) <= 0.1:
            raise ValueError(f"tol must be from {least:g} to 0.1 in {self.result_type}, not {tol!r}")
        return float(tol)

    def start(
        self,
        kernel: Kernel | None,
        dim: int,
        work: float,
        *,
        needs_float64: bool = False,
        factored: Sequence[Kernel | None] = (),
    ) -> Job:
        """The job for ``work`` pairs times their features. It works in float64 where float32 cannot.

        ``factored`` are the kernels whose patches it may factor, as kriging does.
        """
        traits = Traits(dim) if kernel is None else kernel.traits(dim)
        farthest = self.extent / traits.narrowest
        if farthest > _FARTHEST[FLOAT64]:
            raise ValueError(
                f"coordinates up to {self.extent:g} are too many bandwidths of {kernel!r} for float64"
            )
        weights = [summand.weight for summand in traits.summands or ()]
        lopsided = max(weights, default=1) > _WIDEST_FLOAT32_SUM * min(weights, default=1)
        # In many dimensions, float64 costs far less than float32 coordinates in two parts.
        too_far = farthest > (
            _FARTHEST[FLOAT32] if dim < WIDE else whole_reach(FLOAT32, DEFAULT_TOL[FLOAT32])
        )
        dtype = FLOAT64 if needs_float64 or traits.needs_float64 or lopsided or too_far else self.result_type
        backend = self.open_backend(work * (1000 if traits.holds_code else 1), kernel, factored)
        memory = self._budget
        if memory is None:
            # A power of two, so that the plan does not follow every change in free memory.
            free = 4 * _SMALL if work < _SMALL / 64 else backend.free_memory()
            memory = max(1 << max(free // 2, 1).bit_length() - 1, LEAST_MEMORY)
        threads = min(self._threads, memory // LEAST_MEMORY) if backend.on_host else 1
        return Job(backend, dtype, memory, threads, self.enter_context(Progress(self.progress)))

    def require_room(self, shape: tuple[int, ...], advice: str = _ADVICE) -> None:
        """Refuse a result that cannot fit."""
        needed = math.prod(shape) * self.result_type.itemsize
        if needed > _SMALL:
            free = self.open_backend().free_memory() if self.on_device else free_host_memory()
            if needed > free:
                size = " x ".join(f"{n:,}" for n in (shape[:-1] if shape[-1] == 1 else shape))
                raise ResultTooLarge(
                    f"a {size} {self.result_type} result needs {format_bytes(needed)}, "
                    f"but {format_bytes(free)} is free: {advice}"
                )

    def allocate(self, shape: tuple[int, ...]) -> Array:
        return (self.open_backend().xp if self.on_device else np).empty(shape, self.result_type)

    def give(self, result: Array) -> Any:
        """The result as the kind of array that came in."""
        if isinstance(result, np.ndarray):
            return in_kind(result, self.inputs)
        return self.open_backend().hand_over(result)


class ResultTooLarge(MemoryError, ValueError):
    """The result asked for cannot fit in memory."""


def work_of(rows: int, samples: int, features: int) -> float:
    """Pairs, weighted by how much dearer than a 2-D Gaussian pair each is."""
    return rows * samples * max(1.0, features / 8)


def on_host(name: str, value: Any) -> Any:
    """``value`` as scikit-learn's checks can read it, which would overlook a mask or a gradient."""
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        raise ValueError(f"{name} has {np.ma.count_masked(value)} masked entries: drop or fill them")
    if not (backends.is_device_array(value) or _is_watched(value)):
        return value
    with Call((value,)) as call:
        return call.open_backend().to_host(call.open_backend().adopt(value))


def as_floats(array: np.ndarray) -> np.ndarray:
    """In float32 if that holds every value of the array's type, else in float64."""
    return array.astype(np.float32 if np.can_cast(array.dtype, np.float32) else np.float64, copy=False)


def typed_by(call: Call, *arrays: np.ndarray | None) -> Call:
    """``call``, whose ``result_type`` is now that of a result computed from ``arrays``."""
    call.narrow = all(array is None or array.dtype == np.float32 for array in arrays)
    return call


def match_axes(name: str, dim: int, other: str, other_dim: int, hint: str = "") -> None:
    if dim != other_dim:
        raise ValueError(f"mismatched shapes: {name} has {dim} axes, {other} has {other_dim}{hint}")


def match_rows(name: str, rows: int, count: int) -> None:
    if rows != count:
        raise ValueError(f"mismatched shapes: {name} has {rows} rows, for {count} samples")


def required(name: str, value: Any) -> Any:
    if value is None:
        raise TypeError(f"{name} must be an array, not None")
    return value


def positive_number(name: str, value: Any) -> float:
    if finite_number(name, value) <= 0:
        raise ValueError(f"{name} must be positive, not {value!r}")
    return float(value)


def whole_number(name: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or value < least:
        raise ValueError(f"{name} must be a whole number from {least} up, not {value!r}")
    return int(value)


def check_degree(degree: Any) -> None:
    if isinstance(degree, bool) or not isinstance(degree, Integral) or degree not in (0, 1):
        raise ValueError(f"degree must be 0 or 1, not {degree!r}")
