"""A grid model's fit with everything settled but the samples, whichever way they come."""

from __future__ import annotations

import dataclasses
import itertools
import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

import gpukern
from gpukern.geometry.grid import Grid
from gpukern.io.names import grid_names, stored_names
from gpukern.kernels.base import distance_per_axis, unscaled
from gpukern.models.base import length_units_of
from gpukern.models.maps import layout, nodes, transforms
from gpukern.models.maps.edges import Rims
from gpukern.models.maps.interpolators import (
    BarnesSurface,
    MeanSurface,
    Surface,
    SurfaceWithErrors,
    inverse_distance,
    warn_if_slow,
)
from gpukern.models.maps.kernels import chosen_kernel, in_data_units
from gpukern.models.maps.kriged import Kriged, kriged, kriged_for_errors
from gpukern.models.maps.parameters import in_numbers, needs_all_samples, searches
from gpukern.models.maps.placement import Placement
from gpukern.models.maps.survey import Survey
from gpukern.operations.arguments import Call, ShowProgress
from gpukern.operations.plan import PlanSummary
from gpukern.operations.smooths import warn_of_lost
from gpukern.scale.batches import Arrays, Targets
from gpukern.scale.recipe import Recipe
from gpukern.scale.targets import by_target

_log = logging.getLogger("gpukern")
#: The share of nodes that are more than this many bandwidths from any sample is reported.
FAR_BANDWIDTHS = 3
#: The model's attribute for each of a block's tables.
ATTRIBUTES = {"values": "values_", "gradients": "gradients_", "sizes": "effective_size_", "std": "std_"}
_ADVICE = "use a smaller shape or a coarser resolution, or write it in chunks with gpukern build -o grid.zarr"


@dataclass(frozen=True)
class GridPlanSummary(PlanSummary):
    """With the grid and the kernel that the plan is for."""

    grid: Grid
    kernel: Any


def far_distance(model: Any, kernel: Any, dim: int) -> np.ndarray | None:
    """From which a node counts as far from the samples. Kriging's standard errors say that better."""
    widths = None if model.interpolator == "kriging" else kernel.bandwidths(dim)
    return None if widths is None else FAR_BANDWIDTHS * widths


def distance_of(model: Any, scale: np.ndarray) -> np.ndarray | None:
    """``max_distance`` along each axis, in the data's units."""
    if model.max_distance is None:
        return None
    units = length_units_of(model, len(scale))
    return distance_per_axis("max_distance", model.max_distance, len(scale), units) * scale


def require_room(grid: Grid, planes: int, dtype: Any) -> None:
    Call((), dtype=dtype).require_room((*grid.shape, planes), _ADVICE)


def finish(placement: Placement, logged: bool, grid: Grid, tables: Mapping[str, np.ndarray]) -> None:
    """Bring the tables at the nodes of ``grid`` back to the targets' units, and clip them, where they are."""
    if logged:
        transforms.restore(tables)
    placement.clip(grid, tables)


