"""Users' own kernels, on every backend. Sizes are small because Numba's CUDA simulator is plain Python."""

import math
import pickle

import numba
import numpy as np
import pytest
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics.pairwise import haversine_distances

import gpukern as gk
from gpukern.operations.estimates import held_out_smooth
from tests import oracle


@gk.custom_kernel
def great_circle(x, y, bandwidth, radius=6371.0):
    """A Gaussian of the distance over a sphere between points of (longitude, latitude) in degrees."""
    lon, lat = math.radians(y[0] - x[0]), math.radians(y[1] - x[1])
    cosines = math.cos(math.radians(x[1])) * math.cos(math.radians(y[1]))
    haversine = math.sin(lat / 2) ** 2 + cosines * math.sin(lon / 2) ** 2
    distance = 2 * radius * math.asin(math.sqrt(min(haversine, 1.0)))
    return math.exp(-0.5 * (distance / bandwidth) ** 2)


@gk.custom_kernel
def lopsided(x, y, a):
    """Not symmetric, so that swapped arguments show."""
    total = 1.0
    for axis in range(len(x)):
        total += (x[axis] - a * y[axis]) ** 2
    return 1 / total


@numba.njit
def squared(number):
    return number * number


@gk.custom_kernel
def within(x, y, reach):
    """It calls another function, and its value is no float."""
    return squared(x[0] - y[0]) <= squared(reach)


def product(x, y):
    return x[0] * y[0]


def places(rng, count, dtype=np.float64):
    return rng.uniform((-180, -90), (180, 90), (count, 2)).astype(dtype)


def great_circle_matrix(X, Y, bandwidth):
    X, Y = (np.radians(P[:, ::-1].astype(np.float64)) for P in (X, Y))
    return np.exp(-0.5 * (6371 * haversine_distances(X, Y) / bandwidth) ** 2)


def lopsided_matrix(X, Y, a):
    return 1 / (1 + oracle.sqdist(X, a * Y))


@pytest.mark.full_unless(cell=lambda backend, dtype: backend == "numpy" or dtype is np.float64)
def test_great_circle_kernel_agrees_with_scikit_learn(backend, dtype, rng):
    X, Y, t = places(rng, 67, dtype), places(rng, 70, dtype), rng.random(70).astype(dtype)
    k, K = great_circle(bandwidth=5000), great_circle_matrix(X, Y, 5000)
    found = gk.kernel_matrix(k, X, Y, backend=backend)
    tol = oracle.default_tol(found)
    assert found.dtype == dtype
    np.testing.assert_allclose(found, K, atol=tol, rtol=0)
    np.testing.assert_allclose(gk.kernel_sum(k, X, Y[:9], t[:9], backend=backend), K[:, :9] @ t[:9], tol)
    np.testing.assert_allclose(gk.smooth(k, X[:5], Y, t, backend=backend), (K @ t / K.sum(1))[:5], tol)


def test_a_grid_has_no_seam_at_the_date_line(backend, rng):
    grid, Y, t = gk.Grid([(-180, 180), (-60, 60)], shape=(5, 3)), places(rng, 20), rng.random(20)
    found = gk.smooth(great_circle(bandwidth=3000), grid, Y, t, backend=backend)
    K = great_circle_matrix(grid.points(), Y, 3000)
    np.testing.assert_allclose(found.ravel(), K @ t / K.sum(1), rtol=1e-11)
    np.testing.assert_allclose(found[0], found[-1], rtol=1e-11)


@pytest.mark.full_unless(cell=lambda dim, backend: dim == 40 or backend == "numpy")
@pytest.mark.parametrize("dim", [1, 40])
def test_the_first_argument_is_the_row_in_any_dimension(dim, backend, rng):
    X, w = rng.random((6, dim)), rng.random((6, 11))
    K = lopsided_matrix(X, X, 3)
    np.testing.assert_allclose(gk.kernel_matrix(lopsided(a=3), X, backend=backend), K, rtol=1e-11)
    np.testing.assert_allclose(gk.kernel_sum(lopsided(a=3), X, X, w, backend=backend), K @ w, rtol=1e-11)


