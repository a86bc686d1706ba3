"""Under missing="skip" each target is mapped from its own rows, whichever way the table is built."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn.metrics import r2_score

import gpukern as gk
from tests.scale.ways import CASES, built

XY, TARGETS = ["x", "y"], ["a", "whole", "b"]
GRID = {"bounds": [(0, 2), (0, 1)], "shape": (15, 8), "max_distance": 0.3, "backend": "numpy"}
KERNEL = gk.Gaussian(bandwidth=0.1)
OPTIONS = {
    "smooth": {"kernel": KERNEL},
    "idw": {},
    "barnes": {"kernel": KERNEL},
    "kriging": {"kernel": gk.Matern(bandwidth=0.3), "noise": [0.1, 0.2, 0.3]},
}


def stations(count=90):
    """``a`` lacks a fifth of its values, and ``b`` all of those in the west, which come first."""
    rng = np.random.default_rng(3)
    x, y = np.sort(2 * rng.random(count)), rng.random(count)
    a, b = np.where(rng.random(count) < 0.2, np.nan, np.sin(3 * x) + y), np.where(x < 1, np.nan, 100 * y)
    return pd.DataFrame({"x": x, "y": y, "a": a, "whole": x * y, "b": b})


FRAME = stations()


@pytest.mark.filterwarnings("error::UserWarning", "error:.*weights")
@pytest.mark.parametrize(("name", "way"), CASES)
def test_each_target_is_as_if_fitted_alone_to_its_own_rows(name, way, request):
    options = GRID | OPTIONS[name] | {"interpolator": name, "outside": "edge"}
    model = built(way, request, FRAME, XY, TARGETS, missing="skip", **options)
    assert model.counts_.tolist() == FRAME[TARGETS].count().tolist()
    off = pd.DataFrame({"x": [-0.05, 2.05, 9], "y": 0.5})
    for c, target in enumerate(TARGETS):
        own = FRAME.dropna(subset=target)
        noise = {"noise": options["noise"][c]} if name == "kriging" else {}
        alone = gk.GridRegressor(**options | noise).fit(own[XY], own[target])
        np.testing.assert_allclose(model.values_[..., c], alone.values_, atol=1e-7)
        np.testing.assert_allclose(model.predict(off)[:, c], alone.predict(off), atol=1e-7)
        if name == "kriging":
            np.testing.assert_allclose(model.std_[..., c], alone.std_, atol=1e-7)
    assert np.isnan(model.predict(off)).tolist() == [[False, False, True], [False] * 3, [True] * 3]


def test_weights_slopes_and_sizes_follow_each_targets_rows():
    options = GRID | {"kernel": KERNEL, "max_distance": None, "effective_size": True}
    X, y, weights = FRAME[XY].to_numpy(), FRAME[TARGETS].to_numpy(), np.arange(len(FRAME)) % 3
    model = gk.GridRegressor(missing="skip", **options).fit(X, np.ma.masked_invalid(y), weights)
    K = (
        np.exp(-50 * cdist(model.grid_.points(), X, "sqeuclidean"))[..., None]
        * weights[:, None]
        * ~np.isnan(y)
    )
    np.testing.assert_allclose(model.values_.reshape(-1, 3), np.nansum(K * y, 1) / K.sum(1), atol=1e-7)
    np.testing.assert_allclose(model.effective_size_.ravel(), (K.sum(1) ** 2 / (K**2).sum(1)).min(1), 1e-7)
    assert model.counts_.tolist() == (~np.isnan(y[weights > 0])).sum(axis=0).tolist()
    options |= {"degree": 1, "gradients": True}
    slopes, own = gk.GridRegressor(missing="skip", **options).fit(X, y).gradients_, ~np.isnan(y[:, 0])
    np.testing.assert_allclose(slopes[:, :, 0], gk.GridRegressor(**options).fit(X[own], y[own, 0]).gradients_)


def test_what_is_left_out_is_chosen_from_each_targets_rows():
    options = {"shape": 8, "backend": "numpy", "cv": "scott"}
    owns = [FRAME.dropna(subset=target) for target in "ab"]
    model = gk.GridRegressor(missing="skip", **options).fit(FRAME[XY], FRAME[["a", "b"]])
    alone = [
        gk.GridRegressor(**options).fit(o[XY], o[t]).kernel_.bandwidths(2)
        for o, t in zip(owns, "ab", strict=True)
    ]
    np.testing.assert_allclose(model.kernel_.bandwidths(2), np.sqrt(alone[0] * alone[1]))
    options = {"shape": 8, "backend": "numpy", "interpolator": "kriging", "kernel": gk.Matern(bandwidth=1)}
    model, alone = (gk.GridRegressor(missing="skip", **options).fit(f[XY], f.b) for f in (FRAME, owns[1]))
    assert (model.grid_, model.noise_) == (alone.grid_, pytest.approx(alone.noise_))


def test_a_gap_is_refused_with_the_remedy_and_an_empty_target_by_name():
    with pytest.raises(ValueError, match="NaN; with missing='skip'"):
        gk.GridRegressor(KERNEL).fit(FRAME[XY], FRAME[TARGETS])
    model = gk.GridRegressor(KERNEL, missing="skip")
    with pytest.raises(ValueError, match="the target 'b' has no value"):
        model.fit(FRAME[XY][:20], FRAME[TARGETS][:20])
    with pytest.raises(ValueError, match="infinity"):
        model.fit(FRAME[XY], FRAME[TARGETS].fillna(np.inf))
    with pytest.raises(ValueError, match="X contains NaN"):
        model.fit(FRAME[["x", "a"]], FRAME.whole)
    with pytest.raises(ValueError, match="missing must be one of raise, skip"):
        model.set_params(missing="drop").fit(FRAME[XY], FRAME.whole)


def test_the_commands_count_and_score_each_target_on_its_own_rows(cli):
    FRAME.to_csv("s.csv", index=False)
    command = "build s.csv --inputs x,y --bandwidth 0.1 --shape 15,8 --backend numpy -o m.npz"
    assert "--missing skip" in cli.error(command)
    assert cli.json(f"{command} --missing skip")["counts"] == FRAME[TARGETS].count().to_dict()
    model, scores = gk.load("m.npz"), cli.json("score m.npz s.csv")
    for c, target in enumerate(TARGETS):
        own = FRAME.dropna(subset=target)
        assert scores["r2"][target] == pytest.approx(r2_score(own[target], model.predict(own[XY])[:, c]))
    assert scores["scored_by_target"] == FRAME[TARGETS].count().to_dict()
    assert model.score(FRAME[XY], FRAME[TARGETS]) == pytest.approx(np.mean([*scores["r2"].values()]))
    found = cli.json("compare s.csv --inputs x,y --interpolators idw --missing skip --backend numpy")
    assert "--missing skip" in found["command"]
    assert 0 < found["interpolators"]["idw"]["rows"]["rmse"]["b"] < FRAME.b.std()
