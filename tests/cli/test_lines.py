"""Lines as samples, and profiles along lines. They are checked by formulas, Shapely and PROJ."""

import io

import numpy as np
import pandas as pd
import pytest

import gpukern as gk
from gpukern.models.grids.profiles import profile

gpd = pytest.importorskip("geopandas")
pyproj = pytest.importorskip("pyproj")
shapely = pytest.importorskip("shapely")
pytestmark = pytest.mark.filterwarnings("ignore:X does not have valid feature names")

UTM, CENTRE = 32615, np.array([450_000.0, 5_500_000.0])
SHORE = shapely.Point(CENTRE).buffer(100)
#: A kernel and a noise that leave nothing to search for.
KRIGED = {"kernel": 30 * gk.Matern(nu=1.5, bandwidth=120), "interpolator": "kriging", "noise": 0.25}
QUICK = {"resolution": 5, "lookup": "linear", "assess": False}
NEAREST = {"interpolator": "nearest", "resolution": 5, "assess": False}


def layer(path, shapes, crs=UTM, to_crs=None, **attributes):
    frame = gpd.GeoDataFrame(attributes, geometry=shapes, crs=crs)
    frame = frame.to_crs(to_crs) if to_crs else frame
    frame.to_parquet(path) if path.endswith(".parquet") else frame.to_file(path)
    return path


def on(shape):
    return shapely.get_coordinates(shape.segmentize(1.3))


def bowl(points):
    return 10 * (1 - np.square(points - CENTRE).sum(axis=1) / 100**2)


def line(*vertices):
    """About the lake's centre."""
    vertices = np.array(vertices, float)
    vertices[:, :2] += CENTRE
    return shapely.LineString(vertices)


@pytest.fixture
def lake(cli):
    """150 soundings with a noise of 0.5 in lake.csv, and the shoreline in shore.gpkg."""
    rng = np.random.default_rng(0)
    points = CENTRE + rng.uniform(-65, 65, (150, 2))
    frame = pd.DataFrame({"east": points[:, 0], "north": points[:, 1]})
    frame["depth"] = bowl(points) + rng.normal(0, 0.5, 150)
    frame.to_csv("lake.csv", index=False)
    layer("shore.gpkg", [SHORE], name=["lake"], level=[0])
    return frame


def test_kriging_passes_through_a_shoreline_and_keeps_the_points_noise(cli, lake):
    report = cli.json("build lake.csv shore.gpkg --cv loo --resolution 5 -o lake.npz")
    model = gk.load("lake.npz").set_params(lookup="linear")
    assert np.abs(model.predict(on(SHORE))).max() < 0.02
    assert model.noise_ == pytest.approx(0.25, rel=0.25)
    assert model.held_out_.rmse[0] == pytest.approx(0.5, rel=0.2)
    assert (report["samples"], report["held_out"]["scored"]) == (150, 150)
    assert (report["lines"], report["line_samples"]) == (1, np.ceil(SHORE.length / 5))
    assert report["line_values"] == {"shore.gpkg": ["level"]}
    assert (report["inputs"], report["crs"]) == (["east", "north"], "EPSG:32615")
    assert np.ravel(report["bounds"], "F") == pytest.approx(SHORE.bounds, abs=1e-6)


@pytest.mark.parametrize("interpolator", ["smooth", pytest.param("kriging", marks=pytest.mark.full)])
def test_the_kernel_does_not_depend_on_how_densely_lines_are_sampled(lake, interpolator):
    coarse, fine = (
        gk.build(["lake.csv", "shore.gpkg"], interpolator=interpolator, resolution=cell, cv="loo")
        for cell in (10, 2)
    )
    assert coarse.kernel_ == fine.kernel_
    errors = [own.held_out_ for own in (coarse, fine)]
    without_lookup = [np.sqrt(own.rmse[0] ** 2 - own.lookup_rmse[0] ** 2) for own in errors]
    assert without_lookup[1] == pytest.approx(without_lookup[0], rel=0.02)


def test_a_chosen_grid_covers_the_shoreline_and_sets_its_spacing(lake):
    model = gk.build(["lake.csv", "shore.gpkg"], interpolator="nearest", assess=False)
    assert np.ravel(model.grid_.extent, "F") == pytest.approx(SHORE.bounds, abs=1e-6)
    assert model.build_.lines.samples == pytest.approx(SHORE.length / model.grid_.resolution[0], rel=0.01)


def test_a_far_point_is_a_stray_but_a_far_line_is_not(lake):
    places = CENTRE + np.vstack([np.random.default_rng(0).uniform(-65, 65, (12_000, 2)), [-30_000, -30_000]])
    pd.DataFrame({"x": places[:, 0], "y": places[:, 1], "depth": 1}).to_csv("many.csv", index=False)
    files = ["many.csv", layer("far.gpkg", [line((3000, 0), (3010, 0))], depth=[0])]
    with pytest.warns(UserWarning, match="leaves out 1 of"):
        model = gk.build(files, None, gk.Gaussian(bandwidth=10), crs=UTM, interpolator="smooth", dry_run=True)
    assert model.build_.map.grid.extent[0] - CENTRE[0] == pytest.approx([-65, 3010], abs=1)


