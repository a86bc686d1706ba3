"""Batch dimensions: each problem's result is its own, and keeps the contract."""

import numpy as np
import pytest

import gpukern as gk
from tests import oracle, zoo
from tests.cuda.device import cuda_device

K = gk.Gaussian(bandwidth=0.3)


def each(*arrays):
    """Each problem's index and arrays, for arrays that have two dimensions after their batch's."""
    batch = np.broadcast_shapes(*(array.shape[:-2] for array in arrays))
    for index in np.ndindex(batch):
        yield index, [np.broadcast_to(array, (*batch, *array.shape[-2:]))[index] for array in arrays]


def assert_all(k, X, Y, values, **options):
    sums, means = gk.kernel_sum(k, X, Y, values, **options), gk.smooth(k, X, Y, values, **options)
    matrices = gk.kernel_matrix(k, X, Y, **options)
    with oracle.measuring_in(options.get("geometry")):
        for index, own in each(X, Y, values):
            oracle.assert_sum(sums[index], k, *own)
            oracle.assert_smooth(means[index], k, *own)
        for index, own in each(X, Y):
            oracle.assert_matrix(matrices[index], k, *own)
    assert sums.dtype == means.dtype == matrices.dtype == X.dtype


@pytest.mark.filterwarnings("ignore:.*are NaN")
@pytest.mark.full_unless(
    cell=lambda k, dtype, backend: dtype == np.float32 and (k == zoo.ALL[0] or backend == "numpy")
)
@pytest.mark.parametrize("k", zoo.ALL, ids=zoo.name)
def test_each_problem_keeps_the_contract(k, backend, dtype, rng):
    assert_all(k, *(rng.random((3, n, 2)).astype(dtype) for n in (70, 33, 33)), backend=backend)


@pytest.mark.parametrize(
    "batches",
    [((4,), (), ()), ((), (4,), ()), ((), (), (4,)), ((2, 1), (3,), (1, 1)), ((1,), (1,), (1,))],
    ids=str,
)
def test_batch_dimensions_broadcast(batches, rng):
    X, Y, values = (rng.random((*batch, n, 2)) for batch, n in zip(batches, (5, 7, 7), strict=True))
    assert gk.smooth(K, X, Y, values).shape == (*np.broadcast_shapes(*batches), 5, 2)
    assert_all(K, X, Y, values)


def test_a_vector_for_each_problem_gives_a_vector(rng):
    X, Y, values = rng.random((7, 5, 2)), rng.random((7, 7, 2)), rng.random((7, 7))
    np.testing.assert_array_equal(gk.smooth(K, X, Y, values), gk.smooth(K, X, Y, values[..., None])[..., 0])


@pytest.mark.parametrize(
    ("k", "geometry", "span"),
    [
        (gk.Matern(bandwidth=3000), gk.Sphere(), (360, 90)),
        (K, gk.Periodic((1, None)), (3, 1)),
        (gk.Gaussian(bandwidth=(0.5, 0.1), angle=40), None, (1, 1)),
    ],
    ids=["sphere", "period", "angle"],
)
def test_batches_in_a_geometry(k, geometry, span, dtype, rng):
    X, Y, values = ((rng.random((3, n, 2)) * span).astype(dtype) for n in (5, 30, 30))
    assert_all(k, X, Y, values, geometry=geometry)


def test_problems_far_apart_keep_their_digits(dtype, rng):
    X, Y, values = (rng.random((4, n, 2)) for n in (9, 40, 40))
    places = np.array([0, 300, -2e3, 1e4])[:, None, None]
    assert_all(gk.Gaussian(bandwidth=0.1), *(a.astype(dtype) for a in (X + places, Y + places, values)))


def test_rows_far_from_their_samples_do_not_underflow(backend, rng):
    X, Y, values = (rng.random((2, n, 2), np.float32) for n in (4, 9, 9))
    X[1] += 9
    means = gk.smooth(K, X, Y, values, backend=backend)
    for index, own in each(X, Y, values):
        oracle.assert_smooth(means[index], K, *own)


