"""A kernel's ``angle`` turns its first two axes."""

import json
import pickle

import numpy as np
import pytest

import gpukern as gk
from gpukern.models.storage import decode, encode
from tests import oracle

TURNED = gk.Gaussian(bandwidth=(0.3, 0.1), angle=40)
OTHERS = [
    gk.Laplacian(bandwidth=0.3, angle=-20),
    gk.Wendland(bandwidth=(0.9, 0.4), angle=110),
    2 * gk.Matern(nu=2.5, gamma=(2, 9), angle=75) + gk.Exponential(bandwidth=(0.2, 0.5)),
]


def test_the_first_bandwidth_lies_anticlockwise_from_the_first_axis():
    along = np.array([np.cos(np.radians(40)), np.sin(np.radians(40))])
    steps = [0.3 * along, 0.1 * along[::-1] * [-1, 1]]
    np.testing.assert_allclose(gk.kernel_matrix(TURNED, steps, [[0, 0]]), np.exp(-0.5))
    np.testing.assert_allclose(TURNED.replace(angle=90).bandwidths(2), [0.1, 0.3])


def test_an_angle_is_stored_and_shown_only_when_given():
    assert "angle" not in repr(gk.Matern(gamma=1)) + json.dumps(encode(gk.Matern(gamma=1), {}))
    assert TURNED.replace(angle=None) == gk.Gaussian(bandwidth=(0.3, 0.1)) != TURNED
    stored = decode(json.loads(json.dumps(encode(TURNED, {}))), {})
    assert stored == pickle.loads(pickle.dumps(TURNED)) == eval(repr(TURNED), vars(gk)) == TURNED


@pytest.mark.parametrize(
    "k", [TURNED, *(pytest.param(k, marks=pytest.mark.full) for k in OTHERS)], ids=lambda k: type(k).__name__
)
def test_a_turned_kernel_keeps_the_contract_far_from_the_origin(k, backend, dtype, rng):
    origin, options = np.array([5e5, 5.2e6]), {"backend": backend, "dtype": dtype}
    samples, points, values = origin + rng.random((90, 2)), origin + rng.random((40, 2)), rng.normal(size=90)
    grid = gk.Grid(np.c_[origin, origin + 1], shape=6)
    oracle.assert_smooth(gk.smooth(k, points, samples, values, **options), k, points, samples, values)
    oracle.assert_smooth(gk.smooth(k, grid, samples, values, **options), k, grid.points(), samples, values)


def test_a_third_axis_is_not_turned(rng):
    k, X = gk.Matern(bandwidth=(0.5, 0.2, 0.3), angle=30), rng.random((20, 3))
    oracle.assert_matrix(gk.kernel_matrix(k, X, X), k, X, X)


def test_estimators_keep_the_angle(rng):
    X, y, points = rng.random((300, 2)), rng.normal(size=300), rng.random((9, 2))
    model = gk.GridRegressor(TURNED, shape=9, backend="numpy").fit(X, y)
    oracle.assert_smooth(model.values_, TURNED, model.grid_.points(), X, y)
    K = oracle.matrix(TURNED, points, X)
    sizes = gk.KernelRegressor(TURNED).fit(X, y).effective_size(points)
    np.testing.assert_allclose(sizes, K.sum(axis=1) ** 2 / (K**2).sum(axis=1))


@pytest.mark.full_unless(
    cell=lambda backend, dtype, method: backend == "numpy" or (dtype, method) == (np.float32, "spread")
)
@pytest.mark.parametrize("method", ["spread", "nearby"])
def test_the_fast_methods_serve_an_angle(method, backend, dtype, rng):
    origin, k = np.array([5e5, 5.2e6]), 2 * gk.Gaussian(bandwidth=(0.2, 0.05), angle=40)
    samples, values = origin + rng.random((300, 2)) - 0.2, rng.normal(size=300)
    grid, options = gk.Grid(np.c_[origin, origin + 1.5], shape=17), {"backend": backend, "dtype": dtype}
    for where in (grid, grid.points()):
        found = gk.smooth(k, where, samples, values, method=method, **options)
        oracle.assert_smooth(found, k, grid.points(), samples, values)


@pytest.mark.parametrize("method", ["spread", "nearby"])
def test_they_serve_parts_that_share_an_angle_or_are_round(method, rng):
    k = gk.Matern(bandwidth=(0.5, 0.2), angle=75) + gk.Gaussian(bandwidth=0.2)
    grid, samples, values = gk.Grid([(0, 1)] * 2, shape=9), rng.random((90, 2)), rng.normal(size=90)
    found = gk.smooth(k, grid, samples, values, method=method, backend="numpy", dtype=np.float32)
    oracle.assert_smooth(found, k, grid.points(), samples, values)
    with pytest.raises(ValueError, match="cannot serve"):
        gk.smooth(k + TURNED, grid, samples, values, method=method)


def test_an_angle_that_cannot_be_used_is_named(rng):
    with pytest.raises(ValueError, match="angle=5 turns two axes, but the points have 1"):
        gk.kernel_matrix(gk.Gaussian(gamma=(1,), angle=5), [0.0], [1.0])
    with pytest.raises(ValueError, match="angle must be finite"):
        gk.Gaussian(gamma=1, angle=np.nan)


@pytest.mark.parametrize("method", ["direct", "auto", "spread"])
def test_local_planes_at_an_angle_are_those_of_the_turned_samples(method, rng):
    X, grid = rng.random((400, 2)), gk.Grid([(0.1, 0.9)] * 2, shape=9)
    y, (cos, sin) = np.sin(4 * X[:, 0]) + X[:, 1] ** 2, (f(np.radians(40)) for f in (np.cos, np.sin))
    options = {"bounds": grid.bounds, "shape": 9, "degree": 1, "gradients": True, "method": method}
    model = gk.GridRegressor(TURNED, **options).partial_fit(X[:150], y[:150]).partial_fit(X[150:], y[150:])
    for node, value, slopes in zip(
        grid.points(), model.values_.ravel(), model.gradients_.reshape(-1, 2), strict=True
    ):
        own = (X - node) @ [[cos, -sin], [sin, cos]] / [0.3, 0.1]
        roots = np.exp(-0.25 * (own**2).sum(axis=1))
        plane = np.linalg.lstsq(np.c_[np.ones(400), X - node] * roots[:, None], y * roots)[0]
        np.testing.assert_allclose([value, *slopes], plane, atol=1e-7)


@pytest.mark.parametrize("method", ["direct", "spread"])
def test_a_product_of_gaussians_has_true_slopes_unless_they_lie_at_different_angles(method, rng):
    X, options = rng.random((200, 2)), {"shape": 3, "degree": 1, "gradients": True, "method": method}
    model = gk.GridRegressor(TURNED * gk.Gaussian(bandwidth=0.3), backend="numpy", **options)
    np.testing.assert_allclose(model.fit(X, X @ [1, 2]).gradients_[1, 1], [1, 2])
    with pytest.raises((TypeError, ValueError), match=r"degree=1 needs a single kernel|cannot serve"):
        model.set_params(kernel=TURNED * TURNED.replace(angle=70)).fit(X, X @ [1, 2])


def test_an_angle_warns_where_the_kernel_is_round():
    with pytest.warns(UserWarning, match="angle=40 has no effect with one bandwidth") as caught:
        gk.Matern(bandwidth=2, angle=40)
    assert caught[0].filename == __file__
