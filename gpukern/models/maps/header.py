"""The header of a grid model's Zarr store, and whether a build may go on with a store that is begun."""

from __future__ import annotations

import copy
import hashlib
import json
from typing import Any

import numpy as np

from gpukern.io.store import Header, StoreBuild, array_names
from gpukern.models import storage
from gpukern.models.maps.parameters import INCIDENTAL
from gpukern.models.maps.placement import as_stored
from gpukern.models.maps.setup import ATTRIBUTES, Setup
from gpukern.scale.spill import Spill


def _listed(value: Any) -> Any:
    """A header holds no arrays."""
    if isinstance(value, tuple):
        return tuple(map(_listed, value))
    return value.tolist() if isinstance(value, np.ndarray) else value


def _parameters(model: Any) -> dict[str, Any]:
    """Those that a store depends on, as they come back from its header."""
    own = {k: _listed(v) for k, v in model.get_params(deep=False).items() if k not in INCIDENTAL}
    own |= as_stored(model) | {
        "lookup": model.lookup,
        "outside": model.outside,
        "dtype": model.dtype and np.dtype(model.dtype).name,
    }
    own["kernel"] = own["kernel"] if storage.can_store(own["kernel"]) else repr(own["kernel"])
    return json.loads(json.dumps(storage.encode(own, {})))["dict"]


def require_same_parameters(store: StoreBuild, model: Any, sides: Any) -> None:
    if store.header is None:
        return
    fitted = model.std or (model.interpolator == "kriging" and (model.kernel is None or model.noise is None))
    if fitted and "stationary" not in store.header["parameters"]:
        raise ValueError(
            f"{store.label} was begun by a release whose standard errors differ, so its chunks would not "
            "join these: finish it with that release, or build it again"
        )
    # A parameter that the store's version lacked had its default.
    before, now = _parameters(type(model)()) | store.header["parameters"], _parameters(model)
    if sides is not None:
        chunks, shape = store.header["chunks"], store.header["shape"]
        before, now = before | {"chunks": chunks}, now | {"chunks": list(stated_sides(sides, shape))}
    for name, value in now.items():
        if before.get(name) != value:
            was, given = (storage.decode(data, {}) for data in (before.get(name), value))
            raise ValueError(
                f"{store.label} is a build with other parameters: {name} was {was!r}, and is now {given!r}"
            )


def stated_sides(sides: Any, shape: Any) -> tuple[int, ...]:
    if np.size(sides) not in (1, len(shape)) or np.min(sides) < 1:
        raise ValueError(
            f"--chunks must be one positive number, or one for each of {len(shape)} axes, not {sides}"
        )
    return tuple(np.minimum(sides, shape).tolist())


def earlier_choice(header: Header) -> tuple[Any, Any] | None:
    """The kernel and the noise that a store was begun with: a search need not end the same way again."""
    kernel, noise = (storage.decode(header["model"]["state"].get(name), {}) for name in ("kernel_", "noise_"))
    return None if kernel is None else (kernel, noise)


def require_same_samples(store: StoreBuild, spill: Spill) -> None:
    header, names = store.header, [spill.input_names, spill.target_names]
    if header is not None and (header["samples"], header["digest"]) != (names, spill.digest):
        raise ValueError(f"{store.label} is a build from other samples than these")


def _place(setup: Setup) -> str:
    """A digest of what the files that ``like`` and ``clip`` name came to."""
    return hashlib.sha256(
        json.dumps(storage.encode([setup.grid, setup.placement.region], {})).encode()
    ).hexdigest()


def require_same_place(store: StoreBuild, setup: Setup) -> None:
    if store.header is not None and store.header.get("place", place := _place(setup)) != place:
        raise ValueError(f"{store.label} is a build on another grid, or within other polygons, than these")


def header_for(model: Any, setup: Setup, spill: Spill, sides: tuple[int, ...]) -> Header:
    inputs, targets = (
        list(spill.input_names if setup.axis_names is None else setup.axis_names),
        spill.target_names,
    )
    planes = {
        "values": (targets, setup.trailing),
        "gradients": ([f"d{t}_d{x}" for t in targets for x in inputs], (*setup.trailing, len(inputs))),
        "sizes": (["effective_size"], ()),
        "std": ([f"{target}_std" for target in targets], setup.trailing),
    }
    planes = {name: planes[name] for name in setup.tables}
    legal = iter(array_names([*inputs, *(name for names, _ in planes.values() for name in names)]))
    # The model is encoded with a token for each array, under the name by which loading will find it.
    arrays, stored = {name: np.empty(0) for name in ("scale", *planes)}, copy.copy(model)
    setup.install(stored, {})
    stored.values_ = np.broadcast_to(np.nan, (*setup.grid.shape, *setup.trailing))
    tags, stored.values_ = stored.provenance(), None
    vars(stored).update({name: _listed(value) for name, value in vars(stored).items() if "names" not in name})
    stored.scale_, stored.selection_ = arrays["scale"], None
    for name in planes:
        setattr(stored, ATTRIBUTES[name], arrays[name])
    return {
        "axes": [next(legal) for _ in inputs],
        "shape": setup.grid.shape,
        "chunks": sides,
        "dtype": setup.recipe.dtype.name,
        "tables": {
            name: {"arrays": [next(legal) for _ in names], "trailing": trailing}
            for name, (names, trailing) in planes.items()
        },
        "scale": setup.scale.tolist(),
        "model": storage.encode(stored, arrays),
        "parameters": _parameters(model),
        "place": _place(setup),
        "samples": [spill.input_names, targets],
        "digest": spill.digest,
        "tags": tags,
    }
