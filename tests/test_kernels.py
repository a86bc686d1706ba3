"""Kernels as values."""

import json
import pickle

import mpmath
import numpy as np
import pytest
from sklearn.base import clone

import gpukern as gk
from gpukern.methods.spread import mixture
from gpukern.models.storage import decode, encode
from tests import zoo


@pytest.mark.parametrize("k", zoo.ALL, ids=zoo.name)
def test_a_kernel_survives_every_way_of_copying(k):
    for copy in (pickle.loads(pickle.dumps(k)), clone(k), decode(json.loads(json.dumps(encode(k, {}))), {})):
        assert copy == k
        assert hash(copy) == hash(k)
    assert eval(repr(k), vars(gk)) == k
    assert sum(other == k for other in zoo.ALL) == 1


def test_a_kernel_is_immutable():
    with pytest.raises(AttributeError, match="replace"):
        gk.Gaussian(gamma=1).gamma = 2


def test_gamma_and_bandwidth_are_two_names_for_one_width():
    assert gk.Gaussian(gamma=50).bandwidth == pytest.approx(0.1)
    assert gk.Gaussian(bandwidth=(0.1, 1)).gamma == pytest.approx((50, 0.5))
    assert gk.Exponential(gamma=4).bandwidth == 0.25
    assert gk.Matern(nu=2.5, bandwidth=3).replace(gamma=2) == gk.Matern(nu=2.5, gamma=2)


def test_a_parts_parameters_are_reached_by_name():
    k = np.float64(2) * gk.Gaussian(gamma=1) + gk.Polynomial(degree=2)
    assert k.get_params()["left__kernel__gamma"] == 1
    assert k.replace(left__kernel__gamma=3, right__degree=4) == 2 * gk.Gaussian(gamma=3) + gk.Polynomial(
        degree=4
    )
    with pytest.raises(ValueError, match="no parameter 'sigma'"):
        k.replace(sigma=1)


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: gk.Gaussian(bandwidth=0), ValueError, "bandwidth must be positive and finite, not 0"),
        (lambda: gk.Gaussian(gamma=(1, -2)), ValueError, r"gamma must be positive and finite, not \(1, -2\)"),
        (lambda: gk.Tricube(bandwidth=np.nan), ValueError, "bandwidth must be positive"),
        (lambda: gk.Gaussian(gamma="scale"), TypeError, "gamma must be a number"),
        (lambda: gk.Gaussian(), TypeError, "exactly one of gamma and bandwidth"),
        (lambda: gk.Gaussian(gamma=1, bandwidth=1), TypeError, "exactly one of gamma and bandwidth"),
        (lambda: gk.Gaussian(1.0), TypeError, "positional"),
        (lambda: gk.Matern(nu=2, gamma=1), ValueError, "nu must be 0.5, 1.5 or 2.5, not 2"),
        (lambda: gk.Polynomial(degree=1.5), TypeError, "degree must be a whole number"),
        (lambda: gk.Polynomial(degree=0), ValueError, "degree must be at least 1"),
        (lambda: np.inf * gk.Linear(), ValueError, "scale must be finite"),
        (lambda: encode(gk.FeatureKernel(features=np.sin), {}), TypeError, "without pickle"),
    ],
)
def test_a_bad_kernel_names_its_argument(make, error, message):
    with pytest.raises(error, match=message):
        make()


@pytest.mark.parametrize("nu", [0.5, 1.5, 2.5])
def test_matern_and_its_mixture_match_the_bessel_function(nu):
    a = np.array([1e-3, 0.2, 1, 7, 55])
    truth = [float(2 ** (1 - nu) / mpmath.gamma(nu) * mpmath.mpf(x) ** nu * mpmath.besselk(nu, x)) for x in a]
    direct = gk.kernel_matrix(gk.Matern(nu=nu, bandwidth=np.sqrt(2 * nu)), a, [0.0])[:, 0]
    np.testing.assert_allclose(direct, truth, rtol=1e-13)
    widths, weights = mixture.components(nu, 1e-12, 60.0)
    assert (weights > 0).all()
    np.testing.assert_allclose(np.exp(-0.5 * (a[:, None] / widths) ** 2) @ weights, truth, rtol=2e-12)


@pytest.mark.parametrize("kind", [gk.Epanechnikov, gk.Tricube, gk.Cressman, gk.Wendland, gk.Spherical])
def test_a_compact_kernel_is_one_at_the_centre_and_zero_from_its_bandwidth_on(kind, backend):
    K = gk.kernel_matrix(kind(bandwidth=2), [[0, 0]], [[0, 0], [0, 2], [-7, 1]], backend=backend)
    np.testing.assert_array_equal(K, [[1, 0, 0]])
