"""Layers that no model keeps, since they are worked out from another as they are written.

Slope and aspect are as gdaldem defines them. The values are taken to be heights in the unit of x, or in
metres where the grid is in degrees.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from gpukern.geometry.tiles import Tile
from gpukern.io.ground import Ground
from gpukern.io.layers import GRADIENTS, VALUES, Layer
from gpukern.io.maps import Map

#: From the source at the nodes of a tile, in the column of that number, the derived layer there.
Derivation = Callable[[np.ndarray, Tile, int], np.ndarray]

#: Ground is flat if it rises across a cell by no more than so many roundings of the map's largest value.
#: Planes fitted in float32 to a lake among hills were tilted by up to 1.6 of them.
_FLAT_ROUNDINGS = 4


@dataclass(frozen=True)
class DerivedLayer(Layer):
    source: Layer = field(kw_only=True)
    #: It refuses a map that cannot have the layer.
    for_map: Callable[[Map], Derivation] = field(kw_only=True)


def _rises(mapped: Map) -> Callable[[np.ndarray, Tile], tuple[np.ndarray, np.ndarray]]:
    """From gradients, the rise for each unit of length towards the east, and towards the north."""
    if (ground := Ground.of(mapped)) is None:
        raise ValueError("`slope` and `aspect` need a map: two inputs that hold x and y")
    (east, north), grid = mapped.legend.plane, mapped.grid
    along_north = [-1 if axis == north else 1 for axis in range(grid.ndim)]

    def rises(gradients: np.ndarray, tile: Tile) -> tuple[np.ndarray, np.ndarray]:
        across, up = ground.lengths(grid.axes[north][tile[north]].reshape(along_north))
        return gradients[..., east] / across, gradients[..., north] / up

    return rises


def _slope(mapped: Map) -> Derivation:
    rises = _rises(mapped)
    return lambda gradients, tile, column: np.degrees(np.arctan(np.hypot(*rises(gradients, tile))))


def _aspect(mapped: Map) -> Derivation:
    rises, legend, (low, high, _) = _rises(mapped), mapped.legend, mapped.ranges()
    least_rise = _FLAT_ROUNDINGS * np.finfo(mapped.tables[VALUES].dtype).eps * np.maximum(-low, high)

    def aspect(gradients: np.ndarray, tile: Tile, column: int) -> np.ndarray:
        east, north = rises(gradients, tile)
        bearing = np.degrees(np.arctan2(-east, -north)) % 360
        bearing[bearing.astype(np.float32) == 360] = 0  # a hair west of north rounds up
        across_cell = np.hypot(
            *(gradients[..., axis] * mapped.grid.resolution[axis] for axis in legend.plane)
        )
        return np.where(across_cell > least_rise[column // legend.maps_of_each], bearing, np.nan)

    return aspect


SLOPE = DerivedLayer("slope", "slope_", "{target}_slope", "slope", "slopes", source=GRADIENTS, for_map=_slope)
ASPECT = DerivedLayer(
    "aspect", "aspect_", "{target}_aspect", "slope", "aspects", source=GRADIENTS, for_map=_aspect
)
DERIVED = (SLOPE, ASPECT)
