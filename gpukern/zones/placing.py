"""Zones as valid polygons in a map's own coordinates.

An edge is straight in the CRS that it was drawn in, so it is cut short before it is projected.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpukern.extras import require
from gpukern.geometry.crs import (
    grid_mapping,
    horizontal,
    projected,
    same_crs,
    warn_of_ballpark,
)
from gpukern.io.ground import Ellipsoid, Ground
from gpukern.io.read.shapes import load_shapely
from gpukern.zones.edges import Edges, ranges
from gpukern.zones.shapes import Zones

#: West, south, east and north.
Box = tuple[float, float, float, float]

#: An outline is cut into so many pieces, of a length within these limits in metres. A projection bends the
#: shortest by a fifth of a millimetre, and the longest by under a decimetre.
_PIECES, _PIECE_LIMITS = 256, (100.0, 2000.0)
#: An edge that spans more than this share of a turn, but not the whole, is taken the other way round.
_LONGEST_EDGE = 0.75
#: In turns: some centimetres. Many projections are infinite at a pole itself.
_HAIR = 1e-9
#: In turns: enough that a corner on a projection's seam stays on its own side.
_OFF_THE_SEAM = 1e-13
_CENTRES = ("longitude_of_central_meridian", "longitude_of_projection_origin")


@dataclass(frozen=True, eq=False)
class PlacedZones:
    """On a map in degrees, a zone may have a part for each turn of longitude at which it meets the map."""

    parts: np.ndarray
    #: The zone that each part belongs to.
    owners: np.ndarray
    #: Each zone's whole area, on the map and off it; and what its row should say.
    areas: np.ndarray
    notes: list[list[str]]


def placed(zones: Zones, crs: str | None, ground: Ground, box: Box) -> PlacedZones:
    """On a map in ``crs`` that covers ``box``. Where either CRS is unknown, they are taken to be the same."""
    source = zones.crs if crs and zones.crs and not same_crs(zones.crs, crs) else None
    own = ground if source is None else Ground.of_crs(source)
    shapes, notes = _polygons(zones.shapes, own)
    beyond = np.zeros(len(shapes))
    if source is not None and crs is not None:
        west, south, east, north = load_shapely().total_bounds(shapes)
        warn_of_ballpark(np.array([west, east]), np.array([south, north]), source, crs)
        degrees = crs if isinstance(ground, Ellipsoid) else _geodetic(crs)
        globe = Ground.of_crs(degrees)
        assert isinstance(globe, Ellipsoid)
        shapes = _in_degrees(_cut_short(shapes, own), source, own, degrees, globe, notes)
        if not isinstance(ground, Ellipsoid):
            near = _near_map(shapes, degrees, globe, crs, box)
            beyond = (_areas(shapes, globe) - _areas(near, globe)) / (ground.metres or 1) ** 2
            shapes = _projected(near, degrees, crs, notes)
    areas, owners = _areas(shapes, ground) + beyond, np.arange(len(shapes))
    if isinstance(ground, Ellipsoid):
        shapes, owners = _at_each_turn(shapes, ground.turn, box[0], box[2])
    return PlacedZones(shapes, owners, areas, notes)


def _areas(shapes: np.ndarray, ground: Ground) -> np.ndarray:
    return Edges.of(shapes).areas(ground, len(shapes))


def _geodetic(crs: str) -> str:
    """The longitudes and latitudes that a CRS projects, with any datum shift that it states."""
    pyproj = require("pyproj", "Projecting polygons")
    parsed = pyproj.CRS(horizontal(crs))
    if parsed.is_bound:
        return pyproj.crs.BoundCRS(
            parsed.geodetic_crs, parsed.target_crs, parsed.coordinate_operation
        ).to_wkt()
    return parsed.geodetic_crs.to_wkt()


def _only_polygons(shape: Any) -> Any:
    shapely = load_shapely()
    parts = shapely.get_parts(shapely.get_parts(shape))  # a collection may hold multipolygons
    return shapely.MultiPolygon(list(parts[shapely.get_dimensions(parts) == 2]))


def _repaired(shape: Any) -> Any:
    """Parts that overlap count once. Shapely would make a hole of what they share."""
    shapely = load_shapely()
    return _only_polygons(shapely.union_all(shapely.make_valid(shapely.get_parts(_only_polygons(shape)))))


def _polygons(given: np.ndarray, ground: Ground) -> tuple[np.ndarray, list[list[str]]]:
    """Valid ones, which are empty where a row has none; and what was done to each."""
    shapely = load_shapely()
    shapes, notes = shapely.force_2d(given), [list[str]() for _ in given]
    corners, rows = shapely.get_coordinates(shapes, return_index=True)
    faults = {row: "a corner is not a number" for row in rows[~np.isfinite(corners).all(axis=1)]}
    for row in np.flatnonzero((shapely.get_dimensions(shapes) != 2) | shapely.is_empty(shapes)):
        is_blank = shapes[row] is None or shapes[row].is_empty
        faults[row] = "no shape" if is_blank else f"a {shapes[row].geom_type}, not a polygon"
    for row, fault in faults.items():
        shapes[row], notes[row] = shapely.Polygon(), [fault]
    for row in np.flatnonzero(shapely.get_type_id(shapes) == shapely.GeometryType.GEOMETRYCOLLECTION):
        shapes[row] = _repaired(shapes[row])
    if isinstance(ground, Ellipsoid):
        for row in _rejoin(shapes, ground.turn):
            notes[row].append("taken the short way across the date line")
    for row in np.flatnonzero(~shapely.is_valid(shapes)):
        reason = shapely.is_valid_reason(shapes[row]).partition("[")[0].lower()
        shapes[row] = _repaired(shapes[row])
        notes[row].append(f"invalid ({reason}), and {'has no area' if shapes[row].is_empty else 'repaired'}")
    return shapes, notes


def _cut_short(shapes: np.ndarray, ground: Ground) -> np.ndarray:
    shapely = load_shapely()
    metres = ground.radius * 2 * np.pi / ground.turn if isinstance(ground, Ellipsoid) else ground.metres or 1
    longest = np.clip(shapely.length(shapes) / _PIECES, *np.divide(_PIECE_LIMITS, metres))
    return shapely.segmentize(shapes, longest)


def _projected(shapes: np.ndarray, source: str, target: str, notes: list[list[str]]) -> np.ndarray:
    """A shape that has no place there is left empty."""
    shapely = load_shapely()
    corners, rows = shapely.get_coordinates(shapes, return_index=True)
    moved = np.column_stack(projected(corners[:, 0], corners[:, 1], source, target))
    lost = np.unique(rows[~np.isfinite(moved).all(axis=1)])
    shapes = shapely.set_coordinates(shapes.copy(), np.nan_to_num(moved))
    for row in lost:
        shapes[row] = shapely.Polygon()
        notes[row].append("it has no place in the map's CRS")
    return shapes


def _in_degrees(
    shapes: np.ndarray, source: str, ground: Ground, target: str, globe: Ellipsoid, notes: list[list[str]]
) -> np.ndarray:
    if same_crs(source, target):
        return shapes
    shapely, moved = load_shapely(), _projected(shapes, source, target, notes)
    if not isinstance(ground, Ellipsoid):
        _rejoin(moved, globe.turn)
        return moved
    # PROJ brings each longitude within half a turn of 0, which would tear a shape that runs on past that.
    before = shapely.get_coordinates(shapes[~shapely.is_empty(moved)])[:, 0] / ground.turn
    corners = shapely.get_coordinates(moved)
    corners[:, 0] += globe.turn * np.round(before - corners[:, 0] / globe.turn)
    return shapely.set_coordinates(moved, corners)


def _jumps(corners: np.ndarray, turn: float) -> np.ndarray:
    """For each edge, the turns by which its longitude jumps. One that runs along a pole does not."""
    across, at_pole = np.diff(corners[:, 0]) / turn, np.abs(corners[:, 1]) >= turn * (0.25 - _HAIR)
    is_jump = (np.abs(across) > _LONGEST_EDGE) & (np.abs(across) < 1 - _HAIR) & ~(at_pole[1:] & at_pole[:-1])
    return np.sign(across) * is_jump


def _rejoin(shapes: np.ndarray, turn: float) -> np.ndarray:
    """Mend, in place, the shapes whose longitudes jump, as from 179 to -179; and say which they are."""
    shapely = load_shapely()
    west, _, east, _ = shapely.bounds(shapes).T
    torn = []
    for row in np.flatnonzero(east - west > _LONGEST_EDGE * turn):
        parts = [
            list(map(shapely.get_coordinates, shapely.get_rings(p))) for p in shapely.get_parts(shapes[row])
        ]
        if any(_jumps(ring, turn).any() for rings in parts for ring in rings):
            whole = [
                functools.reduce(shapely.difference, [_within(r, turn) for r in rings])
                for rings in parts
                if rings
            ]
            shapes[row] = _only_polygons(shapely.union_all(whole))
            torn.append(row)
    return np.array(torn, int)


def _within(ring: np.ndarray, turn: float) -> Any:
    """What a ring encloses, within half a turn of 0. One that goes right round encloses the nearer pole."""
    shapely, turns = load_shapely(), np.r_[0, np.cumsum(_jumps(ring, turn))]
    ring = np.column_stack([ring[:, 0] - turn * turns, ring[:, 1]])
    if turns[-1]:
        pole = np.copysign(turn / 4, ring[:, 1].mean())
        ring = np.vstack([ring, [ring[-1, 0], pole], [ring[0, 0], pole]])
    copies, _ = _at_each_turn(np.array([_repaired(shapely.Polygon(ring))]), turn, -turn / 2, turn / 2)
    return _only_polygons(shapely.union_all(copies) & shapely.box(-turn / 2, -turn, turn / 2, turn))


def _at_each_turn(shapes: np.ndarray, turn: float, west: float, east: float) -> tuple[np.ndarray, np.ndarray]:
    """Copies that are moved by whole turns to reach between two longitudes, and the rows that they are of."""
    shapely = load_shapely()
    rows = np.flatnonzero(~shapely.is_empty(shapes))
    left, _, right, _ = shapely.bounds(shapes[rows]).T
    first, last = np.floor((west - right) / turn) + 1, np.ceil((east - left) / turn) - 1
    counts = np.maximum(last - first + 1, 0).astype(int)
    turns = ranges(first, counts)
    rows = np.repeat(rows, counts)
    corners, copy = shapely.get_coordinates(shapes[rows], return_index=True)
    corners[:, 0] += turn * turns[copy]
    return shapely.set_coordinates(shapes[rows], corners), rows


def _near_map(shapes: np.ndarray, degrees: str, globe: Ellipsoid, crs: str, box: Box) -> np.ndarray:
    """The part of each that is near a projected map. Far from it, a projection may fold or have no answer."""
    shapely, turn = load_shapely(), globe.turn
    stated = grid_mapping(crs)
    centre = next((stated[name] for name in _CENTRES if name in stated), 0.0) * turn / 360
    half, pole = turn * (0.5 - _OFF_THE_SEAM), turn * (0.25 - _HAIR)
    low, high = np.array([-half, -pole]), np.array([half, pole])

    x, y = np.meshgrid(np.linspace(box[0], box[2], 65), np.linspace(box[1], box[3], 65))
    places = np.array(projected(x.ravel(), y.ravel(), crs, degrees))
    if np.isfinite(places).all():  # a world map's corners are off the Earth
        places[0] = (places[0] - centre + turn / 2) % turn - turn / 2
        margin = np.maximum(np.ptp(places, axis=1) / 10, turn / 360)
        near_low, near_high = (
            np.maximum(places.min(axis=1) - margin, low),
            np.minimum(places.max(axis=1) + margin, high),
        )
        axes = slice(1, 2) if max(-near_low[1], near_high[1]) == pole else slice(0, 2)
        low[axes], high[axes] = near_low[axes], near_high[axes]
    window = shapely.box(centre + low[0], low[1], centre + high[0], high[1])

    copies, rows = _at_each_turn(shapes, turn, *window.bounds[::2])
    for at in np.flatnonzero(~shapely.covers(window, shapely.envelope(copies))):
        cut = _only_polygons(_repaired(copies[at]) & window)
        copies[at] = _cut_short(np.array([cut]), globe)[0]
    near = np.full(len(shapes), shapely.Polygon())
    near[rows] = copies
    for row in np.flatnonzero(np.bincount(rows, minlength=1) > 1):
        near[row] = _only_polygons(copies[rows == row])
    return near
