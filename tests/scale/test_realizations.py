"""A layer with a dimension of its own goes by every route into every file."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import rasterio
import shapely
import xarray as xr

import gpukern as gk
from gpukern.io.layers import GRADIENTS, REALIZATIONS, VALUES
from gpukern.io.store import ChunkWriter
from gpukern.scale.surface import Block, side_by_side
from tests.scale.draws import COUNT, add_draws, waves

FRAME = pd.DataFrame(np.random.default_rng(0).random((40, 2)) + np.array([47, 14]), columns=["lat", "lon"])
FRAME["z"], FRAME["w"], FRAME["hour"] = 3 + np.sin(3 * FRAME.lon), FRAME.lat - 45, np.arange(40) % 2
INPUTS = ["lat", "lon"]
USUAL = {"interpolator": "smooth", "kernel": gk.Gaussian(bandwidth=0.3), "shape": (5, 4), "crs": "EPSG:4326"}
USUAL |= {"bounds": [(47, 48), (14, 15)], "backend": "numpy", "dtype": "float64", "assess": False}


@pytest.fixture(autouse=True)
def draws(monkeypatch, cli):
    FRAME.to_csv("s.csv", index=False)
    add_draws(monkeypatch)


def built(output=None, targets=("z", "w"), **options):
    return gk.build("s.csv", output, inputs=INPUTS, targets=targets, **USUAL | options)


def expected(model):
    values = np.asarray(model.values_)
    added = waves(model.grid_.points()).reshape(5, 4, *[1] * (values.ndim - 2), COUNT)
    return values[..., None] + added


@pytest.mark.parametrize("targets", ["z", ["z"], ["z", "w"]], ids=str)
def test_they_are_shaped_like_the_values_and_then_their_count_and_are_saved(targets):
    model = gk.GridRegressor(**USUAL).fit(FRAME[INPUTS], FRAME[targets])
    model.save("m.npz")
    np.testing.assert_array_equal(gk.load("m.npz").realizations_, expected(model), strict=True)
    dataset = model.to_xarray(north_up=True)
    assert dataset.z_realization.dims == ("realization", "lat", "lon")
    np.testing.assert_array_equal(dataset.z_realization[2], model.realizations_.reshape(5, 4, -1)[..., 2])


def test_a_transform_brings_them_back_and_a_clip_blanks_them():
    model = built(transform="log", clip=shapely.box(14, 47, 14.5, 48))
    logs = np.log(model.values_)[..., None] + waves(model.grid_.points()).reshape(5, 4, 1, COUNT)
    assert np.isnan(logs).mean() == 0.5
    np.testing.assert_allclose(model.realizations_, np.exp(logs), rtol=1e-12)


def test_sets_of_targets_are_joined_before_any_further_axis():
    whole = {VALUES: (6, 3), GRADIENTS: (6, 3, 2), REALIZATIONS: (6, 3, 4)}
    whole = {layer: np.random.default_rng(0).random(shape) for layer, shape in whole.items()}
    sets = [[0, 2], [1]]
    joined = side_by_side(sets, [Block({k: v[:, own] for k, v in whole.items()}) for own in sets])
    np.testing.assert_equal(joined.tables, whole)


@pytest.mark.full_unless(cell=lambda by: by == "hour")
@pytest.mark.parametrize("by", [None, "hour"])
def test_each_target_is_one_variable_in_a_store_in_netcdf_and_in_xarray(by):
    options = {"by": by, "degree": 1, "gradients": True}
    model, stored = built(**options), built("m.zarr", ["z", "w"], chunks=(5, 3), **options)
    np.testing.assert_allclose(stored.realizations_[1:3], expected(model)[1:3], rtol=1e-9)
    stored.export("m.nc")
    stored.export("m.nc")  # it knows all the variables for its own
    fields, last = ("hour",) if by else (), {"hour": 1} if by else {}
    with xr.open_dataset("m.nc") as netcdf:
        datasets = netcdf, model.to_xarray(), stored.to_xarray(), xr.open_zarr("m.zarr")
        for dataset in datasets:
            own = dataset.w_realization
            assert own.dims == ("realization", *fields, "lat", "lon")
            assert dataset.realization.values.tolist() == [0, 1, 2]
            assert (dataset.realization.standard_name, own.grid_mapping) == ("realization", "spatial_ref")
            np.testing.assert_allclose(own.sel(realization=1, **last), expected(model)[..., -1, 1], rtol=1e-9)
        for dataset in datasets[:3]:
            assert dataset.dw_dlat.dims == dataset.w.dims == (*fields, "lat", "lon")
            np.testing.assert_allclose(dataset.dw_dlat.sel(last), model.gradients_[..., -1, 0], rtol=1e-6)
    assert stored.to_xarray().w_realization.chunks[0] == (1, 1, 1)


def test_other_formats_hold_them_only_when_asked(cli):
    model = built("m.npz")
    for flags, names in [
        ("", ["z", "w"]),
        ("--realizations --target w", [f"w_realization_{k}" for k in "012"]),
    ]:
        for name in ("m.csv", "m.tif"):
            cli.ok(f"export m.npz -o {name} {flags}")
        table = pd.read_csv("m.csv")
        with rasterio.open("m.tif") as raster:
            assert list(raster.descriptions) == list(table)[2:] == names
            band = raster.read(raster.count)
    np.testing.assert_array_equal(band[::-1], model.realizations_[..., 1, 2])
    np.testing.assert_allclose(table.w_realization_2, model.realizations_[..., 1, 2].ravel())
    for flag, names in [
        ("--realizations", ["z_realization", "w_realization"]),
        ("--no-realizations", ["z", "w"]),
    ]:
        cli.ok(f"export m.npz -o m.nc --nodata -1 {flag}")
        with xr.open_dataset("m.nc") as netcdf:
            assert list(netcdf) == names


def test_a_model_without_them_says_how_to_get_them(cli):
    model = built()
    model.realizations_ = None
    model.save("without.npz")
    assert "no realizations: build it with" in cli.error("export without.npz -o m.tif --realizations")


def test_a_store_is_resumed_and_misses_no_lost_draw(monkeypatch):
    write = ChunkWriter.write

    def fails_later(self, tile, tables, facts):
        if tile[0].start:
            raise KeyboardInterrupt
        write(self, tile, tables, facts)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(ChunkWriter, "write", fails_later)
        built("m.zarr", "z", chunks=(3, 2))
    Path("m.zarr/z_realization/c/2/0/1").unlink()
    model = built("m.zarr", "z", chunks=(3, 2), resume=True)
    assert model.build_.resumed == 1
    np.testing.assert_array_equal(model.realizations_, expected(model))
    Path("m.zarr/z_realization/c/1/0/0").unlink()
    with pytest.raises(ValueError, match="1 chunks of z_realization are missing"):
        gk.load("m.zarr")


@pytest.mark.full
def test_a_target_may_be_called_realization():
    FRAME.rename(columns={"z": "realization"}).to_csv("s.csv", index=False)
    for model in (built(None, "realization"), built("m.zarr", "realization")):
        model.export("m.nc")
        with xr.open_dataset("m.nc") as netcdf:
            for dataset in (netcdf, model.to_xarray()):
                assert dataset.realization_realization.dims == ("realization_2", "lat", "lon")
                np.testing.assert_array_equal(dataset.realization, model.values_)


def test_they_count_towards_the_room_and_make_chunks_smaller(monkeypatch):
    add_draws(monkeypatch, 100_000)
    with pytest.raises(MemoryError, match="zarr"):
        built(shape=2000)
    plan = built("m.zarr", shape=2000, dry_run=True, memory="64MiB").build_.plan
    assert np.prod(plan.tile) * 2 * 100_000 * 8 <= 2**26


@pytest.mark.full
def test_workers_write_them(client):
    model = built("m.zarr", chunks=3, client=client)
    np.testing.assert_array_equal(model.realizations_, expected(model))
    np.testing.assert_allclose(built(chunks=3, client=client).realizations_, expected(model), rtol=1e-9)
