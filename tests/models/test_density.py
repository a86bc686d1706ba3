"""Kernel density estimation."""

import math

import numpy as np
import pytest
from scipy.special import logsumexp
from scipy.stats import gaussian_kde, norm
from sklearn.neighbors import KernelDensity

import gpukern as gk
from tests import zoo


def test_the_log_density_is_finite_and_right_far_into_the_tails(hills, rng, backend):
    X, weights = hills[0], rng.random(200)
    points = np.array([[0.5, 0.5], [3, 3], [-500, 1e3]])
    terms = norm.logpdf(points[:, None], X, [0.05, 0.1]).sum(axis=-1)
    model = gk.KernelDensity(bandwidth=(0.05, 0.1), backend=backend).fit(X, sample_weight=weights)
    np.testing.assert_allclose(
        model.score_samples(points), logsumexp(terms, 1, weights / weights.sum()), 1e-11
    )


@pytest.mark.parametrize("rule", ["scott", "silverman"])
def test_it_is_scipys_gaussian_kde_on_uncorrelated_axes(table, rng, rule):
    X, weights = table("faithful.csv", "eruptions", "waiting"), rng.random(272)
    X = X @ np.linalg.eigh(np.cov(X.T, aweights=weights))[1]
    model = gk.KernelDensity(bandwidth=rule).fit(X, sample_weight=weights)
    np.testing.assert_allclose(model.density(X + 0.1), gaussian_kde(X.T, rule, weights)(X.T + 0.1), rtol=1e-9)


@pytest.mark.parametrize("kind", [gk.Gaussian, gk.Exponential, gk.Epanechnikov])
def test_it_is_scikit_learns(table, rng, kind):
    X, weights = table("quakes.csv", "long", "lat", "mag"), rng.random(1000)
    peer = KernelDensity(kernel=kind.__name__.lower(), bandwidth=1.5).fit(X, sample_weight=weights)
    model = gk.KernelDensity(kind(bandwidth=1.5), backend="numpy").fit(X, sample_weight=weights)
    np.testing.assert_allclose(model.score_samples(X[:100]), peer.score_samples(X[:100]), atol=1e-9)
    assert model.score(X[:100]) == pytest.approx(peer.score(X[:100]))


@pytest.mark.parametrize("dim", [1, 2, 5])
@pytest.mark.parametrize(
    "kernel", [*zoo.POSITIVE[2:7:2], zoo.POSITIVE[0], zoo.POSITIVE[5], *zoo.COMPACT], ids=zoo.name
)
def test_a_radial_density_integrates_to_one(kernel, dim):
    model = gk.KernelDensity(kernel.replace(bandwidth=0.5), backend="numpy").fit(np.zeros((1, dim)))
    nodes, weights = np.polynomial.legendre.leggauss(200)
    r = (nodes + 1) / 2 * (reach := 0.5 if kernel in zoo.COMPACT else 25)
    shells = 2 * math.pi ** (dim / 2) / math.gamma(dim / 2) * r ** (dim - 1)
    assert weights @ (shells * model.density(np.outer(r, np.eye(dim)[0]))) * reach / 2 == pytest.approx(
        1, 1e-9
    )


def test_a_mixture_on_a_grid_integrates_to_one(hills):
    kernel = 3 * gk.Laplacian(bandwidth=(0.1, 0.2)) + gk.Gaussian(bandwidth=0.3)
    grid = gk.Grid([(-2, 3), (-2, 3)], shape=(251, 201))
    density = gk.KernelDensity(kernel, backend="numpy").fit(hills[0][:20]).density(grid)
    assert density.shape == grid.shape
    assert density.sum() * math.prod(grid.resolution) == pytest.approx(1, rel=1e-3)


def test_beyond_a_compact_kernel_the_density_is_zero():
    model = gk.KernelDensity(gk.Epanechnikov(bandwidth=1)).fit([[0.0]])
    assert model.density([[0], [2]]).tolist() == pytest.approx([0.75, 0])
    assert model.score_samples([[2]]) == [-np.inf]


def test_the_weights_scale_does_not_matter(hills, rng, dtype):
    X, weights = hills[0].astype(dtype), rng.random(200).astype(dtype)
    plain, huge = (
        gk.KernelDensity().fit(X, sample_weight=weights * scale).score_samples(X)
        for scale in (1, np.finfo(dtype).max / 2)
    )
    np.testing.assert_allclose(huge, plain, atol=8 * np.finfo(dtype).eps)


def test_float32_stays_float32(hills):
    X = hills[0].astype(np.float32)
    assert gk.KernelDensity().fit(X).density(X).dtype == np.float32


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kernel": gk.Linear()}, "a density needs a kernel with a bandwidth"),
        ({"kernel": -1 * gk.Gaussian(gamma=1)}, "positive multiples"),
        ({"kernel": gk.Gaussian(gamma=1), "bandwidth": 1}, "give kernel or bandwidth"),
        ({"bandwidth": "isj"}, "scott or silverman"),
        ({"method": "fft"}, "method must be"),
        ({"memory": "lots"}, "memory must be"),
        ({"bandwidth": 0}, "bandwidth must be positive"),
        ({"bandwidth": (1, 2, 3)}, "3 values"),
    ],
)
def test_a_bad_argument_is_named(hills, options, message):
    with pytest.raises(ValueError, match=message):
        gk.KernelDensity(**options).fit(hills[0])


@pytest.mark.parametrize("rule", ["scott", "silverman"])
@pytest.mark.parametrize(
    ("X", "weights", "cause"),
    [
        ([[5e6, 0.1]] * 9, None, "all equal"),
        ([[0.3], [0.1 + 0.2]], None, "all equal"),
        ([[1], [1], [7]], [1, 1, 0], "all equal"),
        ([[4.0]], None, "only 1 sample"),
        *(([[1], [2], [7]], [1, light, light], "of the weight") for light in (0, 1e-300, 1e-20, 1e-4)),
    ],
)
def test_samples_with_no_spread_need_a_bandwidth(X, weights, cause, rule):
    with pytest.raises(ValueError, match=f"{cause}.*no spread.*give a bandwidth"):
        gk.KernelDensity(bandwidth=rule).fit(X, sample_weight=weights)
    assert gk.KernelDensity(bandwidth=2).fit(X, sample_weight=weights).kernel_.bandwidth == 2


def test_a_constant_input_is_named_and_its_bandwidth_follows_the_units(hills):
    X = np.column_stack([hills[0][:, 0], np.full(200, 7.0)])
    with pytest.warns(UserWarning, match="no spread along input 2 of 2.*give a bandwidth"):
        metres, kilometres = (gk.KernelDensity().fit(X * unit).kernel_.bandwidth for unit in (1000, 1))
    assert metres == pytest.approx(np.multiply(kilometres, 1000))
