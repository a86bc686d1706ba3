"""Positive sums and products of kernels keep a fast method, and the contract."""

import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.integrate import quad

import gpukern as gk
from gpukern.methods.lattice import far
from gpukern.models.smoothing.volume import log_volume
from gpukern.operations.estimates import held_out_smooth
from tests import oracle, zoo

G, GRID = gk.Gaussian, gk.Grid([(0, 1), (0, 1)], shape=(30, 41))
TWO = G(bandwidth=0.04) + 0.3 * G(bandwidth=(0.1, 0.07))
SPREAD = [
    TWO,
    1e9 * G(bandwidth=0.02) + 1e-9 * G(bandwidth=0.2),
    G(bandwidth=(0.05, 0.3)) * G(bandwidth=(0.2, 0.06)),
    gk.Exponential(bandwidth=0.2) + 5 * G(bandwidth=0.05),
    G(bandwidth=(0.1, 0.3)) * gk.Matern(bandwidth=(0.3, 0.15)),
    G(bandwidth=0.2) + gk.Wendland(bandwidth=0.1) + gk.Laplacian(bandwidth=0.05),
    G(bandwidth=0.1) + G(bandwidth=0.001),
]
ONLY_NEARBY = [
    gk.Tricube(bandwidth=(0.1, 0.3)) + gk.Wendland(bandwidth=(0.3, 0.1)),
    G(bandwidth=(0.02, 0.2)) * gk.Epanechnikov(bandwidth=(0.4, 0.2)),
    gk.Exponential(bandwidth=(0.01, 0.03)) * gk.Matern(bandwidth=0.02),
    gk.Laplacian(bandwidth=(0.01, 0.04)) + gk.Laplacian(bandwidth=0.02),
]


def check(k, where, Y, t, **options):
    X = where.points() if isinstance(where, gk.Grid) else where
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* are NaN")
        oracle.assert_smooth(gk.smooth(k, where, Y, t, **options), k, X, Y, t)
    oracle.assert_sum(gk.kernel_sum(k, where, Y, t, **options), k, X, Y, t)


@pytest.mark.full_unless(
    cell=lambda backend, dtype, k: dtype == np.float32 and (backend == "numpy" or k is TWO)
)
@pytest.mark.parametrize(
    ("k", "method"),
    [*((k, "spread") for k in SPREAD), *((k, "nearby") for k in (TWO, *SPREAD[3:6], *ONLY_NEARBY))],
    ids=lambda value: value if isinstance(value, str) else zoo.name(value),
)
def test_a_combination_keeps_the_contract_near_the_samples_and_far(k, method, backend, dtype, rng):
    Y, t = rng.random((200, 2)) * (0.5, 0.7), rng.normal(size=200)
    for where in (GRID, rng.random((150, 2))):
        check(k, where, Y, t, method=method, backend=backend, dtype=dtype)


def drawn(rng, dim):
    kinds = [G, G, G, gk.Exponential, gk.Matern, gk.Laplacian, gk.Wendland]

    def one():
        return kinds[rng.integers(len(kinds))](
            bandwidth=10 ** rng.uniform(-1.7, -0.5) * rng.uniform(0.4, 1, dim)
        )

    return sum(10 ** rng.uniform(-3, 3) * (one() if rng.random() < 0.6 else one() * one()) for _ in range(2))


@settings(max_examples=40)
@given(st.integers(1, 3), st.integers(0, 2**32))
def test_the_samples_that_a_rule_leaves_out_do_not_matter(dim, seed):
    rng = np.random.default_rng(seed)
    k, Y, x = drawn(rng, dim), rng.normal(size=(3000, dim)), rng.normal(size=(1, dim)) * 3
    units = k.bandwidths(dim)
    rule = k.traits(dim).rule(5.0, units)
    distances = np.linalg.norm((Y - x) / units, 2 if rule.squared else 1, axis=1)
    weights = oracle.matrix(k, x, Y)[0]
    assert (
        weights[distances > rule.limit(distances.min())] <= np.exp(-5) * weights[distances.argmin()]
    ).all()


