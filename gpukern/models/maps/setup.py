"""A grid model's fit with everything settled but the samples, whichever way they come."""

from __future__ import annotations

import itertools
import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpukern.geometry.grid import Grid, check_registration
from gpukern.io.names import grid_names, stored_names
from gpukern.kernels.base import distance_per_axis, unscaled
from gpukern.models.maps import layout
from gpukern.models.maps.choices import MISSING, NEED_ALL_SAMPLES
from gpukern.models.maps.interpolators import (
    BarnesSurface,
    KrigedSurface,
    MeanSurface,
    Surface,
    check_interpolator,
    inverse_distance,
    warn_if_slow,
)
from gpukern.models.maps.kernels import Kriged, chosen_kernel, in_data_units, kriged
from gpukern.models.maps.survey import Survey
from gpukern.models.smoothing.smoother import check_smoother
from gpukern.operations.arguments import Call, ShowProgress
from gpukern.operations.estimates import require_unsigned
from gpukern.operations.lookup import check_lookup
from gpukern.operations.overrides import changed, warn_overridden
from gpukern.operations.plan import PlanSummary
from gpukern.operations.smooths import warn_of_lost
from gpukern.scale.batches import Arrays, Targets
from gpukern.scale.recipe import Recipe
from gpukern.scale.targets import by_target

_log = logging.getLogger("gpukern")
#: The share of nodes that are more than this many bandwidths from any sample is reported.
FAR_BANDWIDTHS = 3
#: The parameters that leave a table's values as they are, within ``tol``.
INCIDENTAL = ("backend", "memory", "threads", "progress", "client", "lookup", "outside")
#: The model's attribute for each of a block's tables.
ATTRIBUTES = {"values": "values_", "gradients": "gradients_", "sizes": "effective_size_", "std": "std_"}
_ADVICE = "use a smaller shape or a coarser resolution, or write it in chunks with gpukern build -o grid.zarr"


@dataclass(frozen=True)
class GridPlanSummary(PlanSummary):
    """With the grid and the kernel that the plan is for."""

    grid: Grid
    kernel: Any


def unit_box(model: Any, kernel: Any, grid: Grid, scale: np.ndarray) -> np.ndarray | None:
    """Its origin and sides, if the kernel works there: a dot product, or a user's function, has no bandwidths
    that could be restated in the data's units."""
    if (
        not model.normalize
        or model.interpolator != "smooth"
        or kernel is None
        or kernel.traits(grid.ndim).stretches
    ):
        return None
    return np.array([np.array(grid.extent)[:, 0], scale])


def nodes_in(box: np.ndarray | None, grid: Grid) -> Grid:
    """The grid in the coordinates of a `unit_box`, if there is one."""
    return grid if box is None else Grid(((np.transpose(grid.bounds) - box[0]) / box[1]).T, shape=grid.shape)


def far_distance(model: Any, kernel: Any, dim: int) -> np.ndarray | None:
    """From which a node counts as far from the samples. Kriging's standard errors say that better."""
    widths = None if model.interpolator == "kriging" else kernel.bandwidths(dim)
    return None if widths is None else FAR_BANDWIDTHS * widths


def distance_of(model: Any, scale: np.ndarray) -> np.ndarray | None:
    """``max_distance`` along each axis, in the data's units."""
    distance = model.max_distance
    return None if distance is None else distance_per_axis("max_distance", distance, len(scale)) * scale


def require_room(grid: Grid, planes: int, dtype: Any) -> None:
    Call((), dtype=dtype).require_room((*grid.shape, planes), _ADVICE)


