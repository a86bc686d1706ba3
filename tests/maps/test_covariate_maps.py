"""Maps with covariates, against `Kriging` at the nodes with values that are worked out here."""

import pickle
import shlex
import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
import pyproj
import pytest
import rasterio
import shapely
from scipy.interpolate import RegularGridInterpolator
from sklearn.ensemble import RandomForestRegressor
from sklearn.tree import DecisionTreeRegressor

import gpukern as gk
from gpukern.io.store import ChunkWriter
from gpukern.plot.semivariance import Semivariance
from tests.scale.conftest import client  # noqa: F401

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")

UTM, WEST, SOUTH, CELL = "EPSG:32633", 500_000, 5_200_000, 100
X, Y = WEST + CELL * (np.arange(24) + 0.5), SOUTH + CELL * (np.arange(18) + 0.5)
NODES = np.stack(np.meshgrid(X, Y, indexing="ij"), axis=-1).reshape(-1, 2)
RNG = np.random.default_rng(28)
#: Like a map's tables, these are by x and then y.
HEIGHTS, COVER = RNG.uniform(0, 900, (24, 18)), RNG.choice([10, 20, 40], (24, 18))
XY = RNG.uniform([X[0], Y[0]], [X[-3], Y[-1]], (80, 2))
FRAME = pd.DataFrame({"x": XY[:, 0], "y": XY[:, 1], "height": RegularGridInterpolator((X, Y), HEIGHTS)(XY)})
FRAME["t"] = 15 - 0.006 * FRAME.height + np.sin(FRAME.x / 500) + RNG.normal(0, 0.05, 80)
PLACES = FRAME[["x", "y"]]
#: With two columns of sea, in which no sample lies.
COAST = np.where(np.arange(24)[:, None] < 22, HEIGHTS, np.nan)
GIVEN = {"kernel": gk.Matern(bandwidth=900), "noise": 0.01, "backend": "numpy", "dtype": "float64"}


def write(path, values, crs=UTM, west=WEST, south=SOUTH, cell=CELL, nodata=-9999):
    transform = rasterio.Affine(cell, 0, west, 0, -cell, south + cell * values.shape[1])
    shape = {"width": values.shape[0], "height": values.shape[1], "count": 1, "dtype": values.dtype}
    with rasterio.open(path, "w", "GTiff", crs=crs, transform=transform, nodata=nodata, **shape) as file:
        file.write((values if nodata is None else np.nan_to_num(values, nan=nodata)).T[::-1], 1)
    return str(path)


@pytest.fixture
def dem(tmp_path):
    return {"height": write(tmp_path / "dem.tif", COAST)}


def mapped(covariates, X=PLACES, y=FRAME.t, by=None, **options):
    return gk.GridRegressor(covariates=covariates, **GIVEN | options).fit(X, y, by=by)


def kriged(at_nodes, at_samples=FRAME.height, nodes=NODES, X=XY, y=FRAME.t, **options):
    """The model, and its values and standard errors at the nodes."""
    model = gk.Kriging(**GIVEN | options).fit(X, np.asarray(y), covariates=np.asarray(at_samples))
    return model, *model.predict(nodes, return_std=True, covariates=np.ravel(at_nodes))


def assert_same(found, expected, atol=1e-8):
    assert np.isfinite(expected).any()
    np.testing.assert_allclose(np.ravel(found), np.ravel(expected), rtol=0, atol=atol)


@pytest.mark.parametrize("crs, nodata", [(UTM, -9999), (None, None)])
def test_map_is_kriging_on_the_rasters_cells_and_blank_where_it_is(crs, nodata, tmp_path):
    model = mapped({"height": write(tmp_path / "dem.tif", COAST, crs, nodata=nodata)})
    expected, values, std = kriged(COAST)
    assert (model.crs_, model.interpolator_, model.grid_.registration) == (crs, "kriging", "pixel")
    assert_same(model.grid_.points(), NODES)
    assert_same(model.values_, values)
    assert_same(model.std_, std)
    assert_same(model.covariate_coef_, expected.covariate_coef_)
    assert_same(model.covariate_stderr_, expected.covariate_stderr_)
    is_outside = (HEIGHTS[:22] < FRAME.height.min()) | (HEIGHTS[:22] > FRAME.height.max())
    assert model.extrapolated_ == {"height": is_outside.mean()} and is_outside.any()


