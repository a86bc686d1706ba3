"""What every backend must do, for every kernel, in both types."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.gaussian_process.kernels import Matern
from sklearn.metrics import pairwise

import gpukern as gk
from tests import oracle, zoo

GAUSSIAN = gk.Gaussian(gamma=20)
F4, F8 = np.float32, np.float64


def cloud(rng, count, dim=2, dtype=np.float64):
    return rng.random((count, dim)).astype(dtype)


def in_turn(k, dtype):
    """One type for each kernel, since each pair of them is compiled apart."""
    return dtype is (F4, F8)[zoo.ALL.index(k) % 2]


@pytest.mark.full_unless(cell=lambda k, backend, dtype: backend == "numpy" or in_turn(k, dtype))
@pytest.mark.parametrize("k", zoo.ALL, ids=zoo.name)
def test_every_kernel_keeps_the_contract(k, backend, dtype, rng):
    X, Y, t = cloud(rng, 131, 2, dtype), cloud(rng, 301, 2, dtype), rng.normal(size=301).astype(dtype)
    K = gk.kernel_matrix(k, X, Y, backend=backend)
    assert K.dtype == dtype
    oracle.assert_matrix(K, k, X, Y)
    w = np.stack([t, t * t], axis=1)
    oracle.assert_sum(gk.kernel_sum(k, X, Y, w, backend=backend), k, X, Y, w)
    oracle.assert_smooth(gk.smooth(k, X, Y, t, backend=backend), k, X, Y, t)


@pytest.mark.parametrize(
    ("k", "peer"),
    [
        (gk.Gaussian(gamma=3), lambda X, Y: pairwise.rbf_kernel(X, Y, gamma=3)),
        (gk.Laplacian(gamma=3), lambda X, Y: pairwise.laplacian_kernel(X, Y, gamma=3)),
        (gk.Exponential(gamma=3), lambda X, Y: np.exp(-3 * cdist(X, Y))),
        (gk.Matern(nu=1.5, bandwidth=(0.3, 2)), Matern((0.3, 2), nu=1.5)),
        (gk.Matern(nu=2.5, bandwidth=0.3), Matern(0.3, nu=2.5)),
        (gk.Polynomial(degree=3, gamma=2, coef0=3), lambda X, Y: pairwise.polynomial_kernel(X, Y, 3, 2, 3)),
        (gk.Sigmoid(gamma=1e-4), lambda X, Y: pairwise.sigmoid_kernel(X, Y, 1e-4, 0)),
    ],
    ids=lambda value: zoo.name(value) if isinstance(value, gk.Kernel) else "",
)
def test_kernels_mean_what_they_mean_in_scikit_learn(k, peer, backend, rng):
    X, Y = cloud(rng, 20), cloud(rng, 30)
    np.testing.assert_allclose(gk.kernel_matrix(k, X, Y, backend=backend), peer(X, Y), rtol=1e-11)


@pytest.mark.full_unless(
    cell=lambda dim, backend, dtype: (
        backend == "numpy" or (dim, dtype) in [(1, F4), (3, F4), (23, F8), (100, F4)]
    )
)
@pytest.mark.parametrize("dim", [1, 3, 10, 23, 100, 784])
def test_any_dimension(dim, backend, dtype, rng):
    X, Y = (rng.normal(size=(n, dim)).astype(dtype) for n in (70, 109))
    Y[:20] = X[:20] + rng.normal(size=(20, dim)) * np.geomspace(1e-4, 1, 20)[:, None]
    t = rng.normal(size=109).astype(dtype)
    for k in (gk.Gaussian(gamma=1 / dim), gk.Gaussian(gamma=8 / dim)):
        oracle.assert_matrix(gk.kernel_matrix(k, X, Y, backend=backend), k, X, Y)
        oracle.assert_smooth(gk.smooth(k, X, Y, t, backend=backend), k, X, Y, t)


@pytest.mark.full_unless(cell=lambda backend, dtype: backend == "numpy" or dtype is F4)
def test_wide_points_with_every_metric(backend, dtype, rng):
    X, Y, w = rng.normal(size=(70, 67)), rng.normal(size=(45, 67)), rng.normal(size=45)
    X, Y, w = X.astype(dtype), np.vstack([Y[5:], X[:5]]).astype(dtype), w.astype(dtype)
    for k in (gk.Exponential(gamma=0.3) + gk.Laplacian(gamma=0.05), gk.Polynomial(degree=2, gamma=0.1)):
        oracle.assert_matrix(gk.kernel_matrix(k, X, Y, backend=backend), k, X, Y)
        oracle.assert_sum(gk.kernel_sum(k, X, Y, w, backend=backend), k, X, Y, w)


@pytest.mark.full_unless(
    cell=lambda columns, backend, dtype: (
        backend == "numpy" or columns == 1 or (columns, dtype) in [(7, F8), (64, F4)]
    )
)
@pytest.mark.parametrize("columns", [1, 3, 7, 64])
def test_any_number_of_columns(columns, backend, dtype, rng):
    X, Y = cloud(rng, 67, 2, dtype), cloud(rng, 260, 2, dtype)
    t = (rng.normal(size=(260, columns)) * np.geomspace(1e-6, 1e6, columns)).astype(dtype)
    sums, means = (f(GAUSSIAN, X, Y, t, backend=backend) for f in (gk.kernel_sum, gk.smooth))
    assert sums.shape == means.shape == (67, columns)
    oracle.assert_sum(sums, GAUSSIAN, X, Y, t)
    oracle.assert_smooth(means, GAUSSIAN, X, Y, t)


@pytest.mark.parametrize(("rows", "samples"), [(1, 1), (1, 700), (700, 1), (64, 128), (65, 129), (513, 17)])
def test_edges_of_tiles(rows, samples, backend, rng):
    X, Y, w = cloud(rng, rows, 2, "f4"), cloud(rng, samples, 2, "f4"), rng.random((samples, 2), "f4")
    oracle.assert_matrix(gk.kernel_matrix(GAUSSIAN, X, Y, backend=backend), GAUSSIAN, X, Y)
    oracle.assert_sum(gk.kernel_sum(GAUSSIAN, X, Y, w, backend=backend), GAUSSIAN, X, Y, w)


@pytest.mark.parametrize("dim", [3, 100])
def test_squared_distances_are_exact_for_equal_points_and_symmetric(dim, backend, dtype, rng):
    X = (rng.normal(size=(150, dim)) + 30 * rng.integers(3, size=(150, 1))).astype(dtype)
    X[100:] = X[:50]
    X[90:100] = X[:10] + rng.normal(size=(10, dim)) * 0.3
    own, other = gk.sqdist(X, backend=backend, memory="1MB"), gk.sqdist(X, X.copy(), backend=backend)
    truth = oracle.sqdist(X, X)
    np.testing.assert_array_equal(own, own.T)
    for D in (own, other):
        assert (D[truth == 0] == 0).all()
        np.testing.assert_allclose(D, truth, rtol=oracle.default_tol(D))


@pytest.mark.full_unless(
    cell=lambda k, backend, dtype: (
        backend == "numpy" or k is zoo.POSITIVE[1] or (k is zoo.POSITIVE[-1] and in_turn(k, dtype))
    )
)
@pytest.mark.parametrize("k", zoo.POSITIVE[1::2], ids=zoo.name)
def test_far_point_takes_the_true_value(k, backend, dtype, rng):
    Y, t = cloud(rng, 200, 2, dtype), rng.normal(size=200).astype(dtype)
    X = (rng.normal(size=(90, 2)) * np.geomspace(0.1, 1000, 90)[:, None]).astype(dtype)
    oracle.assert_smooth(gk.smooth(k, X, Y, t, backend=backend), k, X, Y, t)


def test_far_point_between_two_samples_takes_their_mean(backend, dtype):
    far = gk.smooth(
        GAUSSIAN, [[0, 500]], [[-1, 0], [1, 0], [0, -9]], [10, 20, 99], backend=backend, dtype=dtype
    )
    assert far == pytest.approx([15])


def test_large_offsets_keep_their_digits(backend, rng):
    X, Y = (cloud(rng, n) * 4 + (500000.12, 5200000.34) for n in (80, 300))
    t, k = 101325 + rng.normal(size=300), gk.Gaussian(bandwidth=0.5)
    oracle.assert_smooth(gk.smooth(k, X, Y, t, backend=backend, dtype="float32"), k, X, Y, t)
    oracle.assert_smooth(gk.smooth(k, X, Y, t, backend=backend), k, X, Y, t)
    oracle.assert_matrix(gk.kernel_matrix(k, X, Y, backend=backend, dtype="float32"), k, X, Y)
    oracle.assert_matrix(gk.kernel_matrix(gk.Linear(), X, Y, backend=backend), gk.Linear(), X, Y)


def test_an_outlier_does_not_cost_the_others_their_digits(backend, rng):
    X, Y, t = cloud(rng, 50, 2, "f4"), cloud(rng, 200, 2, "f4"), rng.random(200, "f4")
    Y[0] = -9.99e8
    oracle.assert_smooth(gk.smooth(GAUSSIAN, X, Y, t, backend=backend), GAUSSIAN, X, Y, t)


@pytest.mark.full
def test_ten_million_terms_sum_as_well_as_a_thousand(backend):
    Y, w = np.full((10_000_000, 1), 0.25, "f4"), np.full(10_000_000, 0.1, "f4")
    total = gk.kernel_sum(
        gk.Gaussian(gamma=1), np.zeros((1, 1), "f4"), Y, w, method="direct", backend=backend
    )
    assert total == pytest.approx([1e7 * float(w[0]) * np.exp(-1 / 16)], rel=1e-5)


def test_a_small_budget_changes_only_the_tiles(backend, dtype, rng):
    X, Y, t = cloud(rng, 700, 2, dtype) * 3, cloud(rng, 900, 2, dtype), rng.random(900).astype(dtype)
    settings = {"backend": backend, "memory": "100kB"}
    result = gk.smooth(GAUSSIAN, X, Y, t, method="direct", **settings)
    oracle.assert_smooth(result, GAUSSIAN, X, Y, t)
    np.testing.assert_array_equal(result, gk.smooth(GAUSSIAN, X, Y, t, method="direct", **settings))
    oracle.assert_matrix(gk.kernel_matrix(GAUSSIAN, X[:200], Y, **settings), GAUSSIAN, X[:200], Y)


def test_tiles_cover_the_matrix_once_and_are_the_callers_to_keep(backend, rng):
    X, Y = cloud(rng, 150), cloud(rng, 170)
    blocks = list(gk.tiles(GAUSSIAN, X, Y, backend=backend, memory="200kB"))
    assert len(blocks) > 4
    K = np.zeros((150, 170))
    for rows, columns, block in blocks:
        K[rows, columns] += block
    oracle.assert_matrix(K, GAUSSIAN, X, Y)


@pytest.mark.parametrize("order", ["C", "F"])
def test_out_may_be_a_memory_map(order, backend, rng, tmp_path):
    X, Y = cloud(rng, 90), cloud(rng, 110)
    out = np.memmap(tmp_path / "K", np.float32, "w+", shape=(90, 110), order=order)
    assert gk.kernel_matrix(GAUSSIAN, X, Y, out=out, backend=backend, memory="100kB") is out
    oracle.assert_matrix(np.array(out), GAUSSIAN, X, Y)


def test_strided_fortran_and_read_only_arrays_just_work(backend, rng):
    X, Y, t = cloud(rng, 140, 4)[::-2, ::2], np.asfortranarray(cloud(rng, 90)), cloud(rng, 90, 3)[:, 1]
    Y.flags.writeable = t.flags.writeable = False
    oracle.assert_smooth(gk.smooth(GAUSSIAN, X, Y, t, backend=backend), GAUSSIAN, X, Y, t)
    swapped = Y.astype(">f8")
    oracle.assert_matrix(gk.kernel_matrix(GAUSSIAN, X, swapped, backend=backend), GAUSSIAN, X, Y)


def test_constant_columns_and_duplicates_just_work(backend, rng):
    Y = np.repeat(np.c_[rng.integers(5, size=40), np.full(40, 7)], 3, axis=0)
    t = np.c_[rng.random(120), np.full(120, 101325.5)]
    result = gk.smooth(GAUSSIAN, Y[:9], Y, t, backend=backend)
    oracle.assert_smooth(result, GAUSSIAN, Y[:9], Y, t)
    assert (result[:, 1] == 101325.5).all()


def test_sample_weights_count_as_repeats_and_zero_as_absent(backend, dtype, rng):
    X, Y, t = cloud(rng, 70, 2, dtype) * 9, cloud(rng, 100, 2, dtype), rng.random(100).astype(dtype)
    counts = rng.integers(3, size=100, dtype=np.int8)
    Y[0], counts[0] = 8, 0
    result = gk.smooth(GAUSSIAN, X, Y, t, sample_weight=counts, backend=backend)
    oracle.assert_smooth(result, GAUSSIAN, X, np.repeat(Y, counts, axis=0), np.repeat(t, counts))


def test_max_distance_blanks_exactly_the_far_points(backend, rng):
    X, Y, t = cloud(rng, 300) * 2, cloud(rng, 60), rng.random(60)
    X[0], Y[0] = (-0.3, 0), (0, 0)
    result = gk.smooth(GAUSSIAN, X, Y, t, max_distance=0.3, backend=backend)
    near = cdist(X, Y).min(axis=1) <= 0.3
    np.testing.assert_array_equal(np.isfinite(result), near)
    oracle.assert_smooth(result[near], GAUSSIAN, X[near], Y, t)


@pytest.mark.full_unless(cell=lambda backend, dtype: backend == "numpy" or dtype is F4)
def test_points_with_no_denominator_are_nan_and_counted_once(backend, dtype):
    with pytest.warns(RuntimeWarning, match="2 of 4 points are NaN") as caught:
        result = gk.smooth(
            gk.Tricube(bandwidth=1),
            [0, 2, 3, 50],
            [0, 0.5],
            [1, 1],
            max_distance=9,
            backend=backend,
            dtype=dtype,
        )
    assert len(caught) == 1
    np.testing.assert_array_equal(result, [1, np.nan, np.nan, np.nan])
    with pytest.warns(RuntimeWarning, match="1 of 2 points are NaN"):
        result = gk.smooth(
            gk.Linear(),
            [[1, 0], [0, 1]],
            [[0.1, 1], [0.2, 1], [-0.3, 2]],
            [1, 2, 3],
            backend=backend,
            dtype=dtype,
        )
    np.testing.assert_allclose(result, [np.nan, 2.25], rtol=1e-5)


def test_feature_kernel_is_its_map_followed_by_a_dot_product(backend, rng):
    X, Y = cloud(rng, 40), cloud(rng, 50)
    k = gk.FeatureKernel(features=lambda P: np.c_[P, P.prod(axis=1)]) + GAUSSIAN
    truth = X @ Y.T + np.outer(X.prod(axis=1), Y.prod(axis=1)) + oracle.matrix(GAUSSIAN, X, Y)
    np.testing.assert_allclose(gk.kernel_matrix(k, X, Y, backend=backend), truth, rtol=1e-11)


def test_operator_multiplies_both_ways(backend, rng):
    X, Y = cloud(rng, 40), cloud(rng, 50)
    operator, K = gk.KernelOperator(GAUSSIAN, X, Y, backend=backend), oracle.matrix(GAUSSIAN, X, Y)
    np.testing.assert_allclose(operator @ Y, K @ Y, rtol=1e-11)
    np.testing.assert_allclose(operator.T @ X[:, 0], K.T @ X[:, 0], rtol=1e-11)


def test_no_points_give_an_empty_result(backend, rng):
    Y = cloud(rng, 5)
    assert gk.smooth(GAUSSIAN, Y[:0], Y, Y, backend=backend).shape == (0, 2)
    assert gk.sqdist(Y[:0], Y, backend=backend).shape == (0, 5)
    assert gk.sqdist(Y, Y[:0], backend=backend).shape == (5, 0)


def test_one_term_keeps_nearly_all_its_digits_until_it_underflows(backend):
    """The distances are exact in float32, and the bandwidth makes each the power of two itself."""
    x = np.r_[np.arange(0, 2, 2.0**-11), np.arange(2, 126, 0.37), 2.0 ** np.arange(8, 24)].astype(np.float32)
    k, one = gk.Laplacian(gamma=np.log(2)), np.ones(1, np.float32)
    found = gk.kernel_sum(k, x, 0 * one, one, method="direct", backend=backend)
    assert found[0] == 1 and not found[x > 150].any()
    np.testing.assert_allclose(found[x < 2], np.exp2(-x[x < 2].astype(float)), rtol=4e-7)
    np.testing.assert_allclose(found[x < 126], np.exp2(-x[x < 126].astype(float)), rtol=1e-5)
    assert np.finfo(np.float32).tiny * one[0] / 4 > 0  # and the processor still keeps subnormal numbers
