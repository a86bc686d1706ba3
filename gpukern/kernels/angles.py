"""A kernel's ``angle``, in degrees: a turn of the first two axes, or a turn, a dip and a roll of three."""

from __future__ import annotations

import math

import numpy as np

Angle = float | tuple[float, ...]
#: For the turn, the dip and the roll: the axis that moves, and the one that it moves towards.
_PLANES = ((0, 1), (2, 0), (1, 2))


def simplest(angle: Angle | None) -> Angle:
    """One number if nothing dips or rolls, so that it is false if nothing turns either."""
    return angle[0] if isinstance(angle, tuple) and not any(angle[1:]) else angle or 0.0


def axes_turned(angle: Angle) -> int:
    return 3 if isinstance(angle, tuple) else 2


def stated(angle: Angle) -> str:
    """As it is written in a call."""
    return f"({', '.join(map(stated, angle))})" if isinstance(angle, tuple) else f"{angle:g}"


def rotation(angle: Angle) -> np.ndarray:
    """The matrix whose rows are the turned axes. Each angle moves them on from where the last left them."""
    axes = np.eye(axes_turned(angle))
    for degrees, (a, b) in zip(np.ravel(angle), _PLANES, strict=False):
        cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
        axes[[a, b]] = cos * axes[a] + sin * axes[b], cos * axes[b] - sin * axes[a]
    return axes


def rates(angle: Angle) -> np.ndarray:
    """At [i, a, b]: how much of the turned axis b the turned axis a gains, for a degree more of angle i."""
    found = []
    for i, (a, b) in enumerate(_PLANES[: np.size(angle)]):
        later = rotation((0.0,) * (i + 1) + angle[i + 1 :] if isinstance(angle, tuple) else 0.0)
        found.append(np.outer(later[:, a], later[:, b]) - np.outer(later[:, b], later[:, a]))
    return np.radians(found)
