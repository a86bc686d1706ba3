"""Skewed targets are mapped as their logarithms, and their tables are brought back to the targets' units.

The exponential of a mean logarithm is a median. A standard error s of the logarithm makes a lognormal
distribution, whose standard deviation is the median times sqrt(w (w - 1)), where w = exp(s²).
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np


def is_logged(model: Any) -> bool:
    return getattr(model, "transform", None) == "log"


def require_positive(values: np.ndarray, names: Sequence[str], row_text: Callable[[int], str]) -> None:
    """Of (N, C) targets. ``row_text`` says where a row is."""
    for row, c in (refused := np.argwhere(values <= 0))[:1]:
        others = f", nor have {len(refused) - 1:,} other values" * (len(refused) > 1)
        raise ValueError(
            f"{row_text(int(row))}: {names[c]} is {values[row, c]:g}, which has no logarithm"
            f"{others}; transform='log' needs positive values"
        )


def logarithms(part: Any) -> np.ndarray:
    """With minus infinity, which every check refuses, for what is not positive. A gap stays NaN."""
    values = np.asarray(part, np.float64)
    with np.errstate(divide="ignore"):
        return np.log(values * (values > 0))


def restore(tables: Mapping[str, np.ndarray]) -> None:
    """Turn a block's tables of logarithms into the targets' units, where they are."""
    with np.errstate(over="ignore"):
        medians = np.exp(tables["values"], out=tables["values"])
        if "gradients" in tables:
            np.multiply(tables["gradients"], medians[..., None], out=tables["gradients"])
        if (std := tables.get("std")) is not None:
            np.expm1(np.square(std, out=std), out=std)
            std *= 1 + std
            np.multiply(np.sqrt(std, out=std), medians, out=std)


def interval(values: np.ndarray, std: np.ndarray, z: float, logged: bool) -> tuple[np.ndarray, np.ndarray]:
    """From ``z`` standard errors below a value to as many above: of its logarithm, if that was mapped."""
    if not logged:
        return values - z * std, values + z * std
    squared = np.square(std / values)
    factor = np.exp(z * np.sqrt(np.log1p(2 * squared / (1 + np.sqrt(1 + 4 * squared)))))
    return values / factor, values * factor
