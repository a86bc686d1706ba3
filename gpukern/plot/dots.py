"""Samples on a map, as dots that leave it in view."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from gpukern.plot.colours import drawable

_MOST_COVERED = 0.1  # of the map
_WIDEST, _NARROWEST = 6.0, 1.5  # in points. A narrower dot shows only its rim, and no colour
_BETWEEN_IMAGE_AND_LINES = 1.5  # in matplotlib's order of drawing
_BRIGHTNESS = 0.30, 0.59, 0.11  # of red, green and blue
_DARK = 0.4


def draw_samples(ax: Any, x: np.ndarray, y: np.ndarray, values: np.ndarray | None, picture: Any) -> None:
    """On the colour scale of `picture`, so that a sample stands out where the map disagrees with it."""
    (left, right), (bottom, top) = ax.get_xlim(), ax.get_ylim()
    shown = (left <= x) & (x <= right) & (min(bottom, top) <= y) & (y <= max(bottom, top))  # depth runs down
    rows = np.flatnonzero(shown if values is None else shown & ~np.isnan(values))
    ax.apply_aspect()
    width, height = ax.bbox.size * 72 / ax.figure.dpi
    room = _MOST_COVERED * width * height / (math.pi / 4)  # for the sum of the dots' squared diameters
    # Samples bunch, so dots that would just have room if they were spread evenly would hide one another.
    diameter = float(np.clip(math.sqrt(room / max(len(rows), 1)) * 0.65, _NARROWEST, _WIDEST))
    if len(rows) * diameter**2 > room:
        places = (x[rows] - left) / (right - left) * width, (y[rows] - bottom) / (top - bottom) * height
        rows = rows[_thinned(*places, diameter, max(int(room / diameter**2), 1))]
    if values is None:
        style = {"color": "black", "alpha": 0.6, "markeredgecolor": "white", "markeredgewidth": diameter / 10}
        ax.plot(x[rows], y[rows], "o", markersize=0.7 * diameter, scalex=False, scaley=False, **style)
        return
    dots = ax.scatter(
        x[rows],
        y[rows],
        diameter**2,
        drawable(values[rows], picture.norm),
        norm=picture.norm,
        cmap=picture.cmap,
        linewidths=diameter / 10,
        zorder=_BETWEEN_IMAGE_AND_LINES,
    )
    # A rim shows where a sample is, even if it agrees with the map.
    dark = dots.to_rgba(dots.get_array())[:, :3] @ _BRIGHTNESS < _DARK
    dots.set_edgecolor(np.where(dark[:, None], (1, 1, 1, 0.8), (0, 0, 0, 0.8)))
    ax.axis((left, right, bottom, top))


def _thinned(x: np.ndarray, y: np.ndarray, side: float, most: int) -> np.ndarray:
    """One row from each square of the page: a crowd is thinned, and a lone sample is never lost."""
    rows = np.arange(len(x))
    while True:
        squares = (x[rows] // side).astype(np.int64) << 32 | (y[rows] // side).astype(np.int64)
        rows = np.sort(rows[np.unique(squares, return_index=True)[1]])
        if len(rows) <= most:
            return rows
        side *= max(math.sqrt(len(rows) / most), 1.1)
