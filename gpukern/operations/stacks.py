"""The operations on inputs in the standard form (`gpukern.operations.shapes`): any number of problems."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from gpukern import backends
from gpukern.backends.protocol import BLOCK, WIDE, Array
from gpukern.engine.embedding import Embedding
from gpukern.engine.job import Job
from gpukern.engine.rows import central_point, column_ranges
from gpukern.engine.stack import Stack, each_group, features_of, log_range
from gpukern.geometry.grid import Grid, as_plain_grid
from gpukern.kernels.base import Kernel, distance_per_axis, require_kernel, restated, unscaled
from gpukern.kernels.internal import Magnitude
from gpukern.kernels.stationary import Gaussian
from gpukern.kernels.tracked import library_of
from gpukern.kernels.units import in_units, quantity_of
from gpukern.messages import warn
from gpukern.methods import choice
from gpukern.operations import estimates
from gpukern.operations.arguments import DEFAULT_TOL, FLOAT32, Call, Settings, as_array, required, work_of
from gpukern.operations.matrices import whole_matrix
from gpukern.operations.plan import Plan
from gpukern.operations.shapes import Inputs, Operation, core_shape, folded, result_shape
from gpukern.operations.smooths import Smooth, least_mass
from gpukern.operations.sums import summed

#: A problem that takes a thread this long repays a plan of its own, which may find a fast method.
_LARGE_SECONDS = 0.01
#: The NumPy backend takes as long to start on a problem as for so many pairs.
_LEAST_PAIRS = 20_000
#: Between weights whose logarithms are further apart than these, float32 and a plan's float64 lose digits.
_WIDEST_FLOAT32_LOGS, _WIDEST_PLANNED_LOGS = math.log(1e9), math.log(1e200)


class Request(NamedTuple):
    """All of a call but its arrays."""

    operation: Operation
    kernel: Kernel
    settings: Settings
    method: str = "auto"
    tol: float | None = None
    max_distance: Any = None


def without_units(request: Request, inputs: Inputs) -> tuple[Request, Inputs]:
    """The same call in plain numbers, which count in the units of the samples."""
    call, (rows, samples, *_) = Call((), **request.settings), inputs

    def plain(name: str) -> Any:
        value = inputs[name]
        if isinstance(value, Grid):
            return as_plain_grid(value, call.units or ()) if value.units else value
        if getattr(value, "ndim", 0) <= 2 and not library_of(value):
            return call.plain(name, value)
        if library_of(value) or (not quantity_of(value) and value.dtype.kind in "fiub"):
            call.units = call.units or ()
            return value
        if not hasattr(value, "reshape"):
            raise TypeError(f"{name} has a unit and batch dimensions: pass its numbers, or a pint quantity")
        return call.plain(name, value.reshape(-1, value.shape[-1])).reshape(value.shape)

    inputs = inputs | {name: plain(name) for name in (samples, rows)}
    shape = getattr(inputs[samples], "shape", None) or as_array(samples, inputs[samples]).shape
    units = call.length_units(shape[-1] if shape[1:] else 1)
    settings = request.settings.copy()
    settings["geometry"] = call.geometry
    distance = in_units("max_distance", request.max_distance, units)
    return request._replace(
        kernel=restated(request.kernel, units), settings=settings, max_distance=distance
    ), inputs


def adopted(call: Call, inputs: Inputs) -> Inputs:
    """The inputs as NumPy's arrays or the backend's."""

    def own(name: str, value: Any) -> Any:
        if backends.is_device_array(value):
            return call.open_backend().adopt(value)
        return value if isinstance(value, Grid) else as_array(name, value)

    return {name: own(name, value) for name, value in inputs.items()}


class Problems:
    """A request's adopted inputs, checked, as (problems, points, width)."""

    def __init__(self, call: Call, request: Request, inputs: Inputs, batch: tuple[int, ...]) -> None:
        self.call, self.request, self.batch = call, request, batch
        self.count, self.given = math.prod(self.batch), inputs
        choice.requested(request.method)
        self.rows_name, self.samples_name, *others = inputs
        self.columns_name = others[0] if request.operation in ("sum", "smooth") else None
        self.weights_name = others[-1] if others and others[-1] != self.columns_name else None
        (self.size, self.dim), (self.total, _) = (core_shape(inputs[name]) for name in list(inputs)[:2])
        self.kernel = call.kernel(request.kernel, self.dim)
        self.traits, self.extreme = self.kernel.traits(self.dim), False
        #: The least and the greatest coordinate of the rows, and of the samples.
        self.ranges: dict[str, tuple[float, float]] = {}
        for name, array in inputs.items():
            self._check(name, array)
        self.tol = call.tolerance(request.tol)

    def _check(self, name: str, array: Any) -> None:
        call = self.call
        if isinstance(array, Grid):
            call.where(array, np.empty((0, self.dim)))
            return
        flat = array.reshape(-1, array.shape[-1])
        label = name if len(flat) == array.shape[-2] else f"{name}, with its problems laid end to end,"
        if name in (self.rows_name, self.samples_name):
            self.ranges[name] = call.checked_points(label, flat)[1:]
            return
        if name == "log_weights" and flat.dtype.kind == "f":
            flat = np.where(flat == -np.inf, 0, flat)
        checked = call.numbers(label, flat, "")
        if name == self.columns_name:
            call.require_fit(name, checked)
            self.extreme = not 1e-20 < (max(-checked.low, checked.high) or 1) * self.total < 1e37
        elif name != "log_weights" and checked.low < 0:
            raise ValueError(f"{name} must not be negative, but holds {checked.low:g}")
        elif name == "sample_weight" and array.size and not bool(array.any(axis=-2).all()):
            raise ValueError("sample_weight must not be all zero for any problem")

    def logs_of(self, weights: Array) -> Array:
        weights = weights.astype(np.float64)
        return weights if self.weights_name == "log_weights" else np.log(weights)

    def start(self, passes: float = 1, *, needs_float64: bool = False) -> Job:
        """The job for all the problems."""
        name, columns = self.weights_name, self.given.get(self.columns_name or "")
        #: How far apart the logarithms of one problem's sample weights are.
        self.log_range = 0.0 if name is None else log_range(np, self.logs_of(self.given[name]))
        in_the_exponent = name == "log_weights" and self.traits.log_form
        needs_float64 |= self.log_range > _WIDEST_FLOAT32_LOGS and not in_the_exponent
        needs_float64 |= self.extreme or self.tol < DEFAULT_TOL[FLOAT32]
        needs_float64 |= not 1e-20 < unscaled(self.kernel, self.dim)[1] < 1e20
        work = work_of(self.size, self.total, self.dim + (1 if columns is None else columns.shape[-1]))
        work = self.count * max(passes * work, _LEAST_PAIRS)
        return self.call.start(self.kernel, self.dim, work, needs_float64=needs_float64)

    def each_group(self, job: Job, width: int, work: Callable[[Job, slice, Inputs], None]) -> None:
        """Call ``work`` with the backend's arrays for some problems. A point takes ``width`` numbers."""

        def laid_out(array: Any) -> Array:
            array = array.points() if isinstance(array, Grid) else array
            shape = array.shape[-2:]
            return np.broadcast_to(array, (*self.batch, *shape)).reshape(self.count, *shape)

        arrays = {name: laid_out(array) for name, array in self.given.items()}

        def group(own: Job, part: slice) -> None:
            work(own, part, {name: job.backend.upload(array[part]) for name, array in arrays.items()})

        size, total = self.size + BLOCK, self.total
        each_group(job, self.count, (size + total) * width * job.dtype.itemsize, size * total, group)
        job.backend.to_host(np.empty(0))  # wait for downloads


