"""Whether `method="auto"` picks well, for a float32 smooth in 2-D.

The sweep, for a Gaussian, has every combination of three sample counts, grid sizes and bandwidths. Samples
are uniform and clustered by turns: the clusters are twelve normal blobs, 0.02 wide. A method is left out
where it cannot serve, or where its own estimate is over half a second and ten times the best one. The last
cases are a Matérn kernel at as many scattered points as there are samples.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from bench import oracle
from bench.case import Absent, Accuracy, Case, Tool
from bench.targets import Within
from bench.units import duration
from bench.workloads import field, grid_call, grid_error, grid_plan, gridding, uniform

TITLE = "The choice of method"
SWEEP = True

_METHODS = ("direct", "separable", "spread", "nearby")


def _workload(count: int, side: int, bandwidth: float, clustered: bool, quick: bool) -> SimpleNamespace:
    count, side = (round(count**0.4), round(side**0.5)) if quick else (count, side)
    samples = uniform(count, 2, "float32")
    if clustered:
        rng = np.random.default_rng(3)
        centres = rng.uniform(0.1, 0.9, (12, 2))
        samples = rng.normal(centres[rng.integers(12, size=count)], 0.02).astype(np.float32)
    return gridding(samples, side, bandwidth)


def _by_method(method: str, data: SimpleNamespace) -> Callable[[], Any]:
    try:
        estimate = grid_plan(data, method).seconds
    except ValueError as why:
        raise Absent(str(why)) from None
    if estimate > max(0.5, 10 * grid_plan(data).seconds):
        raise Absent(f"estimated at {duration(estimate)}")
    return grid_call(data, method=method)


def _planned(method: str, data: SimpleNamespace, result: Any) -> dict[str, Any]:
    plan = grid_plan(data, method)
    return {"method": plan.method, "backend": plan.backend, "planned_seconds": plan.seconds}


_TOOLS = [
    Tool("gpukern", grid_call, facts=partial(_planned, "auto")),
    *(Tool(f"gpukern-{m}", partial(_by_method, m), facts=partial(_planned, m)) for m in _METHODS),
]


def _case(count: int, side: int, bandwidth: float, clustered: bool) -> Case:
    layout = "clustered" if clustered else "uniform"
    return Case(
        name=f"methods/{count}-{layout}-{side}-{bandwidth}",
        title=f"{side}² from {count:,} {layout} samples, bandwidth {bandwidth}",
        workload=partial(_workload, count, side, bandwidth, clustered),
        tools=_TOOLS,
        error=partial(grid_error, effort=2e6),
        targets=[Within(1.25, of=[tool.name for tool in _TOOLS[1:]])],
        together=True,
        budget=0.1,
    )


def _at_points(count: int, bandwidth: float) -> Case:
    def workload(quick: bool) -> SimpleNamespace:
        samples, points = (uniform(200 if quick else count, 2, "float32", seed) for seed in (0, 1))
        return SimpleNamespace(
            kernel="matern",
            bandwidth=bandwidth,
            grid=points,
            samples=samples,
            values=field(samples),
            max_distance=None,
        )

    def error(data: SimpleNamespace, result: Any) -> Accuracy:
        return oracle.smooth_accuracy(
            "matern", bandwidth, data.grid[:50], data.samples, data.values, result[:50]
        )

    tools = [tool for tool in _TOOLS if tool.name != "gpukern-separable"]
    return Case(
        name=f"methods/matern-{count}-{bandwidth}",
        title=f"Matérn 3/2 at {count:,} points from as many uniform samples, bandwidth {bandwidth}",
        workload=workload,
        tools=tools,
        error=error,
        targets=[Within(1.25, of=[tool.name for tool in tools[1:]])],
        together=True,
        budget=0.1,
    )


_SWEEP = itertools.product((1000, 30_000, 1_000_000), (64, 320, 1600), (0.002, 0.02, 0.2))
CASES = [_case(*point, clustered=index % 2 == 1) for index, point in enumerate(_SWEEP)]
CASES += [_at_points(count, bandwidth) for count in (6000, 25_000) for bandwidth in (0.01, 0.1)]
