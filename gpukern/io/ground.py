"""How long a step along a map's x or y is on the ground, and how much ground lies between two of its rows."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from gpukern.extras import require
from gpukern.geometry.crs import is_geographic, unit_of
from gpukern.geometry.spaces import Sphere
from gpukern.io.compass import is_latitude, is_longitude
from gpukern.io.maps import Map

_NAMES = {1.0: "m", 1000.0: "km", 0.3048: "ft", round(1200 / 3937, 9): "US survey ft"}
#: The equatorial radius in metres, and the flattening.
_WGS84 = 6378137.0, 1 / 298.257223563
#: No planet's radius is so many kilometres, so a sphere's that is must be in metres.
_LARGEST_PLANET = 1e5
#: Gauss's rule with eight points finds the mean of a sine from pole to pole to 1e-14.
_POINTS, _WEIGHTS = np.polynomial.legendre.leggauss(8)


@dataclass(frozen=True)
class Ground:
    """A plane. `Ellipsoid` is the other kind."""

    #: The side of the square in which areas are counted, in metres, if that is known.
    metres: float | None = None
    #: A unit of y, in units of x.
    stretch: float = 1.0

    @staticmethod
    def of(mapped: Map) -> Ground | None:
        """None if the grid has no x and y."""
        legend, geometry = mapped.legend, mapped.geometry
        if legend.dim < 2 or any(legend.times[axis] for axis in legend.plane):
            return None
        east, north = legend.plane
        if legend.crs is not None:
            return Ground.of_crs(legend.crs)
        if isinstance(geometry, Sphere):
            radius = geometry.radius * (1000 if geometry.radius < _LARGEST_PLANET else 1)
            return Ellipsoid(radius=radius, flattening=0.0)
        x, y = (legend.units[axis] if legend.units else None for axis in (east, north))
        if x is not None and y is not None and x.kind == y.kind == "meter":
            return Ground(x.size, y.size / x.size)
        # The last node may lie a step beyond the pole.
        reach = max(map(abs, mapped.grid.bounds[north])) - mapped.grid.resolution[north]
        names = legend.axis_names
        return (
            Ellipsoid()
            if is_longitude(names[east]) and is_latitude(names[north]) and reach < 90
            else Ground()
        )

    @staticmethod
    def of_crs(crs: str) -> Ground:
        if not is_geographic(crs):
            return Ground(unit_of(crs))
        figure = require("pyproj", "Measuring a map in degrees").CRS(crs).ellipsoid
        radius, polar = figure.semi_major_metre, figure.semi_minor_metre
        turn = round(2 * math.pi / unit_of(crs), 6)
        return Ellipsoid(radius=radius, flattening=1 - polar / radius, turn=turn)

    @property
    def unit(self) -> str | None:
        """The name of the length whose square areas are counted in."""
        return None if self.metres is None else _NAMES.get(round(self.metres, 9), f"({self.metres:g} m)")

    def lengths(self, y: np.ndarray) -> tuple[np.ndarray | float, np.ndarray | float]:
        """Those of a unit of x and of a unit of y: in the unit of x, or in metres if they are angles."""
        return 1.0, self.stretch

    def area_to(self, y: np.ndarray) -> np.ndarray:
        """The area of a strip one unit of x wide, from 0 to ``y``."""
        return y * self.stretch

    def mean_area_to(self, start: np.ndarray, end: np.ndarray) -> np.ndarray:
        """The mean of `area_to` along straight lines from one y to another."""
        return self.area_to((start + end) / 2)


@dataclass(frozen=True)
class Ellipsoid(Ground):
    """Its x and y are a longitude and a latitude."""

    metres: float | None = 1.0
    radius: float = _WGS84[0]
    flattening: float = _WGS84[1]
    #: Once round, in the unit of x and y.
    turn: float = 360.0

    @property
    def _radians(self) -> float:
        return 2 * math.pi / self.turn

    @property
    def _eccentricity(self) -> float:
        return math.sqrt(self.flattening * (2 - self.flattening))

    def lengths(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """At a pole there is no east, and so NaN."""
        latitude, e = np.where(np.abs(y) < self.turn / 4, y, np.nan) * self._radians, self._eccentricity
        w = 1 - (e * np.sin(latitude)) ** 2
        across = self.radius * self._radians / np.sqrt(w)
        return across * np.cos(latitude), across * (1 - e**2) / w

    def area_to(self, y: np.ndarray) -> np.ndarray:
        sine, e = np.sin(np.clip(y * self._radians, -math.pi / 2, math.pi / 2)), self._eccentricity
        if e:  # the integral of the product of the two `lengths`
            sine = (1 - e**2) / 2 * (sine / (1 - (e * sine) ** 2) + np.arctanh(e * sine) / e)
        return self.radius**2 * self._radians * sine

    def mean_area_to(self, start: np.ndarray, end: np.ndarray) -> np.ndarray:
        middle, half, mean = (start + end) / 2, (end - start) / 2, np.zeros(len(start))
        for point, weight in zip(_POINTS, _WEIGHTS, strict=True):
            mean += weight / 2 * self.area_to(middle + point * half)
        return mean
