"""Maps on the sphere and along periods, whichever way the table is built."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

import gpukern as gk
from tests.scale.ways import SOME_CASES, built

SPHERE, DEGREES = gk.Sphere(), ["lon", "lat"]
KERNEL = gk.Gaussian(bandwidth=150)
OPTIONS = {
    "smooth": {"kernel": KERNEL},
    "idw": {},
    "barnes": {"kernel": KERNEL, "convergence": 0.25},
    "kriging": {"kernel": gk.Exponential(bandwidth=400), "noise": 0.1, "trend": None},
}


def chords(a, b):
    def in_space(points):
        lon, lat = np.radians(np.asarray(points, float)).T
        return SPHERE.radius * np.c_[np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)]

    return cdist(in_space(a), in_space(b))


def expected(name, points, X, y):
    def mean(weights, values):
        return weights @ values / weights.sum(axis=1)

    d, own = chords(points, X), chords(X, X)
    if name == "kriging":
        return np.exp(-d / 400) @ np.linalg.solve(np.exp(-own / 400) + 0.1 * np.eye(len(X)), y)
    if name == "idw":
        return mean(1 / d**2, y)
    first = mean(np.exp(-0.5 * (d / 150) ** 2), y)
    left = y - mean(np.exp(-0.5 * (own / 150) ** 2), y)
    return first if name == "smooth" else first + mean(np.exp(-0.5 * (d / 75) ** 2), left)


def aleutians(count=120):
    """Across the date line, in ±180."""
    rng = np.random.default_rng(1)
    lon, lat = rng.uniform(170, 195, count), rng.uniform(50, 62, count)
    return pd.DataFrame({"lon": (lon + 180) % 360 - 180, "lat": lat, "z": np.sin(lon / 4) + lat / 10})


def globe(count=400):
    rng = np.random.default_rng(2)
    X = np.c_[rng.uniform(-180, 180, count), np.degrees(np.arcsin(rng.uniform(-1, 1, count)))]
    return X, np.cos(np.radians(X[:, 1])) * np.sin(np.radians(X[:, 0])) + X[:, 1] / 90


FRAME = aleutians()
X, Y = FRAME[DEGREES].to_numpy(), FRAME.z.to_numpy()


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(("name", "way"), SOME_CASES)
def test_a_map_across_the_date_line_takes_the_short_way_and_measures_chords(name, way, request):
    bounds = {"bounds": [(172, -167), (50, 62)]} if way == "partial_fit" else {}
    options = OPTIONS[name] | bounds | {"interpolator": name, "geometry": SPHERE, "max_distance": 120}
    model = built(way, request, FRAME, DEGREES, "z", shape=(19, 11), **options)
    east = X[:, 0] % 360
    assert model.grid_.bounds[0] == pytest.approx((172, 193) if bounds else (east.min(), east.max()))
    nodes = model.grid_.points()
    wanted = np.where(chords(nodes, X).min(axis=1) <= 120, expected(name, nodes, X, Y), np.nan)
    assert 0 < np.isnan(wanted).sum() < len(nodes) / 2
    np.testing.assert_allclose(np.ravel(model.values_), wanted, atol=1e-7)
    for turns in (-1, 0, 1):
        moved = pd.DataFrame(nodes + np.array([360 * turns, 0]), columns=DEGREES)
        np.testing.assert_array_equal(model.predict(moved), np.ravel(model.values_))


def test_max_distance_past_the_edge_is_in_kilometres():
    options = {"geometry": SPHERE, "max_distance": 200, "outside": "edge", "resolution": 0.05}
    model = gk.GridRegressor(KERNEL, **options).fit(X, Y)
    points = np.c_[np.random.default_rng(0).uniform([-170, 48], [-158, 64], (600, 2))]
    gaps = chords(points, X).min(axis=1)
    clear = np.abs(gaps - 200) > 8  # a cell
    np.testing.assert_array_equal(np.isnan(model.predict(points))[clear], gaps[clear] > 200)
    assert (gaps[points[:, 0] > -163.2] < 190).any()  # farther than 200 km would be at the equator


def test_samples_round_the_globe_get_all_of_it_and_one_value_at_each_pole():
    samples, values = globe()
    for shift, west in ((0, -180), (360 * (samples[:, 0] < 0), 0)):
        model = gk.GridRegressor(gk.Gaussian(bandwidth=900), geometry=SPHERE, resolution=10)
        model.fit(np.c_[samples[:, 0] + shift, samples[:, 1]], values)
        assert model.grid_.bounds == ((west, west + 360), (-90, 90))
        assert np.ptp(model.values_[:, [0, -1]], axis=0).max() < 1e-9
        np.testing.assert_allclose(model.values_[0], model.values_[-1], atol=1e-9)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "grid",
    [
        {"bounds": [(-180, 180), (-90, 90)], "registration": "pixel"},
        {"bounds": [(-175, 175), (-85, 85)]},
    ],
)
def test_lookups_blend_across_the_seam_of_a_whole_globe(grid, backend):
    options = {"geometry": SPHERE, "resolution": 10, "lookup": "linear", "backend": backend}
    model = gk.GridRegressor(gk.Gaussian(bandwidth=900), **grid, **options).fit(*globe())
    last, first = model.values_[[-1, 0], 3]
    points = [[177, -55], [180, -55], [-180, -55], [-178, -55], [182, -55], [-175, -55]]
    shares = np.array([0.2, 0.5, 0.5, 0.7, 0.7, 1])
    np.testing.assert_allclose(model.predict(points), last + shares * (first - last), atol=1e-12)
    nearest = model.set_params(lookup="nearest").predict([[179, -55], [181, -55]])
    assert nearest.tolist() == [last, first]


def test_a_pole_is_on_a_grid_that_reaches_it_at_any_longitude():
    model = gk.GridRegressor(KERNEL, geometry=SPHERE, bounds=[(170, 195), (50, 90)], shape=5, outside="raise")
    assert model.fit(X, Y).predict([[0, 90]]) == pytest.approx(model.values_[2, -1])


def test_evenly_spaced_samples_get_their_whole_period():
    model = gk.GridRegressor(gk.Gaussian(bandwidth=1), geometry=gk.Periodic(7), resolution=0.5)
    assert model.fit(np.arange(30)[:, None] % 7, np.arange(30)).grid_.bounds == ((0, 7),)
    assert model.fit([[6], [0], [1]], [1, 2, 3]).grid_.bounds == ((-1, 1),)


def test_two_periods_close_at_a_corner():
    samples = np.random.default_rng(0).random((200, 2)) * [24, 12]
    model = gk.GridRegressor(
        gk.Gaussian(bandwidth=1), geometry=gk.Periodic((24, 12)), bounds=[(0, 23), (0, 11)], resolution=1
    )
    model.fit(samples, samples.sum(axis=1)).set_params(lookup="linear", outside="raise")
    corners = model.values_[np.ix_([-1, 0], [-1, 0])]
    assert model.predict([[-0.5, 11.5]])[0] == pytest.approx(corners.mean())


def test_a_chosen_grid_has_four_cells_to_a_bandwidth_in_kilometres():
    model = gk.GridRegressor(gk.Gaussian(bandwidth=12), geometry=SPHERE, backend="numpy").fit(X[:9], Y[:9])
    assert np.multiply(model.grid_.resolution, 111.195) == pytest.approx(3, rel=0.01)


def test_a_clip_in_one_convention_serves_a_grid_in_the_other():
    shapely = pytest.importorskip("shapely")
    options = {"geometry": SPHERE, "bounds": [(170, 195), (50, 62)], "resolution": 1}
    model = gk.GridRegressor(KERNEL, clip=shapely.box(-175.5, 40, -170.5, 70), **options).fit(X, Y)
    assert model.grid_.axes[0][~np.isnan(model.values_[:, 0])].tolist() == [185, 186, 187, 188, 189]


def test_metres_are_projected_to_degrees_before_the_sphere_sees_them():
    pyproj = pytest.importorskip("pyproj")
    metres = np.transpose(pyproj.Transformer.from_crs(4326, 32660, always_xy=True).transform(*X.T))
    options = {"kernel": KERNEL, "geometry": SPHERE, "shape": 9}
    model = gk.GridRegressor(crs="EPSG:32660", to_crs="EPSG:4326", **options).fit(metres, Y)
    np.testing.assert_allclose(model.values_, gk.GridRegressor(**options).fit(X, Y).values_, atol=1e-6)


@pytest.mark.parametrize(
    ("options", "inputs", "message"),
    [
        ({"normalize": True}, DEGREES, "normalize scales each axis"),
        ({"degree": 1}, DEGREES, "use degree=0"),
        ({}, ["lat", "lon"], "give them as lon,lat"),
        ({"bounds": [(50, 62), (170, 195)]}, DEGREES, "columns may be swapped"),
        ({"crs": "EPSG:4326", "to_crs": "EPSG:32660"}, DEGREES, "which is planar"),
        ({"kernel": gk.Gaussian(bandwidth=(1, 2))}, DEGREES, "same in every direction"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*outside the bounds")
def test_what_has_no_meaning_on_a_sphere_is_refused(options, inputs, message):
    with pytest.raises(ValueError, match=message):
        gk.GridRegressor(**{"kernel": KERNEL, "geometry": SPHERE, "shape": 5} | options).fit(FRAME[inputs], Y)


def test_compare_does_not_see_the_date_line():
    options = {"interpolators": ["smooth", "idw"], "geometry": SPHERE, "backend": "numpy"}
    across, turned = (gk.compare(points, Y, **options) for points in (X, X % 360 - [100, 0]))
    assert across.block_size == pytest.approx(turned.block_size)
    for name, trials in across.trials.items():
        assert trials["blocks"].rmse == pytest.approx(turned.trials[name]["blocks"].rmse, rel=1e-3)


def test_the_command_line_suggests_the_sphere_and_puts_the_longitude_first(cli):
    FRAME[["lat", "lon", "z"]].to_csv("s.csv", index=False)
    command = "build s.csv --bandwidth 150 --shape 9 --backend numpy -o m.npz"
    assert "--geometry sphere" in cli.ok(command).out
    assert "hint" not in cli.json(f"{command} --geometry plane")
    report = cli.json(f"{command} --geometry sphere")
    assert ("hint" in report, report["inputs"]) == (False, DEGREES)
    model = gk.load("m.npz")
    np.testing.assert_allclose(
        model.values_.ravel(), expected("smooth", model.grid_.points(), X, Y), atol=1e-4
    )
    assert cli.json("score m.npz s.csv")["scored"] == len(X)
    assert "give them as lon,lat" in cli.error(f"{command} --geometry sphere --inputs lat,lon")
    cli.ok(f"{command} --geometry periodic:none,360")
    assert gk.load("m.npz").geometry == gk.Periodic((None, 360))
