"""Times are an axis like any other, whatever they are counted in."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import gpukern as gk
from tests import oracle

DAYS = np.datetime64("2020-01-01") + np.arange(300)
WANTED = DAYS[[10, 100]]


def column(dates):
    return dates[:, None]


def zoned(dates, zone):
    return pd.DataFrame({"t": pd.to_datetime(dates).tz_localize("UTC").tz_convert(zone)})


KINDS = {
    "days": column,
    "hours": lambda t: column(t.astype("M8[h]")),
    "nanoseconds": lambda t: column(t.astype("M8[ns]")),
    "pandas": lambda t: pd.DataFrame({"t": pd.to_datetime(t)}),
    "utc": lambda t: zoned(t, "UTC"),
    "periods": lambda t: pd.DataFrame({"t": pd.to_datetime(t).to_period("D")}),
    "polars dates": lambda t: pl.DataFrame({"t": t}),
    "polars times": lambda t: pl.DataFrame({"t": t.astype("M8[ms]")}),
    "datetimes": lambda t: [[moment] for moment in t.astype("M8[s]").tolist()],
    "dates": lambda t: [[day] for day in t.tolist()],
    "text": lambda t: column(t.astype(str)),
}


@pytest.mark.filterwarnings("ignore:X (does not have valid|has) feature names")
@pytest.mark.parametrize("fitted", KINDS)
def test_a_day_is_the_same_day_however_it_is_given(fitted):
    model = gk.KernelRegressor(gk.Gaussian(bandwidth="1d")).fit(KINDS[fitted](DAYS), np.arange(300.0))
    for name, kind in KINDS.items():
        np.testing.assert_allclose(model.predict(kind(WANTED)), [10, 100], atol=1e-6, err_msg=name)


@pytest.mark.filterwarnings("ignore:the best bandwidth")
def test_a_chosen_bandwidth_serves_times_in_another_unit():
    model = gk.KernelRegressor().fit(column(DAYS), np.arange(300.0))
    np.testing.assert_allclose(model.predict(column(WANTED.astype("M8[h]"))), [10, 100], atol=1e-6)


def test_a_plain_bandwidth_is_in_the_samples_own_unit(rng):
    hours, values = DAYS.astype("M8[h]"), rng.random(300)
    found = gk.smooth(gk.Gaussian(bandwidth=30), hours[:9], hours, values)
    ticks = hours.astype(float)
    np.testing.assert_allclose(found, oracle.smooth(gk.Gaussian(bandwidth=30), ticks[:9], ticks, values)[0])


@pytest.mark.parametrize(
    "duration",
    ["36h", "1.5 days", "1d 12h", np.timedelta64(36, "h"), datetime.timedelta(hours=36), pd.Timedelta("36h")],
    ids=str,
)
def test_a_bandwidth_may_be_a_duration(duration, rng):
    values, days = rng.random(300), np.arange(300.0)
    found = gk.kernel_sum(gk.Matern(bandwidth=duration), DAYS[:9].astype("M8[m]"), DAYS, values)
    np.testing.assert_allclose(found, oracle.matrix(gk.Matern(bandwidth=1.5), days[:9], days) @ values)


def test_times_in_two_zones_meet_at_the_same_instant():
    model = gk.KernelRegressor(gk.Gaussian(bandwidth="1d")).fit(zoned(DAYS, "Asia/Tokyo"), np.arange(300.0))
    np.testing.assert_allclose(model.predict(zoned(WANTED, "America/Lima")), [10, 100], atol=1e-6)
    with pytest.warns(UserWarning, match="without a zone.*UTC is assumed"):
        model.predict(KINDS["pandas"](WANTED))


def test_months_have_their_own_lengths():
    months = np.datetime64("2020-01") + np.arange(36)
    model = gk.KernelRegressor(gk.Gaussian(bandwidth=1)).fit(column(months), np.arange(36.0))
    days = np.array(["2021-02-01", "2021-02-15"], "M8[D]")
    np.testing.assert_allclose(model.predict(column(days)), [13, 13.5], atol=1e-6)


def test_space_with_time_on_a_grid_of_dates(rng):
    places, hours, values = rng.random((200, 2)) * 100, rng.integers(0, 72, 200), rng.random(200)
    start = np.datetime64("2024-03-01T00")
    frame = pd.DataFrame({"x": places[:, 0], "y": places[:, 1], "t": start + hours})
    grid = gk.Grid([(0, 100), (0, 100), ("2024-03-01", "2024-03-03")], resolution=(25, 25, "6h"))
    assert grid.shape == (5, 5, 9)
    assert grid.coordinates[2][1] == np.datetime64("2024-03-01T06")
    assert "('2024-03-01', '2024-03-03')" in repr(grid)
    found = gk.smooth(gk.Gaussian(bandwidth=(20, 20, "12h")), grid, frame, values)
    nodes = gk.Grid([(0, 100), (0, 100), (0, 48)], shape=grid.shape).points()
    truth = oracle.smooth(gk.Gaussian(bandwidth=(20, 20, 12)), nodes, np.c_[places, hours], values)[0]
    np.testing.assert_allclose(found.ravel(), truth, atol=1e-9)


def test_max_distance_and_a_period_may_be_durations():
    hours = np.datetime64("2024-03-01T00") + np.arange(3)
    later, k = hours[:1] + np.array([4, 9, 25]), gk.Gaussian(bandwidth="1h")
    assert np.isnan(gk.smooth(k, later, hours, [1, 2, 3.0], "3h")).tolist() == [False, True, True]
    daily = gk.smooth(k, later, hours, [1, 2, 3.0], geometry=gk.Periodic("24h"))
    assert daily[2] == pytest.approx(2)


@pytest.mark.parametrize(
    "model",
    [
        gk.KernelRegressor(gk.Gaussian(bandwidth="1d")),
        gk.KernelRidge(1e-6, kernel=gk.Gaussian(bandwidth="2d")),
        gk.Kriging(gk.Matern(bandwidth="20d"), noise=0),
        gk.Kriging(),
    ],
    ids=repr,
)
def test_a_saved_model_remembers_its_times(model, tmp_path):
    model.fit(column(DAYS), np.arange(300.0)).save(tmp_path / "model.npz")
    found = gk.load(tmp_path / "model.npz").predict(column(WANTED.astype("M8[s]")))
    np.testing.assert_allclose(found, [10, 100], atol=1e-2)


def test_a_fitted_function_takes_times_and_grids_of_them(tmp_path):
    ridge = gk.KernelRidge(1e-6, kernel=gk.Gaussian(bandwidth="2d")).fit(column(DAYS), np.arange(300.0))
    (2 * ridge.expansion_).save(tmp_path / "f.npz")
    f = gk.load(tmp_path / "f.npz")
    np.testing.assert_allclose(f(WANTED.astype("M8[h]")), [20, 200], atol=1e-2)
    np.testing.assert_allclose(f(gk.Grid(WANTED.astype("M8[s]"), shape=2)), [20, 200], atol=1e-2)


def test_prepared_plans_matrices_and_neighbours_convert_times():
    hours, k = WANTED.astype("M8[h]"), gk.Gaussian(bandwidth="1d")
    np.testing.assert_allclose(gk.prepare(k, hours, DAYS).smooth(np.arange(300.0)), [10, 100], atol=1e-6)
    assert gk.kernel_matrix(k, hours, DAYS).argmax(axis=1).tolist() == [10, 100]
    assert gk.check_kernel(k, DAYS[:20]).symmetric
    arrow = pa.array(WANTED.astype("M8[s]"), pa.timestamp("s", "UTC"))
    assert gk.kernel_matrix(k, arrow, pa.table({"t": DAYS})).argmax(axis=1).tolist() == [10, 100]
    assert gk.sqdist(hours, DAYS).argmin(axis=1).tolist() == [10, 100]
    assert gk.nearest(hours, DAYS, k=1)[1].ravel().tolist() == [10, 100]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gk.smooth(gk.Gaussian(bandwidth="6h"), [1.0], [2.0], [3.0]), "axis 0 holds plain numbers"),
        (lambda: gk.Gaussian(bandwidth="6 furlongs"), "bandwidth"),
        (lambda: gk.Gaussian(bandwidth="-6h"), "bandwidth"),
        (lambda: gk.sqdist(DAYS - DAYS[0], DAYS), "durations|dates"),
        (lambda: gk.sqdist(np.array(["NaT"], "M8[D]"), DAYS), "row 0 holds NaN"),
    ],
)
def test_what_cannot_be_a_time_is_refused(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


def test_dates_too_close_for_float64_are_warned_of_and_their_durations_are_exact():
    times, k = np.datetime64("2020-01-01", "ns") + 100 * np.arange(9), gk.Gaussian(bandwidth="10ns")
    with pytest.warns(UserWarning, match="spans 800 ns, but float64 holds dates only to 256 ns"):
        gk.smooth(k, times[3:4], times, np.arange(9.0))
    assert gk.smooth(k, times[3:4] - times[0], times - times[0], np.arange(9.0)) == pytest.approx(3)
