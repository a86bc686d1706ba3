"""Minimising a smooth function of a few log-bandwidths, each value of which is a pass over the data."""

from __future__ import annotations

import itertools
from collections.abc import Callable

import numpy as np

Objective = Callable[[np.ndarray], float]

#: The first differences span this much, a quarter of the bandwidth: wide enough to step over ripples.
_WIDEST_STENCIL = 0.25
#: Differences narrower than this are mostly the rounding of float32 predictions.
_NARROWEST_STENCIL = 0.01
#: No step changes a bandwidth by more than a factor of e before it has been seen to help.
_LONGEST_STEP = 1.0
_MOST_STEPS = 12
#: Mixed differences cost a pass for each pair of axes, which outweighs what they save beyond this many.
_MOST_COUPLED_AXES = 4


def descend(
    f: Objective, x: np.ndarray, low: np.ndarray, high: np.ndarray, *, step: float, gain: float
) -> np.ndarray:
    """Newton's method in a box, until it moves less than ``step`` or gains less than the share ``gain``.

    ``f`` must remember its values, and is never asked outside the box.
    """
    width = _WIDEST_STENCIL
    for _ in range(_MOST_STEPS):
        before, widths = f(x), np.minimum(width, (high - low) / 2)
        slope, bend, stencil = _differences(f, x, widths, low, high)
        hessian = np.diag(bend) + _mixed_differences(f, x, stencil)
        move = _newton_move(slope, hessian, ((x > low) | (slope < 0)) & ((x < high) | (slope > 0)))
        best = min([x, _along(f, x, move, low, high), *stencil], key=f)
        moved, x = float(np.abs(best - x).max()), best
        settled = moved < step or before - f(x) <= gain * before
        # A wide stencil's slope is biased, so a standstill counts only once the stencil is narrow enough.
        if settled and (width <= _NARROWEST_STENCIL or width**2 < step):
            break
        width = _WIDEST_STENCIL if moved > 2 * _WIDEST_STENCIL else max(moved / 4, _NARROWEST_STENCIL)
    return x


def _differences(
    f: Objective, x: np.ndarray, widths: np.ndarray, low: np.ndarray, high: np.ndarray
) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
    """Each axis's first and second derivative, from a parabola, and the better of its two probes."""
    slope, bend, better = np.zeros(len(x)), np.zeros(len(x)), []
    for a, (unit, width) in enumerate(zip(np.eye(len(x)), widths, strict=True)):
        u, v = width, -width
        if x[a] + width > high[a]:
            u = -width / 2
        elif x[a] - width < low[a]:
            v = width / 2
        probes = x + u * unit, x + v * unit
        rise_u, rise_v = (f(probes[0]) - f(x)) / u, (f(probes[1]) - f(x)) / v
        bend[a] = 2 * (rise_u - rise_v) / (u - v)
        slope[a] = rise_u - bend[a] * u / 2
        better.append(min(probes, key=f))
    return slope, bend, better


def _mixed_differences(f: Objective, x: np.ndarray, probes: list[np.ndarray]) -> np.ndarray:
    """The Hessian without its diagonal, from the corner between each two of the ``probes``."""
    mixed = np.zeros((len(x), len(x)))
    for a, b in itertools.combinations(range(len(x) if len(x) <= _MOST_COUPLED_AXES else 0), 2):
        rise = f(probes[a] + probes[b] - x) - f(probes[a]) - f(probes[b]) + f(x)
        mixed[a, b] = mixed[b, a] = rise / (probes[a] - x)[a] / (probes[b] - x)[b]
    return mixed


def _newton_move(slope: np.ndarray, hessian: np.ndarray, free: np.ndarray) -> np.ndarray:
    """Along a flat or concave direction, the curvature is raised until the move is of bounded length."""
    move, free = np.zeros(len(slope)), free & (slope != 0)
    if free.any():
        bends, directions = np.linalg.eigh(hessian[np.ix_(free, free)])
        slopes = slope[free] @ directions
        bends = np.maximum(np.abs(bends), np.abs(slopes) / _LONGEST_STEP)
        move[free] = -directions @ np.divide(slopes, bends, out=np.zeros_like(slopes), where=bends > 0)
    return move


def _along(f: Objective, x: np.ndarray, move: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """The end of ``move``; nearer if that is uphill, and farther while a long move keeps gaining."""

    def at(times: float) -> np.ndarray:
        return np.clip(x + times * move, low, high)

    times, length = 1.0, np.abs(move).max()
    while f(at(times)) >= f(x) and times * length > 4 * _NARROWEST_STENCIL:
        times /= 3
    while times >= 1 and length > 2 * _WIDEST_STENCIL and f(at(2 * times)) < f(at(times)):
        times *= 2
    return at(times)
