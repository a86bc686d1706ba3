"""The held-out error of many fields that each have a model, from a fair sample of them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gpukern.engine.rows import Where
from gpukern.io.layers import Layer
from gpukern.operations.arguments import ShowProgress
from gpukern.scale.surface import Block, EachTarget

#: Of each target.
SCORED_FIELDS = 32


def fair_sample(values: np.ndarray, each: int) -> np.ndarray:
    """A mask of the columns, in which every target has ``each`` fields.

    A few stormy fields make most of the error, so the sample is evenly spaced from the calmest to those.
    """
    order = np.argsort(np.nanvar(values, axis=0).reshape(-1, each), axis=1, kind="stable")
    ranks, scored = (np.arange(SCORED_FIELDS) + 0.5) * each / SCORED_FIELDS, np.zeros(order.shape, bool)
    np.put_along_axis(scored, order[:, ranks.astype(int)], True, axis=1)
    return scored.ravel()


@dataclass
class SampledSurface(EachTarget):
    """At points. It has the sets that hold the ``scored`` columns, and all other columns are NaN."""

    scored: np.ndarray

    def __call__(self, where: Where, progress: ShowProgress = False) -> Block:
        tables: dict[Layer, np.ndarray] = {}
        for targets, surface in zip(self.sets, self.surfaces, strict=True):
            for layer, table in surface(where).tables.items():
                if layer not in tables:
                    tables[layer] = np.full((len(table), len(self.scored)), np.nan)
                tables[layer][:, targets] = np.where(self.scored[targets], table, np.nan)
        return Block(tables)
