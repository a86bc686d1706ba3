"""A prepared plan gives what the one-off functions give, and does its preparing once."""

import pickle
import tracemalloc

import numpy as np
import pytest

import gpukern as gk
from gpukern.engine.embedding import Embedding
from gpukern.methods import choice
from gpukern.methods.index import SampleIndex
from gpukern.methods.lattice.scatter import Lattice
from tests import oracle
from tests.cuda.device import cuda_device
from tests.traced import FRAMES, held_bytes

GAUSSIAN, COMPACT = gk.Gaussian(bandwidth=0.08), gk.Wendland(bandwidth=0.3)
GRID = gk.Grid([(0, 1), (0, 1)], shape=(21, 30))


def job(rng, rows):
    Y = rng.random((300, 2), "f4")
    X = GRID if rows == "grid" else rng.random((200, 2), "f4")
    return X, GRID.points() if rows == "grid" else X, Y


@pytest.mark.full_unless(
    cell=lambda backend, rows, k: backend == "numpy" or (rows == "grid" and k is GAUSSIAN)
)
@pytest.mark.parametrize("rows", ["grid", "points"])
@pytest.mark.parametrize(
    ("k", "method"),
    [
        *((GAUSSIAN, method) for method in ("direct", "spread", "separable", "nearby")),
        (3 * COMPACT, "nearby"),
        (gk.Matern(bandwidth=0.2), "spread"),
        (gk.Sigmoid(coef0=1), "auto"),
    ],
)
def test_one_plan_serves_sums_and_smooths_in_any_order(k, method, rows, backend, rng):
    where, X, Y = job(rng, "grid" if method == "separable" else rows)
    plan = gk.prepare(k, where, Y, method=method, backend=backend)
    for _ in range(2):
        t, w = rng.normal(size=300).astype("f4"), rng.random(300, "f4") + 0.1
        oracle.assert_sum(plan.sum(t), k, X, Y, t)
        oracle.assert_smooth(plan.smooth(t), k, X, Y, t)
        oracle.assert_smooth(plan.smooth(t, sample_weight=w), k, X, Y, t, w)


@pytest.mark.parametrize("method", ["direct", "spread", "nearby"])
def test_columns_types_zeros_and_distances_may_change_between_uses(method, rng):
    _, X, Y = job(rng, "points")
    options, t = {"method": method, "backend": "numpy"}, rng.normal(size=(300, 3))
    plan, some = gk.prepare(GAUSSIAN, X, Y, **options), (Y[:, 0] < 0.5).astype("f4")
    for values in (t, t[:, 0].astype("f4"), t[:, 0] * some, t * 10.0 ** rng.uniform(-9, 9, (300, 1))):
        found = plan.sum(values)
        assert (found.dtype, found.shape) == (values.dtype, (200, *values.shape[1:]))
        oracle.assert_sum(found, GAUSSIAN, X, Y, values)
        for distance, weights in ((0.03, None), (0.05, None), (0.03, some), (None, None)):
            once = gk.smooth(GAUSSIAN, X, Y, values, distance, sample_weight=weights, **options)
            again = plan.smooth(values, distance, sample_weight=weights)
            np.testing.assert_allclose(again, once, rtol=0, atol=oracle.default_tol(once) * np.ptp(values))


@pytest.mark.parametrize(("k", "method"), [(COMPACT, "nearby"), (GAUSSIAN, "nearby"), (GAUSSIAN, "spread")])
def test_applying_it_chooses_sorts_searches_and_packs_nothing(k, method, rng, monkeypatch):
    where, X, Y = job(rng, "grid")
    plan, t = gk.prepare(k, where, Y, method=method, backend="numpy"), rng.random(300, "f4")
    work = [(choice, "_choose"), (SampleIndex, "__init__"), (SampleIndex, "search"), (Embedding, "pack")]
    for owner, name in (*work, (Embedding, "pack_axis"), (Lattice, "locate")):
        monkeypatch.setattr(owner, name, lambda *_, name=name: pytest.fail(f"{name} was done again"))
    oracle.assert_smooth(plan.smooth(t), k, X, Y, t)


