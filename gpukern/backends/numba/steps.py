"""The steps of `gpukern.solvers.smo`, as loops that LLVM vectorises."""

from __future__ import annotations

import numpy as np

from gpukern.backends.numba.jit import compiled


@compiled
def pair_steps(
    upper: np.ndarray,
    across: np.ndarray,
    lower: np.ndarray,
    beta: np.ndarray,
    g: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    tol: float,
    flat: float,
    limit: int,
) -> int:
    count, split = len(g), len(upper)
    diagonal, cannot_rise, cannot_fall = np.empty(count), np.empty(count), np.empty(count)
    keys, row, other = np.empty(count), np.empty(count), np.empty(count)
    bits = keys.view(np.int64)

    def read(i: int, out: np.ndarray) -> None:
        rest = out[split:]
        if i < split:
            for t in range(split):
                out[t] = upper[i, t]
            for t in range(len(rest)):
                rest[t] = across[i, t]
        else:
            for t in range(split):
                out[t] = across[t, i - split]
            for t in range(len(rest)):
                rest[t] = lower[i - split, t]

    def first_greatest() -> int:
        """LLVM vectorises no maximum of floats. Their bits order alike, once a negative's are flipped."""
        best = -0x7FFFFFFFFFFFFFFF
        for t in range(count):
            best = max(best, bits[t] ^ (bits[t] >> 63 & 0x7FFFFFFFFFFFFFFF))
        best ^= best >> 63 & 0x7FFFFFFFFFFFFFFF
        first = count - 1
        for t in range(count):
            first = min(first, t if bits[t] == best else count)
        return first

    def note_bounds(t: int) -> None:
        cannot_rise[t] = 0.0 if beta[t] < high[t] else np.inf
        cannot_fall[t] = 0.0 if beta[t] > low[t] else np.inf

    for t in range(count):
        diagonal[t] = upper[t, t] if t < split else lower[t - split, t - split]
        note_bounds(t)
        keys[t] = g[t] - cannot_rise[t]
    for done in range(limit):
        i = first_greatest()
        top, own, violators = g[i], diagonal[i], 0
        read(i, row)
        for t in range(count):
            slope, curvature = top - g[t] - cannot_fall[t], own + diagonal[t] - 2 * row[t]
            slope = slope if slope > 0 else 0.0
            keys[t] = slope * slope / (curvature if curvature > flat else flat)
            violators += slope > tol
        if not violators:
            return done
        j = first_greatest()
        headroom, legroom = high[i] - beta[i], beta[j] - low[j]
        read(j, other)
        slope = max(top - g[j] - cannot_fall[j], 0.0)
        step = min(slope / max(own + diagonal[j] - 2 * row[j], flat), headroom, legroom)
        beta[i] = high[i] if step == headroom else beta[i] + step
        beta[j] = low[j] if step == legroom else beta[j] - step
        note_bounds(i)
        note_bounds(j)
        for t in range(count):
            g[t] -= step * (row[t] - other[t])
        for t in range(count):
            keys[t] = g[t] - cannot_rise[t]
    return limit
