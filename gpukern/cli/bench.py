"""`gpukern bench`: how fast each backend that works here is, and how right."""

import argparse
import functools
import math
import platform
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import gpukern as gk
from gpukern.cli import flags
from gpukern.cli.report import Report
from gpukern.interface.card_check import default_threads, survey

_BANDWIDTH = 0.02
#: Rows of a result that are checked against direct differences in float64.
_CHECKED = 8
#: The part of `--seconds` that goes on timing. Compiling and checking get the rest.
_TIMED_SHARE = 0.5


class _Task(NamedTuple):
    """`make(n, dtype, backend)` gives a call of size n, and a measure of its result's error."""

    title: str
    unit: str
    least: int
    most: int
    make: Callable[..., tuple[Callable[[], np.ndarray], Callable[[np.ndarray], float]]]


def _samples(count: int, dtype: str, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    points = np.random.default_rng(seed).random((count, 2)).astype(dtype)
    return points, np.sin(9 * points[:, 0]) * np.cos(7 * points[:, 1])


def _exponents(point: np.ndarray, samples: np.ndarray) -> np.ndarray:
    offsets = samples - point.astype(np.float64)
    return np.einsum("ij,ij->i", offsets, offsets) / (-2 * _BANDWIDTH**2)


def _smooth_error(found: np.ndarray, points: np.ndarray, samples: np.ndarray, values: np.ndarray) -> float:
    truth = []
    for point in points:
        exponents = _exponents(point, samples)
        truth.append(np.average(values, weights=np.exp(np.maximum(exponents - exponents.max(), -100))))
    return float(np.abs(found - np.array(truth)).max() / np.ptp(values))


def _scattered(n: int, dtype: str, backend: str) -> tuple[Callable, Callable]:
    (samples, values), (points, _) = _samples(n, dtype), _samples(n, dtype, seed=1)
    kernel, rows = gk.Gaussian(bandwidth=_BANDWIDTH), slice(None, None, n // _CHECKED)
    return (
        lambda: gk.smooth(kernel, points, samples, values, backend=backend, method="direct"),
        lambda found: _smooth_error(found[rows], points[rows], samples, values),
    )


def _matrix(n: int, dtype: str, backend: str) -> tuple[Callable, Callable]:
    (samples, _), (points, _) = _samples(n, dtype), _samples(n, dtype, seed=1)
    kernel, rows = gk.Gaussian(bandwidth=_BANDWIDTH), slice(None, None, n // _CHECKED)
    return (
        lambda: gk.kernel_matrix(kernel, points, samples, backend=backend),
        lambda found: np.abs(found[rows] - np.exp([_exponents(p, samples) for p in points[rows]])).max(),
    )


def _grid(n: int, dtype: str, backend: str) -> tuple[Callable, Callable]:
    samples, values = _samples(n * n // 16, dtype)
    kernel, grid = gk.Gaussian(bandwidth=_BANDWIDTH), gk.Grid([(0, 1), (0, 1)], shape=n)
    i, j = np.random.default_rng(1).integers(n, size=(2, _CHECKED))
    nodes = np.column_stack([grid.axes[0][i], grid.axes[1][j]])
    return (
        lambda: gk.smooth(kernel, grid, samples, values, backend=backend),
        lambda found: _smooth_error(found[i, j], nodes, samples, values),
    )


_TASKS = {
    "smooth": _Task("{0:,} samples at {0:,} points", "pairs", 256, 1 << 18, _scattered),
    "matrix": _Task("{0:,} x {0:,} entries", "entries", 256, 1 << 13, _matrix),
    "grid": _Task("{0:,} x {0:,} nodes, 16 to a sample", "nodes", 64, 1 << 12, _grid),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--backend", choices=("cuda", "numba", "numpy"), help="time only this one")
    parser.add_argument("--dtype", choices=("float32", "float64"), default="float32")
    parser.add_argument("--seconds", type=float, default=20, help="about how long to take (default: 20)")
    flags.add_json(parser)


def run(args: argparse.Namespace) -> int:
    if not 0 < args.seconds < math.inf:
        raise ValueError(f"--seconds must be positive, not {args.seconds:g}")
    statuses = [status for status in survey() if args.backend in (None, status.name)]
    if args.backend and not statuses[0].available:
        raise gk.BackendUnavailable(f"the {args.backend} backend cannot run: {statuses[0].detail}")
    share = args.seconds * _TIMED_SHARE / (len(_TASKS) * sum(status.available for status in statuses))
    report, cpu, threads = Report(), cpu_name(), default_threads()
    timings: list[dict[str, Any]] = []
    machine = {"cpu": cpu, "cores": threads, "version": gk.__version__}
    unavailable = {status.name: status.detail for status in statuses if not status.available}
    report.add("cpu", f"{cpu}, {threads} cores", **machine, unavailable=unavailable)
    report.add("work", f"a Gaussian kernel in 2-D, in {args.dtype}", dtype=args.dtype, timings=timings)
    for status in statuses:
        report.add(status.name, status.detail if status.available else f"unavailable: {status.detail}")
        for name, task in _TASKS.items() if status.available else ():
            if sys.stderr.isatty():
                print(f"timing {status.name}: {name}".ljust(30), end="\r", file=sys.stderr, flush=True)
            found = _time(task, functools.partial(task.make, dtype=args.dtype, backend=status.name), share)
            timings.append({"backend": status.name, "task": name} | found)
            report.add(
                f"  {name}",
                f"{found['per_second'] / 1e6:>9,.1f} million {task.unit + '/s':<10} "
                f"error {found['error']:.0e}  ({task.title.format(found['size'])}: {found['seconds']:.3g} s)",
            )
    report.show(args.json)
    return 0


def _seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def _time(task: _Task, make: Callable[[int], tuple[Callable, Callable]], budget: float) -> dict[str, Any]:
    """Double the size, and so quadruple the work, until a call is long enough to time within `budget`."""
    size = task.least
    call, error = make(size)
    first = _seconds(call)
    # A new size may bring a new method to compile, so a slow call gets a second chance.
    while size < task.most and any(_seconds(call) < budget / 20 for _ in range(2)):
        size *= 2
        call, error = make(size)
    worst = float(error(call()))
    median = statistics.median(_seconds(call) for _ in range(3))
    return {
        "size": size,
        "seconds": median,
        "per_second": size**2 / median,
        "first_seconds": first,
        "error": worst,
    }


def cpu_name() -> str:
    if sys.platform == "darwin":
        return subprocess.check_output(
            ["/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"], text=True
        ).strip()
    lines = Path("/proc/cpuinfo").read_text().splitlines() if sys.platform == "linux" else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return names[0] if names else platform.processor() or platform.machine()
