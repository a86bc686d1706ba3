"""`log_kernel_sum`, against SciPy's `logsumexp` of the oracle's logarithms."""

import numpy as np
import pytest
from scipy.special import logsumexp

import gpukern as gk
from tests import oracle, zoo

K = gk.Gaussian(bandwidth=0.1)


def assert_logs(found, k, X, Y, logs):
    """A sum within ``tol`` is a logarithm within ``tol``, which grows with the exponent."""
    truth = logsumexp(oracle.log_matrix(k, X, Y) + logs, axis=1)
    allowed = oracle.default_tol(found) * oracle.allowance(k, truth - np.max(logs))
    assert (np.abs(found - truth) <= allowed + np.abs(truth) * np.finfo(found.dtype).eps).all()


@pytest.mark.full_unless(
    cell=lambda k, backend, dtype: backend == "numpy" or (k, dtype) == (zoo.ALL[0], np.float32)
)
@pytest.mark.parametrize("k", zoo.POSITIVE, ids=zoo.name)
def test_it_is_right_where_the_sum_underflows(k, backend, dtype, rng):
    X, Y, weights = (rng.random(shape).astype(dtype) for shape in [(8, 2), (30, 2), 30])
    X[4:] += 400
    assert not oracle.matrix(k, X[4:], Y).any()
    assert_logs(gk.log_kernel_sum(k, X, Y, weights, backend=backend), k, X, Y, np.log(weights, dtype=float))
    both = gk.log_kernel_sum(k, np.stack([X, X]), np.stack([Y, Y + 1]), backend=backend)
    assert_logs(both[1], k, X, Y + 1, 0)


@pytest.mark.parametrize("spread", [1, 60, 5000])
def test_weights_may_be_logarithms_of_any_size(spread, dtype, rng):
    """The heavier a sample, the farther it is: so every one of them counts somewhere."""
    Y = (np.linspace(0, 1, 50)[:, None] * np.sqrt(spread / 50)).astype(dtype)
    logs = (Y[:, 0] ** 2 * 50 - 9000).astype(dtype)
    logs[3] = -np.inf
    X = Y - Y.max() * dtype(0.9)
    assert_logs(gk.log_kernel_sum(K, X, Y, log_weights=logs), K, X, Y, logs.astype(float))


def test_each_column_of_weights_has_its_own_scale(rng):
    X, Y, logs = rng.random((5, 2)), rng.random((9, 2)), rng.random((9, 3)) + np.array([-2000, 0, 2000])
    found = gk.log_kernel_sum(K, X, Y, log_weights=logs)
    for column in range(3):
        assert_logs(found[:, column], K, X, Y, logs[:, column])


@pytest.mark.parametrize("method", ["direct", "spread", "nearby"])
def test_on_a_grid_by_each_method(method, rng):
    grid, Y, weights = gk.Grid([(0, 2), (0, 1)], shape=(30, 20)), rng.random((200, 2)), rng.random(200)
    found = gk.log_kernel_sum(3 * K, grid, Y, weights, method=method)
    assert found.shape == grid.shape
    assert_logs(found.ravel(), 3 * K, grid.points(), Y, np.log(weights))


@pytest.mark.parametrize("geometry", [gk.Sphere(radius=1), gk.Periodic(7)], ids=str)
@pytest.mark.parametrize("spread", [1, 5000])
def test_in_a_geometry(geometry, spread, rng):
    X, Y, logs = rng.random((9, 2)) * (360, 90), rng.random((20, 2)) * (360, 90), rng.random(20) * spread
    with oracle.measuring_in(geometry):
        assert_logs(gk.log_kernel_sum(K, X, Y, log_weights=logs, geometry=geometry), K, X, Y, logs)


def test_a_sum_of_zero_is_minus_infinity():
    assert gk.log_kernel_sum(gk.Wendland(bandwidth=1), [0, 5], [0]).tolist() == [0, -np.inf]
    assert gk.log_kernel_sum(K, [0], [0, 1], [0, 0]).tolist() == [-np.inf]
    assert gk.log_kernel_sum(K, [0], [0], log_weights=[[-np.inf, 2]]).tolist() == [[-np.inf, 2]]


def test_a_negative_sum_is_nan_with_a_warning():
    with pytest.warns(RuntimeWarning, match="1 of 2 log-sums are NaN"):
        found = gk.log_kernel_sum(gk.Linear(), [-1, 3], [1])
    np.testing.assert_allclose(found, [np.nan, np.log(3)])


@pytest.mark.parametrize(
    ("given", "error", "message"),
    [
        ({"weights": [1, -1]}, ValueError, "weights must not be negative"),
        ({"log_weights": [1, np.inf]}, ValueError, "log_weights must be finite"),
        ({"log_weights": ["a", "b"]}, TypeError, "log_weights must hold real numbers"),
        ({"weights": [1, 1], "log_weights": [0, 0]}, TypeError, "not both"),
        ({"weights": [1, 1, 1]}, ValueError, "weights has 3 rows, for 2 samples"),
    ],
)
def test_bad_weights_are_refused_by_name(given, error, message):
    with pytest.raises(error, match=message):
        gk.log_kernel_sum(K, [0], [0, 1], **given)


def test_times_are_counted_in_the_unit_of_the_samples(rng):
    days, hours = rng.integers(9, size=(2, 6, 1)), rng.integers(200, size=(2, 4, 1))
    k, wanted = gk.Gaussian(bandwidth="12h"), gk.log_kernel_sum(gk.Gaussian(bandwidth=0.5), hours / 24, days)
    np.testing.assert_allclose(gk.log_kernel_sum(k, hours.astype("M8[h]"), days.astype("M8[D]")), wanted)
    one = gk.log_kernel_sum(k, hours[0, :, 0].astype("M8[h]"), days[0, :, 0].astype("M8[D]"))
    np.testing.assert_allclose(one, wanted[0])
    assert_logs(one, gk.Gaussian(bandwidth=0.5), hours[0] / 24, days[0], 0)
