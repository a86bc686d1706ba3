"""Skewed targets: medians, unbiased means, and which transform suits them."""

import numpy as np
import pytest
from scipy import stats

import gpukern as gk

GIVEN = {"kernel": gk.Matern(nu=0.5, bandwidth=0.1), "noise": 0.05, "interpolator": "kriging"}
SQUARE = {"bounds": [(0, 1)] * 2, "shape": 15, "assess": False, "dtype": "float64"}


def gaussian_field(points, rng, count=1):
    covariance = gk.kernel_matrix(GIVEN["kernel"], points, dtype="float64") + 0.05 * np.eye(len(points))
    return np.linalg.cholesky(covariance) @ rng.normal(size=(len(points), count))


@pytest.mark.parametrize("statistic", ["median", "mean"])
@pytest.mark.parametrize(
    "transform, back", [("log", np.exp), ("sqrt", lambda mapped: np.maximum(mapped, 0) ** 2)]
)
def test_a_node_holds_that_statistic_of_the_kriged_distribution(transform, back, statistic, rng):
    X = rng.random((40, 2))
    mapped = np.abs(1 + gaussian_field(X, rng)[:, 0])
    model = gk.GridRegressor(transform=transform, statistic=statistic, **GIVEN, **SQUARE).fit(X, back(mapped))
    mean, std = (
        gk.Kriging(GIVEN["kernel"], 0.05).fit(X, mapped).predict(model.grid_.points(), return_std=True)
    )
    draws = back(stats.norm.ppf((np.arange(200_001) + 0.5) / 200_001, mean[::9, None], std[::9, None]))
    np.testing.assert_allclose(model.values_.ravel()[::9], getattr(np, statistic)(draws, axis=1), rtol=2e-3)
    np.testing.assert_allclose(model.std_.ravel()[::9], draws.std(axis=1), rtol=1e-2)
    ends = model.predict_interval(model.grid_.points()[::9], 0.9)
    np.testing.assert_allclose(ends, np.quantile(draws, [0.05, 0.95], axis=1), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("transform", ["log", "sqrt", "normal-score"])
def test_totals_of_means_are_unbiased_where_those_of_medians_are_low(transform, rng):
    nodes, X = gk.Grid([(0, 1)] * 2, shape=15).points(), rng.random((80, 2))
    mapped = gaussian_field(np.vstack([X, nodes]), rng, 60)
    values = np.square(np.maximum(mapped + 1.5, 0)) if transform == "sqrt" else np.exp(mapped)
    totals = {
        statistic: gk.GridRegressor(transform=transform, statistic=statistic, **GIVEN, **SQUARE)
        .fit(X, values[:80])
        .values_.sum()
        / values[80:].sum()
        for statistic in ("median", "mean")
    }
    assert totals["median"] < 0.87 and totals["mean"] == pytest.approx(1, abs=0.04)


@pytest.mark.parametrize("transform", ["sqrt", "normal-score"])
def test_zeros_and_ties_are_accepted_and_come_back(transform, rng, tmp_path):
    X = gk.Grid([(0, 1)] * 2, shape=8).points()
    counts = np.maximum(np.round(4 * np.sin(5 * X[:, 0]) * X[:, 1]), 0)
    exact = GIVEN | {"noise": 0}
    gk.GridRegressor(transform=transform, **exact, **SQUARE).fit(X, counts).save(tmp_path / "m.npz")
    model = gk.load(tmp_path / "m.npz")
    np.testing.assert_allclose(model.predict(X), counts, atol=1e-4)
    assert np.min(model.predict_interval(rng.random((50, 2)))) >= 0


@pytest.mark.full
def test_compare_tries_transforms_only_where_the_target_is_skewed(rng):
    X = rng.random((60, 2))
    mapped = 3 * np.sin(6 * X[:, 0]) * np.sin(5 * X[:, 1]) + rng.normal(0, 0.02, 60)
    plain, skewed = (gk.compare(X, y, interpolators=["kriging"]) for y in (mapped, np.exp(mapped)))
    assert list(plain.trials) == ["kriging"] and len(skewed.trials) == 4
    assert skewed.best_arguments == {"interpolator": "kriging", "transform": "log", "statistic": "mean"}
    assert skewed.best == "kriging" and "transform='log'" in str(skewed)