def write(job: Job, found: Array, out: Array) -> None:
    """Copy a backend's array to part of a result, which is the backend's or on the host."""
    if isinstance(out, np.ndarray) and not job.backend.on_host:
        job.backend.download(found.astype(out.dtype), out)
    else:
        out[...] = found


def value_columns(xp: Any, values: Array, logs: Array | None) -> tuple[Array, Array, Array]:
    """A smooth's columns: ones, then the values less a centre and over a scale. And those two."""
    values = values.astype(np.float64)
    if logs is not None:  # what has no weight may be any padding, and should not widen the range
        real = values[xp.arange(len(values)), logs[..., 0].argmax(axis=1)][:, None]
    counted = values if logs is None else xp.where(logs > -np.inf, values, real)
    low, high = counted.min(axis=1, keepdims=True), counted.max(axis=1, keepdims=True)
    centre, scale = low + (high - low) / 2, xp.where(high > low, (high - low) / 2, 1.0)
    columns = xp.ones((*values.shape[:2], 1 + values.shape[2]))
    columns[..., 1:] = (values - centre) / scale
    return columns, centre, scale


class _Stacked:
    """Computes small problems, a group in each reduction."""

    def __init__(self, problems: Problems, job: Job, out: Array) -> None:
        self.problems, self.out, self.lost, self.job = problems, out, [0], job
        self.embedding = self._embedding(job)
        width = 2 * self.embedding.program.features + (0 if self._operation == "matrix" else 4 * out.shape[2])
        problems.each_group(job, width, self._group)

    @property
    def _operation(self) -> Operation:
        return self.problems.request.operation

    def _embedding(self, job: Job) -> Embedding:
        problems, call = self.problems, self.problems.call
        samples = problems.given[problems.samples_name].reshape(-1, problems.dim)
        centre = central_point(job.backend, samples)
        exact = self._operation == "matrix" and (call.narrow or job.dtype != FLOAT32)
        within = functools.partial(
            Embedding, job.backend, problems.kernel, job.dtype, centre, exact=exact, tol=problems.tol
        )
        if call.geometry is None and problems.traits.narrowest == math.inf:
            return within()
        # The range of all axes together is known already, and mostly shows that one part is enough.
        rough = within(box=np.array(problems.ranges[problems.samples_name])[:, None])
        return within(box=column_ranges(samples)) if rough.program.split else rough

    def _stack(self, job: Job, kernel: Kernel, embedding: Embedding, arrays: Inputs) -> Stack:
        return Stack(job, kernel, embedding, *(features_of(embedding, x) for x in list(arrays.values())[:2]))

    def _group(self, job: Job, part: slice, arrays: Inputs) -> None:
        problems, out = self.problems, self.out[part]
        stack = self._stack(job, problems.kernel, self.embedding, arrays)
        logs = None if problems.weights_name is None else problems.logs_of(arrays[problems.weights_name])
        if self._operation == "matrix":
            stack.tiles(lambda index, tile: write(job, tile, out[index]))
        elif self._operation == "sum":
            write(job, stack.sums(arrays["weights"])[0], out)
        elif self._operation == "smooth":
            write(job, self._means(stack, arrays, logs), out)
        else:
            ones = stack.xp.ones((len(out), problems.total, 1), job.dtype)
            sums, scale = stack.with_mass(logs, lambda deep: stack.weighted(ones, logs, deep))
            write(job, stack.xp.log(sums) + scale, out)

    def _means(self, stack: Stack, arrays: Inputs, logs: Array | None) -> Array:
        problems, job, xp = self.problems, stack.job, stack.xp
        columns, centre, scale = value_columns(xp, arrays["values"], logs)
        sums = stack.with_mass(logs, lambda deep: stack.weighted(columns, logs, deep)).sums
        mass, ones, kept = sums[..., :1], columns[..., :1], None
        if not problems.traits.log_form:
            unsigned = Stack(job, Magnitude(kernel=problems.kernel), self.embedding, *stack.features)
            magnitude = unsigned.weighted(ones, logs, False).sums if problems.traits.signed else 0.0
            kept = xp.abs(mass) > least_mass(job.dtype, magnitude)
            mass = xp.where(kept, mass, np.nan)
        near = self._near(job, arrays, ones, logs)
        if kept is not None:
            self.lost.append(int(xp.count_nonzero(~kept if near is None else near & ~kept)))
        return sums[..., 1:] / (mass if near is None else xp.where(near, mass, np.nan)) * scale + centre

    def _near(self, job: Job, arrays: Inputs, ones: Array, logs: Array | None) -> Array | None:
        """Which rows have a sample within ``max_distance``: a Gaussian's shift is that of the nearest."""
        if (distance := self.problems.request.max_distance) is None:
            return None
        job = job.part(0.0, dtype=np.dtype(np.float64))
        reach = Gaussian(bandwidth=distance_per_axis("max_distance", distance, self.problems.dim))
        kernel, centre = self.problems.call.kernel(reach, self.problems.dim), self.embedding.centre
        stack = self._stack(
            job, kernel, Embedding(job.backend, kernel, job.dtype, centre, split=True), arrays
        )
        present = None if logs is None else stack.xp.where(logs > -np.inf, 0.0, logs)
        return stack.weighted(ones, present, True).logs >= -0.5 * (1 + 1e-12)


