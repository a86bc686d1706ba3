"""Coordinate reference systems (CRSs): naming, comparing, checking coordinates against one, and projecting.

A CRS is held as text, so that a model or a task can carry it. Coordinates are always x (east, or longitude)
and then y, whatever order the authority gives its axes.
"""

from __future__ import annotations

import functools
import importlib.util
import math
import re
import warnings
from typing import Any

import numpy as np

from gpukern.extras import require
from gpukern.messages import warn

#: A local system, which is what GDAL makes of any that it cannot read, or a GeoPackage's srs_id of 0.
_PLACEHOLDER = re.compile(r'ENGCRS|LOCAL_CS|\w+\["(GCS_)?Undefined.geographic', re.IGNORECASE)
_SAME_PLACE = 0.005  # metres: the EPSG rounds some false eastings to a hundredth of a foot


@functools.lru_cache
def _parsed(text: str) -> Any:
    # To label a raster needs no more than the rasterio that writes it, whose class has the same methods.
    if importlib.util.find_spec("pyproj") is None and importlib.util.find_spec("rasterio") is not None:
        rasterio = require("rasterio", "A CRS")
        with rasterio.Env():  # routes GDAL's complaint into the exception, off the terminal
            return rasterio.CRS.from_user_input(text)
    return require("pyproj", "A CRS").CRS.from_user_input(text)


def parse_crs(crs: Any, called: str = "`crs`") -> str:
    """A code, WKT, a PROJ string or a library's CRS as its code (EPSG:4326) if it has one, or else as WKT."""
    text = crs.to_wkt() if hasattr(crs, "to_wkt") else str(crs).strip()
    try:
        return _code_or_wkt(f"EPSG:{text}" if text.isdecimal() else text)
    except (ValueError, RuntimeError):
        raise ValueError(f"{called} {text[:80]!r} is not a coordinate system, such as EPSG:4326") from None


@functools.lru_cache
def _code_or_wkt(text: str) -> str:
    code = (parsed := _parsed(text)).to_authority()
    if code is None and hasattr(parsed, "equals"):
        code = parsed.to_authority(min_confidence=25)  # PROJ doubts a match whose axes are in another order
    return ":".join(code) if code and _equal(parsed, _parsed(":".join(code))) else str(parsed.to_wkt())


def file_crs(crs: Any, label: str) -> str | None:
    """The CRS that a file names, unless that says nothing of where on the Earth its coordinates are."""
    text = parse_crs(crs, f"{label}: its CRS") if crs else None
    return None if text is None or _PLACEHOLDER.match(text) else text


def _equal(first: Any, second: Any) -> bool:
    if not hasattr(first, "equals"):
        return bool(first == second)
    return bool(first.equals(second, ignore_axis_order=True)) or _project_alike(first, second)


def _project_alike(first: Any, second: Any) -> bool:
    """Whether two projections of one datum give each place the same x and y, in the same unit.

    PROJ tells them apart if one lists northing first, or if one's false easting is rounded, as in feet.
    """
    if not first.type_name == second.type_name == "Projected CRS":
        return False
    if not (datum := first.geodetic_crs).equals(second.geodetic_crs, ignore_axis_order=True):
        return False
    between = require("pyproj", "A CRS").Transformer.from_crs
    places = np.meshgrid(np.arange(-175.0, 180, 20), np.arange(-75.0, 80, 10))
    try:
        one, other = (between(datum, crs, always_xy=True).transform(*places) for crs in (first, second))
    except RuntimeError:  # a method that PROJ can name but not compute
        return False
    return bool(
        np.isfinite(one).any() and np.allclose(one, other, rtol=1e-9, atol=_SAME_PLACE / _unit(first))
    )


def _flat(crs: str) -> Any:
    """Without any system of heights, which a LAS file often adds."""
    parsed = _parsed(crs)
    return parsed.to_2d() if hasattr(parsed, "to_2d") else parsed


def horizontal(crs: str) -> str:
    """The CRS of x and y alone, which may have a code where the whole has none."""
    return parse_crs(_flat(crs))


