"""Exponential and Matérn kernels on a ladder of lattices, and the primitives that it climbs by."""

import numpy as np
import pytest

import gpukern as gk
from gpukern import backends
from gpukern.methods import repair
from gpukern.methods.lattice.ladder import Ladder
from gpukern.methods.lattice.stamp import Stamp
from tests import lattices, oracle

F4, F8 = np.float32, np.float64


@pytest.fixture(params=["numpy", "numba"])
def host(request):
    return backends.choose(request.param, 0)


@pytest.fixture
def steps(monkeypatch):
    """Lists the ladders and stamps that run. A repair would hide their errors, so none may."""
    seen = []
    for kind in (Ladder, Stamp):
        monkeypatch.setattr(
            kind, "reader", lambda self, a, read=kind.reader: seen.append(type(self)) or read(self, a)
        )
    monkeypatch.setattr(
        repair.Screen, "repair", lambda self, _: seen.extend([repair] * bool(self.weak.any()))
    )
    return seen


@pytest.mark.parametrize("stride", [0.07, 3.1])
@pytest.mark.parametrize("inner", [1, 3, 75])
def test_carry_multiplies_as_the_full_matrix_does(stride, inner, host, dtype, rng):
    lattices.assert_carries(host, stride, inner, dtype, rng)


@pytest.mark.full_unless(cell=lambda width, dtype: dtype is F4 and width <= 16)
@pytest.mark.parametrize(("shape", "width"), [((90,), 24), ((41, 50), 16), ((12, 17, 21), 8)], ids=str)
def test_scatter_stamps_a_radial_stencil(shape, width, host, dtype, rng):
    lattices.assert_stamps(host, shape, width, dtype, rng)


@pytest.mark.full_unless(
    cell=lambda nu, shape, backend, dtype: (
        len(shape) == 2 and ((nu, dtype) == (0.5, F4) or (backend == "numba" and (nu, dtype) == (1.5, F8)))
    )
)
@pytest.mark.parametrize("nu", [0.5, 1.5, 2.5])
@pytest.mark.parametrize("shape", [(900,), (100, 80), (14, 18, 16)], ids=str)
def test_each_sample_alone_is_right_at_every_node(nu, shape, backend, dtype, steps, monkeypatch):
    """A column for each sample leaves no errors to cancel. One is on a node, and one is off the grid."""
    if len(shape) == 3 and dtype is F8 and backend != "numba":
        pytest.skip("a 40-point stencil in three dimensions takes too long here")
    monkeypatch.setattr("gpukern.costs.NEAR_FIELD_BLOCK", 1e9)
    grid = gk.Grid([(0, 1)] * len(shape), shape=shape)
    k = gk.Matern(nu=nu, bandwidth={1: 0.03, 2: (0.15, 0.2), 3: 1.0}[len(shape)])
    Y = np.vstack([grid.points()[grid.size // 3], [[0.503] * len(shape)], [[-0.004] * len(shape)]])
    sums = gk.kernel_sum(
        k, grid, Y, np.eye(3) + 1e-8, method="spread", backend=backend, dtype=dtype, memory="1GB"
    )
    oracle.assert_sum(sums, k, grid.points(), Y, np.eye(3) + 1e-8)
    assert steps == [Ladder, Stamp]


@pytest.mark.parametrize("bandwidth", [0.025, 0.008])
def test_a_ladder_serves_nodes_far_from_every_sample(bandwidth, rng, steps):
    """The second is 150 bandwidths out, where float32 would underflow."""
    grid, k, Y = (
        gk.Grid([(0, 1), (0, 1)], shape=60),
        gk.Exponential(bandwidth=bandwidth),
        rng.random((99, 2)) / 8,
    )
    result = gk.smooth(k, grid, Y, Y[:, 0], method="spread", backend="numba", dtype=F4)
    oracle.assert_smooth(result, k, grid.points(), Y, Y[:, 0])
    assert Ladder in steps and repair not in steps


def test_scattered_points_gather_from_a_ladder(backend, rng, steps):
    k, X, Y = gk.Matern(bandwidth=(0.2, 0.3)), rng.random((90, 2)) + 5e5, rng.random((70, 2)) + 5e5 + 0.4
    w = rng.normal(size=70)
    oracle.assert_sum(gk.kernel_sum(k, X, Y, w, method="spread", backend=backend, dtype=F4), k, X, Y, w)
    assert steps == [Ladder]


def test_a_ladder_gives_the_same_bits_on_every_run(rng):
    grid, k, Y = gk.Grid([(0, 1), (0, 1)], shape=700), gk.Exponential(gamma=50), rng.random((50_000, 2), F4)
    runs = [gk.smooth(k, grid, Y, Y[:, 0], method="spread", backend="numba", threads=n) for n in (3, 3, 1)]
    np.testing.assert_array_equal(runs[0], runs[1])
    np.testing.assert_allclose(runs[0], runs[2], rtol=0, atol=1e-6)
    oracle.assert_smooth(runs[0].ravel()[::4999], k, grid.points()[::4999], Y, Y[:, 0])
