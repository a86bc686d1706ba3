import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Perceptron

import gpukern as gk
from tests.machines.problems import XOR, circles, overlapping

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("problem", [XOR, circles()], ids=["xor", "circles"])
def test_it_learns_what_the_linear_kernel_cannot(problem):
    for kernel in ("rbf", gk.Polynomial(degree=2), gk.FeatureKernel(features=gk.features.PolynomialMap())):
        assert gk.KernelPerceptron(kernel).fit(*problem).score(*problem) == 1
    with pytest.warns(ConvergenceWarning, match="still wrong after max_iter=100"):
        assert gk.KernelPerceptron("linear").fit(*problem).score(*problem) <= 0.75


def test_it_learns_circles_on_every_backend(backend):
    (X, y), points = circles(), [[0.9, 0.3], [-1.5, 1.5]]
    model = gk.KernelPerceptron(backend=backend).fit(X, y)
    assert model.predict(points).tolist() == [0, 1]
    assert model.expansion_(points)[:, 0] + model.intercept_ == pytest.approx(model.decision_function(points))


@pytest.mark.parametrize(
    ("classes", "fit_intercept", "memory"), [(2, True, None), (2, False, None), (4, True, "200kB")]
)
def test_it_is_the_plain_perceptron_on_the_kernels_features(classes, fit_intercept, memory):
    X, y = overlapping(600, dim=10, classes=classes)
    arguments = {"shuffle": False, "fit_intercept": fit_intercept}
    model = gk.KernelPerceptron(gk.Polynomial(degree=2), memory=memory, **arguments).fit(X, y)
    features = gk.features.PolynomialMap().transform(X)
    peer = Perceptron(tol=None, max_iter=model.n_iter_, **arguments).fit(features, y)
    np.testing.assert_allclose(model.decision_function(X), peer.decision_function(features), atol=1e-8)


def test_more_passes_never_hurt_on_classes_that_overlap():
    X, y = overlapping(200, seed=1)
    with pytest.warns(ConvergenceWarning):
        scores = [gk.KernelPerceptron("linear", max_iter=n).fit(X, y).score(X, y) for n in range(1, 12)]
    assert scores == sorted(scores)
    assert scores[0] < scores[-1] < 1
