"""Maps that line up: a CRS, a template and a clip, against pyproj, rasterio and plain arithmetic."""

from pathlib import Path

import geopandas
import numpy as np
import pandas as pd
import pyproj
import pytest
import rasterio
import shapely
import xarray
from sklearn.base import clone

import gpukern as gk
from tests.scale.ways import CASES, built

UTM, DEGREES = "EPSG:32633", "EPSG:4326"
TRANSFORM, WIDTH, HEIGHT = rasterio.Affine(50.1, 0, 500000.3, 0, -49.9, 5200600.7), 17, 12
TO_DEGREES = pyproj.Transformer.from_crs(UTM, DEGREES, always_xy=True).transform
KERNEL = gk.Gaussian(bandwidth=60)
OPTIONS = {"idw": {}, "kriging": {"kernel": gk.Matern(bandwidth=200), "noise": 0.1}}
PEAK = (500625, 5200425)

x, y = np.random.default_rng(2).uniform([500000, 5200000], [500850, 5200600], (120, 2)).T
lon, lat = TO_DEGREES(x, y)
FRAME = pd.DataFrame({"x": x, "y": y, "lon": lon, "lat": lat})
FRAME["z"] = np.exp(-np.hypot(x - PEAK[0], y - PEAK[1]) / 200)
POINTS = geopandas.GeoDataFrame(FRAME[["z"]], geometry=geopandas.points_from_xy(lon, lat), crs=DEGREES)
#: The south-west half, with its corners far enough out that its one edge across the map stays straight.
HALF = shapely.Polygon([(499900, 5199900), (500860, 5199900), (499900, 5200860)])


@pytest.fixture(autouse=True)
def _files(cli):
    profile = {"width": WIDTH, "height": HEIGHT, "count": 1, "dtype": "uint8", "crs": UTM}
    rasterio.open("template.tif", "w", "GTiff", transform=TRANSFORM, **profile).close()
    geopandas.GeoSeries([HALF], crs=UTM).to_crs(DEGREES).to_file("half.geojson")
    FRAME.to_csv("s.csv", index=False)


def plain(name="smooth"):
    """The map from metres, on nodes at the template's centres."""
    ends = np.transpose([rasterio.transform.xy(TRANSFORM, *at) for at in ((HEIGHT - 1, 0), (0, WIDTH - 1))])
    options = {"interpolator": name, "bounds": ends, "shape": (WIDTH, HEIGHT), "backend": "numpy"}
    return gk.GridRegressor(outside="edge", **options, **OPTIONS.get(name, {"kernel": KERNEL})).fit(
        np.c_[x, y], FRAME.z
    )


@pytest.mark.parametrize(("name", "way"), CASES)
def test_degrees_with_latitude_first_fill_the_template_within_the_clip(name, way, request):
    options = {"interpolator": name, "crs": 4326, "like": Path("template.tif"), "clip": "half.geojson"}
    # An array on a card has no names to say that its latitude is first, or to be changed to x and y.
    order, dims = (1, ("lon", "lat")) if way == "cuda" else (-1, ("y", "x"))
    inputs = ["lon", "lat"][::order]
    model = built(way, request, FRAME, inputs, "z", **options, **OPTIONS.get(name, {"kernel": KERNEL}))
    expected = plain(name)
    outside = expected.grid_.points().sum(axis=1).reshape(WIDTH, HEIGHT) > 5700760
    found = np.transpose(model.values_[:], (0, 1)[::order])
    np.testing.assert_allclose(found, np.where(outside, np.nan, expected.values_), atol=1e-7)
    assert (model.crs_, model.to_xarray().z.dims) == (UTM, dims)
    assert model.grid_.extent == gk.Grid.like("template.tif").extent[::order]
    west = FRAME[(x + y < 5700700) & (x > 500001) & (y > 5200002)]
    known = expected.predict(west[["x", "y"]].to_numpy())
    np.testing.assert_allclose(model.predict(west[inputs]), known, atol=1e-7)
    np.testing.assert_allclose(model.predict(POINTS.loc[west.index].to_crs(3857)), known, atol=1e-7)


