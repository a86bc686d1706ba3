"""An error is the root mean square at held-out samples, in the survey's own units. No tool is tuned.

Coverage is the share of held-out values inside kriging's 95% intervals, which should be from 0.92 to 0.98.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import gpukern as gk
from bench import surveys
from bench.case import Absent, Case, Tool
from bench.surveys import SURVEYS, Survey
from bench.targets import Under, Within

TITLE = "Kriging: held-out error on real surveys"

_QUICK, _MOST_FOR_GPBOOST = 60, 10_000


def _workload(name: str, quick: bool) -> Survey:
    if quick and name != "terrain-sparse":
        raise Absent("a quick run tries one survey")
    survey = SURVEYS[name][1](0)
    return survey.thinned(_QUICK) if quick else survey


def _ours(survey: Survey) -> Callable[[], Any]:
    model = gk.Kriging(backend="numpy" if len(survey.samples) <= _QUICK else None)
    return lambda: model.fit(survey.samples, survey.values).predict(survey.held_out, return_std=True)


def _coverage(survey: Survey, result: tuple[np.ndarray, np.ndarray]) -> dict[str, float]:
    coverage = survey.coverage(*result)
    return {"coverage": round(coverage, 3), "coverage_off_95": round(abs(coverage - 0.95), 3)}


def _peer(predict: Callable[..., np.ndarray], survey: Survey, **options: Any) -> Callable[[], Any]:
    return partial(predict, survey.samples, survey.values, survey.held_out, **options)


def _gmt(survey: Survey) -> Callable[[], Any]:
    surveys.gmt_program()
    if len(survey.samples) <= _QUICK:
        raise Absent("too slow to start for a quick run")
    return _peer(surveys.gmt_surface, survey)


def _gpboost(nu: float, survey: Survey) -> Callable[[], Any]:
    if len(survey.samples) > _MOST_FOR_GPBOOST:
        raise Absent(f"it takes minutes beyond {_MOST_FOR_GPBOOST:,} samples")
    return _peer(surveys.gpboost, survey, nu=nu)


_PEERS = [
    Tool(
        "griddata",
        partial(_peer, surveys.griddata),
        note="SciPy, linear; nearest outside the hull",
        once=True,
    ),
    Tool("gmt", _gmt, note="blockmean, then surface -T0.25 on 1024 cells", once=True, spawns=True),
    *(
        Tool(
            f"gpboost-{nu}",
            partial(_gpboost, nu),
            needs="gpboost",
            note=f"Vecchia, 20 neighbours, Matérn {nu}",
            once=True,
        )
        for nu in (0.5, 1.5)
    ),
]

CASES = [
    Case(
        name=f"quality/{name}",
        title=title,
        workload=partial(_workload, name),
        tools=[
            Tool("gpukern", _ours, error=lambda survey, both: survey.error(both[0]), facts=_coverage),
            *_PEERS,
        ],
        error=Survey.error,
        targets=[Within(1.03, [peer.name for peer in _PEERS], "error"), Under(0.03, "coverage_off_95")],
        timeout=3600,
    )
    for name, (title, _) in SURVEYS.items()
]
