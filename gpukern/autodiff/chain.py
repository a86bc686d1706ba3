"""The chain rule, from a kernel's values back to its points and its arguments.

The kernel is a formula F of metrics and parameters, and each metric m is of features: coordinates times a
scale. With W for T times the derivative of F by m, and u for a sample's features less a row's, the row
gains -2 Σ W u from a squared distance. So one sum of W against ones and the features gives every axis.
"""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np

from gpukern.autodiff.charts import by_axes, by_coordinates, can_turn
from gpukern.autodiff.contraction import Contraction
from gpukern.backends.protocol import Array
from gpukern.engine.stack import ITSELF, Factor, Stack, Summed
from gpukern.kernels.angles import axes_turned, rates
from gpukern.kernels.derivative import LN2
from gpukern.kernels.formula import FormulaStep, Origin


def squares_reach(dtype: np.dtype, tol: float) -> float:
    """The radius within which the rounding of a feature's square is within ``tol``."""
    return math.sqrt(tol / float(np.finfo(dtype).eps))


def _added(sums: Array) -> Array:
    """The sum over each problem's points, (problems, 1, width)."""
    return sums.sum(axis=1, keepdims=True)


class Chain:
    """One stack's gradients. ``sides`` are those whose points need one, and ``origins`` the arguments.

    ``radius`` is how far any distance's features are from their centre.
    """

    def __init__(
        self, stack: Stack, sides: list[int], origins: list[Origin], radius: float, tol: float
    ) -> None:
        self.stack, self.xp, self.leaves = stack, stack.xp, stack.embedding.leaves
        formula = stack.embedding.program.formula
        self._columns: dict[tuple[int, int], Array] = {}
        self._moments: dict[tuple[int, int], Array] = {}
        #: A multiple of a Gaussian is a multiple of its own derivatives.
        self._is_gaussian = (
            [metric.kind for metric in formula.metrics] == ["squared"]
            and formula.depth is not None
            and formula.factor is not None
            and formula.steps[formula.depth].operation == "metric"
            and formula.depth not in formula.needed([formula.factor])
        )
        # Σ W u² is quickest expanded, as Σ W (y² - 2 x y + x²), if it keeps its digits so.
        expands = radius <= squares_reach(stack.job.dtype, tol)
        self._squares = {
            index: is_per_axis(origin)
            for origin in origins
            for index in origin.leaves
            if origin.power and expands and self._kind(index) == "squared" and not has_cusp(origin)
        }
        #: The side whose moments serve the arguments: one that needs its own anyway, if there is one.
        self._side = sides[0] if sides else 0
        needed = {*sides, *[self._side] * bool(self._squares)} if self._is_gaussian else ()
        #: The columns against which each side will sum the kernel itself.
        self.shared = {side: self._powers(side, 0) for side in needed}

    def _kind(self, index: int) -> str:
        return self.leaves[index].metric.kind

    def _features(self, side: int, index: int) -> Array:
        return self.stack.features[side][..., slice(*self.stack.embedding.program.offsets[index : index + 2])]

    def _ones(self, side: int) -> Array:
        return self.xp.ones((*self.stack.features[side].shape[:2], 1))

    def _powers(self, side: int, index: int) -> Array:
        """Ones, the other side's features of one metric, and perhaps their squares."""
        if (side, index) not in self._columns:
            features = self._features(1 - side, index)
            columns = [self._ones(1 - side), features]
            if side == self._side and index in self._squares:
                columns.append(self._squared(features * features, index))
            self._columns[side, index] = self.xp.concatenate(columns, axis=2)
        return self._columns[side, index]

    def _squared(self, products: Array, index: int) -> Array:
        """Products along each axis, or their sum if the metric has one scale for all."""
        return products if self._squares[index] else products.sum(axis=2, keepdims=True)

    def _slope_sums(self, contract: Contraction, side: int, index: int) -> Array:
        """The sums of W against `_powers`."""
        if (side, index) not in self._moments:
            summed = ITSELF if self._is_gaussian else Summed(FormulaStep("metric", (index,)))
            sums = contract(side, summed, self._powers(side, index))
            self._moments[side, index] = sums * -LN2 if self._is_gaussian else sums
        return self._moments[side, index]

    def _offset(self, role: Any, index: int, axis: int) -> Factor:
        """u along one axis, as a dot product."""
        x, y = (self._features(side, index)[..., axis, None] for side in (0, 1))
        join = self.xp.concatenate
        return Factor(role, (join([-x, self._ones(0)], axis=2), join([self._ones(1), y], axis=2)))

    def _by_features(self, contract: Contraction, side: int, index: int) -> Array:
        own, source = self._features(side, index), FormulaStep("metric", (index,))
        if self._kind(index) == "l1":  # the sign of u is no polynomial, so each axis takes a sum of its own
            each = (
                Summed(source, factors=[self._offset("sign", index, axis)]) for axis in range(own.shape[2])
            )
            signs = self.xp.concatenate([contract(side, one, self._ones(1 - side)) for one in each], axis=2)
            return signs if side else -signs
        sums = self._slope_sums(contract, side, index)
        first = sums[..., 1 : 1 + own.shape[2]]
        return first if self._kind(index) == "dot" else 2 * (own * sums[..., :1] - first)

    def by_points(self, contract: Contraction, side: int, points: Array) -> Array:
        total, centre = 0, self.stack.embedding.centre
        for index, leaf in enumerate(self.leaves):
            gradient = self._by_features(contract, side, index) * self.stack.job.backend.upload(leaf.scale)
            total = total + by_coordinates(self.xp, leaf, gradient, points, centre)
        return total

    def _total(self, contract: Contraction, summed: Summed) -> Array:
        return _added(contract(0, summed, self._ones(1)))

    def _shear(self, contract: Contraction, index: int, axis: int, by: int) -> Array:
        """The gradient by e, where the features along ``axis`` gain e times those along ``by``."""
        is_l1 = self._kind(index) == "l1"
        factors = [
            self._offset("sign" if is_l1 else "factor", index, axis),
            self._offset("factor", index, by),
        ]
        return self._total(contract, Summed(FormulaStep("metric", (index,)), factors=factors)) * (
            1 if is_l1 else 2
        )

    def _by_log_scale(self, contract: Contraction, index: int, per_axis: bool) -> Array:
        side, kind = self._side, self._kind(index)
        own = self._features(side, index)
        if kind == "dot":
            stretch = 2 * _added(own * self._by_features(contract, side, index))
            return stretch if per_axis else stretch.sum(axis=2, keepdims=True)
        if index in self._squares:
            sums, width = self._slope_sums(contract, side, index), own.shape[2]
            rest = self._squared(own * (own * sums[..., :1] - 2 * sums[..., 1 : 1 + width]), index)
            return 2 * _added(sums[..., 1 + width :] + rest)
        if per_axis:
            each = [self._shear(contract, index, axis, axis) for axis in range(own.shape[2])]
            return self.xp.concatenate(each, axis=2)
        return self._total(contract, Summed(FormulaStep("metric", (index,)), True)) * (
            1 if kind == "l1" else 2
        )

    def _by_angle(self, contract: Contraction, origin: Origin) -> Array:
        index, count = origin.leaves[-1], axes_turned(origin.kernel.angle)
        if not can_turn(self.leaves[index].chart, count):
            raise ValueError("there is no gradient by an angle on a sphere, or of axes that have a period")
        total, scale, each = 0, self.leaves[index].scale, rates(origin.kernel.angle)
        for a, b in itertools.permutations(range(count), 2):
            shares = self.stack.job.backend.upload(each[:, a, b] * (scale[a] / scale[b]))
            total = total + self._shear(contract, index, a, b) * shares
        return total

    def by_argument(self, contract: Contraction, origin: Origin) -> Array:
        """The gradient by one of the kernel's arguments, (problems, 1, its size)."""
        value = np.atleast_1d(getattr(origin.kernel, origin.name))
        if origin.parameter is not None and self._is_gaussian:  # whose parameters are all positive factors
            sums = contract(self._side, ITSELF, self._powers(self._side, 0))
            return _added(sums[..., :1]) / float(value[0])
        if origin.parameter is not None:
            return self._total(contract, Summed(FormulaStep("parameter", (origin.parameter,))))
        if not origin.power:
            return self._by_angle(contract, origin)
        stretch = 0
        for index in origin.leaves:
            own = self._by_log_scale(contract, index, len(value) > 1)
            stretch = stretch + (
                by_axes(self.xp, self.leaves[index].chart, own, len(value)) if len(value) > 1 else own
            )
        return stretch * self.stack.job.backend.upload(origin.power / value)


def is_per_axis(origin: Origin) -> bool:
    return np.size(getattr(origin.kernel, origin.name)) > 1


def has_cusp(origin: Origin) -> bool:
    return getattr(origin.kernel, "has_cusp", False)
