"""Axes of times, which matplotlib counts in days."""

from typing import Any

import numpy as np

from gpukern.extras import require
from gpukern.geometry.grid import Grid
from gpukern.kernels.units import dates_of


def on_page(grid: Grid, axis: int, numbers: np.ndarray) -> np.ndarray:
    """Coordinates along a grid's axis as matplotlib counts them, so that users can draw at dates too."""
    if not grid.times[axis] or (unit := grid.units[axis]) is None:
        return numbers
    return require("matplotlib.dates", "Plotting").date2num(dates_of(numbers, unit))


def date_axis(side: Any) -> None:
    """Label matplotlib's x or y axis with dates, in UTC."""
    dates = require("matplotlib.dates", "Plotting")
    side.axis_date("UTC")
    side.set_major_locator(ticks := dates.AutoDateLocator("UTC", minticks=3, maxticks=7))
    side.set_major_formatter(dates.ConciseDateFormatter(ticks, "UTC"))
