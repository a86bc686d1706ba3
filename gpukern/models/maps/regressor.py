"""An interpolator evaluated once at every node of a grid, and predicted by looking nodes up."""

from __future__ import annotations

import copy
import logging
from collections.abc import Callable
from statistics import NormalDist
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from gpukern.engine.job import Progress
from gpukern.geometry.grid import Grid
from gpukern.geometry.spaces import Geometry
from gpukern.io.archive import FilePath
from gpukern.io.fields import Fields
from gpukern.kernels.base import Kernel, finite_number
from gpukern.kernels.units import Units
from gpukern.models.base import all_or_nothing
from gpukern.models.maps import fitting, lookups, nodes, state, transforms
from gpukern.models.maps.assessment import HeldOutError
from gpukern.models.maps.marks import training_share
from gpukern.models.maps.parameters import UnsetIfNone
from gpukern.models.maps.placement import Placement
from gpukern.models.maps.provenance import provenance_of
from gpukern.models.maps.resident import fitted_on_device
from gpukern.models.maps.setup import GridPlanSummary
from gpukern.models.maps.stream import Stream, added, check_can_continue, check_can_stream, is_weightless
from gpukern.models.maps.survey import Survey
from gpukern.models.residence import TableAttribute
from gpukern.models.smoothing.smoother import Smoother
from gpukern.operations.arguments import ShowProgress, on_host
from gpukern.operations.training import check_weights
from gpukern.scale.batches import Arrays, Batch
from gpukern.scale.cluster.parts import is_dask

if TYPE_CHECKING:
    import xarray

_log = logging.getLogger("gpukern")


