"""Every method keeps the contract at every node, on every backend."""

import tracemalloc
import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial import cKDTree
from scipy.special import logsumexp

import gpukern as gk
from gpukern.methods.lattice import far
from gpukern.operations.estimates import far_from_samples, held_out_smooth, local_linear, log_kernel_sum
from tests import oracle, zoo

FAST = ["spread", "separable", "nearby"]
SHAPES = {1: (301,), 2: (45, 70), 3: (9, 14, 19)}
LAYOUTS = ["uniform", "clustered", "collinear", "gappy", "duplicated", "outside"]
F4, F8 = np.float32, np.float64


def layout(name, rng, count, dim):
    points = rng.random((count, dim))
    if name == "clustered":
        return rng.random((3, dim))[rng.integers(3, size=count)] + 0.01 * rng.normal(size=(count, dim))
    if name == "collinear":
        return 0.1 + points[:, :1] * rng.random(dim) * 0.8
    if name == "gappy":
        return np.where(points < 0.5, points * 0.3, 0.85 + points * 0.15)
    if name == "duplicated":
        return points[rng.integers(min(5, count), size=count)]
    return points * 3 - 1.7 if name == "outside" else points


def unit_grid(shape):
    return gk.Grid([(0, 1)] * len(shape), shape=shape)


@pytest.fixture
def far_field(monkeypatch):
    """Makes the lattice repair the choice however few the nodes, and lists its runs."""
    runs, run = [], far.run
    monkeypatch.setattr(far, "seconds", lambda *arguments: 0.0)
    monkeypatch.setattr("gpukern.methods.nearby.preparation_seconds", lambda *arguments: 0.0)
    monkeypatch.setattr(far, "run", lambda *arguments: runs.append(run(*arguments)))
    return runs


@pytest.mark.full_unless(
    cell=lambda method, dim, backend, dtype: (
        dim == 2 or (dtype is F4 and (method == "spread" or (method == "nearby" and backend != "numba")))
    )
)
@pytest.mark.parametrize("dim", [1, 2, 3])
@pytest.mark.parametrize("method", ["direct", *FAST])
def test_smooths_and_sums_on_a_grid(method, dim, backend, dtype, rng):
    grid, k = unit_grid(SHAPES[dim]), gk.Gaussian(bandwidth=(0.08, 0.05, 0.11)[:dim] if dim < 3 else 0.2)
    Y, t, w = rng.random((300, dim)) * 0.8 - 0.25, rng.normal(size=(300, 2)), rng.random(300) ** 4
    options = {"method": method, "backend": backend, "dtype": dtype}
    means = gk.smooth(k, grid, Y, t, sample_weight=w, **options)
    assert (means.shape, means.dtype) == ((*grid.shape, 2), dtype)
    oracle.assert_smooth(means, k, grid.points(), Y, t, w)
    oracle.assert_sum(gk.kernel_sum(3 * k, grid, Y, t, **options), 3 * k, grid.points(), Y, t)


@pytest.mark.full
@settings(max_examples=60)
@given(
    st.sampled_from([gk.Gaussian] * 4 + [gk.Laplacian, gk.Exponential, gk.Matern, gk.Wendland]),
    st.sampled_from(LAYOUTS),
    st.sampled_from([1, 2, 2, 3]),
    st.sampled_from([np.float32, np.float64]),
    st.integers(0, 2**32),
)
def test_any_layout_and_bandwidth(kind, name, dim, dtype, seed):
    rng = np.random.default_rng(seed)
    grid, count = unit_grid(SHAPES[dim]), int(rng.choice([1, 9, 250]))
    k = kind(
        bandwidth=np.exp(rng.uniform(np.log(0.1 / max(grid.shape)), np.log(10))) * rng.uniform(1, 2, dim)
    )
    Y, t = layout(name, rng, count, dim), rng.normal(size=count)
    for method in ["auto", "direct", *FAST]:
        options = {"method": method, "backend": "numba", "dtype": dtype}
        try:
            if gk.plan(k, grid, Y, t, **options).seconds > 0.25:
                continue  # a lattice far finer than the grid
        except ValueError as error:
            assert method in FAST and "cannot serve" in str(error)
            continue
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".* are NaN")
            oracle.assert_smooth(gk.smooth(k, grid, Y, t, **options), k, grid.points(), Y, t)
        oracle.assert_sum(gk.kernel_sum(k, grid, Y, t, **options), k, grid.points(), Y, t)


