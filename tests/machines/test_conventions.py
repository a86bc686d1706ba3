import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.sparse import csr_array
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import gpukern as gk
from gpukern.models.machines.features import Bias, Interactions, PolynomialMap, Squares
from tests import oracle
from tests.machines.problems import circles, overlapping

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
machines = pytest.mark.parametrize("kind", [gk.SVC, gk.KernelPerceptron, gk.KernelRidge])
K = gk.Gaussian(gamma=2)


def scores(model, X):
    return getattr(model, "decision_function", model.predict)(X)


@pytest.mark.parametrize(
    "estimator",
    [
        # Weights equal repeats to the checks' 1e-7 only at a tight tol, and with a gamma that ignores X.
        gk.SVC(K, tol=1e-10),
        gk.KernelPerceptron(max_iter=5),
        gk.KernelRidge(),
        pytest.param(gk.KernelRidge(kernel="rbf", solver="cg", tol=1e-11), marks=pytest.mark.full),
        *(Bias(), Squares(), Interactions(), PolynomialMap()),
    ],
    ids=repr,
)
def test_scikit_learns_checks_pass(estimator):
    results = check_estimator(estimator, on_skip=None, on_fail=None)
    assert {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"} == {}
    assert sum(r["status"] == "passed" for r in results) > 40


@machines
def test_a_search_reaches_the_kernels_parameters_through_a_pipeline(kind):
    pipeline, key = make_pipeline(StandardScaler(), kind(kernel=K)), f"{kind.__name__.lower()}__kernel__gamma"
    search = GridSearchCV(pipeline, {key: [1e-6, 1.0, 1e6]}, cv=2).fit(*circles(60))
    assert search.best_estimator_[-1].kernel_ == gk.Gaussian(gamma=1.0)
    assert pipeline.get_params()[key] == 2
    with pytest.raises(ValueError, match="while kernel is the name"):
        kind().set_params(kernel__gamma=1)


@machines
@pytest.mark.parametrize("frames", [pd, pl], ids=["pandas", "polars"])
@pytest.mark.parametrize(
    "kernel", ["rbf", "linear", K + gk.FeatureKernel(features=PolynomialMap(3))], ids=repr
)
def test_a_model_and_its_feature_names_survive_a_file_and_pickle(kind, frames, kernel, tmp_path):
    X, y = overlapping(45, classes=3)
    frame = frames.DataFrame({"north": X[:, 0], "east": X[:, 1]})
    labels = frames.Series(y if kind is gk.KernelRidge else np.array(["oak", "ash", "elm"])[y])
    model = kind(kernel=kernel).fit(frame, labels)
    model.save(tmp_path / "m.npz")
    for copy in (gk.load(tmp_path / "m.npz"), pickle.loads(pickle.dumps(model))):
        assert copy.feature_names_in_.tolist() == ["north", "east"]
        assert repr(copy) == repr(model)
        np.testing.assert_array_equal(scores(copy, frame), scores(model, frame))
        np.testing.assert_array_equal(copy.predict(frame), model.predict(frame))
        with pytest.raises(ValueError, match="same order"):
            copy.predict(frame[["east", "north"]])


def test_class_weights_keep_their_labels_in_a_file(tmp_path):
    gk.SVC(class_weight={1: 3.0}).fit(*circles(20)).save(tmp_path / "m.npz")
    assert clone(gk.load(tmp_path / "m.npz")).fit(*circles(20)).class_weight_.tolist() == [1, 3]


@machines
def test_a_file_whose_coefficients_do_not_fit_is_refused(kind, tmp_path):
    model = kind().fit(*circles(20))
    model.dual_coef_ = model.dual_coef_[..., 1:]
    model.save(tmp_path / "m.npz")
    with pytest.raises(ValueError, match="coefficients"):
        gk.load(tmp_path / "m.npz")


@pytest.mark.parametrize(
    "model", [gk.SVC(tol=1e-9), gk.KernelPerceptron(), gk.KernelRidge(solver="cg")], ids=repr
)
def test_precomputed_and_sparse_inputs_give_the_same_model(model):
    X, y = overlapping(150, classes=3)
    method = "decision_function" if hasattr(model, "decision_function") else "predict"
    plain, sparse, precomputed = (
        cross_val_predict(clone(model).set_params(kernel=kernel), inputs, y, cv=2, method=method)
        for kernel, inputs in [(K, X), (K, csr_array(X)), ("precomputed", oracle.matrix(K, X, X))]
    )
    np.testing.assert_array_equal(sparse, plain)
    np.testing.assert_allclose(precomputed, plain, atol=1e-5)


@machines
def test_far_coordinates_keep_their_digits(kind):
    X, y = circles(60)
    X = np.round(X * 1024) / 1024
    near, far = (scores(kind(kernel=K).fit(X + offset, y), X + offset) for offset in (0, [5e5, 5.2e6]))
    np.testing.assert_allclose(far, near, atol=1e-9)


@machines
def test_progress_runs_once_from_nothing_to_all(kind):
    shares = []
    kind(kernel="rbf", progress=shares.append).fit(*overlapping(90, classes=3))
    assert shares == sorted(shares)
    assert shares[-1] == 1


@machines
def test_no_points_give_no_predictions(kind):
    assert kind(kernel="rbf").fit(*overlapping(30, classes=3)).predict(np.empty((0, 2))).shape == (0,)
