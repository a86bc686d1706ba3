"""What the estimators share: settings, parameters, input checks and saving."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, Self, TypeVar, cast

import numpy as np
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import (
    check_array,
    check_consistent_length,
    check_is_fitted,
    check_X_y,
    validate_data,
)

from gpukern.backends import is_device_array
from gpukern.engine.rows import column_ranges
from gpukern.geometry.coordinates import names_of, plain_numbers, row_labels, warn_of_row_order
from gpukern.geometry.grid import Grid, as_plain_grid
from gpukern.geometry.spaces import PLANE, Geometry, check_geometry, length_units
from gpukern.io.archive import FilePath
from gpukern.io.frames import coordinates_of, crs_of, in_crs_of
from gpukern.io.samples import Legend
from gpukern.kernels.base import Kernel
from gpukern.kernels.units import Units
from gpukern.models import storage
from gpukern.operations.arguments import Call, Settings, as_floats, on_host, typed_by
from gpukern.operations.overrides import warn_overridden
from gpukern.operations.training import with_gaps

Fit = TypeVar("Fit", bound=Callable[..., Any])


def all_or_nothing(fit: Fit) -> Fit:
    """Make a ``fit`` that fails or is interrupted leave the estimator's attributes as they were."""

    @functools.wraps(fit)
    def guarded(self: Any, *args: Any, **kwargs: Any) -> Any:
        before = dict(vars(self))
        try:
            return fit(self, *args, **kwargs)
        except BaseException:
            self.__dict__ = before
            raise

    return cast(Fit, guarded)


def geometry_of(model: Any) -> Geometry | None:
    """That which its fit has chosen, if it chooses one; or else that which it is given."""
    given = getattr(model, "geometry_", None) or getattr(model, "geometry", None)
    return None if isinstance(given, str) and given == PLANE else check_geometry(given)


def settings_of(model: Any, **changes: Any) -> Any:
    """The keywords that a model passes to every operation."""
    settings = {name: getattr(model, name) for name in Settings.__annotations__ if hasattr(model, name)}
    if "geometry" in settings:
        geometry = geometry_of(model)
        settings["geometry"] = geometry and geometry.restated(getattr(model, "units_", ()))
    return settings | changes


def length_units_of(model: Any, dim: int) -> Units:
    """The units in which a model's kernel, and its other lengths, are numbers."""
    return length_units(geometry_of(model), getattr(model, "units_", ()), dim)


def result_type(model: Any, *arrays: np.ndarray | None) -> np.dtype:
    """The type of a model's result from ``arrays``. This checks its settings, and a smoother's ``tol``."""
    call = typed_by(Call((), **settings_of(model)), *arrays)
    call.tolerance(getattr(model, "tol", None))
    return call.result_type


def take_names(model: Any, attribute: str, names: Iterable[Any]) -> None:
    """Keep the names of a fit's columns, if they are all text."""
    vars(model).pop(attribute, None)
    if (names := list(names)) and all(isinstance(name, str) and name for name in names):
        setattr(model, attribute, np.array(names, dtype=object))


def stored_names(model: Any) -> tuple[list[str] | None, list[str] | None]:
    """The names of a fitted model's inputs and targets, where it has them."""
    inputs, targets = (getattr(model, name, None) for name in ("feature_names_in_", "target_names_"))
    return None if inputs is None else list(inputs), None if targets is None else list(targets)


def legend_of(model: Any, trailing: tuple[int, ...] = ()) -> Legend:
    """What a model has kept of its samples' columns."""
    units, crs = getattr(model, "units_", ()), getattr(model, "crs_", None)
    return Legend(model.n_features_in_, trailing, *stored_names(model), units, crs)


