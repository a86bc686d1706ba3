"""Device arrays pass in and out without a copy, on the caller's device and stream."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest

import gpukern as gk
from gpukern.backends import cuda
from tests import oracle
from tests.cuda.device import cuda_device, emulated

GAUSSIAN = gk.Gaussian(gamma=20)


class Foreign:
    """Another library's array, on the emulator: its pending work is on a stream of its own."""

    def __init__(self, array, stream=None, device=0):
        self.array, self.stream, self.device = array, stream or array._machine.stream, device

    def __dlpack_device__(self):
        return 2, self.device

    def __dlpack__(self, *, stream):
        self.array._machine.streams[stream].wait_event(self.stream.record())
        return self.array


class Jax(Foreign):
    def __array_namespace__(self):
        return SimpleNamespace(from_dlpack=Jax)


class Tensor(Foreign):
    requires_grad = False


def test_cupy_arrays_give_cupy_arrays(dtype, rng):
    X, Y = rng.random((70, 2)).astype(dtype), rng.random((90, 4)).astype(dtype)
    with cuda_device() as xp:
        x, wide = xp.asarray(X), xp.asarray(Y)
        y, t = wide[::-1, ::2], wide[:, 1]
        found = (
            gk.kernel_matrix(GAUSSIAN, x, y),
            gk.smooth(GAUSSIAN, x, y, t),
            gk.kernel_sum(GAUSSIAN, X, y, t),
        )
        assert all(isinstance(array, xp.ndarray) and array.dtype == dtype for array in found)
        K, means, sums = (array.get() for array in found)
    oracle.assert_matrix(K, GAUSSIAN, X, Y[::-1, ::2])
    oracle.assert_smooth(means, GAUSSIAN, X, Y[::-1, ::2], Y[:, 1])
    oracle.assert_sum(sums, GAUSSIAN, X, Y[::-1, ::2], Y[:, 1])


@pytest.mark.parametrize("method", ["direct", "spread", "separable", "nearby"])
def test_a_grid_from_device_samples_stays_on_the_device(method, rng):
    grid, Y = gk.Grid([(0, 3), (0, 1)], shape=(40, 30)), rng.random((300, 2), "f4")
    with cuda_device() as xp:
        y = xp.asarray(Y)
        found = gk.smooth(GAUSSIAN, grid, y, y[:, 0], method=method)
        assert isinstance(found, xp.ndarray)
        oracle.assert_smooth(found.get().ravel(), GAUSSIAN, grid.points(), Y, Y[:, 0])


@pytest.mark.parametrize("dim", [2, 40])
def test_out_may_be_any_view_of_a_device_array(dim, rng):
    X = rng.random((70, dim))
    with cuda_device() as xp:
        for view in (lambda a: a[1:71, 2:72], lambda a: a[:70, :70].T, lambda a: a[70:0:-1, :140:2]):
            whole = xp.zeros((72, 140))
            out = view(whole)
            assert gk.sqdist(xp.asarray(X), out=out) is out
            np.testing.assert_allclose(out.get(), oracle.sqdist(X, X), rtol=1e-12)
            assert float(whole.sum()) == pytest.approx(float(out.sum()))


def test_nothing_but_a_few_numbers_crosses_the_bus(rng):
    with emulated() as xp:
        x = xp.asarray(rng.random((1000, 2), "f4"))
        gk.smooth(GAUSSIAN, x, x, x, method="direct")
        gk.smooth(GAUSSIAN, x, x, x, method="spread")
        gk.kernel_matrix(GAUSSIAN, x)
        assert max(size for name, _, size in xp.machine.log if name == "download") <= 16


def test_work_goes_on_cupys_current_stream(rng):
    with emulated() as xp, xp.cuda.Stream(non_blocking=True) as stream:
        gk.sqdist(xp.asarray(rng.random((9, 2))))
        assert {used for _, used, _ in xp.machine.log} == {stream}


def test_tiles_follow_the_caller_from_stream_to_stream(rng):
    with emulated() as xp:
        blocks = gk.tiles(GAUSSIAN, xp.asarray(rng.random((200, 2))), memory="200kB")
        for _ in range(2):
            with xp.cuda.Stream(non_blocking=True) as stream:
                next(blocks)
                assert xp.machine.log[-1][:2] == ("fill", stream)


def test_a_tensor_gives_a_tensor_on_pytorchs_current_stream(monkeypatch, rng):
    X = rng.random((9, 2))
    with emulated() as xp:
        with xp.cuda.Stream(non_blocking=True) as stream:
            tensor = Tensor(xp.asarray(X))
        streams = SimpleNamespace(current_stream=lambda device: SimpleNamespace(cuda_stream=stream.ptr))
        monkeypatch.setitem(
            sys.modules, "torch", SimpleNamespace(Tensor=Tensor, cuda=streams, from_dlpack=Tensor)
        )
        found = gk.sqdist(tensor)
        assert isinstance(found, Tensor)
        assert {used for _, used, _ in xp.machine.log} == {stream}
        np.testing.assert_allclose(found.array.get(), oracle.sqdist(X, X))


def test_a_jax_array_gives_one_after_its_pending_work(rng):
    X = rng.random((9, 2))
    with emulated() as xp:
        with xp.cuda.Stream(non_blocking=True):
            given = Jax(xp.asarray(X))
        found = gk.sqdist(given)
        assert isinstance(found, Jax)
        np.testing.assert_allclose(found.array.get(), oracle.sqdist(X, X))


def test_arrays_on_two_gpus_are_refused():
    with emulated() as xp, pytest.raises(ValueError, match="GPUs 0 and 1"):
        gk.sqdist(Jax(xp.ones((2, 2))), Jax(xp.ones((2, 2)), device=1))


@pytest.mark.parametrize("library", ["torch", "jax"])
def test_the_real_libraries_on_a_real_gpu(library, rng):
    if not cuda.status().available:
        pytest.skip("there is no GPU")
    module, X = pytest.importorskip(library), rng.random((300, 2), "f4")
    if not (module.cuda.is_available() if library == "torch" else module.default_backend() == "gpu"):
        pytest.skip(f"this {library} has no CUDA")
    given = module.as_tensor(X, device="cuda") if library == "torch" else module.numpy.asarray(X)
    found = gk.smooth(GAUSSIAN, given, given, given[:, 0])
    assert type(found) is type(given) and found.device == given.device
    oracle.assert_smooth(np.asarray(found.cpu() if library == "torch" else found), GAUSSIAN, X, X, X[:, 0])
