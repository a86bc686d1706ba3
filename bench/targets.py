"""What a case aims at, judged from recorded figures.

A tool is named as ``tool``, or as ``case:tool`` in another case. A measure is ``seconds``,
``first_seconds``, ``pair_seconds``, ``peak_memory`` (the process's), ``call_memory`` (what a call adds to
it, result included), ``error``, or a key of a tool's ``facts``.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from bench.units import figure, in_units

#: By case and then tool, what was measured.
Records = dict[str, dict[str, dict[str, Any]]]

_MEASURES = {"seconds": "time", "first_seconds": "first call's time", "pair_seconds": "time per pair"}


class Verdict(NamedTuple):
    """``met`` is None if a figure that is needed was not measured."""

    met: bool | None
    measured: str


_UNKNOWN = Verdict(None, "not measured")


def _record(records: Records, case: str, tool: str) -> dict[str, Any]:
    other, _, name = tool.rpartition(":")
    return records.get(other or case, {}).get(name, {})


def _value(record: dict[str, Any], measure: str) -> float | None:
    return record.get(measure, record.get("facts", {}).get(measure))


def _names(tools: str | Sequence[str]) -> list[str]:
    return [tools] if isinstance(tools, str) else list(tools)


def _best_of(tools: Sequence[str]) -> str:
    return tools[0] if len(tools) == 1 else f"the best of {', '.join(tools)}"


def _words(measure: str) -> str:
    return _MEASURES.get(measure, measure.replace("_", " "))


def _ratio(a: float, b: float) -> float:
    return a / b if b else math.inf if a else 1.0


class _Target:
    tool: str

    def judge(self, records: Records, case: str) -> Verdict:
        ours = _record(records, case, self.tool)
        if ours.get("status") in ("wrong", "crashed"):
            return Verdict(False, ours["status"])
        return self._judge(ours, {name: _record(records, case, name) for name in self.others})

    @property
    def others(self) -> list[str]:
        return []

    @property
    def brief(self) -> str:
        """The target in a row that already names our usual tool and lists the others."""
        text = str(self).removeprefix("gpukern ").removeprefix("gpukern: ")
        return text.replace(_best_of(self.others), "the best") if len(self.others) > 1 else text

    def _judge(self, ours: dict[str, Any], others: dict[str, dict[str, Any]]) -> Verdict:
        raise NotImplementedError


def _against(
    ours: dict[str, Any], others: dict[str, dict[str, Any]], measure: str
) -> tuple[float, float, str] | None:
    """Our figure, the least of the others', and words that say whose that is and who is missing."""
    known = {name: value for name, record in others.items() if (value := _value(record, measure)) is not None}
    if (value := _value(ours, measure)) is None or not known:
        return None
    best = min(known, key=known.__getitem__)
    missing = [name for name in others if name not in known]
    remarks = [best] * (len(others) > 1) + [f"without {', '.join(missing)}"] * bool(missing)
    remarks += ["extrapolated"] * any("extrapolated" in record for record in (ours, others[best]))
    return value, known[best], f" ({'; '.join(remarks)})" if remarks else ""


@dataclass(frozen=True)
class Faster(_Target):
    """``tool`` is at least ``factor`` times as fast as the fastest of ``than``."""

    factor: float
    than: str | Sequence[str]
    tool: str = "gpukern"

    @property
    def others(self) -> list[str]:
        return _names(self.than)

    def __str__(self) -> str:
        return f"{self.tool} at least {self.factor:g}x as fast as {_best_of(self.others)}"

    def _judge(self, ours: dict[str, Any], others: dict[str, dict[str, Any]]) -> Verdict:
        if (found := _against(ours, others, "seconds")) is None:
            return _UNKNOWN
        ratio = _ratio(found[1], found[0])
        return Verdict(ratio >= self.factor, f"{figure(ratio)}x{found[2]}")


@dataclass(frozen=True)
class Within(_Target):
    """``tool``'s measure is at most ``factor`` times the least among ``of``."""

    factor: float
    of: str | Sequence[str]
    measure: str = "seconds"
    tool: str = "gpukern"

    @property
    def others(self) -> list[str]:
        return _names(self.of)

    def __str__(self) -> str:
        return f"{self.tool} at most {self.factor:g}x the {_words(self.measure)} of {_best_of(self.others)}"

    def _judge(self, ours: dict[str, Any], others: dict[str, dict[str, Any]]) -> Verdict:
        if (found := _against(ours, others, self.measure)) is None:
            return _UNKNOWN
        ratio = _ratio(found[0], found[1])
        return Verdict(ratio <= self.factor, f"{figure(ratio)}x{found[2]}")


@dataclass(frozen=True)
class Under(_Target):
    """``tool``'s measure is at most ``limit``."""

    limit: float
    measure: str = "peak_memory"
    tool: str = "gpukern"

    def __str__(self) -> str:
        return f"{self.tool}: {_words(self.measure)} at most {in_units(self.measure, self.limit)}"

    def _judge(self, ours: dict[str, Any], others: dict[str, dict[str, Any]]) -> Verdict:
        if (value := _value(ours, self.measure)) is None:
            return _UNKNOWN
        return Verdict(value <= self.limit, in_units(self.measure, value))


Target = Faster | Within | Under
