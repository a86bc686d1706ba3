"""Inverse distances, successive corrections and kriging, as a grid model gives them."""

import shutil
import subprocess

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

import gpukern as gk

BOUNDS, SHAPE = [(0, 2), (0, 1)], (21, 11)
GRID = gk.Grid(BOUNDS, shape=SHAPE)


def survey(count=150):
    rng = np.random.default_rng(1)
    X = rng.random((count, 2)) * [2, 1]
    return X, np.sin(3 * X[:, 0]) + X[:, 1] + rng.normal(0, 0.05, count)


X, Y = survey()


def fitted(interpolator, X=X, y=Y, weights=None, **options):
    options = {"bounds": BOUNDS, "shape": SHAPE, "backend": "numpy"} | options
    return gk.GridRegressor(interpolator=interpolator, **options).fit(X, y, weights)


def mean(weights, y):
    return weights @ y / weights.sum(axis=1)


@pytest.mark.full_unless(cell=lambda power, dtype: (power, dtype) in [(2, np.float32), (2.5, np.float32)])
@pytest.mark.parametrize("power", [0.5, 1, 2, 2.5, 3, 4, 12])
def test_idw_is_shepards_mean_and_is_exact_at_a_sample(backend, dtype, power):
    X, y = survey()
    X[:2] = GRID.points()[[0, 100]]
    X, y, weights = X.astype(dtype), y.astype(dtype), np.linspace(1, 3, len(X)).astype(dtype)
    found = fitted("idw", X, y, weights, power=power, backend=backend).values_.ravel()
    distances = cdist(GRID.points(), X)
    away, tol = distances.min(axis=1) > 1e-6, 1e-5 if dtype == np.float32 else 1e-10
    assert (found.dtype, away.sum()) == (dtype, GRID.size - 2)
    np.testing.assert_allclose(found[away], mean(weights / distances[away] ** power, y), atol=tol)
    np.testing.assert_allclose(found[0], y[0], atol=tol)
    if power >= 2:  # rounding to float32 has moved this sample off its node, which a low power feels
        np.testing.assert_allclose(found[100], y[1], atol=tol)


def test_idw_averages_repeats_and_ignores_units_and_origin():
    twice = fitted("idw", np.r_[X, [[0, 0], [0, 0]]], np.r_[Y, 4, 6])
    assert twice.values_[0, 0] == pytest.approx(5, abs=1e-12)
    moved = fitted("idw", 1e4 * X + 5e6, bounds=1e4 * np.array(BOUNDS) + 5e6)
    np.testing.assert_allclose(moved.values_, fitted("idw").values_, atol=1e-9)


#: What the next test but one gets from gdal_grid, at every tenth node across and fifth node up.
GDAL = {
    2: [
        [0.6325560773, 0.7462420978, 1.2242544974],
        [0.2845498329, 0.5407047801, 1.0852083927],
        [-0.2193226989, -0.0581652848, 0.1261036036],
    ],
    3.5: [
        [0.3412037601, 0.6498626575, 1.340218962],
        [0.2017080088, 0.538457181, 1.2339249577],
        [-0.5211801889, -0.0641902552, 0.1103607998],
    ],
}


@pytest.mark.parametrize("power", GDAL)
def test_idw_gives_what_gdal_grid_gave(power):
    np.testing.assert_allclose(fitted("idw", power=power).values_[::10, ::5], GDAL[power], atol=1e-10)


@pytest.mark.skipif(not shutil.which("gdal_grid"), reason="gdal_grid is not installed")
@pytest.mark.parametrize("power", GDAL)
def test_idw_is_gdal_grids(tmp_path, power):
    np.savetxt(tmp_path / "s.csv", np.c_[X, Y], delimiter=",", header="x,y,z", comments="")
    command = (
        "gdal_grid -q -oo X_POSSIBLE_NAMES=x -oo Y_POSSIBLE_NAMES=y -oo Z_POSSIBLE_NAMES=z "
        f"-a invdist:power={power} -txe -0.05 2.05 -tye -0.05 1.05 -outsize 21 11 -ot Float64 -of ENVI "
        "--config GDAL_USE_AVX NO --config GDAL_USE_SSE NO s.csv g.bin"  # which work in float32
    )
    subprocess.run(command.split(), cwd=tmp_path, check=True)
    theirs = np.fromfile(tmp_path / "g.bin").reshape(11, 21)[::-1].T
    np.testing.assert_allclose(theirs[::10, ::5], GDAL[power], atol=1e-10)
    np.testing.assert_allclose(fitted("idw", power=power).values_, theirs, atol=1e-10)


@pytest.mark.full_unless(cell=lambda passes: passes == 3)
@pytest.mark.parametrize("passes", [1, 2, 3, 5])
def test_barnes_corrects_by_what_each_pass_leaves_at_the_samples(backend, passes):
    weights, values, at_samples = np.linspace(1, 3, len(X)), 0, 0
    for variance in [0.04] + [0.4 * 0.04] * (passes - 1):
        nodes, own = (
            weights * np.exp(-(cdist(rows, X) ** 2) / (2 * variance)) for rows in (GRID.points(), X)
        )
        values, at_samples = values + mean(nodes, Y - at_samples), at_samples + mean(own, Y - at_samples)
    options = {"kernel": gk.Gaussian(bandwidth=0.2), "passes": passes, "convergence": 0.4, "backend": backend}
    np.testing.assert_allclose(
        fitted("barnes", weights=weights, **options).values_.ravel(), values, atol=1e-9
    )


