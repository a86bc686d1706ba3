"""The truth: direct differences in float64, with the largest exponent subtracted.

It reads a kernel's name and arguments, and shares no code with the product.
"""

import contextlib

import numpy as np

_GEOMETRY = [None]


@contextlib.contextmanager
def measuring_in(geometry):
    """Within this, distances are those of a sphere or of periods."""
    _GEOMETRY.append(geometry)
    try:
        yield
    finally:
        _GEOMETRY.pop()


def differences(X, Y):
    """(M, N, d). On a sphere the first is the chord, by the haversine, and the second is 0."""
    # With the axes outermost in memory, NumPy's inner loops run over samples and not over two or three axes.
    offsets = np.moveaxis(np.subtract(X.T[:, :, None], Y.T.copy()[:, None], order="C"), 0, -1)
    geometry = _GEOMETRY[-1]
    if hasattr(geometry, "radius"):
        east, north = (
            np.radians(offsets[..., 0] - 360 * np.round(offsets[..., 0] / 360)),
            np.radians(offsets[..., 1]),
        )
        rings = np.outer(np.cos(np.radians(X[:, 1])), np.cos(np.radians(Y[:, 1])))
        haversine = np.sin(north / 2) ** 2 + rings * np.sin(east / 2) ** 2
        offsets[..., 0], offsets[..., 1] = 2 * geometry.radius * np.sqrt(np.abs(haversine)), 0
    elif geometry is not None:
        for axis, period in enumerate(np.broadcast_to(geometry.period, X.shape[1])):
            if period is not None:
                offsets[..., axis] -= period * np.round(offsets[..., axis] / period)
    return offsets


def _offsets(k, X, Y):
    """Differences in bandwidths, (M, N, d)."""
    given = k.get_params(deep=False)
    if given["bandwidth"] is not None:
        h = np.asarray(given["bandwidth"])
    else:
        gamma = np.asarray(given["gamma"])
        h = np.sqrt(0.5 / gamma) if type(k).__name__ == "Gaussian" else 1 / gamma
    offsets = differences(X, Y)
    # A turn from x to y, a dip from z to x, and a roll from y to z, each as a turn of the complex plane.
    for degrees, (a, b) in zip(np.ravel(given.get("angle") or ()), [(0, 1), (2, 0), (1, 2)], strict=False):
        turned = (offsets[..., a] + 1j * offsets[..., b]) * np.exp(-1j * np.radians(degrees))
        offsets[..., a], offsets[..., b] = turned.real, turned.imag
    offsets /= h
    return offsets


def _as_points(X):
    X = np.asarray(X, dtype=np.float64)
    return X[:, None] if X.ndim == 1 else X


def log_matrix(k, X, Y):
    """log K for a positive kernel, else None."""
    X, Y, name = _as_points(X), _as_points(Y), type(k).__name__
    if name in ("Sum", "Product"):
        a, b = log_matrix(k.left, X, Y), log_matrix(k.right, X, Y)
        return None if a is None or b is None else np.logaddexp(a, b) if name == "Sum" else a + b
    if name == "Scaled":
        inner = log_matrix(k.kernel, X, Y)
        return None if inner is None or k.scale <= 0 else inner + np.log(k.scale)
    if name not in ("Gaussian", "Exponential", "Laplacian", "Matern"):
        return None
    u = _offsets(k, X, Y)
    if name == "Laplacian":
        return -np.abs(u).sum(-1)
    squared = np.einsum("ijk,ijk->ij", u, u)
    if name == "Gaussian":
        return -squared / 2
    nu = 0.5 if name == "Exponential" else k.nu
    a = np.sqrt(2 * nu * squared)
    return np.log({0.5: 1, 1.5: 1 + a, 2.5: 1 + a + a * a / 3}[nu]) - a


def matrix(k, X, Y):
    X, Y, name = _as_points(X), _as_points(Y), type(k).__name__
    if (logs := log_matrix(k, X, Y)) is not None:
        return np.exp(logs)
    if name == "Sum":
        return matrix(k.left, X, Y) + matrix(k.right, X, Y)
    if name == "Product":
        return matrix(k.left, X, Y) * matrix(k.right, X, Y)
    if name == "Scaled":
        return k.scale * matrix(k.kernel, X, Y)
    if name == "Linear":
        return X @ Y.T
    if name in ("Polynomial", "Sigmoid"):
        affine = (X * np.asarray(k.gamma)) @ Y.T + k.coef0
        return affine**k.degree if name == "Polynomial" else np.tanh(affine)
    r = np.minimum(np.sqrt((_offsets(k, X, Y) ** 2).sum(-1)), 1)
    return {
        "Epanechnikov": 1 - r**2,
        "Tricube": (1 - r**3) ** 3,
        "Cressman": (1 - r**2) / (1 + r**2),
        "Wendland": (1 - r) ** 4 * (1 + 4 * r),
        "Spherical": 1 - 1.5 * r + 0.5 * r**3,
    }[name]


