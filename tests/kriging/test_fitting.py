"""With nothing given, the fit finds the kernel and the noise that made the data."""

import numpy as np
import pytest
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

import gpukern as gk
from bench.case import Absent
from bench.surveys import SURVEYS, griddata
from tests.kriging.fields import KERNEL, field, rms, textbook


def draw(rng, count, dim=2, kernel=KERNEL, noise=0.04):
    X = rng.random((count + 400, dim))
    y = field(rng, kernel, X, noise) + 10
    return X[:count], y[:count], X[count:], y[count:]


def assert_nearly_as_good_as_the_truth(model, X, y, points, truth, kernel=KERNEL, units=1.0):
    mean, std = model.fit(X * units, y).predict(points * units, return_std=True)
    assert rms(mean - truth) < 1.04 * rms(textbook(kernel, 0.04, "constant", X, y, points)[0] - truth)
    assert 0.92 < np.mean(np.abs(mean - truth) < 1.96 * std) < 0.98


def test_the_fit_finds_the_noise_and_the_direction(rng):
    model = gk.Kriging()
    assert_nearly_as_good_as_the_truth(model, *draw(rng, 700))
    assert model.noise_ == pytest.approx(0.04, rel=0.25)
    turns = np.radians(np.arange(180))
    alike = gk.kernel_matrix(model.kernel_, 0.1 * np.c_[np.cos(turns), np.sin(turns)], [[0, 0]])
    assert abs(alike.argmax() - 30) < 12


@pytest.mark.full
def test_axes_in_metres_and_seconds_are_told_apart(rng):
    assert_nearly_as_good_as_the_truth(gk.Kriging(), *draw(rng, 500), units=np.array([1e-3, 1e4]))


@pytest.mark.full
@pytest.mark.parametrize(
    ("count", "dim", "kernel"),
    [
        (3000, 1, gk.Exponential(bandwidth=0.1)),
        (
            3000,
            2,
            gk.Matern(bandwidth=(0.05, 0.015), angle=120) + 3 * gk.Matern(bandwidth=(0.6, 0.2), angle=20),
        ),
        (3000, 2, gk.Matern(bandwidth=(2, 0.02))),
        (3000, 3, gk.Matern(bandwidth=(0.5, 0.3, 0.1), angle=60)),
        (600, 5, gk.Matern(bandwidth=(0.5, 0.5, 1, 9, 9))),
    ],
)
def test_the_fit_serves_any_dimension_and_several_scales(rng, count, dim, kernel):
    assert_nearly_as_good_as_the_truth(gk.Kriging(), *draw(rng, count, dim, kernel), kernel)


def test_noise_alone_is_fitted_as_scikit_learn_fits_it(patch_backend, rng):
    X, y, *_ = draw(rng, 120, 1, gk.Matern(bandwidth=0.2))
    ours = gk.Kriging(gk.Matern(bandwidth=0.2), trend=None, backend=patch_backend).fit(X, y - 10)
    theirs = GaussianProcessRegressor(kernels.Matern(0.2, "fixed") + kernels.WhiteKernel()).fit(X, y - 10)
    assert ours.kernel_ == gk.Matern(bandwidth=0.2)
    assert ours.noise_ == pytest.approx(theirs.kernel_.k2.noise_level, rel=0.03)


def test_given_noise_is_kept_and_the_fit_can_be_passed_back(rng):
    X, y, points, _ = draw(rng, 80)
    noise = rng.uniform(0.02, 0.06, 80)
    model = gk.Kriging(noise=noise, backend="numba").fit(X, y)
    np.testing.assert_array_equal(model.noise_, noise)
    again = gk.Kriging(model.kernel_, model.noise_, backend="numba").fit(X, y)
    np.testing.assert_array_equal(again.predict(points, True), model.predict(points, True))
    assert "kernel (fitted)" in model.summary() and "noise (given)" in model.summary()


@pytest.mark.full
def test_each_target_has_its_own_fit_in_any_units_and_order_of_rows(rng):
    X, y, points, _ = draw(rng, 80)
    both = gk.Kriging().fit(X, np.c_[y, 1e6 * y])
    alone = gk.Kriging().fit(X[::-1], y[::-1])
    assert (both.kernel_[0], both.noise_[0]) == (alone.kernel_, alone.noise_)
    np.testing.assert_allclose(
        both.predict(points) / [1, 1e6], np.c_[(alone.predict(points),) * 2], atol=1e-5
    )


@pytest.mark.full
def test_reports_listed_twice_do_not_hide_the_noise(rng):
    X, y, *_ = draw(rng, 400)
    model = gk.Kriging().fit(np.r_[X, X[:100], X[100:200] + 1e-5], np.r_[y, y[:200]])
    assert 0.02 < model.noise_ < 0.08


@pytest.mark.full
def test_many_readings_at_each_station_still_give_a_map_between_stations(rng):
    stations = rng.random((260, 2))
    truth, X = field(rng, KERNEL, stations, 0.0), stations[:60].repeat(100, axis=0)
    y = truth[:60].repeat(100) + 0.2 * rng.normal(size=len(X))
    found = gk.Kriging().fit(X + 1e-7 * rng.normal(size=X.shape), y).predict(stations[60:])
    best = textbook(KERNEL, 0.0004, "constant", stations[:60], truth[:60], stations[60:])[0]
    assert rms(found - truth[60:]) < 1.15 * rms(best - truth[60:])


@pytest.mark.full
@pytest.mark.parametrize("name", SURVEYS)
def test_a_real_survey_is_mapped_as_well_as_by_triangles_with_honest_intervals(name):
    try:
        survey = SURVEYS[name][1](0)
    except Absent as why:
        pytest.skip(str(why))
    mean, std = gk.Kriging().fit(survey.samples, survey.values).predict(survey.held_out, return_std=True)
    assert survey.error(mean) < 1.03 * survey.error(griddata(*survey[:3]))
    assert 0.92 <= survey.coverage(mean, std) <= 0.98
