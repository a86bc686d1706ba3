"""The Zarr store: what is in it, predicting from it, and finishing one that was cut short."""

import errno
import json
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr

import gpukern as gk
from gpukern.cli import main
from gpukern.io.store import ChunkWriter
from tests.scale.surveys import assert_right, table

FRAME = table(400)
BUILD = "build s.parquet --bandwidth 0.05 --bounds 0:2,0:1 --shape 41,21 --chunks 16 --backend numpy"
RICH = "--inputs x,y --targets z,u --degree 1 --gradients --effective-size --max-distance 0.3"


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """A folder with the samples, plain.zarr of 3 x 2 chunks, and rich.zarr with every kind of table."""
    folder = tmp_path_factory.mktemp("stores")
    FRAME.to_parquet(folder / "s.parquet")
    FRAME.eval("u = x * y").to_parquet(folder / "two.parquet")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        assert main(f"{BUILD} -o plain.zarr".split()) == 0
        assert main(f"{BUILD.replace('s.parquet', 'two.parquet')} {RICH} -o rich.zarr".split()) == 0
    return folder


@pytest.fixture
def here(cli, built):
    shutil.copytree(built, ".", dirs_exist_ok=True)
    return cli


def contents(folder):
    return {str(p.relative_to(folder)): p.is_file() and p.read_bytes() for p in Path(folder).rglob("*")}


def test_chunks_leave_no_seams(built):
    assert_right(gk.load(built / "plain.zarr"), FRAME[["x", "y"]], FRAME.z)


@pytest.mark.filterwarnings("error")
def test_xarray_opens_it(built):
    dataset, model = xr.open_zarr(built / "rich.zarr"), gk.load(built / "rich.zarr")
    assert set(dataset) == {"z", "u", "dz_dx", "dz_dy", "du_dx", "du_dy", "effective_size"}
    assert (dataset.u.dims, dataset.u.chunks) == (("x", "y"), ((16, 16, 9), (16, 5)))
    np.testing.assert_array_equal(dataset.y, model.grid_.axes[1])
    np.testing.assert_array_equal(dataset.u, model.values_[..., 1])
    np.testing.assert_array_equal(dataset.dz_dy, model.gradients_[:, :, 0, 1])
    xr.testing.assert_equal(model.to_xarray(), dataset.drop_vars("effective_size"))


def test_the_header_is_as_documented(built):
    header = json.loads(zarr.open_group(built / "rich.zarr", mode="r").attrs["gpukern"])
    manual = (Path(__file__).parents[2] / "docs" / "reference" / "store.md").read_text(encoding="utf-8")
    assert [key for key in header if f"`{key}`" not in manual] == []
    assert (header["format"], header["version"], header["axes"]) == ("gpukern-grid", 3, ["x", "y"])
    assert header["tables"]["gradients"] == {
        "arrays": ["dz_dx", "dz_dy", "du_dx", "du_dy"],
        "trailing": [2, 2],
    }


def test_a_store_of_version_1_still_loads():
    """Built from the samples (0, 0, 1) and (2, 1, 3), with a Gaussian of bandwidth 1."""
    model = gk.load(Path(__file__).with_name("version-1.zarr"))
    assert model.values_.shape == (3, 2)
    assert_right(model, [[0, 0], [2, 1]], [1, 3])
    assert [*model.feature_names_in_, *model.target_names_] == ["x", "y", "z"]


@pytest.mark.parametrize("lookup", ["nearest", "linear"])
@pytest.mark.parametrize("outside", ["edge", "nan"])
def test_it_predicts_as_the_same_table_does_in_memory(built, tmp_path, rng, lookup, outside, monkeypatch):
    monkeypatch.setattr("gpukern.operations.lookup._STORED_POINTS", 750)
    lazy = gk.load(built / "rich.zarr").set_params(lookup=lookup, outside=outside, backend="numpy")
    lazy.save(tmp_path / "m.npz")
    whole = gk.load(tmp_path / "m.npz").set_params(backend="numpy")
    nodes = lazy.grid_.points()
    X = pd.DataFrame(np.vstack([nodes, nodes + 0.025, rng.uniform(-0.2, 2.2, (300, 2))]), columns=["x", "y"])
    for name in ("predict", "predict_gradient"):
        expected, found = getattr(whole, name)(X), getattr(lazy, name)(X)
        assert found.dtype == np.float32
        np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-6)
    assert lazy.predict(X[:0]).shape == (0, 2)