@pytest.mark.parametrize(
    ("kind", "name", "dtype", "seed"),
    [
        (gk.Gaussian, "uniform", F4, 0),
        (gk.Gaussian, "clustered", F8, 1),
        (gk.Laplacian, "collinear", F4, 2),
        (gk.Gaussian, "gappy", F4, 3),
        (gk.Wendland, "duplicated", F4, 4),
        (gk.Matern, "outside", F4, 5),
    ],
)
@pytest.mark.full
def test_each_layout_at_one_bandwidth(kind, name, dtype, seed):
    test_any_layout_and_bandwidth.hypothesis.inner_test(kind, name, 2, dtype, seed)


@pytest.mark.parametrize("method", ["direct", "separable", "nearby"])
def test_a_tenth_of_a_cell_far_from_the_origin(method, backend, dtype, rng):
    grid = gk.Grid([(500000.12, 500000.12 + 0.3 * 1500), (5200000.34, 5200000.34 + 0.6)], resolution=0.3)
    nodes, k = grid.points(), gk.Gaussian(bandwidth=0.03)
    Y = np.repeat(nodes[rng.integers(len(nodes), size=60)], 3, axis=0) + rng.normal(size=(180, 2)) * 0.08
    t = rng.normal(size=180)
    oracle.assert_smooth(
        gk.smooth(k, grid, Y, t, method=method, backend=backend, dtype=dtype), k, nodes, Y, t
    )


@pytest.mark.full_unless(
    cell=lambda dim, backend, dtype: (
        (dim, dtype) == (2, F4) or (backend, dim) == ("numba", 2) or (backend, dim) == ("numpy", 1)
    )
)
@pytest.mark.parametrize("dim", [1, 2, 3])
def test_far_nodes_get_their_true_value_from_the_lattice(dim, backend, dtype, rng, far_field):
    grid = gk.Grid([(5e5, 5e5 + 1)] * dim, shape=SHAPES[dim])
    k, Y = gk.Gaussian(bandwidth=(0.004, 0.015, 0.07)[dim - 1]), layout("gappy", rng, 120, dim)[:, :dim] + 5e5
    Y, t = Y[Y[:, 0] < 5e5 + 0.5] if dim == 3 else Y, rng.normal(size=120)
    options = {
        "method": "separable" if dtype == np.float32 and dim == 2 else "spread",
        "backend": backend,
        "dtype": dtype,
    }
    oracle.assert_smooth(gk.smooth(k, grid, Y, t[: len(Y)], **options), k, grid.points(), Y, t[: len(Y)])
    logs, entries = log_kernel_sum(k, grid, Y, **options).ravel(), oracle.log_matrix(k, grid.points(), Y)
    allowed = oracle.default_tol(logs) * oracle.allowance(k, entries.max(axis=1))
    assert (np.abs(logs - logsumexp(entries, axis=1)) <= allowed).all()
    assert len(far_field) == 2


@pytest.mark.full_unless(cell=lambda k, dtype: isinstance(k, gk.Exponential) == (dtype is F4))
@pytest.mark.parametrize("k", [gk.Exponential(gamma=(9, 14)), gk.Matern(nu=2.5, bandwidth=0.2)], ids=zoo.name)
def test_mixtures_of_gaussians(k, backend, dtype, rng):
    grid, Y, t = unit_grid((20, 33)), rng.random((150, 2)) * 0.6, rng.normal(size=150)
    Y[0] = grid.points()[40]
    result = gk.smooth(k, grid, Y, t, method="spread", backend=backend, dtype=dtype)
    oracle.assert_smooth(result, k, grid.points(), Y, t)


