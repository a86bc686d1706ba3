"""The smoothers behave as scikit-learn's estimators do."""

import contextlib
import pickle
from unittest import SkipTest

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    check_estimator,
    estimator_checks_generator,
)

import gpukern as gk

KERNEL = gk.Gaussian(gamma=30)
REGRESSORS = [
    gk.GridRegressor(KERNEL, shape=12, outside="edge"),
    gk.KernelRegressor(KERNEL),
    gk.BayesianLinearRegression(gk.bases.Polynomial(3)),
]
MODELS = [*REGRESSORS, gk.KernelDensity(KERNEL)]
WEIGHTS = "check_sample_weight_equivalence_on_dense_data"


def kind(model):
    return type(model).__name__


def answer(model, X):
    return model.predict(X) if hasattr(model, "predict") else model.score_samples(X)


@pytest.mark.parametrize(
    ("model", "expected_failures"),
    [
        pytest.param(
            gk.GridRegressor(gk.Gaussian(bandwidth=0.7), backend="numpy"),
            {WEIGHTS: "its data have 30 inputs, and a grid of 2³⁰ nodes is refused"},
            marks=pytest.mark.full,
        ),
        (gk.KernelRegressor(gk.Gaussian(bandwidth=0.7)), {}),
        pytest.param(
            gk.KernelRegressor(backend="numpy"),
            {WEIGHTS: "it sets cv to a list of splits, and cv here names a scheme"},
            marks=pytest.mark.full,
        ),
        (gk.KernelDensity(), {}),
        (gk.BayesianLinearRegression(), {}),
    ],
    ids=["GridRegressor", "KernelRegressor", "KernelRegressor-choosing", "KernelDensity", "Bayesian"],
)
@pytest.mark.filterwarnings("ignore")
def test_check_estimator_fails_only_where_expected(model, expected_failures):
    results = check_estimator(model, on_fail=None)
    failed = {result["check_name"]: result["exception"] for result in results if result["status"] == "failed"}
    assert failed.keys() == expected_failures.keys(), failed


@pytest.mark.filterwarnings("ignore")
def test_the_grid_regressor_passes_the_checks_on_small_data():
    model = gk.GridRegressor(gk.Gaussian(bandwidth=0.7), backend="numpy")
    slow = ("check_regressors_train", "check_regressor_data_not_an_array")  # many fits, each to ten inputs
    for estimator, check in estimator_checks_generator(model):
        if check.func.__name__ not in (WEIGHTS, *slow):
            with contextlib.suppress(SkipTest):
                check(estimator)


@pytest.mark.parametrize("model", MODELS, ids=kind)
@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame], ids=["pandas", "polars"])
def test_a_frame_keeps_its_names_through_pickle_and_a_file(hills, tmp_path, model, frame):
    X, y = hills
    inputs = frame({"east": X[:, 0], "north": X[:, 1]})
    expected = answer(clone(model).fit(X, y), X)
    fitted = clone(model).fit(inputs, y)
    fitted.save(tmp_path / "m.npz")
    for copy in (fitted, pickle.loads(pickle.dumps(fitted)), gk.load(tmp_path / "m.npz")):
        assert copy.feature_names_in_.tolist() == ["east", "north"]
        np.testing.assert_allclose(answer(copy, inputs), expected, atol=1e-11)
        with pytest.raises(ValueError, match="same order"):
            answer(copy, inputs[["north", "east"]])


@pytest.mark.parametrize("model", REGRESSORS, ids=kind)
@pytest.mark.parametrize("library", [pd, pl], ids=["pandas", "polars"])
def test_target_names_come_from_frames_and_go_with_them(hills, model, library):
    X, y = hills
    model, targets = clone(model), library.DataFrame({"u": y, "v": -y})
    assert model.fit(X, targets).target_names_.tolist() == ["u", "v"]
    assert model.fit(X, targets["v"]).target_names_.tolist() == ["v"]
    assert not hasattr(model.fit(X, y), "target_names_")


@pytest.mark.parametrize("model", MODELS[1:], ids=kind)
def test_column_names_are_checked_as_scikit_learn_checks_them(model):
    check_dataframe_column_names_consistency(kind(model), model)


@pytest.mark.parametrize("model", [MODELS[0], MODELS[1], MODELS[3]], ids=kind)
def test_grid_search_reaches_the_kernels_parameters(hills, model):
    name = f"{kind(model).lower()}__kernel__gamma"
    search = GridSearchCV(make_pipeline(MinMaxScaler(), model), {name: [0.01, 60, 1e6]}, cv=3).fit(*hills)
    assert search.best_estimator_[-1].kernel_ == gk.Gaussian(gamma=60)
    assert model.kernel is KERNEL


def test_grid_search_reaches_a_basis(hills):
    search = GridSearchCV(REGRESSORS[2], {"basis__degree": [0, 1, 5]}, cv=3).fit(*hills)
    assert search.best_estimator_.basis_.degree == 5


def test_set_params_replaces_parts_of_kernels():
    model = gk.KernelRegressor(2 * KERNEL + gk.Linear())
    assert model.get_params()["kernel__left__kernel__gamma"] == 30
    model.set_params(kernel__left__kernel__bandwidth=3, kernel__left__scale=5)
    assert model.kernel == 5 * gk.Gaussian(bandwidth=3) + gk.Linear()
    assert model.set_params(kernel__gamma=2, kernel=KERNEL).kernel == gk.Gaussian(gamma=2)
    assert model.set_params(**model.get_params()).kernel == gk.Gaussian(gamma=2)
    with pytest.raises(ValueError, match="no parameter 'nu'"):
        model.set_params(kernel__nu=2)
    with pytest.raises(ValueError, match="give the estimator a kernel first"):
        gk.KernelRegressor().set_params(kernel__gamma=2)
