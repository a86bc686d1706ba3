"""The performance page's plots."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bench.case import Case
from bench.results import Results
from bench.units import duration
from gpukern.extras import require
from gpukern.io.atomic import atomic_path

_MEASURES = (("seconds", "seconds", 1.0), ("call_memory", "MB added by the call", 1e6))
_OURS, _THEIRS = "#1b6ca8", "0.45"


def _figure(width: float, height: float) -> Any:
    return require("matplotlib.figure", "The performance page").Figure((width, height), layout="constrained")


def _save(figure: Any, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_path(path) as temporary:
        figure.savefig(temporary, dpi=100)


def headline(path: Path, rows: Sequence[tuple[str, str, float, float]]) -> None:
    """For each piece of work: its name, a peer's name, our seconds and the peer's."""
    figure = _figure(9, 0.8 + 0.5 * len(rows))
    panel = figure.subplots()
    for place, (_, peer, ours, theirs) in enumerate(rows):
        panel.plot([ours, theirs], [place, place], color="0.8", linewidth=3)
        for seconds, name, colour, left in (
            (ours, "gpukern", _OURS, ours <= theirs),
            (theirs, peer, _THEIRS, ours > theirs),
        ):
            panel.plot(seconds, place, "o", color=colour)
            placing = {"xytext": (-7 if left else 7, 0), "ha": "right" if left else "left", "va": "center"}
            label = f"{name} {duration(seconds)}"
            panel.annotate(
                label, (seconds, place), textcoords="offset points", color=colour, size=9, **placing
            )
    times = [seconds for row in rows for seconds in row[2:]]
    room = max(max(times) / min(times), 10) ** 0.45  # for the labels
    panel.set(xscale="log", xlim=(min(times) / room, max(times) * room), ylim=(len(rows) - 0.5, -0.5))
    panel.set_yticks(range(len(rows)), [textwrap.fill(row[0], 36) for row in rows], size=9)
    panel.set_xlabel("seconds (less is better)")
    panel.spines[["top", "right"]].set_visible(False)
    _save(figure, path)


def curves(path: Path, cases: Sequence[Case], run: Results) -> bool:
    """Time and memory against the size of the work, for each curve among ``cases``, if there is any."""
    series: dict[tuple[str, str], list[tuple[float, Case]]] = {}
    for case in cases:
        if case.curve and case.name in run["cases"]:
            series.setdefault(case.curve[:2], []).append((case.curve[2], case))
    if not series:
        return False
    figure = _figure(4.2 * len(series), 5.6)
    panels = figure.subplots(len(_MEASURES), len(series), sharex="col", squeeze=False)
    for column, ((title, counted), steps) in zip(panels.T, series.items(), strict=True):
        for panel, (measure, words, unit) in zip(column, _MEASURES, strict=True):
            for tool in steps[0][1].tools:
                records = ((x, run["cases"][case.name].get(tool.name, {})) for x, case in steps)
                if points := [
                    (x, found[measure] / unit) for x, found in records if found.get(measure, 0) > 0
                ]:
                    panel.plot(*np.transpose(points), "o-", label=tool.name)
            if panel.lines:
                x, y = panel.lines[0].get_data()
                panel.plot(x, x * y[-1] / x[-1], ":", color="0.5", label="in proportion")
                panel.set(xscale="log", yscale="log")
            panel.set_ylabel(words)
        column[0].set_title(title)
        column[-1].set_xlabel(counted)
    figure.legend(*panels[0, 0].get_legend_handles_labels(), loc="outside lower center", frameon=False)
    _save(figure, path)
    return True
