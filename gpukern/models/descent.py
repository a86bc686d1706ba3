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
    width, coupling = _WIDEST_STENCIL, None
    for _ in range(_MOST_STEPS):
        before, widths = f(x), np.minimum(width, (high - low) / 2)
        slope, bend, stencil = _differences(f, x, widths, low, high)
        if coupling is None or width == _WIDEST_STENCIL:
            coupling = _coupling(f, x, bend, stencil)
        move = _newton_move(slope, bend, coupling, ((x > low) | (slope < 0)) & ((x < high) | (slope > 0)))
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


def _coupling(f: Objective, x: np.ndarray, bend: np.ndarray, probes: list[np.ndarray]) -> np.ndarray:
    """The Hessian scaled to a unit diagonal, which changes slowly enough to serve several steps."""
    coupling = np.eye(len(x))
    for a, b in itertools.combinations(range(len(x) if len(x) <= _MOST_COUPLED_AXES else 0), 2):
        if bend[a] > 0 and bend[b] > 0:
            mixed = f(probes[a] + probes[b] - x) - f(probes[a]) - f(probes[b]) + f(x)
            mixed /= (probes[a] - x)[a] * (probes[b] - x)[b]
            coupling[a, b] = coupling[b, a] = mixed / np.sqrt(bend[a]) / np.sqrt(bend[b])
    return coupling


def _newton_move(slope: np.ndarray, bend: np.ndarray, coupling: np.ndarray, free: np.ndarray) -> np.ndarray:
    """Where the function is flat or concave, the curvature is raised until the move is of bounded length."""
    move, free = np.zeros(len(slope)), free & (slope != 0)
    if free.any():
        root = np.sqrt(np.maximum(bend, np.abs(slope) / _LONGEST_STEP))[free]
        values, vectors = np.linalg.eigh(coupling[np.ix_(free, free)])
        move[free] = -vectors @ (vectors.T @ (slope[free] / root) / np.maximum(values, 0.05)) / root
    return move / max(np.abs(move).max() / _LONGEST_STEP, 1)


def _along(f: Objective, x: np.ndarray, move: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """The end of ``move``; nearer if that is uphill, and farther while a long move keeps gaining."""

    def at(times: float) -> np.ndarray:
        return np.clip(x + times * move, low, high)

    times = 1.0
    if np.abs(move).max() > 1.5 * _WIDEST_STENCIL:
        if f(at(1)) >= f(x):
            return at(0.3)
        while f(at(2 * times)) < f(at(times)):
            times *= 2
    return at(times)
