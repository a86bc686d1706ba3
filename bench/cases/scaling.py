"""Uniform float32 samples and a Gaussian of bandwidth 0.01, with errors as for the other grids.

Each step has ten times the samples, or ten times the nodes, of the one before.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from types import SimpleNamespace

from bench.case import Case, Tool
from bench.targets import Within
from bench.workloads import grid_call, grid_error, grid_method, gridding, uniform

TITLE = "Growth with samples and nodes"


def _workload(count: int, side: int, quick: bool) -> SimpleNamespace:
    return gridding(
        uniform(count // 2000 if quick else count, 2, "float32"), side // 64 if quick else side, 0.01
    )


def _series(grows: str, plot: str, steps: Sequence[tuple[int, int]]) -> Iterator[Case]:
    before = None
    for count, side in steps:
        name = f"scaling/{grows}-{count if grows == 'samples' else side}"
        yield Case(
            name=name,
            title=f"{side}² from {count:,} samples",
            workload=partial(_workload, count, side),
            tools=[Tool("gpukern", grid_call, facts=grid_method)],
            error=partial(grid_error, effort=1e8),
            targets=[Within(12, before, measure) for measure in ("seconds", "call_memory")] if before else [],
            bytes=4 * side**2 + 12 * count,
            curve=(plot, grows, count if grows == "samples" else side**2),
        )
        before = f"{name}:gpukern"


CASES = [
    *_series("samples", "A 2048² grid", [(count, 2048) for count in (100_000, 1_000_000, 10_000_000)]),
    *_series("nodes", "A million samples", [(1_000_000, side) for side in (810, 2560, 8096)]),
]