def test_custom_kernels_compose_with_each_other_and_with_the_built_in_ones(backend, rng):
    grid, Y, w = gk.Grid([(0, 1), (0, 1)], shape=(3, 4)), rng.random((15, 2)), rng.random(15)
    X, rest = grid.points(), gk.Matern(gamma=2) + gk.Laplacian(gamma=1) * gk.Sigmoid() + gk.Cressman(gamma=2)
    k = 2 * lopsided(a=1) + lopsided(a=-2) * gk.Gaussian(gamma=3) + rest
    K = 2 * lopsided_matrix(X, Y, 1) + lopsided_matrix(X, Y, -2) * np.exp(-3 * oracle.sqdist(X, Y))
    K += oracle.matrix(rest, X, Y)
    np.testing.assert_allclose(gk.kernel_matrix(k, X, Y, backend=backend), K, rtol=1e-11)
    np.testing.assert_allclose(gk.kernel_sum(k, grid, Y, w, backend=backend).ravel(), K @ w, rtol=1e-11)


def test_tiles_operators_held_out_smooths_and_models_accept_one(backend, rng):
    X, t, k = rng.random((12, 1)), rng.random(12), lopsided(a=2)
    K = lopsided_matrix(X, X, 2)
    ((_, _, block),) = gk.tiles(k, X, X, backend=backend, threads=1)
    np.testing.assert_allclose(block, K, rtol=1e-11)
    operator = gk.KernelOperator(k, X, backend=backend)
    np.testing.assert_allclose(operator @ t, K @ t, rtol=1e-11)
    others = K * (1 - np.eye(12))
    np.testing.assert_allclose(held_out_smooth(k, X, t, backend=backend), others @ t / others.sum(1), 1e-11)
    model = gk.GridRegressor(k, shape=5, backend=backend).fit(X, t)
    at_nodes = lopsided_matrix(model.grid_.points(), X, 2)
    np.testing.assert_allclose(model.values_.ravel(), at_nodes @ t / at_nodes.sum(1), rtol=1e-11)


def test_many_samples_are_shared_out_and_merged(backend, rng):
    X, Y, w = rng.random((1, 1)), rng.random((2100, 1)), rng.random(2100)
    found = gk.kernel_sum(lopsided(a=2), X, Y, w, backend=backend)
    np.testing.assert_allclose(found, lopsided_matrix(X, Y, 2) @ w, rtol=1e-11)


def test_many_tiles_and_a_transposed_out(backend, rng):
    X, Y, w = rng.random((40, 1)), rng.random((500, 1)), rng.random(500)
    K, settings = lopsided_matrix(X, Y, 2), {"backend": backend, "memory": "64KiB"}
    out = np.zeros((70, 40)).T
    gk.kernel_matrix(lopsided(a=2), X, Y[:70], out=out, **settings)
    np.testing.assert_allclose(out, K[:, :70], rtol=1e-11)
    np.testing.assert_allclose(gk.kernel_sum(lopsided(a=2), X[:2], Y, w, **settings), K[:2] @ w, rtol=1e-11)


def test_points_with_no_weight_or_past_max_distance_are_nan(backend):
    with pytest.warns(RuntimeWarning, match="1 of 4 points are NaN"):
        found = gk.smooth(within(reach=1), [0.5, 1.5, 3, 50], [0, 1], [10, 20], 9, backend=backend)
    np.testing.assert_array_equal(found, [15, 20, np.nan, np.nan])


def test_ridge_regression_with_one_agrees_with_scikit_learn(backend, rng):
    X, t, new = places(rng, 14), rng.random(14), places(rng, 3)
    found = gk.KernelRidge(kernel=great_circle(bandwidth=3000), alpha=0.1, backend=backend).fit(X, t)
    peer = KernelRidge(kernel="precomputed", alpha=0.1).fit(great_circle_matrix(X, X, 3000), t)
    np.testing.assert_allclose(found.predict(new), peer.predict(great_circle_matrix(new, X, 3000)), 1e-8)


