"""Operations that reduce the matrix without storing it."""

from __future__ import annotations

import math
from typing import Any

from gpukern.engine.columns import Columns
from gpukern.engine.reduction import Problem
from gpukern.engine.rows import shape_of
from gpukern.kernels.base import Kernel, require_kernel, unscaled
from gpukern.methods import choice as methods
from gpukern.operations.arguments import DEFAULT_TOL, FLOAT32, Call, ShowProgress, work_of
from gpukern.operations.signed_sums import sum_into
from gpukern.operations.weighted import ADVICE, Weighted


def kernel_sum(
    k: Kernel,
    points: Any,
    samples: Any,
    weights: Any,
    *,
    method: str = "auto",
    tol: float | None = None,
    backend: str | None = None,
    memory: int | str | None = None,
    dtype: Any = None,
    threads: int | None = None,
    progress: ShowProgress = False,
    client: Any = None,
) -> Any:
    """``K @ weights``, where ``K[i, j] = k(points[i], samples[j])`` is never stored.

    ``points`` is (M, d) or a `Grid`, and ``weights`` is (N,) or (N, C). The result has shape (M,) or the
    grid's, followed by (C,) if the weights have columns. For a positive kernel it is within ``tol`` of
    ``K @ abs(weights)``. ``client`` is as for `smooth`.
    """
    with Call((points, samples, weights), backend, memory, dtype, threads, progress) as call:
        if client is not None:
            from gpukern.scale.cluster import sums

            return sums.kernel_sum(client, call, kernel_sum, k, points, samples, weights, method, tol)
        method = methods.requested(method)
        samples = call.samples(samples)
        where = call.where(points, samples)
        require_kernel("k", k).bandwidths(samples.shape[1])
        weights, low, high = checked = call.per_sample("weights", weights, len(samples))
        call.require_fit("weights", checked)
        columns = Columns(len(samples), weights[:, None] if weights.ndim == 1 else weights)
        kernel, factor = unscaled(k, samples.shape[1])
        problem = Problem(kernel, samples, columns, call.tolerance(tol))
        shape = (*shape_of(where), columns.width)
        call.require_room(shape, ADVICE)
        work = work_of(math.prod(shape[:-1]), len(samples), problem.dim + columns.width)
        extreme = not 1e-20 < (max(-low, high) or 1) * len(samples) < 1e37 or not 1e-20 < factor < 1e20
        job = call.start(
            kernel, problem.dim, work, needs_float64=extreme or problem.tol < DEFAULT_TOL[FLOAT32]
        )
        out = call.allocate(shape)
        if out.size:
            sum_into(out, method, job, problem, where, factor)
        return call.give(out[..., 0] if weights.ndim == 1 else out)


def smooth(
    k: Kernel,
    points: Any,
    samples: Any,
    values: Any,
    max_distance: Any = None,
    *,
    sample_weight: Any = None,
    method: str = "auto",
    tol: float | None = None,
    backend: str | None = None,
    memory: int | str | None = None,
    dtype: Any = None,
    threads: int | None = None,
    progress: ShowProgress = False,
    client: Any = None,
) -> Any:
    """The kernel-weighted mean of ``values`` at each point: ``(K @ values) / (K @ 1)``.

    ``points`` is (M, d) or a `Grid`, and ``values`` is (N,) or (N, C). The result has shape (M,) or the
    grid's, followed by (C,) if the values have columns. For a positive kernel it is within ``tol`` of
    the values' range, and is the true value even where every weight would underflow.

    Points farther than ``max_distance`` from every sample are NaN; one distance per axis makes that an
    ellipsoid. With a compact or signed kernel, so are points whose weights sum to zero, with a warning.

    A `dask.distributed` ``client`` runs it on that cluster, and any array may then be a Dask array, frame
    or series. If ``points`` is one, the result is a Dask array, held by the workers.
    """
    with Call((points, samples, values, sample_weight), backend, memory, dtype, threads, progress) as call:
        arguments = k, required("points", points), samples, required("values", values)
        if client is not None:
            from gpukern.scale.cluster import sums

            return sums.smooth(client, call, *arguments, max_distance, sample_weight, method, tol)
        weighted = Weighted(call, *arguments, sample_weight, method, tol)
        out = weighted.compute(weighted.means, weighted.problem.columns.width - 1, max_distance)
        return call.give(out[..., 0] if weighted.vector else out)


def required(name: str, value: Any) -> Any:
    if value is None:
        raise TypeError(f"{name} must be an array, not None")
    return value
