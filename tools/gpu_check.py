"""On a machine with a GPU: check the CUDA backend in stages, the most telling first, and write a report.

Each stage can be run alone, and ends well inside ten minutes. The check fails if no GPU works. It installs
nothing, needs no network, and skips the tests whose packages are missing.
"""

from __future__ import annotations

import argparse
import contextlib
import datetime
import importlib.util
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import psutil

from bench.cases import gpu
from gpukern import backends

ROOT = Path(__file__).resolve().parents[1]
_PYTEST = (sys.executable, "-m", "pytest", "--full", "-m", "card", "--quiet", "--tb=short", "-rfEs")
_PLUGINS = ("-p", "no:cacheprovider", "-p", "tools.early_failures")
#: Between them these launch every kernel, on little data: a sanitizer is up to a hundred times slower.
SANITIZED = (
    "tests/cuda/test_primitives.py",
    "tests/kriging/test_patch_primitives.py",
    "tests/operations/test_custom_kernels.py",
    "-k",
    "(test_primitives and not million) or any_dimension or dense_algebra",
)
#: Minutes before its stage ends at which the benchmark is to stop, and write what it has.
_BENCH_SPARE = 0.25
#: Seconds between two writings of the report, and the lines of each log that it shows.
_REFRESH, _LOG_LINES = 2, 60
#: What starts a log's last line, once its step has ended.
_ENDED, _PASSED = "== ", "passed"


class Step(NamedTuple):
    name: str
    command: Sequence[str]
    #: Words in its output that mean that it left work undone, whatever its exit status.
    cut_short: str | None = None


class Stage(NamedTuple):
    """Steps that run side by side for at most so many ``minutes``. The emulator serves if ``emulable``."""

    minutes: float
    steps: Sequence[Step]
    emulable: bool = False


def find_sanitizer() -> str:
    """On the path or in the CUDA toolkit. If there is none, the bare name, so that its steps fail."""
    name = "compute-sanitizer"
    with contextlib.suppress(ImportError):
        from cuda.pathfinder import find_nvidia_binary_utility

        return shutil.which(name) or find_nvidia_binary_utility(name) or name
    return name


def stages(folder: Path, minutes: float | None = None, emulate: bool = False) -> dict[str, Stage]:
    """``minutes`` replaces each one's own limit."""
    kernels = [sys.executable, "-m", "tools.emulated" if emulate else "gpukern", "info", "--check"]
    headlines, timing = "|".join(case.name for case in gpu.CASES if case.targets), minutes or 6
    bench = [sys.executable, "-m", "bench", "run", "--gpu", "-k", f"^({headlines}):"]
    bench += ["--minutes", f"{max(timing - _BENCH_SPARE, timing / 2):g}", "-o", str(folder / "bench.json")]
    suite = [*_PYTEST, *_PLUGINS]
    if importlib.util.find_spec("xdist") is not None:
        suite += ["--numprocesses", "auto", "--maxprocesses", "8", "--dist", "worksteal"]
    # CuPy and Numba probe the driver with calls that may fail, which is no fault.
    sanitizer = [find_sanitizer(), "--error-exitcode", "1", "--report-api-errors", "no", "--tool"]
    sanitized = [*_PYTEST, *_PLUGINS, "-p", "tools.unpooled", *SANITIZED]
    tools = ("memcheck", "racecheck", "synccheck")
    return {
        "kernels": Stage(minutes or 3, [Step("kernels", kernels)], emulable=True),
        "timings": Stage(timing, [Step("timings", bench, cut_short="bench: out of time")]),
        "tests": Stage(minutes or 8, [Step("tests", suite)], emulable=True),
        "sanitizers": Stage(minutes or 8, [Step(tool, [*sanitizer, tool, *sanitized]) for tool in tools]),
    }


def _environment(emulate: bool) -> dict[str, str]:
    """gpukern need not be installed. Output is not held back, and JAX does not take most of the card."""
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    own = {"PYTHONPATH": path, "PYTHONUNBUFFERED": "1", "PYTHONUTF8": "1", "GPUKERN_BACKEND": ""}
    own["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    own |= (
        {"GPUKERN_REQUIRE_GPU": "", "CUDA_VISIBLE_DEVICES": ""} if emulate else {"GPUKERN_REQUIRE_GPU": "1"}
    )
    return os.environ | own


def _log(folder: Path, step: Step) -> Path:
    return folder / f"{step.name}.log"


def _read(log: Path) -> str:
    return log.read_text(encoding="utf-8", errors="replace")


def _stop(process: psutil.Popen) -> None:
    with contextlib.suppress(psutil.NoSuchProcess):
        for member in [process, *process.children(recursive=True)]:
            with contextlib.suppress(psutil.NoSuchProcess):
                member.kill()
    process.wait()


