"""Probabilities, quantiles, cells' means and realizations of a map."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import rasterio
import xarray as xr
from scipy import stats
from scipy.spatial.distance import cdist

import gpukern as gk

RNG = np.random.default_rng(29)
X = RNG.random((30, 2))
MAPPED = 1.5 + np.sin(5 * X[:, 0]) * X[:, 1] + RNG.normal(0, 0.2, 30)
GIVEN = {"kernel": gk.Exponential(bandwidth=0.3), "noise": 0.04, "trend": None}
SQUARE = {"bounds": [(0, 1)] * 2, "shape": (7, 6), "assess": False, "dtype": "float64", "backend": "numpy"}


def posterior(points, values):
    """The textbook's mean and standard deviation of the field."""
    across, among = np.exp(-cdist(points, X) / 0.3), np.exp(-cdist(X, X) / 0.3) + 0.04 * np.eye(len(X))
    weights = np.linalg.solve(among, across.T)
    return weights.T @ values, np.sqrt(1 - np.einsum("ij,ji->i", across, weights))


SCALES = {
    "plain": ({}, lambda mapped: mapped),
    "log": ({"transform": "log"}, np.exp),
    "log means": ({"transform": "log", "statistic": "mean"}, np.exp),
    "sqrt": ({"transform": "sqrt"}, lambda mapped: np.maximum(mapped, 0) ** 2),
}


@pytest.mark.parametrize("ceiling", [None, 3])
@pytest.mark.parametrize("scale", SCALES)
def test_they_are_those_of_the_true_value_under_every_transform_and_limit(scale, ceiling, tmp_path):
    options, back = SCALES[scale]
    model = gk.GridRegressor(value_range=(None, ceiling), **options, **GIVEN, **SQUARE).fit(X, back(MAPPED))
    model.save(tmp_path / "m.npz")
    model, (mean, std) = gk.load(tmp_path / "m.npz"), posterior(model.grid_.points(), MAPPED)
    draws = back(stats.norm.ppf((np.arange(20_001) + 0.5) / 20_001, mean[:, None], std[:, None]))
    draws = np.minimum(draws, ceiling or np.inf)
    for limit in (-1, 0, 1.7, 3, 4):
        np.testing.assert_allclose(model.probability_above(limit).ravel(), (draws > limit).mean(1), atol=1e-4)
    np.testing.assert_allclose(model.quantile(0.9).ravel(), np.quantile(draws, 0.9, axis=1), rtol=1e-3)
    assert model.quantile(0.9).shape == model.values_.shape


@pytest.mark.parametrize("transform", [None, "normal-score"])
def test_they_agree_with_the_realizations(transform):
    options = GIVEN | SQUARE | {"transform": transform, "realizations": 600, "backend": None}
    model = gk.GridRegressor(**options).fit(X, np.maximum(MAPPED - 1.3, 0))
    for limit in (0, 0.4):
        shares = (model.realizations_ > limit).mean(axis=-1)
        np.testing.assert_allclose(shares, model.probability_above(limit), atol=4 * 0.5 / np.sqrt(600))
    assert model.realizations_.min() == 0


def test_a_map_holds_the_draws_and_the_cells_of_kriging_itself():
    kriging = gk.Kriging(**GIVEN, backend="numpy").fit(X, MAPPED)
    for support in ("point", "cell"):
        model = gk.GridRegressor(realizations=3, random_state=5, support=support, **GIVEN, **SQUARE)
        grid = model.fit(X, MAPPED).grid_
        expected = kriging.predict(grid, return_std=True, support=support)
        np.testing.assert_allclose((model.values_, model.std_), expected)
        np.testing.assert_allclose(model.realizations_, kriging.simulate(grid, 3, 5, support=support))
    np.testing.assert_allclose(model.predict([[0.05, 0.05]], True), np.array(expected)[:, :1, 0])


def test_targets_with_different_gaps_do_not_share_their_draws():
    y = np.column_stack([MAPPED, np.where(np.arange(30) == 4, np.nan, MAPPED)])
    model = gk.GridRegressor(realizations=40, missing="skip", **GIVEN, **SQUARE).fit(X, y)
    first, second = np.moveaxis(model.realizations_ - model.values_[..., None], 2, 0).reshape(2, -1)
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.2