def test_zero_weights_pad_problems_of_different_sizes(rng):
    X, Y, values = rng.random((2, 5, 2)), rng.random((2, 9, 2)), rng.random((2, 9))
    weights = np.array([[1.0] * 9, [2, 1, 3] + [0] * 6])
    values[1, 3:], Y[1, 3:], X[1, 0] = 1e12, 5, 5
    means = gk.smooth(K, X, Y, values, 2.0, sample_weight=weights)
    assert np.isnan(means).tolist() == [[False] * 5, [True] + [False] * 4]
    oracle.assert_smooth(means[1, 1:], K, X[1, 1:], Y[1, :3], values[1, :3], weights[1, :3])


def test_a_grid_serves_every_problem(rng):
    grid, Y, values = gk.Grid([(0, 1), (0, 1)], shape=(20, 24)), rng.random((2, 60, 2)), rng.random((2, 60))
    for method in ("auto", "spread"):
        means = gk.smooth(K, grid, Y, values, method=method)
        assert means.shape == (2, 20, 24)
        oracle.assert_smooth(means[1], K, grid.points(), Y[1], values[1])


def test_small_problems_share_one_reduction(rng, monkeypatch):
    from gpukern.backends.numpy import NumpyBackend

    calls, reduce = [], NumpyBackend.reduce
    monkeypatch.setattr(NumpyBackend, "reduce", lambda *a, **o: calls.append(1) or reduce(*a, **o))
    X = rng.random((200, 5, 2))
    gk.kernel_sum(K, X, X, X, backend="numpy", threads=1)
    assert len(calls) == 1


def test_squared_distances_of_a_batch_are_zero_on_the_diagonal(dtype, rng):
    for dim in (3, 40):
        X = (rng.random((3, 6, dim)) + 100 * np.arange(3)[:, None, None]).astype(dtype)
        found = gk.sqdist(X)
        np.testing.assert_allclose(found, [oracle.sqdist(x, x) for x in X], rtol=oracle.default_tol(found))


def test_no_problems_give_no_results():
    assert gk.smooth(K, np.ones((0, 3, 2)), np.ones((0, 4, 2)), np.ones((0, 4))).shape == (0, 3)
    assert gk.kernel_sum(K, np.ones((2, 0, 2)), np.ones((2, 4, 2)), np.ones((2, 4))).shape == (2, 0)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"points": np.zeros((3, 5, 2))}, r"do not broadcast: points has \(3,\), samples has \(2,\)"),
        ({"values": np.zeros((2, 5))}, "values has 5 rows, for 4 samples"),
        ({"points": np.zeros((2, 5, 3))}, "points has 3 axes, samples has 2"),
        ({"samples": np.full((2, 4, 2), np.nan)}, "samples.* must be finite"),
        ({"sample_weight": [[1, 1, 1, 1], [0, 0, 0, 0]]}, "must not be all zero for any problem"),
        ({"sample_weight": -np.ones((2, 4))}, "sample_weight must not be negative"),
        ({"client": object()}, "client= takes no batch dimensions"),
        ({"method": "fast"}, "method must be"),
    ],
)
def test_bad_batches_are_refused_by_name(changes, message):
    good = {"points": np.zeros((2, 5, 2)), "samples": np.zeros((2, 4, 2)), "values": np.zeros((2, 4))}
    with pytest.raises(ValueError, match=message):
        gk.smooth(K, **good | changes)


@pytest.mark.full_unless(cell=lambda batch: batch)
@pytest.mark.parametrize("batch", [(), (2,)], ids=["one", "batch"])
def test_device_arrays_give_device_arrays(batch, rng):
    X, Y, values = (rng.random((*batch, n, 2), np.float32) for n in (5, 9, 9))
    with cuda_device() as cupy:
        own, weights = [cupy.asarray(array) for array in (X, Y, values)], cupy.asarray(values[..., 0])
        for call in (
            lambda X, Y, values, _: gk.kernel_sum(K, X, Y, values),
            lambda X, Y, values, weights: gk.smooth(K, X, Y, values, sample_weight=weights),
            lambda X, Y, _, weights: gk.log_kernel_sum(K, X, Y, weights),
            lambda X, Y, _, weights: gk.log_kernel_sum(K, X, Y, log_weights=weights),
            lambda X, Y, *_: gk.kernel_matrix(K, X, Y),
        ):
            found, wanted = call(*own, weights), call(X, Y, values, values[..., 0])
            np.testing.assert_allclose(found.get(), wanted, rtol=1e-5, atol=1e-5)
