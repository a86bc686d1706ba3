"""Grids in other programs' formats, each read by its own specification or its own program's reader."""

import struct

import geopandas
import numpy as np
import pandas as pd
import pytest
import rasterio
import shapely

import gpukern as gk
from gpukern.io.write.rasters import write_grid

X, Y = 500_000 + 30 * np.arange(4.0), 5_000_000 + 30 * np.arange(3.0)
VALUES = np.float32([[1.5, 2, 3], [4, np.nan, 6], [7, 8, 9], [10, 11, -12]])
UTM = "EPSG:32633"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_an_ascii_grid_is_as_esri_specifies(tmp_path):
    write_grid(tmp_path / "g.asc", [Y, X], VALUES.T, ["northing", "easting"], crs=UTM)
    lines = (tmp_path / "g.asc").read_text().splitlines()
    heading = {key: float(value) for key, value in map(str.split, lines[:6])}
    corner = {"xllcorner": 499_985, "yllcorner": 4_999_985}
    assert heading == {"ncols": 4, "nrows": 3, **corner, "cellsize": 30, "NODATA_value": -9999}
    assert np.loadtxt(lines[6:]).tolist() == [[3, 6, 9, -12], [2, -9999, 8, 11], [1.5, 4, 7, 10]]
    assert "UTM_Zone_33N" in (tmp_path / "g.prj").read_text()


def test_a_grd_is_as_surfer_specifies(tmp_path):
    write_grid(tmp_path / "g.grd", [X, Y], VALUES, crs=UTM)
    content = (tmp_path / "g.grd").read_bytes()
    assert (content[:4], content[12:16], content[92:96]) == (b"DSRB", b"GRID", b"DATA")
    *layout, blank = struct.unpack("<2i8d", content[20:92])
    assert layout == [3, 4, X[0], Y[0], 30, 30, -12, 11, 0]
    rows = np.frombuffer(content[100:], "<f8").reshape(3, 4)  # from the south
    np.testing.assert_array_equal(np.where(rows >= blank, np.nan, rows).T, VALUES)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("suffix", ["asc", "grd", "img", "sdat", "bil", "ers", "rst"])
def test_gdal_finds_the_values_the_blanks_and_the_place(tmp_path, suffix, dtype):
    values = np.where(VALUES == 7, -9999, VALUES / 3).astype(dtype)
    write_grid(path := tmp_path / f"g.{suffix}", [X, Y], values, crs=UTM)
    with rasterio.open(path) as raster:
        assert (raster.crs, raster.xy(2, 0)) == (UTM, (X[0], Y[0]))
        np.testing.assert_allclose(raster.read(1, masked=True).filled(np.nan)[::-1].T, values, rtol=1e-7)


@pytest.mark.parametrize(
    ("name", "values", "cause"),
    [
        ("g.png", VALUES, "Float32"),
        ("g.vrt", VALUES, "only refers to other files"),
        ("g.hf2", VALUES, "changes the values"),
        ("g.asc", np.dstack([VALUES] * 2), "2 bands"),
        ("g.grd", np.dstack([VALUES] * 2), "band"),
    ],
)
def test_a_format_that_would_lose_something_is_refused(tmp_path, name, values, cause):
    (tmp_path / name).write_text("earlier")
    with pytest.raises(ValueError, match=f"cannot hold this map: .*{cause}"):
        write_grid(tmp_path / name, [X, Y], values)
    assert contents(tmp_path) == {name: b"earlier"}


def test_what_another_program_will_miss_is_named(tmp_path):
    with pytest.warns(UserWarning, match="ZMap format does not keep the map's CRS"):
        write_grid(tmp_path / "g.dat", [X, Y], VALUES, crs=UTM)
    with pytest.warns(UserWarning, match="not square"):
        write_grid(tmp_path / "g.asc", [X, 2 * Y], VALUES)


def test_a_rasters_own_prj_goes_with_it_and_a_shapefiles_stays(tmp_path):
    for crs in (UTM, "EPSG:32634", None):
        write_grid(tmp_path / "site.asc", [X, Y], VALUES, crs=crs)
        with rasterio.open(tmp_path / "site.asc") as raster:
            assert raster.crs == crs
    geopandas.GeoSeries([shapely.Point(1, 2)], crs=4326).to_file(tmp_path / "site.shp")
    before = contents(tmp_path)
    with pytest.raises(ValueError, match=r"would replace .*site\.prj"):
        write_grid(tmp_path / "site.asc", [X, Y], VALUES, crs=UTM)
    write_grid(tmp_path / "site.asc", [X, Y], VALUES)
    assert contents(tmp_path) == before


def test_a_build_writes_its_values_alone_to_a_format_of_one_band(tmp_path, rng):
    pd.DataFrame(rng.random((30, 3)), columns=list("xyz")).to_csv(tmp_path / "a.csv", index=False)
    model = gk.build(tmp_path / "a.csv", tmp_path / "g.grd", gk.Gaussian(bandwidth=0.3), shape=4, std=True)
    model.export(tmp_path / "std.grd", std=True)
    for name, table in (("g.grd", model.values_), ("std.grd", model.std_)):
        with rasterio.open(tmp_path / name) as raster:
            np.testing.assert_array_equal(raster.read()[:, ::-1].T[..., 0], table)


def volume(dtype):
    """Depth first and north before east, with values that tell where each node is."""
    axes = [np.array([10.0, 15]), Y, X]
    depth, north, east = np.meshgrid(*axes, indexing="ij")
    values = np.stack([depth + 100 * (north - Y[0]), east - X[0]], axis=-1).astype(dtype)
    values[0, 0, 0] = np.nan
    return axes, values, ["depth", "northing", "easting"], ['<Cu> & "Ni"', "höhe"]


def test_a_vti_has_east_fastest_then_north_then_the_third_input(tmp_path):
    write_grid(tmp_path / "g.vti", *volume("f4"))
    heading, _, data = (tmp_path / "g.vti").read_bytes().partition(b'"raw">_')
    assert b'WholeExtent="0 3 0 2 0 1" Origin="500000.0 5000000.0 10.0" Spacing="30.0 30.0 5.0"' in heading
    assert struct.unpack("<Q", data[:8]) == (96,)
    np.testing.assert_array_equal(np.frombuffer(data, "<f4", 24, 8), volume("f4")[1][..., 0].ravel())


@pytest.mark.full
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_vtk_finds_each_value_at_its_place(tmp_path, dtype):
    reader = pytest.importorskip("vtkmodules.vtkIOXML").vtkXMLImageDataReader()
    write_grid(tmp_path / "g.vti", *(grid := volume(dtype)))
    reader.SetFileName(str(tmp_path / "g.vti"))
    reader.Update()
    image = reader.GetOutput()
    east, north, depth = np.array([image.GetPoint(i) for i in range(image.GetNumberOfPoints())]).T
    found = [[image.GetPointData().GetArray(name).GetValue(i) for i in range(24)] for name in grid[3]]
    expected = np.array([depth + 100 * (north - Y[0]), east - X[0]])
    expected[:, 0] = np.nan
    np.testing.assert_array_equal(found, expected)