def test_a_table_in_degrees_with_weights_joins_a_projected_layer(lake):
    lon, lat = pyproj.Transformer.from_crs(UTM, 4326, always_xy=True).transform(lake.east, lake.north)
    table = pd.DataFrame({"lat": lat, "lon": lon, "depth": lake.depth, "w": np.linspace(1e2, 1e4, 150)})
    table.to_csv("degrees.csv", index=False)
    files, how = ["degrees.csv", layer("web.gpkg", [SHORE], to_crs=3857, level=[0])], {"weights": "w"}
    with pytest.raises(ValueError, match=r"far from the other samples.*EPSG:3857.*`crs`"):
        gk.build(files, **how, **NEAREST)
    model = gk.build(files, crs=4326, to_crs=UTM, **how, **KRIGED | {"noise": 2500}, **QUICK, outside="edge")
    assert np.abs(model.predict(on(SHORE)[:, ::-1], crs=UTM)).max() < 0.02


@pytest.mark.parametrize(
    ("heights", "attributes", "expected"),
    [
        (7, {"Depth": [1], "other": [2]}, 1),
        (None, {"depth": ["1.5"]}, 1.5),
        (7, {"other": [2]}, 7),
        (0, {"other": [2], "OBJECTID": [3], "Shape_Length": [628.0]}, 2),
        (0, {"name": ["shore"]}, 0),
    ],
)
def test_a_line_takes_the_named_attribute_then_heights_then_its_only_number(
    lake, heights, attributes, expected
):
    layer("own.geojson", [SHORE if heights is None else shapely.force_3d(SHORE, heights)], **attributes)
    assert set(gk.build(["lake.csv", "own.geojson"], **NEAREST).predict(on(SHORE))) == {expected}


def test_a_breakline_rises_between_its_vertices(lake):
    layer("ridge.shp", [line((-80, 80, 0), (80, 80, 4))])
    model, places = gk.build(["lake.csv", "ridge.shp"], **KRIGED, **QUICK), on(line((-80, 80), (80, 80)))
    assert model.predict(places) == pytest.approx(np.linspace(0, 4, len(places)), abs=0.05)


def test_holes_and_parts_are_lines_and_the_gaps_between_them_are_not(lake):
    island, parts = (
        line((72, -8), (88, -8), (88, 8), (72, 8), (72, -8)),
        [line((-9, y), (9, y)) for y in (-80, 80)],
    )
    shapes = [shapely.Polygon(SHORE.exterior, [island]), shapely.MultiLineString(parts)]
    model = gk.build(["lake.csv", layer("all.parquet", shapes, depth=[0, 99])], **NEAREST)
    assert model.build_.lines.lines == 4
    assert not model.predict(on(island)).any()
    assert set(model.predict(on(shapes[1]))) == {99}
    assert model.predict(on(line((0, -60), (0, 60)))).max() < 12


@pytest.mark.full
def test_contours_alone_make_a_map_and_are_held_out_whole(cli):
    radii = np.arange(15, 101, 17.0)
    rings = [shapely.Point(CENTRE).buffer(radius).boundary for radius in radii]
    layer("contours.gpkg", rings, elev=10 * (1 - radii**2 / 100**2))
    model = gk.build("contours.gpkg", interpolator="kriging", resolution=4, lookup="linear")
    between = on(shapely.Point(CENTRE).buffer(57))
    assert model.predict(between) == pytest.approx(bowl(between), abs=0.03)
    assert (model.build_.samples, model.held_out_.cv, list(model.target_names_)) == (0, "groups", ["elev"])


def test_a_line_crosses_the_date_line_the_short_way(cli):
    pd.DataFrame({"lon": [178, -178, 179], "lat": [12, 13, 7], "t": [1, 2, 3]}).to_csv("sea.csv", index=False)
    layer("front.gpkg", [shapely.LineString([(177, 10), (-177, 10)])], 4326, t=[9])
    model = gk.build(["sea.csv", "front.gpkg"], geometry=gk.Sphere(), **NEAREST | {"resolution": 0.5})
    assert (model.grid_.shape, model.build_.lines.samples) == ((13, 13), 13)
    assert set(model.predict([[179.5, 10], [-179, 10]])) == {9}


