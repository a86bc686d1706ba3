"""The emulator catches what a device would punish. Faults are planted in the product's own code."""

import operator

import numpy as np
import pytest

import gpukern as gk
from gpukern.backends.cuda import driver, source
from tests.cuda.device import emulated

cupy = pytest.importorskip("cupy")
from tests.cuda.emulator import DeviceFault, Stream  # noqa: E402

SCALE = """
extern "C" __global__ void scale(const float* in, float factor, float* out) {
    out[threadIdx.x] = in[threadIdx.x] * factor;
}"""


@pytest.fixture
def xp():
    with emulated() as emulator:
        yield emulator


def kernel(xp, code):
    return xp.RawModule(code=code).get_function(code.partition("void ")[2].partition("(")[0])


def plant(monkeypatch, name, old, new):
    text, read = source._read(name), source._read
    assert text.count(old) == 1
    monkeypatch.setattr(
        source, "_read", lambda asked: text.replace(old, new) if asked == name else read(asked)
    )


def smooth(rng, rows=70, samples=900):
    X, Y = rng.random((rows, 2), "f4"), rng.random((samples, 2), "f4")
    return gk.smooth(gk.Gaussian(gamma=9), X, Y, Y[:, 0], method="direct", backend="cuda")


@pytest.mark.parametrize("barrier", ["the stage is full", "the stage is spent"])
def test_it_catches_a_removed_barrier(barrier, xp, monkeypatch, rng):
    plant(monkeypatch, "reduce.cu", f"__syncthreads();  // {barrier}", "")
    with pytest.raises(DeviceFault, match="depends on the order of its threads"):
        smooth(rng)


def test_it_catches_a_barrier_that_some_threads_skip(xp, monkeypatch, rng):
    plant(
        monkeypatch, "reduce.cu", "__syncthreads();  // the stage is full", "if (thread < 9) __syncthreads();"
    )
    with pytest.raises(DeviceFault, match="the same barrier"):
        smooth(rng)


@pytest.mark.parametrize(("rows", "samples"), [(1, 20_000), (70, 9)], ids=["upload", "download"])
def test_it_catches_a_removed_stream_wait(rows, samples, monkeypatch, rng):
    monkeypatch.setattr(Stream, "wait_event", lambda stream, event: None)
    with pytest.raises(DeviceFault, match="neither waits for the other"), emulated():
        smooth(rng, rows, samples)


def test_it_catches_an_out_of_bounds_write(xp, monkeypatch, rng):
    plant(monkeypatch, "fill.cu", "s * WARP < room", "s * WARP <= room")
    with pytest.raises(DeviceFault, match="fill wrote out of bounds"):
        gk.sqdist(rng.random((5, 2)), backend="cuda")


@pytest.mark.parametrize("factor", [2.0, 2, np.float64(2), np.int32(2), None])
def test_it_catches_a_scalar_of_the_wrong_type(factor, xp):
    with pytest.raises(DeviceFault, match="argument 1 of scale must be a float32 scalar"):
        kernel(xp, SCALE)((1,), (4,), (xp.ones(4, "f4"), factor, xp.ones(4, "f4")))


def test_it_catches_an_array_of_the_wrong_type_or_alignment_and_a_missing_one(xp):
    scale, good, two = kernel(xp, SCALE), xp.ones(4, "f4"), np.float32(2)
    for bad in (xp.ones(4), xp.ones(20, "u1")[1:17].view("f4")):
        with pytest.raises(DeviceFault, match="must point to aligned float32"):
            scale((1,), (4,), (bad, two, good))
    with pytest.raises(DeviceFault, match="takes 3 arguments, not 2"):
        scale((1,), (4,), (good, two))


def test_it_catches_a_host_array_passed_to_a_kernel(xp):
    with pytest.raises(DeviceFault, match="must be a device array, not a host ndarray"):
        kernel(xp, SCALE)((1,), (4,), (np.ones(4, "f4"), np.float32(2), xp.ones(4, "f4")))


@pytest.mark.parametrize(
    ("grid", "block"), [((0,), (4,)), ((2**31,), (4,)), ((1, 65536), (4,)), ((1,), (1025,)), ((1,), (64, 32))]
)
def test_it_keeps_cudas_launch_limits(grid, block, xp):
    with pytest.raises(DeviceFault, match="cannot be launched"):
        kernel(xp, SCALE)(grid, block, (xp.ones(4, "f4"), np.float32(2), xp.ones(4, "f4")))