@functools.lru_cache
def same_crs(first: str, second: str) -> bool:
    """Whether x and y mean the same in both."""
    if first == second:
        return True
    both = _flat(first), _flat(second)
    # Older WKT adds a way to WGS 84. That tells two systems apart only if each has one.
    plain = [crs.source_crs if getattr(crs, "is_bound", False) else crs for crs in both]
    return _equal(*(plain if both[0] is plain[0] or both[1] is plain[1] else both))


def crs_label(crs: str) -> str:
    """A few words for a message: the code, or the name that the WKT gives."""
    named = re.match(r'\w+\["([^"]*)"', crs)
    return crs if named is None else "a custom CRS" if named[1] == "unknown" else named[1]


def is_geographic(crs: str) -> bool:
    """Whether x and y are a longitude and a latitude."""
    return bool(_parsed(crs).is_geographic)


def unit_of(crs: str) -> float:
    """The unit of x and y: in metres, or for a longitude and a latitude in radians."""
    return _unit(_parsed(crs))


def _unit(parsed: Any) -> float:
    return float(
        parsed.axis_info[0].unit_conversion_factor if hasattr(parsed, "axis_info") else parsed.units_factor[1]
    )


def _turn(crs: str) -> float:
    """Once round the Earth, in the unit of a longitude."""
    return round(2 * math.pi / unit_of(crs), 6)


def grid_mapping(crs: str) -> dict[str, Any]:
    """The attributes by which the CF conventions describe a CRS."""
    parsed = _parsed(crs)
    if not hasattr(parsed, "to_cf"):
        return {"crs_wkt": parsed.to_wkt()}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="pyproj")  # of parameters that CF lacks, and the WKT has
        attributes = dict(parsed.to_cf())
    flat = _flat(crs)
    method = (flat.source_crs if flat.is_bound else flat).coordinate_operation
    if same_crs(crs, "EPSG:3857"):  # Mercator's formulas for a sphere, whatever the datum says
        attributes = {
            "crs_wkt": attributes["crs_wkt"],
            "grid_mapping_name": "mercator",
            "earth_radius": 6378137.0,
        }
        attributes |= dict.fromkeys(("standard_parallel", "longitude_of_projection_origin"), 0.0)
        attributes |= dict.fromkeys(("false_easting", "false_northing"), 0.0)
    elif "grid_mapping_name" not in attributes and method is not None:
        # CF names few projections. Any other goes by its method, as in GDAL's files, and the WKT defines it.
        attributes["grid_mapping_name"] = re.sub(r"\W+", "_", method.method_name.lower()).strip("_")
    return attributes


def check_coordinates(crs: str, x: Any, y: Any, what: str, slack: float = 0.0) -> None:
    """Refuse `x` and `y` that cannot be in `crs`. A grid's last node may pass a limit by `slack`."""
    if not np.size(x):
        return
    west, east, south, north = (float(end(part)) for part in (x, y) for end in (np.min, np.max))
    found = f"{what} cannot be in {crs_label(crs)}: x runs from {west:.10g} to {east:.10g} "
    found += f"and y from {south:.10g} to {north:.10g}"
    parsed = _parsed(crs)
    if parsed.is_geographic:
        turn = _turn(crs)

        def fits(low: float, high: float, bottom: float, top: float) -> bool:
            # Longitudes may start anywhere in either convention, and run on past its end for one turn.
            round_once = abs(low) <= turn + slack and high <= max(low, 0) + turn + slack
            return round_once and max(-bottom, top) <= turn / 4 + slack

        if not fits(west, east, south, north):
            hint = "the columns may be swapped" if fits(south, north, west, east) else "they may be metres"
            raise ValueError(f"{found}, which are not longitudes and latitudes; {hint}")
    elif parsed.is_projected and hasattr(parsed, "geodetic_crs"):
        try:
            back = _transformer(crs, parsed.geodetic_crs.to_wkt())
        except ValueError:  # a projection that has no inverse
            return
        # A world map's corners are off the Earth, so one place that is on it is enough.
        places = np.meshgrid(np.linspace(west, east, 3), np.linspace(south, north, 3))
        longitudes, latitudes = back.transform(*places)
        if not np.isfinite(longitudes).any():
            raise ValueError(f"{found}, which is off the Earth")
        area = parsed.area_of_use
        if area and max(-west, east) <= 360 and max(-south, north) <= 90:
            along = (longitudes[1, 1] - area.west) % 360 <= ((area.east - area.west) % 360 or 360)
            if not (along and area.south <= latitudes[1, 1] <= area.north):
                warnings.warn(
                    f"{what} look like degrees, but {crs_label(crs)} is projected; "
                    "for longitudes and latitudes give `crs='EPSG:4326'`, and `to_crs` to project them",
                    stacklevel=2,
                )


