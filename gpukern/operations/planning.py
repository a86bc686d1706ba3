"""What a smooth would do, without doing it."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, Unpack

from gpukern.engine.rows import shape_of
from gpukern.kernels.base import Kernel
from gpukern.operations.arguments import Call, Settings
from gpukern.operations.weighted import ADVICE, Weighted
from gpukern.sizes import format_bytes


@dataclass(frozen=True)
class Plan:
    """``memory`` is working memory and ``result_memory`` the result's, in bytes. ``seconds`` comes from a
    fixed model of a typical machine, and leaves out compiling."""

    method: str
    backend: str
    dtype: str
    threads: int
    tile: tuple[int, ...]
    tiles: int
    memory: int
    result_memory: int
    seconds: float

    def __str__(self) -> str:
        threads = f", {self.threads} thread{'s' * (self.threads > 1)}" * (self.backend != "cuda")
        return (
            f"method: {self.method}\n"
            f"backend: {self.backend} ({self.dtype}{threads})\n"
            f"tiles: {self.tiles:,} of {' x '.join(f'{n:,}' for n in self.tile)}\n"
            f"memory: {format_bytes(self.memory)} working, {format_bytes(self.result_memory)} result\n"
            f"estimated time: {_duration(self.seconds)}"
        )


def _duration(seconds: float) -> str:
    size, unit = next(((s, u) for s, u in ((3600, "h"), (60, "min"), (1, "s")) if seconds >= 2 * s), (1, "s"))
    return f"{float(f'{seconds / size:.2g}'):g} {unit}"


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
) -> Plan:
    """The method, tiles, memory and time of `smooth` with the same arguments.

    Without ``values`` it plans for one column. ``degree=1`` plans a local-linear fit.
    """
    settings["progress"] = False
    with Call((points, samples, values, sample_weight), **settings) as call:
        if values is None:
            values = call.samples(samples)[:, 0]
        weighted = Weighted(call, k, points, samples, values, sample_weight, method, tol, moments=degree == 1)
        shape = (*shape_of(weighted.where), weighted.problem.columns.width - 1)
        call.require_room(shape, ADVICE)
        job = weighted.start()
        choice = weighted.choose(job, max_distance)
        estimate = choice.estimate
        return Plan(
            choice.name,
            job.backend.name,
            job.dtype.name,
            job.threads,
            estimate.tile,
            estimate.tiles,
            estimate.memory,
            math.prod(shape) * call.result_type.itemsize,
            float(estimate.seconds),
        )
