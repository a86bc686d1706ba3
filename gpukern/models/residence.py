"""Models that are fitted to arrays on a GPU, or predict at them, and keep their own arrays there."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.utils.validation import validate_data

from gpukern import backends
from gpukern.backends.protocol import Array
from gpukern.models.base import settings_of, take_names
from gpukern.operations.arguments import Call, as_floats, on_host


class DeviceTable:
    """A table on a GPU. It is pickled and copied as a NumPy array."""

    def __init__(self, array: Array) -> None:
        self.array = array

    @functools.cached_property
    def on_host(self) -> np.ndarray:
        return on_host("the table", self.array)

    def __reduce__(self) -> tuple[Any, ...]:
        return np.array, (self.on_host,)


class TableAttribute:
    """A model's attribute that may be set to an array on a GPU, and then reads as a NumPy array.

    The reader may change that array, so from then on it is the model's only table.
    """

    def __init__(self, name: str = "") -> None:
        self.name = name

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, model: Any, owner: type | None = None) -> Any:
        if model is None:
            return self
        if self.name not in vars(model):
            raise AttributeError(f"{self.name} is set by fit")
        if isinstance(table := vars(model)[self.name], DeviceTable):
            table = vars(model)[self.name] = table.on_host
        return table

    def __set__(self, model: Any, table: Any) -> None:
        vars(model)[self.name] = DeviceTable(table) if backends.is_device_array(table) else table

    def __delete__(self, model: Any) -> None:
        del vars(model)[self.name]


def stored(model: Any, name: str) -> Any:
    """The model's array ``name``, on whichever side of the bus it is."""
    return table.array if isinstance(table := vars(model)[name], DeviceTable) else table


def table_beside(model: Any, name: str, points: Any) -> Any:
    """The model's table ``name``: the one on the GPU that holds ``points``, if there is one."""
    device = points.__dlpack_device__()[1] if backends.is_device_array(points) else None
    if device is not None and type(vars(model)[name]) is np.ndarray:
        return _moved(model, name, points)
    if not isinstance(table := vars(model)[name], DeviceTable):
        return table
    return table.array if device == table.array.__dlpack_device__()[1] else table.on_host


def _moved(model: Any, name: str, points: Any) -> Array:
    """A host table, uploaded. It stays on the card, unless someone else holds its memory and may change it.

    The model lets go of it to find that out: memory that is still there has another holder.
    """
    table = vars(model)[name]
    with Call((points,), backend=model.backend) as call:
        array = call.open_backend().upload(table)
    owner = table if table.base is None or isinstance(table.base, bytes) else table.base
    own = isinstance(owner, np.ndarray) and (owner.base is None or isinstance(owner.base, bytes))
    if (
        own
        and (owner.size, owner.dtype) == (table.size, table.dtype)
        and table.flags.c_contiguous
        and owner.flags.c_contiguous
    ):
        weak_table, weak_owner = weakref.ref(table), weakref.ref(owner)
        vars(model)[name] = DeviceTable(array)
        del table, owner
        if (owner := weak_owner()) is not None:
            vars(model)[name] = owner.reshape(array.shape) if (table := weak_table()) is None else table
    return array


def wants_device(model: Any) -> bool:
    return backends.requested(model.backend) in ("auto", "cuda")


def fitted_in_place(
    model: Any, X: Any, y: Any, weights: Any, fit: Callable[[Array, Array, Array], None]
) -> bool:
    """Check the arrays where they are, and call ``fit(X, y, weights)`` with the backend's own.

    It returns False if the fit is for the host instead, as when the card has no room for its table or
    cannot run its kernel. Wrong shapes go there too, to be refused in scikit-learn's words.
    """
    if not all(backends.is_device_array(array) for array in (X, y, X if weights is None else weights)):
        return False
    if not wants_device(model) or X.ndim != 2 or (weights is not None and weights.ndim != 1):
        return False
    with Call((X, y, weights), **settings_of(model, progress=False)) as call:
        X = as_floats(call.samples(X, "X"))
        y = as_floats(call.per_sample("y", y, len(X)).array)
        if weights is not None:
            checked = call.per_sample("sample_weight", weights, len(X))
            if checked.low < 0 or checked.high == 0:  # the host's check says what is wrong
                return False
            weights = as_floats(checked.array)
        validate_data(model, X, skip_check_array=True)
        take_names(model, "target_names_", ())
        try:
            fit(X, y, weights)
        except (MemoryError, backends.BackendUnavailable):
            return False
    return True
