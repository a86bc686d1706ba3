"""The finishing steps that estimators build on: log-sums, held-out smooths and local planes."""

from __future__ import annotations

import dataclasses
import math
from typing import Any, Unpack

import numpy as np

from gpukern.backends.protocol import Array, Partial
from gpukern.engine.rows import shape_of
from gpukern.kernels.base import Kernel
from gpukern.methods.coverage import covered
from gpukern.operations.arguments import Call, Settings, work_of
from gpukern.operations.planes import Planes
from gpukern.operations.weighted import Weighted, distance_per_axis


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
        points: Array = weighted.where
        labels = np.arange(len(points), dtype=np.int32) if groups is None else groups.astype(np.int32)
        if rows is not None:
            weighted.where = points[
                rows if isinstance(points, np.ndarray) else call.open_backend().upload(rows)
            ]
        pair = (
            labels if rows is None else labels[rows],
            labels if weighted.kept is None else labels[weighted.kept],
        )
        weighted.problem = dataclasses.replace(weighted.problem, labels=pair, own_labels=groups is None)
        finish = Planes(weighted, gradients=False) if degree else weighted.means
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
        out = weighted.compute(Planes(weighted, gradients), columns * per_column, max_distance)
        out = out.reshape(*shape_of(weighted.where), *(() if weighted.vector else (columns,)), per_column)
        return (call.give(out[..., 0]), call.give(out[..., 1:])) if gradients else call.give(out[..., 0])


def far_from_samples(points: Any, samples: Any, distance: Any, **settings: Unpack[Settings]) -> np.ndarray:
    """A host mask of the points, or a grid's nodes, that are farther than ``distance`` from every sample."""
    with Call((points, samples), **settings) as call:
        samples = call.samples(samples)
        where = call.where(points, samples)
        reach = distance_per_axis("distance", distance, samples.shape[1])
        job = call.start(
            None, samples.shape[1], work_of(math.prod(shape_of(where)), len(samples), samples.shape[1])
        )
        mask = covered(job, where, samples, reach)
        return np.logical_not(mask, out=mask)
