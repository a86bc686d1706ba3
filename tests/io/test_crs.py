import json
import pickle

import geopandas
import numpy as np
import pandas as pd
import pyproj
import pytest
import shapely

import gpukern as gk
from gpukern.cli import main
from gpukern.geometry.crs import check_coordinates, parse_crs, project, same_crs
from gpukern.io.compass import is_longitude, map_axes
from gpukern.io.read import many
from gpukern.io.read.options import ReadOptions
from gpukern.io.read.samples import Roles, read_samples
from gpukern.io.read.vectors import Region, read_region

RADIUS = 6378137


def mercator(lon, lat):
    """EPSG:3857, from its definition."""
    return RADIUS * np.radians(lon), RADIUS * np.log(np.tan(np.pi / 4 + np.radians(lat) / 2))


@pytest.mark.parametrize(
    "given", [32633, "32633", "epsg:32633", pyproj.CRS(32633), pyproj.CRS(32633).to_wkt()]
)
def test_a_crs_has_one_name_however_it_is_given(given):
    assert parse_crs(given) == "EPSG:32633"


def test_axis_order_and_heights_do_not_tell_two_crss_apart():
    assert same_crs("EPSG:4326", "OGC:CRS84")
    assert same_crs(parse_crs("EPSG:28992+5709"), "EPSG:28992")
    assert not same_crs("EPSG:32633", "EPSG:32634")


def test_points_are_projected_x_then_y_in_either_longitude_convention():
    points = np.array([[7.0, 50, -20], [7, 50, 340], [7, np.nan, 0]])
    x, y = mercator(-20, 50)
    expected = [[7, y, x], [7, y, x], [7, np.nan, np.nan]]
    np.testing.assert_allclose(project(points, "EPSG:4326", "EPSG:3857", (2, 1)), expected, rtol=1e-12)


def test_a_point_with_no_place_in_the_other_crs_is_named():
    with pytest.raises(ValueError, match=r"\(170, 0\) of EPSG:4326 has no place in a custom CRS"):
        project(np.array([[0.0, 0], [170, 0]]), "EPSG:4326", parse_crs("+proj=ortho"))


@pytest.mark.parametrize("x", [(-180, 180), (0, 360), (-180, 360), (350, 370), (-190, -170)])
def test_longitudes_of_any_convention_are_accepted(x):
    assert check_coordinates("EPSG:4326", x, (-90, 90), "they") is None


@pytest.mark.parametrize(
    ("crs", "x", "y", "message"),
    [
        ("EPSG:4326", (178605, 181390), (329714, 333611), "may be metres"),
        ("EPSG:4326", (400, 500), (0, 50), "may be metres"),
        ("EPSG:4326", (30, 40), (100, 120), "may be swapped"),
        ("EPSG:32633", (5e8, 6e8), (5e6, 6e6), "off the Earth"),
    ],
)
def test_coordinates_that_cannot_be_in_a_crs_are_refused(crs, x, y, message):
    with pytest.raises(ValueError, match=f"cannot be in {crs}.*{message}"):
        check_coordinates(crs, x, y, "they")


def test_degrees_called_metres_are_warned_of():
    with pytest.warns(UserWarning, match="look like degrees"):
        check_coordinates("EPSG:32633", (14, 16), (45, 50), "they")


def test_samples_are_projected_as_they_are_read_and_keep_their_columns(tmp_path):
    (tmp_path / "a.csv").write_text("lat,lon,v\n50,10,1\n51,11,2\n")
    samples = read_samples(tmp_path / "a.csv", Roles(), ReadOptions(crs="4326", to_crs="3857"))
    np.testing.assert_allclose(samples.points.T[::-1], mercator([10, 11], [50, 51]))
    assert samples.legend.crs == "EPSG:3857"
    with pytest.raises(ValueError, match="names no CRS to project from"):
        many.whole(many.read_files([str(tmp_path / "a.csv")], Roles(), ReadOptions(to_crs="3857")), "")


