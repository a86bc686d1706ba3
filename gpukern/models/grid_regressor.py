"""A smooth evaluated once at every node of a grid, and predicted by looking nodes up."""

from __future__ import annotations

import logging
import warnings
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from gpukern import operations
from gpukern.engine.job import Progress
from gpukern.grid.grid import Grid
from gpukern.kernels.base import Kernel
from gpukern.models import layout, storage
from gpukern.models.bandwidth import Selection
from gpukern.models.base import all_or_nothing, check_weights, on_host, stage
from gpukern.models.effective_size import effective_size, require_unsigned
from gpukern.models.smoother import Smoother
from gpukern.operations.arguments import ShowProgress
from gpukern.operations.lookup import check_lookup
from gpukern.operations.weighted import distance_per_axis

if TYPE_CHECKING:
    import xarray

_log = logging.getLogger("gpukern")
#: The share of the progress bar that a bandwidth search fills.
_SEARCH = 0.8


@dataclass(frozen=True)
class GridPlan(operations.Plan):
    """A `Plan`, with the grid and the kernel that it is for."""

    grid: Grid
    kernel: Kernel


class _Frame(NamedTuple):
    """The coordinates in which the kernel works: the data's own or, given ``scale``, the unit box."""

    grid: Grid
    scale: np.ndarray | None

    def nodes(self) -> Grid:
        if self.scale is None:
            return self.grid
        return Grid(self.points(np.transpose(self.grid.bounds)).T, shape=self.grid.shape)

    def points(self, X: np.ndarray) -> np.ndarray:
        return X if self.scale is None else (X - np.array(self.grid.bounds)[:, 0]) / self.scale


class _Build(NamedTuple):
    """A fit, settled but not yet run."""

    plan: GridPlan
    scale: np.ndarray
    selection: Selection | None
    #: The kernel, nodes, samples, values and ``max_distance`` of a smooth, and its keywords.
    arguments: tuple[Kernel, Grid, np.ndarray, np.ndarray, np.ndarray | None]
    options: dict[str, Any]


