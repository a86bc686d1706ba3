"""A surface is a fitted interpolator: it gives the block of any rows. Targets with gaps have one each."""

from __future__ import annotations

import abc
import dataclasses
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpukern.engine.job import Progress
from gpukern.engine.rows import Where
from gpukern.geometry.grid import Grid
from gpukern.io.layers import Layer
from gpukern.io.samples import Targets
from gpukern.operations.arguments import ShowProgress
from gpukern.operations.plan import PlanSummary


@dataclass(eq=False)
class Block:
    """Finished rows. A table is shaped like them, then has any axis of targets, and then any further axis."""

    tables: dict[Layer, np.ndarray]
    #: Rows that are NaN because their weights sum to zero, and rows beyond the recipe's ``far``.
    lost: int = 0
    far: int = 0
    backend: str | None = None
    method: str | None = None
    #: How it was computed, if that was in one go.
    plan: PlanSummary | None = None

    def __sizeof__(self) -> int:
        return sum(table.nbytes for table in self.tables.values())


class Surface(abc.ABC):
    """It pickles, and a row's value does not depend on what other rows are asked for."""

    @abc.abstractmethod
    def __call__(self, where: Where, progress: ShowProgress = False) -> Block: ...

    @abc.abstractmethod
    def describe(self, where: Where) -> PlanSummary:
        """What calling it would cost."""

    def starter(self, client: Any) -> Callable[[Grid], Any]:
        """What starts the block of a chunk on a cluster, and gives its future."""
        # This goes to each worker once. Unlike scattered data, a task's result outlives a worker.
        return functools.partial(
            client.submit, _call_first, client.submit(tuple, [self], pure=False), pure=False
        )


def _call_first(shared: tuple[Surface], chunk: Grid) -> Block:
    return shared[0](chunk)


def side_by_side(sets: Sequence[Targets], blocks: Sequence[Block]) -> Block:
    """One block from that of each set. A layer that the targets share takes the least that any has."""
    if sets[0] is None:
        return blocks[0]
    tables, count = {}, sum(len(targets or ()) for targets in sets)
    for layer, first in blocks[0].tables.items():
        if not layer.per_target:
            tables[layer] = np.min([block.tables[layer] for block in blocks], axis=0)
            continue
        axis = first.ndim - 1 - (layer.axis is not None)
        tables[layer] = np.empty((*first.shape[:axis], count, *first.shape[axis + 1 :]), first.dtype)
        for targets, block in zip(sets, blocks, strict=True):
            tables[layer][(*[slice(None)] * axis, targets)] = block.tables[layer]
    lost, far = max(block.lost for block in blocks), max(block.far for block in blocks)
    plans = [block.plan for block in blocks if block.plan is not None]
    how = next((block for block in blocks if block.method), blocks[0])
    return Block(tables, lost, far, how.backend, how.method, in_turn(plans) if plans else None)


def in_turn(plans: Sequence[PlanSummary]) -> PlanSummary:
    """The plan of doing one after another."""
    seconds, result = sum(plan.seconds for plan in plans), sum(plan.result_memory for plan in plans)
    return dataclasses.replace(plans[0], seconds=seconds, result_memory=result)


@dataclass
class EachTarget(Surface):
    """The surfaces of several sets of targets, as one."""

    sets: Sequence[Targets]
    surfaces: Sequence[Surface]

    def __call__(self, where: Where, progress: ShowProgress = False) -> Block:
        with Progress(progress) as bar:
            blocks = [surface(where, bar.part(1 / len(self.sets))) for surface in self.surfaces]
        return side_by_side(self.sets, blocks)

    def describe(self, where: Where) -> PlanSummary:
        return in_turn([surface.describe(where) for surface in self.surfaces])


def by_target(sets: Sequence[Targets], surface: Callable[[Targets], Surface]) -> Surface:
    """The surface of all the targets, from ``surface(targets)`` of each set."""
    return surface(None) if sets[0] is None else EachTarget(sets, [surface(targets) for targets in sets])
