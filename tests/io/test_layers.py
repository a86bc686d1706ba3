"""Dates as an axis, many fields as layers of one variable, and tags, in each file that can hold them."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import rasterio
import xarray as xr

import gpukern as gk
from gpukern.geometry.tiles import tiles_of
from gpukern.io.store import StoreBuild, open_store
from gpukern.io.write.rasters import to_xarray, write_grid
from gpukern.scale.stored_table import StoredTable

TAGS = {"interpolator": "smooth", "held_out_error": "0.7 °C"}
LABELS = {
    "dates": np.array(["2020-07-27T00", "2020-07-27T01", "2020-07-27T06"], "M8[h]"),
    "numbers": np.array([0.0, 1, 6]),
    "text": np.array(["night", "dawn", "día"]),
}


def stored(path, grid, names, values, targets, fields=None):
    """A store of those values, in chunks of 3 nodes a side."""
    planes = [f"{targets[0]}{c}" for c in range(values.shape[-1])] if fields else targets
    tables = {"values": {"arrays": planes, "trailing": values.shape[-1:]}}
    header = {"axes": names, "shape": grid.shape, "chunks": [3] * grid.ndim, "dtype": "float64"}
    store = StoreBuild(path)
    with store.scratch():
        store.begin(header | {"tables": tables, "tags": TAGS}, grid, "EPSG:4326", fields)
        for tile in tiles_of(grid.shape, header["chunks"]):
            store.writer().write(tile, {"values": values[tile]}, {})
        store.finish()
    return xr.open_zarr(path)


@pytest.mark.parametrize("tick", ["D", "ns", "M"])
def test_a_time_axis_is_dates_in_every_file_whatever_it_is_counted_in(tmp_path, tick):
    ends = np.array(["2021-01-01", "2021-03-01"], f"M8[{tick}]")
    dates = pd.to_datetime(
        ["2021-01-01", "2021-02-01" if tick == "M" else "2021-01-30T12", "2021-03-01"], format="ISO8601"
    )
    grid, names = gk.Grid([(10, 13), (50, 51), tuple(ends)], shape=(4, 5, 3)), ["lon", "lat", "when"]
    values = np.random.default_rng(0).random((4, 5, 3, 1))
    for name in ("g.nc", "g.csv", "g.parquet"):
        write_grid(tmp_path / name, grid, values, names, ["v"])
    with xr.open_dataset(tmp_path / "g.nc") as netcdf:
        assert netcdf["v"].dims == ("when", "lat", "lon")
        for dataset in (
            netcdf,
            to_xarray(grid, values, names, ["v"]),
            stored(tmp_path / "g.zarr", grid, names, values, ["v"]),
        ):
            assert dataset.indexes["when"].tolist() == dates.tolist()
            assert dataset["v"].sel(when=dates[1], lon=11, lat=51) == values[1, 4, 1, 0]
    for table in (
        pd.read_csv(tmp_path / "g.csv", parse_dates=["when"]),
        pd.read_parquet(tmp_path / "g.parquet"),
    ):
        assert table["when"][:3].tolist() == dates.tolist()


@pytest.mark.parametrize("kind", LABELS)
@pytest.mark.parametrize("names", [["lon", "lat"], ["lat", "lon"]], ids=" ".join)
def test_fields_are_layers_of_one_variable_that_carries_the_tags(tmp_path, kind, names):
    ends = {"lon": (10, 13), "lat": (50, 51)}
    grid = gk.Grid([ends[name] for name in names], shape=(4, 5))
    fields = SimpleNamespace(name="hour", labels=LABELS[kind], targets=["p", "t"])
    values = np.random.default_rng(0).random((4, 5, 6))
    node = {name: axis[i] for name, axis, i in zip(names, grid.axes, (3, 1), strict=True)}
    write_grid(tmp_path / "g.nc", grid, values, names, fields.targets, crs=4326, fields=fields, tags=TAGS)
    store = stored(tmp_path / "g.zarr", grid, names, values, fields.targets, fields)
    with xr.open_dataset(tmp_path / "g.nc") as netcdf:
        for dataset in (netcdf, store, to_xarray(grid, values, names, fields.targets, fields=fields)):
            assert (list(dataset), dataset["t"].dims) == (["p", "t"], ("hour", "lat", "lon"))
            assert dataset["t"].sel(node).sel(hour=LABELS[kind][2]) == values[3, 1, 5]
        assert netcdf.attrs.items() >= TAGS.items() <= store.attrs.items()
    with rasterio.open(f"netcdf:{tmp_path / 'g.nc'}:t") as raster:
        assert next(raster.sample([(node["lon"], node["lat"])])).tolist() == values[3, 1, 3:].tolist()
    table = StoredTable(str(tmp_path / "g.zarr"), list(open_store(tmp_path / "g.zarr")[1].values()), [6])
    for index in (..., (2, slice(1, None, 2)), (slice(None), 4, 5), (1, 2, 3)):
        np.testing.assert_array_equal(table[index], values[index], strict=True)
    np.testing.assert_array_equal(table.by_node[np.array([7, 16]), 4], values[[1, 3], [2, 1], 4])


def test_a_geotiff_carries_the_tags(tmp_path):
    write_grid(tmp_path / "g.tif", gk.Grid([(0, 1), (0, 1)], shape=3), np.ones((3, 3)), tags=TAGS)
    with rasterio.open(tmp_path / "g.tif") as raster:
        assert raster.tags().items() >= TAGS.items()
