"""Samples land where they are on the Earth, however their file says where that is."""

import contextlib
import re
import sqlite3
import struct
import warnings
from pathlib import Path

import geopandas
import laspy
import numpy as np
import pandas as pd
import pyproj
import pytest
import rasterio
import rasterio.warp
import shapely

import gpukern as gk
from gpukern.geometry.crs import parse_crs, project, same_crs
from gpukern.io.compass import is_latitude, is_longitude, map_axes
from gpukern.io.read.options import ReadOptions
from gpukern.io.read.samples import Roles, read_samples

QUICK = "--bandwidth 1 --backend numpy --no-assess"
US_FOOT = 1200 / 3937


def save_cloud(path, keys, doubles=(), texts=b"", xy=(0, 0), classes=(2, 2, 2)):
    """`keys` maps each to a code, or to the record, count and offset of its value."""
    rows = [(key, *value) if isinstance(value, tuple) else (key, 0, 1, value) for key, value in keys.items()]
    records = {34735: np.uint16([(1, 1, 0, len(rows)), *rows]).tobytes()}
    records |= {34736: struct.pack(f"<{len(doubles)}d", *doubles), 34737: texts}
    header = laspy.LasHeader(point_format=1, version="1.2")
    header.scales, header.offsets = [0.01] * 3, [*xy, 0]
    header.vlrs.extend(
        laspy.VLR("LASF_Projection", number, "", data) for number, data in records.items() if data
    )
    cloud = laspy.LasData(header)
    cloud.xyz = np.add([*xy, 0], np.arange(len(classes))[:, None])
    cloud.classification = classes
    cloud.write(path)


def degrees_of(path, **options):
    return read_samples(path, Roles(), ReadOptions(to_crs="EPSG:4269", **options)).points[0]


# New Mexico Central has its origin at 31 N and 106.25 W, with a false easting of 500 km.
ORIGIN, ORIGIN_IN_FEET = (-106.25, 31), (500_000 / US_FOOT, 0)


@pytest.mark.parametrize(
    "keys",
    [{1024: 1, 3072: 32113, 3076: 9003}, {3076: 9003, 3072: 32113, 0: (0, 0, 0)}],
    ids=["whole", "no model type, unsorted and padded"],
)
@pytest.mark.parametrize("crs", [None, "EPSG:2258"])
def test_a_cloud_in_feet_with_a_metric_code_is_in_feet(tmp_path, keys, crs):
    save_cloud(tmp_path / "a.las", keys, xy=ORIGIN_IN_FEET)
    np.testing.assert_allclose(degrees_of(tmp_path / "a.las", crs=crs), ORIGIN, atol=1e-7, rtol=0)
    assert same_crs(read_samples(tmp_path / "a.las", Roles(), ReadOptions(crs=crs)).legend.crs, "EPSG:2258")


def test_a_raster_from_a_cloud_in_feet_is_in_feet(cli):
    save_cloud("a.las", {1024: 1, 3072: 32113, 3076: 9003}, xy=ORIGIN_IN_FEET)
    cli.ok(f"build a.las {QUICK} --shape 3 -o a.tif")
    with rasterio.open("a.tif") as raster:
        place = rasterio.warp.transform(raster.crs, "EPSG:4269", *np.c_[[raster.xy(2, 0)]].T)
    np.testing.assert_allclose(np.ravel(place), ORIGIN, atol=1e-7, rtol=0)


def test_a_cloud_in_a_projection_of_its_own_is_placed(tmp_path):
    keys = {1024: 1, 1026: (34737, 5, 0), 2048: 4269, 3072: 32767, 3074: 32767, 3075: 1, 3076: 9001}
    keys |= {key: (34736, 1, i) for i, key in enumerate((3080, 3081, 3082, 3083, 3092))}
    save_cloud(tmp_path / "a.las", keys, (-100.5, 42, 70_000, 3000, 1), b"Site\0", xy=(70_000, 3000))
    np.testing.assert_allclose(degrees_of(tmp_path / "a.las"), (-100.5, 42), atol=1e-7, rtol=0)