class GridRegressor(Smoother):
    """A map of scattered samples, kept as a table on a regular grid.

    Parameters
    ----------
    kernel
        None chooses a Gaussian's bandwidths with `select_bandwidth`, by the scheme ``cv``; for kriging, it
        fits the covariance.
    tune
        Choose the bandwidths of the ``kernel`` that is given, which keeps its shape and its angle.
    cv, block_size, limits, per_axis
        As for `select_bandwidth`. The first two also say how ``held_out_`` is measured.
    assess
        Whether to measure ``held_out_``. By default it is, up to 200,000 samples, unless a kernel is given.
    std
        Keep standard errors for any interpolator, as kriging always does. It costs a kriged map.
    robust
        Leave out the values that `check` finds suspect. ``suspects_`` counts them for each target.
    transform
        ``"log"`` maps the logarithms of positive targets. The table then holds medians, in their own units.
    geometry
        `Sphere` or `Periodic`, in place of the plane. The grid is still laid out in the inputs' coordinates.
    interpolator
        ``"smooth"`` is a kernel-weighted mean, ``"kriging"`` is `Kriging`, ``"idw"`` weighs by inverse
        distance, and ``"barnes"`` is a smooth with successive corrections.
    noise, trend, stationary
        For kriging, as in `Kriging`.
    power
        For idw: the weights are 1 / distance ** power.
    passes, convergence
        For barnes: the number of passes, and the variance of the later ones' kernel over the first's.
    resolution, shape
        The spacing of nodes, or their number: one, or one per axis. With neither, cells resolve the kernel.
    bounds
        A ``(low, high)`` pair per axis, in the data's units. By default, the least box round the samples.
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
        The standard error of a new measurement at each node, and the rest as in `Kriging`; or None.
    gradients_, effective_size_
        Shaped like ``values_`` and then (d,), and like the grid; None unless asked for.
    kernel_, scale_
        The kernel used, with bandwidths in the data's units, and the unit box's sides (or ones). Kriging fits
        one for each target and field, and several are a tuple.
    crs_, counts_
        The grid's CRS, and under ``missing="skip"`` how many samples each target has; or None.
    held_out_, n_samples_
        Each target's error at held-out samples (``rmse``) and how they were held out, or None; and the rows.
    fields_
        After a fit with ``by``: the ``name`` and the ``labels`` of the maps, and their ``targets``; or None.
    selection_, plan_
        The bandwidth search, if there was one, and how a `fit` in this process computed the table.
    """

    _fitted = ("grid_", "values_", "kernel_", "scale_", "selection_", "gradients_", "effective_size_")
    _optional = ("feature_names_in_", "target_names_", "units_", "target_units_", *state.LATER)
    transform: Any = UnsetIfNone()
    _stream: Stream | None = None
    grid_: Grid
    kernel_: Any
    scale_: np.ndarray
    values_: Any = TableAttribute()
    gradients_: Any = TableAttribute()
    std_: Any = TableAttribute()
    rim_: Any
    counts_: Any
    marks_: Any
    n_samples_: int | None
    held_out_: HeldOutError | None
    fields_: Fields | None
    units_: Units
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
        tune: bool = False,
        cv: str = "loo",
        block_size: Any = None,
        limits: Any = None,
        per_axis: bool = True,
        assess: bool | None = None,
        std: bool = False,
        robust: bool = False,
        transform: str | None = None,
        geometry: Geometry | None = None,
        noise: Any = None,
        trend: str | None = "constant",
        stationary: bool = False,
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
        self.noise, self.trend, self.stationary = noise, trend, stationary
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
        self.tune, self.block_size, self.limits, self.per_axis = tune, block_size, limits, per_axis
        self.assess, self.std, self.transform = assess, std, transform
        self.robust, self.geometry, self.client = robust, geometry, client

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """As in scikit-learn."""
        own = {name: vars(self)[name] for name in self._get_param_names()}
        inner = self.kernel.get_params() if deep and isinstance(self.kernel, Kernel) else {}
        return own | {f"kernel__{name}": value for name, value in inner.items()}

    @all_or_nothing
    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, by: Any = None) -> Self:
        """Compute the table. Given ``groups``, a whole group is held out at a time.

        ``by`` makes many maps of each target, on one grid. It is a label for each row, such as its hour,
        or ``"columns"`` if each column of ``y`` is one map.
        """
        for name in ("_stream", "build_", "units_", "target_units_"):
            self.__dict__.pop(name, None)
        with Progress(self.progress) as bar:

            def fit_there(*arrays: Any) -> None:
                fitting.fit_here(self, Survey(Placement(), Arrays(*arrays), groups=groups), bar)

            plain = by is None and not (self.std or self.robust or transforms.is_logged(self))
            if self.client is not None and any(map(is_dask, (X, y, sample_weight))):
                if by is not None:
                    raise ValueError("by sorts samples in memory: compute the Dask inputs first")
                fitting.fit_to_dask(self, X, y, sample_weight, groups, bar)
            elif self.client is not None:
                fitting.fit_on_cluster(self, self._survey(X, y, sample_weight, groups, by), bar)
            elif not (plain and fitted_on_device(self, X, y, sample_weight, fit_there)):
                fitting.fit_here(self, self._survey(X, y, sample_weight, groups, by), bar)
        return self

    def _survey(self, X: Any, y: Any, sample_weight: Any, groups: Any = None, by: Any = None) -> Survey:
        """Samples that are all here, checked, and in the grid's CRS."""
        placement, geometry = Placement.asked_by(self), self.geometry
        # Samples that are yet to be projected need not be in the geometry, whose own check comes later.
        self.geometry = None
        X, y = self._check_regression(X, y)
        self.geometry = geometry
        placement = placement.for_samples(self, getattr(self, "crs_", None))
        samples = Arrays(placement.placed(X), y, check_weights(sample_weight, len(X)))
        return Survey.of(self, placement, samples, groups, by)

    @property
    def partial_fit(self) -> Callable[..., Self]:
        """``partial_fit(X, y, sample_weight=None)`` adds a batch of samples to those of the calls before.

        The table is then that of one `fit` to them all, within ``tol``. It needs a kernel, and ``bounds``
        or ``like``.
        """
        check_can_stream(self)
        return self._partial_fit

    @all_or_nothing
    def _partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        check_can_continue(self, stream := self._stream)
        if stream is None:
            survey = self._survey(X, y, sample_weight)
            survey.more = True
            setup, batch = fitting.set_up(self, survey, Progress())
        elif np.shape(X)[:1] == np.shape(y)[:1] == (0,):
            return self
        else:
            setup, (X, y) = stream.setup, self._check_regression(X, y, reset=False)
            if y.shape[1:] != setup.trailing:
                raise ValueError(f"y must have shape {(len(y), *setup.trailing)}, as before, not {y.shape}")
            if is_weightless(sample_weight, len(X)):
                return self
            batch = Arrays(X, y, check_weights(sample_weight, len(X)))
            batch = Survey.of(self, setup.placement, batch).samples or batch
        self._stream = added(self, setup, stream, Batch.of(*batch))
        return self

    def plan(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, by: Any = None
    ) -> GridPlanSummary:
        """What `fit` would do, leaving this model as it is. The search for a kernel does run."""
        twin: GridRegressor = copy.copy(self)
        return fitting.plan_of(twin, twin._survey(X, y, sample_weight, groups, by))

    def predict(self, X: Any, return_std: bool = False, *, crs: Any = None, by: Any = None) -> Any:
        """The table at each row of ``X``, in its type. ``return_std`` adds the standard error.

        The points are projected to the grid from their own CRS, or else from ``crs``, or else the model's.
        A model of many fields gives a column for each, or the one that ``by`` names for each row.
        """
        X = self._check_points(X, finite=False, crs=crs)
        if return_std and vars(self)["std_"] is None:
            raise ValueError("this model holds no standard errors: fit it with std=True, or by kriging")
        values = lookups.own_fields(self, lookups.values_at(self, "values_", X, self.outside), by)
        if not return_std:
            return values
        std = lookups.values_at(self, "std_", X, lookups.quietly(self.outside))
        return values, lookups.own_fields(self, std, by)

    def predict_interval(self, X: Any, level: float = 0.95, *, crs: Any = None, by: Any = None) -> Any:
        """The two ends of the range that holds a new measurement with the probability ``level``."""
        if not 0 < finite_number("level", level) < 1:
            raise ValueError(f"level must be between 0 and 1, such as 0.95, not {level!r}")
        values, std = (on_host("X", part) for part in self.predict(X, True, crs=crs, by=by))
        return transforms.interval(
            values, std, NormalDist().inv_cdf((1 + level) / 2), transforms.is_logged(self)
        )

    def predict_gradient(self, X: Any, *, crs: Any = None) -> Any:
        """The slopes at each row of ``X``, along the grid's axes: the shape of `predict`, then (d,)."""
        X = self._check_points(X, finite=False, crs=crs)
        if vars(self)["gradients_"] is None:
            raise ValueError("this model holds no gradients: fit it with degree=1 and gradients=True")
        return lookups.values_at(self, "gradients_", X, self.outside)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R², averaged over the targets. Blank predictions are left out, and one warning counts them.

        It logs, at level INFO, if the rows are those that the model was fitted to.
        """
        found = super().score(X, y, sample_weight)
        if _log.isEnabledFor(logging.INFO):
            points, values = (
                on_host("X", self._check_points(X)),
                on_host("y", self._plain("target_units_", "y", y, False)),
            )
            if share := training_share(self.marks_, self.n_samples_, points, np.asarray(values, np.float64)):
                _log.info("about %.0f%% of the rows scored are training rows, so R² flatters", 100 * share)
        return found

    def node_weights(self, x: Any) -> np.ndarray:
        """The kernel between the one point ``x``, in the grid's CRS, and every node, shaped like the grid."""
        check_is_fitted(self)
        return nodes.weights_from(self, x)

    def provenance(self) -> dict[str, str]:
        """How the map was made, and how wrong it is, as ``gpukern info`` and a raster's tags say it."""
        check_is_fitted(self)
        return provenance_of(self)

    def export(self, path: FilePath, **options: Any) -> None:
        """Write the map for other programs, as ``gpukern export`` does. Each keyword is one of its flags."""
        from gpukern.io.write.rasters import write_model

        check_is_fitted(self)
        write_model(path, self, **options)

    def to_xarray(self, north_up: bool = False) -> xarray.Dataset:
        """The table as a dataset, with a dimension for each input, and a variable for each target and std.

        ``north_up`` puts y and then x last, so that xarray's own plots are maps.
        """
        from gpukern.io.write.rasters import model_to_xarray

        check_is_fitted(self)
        return model_to_xarray(self, north_up)

    def __gpukern_state__(self) -> dict[str, Any]:
        return state.to_store(self, super().__gpukern_state__())

    def __getstate__(self) -> dict[str, Any]:
        """A connection cannot be pickled."""
        return super().__getstate__() | {"client": None}

    def __sklearn_clone__(self) -> Self:
        """A clone shares the client, which cannot be copied."""
        twin = Smoother.__sklearn_clone__(copy.copy(self))  # a copy goes by way of __getstate__
        twin.client = self.client
        return twin

    def _check_state(self) -> None:
        state.check_loaded(self)
