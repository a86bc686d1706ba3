"""The public functions. Each runs an operation here or, given a client, on a cluster."""

from __future__ import annotations

from typing import Any, Unpack

from gpukern.autodiff.door import answered
from gpukern.geometry.spaces import Geometry
from gpukern.kernels.base import Kernel
from gpukern.kernels.internal import SquaredDistance
from gpukern.operations.arguments import Call, Settings, ShowProgress, check_degree
from gpukern.operations.nearest import neighbours_of
from gpukern.operations.plan import Plan, PlanSummary
from gpukern.operations.prepared import PreparedPlan
from gpukern.operations.smooths import Smooth
from gpukern.operations.stacks import Request


def _settings(backend: Any, memory: Any, dtype: Any, threads: Any, progress: Any, geometry: Any) -> Settings:
    """`torch.compile` cannot follow a call of `Settings` itself."""
    return {
        "backend": backend,
        "memory": memory,
        "dtype": dtype,
        "threads": threads,
        "progress": progress,
        "geometry": geometry,
    }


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
    geometry: Geometry | None = None,
    client: Any = None,
) -> Any:
    """``K @ weights``, where ``K[i, j] = k(points[i], samples[j])`` is never stored.

    ``points`` is (M, d) or a `Grid`, and ``weights`` is (N,) or (N, C). The result has shape (M,) or the
    grid's, followed by (C,) if the weights have columns. For a positive kernel it is within ``tol`` of
    ``K @ abs(weights)``. Batches, gradients and ``client`` are as for `smooth`.
    """
    settings = _settings(backend, memory, dtype, threads, progress, geometry)
    inputs = {"points": points, "samples": samples, "weights": weights}
    return answered(Request("sum", k, settings, method, tol), inputs, client)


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
    geometry: Geometry | None = None,
    client: Any = None,
) -> Any:
    """The kernel-weighted mean of ``values`` at each point: ``(K @ values) / (K @ 1)``.

    ``points`` is (M, d) or a `Grid`, and ``values`` is (N,) or (N, C). The result has shape (M,) or the
    grid's, followed by (C,) if the values have columns. For a positive kernel it is within ``tol`` of
    the values' range, and is the true value even where every weight would underflow.

    Points farther than ``max_distance`` from every sample are NaN; one distance per axis makes that an
    ellipsoid. With a compact or signed kernel, so are points whose weights sum to zero, with a warning.

    Axes before those are batch dimensions, which broadcast. If an array is PyTorch's or JAX's, so is the
    result, and it can be differentiated by the arrays and by the kernel's arguments.

    A ``geometry``, `Sphere` or `Periodic`, changes how distances are measured.

    A `dask.distributed` ``client`` runs it on that cluster, and any array may then be a Dask array, frame
    or series. If ``points`` is one, the result is a Dask array, held by the workers.
    """
    settings = _settings(backend, memory, dtype, threads, progress, geometry)
    inputs = {"points": points, "samples": samples, "values": values}
    if sample_weight is not None:
        inputs["sample_weight"] = sample_weight
    return answered(Request("smooth", k, settings, method, tol, max_distance), inputs, client)


def log_kernel_sum(
    k: Kernel,
    points: Any,
    samples: Any,
    weights: Any = None,
    *,
    log_weights: Any = None,
    method: str = "auto",
    tol: float | None = None,
    **settings: Unpack[Settings],
) -> Any:
    """``log(K @ weights)``. For a positive kernel it is right however far the sum would underflow.

    The weights must not be negative, and are 1 by default. ``log_weights`` gives their logarithms instead,
    with -inf for a weight of zero. A sum of zero gives -inf. All else is as for `kernel_sum`.
    """
    if weights is not None and log_weights is not None:
        raise TypeError("log_kernel_sum takes weights or log_weights, not both")
    given = {"weights": weights} if log_weights is None else {"log_weights": log_weights}
    inputs = {"points": points, "samples": samples} | ({} if weights is None is log_weights else given)
    return answered(Request("log_sum", k, settings, method, tol), inputs)


def nearest(points: Any, samples: Any, k: int = 1, **settings: Unpack[Settings]) -> tuple[Any, Any]:
    """The distances from each point to its ``k`` nearest samples, nearest first, and those samples' indices.

    ``points`` is (M, d) or a `Grid`. Both results have shape (M, k), or the grid's followed by (k,). The
    search is exact, and of samples equally far the one with the lower index comes first.
    """
    with Call((points, samples), **settings) as call:
        return neighbours_of(call, points, samples, k)


def prepare(
    k: Kernel,
    points: Any,
    samples: Any,
    *,
    method: str = "auto",
    tol: float | None = None,
    **settings: Unpack[Settings],
) -> PreparedPlan:
    """Choose the method, sort, build trees and upload, once. ``.sum`` and ``.smooth`` then only compute.

    The arguments are those of `smooth`. The plan keeps its own copies of the points and the samples.
    """
    return PreparedPlan(k, points, samples, lazy=False, method=method, tol=tol, **settings)


def plan(
    k: Kernel,
    points: Any,
    samples: Any,
    values: Any = None,
    max_distance: Any = None,
    *,
    sample_weight: Any = None,
    degree: int = 0,
    method: str = "auto",
    tol: float | None = None,
    **settings: Unpack[Settings],
) -> PlanSummary:
    """The method, tiles, memory and time of `smooth` with the same arguments.

    Without ``values`` it plans for one column. ``degree=1`` plans a local-linear fit.
    """
    check_degree(degree)
    settings["progress"] = False
    with Call((points, samples, values, sample_weight), **settings) as call:
        made = Plan(call, k, points, samples, method, tol)
        values = made.sites.samples[:, 0] if values is None else values
        return Smooth(call, made, values, sample_weight, max_distance, degree=degree).describe()


def sqdist(
    X: Any,
    Y: Any = None,
    out: Any = None,
    *,
    backend: str | None = None,
    memory: int | str | None = None,
    dtype: Any = None,
    threads: int | None = None,
    progress: ShowProgress = False,
    geometry: Geometry | None = None,
) -> Any:
    """Squared Euclidean distances between the rows of ``X`` (M, d) and of ``Y`` (N, d), or of ``X`` itself.

    They are never negative, and exactly 0 between equal points. ``out`` may be a memory map.
    """
    settings = _settings(backend, memory, dtype, threads, progress, geometry)
    return kernel_matrix(SquaredDistance(), X, Y, out, **settings)


def kernel_matrix(
    k: Kernel,
    X: Any,
    Y: Any = None,
    out: Any = None,
    *,
    backend: str | None = None,
    memory: int | str | None = None,
    dtype: Any = None,
    threads: int | None = None,
    progress: ShowProgress = False,
    geometry: Geometry | None = None,
    client: Any = None,
) -> Any:
    """The matrix ``k(X[i], Y[j])``, with ``Y = X`` by default. ``out`` may be a memory map.

    A `dask.distributed` ``client`` runs it on that cluster. If ``X`` or ``Y`` is then a Dask array or frame
    and there is no ``out``, the result is a Dask array that is not yet computed.
    """
    settings = _settings(backend, memory, dtype, threads, progress, geometry)
    return answered(Request("matrix", k, settings), {"X": X, "Y": X if Y is None else Y}, client, out)