def run(
    steps: Sequence[Step],
    folder: Path,
    deadline: float,
    emulate: bool = False,
    meanwhile: Callable[[], object] = tuple,
) -> bool:
    """Whether every step passed. Each one's output goes to a log of its name, which its verdict ends."""
    start, running, faults = time.monotonic(), {}, []

    def end(step: Step, fault: str | None) -> None:
        verdict = f"{f'FAILED: {fault}' if fault else _PASSED} ({time.monotonic() - start:.0f} s)"
        with _log(folder, step).open("a", encoding="utf-8") as log:
            print(f"\n{_ENDED}{verdict}", file=log)
        print(f"{step.name}: {verdict}", flush=True)
        faults.append(fault)

    try:
        for step in steps:
            with _log(folder, step).open("w", encoding="utf-8") as log:
                now = datetime.datetime.now().isoformat(" ", "minutes")
                print(f"{now} $ {subprocess.list2cmdline(step.command)}", file=log, flush=True)
                streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
                try:
                    running[psutil.Popen(step.command, cwd=ROOT, env=_environment(emulate), **streams)] = step
                except FileNotFoundError:
                    end(step, f"{step.command[0]} is not installed")
        while running:
            meanwhile()
            for process in psutil.wait_procs(running, min(max(deadline - time.monotonic(), 0), _REFRESH))[0]:
                step = running.pop(process)
                if step.cut_short and step.cut_short in _read(_log(folder, step)).partition("\n")[2]:
                    end(step, "out of time; see --minutes")
                else:
                    end(step, f"exit status {int(process.returncode)}" if process.returncode else None)
            if time.monotonic() >= deadline:
                break
    finally:
        for process, step in running.items():
            _stop(process)
            end(step, "out of time; see --minutes" if time.monotonic() >= deadline else "interrupted")
    return not any(faults)


def report(folder: Path, card: str, works: bool, steps: Sequence[Step]) -> str:
    """From the logs in the folder, so that it holds earlier stages, and one that is running."""
    logs = {step.name: _read(log).splitlines() for step in steps if (log := _log(folder, step)).exists()}
    verdicts = {step.name: "not run" for step in steps}
    for name, lines in logs.items():
        last = lines[-1] if lines else ""
        verdicts[name] = last.removeprefix(_ENDED) if last.startswith(_ENDED) else "unfinished"
    if not works or any(verdict.startswith("FAILED") for verdict in verdicts.values()):
        outcome = "FAILED"
    else:
        outcome = (
            _PASSED if all(verdict.startswith(_PASSED) for verdict in verdicts.values()) else "incomplete"
        )
    text = [f"# GPU check {outcome}", "", card, "", "| step | result |", "|---|---|"]
    text += [f"| {name} | {verdict} |" for name, verdict in verdicts.items()]
    for name, lines in logs.items():
        failures = [line for line in lines[1:-_LOG_LINES] if line.startswith("FAILED")]
        text += ["", f"## {name}", "", "```", *lines[:1], *failures, *lines[1:][-_LOG_LINES:], "```"]
    return "\n".join([*text, ""])


def _parse(arguments: Sequence[str] | None) -> tuple[argparse.ArgumentParser, argparse.Namespace]:
    parser = argparse.ArgumentParser(prog="python -m tools.gpu_check", description=__doc__)
    parser.add_argument("stages", nargs="*", metavar="STAGE", help="kernels, timings, tests or sanitizers")
    parser.add_argument(
        "-o", type=Path, metavar="FOLDER", help="default: build/gpu-check, or build/rehearsal"
    )
    parser.add_argument("--minutes", type=float, help="the time allowed for each stage (default: 3 to 8)")
    parser.add_argument("--emulate", action="store_true", help="rehearse the stages that need no card")
    given = parser.parse_args(arguments)
    if given.minutes is not None and not 0 < given.minutes < 1e4:
        parser.error(f"--minutes must be a number of minutes, such as 10, not {given.minutes:g}")
    return parser, given


def main(arguments: Sequence[str] | None = None) -> int:
    parser, given = _parse(arguments)
    folder = (given.o or ROOT / "build" / ("rehearsal" if given.emulate else "gpu-check")).resolve()
    # The limits are for a card, and the emulator is many times slower.
    known = stages(folder, given.minutes or (120 if given.emulate else None), given.emulate)
    known = {name: stage for name, stage in known.items() if stage.emulable or not given.emulate}
    if unknown := [name for name in given.stages if name not in known]:
        parser.error(f"cannot run a stage {unknown[0]!r}: choose from {', '.join(known)}")
    chosen = {name: stage for name, stage in known.items() if name in (given.stages or known)}
    try:
        folder.mkdir(parents=True, exist_ok=True)
        stale = [_log(folder, step) for stage in chosen.values() for step in stage.steps]
        for path in stale + [folder / "bench.json"] * ("timings" in chosen):
            path.unlink(missing_ok=True)  # an earlier run's must not pass for this one's
    except OSError as error:
        parser.error(f"cannot write to {folder}: {error.strerror}")

    works, card = True, "A rehearsal on the emulator: no GPU took part."
    if not given.emulate:
        status = backends.status("cuda")
        works, card = (
            status.available,
            status.detail if status.available else f"no GPU works: {status.detail}",
        )
    print(card, flush=True)

    def write_report() -> None:
        text = report(folder, card, works, [step for stage in known.values() for step in stage.steps])
        (folder / "report.md").write_text(text, encoding="utf-8")

    passed = works
    try:
        for stage in chosen.values() if works else ():
            passed &= run(
                stage.steps, folder, time.monotonic() + 60 * stage.minutes, given.emulate, write_report
            )
    finally:
        write_report()
    print(f"{_PASSED if passed else 'FAILED'}: see {folder / 'report.md'}")
    return int(not passed)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the steps' processes go too
    sys.exit(main())
