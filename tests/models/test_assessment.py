"""A map says how wrong it is: its held-out error, its standard errors, and the rows that it was fitted to."""

import logging

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import gpukern as gk

RNG = np.random.default_rng(0)
X = RNG.random((150, 2))
Y = np.c_[np.sin(6 * X[:, 0]) + RNG.normal(0, 0.1, 150), np.exp(3 * X[:, 1] + RNG.normal(0, 0.2, 150))]
GROUPS, WEIGHTS = np.arange(150) % 5, RNG.uniform(0.5, 2, 150)
KERNEL, SMALL = gk.Gaussian(bandwidth=0.08), {"shape": 5, "backend": "numpy"}


def predicted_without(name, labels, y, weights):
    """Each row from the samples of other labels."""
    found = np.empty_like(y)
    for label in np.unique(labels):
        out = labels == label
        d, own, z, w = cdist(X[out], X[~out]), cdist(X[~out], X[~out]), y[~out], weights[~out]

        def mean(K, values, w=w):
            return (K * w) @ values / (K @ w)[:, None]

        if name == "kriging":
            found[out] = np.exp(-d / 0.3) @ np.linalg.solve(np.exp(-own / 0.3) + np.diag(0.05 / w), z)
            continue
        found[out] = mean(d**-2 if name == "idw" else np.exp(-0.5 * (d / 0.08) ** 2), z)
        if name == "barnes":
            found[out] += mean(
                np.exp(-0.5 * d**2 / 0.3 / 0.08**2), z - mean(np.exp(-0.5 * (own / 0.08) ** 2), z)
            )
    return found


def rmse(errors, weights=None):
    return np.sqrt(np.average(errors**2, axis=0, weights=weights))


def surface_rmse(model):
    """The held-out error without the part that the lookup adds."""
    return np.sqrt(np.square(model.held_out_.rmse) - np.square(model.held_out_.lookup_rmse))


@pytest.mark.parametrize("transform", [None, "log"])
@pytest.mark.parametrize("name", ["smooth", "idw", "barnes", "kriging"])
def test_the_held_out_error_is_that_of_fits_without_each_group(name, transform, tmp_path):
    given = {"idw": {}, "kriging": {"kernel": gk.Exponential(bandwidth=0.3), "noise": 0.05, "trend": None}}
    options, y = given.get(name, {"kernel": KERNEL}) | SMALL, np.add(Y, 2)
    model = gk.GridRegressor(interpolator=name, transform=transform, **options).fit(X, y, WEIGHTS, GROUPS)
    found = predicted_without(name, GROUPS, np.log(y) if transform else y, WEIGHTS)
    assert surface_rmse(model) == pytest.approx(rmse((np.exp(found) if transform else found) - y, WEIGHTS))
    assert (model.held_out_.cv, model.held_out_.scored) == ("groups", 150)
    model.save(tmp_path / "m.npz")
    assert gk.load(tmp_path / "m.npz").held_out_ == model.held_out_


@pytest.mark.parametrize("cv", ["loo", "blocks"])
def test_a_bandwidth_has_the_same_error_whether_it_is_chosen_or_given(cv):
    chosen = gk.GridRegressor(interpolator="smooth", cv=cv, **SMALL).fit(X, Y)
    given = gk.GridRegressor(chosen.kernel_, cv=cv, assess=True, **SMALL).fit(X, Y)
    assert surface_rmse(given) == pytest.approx(surface_rmse(chosen))
    assert given.held_out_.block_size == chosen.held_out_.block_size
    assert np.square(surface_rmse(chosen)).sum() == pytest.approx(chosen.selection_.error)


def test_repeated_rows_are_held_out_together_and_gaps_are_skipped():
    y = np.where((np.arange(150) % 3 == 0)[:, None] & [True, False], np.nan, Y)
    model = gk.GridRegressor(KERNEL, cv="loo", assess=True, missing="skip", **SMALL).fit(
        np.r_[X, X], np.r_[y, y]
    )
    known = ~np.isnan(y)
    K = np.exp(-0.5 * (cdist(X, X) / 0.08) ** 2) - np.eye(150)
    errors = K @ np.nan_to_num(y) / (K @ known) - y
    assert surface_rmse(model) == pytest.approx(np.sqrt(np.nanmean(errors**2, axis=0)))
    assert "150 places, each with its twins" in model.provenance()["held_out_by"]