@pytest.mark.parametrize(
    ("names", "axes"),
    [
        (("time", "lat", "lon"), (2, 1)),
        (("x", "y", "z"), (0, 1)),
        (("depth", "a", "b"), (1, 2)),
        (("northing", "day", "easting"), (2, 0)),
        (("short_wave", "long_wave"), (0, 1)),
    ],
)
def test_the_two_inputs_of_a_map_are_found_among_others(names, axes):
    assert map_axes(names) == axes


def test_long_is_a_longitude_only_by_itself():
    assert all(map(is_longitude, ["long", "LONG_DD", "pickup_longitude", "Lon (deg)"]))
    assert not any(map(is_longitude, ["long_wave", "longTermMean", "along"]))


def test_a_region_has_holes_and_parts_and_masks_points_of_another_crs(tmp_path):
    shapes = [shapely.box(-20, 40, -10, 50) - shapely.box(-17, 43, -13, 47), None, shapely.box(0, 40, 2, 50)]
    geopandas.GeoSeries(shapes, crs=4326).to_file(tmp_path / "area.gpkg")
    region = pickle.loads(pickle.dumps(read_region(tmp_path / "area.gpkg")))
    lon, lat = np.array([-25, -19, -15, -5, 1.0]), np.array([41, 45, 55.0])
    expected = [[0, 0, 0], [1, 1, 0], [1, 0, 0], [0, 0, 0], [1, 1, 0]]
    np.testing.assert_array_equal(region.mask(lon, lat), expected)
    np.testing.assert_array_equal(region.mask(lon % 360, lat, "EPSG:4326"), expected)
    np.testing.assert_array_equal(region.mask(*mercator(lon, lat), "EPSG:3857"), expected)


@pytest.mark.parametrize(
    ("crs", "x", "y"),
    [
        ("EPSG:4326", (0, 360), (40, 90)),
        ("EPSG:3413", (-5e6, 5e6), (-5e6, 5e6)),  # round the pole, and across the date line
        ("ESRI:54009", (-2e7, 2e7), (3e6, 1e7)),  # partly off the Earth
    ],
)
def test_a_mask_made_by_blocks_is_that_of_each_node(crs, x, y):
    islands = shapely.buffer(
        shapely.points(np.random.default_rng(0).uniform([-180, 45], [180, 60], (9, 2))), 2
    )
    shape = shapely.union_all([*islands, shapely.box(-180, 62, 180, 89), shapely.box(170, 45, 190, 50)])
    region, x, y = (
        Region(shapely.to_wkb(shape, hex=True), "EPSG:4326"),
        np.linspace(*x, 321),
        np.linspace(*y, 290),
    )
    each = region.contains(x[:, None], y, crs)
    assert 0.1 < each.mean() < 0.9
    np.testing.assert_array_equal(region.mask(x, y, crs), each)


def test_geojson_in_metres_is_not_taken_for_degrees(tmp_path):
    bow = [[1000, 0], [2000, 1000], [2000, 0], [1000, 1000], [1000, 0]]
    (tmp_path / "a.geojson").write_text(json.dumps({"type": "Polygon", "coordinates": [bow]}))
    region = read_region(tmp_path / "a.geojson")
    assert region.crs is None
    assert region.contains([1100, 1500, 1900], [500, 100, 500], "EPSG:28992").tolist() == [True, False, True]


def test_only_polygons_clip(tmp_path):
    geopandas.GeoSeries([shapely.LineString([(0, 0), (1, 1)])], crs=4326).to_file(tmp_path / "road.shp")
    with pytest.raises(ValueError, match=r"road\.shp holds a LineString"):
        read_region(tmp_path / "road.shp")


