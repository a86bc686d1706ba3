"""The ground that no sample informs is drawn pale."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from gpukern.io.maps import Map
from gpukern.plot.aspect import aspect_of

#: Ground starts to fade at this many mean spacings of the samples from any, and is palest at twice that.
#: Among samples at random, one place in 150 is so far. It starts no nearer than this share of the map's side.
_SPACINGS, _LEAST_SHARE = 1.25, 0.03
_PALEST = 0.8
_BETWEEN_IMAGE_AND_DOTS = 1.2  # in matplotlib's order of drawing


def paleness(mapped: Map) -> np.ndarray | None:
    """From 0 to 1 for each cell of the map's footprint, if it has one."""
    from scipy.ndimage import distance_transform_edt

    if (occupied := mapped.footprint) is None or not occupied.any():
        return None
    plane = mapped.legend.plane
    width, height = (np.ptp(mapped.grid.extent[axis]) for axis in plane)
    aspect = aspect_of(mapped.grid, mapped.legend, mapped.geometry, *plane)
    cell = np.array([1, aspect * height / width if aspect else 1])
    sides = cell * occupied.shape
    start = max(_SPACINGS * math.sqrt(sides.prod() / occupied.sum()), _LEAST_SHARE * sides.max())
    return (distance_transform_edt(~occupied, sampling=cell) / start - 1).clip(0, 1)


def draw_fade(ax: Any, mapped: Map) -> None:
    if (pale := paleness(mapped)) is None or not pale.any():
        return
    veil = np.ones((*pale.T.shape, 4), np.float32)
    veil[..., 3] = _PALEST * pale.T
    limits = ax.axis()
    style = {"aspect": ax.get_aspect(), "interpolation": "bilinear", "zorder": _BETWEEN_IMAGE_AND_DOTS}
    ax.imshow(veil, origin="lower", extent=ax.images[0].get_extent(), **style)
    ax.axis(limits)