@pytest.mark.parametrize("kind", [pd.DataFrame, pa.table])
def test_a_column_gives_the_samples_values_and_the_raster_fills_its_gaps(kind, dem):
    own = (FRAME.height + 40 * np.cos(FRAME.y)).where(FRAME.index != 3)
    frame = kind(PLACES.assign(height=own))
    model = mapped(dem, frame)
    assert_same(model.values_, kriged(COAST, own.fillna(FRAME.height))[1])
    assert list(model.feature_names_in_) == ["x", "y"]
    assert_same(model.predict(frame), model.predict(PLACES))


def test_inputs_may_put_y_first(dem):
    model = mapped(dem, PLACES[["y", "x"]], gradients=True)
    assert_same(model.values_.T, kriged(COAST)[1])
    assert_same(model.gradients_.transpose(1, 0, 2)[..., ::-1], mapped(dem, gradients=True).gradients_)


def test_an_array_is_a_raster_on_the_grid():
    grid = {"bounds": [X[[0, -1]], Y[[0, -1]]], "shape": (24, 18)}
    assert_same(mapped({"height": np.ma.masked_invalid(COAST)}, **grid).values_, kriged(COAST)[1])
    with pytest.raises(ValueError, match=r"shaped like the grid, \(24, 18\) along x, y, not \(18, 24\)"):
        mapped({"height": COAST.T}, **grid)
    with pytest.raises(ValueError, match="does not say where it lies"):
        mapped({"height": COAST})


def test_bounds_take_the_cells_that_they_touch(dem):
    model = mapped(dem, bounds=[(X[0] + 60, X[-1]), (Y[0], Y[-2] + 10)])
    assert_same(model.values_, kriged(COAST)[1].reshape(24, 18)[1:, :-1])


def test_a_coarser_map_takes_the_mean_of_the_cells_that_are_not_blank(dem):
    model = mapped(dem, resolution=3 * CELL, registration="pixel")
    means = np.nanmean(COAST.reshape(8, 3, 6, 3), axis=(1, 3))
    assert_same(model.values_, kriged(means, nodes=model.grid_.points())[1])


def test_a_finer_map_is_linear_between_the_cells(tmp_path):
    model = mapped({"height": write(tmp_path / "dem.tif", HEIGHTS)}, shape=(40, 29))
    nodes = model.grid_.points()
    assert model.grid_.bounds == ((X[0], X[-1]), (Y[0], Y[-1])) and model.crs_ == UTM
    assert_same(model.values_, kriged(RegularGridInterpolator((X, Y), HEIGHTS)(nodes), nodes=nodes)[1])


def test_a_raster_in_another_crs_is_warped_and_chunks_agree(dem, tmp_path):
    lon, lat = 14.99 + 0.002 * (np.arange(30) + 0.5), 46.94 + 0.002 * (np.arange(20) + 0.5)
    values = np.random.default_rng(0).uniform(0, 900, (30, 20))
    degrees = {"height": write(tmp_path / "degrees.tif", values, "EPSG:4326", 14.99, 46.94, 0.002)}

    def height_at(points):
        places = pyproj.Transformer.from_crs(UTM, 4326, always_xy=True).transform(*points.T)
        return RegularGridInterpolator((lon, lat), values)(places)

    expected = kriged(height_at(NODES), height_at(XY))[1]
    FRAME.drop(columns="height").to_csv(tmp_path / "s.csv", index=False)
    for chunks in (None, 7):
        options = {"covariates": degrees, "like": dem["height"], "chunks": chunks, "assess": False}
        assert_same(gk.build(tmp_path / "s.csv", **options, **GIVEN).values_, expected, 1e-6)
    model = mapped(degrees, crs=UTM, to_crs=UTM)
    assert model.crs_ == UTM and 150 < model.grid_.resolution[0] < 230


def test_a_raster_from_0_to_360_degrees_serves_a_map_across_greenwich(tmp_path):
    values = np.random.default_rng(0).uniform(0, 900, (360, 18))
    rasters = (
        write(tmp_path / "east.tif", values, "EPSG:4326", 0, 40, 1),
        write(tmp_path / "both.tif", np.roll(values, 12, 0)[:24], "EPSG:4326", -12, 40, 1),
    )
    degrees = (XY - (WEST, SOUTH)) / CELL + (-12, 40)
    degrees[np.abs(degrees[:, 0]) < 0.5, 0] = 1  # the raster's two ends are not blended
    options = {"like": rasters[1], "kernel": gk.Matern(bandwidth=9)}
    assert_same(*(mapped({"height": path}, degrees, **options).values_ for path in rasters))


def test_samples_in_degrees_are_projected_to_the_raster(dem):
    lon, lat = pyproj.Transformer.from_crs(UTM, 4326, always_xy=True).transform(*XY.T)
    frame = pd.DataFrame({"lon": lon, "lat": lat})
    assert_same(mapped(dem, frame, crs=4326).values_, kriged(COAST)[1], 1e-6)
    with pytest.raises(ValueError, match=r"no sample .* lies on the raster .* in EPSG:32633.*`crs`"):
        mapped(dem, frame)


