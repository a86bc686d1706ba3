"""A grid model's nodes: as its parameters and its placement settle them, and as its kernel sees them."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from gpukern.engine.rows import column_ranges
from gpukern.functions import kernel_sum
from gpukern.geometry.coordinates import plain_numbers
from gpukern.geometry.grid import Grid, as_plain_grid
from gpukern.geometry.spaces import measured_in
from gpukern.messages import warn
from gpukern.models.base import settings_of
from gpukern.models.maps import layout
from gpukern.models.maps.placement import Placement
from gpukern.models.maps.survey import Survey
from gpukern.operations.arguments import on_host
from gpukern.operations.overrides import changed, warn_overridden
from gpukern.validation.spacing import strays_of


def _own_part(placement: Placement, box: np.ndarray) -> np.ndarray:
    """The box with no length along the axes that a template settles."""
    box = box.copy()
    box[list(placement.template_axes())] = 0
    return box


def _placed(model: Any, placement: Placement, grid: Grid | None) -> Grid:
    if placement.template is not None:
        grid = layout.with_template(grid, placement.template, placement.template_axes())
    assert grid is not None
    if model.geometry is not None:
        model.geometry.check_grid(grid)
    grid = placement.labelled(grid)
    grid.units = getattr(model, "units_", ())
    return grid


def stated(model: Any, placement: Placement, box: np.ndarray) -> Grid | None:
    """The grid, if it does not wait for the kernel. One that could not be chosen then is refused now."""
    if len(placement.template_axes()) == len(box):
        warn_overridden("like", **changed(model, "bounds", "shape", "resolution", "registration"))
        return _placed(model, placement, None)
    own = _own_part(placement, box)
    grid = layout.stated_grid(own, model.shape, model.resolution, model.normalize, model.registration)
    if grid is None:
        layout.most_nodes(box)
    return None if grid is None else _placed(model, placement, grid)


def _without_strays(model: Any, survey: Survey, box: np.ndarray) -> np.ndarray:
    """The samples' box without a few far ones, if there are such."""
    X = None if survey.samples is None else survey.samples.samples
    if not isinstance(X, np.ndarray) or model.bounds is not None or model.like is not None or model.normalize:
        return box
    X = X if model.geometry is None else model.geometry.about(np, X, box.mean(axis=1))
    if not len(strays := strays_of(X)):
        return box
    place = ", ".join(f"{x:.7g}" for x in X[strays[0]])
    warn(
        f"the grid leaves out {len(strays):,} of {len(X):,} samples, such as the one at ({place}), which lie "
        "so far off that nearly all of it would be empty: give bounds, shape or resolution to take them in"
    )
    return column_ranges(np.delete(X, strays, axis=0)).T.clip(box[:, :1], box[:, 1:])


def resolving(model: Any, survey: Survey, box: np.ndarray, kernel: Any, unit: Any) -> Grid:
    """A grid that resolves the kernel, whose lengths are in ``unit``, or else the samples' spacing."""
    placement = survey.placement
    widths: np.ndarray | None = layout.mean_spacing(box, survey.count)
    if model.interpolator in ("smooth", "barnes"):
        widths = measured_in(model.geometry, kernel, len(box)).bandwidths(len(box))
    detail = math.sqrt(model.convergence) if model.interpolator == "barnes" and model.passes > 1 else 1
    widths = None if widths is None else widths * unit * detail
    if widths is not None and layout.is_large(_own_part(placement, box), widths):
        box = _without_strays(model, survey, box)
    return _placed(
        model, placement, layout.resolving_grid(_own_part(placement, box), widths, model.registration)
    )


def unit_box(model: Any, kernel: Any, grid: Grid, scale: np.ndarray) -> np.ndarray | None:
    """Its origin and sides, if the kernel works there: a dot product, or a user's function, has no bandwidths
    that could be restated in the data's units."""
    if not model.normalize or model.interpolator != "smooth" or kernel.traits(grid.ndim).stretches:
        return None
    return np.array([np.array(grid.extent)[:, 0], scale])


def in_box(box: np.ndarray | None, grid: Grid) -> Grid:
    """The grid as plain numbers: those of a `unit_box`, if there is one."""
    if box is None:
        return as_plain_grid(grid, grid.units) if grid.units else grid
    return Grid(((np.transpose(grid.bounds) - box[0]) / box[1]).T, shape=grid.shape)


def weights_from(model: Any, x: Any) -> np.ndarray:
    """`GridRegressor.node_weights`."""
    grid, kernel = model.grid_, model.kernel_
    if model.interpolator not in ("smooth", "idw"):
        raise ValueError(
            f"under {model.interpolator}, a sample's weight is no one kernel: it depends on the others"
        )
    if kernel is None:
        raise ValueError("this model was saved without its kernel, which held Python code")
    numbers = plain_numbers("x", [x] if isinstance(x, list | tuple) else x, grid.units)[0]
    point = np.asarray(on_host("x", numbers), dtype=np.float64).reshape(1, -1)
    if point.size != grid.ndim or not np.isfinite(point).all():
        raise ValueError(f"x must be one point of {grid.ndim} finite coordinates, not {x!r}")
    box = unit_box(model, kernel, grid, model.scale_)
    point = point if box is None else (point - box[0]) / box[1]
    settings = settings_of(model, dtype=model.values_.dtype)
    return kernel_sum(kernel, in_box(box, grid), point, [1.0], method="direct", **settings)
