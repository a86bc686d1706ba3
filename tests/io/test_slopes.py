"""Exports hold a map's gradients, and the slope and the aspect that follow from them."""

import numpy as np
import pandas as pd
import pyproj
import pytest
import rasterio

import gpukern as gk
from tests.cli.conftest import cli  # noqa: F401

UNIT_SQUARE = np.random.default_rng(0).random((60, 2))


def fitted(X, y, **options):
    kernel = gk.Gaussian(bandwidth=tuple(np.ptp(X.to_numpy(), axis=0) / 2))
    usual = {"interpolator": "smooth", "degree": 1, "gradients": True, "shape": 4, "backend": "numpy"}
    return gk.GridRegressor(kernel, **usual | options).fit(X, y)


def exported(model, path, **options):
    model.export(path / "m.parquet", **options)
    return pd.read_parquet(path / "m.parquet")


def test_gradients_follow_the_values_and_their_errors_unasked(cli):  # noqa: F811
    X = pd.DataFrame(UNIT_SQUARE, columns=["x", "y"])
    model = fitted(X, (2 * X.x - X.y).rename("z"))
    model.std_ = np.ones((4, 4))
    model.save("m.npz")
    for flags, names in {
        "": "z z_std dz_dx dz_dy",
        "--no-gradients": "z z_std",
        "--slope --aspect": "z_slope z_aspect",
        "--gradients": "dz_dx dz_dy",
    }.items():
        cli.ok(f"export m.npz -o m.tif {flags}")
        with rasterio.open("m.tif") as raster:
            assert list(raster.descriptions) == names.split()
            bands = raster.read()
    np.testing.assert_allclose(bands[:, 1, 2], [2, -1])
    assert list(model.to_xarray()) == ["z", "z_std", "dz_dx", "dz_dy"]
    fitted(X, X.x, gradients=False).save("m.npz")
    assert "holds no gradients: build it with" in cli.error("export m.npz -o m.tif --slope")


@pytest.mark.parametrize("inputs", [["x", "y"], ["y", "x"], ["depth", "y", "x"]], ids=" ".join)
@pytest.mark.parametrize(
    ("east", "north", "aspect"), [(0, -1, 0), (-1, 0, 90), (1, 1, 225), (3**0.5, -1, 300)]
)
def test_aspect_is_the_way_downhill_clockwise_from_north(tmp_path, inputs, east, north, aspect):
    X = pd.DataFrame(UNIT_SQUARE, columns=["x", "y"]).assign(depth=np.arange(60) % 7)
    table = exported(fitted(X[inputs], east * X.x + north * X.y), tmp_path, slope=True, aspect=True)
    np.testing.assert_allclose(np.tan(np.radians(table.value_slope)), np.hypot(east, north), rtol=1e-6)
    np.testing.assert_allclose((table.value_aspect - aspect + 180) % 360, 180, atol=1e-5)
    assert table.value_aspect.between(0, 360, "left").all()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("side", [1, 1e5])
def test_flat_ground_has_no_aspect_but_a_gentle_slope_has(tmp_path, dtype, side):
    X = pd.DataFrame(UNIT_SQUARE * side, columns=["x", "y"])
    y = pd.DataFrame({"flat": np.full(60, 1234.567), "gentle": 1234.567 + X.x / side})
    table = exported(fitted(X, y, dtype=dtype), tmp_path, aspect=True)
    assert table.flat_aspect.isna().all()
    np.testing.assert_allclose(table.gentle_aspect, 270, atol=1)


def test_a_lake_among_hills_is_flat(tmp_path):
    X = pd.DataFrame(np.random.default_rng(0).random((2000, 2)) * 1000, columns=["x", "y"])
    model = gk.GridRegressor(gk.Gaussian(bandwidth=30), interpolator="smooth", degree=1, gradients=True)
    model.set_params(shape=20, dtype="float32", backend="numpy").fit(X, np.maximum(X.x.values - 600, 0))
    table = exported(model, tmp_path, aspect=True)
    assert table.value_aspect[table.x < 300].isna().all() and table.value_aspect[table.x > 600].notna().all()


@pytest.mark.parametrize("how", ["crs", "names", "sphere"])
def test_a_grid_in_degrees_has_slopes_in_true_metres(tmp_path, how):
    X = pd.DataFrame(UNIT_SQUARE * [1, 20] + [10, 50], columns=["x", "y"] if how == "crs" else ["lon", "lat"])
    model = fitted(X, X @ [30_000, 20_000], crs="EPSG:4326" if how == "crs" else None)
    if how == "sphere":  # a smooth fits no planes there
        model.geometry_ = gk.Sphere()
    earth = pyproj.Geod(a=6371008.8, f=0) if how == "sphere" else pyproj.Geod(ellps="WGS84")
    lon, lat, slope, aspect = exported(model, tmp_path, slope=True, aspect=True).to_numpy().T
    east = 30_000 * 2e-4 / earth.inv(lon - 1e-4, lat, lon + 1e-4, lat)[2]
    north = 20_000 * 2e-4 / earth.inv(lon, lat - 1e-4, lon, lat + 1e-4)[2]
    np.testing.assert_allclose(np.tan(np.radians(slope)), np.hypot(east, north), rtol=1e-6)
    np.testing.assert_allclose(aspect, 180 + np.degrees(np.arctan(east / north)), rtol=1e-6)


def test_a_line_has_no_aspect(tmp_path):
    X = pd.DataFrame({"x": UNIT_SQUARE[:, 0]})
    with pytest.raises(ValueError, match="need a map"):
        exported(fitted(X, X.x), tmp_path, aspect=True)
