"""A long table, with a row for each station and hour, as a wide one, whose columns share one plan."""

from __future__ import annotations

import numpy as np

from gpukern.io.read.options import MOST_COLUMNS
from gpukern.operations.arguments import Call
from gpukern.scale.batches import Arrays
from gpukern.validation.twins import hashed


def widened(
    samples: Arrays, groups: np.ndarray | None, labels: np.ndarray
) -> tuple[Arrays, np.ndarray | None, np.ndarray]:
    """The samples with a column for each target and label, their groups, and those labels in order.

    A station that a field lacks is NaN there. One that it has twice, or with another weight, gets two rows.
    """
    (X, y, weights), (distinct, field) = samples, np.unique(labels, return_inverse=True)
    if len(distinct) * y.shape[1] > MOST_COLUMNS:
        raise ValueError(
            f"by has {len(distinct):,} different labels, and a model holds at most {MOST_COLUMNS:,} maps: "
            "round the labels, or make that column an input"
        )
    station = hashed(np.column_stack([X, *(part for part in (weights, groups) if part is not None)]))
    order = np.lexsort((field, station))
    station, field, rows = station[order], field[order], np.arange(len(order))
    is_new = np.r_[True, station[1:] != station[:-1]]
    repeat = rows - np.maximum.accumulate(rows * (is_new | np.r_[True, field[1:] != field[:-1]]))
    _, first, row = np.unique(np.cumsum(is_new) + repeat * len(rows), return_index=True, return_inverse=True)
    shape = len(first), y.shape[1], len(distinct)
    Call((), dtype=y.dtype).require_room(shape, "map fewer labels at a time")
    wide = np.full(shape, np.nan, y.dtype)
    wide[row, :, field] = y[order]
    # In the table's own order, so that a random choice of rows is the same as from a wide table.
    in_order = np.argsort(order[first])
    kept = order[first][in_order]
    own = Arrays(X[kept], wide[in_order].reshape(len(kept), -1), None if weights is None else weights[kept])
    return own, None if groups is None else groups[kept], distinct
