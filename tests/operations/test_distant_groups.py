"""Samples in groups that are many bandwidths apart, such as two survey sites in one file."""

import numpy as np
import pytest

import gpukern as gk
from tests import oracle

K = gk.Gaussian(bandwidth=0.1)


def two_sites(rng, apart, dim=2):
    samples = rng.random((300, dim)) / (dim / 2) ** 0.5
    samples[140:] += apart
    return samples, np.vstack([samples[:20], samples[-20:]]) + rng.normal(0, 0.1 / dim, (40, dim))


@pytest.mark.full_unless(
    cell=lambda backend, apart, dtype: backend == "numpy" or (apart, dtype) == (1e5, np.float32)
)
@pytest.mark.parametrize("apart", [30, 1e5, 1e9])
def test_both_sites_keep_the_contract(apart, backend, dtype, rng):
    (samples, points), values = two_sites(rng, apart), rng.normal(size=300)
    options = {"backend": backend, "dtype": dtype}
    for method in ("auto", "direct", "nearby"):
        oracle.assert_smooth(
            gk.smooth(K, points, samples, values, method=method, **options), K, points, samples, values
        )
    oracle.assert_sum(gk.kernel_sum(K, points, samples, values, **options), K, points, samples, values)
    oracle.assert_matrix(gk.kernel_matrix(K, points, samples, **options), K, points, samples)


@pytest.mark.parametrize(
    ("k", "dim"), [(K, 40), (gk.Laplacian(bandwidth=0.3), 3), (gk.Matern(bandwidth=(0.2, 0.1), angle=30), 2)]
)
def test_so_do_other_kernels_and_many_dimensions(k, dim, rng):
    (samples, points), values = two_sites(rng, 1e5, dim), rng.normal(size=300)
    options = {"backend": "numpy", "dtype": np.float32}
    oracle.assert_smooth(gk.smooth(k, points, samples, values, **options), k, points, samples, values)
    oracle.assert_matrix(gk.kernel_matrix(k, points, samples, **options), k, points, samples)


def test_a_grid_over_one_site_is_right_beside_rows_at_the_origin(rng):
    samples, values = (
        np.vstack([np.zeros((200, 2)), np.add(rng.random((100, 2)), (5e5, 5.2e6))]),
        rng.normal(size=300),
    )
    grid = gk.Grid([(5e5, 5e5 + 1), (5.2e6, 5.2e6 + 1)], shape=7)
    for where in (grid, grid.points()):
        oracle.assert_smooth(
            gk.smooth(K, where, samples, values, dtype=np.float32), K, grid.points(), samples, values
        )
