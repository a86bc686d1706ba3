"""A grid model's fit with everything settled but the samples, whichever way they come."""

from __future__ import annotations

import itertools
import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpukern.geometry.grid import Grid
from gpukern.kernels.base import distance_per_axis, require_kernel, stretched, unscaled
from gpukern.models.base import settings_of
from gpukern.models.kriging.estimator import Kriging
from gpukern.models.maps import layout
from gpukern.models.maps.interpolators import (
    NEED_ALL_SAMPLES,
    BarnesSurface,
    KrigedSurface,
    MeanSurface,
    Surface,
    check_interpolator,
    inverse_distance,
    warn_if_slow,
)
from gpukern.models.smoothing.smoother import check_smoother, select_for
from gpukern.operations.arguments import Call, ShowProgress
from gpukern.operations.estimates import require_unsigned
from gpukern.operations.lookup import check_lookup
from gpukern.operations.plan import PlanSummary
from gpukern.operations.smooths import warn_of_lost
from gpukern.scale.batches import Arrays, Outline
from gpukern.scale.recipe import Recipe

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
    return np.array([np.array(grid.bounds)[:, 0], scale])


def _in_data_units(model: Any, kernel: Any, scale: np.ndarray) -> Any:
    """A given kernel, or one for each target, restated where `normalize` asks for that and it can be."""
    if model.interpolator == "kriging" and isinstance(kernel, list | tuple):
        return tuple(_in_data_units(model, own, scale) for own in kernel)
    if kernel is None or not (model.normalize or model.interpolator == "barnes"):
        return kernel
    if require_kernel("kernel", kernel).traits(len(scale)).stretches:
        return stretched(kernel, scale) if model.normalize else kernel
    if model.interpolator != "smooth":
        what = "barnes narrows" if model.interpolator == "barnes" else "normalize restates"
        raise ValueError(f"{what} a kernel's bandwidths along the axes, and {kernel!r} has no such")
    return kernel


def nodes_in(box: np.ndarray | None, grid: Grid) -> Grid:
    """The grid in the coordinates of a `unit_box`, if there is one."""
    return grid if box is None else Grid(((np.transpose(grid.bounds) - box[0]) / box[1]).T, shape=grid.shape)


def far_distance(model: Any, kernel: Any, dim: int) -> np.ndarray | None:
    """From which a node counts as far from the samples. Kriging's standard errors say that better."""
    widths = None if model.interpolator == "kriging" else kernel.bandwidths(dim)
    return None if widths is None else FAR_BANDWIDTHS * widths


def require_room(grid: Grid, planes: int, dtype: Any) -> None:
    Call((), dtype=dtype).require_room((*grid.shape, planes), _ADVICE)