@functools.lru_cache
def _transformer(source: str, target: str) -> Any:
    pyproj = require("pyproj", "Projecting coordinates")
    try:
        return pyproj.Transformer.from_crs(_flat(source), _flat(target), always_xy=True)
    except pyproj.exceptions.ProjError:
        raise ValueError(
            f"there is no way to convert from {crs_label(source)} to {crs_label(target)}"
        ) from None


def projected(x: np.ndarray, y: np.ndarray, source: str, target: str) -> tuple[np.ndarray, np.ndarray]:
    """`x` and `y` in `target`. A place that has none there is infinite."""
    if same_crs(source, target):
        return x, y
    if is_geographic(source):  # PROJ refuses a longitude that is much over a turn
        x = np.where(np.abs(x) > 400, x - np.copysign(360, x), x)
    return _transformer(source, target).transform(x, y)


def warn_of_ballpark(x: np.ndarray, y: np.ndarray, source: str, target: str) -> None:
    """Say so if PROJ knows no shift between the two datums. Its choice depends on the place."""
    if not x.size or same_crs(source, target):
        return
    transformer = _transformer(source, target)
    for place in {x.argmin(), x.argmax(), y.argmin(), y.argmax()}:
        projected(x[place], y[place], source, target)
        try:
            used = transformer.get_last_used_operation()
        except RuntimeError:  # it has only one way
            used = transformer
        if "ballpark" in used.description.lower():
            warn(
                f"PROJ knows no datum shift from {crs_label(source)} to {crs_label(target)} here, so it "
                'applies none (a "ballpark" conversion), and places may be hundreds of metres out: '
                "if you know the shift, give the CRS as a PROJ string with +towgs84"
            )
            return


def turned(points: np.ndarray, axis: int, crs: str | None, span: tuple[float, float] | None) -> np.ndarray:
    """`points` with longitudes counted as `span` counts its own: 250 is -110 beside (-115, -105)."""
    if span is None or crs is None or not is_geographic(crs):
        return points
    (west, east), x, turn = span, points[:, axis].astype(np.float64), _turn(crs)
    moved = np.where(x < west, x + turn, np.where(x > east, x - turn, x))
    if not (rows := (moved != x) & (np.abs(moved - (west + east) / 2) <= turn / 2)).any():
        return points
    result = np.array(points, np.float64)
    result[rows, axis] = moved[rows]
    return result


def project(points: np.ndarray, source: str, target: str, axes: tuple[int, int] = (0, 1)) -> np.ndarray:
    """(N, d) `points` with the columns `axes`, which hold x and y, in `target`. NaN stays NaN."""
    if same_crs(source, target):
        return points
    result = np.array(points, np.float64)
    x, y = (result[:, axis].copy() for axis in axes)
    given = np.isfinite(x) & np.isfinite(y)
    check_coordinates(source, x[given], y[given], "the points")
    warn_of_ballpark(x[given], y[given], source, target)
    result[:, axes[0]], result[:, axes[1]] = projected(x, y, source, target)
    result[~given, axes[0]] = result[~given, axes[1]] = np.nan
    for row in np.flatnonzero(given & ~np.isfinite(result[:, axes]).all(axis=1))[:1]:
        raise ValueError(
            f"the point ({x[row]:.10g}, {y[row]:.10g}) of {crs_label(source)} "
            f"has no place in {crs_label(target)}"
        )
    return result
