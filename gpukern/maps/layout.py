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
from gpukern.geometry.grid import Grid, as_plain_grid, check_registration
from gpukern.geometry.spaces import Geometry, length_units
from gpukern.geometry.text import lengths_text, spans_text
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
from gpukern.validation.spacing import strays_of

_log = logging.getLogger("gpukern")
#: So many samples tell the share that is outside the bounds to about a hundredth.
_GLIMPSE = 4096
UNITS_UNDER_NORMALIZE = "under normalize, lengths are shares of the bounds, and so have no unit"


def _every(stride: int, batch: Samples) -> np.ndarray:
    some = batch.take(slice(None, None, stride))
    points = on_host("X", some.points)
    if some.weights is None or not (counted := on_host("weights", some.weights) > 0).any():
        return points.copy()  # a view would keep its whole batch in memory
    return points[counted]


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
            return box

        some = np.concatenate(list(source.each(functools.partial(_every, source.count // _GLIMPSE | 1))))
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
        if self.shape is None and self.resolution is None:
            cells.most_nodes(survey.box)
            return None
        resolution = in_units("resolution", self.resolution, survey.legend.units)
        box = self._free_part(survey, survey.box)
        return self._placed(
            survey, cells.stated_grid(box, self.shape, resolution, self.normalize, self.registration)
        )

    def resolving_grid(self, survey: Survey, detail: np.ndarray | None) -> Grid:
        """A grid whose cells resolve lengths of ``detail`` along each axis."""
        box = survey.box
        if detail is not None and cells.is_large(self._free_part(survey, box), detail):
            box = self._without_strays(survey)
        grid = self._placed(
            survey, cells.resolving_grid(self._free_part(survey, box), detail, self.registration)
        )
        _log.info("chose %r, whose resolution is %s", grid, grid.resolution)
        return grid

    def _without_strays(self, survey: Survey) -> np.ndarray:
        """The samples' box without a few far ones, if there are such."""
        box, samples = survey.box, survey.source.samples
        if samples is None or samples.on_card or self.bounds is not None or self.like or self.normalize:
            return box
        X = (
            samples.points
            if survey.geometry is None
            else survey.geometry.about(np, samples.points, box.mean(1))
        )
        if not len(strays := samples.off_lines(strays_of(X))):
            return box
        place = ", ".join(f"{x:.7g}" for x in X[strays[0]])
        warn(
            f"the grid leaves out {len(strays):,} of {len(X):,} samples, such as the one at ({place}), which "
            "lie "
            "so far off that nearly all of it would be empty: give `bounds`, `shape` or `resolution` to "
            "take them in"
        )
        return column_ranges(np.delete(X, strays, axis=0)).T.clip(box[:, :1], box[:, 1:])
