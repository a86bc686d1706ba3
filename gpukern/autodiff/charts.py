"""The chain rule through what comes before a metric's features: a chart, and then an angle."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from gpukern.backends.protocol import Array
from gpukern.geometry.charts import DEGREE, Along, Cut, Globe, Turn
from gpukern.kernels.formula import Chart, Leaf


def can_turn(chart: Chart | None, count: int) -> bool:
    """Whether a chart's first ``count`` axes are the data's."""
    return chart is None or (isinstance(chart, Along) and chart.axes[:count] == tuple(range(count)))


def by_axes(xp: Any, chart: Chart | None, by_features: Array, dim: int) -> Array:
    """Numbers for each of a chart's axes, last in the array, given to the data's axes that they come from.

    Longitude and latitude share equally in a globe's first three, since they must share one bandwidth.
    """
    match chart:
        case None:
            return by_features
        case Globe():
            half = by_features[..., :3].sum(axis=-1, keepdims=True) / 2
            return xp.concatenate([half, half, by_features[..., 3:]], axis=-1)
        case Along(axes=axes):
            pass
        case Cut(axis=axis):
            axes = (axis,)
        case _:
            raise NotImplementedError(f"there is no gradient through {chart!r}")
    out = xp.zeros((*by_features.shape[:-1], dim))
    for place, axis in enumerate(axes):
        out[..., axis] = by_features[..., place]
    return out


def by_coordinates(xp: Any, leaf: Leaf, gradient: Array, points: Array, centre: np.ndarray) -> Array:
    """The gradient by ``points``, from that by their places before the leaf's scale."""
    if leaf.angle:
        gradient = xp.stack(Turn(leaf.angle).back(list(xp.moveaxis(gradient, -1, 0))), axis=-1)
    if not isinstance(leaf.chart, Globe):
        return by_axes(xp, leaf.chart, gradient, points.shape[-1])
    # The chart's axes are east, north and up at the centre. Turn the last two to the equator and the pole.
    east, north, up = (gradient[..., axis] for axis in range(3))
    cos, sin = math.cos(centre[1] * DEGREE), math.sin(centre[1] * DEGREE)
    outward, polar = up * cos - north * sin, north * cos + up * sin
    longitude = (points[..., 0].astype(np.float64) - float(centre[0])) * DEGREE
    latitude = points[..., 1].astype(np.float64) * DEGREE
    by_longitude = xp.cos(latitude) * (east * xp.cos(longitude) - outward * xp.sin(longitude))
    by_latitude = polar * xp.cos(latitude) - xp.sin(latitude) * (
        east * xp.sin(longitude) + outward * xp.cos(longitude)
    )
    return xp.concatenate(
        [xp.stack([by_longitude, by_latitude], axis=-1) * leaf.chart.length, gradient[..., 3:]], axis=-1
    )