def test_barnes_is_metpys_pass_by_pass():
    """MetPy makes one pass, with weights exp(-r² / (kappa * gamma))."""
    one_pass = pytest.importorskip("metpy.interpolate").inverse_distance_to_points

    def theirs(values, rows, gamma):
        return one_pass(X, values, rows, r=9, gamma=gamma, kappa=0.08, min_neighbors=1, kind="barnes")

    first = theirs(Y, GRID.points(), 1)
    second = first + theirs(Y - theirs(Y, X, 1), GRID.points(), 0.3)
    for passes, expected in ((1, first), (2, second)):
        found = fitted("barnes", kernel=gk.Gaussian(bandwidth=0.2), passes=passes).values_
        np.testing.assert_allclose(found.ravel(), expected, atol=1e-9)


def test_a_kriged_table_is_scikit_learns_and_is_looked_up_and_saved(tmp_path):
    model = fitted("kriging", kernel=2 * gk.Matern(bandwidth=0.5), noise=0.01, trend=None)
    covariance = 2 * kernels.Matern(0.5, nu=1.5) + kernels.WhiteKernel(0.01)
    peer = GaussianProcessRegressor(covariance, alpha=0, optimizer=None).fit(X, Y)
    model.save(tmp_path / "m.npz")
    for one in (model, gk.load(tmp_path / "m.npz")):
        found = one.predict(GRID.points(), return_std=True)
        np.testing.assert_allclose(found, peer.predict(GRID.points(), return_std=True), atol=1e-6)
        np.testing.assert_array_equal(one.to_xarray()["value_std"].transpose("x", "y"), model.std_)
        assert (one.noise_, one.kernel_) == (0.01, model.kernel)


def test_kriging_takes_several_targets_and_blanks_both_tables_far_from_the_samples():
    near, y = X[X[:, 0] < 1], np.c_[Y, 100 * X[:, 1]][X[:, 0] < 1]
    given = {"kernel": [gk.Matern(bandwidth=0.5), 1e4 * gk.Matern(bandwidth=2)], "noise": 0.01}
    model = fitted("kriging", near, y, max_distance=0.3, **given)
    far = cdist(GRID.points(), near).min(axis=1).reshape(SHAPE) > 0.3
    expected = gk.Kriging(backend="numpy", **given).fit(near, y).predict(GRID, return_std=True)
    for table, whole in zip((model.values_, model.std_), expected, strict=True):
        np.testing.assert_array_equal(np.isnan(table), np.dstack([far, far]))
        np.testing.assert_array_equal(table[~far], whole[~far])
    assert 0 < far.mean() < 1


@pytest.mark.parametrize("interpolator", ["kriging", "idw", "barnes"])
def test_defaults_give_a_grid_that_follows_the_samples_as_planned(interpolator):
    model = gk.GridRegressor(interpolator=interpolator, lookup="linear", backend="numpy")
    X, y = survey(40)
    plan = model.plan(X, y)
    assert model.fit(X, y).score(X, y) > 0.9
    assert plan.grid == model.grid_
    assert (model.std_ is not None) == (interpolator == "kriging")
    assert not hasattr(model, "partial_fit")


def test_many_nodes_take_patches_unless_the_exact_map_is_asked_for():
    options = {"kernel": gk.Matern(bandwidth=0.5), "noise": 0.01, "shape": 4096, "backend": "numpy"}
    model, samples = gk.GridRegressor(interpolator="kriging", **options), survey(1000)
    patches, exact = model.plan(*samples), model.set_params(method="exact").plan(*samples)
    assert (exact.method, patches.method) == ("exact", "patches")
    assert patches.seconds < exact.seconds / 10


def test_a_second_panel_shows_the_standard_errors():
    model = fitted("kriging", kernel=gk.Matern(bandwidth=0.5), noise=0.01)
    for ax, table in zip(gk.plot.grid(model), (model.values_, model.std_), strict=True):
        np.testing.assert_array_equal(ax.images[0].get_array(), table.T)


@pytest.mark.parametrize(
    ("interpolator", "options", "message"),
    [
        ("spline", {}, "interpolator must be one of auto, smooth, kriging, .*, not 'spline'"),
        ("smooth", {"noise": 0.1}, "`noise` applies to the interpolator kriging, not to smooth"),
        ("kriging", {"degree": 1}, "`degree` applies to the interpolator smooth, not to kriging"),
        ("kriging", {"kernel": gk.Sigmoid()}, "Sigmoid.*positive.definite"),
        ("idw", {"kernel": gk.Gaussian(gamma=1)}, "`kernel` applies to .* not to idw"),
        ("idw", {"power": 0}, "power must be from 0.1 to 20"),
        ("barnes", {"passes": 0}, "passes must"),
        ("barnes", {"convergence": 2}, "convergence must be at most 1"),
        ("barnes", {"kernel": gk.Linear()}, "barnes narrows a kernel's bandwidths"),
    ],
)
def test_what_does_not_apply_is_refused_by_name(interpolator, options, message):
    with pytest.raises(ValueError, match=message):
        fitted(interpolator, **options)


def test_only_kriging_has_standard_errors():
    with pytest.raises(ValueError, match="holds no standard errors"):
        fitted("idw").predict(X, return_std=True)
