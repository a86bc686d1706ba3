"""The bandwidths and the angle of a kernel that reaches as far as an ellipsoid."""

from __future__ import annotations

import itertools
import math

import numpy as np

from gpukern.kernels.angles import Angle

#: Each sweep squares what is left to turn, so this many leave nothing in float64.
_MOST_SWEEPS = 8
#: Two axes whose cosine is below this are at right angles.
_SQUARE = 1e-12


def principal(shape: np.ndarray) -> tuple[np.ndarray, Angle | None]:
    """Of the ellipsoid that the matrix ``shape`` makes of the unit ball. Only its first three axes may mix.

    This is Jacobi's method, which turns each axis as little as it can. LAPACK's would lose an axis that is in
    seconds beside one in parsecs, and so would any angle near 90 degrees.
    """
    rows, axes = shape.copy(), np.eye(len(shape))
    pairs = list(itertools.combinations(range(min(len(shape), 3)), 2))
    for _ in range(_MOST_SWEEPS):
        settled = True
        for a, b in pairs:
            (first, shared), (_, second) = (rows[[a, b]] @ rows[[a, b]].T).tolist()
            if abs(shared) > _SQUARE * math.sqrt(first * second):
                turn = math.atan(2 * shared / (first - second)) / 2 if first != second else math.pi / 4
                turning = np.array([[math.cos(turn), math.sin(turn)], [-math.sin(turn), math.cos(turn)]])
                rows[[a, b]], axes[[a, b]], settled = turning @ rows[[a, b]], turning @ axes[[a, b]], False
        if settled:
            break
    widths, degrees = np.linalg.norm(rows, axis=1), math.degrees
    if np.count_nonzero(axes) == len(axes):
        return widths, None
    turn = degrees(math.atan2(axes[0, 1], axes[0, 0]))
    if len(axes) == 2 or not axes[:2, 2].any():
        return widths, turn
    dip = degrees(math.atan2(-axes[0, 2], math.hypot(*axes[0, :2])))
    return widths, (turn, dip, degrees(math.atan2(axes[1, 2], axes[2, 2])))