@pytest.mark.parametrize("suffix", ["tif", "nc"])
def test_one_command_writes_a_raster_that_overlays_the_template(cli, suffix):
    POINTS.to_file("s.gpkg")
    report = cli.json(f"build s.gpkg --like template.tif --bandwidth 60 --backend numpy -o map.{suffix}")
    assert (report["crs"], report["registration"]) == (UTM, "pixel")
    with rasterio.open(f"map.{suffix}") as raster:
        assert (raster.crs, raster.shape) == (UTM, (HEIGHT, WIDTH))
        assert raster.transform == TRANSFORM if suffix == "tif" else raster.transform.almost_equals(TRANSFORM)
        np.testing.assert_allclose(raster.read(1)[::-1].T, plain().values_, atol=1e-5)
    np.testing.assert_allclose(gk.Grid.like(f"map.{suffix}").extent, gk.Grid.like("template.tif").extent)


def test_predict_and_score_project_their_points_to_the_model(cli):
    cli.ok(f"build s.csv --inputs lon,lat --targets z --crs {DEGREES} --to-crs {UTM} --bandwidth 60 -o m.npz "
           "--resolution 25 --registration pixel --backend numpy")  # fmt: skip
    POINTS.to_crs(3857).to_file("s.gpkg")
    expected = gk.GridRegressor(KERNEL, resolution=25, registration="pixel", backend="numpy")
    expected = expected.fit(np.c_[x, y], FRAME.z).predict(np.c_[x, y])
    for points in ("s.csv", "s.gpkg", f"s.csv --inputs x,y --crs {UTM}"):
        cli.ok(f"predict m.npz {points} --outside edge -o p.npy")
        np.testing.assert_allclose(np.load("p.npy"), expected, atol=1e-5)
        error = cli.json(f"score m.npz {points} --outside edge")["mse_sum"]
        assert error == pytest.approx(np.mean((expected - FRAME.z) ** 2), rel=1e-3)
    assert "as the samples were: --crs names another" in cli.error("predict m.npz s.csv --inputs x,y")
    assert cli.json("info m.npz")["inputs"] == ["lon", "lat"]


def test_a_template_leaves_a_third_input_to_the_other_arguments():
    frame = FRAME.assign(depth=np.arange(len(FRAME)) % 3)
    model = gk.GridRegressor(gk.Gaussian(bandwidth=(1e-3, 60, 60)), like="template.tif", resolution=1)
    model.set_params(backend="numpy").fit(frame[["depth", "x", "y"]], frame.z)
    assert (model.grid_.shape, model.grid_.axes[0].tolist()) == ((3, WIDTH, HEIGHT), [0, 1, 2])
    level = gk.smooth(KERNEL, gk.Grid.like("template.tif"), np.c_[x, y][1::3], FRAME.z[1::3], backend="numpy")
    np.testing.assert_allclose(model.values_[1], level, atol=1e-9)
    np.testing.assert_array_equal(gk.plot.grid(model)[1].images[0].get_array(), model.values_[1].T)


def test_pixels_fill_the_bounds_of_a_model_and_of_its_raster(cli):
    cli.ok("build s.csv --inputs x,y --targets z --bandwidth 60 --resolution 50 --registration pixel "
           "--bounds 500000:500850,5200000:5200600 --backend numpy -o m.nc")  # fmt: skip
    with xarray.open_dataset("m.nc") as found:
        peak = found.z.isel(found.z.argmax(...))
        assert (float(found.x[0]), float(found.y[-1]), (peak.x, peak.y)) == (500025, 5200575, PEAK)


@pytest.mark.parametrize(
    "model",
    [
        gk.GridRegressor(
            KERNEL, shape=9, outside="edge", clip=geopandas.GeoSeries([HALF.buffer(1e4)], crs=UTM)
        ),
        gk.KernelRegressor(KERNEL),
        gk.KernelDensity(KERNEL),
        gk.Kriging(KERNEL, 0.1),
        gk.KernelRidge(kernel=KERNEL),
        gk.SVC(KERNEL),
    ],
    ids=lambda model: type(model).__name__,
)
def test_every_estimator_takes_points_and_remembers_their_crs(model):
    targets, points = FRAME.z > 0.3 if isinstance(model, gk.SVC) else FRAME.z, POINTS.to_crs(UTM)
    model = clone(model).set_params(backend="numpy")
    plainly = clone(model).fit(np.c_[x, y], targets)
    model.fit(points, targets).save("m.npz")
    answer = next(name for name in ("score_samples", "decision_function", "predict") if hasattr(model, name))
    inner = (x > x.min()) & (x < x.max()) & (y > y.min()) & (y < y.max())
    found, expected = getattr(gk.load("m.npz").set_params(backend="numpy"), answer), getattr(plainly, answer)
    np.testing.assert_allclose(found(POINTS.geometry[inner]), expected(np.c_[x, y][inner]), atol=1e-5)
    with pytest.raises(ValueError, match="X must hold points, but row 0 holds a Polygon"):
        model.fit(points.buffer(1), targets)


