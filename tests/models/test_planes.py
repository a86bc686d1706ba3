"""A local plane is whole where the samples support a slope, and fades to the mean where they do not."""

import numpy as np
import pytest

import gpukern as gk
from bench.case import Absent
from bench.surveys import SURVEYS
from tests import oracle


def predict(kernel, X, y, points, degree=1, **options):
    return (
        gk.KernelRegressor(kernel, degree=degree, **{"backend": "numpy"} | options).fit(X, y).predict(points)
    )


def faded_plane(kernel, X, y, point):
    """The documented rule, by dense algebra about the samples' centroid."""
    weights = oracle.matrix(kernel, point[None], X)[0]
    mean, centroid = np.average(y, weights=weights), np.average(X, 0, weights)
    toward = np.linalg.solve(np.atleast_2d(np.cov(X.T, aweights=weights, ddof=0)), point - centroid)
    t = np.clip((toward @ (point - centroid) / X.shape[1] - 16) / 20, 0, 1)
    return mean + (1 - 3 * t**2 + 2 * t**3) * np.average(
        (X - centroid) @ toward * (y - mean), weights=weights
    )


def test_the_tilt_fades_by_the_documented_rule(hills, backend):
    kernel, points = gk.Gaussian(bandwidth=(0.1, 0.2)), np.linspace([0.5, 0.5], [1.8, 1.3], 60)
    expected = [faded_plane(kernel, *hills, point) for point in points]
    np.testing.assert_allclose(predict(kernel, *hills, points, backend=backend), expected, atol=1e-9)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("dim", "count", "bandwidth"), [(1, 200, 0.03), (2, 400, 0.1), (3, 1000, 0.15)])
def test_a_plane_is_exact_up_to_the_edges_and_corners(dim, count, bandwidth, seed):
    X, slopes = np.random.default_rng(seed).random((count, dim)), np.array([2, -3, 5])[:dim]
    nodes = gk.Grid([(0, 1)] * dim, shape=5).points()
    found = predict(gk.Gaussian(bandwidth=bandwidth), X, 7 + X @ slopes, nodes)
    np.testing.assert_allclose(found, 7 + nodes @ slopes, atol=1e-10)


def test_beyond_the_samples_a_ramp_passes_into_the_mean_without_a_jump():
    X, kernel = np.linspace(0, 1, 500)[:, None], gk.Gaussian(bandwidth=0.05)
    beyond = np.linspace(0, 6, 1201)
    points = 1 + 0.05 * beyond[:, None]
    plane, mean = (predict(kernel, X, X[:, 0], points, degree) for degree in (1, 0))
    np.testing.assert_allclose(plane[beyond <= 1], points[beyond <= 1, 0], atol=1e-12)
    np.testing.assert_allclose(plane[beyond >= 2], mean[beyond >= 2], atol=1e-12)
    assert np.abs(np.diff(plane) / np.diff(points[:, 0])).max() < 6  # times the ramp's own slope
    assert not gk.KernelRegressor(kernel, degree=1).fit(X, X[:, 0]).predict_gradient([[1.2]]).any()


@pytest.mark.parametrize("seed", range(12))
def test_however_narrow_the_kernel_a_plane_stays_within_the_values_local_spread(seed):
    rng = np.random.default_rng(seed)
    dim = 1 + seed % 3
    X, points = rng.random((60, dim)), rng.random((500, dim)) * 1.4 - 0.2
    y, kernel = (
        np.sin(8 * X[:, 0]) + rng.normal(0, 0.15, 60),
        gk.Gaussian(bandwidth=60 ** (-1 / dim) / (1 + seed)),
    )
    plane, mean, square = (
        predict(kernel, X, t, points, degree) for t, degree in ((y, 1), (y, 0), (y * y, 0))
    )
    assert (np.abs(plane - mean) <= 4.2 * np.sqrt(dim * np.abs(square - mean**2)) + 1e-6).all()
    assert np.abs(plane).max() < 2.5 * np.abs(y).max()


def test_noise_across_a_thin_track_makes_no_steep_slope(rng):
    X = np.column_stack([np.linspace(0, 1, 300), rng.normal(0, 1e-5, 300)])
    X, y = np.vstack([X, [[0, 1]]]), np.append(3 * X[:, 0] + rng.normal(0, 0.1, 300), 0)
    model = gk.KernelRegressor(gk.Gaussian(bandwidth=0.05), degree=1, backend="numpy").fit(X, y)
    assert np.abs(model.predict_gradient(X[:300]) - [3, 0]).max() < 3


def test_a_grid_fades_alike_at_once_and_in_batches(hills):
    (X, y), kernel = hills, gk.Gaussian(bandwidth=(0.1, 0.2))
    options = {"degree": 1, "bounds": [(-0.6, 1.6)] * 2, "shape": 14, "backend": "numpy"}
    whole = gk.GridRegressor(kernel, **options).fit(X, y)
    batched = gk.GridRegressor(kernel, **options).partial_fit(X[:1], y[:1]).partial_fit(X[1:], y[1:])
    expected = [faded_plane(kernel, X, y, node) for node in whole.grid_.points()]
    np.testing.assert_allclose([whole.values_.ravel(), batched.values_.ravel()], [expected] * 2, atol=1e-8)


@pytest.mark.full_unless(cell=lambda name: name == "pressure")
@pytest.mark.parametrize(
    "name", ["terrain-sparse", "terrain-dense", "pressure", "baja", "modis", "terrain-lines"]
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_on_a_real_survey_planes_are_at_most_a_tenth_worse_than_means(name):
    try:
        survey = SURVEYS[name][1](0)
    except Absent as reason:
        pytest.skip(str(reason))
    mean, plane = (survey.error(predict(None, *survey[:3], degree, backend="numba")) for degree in (0, 1))
    assert plane <= 1.1 * mean