def _check_parameters(model: Any, dim: int, groups: Any) -> None:
    check_interpolator(model, groups)
    if model.interpolator != "kriging":  # which checks its own kernels
        check_smoother(model, dim, groups)
    check_lookup(model.lookup, model.outside)
    check_registration(model.registration)
    if not isinstance(model.missing, str) or model.missing not in MISSING:
        raise ValueError(f"missing must be one of {', '.join(MISSING)}, not {model.missing!r}")
    for name in ("normalize", "gradients", "effective_size"):
        if not isinstance(getattr(model, name), bool | np.bool_):
            raise TypeError(f"{name} must be True or False, not {getattr(model, name)!r}")
    if model.gradients and model.degree != 1:
        raise ValueError(f"gradients are the slopes of local planes, and need degree=1, not {model.degree}")
    if model.effective_size and model.kernel is not None:
        require_unsigned(model.kernel, dim)
    if model.passes == 1:
        warn_overridden("passes=1, which makes no correction", **changed(model, "convergence"))
    lengths = (model.kernel, model.resolution, model.max_distance)
    if model.interpolator != "idw" and all(length is None for length in lengths):
        warn_overridden("no kernel, resolution or max_distance to scale", **changed(model, "normalize"))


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
        _check_parameters(model, dim, survey.groups)
        self.axis_names = self.placement.axis_names(model)
        inputs, targets = grid_names(dim, math.prod(trailing), *stored_names(model))
        #: The targets that are mapped together, and under ``missing="skip"`` the samples that each one has.
        self.sets, self.counts = survey.split(model, targets)
        box = survey.box(model, inputs if self.axis_names is None else list(self.axis_names))
        #: The unit box's sides, or ones.
        self.scale = scale = layout.unit_lengths(box, model.normalize)
        self.distance = distance_of(model, scale)
        grid = self._stated_grid(model, box)
        if grid is None:
            layout.most_nodes(box)
        elif in_memory:  # gradients come interleaved with the values, and are parted; a size is two logs
            copies = 2 * (1 + dim) if model.gradients else 1 + (name in NEED_ALL_SAMPLES)
            values = math.prod(trailing) * copies * min(len(self.sets), 2)
            require_room(grid, values + model.effective_size * (1 + 24 // dtype.itemsize), dtype)

        options = {
            n: getattr(model, n)
            for n in ("degree", "gradients", "method", "tol", "backend", "memory", "threads")
        }
        options["dtype"], self.selection = dtype, None
        self.kriged: Kriged | None = None
        kernel, noise = earlier or (in_data_units(model, model.kernel, scale), model.noise)
        if name == "idw":
            kernel = inverse_distance(model.power, box, scale, options)
        elif name == "kriging":
            assert survey.samples is not None
            self.kriged = kriged(model, survey.samples, trailing, self.sets, (kernel, noise), progress)
            kernel, options["method"] = self.kriged.kernel, "auto"
        elif kernel is None:
            assert survey.samples is not None
            kernel, self.selection = chosen_kernel(model, survey.samples, self.sets, survey.groups, progress)

        # Of the kernel's unit.
        lengths = scale if name == "smooth" and not kernel.traits(dim).stretches else 1
        if grid is None:
            widths = (
                kernel.bandwidths(dim)
                if name in ("smooth", "barnes")
                else layout.mean_spacing(box, survey.count)
            )
            detail = math.sqrt(model.convergence) if name == "barnes" and model.passes > 1 else 1
            widths = None if widths is None else widths * lengths * detail
            grid = self._placed(layout.resolving_grid(self._own_part(box), widths, model.registration))
            _log.info("chose %r, whose resolution is %s", grid, grid.resolution)
        self.kernel, self.grid, self._model = kernel, grid, (name, model.passes, model.convergence)
        self.recipe = Recipe(
            kernel[0] if isinstance(kernel, tuple) else kernel,
            max_distance=None if self.distance is None else self.distance / lengths,
            sizes=model.effective_size,
            unit_box=unit_box(model, kernel, grid, scale),
            **options,
        )
        #: The grid in the coordinates that the kernel works in.
        self.nodes = nodes_in(self.recipe.unit_box, grid)
        #: For each set of targets, the samples that say how far off the grid its map holds.
        self.rims = None if self.distance is None else survey.rims(grid, self.distance, self.sets)
        if self.kriged is not None:
            warn_if_slow(KrigedSurface(self.recipe, self.kriged.models[0]), grid)

    def _own_part(self, box: np.ndarray) -> np.ndarray:
        """The box with no length along the axes that a template settles."""
        box = box.copy()
        box[list(self.placement.template_axes())] = 0
        return box

    def _placed(self, grid: Grid | None) -> Grid:
        if (template := self.placement.template) is not None:
            grid = layout.with_template(grid, template, self.placement.template_axes())
        assert grid is not None
        return self.placement.labelled(grid)

    def _stated_grid(self, model: Any, box: np.ndarray) -> Grid | None:
        if len(self.placement.template_axes()) == len(box):
            warn_overridden("like", **changed(model, "bounds", "shape", "resolution", "registration"))
            return self._placed(None)
        grid = layout.stated_grid(
            self._own_part(box), model.shape, model.resolution, model.normalize, model.registration
        )
        return None if grid is None else self._placed(grid)

    @property
    def tables(self) -> list[str]:
        """The names of a block's tables."""
        kept = True, self.recipe.gradients, self.recipe.sizes, self.kriged is not None
        return list(itertools.compress(ATTRIBUTES, kept))

    def surface(self, samples: Arrays, recipe: Recipe | None = None) -> Surface:
        """What gives the block of any rows, from samples that are all in memory."""
        recipe, (name, passes, convergence) = recipe or self.recipe, self._model

        def surface(targets: Targets) -> Surface:
            if self.kriged is not None:
                return KrigedSurface(recipe, self.kriged.models[self.sets.index(targets)])
            if name == "barnes":
                return BarnesSurface(recipe, samples.of_targets(targets), passes, convergence)
            return MeanSurface(recipe, samples.of_targets(targets))

        return by_target(self.sets, surface)

    def summary(self, plan: PlanSummary) -> GridPlanSummary:
        return GridPlanSummary(**vars(plan), grid=self.grid, kernel=self.kernel)

    def warn_of(self, lost: int) -> None:
        warn_of_lost(lost, self.grid, unscaled(self.recipe.kernel, self.grid.ndim)[0])

    def install(self, model: Any, tables: Mapping[str, Any], plan: PlanSummary | None = None) -> None:
        """Make ``model`` the fitted one. The tables are clipped where they are."""
        if tables:
            self.placement.clip(self.grid, tables)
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
        model.counts_, model.rim_ = self.counts, None
        if self.rims is not None:
            own = {c: rim for targets, rim in zip(self.sets, self.rims, strict=True) for c in targets or [0]}
            model.rim_ = tuple(own[c] for c in sorted(own))
        model.plan_ = None if plan is None else self.summary(plan)
