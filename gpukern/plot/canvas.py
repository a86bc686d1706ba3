"""What all pictures share: making axes, labelling them, and drawing no more than can be seen."""

import math
from typing import Any

import numpy as np

from gpukern.io.extras import require
from gpukern.io.frames import coordinates_of, crs_of, in_model_crs
from gpukern.io.names import folded, stored_names

# Labels are users' column names: "$ per m$" is not mathematics.
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
PIXELS = 1024  # about the width of a figure; more values than this along a side are thinned
_PANEL_INCHES = 4.2


def panels(ax: Any, count: int = 1, rows: int = 1, **subplot: Any) -> list[Any]:
    """The caller's `count` axes, or new ones side by side in so many `rows`."""
    if ax is not None:
        given = list(np.ravel(ax))
        if len(given) != count:
            raise ValueError(f"ax must hold {count} axes, not {len(given)}")
        return given
    pyplot = require("matplotlib.pyplot", "Plotting")
    size = (
        (7.2, 5.4)
        if count == 1
        else (max(_PANEL_INCHES * count / rows, 10.8 * (count == 2)), _PANEL_INCHES * rows)
    )
    _, axes = pyplot.subplots(
        rows, count // rows, figsize=size, layout="constrained", squeeze=False, subplot_kw=subplot
    )
    return list(axes.ravel())


def label(ax: Any, x: str, y: str) -> None:
    ax.set_xlabel(x, **PLAIN)
    ax.set_ylabel(y, **PLAIN)


def stride(count: int, most: int = PIXELS) -> int:
    return max(1, math.ceil(count / most))


def target_index(target: int | str, names: list[str]) -> int:
    """The value column that `target` means: a name, or an index from 0."""
    if isinstance(target, str):
        for matches in (lambda name: name == target, lambda name: folded(name) == folded(target)):
            if found := [i for i, name in enumerate(names) if matches(name)]:
                return found[0]
    elif 0 <= target < len(names):
        return target
    raise ValueError(f"target {target!r} is not among the model's {len(names)}: {', '.join(names)}")


def points_for(model: Any, X: Any, names: list[str], crs: Any = None) -> np.ndarray:
    """``X`` as a model's `predict` would take it. The inputs have the ``names``, if the model kept none."""
    own = stored_names(model)[0]
    return in_model_crs(model, as_columns("X", coordinates_of(X, own), own or names), crs_of(X) or crs)


def as_columns(name: str, table: Any, names: list[str]) -> np.ndarray:
    """An array or a data frame as a matrix with a column for each of `names`, in their order."""
    if set(names) <= set(getattr(table, "columns", ())):
        table = table[names]
    array = np.asarray(table, dtype=np.float64)
    if array.ndim == 1 and len(names) == 1:
        array = array[:, None]
    if array.ndim != 2 or array.shape[1] != len(names):
        raise ValueError(f"{name} must have a column for each of {', '.join(names)}, not shape {array.shape}")
    return array
