import csv

import numpy as np
import pandas as pd
import pytest
import rasterio
import scipy.io
import xarray as xr

from gpukern.io import rasters
from gpukern.io.names import map_axes
from gpukern.io.options import ReadOptions
from gpukern.io.rasters import to_xarray, write_grid
from gpukern.io.samples import Roles, read_samples

LON, LAT = np.linspace(10, 13, 7), np.linspace(50, 50.75, 4)


def field(lon, lat):
    return 100 * lon + lat


@pytest.fixture(params=[("longitude", "latitude"), ("Lat", "Lon")], ids=["lon first", "lat first"])
def grid(request):
    """Axes, values with one blank node at (10.5, 50), and names."""
    values = np.stack([field(LON[:, None], LAT), -field(LON[:, None], LAT)], axis=-1).astype(np.float32)
    values[1, 0] = np.nan
    if request.param[0] == "Lat":
        return [LAT, LON], values.transpose(1, 0, 2), request.param, ["up", "down"]
    return [LON, LAT], values, request.param, ["up", "down"]


def test_geotiff_is_north_up_with_pixel_centres_on_the_nodes(tmp_path, grid, monkeypatch):
    monkeypatch.setattr(rasters, "_TILE", 3)
    write_grid(tmp_path / "g.tif", *grid, crs="EPSG:4326", nodata=-9999)
    with rasterio.open(tmp_path / "g.tif") as raster:
        assert raster.shape == (4, 7)
        assert raster.xy(0, 0) == (10, 50.75)
        assert raster.xy(3, 6) == (13, 50)
        assert (raster.crs.to_epsg(), raster.nodata, raster.descriptions) == (4326, -9999, ("up", "down"))
        assert next(raster.sample([(12.5, 50.25)])).tolist() == [field(12.5, 50.25), -field(12.5, 50.25)]
        assert np.argwhere(raster.read(1, masked=True).mask).tolist() == [[3, 1]]
    assert [path.name for path in tmp_path.iterdir()] == ["g.tif"]


def test_netcdf_has_coordinates_that_xarray_and_gdal_both_understand(tmp_path, grid):
    write_grid(tmp_path / "g.nc", *grid, crs="EPSG:4326", nodata=-9999)
    with xr.open_dataset(tmp_path / "g.nc") as dataset:
        xr.testing.assert_equal(dataset.drop_vars("spatial_ref").transpose(*grid[2]), to_xarray(*grid))
    with rasterio.open(f"netcdf:{tmp_path / 'g.nc'}:up") as raster:
        assert raster.crs.to_epsg() == 4326
        assert next(raster.sample([(12.5, 50.25)])).tolist() == [field(12.5, 50.25)]


def test_xarray_selects_by_coordinate():
    dataset = to_xarray([LON, LAT], field(LON[:, None], LAT))
    assert dataset["value"].sel(x=11.5, y=50.75) == field(11.5, 50.75)


def test_npy_and_mat_hold_the_values_in_the_order_of_the_inputs(tmp_path, grid):
    axes, values, inputs, _ = grid
    write_grid(tmp_path / "g.npy", *grid)
    write_grid(tmp_path / "g.mat", *grid)
    np.testing.assert_array_equal(np.load(tmp_path / "g.npy"), values)
    content = scipy.io.loadmat(tmp_path / "g.mat", squeeze_me=True)
    np.testing.assert_array_equal(content["down"], values[..., 1])
    np.testing.assert_array_equal(content[inputs[1]], axes[1])


@pytest.mark.parametrize(
    ("name", "reader"),
    [
        ("g.csv", pd.read_csv),
        ("g.csv.gz", pd.read_csv),
        ("g.tsv", pd.read_table),
        ("g.xyz", lambda path: pd.read_csv(path, sep=r"\s+")),
        ("g.parquet", pd.read_parquet),
    ],
)
def test_tables_have_a_row_for_each_node(tmp_path, name, reader, monkeypatch):
    monkeypatch.setattr(rasters, "_NODES_AT_ONCE", 5)
    write_grid(tmp_path / name, [LON, LAT], field(LON[:, None], LAT), ["lon", "lat"], ["z"])
    frame = reader(tmp_path / name)
    assert len(frame.drop_duplicates()) == len(frame) == 28
    np.testing.assert_array_equal(frame["z"], field(frame["lon"], frame["lat"]))


def test_awkward_names_stay_text_and_stay_apart(tmp_path):
    grid = [LON, LAT], np.ones((7, 4, 2)), ["=1+1", "@a, b"], ["m/s", "m_s"]
    for suffix in ("csv", "nc", "mat"):
        write_grid(tmp_path / f"g.{suffix}", *grid)
    with open(tmp_path / "g.csv", newline="") as file:
        assert next(csv.reader(file)) == ["'=1+1", "'@a, b", "m/s", "m_s"]
    assert len(read_samples(tmp_path / "g.csv", Roles(grid[2], ["m/s"]), ReadOptions()).inputs) == 28
    with xr.open_dataset(tmp_path / "g.nc") as dataset:
        assert [variable.long_name for variable in dataset.values()] == ["m/s", "m_s"]
    assert [name for name, *_ in scipy.io.whosmat(tmp_path / "g.mat")] == ["x_1_1", "x_a__b", "m_s", "m_s_2"]


@pytest.mark.parametrize(
    ("name", "axes", "options", "message"),
    [
        ("g.tif", [LON], {}, "two inputs"),
        ("g.tif", [LON, LAT[:1]], {}, "two nodes an axis"),
        ("g.tif", [LON, LAT], {"crs": "nowhere"}, "--crs 'nowhere'"),
        ("g.csv", [LON, LAT], {"crs": "EPSG:4326"}, "--crs applies only"),
        ("g.tif", [LON, LAT], {"nodata": 1e300}, "does not fit in float32"),
        ("g.docx", [LON, LAT], {}, "suffix must be one of"),
    ],
)
def test_a_refused_export_leaves_the_earlier_file_whole(tmp_path, name, axes, options, message):
    (tmp_path / name).write_text("earlier")
    with pytest.raises(ValueError, match=message):
        write_grid(tmp_path / name, axes, np.ones([len(a) for a in axes], np.float32), **options)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


@pytest.mark.parametrize(
    "names",
    [("lat", "long"), ("decimalLatitude", "decimalLongitude"), ("Northing (m)", "Easting"), ("Y", "X")],
)
def test_north_goes_up_the_map_in_either_order(names):
    assert (map_axes(names), map_axes(names[::-1])) == ((1, 0), (0, 1))


def test_other_inputs_keep_their_order():
    assert map_axes(["latency", "length"]) == map_axes(["y", "z"]) == (0, 1)
