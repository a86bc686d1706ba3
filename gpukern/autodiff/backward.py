"""The backward pass: from the gradient by a result, those by the inputs and by the kernel's arguments."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Collection
from typing import Any

import numpy as np

from gpukern.autodiff.chain import Chain, has_cusp, is_per_axis, squares_reach
from gpukern.autodiff.contraction import Contraction, Dense, Factored
from gpukern.backends.protocol import Array
from gpukern.engine.embedding import Embedding, whole_reach
from gpukern.engine.job import Job
from gpukern.engine.rows import central_point
from gpukern.engine.stack import Stack, features_of
from gpukern.geometry.spaces import InGeometry
from gpukern.kernels.base import Kernel
from gpukern.kernels.formula import Origin, Tracer
from gpukern.operations.arguments import FLOAT64, Call
from gpukern.operations.shapes import Inputs, batch_shape, core_shape, folded
from gpukern.operations.stacks import Problems, Request, value_columns, write

#: What a kernel's argument is called among the inputs, before its name in `Kernel.get_params`.
ARGUMENT = "k."
#: A backward pass takes about as long as this many forward ones.
_PASSES = 3
#: The slope of a Matérn kernel's logarithm stays this far below the steepest that `whole_reach` allows for.
_GENTLER = 3
#: Among features all closer than this, a kernel is so flat that the terms of its derivative cancel.
_LEAST_RADIUS = 0.25


def _owner(kernel: Kernel, name: str) -> tuple[Any, str]:
    """The part of a kernel that has an argument, and its name there."""
    *path, last = name.removeprefix(ARGUMENT).split("__")
    return functools.reduce(getattr, path, kernel), last


class _Backward:
    """Fills ``out``, which has an array of (problems, points, width) for each gradient that is wanted."""

    def __init__(self, problems: Problems, cotangent: Array, out: Inputs) -> None:
        self.problems, self.cotangent, self.out = problems, cotangent, out
        self.request = problems.request._replace(tol=problems.tol)
        job = problems.start(_PASSES)
        samples = problems.given[problems.samples_name].reshape(-1, problems.dim)
        tracer = Tracer(central_point(job.backend, samples)[None])
        # The kernel as it was written, and not in its simplest form, so that each argument can be found.
        self.kernel, geometry = self.request.kernel, problems.call.geometry
        if geometry is not None:
            self.kernel = InGeometry(kernel=self.kernel, geometry=geometry)
        self.kernel.to_formula(tracer)
        self.origins: dict[str, Origin] = {}
        for name in filter(lambda name: name.startswith(ARGUMENT), out):
            owner, last = _owner(problems.request.kernel, name)
            self.origins[name] = next(o for o in tracer.origins if o.kernel is owner and o.name == last)
        self.names = problems.rows_name, problems.samples_name
        self.sides = [side for side, name in enumerate(self.names) if name in out]
        self._moves = geometry is None and all(
            leaf.metric.kind in ("squared", "l1") for leaf in tracer.leaves
        )
        # Beside a cusp, the direction between two close points has only the digits in which they differ.
        self._delicate = bool(self.sides) and any(map(has_cusp, tracer.origins))
        smoothness = [getattr(origin.kernel, "smoothness", 0) for origin in tracer.origins]
        self._has_matern_alone = all(nu is not None and nu < math.inf for nu in smoothness)
        features = sum(leaf.metric.width for leaf in tracer.leaves)
        width = 1 if self.request.operation == "matrix" else 1 + cotangent.shape[2]
        problems.each_group(job, 8 * (1 + features) * width, self._group)

    def _stack(self, job: Job, points: list[Array]) -> tuple[Stack, float]:
        """Float64 features about a centre, and how far from it they lie. That settles the working type."""
        problems, xp = self.problems, job.backend.xp
        if self._moves and len(points[1]) > 1:  # each problem to its first sample, which is no padding
            points = [each - points[1][:, :1].astype(np.float64) for each in points]
        centre = central_point(job.backend, points[1].reshape(-1, problems.dim))
        embedding = Embedding(job.backend, self.kernel, FLOAT64, centre)
        features, offsets = [features_of(embedding, each) for each in points], embedding.program.offsets
        if len(points[1]) == 1:  # NumPy is several times as fast along many points as along a few axes
            features = [xp.ascontiguousarray(each.swapaxes(1, 2)).swapaxes(1, 2) for each in features]
        squares = [
            float(xp.square(each[..., offsets[index] : offsets[index + 1]]).sum(axis=2).max())
            for each in features
            for index, leaf in enumerate(embedding.leaves)
            if leaf.metric.kind in ("squared", "l1")
        ]
        radius = math.sqrt(max(squares, default=0.0))
        reach = whole_reach(job.dtype, problems.tol) * (_GENTLER if self._has_matern_alone else 1)
        if any(origin.leaves and is_per_axis(origin) for origin in self.origins.values()):
            reach = min(reach, squares_reach(job.dtype, problems.tol))  # or each axis would take a pass
        if self._delicate or radius > reach or 0 < radius < _LEAST_RADIUS:
            job = dataclasses.replace(job, dtype=FLOAT64)
        return Stack(job.part(0.0), self.kernel, embedding, *features), radius

    def _group(self, job: Job, part: slice, arrays: Inputs) -> None:
        points = [arrays[name] for name in self.names]
        stack, radius = self._stack(job, points)
        chain = Chain(stack, self.sides, list(self.origins.values()), radius, self.problems.tol)
        found: Inputs = {}
        if self.request.operation == "matrix":
            contract: Contraction = Dense(stack, self.cotangent[part])
        else:
            cotangent = job.backend.upload(self.cotangent[part]).astype(np.float64)
            factored = functools.partial(
                Factored, stack, self.request, (points[0], points[1]), shared=chain.shared
            )
            contract = self._of_sums(factored, stack.xp, arrays, cotangent, found)
        found |= {self.names[side]: chain.by_points(contract, side, points[side]) for side in self.sides}
        found |= {name: chain.by_argument(contract, origin) for name, origin in self.origins.items()}
        for name, array in self.out.items():
            write(job, found[name], array[part])

    def _of_sums(self, factored: Any, xp: Any, arrays: Inputs, cotangent: Array, found: Inputs) -> Factored:
        """T, and in ``found`` the gradients by the numbers that go with each sample."""
        problems, name = self.problems, self.problems.weights_name
        if self.request.operation == "sum":
            pairs: Factored = factored(arrays["weights"].astype(np.float64), None)
            pairs.values[0] = cotangent
            if "weights" in self.out:
                found["weights"] = pairs.totals(1).sums
            return pairs
        logs = None if name is None else problems.logs_of(arrays[name])
        if self.request.operation == "smooth":
            columns, _, scale = value_columns(xp, arrays["values"], logs)
        else:
            columns = xp.ones((len(cotangent), problems.total, 1))
        pairs = factored(columns, logs)
        sums, shift = pairs.masses()
        mass = sums[..., :1]
        if self.request.operation == "smooth":  # a mean gains a sample's value less itself
            cotangent = cotangent * scale
            means = sums[..., 1:] / xp.where(mass == 0, 1.0, mass)
            cotangent = xp.concatenate([-(cotangent * means).sum(axis=2, keepdims=True), cotangent], axis=2)
        # A row without any weight is NaN or -inf whatever happens near it, and passes nothing back.
        pairs.values[0] = xp.where(mass == 0, 0.0, cotangent * xp.sign(mass))
        pairs.logs[0] = xp.where(mass == 0, -np.inf, -xp.log(xp.abs(mass)) - shift)
        if self.out.keys() & {"values", name}:
            sums, shift = pairs.totals(1)
            weighted = xp.exp(shift if logs is None else shift + logs)
            if "values" in self.out:
                found["values"] = sums[..., 1:] * weighted / scale
            if name is not None:
                gain = (sums * columns).sum(axis=2, keepdims=True)
                found[name] = gain * (weighted if name == "log_weights" else xp.exp(shift))
        return pairs


def gradients(
    call: Call, request: Request, inputs: Inputs, cotangent: Array, wanted: Collection[str]
) -> Inputs:
    """Each problem's own gradients by the ``wanted`` inputs and arguments, from that by the result.

    The arrays are adopted, and in the standard form. An argument's gradient is (..., 1, its size).
    """
    batch = batch_shape(inputs | {"the gradient": cotangent})
    sizes = {
        name: (1, np.size(getattr(*_owner(request.kernel, name)))) for name in wanted if name not in inputs
    }
    shapes = {name: sizes.get(name) or core_shape(inputs[name]) for name in wanted}
    cotangent = np.broadcast_to(cotangent, (*batch, *cotangent.shape[-2:]))
    rows, own = next(iter(inputs)), batch
    if list(wanted) == [rows] and batch == batch_shape(inputs):  # which may then be one problem's
        together = folded(request.operation, inputs)[0]
        if together[rows] is not inputs[rows]:
            inputs, own = together, batch_shape(together)
    problems = Problems(call, request, inputs, own)
    out = {name: call.allocate((*batch, *shape)) for name, shape in shapes.items()}
    if cotangent.size:
        laid_out = {name: array.reshape(problems.count, -1, array.shape[-1]) for name, array in out.items()}
        _Backward(problems, cotangent.reshape(problems.count, -1, cotangent.shape[-1]), laid_out)
    else:
        for array in out.values():
            array[...] = 0
    return out
