"""A lookup keeps the map's accuracy, and the errors that a map states are its own."""

import numpy as np
import pandas as pd
import pytest

import gpukern as gk
from tests.validation.test_gaps import FACTOR, layout, terrain


def rms(errors):
    return np.sqrt(np.mean(np.square(errors)))


def steep(count, rng):
    X = rng.random((count, 2))
    return X, 1000 * X[:, 0] + np.sin(9 * X[:, 0]) * np.cos(7 * X[:, 1]) + rng.normal(0, 0.05, count)


def coverage(model, X, y):
    low, high = model.predict_interval(X)
    return np.mean((low <= y) & (y <= high))


@pytest.mark.parametrize("count", [300, pytest.param(3000, marks=pytest.mark.full)])
def test_on_a_chosen_grid_a_lookup_is_as_good_as_kriging_itself(count, rng):
    (X, y), (new, true) = steep(count, rng), steep(2000, rng)
    model = gk.GridRegressor(assess=False, outside="edge").fit(X, y)
    inside = ((new > X.min(axis=0)) & (new < X.max(axis=0))).all(axis=1)
    new, true = new[inside], true[inside]
    assert rms(model.predict(new) - true) < 1.05 * rms(gk.Kriging().fit(X, y).predict(new) - true)
    assert 0.92 < coverage(model, new, true) < 0.985


@pytest.mark.parametrize("lookup", ["auto", pytest.param("nearest", marks=pytest.mark.full)])
def test_on_a_coarse_grid_the_stated_errors_include_the_lookups(lookup, rng):
    (X, y), (new, true) = steep(300, rng), steep(2000, rng)
    model = gk.GridRegressor(shape=7, bounds=[(0, 1)] * 2, lookup=lookup).fit(X, y)
    predicted, std = model.predict(new, return_std=True)
    assert rms(predicted - true) > 0.15  # three times the noise
    for stated in (rms(std), model.held_out_.rmse[0]):
        assert 1 / FACTOR < stated / rms(predicted - true) < FACTOR
    assert coverage(model, new, true) > 0.9


def test_the_nearest_node_is_the_default_only_for_a_smooth_with_a_given_kernel(rng):
    X, y = steep(40, rng)
    each = [{"kernel": gk.Gaussian(bandwidth=0.1)}, {"interpolator": "smooth"}, {"interpolator": "idw"}, {}]
    found = [gk.GridRegressor(shape=5, assess=False, **own).fit(X, y).lookup_ for own in each]
    assert found == ["nearest", "linear", "linear", "linear"]


@pytest.mark.full_unless(cell=lambda kind, count: (kind, count) == ("lines", 300))
@pytest.mark.parametrize("kind", ["random", "clusters", "lines"])
@pytest.mark.parametrize("count", [300, 3000])
def test_the_held_out_error_is_the_true_one_on_terrain(kind, count, rng, request):
    if (kind, count) == ("lines", 3000):
        request.applymarker(pytest.mark.xfail(reason="0.69: seven lines leave few wide gaps to judge by"))
    X = 343 * layout(kind, count, rng)
    model = gk.GridRegressor(shape=172, bounds=np.array([X.min(axis=0), X.max(axis=0)]).T).fit(
        X, terrain()(X)
    )
    true = rms(model.values_.ravel() - terrain()(model.grid_.points().clip(0, 343)))
    assert 1 / FACTOR < model.held_out_.rmse[0] / true < FACTOR
    assert 0.85 < model.held_out_.coverage[0] <= 1


@pytest.mark.full
def test_the_held_out_error_is_the_true_one_at_walker_lake(data_dir):
    samples, truth = (pd.read_csv(data_dir / name) for name in ("walker-samples.csv", "walker-truth.csv.xz"))
    model = gk.GridRegressor(outside="edge").fit(samples[["x", "y"]], samples.V)
    assert 1 / FACTOR < model.held_out_.rmse[0] / rms(model.predict(truth[["x", "y"]]) - truth.V) < FACTOR


@pytest.mark.full
def test_on_baja_a_lookup_is_as_good_as_kriging_itself(data_dir):
    table = pd.read_csv(data_dir / "baja-bathymetry.csv.xz").to_numpy()
    is_held = np.random.default_rng(0).random(len(table)) < 0.05
    (X, y), (new, true) = ((own[:, :2], own[:, 2]) for own in (table[~is_held], table[is_held]))
    looked_up = gk.GridRegressor(assess=False, outside="edge").fit(X, y).predict(new)
    assert rms(looked_up - true) < 1.05 * rms(gk.Kriging().fit(X, y).predict(new) - true)


def test_under_robust_it_says_that_the_suspects_were_not_scored(rng):
    X, y = steep(80, rng)
    y[5] += 300
    model = gk.GridRegressor(robust=True, shape=30).fit(X, y)
    assert "suspects were not scored" in model.provenance()["held_out_by"] and model.held_out_.rmse[0] < 3
