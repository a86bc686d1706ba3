"""`gk.build` does from Python what the command does."""

from pathlib import Path

import numpy as np
import pytest

import gpukern as gk
from gpukern.io.layers import VALUES
from gpukern.io.samples import Samples
from gpukern.scale.accumulator import Accumulator
from gpukern.scale.batches import Outline
from gpukern.scale.recipe import Recipe
from tests import oracle
from tests.scale.surveys import BOUNDS, assert_right, survey, table

FRAME, KERNEL = table(600), gk.Gaussian(bandwidth=0.05)
OPTIONS = {"inputs": ["x", "y"], "targets": "z", "shape": (21, 11), "backend": "numpy"}
COMMAND = "build a.csv b.csv --inputs x,y --targets z --bandwidth 0.05 --shape 21,11 --backend numpy"


@pytest.fixture
def files(cli):
    FRAME[:200].to_csv("a.csv", index=False)
    FRAME[200:].to_csv("b.csv", index=False)
    return [Path("a.csv"), "b.csv"]


@pytest.mark.parametrize("suffix", [".npz", ".zarr"])
def test_it_writes_what_the_command_writes(cli, files, suffix):
    model = gk.build(files, Path(f"python{suffix}"), KERNEL, **OPTIONS)
    report = cli.json(f"{COMMAND} -o command{suffix}")
    for found in (model, gk.load(f"python{suffix}")):
        np.testing.assert_array_equal(found.values_, gk.load(f"command{suffix}").values_, strict=True)
    assert_right(model, FRAME[["x", "y"]], FRAME.z)
    assert (model.build_.samples, model.build_.far_share) == (600, report["far_share"])
    assert model.predict(FRAME[["x", "y"]]).shape == (600,)


def test_a_store_that_the_command_began_is_resumed_from_python(cli, files):
    cli.ok(f"{COMMAND} --chunks 8 -o g.zarr")
    with pytest.raises(ValueError, match="is a finished store"):
        gk.build(files, "g.zarr", KERNEL, **OPTIONS)
    assert gk.build(files, "g.zarr", KERNEL, resume=True, **OPTIONS).build_.resumed == 6


def test_it_takes_the_reading_flags_and_needs_no_output(cli):
    Path("s.txt").write_text("x;y;z\n0;0;1,5\n1;0;-99\n1;1;2,5\n")
    model = gk.build("s.txt", kernel=KERNEL, shape=2, nodata=-99, drop_missing=True, decimal=",")
    assert (model.build_.samples, model.build_.dropped) == (2, 1)
    np.testing.assert_allclose(model.values_, [[1.5, 2], [2, 2.5]], rtol=1e-5)
    assert [path.name for path in Path().iterdir()] == ["s.txt"]


def test_a_dry_run_gives_the_plan_and_writes_nothing(files):
    model = gk.build(files, "g.zarr", KERNEL, dry_run=True, **OPTIONS)
    assert (model.build_.plan.grid.shape, model.build_.plan.result_memory) == ((21, 11), 4 * 21 * 11)
    assert not Path("g.zarr").exists()


@pytest.mark.full
def test_a_client_builds_the_chunks(files, client):
    model = gk.build(files, None, KERNEL, client=client, chunks=8, **OPTIONS)
    assert model.build_.chunks == 6
    assert_right(model, FRAME[["x", "y"]], FRAME.z)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"output": "a.csv"}, "saved as .npz"),
        ({"files": []}, "at least one"),
        ({"bandwith": 1}, "bandwith"),
        ({"workers": 0}, "workers must be"),
        ({"workers": 1, "scheduler": "x"}, "one of workers"),
        ({"targets": "depth"}, "no column 'depth'"),
        ({"memory": "lots"}, "memory must be"),
    ],
)
def test_bad_arguments_are_named_and_leave_nothing(files, change, message):
    with pytest.raises((ValueError, TypeError), match=message):
        gk.build(**{"files": files, "output": "g.zarr", "kernel": KERNEL} | OPTIONS | change)
    assert sorted(path.name for path in Path().iterdir()) == ["a.csv", "b.csv"]


def test_added_merged_and_read_samples_all_count_alike():
    (X, y), grid = survey(900), gk.Grid(BOUNDS, shape=(21, 11))
    weights, kernel = 10 ** (3 * X[:, 0]), KERNEL + gk.Gaussian(bandwidth=0.02)
    a, b, c, d = (Samples.of(X[rows], y[rows], weights[rows]) for rows in np.array_split(np.argsort(y), 4))
    recipe = Recipe(kernel, np.dtype("f8"), backend="numpy").in_batches(
        Outline.of(Samples.joined([a, b, c, d]))
    )
    other = Accumulator(recipe, grid).add(b)
    block = Accumulator(recipe, grid).add(a).merge(other).finish(lambda mask: iter([c, d]))
    oracle.assert_smooth(block.tables[VALUES], kernel, grid.points(), X, y, weights)
    oracle.assert_smooth(other.finish().tables[VALUES], kernel, grid.points(), b.points, b.values, b.weights)
