import shlex
from pathlib import Path

import numpy as np
import pytest

import gpukern as gk


def test_it_ends_with_a_command_that_builds_the_winner(cli, survey):
    survey.rename(columns={"z": "depth, m"}).to_csv("my survey.txt", sep=";", decimal=",", index=False)
    given = "my survey.txt", "--targets", '"depth, m"', "--interpolators", "idw,barnes"
    lines = cli.ok("compare --inputs x,y --decimal , --backend numpy", *given).out.splitlines()
    rows = {words[0]: words[1:] for words in map(str.split, lines) if words}
    assert (np.array(rows["barnes"][:2], float) < np.array(rows["idw"][:2], float)).all()

    cli.ok("", *shlex.split(lines[-1].partition("gpukern ")[2]), "--backend", "numpy", "--shape", "9")
    model = gk.load("model.npz")
    assert (model.interpolator, list(model.target_names_)) == ("barnes", ["depth, m"])


@pytest.mark.full
def test_kriging_wins_on_a_smooth_field_and_its_variogram_is_drawn(cli, survey):
    report = cli.json("compare survey.csv --inputs x,y --targets z --plot v.png")
    errors = {name: own["blocks"]["rmse"]["z"] for name, own in report["interpolators"].items()}
    assert (report["best"], len(errors)) == ("kriging", 5)
    assert errors.pop("kriging") < 0.2 * min(errors.values())
    assert Path("v.png").read_bytes().startswith(b"\x89PNG")


def test_the_command_reports_what_the_function_finds(cli, survey):
    report = cli.json(
        "compare survey.csv --inputs x,y --targets z --weights w --interpolators idw --backend numpy"
    )
    found = gk.compare(survey[["x", "y"]], survey.z, survey.w, interpolators="idw", backend="numpy")
    for scheme, trial in found.trials["idw"].items():
        assert report["interpolators"]["idw"][scheme]["rmse"] == pytest.approx({"z": trial.rmse[0]}, rel=1e-5)
    assert found.trials["idw"]["blocks"].rmse > found.trials["idw"]["rows"].rmse
    assert str(found).endswith("gk.GridRegressor(interpolator='idw')")


def test_five_places_are_each_held_out_with_their_repeats():
    x, y = np.array([0.0, 1, 3, 6, 10]), np.array([1.0, 4, 2, 8, 5])
    weights = (1 - np.eye(5)) / (np.subtract.outer(x, x) ** 2 + np.eye(5))
    expected = np.sqrt(np.mean((weights @ y / weights.sum(axis=1) - y) ** 2))
    found = gk.compare(
        np.tile(x, 2)[:, None], np.tile(y, 2), interpolators="idw", block_size=0.5, backend="numpy"
    )
    assert [trial.rmse[0] for trial in found.trials["idw"].values()] == pytest.approx([expected] * 2)


def test_what_cannot_be_compared_is_named(cli, survey):
    command = "compare survey.csv --inputs x,y --targets z"
    assert "interpolators must be some of" in cli.error(command, "--interpolators", "spline")
    assert "lie in only 2 blocks" in cli.error(command, "--block-size", "1")
    survey[:4].to_csv("survey.csv", index=False)
    assert "lie in only 4 places" in cli.error(command)
