"""The command for a machine with a GPU, as far as it can be tried without one."""

import os
import re
import subprocess
import sys
import time

import psutil
import pytest

from bench import measure
from bench.cases import gpu
from gpukern import backends
from gpukern.backends.protocol import Status
from tests.cuda.device import cuda_device
from tools import gpu_check
from tools.gpu_check import ROOT, Stage, Step

pytest.importorskip("cupy")


def without_a_gpu(command):
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "", "GPUKERN_REQUIRE_GPU": "1"}
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)


def python(name, code):
    return Step(name, [sys.executable, "-c", code])


@pytest.fixture
def check(monkeypatch, tmp_path):
    """Runs the command with other stages, as if there were a card. Gives its status and its report."""
    monkeypatch.setattr(backends, "status", lambda name: Status(name, True, "A card"))

    def run(*stages):
        monkeypatch.setattr(gpu_check, "stages", lambda folder: stages)
        return gpu_check.main(["-o", str(tmp_path)]), (tmp_path / "report.md").read_text()

    return run


@pytest.fixture
def commands(tmp_path):
    return {step.name: list(step.command) for stage in gpu_check.stages(tmp_path) for step in stage.steps}


@pytest.mark.full
def test_without_a_gpu_it_fails_and_reports_why(tmp_path):
    (tmp_path / "bench.json").write_text("an earlier run's")
    done = without_a_gpu([sys.executable, "-m", "tools.gpu_check", "-o", tmp_path])
    assert done.returncode == 1 and "FAILED" in done.stdout
    assert re.match(
        r"# GPU check FAILED\n\n.*no GPU works: .*(driver|GPU)", (tmp_path / "report.md").read_text()
    )
    assert not (tmp_path / "bench.json").exists()


def test_it_passes_if_every_step_does_and_they_are_told_to_require_a_gpu(check):
    status, report = check(
        Stage(1, [python("one", "import os; print(os.environ['GPUKERN_REQUIRE_GPU'] * 3)")])
    )
    assert status == 0 and report.startswith("# GPU check passed")
    assert "A card" in report and "| one | passed |" in report and "\n111\n" in report


@pytest.mark.parametrize(
    ("step", "fault"),
    [
        (python("bad", "exit(3)"), "exit status 3"),
        (Step("bad", ["no-such-tool"]), "no-such-tool is not installed"),
    ],
    ids=["failing", "missing"],
)
def test_one_bad_step_fails_it_and_the_rest_still_run(step, fault, check):
    status, report = check(Stage(0.5, [step, python("beside", "")]), Stage(1, [python("later", "")]))
    assert status == 1 and report.startswith("# GPU check FAILED") and f"| bad | FAILED: {fault} |" in report
    assert "| beside | passed |" in report and "| later | passed |" in report


def test_a_step_that_is_out_of_time_is_stopped_with_its_children(tmp_path, monkeypatch):
    log, wait = tmp_path / "slow.log", psutil.Popen.wait

    def once_started(process, timeout=None):
        while not log.read_text().endswith("\n"):
            time.sleep(0.01)
        return wait(process, timeout)

    monkeypatch.setattr(psutil.Popen, "wait", once_started)
    child = "import os, time; print(os.getpid(), flush=True); time.sleep(600)"
    step = python("slow", f"import subprocess, sys; subprocess.run([sys.executable, '-c', {child!r}])")
    (outcome,) = gpu_check.run([step], tmp_path, time.monotonic())
    assert outcome.fault.startswith("out of time")
    left = [process for process in psutil.process_iter() if process.pid == int(log.read_text())]
    assert all(process.status() == psutil.STATUS_ZOMBIE for process in psutil.wait_procs(left, 5)[1])


def test_the_time_allowed_is_ten_minutes_in_all(check, monkeypatch, tmp_path):
    deadlines = []
    monkeypatch.setattr(gpu_check, "run", lambda steps, folder, deadline: deadlines.append(deadline) or [])
    check(*gpu_check.stages(tmp_path))
    assert deadlines == sorted(deadlines) and len(deadlines) == 3 and deadlines[-1] < time.monotonic() + 600


@pytest.mark.full
def test_without_a_gpu_every_sanitized_test_fails_and_none_skips(commands):
    command = commands["memcheck"]
    done = without_a_gpu([*command[command.index(sys.executable) :], "--tb=no", "-rE"])
    assert done.returncode == 1
    assert re.fullmatch(r"\d+ deselected, \d+ errors in .*", done.stdout.splitlines()[-1])
    names = "fill reduce matmul carry scatter_and_gather curve_and_boxes search pack look_up patches"
    for name in (*names.split(), "the_first_argument"):
        assert f".py::test_{name}_" in done.stdout


def test_the_real_sanitizer_takes_its_options(commands):
    if not os.path.isabs(gpu_check.find_sanitizer()):
        pytest.skip("compute-sanitizer is not installed")
    for command in (commands[tool] for tool in ("memcheck", "racecheck", "synccheck")):
        options = command[: command.index(sys.executable)]
        assert without_a_gpu([*options, "--version"]).returncode == 0
    assert without_a_gpu([*options[:-1], "no-such-tool", "--version"]).returncode != 0


def test_its_benchmark_fails_without_a_gpu(commands):
    done = without_a_gpu(commands["benchmark"])
    assert done.returncode == 2 and "--gpu needs a working device" in done.stderr


@pytest.mark.parametrize("case", gpu.CASES, ids=lambda case: case.name)
@pytest.mark.full
def test_the_benchmarks_cases_are_right_at_a_small_size(case, monkeypatch):
    tools = [tool for tool in case.tools if tool.name in ("gpukern", "cupy", "copy")]
    with cuda_device() as xp:
        monkeypatch.setitem(sys.modules, "cupy", xp)
        records = measure.measure(case, tools, quick=True)
    for record in records.values():
        assert record["status"] == "ok", record
        assert record.get("error", 0) < 1e-4
