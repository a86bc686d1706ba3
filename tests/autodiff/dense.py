"""The operations with the whole matrix, in JAX, whose own derivatives are the truth.

It reads a kernel's name and arguments, and shares no code with the product.
"""

import jax
import jax.numpy as jnp
import numpy as np

import gpukern as gk
from tests import oracle


def _root(squared):
    """With the derivative 0 at 0."""
    return jnp.where(squared > 0, jnp.sqrt(jnp.where(squared > 0, squared, 1)), 0)


def _differences(X, Y):
    """In the geometry of `oracle.measuring_in`. On a sphere the first is the chord, and the second is 0."""
    u, geometry = X[..., :, None, :] - Y[..., None, :, :], oracle._GEOMETRY[-1]
    if hasattr(geometry, "radius"):
        rings = jnp.cos(jnp.radians(X[..., :, None, 1])) * jnp.cos(jnp.radians(Y[..., None, :, 1]))
        east, north = (jnp.sin(jnp.radians(u[..., axis]) / 2) ** 2 for axis in (0, 1))
        return u.at[..., 0].set(2 * geometry.radius * _root(north + rings * east)).at[..., 1].set(0)
    for axis, period in enumerate(np.broadcast_to(getattr(geometry, "period", None), X.shape[-1])):
        if period is not None:
            u = u.at[..., axis].add(-period * jnp.round(u[..., axis] / period))
    return u


def _offsets(k, X, Y):
    given, u = k.get_params(deep=False), _differences(X, Y)
    turns = () if given["angle"] is None else jnp.radians(jnp.asarray(given["angle"])).ravel()
    for turn, (a, b) in zip(turns, [(0, 1), (2, 0), (1, 2)], strict=False):
        cos, sin, x, y = jnp.cos(turn), jnp.sin(turn), u[..., a], u[..., b]
        u = u.at[..., a].set(x * cos + y * sin).at[..., b].set(y * cos - x * sin)
    if given["bandwidth"] is not None:
        return u / jnp.asarray(given["bandwidth"])
    gamma = jnp.asarray(given["gamma"])
    return u * (jnp.sqrt(2 * gamma) if type(k).__name__ == "Gaussian" else gamma)


def log_matrix(k, X, Y):
    """For a positive kernel."""
    name = type(k).__name__
    if name in ("Sum", "Product"):
        return (jnp.logaddexp if name == "Sum" else jnp.add)(
            log_matrix(k.left, X, Y), log_matrix(k.right, X, Y)
        )
    if name == "Scaled":
        return jnp.log(k.scale) + log_matrix(k.kernel, X, Y)
    u = _offsets(k, X, Y)
    if name == "Laplacian":
        return -(u * jnp.sign(u)).sum(-1)
    if name == "Gaussian":
        return -(u * u).sum(-1) / 2
    nu = 0.5 if name == "Exponential" else k.nu
    a = _root(2 * nu * (u * u).sum(-1))
    return jnp.log({0.5: 1, 1.5: 1 + a, 2.5: 1 + a + a * a / 3}[nu]) - a


def kernel_matrix(k, X, Y):
    name = type(k).__name__
    if name in ("Sum", "Product"):
        return (jnp.add if name == "Sum" else jnp.multiply)(
            kernel_matrix(k.left, X, Y), kernel_matrix(k.right, X, Y)
        )
    if name == "Scaled":
        return k.scale * kernel_matrix(k.kernel, X, Y)
    if name in ("Gaussian", "Exponential", "Laplacian", "Matern"):
        return jnp.exp(log_matrix(k, X, Y))
    if name == "Linear":
        return X @ Y.swapaxes(-1, -2)
    if name in ("Polynomial", "Sigmoid"):
        affine = (X * jnp.asarray(k.gamma)) @ Y.swapaxes(-1, -2) + k.coef0
        return affine**k.degree if name == "Polynomial" else jnp.tanh(affine)
    r = jnp.minimum(_root((_offsets(k, X, Y) ** 2).sum(-1)), 1)
    return {
        "Epanechnikov": 1 - r**2,
        "Tricube": (1 - r**3) ** 3,
        "Cressman": (1 - r**2) / (1 + r**2),
        "Wendland": (1 - r) ** 4 * (1 + 4 * r),
        "Spherical": 1 - 1.5 * r + 0.5 * r**3,
    }[name]


