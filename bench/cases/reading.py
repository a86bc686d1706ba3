"""The error is the largest difference from the numbers that were written."""

from __future__ import annotations

import tempfile
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from bench.case import Case, Tool
from bench.targets import Within

TITLE = "Reading files"


def _table(quick: bool) -> SimpleNamespace:
    import pyarrow
    import pyarrow.csv

    # Survey coordinates in metres, and heights, to the millimetre.
    rng, rows = np.random.default_rng(0), 10_000 if quick else 10_000_000
    columns = rng.integers([[4e8], [5e9], [0]], [[6e8], [5.2e9], [3e6]], (3, rows)) / 1000
    path = Path(tempfile.mkdtemp(), "samples.csv")
    pyarrow.csv.write_csv(pyarrow.table(dict(zip("xyz", columns, strict=True))), path)
    return SimpleNamespace(path=path, columns=columns)


def _ours(data: SimpleNamespace) -> Callable[[], Any]:
    from gpukern.io.read.samples import Roles, read_samples

    def read() -> list[np.ndarray]:
        samples = read_samples(data.path, Roles(["x", "y"], ["z"]))
        return [*samples.points.T, *samples.values.T]

    return read


def _pyarrow(data: SimpleNamespace) -> Callable[[], Any]:
    import pyarrow.csv

    return lambda: pyarrow.csv.read_csv(data.path).columns


def _error(data: SimpleNamespace, columns: Any) -> float:
    return float(np.abs(np.array([np.asarray(column) for column in columns]) - data.columns).max())


CASES = [
    Case(
        name="reading/csv",
        title="A CSV file of 10 million rows and three columns",
        workload=_table,
        tools=[
            Tool("gpukern", _ours, note="to checked NumPy arrays"),
            Tool("pyarrow", _pyarrow, note="to an Arrow table"),
        ],
        error=_error,
        tolerance=0,
        targets=[Within(1.5, of="pyarrow")],
        together=True,
        repeats=5,
    )
]
