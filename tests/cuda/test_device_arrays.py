"""Device arrays pass in and out without a copy, on the caller's device and stream."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest

import gpukern as gk
from gpukern.operations.estimates import held_out_smooth, local_linear
from tests import oracle
from tests.cuda.device import cuda_device, emulated, has_gpu, watched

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


def pytorch(xp, stream):
    """A stand-in for the module, whose unused cache is all the foreign memory of the emulated card."""
    machine = xp.machine
    cuda = SimpleNamespace(
        current_stream=lambda device: SimpleNamespace(cuda_stream=stream.ptr),
        is_initialized=lambda: True,
        memory_reserved=lambda device: machine.foreign,
        memory_allocated=lambda device: 0,
        empty_cache=lambda: setattr(machine, "foreign", 0),
    )
    return SimpleNamespace(Tensor=Tensor, cuda=cuda, from_dlpack=Tensor)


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


GRID = gk.Grid([(0, 2), (0, 1)], shape=(12, 9))
#: Each takes points, samples, values and weights of which some are zero.
OPERATIONS = {
    "weights": lambda X, Y, t, w, **o: gk.smooth(GAUSSIAN, X, Y, t, 0.3, sample_weight=w, **o),
    "nearby": lambda X, Y, t, w, **o: gk.smooth(GAUSSIAN, X, Y, t, 0.3, method="nearby", **o),
    "signed": lambda X, Y, t, w, **o: gk.kernel_sum(GAUSSIAN, X, Y, w, method="spread", **o),
    "mixture": lambda X, Y, t, w, **o: gk.smooth(gk.Matern(gamma=5), GRID, Y, t, method="spread", **o),
    "compact": lambda X, Y, t, w, **o: gk.smooth(gk.Tricube(bandwidth=0.4), GRID, Y, t, 0.3, **o),
    "batches": lambda X, Y, t, w, **o: gk.smooth(GAUSSIAN, GRID, Y, t, method="nearby", memory="70kB", **o),
    "planes": lambda X, Y, t, w, **o: local_linear(GAUSSIAN, Y[:9], Y, t, gradients=True, **o)[1],
    "held out": lambda X, Y, t, w, **o: held_out_smooth(GAUSSIAN, Y, t, rows=np.arange(0, 99, 7), **o),
    "grid model": lambda X, Y, t, w, **o: gk.GridRegressor(GAUSSIAN, shape=9, **o).fit(Y, t).predict(Y),
    "density": lambda X, Y, t, w, **o: gk.KernelDensity(GAUSSIAN, **o).fit(Y).score_samples(X),
    "ridge": lambda X, Y, t, w, **o: gk.KernelRidge(kernel=GAUSSIAN, **o).fit(Y[:50], t[:50]).predict(X),
}


@pytest.mark.full_unless(cell=lambda name: name != "mixture")
@pytest.mark.parametrize("name", OPERATIONS)
def test_any_of_the_arrays_may_be_on_the_device(name, rng):
    arrays = (
        rng.random((70, 2)) * 2,
        rng.random((900, 2)),
        rng.random((900, 2)),
        rng.integers(3, size=900) / 2,
    )
    truth = OPERATIONS[name](*arrays, backend="numpy")
    with cuda_device() as xp:
        for places in ("dddd", "hdhh", "dhdd"):
            given = [xp.asarray(a) if place == "d" else a for a, place in zip(arrays, places, strict=True)]
            found = OPERATIONS[name](*given, backend="cuda")
            assert isinstance(found, xp.ndarray) or "h" in places
            np.testing.assert_allclose(xp.asarray(found).get(), truth, rtol=1e-9, atol=1e-10)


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
    def largest_copy():
        return max(size for name, _, size in xp.machine.log if name == "download")

    with watched() as xp:
        x = xp.asarray(rng.random((20_000, 2), "f4"))
        gk.smooth(GAUSSIAN, x[:100], x, x, method="direct")
        gk.kernel_matrix(GAUSSIAN, x[:100], x)
        assert largest_copy() <= 16
        gk.smooth(GAUSSIAN, x, x, x, method="spread")
        assert largest_copy() <= x[:1024].nbytes  # the points from which a plan is made


def test_a_stream_chosen_with_use_is_still_current_afterwards(rng):
    with cuda_device() as xp:
        previous, stream = xp.cuda.get_current_stream(), xp.cuda.Stream(non_blocking=True).use()
        try:
            gk.sqdist(rng.random((3, 2)), rng.random((9000, 2)), backend="cuda")
            assert xp.cuda.get_current_stream() is stream
        finally:
            previous.use()


def test_work_goes_on_the_arrays_gpu_and_the_current_one_is_restored(rng):
    X = rng.random((9, 2))
    with emulated() as xp:
        with xp.cuda.Device(1):
            x = xp.asarray(X)
        found = gk.smooth(GAUSSIAN, X, x, x[:, 0])
        assert found.__dlpack_device__() == (2, 1) and xp.cuda.runtime.getDevice() == 0
        with pytest.raises(AssertionError, match="on GPU 1 is used on GPU 0"):
            found + 1
        with xp.cuda.Device(1):
            oracle.assert_smooth(found.get(), GAUSSIAN, X, X, X[:, 0])


def test_work_goes_on_cupys_current_stream(rng):
    with watched() as xp, xp.cuda.Stream(non_blocking=True) as stream:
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
    with watched() as xp:
        with xp.cuda.Stream(non_blocking=True) as stream:
            tensor = Tensor(xp.asarray(X))
        monkeypatch.setitem(sys.modules, "torch", pytorch(xp, stream))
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


CALLS = {
    "smooth": lambda x: gk.smooth(GAUSSIAN, GRID, x, x, method="spread"),
    "sum": lambda x: gk.kernel_sum(GAUSSIAN, GRID, x, x),
    "nearest": lambda x: gk.nearest(GRID, x),
    "matrix": lambda x: gk.kernel_matrix(GAUSSIAN, x),
}


@pytest.mark.parametrize("name", CALLS)
def test_working_memory_is_given_back_after_a_call_on_another_librarys_arrays(name, rng):
    with emulated() as xp:
        pool, x = xp.get_default_memory_pool(), xp.asarray(rng.random((900, 2)))
        results = [CALLS[name](x)]
        assert pool.free_bytes() > x.nbytes  # CuPy's own arrays will use it
        results.append(CALLS[name](Jax(x)))
        assert pool.free_bytes() == 0


def test_a_prepared_plan_holds_its_memory_until_it_is_dropped(rng):
    with emulated() as xp:
        pool, x = xp.get_default_memory_pool(), xp.asarray(rng.random((900, 2)))
        plan = gk.prepare(GAUSSIAN, GRID, Jax(x), method="spread")
        assert isinstance(plan.smooth(Jax(x)), Jax) and pool.free_bytes() > x.nbytes
        held = xp.machine.pooled
        del plan
        assert xp.machine.pooled < 3 * x.nbytes < held / 2


def test_pytorchs_unused_cache_counts_as_free_and_is_taken_only_when_it_is_needed(monkeypatch, rng):
    with emulated(memory=40 << 20) as xp:
        monkeypatch.setitem(sys.modules, "torch", pytorch(xp, xp.machine.stream))
        xp.machine.skipped, xp.machine.foreign = ("fill",), 36 << 20
        x = xp.asarray(rng.random((1600, 2)))
        gk.sqdist(Tensor(x[:100]))
        assert xp.machine.foreign == 36 << 20
        assert gk.sqdist(Tensor(x)).array.nbytes > 16 << 20 and xp.machine.foreign == 0


def test_arrays_on_two_gpus_are_refused():
    with emulated() as xp, pytest.raises(ValueError, match="GPUs 0 and 1"):
        gk.sqdist(Jax(xp.ones((2, 2))), Jax(xp.ones((2, 2)), device=1))


@pytest.mark.parametrize("library", ["torch", "jax"])
def test_the_real_libraries_on_a_real_gpu(library, rng):
    if not has_gpu():
        pytest.skip("there is no GPU")
    module, X = pytest.importorskip(library), rng.random((300, 2), "f4")
    if not (module.cuda.is_available() if library == "torch" else module.default_backend() == "gpu"):
        pytest.skip(f"this {library} has no CUDA")
    given = module.as_tensor(X, device="cuda") if library == "torch" else module.numpy.asarray(X)
    found = gk.smooth(GAUSSIAN, given, given, given[:, 0])
    assert type(found) is type(given) and found.device == given.device
    oracle.assert_smooth(np.asarray(found.cpu() if library == "torch" else found), GAUSSIAN, X, X, X[:, 0])
