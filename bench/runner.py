"""Giving each case a process of its own, with the same threads for every tool."""

from __future__ import annotations

import contextlib
import importlib.util
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import psutil

from bench.case import ROOT, Case, Tool
from gpukern.engine.job import default_threads

_THREAD_VARIABLES = ("GPUKERN_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")

Batch = tuple[Case, list[Tool]]
Outcome = tuple[Case, Tool, dict[str, Any]]


def environment(gpu: bool) -> dict[str, str]:
    env = os.environ | dict.fromkeys(_THREAD_VARIABLES, str(default_threads()))
    env.pop("GPUKERN_BACKEND", None)
    return env if gpu else env | {"CUDA_VISIBLE_DEVICES": "", "JAX_PLATFORMS": "cpu"}


def run(
    modules: Sequence[ModuleType], wanted: Callable[[Case, Tool], bool], quick: bool
) -> Iterator[Outcome]:
    """Measure the modules' cases. A quick run times nothing worth keeping, so they share one process."""
    batches: list[Batch] = []
    for case in (case for module in modules for case in module.CASES):
        tools = []
        for tool in (tool for tool in case.tools if wanted(case, tool)):
            if tool.needs and importlib.util.find_spec(tool.needs) is None:
                yield case, tool, {"status": "absent", "reason": "not installed"}
            else:
                tools.append(tool)
        batches += [(case, tools)] if tools and case.together else [(case, [tool]) for tool in tools]
    while batches:
        answers = _ask_worker(modules, batches if quick else batches[:1], quick)
        for (case, tools), records in zip(batches, answers, strict=False):
            yield from ((case, tool, records[tool.name]) for tool in tools)
        del batches[: len(answers)]


def _ask_worker(modules: Sequence[ModuleType], batches: Sequence[Batch], quick: bool) -> list[dict[str, Any]]:
    """Records for the batches in order, up to the one, if any, that ended the process."""
    with tempfile.TemporaryDirectory(prefix="gpukern-bench-") as scratch:
        answers, log = Path(scratch, "answers"), Path(scratch, "log")
        answers.touch()
        order = {
            "modules": [module.__name__ for module in modules],
            "batches": [(case.name, [tool.name for tool in tools]) for case, tools in batches],
            "quick": quick,
            "answers": str(answers),
        }
        with log.open("wb") as output:
            worker = psutil.Popen(
                [sys.executable, "-m", "bench.worker", json.dumps(order)],
                cwd=ROOT,
                env=environment(batches[0][0].gpu) | {"TMPDIR": scratch},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        timeout = max(case.timeout for case, _ in batches)
        try:
            ending = f"the process ended with status {worker.wait(timeout)}"
        except psutil.TimeoutExpired:
            ending = f"no answer in {timeout:g} s"
        finally:
            _stop(worker)
        lines = answers.read_text(encoding="utf-8").splitlines()
        found = [json.loads(line, parse_constant=lambda _: None) for line in lines]  # JSON has no NaN
        if len(found) < len(batches):
            crash = {"status": "crashed", "reason": log.read_text(errors="replace")[-2000:] + ending}
            found.append({tool.name: crash for tool in batches[len(found)][1]})
        return found


def _stop(worker: psutil.Process) -> None:
    with contextlib.suppress(psutil.NoSuchProcess):
        for process in [*worker.children(recursive=True), worker]:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        worker.wait()
