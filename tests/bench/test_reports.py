"""The performance page and the comparison of two runs, from made-up figures for the real cases."""

import json

import pytest

from bench import cases, page, results
from bench.__main__ import main

MACHINE = {"cpu": "Abacus", "simd": "beads", "threads": 2, "memory": 8e9, "system": "Wood", "blas": "none"}


def record(seconds, **more):
    times = {"seconds": seconds, "first_seconds": 2 * seconds, "spread": 0.02, "calls": 5}
    memory = {"peak_memory": 2e8, "call_memory": 1e8}
    return {"status": "ok", "error": 3e-7, "date": "2026-01-02"} | times | memory | more


def save(path, records, gpu=None, quick=False):
    run = {
        "format": results.FORMAT,
        "quick": quick,
        "machine": MACHINE | {"gpu": gpu},
        "limits": {"float32": 2e11, "float64": 1e11, "bandwidth": 2e10},
        "versions": {"numpy": "2.0"},
        "cases": records,
    }
    path.write_text(json.dumps(run))
    return str(path)


def everything(gpu):
    return {
        case.name: {tool.name: record(0.1 if tool.ours else 10) for tool in case.tools}
        for module in cases.modules()
        for case in module.CASES
        if case.gpu == gpu
    }


def report(folder, *files):
    assert main(["report", *files, "-o", str(folder / "page.md")]) == 0
    return (folder / "page.md").read_text(encoding="utf-8")


def test_the_page_leads_with_the_headline_and_owns_up_to_misses_losses_and_gaps(
    tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr(page, "REASONS", tmp_path / "reasons.toml")
    page.REASONS.write_text(
        '"grids/unif*" = "The beads stick."\n"grids/volume" = "Not missed, so not shown."'
    )
    records = everything(gpu=False)
    absent = {"status": "absent", "reason": "not installed", "date": "2026-01-03"}
    records["grids/uniform"] |= {"fast-barnes-py": record(0.05, error=0.01), "kdepy": absent}
    records["grids/pressure"]["fast-barnes-py"] = record(0.2)
    del records["lookup/linear-float32"]
    text = report(tmp_path, save(tmp_path / "cpu.json", records))

    titles = {case.name: case.title for module in cases.modules() for case in module.CASES}
    opening, rest = text.split("## Targets missed")
    assert "| 100 ms | fast-barnes-py 50 ms | 0.5x | 3e-07 | 0.01 |" in opening
    assert "No GPU has run the GPU cases" in opening and "Abacus (beads), 2 threads" in opening
    explained, unexplained = rest.split("The cause is not known.")[0].split("Why: The beads stick.")
    assert f"- {titles['grids/uniform']}: 0.5x the speed of fast-barnes-py (≥ 5x)" in explained
    assert f"- {titles['grids/pressure']}: 2x the speed" in unexplained
    assert "Not missed" not in text and "grids/pressure" in capsys.readouterr().err
    assert f"| {titles['grids/uniform']} | fast-barnes-py | 2x | 0.01 | 3e-07 |" in rest
    assert f"| {titles['lookup/linear-float32']} | not measured |" in rest
    assert "- kdepy: absent in 1 case (not installed)" in rest and "2026-01-02 to 2026-01-03" in rest
    assert "100 ms<br>40% of FMA" in rest  # a billion pairs of 8 operations in 0.1 s, of 200 GFLOP/s
    shown = [m for m in cases.modules() if not (getattr(m, "SWEEP", False) or m.CASES[0].gpu)]
    assert [case.name for module in shown for case in module.CASES if case.title not in text] == []
    assert max(line.count(" | ") + 1 for line in text.splitlines()) <= 6
    for picture in ("images/performance.png", "images/performance-scaling.png"):
        assert f"({picture})" in text and (tmp_path / picture).read_bytes().startswith(b"\x89PNG")


def test_the_page_takes_one_cpu_and_only_a_timed_gpu_case_lifts_the_notice(tmp_path, capsys):
    cpu, other = (save(tmp_path / name, {}) for name in ("cpu.json", "other.json"))
    assert main(["report", cpu, other, "-o", str(tmp_path / "page.md")]) == 2
    assert "one CPU's results" in capsys.readouterr().err
    crashed = {"gpu/grid": {"gpukern": {"status": "crashed", "reason": "a | b", "date": "2026-01-02"}}}
    text = report(tmp_path, cpu, save(tmp_path / "gpu.json", crashed, gpu="Slide rule"))
    assert "No GPU has run" in text and r"crashed: a \| b" in text
    text = report(tmp_path, cpu, save(tmp_path / "gpu.json", everything(gpu=True), gpu="Slide rule"))
    assert "No GPU has run" not in text and "Slide rule" in text


def test_a_quick_run_or_another_file_makes_no_page_and_no_comparison(tmp_path, capsys):
    quick, other = save(tmp_path / "quick.json", everything(gpu=False), quick=True), tmp_path / "other.json"
    other.write_text("[]")
    for file, cause in ((quick, "quick run"), (str(other), "not a file of benchmark results")):
        assert main(["report", file, "-o", str(tmp_path / "page.md")]) == main(["compare", file, file]) == 2
        assert capsys.readouterr().err.count(cause) == 2
    assert not (tmp_path / "page.md").exists()


@pytest.mark.parametrize(
    ("after", "status", "line"),
    [
        ({"gpukern": record(1.05)}, 0, "1 compared, 0 worse, 0 better"),
        ({"gpukern": record(1.2)}, 1, "WORSE  a:gpukern: time 1 s, now 1.2 s (1.2x)"),
        ({"gpukern": record(1.2, spread=0.5)}, 0, "1 compared, 0 worse, 0 better"),
        ({"gpukern": record(0.5)}, 0, "better a:gpukern: time 1 s, now 500 ms (0.5x)"),
        ({"gpukern": record(1, peak_memory=3e8)}, 1, "WORSE  a:gpukern: memory 200 MB, now 300 MB (1.5x)"),
        ({"gpukern": record(0.5, status="wrong")}, 1, "WORSE  a:gpukern: ok, now wrong"),
        ({"gpukern": record(1), "peer": record(6)}, 0, "the peers take 3x their earlier time (median)"),
    ],
)
def test_compare_flags_our_regressions_beyond_the_noise(tmp_path, capsys, after, status, line):
    before = save(tmp_path / "before.json", {"a": {"gpukern": record(1), "peer": record(2)}})
    assert main(["compare", before, save(tmp_path / "after.json", {"a": after})]) == status
    assert line in capsys.readouterr().out.splitlines()
