"""An argument that another one overrides says so, and one that counts does not."""

import math
import warnings

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import gpukern as gk
from tests.machines.problems import circles

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
K = gk.Gaussian(gamma=2)


def said(action):
    """The warnings that Python's default filter shows, which drops repeats."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default")
        action()
    return [str(warning.message) for warning in caught if "no effect" in str(warning.message)]


def test_a_grid_search_hears_of_every_candidate_and_of_the_remedy():
    search = GridSearchCV(
        make_pipeline(gk.SVC(K, backend="numpy")), {"svc__gamma": np.array([0.1, 1, 9])}, cv=2
    )
    assert set(said(lambda: search.fit(*circles(20)))) == {
        f"`gamma={gamma}` has no effect with `kernel={K!r}`: set kernel__gamma" for gamma in (0.1, 1.0, 9.0)
    }


@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf", "laplacian", "sigmoid", "cosine", K], ids=repr)
@pytest.mark.parametrize("name", ["gamma", "degree", "coef0"])
@pytest.mark.filterwarnings("ignore:.*indefinite")
def test_a_machine_warns_exactly_when_its_predictions_do_not_change(kernel, name):
    (X, y), plain = circles(20), gk.KernelRidge(kernel=kernel, backend="numpy")
    other = clone(plain).set_params(**{name: 2})
    assert not said(lambda: plain.fit(X, y))
    assert bool(said(lambda: other.fit(X, y))) == np.array_equal(plain.predict(X), other.predict(X))


@pytest.mark.parametrize(
    ("model", "argument", "by"),
    [
        (gk.KernelPerceptron(K), {"degree": 2}, "kernel="),
        (gk.KernelPerceptron(shuffle=False), {"random_state": 3}, "shuffle=False"),
        (gk.SVC(C=math.inf), {"class_weight": {0: 5}}, "C=inf"),
        (gk.SVC(progress=lambda share: None), {"verbose": True}, "progress"),
        (gk.KernelRidge(kernel="rbf"), {"kernel_params": {"gamma": 3}}, "kernel='rbf'"),
        (gk.KernelRidge(kernel=K, kernel_params={"bandwidth": 3}), {"kernel__gamma": 5}, "kernel_params="),
        (gk.KernelRidge(solver="cholesky"), {"tol": 0.1}, "solver='cholesky'"),
        (gk.KernelRidge(solver="cholesky"), {"max_iter": 3}, "solver='cholesky'"),
        (gk.KernelRegressor(K), {"cv": "blocks"}, "kernel="),
    ],
    ids=lambda value: "-".join(value) if isinstance(value, dict) else "",
)
def test_the_warning_names_both_arguments(model, argument, by):
    assert not said(lambda: clone(model).set_params(backend="numpy").fit(*circles(20)))
    (message,) = said(lambda: clone(model).set_params(backend="numpy", **argument).fit(*circles(20)))
    assert message.startswith(f"`{next(iter(argument))}=") and by in message


def test_a_gamma_that_cannot_be_scaled_says_so():
    with pytest.warns(UserWarning, match="no spread.*give gamma"):
        gk.KernelRidge(kernel="rbf", gamma="scale", backend="numpy").fit(np.full((7, 2), 0.1), np.arange(7))
