"""Records as lines of text."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from bench.case import Case, Tool
from bench.targets import Records
from bench.units import duration, figure, in_units, size

OUTCOMES = {True: "met", False: "missed", None: "open"}


def time_text(record: dict[str, Any]) -> str:
    text = duration(record["seconds"])
    if "extrapolated" in record:
        return f"{text}, extrapolated from 1/{record['extrapolated']:,g}"
    return f"{text} ± {record['spread'] / 2:.0%}" if record["calls"] > 1 else text


def error_text(record: dict[str, Any]) -> str:
    if "error" not in record:
        return ""
    # Held-out errors, in a survey's own units, differ between tools in their third digit.
    parts = ["NaN" if (error := record["error"]) is None else f"{error:.{4 if error > 0.5 else 2}g}"]
    if share := record.get("nan_share"):
        parts.append(f"{figure(100 * share)}% NaN")
    return ", ".join(parts + ["WRONG"] * (record["status"] == "wrong"))


def facts_text(record: dict[str, Any]) -> str:
    return ", ".join(
        f"{key.replace('_', ' ')} {in_units(key, value) if isinstance(value, int | float) else value}"
        for key, value in record.get("facts", {}).items()
    )


def progress_line(case: Case, tool: Tool, record: dict[str, Any]) -> str:
    name = f"{case.name}:{tool.name}".ljust(52)
    if "seconds" not in record:
        return f"{name} {record['status']}: {record['reason']}"
    memory = size(record["peak_memory"]) if "peak_memory" in record else ""
    return f"{name} {time_text(record):<16} {memory:<8} {error_text(record):<8} {facts_text(record)}".rstrip()


def verdict_lines(cases: Iterable[Case], records: Records) -> Iterator[str]:
    for case in cases:
        for target in case.targets:
            met, measured = target.judge(records, case.name)
            yield f"{OUTCOMES[met]:<7}{case.name}: {measured}; wanted {target}"
