"""Samples that leave much of their grid far away, and the judge of a grid model."""

import numpy as np
import pandas as pd

from tests import oracle

BOUNDS = [(0.0, 2.0), (0.0, 1.0)]


def survey(count, seed=0):
    """Two patches in one half of `BOUNDS`, a lone sample in the other, and values that drift with x."""
    rng = np.random.default_rng(seed)
    X = rng.random((count, 2)) * [0.35, 0.4] + np.where(rng.random((count, 1)) < 0.5, 0.0, [0.55, 0.6])
    X[count // 3] = 1.9, 0.1
    return X, 101325 + 5 * X[:, 0] + np.sin(9 * X[:, 1]) + rng.normal(0, 0.5, count)


def table(count, seed=0):
    X, z = survey(count, seed)
    return pd.DataFrame({"x": X[:, 0], "y": X[:, 1], "z": z - 101325})


def assert_right(model, X, y, weights=None):
    oracle.assert_smooth(np.asarray(model.values_), model.kernel_, model.grid_.points(), X, y, weights)


def assert_alike(model, expected, tol):
    """Each of the tables is within ``tol`` of its largest entry, and is NaN at the same nodes.

    A slope is a difference of values over a bandwidth, so it is held to the values' range per bandwidth.
    """
    assert model.grid_ == expected.grid_
    assert model.kernel_ == expected.kernel_
    for name in ("values_", "gradients_", "effective_size_"):
        found, wanted = getattr(model, name), getattr(expected, name)
        assert (found is None) == (wanted is None), name
        if wanted is not None:
            assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype)
            scale = np.nanmax(np.abs(wanted))
            if name == "gradients_":
                values = expected.values_
                scale = (np.nanmax(values) - np.nanmin(values)) / np.min(expected.kernel_.bandwidth)
            np.testing.assert_allclose(found, wanted, rtol=0, atol=tol * scale, err_msg=name)
