"""Under transform="log" a map is made of logarithms, and given in the targets' own units."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import lognorm

import gpukern as gk
from tests.scale.ways import SOME_CASES, built

XY = ["x", "y"]
GRID = {"bounds": [(0, 2), (0, 1)], "shape": (15, 8), "backend": "numpy"}
KERNEL = gk.Gaussian(bandwidth=0.1)
OPTIONS = {"idw": {}, "kriging": {"kernel": gk.Matern(bandwidth=0.3), "noise": 0.1}}
RNG = np.random.default_rng(3)
FRAME = pd.DataFrame(RNG.random((90, 2)) * [2, 1], columns=XY)
FRAME["zinc"] = np.exp(5 + 2 * np.sin(3 * FRAME.x) + RNG.normal(0, 0.3, 90))


@pytest.mark.parametrize(("name", "way"), SOME_CASES)
def test_the_table_holds_medians(name, way, request):
    options = GRID | OPTIONS.get(name, {"kernel": KERNEL}) | {"interpolator": name}
    model = built(way, request, FRAME, XY, "zinc", transform="log", **options)
    logs = gk.GridRegressor(**options).fit(FRAME[XY], np.log(FRAME.zinc))
    np.testing.assert_allclose(model.values_, np.exp(logs.values_), rtol=1e-7)
    assert "medians" in model.provenance()["transform"]
    if name == "kriging":
        spread, nodes = lognorm(logs.std_, scale=np.exp(logs.values_)), model.grid_.points()
        np.testing.assert_allclose(model.std_, spread.std(), rtol=1e-6)
        ends = model.predict_interval(pd.DataFrame(nodes, columns=XY), 0.9)
        np.testing.assert_allclose(ends, np.reshape(spread.interval(0.9), (2, -1)), rtol=1e-6)


@pytest.mark.parametrize(("name", "way"), [case for case in SOME_CASES if case.values[0] == "smooth"])
def test_a_value_that_is_not_positive_is_refused_by_row(name, way, request):
    frame = FRAME.assign(zinc=FRAME.zinc.mask(FRAME.index == 7, -1))
    row = "samples.csv, row 8 .*zinc is -1" if way in ("file", "store") else "row 7"
    with pytest.raises(ValueError, match=f"{row}.*needs positive values"):
        built(way, request, frame, XY, "zinc", transform="log", kernel=KERNEL, missing="skip", **GRID)


def test_slopes_are_in_the_targets_units():
    y = np.exp(1 + 2 * FRAME.x - FRAME.y)
    options = {"transform": "log", "degree": 1, "gradients": True}
    model = gk.GridRegressor(gk.Gaussian(bandwidth=0.4), **GRID, **options).fit(FRAME[XY], y)
    inner = np.s_[2:-2, 2:-2]
    np.testing.assert_allclose(model.gradients_[inner], model.values_[inner][..., None] * [2, -1], rtol=1e-3)


def test_scikit_learn_does_not_take_the_model_for_a_transformer():
    from sklearn.base import clone

    assert not hasattr(gk.GridRegressor(), "transform")
    assert clone(gk.GridRegressor().set_params(transform="log")).transform == "log"
    with pytest.raises(ValueError, match=r"transform must be one of log, .*, not 'cube'"):
        gk.GridRegressor(transform="cube").fit(FRAME[XY], FRAME.zinc)