def test_a_table_in_degrees_is_looked_up_in_a_projected_model_whatever_its_columns_are_called(tmp_path):
    x, y = np.array([[5e5, 5.1e5], [4e6, 4.02e6]])
    model = gk.GridRegressor(gk.Gaussian(bandwidth=99), shape=3, crs=32633, backend="numpy")
    model.fit(pd.DataFrame({"x": x, "y": y}), [1, 2]).save(tmp_path / "m.npz")
    lon, lat = pyproj.Transformer.from_crs(32633, 4326, always_xy=True).transform(x, y)
    pd.DataFrame({"site": ["a", "b"], "Latitude": lat, "Longitude": lon}).to_csv(
        tmp_path / "p.csv", index=False
    )
    paths = [str(tmp_path / name) for name in ("m.npz", "p.csv", "out.npy")]
    assert main(["predict", *paths[:2], "--crs", "4326", "--outside", "edge", "-o", paths[2]]) == 0
    np.testing.assert_allclose(np.load(paths[2]), [1, 2])


@pytest.mark.parametrize(
    "content",
    [
        "y,x\n0,0\n0,4\n2,4\n2,0\n0,0\n.5,1\n.5,2\n1.5,2\n1.5,1\n",
        "corner;Easting;Northing\n1;0;0\n2;4;0\n2;4;0\n3;4;2\n4;0;2\n1;0;0\n\n5;1;0,5\n6;2;0,5\n7;2;1,5\n8;1;1,5\n",
        'WKT,name\n"POLYGON ((0 0,4 0,4 2,0 2,0 0),(1 0.5,2 0.5,2 1.5,1 1.5,1 0.5))",field\n',
    ],
    ids=["north first", "numbered", "wkt"],
)
def test_a_table_of_corners_is_an_outline_and_a_ring_within_it_a_hole(tmp_path, content):
    (tmp_path / "a.csv").write_text(content)
    expected = shapely.box(0, 0, 4, 2) - shapely.box(1, 0.5, 2, 1.5)
    assert shapely.from_wkb(read_region(tmp_path / "a.csv").wkb).equals(expected)


@pytest.mark.parametrize(
    ("rows", "cause"), [("0,0\n1,1\n1,0\n0,1\n", "Self-intersection"), ("0,0\n1,1\n", "too few corners")]
)
def test_rows_that_are_no_outline_are_refused(tmp_path, rows, cause):
    (tmp_path / "a.csv").write_text(f"x,y\n{rows}")
    with pytest.raises(ValueError, match=rf"a\.csv: its rows are not an outline \({cause}"):
        read_region(tmp_path / "a.csv")


def test_corners_are_in_the_samples_crs(tmp_path):
    (tmp_path / "a.csv").write_text("lat,lon\n49,9\n49,10:30E\n52,10:30E\n52,9\n")
    bounds = [(1_113_195, 1_224_514), (6_446_276, 6_621_294)]  # those of the samples
    model = gk.GridRegressor(
        gk.Gaussian(bandwidth=1e5), shape=2, bounds=bounds, crs=4326, to_crs=3857, clip=tmp_path / "a.csv"
    )
    assert np.isnan(model.fit([[10, 50], [11, 51]], [1, 2]).values_).tolist() == [
        [False, False],
        [True, True],
    ]


def test_geoparquet_clips(tmp_path):
    geopandas.GeoDataFrame(geometry=[shapely.box(0, 0, 4, 2)], crs=4258).to_parquet(tmp_path / "a.parquet")
    region = read_region(tmp_path / "a.parquet")
    assert (shapely.from_wkb(region.wkb).area, region.crs) == (8, "EPSG:4258")


def test_the_outline_of_the_meuse_holds_the_cells_of_its_grid(data_dir):
    region, cells = read_region(data_dir / "meuse-boundary.csv"), pd.read_csv(data_dir / "meuse-grid.csv")
    assert region.contains(cells.x, cells.y).all()
    assert shapely.from_wkb(region.wkb).area == len(cells) * 40**2
