"""On the CPU too, a function gives the kind of array that it was given, whether or not that is tracked."""

import numpy as np
import pytest

import gpukern as gk

KERNEL, GRID = gk.Gaussian(bandwidth=0.3), gk.Grid([(0, 1), (0, 1)], shape=5)
X = np.random.default_rng(0).random((30, 2), np.float32)
PLAIN = X[:, 0]
#: Each takes samples and values.
FUNCTIONS = {
    "kernel_sum": lambda x, y: gk.kernel_sum(KERNEL, x, x, y),
    "smooth": lambda x, y: gk.smooth(KERNEL, GRID, x, y),
    "values alone": lambda x, y: gk.smooth(KERNEL, X, X, y),
    "batches": lambda x, y: gk.smooth(KERNEL, x.reshape(3, 10, 2), x.reshape(3, 10, 2), y.reshape(3, 10)),
    "geometry": lambda x, y: gk.log_kernel_sum(KERNEL, x, x, geometry=gk.Periodic((1, None))),
    "log_kernel_sum": lambda x, y: gk.log_kernel_sum(KERNEL, x, x, y),
    "kernel_matrix": lambda x, y: gk.kernel_matrix(KERNEL, X, x),
    "sqdist": lambda x, y: gk.sqdist(x),
    "distances": lambda x, y: gk.nearest(x, x, 2)[0],
    "indices": lambda x, y: gk.nearest(x, x, 2)[1],
    "tiles": lambda x, y: next(gk.tiles(KERNEL, x))[2],
    "expansion": lambda x, y: gk.KernelExpansion(KERNEL, x, y)(x),
    "plan of arrays": lambda x, y: gk.prepare(KERNEL, x, x).smooth(PLAIN),
    "plan applied to arrays": lambda x, y: gk.prepare(KERNEL, X, X).sum(y),
}
ESTIMATORS = {
    "map": lambda x, y: gk.GridRegressor(KERNEL, shape=9, max_distance=1).fit(x, y).predict(x),
    "node weights": lambda x, y: gk.GridRegressor(KERNEL, shape=9).fit(x, y).node_weights(x[0]),
    "kriging": lambda x, y: gk.Kriging(KERNEL, 0.1).fit(x, y).predict(x),
    "regressor": lambda x, y: gk.KernelRegressor(KERNEL).fit(x, y).predict(x),
    "density": lambda x, y: gk.KernelDensity(KERNEL).fit(x).score_samples(x),
    "ridge": lambda x, y: gk.KernelRidge(kernel=KERNEL).fit(x, y).predict(x),
    "operator": lambda x, y: gk.KernelOperator(KERNEL, x) @ PLAIN,
}


@pytest.fixture(params=[pytest.param("torch", marks=pytest.mark.full), "jax"])
def convert(request):
    library = pytest.importorskip(request.param)
    if request.param == "torch":
        return library.tensor
    return lambda array: library.device_put(array, library.devices("cpu")[0])


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_gives_the_librarys_array(name, convert):
    x, expected = convert(X), FUNCTIONS[name](X, PLAIN)
    found = FUNCTIONS[name](x, convert(PLAIN))
    assert type(found) is type(x) and found.device == x.device and np.asarray(found).dtype == expected.dtype
    np.testing.assert_allclose(np.asarray(found), expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("name", ESTIMATORS)
def test_an_estimator_gives_numpys_as_in_scikit_learn(name, convert):
    found = ESTIMATORS[name](convert(X), convert(PLAIN))
    assert type(found) is np.ndarray
    np.testing.assert_allclose(found, ESTIMATORS[name](X, PLAIN), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("kind", ["float32", "bfloat16", "int32"])
def test_jax_gives_the_same_inside_jit_and_outside(kind):
    jax = pytest.importorskip("jax")
    jax.config.update("jax_enable_x64", False)
    x, y = jax.numpy.asarray(X), jax.numpy.asarray(9 * PLAIN).astype(kind)
    inside, outside = (f(x, y) for f in (jax.jit(FUNCTIONS["smooth"]), FUNCTIONS["smooth"]))
    assert (type(inside), inside.dtype) == (type(outside), outside.dtype)
    np.testing.assert_allclose(inside, outside, rtol=1e-5)


@pytest.mark.full
@pytest.mark.parametrize("kind", ["float32", "bfloat16"])
def test_a_model_that_trains_gives_the_same_under_no_grad(kind):
    torch = pytest.importorskip("torch")
    layer = torch.nn.Linear(2, 2, dtype=getattr(torch, kind))
    x = torch.tensor(X, dtype=layer.weight.dtype)

    def model():
        return gk.smooth(KERNEL, layer(x), layer(x), x[:, 0]).relu()

    training = model()
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            torch.testing.assert_close(model(), training)
