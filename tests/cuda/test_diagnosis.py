"""Where CUDA cannot run, ``auto`` falls back and everything else says why."""

import multiprocessing
import os
import re
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import gpukern as gk
from gpukern import backends
from gpukern.backends import cuda, hardware
from gpukern.backends.cuda import diagnosis, driver, source
from tests import oracle
from tests.cuda.device import cuda_device, emulated

LARGE_JOB = 1e15


def raising(error):
    def call(*_):
        raise error

    return call


def refuse(xp, status):
    xp.cuda.runtime.getDeviceCount = raising(xp.cuda.runtime.CUDARuntimeError(status))


def no_driver(xp):
    xp.cuda.runtime.driverGetVersion = lambda: 0
    refuse(xp, 35)


def old_driver(xp):
    xp.cuda.runtime.driverGetVersion = lambda: 12040
    refuse(xp, 35)


def no_nvrtc(xp):
    xp.cuda.nvrtc.getVersion = raising(RuntimeError("CuPy failed to load libnvrtc.so.13"))


def no_headers(xp):
    xp.arange = raising(RuntimeError("Failed to find CUDA headers.\nMore advice."))


def old_cupy(xp):
    xp.__version__ = "14.0.1"


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (old_cupy, r"CuPy 14\.0\.1 may sort wrongly.* 14\.1 or newer.*pip install"),
        (no_driver, "no NVIDIA driver"),
        (old_driver, r"driver is too old: it offers CUDA 12\.4, and this CuPy needs 13"),
        (lambda xp: refuse(xp, 100), r"no GPU is visible \(CUDA_VISIBLE_DEVICES is ''\)"),
        (lambda xp: refuse(xp, 803), "cudaErrorSystemDriverMismatch"),
        (no_nvrtc, r"NVRTC.*is missing.*libnvrtc.*pip install"),
        (no_headers, r"Failed to find CUDA headers\.\)$"),
    ],
)
def test_auto_falls_back_with_one_warning_and_cuda_raises(damage, reason, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    backends._warn_once.cache_clear()
    with emulated() as xp:
        damage(xp)
        with pytest.warns(RuntimeWarning, match=reason) as caught:
            assert (
                backends.choose("auto", LARGE_JOB).name == backends.choose("auto", LARGE_JOB).name != "cuda"
            )
        assert len(caught) == 1
        with pytest.raises(backends.BackendUnavailable, match=reason):
            gk.sqdist([[1.0]], backend="cuda")


@pytest.mark.parametrize(
    ("answer", "device", "visible", "has_card"),
    [
        (None, ("0x8086", "0x030000"), None, False),  # a laptop's own graphics
        (None, ("0x10de", "0x040300"), None, False),  # NVIDIA's sound
        (100, None, None, False),  # a cluster's login node, with the driver and no card
        (34, None, None, False),  # a toolkit's stub of the driver
        (100, ("0x10de", "0x030200"), "", False),
        (100, ("0x10de", "0x030200"), "-1", False),
        (None, ("0x10de", "0x030200"), None, True),  # Docker without --gpus
        (803, None, None, True),
        (0, None, "1", True),
    ],
)
def test_auto_looks_at_cupy_only_beside_a_card(answer, device, visible, has_card, tmp_path, monkeypatch):
    pytest.importorskip("cupy")
    if device:
        (tmp_path / "0000:01:00.0").mkdir()
        for name, text in zip(("vendor", "class"), device, strict=True):
            (tmp_path / "0000:01:00.0" / name).write_text(text + "\n")
    library = raising(OSError()) if answer is None else lambda _: SimpleNamespace(cuInit=lambda _: answer)
    monkeypatch.setattr(hardware, "ctypes", SimpleNamespace(CDLL=library))
    monkeypatch.setattr(hardware, "_PCI_DEVICES", tmp_path)
    monkeypatch.setattr(hardware, "has_card", hardware.has_card.__wrapped__)
    monkeypatch.setattr(os, "environ", {} if visible is None else {"CUDA_VISIBLE_DEVICES": visible})
    monkeypatch.setattr(driver, "load", raising(ImportError("broken")))
    monkeypatch.setattr(backends, "_warn_once", (warnings := []).append)
    assert backends.choose("auto", LARGE_JOB).name != "cuda" and len(warnings) == has_card


def test_without_cupy_the_status_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    said = cuda.status().detail
    assert "not installed" in said
    assert re.search(r"cuda13-lite.* capability 7.5 or higher, and otherwise .*cuda12-lite", said)


@pytest.mark.parametrize(("capability", "works"), [((6, 1), False), ((7, 0), False), ((7, 5), True)])
def test_a_card_too_old_for_cuda_13_is_sent_to_cuda_12(capability, works):
    with emulated(capability=capability):
        found = cuda.status()
    cause = "capability {}.{}, and CUDA 13 compiles only for 7.5 or higher".format(*capability)
    assert (found.available, cause in found.detail, "cuda12" in found.detail) == (works, not works, not works)


def test_only_a_custom_kernel_needs_numba_cuda(monkeypatch):
    constant = gk.custom_kernel(lambda x, y: 1.0)()
    with cuda_device():
        monkeypatch.setitem(sys.modules, "numba_cuda", None)
        monkeypatch.setitem(sys.modules, "gpukern.backends.cuda.functions", None)
        assert gk.sqdist([[0.0], [3.0]], backend="cuda")[0, 1] == 9
        with pytest.raises(gk.BackendUnavailable, match=r'needs numba-cuda.*"\.\[cuda13\]"'):
            gk.kernel_matrix(constant, [[0.0]], backend="cuda")


@pytest.fixture
def eager(monkeypatch):
    """An emulated card, which `auto` takes for any job that it can."""
    monkeypatch.setitem(backends._WORTH, "cuda", 0)
    backends._warn_once.cache_clear()
    diagnosis._compile_fault.cache_clear()
    with emulated() as xp:
        yield xp
    diagnosis._compile_fault.cache_clear()


@gk.custom_kernel
def bell(x, y):
    return 1 / (1 + (x[0] - y[0]) ** 2)


@gk.custom_kernel
def bell_of_arrays(x, y):
    return 1 / (1 + ((x - y) ** 2).sum())


LINE = np.linspace(0, 9, 12)[:, None]
BELLS = 1 / (1 + (LINE - LINE.T) ** 2)


def test_auto_takes_a_custom_kernel_to_the_cpu_without_numba_cuda(eager, monkeypatch):
    monkeypatch.setitem(sys.modules, "numba_cuda", None)
    with pytest.warns(RuntimeWarning, match="needs numba-cuda"):
        np.testing.assert_allclose(gk.kernel_matrix(2 * bell(), LINE), 2 * BELLS)


def test_a_numba_cuda_that_fails_at_its_first_compile_is_explained(eager, monkeypatch):
    pytest.importorskip("numba_cuda")
    broken = raising(AttributeError("module 'numpy' has no attribute 'row_stack'"))
    monkeypatch.setattr("gpukern.backends.cuda.functions.compile_alone", broken)
    cure = r'does not work with NumPy .*row_stack.*pip install "\.\[cuda13\]".*NumPy before 2\.5'
    with pytest.raises(gk.BackendUnavailable, match=cure):
        gk.kernel_matrix(bell(), LINE, backend="cuda")
    with pytest.warns(RuntimeWarning, match=cure):
        np.testing.assert_allclose(gk.kernel_matrix(bell(), LINE), BELLS)


@pytest.mark.full
def test_auto_takes_the_card_for_the_functions_that_compile_for_it_and_no_others(eager):
    if reason := diagnosis.numba_cuda_obstacle():
        pytest.skip(reason)
    assert gk.plan(bell(), LINE, LINE).backend == "cuda"
    with pytest.warns(RuntimeWarning, match="cannot compile the custom kernel bell_of_arrays"):
        np.testing.assert_allclose(gk.kernel_matrix(bell_of_arrays(), LINE), BELLS)


@pytest.mark.filterwarnings("ignore:not using the cuda backend")
@pytest.mark.parametrize("on_device", [False, True])
def test_auto_kriges_by_patches_with_a_custom_kernel(on_device, eager):
    y, move = np.c_[np.sin(LINE), LINE], eager.asarray if on_device else np.asarray
    model = gk.Kriging([gk.Gaussian(bandwidth=1), bell()], 0.1, None, method="patches")
    found = model.fit(move(LINE), move(y)).predict(LINE)
    np.testing.assert_allclose(found[:, 1], BELLS @ np.linalg.solve(BELLS + 0.1 * np.eye(12), y[:, 1]))


def test_auto_leaves_a_card_that_others_have_filled(eager):
    assert cuda.status().available
    eager.machine.foreign = eager.machine.memory
    with pytest.warns(RuntimeWarning, match="memory is full"):
        np.testing.assert_allclose(gk.sqdist(LINE), oracle.sqdist(LINE, LINE), atol=1e-12)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork here")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_of_a_process_that_has_used_the_card_goes_on_with_the_cpu(eager):
    kernel = gk.Gaussian(bandwidth=2)
    plan = gk.prepare(kernel, LINE, LINE, method="spread")
    model = gk.Kriging(kernel, 0.1, method="patches").fit(LINE, np.sin(LINE))

    def work():
        return gk.smooth(kernel, LINE, LINE, LINE, tol=1e-9), plan.smooth(LINE), model.predict(LINE)

    def child():
        eager.machine.lock = None  # as in CUDA, any use of the card now fails
        np.testing.assert_allclose(work(), expected, atol=1e-7)
        with pytest.raises(gk.BackendUnavailable, match=r"forked.*spawn"):
            gk.sqdist(LINE, backend="cuda")

    expected = work()
    assert plan.describe().backend == "cuda"
    (process := multiprocessing.get_context("fork").Process(target=child)).start()
    process.join(300)
    assert process.exitcode == 0


def test_a_cupy_that_does_not_load_gives_its_cause_in_one_line(monkeypatch):
    error = ImportError("\n=====\nFailed to import CuPy.\nA page of advice.")
    error.__cause__ = ImportError("libcudart.so.12: cannot open shared object file")
    monkeypatch.setattr(driver, "load", raising(error))
    assert cuda.status().detail.startswith(
        "CuPy does not load (libcudart.so.12: cannot open shared object file)"
    )


def test_the_real_cupy_with_no_gpu_in_sight_is_explained():
    pytest.importorskip("cupy")
    code = "from gpukern.backends.cuda import status; print(status())"
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    said = subprocess.run(
        [sys.executable, "-c", code], env=environment, capture_output=True, text=True
    ).stdout
    assert "available=False" in said
    assert any(cause in said for cause in ("no NVIDIA driver", "no GPU is visible", "driver is too old"))


@pytest.mark.parametrize(("ratio", "notes"), [(2, 0), (64, 1)])
def test_the_status_names_the_card_and_says_if_it_is_slow_in_float64(ratio, notes):
    with emulated(float64_ratio=ratio, memory=8 * 10**9):
        found = cuda.status()
    assert found.available and "Emulated GPU (8 GB, sm_90)" in found.detail
    assert ["slow in float64, at 1/64" in note for note in found.notes] == [True] * notes


def test_a_fault_in_our_own_kernel_is_not_hidden_by_a_fallback(monkeypatch):
    monkeypatch.setattr(source, "_read", lambda name: "misprint x;")
    monkeypatch.setitem(backends._WORTH, "cuda", 0)
    with emulated(), pytest.raises(RuntimeError, match="misprint"):
        gk.sqdist([[1.0]], backend="auto")


def test_when_a_gpu_is_required_its_absence_fails_and_does_not_skip(monkeypatch):
    monkeypatch.setenv("GPUKERN_REQUIRE_GPU", "1")
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(pytest.fail.Exception, match="CuPy is not installed"), cuda_device():
        pass
