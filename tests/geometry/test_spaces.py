"""Sums, smooths and matrices on the sphere and along periods."""

import numpy as np
import pyproj
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial import cKDTree

import gpukern as gk
from tests import oracle

EARTH, HOURS, TORUS = gk.Sphere(), gk.Periodic((24, None)), gk.Periodic(1)
GLOBE = [(-180, 180), (-90, 90)]


def within(rng, count, bounds):
    return rng.uniform(*np.transpose(bounds), (count, len(bounds)))


def test_a_distance_on_the_sphere_is_the_chord_of_the_geodesic(rng):
    X, Y = within(rng, 50, GLOBE), within(rng, 50, [(0, 360), (-90, 90)])
    arcs = pyproj.Geod(a=6371.0088, f=0).inv(*X.T, *Y.T)[2]
    chords = 2 * 6371.0088 * np.sin(arcs / 6371.0088 / 2)
    np.testing.assert_allclose(gk.sqdist(X, Y, geometry=EARTH).diagonal(), chords**2, rtol=1e-11)


def test_a_pole_is_one_place_and_the_date_line_is_no_edge():
    places = [[0, 90], [123, 90], [180, 10], [-180, 10], [540, 10]]
    squared = gk.sqdist(places, geometry=EARTH)
    assert not squared[:2, :2].any() and not squared[2:, 2:].any()


def test_a_periodic_distance_is_that_of_scipys_torus(rng):
    X, Y = rng.random((40, 2)), rng.random((30, 2))
    expected = cKDTree(Y, boxsize=1).query(X, k=30)[0]
    np.testing.assert_allclose(np.sort(gk.sqdist(X + 3, Y - 1, geometry=TORUS)), expected**2, atol=1e-14)


@pytest.mark.full_unless(cell=lambda geometry, dtype: (geometry == EARTH) == (dtype == np.float32))
@pytest.mark.parametrize(
    ("geometry", "k", "bounds"),
    [
        (EARTH, gk.Gaussian(bandwidth=2000), GLOBE),
        (HOURS, gk.Gaussian(bandwidth=(9, 0.3)), [(-24, 48), (0, 1)]),
    ],
    ids=["sphere", "hours"],
)
def test_every_operation_keeps_the_contract(geometry, k, bounds, backend, dtype, rng):
    X, Y, values = within(rng, 20, bounds), within(rng, 70, bounds), rng.normal(size=70)
    options = {"geometry": geometry, "backend": backend, "dtype": dtype}
    with oracle.measuring_in(geometry):
        oracle.assert_matrix(gk.kernel_matrix(k, X, Y, **options), k, X, Y)
        oracle.assert_smooth(gk.smooth(k, X, Y, values, **options), k, X, Y, values)
        oracle.assert_sum(gk.prepare(3 * k, X, Y, **options).sum(values), 3 * k, X, Y, values)


#: The geometry, the kernel, the grid's bounds and the samples'.
MAPS = {
    "globe": (EARTH, gk.Gaussian(bandwidth=900), [(0, 360), (-90, 90)], GLOBE),
    "wider than the globe": (EARTH, 3 * gk.Gaussian(bandwidth=9000), GLOBE, GLOBE),
    "mostly sea": (EARTH, gk.Gaussian(bandwidth=150), [(-26, 49), (34, 72)], [(-10, 10), (40, 50)]),
    "date line": (EARTH, gk.Gaussian(bandwidth=50), [(175, 185), (-20, -12)], [(-190, -170), (-22, -10)]),
    "ten metres": (EARTH, gk.Gaussian(bandwidth=0.01), *[[(10, 10.002), (60, 60.001)]] * 2),
    "pole": (EARTH, gk.Gaussian(bandwidth=30), [(-180, 180), (-90, -87)], [(0, 360), (-90, -86)]),
    "hours": (HOURS, gk.Gaussian(bandwidth=(0.6, 0.1)), [(-12, 30), (0, 1)], [(0, 24), (0, 1)]),
    "one hour": (HOURS, gk.Gaussian(bandwidth=(0.6, 0.1)), [(-12, 12), (0, 1)], [(-0.1, 0.1), (0, 1)]),
    "torus": (TORUS, gk.Gaussian(bandwidth=0.04), [(0, 1), (0.2, 0.3)], [(-3, 3)] * 2),
}


