"""Where the bad samples are."""

from typing import Any

import numpy as np

from gpukern.geometry.grid import Grid, counted_in
from gpukern.io.compass import map_axes
from gpukern.io.names import target_index
from gpukern.io.samples import Legend
from gpukern.plot import colours
from gpukern.plot.aspect import aspect_of
from gpukern.plot.canvas import PLAIN, label, panels
from gpukern.plot.dates import date_axis, on_page
from gpukern.sizes import some_rows

_MOST_DRAWN = 100_000
_MARKS = ((1, "^", "red", "too high"), (-1, "v", "magenta", "too low"))


def suspects(
    check: Any, *, target: int | str = 0, size: Any = None, dpi: float | None = None, ax: Any = None
) -> Any:
    """Draw the result of `gpukern.check`: the good samples coloured by value, and a mark on each suspect.

    With one input, the values are drawn against it.
    """
    if not hasattr(check, "suspect"):
        raise TypeError(f"check must be the result of gpukern.check, not {check!r}")
    X, column = check.samples, target_index(target, list(check.targets))
    values, scores, bad = (
        a.reshape(len(X), -1)[:, column] for a in (check.values, check.scores, check.suspect)
    )
    if check.geometry is not None:
        X = check.geometry.about(np, X, check.geometry.box(X).mean(axis=1))
    box = np.c_[X.min(axis=0), X.max(axis=0)]
    extent = counted_in(Grid(box, shape=1 + (box[:, 0] < box[:, 1])), check.units)
    plane = map_axes(check.inputs, extent.times) if X.shape[1] > 1 else (0,)
    x, y, *_ = *(on_page(extent, axis, X[:, axis]) for axis in plane), values
    good = np.flatnonzero(~bad & ~np.isnan(scores))
    good = good[some_rows(len(good), _MOST_DRAWN)]

    (ax,) = panels(ax, size=size, dpi=dpi)
    diameter, name = float(np.clip(150 / np.sqrt(len(good)), 1, 6)), check.targets[column]
    if len(plane) == 1:
        ax.plot(x[good], y[good], ".", color="0.55", markersize=diameter)
    else:
        dots = ax.scatter(x[good], y[good], diameter**2, values[good], linewidths=0, rasterized=True)
        legend = Legend(X.shape[1], (), list(check.inputs), units=check.units, crs=check.crs)
        ax.set_aspect((aspect := aspect_of(extent, legend, check.geometry, *plane)) or "auto")
        colours.colour_bar(ax, dots, values[good], name, aspect * np.ptp(y) / np.ptp(x) if aspect else 1.0)
    style = {
        "markersize": max(3, 1.5 * diameter),
        "markeredgecolor": "black",
        "markeredgewidth": diameter / 10,
    }
    for sign, marker, colour, words in _MARKS:
        own = bad & (sign * scores > 0)
        ax.plot(x[own], y[own], marker, color=colour, label=f"{own.sum():,} {words}", **style)
    ax.legend()
    label(ax, *[*(check.inputs[axis] for axis in plane), name][:2])
    ax.ticklabel_format(useOffset=False, scilimits=(-4, 8))
    for side, axis in zip((ax.xaxis, ax.yaxis), plane, strict=False):
        if extent.times[axis]:
            date_axis(side)
    ax.set_title(f"Suspect values of {name}", **PLAIN)
    return ax
