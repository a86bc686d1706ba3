"""The grid and its lookup."""

import numpy as np
import pytest
from scipy.interpolate import RegularGridInterpolator

import gpukern as gk
from gpukern.geometry.grid import window
from gpukern.operations.lookup import look_up

SQUARE = [(0, 1), (0, 1)]


def test_a_tenth_on_the_unit_square_gives_121_nodes_with_the_last_axis_fastest():
    grid = gk.Grid(SQUARE, resolution=0.1)
    assert grid == gk.Grid(SQUARE, shape=(11, 11))
    np.testing.assert_allclose(
        grid.points()[[0, 1, 11, 49, 120]], [[0, 0], [0, 0.1], [0.1, 0], [0.4, 0.5], [1, 1]]
    )
    assert gk.Grid(SQUARE, resolution=0.001).shape == (1001, 1001)


@pytest.mark.parametrize(("low", "high", "step", "count"), [(0, 0.3, 0.1, 4), (5200000.3, 5200001.0, 0.1, 8)])
def test_a_span_that_divides_but_for_rounding_gains_no_node(low, high, step, count):
    grid = gk.Grid([(low, high)], resolution=step)
    assert (grid.shape, grid.axes[0][-1]) == ((count,), high)


def test_a_resolution_is_kept_exactly_and_the_grid_reaches_past_the_bound():
    grid = gk.Grid([(0, 1), (2, 2), (0, 0.1)], resolution=(0.3, 1, 5))
    assert (grid.shape, grid.resolution) == ((5, 1, 2), (0.3, 1, 5))
    np.testing.assert_allclose(grid.bounds, [(0, 1.2), (2, 2), (0, 5)])


def test_pixels_fill_the_bounds_and_their_centres_are_the_nodes():
    grid = gk.Grid([(0, 90), (10, 40), (5, 5)], resolution=30, registration="pixel")
    assert [axis.tolist() for axis in grid.axes] == [[15, 45, 75], [25], [5]]
    assert (grid.extent, grid.bounds) == (((0, 90), (10, 40), (5, 5)), ((15, 75), (25, 25), (5, 5)))
    plane = gk.Grid([(0, 80), (10, 40)], resolution=30, registration="pixel")
    assert plane == gk.Grid([(0, 90), (10, 40)], shape=(3, 1), registration="pixel")
    assert plane == eval(repr(plane), {"Grid": gk.Grid})
    assert gk.Grid([(0, 90)], shape=3, registration="pixel") != gk.Grid([(15, 75)], shape=3)


@pytest.mark.parametrize(("lookup", "expected"), [("nearest", [1, 1, 2, 4]), ("linear", [1, 1.4, 1.6, 4])])
def test_a_point_is_on_a_grid_of_pixels_as_far_as_their_edges(lookup, expected, backend):
    grid, X = gk.Grid([(0, 30), (0, 10)], resolution=10, registration="pixel"), [0, 9, 11, 30, 30.01, -0.01]
    values, points = np.array([[1.0], [2.0], [4.0]]), np.c_[X, [0, 2, 7, 10, 5, 5]]
    found = look_up(grid, values, points, lookup, "nan", backend=backend)
    np.testing.assert_allclose(found, [*expected, np.nan, np.nan])


def raster(path, transform, size=(7, 5), crs="EPSG:32633"):
    rasterio = pytest.importorskip("rasterio")
    profile = {"width": size[0], "height": size[1], "count": 1, "dtype": "uint8", "crs": crs}
    with rasterio.open(path, "w", "GTiff", transform=rasterio.Affine(*transform), **profile) as written:
        return [written.xy(row, column) for column in range(size[0]) for row in range(size[1])]


