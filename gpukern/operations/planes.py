"""Local-linear regression's finishing step: a plane at each row, from its moments."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from gpukern.backends.protocol import Array, Partial
from gpukern.engine.problem import Problem

#: The local system's ridge lifts a Cholesky pivot to at least a share of the samples' mean squared offset
#: from the point. That share is this many times ``tol``, which bounds the error of the moments.
_RIDGE_PER_TOL = 100
#: Planes are fitted to this ``tol`` at least: a looser one's ridge would flatten them at the data's edge.
_PLANE_TOL = 1e-5
#: An axis whose span is at most this share of its coordinates is constant, but for rounding.
_CONSTANT = 1e-14


def spans_of(box: np.ndarray, bandwidths: np.ndarray | None) -> np.ndarray:
    """The samples' extent on each axis, in bandwidths. A constant axis has infinity."""
    varies = np.ptp(box, axis=0) > _CONSTANT * np.abs(box).max(axis=0)
    return np.where(
        varies, np.inf if bandwidths is None else np.maximum(np.ptp(box, axis=0) / bandwidths, 1e-100), np.inf
    )


def moment_tol(tol: float, spans: np.ndarray) -> float:
    """A lattice's error in a moment is a share of the squared bandwidth, however little the samples span."""
    return min(tol, _PLANE_TOL) * max(min(float(spans.min()) / 2, 1) ** 2, 1e-12)


class Planes:
    """A `Finish` that solves each row's normal equations, from its moments about the row's point."""

    def __init__(self, problem: Problem, spans: np.ndarray, tol: float, gradients: bool) -> None:
        if problem.traits.radial is None:
            raise TypeError(
                f"degree=1 needs a single kernel with a bandwidth and no angle, not {problem.kernel!r}"
            )
        self.columns, self.gradients, self.tol = problem.columns, gradients, min(tol, _PLANE_TOL)
        self.units = (problem.traits.radial.unit / problem.bandwidths).tolist()
        #: The length, in bandwidths, in which the ridge measures each axis. A short axis is not flattened.
        self.lengths = np.minimum(spans, 1).tolist()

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
        floor = sum((second[a, a] / squares[a] for a in range(dim)), 1e-3) * (_RIDGE_PER_TOL * self.tol)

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

        finished = []
        for column in range(1, width):
            slope = [sums[(1 + a) * width + column] - offset[a] * sums[column] for a in range(dim)]
            for a, b in itertools.combinations(range(dim), 2):
                slope[b] -= lower[b, a] * slope[a]
            for a in reversed(range(dim)):
                slope[a] /= pivots[a]
                for b in range(a + 1, dim):
                    slope[a] -= lower[b, a] * slope[b]
                sums[column] -= slope[a] * offset[a]
            finished.append(columns.restore(column - 1, sums[column]))
            if self.gradients:
                assert columns.scale is not None
                finished += [
                    s * (unit * float(columns.scale[column - 1]))
                    for s, unit in zip(slope, self.units, strict=True)
                ]
        return finished
