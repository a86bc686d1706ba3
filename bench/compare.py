"""Two runs side by side: which of our figures got worse, and which better."""

from __future__ import annotations

import statistics
from collections.abc import Iterator
from typing import Any

from bench.case import is_ours
from bench.results import Results
from bench.units import duration, figure, size

#: A change of fewer bytes than this is the allocator's doing.
_MEMORY_NOISE = 16e6
_FAILED = ("wrong", "crashed")
_WORSE, _BETTER = "WORSE", "better"

Record = dict[str, Any]


def compare(before: Results, after: Results, threshold: float) -> tuple[list[str], int]:
    """Lines to print, and the number of regressions among them."""
    if not threshold >= 0:
        raise ValueError(f"--threshold must not be negative, not {threshold:g}")
    if before["quick"] or after["quick"]:
        raise ValueError("a quick run times nothing, so it cannot be compared")
    old, new = _by_name(before), _by_name(after)
    ours = [name for name in old if is_ours(name[1])]
    shared = [name for name in ours if name in new]
    if not shared:
        raise ValueError("the two runs have none of our figures in common")

    changes = [(*change, name) for name in shared for change in _changes(old[name], new[name], threshold)]
    lines = [f"{verdict:<7}{':'.join(name)}: {words}" for verdict, words, name in changes]
    regressions = sum(verdict == _WORSE for verdict, *_ in changes)
    lines.append(f"{len(shared)} compared, {regressions} worse, {len(changes) - regressions} better")
    if len(shared) < len(ours):
        lines.append(f"{len(ours) - len(shared)} of the first run's are not in the second")
    drift = [
        new[name]["seconds"] / record["seconds"]
        for name, record in old.items()
        if not is_ours(name[1]) and "seconds" in record and "seconds" in new.get(name, {})
    ]
    if drift:  # their code is the same, so this is how much the machine itself has changed
        lines.append(f"the peers take {figure(statistics.median(drift))}x their earlier time (median)")
    if differ := [key for key, value in before["machine"].items() if after["machine"].get(key) != value]:
        lines.append(f"the machines differ in {', '.join(differ)}, which may explain any change")
    return lines, regressions


def _by_name(results: Results) -> dict[tuple[str, str], Record]:
    return {(case, tool): found for case, tools in results["cases"].items() for tool, found in tools.items()}


def _changes(old: Record, new: Record, threshold: float) -> Iterator[tuple[str, str]]:
    if (old["status"] in _FAILED) != (new["status"] in _FAILED):
        yield _WORSE if new["status"] in _FAILED else _BETTER, f"{old['status']}, now {new['status']}"
    elif old["status"] == new["status"] == "ok":
        # Times whose middle halves overlap have not been shown to differ.
        noise = sum(record["seconds"] * record["spread"] / 2 for record in (old, new))
        for key, words, unit, least in (
            ("seconds", "time", duration, noise),
            ("peak_memory" if "peak_memory" in old else "call_memory", "memory", size, _MEMORY_NOISE),
        ):
            if key in old and key in new:
                low, high = sorted((old[key], new[key]))
                if high - low > max(threshold * low, least):
                    text = f"{words} {unit(old[key])}, now {unit(new[key])} ({figure(new[key] / old[key])}x)"
                    yield _WORSE if new[key] > old[key] else _BETTER, text
