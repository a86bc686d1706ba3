"""The finishing steps that estimators build on: log-sums, held-out smooths and local planes."""

from __future__ import annotations

import dataclasses
import itertools
import math
from typing import Any, Unpack

import numpy as np

from gpukern.backends.protocol import Array, Partial
from gpukern.grid import nearby
from gpukern.grid.coverage import covered
from gpukern.grid.method import shape_of
from gpukern.kernels.base import Kernel
from gpukern.kernels.stationary import Stationary
from gpukern.operations.arguments import Call, Settings, work_of
from gpukern.operations.weighted import Weighted, distance_per_axis

#: The local system's ridge lifts a Cholesky pivot to at least a share of the samples' mean squared offset
#: from the point. That share is this many times ``tol``, which bounds the error of the moments.
_RIDGE_PER_TOL = 100
#: Planes are fitted to a ``tol`` between these. A looser one's ridge would flatten them at the data's edge,
#: and a lattice cannot keep a tighter one.
_LOOSEST_TOL, _TIGHTEST_TOL = 1e-5, 1e-12
#: An axis whose span is at most this share of its coordinates is constant, but for rounding.
_CONSTANT = 1e-14


def log_kernel_sum(
    k: Kernel,
    points: Any,
    samples: Any,
    sample_weight: Any = None,
    *,
    method: str = "auto",
    tol: float | None = None,
    **settings: Unpack[Settings],
) -> Any:
    """``log(K @ sample_weight)``. It is finite however far out, and -inf outside a compact kernel's reach."""
    with Call((points, samples, sample_weight), **settings) as call:
        weighted = Weighted(call, k, points, samples, None, sample_weight, method, tol)
        offset = math.log(weighted.problem.columns.weight_scale) + math.log(weighted.factor)

        def finish(xp: Any, partial: Partial) -> list[Array]:
            logs = xp.log(partial.sums[0].astype(np.float64)) + offset
            return [logs if partial.shift is None else logs - partial.shift.astype(np.float64) * math.log(2)]

        return call.give(weighted.compute(finish, 1, ratio=False)[..., 0])


def held_out_smooth(
    k: Kernel,
    samples: Any,
    values: Any,
    *,
    sample_weight: Any = None,
    groups: np.ndarray | None = None,
    rows: np.ndarray | None = None,
    degree: int = 0,
    passes: int = 1,
    method: str = "auto",
    tol: float | None = None,
    **settings: Unpack[Settings],
) -> Any:
    """Each sample's value as predicted without it or, given integer ``groups``, without its whole group.

    ``rows`` picks the samples to predict. A sample that no other reaches is NaN. ``passes`` is how
    many such calls will be made, for the choice of a backend.
    """
    with Call((samples, values, sample_weight), **settings) as call:
        weighted = Weighted(call, k, None, samples, values, sample_weight, method, tol, moments=degree == 1)
        weighted.passes = passes
        labels = np.arange(len(weighted.where), dtype=np.int32) if groups is None else groups.astype(np.int32)
        if rows is not None:
            on_host = isinstance(weighted.where, np.ndarray)
            weighted.where = weighted.where[rows if on_host else call.open_backend().upload(rows)]
        pair = (
            labels if rows is None else labels[rows],
            labels if weighted.kept is None else labels[weighted.kept],
        )
        weighted.problem = dataclasses.replace(weighted.problem, labels=pair, own_labels=groups is None)
        finish = planes_for(weighted) if degree else weighted.means
        out = weighted.compute(finish, weighted.problem.columns.width - 1, ratio=False)
        return call.give(out[..., 0] if weighted.vector else out)


def local_linear(
    k: Kernel,
    points: Any,
    samples: Any,
    values: Any,
    max_distance: Any = None,
    *,
    sample_weight: Any = None,
    gradients: bool = False,
    method: str = "auto",
    tol: float | None = None,
    **settings: Unpack[Settings],
) -> Any:
    """The value at each point of the plane fitted there by kernel-weighted least squares.

    With ``gradients``, a pair: those values, and the planes' slopes with one more axis, of length d.
    """
    with Call((points, samples, values, sample_weight), **settings) as call:
        weighted = Weighted(call, k, points, samples, values, sample_weight, method, tol, moments=True)
        columns, per_column = weighted.problem.columns.width - 1, 1 + gradients * weighted.problem.dim
        out = weighted.compute(planes_for(weighted, gradients), columns * per_column, max_distance)
        out = out.reshape(*shape_of(weighted.where), *(() if weighted.vector else (columns,)), per_column)
        return (call.give(out[..., 0]), call.give(out[..., 1:])) if gradients else call.give(out[..., 0])


def planes_for(weighted: Weighted, gradients: bool = False) -> _Plane:
    """The `Finish` for a job that holds all the samples. It makes the job as exact as the planes need."""
    problem = weighted.problem
    plane = _Plane(weighted, gradients)
    plane.measure_by(problem.box)
    # A lattice's error in a moment is a share of the squared bandwidth, however little the samples span.
    tol = min(problem.tol, _LOOSEST_TOL) * min(plane.lengths) ** 2
    if tol < _TIGHTEST_TOL and weighted.method == "auto":
        searchable = weighted.call.memory is None and not nearby.obstacle(problem, weighted.where)
        weighted.method = "nearby" if searchable else "direct"
    if tol < problem.tol:
        weighted.problem = dataclasses.replace(problem, tol=max(tol, _TIGHTEST_TOL))
    return plane


class _Plane:
    """A `Finish` that solves each row's normal equations, from its moments about the row's point."""

    def __init__(self, weighted: Weighted, gradients: bool) -> None:
        kernel = weighted.problem.kernel
        if not isinstance(kernel, Stationary):
            raise TypeError(f"degree=1 needs a single kernel with a bandwidth, not {kernel!r}")
        self.weighted, self.gradients = weighted, gradients
        self.bandwidths = kernel.bandwidths(weighted.problem.dim)
        self.units = (kernel._unit / self.bandwidths).tolist()
        self.tol = min(weighted.problem.tol, _LOOSEST_TOL)
        #: The length, in bandwidths, in which the ridge measures each axis.
        self.lengths = [1.0] * weighted.problem.dim

    def measure_by(self, box: np.ndarray) -> None:
        """Given all the samples' bounds, (2, d), keep the ridge off axes far shorter than their bandwidth."""
        spans = np.ptp(box, axis=0)
        lengths = np.clip(spans / self.bandwidths * math.sqrt(_LOOSEST_TOL / self.tol), 1e-100, 1)
        self.lengths = np.where(spans > _CONSTANT * np.abs(box).max(axis=0), lengths, 1).tolist()

    def __call__(self, xp: Any, partial: Partial) -> list[Array]:
        columns, dim = self.weighted.problem.columns, self.weighted.problem.dim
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
            finished.append(self.weighted.restore(column - 1, sums[column]))
            if self.gradients:
                assert columns.scale is not None
                finished += [
                    s * (unit * float(columns.scale[column - 1]))
                    for s, unit in zip(slope, self.units, strict=True)
                ]
        return finished


def far_from_samples(points: Any, samples: Any, distance: Any, **settings: Unpack[Settings]) -> np.ndarray:
    """A host mask of the points, or a grid's nodes, that are farther than ``distance`` from every sample."""
    with Call((points, samples), **settings) as call:
        samples = call.samples(samples)
        where = call.where(points, samples)
        reach = distance_per_axis("distance", distance, samples.shape[1])
        job = call.start(None, work_of(math.prod(shape_of(where)), len(samples), samples.shape[1]))
        mask = covered(job, where, samples, reach)
        return np.logical_not(mask, out=mask)