@pytest.mark.full_unless(
    cell=lambda k, backend: backend == "numpy" or isinstance(k, gk.Wendland | gk.Laplacian)
)
@pytest.mark.parametrize("k", [*zoo.COMPACT[::3], gk.Laplacian(gamma=40), gk.Matern(gamma=90)], ids=zoo.name)
def test_other_kernels_touch_only_nearby_samples(k, backend, rng):
    grid, Y, t = (
        gk.Grid([(0, 4), (0, 3)], shape=(40, 30)),
        rng.random((900, 2)) * (4, 3),
        rng.normal(size=900),
    )
    for method in ["nearby", *["separable"] * isinstance(k, gk.Laplacian)]:
        result = gk.smooth(k, grid, Y, t, method=method, backend=backend, dtype="float32")
        oracle.assert_smooth(result, k, grid.points(), Y, t)


def test_a_million_samples_at_8_bandwidths_rival_one_at_6(rng):
    Y, t = np.r_[np.full(1_000_000, 8.0), -6.0], np.r_[np.ones(1_000_000), 0]
    share = 1e6 * np.exp(-32) / (1e6 * np.exp(-32) + np.exp(-18))
    grid = gk.Grid([(0, 1), (0, 1)], shape=2)
    for method in FAST:
        result = gk.smooth(gk.Gaussian(bandwidth=1), grid, np.c_[Y, 0 * Y], t, method=method, dtype="float32")
        assert result[0, 0] == pytest.approx(share, abs=1e-5)


