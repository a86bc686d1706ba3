"""A robust map is that of the samples without their blunders, whichever way it is built."""

import numpy as np
import pandas as pd
import pytest

import gpukern as gk
from tests.scale.ways import built

XY, RNG = ["x", "y"], np.random.default_rng(0)
CLEAN = pd.DataFrame(RNG.random((200, 2)), columns=XY)
CLEAN["a"] = np.sin(4 * CLEAN.x) + CLEAN.y + RNG.normal(0, 0.02, 200)
CLEAN["b"] = np.exp(CLEAN.x + RNG.normal(0, 0.02, 200))
BAD = CLEAN.index.isin([5, 50, 150])
KERNEL = gk.Gaussian(bandwidth=0.06)
OPTIONS = {"idw": {}, "kriging": {"kernel": gk.Matern(bandwidth=0.3), "noise": 0.01}}


@pytest.mark.parametrize(
    ("name", "way", "targets"),
    [
        ("smooth", "store", ["a", "b"]),
        ("kriging", "fit", ["a"]),
        pytest.param("idw", "cluster", ["a", "b"], marks=pytest.mark.full),
        pytest.param("barnes", "file", ["a"], marks=pytest.mark.full),
    ],
)
def test_blunders_are_left_out_and_counted(name, way, targets, request):
    options = OPTIONS.get(name, {"kernel": KERNEL}) | {"interpolator": name, "shape": 12, "assess": True}
    frame = CLEAN.assign(a=CLEAN.a + 5 * BAD)
    model = built(way, request, frame, XY, targets, robust=True, **options, backend=None)
    without = gk.GridRegressor(missing="skip", **options).fit(
        frame[XY], frame.assign(a=frame.a.mask(BAD))[targets]
    )
    assert model.suspects_.tolist() == [3, 0][: len(targets)]
    np.testing.assert_allclose(np.ravel(model.values_), without.values_.ravel(), atol=1e-7)
    assert model.held_out_.rmse == pytest.approx(without.held_out_.rmse)
    assert model.provenance()["suspects_left_out"].startswith("3 (a)")


def test_batches_cannot_be_screened():
    with pytest.raises(ValueError, match="`robust=True` needs all the samples"):
        gk.GridRegressor(KERNEL, bounds=[(0, 1)] * 2, robust=True).partial_fit(CLEAN[XY], CLEAN.a)
