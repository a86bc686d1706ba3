"""A grid model's fit with everything settled but the samples, whichever way they come."""

from __future__ import annotations

import logging
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpukern.geometry.grid import Grid
from gpukern.kernels.base import Kernel, distance_per_axis, stretched, unscaled
from gpukern.models.maps import layout
from gpukern.models.selection.bandwidth import Selection
from gpukern.models.smoothing.smoother import check_smoother
from gpukern.operations.arguments import Call
from gpukern.operations.estimates import require_unsigned
from gpukern.operations.lookup import check_lookup
from gpukern.operations.plan import PlanSummary
from gpukern.operations.smooths import warn_of_lost
from gpukern.scale.batches import Arrays, Batch
from gpukern.scale.recipe import Recipe

_log = logging.getLogger("gpukern")
#: The share of nodes that are more than this many bandwidths from any sample is reported.
FAR_BANDWIDTHS = 3
#: The parameters that leave a table's values as they are, within ``tol``.
INCIDENTAL = ("backend", "memory", "threads", "progress", "client", "lookup", "outside")
#: The model's attribute for each of a block's tables.
ATTRIBUTES = {"values": "values_", "gradients": "gradients_", "sizes": "effective_size_"}
_ADVICE = "use a smaller shape or a coarser resolution, or write it in chunks with gpukern build -o grid.zarr"


@dataclass(frozen=True)
class GridPlanSummary(PlanSummary):
    """With the grid and the kernel that the plan is for."""

    grid: Grid
    kernel: Kernel


def unit_box(model: Any, kernel: Kernel | None, grid: Grid, scale: np.ndarray) -> np.ndarray | None:
    """Its origin and sides, if the kernel works there: a dot product, or a user's function, has no bandwidths
    that could be restated in the data's units."""
    if not model.normalize or kernel is None or kernel.traits(grid.ndim).stretches:
        return None
    return np.array([np.array(grid.bounds)[:, 0], scale])


def nodes_in(box: np.ndarray | None, grid: Grid) -> Grid:
    """The grid in the coordinates of a `unit_box`, if there is one."""
    return grid if box is None else Grid(((np.transpose(grid.bounds) - box[0]) / box[1]).T, shape=grid.shape)


def require_room(grid: Grid, planes: int, dtype: Any) -> None:
    Call((), dtype=dtype).require_room((*grid.shape, planes), _ADVICE)


def _check_parameters(model: Any, dim: int, groups: Any) -> None:
    check_smoother(model, dim, groups)
    check_lookup(model.lookup, model.outside)
    for name in ("normalize", "gradients", "effective_size"):
        if not isinstance(getattr(model, name), bool | np.bool_):
            raise TypeError(f"{name} must be True or False, not {getattr(model, name)!r}")
    if model.gradients and model.degree != 1:
        raise ValueError(f"gradients are the slopes of local planes, and need degree=1, not {model.degree}")
    if model.effective_size and model.kernel is not None:
        require_unsigned(model.kernel, dim)


class Setup:
    """The grid, the kernel and the recipe that a model's parameters come to.

    ``known`` is all the samples, or just their extremes. ``choose`` is the bandwidth search, before which
    everything is refused that can be. ``trailing`` is the shape of one sample's targets.
    """

    def __init__(
        self,
        model: Any,
        known: Arrays | Batch,
        trailing: tuple[int, ...],
        dtype: np.dtype,
        choose: Callable[[], Selection] | None = None,
        *,
        groups: Any = None,
        in_memory: bool = True,
    ) -> None:
        dim, self.trailing = known.samples.shape[1], trailing
        _check_parameters(model, dim, groups)
        box = layout.bounds_for(model.bounds, known.samples, known.weights)
        #: The unit box's sides, or ones.
        self.scale = scale = layout.unit_lengths(box, model.normalize)
        distance = (
            None if model.max_distance is None else distance_per_axis("max_distance", model.max_distance, dim)
        )
        grid = layout.stated_grid(box, model.shape, model.resolution, model.normalize)
        if grid is None:
            layout.most_nodes(box)
        elif in_memory:  # gradients come interleaved with the values, and are parted; a size is two logs
            values = math.prod(trailing) * (2 * (1 + dim) if model.gradients else 1)
            require_room(grid, values + model.effective_size * (1 + 24 // dtype.itemsize), dtype)

        kernel, self.selection = model.kernel, None
        if kernel is None:
            assert choose is not None
            self.selection = found = choose()
            kernel = found.kernel
            _log.info("chose %r by %s, with a mean squared error of %.4g", kernel, found.cv, found.error)
        elif model.normalize and kernel.traits(dim).stretches:
            kernel = stretched(kernel, scale)
        lengths = 1 if kernel.traits(dim).stretches else scale  # of the kernel's unit, in the data's
        if grid is None:
            widths = kernel.bandwidths(dim)
            grid = layout.resolving_grid(box, None if widths is None else widths * lengths)
            _log.info("chose %r, whose resolution is %s", grid, grid.resolution)
        self.kernel, self.grid = kernel, grid
        self.recipe = Recipe(
            kernel,
            dtype,
            None if distance is None else distance * (scale / lengths),
            sizes=model.effective_size,
            unit_box=unit_box(model, kernel, grid, scale),
            **{
                n: getattr(model, n)
                for n in ("degree", "gradients", "method", "tol", "backend", "memory", "threads")
            },
        )
        #: The grid in the coordinates that the kernel works in.
        self.nodes = nodes_in(self.recipe.unit_box, grid)

    def summary(self, plan: PlanSummary) -> GridPlanSummary:
        return GridPlanSummary(**vars(plan), grid=self.grid, kernel=self.kernel)

    def describe(self, nodes: Grid, batch: Arrays | Batch, recipe: Recipe | None = None) -> GridPlanSummary:
        recipe = recipe or self.recipe
        with Call((), **recipe.settings()) as call:
            return self.summary(recipe.smooth(call, nodes, batch).describe())

    def warn_of(self, lost: int) -> None:
        warn_of_lost(lost, self.grid, unscaled(self.kernel, self.grid.ndim)[0])

    def install(self, model: Any, tables: Mapping[str, Any], plan: PlanSummary | None = None) -> None:
        """Make ``model`` the fitted one."""
        shape = (*self.grid.shape, *self.trailing)
        shapes = {"values": shape, "gradients": (*shape, self.grid.ndim), "sizes": self.grid.shape}
        for name, attribute in ATTRIBUTES.items():
            setattr(model, attribute, tables[name].reshape(shapes[name]) if name in tables else None)
        model.grid_, model.kernel_, model.scale_, model.selection_ = (
            self.grid,
            self.kernel,
            self.scale,
            self.selection,
        )
        model.plan_ = None if plan is None else self.summary(plan)