@pytest.mark.filterwarnings("ignore:X does not have valid")
def test_points_outside_and_bad_ones_are_reported(built):
    model = pickle.loads(pickle.dumps(gk.load(built / "plain.zarr")))
    with pytest.warns(UserWarning, match="1 of 2 points are outside"):
        assert model.predict([[1, 1], [3, 1]])[1] == model.values_[-1, -1]
    with pytest.raises(ValueError, match="outside the grid"):
        model.set_params(outside="raise").predict([[3, 1]])
    with pytest.raises(ValueError, match="row 1 holds NaN"):
        model.predict([[1, 1], [1, np.nan]])


@pytest.mark.parametrize(
    "index",
    [
        3,
        (-1, 2),
        np.s_[5:30:7, 2:],
        np.s_[..., 1],
        np.s_[1, ..., 0],
        np.s_[::-1],
        [1, 20],
        (1, 2, 1, 0),
        None,
    ],
)
def test_a_table_is_indexed_as_an_array_is(built, index):
    lazy = gk.load(built / "rich.zarr").gradients_
    np.testing.assert_array_equal(lazy[index], np.asarray(lazy)[index], strict=True)


@pytest.mark.filterwarnings("ignore:X does not have valid")
def test_only_the_chunks_asked_about_are_read_and_a_damaged_one_is_noticed(here):
    expected = gk.load("plain.zarr").predict([[0.1, 0.1]])
    chunk = Path("plain.zarr/z/c/2/1")
    chunk.write_bytes(chunk.read_bytes()[:-9] + b"123456789")
    assert gk.load("plain.zarr").predict([[0.1, 0.1]]) == expected
    with pytest.raises(ValueError, match="damaged"):
        gk.load("plain.zarr").predict([[2, 1]])
    chunk.unlink()
    with pytest.raises(ValueError, match="1 chunks of z are missing"):
        gk.load("plain.zarr")


def test_the_other_commands_take_a_store(here):
    assert here.json("info plain.zarr")["shape"] == [41, 21]
    assert here.json("score plain.zarr s.parquet")["r2"]["z"] > 0.8
    here.ok("predict rich.zarr two.parquet --gradients -o out.csv")
    here.ok("plot rich.zarr --target u -o map.png")
    here.ok("export rich.zarr -o grid.nc")
    with xr.open_dataset("grid.nc") as exported:
        np.testing.assert_array_equal(exported.u.T, gk.load("rich.zarr").values_[..., 1])


def test_any_column_names_stay_inside_the_store(cli):
    names = ["../east", "zarr.json", ".unfinished", "__a/b"]
    FRAME.eval("u = x").set_axis(names, axis=1).to_parquet("s.parquet")
    cli.ok(f"{BUILD} --inputs 1,2 -o g.zarr")
    assert sorted(os.listdir()) == ["g.zarr", "s.parquet"]
    model = gk.load("g.zarr")
    assert [*model.feature_names_in_, *model.target_names_] == names
    assert len(model.to_xarray()) == 2


def test_a_newer_store_and_other_folders_are_refused(here):
    group = Path("plain.zarr/zarr.json")
    group.write_text(group.read_text().replace('\\"version\\": 3', '\\"version\\": 4'))
    with pytest.raises(ValueError, match=r"version 4.*upgrade"):
        gk.load("plain.zarr")
    zarr.create_group("foreign.zarr")
    Path("notes.zarr").mkdir()
    Path("notes.zarr/thesis.txt").write_text("mine")
    for name in ("foreign.zarr", "notes.zarr"):
        before = contents(name)
        with pytest.raises(ValueError, match="not a gpukern model"):
            gk.load(name)
        assert name in here.error(f"{BUILD} -o {name}")
        assert name in here.error(f"{BUILD} -o {name} --resume")
        assert contents(name) == before


def assert_unfinished(path):
    with pytest.raises((ValueError, FileNotFoundError)):
        gk.load(path)
    with pytest.raises(FileNotFoundError):
        xr.open_zarr(path)


@pytest.fixture
def stopped(here, monkeypatch):
    """g.zarr, whose disk was full at the fourth chunk of six."""
    write, written = ChunkWriter.write, []

    def until_full(*arguments):
        if len(written) == 3:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        written.append(write(*arguments))

    with monkeypatch.context() as patch:
        patch.setattr(ChunkWriter, "write", until_full)
        assert "No space left on device; make room, and go on with --resume" in here.error(
            f"{BUILD} -o g.zarr"
        )
    return here


