"""The performance page and the comparison of two runs, from made-up figures for the real cases."""

import json

import pytest

from bench import cases, results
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


def test_the_page_has_every_case_and_owns_up_to_losses_and_gaps(tmp_path):
    records = everything(gpu=False)
    absent = {"status": "absent", "reason": "not installed", "date": "2026-01-03"}
    records["grids/uniform"] |= {"fast-barnes-py": record(0.05, error=0.01), "kdepy": absent}
    page = report(tmp_path, save(tmp_path / "cpu.json", records))

    title = next(c.title for m in cases.modules() for c in m.CASES if c.name == "grids/uniform")
    assert f"| {title} | fast-barnes-py | 2x | 0.01 | 3e-07 |" in page
    assert f"| {title} | gpukern at least 5x as fast as fast-barnes-py | 0.5x |" in page
    assert "- kdepy: absent in 1 case (not installed)" in page
    assert "| 100 ms ± 1% | 200 ms | 200 MB | 3e-07 | 4% memory |" in page  # 79 MB in 0.1 s, of 20 GB/s
    assert "No GPU has run the GPU cases" in page
    assert "On Abacus (beads), 2 threads:" in page and "2026-01-02 to 2026-01-03" in page
    assert [c.name for m in cases.modules() for c in m.CASES if c.title not in page] == []
    assert "(images/performance-scaling.png)" in page
    assert (tmp_path / "images" / "performance-scaling.png").read_bytes().startswith(b"\x89PNG")


def test_a_case_is_listed_as_unmeasured_only_if_no_machine_has_it(tmp_path):
    every = everything(gpu=False)
    files = [
        save(tmp_path / f"{name}.json", {f"grids/{name}": every[f"grids/{name}"]})
        for name in ("uniform", "volume")
    ]
    rows = [line for line in report(tmp_path, *files).splitlines() if line.startswith("| ")]
    assert [row.count("| 100 ms") for row in rows if row.startswith("| 256³")] == [1]
    assert [row.count("| not measured") for row in rows if row.startswith("| 2400 x 1200")] == [1, 1]


def test_only_a_timed_gpu_case_lifts_the_notice(tmp_path):
    crashed = {"gpu/grid": {"gpukern": {"status": "crashed", "reason": "a | b", "date": "2026-01-02"}}}
    page = report(tmp_path, save(tmp_path / "gpu.json", crashed, gpu="Slide rule"))
    assert "No GPU has run" in page and r"crashed: a \| b" in page
    page = report(tmp_path, save(tmp_path / "gpu.json", everything(gpu=True), gpu="Slide rule"))
    assert "No GPU has run" not in page and "On Slide rule:" in page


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
