"""Print what each main job asks of a card: bytes across the bus, waits, launches and host time.

The jobs run on the emulator, set up as an H100, so it needs the ``test`` extra and g++, and no GPU.
"""

from __future__ import annotations

import argparse
import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import gpukern as gk
from tests.cuda.device import emulated
from tests.cuda.emulator.ledger import Ledger, host_seconds, replayed

H100 = {"memory": 80 * 10**9, "processors": 132, "clock": 1.98e9}
#: The kernels that only add up. Unless a job's course depends on its sums, they need not run.
_SUMMING = ("reduce", "outer", "fill", "matmul", "carry", "scatter", "gather", "factor", "krige")
_BANDWIDTH = 0.01
_REPLAYS = 200


class Survey(NamedTuple):
    """Uniform samples in the unit square, a value for each, and a grid over it."""

    X: Any
    y: Any
    grid: gk.Grid


class Workload(NamedTuple):
    """``start`` does what is not counted, and returns the call that is. The grid's side and the square
    root of the number of samples are ``shrink`` times less than asked for."""

    start: Callable[[Survey], Callable[[], Any]]
    skipped: tuple[str, ...] = _SUMMING
    on_device: bool = True
    shrink: int = 1


def _smooth(kernel: gk.Kernel, **options: Any) -> Callable[[Survey], Callable[[], Any]]:
    return lambda s: lambda: gk.smooth(kernel, s.grid, s.X, s.y, backend="cuda", **options)


_GAUSSIAN = gk.Gaussian(bandwidth=_BANDWIDTH)


def _prepared(s: Survey) -> Callable[[], Any]:
    plan = gk.prepare(_GAUSSIAN, s.grid, s.X, method="spread")
    return lambda: plan.smooth(s.y)


def _far(s: Survey) -> Callable[[], Any]:
    return _smooth(_GAUSSIAN, method="spread")(s._replace(X=s.X * 0.8))


def _on_the_sphere(s: Survey) -> Callable[[], Any]:
    """The unit square is a degree of longitude and of latitude."""
    return _smooth(gk.Gaussian(bandwidth=111 * _BANDWIDTH), method="spread", geometry=gk.Sphere())(s)


def _map(**options: Any) -> Callable[[Survey], Callable[[], Any]]:
    return lambda s: lambda: gk.GridRegressor(shape=s.grid.shape, **options).fit(s.X, s.y)


_fit = _map(kernel=_GAUSSIAN, method="spread")


def _predict(s: Survey) -> Callable[[], Any]:
    model = _fit(s)()
    return lambda: model.predict(s.X)


def _kriging_fit(s: Survey) -> Callable[[], Any]:
    model = gk.Kriging(gk.Matern(bandwidth=5 * _BANDWIDTH), noise=1e-4, method="patches")
    return lambda: model.fit(s.X, s.y)


def _kriged(s: Survey) -> Callable[[], Any]:
    model = _kriging_fit(s)()
    return lambda: model.predict(s.grid, return_std=True)


def _simulated(s: Survey) -> Callable[[], Any]:
    model = _kriging_fit(s)()
    return lambda: model.simulate(s.grid, 25)


