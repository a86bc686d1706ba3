"""With a given kernel and few samples, kriging is the textbook's and scikit-learn's."""

import numpy as np
import pytest
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

import gpukern as gk
from tests.kriging.fields import KERNEL, field, textbook


def assert_matches_scikit_learn(rng, count, dim, noise, backend):
    X, y, points = rng.random((count, dim)), rng.normal(size=count), rng.uniform(-0.2, 1.2, (70, dim))
    widths = np.linspace(0.2, 0.4, dim)
    theirs = GaussianProcessRegressor(2.0 * kernels.Matern(widths, nu=1.5), alpha=noise, optimizer=None)
    ours = gk.Kriging(2.0 * gk.Matern(bandwidth=widths), noise, None, backend=backend).fit(X, y)
    assert ours.method_ == "exact"
    found = ours.predict(points, return_std=True, include_noise=False)
    np.testing.assert_allclose(found, theirs.fit(X, y).predict(points, return_std=True), rtol=0, atol=1e-7)


def test_matches_scikit_learn_with_noise_for_each_sample(backend, rng):
    assert_matches_scikit_learn(rng, 210, 2, rng.uniform(0.01, 1, 210), backend)


@pytest.mark.full
@pytest.mark.parametrize(("count", "dim"), [(2000, 1), (2000, 2), (2000, 3), (2100, 7)])
def test_matches_scikit_learn_at_two_thousand_samples(rng, count, dim):
    assert_matches_scikit_learn(rng, count, dim, 0.01, None)


@pytest.mark.parametrize("trend", [None, "constant", "linear"])
@pytest.mark.parametrize("kernel", [KERNEL, gk.Linear() * gk.Laplacian(gamma=2)], ids=["turned", "unsteady"])
@pytest.mark.parametrize("method", ["exact", "patches"])
def test_a_trend_and_its_uncertainty_match_the_textbook(rng, trend, kernel, method):
    X, points = rng.random((60, 2)), rng.uniform(-1, 2, (90, 2))
    y = field(rng, KERNEL, X, 0.1) + 5 + 3 * X[:, 0]
    model = gk.Kriging(kernel, 0.1, trend, method=method, backend="numpy").fit(X, y)
    mean, std = textbook(kernel, 0.1, trend, X, y, points)
    np.testing.assert_allclose(model.predict(points, True, include_noise=False), (mean, std), atol=1e-8)
    np.testing.assert_allclose(model.predict(points, return_std=True)[1], np.sqrt(std**2 + 0.1), atol=1e-8)


def test_the_trend_is_reported_in_the_datas_units(rng):
    X = rng.random((40, 2)) * [10, 1000] + 50
    model = gk.Kriging(KERNEL, 0.1, "linear").fit(X, 7 + X @ [2, -0.5])
    np.testing.assert_allclose(model.trend_, [7, 2, -0.5])
    assert "7 + 2 x0 - 0.5 x1" in model.summary()


def test_a_weight_divides_the_noise_and_zero_leaves_a_sample_out(rng):
    X, y, weights, points = (
        rng.random((40, 2)),
        rng.normal(size=40),
        rng.uniform(1, 9, 40),
        rng.random((9, 2)),
    )
    weights[0], y[0] = 0, 1e6
    model = gk.Kriging(KERNEL, 0.3).fit(X, y, sample_weight=weights)
    mean, std = textbook(KERNEL, 0.3 / weights[1:], "constant", X[1:], y[1:], points)
    np.testing.assert_allclose(model.predict(points, True), (mean, np.sqrt(std**2 + 0.3)), atol=1e-9)
    np.testing.assert_allclose(model.sample_noise(), np.r_[np.inf, 0.3 / weights[1:]])


@pytest.mark.parametrize("noise", [0.2, [0.1, 0.2, 0.4]], ids=["shared", "by target"])
def test_several_targets_on_a_grid_are_each_kriged(rng, noise):
    X, y, grid = rng.random((40, 2)), rng.normal(size=(40, 3)), gk.Grid([(0, 1), (0, 2)], shape=(5, 19))
    mean, std = gk.Kriging(KERNEL, noise).fit(X, y).predict(grid, True, include_noise=False)
    assert mean.shape == std.shape == (5, 19, 3)
    for c, own in enumerate(np.broadcast_to(noise, 3)):
        truth = textbook(KERNEL, own, "constant", X, y[:, c], grid.points())
        np.testing.assert_allclose((mean[..., c].ravel(), std[..., c].ravel()), truth, atol=1e-9)


def test_a_custom_kernel_is_tried_for_being_a_covariance(rng):
    X, y = rng.random((12, 1)), rng.normal(size=12)
    good = gk.custom_kernel(lambda x, y: np.exp(-abs(x[0] - y[0])))()
    found = gk.Kriging(good, 0.1, backend="numpy").fit(X, y).predict(X + 0.1)
    np.testing.assert_allclose(found, textbook(gk.Exponential(gamma=1), 0.1, "constant", X, y, X + 0.1)[0])
    with pytest.raises(ValueError, match="not positive definite"):
        gk.Kriging(gk.custom_kernel(lambda x, y: abs(x[0] - y[0]))(), 0.1).fit(X, y)
