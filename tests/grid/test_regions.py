"""The samples that a region or a repair is given, and the far field's two ways to a tile."""

import gc
import tracemalloc
import weakref

import numpy as np
import pytest

import gpukern as gk
from gpukern.methods import repair
from gpukern.methods.index import SampleIndex
from gpukern.methods.lattice import far
from gpukern.methods.lattice.far_carry import FarCarry
from tests import oracle

F4, GRID = np.float32, gk.Grid([(0, 1), (0, 1)], shape=(330, 300))


def clusters(rng, count, width):
    """In the order of their clusters, as a survey's files would be."""
    centres = rng.uniform(0.1, 0.9, (20, 2))
    return rng.normal(centres[np.arange(count) * 20 // count], width).astype(F4), rng.normal(
        size=count
    ).astype(F4)


def assert_right(result, k, Y, t, grid=GRID, count=120):
    some = np.random.default_rng(1).integers(grid.size, size=count)
    oracle.assert_smooth(result.ravel()[some], k, grid.points()[some], Y, t)


@pytest.fixture
def indexed(monkeypatch):
    """Lists the sizes of the indexes that are made."""
    sizes, make = [], SampleIndex.__init__
    monkeypatch.setattr(
        SampleIndex, "__init__", lambda self, job, p: sizes.append(len(p.samples)) or make(self, job, p)
    )
    return sizes


@pytest.mark.full_unless(cell=lambda k: isinstance(k, gk.Gaussian | gk.Laplacian))
@pytest.mark.parametrize(
    "k",
    [gk.Gaussian(bandwidth=(0.002, 0.003)), gk.Laplacian(gamma=900), gk.Matern(bandwidth=0.001)],
    ids=lambda k: type(k).__name__,
)
def test_a_region_sorts_only_the_samples_that_reach_it(k, rng, indexed):
    Y, t = clusters(rng, 100_000, 0.01)
    options = {"method": "nearby", "backend": "numba", "memory": "6MB", "threads": 1}
    assert gk.plan(k, GRID, Y, t, **options).memory <= 6e6
    indexed.clear()
    assert_right(gk.smooth(k, GRID, Y, t, **options), k, Y, t, count=60)
    assert max(indexed) < 50_000 and sum(indexed) < 400_000


def test_a_region_that_no_sample_reaches_is_blank(rng):
    Y, k = rng.random((100_000, 2), F4) / 3, gk.Wendland(bandwidth=0.02)
    options = {"method": "nearby", "backend": "numba", "threads": 1}
    whole, divided = (
        gk.kernel_sum(k, GRID, Y, np.ones(len(Y), F4), memory=m, **options) for m in ("1GB", "6MB")
    )
    np.testing.assert_allclose(divided, whole, rtol=1e-5, atol=1e-5)
    assert not divided[150:].any() and divided[:100, :90].all()


def test_a_repair_leaves_out_the_samples_deep_inside_a_survey(rng, indexed):
    Y, t, k = (
        rng.random((400_000, 2), F4) * 0.8,
        rng.normal(size=400_000).astype(F4),
        gk.Gaussian(bandwidth=0.008),
    )
    result = gk.smooth(k, GRID, Y, t, method="spread", backend="numba", threads=2)
    assert 0 < sum(indexed) < 100_000
    edge = gk.Grid([(GRID.axes[0][275], GRID.axes[0][290]), (0, 1)], shape=(16, 300))
    assert_right(result[275:291], k, Y, t, edge, count=25)


def test_a_far_field_over_budget_sorts_each_sample_once_and_is_planned(rng, indexed):
    (Y, t), k = clusters(rng, 150_000, 0.002), gk.Gaussian(bandwidth=0.015)
    grid, options = gk.Grid([(0, 1.5), (0, 1)], shape=(700, 500)), {"backend": "numba", "threads": 1}
    ample, tight = (gk.plan(k, grid, Y, t, memory=memory, **options) for memory in ("1GB", "8MB"))
    assert ample.seconds < tight.seconds < 1.5 * ample.seconds and tight.memory == 8e6 < ample.memory
    gk.smooth(k, grid, Y[::50], t[::50], method="spread", **options)  # compile
    indexed.clear()
    tracemalloc.start()
    try:
        result = gk.smooth(k, grid, Y, t, memory="8MB", **options)
        assert tracemalloc.get_traced_memory()[1] - result.nbytes <= 8e6
    finally:
        tracemalloc.stop()
    assert len(indexed) > 1 and sum(indexed) < 1.1 * len(Y)
    assert_right(result, k, Y, t, grid, count=50)


@pytest.mark.parametrize("backend", ["numpy", "numba"])
def test_smooth_and_rough_far_tiles_are_both_right(backend, dtype, rng, monkeypatch):
    """Between the two groups, 70 bandwidths apart, the nearest sample changes sides."""
    kinds, smooth = set(), FarCarry.smooth
    monkeypatch.setattr(far, "seconds", lambda *_: 0.0)
    monkeypatch.setattr(
        FarCarry, "smooth", lambda *given: kinds.add((found := smooth(*given)) is None) or found
    )
    grid, k = gk.Grid([(0, 1), (0, 0.6)], shape=(170, 110)), gk.Gaussian(bandwidth=0.01)
    Y = np.r_[rng.random((300, 2)) * (0.1, 0.3), rng.random((200, 2)) * 0.1 + (0.8, 0.4)]
    t, options = rng.normal(size=500), {"method": "spread", "backend": backend, "dtype": dtype}
    assert_right(gk.smooth(k, grid, Y, t, **options), k, Y, t, grid, count=4000)
    assert kinds == {False, True}
    oracle.assert_sum(gk.kernel_sum(k, grid, Y, t, **options).ravel()[::7], k, grid.points()[::7], Y, t)
    logs, entries = (
        gk.log_kernel_sum(k, grid, Y, **options)[::3, ::3],
        oracle.log_matrix(k, grid.points().reshape(170, 110, 2)[::3, ::3].reshape(-1, 2), Y),
    )
    allowed = oracle.default_tol(logs) * oracle.allowance(k, entries.max(axis=1))
    assert (np.abs(logs.ravel() - np.logaddexp.reduce(entries, axis=1)) <= allowed).all()


def test_gaps_of_up_to_ten_bandwidths_need_no_repair(backend, dtype, rng, monkeypatch):
    monkeypatch.setattr(
        repair.Screen, "repair", lambda self, _: self.weak.any() and pytest.fail("a row is weak")
    )
    grid, k = gk.Grid([(0, 1), (0, 1)], shape=50), gk.Gaussian(bandwidth=0.075)
    Y, w = np.r_[rng.random((60, 2)) / 2, [[0.49, 0.49]]], rng.normal(size=61)
    oracle.assert_smooth(
        gk.smooth(k, grid, Y, w, method="spread", backend=backend, dtype=dtype), k, grid.points(), Y, w
    )
    ones = np.ones(61)
    oracle.assert_sum(
        gk.kernel_sum(k, grid, Y, ones, method="spread", backend=backend, dtype=dtype),
        k,
        grid.points(),
        Y,
        ones,
    )


@pytest.mark.full
def test_a_budget_that_leaves_regions_all_rim_is_refused_rather_than_run_for_an_hour(rng):
    arguments = gk.Gaussian(bandwidth=0.02), gk.Grid([(0, 1)] * 3, shape=100), rng.random((100_000, 3))
    with pytest.raises(ValueError, match=r"cannot serve .* in 16 MB: allow more memory"):
        gk.plan(*arguments, method="spread", memory="16MB", backend="numba", threads=1)
    assert gk.plan(*arguments, memory="16MB", backend="numba", threads=1).seconds < 20


def test_a_hole_in_a_full_volume_is_repaired(rng):
    """The census misses it, so the lattice is made with a short reach."""
    grid, k, Y = gk.Grid([(0, 1)] * 3, shape=21), gk.Gaussian(bandwidth=0.03), rng.random((300_000, 3), F4)
    Y = Y[np.linalg.norm(Y, axis=1) > 0.2]
    t = rng.normal(size=len(Y)).astype(F4)
    result = gk.smooth(k, grid, Y, t, method="spread", backend="numba")
    corner = gk.Grid([(0, 0.15)] * 3, shape=4)
    oracle.assert_smooth(result[:4, :4, :4].ravel(), k, corner.points(), Y, t)


def test_a_repaired_result_is_freed_as_soon_as_it_is_dropped(rng, monkeypatch):
    monkeypatch.setattr(far, "seconds", lambda *_: 0.0)
    Y = rng.random((300, 2)) / 4
    gc.disable()
    try:
        result = gk.smooth(gk.Gaussian(bandwidth=0.02), GRID, Y, Y[:, 0], method="spread", backend="numpy")
        memory = weakref.ref(result if result.base is None else result.base)
        del result
        assert memory() is None
    finally:
        gc.enable()
