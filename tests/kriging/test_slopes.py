"""The slopes are those of the map itself, which finite differences of `predict` measure."""

import numpy as np
import pytest

import gpukern as gk
from tests.kriging.fields import KERNEL


def assert_slopes(model, points, step, **covariates):
    ahead, behind = (
        np.stack([model.predict(points + way * axis, **covariates) for axis in np.eye(points.shape[1])], -1)
        for way in (step, -step)
    )
    expected = (ahead - behind) / (2 * step)
    np.testing.assert_allclose(model.predict_gradient(points), expected, atol=1e-6 * abs(expected).max())


def survey(rng, count, dim=2):
    """Samples, two noisy targets, and points among and far beyond them."""
    X = rng.random((count, dim))
    y = np.sin(X @ rng.normal(0, 4, (dim, 2))) + 0.1 * rng.normal(size=(count, 2))
    return X, y, np.vstack([rng.random((12, dim)), rng.normal(0.5, 2, (4, dim))])


@pytest.mark.parametrize("method", ["exact", "patches"])
def test_every_backend_gives_the_slope_with_the_trends_at_fixed_covariates(rng, patch_backend, method):
    (X, y, points), F = survey(rng, 130), rng.normal(size=130)
    model = gk.Kriging(KERNEL, 0.01, "linear", method=method, backend="numpy").fit(X, y, covariates=F)
    assert_slopes(model, points, 1e-6, covariates=F[:16])
    expected = model.predict_gradient(points)
    np.testing.assert_allclose(
        model.set_params(backend=patch_backend).predict_gradient(points), expected, atol=1e-8
    )


@pytest.mark.parametrize("method", ["exact", "patches"])
@pytest.mark.parametrize(
    ("kernel", "geometry", "dim", "size"),
    [
        (gk.Exponential(bandwidth=0.3) + 0.3 * gk.Polynomial(degree=2, gamma=1, coef0=1), None, 1, 1),
        (gk.Laplacian(bandwidth=(0.3, 0.5)) * gk.Spherical(bandwidth=0.8), None, 2, 1),
        (gk.Matern(bandwidth=(0.9, 0.9, 0.2), angle=(30, 35, 0)), None, 3, 1),
        (gk.Matern(bandwidth=500), gk.Sphere(), 2, 12),
        (gk.Matern(bandwidth=0.2), gk.Periodic((1, None)), 2, 1),
    ],
    ids=["dot", "l1", "dipping", "sphere", "period"],
)
def test_slopes_under_any_kernel_and_geometry(rng, method, kernel, geometry, dim, size):
    X, y, points = survey(rng, 170 if dim == 3 else 100, dim)
    model = gk.Kriging(kernel, 0.01, "linear", method=method, geometry=geometry, backend="numpy")
    assert_slopes(model.fit(X * size, y[:, 0]), points[::3] * size, 1e-6 * size)


def test_a_custom_kernel_has_no_known_slope(rng):
    @gk.custom_kernel
    def triangle(x, y):
        return max(1 - abs(x[0] - y[0]), 0.0)

    X, y, points = survey(rng, 9, 1)
    with pytest.raises(ValueError, match="no known slope"):
        gk.Kriging(triangle(), 0.1, backend="numpy").fit(X, y).predict_gradient(points)


@pytest.mark.parametrize("method", ["exact", "patches"])
def test_a_grid_far_from_the_origin_has_its_points_slopes_even_on_a_sample(rng, method):
    X, y, _ = survey(rng, 100)
    X[0], grid = 0, gk.Grid([(0, 1), (0, 1)], shape=(12, 9))
    model = gk.Kriging(gk.Exponential(bandwidth=0.3), 0.01, method=method, backend="numpy")
    expected = model.fit(X, y).predict_gradient(grid.points()).reshape(12, 9, 2, 2)
    found = model.fit(X + 5e6, y).predict_gradient(gk.Grid([(5e6, 5e6 + 1)] * 2, shape=grid.shape))
    np.testing.assert_allclose(found, expected, atol=1e-4, equal_nan=False)
    assert model.predict_gradient(X[:0]).shape == (0, 2, 2)