def planned(request: Request, inputs: Inputs, out: Any = None) -> Array:
    """One sum, smooth or matrix by a plan of its own. The inputs are as a user gives them."""
    operation, k, settings, method, tol, max_distance = request
    points, samples, *columns = inputs.values()
    call = Call((*inputs.values(), out), **settings)
    if operation == "matrix":
        return whole_matrix(require_kernel("k", k), points, samples, out, call)
    with call:
        # No name holds the plan, so that its memory is free by the time the call gives a card's back.
        plan_for = functools.partial(Plan, call, k, required("points", points), samples, method, tol)
        if operation == "sum":
            return summed(call, plan_for(), columns[0])
        values = required("values", columns[0])
        return Smooth(call, plan_for(), values, inputs.get("sample_weight"), max_distance).result()


def _one_planned(request: Request, inputs: Inputs) -> Array:
    """`planned` for one problem in the standard form, whose arrays are all 2-D."""
    points, samples, *others = inputs.values()
    if request.operation == "matrix":
        alike = (
            type(points) is type(samples) and points.shape == samples.shape and points.dtype == samples.dtype
        )
        if alike and bool((points == samples).all()):
            inputs = dict.fromkeys(inputs, points)  # for exact symmetry
    elif "sample_weight" in inputs:
        inputs = inputs | {"sample_weight": inputs["sample_weight"][:, 0]}
    if request.operation != "log_sum":
        return planned(request, inputs)
    weights, offset = others[0][:, 0] if others else None, 0.0
    if weights is not None and "log_weights" in inputs:
        offset = float(weights.max())
        weights = np.exp(weights.astype(np.float64) - (offset if offset > -math.inf else 0))
    if weights is not None and not bool(weights.any()):
        weights, offset = None, -math.inf
    _, k, settings, method, tol, _ = request
    return estimates.log_kernel_sum(k, points, samples, weights, method=method, tol=tol, **settings) + offset


