"""Where a map lies on the Earth: its CRS, the raster that it overlays, and the polygons that clip it."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from gpukern.geometry.crs import (
    check_coordinates,
    crs_label,
    is_geographic,
    parse_crs,
    project,
    same_crs,
    turned,
)
from gpukern.geometry.grid import Grid, as_plain_grid
from gpukern.geometry.spaces import Sphere
from gpukern.io.compass import is_longitude, warn_of_guess
from gpukern.io.frames import crs_of, has_shapes, map_axes_of
from gpukern.io.names import distinct, stored_names
from gpukern.operations.overrides import warn_overridden

if TYPE_CHECKING:
    from gpukern.io.read.vectors import Region

#: The parameters that place a map.
PLACING = ("crs", "to_crs", "like", "clip")


def _template(like: Any) -> Grid | None:
    if not isinstance(like, Grid | str | os.PathLike | None):
        raise TypeError(f"like must be the path of a raster, or a Grid, not {like!r}")
    return like if isinstance(like, Grid | None) else Grid.like(like)


def _region(clip: Any, crs: str | None = None) -> Region | None:
    if clip is None:
        return None
    from gpukern.io.read.vectors import Region, read_region, region_of

    if isinstance(clip, str | os.PathLike):
        return read_region(clip, crs)
    if has_shapes(clip):
        return region_of(np.array(clip.geometry), crs_of(clip), "clip")
    if not isinstance(clip, Region) and not hasattr(clip, "wkb"):
        raise TypeError(f"clip must be a file of polygons, a GeoDataFrame or a Shapely polygon, not {clip!r}")
    return clip if isinstance(clip, Region) else region_of(clip, None, "clip")


def as_stored(model: Any) -> dict[str, Any]:
    """The `PLACING` parameters as a file can hold them."""
    own = {name: getattr(model, name) for name in PLACING}
    own |= {name: os.fspath(value) for name, value in own.items() if isinstance(value, os.PathLike)}
    own |= {name: parse_crs(own[name], name) for name in ("crs", "to_crs") if own[name] is not None}
    return own if isinstance(own["clip"], str) else own | {"clip": _region(own["clip"])}


def require_degrees(names: list[str] | None, axes: tuple[int, int], crs: str | None) -> None:
    """Refuse inputs whose names, or whose CRS, say that they do not start with a longitude and a latitude."""
    if crs is not None and not is_geographic(crs):
        raise ValueError(
            f"a sphere takes longitude and latitude, but the grid is in {crs_label(crs)}, which is planar: "
            "leave geometry out, or project to degrees with to_crs='EPSG:4326'"
        )
    if names is not None and axes != (0, 1):
        order = [names[axis] for axis in (*axes, *(a for a in range(len(names)) if a not in axes))]
        raise ValueError(
            f"on a sphere the longitude comes first and the latitude second, but the inputs are "
            f"{','.join(names)}: give them as {','.join(order)}"
        )


@dataclass(frozen=True)
class Longitudes:
    """Where a planar grid is stated to lie, so that samples at 250 degrees can join one from -115."""

    template: Grid | None = None
    bounds: Any = None

    def counted(self, samples: np.ndarray, east: int, crs: str | None) -> np.ndarray:
        """The samples, whose input ``east`` is x in ``crs``, with longitudes as the grid counts them."""
        span = None
        if self.template is not None:
            span = self.template.extent[east if self.template.ndim > 2 else 0]
        elif self.bounds is not None:
            with contextlib.suppress(TypeError, ValueError, LookupError):  # bad bounds are refused later
                west, far = map(float, self.bounds[east])
                span = west, far
        return turned(samples, east, crs, span)


@dataclass(frozen=True)
class Placement:
    """``source`` is the samples' CRS and ``crs`` the grid's, where known. x and y are the inputs ``axes``."""

    source: str | None = None
    crs: str | None = None
    template: Grid | None = None
    region: Region | None = None
    axes: tuple[int, int] = (0, 1)
    on_sphere: bool = False
    longitudes: Longitudes = Longitudes()

    @classmethod
    def asked_by(cls, model: Any) -> Placement:
        """All that can be read, or refused, without the samples."""
        source, crs = (
            None if (given := getattr(model, name)) is None else parse_crs(given, name)
            for name in ("crs", "to_crs")
        )
        template = _template(model.like)
        if template is not None and template.crs is not None:
            if crs is not None and not same_crs(crs, template.crs):
                raise ValueError(
                    f"to_crs is {crs_label(crs)}, but the template is in {crs_label(template.crs)}: "
                    "leave to_crs out"
                )
            crs = template.crs
        return cls(
            source,
            crs,
            template,
            _region(model.clip, source),
            on_sphere=isinstance(model.geometry, Sphere),
            longitudes=Longitudes(template, model.bounds) if model.geometry is None else Longitudes(),
        )

    def for_samples(self, model: Any, own: str | None) -> Placement:
        """For a model that has the names of its inputs, from samples that may name their ``own`` CRS."""
        if own is not None and self.source is not None and not same_crs(own, self.source):
            warn_overridden(f"points that are in {crs_label(own)}", crs=crs_label(self.source))
        source, dim = own or self.source, model.n_features_in_
        if source is None and model.to_crs is not None:
            raise ValueError("to_crs needs the CRS that the samples are in: give crs, such as 'EPSG:4326'")
        for name in PLACING:
            if dim < 2 and getattr(model, name) is not None and not isinstance(getattr(model, name), Grid):
                raise ValueError(f"{name} needs two inputs that hold x and y, and there is only one")
        if self.template is not None and self.template.ndim not in (dim, min(dim, 2)):
            raise ValueError(f"like has {self.template.ndim} axes, but X has {dim} columns")
        template = self.template
        if template is not None and template.units:
            template = as_plain_grid(template, getattr(model, "units_", ()) if template.ndim == dim else ())
        crs, axes = self.crs or source, map_axes_of(model)
        if self.on_sphere:
            require_degrees(stored_names(model)[0], axes, crs)
        if (names := stored_names(model)[0]) is not None and dim > 1 and (crs or self.on_sphere):
            warn_of_guess(names, axes)
        return dataclasses.replace(self, source=source, crs=crs, template=template, axes=axes)

    def placed(self, samples: np.ndarray) -> np.ndarray:
        """The samples in the grid's CRS."""
        if self.source is not None and self.crs is not None:
            check_coordinates(self.source, samples[:, self.axes[0]], samples[:, self.axes[1]], "the samples")
            samples = project(samples, self.source, self.crs, self.axes)
        return self.longitudes.counted(samples, self.axes[0], self.crs)

    def template_axes(self) -> tuple[int, ...]:
        """The input that each of the template's axes runs along."""
        dim = 0 if self.template is None else self.template.ndim
        return self.axes if dim == 2 else tuple(range(dim))

    def axis_names(self, model: Any) -> np.ndarray | None:
        """Names for the grid's axes, where the inputs' would mislead, as "lon" would for metres."""
        names, (east, north) = stored_names(model)[0], self.axes
        if names is None or self.crs is None or (model.to_crs is None and self.template is None):
            return None
        if is_longitude(names[east]) == (geographic := is_geographic(self.crs)) or names[east] == "x":
            return None
        names[east], names[north] = ("lon", "lat") if geographic else ("x", "y")
        return np.array(distinct(names), dtype=object)

    def labelled(self, grid: Grid) -> Grid:
        """The grid with its CRS. One that cannot be in it, or that the polygons miss, is refused."""
        grid = copy.copy(grid)
        grid.crs = self.crs
        if self.crs is not None and self.template is None:
            across, up = (grid.bounds[axis] for axis in self.axes)
            check_coordinates(self.crs, across, up, "the bounds", max(grid.resolution[a] for a in self.axes))
        if self.region is not None:
            self.region.warn_of_ballpark(self.crs)
            x, y = (grid.axes[axis] for axis in self.axes)
            # Most regions show among a few nodes.
            few = x[:: len(x) // 64 + 1], y[:: len(y) // 64 + 1]
            if not (self._inside(*few).any() or self._inside(x, y).any()):
                hint = "; if the two are in different systems, give the samples' crs" * (self.crs is None)
                raise ValueError(
                    f"no node of the grid over {list(grid.extent)} is inside clip's polygons{hint}"
                )
        return grid

    def _inside(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        assert self.region is not None
        return self.region.mask(x, y, self.crs or ("EPSG:4326" if self.on_sphere else None))

    def clip(self, grid: Grid, tables: Any) -> None:
        """Blank the nodes of ``grid`` that are outside the polygons, in each of its ``tables``."""
        if self.region is not None:
            outside = ~self._inside(*(grid.axes[axis] for axis in self.axes))
            for table in tables.values():
                np.moveaxis(table, self.axes, (0, 1))[outside] = np.nan