def test_categories_are_never_blended_and_an_unsampled_one_is_blank(tmp_path):
    cover = COVER.astype(np.int16)
    cover[-1] = 30
    own = cover[tuple(((XY - (WEST, SOUTH)) // CELL).astype(int).T)]
    y, path = FRAME.t + (own == 20), write(tmp_path / "cover.tif", cover)
    with pytest.warns(UserWarning, match="no sample has 'cover' equal to 30, so the map is blank there"):
        model = mapped({"cover": path}, y=y, categorical=["cover"])
    expected = gk.Kriging(**GIVEN).fit(XY, y, covariates=np.c_[own == 20, own == 40] * 1.0)
    values = expected.predict(NODES, covariates=np.c_[cover.ravel() == 20, cover.ravel() == 40] * 1.0)
    assert_same(model.values_, np.where(cover.ravel() == 30, np.nan, values))
    with pytest.warns(UserWarning, match="equal to '?30"):
        typed = mapped({"cover": path}, PLACES.assign(cover=pd.Categorical(own)), y)
        named = mapped({"cover": cover.astype(str)}, y=y, like=path)
    assert_same(typed.values_, model.values_)
    assert_same(named.values_, model.values_)


def test_a_coarser_map_takes_the_commonest_category(tmp_path):
    fine = COVER.repeat(3, 0).repeat(3, 1).astype(np.int16)
    fine[1::3, 1::3] = 10  # the cell under each node
    like, own = write(tmp_path / "like.tif", HEIGHTS), pd.Categorical(np.resize([10, 20, 40], 80))
    rasters = write(tmp_path / "fine.tif", fine, cell=CELL / 3), COVER
    found, expected = (mapped({"cover": r}, PLACES.assign(cover=own), like=like) for r in rasters)
    assert_same(found.values_, expected.values_)


@pytest.mark.parametrize("x", [X[-1], X[-1] + 500], ids=["blank", "off"])
def test_a_sample_without_a_value_is_refused_or_left_out(x, dem):
    moved = PLACES.assign(x=FRAME.x.where(FRAME.index != 79, x))
    with pytest.raises(
        ValueError, match=r"1 of 80 samples .* 'height'.* off its raster or on a blank.*row 79"
    ):
        mapped(dem, moved)
    with pytest.warns(UserWarning, match="They are left out"):
        model = mapped(dem, moved, missing="skip")
    assert_same(model.values_, kriged(COAST, FRAME.height[:79], X=XY[:79], y=FRAME.t[:79])[1])


@pytest.mark.parametrize("other", [0 * COAST + 5, 2 * COAST + 1], ids=["constant", "collinear"])
def test_a_covariate_that_adds_nothing_is_left_out_by_name(other, dem):
    with pytest.warns(UserWarning, match="leaves out 'other'"):
        model = mapped(dem | {"other": other})
    assert_same(model.values_, kriged(COAST)[1])
    assert "other left out" in model.provenance()["coefficients"]


@pytest.mark.parametrize(
    "options, message",
    [
        (
            {"interpolator": "idw", "kernel": None, "noise": None},
            "`covariates` applies to .* kriging, not to idw",
        ),
        ({"categorical": "soil"}, "'soil', which is not one of the `covariates`"),
        ({"covariates": "dem.tif"}, "must name each raster"),
        ({"covariates": {"height": None}, "shape": 5}, "needs the covariate 'height' at its nodes"),
        ({"covariates": {"height": __file__}}, "covariate 'height' .* cannot be read as a raster"),
        ({"trend": DecisionTreeRegressor(), "gradients": True}, "no known slope"),
    ],
)
def test_refusals_name_the_cause(options, message, dem):
    with pytest.raises((TypeError, ValueError), match=message):
        mapped(X=FRAME[["x", "y", "height"]], **{"covariates": dem} | options)


def test_each_field_has_its_own_coefficient_under_a_transform_with_gaps(dem):
    y = np.exp(np.c_[FRAME.t, FRAME.t + 0.004 * FRAME.height] / 10)
    rows = np.r_[0:80, 5:80]
    model = mapped(
        dem, PLACES.iloc[rows], np.r_[y[:, 0], y[5:, 1]], np.repeat([0, 1], [80, 75]), transform="log"
    )
    for day, own in enumerate([slice(None), slice(5, None)]):
        expected, values, _ = kriged(COAST, FRAME.height[own], X=XY[own], y=np.log(y[own, day]))
        assert_same(model.values_[..., day], np.exp(values))
        assert_same(model.covariate_coef_[day], expected.covariate_coef_)


def test_a_raster_holds_at_every_time(dem):
    frame, kernel = PLACES.assign(day=np.arange(80) % 4), gk.Matern(bandwidth=(900, 900, 2))
    model = mapped(dem, frame, kernel=kernel, shape=(24, 18, 4))
    nodes, heights = model.grid_.points(), COAST[..., None].repeat(4, 2)
    assert_same(nodes[::4, :2], NODES)
    assert_same(model.values_, kriged(heights, nodes=nodes, X=frame.to_numpy(), kernel=kernel)[1])


def test_share_outside_the_range_is_of_the_clipped_map(dem):
    model = mapped(dem, clip=shapely.box(WEST, SOUTH, WEST + 10 * CELL, SOUTH + 18 * CELL))
    is_outside = (HEIGHTS[:10] < FRAME.height.min()) | (HEIGHTS[:10] > FRAME.height.max())
    assert model.extrapolated_ == {"height": is_outside.mean()} and np.isnan(model.values_[10:]).all()


def test_robust_map_drops_a_blunder_and_keeps_a_summit(dem):
    frame = PLACES.assign(height=FRAME.height + 4000 * (FRAME.index == 0))
    y = FRAME.t - 24 * (FRAME.index == 0) + 4 * (FRAME.index == 79)
    model = mapped(dem, frame, y, robust=True)
    assert_same(model.values_, kriged(COAST, frame.height[:79], X=XY[:79], y=y[:79])[1])


@pytest.mark.parametrize("trend", ["constant", DecisionTreeRegressor(random_state=0)], ids=["drift", "tree"])
def test_held_out_error_refits_the_trend_and_takes_the_samples_own_covariates(trend, tmp_path):
    flat, groups = {"height": write(tmp_path / "flat.tif", 0 * HEIGHTS + 400)}, np.arange(80) % 2
    model = gk.GridRegressor(covariates=flat, trend=trend, cv="groups", **GIVEN)
    model.fit(FRAME[["x", "y", "height"]], FRAME.t, groups=groups)
    errors = [
        kriged(FRAME.height[held], FRAME.height[~held], XY[held], XY[~held], FRAME.t[~held], trend=trend)[1]
        - FRAME.t[held]
        for held in (groups == 0, groups == 1)
    ]
    assert_same(
        model.held_out_.rmse, np.sqrt(np.mean(np.square(errors)) + model.lookup_error_["linear"][0] ** 2)
    )


def test_saved_map_needs_no_raster_and_no_regressor(dem, tmp_path):
    tree = DecisionTreeRegressor(max_depth=4, random_state=0)
    model = mapped(dem | {"cover": COVER}, trend=tree)
    with pytest.warns(UserWarning, match=r"DecisionTreeRegressor.* cannot be stored without pickle"):
        model.save(tmp_path / "m.npz")
    assert_same(mapped(dem, trend=tree).values_, kriged(COAST, trend=tree)[1])
    (tmp_path / "dem.tif").unlink()
    for loaded in gk.load(tmp_path / "m.npz"), pickle.loads(pickle.dumps(model)):
        assert_same(loaded.predict(PLACES, True), model.predict(PLACES, True))
        assert loaded.provenance() == model.provenance()
    assert np.isnan(model.predict(pd.DataFrame({"x": [X[-1]], "y": [Y[0]]}))).all()


def test_an_unseeded_forest_gives_the_same_map_twice(dem):
    assert_same(*(mapped(dem, trend=RandomForestRegressor(2)).values_ for _ in range(2)))


def test_kriged_slopes_are_those_of_the_map():
    options = GIVEN | {"gradients": True, "shape": 9, "transform": "log"}
    model, plain = gk.GridRegressor(**options).fit(XY, FRAME.t), gk.Kriging(**GIVEN).fit(XY, np.log(FRAME.t))
    nodes = model.grid_.points()
    rises = [np.exp(plain.predict(nodes + h)) - np.exp(plain.predict(nodes - h)) for h in np.eye(2) / 128]
    assert_same(model.gradients_, np.transpose(rises) * 64, 1e-7)


def test_slopes_take_in_those_of_the_raster(dem):
    model, plain = mapped(dem, gradients=True), kriged(COAST)[0]

    def level(nodes):
        return plain.predict(nodes, covariates=np.zeros(len(nodes))).reshape(24, 18)[:22]

    rises = [(level(NODES + h) - level(NODES - h)) * 64 for h in np.eye(2) / 128]
    expected = np.array(rises) + plain.covariate_coef_ * np.array(np.gradient(HEIGHTS[:22], CELL))
    assert_same(np.moveaxis(model.gradients_[:22], -1, 0), expected, 1e-7)
    assert np.isnan(model.gradients_[22:]).all()


@pytest.mark.parametrize("where", ["here", pytest.param("cluster", marks=pytest.mark.full)])
def test_store_is_the_same_map_and_resumes_only_with_the_same_raster(where, dem, tmp_path, request):
    FRAME.to_csv(table := tmp_path / "s.csv", index=False)
    options = GIVEN | {"covariates": dem, "gradients": True, "assess": False, "chunks": 10}
    options |= {"client": request.getfixturevalue("client")} if where == "cluster" else {}
    stored, expected = gk.build(table, tmp_path / "m.zarr", **options), mapped(dem, gradients=True)
    assert_same(np.asarray(stored.values_), expected.values_)
    assert_same(np.asarray(stored.gradients_), expected.gradients_)
    assert_same(stored.covariate_coef_, expected.covariate_coef_)
    assert gk.build(table, tmp_path / "m.zarr", resume=True, **options).build_.resumed == 6
    write(dem["height"], COAST + 1)
    with pytest.raises(ValueError, match="other covariates"):
        gk.build(table, tmp_path / "m.zarr", resume=True, **options)


def test_one_command_maps_and_reports(cli, dem):
    FRAME.to_csv("s.csv", index=False)
    report = cli.json("build s.csv --covariate height=dem.tif -o t.tif --backend numpy")
    assert (report["inputs"], report["targets"], report["shape"]) == (["x", "y"], ["t"], [24, 18])
    assert abs(report["coefficients"]["height"] + 0.006) < 3 * report["coefficient_errors"]["height"] < 3e-4
    assert 0 < report["outside_sampled_range"]["height"] < 0.5 and report["held_out_rmse"]["t"] < 0.15
    with rasterio.open("t.tif") as file:
        assert (file.crs, file.bounds[:2]) == (UTM, (WEST, SOUTH))
        assert "standard error" in file.tags()["coefficients"]
    assert "--covariate applies to" in cli.error(
        "build s.csv --covariate height=dem.tif --interpolator idw -o t.tif"
    )
    assert "is a covariate, so no input" in cli.error(
        "build s.csv --covariate height=dem.tif --inputs 1-3 -o t.tif"
    )
    assert "dem.tif" in cli.error("build s.csv --covariate height=dem.tif -o dem.tif")


@pytest.mark.full
def test_compare_shows_the_error_with_and_without(cli, dem):
    FRAME.drop(columns="height").to_csv("s.csv", index=False)
    report = cli.json("compare s.csv --covariate height=dem.tif --interpolators kriging --backend numpy")
    errors = {name: own["rows"]["rmse"]["t"] for name, own in report["interpolators"].items()}
    assert errors["kriging, with covariates"] < 0.15 and errors["kriging"] > 0.7
    assert "height" in cli.json(*shlex.split(report["command"])[1:])["coefficients"]
    own = gk.compare(FRAME[["x", "y", "height"]], FRAME.t, interpolators="idw", covariates={"height": None})
    assert own.trials["kriging, with covariates"]["rows"].rmse[0] == pytest.approx(
        errors["kriging, with covariates"], rel=1e-2
    )


def test_variogram_leaves_the_drift_out():

    model = kriged(COAST)[0]
    left = FRAME.t - model.covariate_coef_ * FRAME.height
    assert_same(np.diff(Semivariance(model, 0).values), np.diff(left))


@pytest.mark.full
@pytest.mark.parametrize("trend", ["constant", RandomForestRegressor(3)], ids=["drift", "forest"])
def test_interrupted_store_goes_on_to_the_same_map(trend, dem, tmp_path, monkeypatch):
    FRAME.assign(day=np.arange(80) % 2).to_csv(table := tmp_path / "s.csv", index=False)
    options = {"covariates": dem, "trend": trend, "by": "day", "assess": False, "backend": "numpy"}
    write_chunk, written = ChunkWriter.write, []
    warnings.filterwarnings("ignore", "`trend=RandomForest")

    def write_two(*arguments):
        if len(written) == 2:
            raise KeyboardInterrupt
        written.append(write_chunk(*arguments))

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(ChunkWriter, "write", write_two)
        gk.build(table, tmp_path / "m.zarr", chunks=10, **options)
    resumed = gk.build(table, tmp_path / "m.zarr", resume=True, **options)
    assert resumed.build_.resumed == 2
    assert_same(np.asarray(resumed.values_), gk.build(table, **options).values_, 1e-5)
