import json

import geopandas
import numpy as np
import pandas as pd
import pytest
import shapely

import gpukern as gk
from gpukern.cli import main

EAST, NORTH, UTM = 500_000, 4_000_000, "EPSG:32633"


def cone(east, north):
    return 100 - np.hypot(east - EAST - 100, north - NORTH - 150)


def survey(names=("northing", "easting"), crs=UTM):
    """Its two targets are exactly a cone and twice that cone, plus any third input."""
    ends = {"easting": [EAST, EAST + 200], "northing": [NORTH, NORTH + 300], "depth": [0, 10]}
    shape = [2 if name == "depth" else 101 for name in names]
    model = gk.GridRegressor(gk.Gaussian(bandwidth=99), shape=shape, crs=crs, backend="numpy")
    model.fit(pd.DataFrame({name: ends[name] for name in names}), pd.DataFrame({"a": [0, 1], "b": [0, 1]}))
    nodes = dict(zip(names, np.meshgrid(*model.grid_.axes, indexing="ij"), strict=True))
    model.values_ = (cone(nodes["easting"], nodes["northing"]) + nodes.get("depth", 0))[..., None] * [1, 2]
    return model


@pytest.mark.parametrize("name", ["c.gpkg", "c.geojson"])
@pytest.mark.parametrize("crs", [UTM, f"{UTM}+5773"], ids=["plain", "with heights"])
def test_contours_of_a_cone_are_closed_circles_in_the_maps_crs(tmp_path, name, crs):
    survey(crs=crs).save(tmp_path / "m.npz")
    flags = ["--levels", "20,50", "--target", "a", "-o", str(tmp_path / name)]
    assert main(["export", str(tmp_path / "m.npz"), *flags]) == 0
    lines = geopandas.read_file(tmp_path / name)
    assert (lines.crs, lines.level.tolist(), lines.target.tolist()) == (UTM, [20, 50], ["a", "a"])
    assert lines.is_ring.all()
    np.testing.assert_allclose(lines.length, 2 * np.pi * np.array([80, 50]), rtol=1e-3)
    np.testing.assert_allclose(
        lines.centroid.get_coordinates(), [[EAST + 100, NORTH + 150]] * 2, atol=0.01, rtol=0
    )


def test_each_target_and_each_level_of_a_third_input_has_its_lines_and_none_enters_a_blank(tmp_path):
    model = survey(("depth", "easting", "northing"))
    model.values_[:, :50] = np.nan
    model.export(tmp_path / "c.gpkg", contours=40)
    lines = geopandas.read_file(tmp_path / "c.gpkg")
    assert set(zip(lines.target, lines.depth, strict=True)) == {("a", 0), ("a", 10), ("b", 0), ("b", 10)}
    assert (lines.level % 40 == 0).all()
    assert lines.total_bounds[0] == EAST + 100
    for line in lines.itertuples():
        heights = (cone(*shapely.get_coordinates(line.geometry).T) + line.depth) * (1 + (line.target == "b"))
        np.testing.assert_allclose(heights, line.level, atol=0.3)


def test_levels_that_miss_the_map_give_an_empty_layer_and_a_warning(tmp_path):
    with pytest.warns(UserWarning, match="no contour crosses the map, which runs from -80.2776 to 100"):
        survey().export(tmp_path / "c.geojson", levels=[500], target=0)
    assert json.loads((tmp_path / "c.geojson").read_text())["features"] == []


def test_geojson_never_loses_a_crs_in_silence(tmp_path):
    with pytest.raises(ValueError, match="GeoJSON cannot hold a custom CRS"):
        survey(crs="+proj=tmerc +lon_0=14.5 +x_0=500000").export(tmp_path / "c.geojson")
    with pytest.warns(UserWarning, match="takes GeoJSON that names no CRS for longitudes"):
        survey(crs=None).export(tmp_path / "c.geojson")
    with pytest.raises(ValueError, match=r"contours are written to a \.gpkg"):
        survey().export(tmp_path / "c.tif", contours=10)
