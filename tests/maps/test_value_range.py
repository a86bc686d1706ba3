"""A map keeps to the values that are possible."""

import numpy as np
import pytest

import gpukern as gk

SQUARE = {"bounds": [(0, 1)] * 2, "shape": 61}


def storm(X):
    """Below 0, where no rain falls, on three quarters of the square."""
    return 30 * np.exp(-np.square((X - [0.7, 0.6]) / 0.3).sum(axis=1)) - 12.5


def rms(errors):
    return np.sqrt(np.mean(np.square(errors)))


@pytest.fixture(scope="module")
def gauges():
    rng = np.random.default_rng(27)
    X = rng.random((200, 2))
    return X, np.maximum(storm(X), 0) * rng.lognormal(0, 0.2, 200)


@pytest.fixture(scope="module")
def rain(gauges):
    return gk.GridRegressor(**SQUARE).fit(*gauges)


def test_a_dry_region_is_dry_and_the_map_is_no_worse(rain, gauges):
    free, nodes = gk.GridRegressor(value_range=None, **SQUARE).fit(*gauges), rain.grid_.points()
    assert rain.value_range_ == ((0, None),) and "at least 0" in rain.provenance()["kept_within"]
    assert np.mean(free.values_ < 0) > 0.2 and rain.values_.min() == 0
    assert np.mean(rain.values_.ravel()[storm(nodes) < -8] == 0) > 0.99
    true = np.maximum(storm(nodes), 0)
    assert rms(rain.values_.ravel() - true) <= rms(free.values_.ravel() - true)
    assert rain.held_out_.rmse[0] <= free.held_out_.rmse[0]


def test_intervals_and_lookups_keep_to_it_from_a_saved_model_too(rain, rng, tmp_path):
    rain.save(tmp_path / "rain.npz")
    points, again = rng.random((500, 2)), gk.load(tmp_path / "rain.npz")
    low, high = rain.predict_interval(points)
    assert low.min() == 0 and (low <= rain.predict(points) + 1e-6).all() and high.max() > 17
    np.testing.assert_array_equal(again.predict_interval(points), (low, high))


@pytest.mark.parametrize("whole", [1, 100])
def test_shares_and_percentages_keep_both_limits(whole, rng):
    X = rng.random((120, 2))
    cover = whole * np.clip(0.5 + 1.5 * np.sin(6 * X[:, 0]) * np.cos(4 * X[:, 1]), 0, 1)
    model = gk.GridRegressor(assess=False, **SQUARE).fit(X, cover)
    ends = model.predict_interval(model.grid_.points())
    assert (model.values_.min(), model.values_.max(), np.min(ends), np.max(ends)) == (0, whole, 0, whole)


def test_grades_that_pile_up_above_zero_stay_there(rng):
    X = rng.random((150, 2))
    grades = np.exp(2 * np.sin(9 * X[:, 0]) * np.sin(8 * X[:, 1]) + rng.normal(0, 0.3, 150) - 2)
    model = gk.GridRegressor(assess=False, **SQUARE).fit(X, grades)
    assert model.values_.min() >= 0 and np.min(model.predict_interval(X)) == 0


@pytest.mark.full_unless(cell=lambda seed: seed == 1)
@pytest.mark.parametrize("seed", range(4))
def test_temperatures_that_happen_to_be_above_zero_still_fall_below_it(seed):
    rng = np.random.default_rng(seed)
    height = rng.uniform(0, 1800, (60, 1))
    model = gk.GridRegressor(bounds=[(0, 3500)], shape=36, trend="linear", assess=False)
    model.fit(height, 12.6 - 0.0065 * height[:, 0] + rng.normal(0, 0.2, 60))
    assert model.value_range_ is None and model.values_[-1] == pytest.approx(12.6 - 0.0065 * 3500, abs=1)


@pytest.mark.parametrize("given", [(3, 1), (0,), "none", (0, np.nan), 5])
def test_a_range_that_makes_no_sense_is_refused(given):
    with pytest.raises((ValueError, TypeError), match="value_range"):
        gk.GridRegressor(value_range=given).fit([[0.0], [1.0]], [0.0, 1.0])
