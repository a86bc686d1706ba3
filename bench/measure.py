"""Timing one case's tools in this process."""

from __future__ import annotations

import math
import statistics
import time
import traceback
from collections.abc import Callable, Sequence
from typing import Any

from bench.case import Absent, Accuracy, Case, Tool
from bench.memory import Peak
from gpukern.backends.compiling import compiling

#: Calls of ours longer than this many seconds are timed once, and shorter ones at least three times.
SLOW = 1.0
#: The same for a peer, which the whole run would otherwise spend most of its time on.
_SLOW_PEER = 0.4
#: A first call of ours that is longer than this is the only one, unless this share of it was compiling.
LONG, _COMPILING = 5.0, 0.05
_MOST_CALLS = 1000


class _Trial:
    """One tool on one workload."""

    def __init__(self, case: Case, tool: Tool, call: Callable[[], Any]) -> None:
        self.case, self.tool, self._call = case, tool, call
        self.times: list[float] = []
        self.result: Any = None
        self._compile_seconds = 0.0

    def call(self) -> None:
        self.result = None  # or two results would be alive at once
        self._wait()
        compiled, start = compiling.seconds, time.perf_counter()
        self.result = self._call()
        self._wait()
        self.times.append(time.perf_counter() - start)
        self._compile_seconds = compiling.seconds - compiled

    def _wait(self) -> None:
        if self.case.gpu:
            import cupy

            cupy.cuda.runtime.deviceSynchronize()

    def wants_more(self) -> bool:
        first, *warm = self.times
        ours = self.tool.ours
        repeats = self.case.repeats if ours or min(self.times) < SLOW else 1
        if not warm:
            long = ours and not self.case.gpu and first > max(LONG, self._compile_seconds / _COMPILING)
            return repeats > 1 or not (long or (self.tool.once and first > SLOW))
        least = max(repeats, 3 if min(warm) < (SLOW if ours else _SLOW_PEER) else 1)
        return len(warm) < least or (sum(warm) < self.case.budget and len(warm) < _MOST_CALLS)

    def timing(self) -> dict[str, Any]:
        times = sorted(self.tool.extrapolate * seconds for seconds in self.times[1:] or self.times)
        low, _, high = statistics.quantiles(times, method="inclusive") if len(times) > 1 else times * 3
        median = statistics.median(times)
        record = {"seconds": median, "spread": (high - low) / median, "calls": len(times)}
        if self.tool.extrapolate != 1:
            return record | {"extrapolated": self.tool.extrapolate}
        per_pair = {"pair_seconds": median / self.case.pairs} if self.case.pairs else {}
        return record | {"first_seconds": self.times[0]} | per_pair

    def findings(self, data: Any) -> dict[str, Any]:
        record: dict[str, Any] = {"status": "ok"}
        if self.tool.judged and (judge := self.tool.error or self.case.error):
            found = judge(data, self.result)
            if not isinstance(found, Accuracy):
                limit = math.inf if self.case.tolerance is None else self.case.tolerance
                found = Accuracy(found, found <= limit)
            record["error"] = float(found.error) if math.isfinite(found.error) else None
            if found.nan_share:
                record["nan_share"] = float(found.nan_share)
            if self.tool.ours and not found.right:
                record["status"] = "wrong"
        if self.tool.facts:
            record["facts"] = self.tool.facts(data, self.result)
        return record


def measure(case: Case, tools: Sequence[Tool], quick: bool, alone: bool = True) -> dict[str, dict[str, Any]]:
    """Each tool's record. A quick run makes one call, to see that it works and is right.

    The process's peak memory is recorded only if the case is ``alone`` in it.
    """
    try:
        return _measure(case, tools, quick, alone)
    except Absent as why:
        return {tool.name: {"status": "absent", "reason": str(why)} for tool in tools}
    except Exception:
        return {tool.name: {"status": "crashed", "reason": traceback.format_exc()} for tool in tools}


def _measure(case: Case, tools: Sequence[Tool], quick: bool, alone: bool) -> dict[str, dict[str, Any]]:
    start, data = time.monotonic(), case.workload(quick)
    records, trials = {}, []
    for tool in tools:
        try:
            trials.append(_Trial(case, tool, tool.prepare(data)))
        except Absent as why:
            records[tool.name] = {"status": "absent", "reason": str(why)}
    children = any(tool.spawns for tool in tools)
    with Peak(children) as cold:
        for trial in trials:
            trial.call()
    warm = cold
    if unfinished := [trial for trial in trials if not quick and trial.wants_more()]:
        for trial in unfinished:
            trial.result = None
        with Peak(children) as warm:
            while unfinished:
                for trial in unfinished:
                    trial.call()
                unfinished = [trial for trial in unfinished if trial.wants_more()]
    memory = {"call_memory": warm.most - warm.start} | (
        {"peak_memory": max(cold.most, warm.most)} if alone else {}
    )
    for trial in trials:
        whole = not (quick or case.together or trial.tool.extrapolate != 1)
        records[trial.tool.name] = trial.findings(data) | trial.timing() | (memory if whole else {})
    spent = {"run_seconds": (time.monotonic() - start) / len(tools)}
    return {name: record | spent for name, record in records.items()}