def test_lines_are_transformed_as_the_points_are(lake):
    lake.assign(depth=lake.depth + 5).to_csv("lake.csv", index=False)
    model = gk.build(["lake.csv", layer("two.gpkg", [SHORE], depth=[2])], transform="log", **NEAREST)
    assert model.predict(on(SHORE)) == pytest.approx(2)
    with pytest.raises(ValueError, match=r"shore.gpkg, row 1: depth is 0, which has no logarithm"):
        gk.build(["lake.csv", "shore.gpkg"], transform="log", **NEAREST)


def test_a_line_holds_in_every_field_but_only_for_the_targets_that_it_names(lake):
    pd.concat([lake.assign(year=year, mud=year) for year in (1, 2)]).to_csv("years.csv", index=False)
    files = ["years.csv", layer("named.gpkg", [SHORE], depth=[0])]
    model = gk.build(files, by="year", targets="depth,mud", **NEAREST)
    assert np.unique(model.predict(on(SHORE)), axis=0).tolist() == [[0, 0, 1, 2]]
    assert model.counts_.tolist() == [150] * 4


def test_a_line_is_sparse_far_beyond_the_grid(lake):
    layer("long.gpkg", [line((-1e5, 80), (1e5, 80))], depth=[-3])
    model = gk.build(["lake.csv", "long.gpkg"], bounds=CENTRE[:, None] + [-100, 100], **NEAREST)
    assert model.build_.lines.samples < 4000
    assert set(model.predict(on(line((-100, 80), (100, 80))))) == {-3}


@pytest.mark.full
@pytest.mark.parametrize("interpolator", ["kriging", "smooth", "idw", "barnes", "nearest"])
def test_a_store_has_the_same_map(lake, interpolator):
    pytest.importorskip("zarr")
    how = {"interpolator": interpolator, "resolution": 8, "std": True, "robust": True, "max_distance": 40}
    whole = gk.build(["lake.csv", "shore.gpkg"], **how)
    for resume in (False, True):
        stored = gk.build(["lake.csv", "shore.gpkg"], "lake.zarr", chunks=16, resume=resume, **how)
        np.testing.assert_allclose(stored.values_[:], whole.values_, atol=1e-3)
        np.testing.assert_allclose(stored.std_[:], whole.std_, atol=1e-3)


def test_a_coast_far_beyond_the_map_does_not_choose_its_kernel(lake):
    layer("coast.gpkg", [line((-1e4, y), (1e4, y)) for y in range(1000, 20_000, 1000)], depth=[0] * 19)
    how = {
        "interpolator": "smooth",
        "bounds": CENTRE[:, None] + [-70, 70],
        "shape": 9,
        "crs": UTM,
        "assess": False,
    }
    model = gk.build(["lake.csv", "coast.gpkg"], **how)
    assert model.kernel_ == gk.build("lake.csv", **how).kernel_


def test_a_layer_is_chosen_beside_a_table_and_empty_lines_are_dropped(cli, lake):
    frame = gpd.GeoDataFrame({"depth": [0, None, 1]}, geometry=[SHORE, SHORE.buffer(9), None], crs=UTM)
    frame.to_file("shore.gpkg", layer="other")
    command = "build lake.csv shore.gpkg --interpolator nearest --resolution 5 --dry-run"
    assert "choose with --layer" in cli.error(command)
    assert "row 2 has no value in column 'depth'" in cli.error(command, "--layer", "other")
    assert "1 line (2 dropped" in cli.ok(command, "--layer", "other", "--drop-missing").out


def test_level_lines_that_cross_are_warned_of(lake):
    layer("bands.gpkg", [SHORE.boundary, line((0, 70), (0, 120))], depth=[0, 3])
    with pytest.warns(UserWarning, match="rows 1 and 2 meet, but have different values"):
        gk.build(["lake.csv", "bands.gpkg"], **NEAREST)


@pytest.mark.parametrize(
    ("attributes", "command", "cause"),
    [
        ({"name": ["a"], "id": [1]}, "lake.csv own.gpkg", "its lines have no heights"),
        ({"a": [1], "b": [2]}, "lake.csv own.gpkg", "any of 'a', 'b': name the right one 'depth'"),
        ({"a": [1], "b": [2]}, "own.gpkg", "choose with --targets"),
        ({"a": [1]}, "own.gpkg --weights a", "--weights applies to tables of points"),
        ({"a": [1]}, "lake.csv own.gpkg --inputs east --targets depth", "only a map of x and y"),
        ({"a": [1]}, "lake.csv own.gpkg --inputs east,north --targets depth --train-rows 150", "leaves none"),
    ],
)
def test_lines_that_cannot_be_samples_are_refused(cli, lake, attributes, command, cause):
    layer("own.gpkg", [SHORE], **attributes)
    assert cause in cli.error(f"build {command} --interpolator nearest --resolution 5 -o own.npz")


@pytest.fixture
def model(lake):
    return gk.build(["lake.csv", "shore.gpkg"], "lake.npz", **KRIGED, **QUICK)


