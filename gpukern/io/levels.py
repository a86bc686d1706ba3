"""The heights at which contours are drawn."""

from __future__ import annotations

import math
from numbers import Real
from typing import Any

import numpy as np

from gpukern.messages import warn
from gpukern.operations.overrides import warn_overridden

_MOST = 1000
_USUAL = 12  # at most so many, when no interval is given


def contour_levels(low: float, high: float, contours: Any, levels: Any, log: bool = False) -> np.ndarray:
    """The rising `levels`, or the multiples of the interval `contours` that lie between `low` and `high`.

    `contours` may be True instead, for about ten round numbers. A blank map's `low` and `high` are NaN.
    """
    if levels is not None:
        warn_overridden("`levels`", contours=None if contours is True or contours is False else contours)
        chosen = _given(levels)
    elif contours is not True and not (isinstance(contours, Real) and 0 < float(contours) < math.inf):
        raise ValueError(
            f"contours must be True or a positive interval, not {contours!r}; levels takes a list of heights"
        )
    elif not low < high:
        chosen = np.empty(0)
    elif contours is not True:
        chosen = _multiples(low, high, float(contours))
    else:
        chosen = round_numbers(low, high, log)
    if not ((low <= chosen) & (chosen <= high)).any():
        held = "is blank" if math.isnan(low) else f"runs from {low:.6g} to {high:.6g}"
        warn(f"no contour crosses the map, which {held}")
    return chosen


def round_numbers(low: float, high: float, log: bool = False) -> np.ndarray:
    """A few between `low` and `high`: evenly spaced, or with `log` about evenly in ratio, as 1, 2, 5, 10."""
    if log and 0 < low < high / 10:
        powers = np.arange(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
        for leading in ((1, 1.5, 2, 3, 5, 7), (1, 2, 5), (1, 3), (1,)):
            found = np.array([float(f"{digits}e{power}") for power in powers for digits in leading])
            found = found[(low <= found) & (found <= high)]
            if len(found) <= _USUAL:
                break
        return found[:: math.ceil(len(found) / _USUAL)]
    least = (high - low) / _USUAL
    unit = 10.0 ** math.floor(math.log10(least))
    return _multiples(low, high, next(step * unit for step in (1, 2, 5, 10) if step * unit >= least))


def _multiples(low: float, high: float, interval: float) -> np.ndarray:
    if (count := (high - low) / interval) > _MOST:
        raise ValueError(
            f"contours every {interval:g} from {low:.6g} to {high:.6g} are {count:.3g} levels, "
            f"and the most is {_MOST:,}: give a wider interval"
        )
    steps = range(math.ceil(low / interval), math.floor(high / interval) + 1)
    return np.unique([float(f"{step * interval:.15g}") for step in steps])  # 0.3, not 0.30000000000000004


def _given(levels: Any) -> np.ndarray:
    try:
        chosen = np.unique(np.asarray(levels, np.float64))
    except (TypeError, ValueError):
        chosen = np.empty(0)
    if not 0 < len(chosen) <= _MOST or not np.isfinite(chosen).all():
        raise ValueError(f"levels must be from 1 to {_MOST:,} finite numbers, not {levels!r:.80}")
    return chosen


def value_range(values: np.ndarray) -> tuple[float, float]:
    """The least and the greatest of `values` that are not blank; NaN if all are."""
    return float(np.fmin.reduce(values, axis=None)), float(np.fmax.reduce(values, axis=None))
