"""The one merge of partial sums, which serves tiles, batches and clusters alike."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpukern.backends.protocol import Partial


def merge(xp: Any, a: Partial | None, b: Partial) -> Partial:
    """The sums over two disjoint sets of samples, in float64. ``a`` is None for no samples."""
    if a is None:
        return b
    if a.shift is None and b.shift is None:
        return Partial(a.sums.astype(np.float64, copy=False) + b.sums)
    shift_a, shift_b = (
        xp.zeros(p.sums.shape[1:]) if p.shift is None else p.shift.astype(np.float64) for p in (a, b)
    )
    shift = xp.minimum(shift_a, shift_b)
    return Partial(a.sums * xp.exp2(shift - shift_a) + b.sums * xp.exp2(shift - shift_b), shift)
