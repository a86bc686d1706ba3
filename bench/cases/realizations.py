"""Conditional draws of the field of the kriging cases. No time includes the fit.

An error is that of the draws' mean, as a root mean square over the field's standard deviation. A single draw
has about 1.4 times the error of a map.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np

import gpukern as gk
from bench.case import Case, Tool
from bench.cases import kriging
from bench.targets import Faster, Under, Within

TITLE = "Kriging: realizations"

_DRAWS, _MEMORY = 100, 512 << 20
#: The exponential covariance that both tools are given.
_VARIANCE, _BANDWIDTH, _NUGGET = 0.2, 0.5, 1e-5


def _model(data: SimpleNamespace, given: bool) -> gk.Kriging:
    quick = data.grid.size < 1000
    covariance = (_VARIANCE * gk.Exponential(bandwidth=_BANDWIDTH), _NUGGET) if given or quick else ()
    return gk.Kriging(*covariance, backend="numpy" if quick else None, memory=_MEMORY).fit(
        data.samples, data.values
    )


def _draws(given: bool, data: SimpleNamespace) -> Callable[[], Any]:
    return partial(_model(data, given).simulate, data.grid, _DRAWS)


def _map(data: SimpleNamespace) -> Callable[[], Any]:
    model = _model(data, given=False)
    return lambda: model.predict(data.grid, return_std=True)[0]


def _gstools(data: SimpleNamespace) -> Callable[[], Any]:
    """Its first draw also kriges the grid, which the further ones reuse."""
    import gstools

    covariance = gstools.Exponential(dim=2, var=_VARIANCE, len_scale=_BANDWIDTH, nugget=_NUGGET)
    field = gstools.CondSRF(gstools.krige.Ordinary(covariance, data.samples.T, data.values))
    field.set_pos(data.grid.axes, "structured")
    seeds = itertools.count()
    field(seed=next(seeds))
    return lambda: field(seed=next(seeds))


def _error(data: SimpleNamespace, result: np.ndarray) -> float:
    return kriging.error(data, result.reshape(data.grid.size, -1).mean(axis=1))


CASES = [
    Case(
        name="realizations/100000-to-1024",
        title="100 realizations on 1024² from 100,000 samples",
        workload=partial(kriging.workload, 100_000, 1024),
        tools=[
            Tool("gpukern", partial(_draws, False), note="with memory=512 MiB"),
            Tool("gpukern-map", _map, note="one map, with standard errors"),
        ],
        error=_error,
        tolerance=1.0,  # a flat map's; the tests judge the covariance
        targets=[Within(20, "gpukern-map"), Under(_MEMORY + 8 * _DRAWS * 1024**2, "call_memory")],
    ),
    Case(
        name="realizations/200-to-256",
        title="100 realizations on 256² from 200 samples",
        workload=partial(kriging.workload, 200, 256),
        tools=[
            Tool("gpukern", partial(_draws, True)),
            Tool(
                "gstools",
                _gstools,
                needs="gstools",
                note="further draws of CondSRF",
                once=True,
                extrapolate=_DRAWS,
            ),
        ],
        error=_error,
        tolerance=1.0,
        targets=[Faster(30, than="gstools")],
    ),
]
