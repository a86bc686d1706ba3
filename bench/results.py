"""A file of results: one machine's figures, gathered in one run or several."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any

from bench import machine
from bench.case import ROOT, Case, Tool
from gpukern.io.atomic import atomic_path

FORMAT = 1
FOLDER = ROOT / "bench" / "results"

Results = dict[str, Any]


def default_path(described: dict[str, Any]) -> Path:
    return FOLDER / f"{'-'.join(re.findall('[a-z0-9]+', _name(described).lower()))}.json"


def machine_name(results: Results) -> str:
    return _name(results["machine"])


def _name(described: dict[str, Any]) -> str:
    """With the kind of core, since virtual machines give one name to several generations."""
    return described["gpu"] or f"{described['cpu']} ({described['simd']}), {described['threads']} threads"


def timed(results: Results, case: Case) -> dict[Tool, dict[str, Any]]:
    records = results["cases"].get(case.name, {})
    return {tool: records[tool.name] for tool in case.tools if "seconds" in records.get(tool.name, {})}


def dates(results: Results) -> list[str]:
    return sorted({record["date"] for tools in results["cases"].values() for record in tools.values()})


def read(path: Path) -> Results:
    try:
        results = json.loads(path.read_text(encoding="utf-8"))
    except ValueError as error:
        raise ValueError(f"{path} is not a file of benchmark results: {error}") from None
    if not isinstance(results, dict) or results.get("format") != FORMAT or "cases" not in results:
        raise ValueError(f"{path} is not a file of benchmark results in format {FORMAT}")
    return results


def resume(path: Path | None, described: dict[str, Any], quick: bool, anew: bool) -> Results:
    """The results in ``path``, to add to, or new ones. ``anew`` empties a file of this machine's."""
    if path is None or not path.exists():
        results = {"format": FORMAT, "quick": quick, "machine": described, "limits": {}, "cases": {}}
    else:
        results = read(path)
        if results["quick"] != quick:
            raise ValueError(f"{path} holds a {'full' if quick else 'quick'} run: name another file with -o")
        if differ := [key for key, value in described.items() if results["machine"].get(key) != value]:
            raise ValueError(f"{path} is from a machine with another {differ[0]}: name another file with -o")
        if anew:
            results |= {"limits": {}, "cases": {}, "versions": {}}
    raise_limits(results)
    # The records that stand may be of peers that are not installed now.
    return results | {"versions": results.get("versions", {}) | machine.versions()}


def raise_limits(results: Results) -> None:
    """Measure the machine's limits again. A busy moment can only lower one, so the best of all stands."""
    if not results["quick"]:
        for key, limit in machine.limits(bool(results["machine"]["gpu"])).items():
            results["limits"][key] = max(limit, results["limits"].get(key, 0))


def write(path: Path, results: Results) -> None:
    with atomic_path(path) as temporary:
        temporary.write_text(json.dumps(results, indent=1, allow_nan=False) + "\n", encoding="utf-8")
