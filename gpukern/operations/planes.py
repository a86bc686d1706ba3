"""Local-linear regression's finishing step: a plane at each row, from its moments.

A least-squares plane passes through the weighted mean at the samples' centroid. Let D be the Mahalanobis
distance from there to the row's point: the distance in the samples' own weighted standard deviations. The
tilt then moves the value by at most D standard deviations of the values, and multiplies the variance of its
noise by about 1 + D², the point's leverage. So the tilt is kept whole while D is small, and fades to nothing
as D grows. D depends on the places alone, which leaves the fit linear in the values.
"""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from gpukern.backends.protocol import Array, Partial
from gpukern.engine.problem import Problem
from gpukern.engine.rows import column_ranges
from gpukern.geometry.charts import Turn
from gpukern.kernels.base import Kernel, upright

#: The tilt is whole up to the first D² for each axis, and gone from the second. Under a Gaussian, an edge
#: of dense samples has 2 / (π - 2) = 1.75, and the fade runs from 1.2 to 1.8 bandwidths beyond it.
_SUPPORTED, _UNSUPPORTED = 16.0, 36.0
#: Planes are fitted to this ``tol`` at least.
_PLANE_TOL = 1e-5
#: A direction in which the samples' variance is below this share of their mean squared offset from the point
#: is given that much, which flattens its slope. It is well above the error of the moments.
_THINNEST = 100 * _PLANE_TOL
#: An axis whose span is at most this share of its coordinates is constant, but for rounding.
_CONSTANT = 1e-14


def spans_of(box: np.ndarray, kernel: Kernel) -> np.ndarray:
    """The samples' extent on each of the kernel's own axes, in bandwidths. A constant axis has infinity."""
    if angle := kernel.traits(box.shape[1]).angle:
        corners = np.array([np.r_[c, row[3:]] for c in itertools.product(*box.T[:3]) for row in box])
        box = column_ranges(Turn(angle).placed(np, corners, box.mean(axis=0)))
    bandwidths = upright(kernel).bandwidths(box.shape[1])
    varies = np.ptp(box, axis=0) > _CONSTANT * np.abs(box).max(axis=0)
    return np.where(
        varies, np.inf if bandwidths is None else np.maximum(np.ptp(box, axis=0) / bandwidths, 1e-100), np.inf
    )


def moment_tol(tol: float, spans: np.ndarray) -> float:
    """A lattice's error in a moment is a share of the squared bandwidth, however little the samples span."""
    return min(tol, _PLANE_TOL) * max(min(float(spans.min()) / 2, 1) ** 2, 1e-12)


class Planes:
    """A `Finish` that solves each row's normal equations, from its moments about the row's point."""

    def __init__(self, problem: Problem, spans: np.ndarray, gradients: bool) -> None:
        radial, angle = upright(problem.kernel).traits(problem.dim).radial, problem.traits.angle
        if radial is None or angle is None:
            raise TypeError(f"degree=1 needs a single kernel with a bandwidth, not {problem.kernel!r}")
        self.columns, self.gradients = problem.columns, gradients
        #: Moments are along the kernel's own axes, which this angle turns.
        self.turn = Turn(angle)
        self.units = (radial.unit / radial.bandwidths(problem.dim)).tolist()
        #: The length, in bandwidths, in which the ridge measures each axis. A short axis is not flattened.
        self.lengths = np.minimum(spans, 1).tolist()
        self.varies = np.isfinite(spans).tolist()

    def __call__(self, xp: Any, partial: Partial) -> list[Array]:
        columns, dim = self.columns, len(self.units)
        width, sums = columns.width, partial.sums
        inverse = 1 / sums[0]
        for moment in sums[1:]:
            moment *= inverse
        offset = [sums[(1 + a) * width] for a in range(dim)]
        pairs = itertools.combinations_with_replacement(range(dim), 2)
        second = dict(zip(pairs, sums[(1 + dim) * width :], strict=True))
        # Offsets far below a bandwidth are rounding, so a thousandth of one bounds the scale from below.
        squares = [length**2 for length in self.lengths]
        floor = sum((second[a, a] / squares[a] for a in range(dim)), 1e-3) * _THINNEST

        # Factor the offsets' covariance as L D Lᵀ; lifting a pivot adds a ridge to that axis alone.
        lower: dict[tuple[int, int], Array] = {}
        pivots: list[Array] = []
        for b in range(dim):
            for a in range(b + 1):
                entry = second[a, b] - offset[a] * offset[b]
                for c in range(a):
                    entry -= lower[a, c] * lower[b, c] * pivots[c]
                if a == b:
                    pivots.append(xp.maximum(entry, floor * squares[a]))
                else:
                    lower[b, a] = entry / pivots[a]

        def eliminated(vector: list[Array]) -> list[Array]:
            for a, b in itertools.combinations(range(dim), 2):
                vector[b] = vector[b] - lower[b, a] * vector[a]
            return vector

        # A constant axis has no slope to distrust, however far off along it the point is.
        terms = [u * u / pivot for u, pivot in zip(eliminated(list(offset)), pivots, strict=True)]
        leverage = sum(itertools.compress(terms, self.varies), xp.zeros_like(inverse)) / max(
            sum(self.varies), 1
        )
        fade = xp.clip((leverage - _SUPPORTED) / (_UNSUPPORTED - _SUPPORTED), 0, 1)
        tilt = 1 - fade * fade * (3 - 2 * fade)

        finished = []
        for column in range(1, width):
            slope = eliminated(
                [tilt * (sums[(1 + a) * width + column] - offset[a] * sums[column]) for a in range(dim)]
            )
            for a in reversed(range(dim)):
                slope[a] /= pivots[a]
                for b in range(a + 1, dim):
                    slope[a] -= lower[b, a] * slope[b]
                sums[column] -= slope[a] * offset[a]
            finished.append(columns.restore(column - 1, sums[column]))
            if self.gradients:
                assert columns.scale is not None
                scale = float(columns.scale[column - 1])
                slope = [s * (unit * scale) for s, unit in zip(slope, self.units, strict=True)]
                finished += self.turn.back(slope)
        return finished