@pytest.mark.full_unless(
    cell=lambda name, method, backend, dtype: (
        backend == "numpy" or (name in ("globe", "hours") and dtype == np.float32 and method == "spread")
    )
)
@pytest.mark.parametrize("method", ["spread", "nearby"])
@pytest.mark.parametrize("name", MAPS)
def test_the_fast_methods_keep_the_contract_on_a_grid(name, method, backend, dtype, rng):
    geometry, k, bounds, box = MAPS[name]
    grid, samples, values = gk.Grid(bounds, shape=(25, 13)), within(rng, 400, box), rng.normal(size=400)
    options = {"geometry": geometry, "method": method, "backend": backend, "dtype": dtype}
    with oracle.measuring_in(geometry):
        oracle.assert_smooth(
            gk.smooth(k, grid, samples, values, **options), k, grid.points(), samples, values
        )
        oracle.assert_sum(
            gk.kernel_sum(k, grid, samples, values, **options), k, grid.points(), samples, values
        )


@pytest.mark.parametrize(
    ("geometry", "k", "bounds"),
    [
        (EARTH, gk.Matern(bandwidth=700) + gk.Wendland(bandwidth=3000), GLOBE),
        (EARTH, gk.Gaussian(bandwidth=(1500, 1500, 2)), [*GLOBE, (0, 9)]),
        (TORUS, gk.Wendland(bandwidth=0.4), [(-2, 2)] * 2),
        (HOURS, gk.Laplacian(bandwidth=(0.2, 0.1)), [(0, 48), (0, 1)]),
        (
            gk.Periodic((None, None, 24)),
            gk.Gaussian(bandwidth=(3, 1, 1), angle=30),
            [(0, 9), (0, 9), (0, 48)],
        ),
    ],
    ids=["sum", "depth", "compact", "l1", "turned"],
)
@pytest.mark.parametrize("method", ["direct", "nearby"])
def test_other_kernels_and_further_axes_keep_it_too(geometry, k, bounds, method, rng):
    samples, values = within(rng, 300, bounds), rng.normal(size=300)
    points, grid = within(rng, 100, bounds), gk.Grid(bounds, shape=6)
    for where, rows in ((points, points), (grid, grid.points())):
        found = gk.smooth(k, where, samples, values, geometry=geometry, method=method, backend="numpy")
        with oracle.measuring_in(geometry):
            oracle.assert_smooth(found, k, rows, samples, values)


@settings(max_examples=15)
@given(st.floats(-400, 400), st.floats(-90, 90), st.floats(0, 3.5), st.integers(0, 99))
def test_a_map_anywhere_at_any_bandwidth_keeps_the_contract(east, north, log_width, seed):
    rng, k = np.random.default_rng(seed), gk.Gaussian(bandwidth=10**log_width)
    half = 8 * k.bandwidth / 111
    bounds = [(east - half, east + half), (max(north - half, -90), min(north + half, 90))]
    grid, samples, values = gk.Grid(bounds, shape=9), within(rng, 60, bounds), rng.normal(size=60)
    found = gk.smooth(k, grid, samples, values, geometry=EARTH, method="spread", backend="numpy")
    with oracle.measuring_in(EARTH):
        oracle.assert_smooth(found, k, grid.points(), samples, values)


@pytest.mark.parametrize("geometry", [EARTH, gk.Periodic((360, None))], ids=["sphere", "periodic"])
def test_a_small_budget_and_a_prepared_plan_give_the_same_map(geometry, rng):
    k, grid = gk.Gaussian(bandwidth=400 if geometry == EARTH else 4), gk.Grid(GLOBE, shape=(90, 40))
    samples, values = within(rng, 3000, GLOBE), rng.normal(size=(3000, 2))
    options = {"geometry": geometry, "backend": "numpy", "method": "nearby", "dtype": np.float32}
    plan, some = gk.prepare(k, grid, samples, **options), slice(None, None, 37)
    for found in gk.smooth(k, grid, samples, values, memory="600kB", **options), plan.smooth(values):
        with oracle.measuring_in(geometry):
            oracle.assert_smooth(found.reshape(-1, 2)[some], k, grid.points()[some], samples, values)


