"""An output that holds other things than ours loses none of them."""

import contextlib
import sqlite3
from pathlib import Path

import geopandas
import h5py
import netCDF4
import numpy as np
import pyogrio
import pytest
import rasterio
import scipy.io
import shapely

from tests.cli.test_failed_writes import contents, files_of_at_most

pytestmark = pytest.mark.usefixtures("built")
EXPORT = "export model.npz -o project.gpkg"


def save_project(*layers):
    for layer in layers:
        frame = geopandas.GeoDataFrame({"v": [1, 2]}, geometry=shapely.points([[0, 0], [1, 1]]), crs=4326)
        frame.to_file("project.gpkg", layer=layer)
    return frame


def test_contours_join_a_geopackages_layers_and_replace_only_their_own(cli):
    frame = save_project("samples", "boundary")
    for flags in ("--levels 0.5", "--levels 0.25 --layer low", "--levels 0.75"):
        cli.ok(f"{EXPORT} {flags}")
    layers = {
        name: pyogrio.read_dataframe("project.gpkg", name) for name, _ in pyogrio.list_layers("project.gpkg")
    }
    assert layers.pop("samples").equals(frame)
    assert layers.pop("boundary").equals(frame)
    assert {name: set(lines.level) for name, lines in layers.items()} == {"contours": {0.75}, "low": {0.25}}


def test_a_geopackage_of_tiles_alone_keeps_them(cli):
    place = rasterio.Affine(1, 0, 0, 0, -1, 2)
    with rasterio.open("project.gpkg", "w", "GPKG", 2, 2, 1, "EPSG:4326", place, "float32") as raster:
        raster.write(np.float32([[[1, 2], [3, 4]]]))
    cli.ok(EXPORT)
    with rasterio.open("project.gpkg") as raster:
        assert raster.read(1).tolist() == [[1, 2], [3, 4]]
    assert len(pyogrio.read_dataframe("project.gpkg", "contours"))
    before = contents()
    assert "project.gpkg" in cli.error(f"{EXPORT} --layer project")
    assert contents() == before


@pytest.mark.parametrize("name", ["contours", "Contours"])
def test_a_users_own_layer_of_contours_is_not_replaced(cli, name):
    save_project(name)
    before = contents()
    assert f"has its own layer '{name}'" in cli.error(EXPORT)
    assert contents() == before


def test_a_geopackage_that_is_being_edited_is_refused_and_its_edits_last(cli):
    save_project("samples")
    with contextlib.closing(sqlite3.connect("project.gpkg")) as editor:
        editor.executescript("PRAGMA journal_mode = WAL; CREATE TABLE notes AS SELECT 7")
        assert "open in another program" in cli.error(EXPORT)
    cli.ok(EXPORT)
    with contextlib.closing(sqlite3.connect("project.gpkg")) as reader:
        assert reader.execute("SELECT * FROM notes").fetchall() == [(7,)]


@pytest.mark.parametrize("harm", ["DROP TABLE gpkg_contents", "ALTER TABLE gpkg_spatial_ref_sys RENAME TO s"])
def test_a_damaged_geopackage_is_left_as_it_is(cli, harm):
    save_project("samples")
    with contextlib.closing(sqlite3.connect("project.gpkg")) as database:
        database.executescript(harm)
    before = contents()
    assert "cannot take a layer" in cli.error(EXPORT)
    assert contents() == before


def test_a_geopackage_is_whole_wherever_the_disk_fills(cli):
    save_project("samples")
    earlier = Path("project.gpkg").read_bytes()
    cli.ok(EXPORT)
    size = Path("project.gpkg").stat().st_size
    Path("project.gpkg").write_bytes(earlier)
    before = contents()
    for limit in range(len(earlier) - 4097, size, 4096):
        with files_of_at_most(limit):
            assert cli.error(EXPORT).endswith("project.gpkg: File too large")
        assert contents() == before


def add_to_netcdf(path):
    with netCDF4.Dataset(path, "a" if path.exists() else "w") as file:
        file.createVariable("mine", "f4")


def add_to_mat(path):
    path.touch()
    with open(path, "r+b") as file:
        file.seek(0, 2)
        scipy.io.savemat(file, {"mine": [1.0]})


@pytest.mark.parametrize("after_ours", [False, True])
@pytest.mark.parametrize(("name", "add"), [("a.nc", add_to_netcdf), ("a.mat", add_to_mat)])
def test_a_file_of_variables_is_replaced_only_if_all_are_ours(cli, name, add, after_ours):
    for _ in range(2 * after_ours):
        cli.ok(f"export model.npz -o {name}")
    add(Path(name))
    before = contents()
    assert f"{name} holds mine, which writing there would delete" in cli.error(f"export model.npz -o {name}")
    assert contents() == before


def test_samples_in_a_mat_file_are_kept_though_they_have_the_maps_names(cli):
    scipy.io.savemat("a.mat", {name: [1.0, 2.0] for name in "xyz"})
    assert "a.mat holds x, y, z" in cli.error("export model.npz -o a.mat")
    h5py.File("b.mat", "w", userblock_size=512).close()
    with open("b.mat", "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")
    assert "b.mat holds MATLAB variables" in cli.error("export model.npz -o b.mat")


def test_a_model_replaces_a_model_and_no_other_arrays(cli):
    build = "build survey.csv --inputs x,y --targets z --gamma 50 --shape 3 -o"
    cli.ok(build, "model.npz")
    np.savez("data.npz", header=np.array("x y z"), X=np.ones(3))
    assert "data.npz holds header, X" in cli.error(build, "data.npz")
    assert np.load("data.npz")["X"].tolist() == [1, 1, 1]
