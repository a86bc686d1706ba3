"""What all pictures share: making axes, labelling them, and drawing no more than can be seen."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from gpukern.extras import require
from gpukern.geometry.coordinates import plain_numbers
from gpukern.io.frames import coordinates_of, crs_of
from gpukern.io.maps import Map
from gpukern.kernels.units import Units
from gpukern.operations.arguments import positive_number
from gpukern.operations.overrides import warn_overridden

if TYPE_CHECKING:
    from gpukern.models.grids.regressor import GridRegressor

# Labels are users' column names: "$ per m$" is not mathematics.
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
PIXELS = 1024  # about the width of a figure; more values than this along a side are thinned
DOTS_PER_INCH = 150  # of a file
_PANEL_INCHES = 4.2
_LEAST_INCHES, _LEAST_DPI = 1, 10
_MOST_PIXELS = 16_000  # along a side; a square of that takes 1 GB


def check_page(size: Any, dpi: Any) -> None:
    """Refuse a `size` in inches, or a `dpi`, that makes no picture or too large a one."""
    if dpi is not None and positive_number("dpi", dpi) < _LEAST_DPI:
        raise ValueError(f"dpi must be at least {_LEAST_DPI}, not {dpi!r}")
    if size is not None and (
        np.shape(size) != (2,) or min(positive_number("size", side) for side in size) < _LEAST_INCHES
    ):
        raise ValueError(f"size must be a width and a height in inches, each at least 1, not {size!r}")
    inches = 3 * _PANEL_INCHES if size is None else max(size)
    if (pixels := inches * (dpi or DOTS_PER_INCH)) > _MOST_PIXELS:
        raise ValueError(
            f"{inches:g} inches at {dpi or DOTS_PER_INCH:g} dpi are {pixels:,.0f} pixels, and the most is "
            f"{_MOST_PIXELS:,} a side: size is in inches"
        )


def panels(
    ax: Any, count: int = 1, rows: int = 1, size: Any = None, dpi: float | None = None, **subplot: Any
) -> list[Any]:
    """The caller's `count` axes, or new ones side by side in so many `rows`."""
    check_page(size, dpi)
    if ax is not None:
        warn_overridden("ax, whose figure is made already", size=size, dpi=dpi)
        given = list(np.ravel(ax))
        if len(given) != count:
            raise ValueError(f"ax must hold {count} axes, not {len(given)}")
        return given
    pyplot = require("matplotlib.pyplot", "Plotting")
    if size is None:
        several = max(_PANEL_INCHES * count / rows, 10.8 * (count == 2)), _PANEL_INCHES * rows
        size = (7.2, 5.4) if count == 1 else several
    _, axes = pyplot.subplots(
        rows,
        count // rows,
        figsize=size,
        dpi=dpi,
        layout="constrained" if subplot else "compressed",
        squeeze=False,
        subplot_kw=subplot,
    )
    return list(axes.ravel())


def label(ax: Any, x: str, y: str) -> None:
    ax.set_xlabel(x, **PLAIN)
    ax.set_ylabel(y, **PLAIN)


def stride(count: int, most: int = PIXELS) -> int:
    return max(1, math.ceil(count / most))


def map_of(model: GridRegressor) -> Map:
    if not hasattr(model, "grid_"):
        raise TypeError(f"model must be a fitted GridRegressor, not {model!r}")
    return model.to_map()


def points_for(model: Any, X: Any, names: list[str], crs: Any = None) -> np.ndarray:
    """``X`` as a model's `predict` would take it. The inputs have the ``names``, if the model kept none."""
    from gpukern.models.base import Estimator, stored_names

    own = stored_names(model)[0]
    points = as_columns("X", coordinates_of(X, own), own or names, getattr(model, "units_", ()))
    return model.in_own_crs(points, crs_of(X) or crs) if isinstance(model, Estimator) else points


def values_for(model: Any, y: Any, targets: list[str], column: int) -> np.ndarray:
    """One target's values in the model's unit, from those of all the ``targets`` or of that one alone."""
    units = getattr(model, "target_units_", ())
    if np.ndim(y) == 1 or targets[column] in getattr(y, "columns", ()):
        return as_columns("y", y, [targets[column]], units[column : column + 1])[:, 0]
    return as_columns("y", y, targets, units)[:, column]


def as_columns(name: str, table: Any, names: list[str], units: Units) -> np.ndarray:
    """An array or a data frame as a matrix with a column for each of `names`, in their order."""
    if set(names) <= set(getattr(table, "columns", ())):
        table = table[names]
    array = np.asarray(plain_numbers(name, table, units)[0], dtype=np.float64)
    if array.ndim == 1 and len(names) == 1:
        array = array[:, None]
    if array.ndim != 2 or array.shape[1] != len(names):
        raise ValueError(f"{name} must have a column for each of {', '.join(names)}, not shape {array.shape}")
    return array