def sqdist(X, Y):
    return (_differences(X, Y) ** 2).sum(-1)


def kernel_sum(k, X, Y, weights):
    return kernel_matrix(k, X, Y) @ weights


def smooth(k, X, Y, values, sample_weight=None, *, logs=False):
    K = jax.nn.softmax(log_matrix(k, X, Y), -1) if logs else kernel_matrix(k, X, Y)
    K = K if sample_weight is None else K * sample_weight[..., None, :]
    return (K / K.sum(-1, keepdims=True)) @ values


def log_kernel_sum(k, X, Y, weights=None, *, log_weights=None):
    if log_weights is None:
        return jnp.log((kernel_matrix(k, X, Y) * weights[..., None, :]).sum(-1))
    return jax.nn.logsumexp(log_matrix(k, X, Y) + log_weights[..., None, :], -1)


def arguments_of(k):
    """Those of a kernel's arguments that have a gradient."""
    numbers = {n: v for n, v in k.get_params().items() if isinstance(v, float | tuple)}
    return {name: np.array(value) for name, value in numbers.items() if not name.endswith("nu")}


def _value_and_gradients(function, k, arrays, arguments, compiled):
    def loss(arguments, *arrays):
        out = function(k.replace(**arguments), *arrays)
        return (out * np.cos(1 + np.arange(out.size)).reshape(out.shape).astype(np.float32)).sum(), out

    gradients = jax.grad(loss, tuple(range(1 + len(arrays))), has_aux=True)
    return jax.tree.leaves_with_path((jax.jit(gradients) if compiled else gradients)(arguments, *arrays))


def _magnitudes(truth, k, arrays):
    """For each argument, the sum of the magnitudes of what each entry of the result adds to its gradient."""
    slopes = jax.jit(jax.jacfwd(lambda own: truth(k.replace(**own), *arrays).ravel()))(arguments_of(k))
    return {n: (np.abs(np.cos(1 + np.arange(len(s)))) @ np.abs(s)).max() for n, s in slopes.items()}


def assert_same(ours, truth, k, *arrays, tol=None, compiled=True, cancelling=False):
    """``ours(k, *arrays)`` has the value of ``truth``, and its gradients by every array and argument.

    Each is judged against its largest entry. An argument's is one total over every pair: where many of those
    are ``cancelling``, it is judged as any sum is, against the magnitudes of its terms.
    """
    k, dtype = gk.Linear() if k is None else k, arrays[0].dtype
    exact = [a.astype(np.float64) for a in arrays]
    found = _value_and_gradients(ours, k, arrays, arguments_of(k), compiled)
    wanted = _value_and_gradients(truth, k, exact, arguments_of(k), True)
    magnitudes = _magnitudes(truth, k, exact) if cancelling else {}
    assert found[-1][1].dtype == dtype
    for (path, got), (_, true) in zip(found, wanted, strict=True):
        got, true, name = np.asarray(got), np.asarray(true), getattr(path[-1], "key", "")
        is_zero = name == "scale" and abs(true) < 1e-12  # a smooth does not depend on a factor
        size = 1 if is_zero else magnitudes.get(name, np.abs(true).max())
        allowed = (tol or (1e-5 if dtype == np.float32 else 1e-11)) * size
        assert got.shape == true.shape and np.isfinite(true).all()
        np.testing.assert_allclose(got, true, rtol=0, atol=allowed, equal_nan=False, err_msg=str(path))