class Setup:
    """The grid, the kernel and the recipe that a model's parameters come to.

    ``trailing`` is the shape of one sample's targets. ``earlier`` is the kernel and the noise that were
    chosen for a store that is begun. Whatever can be refused is, before any search.
    """

    def __init__(
        self,
        model: Any,
        survey: Survey,
        trailing: tuple[int, ...],
        dtype: np.dtype,
        *,
        progress: ShowProgress = False,
        earlier: tuple[Any, Any] | None = None,
        in_memory: bool = True,
    ) -> None:
        dim, name, self.trailing, self.placement = survey.dim, model.interpolator, trailing, survey.placement
        #: The model's parameters, as plain numbers.
        self.model = model = in_numbers(model, dim, survey.groups)
        self.axis_names, self.logged = self.placement.axis_names(model), transforms.is_logged(model)
        self.fields, self.maps_of_each = (
            survey.fields,
            1 if survey.fields is None else len(survey.fields.labels),
        )
        inputs, targets = grid_names(dim, math.prod(trailing), *stored_names(model))
        #: The targets that are mapped together, and under ``missing="skip"`` the samples that each one has.
        self.sets, self.counts = survey.split(model, targets)
        box = survey.box(model, inputs if self.axis_names is None else list(self.axis_names))
        #: The unit box's sides, or ones.
        self.scale = scale = layout.unit_lengths(box, model.normalize)
        distance, grid = distance_of(model, scale), nodes.stated(model, self.placement, box)
        if grid is not None and in_memory:
            # Gradients come interleaved with the values, and are parted; a size is two logs.
            copies = (2 * (1 + dim) if model.gradients else 1) + bool(needs_all_samples(model)) + model.std
            values = math.prod(trailing) * copies * min(len(self.sets), 2)
            require_room(grid, values + model.effective_size * (1 + 24 // dtype.itemsize), dtype)

        names = "degree", "gradients", "method", "tol", "backend", "memory", "threads", "geometry"
        options: Any = {name: getattr(model, name) for name in names} | {"dtype": dtype}
        self.selection: Any = None
        self.kriged: Kriged | None = None
        kernel = in_data_units(model, model.kernel, scale)
        if name == "idw":
            kernel = inverse_distance(model.power, box, scale, options)
        elif name == "kriging":
            self.kriged = kriged(model, survey, trailing, self.sets, kernel, earlier, progress)
            kernel, options["method"] = self.kriged.kernel, "auto"
        elif earlier is not None:
            kernel = earlier[0]
        elif searches(model):
            assert survey.samples is not None
            kernel, self.selection = chosen_kernel(model, survey.samples, self.sets, survey.groups, progress)

        # Of the kernel's unit.
        lengths = scale if name == "smooth" and not kernel.traits(dim).stretches else 1
        if grid is None:
            grid = nodes.resolving(model, survey, box, kernel, lengths)
            _log.info("chose %r, whose resolution is %s", grid, grid.resolution)
        self.kernel, self.grid = kernel, grid
        self.recipe = Recipe(
            kernel[0] if isinstance(kernel, tuple) else kernel,
            max_distance=None if distance is None else distance / lengths,
            sizes=model.effective_size,
            unit_box=nodes.unit_box(model, kernel, grid, scale),
            **options,
        )
        #: The grid in the coordinates that the kernel works in.
        self.nodes = nodes.in_box(self.recipe.unit_box, grid)
        #: For each set of targets, the samples that say how far off the grid its map holds.
        self.edges = None if distance is None else Rims(grid, distance, model.geometry)
        self.rims = None if self.edges is None else survey.rims(self.edges, self.sets)
        (self.rows, self.marks), self.suspects = survey.rows(model), survey.suspects
        self.held_out: Any = None
        if self.kriged is not None:
            warn_if_slow(self.kriged.surface(self.recipe, 0), self.nodes)
        #: The kriging that gives another interpolator its standard errors.
        self._errors: Kriged | None = None
        if model.std and self.kriged is None:
            self._errors = kriged_for_errors(model, survey, trailing, self.sets, self.recipe)

    @property
    def tables(self) -> list[str]:
        """The names of a block's tables."""
        kept = True, self.recipe.gradients, self.recipe.sizes, bool(self.kriged or self._errors)
        return list(itertools.compress(ATTRIBUTES, kept))

    def _surface(self, samples: Arrays, recipe: Recipe, own: Kriged | None, errors: Kriged | None) -> Surface:
        model = self.model

        def of_set(targets: Targets) -> Surface:
            number = self.sets.index(targets)
            if own is not None:
                return own.surface(recipe, number)
            surface: Surface = MeanSurface(recipe, some := samples.of_targets(targets))
            if model.interpolator == "barnes":
                surface = BarnesSurface(recipe, some, model.passes, model.convergence)
            if errors is None:
                return surface
            # The surface's blanks are its errors' too.
            return SurfaceWithErrors(
                surface, errors.surface(dataclasses.replace(recipe, max_distance=None), number)
            )

        return by_target(self.sets, of_set)

    def surface(self, samples: Arrays, recipe: Recipe | None = None) -> Surface:
        """What gives the block of any rows, from samples that are all in memory."""
        return self._surface(samples, recipe or self.recipe, self.kriged, self._errors)

    def surface_without(self, samples: Arrays, held: np.ndarray) -> Surface:
        """With the same kernel, but without a mask of the samples. It serves points, and blanks none."""
        method = "direct" if self.recipe.method == "direct" else "auto"
        recipe = dataclasses.replace(self.recipe, max_distance=None, method=method)
        weights = (~held).astype(samples.values.dtype) * (1 if samples.weights is None else samples.weights)
        own = None if self.kriged is None else self.kriged.without(held)
        return self._surface(samples._replace(weights=weights), recipe, own, None)

    def summary(self, plan: PlanSummary) -> GridPlanSummary:
        return GridPlanSummary(**vars(plan), grid=self.grid, kernel=self.kernel)

    def warn_of(self, lost: int) -> None:
        warn_of_lost(lost, self.grid, unscaled(self.recipe.kernel, self.grid.ndim)[0])

    def install(self, model: Any, tables: Mapping[str, Any], plan: PlanSummary | None = None) -> None:
        """Make ``model`` the fitted one. The tables are finished where they are."""
        if tables:
            finish(self.placement, self.logged, self.grid, tables)
        shape = (*self.grid.shape, *self.trailing)
        shapes = {
            "values": shape,
            "std": shape,
            "gradients": (*shape, self.grid.ndim),
            "sizes": self.grid.shape,
        }
        for name, attribute in ATTRIBUTES.items():
            setattr(model, attribute, tables[name].reshape(shapes[name]) if name in tables else None)
        model.grid_, model.kernel_ = self.grid, self.kernel
        model.crs_, model.axis_names_ = self.grid.crs, self.axis_names
        model.scale_, model.selection_ = self.scale, self.selection
        model.noise_, model.trend_ = (getattr(self.kriged, name, None) for name in ("noise", "trend"))
        model.n_samples_, model.marks_, model.held_out_ = self.rows, self.marks, self.held_out
        model.fields_, model.version_ = self.fields, gpukern.__version__
        model.suspects_ = (
            None if self.suspects is None else self.suspects.reshape(-1, self.maps_of_each).sum(axis=1)
        )
        model.counts_, model.rim_ = self.counts, None
        if self.rims is not None:
            own = {c: rim for targets, rim in zip(self.sets, self.rims, strict=True) for c in targets or [0]}
            model.rim_ = tuple(own[c] for c in sorted(own))
        model.plan_ = None if plan is None else self.summary(plan)
