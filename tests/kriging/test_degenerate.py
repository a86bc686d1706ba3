"""Awkward data give the right map, or a message that names the cause."""

import numpy as np
import pytest

import gpukern as gk
from tests.kriging.fields import KERNEL, field, textbook

GRID = gk.Grid([(0, 1), (0, 1)], shape=5)
both_methods = pytest.mark.parametrize("method", ["exact", "patches"])


@both_methods
def test_repeated_locations_count_as_the_samples_that_they_are(rng, method):
    X, y = np.repeat(rng.random((30, 2)), 5, axis=0), rng.normal(size=150)
    found = gk.Kriging(KERNEL, 0.2, method=method).fit(X, y).predict(GRID.points(), True, include_noise=False)
    np.testing.assert_allclose(found, textbook(KERNEL, 0.2, "constant", X, y, GRID.points()), atol=1e-9)


@both_methods
def test_no_noise_passes_through_the_samples_even_repeated_ones(rng, method):
    X = rng.random((300, 2))
    y = field(rng, KERNEL, X, 0.0)
    model = gk.Kriging(KERNEL, 0, method=method).fit(np.r_[X, X[:9]], np.r_[y, y[:9]])
    mean, std = model.predict(X, return_std=True)
    np.testing.assert_allclose(mean, y, atol=1e-7)
    assert (std >= 0).all() and std.max() < 1e-5


def test_no_noise_with_two_values_at_one_place_is_refused():
    with pytest.raises(ValueError, match=r"location \(1.0, 2.0\) is repeated with different values"):
        gk.Kriging(noise=0).fit([[0, 0], [1, 2], [3, 1], [1, 2]], [1, 2, 3, 4])


@both_methods
def test_a_kernel_too_smooth_to_pass_through_the_samples_is_warned_of(rng, method):
    X, y = rng.random((150, 1)), rng.normal(size=150)
    with pytest.warns(RuntimeWarning, match="still misses a sample"):
        model = gk.Kriging(gk.Gaussian(bandwidth=0.5), 0, method=method, backend="numpy").fit(X, y)
    mean, std = model.predict(X, return_std=True)
    assert np.abs(mean).max() < np.abs(y).max() and (std >= 0).all()


@both_methods
@pytest.mark.full
@pytest.mark.parametrize("direction", [(1, 0), (0.6, 0.8)])
def test_samples_on_one_line_are_followed_along_it_and_doubted_off_it(rng, method, direction):
    t, unseen = rng.random(100), np.linspace(0.1, 0.9, 9)
    model = gk.Kriging(method=method).fit(np.outer(t, direction), np.sin(9 * t))
    mean, std = model.predict(np.outer(unseen, direction), return_std=True)
    np.testing.assert_allclose(mean, np.sin(9 * unseen), atol=0.01)
    assert model.predict([[0.2, 0.9]], return_std=True)[1][0] > 10 * std.max()


def test_samples_on_one_line_have_no_linear_trend(rng):
    with pytest.raises(ValueError, match="the samples lie on one line"):
        gk.Kriging(trend="linear").fit(5e5 + np.outer(rng.random(9), [0.6, 0.8]), rng.random(9))


@both_methods
@pytest.mark.parametrize("value", [0.0, 101325.1])
def test_constant_values_give_a_constant_map(rng, method, value):
    mean, std = gk.Kriging(method=method).fit(rng.random((30, 2)), np.full(30, value)).predict(GRID, True)
    np.testing.assert_array_equal(mean, value)
    assert (std >= 0).all() and std.max() < 1e-9


@both_methods
def test_three_samples_give_a_map_within_their_range(method):
    model = gk.Kriging(method=method).fit([[0, 0], [1, 0], [0.5, 1]], [1, 2, 4])
    mean, std = model.predict(GRID, return_std=True)
    assert mean.min() > 0.7 and mean.max() < 4.3 and mean[0, 0] < mean[4, 0] < mean[2, 4]
    assert std.min() > 0 and std.max() < 6


@pytest.mark.full
@both_methods
def test_samples_all_at_one_place_give_their_mean_and_scatter(rng, method):
    y = rng.normal(5, 2, 100)
    mean, std = (
        gk.Kriging(method=method, backend="numpy")
        .fit(np.ones((100, 2)), y)
        .predict([[1, 1]], return_std=True)
    )
    np.testing.assert_allclose([mean[0], std[0]], [y.mean(), y.std()], rtol=0.05)


def test_one_sample_needs_a_kernel_and_a_noise():
    with pytest.raises(ValueError, match="1 sample and a constant trend leave nothing"):
        gk.Kriging().fit([[0, 0]], [3])
    np.testing.assert_allclose(gk.Kriging(KERNEL, 0.1).fit([[0, 0]], [3]).predict(GRID), 3)


@both_methods
def test_coordinates_in_the_millions_keep_their_digits(rng, method):
    X, origin = rng.integers(2**20, size=(200, 2)) / 2**20, np.array([5e5, 5.2e6])
    y, model = field(rng, KERNEL, X, 0.01), gk.Kriging(KERNEL, 0.01, "linear", method=method)
    mean, std = model.fit(X, y).predict(GRID.points(), return_std=True)
    found = model.fit(X + origin, y + 101325).predict(GRID.points() + origin, return_std=True)
    np.testing.assert_allclose(found, (mean + 101325, std), rtol=0, atol=1e-7)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"kernel": gk.Epanechnikov(bandwidth=1)}, ValueError, "Epanechnikov.* is not positive definite"),
        ({"kernel": KERNEL + gk.Sigmoid(gamma=1)}, ValueError, "Sigmoid.* is not positive definite"),
        ({"kernel": -1 * KERNEL}, ValueError, "is not positive definite"),
        ({"kernel": "rbf"}, TypeError, "kernel must be a gpukern kernel"),
        ({"kernel": [KERNEL, KERNEL]}, ValueError, "one for each of 1 targets, not 2"),
        ({"noise": -1}, ValueError, "noise is a variance.* holds -1"),
        ({"noise": [1, 2]}, ValueError, "one for each of 9 samples, not shape"),
        ({"noise": "auto"}, TypeError, "noise must be None"),
        ({"trend": "quadratic"}, ValueError, "trend must be None, 'constant' or 'linear'"),
        ({"method": "fast"}, ValueError, "method must be auto, exact, patches"),
    ],
)
def test_a_bad_argument_is_named(rng, options, error, message):
    with pytest.raises(error, match=message):
        gk.Kriging(**options).fit(rng.random((9, 2)), rng.random(9))


def test_many_samples_in_many_dimensions_are_refused(rng):
    with pytest.raises(ValueError, match="patches serve at most 3 axes, and the 10,001 samples have 4"):
        gk.Kriging().fit(rng.random((10_001, 4)), rng.random(10_001))
