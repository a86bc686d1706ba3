"""Targets with gaps: each is mapped from its own rows, and their blocks are put side by side."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpukern.engine.job import Progress
from gpukern.engine.rows import Where
from gpukern.operations.arguments import ShowProgress
from gpukern.operations.plan import PlanSummary
from gpukern.scale.batches import Targets
from gpukern.scale.recipe import Block


def target_sets(kinds: Sequence[Hashable]) -> list[Targets]:
    """The targets of each kind together. None is the kind of those that have no gaps and need no parting."""
    sets: dict[Hashable, list[int]] = {None: []}
    for c, kind in enumerate(kinds):
        sets.setdefault(kind, []).append(c)
    return [None] if len(sets) == 1 else [targets for targets in sets.values() if targets]


def side_by_side(sets: Sequence[Targets], blocks: Sequence[Block]) -> Block:
    """One block from that of each set. A node's effective size is the least that any target has."""
    if sets[0] is None:
        return blocks[0]
    tables, count = {}, sum(len(targets or ()) for targets in sets)
    for name, first in blocks[0].tables.items():
        if name == "sizes":
            tables[name] = np.min([block.tables[name] for block in blocks], axis=0)
            continue
        axis = first.ndim - 1 - (name == "gradients")
        tables[name] = np.empty((*first.shape[:axis], count, *first.shape[axis + 1 :]), first.dtype)
        for targets, block in zip(sets, blocks, strict=True):
            tables[name][(*[slice(None)] * axis, targets)] = block.tables[name]
    lost, far = (max(getattr(block, name) for block in blocks) for name in ("lost", "far"))
    plans = [block.plan for block in blocks if block.plan is not None]
    how = next((block for block in blocks if block.method), blocks[0])
    return Block(tables, lost, far, how.backend, how.method, in_turn(plans) if plans else None)


def in_turn(plans: Sequence[PlanSummary]) -> PlanSummary:
    """The plan of doing one after another."""
    totals: Any = {name: sum(getattr(plan, name) for plan in plans) for name in ("seconds", "result_memory")}
    return dataclasses.replace(plans[0], **totals)


@dataclass
class EachTarget:
    """The surfaces, or the sources, of several sets of targets, as one."""

    sets: Sequence[Targets]
    makers: Sequence[Any]

    def __call__(self, where: Where, progress: ShowProgress = False) -> Block:
        with Progress(progress) as bar:
            return side_by_side(
                self.sets, [make(where, bar.part(1 / len(self.sets))) for make in self.makers]
            )

    def describe(self, where: Where) -> PlanSummary:
        return in_turn([make.describe(where) for make in self.makers])


def by_target(sets: Sequence[Targets], maker: Callable[[Targets], Any]) -> Any:
    """What makes the block of all the targets, from ``maker(targets)`` of each set."""
    return maker(None) if sets[0] is None else EachTarget(sets, [maker(targets) for targets in sets])
