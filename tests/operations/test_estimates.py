"""The finishing steps under the estimators, on every backend."""

import numpy as np
import pytest
from scipy.special import logsumexp

import gpukern as gk
from gpukern.operations.estimates import held_out_smooth, local_linear, log_kernel_sum
from gpukern.operations.matrices import KernelRows
from tests import oracle

K = gk.Gaussian(bandwidth=(0.15, 0.3))


def test_log_sum_is_finite_in_the_tails(backend, dtype, rng):
    Y, w = rng.random((200, 2)), rng.random(200) * 1e6
    X = rng.normal(size=(80, 2)) * np.geomspace(0.1, 300, 80)[:, None]
    logs, entries = log_kernel_sum(K, X, Y, w, backend=backend, dtype=dtype), oracle.log_matrix(K, X, Y)
    error = np.abs(logs - logsumexp(entries, axis=1, b=w))
    assert (error <= oracle.default_tol(logs) * oracle.allowance(K, entries.max(axis=1))).all()


@pytest.mark.parametrize("grouped", [False, True])
def test_held_out_smooth_ignores_the_sample_or_its_group(grouped, backend, dtype, rng):
    Y, t, w = rng.random((150, 2)), rng.normal(size=150), rng.random(150)
    Y[1], Y[2], w[3] = Y[0], (40, 40), 0
    groups = np.arange(150) % 4 if grouped else np.arange(150)
    result = held_out_smooth(
        K, Y, t, sample_weight=w, groups=groups if grouped else None, backend=backend, dtype=dtype
    )
    for i in range(0, 150, 1 + 6 * grouped):
        others = groups != groups[i]
        oracle.assert_smooth(result[i : i + 1], K, Y[i : i + 1], Y[others], t[others], w[others])


def plane_fit(k, x, Y, t):
    root = np.sqrt(oracle.matrix(k, x[None], Y))[0][:, None]
    return np.linalg.lstsq(np.c_[np.ones(len(Y)), Y - x] * root, t * root, rcond=None)[0]


def test_local_linear_is_weighted_least_squares(backend, dtype, rng):
    X, Y, t = rng.random((70, 2)) + 1e6, rng.random((400, 2)) + 1e6, rng.normal(size=(400, 2)) + 50
    values, slopes = local_linear(K, X, Y, t, gradients=True, backend=backend, dtype=dtype)
    truth = np.array([plane_fit(K, x, Y, t) for x in X])
    allowed = oracle.default_tol(values) * np.ptp(t)
    np.testing.assert_allclose(values, truth[:, 0], atol=allowed, rtol=0)
    np.testing.assert_allclose(slopes, truth[:, 1:].transpose(0, 2, 1), atol=allowed / 0.15, rtol=0)


@pytest.mark.full_unless(cell=lambda backend, dtype: backend == "numpy" or dtype is np.float32)
def test_local_linear_on_collinear_samples_is_finite_and_right_along_the_line(backend, dtype):
    along = np.linspace(0, 1, 50)
    Y = np.c_[along, along]
    values = local_linear(K, np.vstack([Y, [[9, -7]]]), Y, 3 * along, backend=backend, dtype=dtype)
    np.testing.assert_allclose(values[:50], 3 * along, atol=3 * oracle.default_tol(values))
    assert np.isfinite(values[50])


def test_chosen_rows_match_the_matrix(backend, rng):
    X = rng.random((300, 2))
    rows, index = KernelRows(K + gk.Linear(), X, backend=backend), np.array([7, 299, 7, 0])
    truth = oracle.matrix(K + gk.Linear(), X, X)
    np.testing.assert_allclose(rows(index), truth[index], rtol=1e-11)
    np.testing.assert_allclose(rows.diagonal(), truth.diagonal(), rtol=1e-11)