@pytest.mark.parametrize("dim", [1, 2, 3])
def test_crowded_samples_sum_without_bias(dim, backend, rng):
    count = {"numba": 400_000, "numpy": 20_000, "cuda": 20_000}[backend] // dim**2
    grid, k, Y = unit_grid((3,) * dim), gk.Gaussian(bandwidth=0.3), 0.5 + 0.2 * rng.normal(size=(count, dim))
    Y[count // 2 :] = Y[0]
    sums = gk.kernel_sum(k, grid, Y, np.ones(count), method="spread", backend=backend, dtype="float32")
    oracle.assert_sum(sums, k, grid.points(), Y, np.ones(count))


@pytest.mark.parametrize("method", FAST)
def test_sums_with_zero_and_very_unequal_weights(method, backend, rng):
    grid, k, Y = unit_grid((30, 30)), gk.Gaussian(bandwidth=0.05), rng.random((200, 2))
    w = np.c_[Y[:, 0] < 0.3, np.zeros(200), np.where(Y[:, 1] > 0.9, 1e12, -1e-3)]
    sums = gk.kernel_sum(k, grid, Y, w, method=method, backend=backend, dtype="float32")
    oracle.assert_sum(sums[..., ::2], k, grid.points(), Y, w[:, ::2])
    assert not sums[..., 1].any()


@pytest.mark.full_unless(cell=lambda method, dtype: (method == "spread") == (dtype is F4))
@pytest.mark.parametrize("method", ["spread", "nearby"])
def test_scattered_points_and_leaving_one_out(method, backend, dtype, rng):
    k, Y, t = gk.Gaussian(bandwidth=(0.05, 0.08)), rng.random((260, 2)), rng.normal(size=260)
    Y[1], Y[2], X = Y[0], (3, -2), rng.normal(size=(200, 2))
    options = {"method": method, "backend": backend, "dtype": dtype}
    oracle.assert_smooth(gk.smooth(k, X, Y, t, **options), k, X, Y, t)
    w = rng.random(260) * (np.arange(260) != 5)
    held_out = held_out_smooth(k, Y, t, sample_weight=w, **options)
    for i in range(260):
        oracle.assert_smooth(held_out[i], k, Y[i : i + 1], Y, t, w * (np.arange(260) != i))


def test_leaving_out_spatial_blocks_reaches_past_them(backend, rng):
    k, Y, t = gk.Gaussian(bandwidth=0.01), rng.random((900, 2)), rng.normal(size=900)
    groups = (Y * 2).astype(int) @ (2, 1)
    held_out = held_out_smooth(k, Y, t, groups=groups, method="nearby", backend=backend)
    for group in range(4):
        own = groups == group
        oracle.assert_smooth(held_out[own], k, Y[own], Y[~own], t[~own])


@pytest.mark.full_unless(cell=lambda k, backend: isinstance(k, gk.Gaussian) or backend == "numpy")
@pytest.mark.parametrize("k", [gk.Gaussian(bandwidth=(0.1, 0.15)), gk.Matern(bandwidth=0.1)], ids=zoo.name)
def test_local_planes_agree_across_methods(k, backend, rng):
    grid, Y = unit_grid((25, 18)), rng.random((500, 2))
    t = np.sin(5 * Y[:, 0]) + Y[:, 1] + 0.1 * rng.normal(size=500)
    truth = local_linear(k, grid, Y, t, gradients=True, method="direct", backend="numpy")
    for method, where in [("spread", grid), ("nearby", grid), ("spread", grid.points())][
        : 3 - 2 * (backend == "cuda")
    ]:
        found = local_linear(k, where, Y, t, gradients=True, method=method, backend=backend, dtype="float32")
        for a, b, unit in zip(found, truth, (1, 0.1), strict=True):
            np.testing.assert_allclose(a.reshape(b.shape), b, rtol=0, atol=1e-5 * np.ptp(t) / unit)


def test_far_local_planes_agree_with_direct(rng, far_field):
    grid, k, Y = unit_grid((40, 40)), gk.Gaussian(bandwidth=0.05), rng.random((400, 2)) * 0.3
    found, truth = (local_linear(k, grid, Y, Y @ (2, -3), method=method) for method in ("spread", "direct"))
    np.testing.assert_allclose(found, truth, atol=1e-9)
    assert far_field


@pytest.mark.full_unless(cell=lambda method, backend: backend == "numba" or method == "spread")
@pytest.mark.parametrize("method", FAST)
def test_a_small_budget_divides_rows_and_samples(method, backend, rng):
    grid, k = unit_grid((50, 60)), gk.Gaussian(bandwidth=0.04)
    Y, t = rng.random((4000, 2)) * (0.5, 1), rng.normal(size=4000)
    options = {"method": method, "backend": backend, "memory": "400kB", "dtype": "float32"}
    assert gk.plan(k, grid, Y, t, **options).memory <= 400_000
    oracle.assert_smooth(gk.smooth(k, grid, Y, t, **options), k, grid.points(), Y, t)


@pytest.mark.full_unless(
    cell=lambda method, backend: method == "spread" or (backend == "numba" and method != "separable")
)
@pytest.mark.parametrize("backend", ["numpy", "numba"])
@pytest.mark.parametrize(("method", "side"), [("direct", 40), *((method, 600) for method in FAST)])
def test_working_memory_stays_within_the_budget(method, side, backend, rng):
    side, budget = side // (1 + 3 * (method == "nearby")), 8_000_000
    arguments = (
        gk.Gaussian(bandwidth=0.01),
        unit_grid((side, side)),
        rng.random((100_000, 2)),
        rng.random(100_000),
    )
    gk.smooth(
        arguments[0],
        unit_grid((9, 9)),
        arguments[2][:999],
        arguments[3][:999],
        method=method,
        backend=backend,
    )
    tracemalloc.start()
    try:
        result = gk.smooth(*arguments, method=method, backend=backend, memory=budget)
        assert tracemalloc.get_traced_memory()[1] - result.nbytes <= budget
    finally:
        tracemalloc.stop()


@pytest.mark.full_unless(cell=lambda name, dim: dim < 3 or name == "outside")
@pytest.mark.parametrize("dim", [1, 2, 3])
@pytest.mark.parametrize("name", ["clustered", "outside"])
def test_far_from_samples_is_exact(name, dim, rng):
    grid, Y = unit_grid({1: (9000,), 2: (210, 190), 3: (40, 35, 30)}[dim]), layout(name, rng, 5000, dim)
    for distance in (0.0003, 0.02, 0.21):
        half_axes = distance * np.array([1, 1.5, 0.8][:dim])
        truth = cKDTree(Y / half_axes).query(grid.points() / half_axes)[0] > 1
        np.testing.assert_array_equal(far_from_samples(grid, Y, half_axes).ravel(), truth)


@pytest.mark.parametrize("method", FAST)
def test_max_distance_blanks_the_same_nodes_for_every_method(method, backend, rng):
    grid, k, Y, t = (
        unit_grid((60, 50)),
        gk.Gaussian(bandwidth=0.03),
        rng.random((99, 2)) * 0.4,
        rng.random(99),
    )
    result = gk.smooth(k, grid, Y, t, max_distance=0.3, method=method, backend=backend).ravel()
    near = cKDTree(Y).query(grid.points())[0] <= 0.3
    np.testing.assert_array_equal(np.isfinite(result), near)
    oracle.assert_smooth(result[near], k, grid.points()[near], Y, t)


@pytest.mark.parametrize("tol", [1e-2, 1e-6])
def test_other_tolerances(tol, rng):
    grid, Y, t = unit_grid((40, 40)), rng.random((200, 2)) * 0.7, rng.normal(size=200)
    for k in (gk.Gaussian(bandwidth=0.05), gk.Exponential(gamma=8)):
        result = gk.smooth(k, grid, Y, t, method="spread", tol=tol, dtype="float32")
        oracle.assert_smooth(result, k, grid.points(), Y, t, tol=tol)


@pytest.mark.parametrize(
    ("method", "k", "reason"),
    [
        ("spread", gk.Laplacian(gamma=1), "Gaussian, exponential or Matérn"),
        ("separable", gk.Exponential(gamma=1), "product over the axes"),
        ("nearby", gk.Linear(), "kernels with a bandwidth"),
    ],
)
def test_a_method_that_cannot_serve_says_so(method, k, reason):
    for operation in (gk.smooth, gk.kernel_sum, gk.plan):
        with pytest.raises(ValueError, match=f"{method}.* cannot serve .*{reason}"):
            operation(k, unit_grid((3, 3)), [[0, 0]], [1], method=method)


@pytest.mark.parametrize(
    ("k", "count", "side", "method"),
    [
        (gk.Gaussian(bandwidth=0.01), 200_000, 4096, "spread"),
        (gk.Gaussian(bandwidth=0.1), 20, 11, "direct"),
        (gk.Tricube(bandwidth=0.01), 200_000, 1024, "nearby"),
        (gk.Exponential(gamma=100), 200_000, 2048, "spread"),
    ],
)
def test_the_plan_names_the_obvious_method(k, count, side, method, rng):
    plan = gk.plan(k, unit_grid((side, side)), rng.random((count, 2), "f4"), backend="numba", threads=2)
    assert (plan.method, plan.result_memory) == (method, 4 * side * side)
    assert all(word in str(plan) for word in (method, "tiles", "memory", "estimated time"))


def test_european_pressure_is_right_at_sea_and_on_land(data_dir, rng):
    latitude, longitude, pressure = np.loadtxt(data_dir / "pressure-europe.csv", delimiter=",", skiprows=1).T
    grid = gk.Grid([(-26 + 1 / 32, 49), (34.5, 72 - 1 / 32)], resolution=1 / 32)
    Y, k, some = np.c_[longitude, latitude], gk.Gaussian(bandwidth=1), rng.integers(grid.size, size=3000)
    result = gk.smooth(k, grid, Y, pressure, dtype="float32")
    assert result.shape == (2400, 1200)
    assert np.isfinite(result).all()
    oracle.assert_smooth(result.ravel()[some], k, grid.points()[some], Y, pressure)
