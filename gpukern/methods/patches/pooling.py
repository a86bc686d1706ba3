"""Merging samples that lie so close together that they differ by noise alone.

Where noise is large, the right prediction averages thousands of samples, which no patch can hold. Their
means over small cells say the same, and a patch can hold those.
"""

from __future__ import annotations

import numpy as np

from gpukern.engine.rows import column_ranges
from gpukern.kernels.base import Kernel
from gpukern.methods.patches.covariance import semivariances
from gpukern.methods.patches.frame import Frame
from gpukern.methods.patches.levels import z_order
from gpukern.methods.patches.measurements import Measurements

#: A cell of n samples is merged if what that loses is at most _HARMLESS * sqrt(n) of the variance of its
#: mean's noise, and at most _EVER. On simulated fields the map then moved by up to 0.02 standard errors.
_HARMLESS, _EVER = 0.007, 0.3
#: How far a cell's samples lie from its centre, in sides: the root mean square for a square.
_TYPICAL = 0.41
#: Other cells tell the slope in one that holds at most this share of its parent's samples.
_AMONG_OTHERS = 0.6


def _losses(kernel: Kernel, centre: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """For cells of ``sides`` (n, d), largest first, two variances along the worst axis: of the field's change
    across a cell, and of its bend, which is its mean at two opposite points less its value between them."""
    losses = []
    for steps in _TYPICAL * sides * np.eye(len(centre))[:, None]:
        half, across = semivariances(kernel, centre, steps), semivariances(kernel, centre, 2 * steps)
        losses.append([across, 2 * half - across / 2])
    return np.maximum.accumulate(np.max(losses, axis=0)[:, ::-1], axis=1)[:, ::-1]


def pooled(data: Measurements, kernel: Kernel, frame: Frame) -> Measurements:
    scaled = frame.scaled(data.points)
    order, levels = z_order(scaled)
    sides = (
        np.ptp(column_ranges(scaled), axis=0).max() * frame.units * 0.5 ** np.arange(levels.max())[:, None]
    )
    changes, bends = _losses(kernel, frame.centre, sides)
    precision, opens = 1 / data.noise[order], np.ones(len(order), bool)
    for level in np.flatnonzero(np.minimum(changes, bends) * precision.min() <= _HARMLESS):
        leads = levels <= level
        starts = np.flatnonzero(leads)
        counts, parents = np.diff(starts, append=len(order)), np.cumsum(levels[starts] < level)
        alone = counts > _AMONG_OTHERS * np.bincount(parents, counts)[parents]
        loss = np.where(alone, changes[level], bends[level]) * np.add.reduceat(precision, starts)
        opens &= leads | (loss > np.minimum(_HARMLESS * np.sqrt(counts), _EVER)).repeat(counts)
        if not (opens & ~leads).any():
            break
    return data.take(order).merged(np.flatnonzero(opens))
