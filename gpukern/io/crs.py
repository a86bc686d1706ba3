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

from gpukern.io.extras import require


@functools.lru_cache
def _parsed(text: str) -> Any:
    # To label a raster needs no more than the rasterio that writes it, whose class has the same methods.
    if importlib.util.find_spec("pyproj") is None and importlib.util.find_spec("rasterio") is not None:
        rasterio = require("rasterio", "A CRS")
        with rasterio.Env():  # routes GDAL's complaint into the exception, off the terminal
            return rasterio.CRS.from_user_input(text)
    return require("pyproj", "A CRS").CRS.from_user_input(text)


def parse_crs(crs: Any, flag: str = "--crs") -> str:
    """A code, WKT, a PROJ string or a library's CRS as its code (EPSG:4326) if it has one, or else as WKT."""
    text = crs.to_wkt() if hasattr(crs, "to_wkt") else str(crs).strip()
    try:
        parsed = _parsed(f"EPSG:{text}" if text.isdecimal() else text)
    except (ValueError, RuntimeError):
        raise ValueError(f"{flag} {text[:80]!r} is not a coordinate system, such as EPSG:4326") from None
    code = parsed.to_authority()
    if code and _equal(parsed, _parsed(":".join(code))):
        return ":".join(code)
    return str(parsed.to_wkt())


def _equal(first: Any, second: Any) -> bool:
    return bool(first.equals(second, ignore_axis_order=True) if hasattr(first, "equals") else first == second)


def _flat(crs: str) -> Any:
    """Without any system of heights, which a LAS file often adds."""
    parsed = _parsed(crs)
    return parsed.to_2d() if hasattr(parsed, "to_2d") else parsed


def horizontal(crs: str) -> str:
    """The CRS of x and y alone, which may have a code where the whole has none."""
    return parse_crs(_flat(crs))


def same_crs(first: str, second: str) -> bool:
    """Whether x and y mean the same in both."""
    return first == second or _equal(_flat(first), _flat(second))


def crs_label(crs: str) -> str:
    """A few words for a message: the code, or the name that the WKT gives."""
    named = re.match(r'\w+\["([^"]*)"', crs)
    return crs if named is None else "a custom CRS" if named[1] == "unknown" else named[1]


def is_geographic(crs: str) -> bool:
    """Whether x and y are a longitude and a latitude."""
    return bool(_parsed(crs).is_geographic)


def unit_of(crs: str) -> float:
    """The unit of x and y: in metres, or for a longitude and a latitude in radians."""
    parsed = _parsed(crs)
    return float(
        parsed.axis_info[0].unit_conversion_factor if hasattr(parsed, "axis_info") else parsed.units_factor[1]
    )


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
        turn = round(2 * math.pi / unit_of(crs), 6)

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
                    "for longitudes and latitudes give --crs EPSG:4326, and --to-crs to project them",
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


def project(points: np.ndarray, source: str, target: str, axes: tuple[int, int] = (0, 1)) -> np.ndarray:
    """(N, d) `points` with the columns `axes`, which hold x and y, in `target`. NaN stays NaN."""
    if same_crs(source, target):
        return points
    result = np.array(points, np.float64)
    x, y = (result[:, axis].copy() for axis in axes)
    given = np.isfinite(x) & np.isfinite(y)
    check_coordinates(source, x[given], y[given], "the points")
    result[:, axes[0]], result[:, axes[1]] = projected(x, y, source, target)
    result[~given, axes[0]] = result[~given, axes[1]] = np.nan
    for row in np.flatnonzero(given & ~np.isfinite(result[:, axes]).all(axis=1))[:1]:
        raise ValueError(
            f"the point ({x[row]:.10g}, {y[row]:.10g}) of {crs_label(source)} "
            f"has no place in {crs_label(target)}"
        )
    return result
