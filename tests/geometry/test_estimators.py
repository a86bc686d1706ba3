"""Estimators on the sphere and along periods."""

import numpy as np
import pytest
from scipy.integrate import simpson
from scipy.spatial.distance import cdist
from sklearn.kernel_ridge import KernelRidge
from sklearn.svm import SVC

import gpukern as gk

SPHERE = gk.Sphere()


def in_space(places):
    lon, lat = np.radians(places[:, :2]).T
    return 6371.0088 * np.c_[np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)]


@pytest.fixture
def pacific(rng):
    """Stations on both sides of the date line, with longitudes in ±180."""
    places = rng.random((300, 2)) * [40, 30] + [160, 40]
    values = np.sin(places[:, 0] / 5) + np.cos(places[:, 1] / 4) + 0.1 * rng.standard_normal(300)
    places[:, 0] = (places[:, 0] + 180) % 360 - 180
    return places, values


def test_the_bandwidth_search_is_that_of_the_places_in_space(pacific):
    places, values = pacific
    found = gk.select_bandwidth(places, values, geometry=SPHERE)
    truth = gk.select_bandwidth(in_space(places), values, per_axis=False)
    assert found.bandwidth == pytest.approx(truth.bandwidth[:2], rel=0.02)
    blocks = gk.select_bandwidth(places, values, cv="blocks", block_size=400, geometry=SPHERE)
    assert blocks.block_size == (400, 400)
    assert blocks.error > found.error


def test_a_period_lets_the_search_use_both_ends(rng):
    hours = rng.random(200) * 24
    values = np.sin(hours * np.pi / 12) + 0.2 * rng.standard_normal(200)
    model = gk.KernelRegressor(geometry=gk.Periodic(24)).fit(hours[:, None], values)
    offsets = np.abs(hours[:, None] - hours)
    K = np.exp(-0.5 * (np.minimum(offsets, 24 - offsets) / model.selection_.bandwidth[0]) ** 2) - np.eye(200)
    assert model.selection_.error == pytest.approx(np.mean((K @ values / K.sum(axis=1) - values) ** 2), 1e-3)
    assert model.predict([[1.0]]) == pytest.approx(model.predict([[49.0]]))


@pytest.mark.parametrize(
    "k", [gk.Gaussian(bandwidth=900), gk.Gaussian(bandwidth=9000), gk.Exponential(bandwidth=3000)], ids=repr
)
def test_a_density_on_the_sphere_integrates_to_one(k):
    grid = gk.Grid([(-180, 180), (-90, 90)], resolution=0.5)
    density = gk.KernelDensity(k, geometry=SPHERE).fit([[179, 60], [10, -85]]).density(grid)
    lon, lat = np.radians(grid.axes[0]), np.radians(grid.axes[1])
    assert simpson(simpson(density * np.cos(lat), x=lat), x=lon) * SPHERE.radius**2 == pytest.approx(1, 1e-4)


@pytest.mark.parametrize("bandwidth", [None, 1, 15])
def test_a_density_along_a_period_integrates_to_one(bandwidth):
    model = gk.KernelDensity(bandwidth=bandwidth, geometry=gk.Periodic(24)).fit([[23.5], [0.2], [1], [22]])
    assert model.density(gk.Grid([(0, 24)], shape=4800, registration="pixel")).mean() * 24 == pytest.approx(1)
    assert bandwidth or model.kernel_.bandwidths(1)[0] < 2  # they are hours apart, not half a day


def test_machines_agree_with_scikit_learn_in_space(pacific, tmp_path):
    (places, values), gamma = pacific, 0.5 / 500**2
    gk.KernelRidge(kernel="rbf", gamma=gamma, geometry=SPHERE).fit(places, values).save(tmp_path / "m.npz")
    truth = KernelRidge(kernel="rbf", gamma=gamma).fit(in_space(places), values).predict(in_space(places))
    np.testing.assert_allclose(
        gk.load(tmp_path / "m.npz").predict(np.add(places, [360, 0])), truth, atol=1e-6
    )
    labels = np.digitize(values, [-0.5, 0.5])
    found = gk.SVC(gamma=gamma, tol=1e-6, geometry=SPHERE).fit(places, labels).decision_function(places)
    truth = SVC(gamma=gamma, tol=1e-6).fit(in_space(places), labels).decision_function(in_space(places))
    np.testing.assert_allclose(found, truth, atol=1e-3)


@pytest.mark.parametrize("kind", [gk.KernelRegressor, gk.KernelDensity, gk.KernelRidge, gk.Kriging])
def test_swapped_columns_are_refused(kind, pacific):
    places, values = pacific
    with pytest.raises(ValueError, match="may be swapped"):
        kind(geometry=SPHERE).fit(places[:, ::-1], values)


def kriged(K, across, values, noise):
    """Simple kriging with a kernel of variance 1: the mean and the field's standard error."""
    weights = np.linalg.solve(K + noise * np.eye(len(K)), across.T)
    return values @ weights, np.sqrt(1 - (across.T * weights).sum(axis=0))


