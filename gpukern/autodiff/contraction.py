"""Sums over pairs, each pair weighted by what a loss gains from its kernel value.

A backward pass has T[i, j], the derivative of the loss by K[i, j]. Every gradient is then a sum, at each
point of one side, of T times a derivative of the kernel times some columns of the other side.
"""

from __future__ import annotations

import math
from typing import Protocol

import numpy as np

from gpukern.backends.protocol import Array, Partial
from gpukern.engine.stack import ITSELF, Factor, LogScaled, Stack, Summed, heaviest
from gpukern.operations.arguments import Call
from gpukern.operations.plan import Plan
from gpukern.operations.smooths import Smooth
from gpukern.operations.stacks import Request

#: With more sums than this, it is quicker to take each pair's T as one more dot product.
_MOST_SUMS = 24
#: A sum that takes a thread less than this is not worth weighing the fast methods for.
_PLANNED_SECONDS = 0.01
#: A sample's least weight beside the heaviest, for a fast method. A lighter one is judged as this.
_LIGHTEST = 1e-100


class Contraction(Protocol):
    def __call__(self, side: int, summed: Summed, columns: Array) -> Array:
        """At each point of ``side``, the sum of T times ``summed`` times ``columns``, in float64."""


def _by_tiles(stack: Stack, side: int, summed: Summed, columns: Array, weights: Array | None = None) -> Array:
    out = stack.xp.zeros((*stack.features[side].shape[:2], columns.shape[2]))

    def add(index: tuple[slice, slice, slice], tile: Array) -> None:
        tile = tile.astype(np.float64)
        if weights is not None:
            tile *= stack.job.backend.upload(weights[index])
        out[index[0], index[1 + side]] += (tile.swapaxes(1, 2) if side else tile) @ columns[
            index[0], index[2 - side]
        ]

    stack.tiles(add, summed, side)
    return out


class Dense:
    """A matrix's T, which is given entry by entry. It is read a tile at a time."""

    def __init__(self, stack: Stack, weights: Array) -> None:
        self.stack, self.weights = stack, weights

    def __call__(self, side: int, summed: Summed, columns: Array) -> Array:
        return _by_tiles(self.stack, side, summed, columns, self.weights)