def _matrix_and_logs(k, X, Y):
    logs = log_matrix(k, X, Y)
    return matrix(k, X, Y) if logs is None else np.exp(logs), logs


def sqdist(X, Y):
    X, Y = _as_points(X), _as_points(Y)
    return np.array([((x - Y) ** 2).sum(-1) for x in X]).reshape(len(X), len(Y))


def smooth(k, X, Y, values, sample_weight=None):
    """The smooth, and by how much the contract lets ``tol`` grow at each point (1 within 6 bandwidths)."""
    X, Y, values = _as_points(X), _as_points(Y), np.asarray(values, dtype=np.float64)
    weight = np.ones(len(Y)) if sample_weight is None else np.asarray(sample_weight, dtype=np.float64)
    Y, values, weight = Y[weight > 0], values[weight > 0], weight[weight > 0]
    centre = values.mean(axis=0)
    means, growth = [], []
    for rows in np.array_split(X, -(-len(X) * Y.size // 2_000_000)):
        if (logs := log_matrix(k, rows, Y)) is not None:
            peak = logs.max(axis=1)
            K = np.exp(logs - peak[:, None]) * weight
            growth.append(allowance(k, peak))
        else:
            K = matrix(k, rows, Y) * weight
            with np.errstate(divide="ignore", invalid="ignore"):
                largest = 1.0 if (K >= 0).all() and K.max() <= weight.max() else np.abs(K / weight).max()
                growth.append(largest * weight.sum() / np.abs(K.sum(axis=1)))
        with np.errstate(divide="ignore", invalid="ignore"):
            means.append(((K @ (values - centre)).T / K.sum(axis=1)).T + centre)
    return np.concatenate(means), np.concatenate(growth)


def allowance(k, log_value):
    """The exponent over what it is at 6 bandwidths, and at least 1."""
    at_six = {"Gaussian": 18, "Exponential": 6, "Laplacian": 6, "Matern": 6}.get(type(k).__name__, 18)
    return np.maximum(1, -log_value / at_six)


def _rounding(result):
    return np.abs(np.nan_to_num(result)).astype(np.float64) * np.finfo(result.dtype).eps


def default_tol(result):
    return 1e-5 if result.dtype == np.float32 else 1e-11


def _assert_within(error, allowed):
    if not error.size:
        return
    worst = np.unravel_index(np.argmax(np.nan_to_num(error - allowed, nan=np.inf)), error.shape)
    assert (error <= allowed).all(), f"at {worst}: error {error[worst]:.3g}, allowed {allowed[worst]:.3g}"


def assert_smooth(result, k, X, Y, values, sample_weight=None, tol=None):
    """``result`` keeps the accuracy contract for a smooth. NaN is right only where the truth is."""
    truth, growth = smooth(k, X, Y, values, sample_weight)
    truth, result = truth.reshape(len(truth), -1), np.asarray(result).reshape(len(truth), -1)
    span = np.ptp(np.asarray(values, dtype=np.float64).reshape(len(Y), -1), axis=0)
    with np.errstate(invalid="ignore"):
        allowed = (tol or default_tol(result)) * growth[:, None] * span + _rounding(result)
    # Where the contract allows more than the whole range, the denominator is rounding, and may be refused.
    judged = (tol or default_tol(result)) * growth < 1
    assert np.isnan(result[np.isnan(truth)]).all()
    _assert_within(np.abs(result - truth)[judged], allowed[judged])


def assert_sum(result, k, X, Y, weights, tol=None):
    """``result`` keeps the accuracy contract for a sum."""
    weights = np.asarray(weights, dtype=np.float64).reshape(len(Y), -1)
    K, logs = _matrix_and_logs(k, X, Y)
    result = np.asarray(result).reshape(len(K), -1)
    if logs is None:
        scale = np.abs(K).max() * np.abs(weights).sum(axis=0) * np.ones((len(K), 1))
    else:
        nearest = np.stack([np.where(w != 0, logs, -1e300).max(axis=1) for w in weights.T], axis=1)
        scale = K @ np.abs(weights) * allowance(k, nearest)
    underflow = (
        4 * np.finfo(result.dtype).tiny * np.maximum(np.abs(weights).sum(axis=0), 1) * max(K.max(), 1e4)
    )
    allowed = (tol or default_tol(result)) * scale + _rounding(result) + underflow
    _assert_within(np.abs(result - K @ weights), allowed)


def assert_matrix(result, k, X, Y):
    """A matrix entry is a sum of one term."""
    K, logs = _matrix_and_logs(k, X, Y)
    assert result.shape == K.shape
    scale = np.full(K.shape, np.abs(K).max()) if logs is None else K * allowance(k, logs)
    allowed = default_tol(result) * scale + _rounding(result) + 1e4 * np.finfo(result.dtype).tiny
    _assert_within(np.abs(result - K), allowed)
