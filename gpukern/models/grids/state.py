"""A grid model's attributes: from a map, in a file, and back from one."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from gpukern.geometry.crs import parse_crs
from gpukern.io.fields import Fields
from gpukern.io.layers import LAYERS, VALUES
from gpukern.io.maps import Map
from gpukern.kriging.regression import TrendRegressor
from gpukern.maps.interpolators import INTERPOLATORS, named
from gpukern.maps.steps import STEPS
from gpukern.maps.steps.clip import region_from
from gpukern.messages import warn
from gpukern.models import storage
from gpukern.scale.stored_table import StoredTable
from gpukern.validation.held_out import HeldOutError

_FOUND = [name for part in (*map(named, INTERPOLATORS), *STEPS) for name in part().found]
#: What a fit finds, beside its grid, legend and tables.
FACTS = (
    *dict.fromkeys(_FOUND),
    *("interpolator_", "not_kriged_", "geometry_", "usual_lookup_", "scale_"),
    *("counts_", "held_out_", "lookup_error_", "version_"),
)
#: These attributes are None where they do not apply, or where an older file lacks them.
OPTIONAL = ("crs_", "axis_names_", "fields_", *FACTS, *(layer.attribute for layer in LAYERS))
#: The parameters that leave a table's values as they are, within ``tol``.
_INCIDENTAL = ("backend", "memory", "threads", "progress", "client", "lookup", "outside")


def attributes_of(mapped: Map) -> dict[str, Any]:
    legend = mapped.legend
    names = {"feature_names_in_": legend.inputs, "target_names_": legend.targets, "axis_names_": legend.axes}
    return (
        dict.fromkeys(OPTIONAL)
        | {"n_features_in_": legend.dim, "grid_": mapped.grid, "crs_": legend.crs, "fields_": legend.fields}
        | {attribute: np.array(own, dtype=object) for attribute, own in names.items() if own is not None}
        | ({"units_": legend.units} if legend.units else {})
        | {name: mapped.facts.get(name) for name in FACTS}
        | {layer.attribute: table for layer, table in mapped.tables.items()}
    )


def storable_parameters(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """With paths and CRSs as text, shapes as a `Region`, and only the names of covariates' arrays."""
    own = {
        name: os.fspath(value) if isinstance(value, os.PathLike) else value
        for name, value in parameters.items()
    }
    own |= {name: parse_crs(own[name], f"`{name}`") for name in ("crs", "to_crs") if own[name] is not None}
    if own["covariates"] is not None:
        own["covariates"] = {
            name: os.fspath(given) if isinstance(given, str | os.PathLike) else None
            for name, given in own["covariates"].items()
        }
    return own if isinstance(own["clip"], str | None) else own | {"clip": region_from(own["clip"])}


def lasting_parameters(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Those that a table depends on, which may not change while it is made in several calls."""
    return {name: value for name, value in storable_parameters(parameters).items() if name not in _INCIDENTAL}


def are_same(a: Any, b: Any) -> bool:
    if isinstance(a, list | tuple) and isinstance(b, list | tuple):
        return len(a) == len(b) and all(map(are_same, a, b))
    return bool(np.array_equal(a, b))


def as_stored(state: Mapping[str, Any]) -> dict[str, Any]:
    """From the parameters and attributes that any estimator stores."""
    own = {
        name: np.asarray(v) if isinstance(v, StoredTable) else v
        for name, v in storable_parameters(state).items()
    }
    own.pop("client", None)
    own["held_out_"] = state["held_out_"] and dataclasses.asdict(state["held_out_"])
    own["fields_"] = state["fields_"] and state["fields_"].as_stored()
    if not storage.can_store((state["kernel"], state["kernel_"])):
        warn(
            f"{state['kernel_']!r} holds Python code, so the model is saved without it: "
            "it will predict, but have no node_weights",
        )
        own["kernel"] = own["kernel_"] = None
    if isinstance(state["trend"], TrendRegressor):
        own["trend"] = " ".join(repr(state["trend"]).split())
        warn(
            f"`trend={own['trend']}` cannot be stored without pickle, so the map is saved with its name "
            "alone: "
            "it predicts as before, but needs the regressor to be fitted again"
        )
    return own


def restored(loaded: Mapping[str, Any]) -> dict[str, Any]:
    """The attributes that were stored as plain data, or not at all. They must fit together."""
    own = {name: loaded.get(name) for name in OPTIONAL} | {
        "plan_": None
    }  # it described the machine that fitted
    grid, shape = loaded["grid_"], loaded[VALUES.attribute].shape
    dim = grid.ndim
    if own["interpolator_"] is None:  # before format version 3, nothing was left to be decided
        given = loaded["interpolator"]
        own |= {"interpolator_": "smooth" if given == "auto" else given, "geometry_": loaded["geometry"]}
        own["usual_lookup_"] = "nearest"
    if own["rim_"] is not None:  # a store's header holds lists
        own["rim_"] = tuple(np.reshape(np.asarray(rim, np.float64), (-1, dim)) for rim in own["rim_"])
    arrays = "counts_", "marks_", "suspects_", "covariate_coef_", "covariate_stderr_"
    own |= {name: np.array(own[name]) for name in arrays if own[name] is not None}
    own["held_out_"] = own["held_out_"] and HeldOutError(**own["held_out_"])
    own["fields_"] = fields = own["fields_"] and Fields.from_stored(own["fields_"])
    if shape[:dim] != grid.shape or len(shape) > dim + 1 or dim != loaded["n_features_in_"]:
        raise ValueError(f"a table of shape {shape} does not fit {grid!r}")
    if fields is not None and shape[dim:] != (len(fields.column_names()),):
        raise ValueError(f"a table of shape {shape} does not fit {len(fields.labels)} fields")
    for layer in LAYERS:
        if (table := own[layer.attribute]) is None:
            continue
        expected = (*grid.shape, *layer.counted_from(table.shape).trailing(shape[dim:], dim))
        if table.shape != expected or table.dtype not in (np.float32, np.float64):
            raise ValueError(f"a {table.dtype} table of shape {table.shape} does not fit {grid!r}")
    return own
