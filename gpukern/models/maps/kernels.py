"""A grid model's kernel: as it is given, or as a search chooses it."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpukern.engine.job import Progress
from gpukern.kernels.base import Kernel, require_kernel, stretched, upright
from gpukern.models.maps.parameters import scheme_of
from gpukern.models.smoothing.smoother import smooth_options
from gpukern.operations.arguments import ShowProgress
from gpukern.scale.batches import Arrays, Targets
from gpukern.sizes import some_rows
from gpukern.validation.bandwidth.selection import select_bandwidth, with_widths

_log = logging.getLogger("gpukern")
#: Of targets with gaps, so many have their bandwidths searched for. The mean of more would hardly differ.
_MOST_SEARCHES = 6
#: One with less than this share of the samples that another has is not searched for.
_FEWEST = 0.1


def in_data_units(model: Any, kernel: Any, scale: np.ndarray) -> Any:
    """A given kernel, or one for each target, restated where `normalize` asks for that and it can be."""
    if model.interpolator == "kriging" and isinstance(kernel, list | tuple):
        return tuple(in_data_units(model, own, scale) for own in kernel)
    if kernel is None or not (model.normalize or model.interpolator == "barnes"):
        return kernel
    turned = require_kernel("kernel", kernel)
    if (turned if model.normalize else upright(turned)).traits(len(scale)).stretches:
        return stretched(kernel, scale) if model.normalize else kernel
    if model.interpolator != "smooth" or model.tune:
        what = "normalize restates" if model.normalize else "barnes narrows"
        raise ValueError(f"{what} a kernel's bandwidths along the axes, and {kernel!r} has no such")
    return kernel


def chosen_kernel(
    model: Any, samples: Arrays, sets: Sequence[Targets], groups: Any, progress: ShowProgress
) -> tuple[Kernel, Any]:
    """The kernel, and its search. Targets with gaps have a search each, and share the geometric mean."""
    counts = [1 if own is None else np.count_nonzero(~np.isnan(samples.values[:, own[0]])) for own in sets]
    sets = [own for own, count in zip(sets, counts, strict=True) if count >= _FEWEST * max(counts)]
    searches, some = [], [sets[i] for i in some_rows(len(sets), _MOST_SEARCHES)]
    options = {
        name: getattr(model, name) for name in ("kernel", "block_size", "per_axis", "limits", "degree")
    }
    # A method that is asked for may serve only grids, or only some of the bandwidths tried.
    options |= smooth_options(model, method="direct" if model.method == "direct" else "auto")
    with Progress(progress) as bar:
        for targets in some:
            labels, (X, y, weights) = groups, samples.of_targets(targets)
            if targets is not None and groups is not None and np.shape(groups) == (len(samples.values),):
                labels = np.asarray(groups)[~np.isnan(samples.values[:, targets[0]])]
            options |= {"cv": scheme_of(model, groups), "progress": bar.part(1 / len(some))}
            found = select_bandwidth(X, y, sample_weight=weights, groups=labels, **options)
            _log.info(
                "chose %r by %s, with a mean squared error of %.4g", found.kernel, found.cv, found.error
            )
            searches.append(found)
    kernel, selection = searches[0].kernel, searches[0] if len(searches) == 1 else tuple(searches)
    if len(searches) > 1:
        widths = np.exp(np.log([found.bandwidth for found in searches]).mean(axis=0))
        kernel = with_widths(searches[0].form, len(widths), widths)
    # The corrections, which decide the map's detail, get the bandwidths that were found best.
    wider = model.convergence**-0.5 if model.interpolator == "barnes" and model.passes > 1 else 1
    return stretched(kernel, np.full(samples.samples.shape[1], wider)), selection
