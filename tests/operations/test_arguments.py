"""The public door."""

import numpy as np
import pytest
import scipy.sparse

import gpukern as gk
from gpukern import backends
from gpukern.backends.protocol import Status
from gpukern.sizes import parse_bytes
from tests import oracle

K = gk.Gaussian(gamma=1)
GOOD = {"k": K, "points": np.zeros((2, 2)), "samples": np.eye(3, 2), "values": np.ones(3)}


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"k": "rbf"}, TypeError, "k must be a gpukern kernel.*'rbf'"),
        ({"k": gk.Gaussian(gamma=(1, 2, 3))}, ValueError, "gamma has 3 values.* 2 axes"),
        ({"k": gk.Gaussian(bandwidth=1e-200)}, ValueError, "too many bandwidths"),
        ({"points": [[0, 0], [0, np.nan]]}, ValueError, "points must be finite, but row 1 holds NaN"),
        ({"points": [0.0, 0.0]}, ValueError, r"points has 1 axes, samples has 2 \(one point is written"),
        ({"points": gk.Grid([(0, 1)], shape=2)}, ValueError, "the grid has 1 axes, samples has 2"),
        ({"points": np.zeros((2, 0))}, ValueError, r"points must have shape .*\(2, 0\)"),
        ({"points": None}, TypeError, "points must be an array"),
        (
            {"samples": [[0, 0], [1, 1], [-np.inf, 0]]},
            ValueError,
            "samples must be finite, but row 2 holds -inf",
        ),
        ({"samples": np.zeros((0, 2)), "values": []}, ValueError, "samples is empty"),
        ({"samples": [[0, 0], [1], [2, 2]]}, TypeError, "samples must be a rectangular array"),
        ({"samples": scipy.sparse.eye(3, 2)}, TypeError, "samples is a sparse matrix"),
        ({"values": np.ones(4)}, ValueError, "values has 4 rows, for 3 samples"),
        ({"values": ["a", "b", "c"]}, TypeError, "values must hold real numbers"),
        ({"values": np.ones(3, complex)}, TypeError, "values must hold real numbers"),
        ({"values": np.ma.masked_equal([1, 2, 3], 2)}, ValueError, "values has 1 masked"),
        ({"values": [1, 2, -1e300], "dtype": "float32"}, ValueError, r"values holds -1e\+300, which float32"),
        ({"sample_weight": [1, -1, 1]}, ValueError, "sample_weight must not be negative"),
        ({"sample_weight": [0, 0, 0]}, ValueError, "nor all zero"),
        ({"max_distance": 0}, ValueError, "max_distance must be positive"),
        ({"method": "fft"}, ValueError, "method must be auto, .*'fft'"),
        ({"tol": 1e-9, "dtype": "float32"}, ValueError, "tol must be from 1e-06 to 0.1 in float32"),
        ({"tol": 1e-16}, ValueError, "tol must be from 1e-12"),
        ({"backend": "tpu"}, ValueError, "backend must be auto, .*'tpu'"),
        ({"memory": "lots"}, ValueError, "memory must be bytes or a size"),
        ({"memory": 100}, ValueError, "memory must be at least"),
        ({"dtype": "int32"}, ValueError, "dtype must be float32 or float64"),
        ({"threads": 0}, ValueError, "threads must be a whole number"),
    ],
)
def test_bad_input_names_its_cause(change, error, message):
    with pytest.raises(error, match=message):
        gk.smooth(**GOOD | change)


@pytest.mark.parametrize(("name", "value"), [("GPUKERN_BACKEND", "tpu"), ("GPUKERN_THREADS", "many")])
def test_a_bad_setting_in_the_environment_is_named(name, value, monkeypatch):
    monkeypatch.setenv(name, value)
    with pytest.raises(ValueError, match=f"{name} must .*'{value}'"):
        gk.smooth(**GOOD)


def test_a_tensor_that_requires_gradients_is_refused():
    class Tensor(np.ndarray):
        requires_grad = True

    with pytest.raises(ValueError, match="requires gradients"):
        gk.sqdist(np.eye(2).view(Tensor))


@pytest.mark.parametrize(
    ("points", "weights", "expected"),
    [("f4", "f4", "f4"), ("f2", "i2", "f4"), ("f4", "?", "f4"), ("f4", "f8", "f8"), ("i4", "f4", "f8")],
)
def test_the_result_is_float32_only_if_every_input_fits_it(points, weights, expected):
    X = np.eye(2, dtype=points)
    assert gk.kernel_sum(K, X, X, np.ones(2, weights)).dtype == expected


def test_a_matrix_too_large_is_refused_with_a_way_out():
    X = np.broadcast_to(np.float32(0), (3_000_000, 1))
    with pytest.raises(MemoryError, match=r"needs 36 TB.*out=.*tiles"):
        gk.kernel_matrix(K, X)


def test_a_bad_out_is_refused_untouched():
    X = np.eye(2)
    for out, message in [
        (np.zeros((2, 3)), "shape"),
        (X, "shares memory"),
        (np.zeros((2, 2), int), "float32 or"),
    ]:
        before = out.copy()
        with pytest.raises((ValueError, TypeError), match=message):
            gk.kernel_matrix(K, X, out=out)
        np.testing.assert_array_equal(out, before)


def test_coordinates_beyond_float32_are_worked_in_float64():
    X, Y = np.float32([[0], [3e30]]), np.float32([[1e25], [2e30]])
    np.testing.assert_array_equal(gk.smooth(K, X, Y, np.float32([1, 2])), np.float32([1, 2]))


def test_extreme_weights_do_not_underflow(rng):
    X, Y, t, w = rng.random(9) * 40, rng.random(30) * 40, rng.random(30), np.geomspace(1e-60, 1e60, 30)
    oracle.assert_smooth(gk.smooth(K, X, Y, t, sample_weight=w, dtype="float32"), K, X, Y, t, w)


@pytest.mark.parametrize(
    ("text", "amount"), [("2GB", 2e9), ("1.5 mib", 1.5 * 2**20), ("300k", 3e5), ("1e6", 1e6)]
)
def test_memory_is_read_as_people_write_it(text, amount):
    assert parse_bytes("memory", text) == amount


def test_a_backend_that_cannot_run_raises_if_asked_for_and_is_passed_over_once_if_not(monkeypatch):
    real = backends.status
    monkeypatch.setattr(
        backends, "status", lambda n: real(n) if n == "numpy" else Status(n, False, "unplugged")
    )
    with pytest.raises(gk.BackendUnavailable, match="numba backend cannot run: unplugged"):
        gk.smooth(**GOOD, backend="numba")
    with pytest.warns(RuntimeWarning, match="not using the numba backend: unplugged") as caught:
        assert [backends.choose("auto", 1e7).name for _ in range(2)] == ["numpy"] * 2
    assert len(caught) == 1


@pytest.mark.parametrize("degree", [2, -1, True, 0.5])
def test_a_plan_has_degree_0_or_1(degree):
    with pytest.raises(ValueError, match="degree must be 0 or 1"):
        gk.plan(**GOOD, degree=degree)


def test_a_nan_is_found_anywhere_in_a_large_array():
    values = np.zeros(600_000)
    values[333_333] = np.nan
    with pytest.raises(ValueError, match="weights must be finite, but row 333333 holds NaN"):
        gk.kernel_sum(K, [0], np.zeros(600_000), values)
