"""On a machine with a GPU: run the CUDA tests, compute-sanitizer and the GPU benchmark, and write a report.

It fails if no GPU works. It installs nothing and needs no network.
"""

from __future__ import annotations

import argparse
import contextlib
import datetime
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import psutil

from gpukern import backends

ROOT = Path(__file__).resolve().parents[1]
_PYTEST = (sys.executable, "-m", "pytest", "--full", "--quiet", "-p", "no:cacheprovider")
#: Between them these launch every kernel, on little data: a sanitizer is up to a hundred times slower.
SANITIZED = (
    "tests/cuda/test_primitives.py",
    "tests/kriging/test_patch_primitives.py",
    "tests/operations/test_custom_kernels.py",
    "-k",
    "(test_primitives and not million) or (cuda and (any_dimension or dense_algebra))",
)
#: Seconds of the time allowed that are kept for starting, stopping and the report.
_SPARE = 10
_LOG_LINES = 60


class Step(NamedTuple):
    name: str
    command: Sequence[str]


class Stage(NamedTuple):
    """Steps that run side by side, and must end when the share ``until`` of the time allowed has passed."""

    until: float
    steps: Sequence[Step]


class Outcome(NamedTuple):
    step: Step
    fault: str | None
    seconds: float


def find_sanitizer() -> str:
    """On the path or in the CUDA toolkit. If there is none, the bare name, so that its steps fail."""
    from cuda.pathfinder import find_nvidia_binary_utility

    name = "compute-sanitizer"
    return shutil.which(name) or find_nvidia_binary_utility(name) or name


def stages(folder: Path) -> list[Stage]:
    # CuPy and Numba probe the driver with calls that may fail, which is no fault.
    sanitizer = [find_sanitizer(), "--error-exitcode", "1", "--report-api-errors", "no", "--tool"]
    sanitized = [*_PYTEST, "-p", "tools.unpooled", *SANITIZED]
    suite = [*_PYTEST, "-k", "cuda", "-rfEs", "--numprocesses", "auto", "--maxprocesses", "8"]
    bench = [sys.executable, "-m", "bench", "run", "--gpu", "-o", str(folder / "bench.json")]
    tools = ("memcheck", "racecheck", "synccheck")
    return [
        Stage(0.45, [Step("tests", suite)]),
        Stage(0.7, [Step(tool, [*sanitizer, tool, *sanitized]) for tool in tools]),
        Stage(1, [Step("benchmark", bench)]),
    ]


def _stop(process: psutil.Popen) -> None:
    with contextlib.suppress(psutil.NoSuchProcess):
        for member in [process, *process.children(recursive=True)]:
            with contextlib.suppress(psutil.NoSuchProcess):
                member.kill()
    process.wait()


def run(steps: Sequence[Step], folder: Path, deadline: float) -> list[Outcome]:
    """Each step's output goes to a log of its name."""
    start, environment = time.monotonic(), os.environ | {"GPUKERN_REQUIRE_GPU": "1", "PYTHONUTF8": "1"}
    environment.pop("GPUKERN_BACKEND", None)
    outcomes, running = [], []
    try:
        for step in steps:
            with (folder / f"{step.name}.log").open("wb") as log:
                streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
                try:
                    running.append((step, psutil.Popen(step.command, cwd=ROOT, env=environment, **streams)))
                except FileNotFoundError:
                    outcomes.append(Outcome(step, f"{step.command[0]} is not installed", 0))
        for step, process in running:
            try:
                status = process.wait(max(deadline - time.monotonic(), 0))
                fault = f"exit status {int(status)}" if status else None
            except psutil.TimeoutExpired:
                fault = "out of time; see --minutes"
            outcomes.append(Outcome(step, fault, time.monotonic() - start))
    finally:
        for _, process in running:
            _stop(process)
    return outcomes


def _verdict(outcome: Outcome) -> str:
    return f"FAILED: {outcome.fault}" if outcome.fault else "passed"


def report(folder: Path, card: str, passed: bool, outcomes: Sequence[Outcome]) -> str:
    lines = [f"# GPU check {'passed' if passed else 'FAILED'}", "", f"{datetime.date.today()}: {card}"]
    if outcomes:
        lines += ["", "| step | result | seconds |", "|---|---|---|"]
        lines += [f"| {found.step.name} | {_verdict(found)} | {found.seconds:.0f} |" for found in outcomes]
    for step, _, _ in outcomes:
        log = (folder / f"{step.name}.log").read_text(encoding="utf-8", errors="replace")
        command = f"$ {subprocess.list2cmdline(step.command)}"
        lines += ["", f"## {step.name}", "", "```", command, *log.splitlines()[-_LOG_LINES:], "```"]
    return "\n".join([*lines, ""])


def main(arguments: Sequence[str] | None = None) -> int:
    start = time.monotonic()
    parser = argparse.ArgumentParser(prog="python -m tools.gpu_check", description=__doc__)
    parser.add_argument("-o", type=Path, default=ROOT / "build" / "gpu-check", metavar="FOLDER")
    parser.add_argument("--minutes", type=float, default=10, help="the time allowed (default: 10)")
    given = parser.parse_args(arguments)
    folder, seconds = given.o.resolve(), 60 * given.minutes - _SPARE
    if not 0 < seconds < 1e6:
        parser.error(f"--minutes must be a number of minutes, such as 10, not {given.minutes:g}")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name in ("report.md", "bench.json"):  # an earlier run's must not pass for this one's
            (folder / name).unlink(missing_ok=True)
    except OSError as error:
        parser.error(f"cannot write to {folder}: {error.strerror}")

    card, outcomes = backends.status("cuda"), []
    described = card.detail if card.available else f"no GPU works: {card.detail}"
    print(described, flush=True)
    for until, steps in stages(folder) if card.available else ():
        for outcome in run(steps, folder, start + until * seconds):
            print(f"{outcome.step.name}: {_verdict(outcome)} ({outcome.seconds:.0f} s)", flush=True)
            outcomes.append(outcome)
    passed = card.available and not any(outcome.fault for outcome in outcomes)
    (folder / "report.md").write_text(report(folder, described, passed, outcomes), encoding="utf-8")
    print(f"{'passed' if passed else 'FAILED'}: see {folder / 'report.md'}")
    return int(not passed)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the steps' processes go too
    sys.exit(main())
