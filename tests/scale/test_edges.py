"""Samples and points beyond a grid's edges."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn.model_selection import cross_val_score

import gpukern as gk
from tests.scale.ways import WAYS, built

KERNEL = gk.Gaussian(bandwidth=1)
rng = np.random.default_rng(5)
EUROPE = pd.DataFrame({"lat": rng.uniform(35, 72, 300), "lon": rng.uniform(-25, 38, 300), "p": 1.0})


@pytest.mark.parametrize("way", WAYS)
def test_swapped_bounds_are_warned_of_by_name(way, request):
    message = (
        r"9\d% of the samples are outside the bounds \(lat -26:49, lon 34.5:72\).*lat and lon may be swapped"
    )
    if way == "cuda":  # an array there has no names
        message = message.replace("lat", "x").replace("lon", "y")
    with pytest.warns(UserWarning, match=message):
        built(
            way, request, EUROPE, ["lat", "lon"], "p", kernel=KERNEL, bounds=[(-26, 49), (34.5, 72)], shape=9
        )


@pytest.mark.parametrize(
    ("bounds", "warned"),
    [
        ([(5e6, 6e6), (0, 1e5)], "all the samples are outside"),
        ([(35, 72), (0, 360)], None),
        ([(35, 72), (180, 360)], "all the samples are outside"),
        ([(70, 90), (-25, 38)], "% of the samples are outside"),
        ([(50, 50.1), (8, 8.1)], None),
        ([(50, 50), (-25, 38)], None),
        ([(-90, 90), (-180, 180)], None),
    ],
)
def test_bounds_that_miss_the_samples_are_warned_of_and_a_detail_is_not(bounds, warned):
    stray = pd.concat([EUROPE, pd.DataFrame({"lat": [9e6], "lon": 9e6, "p": 1.0})])
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        gk.GridRegressor(KERNEL, bounds=bounds, shape=4, backend="numpy").fit(stray[["lat", "lon"]], stray.p)
    assert [warned in str(w.message) for w in caught if w.category is UserWarning] == [True] * bool(warned)


def test_the_command_names_the_axes_beside_the_bounds(cli):
    EUROPE.to_csv("p.csv", index=False)
    said = cli.ok("build p.csv --bounds -26:49,34.5:72 --bandwidth 1 --shape 9 --backend numpy -o m.npz")
    assert "may be swapped" in said.err
    assert "lat -26:49, lon 34.5:72" in said.out


@pytest.mark.parametrize("way", WAYS)
def test_a_point_off_the_grid_is_blank_if_it_is_beyond_max_distance(way, request, rng):
    frame = pd.DataFrame(rng.random((25, 3)) * [20, 10, 1], columns=["x", "y", "z"])
    options = {"kernel": KERNEL, "max_distance": (3, 2), "bounds": [(0, 20), (0, 10)], "resolution": 0.5}
    model = built(way, request, frame, ["x", "y"], "z", **options)
    points = pd.DataFrame(rng.uniform([-4, -3], [24, 13], (3000, 2)), columns=["x", "y"])
    distance = cdist(points / [3, 2], frame[["x", "y"]] / [3, 2]).min(axis=1)
    with pytest.warns(UserWarning, match="take the value at its edge"):
        blank = np.isnan(model.predict(points))
    off = ((points < 0) | (points > [20, 10])).any(axis=1).to_numpy()
    assert blank[off & (distance > 1)].all()
    assert not blank[distance < 0.75].any()
    assert (off & (distance < 0.75)).sum() > 20


def test_a_file_that_kept_no_samples_blanks_by_the_distance_to_its_grid(backend):
    model = gk.GridRegressor(KERNEL, max_distance=2, shape=3, outside="edge").fit([[0], [1]], [5, 5])
    model.set_params(backend=backend).rim_ = None
    np.testing.assert_allclose(model.predict([[-2.1], [-1.9], [2.9], [3.1]]), [np.nan, 5, 5, np.nan])


def test_meuse_is_blank_far_off_its_grid_and_can_be_cross_validated(data_dir):
    meuse = pd.read_csv(data_dir / "meuse.csv")
    X, y = meuse[["x", "y"]].to_numpy(), meuse.zinc
    model = gk.GridRegressor(gk.Gaussian(bandwidth=100), max_distance=200, resolution=40, backend="numpy")
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)  # it takes no value from the edge
        assert np.isnan(model.fit(X, y).predict([[190000, 333600]]))
    with pytest.warns(UserWarning, match="predictions are blank|outside the grid"):
        assert np.isfinite(cross_val_score(model, X, y, error_score="raise")).all()
