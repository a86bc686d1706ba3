"""Where a map lies and how fine it is: from its arguments and its samples to a box and a grid."""

from __future__ import annotations

import copy
import functools
import logging
import os
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpukern.engine.rows import column_ranges
from gpukern.geometry.coordinates import plain_bounds
from gpukern.geometry.crs import check_coordinates
from gpukern.geometry.grid import Axis, Grid, as_plain_grid, check_registration
from gpukern.geometry.spaces import Geometry, length_units
from gpukern.geometry.text import lengths_text, spans_text
from gpukern.io.compass import east_and_north
from gpukern.io.names import position_in
from gpukern.io.samples import Legend, Samples
from gpukern.kernels.base import distance_per_axis
from gpukern.kernels.units import amount_of, has_amounts, in_units
from gpukern.maps import bounds as boxes
from gpukern.maps import cells
from gpukern.maps.parts import Arguments, Need, Part, Wants, check_flags
from gpukern.maps.survey import Survey
from gpukern.messages import warn
from gpukern.operations.arguments import on_host
from gpukern.operations.overrides import changed, warn_overridden
from gpukern.scale.source import Source
from gpukern.validation.spacing import are_strays, stray_limits

_log = logging.getLogger("gpukern")
#: So many samples tell the share that is outside the bounds to about a hundredth.
_GLIMPSE = 4096
#: So many show where nearly all of them lie.
_STRAY_GLIMPSE = 512
#: However large a template is, a further axis may have so many nodes unasked.
_FEWEST_PLANES = 32
#: A map for each date is worth making if each can have so many nodes.
_FEWEST_NODES_A_DATE = 64**2
UNITS_UNDER_NORMALIZE = "under normalize, lengths are shares of the bounds, and so have no unit"


def _outermost(geometry: Geometry, batch: Samples) -> np.ndarray:
    points = batch.counted().points
    return on_host("X", boxes.outermost(geometry, points) if len(points) else points)


