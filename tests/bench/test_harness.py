"""Running cases: processes, timing, judging, and the file of results."""

import collections
import fnmatch
import itertools
import json
import sys
import tomllib

import numpy as np
import pytest

from bench import cases, machine, measure, oracle, page, peak, runner
from bench.__main__ import main
from bench.case import Case, Tool
from bench.targets import Between, Faster, Under, Within
from tests.bench import toy


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs the toy cases, and gives the exit status and the records."""
    monkeypatch.setattr(cases, "modules", lambda: [toy])
    monkeypatch.setattr(machine, "limits", lambda gpu: {"float32": 2e9, "float64": 1e9, "bandwidth": 1e9})
    path = tmp_path / "results.json"

    def run(*arguments):
        return main(["run", "-o", str(path), *arguments]), json.loads(path.read_text())["cases"]

    return run


def test_each_tool_has_its_own_process_and_only_ours_must_be_right(run):
    status, found = run("-k", "fine")
    ours, sloppy, missing, unwilling = (found["toy/fine"][tool.name] for tool in toy.CASES[0].tools)
    assert status == 0
    assert ours["facts"]["pid"] != sloppy["facts"]["pid"]
    assert (ours["error"], ours["calls"], sloppy["error"], sloppy["status"]) == (0, 3, 1, "ok")
    assert (missing["status"], missing["reason"]) == ("absent", "not installed")
    assert (unwilling["status"], unwilling["reason"]) == ("absent", "no licence")
    assert run("-k", "fine:gpukern", "--resume") == (0, found)
    assert run("--quick") == (2, found)  # a check must not pass for a timing


def test_a_failure_fails_the_run_and_the_later_cases_still_run(run):
    status, found = run("--quick", "-k", "wrong|nan|raises|dies|hungry")
    ours = {name.removeprefix("toy/"): tools["gpukern"] for name, tools in found.items()}
    assert status == 1
    assert [record["status"] for record in ours.values()] == ["wrong", "wrong", "crashed", "crashed", "ok"]
    assert "ZeroDivisionError" in ours["raises"]["reason"]
    assert "status 7" in ours["dies"]["reason"]


def test_a_tool_keeps_its_process_until_memory_matters_or_the_process_dies(run):
    status, found = run("-k", "fine:gpukern|dies|again|hungry")
    fine, again, hungry = (found[f"toy/{name}"]["gpukern"] for name in ("fine", "again", "hungry"))
    assert status == 1 and hungry["status"] == "ok"
    assert fine["facts"]["pid"] == again["facts"]["pid"] != hungry["facts"]["pid"]
    assert ["peak_memory" in record for record in (fine, again, hungry)] == [False, False, True]


def test_a_run_stops_at_its_deadline_and_a_whole_new_one_forgets_the_old(run, monkeypatch, capsys):
    _, before = run("-k", "again")
    assert run("-k", "again|fine:gpukern", "--resume", "--minutes", "1e-9") == (0, before)
    assert "--resume goes on with toy/fine\n" in capsys.readouterr().err
    monkeypatch.setattr(toy, "CASES", toy.CASES[:1])
    assert list(run("--minutes", "1e-9")[1]) == ["toy/fine"]  # of which one tool is not installed


def test_long_cases_run_late_and_long_peers_last(monkeypatch):
    monkeypatch.setattr(
        runner, "_answers", lambda batches, *_: [collections.defaultdict(dict)] * len(batches)
    )
    ours, slow = Tool("gpukern", list), Tool("slow", list, last=True)
    long = Case(name="long", title="", workload=bool, tools=[ours], last=True)
    monkeypatch.setattr(toy, "CASES", [long, Case(name="short", title="", workload=bool, tools=[slow, ours])])
    order = [f"{case.name}:{tool.name}" for case, tool, _ in runner.run([toy], lambda *_: True, quick=False)]
    assert order == ["short:gpukern", "long:gpukern", "short:slow"]


@pytest.mark.parametrize(
    ("tool", "seconds", "calls"),
    [("gpukern", 0.5, 4), ("peer", 0.5, 2), ("gpukern", 2, 2), ("gpukern", 6, 1)],
)
def test_slow_calls_are_repeated_less(tool, seconds, calls, monkeypatch):
    made = []
    case = Case(name="a", title="a", workload=bool, tools=[Tool(tool, lambda _: lambda: made.append(1))])
    monkeypatch.setattr(measure.time, "perf_counter", lambda: seconds * len(made))
    measure.measure(case, case.tools, quick=False)
    assert len(made) == calls


def test_the_peak_counts_each_multiply_add_that_is_done(monkeypatch):
    monkeypatch.setattr(peak.timeit, "repeat", lambda call, **_: [call() or 1.0])
    single, double = (peak.operations(np.dtype(name), 2, steps=1000) for name in ("float32", "float64"))
    assert single == 2 * double and single / (2 * 2 * 1000 * 12) in (4, 8, 16)  # the lanes of a vector


def test_a_hung_case_is_ended(run):
    status, found = run("-k", "hangs")
    assert (status, found["toy/hangs"]["gpukern"]["reason"]) == (1, "no answer in 0.5 s")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can forget an earlier peak")
def test_memory_that_a_call_frees_again_is_counted(run):
    _, found = run("-k", "hungry")
    assert found["toy/hungry"]["gpukern"]["call_memory"] == pytest.approx(100e6, rel=0.1)


def test_the_first_call_is_reported_apart_from_the_median(monkeypatch):
    clock = itertools.accumulate([0, 4, 0, 0.1, 0, 0.6, 0, 0.2])
    case = Case(name="a", title="a", workload=bool, tools=[Tool("gpukern", lambda _: list)], budget=0)
    monkeypatch.setattr(measure.time, "perf_counter", clock.__next__)
    record = measure.measure(case, case.tools, quick=False)["gpukern"]
    assert [record[key] for key in ("first_seconds", "seconds", "calls")] == pytest.approx([4, 0.2, 3])


@pytest.mark.parametrize(
    ("target", "met", "measured"),
    [
        (Faster(3, than=["slow", "quick"]), True, "3x (quick)"),
        (Faster(4, than=["slow", "quick", "absent"]), False, "3x (quick; without absent)"),
        (Faster(1, than="absent"), None, "not measured"),
        (Faster(1, than="slow", tool="gpukern-wrong"), False, "wrong"),
        (Within(1.5, of="other:gpukern"), False, "2x"),
        (Under(1e9), True, "500 MB"),
        (Under(0, "compilations"), False, "2"),
        (Between(1, 3, "compilations"), True, "2"),
        (Between(3, 4, "compilations"), False, "2"),
        (Between(0.5, 1, "compilations"), False, "2"),
    ],
)
def test_targets_are_judged_from_the_records(target, met, measured):
    tools = {
        "gpukern": {"seconds": 2.0, "peak_memory": 5e8, "facts": {"compilations": 2}},
        "gpukern-wrong": {"status": "wrong", "seconds": 0.1},
        "slow": {"seconds": 20.0},
        "quick": {"seconds": 6.0},
        "absent": {"status": "absent"},
    }
    assert target.judge({"case": tools, "other": {"gpukern": {"seconds": 1.0}}}, "case") == (met, measured)


def test_every_target_names_tools_that_exist():
    suite = [case for module in cases.modules() for case in module.CASES]
    known = [f"{case.name}:{tool.name}" for case in suite for tool in case.tools]
    named = {
        name if ":" in name else f"{case.name}:{name}"
        for case in suite
        for target in case.targets
        for name in (target.tool, *target.others)
    }
    assert len(set(known)) == len(known)
    assert named <= set(known)
    assert set(cases.HEADLINE) <= {case.name for case in suite}
    reasons = tomllib.loads(page.REASONS.read_text(encoding="utf-8"))
    assert [
        pattern for pattern in reasons if not fnmatch.filter((case.name for case in suite), pattern)
    ] == []
    assert [case.name for case in suite if not case.tools[0].ours] == []  # the page leads with it


def test_the_oracle_passes_the_truth_and_sees_one_wrong_node(rng):
    samples, values, axes = rng.random((50, 2)), rng.random(50), [np.linspace(0, 1, n) for n in (5, 7)]
    nodes = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)
    weights = np.exp(-((nodes[:, :, None] - samples) ** 2).sum(-1) / (2 * 0.2**2))
    smooth, sums = weights @ values / weights.sum(-1), (weights @ values).ravel()

    def verdicts():
        return (
            oracle.grid_accuracy("gaussian", 0.2, axes, samples, values, smooth).right,
            oracle.sum_accuracy("gaussian", 0.2, nodes.reshape(-1, 2), samples, values, sums).right,
        )

    assert verdicts() == (True, True)
    smooth[2, 3] += 1e-9
    sums[17] *= 1 + 1e-9
    assert verdicts() == (False, False)