@pytest.mark.parametrize(("geometry", "distance"), [(EARTH, 500), (gk.Periodic((360, None)), 6)])
@pytest.mark.parametrize("nodes", [12, 150])
def test_max_distance_is_measured_in_the_geometry(geometry, distance, nodes, rng):
    grid, samples = gk.Grid(GLOBE, shape=nodes), within(rng, 200, [(0, 360), (-90, 90)])
    k = gk.Gaussian(bandwidth=distance)
    found = gk.smooth(k, grid, samples, np.ones(200), distance, geometry=geometry, backend="numpy")
    with oracle.measuring_in(geometry):
        nearest = np.linalg.norm(oracle.differences(grid.points(), samples), axis=2).min(axis=1)
    np.testing.assert_array_equal(np.isnan(found).ravel(), nearest > distance)


def test_a_large_map_is_planned_by_a_fast_method(rng):
    grid, samples = gk.Grid(GLOBE, resolution=0.1), within(rng, 200_000, GLOBE).astype(np.float32)
    for k, geometry in (
        (gk.Gaussian(bandwidth=100), EARTH),
        (gk.Gaussian(bandwidth=1), gk.Periodic((360, None))),
        (gk.Gaussian(bandwidth=(3, 1), angle=40), None),
    ):
        assert gk.plan(k, grid, samples, geometry=geometry, backend="numba").method == "spread"


def test_default_bounds_take_the_short_way_round():
    np.testing.assert_array_equal(
        EARTH.box(np.array([[170.0, 1], [-175, 2], [179, 5]])), [[170, 185], [1, 5]]
    )
    np.testing.assert_array_equal(EARTH.box(np.array([[350.0, 1], [5, 2], [355, 5]])), [[-10, 5], [1, 5]])
    np.testing.assert_array_equal(EARTH.box(np.array([[-100.0, 1], [100, 2], [0, 5]])), [[-100, 100], [1, 5]])
    np.testing.assert_array_equal(EARTH.unwrapped([(170, -170), (0, 1)]), [[170, 190], [0, 1]])


@pytest.mark.parametrize(
    ("k", "points", "geometry", "message"),
    [
        (gk.Gaussian(gamma=1), [[-20, 170]], EARTH, "latitude of 170.*may be swapped"),
        (gk.Gaussian(gamma=1), gk.Grid([(0, 9), (0, 180)], shape=9), EARTH, "the grid has a latitude of 180"),
        (gk.Gaussian(gamma=(1, 2)), [[0, 0]], EARTH, "the same in every direction"),
        (gk.Laplacian(gamma=1), [[0, 0]], EARTH, "use Exponential"),
        (gk.Linear(), [[0, 0]], HOURS, "reads the coordinates"),
        (gk.Gaussian(gamma=(1, 2), angle=9), [[0, 0]], HOURS, "neither may have a period"),
        (gk.Gaussian(gamma=1), [[0, 0]], gk.Periodic((24,)), "give None for an axis"),
        (gk.Gaussian(gamma=1), [[0, 0]], "sphere", r"geometry must be None, gk.Sphere\(\)"),
    ],
)
def test_what_has_no_meaning_in_a_geometry_is_refused_by_name(k, points, geometry, message):
    with pytest.raises((TypeError, ValueError), match=message):
        gk.smooth(k, points, [[1, 2]], [3], geometry=geometry)


@pytest.mark.parametrize("period", [0, -1, (None, None), (1, np.inf), "day"])
def test_a_period_must_be_positive(period):
    with pytest.raises((TypeError, ValueError), match="period must be"):
        gk.Periodic(period)


@pytest.mark.full_unless(cell=lambda backend, geometry: backend == "numpy" or geometry == TORUS)
@pytest.mark.parametrize(
    ("geometry", "bounds"),
    [
        (EARTH, [(-180, 360), (-90, 90)]),
        (HOURS, [(-24, 48), (0, 9)]),
        (TORUS, [(-2, 2)] * 2),
        (gk.Periodic(2), [(0, 5)] * 6),
    ],
    ids=["sphere", "hours", "torus", "six periods"],
)
def test_the_nearest_samples_are_nearest_in_the_geometry(geometry, bounds, backend, rng):
    points, samples = within(rng, 30, bounds), np.tile(within(rng, 20, bounds), (2, 1))
    with oracle.measuring_in(geometry):
        truth = np.linalg.norm(oracle.differences(points, samples), axis=2)
    for k in (1, 5, 40):
        distances, indices = gk.nearest(points, samples, k, geometry=geometry, backend=backend)
        np.testing.assert_array_equal(indices, np.argsort(truth, kind="stable")[:, :k])
        np.testing.assert_allclose(distances, np.sort(truth)[:, :k], rtol=1e-11)