class Estimator(BaseEstimator):
    """A subclass's constructor takes ``backend``, ``memory``, ``dtype``, ``threads`` and ``progress``."""

    #: The attributes that ``fit`` always sets, and that a file stores beside the parameters.
    _fitted: ClassVar[tuple[str, ...]] = ()
    #: Stored attributes that only some fits set.
    _optional: ClassVar[tuple[str, ...]] = (
        "feature_names_in_",
        "target_names_",
        "crs_",
        "units_",
        "target_units_",
    )

    def _settings(self, **changes: Any) -> Settings:
        return settings_of(self, **changes)

    def set_params(self, **params: Any) -> Self:
        """As in scikit-learn. ``kernel__gamma=...`` swaps the kernel for a changed copy."""
        changes: dict[str, dict[str, Any]] = {}
        for key in list(params):
            name, _, rest = key.partition("__")
            current = params.get(name, getattr(self, name, False))
            if rest and current is None:
                raise ValueError(f"cannot set {key} while {name} is None: give the estimator a {name} first")
            if rest and isinstance(current, Kernel):
                changes.setdefault(name, {})[rest] = params.pop(key)
        for name, inner in changes.items():
            kernel = params.get(name, getattr(self, name))
            changed = kernel.replace(**inner)
            params[name] = kernel if changed == kernel else changed
        return super().set_params(**params)

    def __sklearn_is_fitted__(self) -> bool:
        # Reading an attribute may fetch it from a GPU, so that comes second.
        return all(name in vars(self) or hasattr(self, name) for name in ("n_features_in_", *self._fitted))

    def _plain(self, attribute: str, name: str, value: Any, reset: bool) -> Any:
        """``value`` as numbers in the units that ``attribute`` keeps."""
        numbers, units = plain_numbers(name, value, None if reset else getattr(self, attribute, ()))
        if reset:
            self.__dict__.pop(attribute, None)
            self.__dict__.update({attribute: units} if units else {})
        return numbers

    def _validated(self, X: Any, *y: Any, reset: bool, crs: Any = None, **checks: Any) -> Any:
        """`validate_data`, which here also takes times, quantities and a GeoDataFrame of points. A fit keeps
        their units and their CRS, and later points are converted to those."""
        own = crs_of(X)
        X = coordinates_of(X, None if reset else stored_names(self)[0])
        numbers, y = self._plain("units_", "X", X, reset), tuple(on_host("y", v) for v in y)
        if numbers is X:
            found = validate_data(self, on_host("X", X), *y, reset=reset, **checks)
        else:
            found = (check_X_y if y else check_array)(numbers, *y, estimator=self, **checks)
            validate_data(self, X if names_of(X) else numbers, reset=reset, skip_check_array=True)
        X, *rest = found if y else (found,)
        if reset:
            self._check_geometry(X)
            self.__dict__.pop("crs_", None)
            self.__dict__.update({"crs_": own} if own else {})
        else:
            X = self.in_own_crs(X, own or crs)
        return (as_floats(X), *rest) if y else as_floats(X)

    def _check_geometry(self, X: np.ndarray) -> None:
        if geometry := settings_of(self).get("geometry"):
            geometry.check("X", column_ranges(X))

    def in_own_crs(self, points: Any, crs: Any = None) -> Any:
        """Plain points in the fit's CRS, if it has one, from ``crs`` or else from that of its samples."""
        if getattr(self, "crs_", None) is None:
            return points
        return in_crs_of(legend_of(self), points, crs, getattr(self, "crs", None))

    def _check_samples(self, X: Any, *, reset: bool = True) -> np.ndarray:
        """Training inputs as a finite host array of floats. It may be the caller's own array."""
        return self._validated(X, reset=reset)

    def _check_labelled(self, X: Any, y: Any, *, reset: bool = True) -> tuple[np.ndarray, np.ndarray]:
        """A classifier's training inputs, and its labels as a vector."""
        warn_of_row_order(row_labels(X), "y", y)
        return self._validated(X, y, reset=reset)

    def _check_regression(self, X: Any, y: Any, *, reset: bool = True) -> tuple[np.ndarray, np.ndarray]:
        """A regressor's training inputs, and its targets, (N,) or (N, C). A frame's names are kept.

        Under ``missing="skip"`` the targets may hold NaN.
        """
        names = list(y.columns) if hasattr(y, "columns") else [getattr(y, "name", None)]
        warn_of_row_order(row_labels(X), "y", y)
        y = self._plain("target_units_", "y", y, reset)
        if (missing := getattr(self, "missing", None)) == "skip" and y is not None:
            X, y = self._validated(X, reset=reset), with_gaps(y)
            check_consistent_length(X, y)
        else:
            try:
                X, y = self._validated(X, y, reset=reset, multi_output=True, y_numeric=True)
                y = check_array(y, ensure_2d=False, input_name="y")  # refuses sparse targets and text
            except ValueError as error:
                if missing is None or not re.match(r"Input (y )?contains NaN|y has \d+ masked", str(error)):
                    raise
                raise ValueError(
                    f"{str(error).rstrip('.')}; with missing='skip', each target uses its own rows"
                ) from None
        if reset:
            take_names(self, "target_names_", names)
        return X, as_floats(y)

    def _check_points(self, X: Any, *, finite: bool = True, crs: Any = None) -> Any:
        """Points to predict at. Device arrays, and NaN unless ``finite``, are the operation's to check."""
        check_is_fitted(self)
        if isinstance(X, Grid):
            raise TypeError("X must be an array here, not a Grid: pass its points()")
        if crs is not None and (crs_of(X) or getattr(self, "crs_", None) is None):
            warn_overridden("points that name their CRS, or a model that has none", crs=crs)
        if is_device_array(X):
            return self.in_own_crs(validate_data(self, X, reset=False, skip_check_array=True), crs)
        return self._validated(X, reset=False, crs=crs, ensure_min_samples=0, ensure_all_finite=finite)

    def _check_grid(self, grid: Grid) -> Grid:
        """A grid to predict at, as plain numbers in the samples' units."""
        return as_plain_grid(grid, getattr(self, "units_", ()))

    def save(self, path: FilePath) -> None:
        """Write the fitted model to one ``.npz`` file, atomically. `gpukern.load` reads it."""
        check_is_fitted(self)
        storage.save(self, path)

    def __gpukern_state__(self) -> dict[str, Any]:
        state = {k: v for k, v in self.get_params(deep=False).items() if k not in storage.OF_THE_MACHINE}
        if state.get("dtype") is not None:
            state["dtype"] = np.dtype(state["dtype"]).name
        if isinstance(state.get("random_state"), np.random.RandomState | np.random.Generator):
            state["random_state"] = None
        names = ("n_features_in_", *self._fitted, *(n for n in self._optional if hasattr(self, n)))
        return state | {name: getattr(self, name) for name in names}

    @classmethod
    def __gpukern_from_state__(cls, state: dict[str, Any]) -> Self:
        """A parameter that the state lacks takes its default, so older files outlive new parameters."""
        model = cls(**{name: state[name] for name in cls._get_param_names() if name in state})
        for name in ("n_features_in_", *cls._fitted, *(n for n in cls._optional if n in state)):
            setattr(model, name, state[name])
        cls._check_state(model)
        return model

    def _check_state(self) -> None:
        """Raise ValueError if loaded attributes do not fit together."""


class Regressor(MultiOutputMixin, RegressorMixin, Estimator):
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R², averaged over the targets."""
        return super().score(X, self._plain("target_units_", "y", y, False), sample_weight)