def test_a_grid_like_a_raster_has_its_cells_and_crs(tmp_path, rng):
    for _ in range(20):
        (dx, dy), (left, top) = 10 ** rng.uniform(-4, 2, 2), rng.uniform(-1e3, 5e6, 2)
        dy, size = dy * rng.choice([-1, -1, 1]), rng.integers(1, 40, 2).tolist()
        centres = raster(tmp_path / "t.tif", (dx, 0, left, 0, dy, top), size)
        grid = gk.Grid.like(tmp_path / "t.tif")
        assert (grid.shape, grid.resolution, grid.crs) == (tuple(size), (dx, abs(dy)), "EPSG:32633")
        assert (grid.extent[0][0], grid.extent[1][int(dy < 0)]) == (left, top)
        np.testing.assert_allclose(grid.points(), sorted(centres), rtol=1e-15)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("transform", "message"),
    [
        ((30, 2, 5e5, 2, -30, 5e6), "is rotated"),
        ((1, 0, 0, 0, 1, 0), "does not say where"),
        (None, "cannot be read"),
    ],
)
def test_a_template_that_gives_no_grid_is_refused_by_name(tmp_path, transform, message):
    raster(tmp_path / "t.tif", transform or (30, 0, 0, 0, -30, 0))
    if transform is None:
        (tmp_path / "t.tif").write_text("no raster")
    with pytest.raises(ValueError, match=rf"t\.tif {message}"):
        gk.Grid.like(tmp_path / "t.tif")


def test_a_window_has_the_very_same_coordinates():
    grid = gk.Grid([(0.1, 7.7), (-3, 1)], shape=(1000, 37))
    part = window(window(grid, (slice(333, 1000), slice(5, 9))), (slice(1, None), slice(0, 2)))
    np.testing.assert_array_equal(part.points(), grid.points().reshape(1000, 37, 2)[334:, 5:7].reshape(-1, 2))


@pytest.mark.parametrize(
    ("bounds", "size", "error", "message"),
    [
        (SQUARE, {}, TypeError, "exactly one of shape and resolution"),
        (SQUARE, {"shape": 1}, ValueError, "at least 2"),
        (SQUARE, {"shape": (3, 3, 3)}, ValueError, "shape has 3 values"),
        (SQUARE, {"shape": 0, "registration": "pixel"}, ValueError, "at least 1"),
        (SQUARE, {"shape": 3, "registration": "cell"}, ValueError, "registration must be one of node, pixel"),
        (SQUARE, {"shape": 2.5}, TypeError, "whole number"),
        (SQUARE, {"resolution": 0}, ValueError, "resolution must be positive"),
        (SQUARE, {"resolution": 1e-300}, ValueError, "finer than float64"),
        ([(1, 0)], {"shape": 3}, ValueError, "low no greater than its high"),
        ([(0, np.inf)], {"shape": 3}, ValueError, "finite"),
        ([0, 1, 2], {"shape": 3}, ValueError, "pair per axis"),
    ],
)
def test_a_bad_grid_names_its_argument(bounds, size, error, message):
    with pytest.raises(error, match=message):
        gk.Grid(bounds, **size)


def test_a_grid_too_large_is_refused_with_its_size():
    grid = gk.Grid(SQUARE, resolution=1e-7)
    with pytest.raises(MemoryError, match="10,000,001 x 10,000,001 float64 result needs 800 TB"):
        gk.smooth(gk.Gaussian(gamma=1), grid, [[0, 0]], [1])
    with pytest.raises(MemoryError, match=r"need 1\.6 PB"):
        grid.points()


@pytest.mark.parametrize("lookup", ["nearest", "linear"])
@pytest.mark.parametrize("shape", [(9,), (5, 7), (3, 4, 2, 5)])
def test_lookup_matches_scipy(shape, lookup, backend, rng):
    grid = gk.Grid([(-1, 2)] * len(shape), shape=shape)
    values, X = rng.normal(size=(*shape, 2)), rng.uniform(-1.2, 2.2, (700, len(shape)))
    peer = RegularGridInterpolator(grid.axes, values, lookup, bounds_error=False)
    np.testing.assert_allclose(look_up(grid, values, X, lookup, "nan", backend=backend), peer(X), atol=1e-13)
    outside = np.isnan(peer(X)[:, 0]).sum()
    with pytest.warns(UserWarning, match=f"{outside} of 700 points are outside") as caught:
        edge = look_up(grid, values, X, lookup, "warn", backend=backend)
    assert len(caught) == 1
    np.testing.assert_allclose(edge, peer(X.clip(-1, 2)), atol=1e-13)


def test_a_blank_neighbour_does_not_blank_a_node(backend):
    grid = gk.Grid([(0.1, 0.8), (3, 3)], resolution=0.1)
    values = np.where(np.arange(8) % 2, np.arange(8.0), np.nan)[:, None]
    np.testing.assert_array_equal(
        look_up(grid, values, grid.points(), "linear", "raise", backend=backend), values[:, 0]
    )
