"""One map for each hour, from a long table or a wide one."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import gpukern as gk
from tests import oracle

XY, TIMES = ["x", "y"], np.datetime64("2024-03-01T00", "ns") + np.arange(4) * np.timedelta64(6, "h")
GRID = {"bounds": [(0, 2), (0, 1)], "shape": (11, 6), "backend": "numpy"}
FLAGS = "--bounds 0:2,0:1 --shape 11,6 --backend numpy --dtype float64 --bandwidth 0.2"
KERNEL = gk.Gaussian(bandwidth=0.2)
OPTIONS = {"idw": {}, "kriging": {"kernel": gk.Matern(bandwidth=0.3), "noise": 0.1}}
STATIONS = np.random.default_rng(0).random((60, 2)) * [2, 1]
STATIONS[1] = STATIONS[0]  # one reports twice
WIDE = np.sin(3 * STATIONS[:, :1] + np.arange(4)) + np.random.default_rng(1).normal(0, 0.1, (60, 4))
LONG = pd.DataFrame(STATIONS.repeat(4, axis=0), columns=XY).assign(hour=np.tile(TIMES, 60), p=WIDE.ravel())
LONG = LONG.assign(t=10 * LONG.y + LONG.p).sample(frac=1, random_state=0)


@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize("name", ["smooth", "kriging", "idw", "barnes"])
def test_each_field_is_the_map_of_its_own_rows(name, gaps, tmp_path):
    options = GRID | OPTIONS.get(name, {"kernel": KERNEL}) | {"interpolator": name, "max_distance": 0.3}
    frame = LONG[~(gaps & (LONG.hour > TIMES[1]) & (LONG.x > 1.2))].assign(w=lambda f: 1 + f.y)
    gk.GridRegressor(**options).fit(frame[XY], frame[["p", "t"]], frame.w, by=frame.hour).save(
        tmp_path / "m.npz"
    )
    model = gk.load(tmp_path / "m.npz")
    dataset, found = model.to_xarray(), model.predict(frame[XY], by=frame.hour)
    np.testing.assert_array_equal(dataset.hour, TIMES)
    for time in TIMES:
        own = frame[rows := frame.hour == time]
        alone = gk.GridRegressor(**options).fit(own[XY], own[["p", "t"]], own.w)
        np.testing.assert_allclose(dataset.t.sel(hour=time).transpose(*XY), alone.values_[..., 1], atol=1e-7)
        np.testing.assert_allclose(found[rows], alone.predict(own[XY]), atol=1e-7)
    assert model.n_samples_ == len(frame)


@pytest.mark.parametrize("output", ["m.nc", "m.zarr"])
def test_long_and_wide_tables_give_the_same_time_y_x_file(output, cli):
    LONG.drop(columns="t").to_csv("long.csv", index=False)
    names = [f"p_{time}" for time in TIMES.astype("M8[m]")]
    pd.DataFrame(np.c_[STATIONS, WIDE], columns=XY + names).to_csv("wide.csv", index=False)
    report = cli.json(f"build long.csv --by hour {FLAGS} -o long-{output}")
    assert (report["samples"], report["targets"], len(report["fields"])) == (240, ["p"], 4)
    cli.ok(f"build wide.csv --inputs x,y --by columns {FLAGS} -o wide-{output}")
    expected = gk.smooth(KERNEL, gk.Grid(GRID["bounds"], shape=GRID["shape"]), STATIONS, WIDE).T
    for kind, axis in (("long", "hour"), ("wide", "time")):
        with xr.open_dataset(f"{kind}-{output}", engine="zarr" if "zarr" in output else "netcdf4") as dataset:
            assert dataset.p.dims == (axis, "y", "x")
            np.testing.assert_array_equal(dataset[axis], TIMES)
            np.testing.assert_allclose(dataset.p, expected, atol=1e-9)
            assert dataset.attrs["samples"] == {"long": "240", "wide": "60"}[kind]


def test_predict_and_score_give_each_row_of_a_long_table_its_own_hour(cli):
    LONG.drop(columns="t").to_csv("long.csv", index=False)
    cli.ok(f"build long.csv --by hour {FLAGS} -o m.zarr")
    cli.ok("predict m.zarr long.csv -o p.csv")
    found, expected = pd.read_csv("p.csv"), gk.load("m.zarr").predict(LONG[XY], by=LONG.hour)
    np.testing.assert_allclose(found.p_predicted, expected)
    report = cli.json("score m.zarr long.csv")
    assert report["rmse"] == {"p": pytest.approx(np.sqrt(np.mean((expected - LONG.p) ** 2)))}
    assert report["training_share"] == 1
    cli.ok("plot m.zarr --samples long.csv --target 2 -o map.png --dpi 30")
    LONG[XY].to_csv("sites.csv", index=False)
    assert (
        cli.ok("predict m.zarr sites.csv")
        .out.splitlines()[0]
        .endswith("p_2024-03-01T12:00,p_2024-03-01T18:00")
    )
    LONG.assign(hour=LONG.hour + np.timedelta64(1, "h")).to_csv("later.csv", index=False)
    assert "no map for hour 2024-03-01 01:00" in cli.error("predict m.zarr later.csv")


def test_fields_that_are_alike_share_a_covariance_and_scale_their_standard_errors():
    y = WIDE[:, :1] * [1, 0, 2, 1.5]  # one is an hour without rain
    model = gk.GridRegressor(interpolator="kriging", **GRID).fit(STATIONS, y, by="columns")
    assert len({kernel.kernel for kernel in model.kernel_}) == 1
    assert model.provenance()["kernel"].startswith("1 for 4 fields")
    np.testing.assert_allclose(model.std_, model.std_[..., :1] * [1, 0, 2, 1.5], atol=1e-9)
    np.testing.assert_allclose(model.values_, model.values_[..., :1] * [1, 0, 2, 1.5], atol=1e-9)


def errors_beside_fits_alone(X, y, grid, truth, columns):
    options = {"interpolator": "kriging", "bounds": grid.bounds, "shape": grid.shape, "assess": False}
    together = gk.GridRegressor(**options).fit(X, y, by="columns").values_.reshape(truth.shape)
    alone = np.column_stack(
        [gk.Kriging(stationary=True).fit(X, y[:, c]).predict(grid).ravel() for c in columns]
    )
    return (
        np.sqrt(np.mean((found - truth[:, columns]) ** 2, axis=0)) for found in (together[:, columns], alone)
    )


@pytest.mark.parametrize("gauges", [80, pytest.param(600, marks=pytest.mark.full)])
def test_dry_hours_do_not_erase_the_storms(gauges, rng):
    X, grid, stormy = rng.random((gauges, 2)), gk.Grid([(0, 1)] * 2, shape=25), [2, 9, 10, 15, 16, 23]
    places = np.r_[X, grid.points()]
    rain = np.zeros((len(places), 24))
    rain[:, stormy] = 20 * np.exp(
        -((places[:, None] - rng.uniform(0.3, 0.7, (6, 2))) ** 2).sum(axis=2) / 0.03
    )
    y = np.maximum(rain[:gauges] + 0.05 * rng.normal(size=(gauges, 24)), 0)
    together, alone = errors_beside_fits_alone(X, y, grid, rain[gauges:], stormy)
    assert (together < 1.1 * alone).all() and together.max() < 1


def test_fields_of_few_stations_gain_by_being_pooled(rng):
    X, grid = rng.random((15, 2)), gk.Grid([(0, 1)] * 2, shape=12)
    K = oracle.matrix(gk.Matern(bandwidth=0.4), *[np.r_[X, grid.points()]] * 2)
    values = np.linalg.cholesky(K + 1e-9 * np.eye(len(K))) @ rng.normal(size=(len(K), 16))
    together, alone = errors_beside_fits_alone(X, values[:15], grid, values[15:], range(16))
    assert np.sum(together**2) < 0.95 * np.sum(alone**2)


@pytest.mark.parametrize(
    ("names", "axis", "labels", "target"),
    [
        (["h00", "h06", "h12"], "time", [0, 6, 12], "value"),
        (["rain_1990", "rain_2000", "rain_2010"], "time", [1990, 2000, 2010], "rain"),
        (["pm25_h1", "pm25_h2", "pm25_h10"], "time", [1, 2, 10], "pm25"),
        (["pm25_1", "pm25_2", "pm25_10"], "time", [1, 2, 10], "pm25"),
        (["zinc", "lead", "tin"], "field", ["zinc", "lead", "tin"], "value"),
    ],
)
def test_a_wide_tables_names_give_the_labels(names, axis, labels, target):
    model = gk.GridRegressor(KERNEL, **GRID).fit(
        STATIONS, pd.DataFrame(WIDE[:, :3], columns=names), by="columns"
    )
    assert (model.fields_.name, model.fields_.labels.tolist(), model.fields_.targets) == (
        axis,
        labels,
        (target,),
    )


@pytest.mark.parametrize(
    ("by", "message"),
    [
        ("hour", "by must be 'columns' or a label for each row"),
        ([1, 2], "a label for each of 60 rows, not 2"),
        ([1.0] * 59 + [np.nan], "row 59 has none"),
        (["a"] * 59 + [None], "row 59 has none"),
    ],
)
def test_bad_labels_are_refused(by, message):
    with pytest.raises(ValueError, match=message):
        gk.GridRegressor(KERNEL, **GRID).fit(STATIONS, WIDE[:, 0], by=by)


def test_labels_keep_their_meaning_and_an_hour_of_one_report_does_not_stop_the_search():
    lead = np.r_[np.zeros(59), 90].astype("m8[m]")
    model = gk.GridRegressor(**GRID, limits=(0.05, 9)).fit(STATIONS, WIDE[:, 0] + STATIONS[:, 1], by=lead)
    assert model.fields_.labels.tolist() == [0, 1.5]
    serials = gk.GridRegressor(KERNEL, **GRID).fit(STATIONS, WIDE[:, 0], by=2**60 + np.arange(60) % 2)
    assert serials.fields_.texts == [str(2**60), str(2**60 + 1)]


@pytest.mark.full
def test_a_cluster_gives_the_same_fields(client):
    frame = LONG.iloc[20:]
    here, there = (
        gk.GridRegressor(KERNEL, **GRID, client=own).fit(frame[XY], frame.p, by=frame.hour)
        for own in (None, client)
    )
    np.testing.assert_allclose(there.values_, here.values_, atol=1e-9)