@pytest.mark.parametrize("keys", [{}, {1024: 1, 3076: 9001}, {1024: 1, 2048: 4269, 3072: 32767}])
def test_keys_that_name_no_whole_system_leave_it_to_the_user(tmp_path, keys):
    save_cloud(tmp_path / "a.las", keys, xy=(500_000, 0))
    np.testing.assert_allclose(degrees_of(tmp_path / "a.las", crs="32113"), ORIGIN, atol=1e-7, rtol=0)


@pytest.mark.parametrize("flags", ["", "--chunks 2"])
def test_noise_is_left_out_and_counted_unless_it_is_asked_for(cli, flags):
    save_cloud("a.las", {}, classes=(2, 2, 1, 7, 18))
    build = f"build a.las {QUICK} --shape 3 {flags} -o m.npz"
    assert "3 (2 left out as noise)" in cli.ok(build).out
    assert gk.load("m.npz").grid_.bounds[0] == (0, 2)
    assert cli.json(build)["noise_points"] == 2
    assert cli.json(f"{build} --classes 2,7,18")["samples"] == 4


@pytest.mark.parametrize(
    "names",
    [
        *(
            "Latitud,Longitud",
            "LATITUDINE,LONGITUDINE",
            "Breitengrad,Längengrad",
            "geogr. Breite,geogr. Länge",
        ),
        *(
            "Широта,Долгота",
            "站点纬度,站点经度",
            "緯度,経度",
            "위도,경도",
            "Enlem,Boylam",
            "Szerokość,Długość",
        ),
        *("Hochwert,Rechtswert", "Norte,Este", "UTM_N,UTM_E", "Ylocation,Xlocation"),
    ],
)
def test_north_and_east_are_known_in_other_languages(names):
    north, east = names.split(",")
    assert (map_axes([north, east]), map_axes(["t", east, north])) == ((1, 0), (1, 2))


def test_a_length_or_a_width_is_no_coordinate():
    assert not any(map(is_longitude, ["longitud_onda", "Länge (mm)"]))
    assert not any(map(is_latitude, ["Breite_cm", "platitude"]))


def test_a_table_in_spanish_gives_a_raster_the_right_way_round_and_a_guess_is_named(cli):
    rows = "40,-4,1\n42,-1,2\n"
    Path("a.csv").write_text(f"Latitud,Longitud,t\n{rows}")
    build = f"build a.csv --crs 4326 {QUICK} --resolution 1"
    assert cli.ok(f"{build} -o a.tif").err == ""
    with rasterio.open("a.tif") as raster:
        assert raster.bounds == (-4.5, 39.5, -0.5, 42.5)
    Path("a.csv").write_text(f"p,q,t\n{rows}")
    guess = "'p' is taken as x (east, or longitude) and 'q' as y"
    assert cli.ok(f"{build} -o a.tif").err.count(guess) == 1
    assert cli.ok(f"build a.csv {QUICK} --resolution 1 -o m.npz").err == ""
    assert guess in cli.ok("export m.npz --crs 4326 -o a.tif").err
    with pytest.warns(UserWarning, match=re.escape(guess)):
        gk.GridRegressor(gk.Gaussian(bandwidth=1), shape=2, crs=4326).fit(
            pd.read_csv("a.csv")[["p", "q"]], [1, 2]
        )


@pytest.mark.parametrize(
    ("source", "places", "guessed"),
    [
        ("EPSG:4610", [[110, 30]], True),
        ("EPSG:4230", [[10, 50]], False),
        ("EPSG:4230", [[-100, 50], [10, 50]], True),  # the first is outside Europe, where its shifts apply
        ("+proj=longlat +ellps=IAU76 +towgs84=1,2,3", [[110, 30]], False),
        ("EPSG:32633", [[5e5, 5e6]], False),
    ],
)
def test_a_datum_shift_that_proj_does_not_know_is_named(source, places, guessed):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        project(np.array(places, float), parse_crs(source), "EPSG:4326")
    assert ["ballpark" in str(warning.message) for warning in caught] == [True] * guessed


