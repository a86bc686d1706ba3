"""Inverse distance weighting: its fast method, its search radius and its neighbour count."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import gpukern as gk
from gpukern import backends
from gpukern.backends.protocol import RadialStencil
from tests.models.test_interpolators import X, Y, fitted

TOL = {np.float32: 1e-5, np.float64: 1e-11}


def shepard(distances, y, power=2, radius=None, neighbours=None, weights=1):
    distances = np.maximum(distances, 1e-200)
    shares = weights * (distances.min(axis=1, keepdims=True) / distances) ** power
    shares *= distances <= (radius or np.inf)
    shares *= distances.argsort(axis=1, kind="stable").argsort(axis=1) < (neighbours or len(y))
    with np.errstate(invalid="ignore"):
        return shares @ y / shares.sum(axis=1)


def laid_out(layout, dim, rng, count=600):
    """Values of 0 and 1 on either side of the box, so that wrong weights do not average out."""
    points = rng.random((count, dim))
    if layout == "clusters":
        points = 0.003 * points + np.where(points[:, :1] > 0.5, 0.8, 0.2)
    elif layout == "lines":  # through nodes, and with samples on some
        points[:, 0] = rng.integers(5, size=count) / 4
        points[:20] = rng.integers(9, size=(20, dim)) / 8
    elif layout == "beyond":
        points = np.r_[5 * points - 2, np.full((1, dim), 1e4)]
    elif layout == "apart":
        points[:, -1] += 3
    return points, 1.0 * (points[:, 0] > 0.5)


def assert_spread_is_within_tol(layout, dim, power, dtype, rng, **options):
    points, y = laid_out(layout, dim, rng)
    weights, shape = rng.uniform(0.1, 1, len(y)), (33, 25, 9)[:dim]
    options |= {"bounds": [(0, 1)] * dim, "shape": shape, "dtype": dtype, "method": "spread", "assess": False}
    model = gk.GridRegressor(interpolator="idw", power=power, **options).fit(points, y, weights)
    expected = shepard(cdist(model.grid_.points(), points), y, power, weights=weights)
    assert model.plan_.method == "spread"
    np.testing.assert_allclose(model.values_.ravel(), expected, rtol=0, atol=TOL[dtype])


@pytest.mark.full_unless(cell=lambda dim, power, dtype: (dim, power, dtype) == (2, 2, np.float32))
@pytest.mark.parametrize("power", [0.5, 2, 2.5, 20])
@pytest.mark.parametrize("dim", [1, 2])
@pytest.mark.filterwarnings("ignore:all the samples are outside")
@pytest.mark.parametrize("layout", ["even", "clusters", "lines", "beyond", "apart"])
def test_spread_is_within_tol_of_every_pair(layout, dim, power, dtype, rng):
    assert_spread_is_within_tol(layout, dim, power, dtype, rng, backend="numpy")


@pytest.mark.full_unless(cell=lambda dim, power: (dim, power) == (2, 2))
@pytest.mark.parametrize(("dim", "power"), [(1, 1), (2, 2), (2, 2.5), (2, 7), (3, 3)])
def test_spread_serves_on_every_backend(dim, power, backend, rng):
    assert_spread_is_within_tol("lines", dim, power, np.float32, rng, backend=backend)


@pytest.mark.full_unless(cell=lambda power: power == 3)
@pytest.mark.parametrize("power", [0.1, 1, 3, 8, 20])
def test_each_pair_has_its_weight_within_tol(power):
    kernel, grid = fitted("idw", power=power, assess=False).kernel_, gk.Grid([(0, 2), (0, 1)], shape=(90, 50))
    arguments = kernel, grid, np.tile([0.613, 0.377], (3000, 1)), np.ones(3000)
    found = gk.kernel_sum(*arguments, method="spread", backend="numpy").ravel()
    heights = found * cdist(grid.points(), arguments[2][:1])[:, 0] ** power
    assert np.ptp(heights) < 2e-11 * heights.mean()


def test_many_samples_are_planned_in_seconds_not_hours(rng):
    points = rng.random((200_000, 2), np.float32)
    fast, direct = (
        gk.GridRegressor(interpolator="idw", shape=2048, method=method, backend="numba").plan(
            points, points[:, 0]
        )
        for method in ("auto", "direct")
    )
    assert (fast.method, direct.method) == ("spread", "direct") and direct.seconds > 50 * fast.seconds


@pytest.mark.full
def test_spread_keeps_to_a_budget_and_to_chunks(tmp_path, rng):
    points, y = laid_out("even", 2, rng, 5000)
    np.savetxt(tmp_path / "s.csv", np.c_[points, y], delimiter=",", header="x,y,z", comments="")
    options = {"interpolator": "idw", "shape": 300, "assess": False, "backend": "numba"}
    exact = gk.build(tmp_path / "s.csv", method="direct", dtype="float64", **options).values_
    for limit in ({"memory": "3MB"}, {"chunks": 100}):
        found = gk.build(tmp_path / "s.csv", method="spread", **options, **limit).values_
        np.testing.assert_allclose(found, exact, rtol=0, atol=1e-5)


#: By radius, neighbours and power: GDAL 3.10's invdistnn at every tenth node across and fifth node up.
GDAL = {
    (0.12, None, 2): [
        [0.2313324376, 0.6462610093, np.nan],
        [0.2136520925, np.nan, 1.223744973],
        [np.nan, np.nan, np.nan],
    ],
    (0.15, 3, 3): [
        [0.2313324376, 0.6443076969, 1.3139724675],
        [0.2085032487, 0.5540809883, 1.2343421487],
        [-0.6420476673, 0.0342220582, np.nan],
    ],
}


@pytest.mark.parametrize(("radius", "neighbours", "power"), GDAL)
def test_a_search_gives_what_gdal_gave(radius, neighbours, power):
    found = fitted("idw", radius=radius, neighbours=neighbours, power=power, assess=False).values_
    np.testing.assert_allclose(found[::10, ::5], GDAL[radius, neighbours, power], atol=1e-10)


@pytest.mark.full_unless(cell=lambda neighbours, dtype: neighbours in (None, 4) and dtype == np.float32)
@pytest.mark.parametrize(("radius", "neighbours"), [(0.12, None), (0.15, 4), (None, 5), (None, 999)])
def test_a_search_takes_the_nearest_samples_within_its_radius(radius, neighbours, backend, dtype, rng):
    points, y, weights = np.r_[X, [[1, 0.5]] * 2], np.r_[Y, 1, 2], rng.uniform(1, 2, len(Y) + 2)
    search = {"radius": radius, "neighbours": neighbours, "power": 2.5}
    model = fitted("idw", points, y, weights, backend=backend, dtype=dtype, assess=False, **search)
    expected = shepard(cdist(model.grid_.points(), points), y, weights=weights, **search)
    assert np.isnan(expected).any() == (radius is not None)
    np.testing.assert_allclose(model.values_.ravel(), expected, rtol=0, atol=TOL[dtype])


@pytest.mark.parametrize("search", [{}, {"method": "nearby"}, {"neighbours": 9}])
def test_a_sample_at_the_radius_itself_counts(search):
    options = {"bounds": [(0, 0.6)], "shape": 7, "radius": 0.2, "assess": False}
    found = fitted("idw", [[0.1], [0.6]], [1, 2], **options, **search).values_
    np.testing.assert_allclose(found, [1, 1, 1, 1, 2, 2, 2])


@pytest.mark.parametrize("neighbours", [None, 3])
@pytest.mark.parametrize("space", ["unit box", "sphere"])
def test_a_radius_is_measured_as_other_lengths_are(space, neighbours):
    def placed(points):
        if space == "unit box":
            return points / [2, 1]
        lon, lat = np.radians(points).T
        return gk.Sphere().radius * np.c_[np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)]

    options = (
        {"normalize": True, "radius": 0.09}
        if space == "unit box"
        else {"geometry": gk.Sphere(), "radius": 14}
    )
    model = fitted("idw", neighbours=neighbours, assess=False, **options)
    expected = shepard(cdist(placed(model.grid_.points()), placed(X)), Y, 2, options["radius"], neighbours)
    assert np.isnan(expected).any()
    np.testing.assert_allclose(model.values_.ravel(), expected, atol=1e-9)


def test_the_held_out_error_and_the_file_are_those_of_the_search(tmp_path):
    distances = cdist(X, X) + np.diag(np.full(len(X), np.inf))
    model = fitted("idw", radius=0.12, cv="loo")
    errors = shepard(distances, Y, radius=0.12) - Y
    expected = np.hypot(np.sqrt(np.nanmean(errors**2)), model.held_out_.lookup_rmse[0])
    assert model.held_out_.rmse[0] == pytest.approx(expected)
    model.save(tmp_path / "m.npz")
    assert gk.load(tmp_path / "m.npz").provenance()["interpolator"] == "idw, power 2, radius 0.12"
    assert fitted("idw", neighbours=4).held_out_.rmse[0] < 0.7 * fitted("idw").held_out_.rmse[0]


@pytest.mark.parametrize(
    ("interpolator", "options", "message"),
    [
        ("idw", {"radius": 0}, "`radius` must be positive"),
        ("idw", {"neighbours": 0}, "neighbours`? must be"),
        ("barnes", {"radius": 1}, "`radius` applies to the interpolator idw"),
    ],
)
def test_a_search_that_makes_no_sense_is_refused(interpolator, options, message):
    with pytest.raises(ValueError, match=message):
        fitted(interpolator, **options)


@pytest.mark.full_unless(cell=lambda power, dim: (power, dim) == (2, 2))
@pytest.mark.parametrize(("power", "dim"), [(1, 1), (2, 2), (1.5, 2), (3.7, 3)])
def test_a_stamp_with_a_pole_keeps_the_digits_of_a_short_way_to_a_node(power, dim, backend, rng):
    positions = np.vstack([rng.uniform(7, 12, (20, dim)), np.full(dim, 9 - 1e-6), np.full(dim, 11.0)])
    stencil, shape = RadialStencil(16, (1 / 8,) * dim, (1.0, -0.3), power, 1e-8), (20,) * dim
    r = (cdist(positions, np.indices(shape).reshape(dim, -1).T) / 8).clip(1e-8, 1)
    expected = ((1 - r) * (1.3 - 0.6 * r) / r ** (power // 1) + r**-power - r ** -(power // 1)).sum(axis=0)
    own = backends.choose(backend, 0)
    with own.active():
        lattice, values = (
            own.upload(np.full(*both, np.float32)) for both in [((1, *shape), 0), ((22, 1), 1)]
        )
        own.scatter(
            stencil, own.binned(stencil, own.upload(positions), lattice.shape, lattice.dtype), values, lattice
        )
        np.testing.assert_allclose(own.to_host(lattice).ravel(), expected, rtol=5e-6, atol=2e-6)
