"""A grid model's parameters: which go together, and what they come to as plain numbers."""

from __future__ import annotations

import copy
import inspect
from typing import Any

import numpy as np

from gpukern.geometry.coordinates import plain_bounds
from gpukern.geometry.grid import check_registration
from gpukern.geometry.spaces import check_geometry, measured_in
from gpukern.kernels.base import finite_number, require_kernel, restated
from gpukern.kernels.units import amount_of, has_amounts, in_units
from gpukern.messages import warn
from gpukern.models.base import length_units_of, settings_of
from gpukern.models.maps.choices import APPLIES_TO, INTERPOLATORS, MISSING, TRANSFORMS
from gpukern.operations.arguments import positive_number, whole_number
from gpukern.operations.estimates import require_unsigned
from gpukern.operations.lookup import check_lookup
from gpukern.operations.overrides import changed, warn_overridden
from gpukern.operations.smooths import require_flat_for
from gpukern.validation.bandwidth.selection import check_cv, check_degree, check_scheme, of_any_width
from gpukern.validation.spacing import RULES

#: The parameters that leave a table's values as they are, within ``tol``.
INCIDENTAL = ("backend", "memory", "threads", "progress", "client", "lookup", "outside")
#: Below the first, a sample cannot outweigh all the others at its own place; above the second, the weights of
#: near and far samples are too far apart.
_LEAST_POWER, _MOST_POWER = 0.1, 20


class UnsetIfNone:
    """A parameter that is no attribute while it is None. Scikit-learn takes whatever has an attribute
    ``transform`` for a transformer."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, model: Any, owner: type | None = None) -> Any:
        if model is None or vars(model).get(self.name) is None:
            raise AttributeError(f"{self.name} is None: read it with get_params()")
        return vars(model)[self.name]

    def __set__(self, model: Any, value: Any) -> None:
        vars(model)[self.name] = value


def chooses_kernel(model: Any) -> bool:
    return (model.kernel is None or bool(model.tune)) and model.interpolator != "idw"


def searches(model: Any) -> bool:
    """Whether its bandwidths are chosen by `select_bandwidth`."""
    return chooses_kernel(model) and model.interpolator != "kriging"


def needs_all_samples(model: Any) -> str | None:
    """What cannot be summed a batch at a time, if anything."""
    if model.interpolator in ("kriging", "barnes"):
        return model.interpolator
    return next((f"{name}=True" for name in ("std", "robust") if getattr(model, name)), None)


def scheme_of(model: Any, groups: Any) -> str:
    return "groups" if groups is not None and model.cv == "loo" else model.cv


def check_choices(model: Any, groups: Any) -> None:
    """All that can be refused before the samples are read."""
    name, defaults = model.interpolator, inspect.signature(type(model)).parameters
    _one_of("interpolator", name, INTERPOLATORS)
    for parameter, served in APPLIES_TO.items():
        if name not in served and not np.array_equal(getattr(model, parameter), defaults[parameter].default):
            raise ValueError(f"{parameter} applies to the interpolator {' or '.join(served)}, not to {name}")
    for flag in (
        "normalize",
        "gradients",
        "effective_size",
        "std",
        "robust",
        "tune",
        "per_axis",
        "assess",
        "stationary",
    ):
        value = getattr(model, flag)
        if not isinstance(value, bool | np.bool_) and (flag, value) != ("assess", None):
            raise TypeError(f"{flag} must be True or False, not {value!r}")
    if not _LEAST_POWER <= finite_number("power", model.power) <= _MOST_POWER:
        raise ValueError(f"power must be from {_LEAST_POWER} to {_MOST_POWER}, not {model.power!r}")
    whole_number("passes", model.passes, 1)
    if positive_number("convergence", model.convergence) > 1:
        raise ValueError(f"convergence must be at most 1, not {model.convergence!r}")
    _one_of("missing", model.missing, MISSING)
    if (transform := getattr(model, "transform", None)) is not None:
        _one_of("transform", transform, TRANSFORMS)
    check_degree(model.degree)
    check_cv(model.cv)
    check_scheme(scheme_of(model, groups), groups, model.block_size)
    check_lookup(model.lookup, model.outside)
    check_registration(model.registration)
    if model.gradients and model.degree != 1:
        raise ValueError(f"gradients are the slopes of local planes, and need degree=1, not {model.degree}")
    require_flat_for(model.degree, check_geometry(model.geometry))
    if model.normalize and model.geometry is not None:
        raise ValueError(
            f"normalize scales each axis by itself, which {model.geometry!r} does not allow: "
            "give a bandwidth for each axis instead"
        )


def _one_of(name: str, value: Any, allowed: tuple[str, ...]) -> None:
    if not isinstance(value, str) or value not in allowed:
        raise ValueError(f"{name} must be one of {', '.join(allowed)}, not {value!r}")


def _warn_of_idle(model: Any, groups: Any) -> None:
    if not searches(model):
        given = (
            f"kernel={model.kernel!r}" if model.interpolator in APPLIES_TO["limits"] else model.interpolator
        )
        idle = changed(model, "limits", "per_axis", *["cv"] * (model.cv in RULES))
        warn_overridden(f"{given}, which leaves no bandwidth to choose", **idle)
        if model.assess is not None and not model.assess and model.cv not in RULES:
            warn_overridden("assess=False", **changed(model, "cv", "block_size"), groups=groups)
    if model.passes == 1:
        warn_overridden("passes=1, which makes no correction", **changed(model, "convergence"))
    lengths = (model.kernel, model.resolution, model.max_distance)
    if model.interpolator != "idw" and all(length is None for length in lengths):
        warn_overridden("no kernel, resolution or max_distance to scale", **changed(model, "normalize"))


def in_numbers(model: Any, dim: int, groups: Any) -> Any:
    """A checked copy of the model, whose dates, durations and quantities are in the samples' units."""
    check_choices(model, groups)
    _warn_of_idle(model, groups)
    own, units, lengths = copy.copy(model), getattr(model, "units_", ()), length_units_of(model, dim)
    own.geometry = settings_of(model)["geometry"]
    given = of_any_width(model.kernel, dim) if searches(model) and model.kernel is not None else model.kernel
    own.kernel = restated(given, lengths)
    own.bounds = plain_bounds(model.bounds, units)[0]
    own.resolution = in_units("resolution", model.resolution, units)
    own.max_distance = in_units("max_distance", model.max_distance, lengths)
    own.block_size = in_units("block_size", model.block_size, lengths)
    if isinstance(model.limits, list | tuple):
        own.limits = tuple(in_units("limits", end, lengths) for end in model.limits)
    if model.normalize and (
        has_amounts((amount_of(model.resolution), amount_of(model.max_distance)))
        or own.kernel != (tuple(given) if isinstance(given, list) else given)
    ):
        raise ValueError("under normalize, lengths are shares of the bounds, and so have no unit")
    if model.interpolator == "idw" and not model.normalize and len(set(lengths)) > 1:
        warn(
            "inverse distances add up axes of different units, such as metres and seconds: give "
            "normalize=True, or use an interpolator that has a bandwidth for each axis"
        )
    if model.kernel is not None and model.interpolator != "kriging":  # which checks its own kernels
        measured_in(own.geometry, require_kernel("kernel", own.kernel), dim).bandwidths(dim)
        if model.effective_size:
            require_unsigned(own.kernel, dim)
    return own
