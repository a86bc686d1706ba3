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

    def run(*arguments, **stages):
        monkeypatch.setattr(gpu_check, "stages", lambda *_: stages)
        return gpu_check.main([*arguments, "-o", str(tmp_path)]), (tmp_path / "report.md").read_text()

    return run


@pytest.fixture
def commands(tmp_path):
    stages = gpu_check.stages(tmp_path).values()
    return {step.name: list(step.command) for stage in stages for step in stage.steps}


@pytest.mark.full
def test_without_a_gpu_it_fails_and_reports_why(tmp_path):
    (tmp_path / "bench.json").write_text("an earlier run's")
    done = without_a_gpu([sys.executable, "-m", "tools.gpu_check", "-o", tmp_path])
    assert done.returncode == 1 and "FAILED" in done.stdout
    assert re.match(
        r"# GPU check FAILED\n\n.*no GPU works: .*(driver|GPU)", (tmp_path / "report.md").read_text()
    )
    assert not (tmp_path / "bench.json").exists()


def test_it_passes_if_every_step_does_and_they_are_told_to_require_a_gpu_and_to_share_it(check):
    code = "from os import environ as e; print(e['GPUKERN_REQUIRE_GPU'], e['XLA_PYTHON_CLIENT_PREALLOCATE'])"
    status, report = check(only=Stage(1, [python("one", code)]))
    assert status == 0 and report.startswith("# GPU check passed")
    assert "A card" in report and "| one | passed" in report and "\n1 false\n" in report


@pytest.mark.parametrize(
    ("step", "fault"),
    [
        (python("bad", "exit(3)"), "exit status 3"),
        (Step("bad", ["no-such-tool"]), "no-such-tool is not installed"),
        (python("bad", "print('gave up')")._replace(cut_short="gave up"), "out of time"),
    ],
    ids=["failing", "missing", "cut short"],
)
def test_one_bad_step_fails_it_and_the_rest_still_run(step, fault, check):
    status, report = check(a=Stage(1, [step, python("beside", "")]), b=Stage(1, [python("later", "")]))
    assert status == 1 and report.startswith("# GPU check FAILED") and f"| bad | FAILED: {fault}" in report
    assert "| beside | passed" in report and "| later | passed" in report


def test_stages_that_are_run_alone_add_up_to_one_report(check):
    stages = {name: Stage(1, [python(name, "")]) for name in ("first", "second")}
    status, report = check("second", **stages)
    assert status == 0 and report.startswith("# GPU check incomplete") and "| first | not run |" in report
    assert check("first", **stages)[1].startswith("# GPU check passed")


def test_the_report_holds_a_steps_findings_while_it_still_runs(check, tmp_path):
    code = f"""
import pathlib, time
print("a", "finding")
while "a " + "finding" not in (text := pathlib.Path({str(tmp_path / "report.md")!r}).read_text()):
    time.sleep(0.05)
assert "| slow | unfinished |" in text
"""
    (tmp_path / "report.md").touch()
    assert check(only=Stage(2, [python("slow", code)]))[0] == 0


def test_a_failing_test_is_shown_before_the_run_ends(tmp_path):
    (tmp_path / "test_cut.py").write_text("import os\ndef test_a(): assert 1 == 2\ndef test_b(): os._exit(9)")
    done = without_a_gpu([sys.executable, "-m", "pytest", *gpu_check._PLUGINS, tmp_path])
    assert done.returncode == 9 and "::test_a" in done.stdout and "assert 1 == 2" in done.stdout


def test_a_step_that_is_out_of_time_is_stopped_with_its_children(tmp_path):
    log = tmp_path / "slow.log"

    def until_started():
        while not re.search(r"^\d+\n", log.read_text(), re.MULTILINE):
            time.sleep(0.01)

    child = "import os, time; print(os.getpid(), flush=True); time.sleep(600)"
    step = python("slow", f"import subprocess, sys; subprocess.run([sys.executable, '-c', {child!r}])")
    assert not gpu_check.run([step], tmp_path, time.monotonic(), meanwhile=until_started)
    _, number, *_, verdict = log.read_text().splitlines()
    assert "FAILED: out of time" in verdict
    left = [process for process in psutil.process_iter() if process.pid == int(number)]
    assert all(process.status() == psutil.STATUS_ZOMBIE for process in psutil.wait_procs(left, 5)[1])


def test_the_most_telling_stage_is_first_and_each_ends_well_inside_ten_minutes(tmp_path, commands):
    stages = gpu_check.stages(tmp_path)
    assert list(stages) == ["kernels", "timings", "tests", "sanitizers"]
    assert max(stage.minutes for stage in stages.values()) <= 8
    assert float(commands["timings"][commands["timings"].index("--minutes") + 1]) < stages["timings"].minutes


def test_a_rehearsal_takes_the_stages_that_need_no_card_and_says_what_it_is(check):
    code = "import os; assert not os.environ['GPUKERN_REQUIRE_GPU']"
    status, report = check(
        "--emulate", a=Stage(1, [python("a", code)], emulable=True), b=Stage(1, [python("b", "exit(1)")])
    )
    assert status == 0 and "no GPU took part" in report and "| b |" not in report


@pytest.mark.full
def test_the_card_is_given_the_tests_that_use_it_and_not_the_emulators_own(commands):
    command = commands["tests"][: commands["tests"].index("--tb=short")]
    listed = without_a_gpu([*command, "--collect-only", "tests/cuda", "tests/geometry"]).stdout
    for name in ("test_primitives.py::", "test_spaces.py::", "test_cupy_arrays_give_cupy_arrays"):
        assert name in listed
    for name in ("test_emulator.py::", "test_ledger.py::", "test_compile.py::", "[numpy", "[numba"):
        assert name not in listed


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
    done = without_a_gpu(commands["timings"])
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
