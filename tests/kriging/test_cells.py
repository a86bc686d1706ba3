"""Block kriging gives each cell's mean, and the standard error of that mean."""

import numpy as np
import pytest

import gpukern as gk
from gpukern.geometry.grid import window
from tests.kriging.fields import KERNEL, cell_nodes, field, on_globe, posterior, rms

ROUGH = gk.Matern(nu=0.5, bandwidth=0.3)
full = pytest.mark.full


def cells_of(dim, shape):
    return gk.Grid([(-0.1, 1.1)] * dim, shape=shape, registration="pixel")


def assert_cells(
    model, grid, X, y, indices, side, placed=np.asarray, areas=lambda nodes: np.ones(len(nodes))
):
    """Against a far finer sum over each cell, under a linear trend or on a sphere a constant."""
    mean, std = model.predict(grid, return_std=True, support="cell")
    size = 1 + X.shape[1] * (model.trend == "linear")
    for index in indices:
        nodes = cell_nodes(grid, index, side)
        F, f = (np.c_[np.ones(len(x)), x][:, :size] for x in (X, nodes))
        means, covariance = posterior(model.kernel, model.noise, placed(X), y, F, placed(nodes), f)
        shares = areas(nodes) / areas(nodes).sum()
        assert std[index] == pytest.approx((shares @ covariance @ shares) ** 0.5, rel=0.05)
        assert abs(mean[index] - shares @ means) < 0.2 * std[index]