def test_a_full_disk_stops_a_build_and_resume_writes_only_the_rest(stopped):
    with pytest.raises(ValueError, match=r"unfinished.*`resume=True`"):
        gk.load("g.zarr")
    assert_unfinished("g.zarr")
    assert "go on with --resume" in stopped.error(f"{BUILD} -o g.zarr")
    kept = Path("g.zarr/z/c/0/0").stat()
    Path("g.zarr/z/c/0/1").unlink()
    Path("g.zarr/z/c/1/1").write_bytes(b"torn")
    os.rename("s.parquet", "moved.parquet")
    report = stopped.json(f"{BUILD.replace('s.parquet', 'moved.parquet')} -o g.zarr --resume")
    assert (report["chunks"], report["resumed"]) == (6, 2)
    assert Path("g.zarr/z/c/0/0").stat().st_mtime_ns == kept.st_mtime_ns
    assert contents("g.zarr") == contents("plain.zarr")
    os.rename("moved.parquet", "s.parquet")
    assert report["far_share"] == stopped.json(f"{BUILD} -o fresh.zarr --resume")["far_share"]


def test_a_record_that_a_power_cut_left_empty_costs_only_its_chunk(stopped):
    Path("g.zarr/.unfinished/done/0.0").write_text("")
    assert stopped.json(f"{BUILD} -o g.zarr --resume")["resumed"] == 2
    assert contents("g.zarr") == contents("plain.zarr")


@pytest.mark.parametrize("store", ["g.zarr", "plain.zarr"])
def test_other_samples_or_parameters_are_refused(stopped, store):
    before, resume = contents(store), f"{BUILD} -o {store} --resume"
    for flags, name in [
        ("--bandwidth 0.051", "kernel"),
        ("--shape 41,22", "shape"),
        ("--max-distance 1", "max_distance"),
        ("--dtype float64", "dtype"),
        ("--tol 1e-3", "tol"),
        ("--chunks 8", "chunks"),
    ]:
        assert f"other parameters: {name} was" in stopped.error(f"{resume} {flags}")
    assert "other samples" in stopped.error(f"{resume} --inputs y,x")
    changed = FRAME.copy()
    changed.loc[200, "z"] += 1e-9
    changed.to_parquet("s.parquet")
    assert "other samples" in stopped.error(resume)
    assert contents(store) == before


def test_a_finished_store_is_never_written_again(here):
    before = contents("plain.zarr")
    assert "is a finished store" in here.error(f"{BUILD} -o plain.zarr")
    assert here.json(f"{BUILD} -o plain.zarr --resume")["resumed"] == 6
    assert contents("plain.zarr") == before
    assert "--output grid.zarr" in here.error(f"{BUILD} -o m.npz --resume")


def test_a_second_build_of_the_same_store_is_refused_while_the_first_runs(here, monkeypatch):
    write, second = ChunkWriter.write, []

    def meanwhile(*arguments):
        second.append(here.error(f"{BUILD} -o g.zarr --resume"))
        write(*arguments)

    monkeypatch.setattr(ChunkWriter, "write", meanwhile)
    here.ok(f"{BUILD} -o g.zarr")
    assert "another build is writing" in second[0]
    assert contents("g.zarr") == contents("plain.zarr")


def test_a_chosen_bandwidth_is_kept_on_resume(here, monkeypatch):
    build = "build s.parquet --shape 20 --chunks 10 --backend numpy --cv scott -o g.zarr"
    with monkeypatch.context() as patch:
        patch.setattr("gpukern.io.store.StoreBuild.finish", lambda self: os.close(-1))
        here.error(build)
    monkeypatch.setattr(
        "gpukern.maps.interpolators.bandwidths.KernelMean.searched",
        lambda *_: pytest.fail("it searched again"),
    )
    assert here.json(f"{build} --resume")["resumed"] == 4
    assert_right(gk.load("g.zarr"), FRAME[["x", "y"]], FRAME.z)


@pytest.mark.skipif(sys.platform != "linux", reason="it forks, and limits the size of files")
@pytest.mark.parametrize("stride", [5, pytest.param(1, marks=pytest.mark.full)])
def test_a_build_killed_at_any_step_ends_the_same(here, stride):
    """A child for every ``stride``-th step that changes the disk, which builds g<step>.zarr until then."""
    build = BUILD.replace("--chunks 16", "--chunks 21")
    script = Path(__file__).with_name("killer.py")
    steps = int(subprocess.check_output([sys.executable, script, str(stride), *build.split()]).split()[-1])
    assert steps > 20
    here.ok(f"{build} -o whole.zarr")
    finished = 0
    for store in sorted(Path().glob("g*.zarr")):
        if (store / "zarr.json").exists():
            finished += 1
            np.testing.assert_array_equal(gk.load(store).values_, gk.load("whole.zarr").values_)
        else:
            assert_unfinished(store)
        here.ok(f"{build} -o {store} --resume")
        assert contents(store) == contents("whole.zarr"), store
    assert 0 < finished < steps / stride / 2
