"""What a file keeps of a grid model, and the checks on what comes back."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from gpukern.io.fields import Fields
from gpukern.messages import warn
from gpukern.models import storage
from gpukern.models.maps.assessment import HeldOutError
from gpukern.models.maps.placement import as_stored
from gpukern.scale.stored_table import StoredTable

#: These attributes are None where they do not apply, and older files lack them.
LATER = (
    *("std_", "noise_", "trend_", "crs_", "axis_names_", "counts_", "rim_"),
    *("n_samples_", "marks_", "held_out_", "fields_", "version_", "suspects_"),
)


def to_store(model: Any, state: dict[str, Any]) -> dict[str, Any]:
    """From the parameters and attributes that any estimator stores."""
    state = {k: np.asarray(v) if isinstance(v, StoredTable) else v for k, v in state.items() if k != "client"}
    state |= as_stored(model)
    state["held_out_"] = model.held_out_ and dataclasses.asdict(model.held_out_)
    state["fields_"] = model.fields_ and model.fields_.as_stored()
    if not storage.can_store((model.kernel, model.kernel_)):
        warn(
            f"{model.kernel_!r} holds Python code, so the model is saved without it: "
            "it will predict, but have no node_weights",
        )
        state["kernel"] = state["kernel_"] = None
    return state


def check_loaded(model: Any) -> None:
    """Rebuild what was stored as plain data. Raise ValueError if the attributes do not fit together."""
    model.plan_ = None  # it described the machine that fitted
    for name in LATER:
        vars(model).setdefault(name, None)
    grid, shape = model.grid_, model.values_.shape
    dim = grid.ndim
    if model.rim_ is not None:  # a store's header holds lists
        model.rim_ = tuple(np.reshape(np.asarray(rim, np.float64), (-1, dim)) for rim in model.rim_)
    for name in ("counts_", "marks_", "suspects_"):
        vars(model)[name] = None if vars(model)[name] is None else np.array(vars(model)[name])
    model.held_out_ = model.held_out_ and HeldOutError(**model.held_out_)
    model.fields_ = model.fields_ and Fields.from_stored(model.fields_)
    if shape[:dim] != grid.shape or len(shape) > dim + 1 or dim != model.n_features_in_:
        raise ValueError(f"a table of shape {shape} does not fit {grid!r}")
    if model.fields_ is not None and shape[dim:] != (len(model.fields_.column_names()),):
        raise ValueError(f"a table of shape {shape} does not fit {len(model.fields_.labels)} fields")
    for table, expected in (
        (model.values_, shape),
        (model.std_, shape),
        (model.gradients_, (*shape, dim)),
        (model.effective_size_, shape[:dim]),
    ):
        if table is not None and (table.shape != expected or table.dtype not in (np.float32, np.float64)):
            raise ValueError(f"a {table.dtype} table of shape {table.shape} does not fit {grid!r}")
