"""Giving each tool processes of its own, with the same threads for all."""

from __future__ import annotations

import contextlib
import importlib.util
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import psutil

from bench.case import ROOT, Case, Tool
from gpukern.engine.job import default_threads

_THREAD_VARIABLES = ("GPUKERN_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
#: What earlier cases in a process would change.
_NEED_A_NEW_PROCESS = ("peak_memory", "call_memory", "first_seconds")
#: Seconds between looks at a worker's answers: too seldom to slow it.
_POLL = 0.1

Outcome = tuple[Case, Tool, dict[str, Any]]


class OutOfTime(Exception):
    """The run has reached its deadline."""


class _Batch(NamedTuple):
    """Tools that take turns on one case's workload."""

    module: str
    case: Case
    tools: list[Tool]
    alone: bool


def environment(gpu: bool) -> dict[str, str]:
    env = os.environ | dict.fromkeys(_THREAD_VARIABLES, str(default_threads()))
    env.pop("GPUKERN_BACKEND", None)
    return env if gpu else env | {"CUDA_VISIBLE_DEVICES": "", "JAX_PLATFORMS": "cpu"}


def run(
    modules: Sequence[ModuleType],
    wanted: Callable[[Case, Tool], bool],
    quick: bool,
    deadline: float = math.inf,
) -> Iterator[Outcome]:
    """Measure the modules' cases, until `time.monotonic` reaches the ``deadline``.

    A tool does a module's cases in one process, as some take longer to load than to time, but for those
    whose memory matters. A quick run times nothing worth keeping, so all its cases share one process.
    """
    pairs = [(module.__name__, case) for module in modules for case in module.CASES]
    solitary = {
        name if ":" in name else f"{case.name}:{name}"
        for _, case in pairs
        for target in case.targets
        if target.measure in _NEED_A_NEW_PROCESS
        for name in (target.tool, *target.others)
    }
    queues: dict[Hashable, list[_Batch]] = {}
    for module, case in pairs:
        tools = []
        for tool in (tool for tool in case.tools if wanted(case, tool)):
            if tool.needs and importlib.util.find_spec(tool.needs) is None:
                yield case, tool, {"status": "absent", "reason": "not installed"}
            else:
                tools.append(tool)
        for group in [tools] if tools and case.together else [[tool] for tool in tools]:
            alone = case.last or any(t.last or t.spawns or f"{case.name}:{t.name}" in solitary for t in group)
            key = None if quick else (case.name if alone else module, *(tool.name for tool in group))
            queues.setdefault(key, []).append(_Batch(module, case, group, alone))
    for queue in sorted(queues.values(), key=lambda q: (any(t.last for t in q[0].tools), q[0].case.last)):
        while queue:  # after a crash, another process takes the rest
            for records in _answers(list(queue), quick, deadline):
                _, case, tools, _ = queue.pop(0)
                yield from ((case, tool, records[tool.name]) for tool in tools)


def _answers(batches: Sequence[_Batch], quick: bool, deadline: float) -> Iterator[dict[str, Any]]:
    """One process's records for the batches in order, up to the one, if any, that ends it."""
    with tempfile.TemporaryDirectory(prefix="gpukern-bench-") as scratch:
        answers, log = Path(scratch, "answers"), Path(scratch, "log")
        answers.touch()
        order = {
            "batches": [(b.module, b.case.name, [tool.name for tool in b.tools], b.alone) for b in batches],
            "quick": quick,
            "answers": str(answers),
        }
        Path(scratch, "order").write_text(json.dumps(order), encoding="utf-8")
        with log.open("wb") as output:
            worker = psutil.Popen(
                [sys.executable, "-m", "bench.worker", str(Path(scratch, "order"))],
                cwd=ROOT,
                env=environment(batches[0].case.gpu) | {"TMPDIR": scratch},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        try:
            for number, batch in enumerate(batches):
                if ending := _wait_for(worker, answers, number, batch.case.timeout, deadline):
                    crash = {"status": "crashed", "reason": log.read_text(errors="replace")[-2000:] + ending}
                    yield {tool.name: crash for tool in batch.tools}
                    return
                line = answers.read_bytes().split(b"\n")[number]
                yield json.loads(line, parse_constant=lambda _: None)  # JSON has no NaN
        finally:
            _stop(worker)


def _wait_for(
    worker: psutil.Popen, answers: Path, number: int, timeout: float, deadline: float
) -> str | None:
    """Wait for the answer of that number, or say why there is none."""
    start = time.monotonic()
    while True:
        status = worker.poll()
        if answers.read_bytes().count(b"\n") > number:
            return None
        if status is not None:
            return f"the process ended with status {status}"
        if time.monotonic() > deadline:
            raise OutOfTime
        if time.monotonic() > start + timeout:
            return f"no answer in {timeout:g} s"
        time.sleep(_POLL)


def _stop(worker: psutil.Process) -> None:
    with contextlib.suppress(psutil.NoSuchProcess):
        for process in [*worker.children(recursive=True), worker]:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        worker.wait()
