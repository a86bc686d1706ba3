"""A grid model's kernel: as it is given, chosen by a search, or fitted by kriging."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpukern.engine.job import Progress
from gpukern.kernels.base import Kernel, require_kernel, stretched
from gpukern.kernels.stationary import Gaussian
from gpukern.models.base import settings_of
from gpukern.models.kriging.arguments import kernels_for, noise_table
from gpukern.models.kriging.estimator import Kriging
from gpukern.models.smoothing.smoother import select_for
from gpukern.operations.arguments import ShowProgress
from gpukern.scale.batches import Arrays, Targets
from gpukern.sizes import some_rows

_log = logging.getLogger("gpukern")
#: Of targets with gaps, so many have their bandwidths searched for. The mean of more would hardly differ.
_MOST_SEARCHES = 6


def in_data_units(model: Any, kernel: Any, scale: np.ndarray) -> Any:
    """A given kernel, or one for each target, restated where `normalize` asks for that and it can be."""
    if model.interpolator == "kriging" and isinstance(kernel, list | tuple):
        return tuple(in_data_units(model, own, scale) for own in kernel)
    if kernel is None or not (model.normalize or model.interpolator == "barnes"):
        return kernel
    if require_kernel("kernel", kernel).traits(len(scale)).stretches:
        return stretched(kernel, scale) if model.normalize else kernel
    if model.interpolator != "smooth":
        what = "barnes narrows" if model.interpolator == "barnes" else "normalize restates"
        raise ValueError(f"{what} a kernel's bandwidths along the axes, and {kernel!r} has no such")
    return kernel


def chosen_kernel(
    model: Any, samples: Arrays, sets: Sequence[Targets], groups: Any, progress: ShowProgress
) -> tuple[Kernel, Any]:
    """The kernel, and its search. Targets with gaps have a search each, and share the geometric mean."""
    searches, some = [], [sets[i] for i in some_rows(len(sets), _MOST_SEARCHES)]
    with Progress(progress) as bar:
        for targets in some:
            labels = groups
            if targets is not None and groups is not None and np.shape(groups) == (len(samples.values),):
                labels = np.asarray(groups)[~np.isnan(samples.values[:, targets[0]])]
            found = select_for(model, *samples.of_targets(targets), labels, bar.part(1 / len(some)))
            _log.info(
                "chose %r by %s, with a mean squared error of %.4g", found.kernel, found.cv, found.error
            )
            searches.append(found)
    kernel, selection = searches[0].kernel, searches[0] if len(searches) == 1 else tuple(searches)
    if len(searches) > 1:
        kernel = Gaussian(
            bandwidth=tuple(np.exp(np.log([s.bandwidth for s in searches]).mean(axis=0)).tolist())
        )
    # The corrections, which decide the map's detail, get the bandwidths that were found best.
    wider = model.convergence**-0.5 if model.interpolator == "barnes" and model.passes > 1 else 1
    return stretched(kernel, np.full(samples.samples.shape[1], wider)), selection


@dataclass
class Kriged:
    """A fitted `Kriging` for each set of targets, and what one for all of them would report."""

    models: list[Kriging]
    kernel: Any
    noise: Any
    trend: Any


def kriged(
    model: Any,
    samples: Arrays,
    trailing: tuple[int, ...],
    sets: Sequence[Targets],
    given: tuple[Any, Any],
    progress: ShowProgress,
) -> Kriged:
    """From the kernel and the noise that are ``given``, or None. With gaps, a set is one target."""
    (X, y, weights), (kernel, noise) = samples, given

    def fitted(kernel: Any, noise: Any, y: Any, weights: Any, progress: ShowProgress) -> Kriging:
        own = Kriging(
            kernel, noise, model.trend, method=model.method, **settings_of(model, progress=progress)
        )
        return own.fit(X, y, weights).set_params(progress=False)

    if sets[0] is None:
        one = fitted(kernel, noise, y.reshape(-1, *trailing), weights, progress)
        return Kriged([one], one.kernel_, one.noise_, one.trend_)
    count, models = len(sets), []
    table = None if noise is None else noise_table(noise, len(X), count)
    with Progress(progress) as bar:
        for c, own_kernel in enumerate(kernels_for(kernel, X, count)):
            own_noise = None if table is None else table[:, c % table.shape[1]].squeeze()
            # A row of no weight is left out, and keeps its place among the samples' noise.
            known = ~np.isnan(y[:, c])
            own_weights = known.astype(y.dtype) if weights is None else weights * known
            models.append(
                fitted(own_kernel, own_noise, np.where(known, y[:, c], 0), own_weights, bar.part(1 / count))
            )

    def each(name: str, kind: Any) -> Any:
        return getattr(models[0], name) if count == 1 else kind([getattr(one, name) for one in models])

    kernel = each("kernel_", tuple) if kernel is None or isinstance(kernel, list | tuple) else kernel
    noise = each("noise_", np.array) if noise is None else np.array(noise, float)[()]
    return Kriged(models, kernel, noise, each("trend_", np.array))
