"""What `asarray` would strip from an input: its unit, its labels, its mask."""

import numpy as np
import pandas as pd
import pint
import pytest
import xarray as xr

import gpukern as gk
from tests import oracle

Q = pint.UnitRegistry().Quantity


@pytest.fixture
def survey(rng):
    return rng.random((7, 2)) * 1000, rng.random((60, 2)) * 1000, rng.random(60)


@pytest.mark.parametrize("bandwidth", [200, Q(200, "m"), Q(0.2, "km"), Q([0.2, 0.2], "km")], ids=str)
def test_points_and_bandwidths_are_converted_to_the_samples_unit(bandwidth, survey):
    points, samples, values = survey
    found = gk.smooth(gk.Gaussian(bandwidth=bandwidth), Q(points / 1000, "km"), Q(samples, "m"), values)
    np.testing.assert_allclose(found, oracle.smooth(gk.Gaussian(bandwidth=200), *survey)[0])


@pytest.mark.parametrize("kind", [gk.KernelRegressor, gk.KernelRidge, gk.Kriging, gk.KernelDensity])
def test_a_saved_model_converts_to_the_unit_it_was_fitted_in(kind, survey, tmp_path):
    points, samples, values = survey
    plain = kind(kernel=gk.Gaussian(bandwidth=200)).fit(samples, values)
    kind(kernel=gk.Gaussian(bandwidth=Q(0.2, "km"))).fit(Q(samples, "m"), values).save(tmp_path / "m.npz")
    verb = "density" if kind is gk.KernelDensity else "predict"
    found = getattr(gk.load(tmp_path / "m.npz"), verb)(Q(points / 0.3048, "ft"))
    np.testing.assert_allclose(found, getattr(plain, verb)(points), rtol=1e-7)


def test_a_grid_with_units_is_converted(survey):
    _, samples, values = survey
    grid, k = gk.Grid(Q([(0, 1), (0, 1)], "km"), resolution=Q(250, "m")), gk.Gaussian(bandwidth=200)
    truth = oracle.smooth(k, gk.Grid([(0, 1000)] * 2, shape=5).points(), samples, values)[0]
    np.testing.assert_allclose(gk.smooth(k, grid, Q(samples, "m"), values).ravel(), truth)


@pytest.mark.parametrize("kind", [gk.KernelRegressor, gk.KernelRidge, gk.Kriging])
def test_a_score_converts_its_targets(kind, survey):
    _, samples, values = survey
    model = kind(kernel=gk.Gaussian(bandwidth=50)).fit(samples, Q(values, "degC"))
    assert model.score(samples, Q(values + 273.15, "K")) == pytest.approx(model.score(samples, values))


def test_on_a_sphere_a_bandwidth_is_converted_to_kilometres():
    k, places = gk.Gaussian(bandwidth=Q(100_000, "m")), [[0, 0], [1, 0]]
    found = gk.kernel_matrix(k, places, geometry=gk.Sphere())[0, 1]
    assert found == pytest.approx(np.exp(-0.5 * (2 * 63.710088 * np.sin(np.radians(0.5))) ** 2))
    with pytest.raises(ValueError, match="must be in degrees, not radian"):
        gk.kernel_matrix(k, Q(places, "rad"), geometry=gk.Sphere())


def test_units_of_another_kind_are_refused_by_name(survey):
    points, samples, values = survey
    with pytest.raises(ValueError, match=r"points holds second.*samples' meter"):
        gk.smooth(gk.Gaussian(bandwidth=1), Q(points, "s"), Q(samples, "m"), values)
    with pytest.raises(ValueError, match="bandwidth is <1 kilogram>, but axis 0 holds meter"):
        gk.smooth(gk.Gaussian(bandwidth=Q(1, "kg")), points, Q(samples, "m"), values)
    with pytest.raises(TypeError, match="noise is in centimeter"):
        gk.Kriging(noise=Q(1, "cm**2")).fit(samples, Q(values, "m"))
    named = [xr.DataArray(x, attrs={"units": unit}) for x, unit in ((points, "km"), (samples, "m"))]
    with pytest.raises(ValueError, match=r"points holds km.*samples' m"):
        gk.smooth(gk.Gaussian(bandwidth=1), *named, values)


def test_a_unit_that_meets_plain_samples_is_warned_of(survey):
    points, samples, values = survey
    with pytest.warns(UserWarning, match="samples were plain numbers.*kilometer"):
        gk.smooth(gk.Gaussian(bandwidth=200), Q(points, "km"), samples, values)


def test_named_columns_meet_by_name(survey):
    points, samples, values = survey
    frames = pd.DataFrame(points, columns=["x", "y"])[["y", "x"]], pd.DataFrame(samples, columns=["x", "y"])
    k = gk.Gaussian(bandwidth=200)
    np.testing.assert_allclose(gk.smooth(k, *frames, values), oracle.smooth(k, *survey)[0])


def test_rows_whose_labels_are_in_another_order_are_warned_of(survey):
    points, samples, values = survey
    k, frame, series = gk.Gaussian(bandwidth=200), pd.DataFrame(samples), pd.Series(values).sort_values()
    with pytest.warns(UserWarning, match="values has the samples' row labels in another order"):
        gk.smooth(k, points, frame, series)
    with pytest.warns(UserWarning, match="y has the samples' row labels in another order"):
        gk.KernelRegressor(k).fit(frame, series)
