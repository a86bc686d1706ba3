"""Cases that end in each way that a real one can."""

import os
import time

import numpy as np

from bench.case import Absent, Case, Tool

TITLE = "Toys"


def _absent(data):
    raise Absent("no licence")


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
        Tool("gpukern", lambda data: lambda: data, facts=lambda data, result: {"pid": os.getpid()}),
        Tool("sloppy", lambda data: lambda: data + 1, facts=lambda data, result: {"pid": os.getpid()}),
        Tool("missing", lambda data: lambda: data, needs="no_such_module"),
        Tool("unwilling", _absent),
    ),
    _case("wrong", Tool("gpukern", lambda data: lambda: data + 1)),
    _case("nan", Tool("gpukern", lambda data: lambda: np.nan, facts=lambda data, result: {"share": result})),
    _case("raises", Tool("gpukern", lambda data: lambda: 1 / 0)),
    _case("dies", Tool("gpukern", lambda data: lambda: os._exit(7))),
    _case("hungry", Tool("gpukern", lambda data: lambda: data * np.ones(12_500_000).min())),
    _case("hangs", Tool("gpukern", lambda data: lambda: time.sleep(60)), timeout=0.5),
]
