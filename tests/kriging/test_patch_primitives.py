"""`Backend.whiten` and `Backend.krige` agree with dense algebra on the oracle's matrices."""

import numpy as np
import pytest

import gpukern as gk
from gpukern import backends
from gpukern.backends.protocol import LARGEST_PATCH, Patches
from gpukern.engine.embedding import Embedding
from tests import oracle
from tests.cuda.device import cuda_device

SCALES = 0.1 * gk.Exponential(bandwidth=0.2) + 2.0 * gk.Matern(bandwidth=(0.5, 0.3))
OTHERS = [gk.Wendland(bandwidth=0.6), gk.Polynomial(degree=2, gamma=1, coef0=1) * gk.Laplacian(gamma=2)]


@pytest.fixture
def started(backend):
    chosen = backends.choose(backend, 0)
    with chosen.active():
        yield chosen


def run(backend, kernel, samples, noise, values, rows, offsets):
    """The whitened values, the pivots, and the predictions without and with the variance."""
    embedding = Embedding(backend, kernel, np.dtype(np.float64), np.zeros(samples.shape[-1]))
    packed = embedding.pack(backend.upload(samples.reshape(-1, samples.shape[-1])))
    patches = Patches(packed.reshape(*noise.shape, -1), backend.upload(noise), backend.upload(values))
    given = embedding.program, embedding.parameters, patches
    rows = embedding.pack(backend.upload(rows))
    predictions = [backend.krige(*given, rows, offsets, variance=variance) for variance in (False, True)]
    return [backend.to_host(array) for array in (*backend.whiten(*given), *predictions)]


def assert_matches_dense_algebra(backend, rng, kernel, size, dim=2, columns=2):
    counts = np.array([70, 0, 1, 32, 5])
    offsets = np.r_[0, counts.cumsum()]
    samples, rows = rng.random((len(counts), size, dim)), rng.random((counts.sum(), dim))
    noise, values = rng.uniform(0.01, 0.1, samples.shape[:2]), rng.normal(size=(len(counts), columns, size))
    noise[0, -9:] = noise[2, ::3] = noise[4, :-1] = np.inf
    whitened, pivots, means, both = run(backend, kernel, samples, noise, values, rows, offsets)
    assert means.shape == (columns, len(rows))
    np.testing.assert_allclose(both[:-1], means, rtol=0, atol=1e-11)
    for p in range(len(counts)):
        real, own = np.isfinite(noise[p]), slice(offsets[p], offsets[p + 1])
        X, y = samples[p, real], values[p].T[real]
        K, k = oracle.matrix(kernel, X, X) + np.diag(noise[p, real]), oracle.matrix(kernel, rows[own], X)
        L = np.linalg.cholesky(K)
        np.testing.assert_allclose(pivots[p, real], L.diagonal() ** 2, rtol=1e-9)
        np.testing.assert_allclose(whitened[p].T[real], np.linalg.solve(L, y), rtol=0, atol=1e-8)
        assert np.isinf(pivots[p, ~real]).all() and not whitened[p].T[~real].any()
        np.testing.assert_allclose(means[:, own].T, k @ np.linalg.solve(K, y), rtol=0, atol=1e-8)
        np.testing.assert_allclose(both[-1, own], (k.T * np.linalg.solve(K, k.T)).sum(axis=0), atol=1e-10)


@pytest.mark.parametrize("size", [32, 128])
def test_patches_match_dense_algebra(started, rng, size):
    assert_matches_dense_algebra(started, rng, SCALES, size)


@pytest.mark.full
@pytest.mark.parametrize(
    ("kernel", "size", "dim", "columns"),
    [
        (SCALES, LARGEST_PATCH, 2, 1),
        (OTHERS[0], 96, 3, 9),
        (OTHERS[1], 64, 1, 1),
        (gk.Gaussian(bandwidth=1), 128, 9, 1),
        (gk.Gaussian(bandwidth=3), 32, 40, 1),
    ],
)
def test_patches_of_any_size_kernel_and_dimension(started, rng, kernel, size, dim, columns):
    assert_matches_dense_algebra(started, rng, kernel, size, dim, columns)


def test_no_pivot_falls_below_its_noise(started, rng):
    samples = np.repeat(rng.random((1, 8, 2)), 4, axis=1)
    noise, values = np.full((1, 32), 1e-12), np.sin(samples[:, None, :, 0])
    _, pivots, means, _ = run(started, SCALES, samples, noise, values, samples[0], np.array([0, 32]))
    assert (pivots >= 0.999999e-12).all()
    np.testing.assert_allclose(means, values[0], atol=1e-9)


def test_cuda_takes_patches_a_few_at_a_time_and_long_ones_in_several_passes(rng):
    with cuda_device():
        backend = backends.choose("cuda", 0)
        backend.budget = 8 << 20  # room for two of these patches' factors and inverses
        with backend.active():
            assert_matches_dense_algebra(backend, rng, SCALES, 160, columns=17)


def test_cuda_refuses_a_custom_kernel_by_name(rng):
    def tent(x, y):
        return max(1 - abs(x[0] - y[0]), 0.0)

    samples, ones = rng.random((1, 32, 1)), np.ones((1, 32))
    with cuda_device():
        backend = backends.choose("cuda", 0)
        with backend.active(), pytest.raises(gk.BackendUnavailable, match="custom kernel tent"):
            run(backend, gk.custom_kernel(tent)(), samples, ones, ones[None], samples[0], np.array([0, 32]))