@pytest.mark.full
@settings(max_examples=25)
@given(st.integers(1, 2), st.sampled_from(["float32", "float64"]), st.integers(0, 2**32))
def test_any_combination_by_any_method_that_takes_it(dim, dtype, seed):
    rng = np.random.default_rng(seed)
    k, Y, t = drawn(rng, dim), rng.random((150, dim)) * 0.6, rng.normal(size=150)
    grid = gk.Grid([(0, 1)] * dim, shape=(300, 25)[dim - 1])
    for method in ("nearby", "spread")[: 1 + any(s.mixture for s in k.traits(dim).summands)]:
        check(k, grid, Y, t, method=method, backend="numpy", dtype=dtype)


@pytest.mark.parametrize(
    ("k", "felt"),
    [
        (G(bandwidth=(0.02, 0.015)) + 4 * G(bandwidth=(0.014, 0.02)), 2),
        (G(bandwidth=0.02) + G(bandwidth=0.01), 1),
    ],
)
def test_far_nodes_take_a_far_field_for_each_gaussian_that_is_felt_there(k, felt, rng, monkeypatch):
    fields, run = [], far.run
    monkeypatch.setattr(far, "seconds", lambda *arguments: 0.0)
    monkeypatch.setattr("gpukern.methods.nearby.preparation_seconds", lambda *arguments: 0.0)
    monkeypatch.setattr(far, "run", lambda *given: fields.append(len(given[1])) or run(*given))
    Y, t = rng.random((100, 2)) * 0.3, rng.normal(size=100)
    oracle.assert_smooth(gk.smooth(k, GRID, Y, t, method="spread", backend="numpy"), k, GRID.points(), Y, t)
    assert fields == [felt]


def test_a_sum_of_kernels_leaves_a_sample_out(rng):
    Y, t = rng.random((150, 2)), rng.normal(size=150)
    found = held_out_smooth(TWO, Y, t, method="nearby", backend="numpy")
    for i in range(150):
        oracle.assert_smooth(found[i], TWO, Y[i : i + 1], Y, t, np.arange(150) != i)


@pytest.mark.parametrize(
    ("k", "method", "times"),
    [
        (G(bandwidth=0.01) + G(bandwidth=0.03), "spread", 3),
        (G(bandwidth=0.01) * G(bandwidth=0.03), "spread", 1.2),
        (G(bandwidth=0.01) + gk.Matern(bandwidth=0.02), "spread", 200),
        (G(bandwidth=0.01) * gk.Wendland(bandwidth=0.02), "nearby", 200),
    ],
    ids=["sum", "product", "with a Matern", "tapered"],
)
def test_a_large_grid_is_planned_by_a_fast_method(k, method, times, rng):
    job = gk.Grid([(0, 1)] * 2, shape=4096), rng.random((200_000, 2), "f4")
    plan, one = (gk.plan(kernel, *job, backend="numba", threads=2) for kernel in (k, G(bandwidth=0.01)))
    assert plan.method == method
    assert plan.seconds <= times * one.seconds


@pytest.mark.parametrize(
    "k", [G(bandwidth=1) * G(bandwidth=0.5), 2 * gk.Tricube(bandwidth=3) + gk.Matern(gamma=2)]
)
def test_a_combination_works_out_its_volume(k):
    truth = 2 * quad(lambda r: oracle.matrix(k, [0], [r])[0, 0], 0, 30, points=[3], epsrel=1e-12)[0]
    assert log_volume(k, 1, None) == pytest.approx(np.log(truth), abs=1e-9)


def test_a_custom_kernel_keeps_parameters_that_are_named_like_traits():
    k = gk.custom_kernel(lambda x, y, reach, support, signed: reach)(reach=1, support=2, signed=3)
    assert (k.reach, k.support, k.signed) == (1, 2, 3)
