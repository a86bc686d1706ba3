"""The model file."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
from sklearn.exceptions import NotFittedError

import gpukern as gk
from tests import oracle, zoo

#: Written by gpukern 0.1.0, and never to be regenerated: it stands for the files that users hold.
VERSION_1 = Path(__file__).with_name("version-1.npz")


@pytest.fixture
def saved(hills, tmp_path):
    gk.GridRegressor(gk.Gaussian(gamma=50), shape=(4, 3)).fit(*hills).save(tmp_path / "m.npz")
    return tmp_path / "m.npz"


def rewrite(path, change):
    with np.load(path) as file:
        arrays = dict(file)
    header = json.loads(str(arrays.pop("header")))
    change(header, arrays)
    np.savez(path, header=json.dumps(header), **arrays)


def test_a_version_1_file_opens_whole():
    model = gk.load(VERSION_1)
    X = gk.Grid([(10, 14), (-1, 1)], shape=(9, 5)).points()
    slopes = np.array([[2.0, -3.0], [0.5, 1.0]])
    assert model.get_params() == gk.GridRegressor(
        resolution=0.25, bounds=((10, 14), (-1, 1)), normalize=True, max_distance=0.5, lookup="linear",
        outside="nan", degree=1, gradients=True, effective_size=True, cv="scott", dtype="float64",
    ).get_params()  # fmt: skip
    assert model.grid_ == gk.Grid([(10, 14), (-1, 1)], shape=5)
    assert (model.feature_names_in_.tolist(), model.target_names_.tolist()) == (["x", "y"], ["u", "v"])
    assert model.scale_.tolist() == [4, 2]
    assert model.kernel_.bandwidth == pytest.approx(X.std(axis=0, ddof=1) * 45 ** (-1 / 6))
    assert (model.selection_.kernel, model.selection_.cv) == (model.kernel_, "scott")
    assert model.selection_.curve.errors.tolist() == [model.selection_.error]
    K = oracle.matrix(model.kernel_, model.grid_.points(), X)
    np.testing.assert_allclose(model.effective_size_.ravel(), K.sum(axis=1) ** 2 / (K**2).sum(axis=1))
    np.testing.assert_allclose(model.node_weights(X[7]).ravel(), K[:, 7])
    with pytest.warns(UserWarning, match="feature names"):
        np.testing.assert_allclose(model.predict(X), X @ slopes.T)
        np.testing.assert_allclose(model.predict_gradient(X[:1])[0], slopes)


def test_the_file_is_a_plain_npz(saved):
    with np.load(saved, allow_pickle=False) as file:
        header = json.loads(str(file["header"]))
        assert (header["format"], header["version"], header["model"]["class"]) == (
            "gpukern",
            3,
            "GridRegressor",
        )
        np.testing.assert_array_equal(file["values_"], gk.load(saved).values_)


@pytest.mark.parametrize("kernel", zoo.ALL, ids=zoo.name)
def test_every_kernel_survives(hills, tmp_path, kernel):
    gk.KernelRegressor(kernel).fit(*hills).save(tmp_path / "m")
    assert gk.load(tmp_path / "m").kernel_ == kernel


@pytest.mark.parametrize("kind", [gk.bases.Gaussian, gk.bases.Sigmoidal])
@pytest.mark.parametrize("centres", [gk.Grid([(0, 1), (0, 1)], shape=3), np.eye(2)], ids=["grid", "points"])
def test_a_bayesian_model_survives_with_its_basis(hills, tmp_path, kind, centres):
    model = gk.BayesianLinearRegression(kind(centres, (0.3, 0.4))).fit(*hills)
    model.save(tmp_path / "m.npz")
    np.testing.assert_array_equal(
        gk.load(tmp_path / "m.npz").predict(hills[0], True), model.predict(hills[0], True)
    )


def test_settings_of_the_machine_are_left_out(hills, tmp_path):
    settings = {"backend": "numpy", "threads": 1, "memory": "1MB", "progress": lambda share: None}
    gk.KernelRegressor(gk.Linear(), dtype=np.float32, **settings).fit(*hills).save(tmp_path / "m.npz")
    assert (
        gk.load(tmp_path / "m.npz").get_params()
        == gk.KernelRegressor(gk.Linear(), dtype="float32").get_params()
    )


def test_a_kernel_of_python_code_leaves_a_table_that_still_predicts(hills, saved):
    kernel = gk.FeatureKernel(features=np.exp)
    with pytest.raises(TypeError, match=r"cannot save kernel\.features"):
        gk.KernelRegressor(kernel).fit(*hills).save(saved)
    assert gk.load(saved).grid_.shape == (4, 3)
    model = gk.GridRegressor(kernel, shape=5).fit(*hills)
    with pytest.warns(UserWarning, match="holds Python code") as caught:
        model.save(saved)
    assert caught[0].filename == __file__
    np.testing.assert_array_equal(gk.load(saved).predict(hills[0]), model.predict(hills[0]))
    with pytest.raises(ValueError, match="saved without its kernel"):
        gk.load(saved).node_weights([0, 0])


def test_a_failed_save_leaves_the_earlier_file_whole(saved, monkeypatch):
    def full_disk(stream, array, **options):
        stream.write(b"half")
        raise OSError(28, "No space left on device")

    earlier, model = saved.read_bytes(), gk.load(saved)
    with pytest.raises(NotFittedError):
        gk.GridRegressor().save(saved)
    monkeypatch.setattr(np.lib.format, "write_array", full_disk)
    with pytest.raises(OSError, match="No space left"):
        model.save(saved)
    assert saved.read_bytes() == earlier and list(saved.parent.iterdir()) == [saved]


@pytest.mark.full
def test_a_cut_or_altered_file_is_named_as_damaged_or_loads_unchanged(saved, rng):
    whole, values = saved.read_bytes(), gk.load(saved).values_
    for length in range(0, len(whole), 97):
        saved.write_bytes(whole[:length])
        with pytest.raises(ValueError, match=r"m\.npz is damaged"):
            gk.load(saved)
    for place in [*range(200), *range(len(whole) - 900, len(whole))]:
        altered = bytearray(whole)
        altered[place] ^= 1 << rng.integers(8)
        saved.write_bytes(altered)
        try:
            np.testing.assert_array_equal(gk.load(saved).values_, values)
        except ValueError as error:
            assert "m.npz is damaged" in str(error)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda header, arrays: header.update(version=4), "format version 4.* upgrade gpukern"),
        (lambda header, arrays: header.update(format="other"), "another program's"),
        (lambda header, arrays: header.update(model=3), "it holds a int"),
        (lambda header, arrays: header["model"].update({"class": "Path"}), "unknown class 'Path'"),
        (lambda header, arrays: header["model"]["state"].pop("grid_"), "'grid_' is missing"),
        (lambda header, arrays: arrays.pop("values_"), "'values_' is missing"),
        (lambda header, arrays: arrays.update(values_=np.zeros((3, 4))), "does not fit"),
        (lambda header, arrays: arrays.update(values_=np.zeros((4, 3), int)), "does not fit"),
        (lambda header, arrays: arrays.update(values_=np.array([{}])), "pickled objects"),
    ],
)
def test_a_file_that_makes_no_model_says_why(saved, change, message):
    rewrite(saved, change)
    with pytest.raises(ValueError, match=message):
        gk.load(saved)


def test_other_files_are_not_taken_for_models(tmp_path):
    np.savez(tmp_path / "data.npz", X=np.eye(2))
    zipfile.ZipFile(tmp_path / "empty.npz", "w").close()
    (tmp_path / "text.npz").write_text("x,y\n1,2\n")
    for path in tmp_path.iterdir():
        with pytest.raises(ValueError, match="is not a gpukern model"):
            gk.load(path)
    with pytest.raises(FileNotFoundError):
        gk.load(tmp_path / "absent.npz")
