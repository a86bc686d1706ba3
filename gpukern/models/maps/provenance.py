"""How a grid model was made, in words: for reports, and for the tags of its rasters."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from gpukern.geometry.spaces import Sphere
from gpukern.geometry.text import by_name, lengths_text, rounded
from gpukern.geometry.tiles import halved, tiles_of
from gpukern.io.names import model_names, stored_names
from gpukern.kernels.base import upright
from gpukern.kriging.arguments import is_kept
from gpukern.kriging.covariance import split_factor
from gpukern.models.base import length_units_of
from gpukern.models.maps.choices import APPLIES_TO
from gpukern.models.maps.parameters import chooses_kernel
from gpukern.models.maps.setup import distance_of
from gpukern.models.maps.transforms import is_logged
from gpukern.validation.spacing import RULES

#: Of the parameters that only some interpolators have, those that are stated with the interpolator's name.
_OWN = ("power", "passes", "convergence", "trend", "degree")
#: So many values are read at once from a table that may be in a store.
_AT_ONCE = 1 << 23


def own_parameters(model: Any) -> dict[str, Any]:
    return {name: getattr(model, name) for name in _OWN if model.interpolator in APPLIES_TO[name]}


def true_targets(model: Any) -> list[str]:
    """The targets' names. That of many fields counts once."""
    if (fields := getattr(model, "fields_", None)) is not None:
        return list(fields.targets)
    return stored_names(model)[1] or model_names(model)[1]


def value_ranges(model: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each target's least and greatest value on the grid, and its share of blank nodes."""
    table, shape, count = model.values_, model.grid_.shape, len(true_targets(model))
    (low, high), blank = np.full((2, count), np.nan), np.zeros(count)
    most = max(_AT_ONCE // math.prod(table.shape[len(shape) :]), 1)
    for tile in tiles_of(shape, halved(shape, [1.0] * len(shape), lambda sides: math.prod(sides) <= most)):
        part = table[tile]
        for t, own in enumerate(np.split(part.reshape(*part.shape[: len(shape)], -1), count, axis=-1)):
            low[t], high[t] = (
                np.fmin.reduce(own, None, initial=low[t]),
                np.fmax.reduce(own, None, initial=high[t]),
            )
            blank[t] += np.count_nonzero(np.isnan(own))
    return low, high, blank * count / table.size


def _chosen_by(model: Any) -> str:
    if model.interpolator == "kriging":
        kernels = model.kernel if isinstance(model.kernel, list | tuple) else [model.kernel]
        fitted = [] if is_kept(kernels, model.noise, model.tune) else ["variance"]
        fitted = (["kernel"] if chooses_kernel(model) else fitted) + ["noise"] * (model.noise is None)
        return f"maximum likelihood ({' and '.join(fitted)})" if fitted else "the user"
    if not chooses_kernel(model):
        return "the user"
    return f"{model.cv.title()}'s rule" if model.cv in RULES else "the least held-out error"


def method_of(model: Any, kernel: Any) -> dict[str, str]:
    """What a plan knows too, whose ``kernel`` it is."""
    dim, name = model.n_features_in_, model.interpolator
    own = (f"{key} {value}" for key, value in own_parameters(model).items() if (key, value) != ("degree", 0))
    tags = {"interpolator": ", ".join([name, *own])}
    if isinstance(model.geometry, Sphere):
        tags["geometry"] = f"a sphere of radius {model.geometry.radius:.8g}"
    elif model.geometry is not None:
        tags["geometry"] = f"periodic, with the period {model.geometry.period}"
    if kernel is None:
        tags["kernel"] = "Python code, which a model file does not hold"
    elif name == "kriging":
        kernels = kernel if isinstance(kernel, tuple) else [kernel]
        tags["kernel"] = "; ".join(map(rounded, kernels))
        if len(kernels) > len(true_targets(model)):
            shapes = len({split_factor(own)[1] for own in kernels})
            tags["kernel"] = f"{shapes} for {len(kernels)} fields, each of which has its own variance"
    elif name != "idw":
        given, widths = kernel.get_params(deep=False), upright(kernel).bandwidths(dim)
        alone = "bandwidth" in given and "nu" not in given and not given["angle"]
        tags["kernel"] = type(kernel).__name__ if alone else rounded(kernel)
        tags["bandwidth"] = "none" if widths is None else lengths_text(widths, length_units_of(model, dim))
    if (noise := getattr(model, "noise_", None)) is not None:
        few, whose = np.size(noise) <= len(true_targets(model)), "field" if model.noise is None else "sample"
        tags["noise"] = f"{lengths_text(np.ravel(noise), ()) if few else f'one for each {whose}'} (variance)"
    if name != "idw":
        tags["chosen_by"] = _chosen_by(model)
    if is_logged(model):
        tags["transform"] = "log: the values are medians, in the targets' own units"
    return tags


def provenance_of(model: Any) -> dict[str, str]:
    """Whatever does not apply, or an older file does not hold, is left out."""
    tags, units = method_of(model, model.kernel_), length_units_of(model, model.n_features_in_)
    distance = distance_of(model, model.scale_)
    tags["max_distance"] = "none" if distance is None else lengths_text(distance, units)
    if model.std and model.interpolator != "kriging":
        tags["standard_errors"] = "expected under a kriging model of the same samples"
    if model.n_samples_ is not None:
        tags["samples"] = str(model.n_samples_)
    if model.suspects_ is not None:
        tags["suspects_left_out"] = by_name(true_targets(model), model.suspects_, "d")
    if model.held_out_ is not None:
        tags["held_out_rmse"] = by_name(true_targets(model), model.held_out_.rmse)
        tags["held_out_by"] = model.held_out_.how(units)
    if model.version_ is not None:
        tags["gpukern_version"] = model.version_
    return tags