def _check_parameters(model: Any, dim: int, groups: Any) -> None:
    check_interpolator(model, groups)
    if model.interpolator != "kriging":  # which checks its own kernels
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

    ``samples`` are needed where the kernel is to be chosen, and by `NEED_ALL_SAMPLES`. Otherwise their
    ``outline`` will do. ``trailing`` is the shape of one sample's targets. ``earlier`` is the kernel and the
    noise that were chosen for a store that is begun. Whatever can be refused is, before any search.
    """

    def __init__(
        self,
        model: Any,
        samples: Arrays | None,
        trailing: tuple[int, ...],
        dtype: np.dtype,
        *,
        outline: Outline | None = None,
        groups: Any = None,
        progress: ShowProgress = False,
        earlier: tuple[Any, Any] | None = None,
        in_memory: bool = True,
    ) -> None:
        known: Any = samples if outline is None else outline.extremes
        dim, name, self.trailing = known.samples.shape[1], model.interpolator, trailing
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
            values = math.prod(trailing) * (
                2 * (1 + dim) if model.gradients else 1 + (name in NEED_ALL_SAMPLES)
            )
            require_room(grid, values + model.effective_size * (1 + 24 // dtype.itemsize), dtype)

        options = {
            n: getattr(model, n)
            for n in ("degree", "gradients", "method", "tol", "backend", "memory", "threads")
        }
        options["dtype"], self.selection = dtype, None
        self.kriging: Kriging | None = None
        kernel, noise = earlier or (_in_data_units(model, model.kernel, scale), model.noise)
        if name == "idw":
            kernel = inverse_distance(model.power, box, scale, options)
        elif name == "kriging":
            assert samples is not None
            settings, options["method"] = settings_of(model, progress=progress), "auto"
            self.kriging = Kriging(kernel, noise, model.trend, method=model.method, **settings)
            self.kriging.fit(samples.samples, samples.values.reshape(-1, *trailing), samples.weights)
            kernel, self.kriging.progress = self.kriging.kernel_, False
        elif kernel is None:
            assert samples is not None
            self.selection = found = select_for(model, *samples, groups, progress)
            _log.info(
                "chose %r by %s, with a mean squared error of %.4g", found.kernel, found.cv, found.error
            )
            # The corrections, which decide the map's detail, get the bandwidths that were found best.
            wider = model.convergence**-0.5 if name == "barnes" and model.passes > 1 else 1
            kernel = stretched(found.kernel, np.full(dim, wider))

        lengths = (
            scale if name == "smooth" and not kernel.traits(dim).stretches else 1
        )  # of the kernel's unit
        if grid is None:
            count = len(known.samples) if outline is None else outline.count
            widths = (
                kernel.bandwidths(dim) if name in ("smooth", "barnes") else layout.mean_spacing(box, count)
            )
            detail = math.sqrt(model.convergence) if name == "barnes" and model.passes > 1 else 1
            grid = layout.resolving_grid(box, None if widths is None else widths * lengths * detail)
            _log.info("chose %r, whose resolution is %s", grid, grid.resolution)
        self.kernel, self.grid, self._model = kernel, grid, (name, model.passes, model.convergence)
        self.recipe = Recipe(
            kernel[0] if isinstance(kernel, tuple) else kernel,
            max_distance=None if distance is None else distance * (scale / lengths),
            sizes=model.effective_size,
            unit_box=unit_box(model, kernel, grid, scale),
            **options,
        )
        #: The grid in the coordinates that the kernel works in.
        self.nodes = nodes_in(self.recipe.unit_box, grid)
        if self.kriging is not None:
            warn_if_slow(KrigedSurface(self.recipe, self.kriging), grid)

    @property
    def tables(self) -> list[str]:
        """The names of a block's tables."""
        kept = True, self.recipe.gradients, self.recipe.sizes, self.kriging is not None
        return list(itertools.compress(ATTRIBUTES, kept))

    def surface(self, samples: Arrays, recipe: Recipe | None = None) -> Surface:
        """What gives the block of any rows, from samples that are all in memory."""
        recipe, (name, passes, convergence) = recipe or self.recipe, self._model
        if self.kriging is not None:
            return KrigedSurface(recipe, self.kriging)
        return (
            BarnesSurface(recipe, samples, passes, convergence)
            if name == "barnes"
            else MeanSurface(recipe, samples)
        )

    def summary(self, plan: PlanSummary) -> GridPlanSummary:
        return GridPlanSummary(**vars(plan), grid=self.grid, kernel=self.kernel)

    def warn_of(self, lost: int) -> None:
        warn_of_lost(lost, self.grid, unscaled(self.recipe.kernel, self.grid.ndim)[0])

    def install(self, model: Any, tables: Mapping[str, Any], plan: PlanSummary | None = None) -> None:
        """Make ``model`` the fitted one."""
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
        model.scale_, model.selection_ = self.scale, self.selection
        model.noise_, model.trend_ = (getattr(self.kriging, name, None) for name in ("noise_", "trend_"))
        model.plan_ = None if plan is None else self.summary(plan)
