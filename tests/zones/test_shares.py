"""Totals against Shapely's intersections, pyproj's geodesic areas, and closed forms."""

import geopandas as gpd
import numpy as np
import pyproj
import pytest
import shapely
from shapely import Point, Polygon, box

import gpukern as gk
from gpukern.zones import totals
from tests.zones.maps import model_of

WGS84 = pyproj.Geod(ellps="WGS84")


def true_area(shape):
    """Its edges are straight in longitude and latitude."""
    return abs(WGS84.geometry_area_perimeter(shapely.segmentize(shape, 0.004))[0])


def cells_of(model):
    (x, y), (dx, dy) = model.grid_.points().T, np.divide(model.grid_.resolution, 2)
    return shapely.box(x - dx, y - dy, x + dx, y + dy) & box(*np.transpose(model.grid_.extent).ravel())


def awkward_shapes(rng):
    stars = []
    for centre in rng.uniform(-1, 11, (25, 2)):
        angles = np.linspace(0, 2 * np.pi, 9)[:-1] + rng.random(8) / 2
        stars.append(Polygon(centre + rng.uniform(0.1, 4, (8, 1)) * np.c_[np.cos(angles), np.sin(angles)]))
    ring = Point(5, 4).buffer(3) - Point(5.5, 4).buffer(1.2)
    squares = [box(-5, -5, 20, 20), box(0.5, 0.5, 2.5, 3.5), box(2, 2, 3, 3), box(4.1, 4.1, 4.1001, 4.1001)]
    return [*stars, ring, ring.reverse(), *squares, box(1, 1, 2, 2) | box(7, 5, 12, 6), box(20, 0, 21, 1)]


@pytest.mark.full_unless(cell=lambda registration, at_once: registration == "node" or at_once > 8)
@pytest.mark.parametrize("registration", ["node", "pixel"])
@pytest.mark.parametrize("at_once", [8, 1 << 21])
def test_each_cell_counts_by_its_exact_share(registration, at_once, rng, monkeypatch):
    monkeypatch.setattr(totals, "_AT_ONCE", at_once)
    model = model_of([(0, 10), (0, 8)], (11, 9), registration=registration)
    model.values_[3:5, 2:6] = np.nan
    shapes, values = np.array(awkward_shapes(rng)), model.values_.ravel()
    shares = shapely.area(shapes[:, None] & cells_of(model))
    found, area = model.summarize(shapes, above=0.6), shares @ ~np.isnan(values)
    expected = {
        "area": area,
        "integral": shares @ np.nan_to_num(values),
        "area_above": shares @ (values > 0.6),
        "integral_above": shares @ np.where(values > 0.6, values, 0),
        "excess_above": shares @ np.where(values > 0.6, values - 0.6, 0),
    }
    expected = {name: np.where(area > 0, figure, np.nan) for name, figure in expected.items()}
    expected["blank_area"], expected["outside_area"] = (
        shares @ np.isnan(values),
        shapely.area(shapes) - shares.sum(1),
    )
    for name, figure in expected.items():
        np.testing.assert_allclose(found[name], figure, rtol=1e-9, atol=1e-12, err_msg=name)
    np.testing.assert_allclose(found["mean"], expected["integral"] / expected["area"], rtol=1e-9)


def test_the_order_of_the_inputs_and_large_offsets_change_nothing(rng):
    shapes, plain = np.array(awkward_shapes(rng)), model_of([(0, 10), (0, 8)], (11, 9))
    moved = model_of([(5e6, 5e6 + 8), (4e5, 4e5 + 10)], (9, 11), plain.values_.T, ["northing", "easting"])
    found = moved.summarize(shapely.transform(shapes, lambda xy: xy + np.array([4e5, 5e6])))
    np.testing.assert_allclose(found["mean"], plain.summarize(shapes)["mean"], rtol=1e-7)
    assert found["note"].tolist() == plain.summarize(shapes)["note"].tolist()


def test_the_whole_map_is_integrated_by_the_trapezoidal_rule():
    plane = model_of([(0, 3), (0, 2)], (4, 7), lambda x, y: x + 2 * y).summarize()
    assert (plane["area"], plane["integral"], plane["unit"]) == (pytest.approx(6), pytest.approx(21), "x × y")
    line = model_of([(0, 4)], 5, lambda x: x).summarize(below=1.5)
    assert (line["length"], line["integral"], line["length_below"]) == (4, 8, 1.5)


