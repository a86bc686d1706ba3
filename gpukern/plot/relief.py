"""What shows a map's shape: labelled contours, and hillshade."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from gpukern.extras import require
from gpukern.plot.colours import number_text

_LABELLED_LEVELS = 14  # with more, only every second, fifth or tenth is heavy and labelled
_LABEL_POINTS = 6.5
_SUN_HEIGHT = math.radians(45)  # from the north-west: lit from the south, people see hills as hollows
# A value has no length, so heights are stretched until this share of the map is less steep than this slope.
_GENTLE_SHARE, _GENTLE_SLOPE = 0.9, 0.9
_SHADOW, _GLARE = 0.6, 0.35  # the opacity of the darkest and the brightest slope


def draw_contours(ax: Any, x: np.ndarray, y: np.ndarray, image: np.ndarray, levels: np.ndarray) -> None:
    """`image` is shaped (y, x). Call it once the figure is laid out, as labels are fitted to the page."""
    if min(image.shape) < 2 or not (np.fmin.reduce(image, None) < levels).any():
        return
    limits, heavy = ax.axis(), _heavy(levels)
    lines = ax.contour(
        x, y, image, levels, colors="0.1", linestyles="solid", linewidths=np.where(heavy, 0.65, 0.3)
    )
    halo = require("matplotlib.patheffects", "Plotting").withStroke(linewidth=1.6, foreground=(1, 1, 1, 0.75))
    taken: list[Any] = []
    for text in ax.clabel(lines, levels[heavy], fmt=number_text, fontsize=_LABEL_POINTS, inline=False):
        # matplotlib labels every line that is long enough, even where the labels then cover each other.
        box = text.get_window_extent().padded(_LABEL_POINTS * ax.figure.dpi / 72 / 2)
        if box.count_overlaps(taken) or not all(ax.bbox.contains(*corner) for corner in box.corners()):
            text.remove()
        else:
            text.set(path_effects=[halo], zorder=4, in_layout=False)
            taken.append(box)
    lines.labelTexts = [text for text in lines.labelTexts if text.axes is not None]
    ax.axis(limits)


def _heavy(levels: np.ndarray) -> np.ndarray:
    if len(levels) <= _LABELLED_LEVELS:
        return np.ones(len(levels), bool)
    every = next(n for n in (2, 5, 10, 20, 50, 100) if len(levels) <= n * _LABELLED_LEVELS)
    first = round(levels[0] / (levels[1] - levels[0]))  # so that even levels are labelled at round numbers
    return (first + np.arange(len(levels))) % every == 0


def draw_hillshade(ax: Any, picture: Any, heights: np.ndarray, tall: float) -> None:
    """Darken and lighten the `picture` of `heights`, (y, x). Level ground keeps the colour bar's colours."""
    rows, columns = heights.shape
    if min(rows, columns) < 2:
        return
    north, east = np.gradient(heights.astype(np.float64), tall / rows, 1 / columns)
    steepness = np.hypot(north, east)
    if not (sloping := steepness[steepness > 0]).size:
        return
    stretch = _GENTLE_SLOPE / np.quantile(sloping, _GENTLE_SHARE)
    level, across = math.sin(_SUN_HEIGHT), math.cos(_SUN_HEIGHT) / math.sqrt(2)
    light = (level + across * stretch * (east - north)) / np.hypot(1, stretch * steepness)
    change = np.nan_to_num(np.maximum(light, 0) - level)
    shade = np.empty((rows, columns, 4), np.float32)
    shade[..., :3] = (change > 0)[..., None]
    shade[..., 3] = np.where(change > 0, _GLARE / (1 - level), -_SHADOW / level) * change
    shade[np.isnan(heights)] = 0
    ax.imshow(shade, origin="lower", extent=picture.get_extent(), aspect=ax.get_aspect())
