"""Estimate each main job's time on an H100, from its ledger and its kernels' instruction counts.

Only the host's share is measured, and on this machine. It needs the ``test`` extra and g++, and no GPU.
"""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple
from unittest import mock

import numpy as np

from gpukern.backends.cuda.launcher import Launcher
from gpukern.backends.cuda.source import Variant
from gpukern.backends.protocol import BLOCK
from gpukern.sizes import round_up
from tools import ledger, nvrtc, sass

#: Assumed, not measured: half of PCIe 5's peak, and three quarters of the memory's, in bytes a second;
_BUS, _MEMORY = 25e9, 2.5e12
#: the share of its issue slots that an inner loop keeps busy; and CuPy's and the driver's time for one
#: launch or wait.
_BUSY, _CALL_SECONDS = 0.7, 10e-6
#: Instructions that an H100 issues in the time of one special-function result.
_SPECIAL = 8


class Seconds(NamedTuple):
    """The parts of an estimate. Their sum assumes that none overlaps another."""

    host: float
    driver: float
    bus: float
    memory: float
    arithmetic: float


def _work(variant: Variant, arguments: tuple[Any, ...]) -> float | None:
    """In the unit of `sass.inner_loop`, from a launch's arguments; None for a kernel that it cannot count."""
    match variant.name:
        case "reduce":
            _, _, rows, _, samples, *_, before, _, chunks, _, _, _, _ = arguments
            return int(chunks) * (int(rows) * int(samples) if before is None else BLOCK * int(before[-1]))
        case "outer":
            *_, before, _, chunks, _, _ = arguments
            return int(chunks) * BLOCK**2 * int(before[-1])
        case "fill":
            return int(arguments[2]) * int(arguments[4])
        case "matmul":
            height, inner, width = map(int, arguments[4:7])
            return round_up(height, BLOCK) * round_up(inner, 16) * round_up(width, BLOCK)
        case "scatter" if not variant["TERMS"]:  # by every tile that a footprint from its cell could reach
            width, _, positions, _, columns = arguments[:5]
            sides = [variant[f"TILE_{axis}"] for axis in "ZYX"][-variant["DIM"] :]
            points = math.prod(int(width) + variant["CELL"] + side - 2 for side in sides)
            return len(positions) * points * round_up(int(columns), variant["COLUMNS"])
    return None


@functools.cache
def _slots(variant: Variant) -> float:
    """Issue slots for one unit of work. A float64 instruction takes two."""
    loop = sass.inner_loop(variant, nvrtc.compile_variant(variant, "sm_90"))
    return max(loop.instructions * (1 if variant.dtype == np.float32 else 2), _SPECIAL * loop.special)


def estimate(
    workload: ledger.Workload, side: int, samples: int, repeats: int, replay: bool = False
) -> Seconds:
    launches: list[tuple[Any, ...]] = []
    run = Launcher.run

    def watched(launcher: Launcher, variant: Variant, blocks: int, seconds: float, *arguments: Any) -> None:
        launches.append((launcher.card, variant, blocks * seconds, arguments))
        run(launcher, variant, blocks, seconds, *arguments)

    with mock.patch.object(Launcher, "run", watched):
        counted, host = ledger.measure(workload, side, samples, repeats, launches.clear)
    if replay:
        _, host = ledger.measure(workload, side, samples, replay=True)
    arithmetic = 0.0
    for card, variant, planned, arguments in launches:
        work = _work(variant, arguments)
        arithmetic += planned if work is None else work * _slots(variant) / card.instructions
    driver, bus = (counted.launches + counted.waits) * _CALL_SECONDS, (counted.up + counted.down) / _BUS
    return Seconds(host, driver, bus, counted.traffic / _MEMORY, arithmetic / _BUSY)


def main(arguments: list[str] | None = None) -> None:
    given = ledger.parse("python -m tools.estimate", __doc__, arguments)
    row = "{:<14}{:>6}{:>9}{:>9}{:>9}{:>9}{:>12}{:>11}".format
    print(row("job, in ms", "side", *Seconds._fields, "ESTIMATE"))
    for name in given.jobs:
        workload = ledger.WORKLOADS[name]
        parts = estimate(workload, given.side, given.samples, given.repeats, given.replay)
        figures = (f"{1e3 * seconds:.1f}" for seconds in (*parts, sum(parts)))
        print(row(name, given.side // workload.shrink, *figures), flush=True)


if __name__ == "__main__":
    main()
