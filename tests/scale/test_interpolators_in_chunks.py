"""Each interpolator gives the same table in chunks, in a store and on a cluster as in memory."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import rasterio
import xarray

import gpukern as gk
from tests.scale.surveys import BOUNDS, table

FRAME = table(40)
GRID = {"bounds": np.array(BOUNDS), "shape": (21, 11), "backend": "numpy", "dtype": "float64"}
OPTIONS = {
    "kriging": {"kernel": 3 * gk.Matern(bandwidth=0.3), "noise": 0.25},
    "barnes": {"kernel": gk.Gaussian(bandwidth=0.1), "passes": 3},
    "idw": {"power": 3},
}
KRIGE = "build s.csv --interpolator kriging --shape 21,11 --backend numpy"


@pytest.fixture(autouse=True)
def _samples(cli):
    FRAME.to_csv("s.csv", index=False)


def assert_same(model, expected, tol=1e-9):
    np.testing.assert_allclose(model.values_, expected.values_, atol=tol)
    assert (model.std_ is None) == (expected.std_ is None)
    if expected.std_ is not None:
        np.testing.assert_allclose(model.std_, expected.std_, atol=tol)


@pytest.mark.parametrize("name", OPTIONS)
def test_a_store_and_a_cluster_hold_the_table_of_one_fit(name, client):
    options = GRID | OPTIONS[name] | {"interpolator": name}
    whole = gk.GridRegressor(**options).fit(FRAME[["x", "y"]], FRAME.z)
    assert_same(gk.GridRegressor(client=client, **options).fit(FRAME[["x", "y"]], FRAME.z), whole)
    for path, where in (("here.zarr", None), ("there.zarr", client)):
        assert gk.build("s.csv", path, chunks=8, client=where, **options).build_.chunks == 6
        assert_same(gk.load(path), whole)


@pytest.mark.full
def test_patches_do_not_depend_on_the_chunks():
    table(2500).to_csv("many.csv", index=False)
    options = GRID | OPTIONS["kriging"] | {"interpolator": "kriging"}
    whole = gk.build("many.csv", **options)
    assert whole.plan_.method == "patches"
    assert_same(gk.build("many.csv", "g.zarr", chunks=11, **options), whole)


def test_a_resumed_store_keeps_the_covariance_that_it_was_begun_with(cli, monkeypatch):
    begun = cli.json(f"{KRIGE} --chunks 8 -o g.zarr")
    monkeypatch.setattr("gpukern.kriging.fit.search.fit", lambda *_: pytest.fail("it searched again"))
    again = cli.json(f"{KRIGE} --chunks 8 -o g.zarr --resume")
    assert (again["kernel"], again["noise"]) == (begun["kernel"], begun["noise"])
    assert "interpolator" in cli.error("build s.csv --shape 21,11 --chunks 8 -o g.zarr --resume")


@pytest.mark.parametrize("path", ["m.npz", "g.zarr"])
def test_standard_errors_reach_every_output(cli, path):
    cli.ok(f"{KRIGE} --kernel matern --bandwidth 0.3 --noise 0.25 --trend linear -o {path}")
    model = gk.load(path)
    values, std = np.asarray(model.values_), np.asarray(model.std_)
    assert (model.trend, model.noise_) == ("linear", 0.25)
    assert std.min() > 0.5

    for output in ("g.nc", "g.tif", "g.csv", "values.npy", "std.npy --std", "alone.csv --no-std"):
        cli.ok(f"export {path} -o {output}")
    with xarray.open_dataset("g.nc") as dataset, rasterio.open("g.tif") as image:
        for found in (dataset, model.to_xarray()):
            np.testing.assert_array_equal(found.z_std.transpose("x", "y"), std)
        np.testing.assert_array_equal(image.read(), [values.T[::-1], std.T[::-1]])
    np.testing.assert_array_equal([np.load("values.npy"), np.load("std.npy")], [values, std])
    assert [list(pd.read_csv(name))[2:] for name in ("g.csv", "alone.csv")] == [["z", "z_std"], ["z"]]

    FRAME[["x", "y"]].to_csv("points.csv", index=False)
    cli.ok(f"predict {path} points.csv --std -o p.csv")
    expected = model.predict(FRAME[["x", "y"]], return_std=True)
    np.testing.assert_allclose(pd.read_csv("p.csv")[["z", "z_std"]].T, expected, rtol=1e-6)


def test_a_kriged_model_draws_its_variogram(cli):
    cli.ok(f"{KRIGE} --kernel matern --bandwidth 0.3 --noise 0.25 -o m.npz")
    cli.ok("plot m.npz --kind variogram --samples s.csv -o v.png")
    assert Path("v.png").read_bytes().startswith(b"\x89PNG")


def test_other_models_have_no_standard_errors_to_give(cli):
    cli.ok("build s.csv --interpolator idw --shape 5 --backend numpy -o m.npz")
    for command in ("export m.npz --std -o g.nc", "predict m.npz s.csv --std -o p.csv"):
        assert "holds no standard errors" in cli.error(command)
    assert "no fitted curve" in cli.error("plot m.npz --kind variogram --samples s.csv -o v.png")
    assert "power applies to the interpolator idw" in cli.error("build s.csv --power 3 -o other.npz")
