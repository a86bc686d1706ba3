"""Models to plain data and back. A file can name only the classes listed here."""

from __future__ import annotations

import datetime
import importlib
import inspect
import math
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from gpukern.geometry.grid import Grid, rebuilt_grid
from gpukern.io.archive import FilePath, damaged, read_archive, write_archive
from gpukern.io.planes import plane_keys
from gpukern.io.store import open_store
from gpukern.kernels.base import Kernel
from gpukern.kernels.catalogue import STORED
from gpukern.kernels.units import Amount, amount_of, quantity_of
from gpukern.scale.stored_table import StoredTable

#: These describe a machine, so a file leaves them out: a model fitted on a GPU loads on a laptop.
OF_THE_MACHINE = ("backend", "memory", "threads", "progress")

#: Each stored class and its module. The names are part of the file format. An object's state is its
#: constructor's arguments, unless it has ``__gpukern_state__()`` and ``__gpukern_from_state__(state)``.
_CLASSES = {
    "GridRegressor": "models.grids.regressor",
    "Kriging": "models.kriging",
    "CovariateCoding": "kriging.covariates",
    "KernelRegressor": "models.smoothing.regressor",
    "KernelDensity": "models.smoothing.density",
    "BayesianLinearRegression": "models.linear.bayesian",
    "KernelExpansion": "models.machines.expansion",
    "SVC": "models.machines.svc",
    "KernelPerceptron": "models.machines.perceptron",
    "KernelRidge": "models.machines.ridge",
    "Bias": "models.machines.features",
    "Squares": "models.machines.features",
    "Interactions": "models.machines.features",
    "PolynomialMap": "models.machines.features",
    "Sphere": "geometry.spaces",
    "Periodic": "geometry.spaces",
    "Region": "io.read.vectors",
    "Unit": "kernels.units",
    "Amount": "kernels.units",
    "Selection": "validation.bandwidth.selection",
    "PosteriorFeatures": "models.linear.bayesian",
    "bases.Gaussian": "models.linear.bases",
    "bases.Polynomial": "models.linear.bases",
    "bases.Sigmoidal": "models.linear.bases",
}


class HoldsCode(TypeError):
    """A value is Python code, or a foreign object, which a file without pickle cannot store."""


def _class_named(name: str) -> Any:
    if name not in _CLASSES:
        raise ValueError(f"unknown class {name!r}")
    return getattr(importlib.import_module(f"gpukern.{_CLASSES[name]}"), name.rpartition(".")[2])


def _name_of(kind: type) -> str | None:
    twins = (name for name in _CLASSES if kind.__module__ == f"gpukern.{_CLASSES[name]}")
    return next((name for name in twins if _class_named(name) is kind), None)


def encode(value: Any, arrays: dict[str, np.ndarray], name: str = "") -> Any:
    """``value`` as JSON data. Its arrays go into ``arrays`` uncopied, each named by its path from the top."""

    def each(items: Mapping[Any, Any]) -> dict[str, Any]:
        return {str(key): encode(item, arrays, f"{name}.{key}".lstrip(".")) for key, item in items.items()}

    if isinstance(value, np.ndarray) and value.dtype.kind in "mM":
        value = list(value)
    if isinstance(value, datetime.date | np.datetime64):
        return value.isoformat() if isinstance(value, datetime.date) else str(value)
    if isinstance(value, datetime.timedelta | np.timedelta64) or (
        quantity_of(value) and not isinstance(value, Amount)
    ):
        given: Any = value
        value = [amount_of(row) for row in given] if np.ndim(given) == 2 else amount_of(given)
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list | tuple | range):
        return list(each(dict(enumerate(value))).values())
    if isinstance(value, dict):
        return {"dict": each(value)}
    if isinstance(value, np.ndarray):
        if value.dtype.hasobject:
            return {"objects": encode(value.tolist(), arrays, name)}
        name = next((known for known, array in arrays.items() if array is value), name)
        arrays[name] = value
        return {"array": name}
    if isinstance(value, Grid):
        more: dict[str, Any] = {
            "edges": value.extent if value.registration == "pixel" else None,
            "crs": value.crs,
        }
        more["units"] = value.units or None
        axes = [list(axis[:4]) for axis in value.definition]
        return {"grid": axes} | each({key: item for key, item in more.items() if item is not None})
    if isinstance(value, Kernel):
        if STORED.get(type(value).__name__) is not type(value):
            why = f"{value!r} holds Python code, which a file without pickle cannot store"
            raise HoldsCode(f"cannot save {name}: {why}; use pickle")
        arguments = {key: item for key, item in value.get_params(deep=False).items() if item is not None}
        return {"kernel": {"type": type(value).__name__} | each(arguments)}
    if kind := _name_of(type(value)):
        return {"class": kind, "state": each(_state_of(value))}
    raise HoldsCode(f"cannot save {name or 'the model'}: a file without pickle cannot store {value!r}")


