"""The spherical model of geostatistics."""

import numpy as np
import pytest

import gpukern as gk
from tests.kriging.fields import field, rms, textbook


@pytest.mark.parametrize("dim", [1, 2, 3])
def test_kriging_with_it_is_the_textbook_s(dim, backend, rng):
    k, X, points = 3 * gk.Spherical(bandwidth=400), 1000 * rng.random((80, dim)), 1000 * rng.random((20, dim))
    y = field(rng, k, X, 0.2)
    found = gk.Kriging(k, 0.2, backend=backend).fit(X, y).predict(points, True, include_noise=False)
    np.testing.assert_allclose(found, textbook(k, 0.2, "constant", X, y, points), atol=1e-8)


def test_patches_stay_well_within_the_standard_error(rng):
    k, X, points = 3 * gk.Spherical(bandwidth=400), 1000 * rng.random((900, 2)), 1000 * rng.random((200, 2))
    y = field(rng, k, X, 0.2)
    mean, std = textbook(k, 0.2, "constant", X, y, points)
    found = gk.Kriging(k, 0.2, method="patches", backend="numpy").fit(X, y).predict(points, True, False)
    assert rms((found[0] - mean) / std) < 0.1
    np.testing.assert_allclose(found[1], std, rtol=0.02)


def test_it_is_vouched_for_in_three_dimensions_and_no_more():
    assert [gk.Spherical(bandwidth=1).traits(dim).definite for dim in (3, 4)] == [True, False]


@pytest.mark.parametrize(("dim", "volume"), [(1, 3 / 4), (2, np.pi / 5), (3, np.pi / 6)])
def test_its_density_integrates_to_one(dim, volume):
    model = gk.KernelDensity(kernel="spherical", bandwidth=2).fit(np.zeros((1, dim)))
    assert np.exp(model.score_samples(np.zeros((1, dim)))) == pytest.approx(1 / (volume * 2**dim))