class GridRegressor(Smoother):
    """Kernel regression on a regular grid, in planar coordinates.

    Parameters
    ----------
    kernel
        None chooses a Gaussian's bandwidths with `select_bandwidth`, by the scheme ``cv``.
    resolution, shape
        The spacing of nodes, or their number: one, or one per axis. With neither, cells resolve the kernel.
    bounds
        A ``(low, high)`` pair per axis, in the data's units. By default, the samples' box.
    normalize
        Take the kernel, ``resolution`` and ``max_distance`` in terms of the bounds scaled to the unit box.
    max_distance
        Nodes farther than this from every sample are NaN.
    lookup
        ``"nearest"`` node, or ``"linear"`` between nodes.
    outside
        Points off the grid take the ``"edge"`` value, do so and ``"warn"``, are ``"nan"``, or ``"raise"``.
    degree
        0 fits a weighted mean at each node, and 1 a plane, which is less biased at the edges of the data.
    gradients, effective_size
        Also keep the planes' slopes, or each node's effective number of samples.
    method, tol, backend, memory, dtype, threads, progress
        As for `smooth`.

    Attributes
    ----------
    grid_, values_
        The `Grid`, and the table: shaped like it, then (C,) if ``y`` had columns.
    gradients_, effective_size_
        Shaped like ``values_`` and then (d,), and like the grid; None unless asked for.
    kernel_, scale_
        The kernel used, with bandwidths in the data's units, and the unit box's sides (or ones).
    selection_, plan_
        The bandwidth search, if there was one, and how the table was computed.
    """

    _fitted = ("grid_", "values_", "kernel_", "scale_", "selection_", "gradients_", "effective_size_")

    def __init__(
        self,
        kernel: Kernel | None = None,
        *,
        resolution: Any = None,
        shape: Any = None,
        bounds: Any = None,
        normalize: bool = False,
        max_distance: Any = None,
        lookup: str = "nearest",
        outside: str = "warn",
        degree: int = 0,
        gradients: bool = False,
        effective_size: bool = False,
        cv: str = "loo",
        method: str = "auto",
        tol: float | None = None,
        backend: str | None = None,
        memory: int | str | None = None,
        dtype: Any = None,
        threads: int | None = None,
        progress: ShowProgress = False,
    ) -> None:
        self.kernel = kernel
        self.resolution = resolution
        self.shape = shape
        self.bounds = bounds
        self.normalize = normalize
        self.max_distance = max_distance
        self.lookup = lookup
        self.outside = outside
        self.degree = degree
        self.gradients = gradients
        self.effective_size = effective_size
        self.cv = cv
        self.method = method
        self.tol = tol
        self.backend = backend
        self.memory = memory
        self.dtype = dtype
        self.threads = threads
        self.progress = progress

    @all_or_nothing
    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Compute the table. Given ``groups``, the bandwidth search holds out a whole group at a time."""
        with Progress(self.progress) as bar:
            build = self._settle(X, y, sample_weight, groups, bar)
            share = (1 - _SEARCH * (self.kernel is None)) / (2 if self.effective_size else 1)
            options: dict[str, Any] = build.options | {"progress": stage(bar, share)}
            self.gradients_ = self.effective_size_ = None
            if self.gradients:
                both = operations.local_linear(*build.arguments, gradients=True, **options)
                self.values_, self.gradients_ = map(np.ascontiguousarray, both)
            else:
                fit: Any = operations.local_linear if self.degree else operations.smooth
                self.values_ = fit(*build.arguments, **options)
            if self.effective_size:
                weights = options.pop("sample_weight")
                self.effective_size_ = effective_size(*build.arguments[:3], weights, bar, share, **options)
        self.plan_: GridPlan | None = build.plan
        self.kernel_: Kernel | None = build.plan.kernel
        self.grid_, self.scale_, self.selection_ = build.plan.grid, build.scale, build.selection
        return self

    def plan(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> GridPlan:
        """What `fit` would do, leaving this model as it is. With no kernel, the bandwidth search does run."""
        with Progress(self.progress) as bar:
            return type(self)(**self.get_params(deep=False))._settle(X, y, sample_weight, groups, bar).plan

    def _settle(self, X: Any, y: Any, sample_weight: Any, groups: Any, bar: Progress) -> _Build:
        """Everything that can be refused is refused before the bandwidth search."""
        X, y = self._check_regression(X, y)
        weights, dim = check_weights(sample_weight, len(X)), X.shape[1]
        self._check_parameters(dim, groups)
        call = self._call(X, y, weights)
        box = layout.bounds_for(self.bounds, X, weights)
        scale = layout.unit_lengths(box, self.normalize)
        in_unit_box = self._works_in_unit_box(self.kernel)
        distance = None
        if self.max_distance is not None:
            distance = distance_per_axis("max_distance", self.max_distance, dim) * (
                1 if in_unit_box else scale
            )
        # Gradients are computed interleaved with the values, then parted; a size is two sums.
        tables = y[0].size * (2 * (1 + dim) if self.gradients else 1) + 2 * self.effective_size
        grid = layout.stated_grid(box, self.shape, self.resolution, self.normalize)
        if grid is None:
            layout.most_nodes(box)
        else:
            call.require_room((*grid.shape, tables), "use a smaller shape or a coarser resolution")

        kernel, selection = self.kernel, None
        if kernel is None:
            selection = self._select(X, y, weights, groups, stage(bar, _SEARCH))
            kernel = selection.kernel
            _log.info(
                "chose %r by %s, with a mean squared error of %.4g", kernel, selection.cv, selection.error
            )
        elif self.normalize and not in_unit_box:
            kernel = layout.stretched(kernel, scale)
        if grid is None:
            widths = kernel.bandwidths(dim)
            grid = layout.resolving_grid(
                box, widths * scale if in_unit_box and widths is not None else widths
            )
            _log.info("chose %r, whose resolution is %s", grid, grid.resolution)

        frame = _Frame(grid, scale if in_unit_box else None)
        arguments = kernel, frame.nodes(), frame.points(X), y, distance
        options = self._options(dtype=call.result_type, sample_weight=weights)
        plan = operations.plan(*arguments, degree=self.degree, **options)
        return _Build(GridPlan(**vars(plan), grid=grid, kernel=kernel), scale, selection, arguments, options)

    def _check_parameters(self, dim: int, groups: Any) -> None:
        super()._check_parameters(dim, groups)
        check_lookup(self.lookup, self.outside)
        for name in ("normalize", "gradients", "effective_size"):
            if not isinstance(getattr(self, name), bool | np.bool_):
                raise TypeError(f"{name} must be True or False, not {getattr(self, name)!r}")
        if self.gradients and self.degree != 1:
            raise ValueError(
                f"gradients are the slopes of local planes, and need degree=1, not {self.degree}"
            )
        if self.effective_size and self.kernel is not None:
            require_unsigned(self.kernel)

    def _works_in_unit_box(self, kernel: Kernel | None) -> bool:
        """A dot product, or a user's function, cannot be restated in the data's units."""
        return self.normalize and kernel is not None and not layout.has_only_widths(kernel)

    def predict(self, X: Any) -> Any:
        """The table at each row of ``X``, in the table's type."""
        X = self._check_points(X, finite=False)
        return operations.look_up(self.grid_, self.values_, X, self.lookup, self.outside, **self._settings())

    def predict_gradient(self, X: Any) -> Any:
        """The slopes at each row of ``X``: the shape of `predict`, then (d,)."""
        X = self._check_points(X, finite=False)
        if self.gradients_ is None:
            raise ValueError("this model holds no gradients: fit it with degree=1 and gradients=True")
        return operations.look_up(
            self.grid_, self.gradients_, X, self.lookup, self.outside, **self._settings()
        )

    def node_weights(self, x: Any) -> np.ndarray:
        """The kernel between the one point ``x`` and every node, shaped like the grid."""
        check_is_fitted(self)
        if self.kernel_ is None:
            raise ValueError("this model was saved without its kernel, which held Python code")
        point = np.asarray(on_host("x", x), dtype=np.float64).reshape(1, -1)
        if point.size != self.grid_.ndim or not np.isfinite(point).all():
            raise ValueError(f"x must be one point of {self.grid_.ndim} finite coordinates, not {x!r}")
        frame = _Frame(self.grid_, self.scale_ if self._works_in_unit_box(self.kernel_) else None)
        settings = self._settings(dtype=self.values_.dtype)
        return operations.kernel_sum(
            self.kernel_, frame.nodes(), frame.points(point), [1.0], method="direct", **settings
        )

    def to_xarray(self) -> xarray.Dataset:
        """The table as a dataset, with a variable for each target and a dimension for each input."""
        from gpukern.io.rasters import to_xarray

        check_is_fitted(self)
        inputs, targets = (getattr(self, name, None) for name in ("feature_names_in_", "target_names_"))
        return to_xarray(self.grid_.axes, self.values_, inputs, targets)

    def _state(self) -> dict[str, Any]:
        state = super()._state()
        if not storage.can_store((self.kernel, self.kernel_)):
            warnings.warn(
                f"{self.kernel_!r} holds Python code, so the model is saved without it: "
                "it will predict, but have no node_weights",
                UserWarning,
                stacklevel=5,
            )
            state["kernel"] = state["kernel_"] = None
        return state

    def _check_state(self) -> None:
        self.plan_ = None  # it described the machine that fitted
        dim, shape = self.grid_.ndim, self.values_.shape
        if shape[:dim] != self.grid_.shape or len(shape) > dim + 1 or dim != self.n_features_in_:
            raise ValueError(f"a table of shape {shape} does not fit {self.grid_!r}")
        for table, expected in (
            (self.values_, shape),
            (self.gradients_, (*shape, dim)),
            (self.effective_size_, shape[:dim]),
        ):
            if table is not None and (table.shape != expected or table.dtype not in (np.float32, np.float64)):
                raise ValueError(f"a {table.dtype} table of shape {table.shape} does not fit {self.grid_!r}")
