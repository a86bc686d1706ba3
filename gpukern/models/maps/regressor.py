"""An interpolator evaluated once at every node of a grid, and predicted by looking nodes up."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from gpukern.engine.job import Progress
from gpukern.functions import kernel_sum
from gpukern.geometry.grid import Grid
from gpukern.kernels.base import Kernel
from gpukern.messages import warn
from gpukern.models import storage
from gpukern.models.base import all_or_nothing, check_weights
from gpukern.models.maps import fitting
from gpukern.models.maps.choices import NEED_ALL_SAMPLES
from gpukern.models.maps.edges import beyond_reach
from gpukern.models.maps.placement import Placement, as_stored
from gpukern.models.maps.resident import fitted_on_device
from gpukern.models.maps.setup import GridPlanSummary, distance_of, nodes_in, unit_box
from gpukern.models.maps.stream import Stream, added, check_can_continue, is_weightless
from gpukern.models.maps.survey import Survey
from gpukern.models.residence import TableAttribute, table_beside
from gpukern.models.smoothing.smoother import Smoother
from gpukern.operations.arguments import ShowProgress, on_host
from gpukern.operations.lookup import look_up
from gpukern.scale.batches import Arrays, Batch
from gpukern.scale.cluster.parts import is_dask
from gpukern.scale.stored_table import StoredTable

if TYPE_CHECKING:
    import xarray

#: These are None where they do not apply, and older files lack them.
_LATER = "std_", "noise_", "trend_", "crs_", "axis_names_", "counts_", "rim_"


class _CannotStream(ValueError, AttributeError):
    """Also an AttributeError, as scikit-learn takes any model that has `partial_fit` to be able to use it."""


class GridRegressor(Smoother):
    """A map of scattered samples, kept as a table on a regular grid, in planar coordinates.

    Parameters
    ----------
    kernel
        None chooses a Gaussian's bandwidths with `select_bandwidth`, by the scheme ``cv``; for kriging, it
        fits the covariance.
    interpolator
        ``"smooth"`` is a kernel-weighted mean, ``"kriging"`` is `Kriging`, ``"idw"`` weighs by inverse
        distance, and ``"barnes"`` is a smooth with successive corrections.
    noise, trend
        For kriging, as in `Kriging`.
    power
        For idw: the weights are 1 / distance ** power.
    passes, convergence
        For barnes: the number of passes, and the variance of the later ones' kernel over the first's.
    resolution, shape
        The spacing of nodes, or their number: one, or one per axis. With neither, cells resolve the kernel.
    bounds
        A ``(low, high)`` pair per axis, in the data's units. By default, the samples' box.
    registration
        ``"node"`` puts nodes on the bounds. ``"pixel"`` fills the bounds with cells, whose centres are nodes.
    like
        A raster's path, or a `Grid`, whose cells and CRS the map takes.
    crs, to_crs
        The CRS of points that name none, and the one that they are projected to.
    clip
        Polygons, outside which nodes are NaN: a file's path, a GeoDataFrame or a Shapely shape.
    missing
        A gap (NaN) in ``y`` is refused under ``"raise"``. Under ``"skip"`` each target uses its own rows.
    normalize
        Take the kernel, ``resolution`` and ``max_distance`` in terms of the bounds scaled to the unit box.
    max_distance
        Nodes farther than this from every sample are NaN, and so are such points off the grid.
    lookup
        ``"nearest"`` node, or ``"linear"`` between nodes.
    outside
        Points off the grid take the ``"edge"`` value, do so and ``"warn"``, are ``"nan"``, or ``"raise"``.
    degree
        0 fits a weighted mean at each node, and 1 a plane, which is less biased at the edges of the data.
    gradients, effective_size
        Also keep the planes' slopes, or each node's effective number of samples.
    method, tol, backend, memory, dtype, threads, progress
        As for `smooth`. For kriging, ``method`` is as in `Kriging`.
    client
        A `dask.distributed` client, on whose cluster `fit` runs. It then takes Dask arrays and frames too.

    Attributes
    ----------
    grid_, values_
        The `Grid`, and the table: shaped like it, then (C,) if ``y`` had columns. A table fitted to
        arrays on a GPU stays there until it is asked for here, or saved.
    std_, noise_, trend_
        From kriging, else None: the standard error of a new measurement at each node, and as in `Kriging`.
    gradients_, effective_size_
        Shaped like ``values_`` and then (d,), and like the grid; None unless asked for.
    kernel_, scale_
        The kernel used, with bandwidths in the data's units, and the unit box's sides (or ones).
    crs_, counts_
        The grid's CRS, and under ``missing="skip"`` how many samples each target has; or None.
    selection_, plan_
        The bandwidth search, if there was one, and how a `fit` in this process computed the table.
    """

    _fitted = ("grid_", "values_", "kernel_", "scale_", "selection_", "gradients_", "effective_size_")
    _optional = ("feature_names_in_", "target_names_", *_LATER)
    _stream: Stream | None = None
    grid_: Grid
    kernel_: Any
    scale_: np.ndarray
    values_: Any = TableAttribute()
    gradients_: Any = TableAttribute()
    std_: Any = TableAttribute()
    rim_: Any
    effective_size_: Any
    plan_: GridPlanSummary | None
    build_: Any

    def __init__(
        self,
        kernel: Kernel | None = None,
        *,
        interpolator: str = "smooth",
        resolution: Any = None,
        shape: Any = None,
        bounds: Any = None,
        registration: str = "node",
        like: Any = None,
        crs: Any = None,
        to_crs: Any = None,
        clip: Any = None,
        missing: str = "raise",
        normalize: bool = False,
        max_distance: Any = None,
        lookup: str = "nearest",
        outside: str = "warn",
        degree: int = 0,
        gradients: bool = False,
        effective_size: bool = False,
        cv: str = "loo",
        noise: Any = None,
        trend: str | None = "constant",
        power: float = 2,
        passes: int = 2,
        convergence: float = 0.3,
        method: str = "auto",
        tol: float | None = None,
        backend: str | None = None,
        memory: int | str | None = None,
        dtype: Any = None,
        threads: int | None = None,
        progress: ShowProgress = False,
        client: Any = None,
    ) -> None:
        self.kernel, self.interpolator = kernel, interpolator
        self.noise, self.trend = noise, trend
        self.power, self.passes, self.convergence = power, passes, convergence
        self.resolution, self.shape, self.bounds = resolution, shape, bounds
        self.registration, self.like, self.clip = registration, like, clip
        self.crs, self.to_crs, self.missing = crs, to_crs, missing
        self.normalize, self.max_distance = normalize, max_distance
        self.lookup, self.outside = lookup, outside
        self.degree, self.gradients, self.effective_size = degree, gradients, effective_size
        self.cv, self.method, self.tol = cv, method, tol
        self.backend, self.memory, self.dtype = backend, memory, dtype
        self.threads, self.progress = threads, progress
        self.client = client

    @all_or_nothing
    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Compute the table. Given ``groups``, the bandwidth search holds out a whole group at a time."""
        for name in ("_stream", "build_"):
            self.__dict__.pop(name, None)
        with Progress(self.progress) as bar:

            def fit_there(*arrays: Any) -> None:
                fitting.fit_here(self, Survey(Placement(), Arrays(*arrays), groups=groups), bar)

            if self.client is not None and any(map(is_dask, (X, y, sample_weight))):
                fitting.fit_to_dask(self, X, y, sample_weight, groups, bar)
            elif self.client is not None:
                fitting.fit_on_cluster(self, self._survey(X, y, sample_weight, groups), bar)
            elif not fitted_on_device(self, X, y, sample_weight, fit_there):
                fitting.fit_here(self, self._survey(X, y, sample_weight, groups), bar)
        return self

    def _survey(self, X: Any, y: Any, sample_weight: Any, groups: Any, more: bool = False) -> Survey:
        """Samples that are all here, checked, and in the grid's CRS."""
        placement = Placement.asked_by(self)
        X, y = self._check_regression(X, y)
        placement = placement.for_samples(self, getattr(self, "crs_", None))
        samples = Arrays(placement.placed(X), y, check_weights(sample_weight, len(X)))
        return Survey(placement, samples, groups=groups, more=more)

    @property
    def partial_fit(self) -> Callable[..., Self]:
        """``partial_fit(X, y, sample_weight=None)`` adds a batch of samples to those of the calls before.

        The table is then that of one `fit` to them all, within ``tol``. It needs a kernel, and ``bounds``
        or ``like``.
        """
        if self.interpolator != "smooth":
            raise _CannotStream(f"partial_fit needs interpolator='smooth', not {self.interpolator!r}")
        for name in ("bounds", "kernel"):
            if getattr(self, name) is None and (name == "kernel" or self.like is None):
                raise _CannotStream(
                    f"partial_fit needs {name}=, which one batch of the samples cannot settle"
                )
        return self._partial_fit

    @all_or_nothing
    def _partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        check_can_continue(self, stream := self._stream)
        if stream is None:
            setup, batch = fitting.set_up(self, self._survey(X, y, sample_weight, None, True), Progress())
        elif np.shape(X)[:1] == np.shape(y)[:1] == (0,):
            return self
        else:
            setup, (X, y) = stream.setup, self._check_regression(X, y, reset=False)
            if y.shape[1:] != setup.trailing:
                raise ValueError(f"y must have shape {(len(y), *setup.trailing)}, as before, not {y.shape}")
            if is_weightless(sample_weight, len(X)):
                return self
            batch = Arrays(X, y, check_weights(sample_weight, len(X)))
        self._stream = added(self, setup, stream, Batch.of(*batch))
        return self

    def plan(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> GridPlanSummary:
        """What `fit` would do, leaving this model as it is. The search for a kernel does run."""
        twin: GridRegressor = copy.copy(self)
        return fitting.plan_of(twin, twin._survey(X, y, sample_weight, groups))

    def predict(self, X: Any, return_std: bool = False, *, crs: Any = None) -> Any:
        """The table at each row of ``X``, in its type. ``return_std`` adds kriging's standard error.

        The points are projected to the grid from their own CRS, or else from ``crs``, or else the model's.
        """
        X = self._check_points(X, finite=False, crs=crs)
        if return_std and vars(self)["std_"] is None:
            raise ValueError("this model holds no standard errors: fit it with interpolator='kriging'")
        values = self._look_up(table_beside(self, "values_", X), X, self.outside)
        if not return_std:
            return values
        outside = "edge" if self.outside == "warn" else self.outside
        return values, self._look_up(table_beside(self, "std_", X), X, outside)

    def predict_gradient(self, X: Any, *, crs: Any = None) -> Any:
        """The slopes at each row of ``X``, along the grid's axes: the shape of `predict`, then (d,)."""
        X = self._check_points(X, finite=False, crs=crs)
        if (gradients := table_beside(self, "gradients_", X)) is None:
            raise ValueError("this model holds no gradients: fit it with degree=1 and gradients=True")
        return self._look_up(gradients, X, self.outside)

    def _look_up(self, table: np.ndarray | StoredTable, X: Any, outside: str) -> Any:
        settings = self._settings()
        if isinstance(table, StoredTable):
            X, settings = (
                on_host("X", X),
                self._settings(backend="numpy", threads=1, memory=None, progress=False),
            )
        unknown = None if self.clip is None and self.max_distance is None else self._unknown
        return look_up(self.grid_, table, X, self.lookup, outside, unknown, **settings)

    def _unknown(self, points: np.ndarray) -> np.ndarray:
        """Which points off the grid are blank, for all targets or for each."""
        if self.clip is not None or (distance := distance_of(self, self.scale_)) is None:
            return np.ones((len(points), 1), bool)
        return beyond_reach(self.grid_, self.rim_, distance, points, **self._settings(progress=False))

    def node_weights(self, x: Any) -> np.ndarray:
        """The kernel between the one point ``x``, in the grid's CRS, and every node, shaped like the grid."""
        check_is_fitted(self)
        if self.interpolator in NEED_ALL_SAMPLES:
            raise ValueError(
                f"under {self.interpolator}, a sample's weight is no one kernel: it depends on the others"
            )
        if self.kernel_ is None:
            raise ValueError("this model was saved without its kernel, which held Python code")
        point = np.asarray(on_host("x", x), dtype=np.float64).reshape(1, -1)
        if point.size != self.grid_.ndim or not np.isfinite(point).all():
            raise ValueError(f"x must be one point of {self.grid_.ndim} finite coordinates, not {x!r}")
        box = unit_box(self, self.kernel_, self.grid_, self.scale_)
        point = point if box is None else (point - box[0]) / box[1]
        settings = self._settings(dtype=self.values_.dtype)
        return kernel_sum(self.kernel_, nodes_in(box, self.grid_), point, [1.0], method="direct", **settings)

    def to_xarray(self, north_up: bool = False) -> xarray.Dataset:
        """The table as a dataset, with a dimension for each input, and a variable for each target and std.

        ``north_up`` puts y and then x last, so that xarray's own plots are maps.
        """
        from gpukern.io.rasters import model_to_xarray

        check_is_fitted(self)
        return model_to_xarray(self, north_up)

    def __gpukern_state__(self) -> dict[str, Any]:
        state = {
            k: np.asarray(v) if isinstance(v, StoredTable) else v
            for k, v in super().__gpukern_state__().items()
        }
        del state["client"]
        state |= as_stored(self)
        if not storage.can_store((self.kernel, self.kernel_)):
            warn(
                f"{self.kernel_!r} holds Python code, so the model is saved without it: "
                "it will predict, but have no node_weights",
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
        for name in _LATER:
            self.__dict__.setdefault(name, None)
        dim, shape = self.grid_.ndim, self.values_.shape
        if self.rim_ is not None:  # a store's header holds lists
            self.rim_ = tuple(np.reshape(np.asarray(rim, np.float64), (-1, dim)) for rim in self.rim_)
        self.counts_: Any = None if self.counts_ is None else np.array(self.counts_)
        if shape[:dim] != self.grid_.shape or len(shape) > dim + 1 or dim != self.n_features_in_:
            raise ValueError(f"a table of shape {shape} does not fit {self.grid_!r}")
        for table, expected in (
            (self.values_, shape),
            (self.std_, shape),
            (self.gradients_, (*shape, dim)),
            (self.effective_size_, shape[:dim]),
        ):
            if table is not None and (table.shape != expected or table.dtype not in (np.float32, np.float64)):
                raise ValueError(f"a {table.dtype} table of shape {table.shape} does not fit {self.grid_!r}")
