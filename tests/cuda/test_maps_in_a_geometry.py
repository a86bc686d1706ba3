"""A map that the host prepares still answers points on a GPU, there."""

import numpy as np
import pytest

import gpukern as gk
from tests.cuda.device import watched

pytest.importorskip("cupy")
from tools import ledger


def test_points_on_the_device_are_looked_up_round_the_globe(rng):
    X, points = (rng.uniform([-180, -90], [360, 90], (count, 2)) for count in (60, 200))
    y = np.exp(X[:, 1] / 90)
    options = {"geometry": gk.Sphere(), "transform": "log", "registration": "pixel", "lookup": "linear"}
    model = gk.GridRegressor(gk.Gaussian(bandwidth=2000), bounds=[(0, 360), (-90, 90)], shape=6, **options)
    expected = model.fit(X, y).predict(points)
    with watched(**ledger.H100) as xp:
        on_device = xp.asarray(points)
        found = model.fit(xp.asarray(X), xp.asarray(y)).predict(on_device)
        np.testing.assert_allclose(found.get(), expected, rtol=1e-9)
        np.testing.assert_array_equal(on_device.get(), points)
