"""Whole tables from blocks that come in any order."""

from __future__ import annotations

import collections
import math
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gpukern.engine.job import Progress
from gpukern.geometry.tiles import Tile, size_of
from gpukern.kernels.base import Kernel, unscaled
from gpukern.scale.recipe import Block, Recipe


@dataclass
class Totals:
    """What a job's blocks add up to: rows in all, rows lost and far, and rows by backend and method."""

    rows: int = 0
    lost: int = 0
    far: int = 0
    backends: collections.Counter[str] = field(default_factory=collections.Counter)
    methods: collections.Counter[str] = field(default_factory=collections.Counter)

    def add(self, rows: int, block: Block) -> None:
        self.rows, self.lost, self.far = self.rows + rows, self.lost + block.lost, self.far + block.far
        if block.backend and block.method:
            self.backends[block.backend] += rows
            self.methods[block.method] += rows


def warn_of_lost(lost: int, total: int, rows: str, kernel: Kernel, stacklevel: int) -> None:
    if lost:
        message = f"{lost:,} of {total:,} {rows} are NaN: the weights of {unscaled(kernel, 2)[0]!r} there sum to zero"
        warnings.warn(message, RuntimeWarning, stacklevel=stacklevel + 1)


def assembled(
    recipe: Recipe,
    shape: tuple[int, ...],
    dim: int,
    columns: int,
    blocks: Iterable[tuple[Tile, Any]],
    bar: Progress,
) -> tuple[dict[str, np.ndarray], Totals]:
    trailing, totals = recipe.trailing_shapes(dim, columns), Totals()
    tables = {name: np.empty((*shape, *rest), recipe.dtype) for name, rest in trailing.items()}
    for tile, block in blocks:
        for name, table in tables.items():
            table[tile] = block.tables[name]
        totals.add(size_of(tile), block)
        bar.advance(size_of(tile) / math.prod(shape))
    return tables, totals
