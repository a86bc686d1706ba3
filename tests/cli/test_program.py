"""What holds for the program as a whole, and the commands that take no model."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gpukern as gk
from gpukern.cli import COMMANDS, info


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help_and_a_place_in_the_manual(cli, command):
    assert f"usage: gpukern {command}" in cli.ok(f"{command} --help").out
    page = Path(__file__).parents[2] / "docs" / "reference" / "commands.md"
    assert f"## gpukern {command}" in page.read_text(encoding="utf-8")


def test_help_loads_no_heavy_library():
    code = (
        "import sys; from gpukern.cli import main; main(['--help']); main(['build', '--help']);"
        "print({'numba', 'scipy', 'sklearn', 'pyarrow', 'matplotlib', 'cupy'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).endswith("set()\n")


def test_a_slip_of_the_hand_gets_one_line(cli):
    assert "invalid choice: 'biuld'" in cli.error("biuld")
    assert "required: table" in cli.error("build")


def test_ctrl_c_ends_quietly(cli, monkeypatch):
    def interrupted(args):
        raise KeyboardInterrupt

    monkeypatch.setattr(info, "run", interrupted)
    outcome = cli("info")
    assert (outcome.status, outcome.err) == (130, "gpukern: interrupted\n")


@pytest.mark.full
def test_a_reader_that_stops_early_causes_no_traceback(cli, survey):
    cli.ok("build survey.csv --inputs x,y --targets z --gamma 50 --shape 200 --backend numpy -o m.npz")
    command = [sys.executable, "-m", "gpukern", "export", "m.npz", "-o", "-"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"x,y,z\n"
        process.stdout.close()
        assert process.stderr.read() == b""


def test_info_says_why_a_backend_is_unavailable_and_build_says_the_same(cli, survey):
    backends = {backend["name"]: backend for backend in cli.json("info")["backends"]}
    assert backends["numpy"]["available"] and backends["numba"]["available"]
    assert backends["cuda"]["detail"] in cli.ok("info").out
    if not backends["cuda"]["available"]:
        line = cli.error("build survey.csv --inputs x,y --targets z --gamma 1 --backend cuda -o m.npz")
        assert " ".join(backends["cuda"]["detail"].split()) in line


@pytest.mark.full
def test_the_demo_scores_real_terrain_on_points_that_it_never_saw(cli):
    report = cli.json("demo --samples 5000 --shape 256")
    train, test = (pd.read_csv(f"gpukern-demo/{name}.csv") for name in ("samples", "test"))
    assert (len(train), len(test), len(train.merge(test))) == (5000, 10_000, 0)
    assert report["r2"]["elevation_m"] > 0.9
    assert min(report["held_out_rmse"], key=report["held_out_rmse"].get) == "kriging"
    assert 0.92 < report["coverage"] < 0.98
    assert cli.json("score gpukern-demo/model.npz gpukern-demo/test.csv")["mse_sum"] == report["mse_sum"]
    assert Path(report["plot"]).read_bytes().startswith(b"\x89PNG")


def test_tune_finds_the_bandwidth_of_least_leave_one_out_error(cli):
    rng = np.random.default_rng(0)
    x = rng.random(120)
    z = np.sin(8 * x) + rng.normal(0, 0.3, 120)
    np.save("t.npy", np.column_stack([x, z]))

    def left_out_error(h):
        weights = np.exp(-((x[:, None] - x) ** 2) / (2 * h * h)) * (1 - np.eye(120))
        return np.mean((weights @ z / weights.sum(axis=1) - z) ** 2)

    report = cli.json("tune t.npy --plot curve.png")
    assert report["error"] == pytest.approx(left_out_error(report["bandwidth"][0]), rel=1e-4)
    assert report["error"] <= 1.001 * min(map(left_out_error, np.geomspace(0.005, 0.5, 200)))
    assert min(point["error"] for point in report["curve"]) == pytest.approx(report["error"])
    assert Path("curve.png").read_bytes().startswith(b"\x89PNG")


def test_tune_holds_out_groups_by_their_text_label(cli, survey):
    survey.assign(site=[f"track {i % 5}" for i in range(200)]).to_csv("tracks.csv", index=False)
    report = cli.json("tune tracks.csv --inputs x,y --targets z --groups site --dtype float64")
    expected = gk.select_bandwidth(survey[["x", "y"]], survey["z"], cv="groups", groups=np.arange(200) % 5)
    assert report["bandwidth"] == pytest.approx(expected.bandwidth)
