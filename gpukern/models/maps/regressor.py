"""A smooth evaluated once at every node of a grid, and predicted by looking nodes up."""

from __future__ import annotations

import copy
import functools
import logging
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from gpukern import operations
from gpukern.engine.job import Progress
from gpukern.geometry.grid import Grid
from gpukern.kernels.base import Kernel, stretched
from gpukern.models import storage
from gpukern.models.base import all_or_nothing, check_weights, stage
from gpukern.models.maps import layout
from gpukern.models.maps.setup import Frame, Setup
from gpukern.models.selection.bandwidth import Selection
from gpukern.models.smoothing.effective_size import effective_size, require_unsigned
from gpukern.models.smoothing.smoother import Smoother
from gpukern.operations.arguments import Call, ShowProgress, on_host
from gpukern.operations.lookup import check_lookup
from gpukern.operations.weighted import distance_per_axis
from gpukern.scale.stored_table import StoredTable

if TYPE_CHECKING:
    import xarray

    from gpukern.models.maps.stream import Stream

_log = logging.getLogger("gpukern")
#: The share of the progress bar that a bandwidth search fills.
_SEARCH = 0.8
#: The parameters that leave a table's values as they are, within ``tol``.
INCIDENTAL = ("backend", "memory", "threads", "progress", "client", "lookup", "outside")
ADVICE = "use a smaller shape or a coarser resolution, or write it in chunks with gpukern build -o grid.zarr"


@dataclass(frozen=True)
class GridPlan(operations.Plan):
    """A `Plan`, with the grid and the kernel that it is for."""

    grid: Grid
    kernel: Kernel


