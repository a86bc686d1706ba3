"""Batches given to `partial_fit` add up to one fit."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import gpukern as gk
from tests.scale.surveys import BOUNDS, assert_alike, assert_right, survey
from tests.traced import FRAMES, held_bytes

GAUSSIAN = gk.Gaussian(bandwidth=0.02)


def model(kernel=GAUSSIAN, **more):
    return gk.GridRegressor(kernel, **{"bounds": BOUNDS, "shape": (41, 21), "backend": "numpy"} | more)


def streamed(model, X, y, weights=None, batches=5):
    """Sorted by x, each batch is far from most nodes, and has values in a range of its own."""
    for rows in np.array_split(np.argsort(X[:, 0]), batches):
        model.partial_fit(X[rows], y[rows], None if weights is None else weights[rows])
    return model


@pytest.mark.parametrize("method", ["direct", "spread", "separable", "nearby"])
def test_every_method_streams_to_the_truth_at_far_nodes_too(method, dtype):
    X, y = survey(600)
    fitted = streamed(model(method=method, dtype=dtype), X, y - 101325)
    assert fitted.values_.dtype == dtype
    assert_right(fitted, X, y - 101325)


def test_every_backend_streams(backend):
    X, y = (array.astype(np.float32) for array in survey(200))
    fitted = streamed(model(backend=backend, method="direct"), X, y, batches=2)
    assert fitted.values_.dtype == np.float32
    assert_right(fitted, X, y)


@pytest.mark.parametrize(
    "kernel",
    [
        gk.Matern(bandwidth=0.002),
        gk.Laplacian(bandwidth=(0.001, 0.01)),
        GAUSSIAN + 3 * gk.Gaussian(gamma=500),
    ],
    ids=repr,
)
def test_other_kernels_and_weights_of_any_size(kernel, rng):
    X, y = survey(400)
    y, weights = np.column_stack([y, -1e-9 * y]), 10 ** (40 * X[:, 0]) * (rng.random(400) > 0.1)
    assert_right(streamed(model(kernel), X, y, weights), X, y, weights)


@pytest.mark.parametrize(
    "options",
    [
        {"max_distance": 0.1},
        {"degree": 1, "gradients": True, "max_distance": (0.03, 0.05), "kernel": gk.Gaussian(bandwidth=0.06)},
        {"effective_size": True, "max_distance": 0.3},
        {"normalize": True, "shape": None},
        {"normalize": True, "kernel": gk.Polynomial(degree=2), "max_distance": 0.2},
    ],
    ids=lambda options: "-".join(options),
)
def test_every_option_gives_what_one_fit_gives(options, rng):
    X, y = survey(300)
    y, weights = y - 101325, rng.uniform(0.1, 9, 300)
    assert_alike(streamed(model(**options), X, y, weights, 3), model(**options).fit(X, y, weights), 1e-6)


@pytest.mark.parametrize("kernel", [gk.Wendland(bandwidth=0.11), gk.Linear()], ids=repr)
def test_nodes_with_no_denominator_are_those_of_one_fit(kernel):
    X, y = survey(200)
    X = np.vstack([X, X * [1, -1]])  # the linear kernel's weights cancel where x is 0
    y = np.tile(y - 101325, 2)
    with pytest.warns(RuntimeWarning, match="nodes are NaN") as once:
        expected = model(kernel).fit(X, y)
    with pytest.warns(RuntimeWarning, match="nodes are NaN") as often:
        fitted = model(kernel).partial_fit(X[:150], y[:150]).partial_fit(X[150:], y[150:])
    assert_alike(fitted, expected, 1e-9)
    assert str(often[-1].message) == str(once[0].message)
    assert often[-1].filename == __file__


def test_single_rows_empty_batches_and_weightless_ones():
    X, y = survey(12)
    fitted = model()
    for i in range(12):
        fitted.partial_fit(X[i : i + 1], y[i : i + 1])
        fitted.partial_fit(X[:0], y[:0]).partial_fit(X, 0 * y, np.zeros(12))
    assert_right(fitted, X, y)


def test_a_stream_goes_on_after_pickle_and_is_saved_like_any_fit(tmp_path):
    X, y = survey(100)
    frame, target = pd.DataFrame(X, columns=["east", "north"]), pd.Series(y, name="pressure")
    fitted = pickle.loads(pickle.dumps(model().partial_fit(frame[:50], target[:50])))
    fitted.partial_fit(frame[50:], target[50:]).save(tmp_path / "m.npz")
    loaded = gk.load(tmp_path / "m.npz")
    assert_right(loaded, X, y)
    assert [*loaded.feature_names_in_, *loaded.target_names_] == ["east", "north", "pressure"]


def test_fit_and_clone_forget_the_stream():
    X, y = survey(100)
    fitted = model().partial_fit(X[:50], y[:50])
    assert_right(clone(fitted).partial_fit(X[50:], y[50:]), X[50:], y[50:])
    assert_right(fitted.fit(X[50:], y[50:]), X[50:], y[50:])
    with pytest.raises(ValueError, match="keep no sums"):
        fitted.partial_fit(X, y)


@pytest.mark.parametrize("name", ["bounds", "kernel"])
def test_it_needs_bounds_and_a_kernel(name):
    lacking = model(**{name: None})
    assert not hasattr(lacking, "partial_fit")
    with pytest.raises(ValueError, match=f"needs {name}=|give the `{name}`"):
        lacking.partial_fit(*survey(10))


def test_a_batch_that_is_refused_or_interrupted_leaves_the_stream_whole():
    X, y = survey(100)
    fitted = model().partial_fit(X[:50], y[:50])

    def interrupt(done):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fitted.set_params(progress=interrupt).partial_fit(X, y)
    fitted.set_params(progress=False)
    for arguments, message in [
        ((X[:, :1], y), "has 1 features"),
        ((X, X), "as before"),
        ((X, y * np.nan), "NaN"),
        ((X, y, -y), "negative"),
        ((X, y, np.zeros(3)), "one per sample"),
    ]:
        with pytest.raises(ValueError, match=message):
            fitted.partial_fit(*arguments)
    with pytest.raises(ValueError, match="kernel has changed"):
        fitted.set_params(kernel__bandwidth=1).partial_fit(X, y)
    assert_right(fitted.set_params(kernel=GAUSSIAN, lookup="linear").partial_fit(X[50:], y[50:]), X, y)


def test_a_stream_keeps_nothing_of_its_samples():
    fitted = model(gk.Gaussian(bandwidth=0.5), shape=5).partial_fit(*survey(20_000))
    tracemalloc.start(FRAMES)
    try:
        for seed in range(10):
            fitted.partial_fit(*survey(20_000, seed))
        assert held_bytes() < 100_000  # one batch is 480,000 bytes
    finally:
        tracemalloc.stop()
