"""The Numba CUDA kernels compile for a real card, and visit only the samples that they are told to."""

import fractions
import math
from types import SimpleNamespace

import numpy as np
import pytest

import gpukern as gk
from gpukern.backends import cuda
from gpukern.backends.cuda.diagnosis import numba_cuda_obstacle
from gpukern.backends.tree import Runs
from tests.cuda.device import cuda_device
from tests.cuda.test_primitives import on_device
from tests.operations.test_custom_kernels import great_circle, lopsided, lopsided_matrix, within
from tools.sass import program

pytest.importorskip("numba_cuda")
from numba.cuda import compile_ptx

from gpukern.backends.cuda import functions

EVERY_OPERATION = (
    lopsided(a=1) * gk.Matern(gamma=1) + gk.Laplacian(gamma=1) * gk.Sigmoid() + gk.Cressman(gamma=1)
)


@pytest.fixture
def hopper(monkeypatch):
    """Numba asks the current device which architecture to compile a device function for."""
    if reason := numba_cuda_obstacle():
        raise gk.BackendUnavailable(reason)
    card = SimpleNamespace(compute_capability=(9, 0))
    monkeypatch.setattr("numba.cuda.dispatcher.get_current_device", lambda: card)


@pytest.mark.full_unless(
    cell=lambda write, formula: (write is functions.fill_source) == (formula.dtype == np.float64)
)
@pytest.mark.parametrize("write", [functions.fill_source, functions.reduce_source], ids=["fill", "reduce"])
@pytest.mark.parametrize(
    "formula",
    [
        program(great_circle(bandwidth=1), 2),
        program(EVERY_OPERATION * gk.Wendland(gamma=1), 40, "f8", split=True),
    ],
    ids=["narrow", "wide"],
)
def test_kernels_compile_to_ptx_with_the_function_fused_in(write, formula, hopper):
    ptx, _ = compile_ptx(*write(formula), cc=(9, 0))
    assert ptx.count(".entry") == 1
    assert "bar.sync" in ptx or "barrier.sync" in ptx
    assert not any(".func" in line and "weigh" in line for line in ptx.splitlines())


def test_float32_formulas_stay_in_float32(hopper):
    @gk.custom_kernel
    def product(x, y):
        return math.sin(x[0] * y[0])

    k = 2 * product() * within(reach=1) * gk.Matern(gamma=1) + gk.Cressman(gamma=1)
    ptx, _ = compile_ptx(*functions.fill_source(program(k, 2)), cc=(9, 0))
    assert "fma.rn.f32" in ptx
    assert "fma.rn.f64" not in ptx and "add.f64" not in ptx


def test_a_function_that_cannot_be_compiled_is_named(monkeypatch, hopper):
    @gk.custom_kernel
    def tabulated(x, y):
        return float(fractions.Fraction(x[0]))

    def jit(function, signature=None, real=functions._jit):
        return real(function) if signature is None else compile_ptx(function, signature, cc=(9, 0))

    monkeypatch.setattr(functions, "_jit", jit)
    with pytest.raises(TypeError, match="cannot compile the custom kernel tabulated"):
        functions._compiled(functions.fill_source, program(tabulated(), 1), None)


def test_runs_choose_each_blocks_samples(rng):
    X, Y, w = rng.random((130, 1)), rng.random((90, 1)), rng.random((90, 1))
    runs = Runs(np.array([0, 2, 2, 5]), np.array([8, 40, 0, 9, 16]), np.array([16, 48, 8, 9, 88]))
    met = np.zeros((130, 90))
    met[:64, 8:16] = met[:64, 40:48] = met[128:, :8] = met[128:, 16:88] = 1
    with cuda_device(), (backend := cuda.start(())).active():
        arrays, runs = map(backend.upload, (X, Y, w)), on_device(backend, runs)
        sums = backend.to_host(
            backend.reduce(program(lopsided(a=2), 1, "f8"), np.array([2.0]), *arrays, runs=runs).sums
        )
    np.testing.assert_allclose(sums.T, met * lopsided_matrix(X, Y, 2) @ w, rtol=1e-12)