def test_a_bowl_holds_its_volume():
    bowl = model_of([(-1, 1), (-1, 1)], 301, lambda x, y: x**2 + y**2).summarize(below=[0.25, 1])
    np.testing.assert_allclose(bowl["area_below"], np.pi * np.array([0.25, 1]), rtol=2e-3)
    np.testing.assert_allclose(bowl["excess_below"], np.pi / 2 * np.array([0.25, 1]) ** 2, rtol=1e-4)
    np.testing.assert_allclose(bowl["mean_below"], [0.125, 0.5], rtol=2e-3)


@pytest.mark.parametrize("at_once", [8, 1 << 21])
@pytest.mark.filterwarnings("ignore:the .* look like degrees")
def test_a_solid_gives_volumes_through_the_column(at_once, monkeypatch):
    monkeypatch.setattr(totals, "_AT_ONCE", at_once)
    model = model_of([(0, 10), (0, 4), (0, 4)], (6, 5, 5), lambda z, x, y: z, ["depth", "x", "y"], crs=2263)
    triangle = Polygon([(0.2, 0.1), (3.2, 0.1), (1, 2.1)])
    found = model.summarize(triangle, above=5)
    figures = [found[name][0] for name in ("volume", "mean", "volume_above", "outside_volume")]
    np.testing.assert_allclose(figures, [30, 5, 15, 0])
    assert found["unit"] == "US survey ft² × depth"


def test_each_date_has_a_row():
    days = np.array(["2024-01-01", "2024-01-03"], "M8[s]")
    model = model_of([(0, 2), tuple(days), (0, 2)], 3, np.arange(3.0)[:, None], ["x", "day", "y"])
    found = model.summarize(box(0, 0, 1, 1.5)).to_pandas()
    assert (found.day.dt.day.tolist(), found.integral.tolist()) == ([1, 2, 3], [0, 1.5, 3])


@pytest.mark.parametrize(("east", "count"), [(360, 37), (350, 36)])
def test_a_sphere_has_its_whole_area_once(east, count):
    model = model_of([(0, east), (-90, 90)], (count, 19), 1.0, ["lon", "lat"], geometry=gk.Sphere())
    whole, found = 4 * np.pi * 6371008.8**2, model.summarize([box(-180, -90, 180, 90), box(-45, 30, 45, 90)])
    np.testing.assert_allclose([*model.summarize()["area"], *found["area"]], [whole, whole, whole / 16])
    assert found["unit"][0] == "m²" and not found["outside_area"].any()


def test_nodes_beyond_a_pole_or_a_whole_turn_stand_for_no_ground():
    options = {"names": ["lon", "lat"], "geometry": gk.Sphere(), "resolution": 44}
    model = model_of([(0, 360), (-90, 90)], None, 1.0, **options)
    assert model.grid_.bounds == ((0, 396), (-90, 130))
    for zones in (None, box(-180, -90, 180, 90)):
        np.testing.assert_allclose(model.summarize(zones)["area"], 4 * np.pi * 6371008.8**2)


@pytest.mark.parametrize("crs", [4326, 32633])
def test_zones_that_all_miss_the_map_are_warned_of(crs):
    model = model_of([(14, 15), (45, 46)] if crs == 4326 else [(4e5, 6e5), (5e6, 5.2e6)], 3, crs=crs)
    with pytest.warns(UserWarning, match="none of the polygons"):
        assert model.summarize(box(-100, 0, -99, 1), crs=4326)["note"] == "off the map"


def test_areas_in_degrees_are_those_on_the_ellipsoid():
    model = model_of([(10, 13), (60, 62)], (4, 3), names=["lon", "lat"], crs="EPSG:4326")
    triangle = Polygon([(9.5, 60.2), (12.7, 60.6), (11, 61.9)])
    shares = np.array([true_area(part) for part in triangle & cells_of(model)])
    found = model.summarize(triangle)
    assert found["unit"] == "m²"
    np.testing.assert_allclose(found["integral"], shares @ model.values_.ravel(), rtol=1e-7)
    np.testing.assert_allclose(found["area"] + found["outside_area"], true_area(triangle), rtol=1e-7)