def matern(X, Y, bandwidth):
    r = np.sqrt(3) * cdist(X, Y) / bandwidth
    return (1 + r) * np.exp(-r)


@pytest.mark.parametrize("method", ["exact", "patches"])
@pytest.mark.parametrize(("lowest", "bandwidth"), [(45, 600), (-90, 2000)], ids=["cap", "globe"])
@pytest.mark.full_unless(
    cell=lambda method, lowest, backend: lowest > 0 or (method, backend) == ("patches", "numba")
)
def test_kriging_on_a_sphere_is_that_of_the_chords(lowest, bandwidth, method, backend, rng):
    heights = rng.uniform(np.sin(np.radians(lowest)), 1, 250)
    places = np.c_[rng.uniform(-180, 180, 250), np.degrees(np.arcsin(heights))]
    K = matern(in_space(places), in_space(places), bandwidth)
    values = np.linalg.cholesky(K + 0.01 * np.eye(250)) @ rng.standard_normal(250)
    model = gk.Kriging(gk.Matern(bandwidth=bandwidth), 0.01, None, method=method, geometry=SPHERE)
    grid = gk.Grid([(0, 360), (-90, 90)], shape=(5, 7))
    mean, std = model.set_params(backend=backend).fit(places, values).predict(grid, True, False)
    truth, error = kriged(K, matern(in_space(grid.points()), in_space(places), bandwidth), values, 0.01)
    allowed = 1e-6 if method == "exact" else 0.05
    assert np.sqrt(np.mean(((mean.ravel() - truth) / error) ** 2)) < allowed
    np.testing.assert_allclose(std.ravel(), error, rtol=allowed)
    np.testing.assert_allclose(mean[0], mean[-1], atol=1e-9)  # the seam
    np.testing.assert_allclose(mean[:, -1], mean[0, -1], atol=1e-9)  # the pole


def test_kriging_a_cap_predicts_at_the_point_opposite():
    places, k = [[10, 80], [130, 80], [250, 80]], gk.Matern(bandwidth=20_000)
    found = gk.Kriging(k, 0.01, None, geometry=SPHERE).fit(places, [1, 2, 4.0]).predict([[0, -90]])
    X, south = in_space(np.array(places)), in_space(np.array([[0, -90]]))
    assert found == pytest.approx(kriged(matern(X, X, 2e4), matern(south, X, 2e4), [1, 2, 4.0], 0.01)[0])


def test_a_fitted_kriging_crosses_the_date_line_and_is_saved(pacific, tmp_path):
    places, values = pacific
    model = gk.Kriging(trend="linear", geometry=SPHERE).fit(places, values)
    model.save(tmp_path / "m.npz")
    line = np.c_[np.full(9, 180.0), np.linspace(45, 65, 9)]
    found = gk.load(tmp_path / "m.npz").predict(line * [-1, 1])
    np.testing.assert_allclose(found, np.sin(36) + np.cos(line[:, 1] / 4), atol=0.2)
    np.testing.assert_allclose(found, model.predict(line), atol=1e-9)
    assert model.noise_ == pytest.approx(0.01, rel=0.5)
    assert "Sphere" in model.summary() and " north" in model.summary()
    assert gk.plot.variogram(model).lines[0].get_xdata().max() > 1000  # in kilometres


def test_kriging_along_a_period_takes_the_chord(rng):
    samples, points, values = rng.random((80, 2)) * [24, 5], rng.random((9, 2)) * [72, 5], rng.random(80)

    def unrolled(X):
        turn = X[:, 0] * np.pi / 12
        return np.c_[np.cos(turn) * 12 / np.pi / 3, np.sin(turn) * 12 / np.pi / 3, X[:, 1] / 2]

    geometry = gk.Periodic((24, None))
    model = gk.Kriging(gk.Matern(bandwidth=(3, 2)), 0.1, None, geometry=geometry).fit(samples, values)
    K, across = (matern(unrolled(X), unrolled(samples), 1) for X in (samples, points))
    np.testing.assert_allclose(model.predict(points), kriged(K, across, values, 0.1)[0], atol=1e-9)
    fitted = gk.Kriging(geometry=geometry).fit(samples, np.sin(samples[:, 0] * np.pi / 12) * samples[:, 1])
    truth = np.sin(points[:, 0] * np.pi / 12) * points[:, 1]
    np.testing.assert_allclose(fitted.predict(points), truth, atol=0.15)
    with pytest.raises(ValueError, match="Exponential in place of Laplacian"):
        model.set_params(kernel=gk.Laplacian(bandwidth=1)).fit(samples, values)


def test_one_place_under_two_longitudes_is_named_as_it_was_given():
    model = gk.Kriging(gk.Matern(bandwidth=500), noise=0, geometry=SPHERE)
    with pytest.raises(ValueError, match=r"location \(-?180.0, 10.0\) is repeated"):
        model.fit([[180, 10], [-180, 10], [170, 5]], [1, 2, 3.0])
