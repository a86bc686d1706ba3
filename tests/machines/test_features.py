import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.kernel_approximation import Nystroem
from sklearn.preprocessing import PolynomialFeatures
from sklearn.svm import SVC

import gpukern as gk
from gpukern.models.machines.features import Bias, Interactions, PolynomialMap, Squares
from tests import oracle
from tests.machines.problems import XOR, circles


@pytest.mark.parametrize(
    ("features", "values", "names"),
    [
        (Bias(), [2, 3, 1], ["a", "b", "1"]),
        (Squares(), [4, 9], ["a^2", "b^2"]),
        (Interactions(), [2, 3, 6], ["a", "b", "a b"]),
        (
            PolynomialMap(),
            [1, 2 * 2**0.5, 3 * 2**0.5, 4, 6 * 2**0.5, 9],
            ["1", "a", "b", "a^2", "a b", "b^2"],
        ),
    ],
)
@pytest.mark.parametrize("frames", [pd, pl], ids=["pandas", "polars"])
def test_maps_give_the_textbook_features_under_their_names(features, values, names, frames):
    mapped = features.set_output(transform=frames.__name__).fit_transform(
        frames.DataFrame({"a": [2], "b": [3]})
    )
    assert isinstance(mapped, frames.DataFrame)
    assert list(mapped.columns) == names
    np.testing.assert_allclose(mapped.to_numpy(), [values], rtol=1e-15)


@settings(max_examples=25)
@given(st.integers(1, 5), st.integers(1, 4), st.sampled_from([0, 0.3, 1]), st.booleans())
def test_polynomial_map_has_the_polynomial_kernel_as_its_dot_product(degree, dim, coef0, per_axis):
    rng = np.random.default_rng(degree)
    X, Y, gamma = (
        rng.normal(size=(6, dim)),
        rng.normal(size=(5, dim)),
        rng.uniform(0.5, 2, dim if per_axis else None),
    )
    phi = PolynomialMap(degree, gamma=gamma, coef0=coef0).transform
    truth = ((X * gamma) @ Y.T + coef0) ** degree
    np.testing.assert_allclose(phi(X) @ phi(Y).T, truth, rtol=0, atol=1e-13 * np.abs(truth).max())


def test_interactions_are_scikit_learns_in_any_dimension(rng):
    X = rng.normal(size=(7, 5))
    peer = PolynomialFeatures(interaction_only=True, include_bias=False).fit(X)
    np.testing.assert_array_equal(Interactions().transform(X), peer.transform(X))
    assert list(Interactions().fit(X).get_feature_names_out()) == list(peer.get_feature_names_out())


@pytest.mark.parametrize(("features", "problem"), [(Interactions(), XOR), (Squares(), circles())])
def test_a_map_lets_a_plane_separate_what_it_could_not(features, problem):
    X, y = problem
    plane = SVC(kernel="linear", C=100)
    assert plane.fit(X, y).score(X, y) <= 0.75
    assert plane.fit(features.transform(X), y).score(features.transform(X), y) == 1


def test_any_map_gives_a_kernel(rng, backend):
    X = rng.normal(size=(30, 2))
    quadratic = gk.kernel_matrix(gk.FeatureKernel(features=PolynomialMap()), X, backend=backend)
    np.testing.assert_allclose(quadratic, (X @ X.T + 1) ** 2, atol=1e-12)
    landmarks = Nystroem(gamma=2, n_components=6, random_state=0).fit(X[:6])
    exact_on_landmarks = gk.kernel_matrix(gk.FeatureKernel(features=landmarks), X[:6], X, backend=backend)
    np.testing.assert_allclose(exact_on_landmarks, oracle.matrix(gk.Gaussian(gamma=2), X[:6], X), atol=1e-10)


@pytest.mark.parametrize(
    ("features", "message"),
    [
        (PolynomialMap(coef0=-1), "coef0 must not be negative"),
        (PolynomialMap(0), "degree must be at least 1"),
        (PolynomialMap(gamma=(1, 2)), "gamma has 2 values"),
        (PolynomialMap(20), "use a Polynomial kernel"),
    ],
)
def test_a_map_that_cannot_be_made_is_refused(features, message):
    with pytest.raises(ValueError, match=message):
        features.fit_transform(np.ones((3, 50)))