ACROSS = {
    "runs on": gpd.GeoSeries([box(179, -17, 181, -16)], crs=4326),
    "runs back": gpd.GeoSeries([box(-181, -17, -179, -16)], crs=4326),
    "split": gpd.GeoSeries([box(179, -17, 180, -16) | box(-180, -17, -179, -16)], crs=4326),
    "jumps": gpd.GeoSeries([Polygon([(179, -17), (-179, -17), (-179, -16), (179, -16)])], crs=4326),
    "other datum": gpd.GeoSeries([box(179, -17, 181, -16)], crs=4269),
    "projected": gpd.GeoSeries([box(179, -17, 181, -16).segmentize(0.01)], crs=4326).to_crs(32760),
}
EQUAL_AREA = "+proj=laea +lat_0=-16 +lon_0=179 +datum=WGS84"
ON_THE_DATE_LINE = {
    "regional": ([(175, 185), (-20, -10)], "EPSG:4326"),
    "global": ([(-180, 180), (-90, 90)], "EPSG:4326"),
    "projected": ([(-4e5, 4e5), (-4e5, 4e5)], EQUAL_AREA),
    "projected world": ([(-17367530.45, 17367530.45), (-7e6, 7e6)], "EPSG:6933"),
}


@pytest.mark.full_unless(cell=lambda zone, grid: zone == "jumps")
@pytest.mark.filterwarnings("ignore:PROJ knows no datum shift")
@pytest.mark.parametrize("zone", ACROSS)
@pytest.mark.parametrize("grid", ON_THE_DATE_LINE)
def test_a_zone_across_the_date_line_is_whole(zone, grid):
    bounds, crs = ON_THE_DATE_LINE[grid]
    found = model_of(bounds, 9, 1.0, crs=crs).summarize(ACROSS[zone])
    np.testing.assert_allclose(found["area"], true_area(box(179, -17, 181, -16)), rtol=1e-6)
    assert found["note"][0] == ("taken the short way across the date line" if zone == "jumps" else None)


def test_a_zone_round_a_pole_encloses_it():
    cap = gpd.GeoSeries([Point(2e4, 0).buffer(1e5) - Point(5e4, 0).buffer(1e4)], crs=6932)
    for bounds, crs in [
        ([(-180, 180), (-90, -80)], 4326),
        ([(-2e5, 2e5), (-2e5, 2e5)], "+proj=laea +lat_0=-90 +lon_0=30 +datum=WGS84"),
    ]:
        np.testing.assert_allclose(
            model_of(bounds, 9, 1.0, crs=crs).summarize(cap)["area"], cap.area, rtol=1e-4
        )


def test_zones_far_from_a_projected_map_do_not_fold_onto_it():
    model = model_of([(4e5, 6e5), (5e6, 5.2e6)], 5, crs="EPSG:32633")
    shapes = [box(-180, -90, 180, 90), box(-170, -60, -160, 60), box(100, -5, 110, 5)]
    found = model.summarize(gpd.GeoSeries(shapes, crs=4326))
    np.testing.assert_allclose(found["integral"], [*model.summarize()["integral"], np.nan, np.nan])
    assert found["note"].tolist() == ["over 99% off the map", "off the map", "off the map"]
    np.testing.assert_allclose(found["outside_area"][2], true_area(shapes[2]), rtol=1e-6)


@pytest.mark.full
def test_a_datum_shift_that_a_crs_states_is_applied():
    crs = "+proj=utm +zone=33 +ellps=intl +towgs84=-87,-98,-121"
    model, parcel = model_of([(4e5, 6e5), (5e6, 5.2e6)], 50, crs=crs), box(15, 46, 15.1, 46.1)
    placed = gpd.GeoSeries([parcel.segmentize(1e-3)], crs=4326).to_crs(crs)
    np.testing.assert_allclose(
        model.summarize(parcel, crs=4326)["mean"], model.summarize(placed)["mean"], rtol=1e-6
    )


def test_feet_are_feet_and_a_distorting_projection_is_remarked_on():
    parcel = gpd.GeoSeries([box(1.001e6, 2.01e5, 1.003e6, 2.02e5)], crs=2263)
    found = model_of([(1e6, 1.01e6), (2e5, 2.1e5)], 5, crs=2263).summarize(parcel.to_crs(32618))
    assert (found["area"], found["unit"]) == (pytest.approx(2e6, rel=1e-6), "US survey ft²")
    assert "true size" not in repr(found)
    assert "4 times their true size" in repr(
        model_of([(0, 1e4), (8.395e6, 8.405e6)], 3, crs=3857).summarize()
    )