def test_shared_memory_starts_as_nan_and_stops_at_48_kb(xp):
    code = """extern "C" __global__ void read(float* out, int i) {
        __shared__ float s[COUNT];
        s[i] = 1;
        *out = s[blockIdx.x];
    }"""
    out, read = xp.zeros(1, "f4"), kernel(xp, code.replace("COUNT", "12288"))
    read((1,), (1,), (out, np.int32(5)))
    with pytest.raises(DeviceFault, match="unwritten shared memory"):
        out.get()
    assert np.isnan(out.get()).all()
    with pytest.raises(DeviceFault, match="49156 bytes of static shared memory"):
        kernel(xp, code.replace("COUNT", "12289"))


def test_memory_starts_as_nan_and_runs_out():
    with emulated(memory=1 << 20) as xp:
        held = xp.empty(100_000)
        assert np.isnan(held.get()).all()
        with pytest.raises(xp.cuda.memory.OutOfMemoryError):
            xp.empty(100_000)
        del held
        assert xp.empty(100_000).nbytes == 800_000


def test_float32_denormals_are_zero_and_float64_ones_are_not(xp):
    small, out = xp.full(4, 1e-30, "f4"), xp.empty(4, "f4")
    kernel(xp, SCALE)((1,), (4,), (small, np.float32(1e-10), out))
    assert out.get().tolist() == (small * 1e-10).get().tolist() == [0] * 4
    assert float(xp.asarray(1e-300) * 1e-10) > 0
    assert np.float32(1e-30) * np.float32(1e-10) > 0  # the host's own mode is restored


def test_a_copy_has_not_happened_until_it_is_waited_for(xp):
    device, stream = driver.device_of(()), xp.cuda.get_current_stream()
    pinned = device.pinned((3,), np.dtype("f8"))
    device.copy_out(xp.arange(3.0), pinned, stream)
    assert np.isnan(pinned).all()
    stream.synchronize()
    assert pinned.tolist() == [0, 1, 2]
    with pytest.raises(DeviceFault, match="needs pinned host memory"):
        device.copy_out(xp.arange(3.0), np.empty(3), stream)


@pytest.mark.parametrize("dropped", ["device", "pinned"])
def test_it_catches_memory_that_is_dropped_while_a_copy_uses_it(dropped, xp):
    device, stream = driver.device_of(()), xp.cuda.Stream(non_blocking=True)
    held = {"device": xp.empty(3), "pinned": device.pinned((3,), np.dtype("f8"))}
    stream.wait_event(device.mark(xp.cuda.get_current_stream()))
    device.copy_in(held["pinned"], held["device"], stream)
    del held[dropped]
    with pytest.raises(DeviceFault, match=f"{dropped} memory went back to the pool"):
        stream.synchronize()


@pytest.mark.parametrize(
    "misuse",
    [
        lambda xp, a: np.asarray(a),
        lambda xp, a: a + np.ones(3),
        lambda xp, a: np.ones(3) * a,
        lambda xp, a: xp.minimum(a, [1, 2, 3]),
        lambda xp, a: xp.concatenate([a, np.ones(3)]),
        lambda xp, a: operator.setitem(a, ..., np.ones(3)),
        lambda xp, a: operator.setitem(np.ones(3), ..., a),
        lambda xp, a: np.ones(3)[a > 0],
        lambda xp, a: xp.add(a, 1, where=a > 0),
        lambda xp, a: xp.sum(a, initial=1),
        lambda xp, a: a.take(xp.arange(2), mode="clip"),
        lambda xp, a: xp.geomspace(1, 2),
        lambda xp, a: a[::2].sort(),
    ],
)
def test_its_arrays_refuse_what_cupys_refuse(misuse, xp):
    with pytest.raises((TypeError, ValueError, AttributeError, IndexError, NotImplementedError)):
        misuse(xp, xp.ones(3))


def test_its_arrays_have_views_indexing_and_reductions_that_stay_on_the_device(xp):
    a = xp.arange(6.0).reshape(2, 3)
    a.T[1] += 10
    a[a == 0] = -1
    assert a[:, xp.asarray([1, 0])].get().tolist() == [[11, -1], [14, 3]]
    assert isinstance(a.sum(), xp.ndarray) and isinstance(a[0, 0], xp.ndarray)
    assert float(xp.linalg.norm(a[:, 2])) == np.hypot(2, 5)


def test_cupy_accepts_our_form_of_another_librarys_stream():
    assert cupy.cuda.Stream.from_external(driver._ForeignStream(1234)).ptr == 1234


def test_the_emulator_is_gone_outside_its_context():
    with emulated() as emulator:
        assert driver.load() is emulator
    assert driver.load() is cupy


def test_it_catches_a_copy_onto_itself_that_numpy_would_forgive(xp):
    a = xp.arange(9.0)
    a[:4], a[...] = a[4:8], a
    with pytest.raises(DeviceFault, match="overlaps"):
        a[1:] = a[:-1]