def test_it_is_measured_unasked_only_where_a_kernel_is_not_given():
    assert gk.GridRegressor(KERNEL, **SMALL).fit(X, Y).held_out_ is None
    assert gk.GridRegressor(interpolator="idw", assess=False, **SMALL).fit(X, Y).held_out_ is None
    assert gk.GridRegressor(interpolator="idw", **SMALL).fit(X, Y).held_out_.cv == "gaps"
    assert gk.GridRegressor(interpolator="idw", **SMALL).fit(X[:1], Y[:1]).held_out_ is None
    with pytest.raises(ValueError, match="none can be held out"):
        gk.GridRegressor(KERNEL, assess=True, **SMALL).fit(X[:1], Y[:1])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kernel": KERNEL, "limits": (1, 2)}, "limits=.* has no effect with `kernel="),
        ({"kernel": KERNEL, "per_axis": False}, "`per_axis=False` has no effect"),
        ({"interpolator": "idw", "cv": "scott"}, "`cv='scott'` has no effect with idw"),
        (
            {"kernel": KERNEL, "cv": "blocks", "assess": False},
            "`cv='blocks'` has no effect with `assess=False`",
        ),
    ],
)
def test_an_idle_way_of_holding_out_says_so(options, message):
    with pytest.warns(UserWarning, match=message):
        gk.GridRegressor(**options, **SMALL).fit(X, Y)


def radial(kernel, r):
    return np.exp(-r) if isinstance(kernel, gk.Exponential) else np.maximum(1 - r**2, 0)


@pytest.mark.parametrize(
    "kernel",
    [gk.Exponential(bandwidth=7), gk.Epanechnikov(bandwidth=7), gk.Exponential(bandwidth=(2, 1), angle=30)],
)
def test_any_kernels_bandwidths_are_those_of_least_error(kernel):
    y, turn = np.sin(6 * X[:, 0]) * np.cos(4 * X[:, 1]) + Y[:, 0], np.radians(kernel.angle or 0)
    turned = X @ [[np.cos(turn), -np.sin(turn)], [np.sin(turn), np.cos(turn)]]

    def error(widths):
        K = radial(kernel, cdist(turned / widths, turned / widths)) - np.eye(len(X))
        mass = K.sum(axis=1)
        return rmse(np.divide(K @ y, mass, out=np.full(len(y), y.mean()), where=mass > 0) - y)

    model = gk.GridRegressor(kernel, tune=True, cv="loo", **SMALL, bounds=[(0.2, 0.8)] * 2).fit(X, y)
    assert (type(model.kernel_), model.kernel_.angle) == (type(kernel), kernel.angle)
    best = np.array(model.kernel_.bandwidth)
    assert surface_rmse(model)[0] == pytest.approx(error(best))
    steps = 1.3 ** np.mgrid[-2:3, -2:3].reshape(2, -1).T
    assert error(best) <= 1.005 * min(error(best * step) for step in steps)


def test_the_parts_of_a_sum_keep_their_proportions():
    kernel = gk.Gaussian(bandwidth=1) + 0.01 * gk.Exponential(bandwidth=4)
    found = gk.select_bandwidth(X, Y[:, 0], kernel=kernel, per_axis=False, backend="numpy").kernel
    assert np.divide(found.right.kernel.bandwidth, found.left.bandwidth) == pytest.approx(4)
    with pytest.raises(ValueError, match="has no bandwidth to choose"):
        gk.select_bandwidth(X, Y, kernel=gk.Linear())
    with pytest.raises(ValueError, match="is a rule for a Gaussian"):
        gk.select_bandwidth(X, Y, kernel=kernel, cv="scott")


@pytest.mark.parametrize("name", ["smooth", "idw", "barnes"])
@pytest.mark.full_unless(cell=lambda name: name == "smooth")
def test_any_interpolators_intervals_hold_their_share_of_new_measurements(name):
    rng = np.random.default_rng(1)
    points = rng.random((1400, 2))
    r = np.sqrt(3) * cdist(points, points) / 0.2
    z = np.linalg.cholesky((1 + r) * np.exp(-r) + 0.01 * np.eye(len(r))) @ rng.normal(size=len(r))
    options = {"interpolator": name, "shape": 50, "bounds": [(0, 1)] * 2, "lookup": "linear", "assess": False}
    options |= {} if name == "idw" else {"kernel": KERNEL}
    model = gk.GridRegressor(std=True, **options).fit(points[:200], z[:200])
    np.testing.assert_array_equal(
        model.values_, gk.GridRegressor(**options).fit(points[:200], z[:200]).values_
    )
    found, std = model.predict(points[200:], return_std=True)
    assert rmse((found - z[200:]) / std) == pytest.approx(1, abs=0.15)
    low, high = model.predict_interval(points[200:])
    assert np.mean((low <= z[200:]) & (z[200:] <= high)) > 0.92


def test_score_knows_the_training_rows(caplog):
    model = gk.GridRegressor(KERNEL, outside="edge", **SMALL).fit(X.astype("f4"), Y.astype("f4"))
    with caplog.at_level(logging.INFO, "gpukern"):
        model.score(X, Y + 1)
        assert not caplog.text
        model.score(np.r_[X[:50], 1 - X], np.r_[Y[:50], Y])
    assert "about 25% of the rows scored are training rows" in caplog.text
