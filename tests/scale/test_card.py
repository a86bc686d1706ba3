"""A fit to arrays on a card gives the model that a fit on the host does, whatever its options."""

import dataclasses

import numpy as np
import pandas as pd
import pytest

import gpukern as gk
from tests.cuda.device import cuda_device
from tests.scale.ways import built

KERNEL = gk.Gaussian(bandwidth=0.2)
RNG = np.random.default_rng(4)
FRAME = pd.DataFrame(RNG.random((70, 2)) * [2, 1], columns=["x", "y"])
FRAME["z"] = 3 + np.sin(3 * FRAME.x) + RNG.normal(0, 0.1, 70)
#: On the grid, just off it, and far from it.
POINTS = pd.DataFrame(RNG.uniform([-0.5, -0.5], [2.5, 1.5], (400, 2)), columns=["x", "y"])
OPTIONS = {
    "no kernel": {"kernel": None},
    "max_distance": {"max_distance": 0.15},
    "inner bounds": {"max_distance": (0.2, 0.1), "bounds": [(0.5, 1.5), (0.3, 0.6)], "registration": "pixel"},
    "periodic": {"max_distance": 0.15, "geometry": gk.Periodic((2, None))},
    "sphere": {"max_distance": 15, "geometry": gk.Sphere(), "kernel": gk.Gaussian(bandwidth=20)},
    "normalize": {"max_distance": 0.1, "normalize": True},
    "planes": {"degree": 1, "gradients": True, "lookup": "linear"},
    "sizes": {"effective_size": True},
    "tune": {"tune": True, "per_axis": False},
    "assess": {"assess": True},
    "blocks": {"cv": "blocks", "block_size": 0.5},
    "log": {"transform": "log"},
    "robust": {"robust": True},
    "idw": {"interpolator": "idw", "kernel": None, "max_distance": 0.15},
    "barnes": {"interpolator": "barnes", "kernel": None},
    "kriging": {"interpolator": "kriging", "noise": 0.01, "max_distance": 0.15, "assess": True},
}


@pytest.mark.full_unless(cell=lambda name: name in ("max_distance", "idw"))
@pytest.mark.parametrize("name", OPTIONS)
@pytest.mark.parametrize("way", ["cuda"])
def test_an_option_means_the_same_on_a_card(way, name, request):
    options = {"kernel": KERNEL, "shape": (15, 8), "outside": "edge"} | OPTIONS[name]
    card, host = (built(each, request, FRAME, ["x", "y"], "z", **options) for each in (way, "fit"))
    assert (card.grid_, card.n_samples_) == (host.grid_, host.n_samples_)
    for table in ("values_", "std_", "gradients_", "effective_size_", "rim_"):
        found, expected = getattr(card, table), getattr(host, table)
        assert (found is None) == (expected is None), table
        if expected is not None:
            np.testing.assert_allclose(found, expected, atol=1e-6, err_msg=table)
    np.testing.assert_allclose(card.predict(POINTS), host.predict(POINTS), atol=1e-6)
    assert (card.held_out_ is None) == (host.held_out_ is None)
    if host.held_out_ is not None:
        assert card.held_out_.rmse == pytest.approx(host.held_out_.rmse, rel=1e-5)
        assert card.held_out_.lookup_rmse == pytest.approx(host.held_out_.lookup_rmse, rel=1e-5)
        errors = {name: getattr(host.held_out_, name) for name in ("rmse", "lookup_rmse")}
        assert dataclasses.replace(card.held_out_, **errors) == host.held_out_


def test_float32_samples_and_points_on_a_card_are_blanked_as_on_the_host(rng):
    X, weights = FRAME[["x", "y"]].to_numpy("f4"), rng.integers(2, size=70).astype("f4")
    model = gk.GridRegressor(KERNEL, shape=(15, 8), max_distance=0.15, outside="edge", backend="numpy")
    points = POINTS.to_numpy("f4")
    expected = model.fit(X, X[:, 0], weights).predict(points)
    with cuda_device() as xp:
        x = xp.asarray(X)
        found = (
            model.set_params(backend=None).fit(x, x[:, 0], xp.asarray(weights)).predict(xp.asarray(points))
        )
        np.testing.assert_allclose(found.get(), expected, atol=1e-4)
