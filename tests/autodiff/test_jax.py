"""The operations under JAX's transformations."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import gpukern as gk
from tests import oracle
from tests.autodiff import dense

K = gk.Gaussian(bandwidth=0.3)


@pytest.fixture
def arrays(rng):
    return rng.random((3, 5, 2)), rng.random((3, 7, 2)), rng.random((3, 7, 2))


def assert_close(found, wanted, tol=1e-10):
    for got, true in zip(jax.tree.leaves(found), jax.tree.leaves(wanted), strict=True):
        assert got.shape == true.shape
        np.testing.assert_allclose(got, true, rtol=0, atol=tol * np.abs(true).max(), equal_nan=False)


def loss_by(module):
    return lambda h, *arrays: jnp.sin(module.smooth(gk.Matern(bandwidth=h), *arrays)).sum()


@pytest.mark.full_unless(cell=lambda axes: axes == (0, None, 0, None))
@pytest.mark.parametrize(
    "axes",
    [(0, 0, 0, 0), (0, None, 0, None), (0, None, None, None), (None, 0, None, None), (None, None, None, 0)],
    ids=str,
)
def test_vmap_inside_and_outside_a_gradient(axes, arrays):
    given = [
        a if axis == 0 else a[0] for a, axis in zip((np.array([0.2, 0.4, 0.7]), *arrays), axes, strict=True)
    ]

    def both(module):
        inside = jax.value_and_grad(lambda *own: jax.vmap(loss_by(module), axes)(*own).sum(), (0, 1, 2, 3))
        outside = jax.vmap(jax.grad(loss_by(module), (0, 1, 2, 3)), axes)
        return jax.jit(lambda *own: (inside(*own), outside(*own)))(*given)

    assert_close(both(gk), both(dense))


@pytest.mark.full
@pytest.mark.parametrize("name", ["kernel_sum", "smooth", "kernel_matrix"])
def test_a_jacobian_of_batches_that_broadcast(name, arrays):
    X, Y, values = arrays[0][:2, None, :2], arrays[1], [arrays[2][0]] * (name != "kernel_matrix")

    def jacobian(module):
        def function(h, X, Y):
            return getattr(module, name)(gk.Gaussian(bandwidth=h), X, Y, *values)

        return jax.jit(jax.jacrev(function, (0, 1, 2)))(np.array([0.3, 0.5]), X, Y)

    assert_close(jacobian(gk), jacobian(dense))


def test_a_sinkhorn_loop_is_differentiated_through_a_scan(arrays):
    def cost(module, X):
        def step(g, _):
            f = -module.log_kernel_sum(k, X, Y, log_weights=g)
            return -module.log_kernel_sum(k, Y, X, log_weights=f), f.mean()

        k, Y = gk.Gaussian(bandwidth=0.01), arrays[1][0]
        return jax.lax.scan(step, jnp.zeros(7), length=5)[1][-1]

    found, wanted = (jax.jit(jax.grad(cost, 1), static_argnums=0)(m, arrays[0][0]) for m in (gk, dense))
    assert_close(found, wanted, 1e-8)


def test_without_x64_the_result_is_float32(arrays):
    X, Y, values = arrays
    jax.config.update("jax_enable_x64", False)
    for kind in (jnp.float32, jnp.bfloat16):
        points = jnp.asarray(X[0], kind)
        out, back = jax.vjp(lambda X: gk.smooth(K, X, Y[0], values[0]), points)
        assert out.dtype == np.float32 and back(out)[0].dtype == kind
        oracle.assert_smooth(np.asarray(out), K, points.astype(np.float32), Y[0], values[0])


@pytest.mark.parametrize("twice", [jax.hessian, lambda f: jax.grad(jax.grad(f))], ids=["hessian", "grad"])
def test_a_second_derivative_is_refused_by_name(twice, arrays):
    with pytest.raises(NotImplementedError, match="no second derivative"):
        twice(lambda h: loss_by(gk)(h, *arrays))(0.3)


def test_forward_mode_is_refused_by_name(arrays):
    with pytest.raises(TypeError, match="forward-mode"):
        jax.jvp(lambda h: loss_by(gk)(h, *arrays), (0.3,), (1.0,))


@pytest.mark.parametrize(
    "function",
    [
        lambda X, Y: gk.nearest(X, Y),
        lambda X, Y: gk.prepare(K, X, Y),
        lambda X, Y: gk.prepare(K, Y, Y).sum(X),
        lambda X, Y: gk.prepare(gk.Gaussian(bandwidth=X[0]), Y, Y),
        lambda X, Y: gk.KernelRegressor(gk.Gaussian(bandwidth=X[0])).fit(Y, Y),
        lambda X, Y: gk.KernelRegressor(K).fit(X, Y),
    ],
)
def test_what_has_no_gradient_says_so(function, arrays):
    with pytest.raises(ValueError, match="requires gradients or is being traced"):
        jax.jit(lambda X: function(X, arrays[1][0]))(arrays[1][1])


def test_bad_input_is_named_while_tracing_or_when_it_has_values(arrays):
    X, Y, values = arrays
    with pytest.raises(ValueError, match="points has 1 axes, samples has 2"):
        jax.jit(lambda X: gk.smooth(K, X, Y, values))(X[..., :1])
    with pytest.raises(ValueError, match="bandwidth must be positive"):
        jax.grad(loss_by(gk))(-1.0, X, Y, values)
    with pytest.raises(ValueError, match="on a sphere"):
        jax.grad(
            lambda a: gk.kernel_sum(gk.Gaussian(gamma=(1, 1), angle=a), *arrays, geometry=gk.Sphere()).sum()
        )(0.0)


@pytest.mark.full
def test_a_sharded_array_has_gradients():
    program = """
import os
os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=2"
import jax, numpy as np, gpukern as gk
from jax.sharding import Mesh, NamedSharding, PartitionSpec
X = np.random.default_rng(0).random((8, 2), np.float32)
spread = jax.device_put(X, NamedSharding(Mesh(jax.devices(), "rows"), PartitionSpec("rows")))
gradient = jax.grad(lambda X: gk.log_kernel_sum(gk.Gaussian(gamma=3), X, X).sum())
for function in (gradient, jax.jit(gradient)):
    np.testing.assert_allclose(function(spread), gradient(X), rtol=1e-5, atol=1e-6)
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_neither_library_is_imported_for_numpy_arrays():
    program = """
import sys, numpy as np, gpukern as gk
gk.log_kernel_sum(2 * gk.Gaussian(gamma=3), np.ones((2, 3, 1)), np.ones((2, 3, 1)))
assert not {"jax", "torch"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)
