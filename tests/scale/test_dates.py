"""Maps with an axis of times, or in units, whichever way the table is built."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

import gpukern as gk
from tests.scale.ways import SOME_CASES, built

START, HOUR, INPUTS = np.datetime64("2024-03-01T00:00", "s"), np.timedelta64(1, "h"), ["x", "y", "when"]
BOUNDS = [(0, 10), (0, 5), ("2024-03-01", "2024-03-03")]


def readings(count=150):
    rng = np.random.default_rng(5)
    x, y, hours = 10 * rng.random(count), 5 * rng.random(count), rng.integers(0, 49, count)
    frame = pd.DataFrame({"x": x, "y": y, "when": START + hours * HOUR, "z": x + np.sin(hours / 4)})
    return frame, np.c_[x, y, hours]


FRAME, IN_HOURS = readings()
#: An array on a card cannot hold times.
TIMED = [case for case in SOME_CASES if case.values[0] != "idw" and case.values[1] != "cuda"]


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(("name", "way"), TIMED)
def test_space_with_time_is_the_map_of_the_hours(name, way, request):
    options = {"interpolator": name, "backend": "numpy"} | ({"noise": 0.1} if name == "kriging" else {})
    dated = {"kernel": gk.Gaussian(bandwidth=(2, 2, "6h")), "resolution": (2, 1, "12h"), "bounds": BOUNDS}
    model = built(way, request, FRAME, INPUTS, "z", max_distance=(2, 2, "5h"), **dated, **options)
    options |= {"resolution": (2, 1, 12), "bounds": [(0, 10), (0, 5), (0, 48)], "max_distance": (2, 2, 5)}
    plain = gk.GridRegressor(gk.Gaussian(bandwidth=(2, 2, 6)), **options).fit(IN_HOURS, FRAME.z)
    np.testing.assert_allclose(model.values_, plain.values_, atol=1e-7)
    np.testing.assert_array_equal(model.grid_.coordinates[2], START + 12 * np.arange(5) * HOUR)
    # In another unit and zone than the samples', and some of them off the grid.
    points = FRAME[INPUTS].assign(when=(FRAME.when + 61 * np.timedelta64(1, "m")).astype("M8[ms]"))
    found = model.set_params(outside="edge").predict(points.assign(when=points.when.dt.tz_localize("UTC")))
    later = plain.set_params(outside="edge").predict(IN_HOURS + np.array([0, 0, 61 / 60]))
    np.testing.assert_allclose(found, later, atol=1e-7)
    assert model.provenance()["max_distance"] == "2, 2, 5h"


def test_a_plain_bandwidth_is_in_the_samples_own_ticks():
    days = (np.datetime64("2020-01-01") + np.arange(300))[:, None]
    model = gk.GridRegressor(gk.Gaussian(bandwidth=2), resolution=1).fit(days, np.arange(300.0))
    np.testing.assert_allclose(model.predict(days[[10, 100]].astype("M8[h]")), [10, 100], atol=1e-3)
    assert model.node_weights(days[10].astype("M8[h]")).argmax() == 10


def test_quantities_are_converted_and_kept(tmp_path):
    units = pytest.importorskip("pint").UnitRegistry()
    X, y = IN_HOURS[:, :2] * 1000, FRAME.z.to_numpy()
    grid = {"resolution": 0.5 * units.km, "bounds": np.array([(0, 10), (0, 5)]) * units.km}
    model = gk.GridRegressor(gk.Gaussian(bandwidth=1 * units.km), max_distance=2 * units.km, **grid)
    model.fit(X * units.m, y).save(tmp_path / "m.npz")
    K = np.exp(-0.5 * cdist([[4000, 2500]], X, "sqeuclidean") / 1000**2)
    for own in (model, gk.load(tmp_path / "m.npz")):
        assert own.grid_.shape == (21, 11)
        assert own.predict(np.array([[4, 2.5]]) * units.km) == pytest.approx(K @ y / K.sum())
    with pytest.raises(ValueError, match="cannot be converted"):
        model.predict(np.array([[4, 2.5]]) * units.s)


def test_lengths_that_do_not_suit_their_axes_are_named():
    with pytest.raises(ValueError, match="axis 0 holds plain numbers"):
        gk.GridRegressor(gk.Gaussian(bandwidth=1), resolution="6h").fit(FRAME[INPUTS], FRAME.z)
    with pytest.raises(ValueError, match="shares of the bounds"):
        gk.GridRegressor(resolution=(1, 1, "6h"), normalize=True).fit(FRAME[INPUTS], FRAME.z)
    with pytest.warns(UserWarning, match="axes of different units"):
        gk.GridRegressor(interpolator="idw", shape=3).fit(FRAME[INPUTS], FRAME.z)
    with pytest.warns(UserWarning, match="outside the bounds .*when 2023-03-01:2023-03-03"):
        bounds = [*BOUNDS[:2], ("2023-03-01", "2023-03-03")]
        gk.GridRegressor(gk.Gaussian(bandwidth=(2, 2, "6h")), shape=3, bounds=bounds).fit(
            FRAME[INPUTS], FRAME.z
        )


def test_flags_take_durations_and_dates_and_reports_show_them(cli):
    FRAME.to_csv("s.csv", index=False)
    grid = "--bounds 0:10,0:5,2024-03-01T00:00:2024-03-03T00:00 --resolution 2,1,12h"
    cli.ok(f"build s.csv --targets z --bandwidth 2,2,6h {grid} --backend numpy -o m.npz")
    shown = cli.ok("info m.npz").out
    assert all(text in shown for text in ("2, 2, 6h", "when 2024-03-01:2024-03-03", "2, 1, 12h"))
    # A model from Python, whose times are counted in milliseconds, reads the same file.
    options = {"bounds": BOUNDS, "resolution": (2, 1, "12h")}
    model = gk.GridRegressor(gk.Gaussian(bandwidth=(2, 2, "6h")), **options)
    model.fit(FRAME[INPUTS].astype({"when": "M8[ms]"}), FRAME.z).save("python.npz")
    for path in ("m.npz", "python.npz"):
        cli.ok(f"predict {path} s.csv -o p.csv")
        table = pd.read_csv("p.csv", parse_dates=["when"])
        assert (table.when == FRAME.when).all()
        np.testing.assert_allclose(table.z_predicted, model.predict(FRAME[INPUTS]), atol=1e-4)
    FRAME.assign(when=IN_HOURS[:, 2]).to_csv("hours.csv", index=False)
    assert "holds numbers, but the model's axis holds dates" in cli.error("predict m.npz hours.csv")
    tuned = cli.ok("tune s.csv --targets z --backend numpy --limits 0.5:5,0.5:5,1h:1d").out
    assert next(line for line in tuned.splitlines() if line.startswith("best")).endswith("h")
