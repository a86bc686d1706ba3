"""The finishing steps that estimators build on: log-sums, held-out smooths and local planes."""

from __future__ import annotations

import dataclasses
import math
from typing import Any, Unpack

import numpy as np

from gpukern.backends.protocol import Array, Partial
from gpukern.engine.job import Progress
from gpukern.engine.problem import Sites
from gpukern.engine.rows import fetched, shape_of
from gpukern.kernels.base import Kernel, unscaled
from gpukern.methods.coverage import covered
from gpukern.operations.arguments import Call, Settings, work_of
from gpukern.operations.plan import Plan
from gpukern.operations.smooths import Smooth

#: Below this log-sum, some 30 Gaussian bandwidths out, float32 logs differ by rounding of over 0.01 %.
_DEEPEST = -500.0
_TINY = np.finfo(np.float64).tiny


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
        smooth = Smooth(call, Plan(call, k, points, samples, method, tol), None, sample_weight)
        offset = math.log(smooth.problem.columns.weight_scale) + math.log(smooth.plan.factor)

        def finish(xp: Any, partial: Partial) -> list[Array]:
            logs = xp.log(partial.sums[0].astype(np.float64)) + offset
            return [logs if partial.shift is None else logs - partial.shift.astype(np.float64) * math.log(2)]

        return call.give(smooth.compute(finish)[..., 0])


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
        plan = Plan(call, k, None, samples, method, tol)
        labels = (
            np.arange(len(plan.sites.samples), dtype=np.int32) if groups is None else groups.astype(np.int32)
        )
        if rows is not None:
            plan.sites = plan.sites.at(call.picked(plan.sites.samples, rows))
        smooth = Smooth(call, plan, values, sample_weight, degree=degree)
        pair = (
            labels if rows is None else labels[rows],
            labels if smooth.kept is None else call.picked(labels, smooth.kept),
        )
        smooth.problem = dataclasses.replace(smooth.problem, labels=pair, own_labels=groups is None)
        smooth.passes = passes
        return call.give(smooth.compute(smooth.finisher()).reshape(-1, *smooth.trailing))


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
        plan = Plan(call, k, points, samples, method, tol)
        return Smooth(call, plan, values, sample_weight, max_distance, degree=1, gradients=gradients).result()


def size_logs(
    k: Kernel, points: Any, samples: np.ndarray, weights: np.ndarray | None, bar: Progress, **options: Any
) -> np.ndarray:
    """log Σ w k and log Σ (w k)², stacked in float64. Those of two sets of samples merge by `logaddexp`."""
    k, heaviest = unscaled(k, samples.shape[1])[0], 1.0 if weights is None else np.float64(weights.max())
    logs = np.empty((2, *shape_of(points)))
    for power, kernel in ((1, k), (2, k * k)):
        own = None if weights is None else np.maximum((weights / heaviest) ** power, _TINY) * (weights > 0)
        options["progress"] = bar.part(0.5)
        found = log_kernel_sum(kernel, points, samples, own, **options)
        if found.dtype == np.float32 and found.min(initial=0, where=np.isfinite(found)) < power * _DEEPEST:
            options["dtype"] = np.float64
            found = log_kernel_sum(kernel, points, samples, own, **options)
        np.add(found, power * math.log(heaviest), out=logs[power - 1], dtype=np.float64)
        if options["method"] != "direct":
            options["method"] = "auto"  # a method that serves the kernel need not serve its square
    return logs


def effective_sizes(logs: np.ndarray, count: int, dtype: np.dtype) -> np.ndarray:
    """(Σ w k)² / Σ (w k)², which is from 1 to the number of samples, or 0 where none has any weight."""
    sizes, reached = 2 * logs[0], np.isfinite(logs[0])
    np.subtract(sizes, logs[1], out=sizes, where=reached)
    np.clip(sizes, 0, math.log(count), out=sizes, where=reached)
    return np.exp(sizes, out=sizes).astype(dtype, copy=False)


def require_unsigned(kernel: Kernel, dim: int) -> None:
    if kernel.traits(dim).signed:
        raise ValueError(f"an effective sample size needs a kernel that is never negative, not {kernel!r}")


def far_from_samples(
    points: Any, samples: Any, distance: Any, *, stay: bool = False, **settings: Unpack[Settings]
) -> Array:
    """A mask of the points, or a grid's nodes, that are farther than ``distance`` from every sample.

    It is on the host, unless it may ``stay`` on the GPU that holds the arrays.
    """
    with Call((points, samples), **settings) as call:
        samples = call.samples(samples)
        where = call.where(points, samples)
        reach = call.distance("distance", distance, samples.shape[1])
        job = call.start(
            None, samples.shape[1], work_of(math.prod(shape_of(where)), len(samples), samples.shape[1])
        )
        mask = covered(job, Sites(where, samples), reach, call.geometry)
        mask = job.backend.upload(mask) if stay and call.on_device else fetched(job.backend, mask)
        return np.logical_not(mask, out=mask)