def _state_of(value: Any) -> dict[str, Any]:
    if hasattr(value, "__gpukern_state__"):
        return value.__gpukern_state__()
    return {name: getattr(value, name) for name in inspect.signature(type(value)).parameters}


def decode(data: Any, arrays: Mapping[str, Any]) -> Any:
    """What `encode` encoded. Every sequence comes back as a tuple."""

    def each(items: Mapping[str, Any]) -> dict[str, Any]:
        return {key: decode(item, arrays) for key, item in items.items()}

    match data:
        case list():
            return tuple(decode(item, arrays) for item in data)
        case {"float": text}:
            return float(text)
        case {"dict": items}:
            return each(items)
        case {"objects": items}:
            return np.array(decode(items, arrays), dtype=object)
        case {"array": name}:
            return arrays[name]
        case {"grid": axes}:
            return rebuilt_grid(
                axes, data.get("edges"), data.get("crs"), decode(data.get("units", []), arrays)
            )
        case {"kernel": described}:
            arguments = dict(described)
            name = arguments.pop("type", None)
            if name not in STORED:
                raise ValueError(f"unknown kernel type {name!r}")
            return STORED[name](**each(arguments))
        case {"class": name, "state": state}:
            kind = _class_named(name)
            return (
                kind.__gpukern_from_state__(each(state))
                if hasattr(kind, "__gpukern_from_state__")
                else kind(**each(state))
            )
        case dict():
            raise ValueError(f"unknown entry {list(data)}")
    return data


def can_store(value: Any) -> bool:
    try:
        encode(value, {})
    except HoldsCode:
        return False
    return True


def save(model: Any, path: FilePath) -> None:
    arrays: dict[str, np.ndarray] = {}
    write_archive(path, {"model": encode(model, arrays)}, arrays)


def _tables(path: FilePath, header: Mapping[str, Any], planes: Mapping[str, Any]) -> dict[str, Any]:
    """The arrays that a store's model names."""
    return {"scale": np.array(header["scale"], np.float64)} | {
        name: StoredTable(os.path.abspath(path), [planes[n] for n in plane_keys(table)], table["trailing"])
        for name, table in header["tables"].items()
    }


def load(path: FilePath) -> Any:
    """The model that ``model.save(path)`` wrote, or a grid in a Zarr store, whose tables stay on disk.

    Loading runs no code from the file.
    """
    stored = os.path.isdir(path)
    header, arrays = open_store(path) if stored else read_archive(path)
    try:
        model = decode(header["model"], _tables(path, header, arrays) if stored else arrays)
    except KeyError as error:
        raise damaged(path, f"{error} is missing") from error
    except (AttributeError, IndexError, TypeError, ValueError) as error:
        raise damaged(path, error) from error
    if not hasattr(model, "save"):
        raise damaged(path, f"it holds a {type(model).__name__}")
    return model