def test_a_change_of_parameters_compiles_nothing(rng):
    X = rng.random((6, 1))
    gk.kernel_matrix(lopsided(a=3), X, backend="numba")
    with numba.core.event.install_recorder("numba:compile") as compiles:
        found = gk.kernel_matrix(lopsided(a=3).replace(a=5), X, backend="numba")
    assert not compiles.buffer
    np.testing.assert_allclose(found, lopsided_matrix(X, X, 5), rtol=1e-11)


@pytest.mark.full_unless(cell=lambda dtype: dtype is np.float64)
def test_threads_share_a_large_job(dtype, rng):
    X, Y, t = places(rng, 700, dtype), places(rng, 900, dtype), rng.random(900).astype(dtype)
    found = gk.smooth(great_circle(bandwidth=5000), X, Y, t, backend="numba", threads=3)
    K = great_circle_matrix(X, Y, 5000)
    np.testing.assert_allclose(found, K @ t / K.sum(1), oracle.default_tol(found))


def test_a_fast_method_says_that_it_cannot_serve_one():
    with pytest.raises(ValueError, match="needs a Gaussian"):
        gk.smooth(lopsided(a=1), gk.Grid([(0, 1)], shape=5), [0, 1], [1, 2], method="spread")


def overwriting(x, y):
    x[0] -= y[0]
    return x[0]


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda x, y: x[2] * y[2], ValueError, "does not fit points with 2 axes"),
        (lambda x, y: None, TypeError, "must return one real number, not None"),
        (lambda x, y: x * y, TypeError, "must return one real number"),
        (overwriting, ValueError, "overwriting must not change its points"),
    ],
)
def test_a_faulty_function_is_refused_before_it_is_compiled(function, error, message, backend):
    with pytest.raises(error, match=message):
        gk.kernel_matrix(gk.custom_kernel(function)(), np.eye(2), backend=backend)


def test_a_function_need_not_be_defined_away_from_the_data():
    k = gk.custom_kernel(lambda x, y: math.sqrt(0.5 - abs(x[0] - y[0])))()
    np.testing.assert_allclose(gk.kernel_matrix(k, [0], [0.25, 0.5], backend="numpy"), [[0.5, 0]])


def test_a_parameter_may_be_named_as_a_method_is():
    k = gk.custom_kernel(lambda x, y, bandwidths, replace: bandwidths + replace)(bandwidths=1, replace=2)
    assert gk.smooth(k, [0], [1, 2], [3, 5], backend="numpy") == 4
    assert gk.kernel_matrix(k.replace(replace=5), [0], backend="numpy") == 6


def test_a_function_that_keeps_its_own_name_pickles_too():
    k = 2 * gk.custom_kernel(product)()
    assert pickle.loads(pickle.dumps(k)) == k == 2 * gk.custom_kernel(product)()


def test_a_custom_kernel_is_a_value():
    k = great_circle(bandwidth=100)
    assert k == great_circle(bandwidth=100.0, radius=6371) != great_circle(bandwidth=200)
    assert pickle.loads(pickle.dumps(k)) == k
    assert repr(k).startswith("great_circle(bandwidth=100")


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: great_circle(), TypeError, "great_circle.*bandwidth"),
        (lambda: lopsided(a=1, b=2), TypeError, "lopsided.*'b'"),
        (lambda: lopsided(a=math.nan), ValueError, "a must"),
        (lambda: gk.custom_kernel(lambda x: 0), TypeError, "two points"),
        (lambda: gk.custom_kernel(math.hypot), TypeError, "plain Python function"),
    ],
)
def test_misuse_names_the_cause(make, error, message):
    with pytest.raises(error, match=message):
        make()