@pytest.mark.parametrize("method", ["exact", "patches"])
@pytest.mark.parametrize(
    ("kernel", "dim", "shape", "side"),
    [
        (ROUGH, 1, 7, 400),
        (KERNEL, 2, 5, 20),
        pytest.param(ROUGH, 2, 2, 50, marks=full),
        pytest.param(ROUGH, 2, 60, 20, marks=full),
        pytest.param(ROUGH + gk.Exponential(bandwidth=0.01), 2, 20, 40, marks=full),
        pytest.param(ROUGH, 3, 4, 12, marks=full),
    ],
    ids=str,
)
def test_a_cell_has_the_mean_and_the_error_of_the_textbooks_block(method, kernel, dim, shape, side, rng):
    X = rng.random((150, dim))
    y = field(rng, kernel, X, 0.02)
    model = gk.Kriging(kernel, 0.02, "linear", method=method, backend="numpy").fit(X, y)
    assert_cells(model, cells_of(dim, shape), X, y, [(0,) * dim, (shape // 2,) * dim], side)


@full
@pytest.mark.parametrize(
    ("kernel", "dim", "shape"), [(ROUGH, 2, 8), (KERNEL, 2, 4), (KERNEL, 2, 50), (ROUGH, 3, 8)]
)
def test_cells_among_3000_samples_have_the_exact_error_even_if_they_span_many_patches(
    kernel, dim, shape, rng
):
    X = rng.random((3000, dim))
    y = field(rng, kernel, X, 0.02)
    model = gk.Kriging(kernel, 0.02, "linear").fit(X, y)
    assert model.method_ == "patches"
    assert_cells(model, cells_of(dim, shape), X, y, [(0,) * dim, (shape // 2,) * dim], {2: 50, 3: 13}[dim])


@pytest.mark.parametrize("method", ["exact", pytest.param("patches", marks=full)])
@pytest.mark.parametrize("south", [30, pytest.param(-90, marks=full)])
def test_a_cell_on_a_sphere_is_weighted_by_area(method, south, rng):
    X = rng.uniform((-180, south), (180, 90), (100, 2))
    y = field(rng, ROUGH, on_globe(X), 0.02) + X[:, 1] / 10
    model = gk.Kriging(ROUGH, 0.02, method=method, geometry=gk.Sphere(1.0), backend="numpy").fit(X, y)
    grid = gk.Grid([(0, 90), (0, 90)], shape=3, registration="pixel")
    assert_cells(
        model, grid, X, y, [(0, 1), (2, 2)], 20, on_globe, lambda nodes: np.cos(np.radians(nodes[:, 1]))
    )


@pytest.mark.parametrize("method", ["exact", "patches"])
def test_cells_are_the_same_in_any_window_and_on_any_backend(method, backend, rng):
    X, F, grid, part = rng.random((60, 2)), rng.random(60), cells_of(2, (20, 16)), (slice(9, 12), slice(3, 5))
    model = gk.Kriging(KERNEL, 0.02, method=method, backend="numpy").fit(X, X + F[:, None], covariates=F)
    layer = rng.random(grid.shape)
    whole = np.array(model.predict(grid, True, covariates=layer, support="cell"))
    model.set_params(backend=backend)
    found = model.predict(window(grid, part), True, covariates=layer[part], support="cell")
    np.testing.assert_allclose(found, whole[:, 9:12, 3:5], rtol=0, atol=1e-9)


def test_tiny_cells_are_points_with_local_variances_and_covariates(rng):
    X, F, grid = rng.random((100, 2)), rng.random(100), gk.Grid([(0.3, 0.3001), (0.6, 0.6001)], shape=2)
    y = field(rng, KERNEL, X, 0.01) * np.where(X[:, 0] < 0.5, 0.1, 2) + F
    model, layer = (
        gk.Kriging(KERNEL, backend="numpy").fit(X, y, covariates=F),
        np.array([[0, 9], [1, np.nan]]),
    )
    found = model.predict(grid, True, covariates=layer, support="cell")
    np.testing.assert_allclose(found, model.predict(grid, True, False, covariates=layer), rtol=1e-3)


def test_draws_of_cells_scatter_by_the_cells_error(rng):
    X, grid = rng.random((20, 2)), cells_of(2, 4)
    model = gk.Kriging(ROUGH, 0.02, backend="numpy").fit(X, field(rng, ROUGH, X, 0.02))
    mean, std = model.predict(grid, True, support="cell")
    white = (model.simulate(grid, 200, support="cell") - mean[..., None]) / std[..., None]
    assert rms(white) == pytest.approx(1, abs=0.05) and np.abs(white.mean(axis=-1)).max() < 0.3
    assert (std / model.predict(grid, True, False)[1]).mean() < 0.8


@full
def test_intervals_for_walker_lakes_blocks_cover_their_true_means(data_dir):
    samples, truth = (
        np.loadtxt(data_dir / name, delimiter=",", skiprows=1)
        for name in ("walker-samples.csv", "walker-truth.csv.xz")
    )
    means = np.zeros((13, 15))
    np.add.at(means, tuple((truth[:, :2].astype(int).T - 1) // 20), truth[:, 2] / 400)
    model = gk.Kriging().fit(samples[:, :2], samples[:, 2])
    grid = gk.Grid([(0.5, 260.5), (0.5, 300.5)], resolution=20, registration="pixel")
    mean, std = model.predict(grid, return_std=True, support="cell")
    assert 0.85 <= np.mean(np.abs(means - mean) < 1.645 * std) <= 0.95
    low, high = np.quantile(model.simulate(grid, 500, support="cell"), [0.05, 0.95], axis=-1)
    assert 0.85 <= np.mean((low < means) & (means < high)) <= 0.95


def test_what_has_no_cells_is_refused(rng):
    X = rng.random((20, 2))
    model = gk.Kriging(KERNEL + gk.Linear(), 0.1, backend="numpy").fit(X, X[:, 0])
    with pytest.raises(ValueError, match="`support` must be 'point' or 'cell'"):
        model.predict(cells_of(2, 3), support="block")
    with pytest.raises(ValueError, match="needs a Grid"):
        model.predict(X, support="cell")
    with pytest.raises(ValueError, match="cells of one to three axes"):
        model.predict(gk.Grid([(0, 0), (1, 1)], shape=1), support="cell")
    with pytest.raises(ValueError, match="needs a `kernel` of distances"):
        model.predict(cells_of(2, 3), True, support="cell")


@full
def test_a_cell_with_too_many_samples_is_refused(rng):
    X = rng.random((8000, 2))
    with pytest.raises(ValueError, match="use smaller cells"):
        gk.Kriging(ROUGH, 1e-4).fit(X, X[:, 0]).predict(cells_of(2, 1), True, support="cell")