def test_a_profile_has_every_vertex_and_a_row_for_each_cell(cli, model):
    shapes = [line((-60, 0), (0, 0), (33, 44)), line((0, -50), (0, -38))]
    layer("lines.gpkg", shapes, to_crs=4326, name=["A", "B"], depth=[1, 2])
    table = pd.read_csv(io.StringIO(cli.ok("predict lake.npz lines.gpkg --std --interval 0.9").out))
    assert (
        ",".join(table)
        == "line,distance,east,north,name,depth,depth_predicted,depth_std,depth_low,depth_high"
    )
    for (number, name), rows in table.groupby(["line", "name"]):
        shape = shapes[number - 1]
        assert name == "AB"[number - 1]
        expected = shapely.get_coordinates(shape.interpolate(rows.distance.to_numpy()))
        assert rows[["east", "north"]].to_numpy() == pytest.approx(expected, abs=1e-4)
        assert rows.distance.iloc[[0, -1]].tolist() == pytest.approx([0, shape.length])
        assert 3.9 < np.diff(rows.distance).min() <= np.diff(rows.distance).max() < 5.001
    assert np.isclose(table.distance, 60).any()
    values, std = model.predict(table[["east", "north"]], True)
    assert table.depth_predicted.to_numpy() == pytest.approx(values, abs=1e-5)
    assert table.depth_high.to_numpy() == pytest.approx(values + 1.644854 * std, abs=1e-5)


@pytest.mark.filterwarnings("error")
def test_a_shape_a_frame_and_a_file_have_the_same_profile(model):
    shape = shapely.MultiLineString([line((-60, 0), (-50, 0)), line((0, 0), (0, 5))])
    found = profile(model, shape)
    assert (found["distance"].tolist(), found["part"].tolist()) == ([0, 5, 10, 10, 15], [1, 1, 1, 2, 2])
    frame = gpd.GeoDataFrame({"name": ["A"]}, geometry=[shape], crs=UTM)
    for same in (frame, frame.geometry, layer("line.geojson", [shape])):
        assert profile(model, same)["depth"].tolist() == found["depth"].tolist()
    assert profile(model, frame)["name"].tolist() == ["A"] * 5
    in_degrees = profile(model, frame.to_crs(4326).geometry[0], crs=4326)
    assert in_degrees["distance"][-1] == pytest.approx(15)


def test_a_profile_on_a_sphere_follows_the_great_circle():
    how = {"interpolator": "nearest", "geometry": gk.Sphere(), "resolution": 2}
    model = gk.GridRegressor(**how).fit([[140, 20], [-110, 70], [180, 40]], [1, 2, 3])
    found = profile(model, shapely.LineString([(150, 35), (-120, 45)]))
    ball, count = pyproj.Geod(a=6371.0088, f=0), len(found["x"])
    from_start = ball.inv([150] * count, [35] * count, found["x"], found["y"])[2]
    to_end = ball.inv([-120] * count, [45] * count, found["x"], found["y"])[2]
    assert found["distance"] == pytest.approx(from_start)
    assert from_start + to_end == pytest.approx(from_start[-1])


def test_a_profile_is_drawn_with_its_interval(cli, model, tmp_path):
    figure = pytest.importorskip("matplotlib.figure").Figure()
    shape = line((-90, 0), (90, 0))
    ax, found = gk.plot.profile(model, shape, ax=figure.subplots()), profile(model, shape, interval=0.95)
    assert ax.lines[0].get_xydata() == pytest.approx(np.column_stack([found["distance"], found["depth"]]))
    band = ax.collections[0].get_paths()[0].vertices[:, 1]
    assert (band.min(), band.max()) == pytest.approx((found["depth_low"].min(), found["depth_high"].max()))
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("distance (m)", "depth")
    cli.ok("plot lake.npz --kind profile -o profile.svg --line", layer("line.gpkg", [shape]))
    assert (tmp_path / "profile.svg").exists()


def test_what_has_no_profile_is_refused(cli, model):
    assert "needs --line" in cli.error("plot lake.npz --kind profile -o p.png")
    assert "holds no layer of lines" in cli.error("plot lake.npz --kind profile --line lake.csv -o p.png")
    assert "without its distances" in cli.error("predict lake.npz shore.gpkg -o p.npy")
    for shape, cause in (
        (shapely.Point(CENTRE), "holds a point"),
        (shapely.LineString(), "holds no lines"),
        (line((0, 0), (1e9, 0)), "too long"),
    ):
        with pytest.raises(ValueError, match=cause):
            profile(model, shape)
    with pytest.raises(TypeError, match="Shapely line"):
        profile(model, [(0, 0), (1, 1)])
    curve = gk.GridRegressor(interpolator="nearest", shape=3).fit([[0], [1]], [0, 1])
    with pytest.raises(ValueError, match="a map of x and y"):
        profile(curve, SHORE)
