"""Cases that end in each way that a real one can."""

import os
import time

import numpy as np

from bench.case import Absent, Case, Tool
from bench.targets import Under

TITLE = "Toys"


def _absent(data):
    raise Absent("no licence")


def _process(data, result):
    return {"pid": os.getpid()}


def _case(name, *tools, **more):
    return Case(
        name=f"toy/{name}",
        title=name,
        workload=lambda quick: 4.0,
        tools=tools,
        error=lambda data, result: abs(result - data),
        tolerance=0.1,
        budget=0,
        **more,
    )


CASES = [
    _case(
        "fine",
        Tool("gpukern", lambda data: lambda: data, facts=_process),
        Tool("sloppy", lambda data: lambda: data + 1, facts=_process),
        Tool("missing", lambda data: lambda: data, needs="no_such_module"),
        Tool("unwilling", _absent),
    ),
    _case("again", Tool("gpukern", lambda data: lambda: data, facts=_process)),
    _case("wrong", Tool("gpukern", lambda data: lambda: data + 1)),
    _case("nan", Tool("gpukern", lambda data: lambda: np.nan, facts=lambda data, result: {"share": result})),
    _case("raises", Tool("gpukern", lambda data: lambda: 1 / 0)),
    _case("dies", Tool("gpukern", lambda data: lambda: os._exit(7))),
    _case(
        "hungry",
        Tool("gpukern", lambda data: lambda: data * np.ones(12_500_000).min(), facts=_process),
        targets=[Under(1e9)],
    ),
    _case("hangs", Tool("gpukern", lambda data: lambda: time.sleep(60)), timeout=0.5),
]
