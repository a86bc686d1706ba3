"""Scaling plots: time and memory against the size of the work."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from bench.case import Case
from bench.results import Results, machine_name
from gpukern.io.atomic import atomic_path
from gpukern.io.extras import require

_MEASURES = (("seconds", "seconds", 1.0), ("call_memory", "MB added by the call", 1e6))


def draw(path: Path, cases: Sequence[Case], runs: Sequence[Results]) -> bool:
    """Draw a column of panels for each curve among ``cases``. False if none has been measured."""
    curves: dict[tuple[str, str], list[tuple[float, Case]]] = {}
    for case in cases:
        if case.curve and any(case.name in run["cases"] for run in runs):
            curves.setdefault(case.curve[:2], []).append((case.curve[2], case))
    if not curves:
        return False
    figure = require("matplotlib.figure", "The performance page").Figure(
        figsize=(4.2 * len(curves), 5.6), layout="constrained"
    )
    panels = figure.subplots(len(_MEASURES), len(curves), sharex="col", squeeze=False)
    for column, ((title, counted), steps) in zip(panels.T, curves.items(), strict=True):
        for panel, (measure, words, unit) in zip(column, _MEASURES, strict=True):
            for run in runs:
                for tool in steps[0][1].tools:
                    records = ((x, run["cases"].get(case.name, {}).get(tool.name, {})) for x, case in steps)
                    points = [(x, found[measure] / unit) for x, found in records if found.get(measure, 0) > 0]
                    if points:
                        panel.plot(*np.transpose(points), "o-", label=f"{tool.name}, {machine_name(run)}")
            if panel.lines:
                x, y = panel.lines[0].get_data()
                panel.plot(x, x * y[-1] / x[-1], ":", color="0.5", label="in proportion")
                panel.set(xscale="log", yscale="log")
            panel.set_ylabel(words)
        column[0].set_title(title)
        column[-1].set_xlabel(counted)
    figure.legend(*panels[0, 0].get_legend_handles_labels(), loc="outside lower center", frameon=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_path(path) as temporary:
        figure.savefig(temporary, dpi=100)
    return True