def test_polygons_on_a_datum_that_proj_cannot_shift_are_named(cli):
    geopandas.GeoSeries([shapely.box(109, 29, 112, 32)], crs=4610).to_file("area.gpkg")
    Path("a.csv").write_text("x,y,z\n110,30,1\n111,31,2\n")
    assert "ballpark" in cli.ok(f"build a.csv --crs 4326 --clip area.gpkg {QUICK} --shape 3 -o m.npz").err


@pytest.mark.parametrize("code", [2193, 3006, 3035, 31467])
@pytest.mark.parametrize("dialect", ["WKT1_GDAL", "WKT1_ESRI"])
def test_a_system_that_lists_northing_first_is_its_own_wkt_without_axes(code, dialect):
    wkt = re.sub(r",AXIS\[.*?\]", "", pyproj.CRS(code).to_wkt(dialect))
    assert same_crs(parse_crs(wkt), f"EPSG:{code}")
    assert not same_crs(parse_crs(wkt), "EPSG:3007")


@pytest.mark.parametrize("codes", [(32113, 2258), (25833, 32633), (5513, 5514), (2222, 26948)])
def test_another_unit_datum_or_direction_makes_another_system(codes):
    assert not same_crs(*map(parse_crs, codes))


def test_a_way_to_wgs_84_tells_systems_apart_only_if_both_have_one():
    first, second = (
        parse_crs(
            pyproj.CRS(2193).to_wkt("WKT1_GDAL").replace('"7019"]]', f'"7019"]],TOWGS84[{x},0,0,0,0,0,0]')
        )
        for x in (0, 100)
    )
    assert same_crs(first, "EPSG:2193")
    assert not same_crs(first, second)


@pytest.mark.parametrize("placeholder", [-1, 0, 'LOCAL_CS["unnamed",UNIT["metre",1]]'])
def test_a_placeholder_is_no_crs(tmp_path, placeholder):
    frame = geopandas.GeoDataFrame({"v": [1]}, geometry=[shapely.Point(10, 50)], crs=3857)
    if isinstance(placeholder, str):
        frame.set_crs(placeholder, allow_override=True).to_file(path := tmp_path / "a.shp")
    else:
        frame.to_file(path := tmp_path / "a.gpkg")
        with contextlib.closing(sqlite3.connect(path)) as database, database:
            for table in ("gpkg_contents", "gpkg_geometry_columns"):
                database.execute(f"UPDATE {table} SET srs_id = {placeholder}")
    assert read_samples(path, Roles()).legend.crs is None
    assert read_samples(path, Roles(), ReadOptions(crs="4258")).legend.crs == "EPSG:4258"


@pytest.mark.parametrize(
    "flags",
    ["--like t.tif", "--like t.tif --crs 4326 --chunks 5", "--crs 4326 --bounds -115:-105,30:40 --shape 9"],
)
def test_longitudes_from_0_to_360_meet_a_grid_that_counts_them_from_minus_180(cli, flags):
    with rasterio.open(
        "t.tif", "w", "GTiff", 10, 10, 1, "EPSG:4326", rasterio.Affine(1, 0, -115, 0, -1, 40), "uint8"
    ):
        pass
    lon, lat = np.random.default_rng(0).uniform([246, 31], [254, 39], (40, 2)).T
    for name, turn in (("east", 0), ("west", 360)):
        frame = pd.DataFrame({"lat": lat, "lon": lon - turn, "v": lon - 250})
        frame.to_csv(f"{name}.csv", index=False)
        cli.ok(f"build {name}.csv {QUICK} {flags} --inputs lon,lat -o {name}.npz")
    east, west = gk.load("east.npz"), gk.load("west.npz")
    np.testing.assert_allclose(east.values_, west.values_, atol=1e-4)
    assert cli.json("score west.npz east.csv") == cli.json("score west.npz west.csv")
    fitted = gk.GridRegressor(**west.get_params(deep=False)).fit(np.c_[lon, lat], lon - 250)
    np.testing.assert_allclose(fitted.values_, west.values_, atol=1e-4)