class Factored:
    """A sum's T, which is ``exp(logs[0][i] + logs[1][j]) values[0][i] · values[1][j]``.

    The samples' part is known from the start, and the rows' may follow from `totals`. ``shared`` names
    the columns, ones first, against which a side will sum the kernel itself: its totals come with those.
    """

    def __init__(
        self,
        stack: Stack,
        request: Request,
        points: tuple[Array, Array],
        values: Array,
        logs: Array | None,
        shared: dict[int, Array],
    ) -> None:
        self.stack, self.request, self.points, self.xp = stack, request, points, stack.xp
        self.values: list[Array] = [None, values]
        self.logs: list[Array | None] = [None, logs]
        self._shared = {side: columns for side, columns in shared.items() if self._is_narrow(columns)}
        self._known: dict[int, LogScaled] = {}
        self._deep = False

    def _is_narrow(self, columns: Array) -> bool:
        width = self.values[1].shape[2]
        return width == 1 or width * columns.shape[2] <= _MOST_SUMS

    def masses(self) -> LogScaled:
        """The rows' `totals`, where the samples' first value is 1. It settles whether sums must be deep."""

        def attempt(deep: bool) -> LogScaled:
            self._deep, self._known = deep, {}
            return self.totals(0)

        return self.stack.with_mass(self.logs[1], attempt)

    def totals(self, side: int) -> LogScaled:
        """At each point of ``side``, the kernel's sums of the other side's weighted values."""
        if side not in self._known:
            ones = self.xp.ones((*self.values[1 - side].shape[:2], 1))
            self._known[side] = self._each_value(side, ITSELF, self._shared.get(side, ones))
        sums, logs = self._known[side]
        return LogScaled(sums[..., 0], logs)

    def __call__(self, side: int, summed: Summed, columns: Array) -> Array:
        own = self.values[side]
        if summed is ITSELF and columns is self._shared.get(side):
            self.totals(side)
            sums, logs = self._known[side]
        elif self._is_narrow(columns):
            sums, logs = self._each_value(side, summed, columns)
        else:
            (rows, row_size), (samples, sample_size) = map(self._normalised, self.values)
            size = row_size.max(axis=2, keepdims=True) * sample_size.max(axis=2, keepdims=True)
            product = Factor("factor", (rows * (row_size * sample_size / size), samples))
            sums, logs = self._summed(side, summed._replace(factors=[*summed.factors, product]), columns)
            sums, own = sums[:, :, None], size
        sums = sum(own[..., c, None] * sums[:, :, c] for c in range(own.shape[2]))
        return sums * self.xp.exp(logs if self.logs[side] is None else logs + self.logs[side])

    def _normalised(self, columns: Array) -> tuple[Array, Array]:
        """Each column over its greatest magnitude, so that float32 can hold it; and those."""
        xp = self.xp
        size = xp.ascontiguousarray(xp.abs(columns).swapaxes(1, 2)).max(axis=2)[:, None]
        size = xp.where(size == 0, 1.0, size)
        return columns / size, size

    def _each_value(self, side: int, summed: Summed, columns: Array) -> LogScaled:
        """The sums for each value and each column, (problems, points, values, columns)."""
        values = self.values[1 - side]
        products = (values[..., None] * columns[:, :, None]).reshape(*values.shape[:2], -1)
        sums, logs = self._summed(side, summed, products)
        return LogScaled(sums.reshape(*sums.shape[:2], values.shape[2], -1), logs)

    def _summed(self, side: int, summed: Summed, columns: Array) -> LogScaled:
        stack, xp, logs = self.stack, self.xp, self.logs[1 - side]
        scale: Array = xp.zeros((len(columns), 1, 1))
        if logs is not None and not self._deep:
            scale = heaviest(xp, logs)
            columns, logs = columns * xp.exp(logs - scale), None
        columns, size = self._normalised(columns)
        if side and stack.kernel.traits(self.points[0].shape[2]).holds_code:  # it may not be symmetric
            sums = _by_tiles(stack, side, summed, columns)
        elif self._deep or summed is not ITSELF or (sums := self._by_a_fast_method(side, columns)) is None:
            sums, shift = stack.weighted(columns, logs, self._deep, summed, side)
            scale = scale + shift
        return LogScaled(sums * size, scale)

    def _by_a_fast_method(self, side: int, columns: Array) -> Array | None:
        """The kernel's own sums, if some method is quicker than visiting every pair.

        They are taken as a smooth's, whose error is within ``tol`` of the sum of the terms' magnitudes. A
        method treats all columns alike, so in their differences its errors cancel as the terms do.
        """
        job, request, xp = self.stack.job, self.request, self.xp
        own, other = self.points[side], self.points[1 - side]
        small = own.shape[1] * other.shape[1] < _PLANNED_SECONDS * job.backend.pace.pairs
        if len(own) > 1 or request.method == "direct" or (request.method == "auto" and small):
            return None
        weights = xp.abs(columns[0]).max(axis=1)
        if not 0 < float(weights.max()) < math.inf:
            return None
        weights = xp.where(weights > 0, xp.maximum(weights, _LIGHTEST), 0.0)
        values = columns[0] / xp.maximum(weights, _LIGHTEST)[:, None]
        method = request.method if request.method in ("spread", "nearby") else "auto"
        settings = request.settings.copy()
        settings["backend"], settings["dtype"], settings["progress"] = job.backend.name, job.dtype, False
        with Call((own, other), **settings) as call:
            plan = Plan(call, request.kernel, own[0], other[0], method, request.tol)
            smooth = Smooth(call, plan, values, weights)
            if smooth.chosen.name == "direct":
                return None
            means, factor = smooth.finisher(), plan.factor * smooth.problem.columns.weight_scale

            def finish(xp: object, partial: Partial) -> list[Array]:
                mass = partial.sums[0].astype(np.float64) * factor
                mass = mass if partial.shift is None else mass * np.exp2(-partial.shift.astype(np.float64))
                return [np.where(mass == 0, 0.0, mass * mean) for mean in means(xp, partial)]

            return smooth.compute(finish)[None].astype(np.float64)
