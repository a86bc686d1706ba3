"""Points and samples are uniform in the unit box, and the bandwidth is 0.1 up to three dimensions.

A smooth's error is a share of the values' range, and a sum's a share of `K @ abs(w)`. The peers' coordinates
are scaled, and their arrays placed, before the clock starts. Ours are checked and prepared within the call.
Targets are judged with `method="direct"`, which visits every pair as the peers do.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np

import gpukern as gk
from bench import peers
from bench.case import Case, Tool
from bench.targets import Faster, Within
from bench.workloads import DTYPES, kernel_of, scattered_call, scattered_case

TITLE = "Sums and smooths at scattered points"

_OURS = Tool("gpukern", partial(scattered_call, method="direct"), note='method="direct"')
_AUTO = Tool("gpukern-auto", scattered_call, note="the default, which need not visit every pair")
_RIVALS = ("jax", "torch", "pykeops", "scikit-learn")


def _baseline(dtype: str) -> Case:
    direct = partial(scattered_call, method="direct")
    tools = [
        Tool("gpukern", partial(direct, backend="numba"), note='backend="numba"'),
        Tool("gpukern-numpy", partial(direct, backend="numpy"), note='backend="numpy"', once=True),
        peers.scikit_learn(),
    ]
    targets = [
        Faster(20 if dtype == "float32" else 10, than="scikit-learn"),
        Faster(1, than="scikit-learn", tool="gpukern-numpy"),
    ]
    return scattered_case(f"sums/backends-{dtype}", 65_536, 20_000, 2, dtype, tools=tools, targets=targets)


def _low_dimension(dtype: str) -> Iterator[Case]:
    gaussian, matern, others = (8, 6, 5) if dtype == "float32" else (5, 3, 3)
    # The slower peers do 2,500 rows, about a quarter of a second's work, whose time grows in proportion.
    rows = 50_000 if dtype == "float32" else 20_000
    part = rows // 2500
    for name, dim, kernel, smooth, factor in (
        ("gaussian-2d", 2, "gaussian", True, gaussian),
        ("gaussian-3d", 3, "gaussian", False, gaussian),
        ("exponential-2d", 2, "exponential", True, others),
        ("matern-3d", 3, "matern", False, matern),
        ("gaussian-10d", 10, "gaussian", True, others),
    ):
        usual = [peers.jax(broadcast=True, part=part)] * (name == "gaussian-2d")
        yield scattered_case(
            f"sums/{name}-{dtype}",
            rows,
            20_000,
            dim,
            dtype,
            kernel=kernel,
            smooth=smooth,
            tools=[
                _OURS,
                *[_AUTO] * (dim <= 3),
                peers.jax(),
                *usual,
                peers.torch(part),
                peers.keops(part),
                peers.scikit_learn(part),
            ],
            targets=[Faster(factor, than=_RIVALS)],
        )


def _lopsided(dtype: str) -> Iterator[Case]:
    targets = [Within(1.5, of=f"sums/gaussian-2d-{dtype}:gpukern", measure="pair_seconds")]
    for name, rows, count in (("few-rows", 121, 10_000_000), ("few-samples", 10_000_000, 121)):
        yield scattered_case(f"sums/{name}-{dtype}", rows, count, 2, dtype, tools=[_OURS], targets=targets)


def _product(data: SimpleNamespace) -> Callable[[], Any]:
    out = np.empty((len(data.points), len(data.samples)), data.points.dtype)
    return lambda: np.matmul(data.points, data.samples.T, out=out)


def _wide(dtype: str) -> Iterator[Case]:
    ahead = Faster(1.5, than="scikit-learn")
    product = Tool("product", _product, note="X @ Y.T alone, into a ready array", judged=False)
    for name, side, dim, columns, rows, more_tools, more_targets in (
        ("100d", 10_000, 100, 1, 256, [], []),
        ("784d", 4096, 784, 1, 1024, [product], [Within(1.25, of="product")]),
        ("64-columns", 10_000, 3, 64, 256, [], []),
    ):
        yield scattered_case(
            f"sums/{name}-{dtype}",
            side,
            side,
            dim,
            dtype,
            smooth=False,
            columns=columns,
            tools=[_OURS, peers.scikit_learn(rows=rows), *more_tools],
            targets=[ahead, *more_targets],
        )


def _three_lines(data: SimpleNamespace) -> Callable[[], Any]:
    from scipy.spatial.distance import cdist

    def smooth() -> np.ndarray:
        squared = cdist(data.points, data.samples, "sqeuclidean")
        weights = np.exp(-0.5 / data.bandwidth**2 * squared)
        return weights @ data.values / weights.sum(axis=1)

    return smooth


def _prepared(data: SimpleNamespace) -> Callable[[], Any]:
    return partial(gk.prepare(kernel_of(data), data.points, data.samples).smooth, data.values)


def _small() -> Case:
    tools = [
        Tool("gpukern", scattered_call, note="the default"),
        Tool("gpukern-prepared", _prepared),
        Tool("numpy", _three_lines, note="three lines, with SciPy's cdist"),
    ]
    targets = [Within(2.5, of="numpy"), Within(1, of="numpy", tool="gpukern-prepared")]
    return scattered_case("sums/small", 100, 100, 2, "float64", tools=tools, targets=targets, together=True)


CASES = [
    _small(),
    *map(_baseline, DTYPES),
    *(case for family in (_low_dimension, _lopsided, _wide) for dtype in DTYPES for case in family(dtype)),
]
