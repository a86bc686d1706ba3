"""Small calls with the default settings, which are not planned."""

from unittest import mock

import numpy as np
import pytest

import gpukern as gk
from tests import oracle, zoo

K = gk.Gaussian(bandwidth=0.2)


@pytest.mark.parametrize("k", zoo.ALL, ids=zoo.name)
def test_they_keep_the_contract_without_a_job(k, dtype, rng):
    X, Y, values = (rng.random(shape).astype(dtype) for shape in [(20, 2), (90, 2), (90, 3)])
    values += 101325
    prepared = gk.prepare(k, X, Y)
    with mock.patch("gpukern.operations.arguments.Job", side_effect=AssertionError):
        sums = [gk.kernel_sum(k, X, Y, values), prepared.sum(values)]
        means = [] if k in zoo.SIGNED else [gk.smooth(k, X, Y, values[:, 0]), prepared.smooth(values[:, 0])]
    for found in sums:
        oracle.assert_sum(found, k, X, Y, values)
        assert (found.dtype, found.shape) == (dtype, (20, 3))
    for found in means:
        oracle.assert_smooth(found, k, X, Y, values[:, 0])
        assert (found.dtype, found.shape) == (dtype, (20,))


@pytest.mark.parametrize(
    ("moved", "outlier", "size"), [(0, 0, 1), (30, 0, 1), (0, 1e9, 1), (5, 0, 1e-250), (0, 0, 1e300)]
)
def test_large_offsets_and_extreme_values_keep_their_digits(moved, outlier, size, rng):
    X, Y, values = rng.random(9) + 5e6 + moved, rng.random(30) + 5e6, rng.random(30) * size
    Y[-1] += outlier
    oracle.assert_smooth(gk.smooth(K, X, Y, values), K, X, Y, values)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("name", ["points", "samples", "values"])
@pytest.mark.parametrize("row", [0, -1])
def test_what_is_not_finite_is_still_refused(name, bad, row, rng):
    arrays = {"points": rng.random((4, 2)), "samples": rng.random((5, 2)), "values": rng.random(5)}
    arrays[name][row] = bad
    with pytest.raises(ValueError, match=f"{name} must be finite"):
        gk.smooth(K, **arrays)
