"""Fitting the cost model's constants to this machine.

Every method is timed on a sweep of jobs. The constants are then moved, by least squares on logarithms, until
the plans' estimates match. One that the sweep hardly depends on stays near where it is.
"""

from __future__ import annotations

import contextlib
import itertools
import math
import re
import timeit
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy.optimize import least_squares

import gpukern as gk
from bench.workloads import field, uniform
from gpukern import costs
from gpukern.io.atomic import atomic_path

#: A constant may move by a factor of e for the price of this error, in the logarithm of one job's time.
_RELUCTANCE = 0.3
#: Jobs that are planned to take longer than this many seconds are left out.
_LONGEST = 1.0

#: A kernel, the rows, the samples and their values; and the keywords of a smooth.
Trial = tuple[tuple[Any, ...], dict[str, str]]


def constants() -> dict[str, float]:
    return {name: value for name, value in vars(costs).items() if name.isupper()}


@contextlib.contextmanager
def assuming(values: Mapping[str, float]) -> Iterator[None]:
    before = constants()
    vars(costs).update(values)
    try:
        yield
    finally:
        vars(costs).update(before)


def trials(backend: str, quick: bool) -> list[Trial]:
    """Few and many samples and rows, narrow and wide kernels, and grids that are mostly far nodes."""
    found = []
    sizes = [(300, 24)] if quick else [(2000, 200), (200_000, 200), (20_000, 1200), (500_000, 1200)]
    kernels = [gk.Gaussian(bandwidth=0.004), gk.Gaussian(bandwidth=0.04), gk.Exponential(bandwidth=0.02)]
    for (count, side), kernel, layout in itertools.product(sizes, kernels, ("grid", "far", "points")):
        samples = uniform(count, 2, "float32") * (0.4 if layout == "far" else 1)
        where = (
            uniform(side**2 // 4, 2, "float32", 1)
            if layout == "points"
            else gk.Grid([(0, 1)] * 2, shape=side)
        )
        for method in ("direct", "spread", "separable", "nearby"):
            trial = (kernel, where, samples, field(samples)), {"method": method, "backend": backend}
            with contextlib.suppress(ValueError):  # the method cannot serve
                found += [trial] * (estimate(trial) < _LONGEST)
    return found


def estimate(trial: Trial) -> float:
    return gk.plan(*trial[0], **trial[1]).seconds


def timed(trial: Trial) -> float:
    """The least of three calls, of which the first may compile."""
    return min(timeit.repeat(lambda: gk.smooth(*trial[0], **trial[1]), number=1, repeat=3))


def misfit(jobs: Sequence[Trial], seconds: Sequence[float], values: Mapping[str, float]) -> np.ndarray:
    """The logarithm of each estimate over its measured time."""
    with assuming(values):
        return np.log(np.array(list(map(estimate, jobs))) / seconds)


def fit(jobs: Sequence[Trial], seconds: Sequence[float], names: Sequence[str]) -> dict[str, float]:
    start = constants()

    def moved(logs: np.ndarray) -> dict[str, float]:
        return {name: start[name] * math.exp(log - 1) for name, log in zip(names, logs, strict=True)}

    def residuals(logs: np.ndarray) -> np.ndarray:
        return np.r_[misfit(jobs, seconds, moved(logs)), _RELUCTANCE * (logs - 1)]

    # The logarithms count from 1, because SciPy's steps for its differences are relative.
    return moved(least_squares(residuals, np.ones(len(names)), diff_step=0.02, loss="soft_l1", max_nfev=6).x)


def rewritten(source: str, values: Mapping[str, float]) -> str:
    for name, value in values.items():
        source = re.sub(rf"(?m)^{name} = .*$", f"{name} = {value:.2g}".replace("e+", "e"), source)
    return source


def main(backend: str, quick: bool, write: bool) -> None:
    jobs = trials(backend, quick)
    seconds = list(map(timed, jobs))
    # The other constants serve every backend, so they follow the one that large jobs run on.
    of_numpy = [name for name in constants() if name.startswith(("NUMPY", "UNCOMPILED"))]
    values = fit(
        jobs, seconds, of_numpy if backend == "numpy" else [n for n in constants() if n not in of_numpy]
    )
    print(f"{'constant':<22}{'now':>9}{'fitted':>9}")
    for name, value in values.items():
        print(f"{name:<22}{constants()[name]:>9.2g}{value:>9.2g}")
    before, after = (math.exp(np.median(np.abs(misfit(jobs, seconds, v)))) for v in ({}, values))
    print(f"\nOver {len(jobs)} jobs, the median misfit is {before:.2f}x now, and {after:.2f}x as fitted.")
    if write:
        path = Path(costs.__file__)
        with atomic_path(path) as temporary:
            temporary.write_text(rewritten(path.read_text(encoding="utf-8"), values), encoding="utf-8")
        print(f"wrote {path}")