@pytest.mark.parametrize("source", ["m.npz", "m.zarr"])
def test_export_and_plot_take_them_as_flags(source, cli, monkeypatch):
    pd.DataFrame({"x": X[:, 0], "y": X[:, 1], "a": MAPPED, "b": MAPPED**2}).to_csv("s.csv", index=False)
    gk.build("s.csv", source, inputs="x,y", transform="log", **GIVEN, **SQUARE)
    model = gk.load(source)
    cli.ok(f"export {source} --probability-above 2 --target b -o p.tif")
    with rasterio.open("p.tif") as raster:
        assert raster.descriptions == ("b_above_2",)
        np.testing.assert_allclose(raster.read(1)[::-1].T, model.probability_above(2)[..., 1], atol=1e-7)
    cli.ok(f"export {source} --quantile 0.9 -o q.nc")
    with xr.open_dataset("q.nc") as dataset:
        np.testing.assert_allclose(dataset.a_q90.transpose("x", "y"), model.quantile(0.9)[..., 0])
    drawn = []
    monkeypatch.setattr(plt, "close", lambda figure: drawn.append(figure.axes[0].images[0]))
    cli.ok(f"plot {source} --probability-above 2 --samples s.csv -o p.png")
    np.testing.assert_allclose(drawn[0].get_array().T, model.probability_above(2)[..., 0])
    assert "not both" in cli.error(f"export {source} --quantile 0.9 --probability-above 2 -o q.nc")


def test_each_field_gets_its_probability(tmp_path):
    model = gk.GridRegressor(**GIVEN, **SQUARE).fit(
        np.r_[X, X], np.r_[MAPPED, -MAPPED], by=[0] * 30 + [1] * 30
    )
    model.export(tmp_path / "p.nc", probability_above=0)
    with xr.open_dataset(tmp_path / "p.nc") as dataset:
        (found,) = dataset.data_vars.values()
        np.testing.assert_allclose(found.sum(found.dims[0]), 1)


@pytest.mark.parametrize(
    "options, ask, message",
    [
        ({"interpolator": "idw"}, lambda model: model.probability_above(1), "holds no standard errors"),
        (GIVEN, lambda model: model.quantile(90), "between 0 and 1"),
        (GIVEN, lambda model: model.probability_above([1, 2]), "one limit"),
        (GIVEN | {"support": "cell", "transform": "log"}, None, "does not go with a `transform`"),
        (GIVEN | {"realizations": 0}, None, "realizations"),
    ],
)
def test_what_cannot_be_said_is_refused(options, ask, message):
    with pytest.raises(ValueError, match=message):
        ask(gk.GridRegressor(**options, **SQUARE).fit(X, MAPPED))


def test_too_many_realizations_for_memory_are_refused_at_once_naming_zarr():
    shares = []
    with pytest.raises(MemoryError, match="zarr"):
        gk.GridRegressor(shape=4096, realizations=100_000, progress=shares.append).fit(X, MAPPED)
    assert shares == []


@pytest.mark.full
def test_stated_probabilities_match_the_shares_seen_at_walker_lake(data_dir):
    samples, truth = (pd.read_csv(data_dir / name) for name in ("walker-samples.csv", "walker-truth.csv.xz"))
    model = gk.GridRegressor(bounds=[(1, 260), (1, 300)], resolution=1, realizations=100, assess=False)
    model.fit(samples[["x", "y"]], samples.V)
    true = truth.pivot(index="x", columns="y", values="V").to_numpy()
    stated, seen = model.probability_above(500).ravel(), true.ravel() > 500
    classes = np.digitize(stated, [0.05, 0.2, 0.4, 0.6, 0.8, 0.95])
    shares = [np.bincount(classes, own) / np.bincount(classes) for own in (stated, seen)]
    np.testing.assert_allclose(*shares, atol=0.05)
    summary = model.summarize(above=500)
    assert summary["area_above_low"][0] < seen.sum() < summary["area_above_high"][0]