@dataclass(frozen=True)
class Layout(Part):
    resolution: Any = None
    shape: Any = None
    bounds: Any = None
    registration: str = "node"
    like: Any = None
    normalize: bool = False
    max_distance: Any = None
    geometry: Geometry | None = None
    #: The cells of a covariate's raster, which the map takes as far as the other arguments leave it open.
    backdrop: Grid | None = None
    #: The length, in the data's units, of one unit of the arguments.
    scale_: np.ndarray | None = None

    @classmethod
    def opened(cls, arguments: Arguments) -> Arguments:
        if not isinstance(like := arguments.get("like"), Grid | str | os.PathLike | None):
            raise TypeError(f"like must be the path of a raster, or a Grid, not {like!r}")
        return {"like": like if isinstance(like, Grid | None) else Grid.like(like)}

    def check(self) -> None:
        check_flags(self, "normalize")
        check_registration(self.registration)
        if self.normalize and self.geometry is not None:
            raise ValueError(
                f"normalize scales each axis by itself, which {self.geometry!r} does not allow: "
                "give a bandwidth for each axis instead"
            )
        if self.normalize and has_amounts((amount_of(self.resolution), amount_of(self.max_distance))):
            raise ValueError(UNITS_UNDER_NORMALIZE)

    @property
    def has_stated_cells(self) -> bool:
        return self.shape is not None or self.resolution is not None

    @property
    def has_open_bounds(self) -> bool:
        """Under ``normalize`` they are the unit of the lengths, and so stay those of all the samples."""
        return self.bounds is None and self.like is None and not self.normalize

    @property
    def needs(self) -> list[Need]:
        return [] if self.like is None else [Need(Wants.HOST, "`like`")]

    def distance(self, legend: Legend) -> np.ndarray | None:
        """``max_distance`` along each axis, in the data's units."""
        if self.max_distance is None:
            return None
        units = length_units(self.geometry, legend.units, legend.dim)
        return distance_per_axis("max_distance", self.max_distance, legend.dim, units) * self.scale_

    def tags(self, legend: Legend) -> dict[str, str]:
        distance, units = self.distance(legend), length_units(self.geometry, legend.units, legend.dim)
        return {"max_distance": "none" if distance is None else lengths_text(distance, units)}

    def over_backdrop(self, legend: Legend) -> Layout:
        """With the backdrop's cells, or those of them that the bounds touch, unless it states its own."""
        if self.backdrop is None or self.has_stated_cells:
            return self
        template, bounds = self.backdrop, self.bounds
        if bounds is not None:
            box = boxes.stated_box(plain_bounds(bounds, legend.units)[0], legend.dim, self.geometry)
            template = cells.touched(template, box[list(legend.plane)])
        if legend.dim > 2:
            return self.replace(like=template)
        return self.replace(like=template, bounds=None, registration="node")

    def settled_axes(self, legend: Legend) -> dict[int, Axis]:
        """The grid's nodes along each input for which the arguments alone settle them."""
        template, axes = self._template(legend)
        if template is not None:
            return dict(zip(axes, template.definition, strict=True))
        if self.bounds is None or not self.has_stated_cells:
            return {}
        box = boxes.stated_box(plain_bounds(self.bounds, legend.units)[0], legend.dim, self.geometry)
        resolution = in_units("resolution", self.resolution, legend.units)
        grid = cells.stated_grid(box, self.shape, resolution, self.normalize, self.registration)
        return dict(enumerate(grid.definition))

    def _template(self, legend: Legend) -> tuple[Grid | None, list[int]]:
        """``like`` in the samples' units, and the input that each of its axes runs along."""
        if (template := self.like) is None:
            return None, []
        if template.ndim not in (legend.dim, min(legend.dim, 2)):
            raise ValueError(f"like has {template.ndim} axes, but X has {legend.dim} columns")
        if template.units:
            template = as_plain_grid(template, legend.units if template.ndim == legend.dim else ())
        return template, list(legend.plane if template.ndim == 2 else range(template.ndim))

    def box(self, source: Source, geometry: Geometry | None) -> np.ndarray:
        """The bounds, (d, 2). Where they are given and miss the samples, it says so."""
        legend, spanning = source.legend, source.spanning
        (template, axes), names = self._template(legend), legend.axis_names
        if geometry is not None:
            geometry.check("X", column_ranges(spanning.points))
        if self.bounds is not None and len(axes) < legend.dim:
            box = boxes.stated_box(plain_bounds(self.bounds, legend.units)[0], legend.dim, geometry)
        elif geometry is not None:
            outermost = source.each(functools.partial(_outermost, geometry))
            box = boxes.own_box(geometry, np.concatenate(list(outermost)))
        else:
            box = column_ranges((spanning if source.samples is None else spanning.counted()).points).T
        if template is None and self.bounds is None:
            if (backdrop := self.backdrop) is not None:
                box[list(legend.plane)] = backdrop.extent if self.registration == "pixel" else backdrop.bounds
            return box

        some = source.glimpse(_GLIMPSE).points
        if template is not None:
            box[axes] = template.extent
        some = some if geometry is None else geometry.about(np, some, box.mean(axis=1))
        if template is not None and not source.growing:
            spans = column_ranges(spanning.points if geometry is None else some).T
            if ((spans[:, 1] < box[:, 0]) | (spans[:, 0] > box[:, 1]))[axes].any():
                hint = boxes.swap_hint(some, box, names)[1] or "if they are in another CRS, give `crs`"
                raise ValueError(
                    f"the template ({spans_text(names, box, legend.units)}) does not overlap the samples "
                    f"({spans_text(names, spans, legend.units)}): {hint}"
                )
        boxes.warn_of_outside(some, box, names, legend.units, "the template" if axes else "the bounds")
        return box

    def scaled_to(self, box: np.ndarray) -> Layout:
        spans = np.ptp(box, axis=1)
        return self.replace(scale_=np.where(spans > 0, spans, 1.0) if self.normalize else np.ones(len(box)))

    def _free_part(self, survey: Survey, box: np.ndarray) -> np.ndarray:
        """The box with no length along the axes that a template settles."""
        box = box.copy()
        box[self._template(survey.legend)[1]] = 0
        return box

    def _placed(self, survey: Survey, grid: Grid | None) -> Grid:
        """With the template's cells, and the samples' units and CRS. One that cannot be in it is refused."""
        legend = survey.legend
        template, axes = self._template(legend)
        grid = copy.copy(grid if template is None else cells.with_template(grid, template, axes))
        assert grid is not None
        if survey.geometry is not None:
            survey.geometry.check_grid(grid)
        if legend.crs is not None and template is None:
            across, up = (grid.bounds[axis] for axis in legend.plane)
            check_coordinates(
                legend.crs, across, up, "the bounds", max(grid.resolution[a] for a in legend.plane)
            )
        grid.crs, grid.units = legend.crs, legend.units
        return grid

    def stated_grid(self, survey: Survey) -> Grid | None:
        """The grid, if it does not wait for the fit. One that could not be chosen then is refused now."""
        if len(self._template(survey.legend)[1]) == survey.dim:
            warn_overridden("`like`", **changed(self, "bounds", "shape", "resolution", "registration"))
            return self._placed(survey, None)
        if not self.has_stated_cells:
            cells.most_nodes(survey.box)
            return None
        resolution = in_units("resolution", self.resolution, survey.legend.units)
        box = self._free_part(survey, survey.box)
        return self._placed(
            survey, cells.stated_grid(box, self.shape, resolution, self.normalize, self.registration)
        )

    def _dates(self, survey: Survey) -> tuple[Grid, list[int]] | None:
        """A node for each day, or other even step, at which the third input was read; and that axis."""
        legend, units = survey.legend, survey.legend.units
        if survey.dim != 3 or self.bounds is not None or not units:
            return None
        (axis,) = set(range(3)) - set(legend.plane)
        if (unit := units[axis]) is None or unit.kind != "date":
            return None
        low, high = survey.box[axis]
        read = survey.source.glimpse(_STRAY_GLIMPSE).points[:, axis].astype(np.float64)
        gaps = np.diff(np.unique(np.r_[low, read.clip(low, high), high]))
        if not len(gaps) or (gaps % gaps.min()).any():
            return None
        count = round((high - low) / gaps.min()) + 1
        nodes = count * (_FEWEST_NODES_A_DATE if self.like is None else self.like.size)
        return (Grid([(low, high)], shape=count), [axis]) if nodes <= cells.most_nodes(survey.box) else None

    def chosen_grid(self, survey: Survey, sizes: np.ndarray | None, is_classic: bool, is_given: bool) -> Grid:
        """With cells of at most these ``sizes``. Unless the kernel ``is_given``, few samples get fewer."""
        box, plane = self._free_part(survey, survey.box), list(survey.legend.plane)
        most = cells.most_nodes(box) if is_given else cells.supported_nodes(box, survey.source.count)
        if self.like is not None:
            most = min(most, max(cells.most_nodes(survey.box) // self.like.size, _FEWEST_PLANES))
        if dates := None if is_classic else self._dates(survey):
            box[dates[1]], most = 0, max(most // dates[0].size, _FEWEST_NODES_A_DATE)
        grid = cells.resolving_grid(box, sizes, self.registration, most)
        if (
            not is_classic
            and sizes is not None
            and _share_a_unit(survey.legend)
            and np.ptp(box[plane], axis=1).all()
        ):
            periods = {} if survey.geometry is None else survey.geometry.periods(survey.dim)
            is_fixed = [
                self.bounds is not None or np.ptp(box[a]) > 0.9 * periods.get(a, np.inf)
                for a in range(survey.dim)
            ]
            grid = cells.squared(grid, plane, sizes, most, is_fixed)
        if is_classic:
            cells.warn_if_coarse(grid, sizes)
        grid = self._placed(survey, cells.with_template(grid, *dates) if dates else grid)
        _log.info("chose %r, whose resolution is %s", grid, grid.resolution)
        return grid

    def without_strays(self, source: Source, geometry: Geometry | None, box: np.ndarray) -> np.ndarray:
        """The samples' box without a few far ones, if there are such."""
        some = source.glimpse(_STRAY_GLIMPSE).points
        some = some if geometry is None else geometry.about(np, some, box.mean(axis=1))
        limits = stray_limits(some)
        if (limits[0] <= box[:, 0]).all() and (box[:, 1] <= limits[1]).all():
            return box
        parts = list(source.each(functools.partial(_parted, limits, geometry, box.mean(axis=1))))
        kept, strays = (np.concatenate(own) for own in zip(*parts, strict=True))
        if not len(kept) or not are_strays(strays, kept := column_ranges(kept)):
            return box
        place = ", ".join(f"{x:.7g}" for x in strays[0])
        warn(
            f"the grid leaves out {len(strays):,} of {source.count:,} samples, such as the one at ({place}), "
            "which lie so far off that nearly all of it would be empty: give `bounds` to take them in"
        )
        return kept.T


def _parted(
    limits: np.ndarray, geometry: Geometry | None, middle: np.ndarray, batch: Samples
) -> tuple[np.ndarray, np.ndarray]:
    """The ranges of a batch's points within some limits, and its points beyond them."""
    batch = batch.counted()
    points = on_host("X", batch.points)
    points = points if geometry is None else geometry.about(np, points, middle)
    is_within = ((limits[0] <= points) & (points <= limits[1])).all(axis=1)
    is_within |= batch.further.get("line", -1) >= 0  # a line was drawn where it is on purpose
    return column_ranges(points[is_within]) if is_within.any() else points[:0], points[~is_within]


def _share_a_unit(legend: Legend) -> bool:
    """Whether x and y may. Unnamed ones are taken to, unless the samples then need far more cells."""
    if legend.dim < 2 or len({legend.units[axis] for axis in legend.plane if legend.units}) > 1:
        return False
    names = [legend.axis_names[axis] for axis in legend.plane]
    return (
        legend.crs is not None
        or east_and_north(names) is not None
        or all(position_in(n) is not None for n in names)
    )