WORKLOADS = {
    "auto": Workload(_smooth(_GAUSSIAN)),
    "spread": Workload(_smooth(_GAUSSIAN, method="spread")),
    "prepared": Workload(_prepared),
    "host arrays": Workload(_smooth(_GAUSSIAN, method="spread"), on_device=False),
    "fit": Workload(_fit),
    "predict": Workload(_predict),
    "far nodes": Workload(_far, skipped=("reduce",)),
    "max_distance": Workload(_smooth(_GAUSSIAN, method="spread", max_distance=_BANDWIDTH / 5)),
    "nearby": Workload(_smooth(gk.Wendland(bandwidth=_BANDWIDTH), method="nearby")),
    "mixture": Workload(_smooth(gk.Matern(bandwidth=_BANDWIDTH), method="spread")),
    "separable": Workload(_smooth(_GAUSSIAN, method="separable")),
    "direct": Workload(_smooth(_GAUSSIAN, method="direct"), shrink=4),
    "angle": Workload(
        _smooth(gk.Gaussian(bandwidth=(2 * _BANDWIDTH, _BANDWIDTH), angle=30), method="spread")
    ),
    "periodic": Workload(_smooth(_GAUSSIAN, method="spread", geometry=gk.Periodic((1, None)))),
    "sphere": Workload(_on_the_sphere),
    "nearest": Workload(lambda s: lambda: gk.nearest(s.X, s.X, 8), skipped=("nearest",)),
    "barnes": Workload(_map(kernel=_GAUSSIAN, interpolator="barnes", method="spread")),
    # At a million samples no held-out error is measured, so none is for the smaller jobs that stand for them.
    "idw": Workload(_map(interpolator="idw", assess=False), shrink=4),
    "kriging": Workload(_kriged, skipped=("factor", "krige"), shrink=4),
    "kriging fit": Workload(_kriging_fit, skipped=(), shrink=4),
    "realizations": Workload(_simulated, skipped=("factor", "krige", "reduce"), shrink=4),
    "kriged map": Workload(_map(interpolator="kriging", assess=False), skipped=("krige",), shrink=4),
}


def measure(
    workload: Workload,
    side: int,
    samples: int,
    repeats: int = 1,
    begin: Callable[[], Any] = tuple,
    replay: bool = False,
) -> tuple[Ledger, float]:
    """The job's ledger, and the least of its host's CPU seconds over runs that each follow ``begin()``.

    With ``replay``, those seconds are of runs in which the emulator does no work.
    """
    X = np.random.default_rng(0).random((samples // workload.shrink**2, 2), np.float32)
    arrays, seconds = (X, np.sin(9 * X[:, 0]) + X[:, 1]), []
    with emulated(**H100) as xp:
        xp.machine.skipped = workload.skipped
        grid = gk.Grid([(0, 1), (0, 1)], shape=side // workload.shrink)
        gk.sqdist([[0.0]], backend="cuda")  # the check that the card works is made once in a process
        call = workload.start(Survey(*(map(xp.asarray, arrays) if workload.on_device else arrays), grid))
        for _ in range(repeats):
            begin()
            ledger, start = xp.new_ledger(), host_seconds()
            result = call()
            seconds.append(host_seconds() - start)
            del result
        counted = dataclasses.replace(ledger)
        return counted, replayed(call, _REPLAYS) if replay else min(seconds)


def parse(program: str, description: str | None, arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog=program, description=description)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"some of: {', '.join(WORKLOADS)}")
    parser.add_argument("--side", type=int, default=4096, help="nodes along each axis (default: 4096)")
    parser.add_argument("--samples", type=int, default=10**6, help="default: a million")
    parser.add_argument("--repeats", type=int, default=2, help="runs, of which the quickest is timed")
    parser.add_argument(
        "--replay",
        action="store_true",
        help="time the host with the emulator's answers repeated from a record",
    )
    given = parser.parse_args(arguments)
    if unknown := [name for name in given.jobs if name not in WORKLOADS]:
        parser.error(f"there is no job {unknown[0]!r}: choose from {', '.join(WORKLOADS)}")
    if given.side < 8 or given.samples < 16 or given.repeats < 1:
        parser.error("--side must be at least 8, --samples at least 16 and --repeats at least 1")
    given.jobs = given.jobs or list(WORKLOADS)
    return given


def main(arguments: list[str] | None = None) -> None:
    given = parse("python -m tools.ledger", __doc__, arguments)
    row = "{:<14}{:>6}{:>11}{:>13}{:>13}{:>7}{:>10}{:>9}".format
    print(row("job", "side", "samples", "bytes up", "bytes down", "waits", "launches", "host ms"))
    for name in given.jobs:
        workload = WORKLOADS[name]
        ledger, seconds = measure(workload, given.side, given.samples, given.repeats, replay=given.replay)
        sizes = given.side // workload.shrink, f"{given.samples // workload.shrink**2:,}"
        counts = (f"{count:,}" for count in (ledger.up, ledger.down, ledger.waits, ledger.launches))
        print(row(name, *sizes, *counts, f"{1e3 * seconds:.1f}"), flush=True)


if __name__ == "__main__":
    main()
