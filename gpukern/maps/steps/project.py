"""Samples are projected to the map's coordinate reference system, and checked against it."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass
from typing import Any

from gpukern.geometry.crs import (
    check_coordinates,
    crs_label,
    is_geographic,
    parse_crs,
    project,
    same_crs,
    turned,
)
from gpukern.geometry.grid import Grid
from gpukern.geometry.spaces import Geometry, Sphere
from gpukern.io.compass import is_longitude, warn_of_guess
from gpukern.io.names import distinct
from gpukern.io.samples import Legend, Samples
from gpukern.maps.parts import Arguments, Need, Wants
from gpukern.maps.steps.base import Step
from gpukern.operations.overrides import warn_overridden


@dataclass(frozen=True)
class Project(Step):
    """It is always there, since samples may name a CRS of their own."""

    crs: Any = None
    to_crs: Any = None
    like: Any = None
    bounds: Any = None
    geometry: Geometry | None = None
    backdrop: Grid | None = None

    @classmethod
    def opened(cls, arguments: Arguments) -> Arguments:
        given = {name: arguments.get(name) for name in ("crs", "to_crs")}
        step = cls.of(
            {**arguments, **{name: crs and parse_crs(crs, f"`{name}`") for name, crs in given.items()}}
        )
        if step.to_crs and step.template_crs and not same_crs(step.to_crs, step.template_crs):
            raise ValueError(
                f"to_crs is {crs_label(step.to_crs)}, but the template is in {crs_label(step.template_crs)}: "
                "leave `to_crs` out"
            )
        return {"crs": step.crs, "to_crs": step.to_crs}

    @property
    def is_asked_for(self) -> bool:
        return True

    @property
    def needs(self) -> list[Need]:
        return [
            Need(Wants.HOST, f"`{name}`") for name in ("crs", "to_crs") if getattr(self, name) is not None
        ]

    @property
    def template_crs(self) -> str | None:
        return None if self.like is None else self.like.crs

    @property
    def map_crs(self) -> str | None:
        """That of the map, if the arguments settle it."""
        return self.template_crs or self.to_crs or (self.backdrop.crs if self.backdrop else None)

    def fitted(self, samples: Samples, settings: Any) -> Project:
        legend = samples.legend
        if legend.crs is not None and self.crs is not None and not same_crs(legend.crs, self.crs):
            warn_overridden(f"points that are in {crs_label(legend.crs)}", crs=crs_label(self.crs))
        source = legend.crs or self.crs
        if source is None and self.to_crs is not None:
            raise ValueError(
                "to_crs needs the CRS that the samples are in: give one, such as `crs='EPSG:4326'`"
            )
        for name in ("crs", "to_crs"):
            if legend.dim < 2 and getattr(self, name) is not None:
                raise ValueError(f"{name} needs two inputs that hold x and y, and there is only one")
        crs, on_sphere = self.map_crs or source, isinstance(self.geometry, Sphere)
        if on_sphere and legend.dim > 1:
            _require_degrees(legend, crs)
        if legend.inputs is not None and legend.dim > 1 and (crs or on_sphere):
            warn_of_guess(legend.inputs, legend.plane)
        return self.replace(crs=source)

    def forward(self, samples: Samples) -> Samples:
        legend, points = samples.legend, samples.points
        if (crs := self.map_crs or self.crs) is None or legend.dim < 2:
            return samples
        east, north = legend.plane
        if self.crs is not None and len(points):
            check_coordinates(self.crs, points[:, east], points[:, north], "the samples")
            points = project(points, self.crs, crs, legend.plane)
        points = turned(points, east, crs, self._stated_longitudes(east))
        return samples.replace(points=points).with_legend(crs=crs, axes=self._axis_names(legend, crs))

    def _stated_longitudes(self, east: int) -> tuple[float, float] | None:
        """Where a planar grid is stated to lie, so that samples at 250 degrees can join one from -115."""
        if self.geometry is not None:
            return None
        if self.like is not None:
            return self.like.extent[east if self.like.ndim > 2 else 0]
        with contextlib.suppress(TypeError, ValueError, LookupError):  # bad bounds are refused later
            west, far = map(float, self.bounds[east])
            return west, far
        return self.backdrop.extent[0] if self.backdrop else None

    def _axis_names(self, legend: Legend, crs: str) -> list[str] | None:
        if legend.inputs is None or not (self.to_crs or self.like or self.backdrop):
            return None
        names, (east, north), is_in_degrees = list(legend.inputs), legend.plane, is_geographic(crs)
        if is_longitude(names[east]) == is_in_degrees or names[east] == "x":
            return None
        names[east], names[north] = ("lon", "lat") if is_in_degrees else ("x", "y")
        return distinct(names)


def _require_degrees(legend: Legend, crs: str | None) -> None:
    """Refuse inputs whose names, or whose CRS, say that they do not start with a longitude and a latitude."""
    if crs is not None and not is_geographic(crs):
        raise ValueError(
            f"a sphere takes longitude and latitude, but the grid is in {crs_label(crs)}, which is planar: "
            "leave `geometry` out, or project to degrees with `to_crs='EPSG:4326'`"
        )
    if (names := legend.inputs) is not None and legend.plane != (0, 1):
        order = [names[axis] for axis in legend.map_first]
        raise ValueError(
            f"on a sphere the longitude comes first and the latitude second, but the inputs are "
            f"{','.join(names)}: give them as {','.join(order)}"
        )