@pytest.mark.parametrize(
    ("inputs", "options", "message"),
    [
        ("x y", {"crs": DEGREES}, "the samples cannot be in EPSG:4326"),
        ("lon lat", {"crs": DEGREES, "bounds": [(0, 20), (40, 99)], "shape": 99}, "the bounds cannot be in"),
        ("lon lat", {"to_crs": UTM}, "to_crs needs the CRS that the samples are in"),
        ("lon lat", {"like": "template.tif"}, "the template .* does not overlap the samples .* give `crs`"),
        ("x y", {"like": "template.tif", "to_crs": 3857}, "but the template is in EPSG:32633"),
        (
            "x y",
            {"clip": "half.geojson"},
            "clip's polygons, .* lie beside the samples, .*; if the two are in different",
        ),
        ("x y", {"clip": POINTS}, "clip holds a Point, and only polygons can clip"),
        ("x y", {"crs": "nonsense"}, "`crs` 'nonsense' is not a coordinate system"),
        ("x", {"crs": UTM}, "crs needs two inputs"),
    ],
)
def test_what_cannot_line_up_is_refused_by_name(inputs, options, message):
    with pytest.raises(ValueError, match=message):
        gk.GridRegressor(KERNEL, backend="numpy", **options).fit(FRAME[inputs.split()], FRAME.z)


def test_a_raster_never_replaces_its_template_and_a_store_keeps_its_clip(cli):
    command = "build s.csv --inputs x,y --targets z --bandwidth 60 --backend numpy --like template.tif"
    assert "would replace template.tif" in cli.error(f"{command} -o template.tif")
    cli.ok(f"{command} --clip half.geojson -o m.zarr")
    cli.ok(f"{command} --clip half.geojson -o m.zarr --resume")
    geopandas.GeoSeries([HALF.buffer(50)], crs=UTM).to_file("half.geojson")
    assert "within other polygons" in cli.error(f"{command} --clip half.geojson -o m.zarr --resume")


@pytest.mark.parametrize(
    ("arguments", "warning"),
    [
        ("--like template.tif --shape 5", "--shape 5 has no effect with --like"),
        (
            "--interpolator barnes --passes 1 --convergence 0.5",
            "--convergence 0.5 has no effect with --passes 1",
        ),
        (
            "--effective-size --lookup linear -o m.tif",
            "--effective-size and --lookup linear have no effect",
        ),
    ],
)
def test_a_flag_of_build_that_another_overrides_says_so(cli, arguments, warning):
    command = "build s.csv --inputs x,y --targets z --bandwidth 60 --shape 5 --backend numpy -o m.npz"
    assert warning in cli.ok(f"{command} {arguments}").err


@pytest.mark.parametrize(
    ("command", "warning"),
    [
        (f"predict m.npz s.csv --crs {UTM}", "--crs EPSG:32633 has no effect with m.npz, which has no CRS"),
        ("plot m.npz -o m.png --inputs x,y --slices 5", "--inputs has no effect with no --samples to read"),
    ],
)
def test_a_flag_that_a_model_has_no_use_for_says_so(cli, command, warning):
    plain().save("m.npz")
    FRAME[["x", "y"]].to_csv("s.csv", index=False)
    said = cli.ok(command).err
    assert warning in said
    assert ("--slices 5 has no effect" in said) == ("--slices" in command)


@pytest.mark.parametrize(
    ("inputs", "bounds", "crs", "aspect"),
    [
        ("lon lat", [(-5, 35), (59, 61)], None, 2),
        ("lat lon", [(59, 61), (10, 20)], None, 2),
        ("x y", [(10, 20), (59, 61)], DEGREES, 2),
        ("x y", [(5e5, 6e5), (5.2e6, 5.201e6)], UTM, 1),
        ("x y", [(0, 5000), (0, 1)], None, "auto"),
    ],
)
def test_a_map_is_drawn_with_the_aspect_of_the_ground(inputs, bounds, crs, aspect):
    corners = pd.DataFrame(np.transpose(bounds), columns=inputs.split())
    model = gk.GridRegressor(interpolator="idw", shape=3, crs=crs, backend="numpy").fit(corners, [0, 1])
    assert gk.plot.grid(model).get_aspect() == pytest.approx(aspect)