def test_an_operator_indexes_its_samples_once_for_all_its_products(rng, monkeypatch):
    X, made, make = rng.random((300, 2)), [], SampleIndex.__init__
    monkeypatch.setattr(SampleIndex, "__init__", lambda *given: made.append(make(*given)))
    operator = gk.KernelOperator(GAUSSIAN, X, method="nearby", backend="numpy")
    for vector in rng.normal(size=(4, 300)):
        oracle.assert_sum(operator @ vector, GAUSSIAN, X, X, vector)
        oracle.assert_sum(operator.T @ vector, GAUSSIAN, X, X, vector)
    assert len(made) == 1
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(operator)) @ vector, operator @ vector)


def test_a_model_is_planned_once(rng, monkeypatch):
    X, chosen, choose = rng.random((300, 2)), [], choice._choose
    monkeypatch.setattr(choice, "_choose", lambda *given: chosen.append(given[0]) or choose(*given))
    model = gk.GridRegressor(GAUSSIAN, shape=9, method="spread", backend="numpy").fit(X, X[:, 0])
    assert chosen == [model.plan_.method] == ["spread"]


def test_it_describes_itself_as_gk_plan_does(rng):
    Y = rng.random((20_000, 2), "f4")
    arguments = gk.Gaussian(bandwidth=0.02), gk.Grid([(0, 1)] * 2, shape=500), Y
    assert gk.prepare(*arguments, backend="numpy").describe() == gk.plan(*arguments, backend="numpy")


@pytest.mark.parametrize("method", ["direct", "nearby"])
def test_changing_the_arrays_afterwards_changes_nothing(method, rng):
    X, _, Y = job(rng, "points")
    given, t = (X.copy(), Y.copy()), rng.random(300)
    plan = gk.prepare(GAUSSIAN, *given, method=method, backend="numpy")
    for array in given:
        array[:] = 0
    oracle.assert_smooth(plan.smooth(t), GAUSSIAN, X, Y, t)


def test_what_it_keeps_stays_within_half_of_the_budget(rng):
    X, Y, t = rng.random((20_000, 2)), rng.random((10, 2)), rng.random(10)
    gk.prepare(COMPACT, X[:9], Y, backend="numpy").sum(t)
    tracemalloc.start(FRAMES)
    try:
        plan = gk.prepare(COMPACT, X, Y, method="direct", backend="numpy", memory=200_000)
        found = plan.sum(t)
        assert held_bytes() - X.nbytes - Y.nbytes - found.nbytes <= 100_000
    finally:
        tracemalloc.stop()
    oracle.assert_sum(found[::50], COMPACT, X[::50], Y, t)


def test_device_arrays_may_come_at_either_step(rng):
    X, _, Y = job(rng, "points")
    t = rng.random(300, "f4")
    with cuda_device() as xp:
        on_device = gk.prepare(GAUSSIAN, xp.asarray(X), xp.asarray(Y))
        for found in (on_device.smooth(t), gk.prepare(GAUSSIAN, X, Y).smooth(xp.asarray(t))):
            assert isinstance(found, xp.ndarray)
            oracle.assert_smooth(found.get(), GAUSSIAN, X, Y, t)


def test_bad_arguments_are_named_at_the_step_that_takes_them(rng):
    X, _, Y = job(rng, "points")
    with pytest.raises(ValueError, match="cannot serve"):
        gk.prepare(gk.Linear(), X, Y, method="spread")
    with pytest.raises(ValueError, match="points has 1 axes"):
        gk.prepare(GAUSSIAN, X[:, 0], Y)
    plan = gk.prepare(GAUSSIAN, X, Y)
    with pytest.raises(ValueError, match="weights has 200 rows, for 300 samples"):
        plan.sum(X)
    with pytest.raises(ValueError, match="values must be finite"):
        plan.smooth(Y * np.nan)
    assert gk.prepare(GAUSSIAN, X[:0], Y).sum(Y).shape == (0, 2)