class _CannotStream(ValueError, AttributeError):
    """Also an AttributeError, as scikit-learn takes any model that has `partial_fit` to be able to use it."""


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
    client
        A `dask.distributed` client, on whose cluster `fit` runs. It then takes Dask arrays and frames too.

    Attributes
    ----------
    grid_, values_
        The `Grid`, and the table: shaped like it, then (C,) if ``y`` had columns.
    gradients_, effective_size_
        Shaped like ``values_`` and then (d,), and like the grid; None unless asked for.
    kernel_, scale_
        The kernel used, with bandwidths in the data's units, and the unit box's sides (or ones).
    selection_, plan_
        The bandwidth search, if there was one, and how a `fit` in this process computed the table.
    """

    _fitted = ("grid_", "values_", "kernel_", "scale_", "selection_", "gradients_", "effective_size_")
    _stream: Stream | None = None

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
        client: Any = None,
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
        self.client = client

    @all_or_nothing
    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Compute the table. Given ``groups``, the bandwidth search holds out a whole group at a time."""
        with Progress(self.progress) as bar:
            share = 1 - _SEARCH * (self.kernel is None)
            if self.client is not None:
                from gpukern.models.maps.cluster import fit_on_cluster

                fit_on_cluster(self, X, y, sample_weight, groups, bar, share)
                return self
            X, y = self._check_regression(X, y)
            weights = check_weights(sample_weight, len(X))
            setup = self._set_up(*self._known_of(X, y, weights, groups, bar))
            arguments, options, plan = self._planned(setup, X, y, weights)
            share /= 2 if self.effective_size else 1
            options["progress"] = stage(bar, share)
            tables = {}
            if self.gradients:
                both = operations.local_linear(*arguments, gradients=True, **options)
                tables["values"], tables["gradients"] = map(np.ascontiguousarray, both)
            else:
                fit: Any = operations.local_linear if self.degree else operations.smooth
                tables["values"] = fit(*arguments, **options)
            if self.effective_size:
                del options["sample_weight"]
                tables["sizes"] = effective_size(*arguments[:3], weights, bar, share, **options)
        return self._keep(setup, tables, y.shape[1:], plan)

    def _take_names(self, inputs: Any, targets: Any) -> None:
        for attribute, names in (("feature_names_in_", list(inputs)), ("target_names_", list(targets))):
            self.__dict__.pop(attribute, None)
            if names and all(isinstance(name, str) and name for name in names):
                setattr(self, attribute, np.array(names, dtype=object))

    @property
    def partial_fit(self) -> Callable[..., Self]:
        """``partial_fit(X, y, sample_weight=None)`` adds a batch of samples to those of the calls before.

        The table is then that of one `fit` to them all, within ``tol``. It needs ``bounds`` and a kernel.
        """
        for name in ("bounds", "kernel"):
            if getattr(self, name) is None:
                raise _CannotStream(
                    f"partial_fit needs {name}=, which one batch of the samples cannot settle"
                )
        return self._partial_fit

    @all_or_nothing
    def _partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        from gpukern.models.maps.stream import add_batch

        add_batch(self, X, y, sample_weight)
        return self

    def _keep(
        self, setup: Setup, tables: Mapping[str, Any], trailing: tuple[int, ...], plan: GridPlan | None = None
    ) -> Self:
        """Become the fitted model. ``trailing`` is the shape of one sample's targets."""
        shape = (*setup.grid.shape, *trailing)
        self.values_ = tables["values"].reshape(shape)
        self.gradients_ = tables["gradients"].reshape(*shape, -1) if self.gradients else None
        self.effective_size_ = tables.get("sizes")
        self.plan_: GridPlan | None = plan
        self.kernel_: Kernel | None = setup.kernel
        self.grid_, self.scale_, self.selection_ = setup.grid, setup.scale, setup.selection
        self.__dict__.pop("_stream", None)
        return self

    def plan(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> GridPlan:
        """What `fit` would do, leaving this model as it is. With no kernel, the bandwidth search does run."""
        twin = type(self)(**self.get_params(deep=False))
        X, y = twin._check_regression(X, y)
        weights = check_weights(sample_weight, len(X))
        with Progress(self.progress) as bar:
            setup = twin._set_up(*twin._known_of(X, y, weights, groups, bar))
        return twin._planned(setup, X, y, weights)[2]

    def _known_of(
        self, X: np.ndarray, y: np.ndarray, weights: np.ndarray | None, groups: Any, bar: Progress
    ) -> tuple[np.ndarray, Call, int, Callable[[], Selection]]:
        """The arguments of `_set_up`, from samples that are all here."""
        self._check_parameters(X.shape[1], groups)
        call, box = self._call(X, y, weights), layout.bounds_for(self.bounds, X, weights)
        return box, call, y[0].size, lambda: self._select(X, y, weights, groups, stage(bar, _SEARCH))

    def _set_up(
        self,
        box: np.ndarray,
        call: Call,
        columns: int,
        choose: Callable[[], Selection] | None = None,
        *,
        in_memory: bool = True,
    ) -> Setup:
        """Everything that can be refused is refused before ``choose``, the bandwidth search."""
        dim, scale = len(box), layout.unit_lengths(box, self.normalize)
        in_unit_box = self._works_in_unit_box(self.kernel)
        distance = None
        if self.max_distance is not None:
            distance = distance_per_axis("max_distance", self.max_distance, dim) * (
                1 if in_unit_box else scale
            )
        # Gradients are computed interleaved with the values, then parted; a size is two sums.
        tables = columns * (2 * (1 + dim) if self.gradients else 1) + 2 * self.effective_size
        grid = layout.stated_grid(box, self.shape, self.resolution, self.normalize)
        if grid is None:
            layout.most_nodes(box)
        elif in_memory:
            call.require_room((*grid.shape, tables), ADVICE)

        kernel, selection = self.kernel, None
        if kernel is None:
            assert choose is not None
            selection = choose()
            kernel = selection.kernel
            _log.info(
                "chose %r by %s, with a mean squared error of %.4g", kernel, selection.cv, selection.error
            )
        elif self.normalize and not in_unit_box:
            kernel = stretched(kernel, scale)
        if grid is None:
            widths = kernel.bandwidths(dim)
            grid = layout.resolving_grid(
                box, widths * scale if in_unit_box and widths is not None else widths
            )
            _log.info("chose %r, whose resolution is %s", grid, grid.resolution)
        frame = Frame(grid, scale if in_unit_box else None)
        return Setup(frame, kernel, scale, distance, selection, call.result_type)

    def _planned(
        self, setup: Setup, X: np.ndarray, y: np.ndarray, weights: np.ndarray | None
    ) -> tuple[tuple[Kernel, Grid, np.ndarray, np.ndarray, np.ndarray | None], dict[str, Any], GridPlan]:
        """The arguments and keywords of the one smooth that is the fit, and its plan."""
        arguments = setup.kernel, setup.frame.nodes(), setup.frame.points(X), y, setup.distance
        options = self._options(dtype=setup.dtype, sample_weight=weights)
        plan = operations.plan(*arguments, degree=self.degree, **options)
        return arguments, options, GridPlan(**vars(plan), grid=setup.grid, kernel=setup.kernel)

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
        return self.normalize and kernel is not None and not kernel.traits(self.n_features_in_).stretches

    def predict(self, X: Any) -> Any:
        """The table at each row of ``X``, in the table's type."""
        X = self._check_points(X, finite=False)
        return self._reader(self.values_)(X, self.lookup, self.outside)

    def predict_gradient(self, X: Any) -> Any:
        """The slopes at each row of ``X``: the shape of `predict`, then (d,)."""
        X = self._check_points(X, finite=False)
        if self.gradients_ is None:
            raise ValueError("this model holds no gradients: fit it with degree=1 and gradients=True")
        return self._reader(self.gradients_)(X, self.lookup, self.outside)

    def _reader(self, table: np.ndarray | StoredTable) -> Callable[..., Any]:
        if isinstance(table, StoredTable):
            return functools.partial(table.look_up, self.grid_)
        return functools.partial(operations.look_up, self.grid_, table, **self._settings())

    def node_weights(self, x: Any) -> np.ndarray:
        """The kernel between the one point ``x`` and every node, shaped like the grid."""
        check_is_fitted(self)
        if self.kernel_ is None:
            raise ValueError("this model was saved without its kernel, which held Python code")
        point = np.asarray(on_host("x", x), dtype=np.float64).reshape(1, -1)
        if point.size != self.grid_.ndim or not np.isfinite(point).all():
            raise ValueError(f"x must be one point of {self.grid_.ndim} finite coordinates, not {x!r}")
        frame = Frame(self.grid_, self.scale_ if self._works_in_unit_box(self.kernel_) else None)
        settings = self._settings(dtype=self.values_.dtype)
        return operations.kernel_sum(
            self.kernel_, frame.nodes(), frame.points(point), [1.0], method="direct", **settings
        )

    def to_xarray(self) -> xarray.Dataset:
        """The table as a dataset, with a variable for each target and a dimension for each input."""
        from gpukern.io.rasters import to_xarray

        check_is_fitted(self)
        if isinstance(self.values_, StoredTable):
            return self.values_.to_xarray()
        inputs, targets = (getattr(self, name, None) for name in ("feature_names_in_", "target_names_"))
        return to_xarray(self.grid_.axes, self.values_, inputs, targets)

    def _state(self) -> dict[str, Any]:
        state = {k: np.asarray(v) if isinstance(v, StoredTable) else v for k, v in super()._state().items()}
        del state["client"]
        if not storage.can_store((self.kernel, self.kernel_)):
            warnings.warn(
                f"{self.kernel_!r} holds Python code, so the model is saved without it: "
                "it will predict, but have no node_weights",
                UserWarning,
                stacklevel=5,
            )
            state["kernel"] = state["kernel_"] = None
        return state

    def __getstate__(self) -> dict[str, Any]:
        """A connection cannot be pickled."""
        return super().__getstate__() | {"client": None}

    def __sklearn_clone__(self) -> Self:
        """A clone shares the client, which cannot be copied."""
        twin = Smoother.__sklearn_clone__(copy.copy(self))  # a copy goes by way of __getstate__
        twin.client = self.client
        return twin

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
