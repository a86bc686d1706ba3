"""`Kriging` behaves as the other estimators do, and can be pictured."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.utils.estimator_checks import check_estimator

import gpukern as gk
from tests.kriging.fields import KERNEL


@pytest.mark.parametrize(
    "model",
    [
        gk.Kriging(gk.Gaussian(bandwidth=2), 0.1, backend="numpy"),
        pytest.param(gk.Kriging(), marks=pytest.mark.full),
    ],
    ids=["given", "fitted"],
)
@pytest.mark.filterwarnings("ignore")
def test_passes_scikit_learns_checks(model):
    results = check_estimator(model, on_fail=None)
    failed = {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}
    # Where something is fitted, a row that is listed twice counts once, and so is no row of weight 2.
    assert list(failed) == ([] if model.kernel else ["check_sample_weight_equivalence_on_dense_data"]), failed


@pytest.mark.parametrize("method", ["exact", "patches"])
def test_a_model_survives_pickle_and_a_file_whatever_is_set_after_the_fit(rng, tmp_path, method):
    X = pd.DataFrame(rng.random((90, 2)), columns=["east", "north"])
    y = pd.DataFrame(rng.normal(size=(90, 2)), columns=["zinc", "lead"])
    model = gk.Kriging((KERNEL, KERNEL.replace(scale=3)), trend="linear", method=method, backend="numpy")
    expected = model.fit(X, y, sample_weight=rng.random(90)).predict(X[:9] + 0.1, return_std=True)
    model.set_params(trend=None, noise=1).save(tmp_path / "m.npz")
    for copy in (pickle.loads(pickle.dumps(model)), gk.load(tmp_path / "m.npz")):
        np.testing.assert_allclose(copy.predict(X[:9] + 0.1, return_std=True), expected, atol=1e-12)
        assert copy.summary() == model.summary()
    assert "lead" in model.summary() and " north" in model.summary()


def test_results_take_the_inputs_type_or_the_stated_one(rng):
    X, y, grid = rng.random((20, 2), np.float32), rng.random(20, np.float32), gk.Grid([(0, 1)] * 2, shape=3)
    wide = gk.Kriging(KERNEL, 0.1, dtype="float64").fit(X, y).predict(grid, return_std=True)
    for model in (
        gk.Kriging(KERNEL, 0.1).fit(X, y),
        gk.Kriging(KERNEL, 0.1, dtype="f4").fit(X.astype(float), y),
    ):
        found = model.predict(grid, return_std=True)
        assert found[0].dtype == found[1].dtype == np.float32
        np.testing.assert_array_equal(found, np.float32(wide))
    assert model.predict(X[:0]).shape == (0,)


def test_progress_rises_to_one_and_an_interrupted_fit_changes_nothing(rng):
    X, y, shown = rng.random((40, 2)), rng.random(40), []
    model = gk.Kriging(progress=shown.append).fit(X, y)
    assert len(shown) > 9 and shown == sorted(shown) and shown[-1] == pytest.approx(1)
    before = model.summary()

    def interrupt(done):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        model.set_params(progress=interrupt).fit(X[:30], -y[:30])
    assert model.summary() == before


def test_an_argument_that_another_overrides_is_warned_of(rng):
    X, model = rng.random((9, 2)), gk.Kriging(KERNEL, 0)
    with pytest.warns(UserWarning, match="sample_weight.* has no effect with noise=0"):
        model.fit(X, X[:, 0], sample_weight=1 + X[:, 1])
    with pytest.warns(UserWarning, match="include_noise.* has no effect with return_std=False"):
        model.predict(X, include_noise=False)


def test_a_model_of_an_earlier_release_predicts_as_it_did():
    """It was fitted by patches in 3-D, to samples of which some are listed twice. The figures are its own."""
    model = gk.load(Path(__file__).with_name("version-2.npz"))
    found = model.predict([[0.5, 0.5, 0.5], [0.1, 0.9, 0.3], [1.2, 0, 0.7]], return_std=True)
    expected = [[0.2658329434, 0.0082576029, 0.8829488674], [0.0583675954, 0.0559874295, 0.080822196]]
    np.testing.assert_allclose(found, expected, atol=1e-8)
