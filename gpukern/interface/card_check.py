"""What can run on this machine, and small jobs that between them launch every CUDA kernel, beside NumPy."""

from __future__ import annotations

import contextlib
import functools
import importlib.metadata
import math
import platform
import textwrap
import time
import traceback
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

import gpukern as gk
from gpukern import backends
from gpukern.backends import survey
from gpukern.backends.cuda import driver
from gpukern.backends.cuda.diagnosis import numba_cuda_obstacle
from gpukern.engine.job import default_threads

__all__ = ["default_threads", "survey"]

PASSED, FAILED, SKIPPED = "ok", "FAILED", "skipped"
#: Shares of the largest result. In float32 each backend may be off by 1e-5 of the values' whole range.
_FLOAT32, _FLOAT64 = 5e-5, 1e-8
#: The innermost frames of a traceback that say where a job failed.
_FRAMES = 4
_PACKAGES = ("numpy", "scipy", "scikit-learn", "numba", "numba-cuda", "torch", "jax")

_RANDOM = np.random.default_rng(0)
_X, _WIDE = _RANDOM.random((3000, 2), np.float32), _RANDOM.random((300, 40), np.float32)
_Y = np.sin(9 * _X[:, 0]) + _X[:, 1]
_GRID = gk.Grid([(0, 1), (0, 1)], shape=(70, 50))
_GAUSSIAN, _BROAD = gk.Gaussian(bandwidth=0.1), gk.Gaussian(bandwidth=2.0)


class CardTrial(NamedTuple):
    """``run(backend)`` launches ``kernels``, among others that earlier trials have tried."""

    name: str
    kernels: tuple[str, ...]
    run: Callable[[str], Any]
    tolerance: float = _FLOAT32
    obstacle: Callable[[], str | None] = lambda: None


class Finding(NamedTuple):
    name: str
    verdict: str
    detail: str
    seconds: float = 0.0

    def __str__(self) -> str:
        first, _, rest = self.detail.partition("\n")
        line = f"{self.verdict:<8}{self.name:<24}{self.seconds:5.1f} s  {first}"
        return f"{line}\n{textwrap.indent(rest, ' ' * 8)}".rstrip()


def _smooth(kernel: gk.Kernel, where: Any, method: str) -> Callable[[str], Any]:
    return lambda backend: gk.smooth(kernel, where, _X, _Y, method=method, backend=backend)


def _in_place(backend: str) -> Any:
    """A map that is fitted to arrays on the card, and read there."""
    move = driver.load().asarray if backend == "cuda" else np.asarray
    model = gk.GridRegressor(_GAUSSIAN, shape=30, lookup="linear", method="direct", backend=backend)
    found = model.fit(move(_X), move(_Y)).predict(move(_X))
    return found.get() if backend == "cuda" else found


def _kriged(method: str, backend: str) -> Any:
    """A fit on the card would launch no other kernel of ours, and compile dozens of CuPy's."""
    model = gk.Kriging(gk.Matern(bandwidth=0.2), 0.01, method=method, backend="numpy")
    model.fit(_X[:200].astype(np.float64), _Y[:200])
    return model.set_params(backend=backend).predict(_X[200:300], return_std=True)


@gk.custom_kernel
def _bell(x: Any, y: Any) -> float:
    return math.exp(-((x[0] - y[0]) ** 2))


TRIALS = (
    CardTrial("matrix", ("pack", "fill"), lambda b: gk.kernel_matrix(_GAUSSIAN, _X[:300], backend=b)),
    CardTrial("direct sums", ("reduce", "merge"), _smooth(_GAUSSIAN, _X[:100], "direct")),
    CardTrial("spread to a grid", ("cells", "scatter", "carry"), _smooth(_GAUSSIAN, _GRID, "spread")),
    CardTrial("spread to points", ("gather",), _smooth(_GAUSSIAN, _X[:500], "spread")),
    CardTrial("nearby", ("curve", "boxes", "search"), _smooth(gk.Wendland(bandwidth=0.1), _GRID, "nearby")),
    CardTrial("separable", ("outer",), _smooth(_GAUSSIAN, _GRID, "separable")),
    CardTrial("wide matrix", ("fill_wide",), lambda b: gk.kernel_matrix(_BROAD, _WIDE, backend=b)),
    CardTrial("wide sums", ("reduce_wide",), lambda b: gk.smooth(_BROAD, _WIDE, _WIDE, _Y[:300], backend=b)),
    CardTrial("nearest", ("nearest",), lambda b: gk.nearest(_X[:300], _X, 3, backend=b)[0]),
    CardTrial("wide nearest", ("sift",), lambda b: gk.nearest(_WIDE, _WIDE, 3, backend=b)[0]),
    CardTrial("map on the card", ("look_up",), _in_place),
    CardTrial("exact kriging", ("matmul",), functools.partial(_kriged, "exact"), _FLOAT64),
    CardTrial(
        "kriging by patches",
        ("factor", "krige", "cover", "distinct", "totals"),
        functools.partial(_kriged, "patches"),
        _FLOAT64,
    ),
    CardTrial(
        "custom kernel",
        (),
        lambda b: gk.kernel_sum(_bell(), _X[:9], _X[:40], _Y[:40], backend=b),
        obstacle=numba_cuda_obstacle,
    ),
)


def software() -> dict[str, str]:
    """The versions that a bug report needs."""
    found = {platform.system(): platform.release()}
    for package in _PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            found[package] = importlib.metadata.version(package)
    if backends.status("cuda").available:
        cuda = driver.load().cuda
        found["CUDA driver"] = "{}.{}".format(*divmod(cuda.runtime.driverGetVersion() // 10, 100))
        found["NVRTC"] = "{}.{}".format(*cuda.nvrtc.getVersion())
    return found


def _judged(trial: CardTrial) -> tuple[str, str]:
    if reason := trial.obstacle():
        return SKIPPED, reason
    kernels = f" ({', '.join(trial.kernels)})" if trial.kernels else ""
    try:
        found, expected = (np.asarray(trial.run(backend), np.float64) for backend in ("cuda", "numpy"))
    except Exception as error:  # whatever it is, it is what the check is there to report
        frames = traceback.format_exception(error, limit=-_FRAMES)
        return FAILED, f"{type(error).__name__}{kernels}\n{''.join(frames)}"
    difference = np.abs(found - expected).max() / np.abs(expected).max()
    return PASSED if difference <= trial.tolerance else FAILED, f"differs by {difference:.0e}{kernels}"


def findings() -> Iterator[Finding]:
    if not (status := backends.status("cuda")).available:
        yield Finding("GPU", FAILED, status.detail)
        return
    for trial in TRIALS:
        start = time.monotonic()
        yield Finding(trial.name, *_judged(trial), time.monotonic() - start)
