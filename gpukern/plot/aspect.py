"""A map's proportions."""

import numpy as np

from gpukern.geometry.crs import is_geographic
from gpukern.geometry.grid import Grid
from gpukern.geometry.spaces import Geometry, Sphere
from gpukern.io.compass import is_latitude, is_longitude, words_of
from gpukern.io.names import position_in
from gpukern.io.samples import Legend
from gpukern.kernels.units import Units

_LONGEST = 8  # axes that may be in one unit are taken not to be, if their spans are in a greater ratio
_PLACES = {"x", "y", "z", "east", "north", "easting", "northing", "row", "col", "column", "i", "j", "u", "v"}
_PLACES |= {"e", "n", "xcoord", "ycoord", "utmx", "utmy", "utme", "utmn"}


def aspect_of(grid: Grid, legend: Legend, geometry: Geometry | None, east: int, north: int) -> float | None:
    """The length on the page of a unit of y, over that of a unit of x; None where they do not compare."""
    crs, own = legend.crs, legend.inputs
    x, y = grid.extent[east], grid.extent[north]
    if not np.ptp(x) or not np.ptp(y) or grid.times[east] or grid.times[north]:
        return None
    if (crs or isinstance(geometry, Sphere)) and {east, north} != set(legend.plane):
        return None  # a section, whose heights are in a unit of their own
    across, up = (own[east], own[north]) if own else ("x", "y")
    named = is_longitude(across) and is_latitude(up) and np.abs(y).max() <= 91
    if is_geographic(crs) if crs else named or isinstance(geometry, Sphere):
        return 1 / max(np.cos(np.radians(np.mean(y))), 0.02)  # meridians draw together towards the poles
    units = (grid.units[east], grid.units[north]) if grid.units else (None, None)
    return 1.0 if crs else unit_ratio((across, up), units, np.ptp([x, y], axis=1))


def unit_ratio(names: tuple[str, str], units: Units, spans: np.ndarray) -> float | None:
    """The size of the second axis's unit over that of the first; None where they do not seem to compare."""
    if "easting" in words_of(names[0]) and "northing" in words_of(names[1]):
        return 1.0
    if any(units):
        first, second = units
        return second.size / first.size if first and second and first.kind == second.kind else None
    placed = all(words_of(name) & _PLACES or position_in(name) is not None for name in names)
    return 1.0 if placed and spans.max() < _LONGEST * spans.min() else None
