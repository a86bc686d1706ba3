"""What a table is to hold, and how it is to be computed: a smooth, all but its samples and rows."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from gpukern.backends.protocol import moment_count
from gpukern.engine.rows import Where
from gpukern.geometry.grid import Grid
from gpukern.geometry.spaces import Geometry
from gpukern.io.samples import Samples
from gpukern.kernels.base import Kernel
from gpukern.methods import choice
from gpukern.operations.arguments import Call
from gpukern.operations.plan import Plan, PlanSummary
from gpukern.operations.smooths import Smooth
from gpukern.scale.batches import Outline, task_memory

Places = TypeVar("Places", Grid, np.ndarray)


def in_unit_box(box: np.ndarray, where: Places) -> Places:
    """``box`` is the origin and the sides."""
    if isinstance(where, Grid):
        return Grid(((np.transpose(where.bounds) - box[0]) / box[1]).T, shape=where.shape)
    # An array on a card takes a number, but not a host's array.
    columns = [(where[:, a].astype(np.float64) - low) / side for a, (low, side) in enumerate(box.T.tolist())]
    return np.stack(columns, axis=1)


@dataclass(frozen=True, eq=False)
class Recipe:
    kernel: Kernel
    dtype: np.dtype
    max_distance: Any = None
    degree: int = 0
    gradients: bool = False
    #: Whether effective sample sizes are wanted.
    sizes: bool = False
    #: The origin and sides of the unit box, if the kernel works in it.
    unit_box: np.ndarray | None = None
    #: A distance per axis, beyond which a block counts its rows.
    far: np.ndarray | None = None
    #: If the samples come in batches: an `Outline`'s extremes and count, of all of them so far.
    extremes: Samples | None = None
    count: int = 0
    method: str = "auto"
    tol: float | None = None
    backend: str | None = None
    memory: int | str | None = None
    threads: int | None = None
    geometry: Geometry | None = None

    def in_batches(self, outline: Outline, **changes: Any) -> Recipe:
        """For samples that come in batches, each under a task's fixed budget."""
        known: Any = {
            "extremes": outline.extremes,
            "count": outline.count,
            "memory": task_memory(self.memory),
        }
        return dataclasses.replace(self, **known | changes)

    def settings(self, **changes: Any) -> Any:
        names = "backend", "memory", "dtype", "threads", "geometry"
        return {name: getattr(self, name) for name in names} | changes

    @property
    def tolerance(self) -> float:
        return Call((), **self.settings()).tolerance(self.tol)

    def planes(self, dim: int, columns: int) -> int:
        """How many float64 numbers an accumulator needs for each row."""
        sums = moment_count(dim, 1 + columns) if self.degree else 1 + columns
        return sums + 1 + 4 * self.sizes + 2 * self.kernel.traits(dim).signed

    def placed(self, where: Places) -> Places:
        """Points, or a grid, in the coordinates that the kernel works in."""
        return where if self.unit_box is None else in_unit_box(self.unit_box, where)

    def smooth(self, call: Call, where: Where, batch: Samples, *, blanked: bool = True) -> Smooth:
        """One batch's smooth, at rows that are `placed`. Unless it is ``blanked``, it plans for every row."""
        plan = Plan(call, self.kernel, where, self.placed(batch.points), self.method, self.tol)
        box = None if self.extremes is None else self.placed(self.extremes.points.astype(np.float64))
        distance = self.max_distance if blanked else None
        return Smooth(
            call,
            plan,
            batch.values,
            batch.weights,
            distance,
            degree=self.degree,
            gradients=self.gradients,
            box=box,
        )

    def describe(self, where: Where, batch: Samples) -> PlanSummary:
        with Call((), **self.settings()) as call:
            return self.smooth(call, self.placed(where), batch).describe()

    def check(self, where: Where) -> None:
        """Refuse, before any work and without starting a backend, what every batch would refuse."""
        assert self.extremes is not None
        with Call((), **self.settings()) as call:
            smooth = self.smooth(call, self.placed(where), self.extremes)
            smooth.finisher()
            choice.require_able(self.method, smooth.problem)
