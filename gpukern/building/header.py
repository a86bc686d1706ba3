"""The header of a grid model's Zarr store, and whether a build may go on with a store that is begun."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from gpukern.geometry.spaces import PLANE
from gpukern.io.samples import Legend
from gpukern.io.store import Header, StoreBuild, array_names
from gpukern.maps.chain import Draft
from gpukern.maps.parts import Arguments
from gpukern.maps.specification import Specification
from gpukern.maps.steps.clip import Clip
from gpukern.maps.steps.covariates import AttachCovariates
from gpukern.models import storage
from gpukern.models.grids import state


def _listed(value: Any) -> Any:
    """A header holds no arrays."""
    if isinstance(value, tuple):
        return tuple(map(_listed, value))
    return value.tolist() if isinstance(value, np.ndarray) and not value.dtype.hasobject else value


def _plain(arguments: Arguments) -> dict[str, Any]:
    """Those that describe a map and not a machine, without arrays."""
    own = state.lasting_parameters(arguments) | {name: arguments[name] for name in ("lookup", "outside")}
    return {name: _listed(value) for name, value in own.items()} | {
        "dtype": own["dtype"] and np.dtype(own["dtype"]).name
    }


def _parameters(arguments: Arguments) -> dict[str, Any]:
    """As they come back from a header."""
    own = {
        name: value if storage.can_store(value) else repr(value) for name, value in _plain(arguments).items()
    }
    return json.loads(json.dumps(storage.encode(own, {})))["dict"]


def stated_sides(sides: Any, shape: tuple[int, ...]) -> tuple[int, ...]:
    if np.size(sides) not in (1, len(shape)) or np.min(sides) < 1:
        raise ValueError(
            f"`chunks` must be one positive number, or one for each of {len(shape)} axes, not {sides}"
        )
    return tuple(np.minimum(sides, shape).tolist())


def resumed(store: StoreBuild, spec: Specification, arguments: Arguments, sides: Any) -> Specification:
    """With all that was chosen for a store that is begun: a search need not end the same way again."""
    from gpukern.models.grids.regressor import GridRegressor

    header = store.header
    assert header is not None
    # A parameter that the store's version lacked was not applied.
    before = (
        _parameters(GridRegressor(interpolator="smooth", value_range=None).get_params(deep=False))
        | header["parameters"]
    )
    is_open = before["interpolator"] == "kriging" and (before["kernel"] is None or before["noise"] is None)
    if (before["std"] or is_open) and "stationary" not in header["parameters"]:
        raise ValueError(
            f"{store.label} was begun by a release whose standard errors differ, so its chunks would not "
            "join these: finish it with that release, or build it again"
        )
    now = _parameters(arguments)
    # What is left open takes the store's value, which may have been an earlier release's default.
    open_ones = [name for name, value in now.items() if value == "auto" or (name, value) == ("dtype", None)]
    if sides is not None:
        before["chunks"], now["chunks"] = header["chunks"], list(stated_sides(sides, header["shape"]))
    for name, value in now.items():
        if before.get(name) != value and not (name in open_ones and header["version"] < 3):
            was, given = (storage.decode(data, {}) for data in (before.get(name), value))
            raise ValueError(
                f"{store.label} is a build with other parameters: {name} was {was!r}, and is now {given!r}"
            )
    names = "kernel_", "noise_", "grid_", "interpolator_", "not_kriged_", "geometry_"
    earlier = {name: storage.decode(header["model"]["state"].get(name), {}) for name in names}
    earlier |= {name: storage.decode(before[name], {}) for name in open_ones} | {"dtype": header["dtype"]}
    return Specification.of({**spec.arguments, **earlier, "geometry": spec.arguments["geometry"] or PLANE})


def require_same_samples(store: StoreBuild, legend: Legend, digest: str) -> None:
    header = store.header
    if header is not None and (header["samples"], header["digest"]) != (
        [legend.inputs, legend.targets],
        digest,
    ):
        raise ValueError(f"{store.label} is a build from other samples than these")


def _place(draft: Draft) -> str:
    """A digest of what the files that ``like``, ``clip`` and ``covariates`` name came to."""
    region = next((step.clip for step in draft.spec.steps if isinstance(step, Clip)), None)
    covariates = [step.digest for step in draft.spec.steps if isinstance(step, AttachCovariates)]
    return hashlib.sha256(
        json.dumps(storage.encode([draft.grid, region, *covariates], {})).encode()
    ).hexdigest()


def require_same_place(store: StoreBuild, draft: Draft) -> None:
    if store.header is not None and store.header.get("place", place := _place(draft)) != place:
        raise ValueError(
            f"{store.label} is a build on another grid, or within other polygons, than these, or with other "
            "covariates"
        )


def header_for(draft: Draft, arguments: Arguments, digest: str, sides: tuple[int, ...]) -> Header:
    mapped, layers = draft.map({}), draft.spec.layers
    legend = mapped.legend
    inputs = legend.axes or legend.inputs or ()
    planes = {layer: layer.names(legend.targets or (), inputs) for layer in layers}
    variables = [name for names in planes.values() for name in names]
    dimensions = list(dict.fromkeys(layer.dimension for layer in layers if layer.dimension))
    every = array_names([*inputs, *variables, *dimensions])
    legal, spelled = iter(every), dict(zip(dimensions, every[len(inputs) + len(variables) :], strict=True))
    # The model is encoded with a token for each array, under the name by which loading will find it.
    tokens = {name: np.empty(0) for name in ("scale", *(layer.name for layer in layers))}
    attributes: Mapping[str, Any] = {
        name: _listed(value) for name, value in state.attributes_of(mapped).items()
    }
    model = state.as_stored(
        {**_plain(arguments), **attributes, "scale_": tokens["scale"], "selection_": None}
    )
    model |= {layer.attribute: tokens[layer.name] for layer in layers}
    return {
        "axes": [next(legal) for _ in inputs],
        "shape": draft.grid.shape,
        "chunks": sides,
        "dtype": draft.survey.settings["dtype"].name,
        "tables": {
            layer.name: {
                "arrays": [next(legal) for _ in names],
                "trailing": layer.trailing(legend.trailing, legend.dim),
            }
            | ({"dimension": spelled[layer.dimension]} if layer.dimension else {})
            for layer, names in planes.items()
        },
        "scale": attributes["scale_"],
        "model": {"class": "GridRegressor", "state": storage.encode(model, tokens)["dict"]},
        "parameters": _parameters(arguments),
        "place": _place(draft),
        "samples": [legend.inputs, legend.targets],
        "digest": digest,
        "tags": dict(mapped.tags),
    }