def _each_planned(problems: Problems, job: Job) -> Iterator[tuple[int, Array]]:
    request = problems.request
    for number, index in enumerate(np.ndindex(problems.batch)):
        settings = request.settings.copy()
        settings["dtype"], settings["progress"] = (
            problems.call.result_type,
            job.progress.part(1 / problems.count),
        )
        yield number, _one_planned(request._replace(settings=settings), _one_of(problems.given, index))


def _one_of(inputs: Inputs, index: tuple[int, ...]) -> Inputs:
    def one(array: Any) -> Any:
        places = zip(index[len(index) + 2 - array.ndim :], array.shape, strict=False)
        return array[tuple(min(place, size - 1) for place, size in places)]

    return {name: value if isinstance(value, Grid) else one(value) for name, value in inputs.items()}


def _computed(call: Call, request: Request, inputs: Inputs) -> Array:
    shape = result_shape(request.operation, inputs)
    if math.prod(shape[:-2]) == 1 and request.operation != "log_sum":
        return _one_planned(request, _one_of(inputs, (0,) * (len(shape) - 2))).reshape(shape)
    problems = Problems(call, request, inputs, shape[:-2])
    call.require_room(shape, "use fewer problems at a time")
    out = call.allocate((problems.count, *shape[-2:]))
    if not out.size:
        return out.reshape(shape)
    # Problems may lie far apart, and a wide `sqdist` has no bandwidth by which to tell.
    job = problems.start(needs_float64=request.operation == "matrix" and problems.dim >= WIDE)
    large = problems.size * problems.total > _LARGE_SECONDS * job.backend.pace.pairs or problems.count == 1
    fast = request.method not in ("auto", "direct")
    if problems.log_range > _WIDEST_PLANNED_LOGS and problems.traits.log_form:
        if fast:
            raise ValueError(f"method={request.method!r} cannot serve weights over 1e200 apart: use auto")
    elif fast or large:
        for number, found in _each_planned(problems, job):
            out[number] = found.reshape(shape[-2:])
        return out.reshape(shape)
    if lost := sum(_Stacked(problems, job, out).lost):
        rows = f"{lost:,} of {problems.count * problems.size:,} points"
        warn(f"{rows} are NaN: the weights of {request.kernel!r} there sum to zero", RuntimeWarning)
    return out.reshape(shape)


def computed(call: Call, request: Request, inputs: Inputs) -> Array:
    """The standard result for adopted, standard inputs."""
    inputs, restore = folded(request.operation, inputs)
    out = _computed(call, request, inputs)
    if request.operation == "log_sum" and (negative := int(np.count_nonzero(np.isnan(out)))):
        cause = f"{request.kernel!r} has a negative sum there"
        warn(f"{negative:,} of {out.size:,} log-sums are NaN: {cause}", RuntimeWarning)
    return restore(out)
