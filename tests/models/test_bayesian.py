"""Bayesian linear regression, its bases and its equivalent kernel."""

import mpmath
import numpy as np
import pytest
from scipy.stats import multivariate_normal
from sklearn.linear_model import BayesianRidge
from sklearn.preprocessing import PolynomialFeatures, SplineTransformer

import gpukern as gk

CENTRES = gk.Grid([(0, 1), (0, 1)], shape=(4, 3))
BASES = {
    "gaussian": gk.bases.Gaussian(CENTRES, 0.3),
    "polynomial": gk.bases.Polynomial(3),
    "sigmoidal": gk.bases.Sigmoidal(CENTRES, (0.1, 0.2)),
    "function": lambda X: np.column_stack([np.ones(len(X)), np.sin(6 * X), np.cos(3 * X)]),
}
every_basis = pytest.mark.parametrize("basis", BASES.values(), ids=BASES)


def test_the_bases_are_their_formulas(hills):
    X = hills[0]
    offsets = X[:, None] - CENTRES.points()
    np.testing.assert_allclose(BASES["polynomial"](X), PolynomialFeatures(3).fit_transform(X))
    np.testing.assert_allclose(BASES["gaussian"](X)[:, 1:], np.exp(-(offsets**2).sum(-1) / 0.18))
    np.testing.assert_allclose(
        BASES["sigmoidal"](X)[:, 1:], (1 / (1 + np.exp(-offsets / [0.1, 0.2]))).prod(-1)
    )
    assert gk.bases.Sigmoidal([0, 1], 1, constant=False)([1.0])[0] == pytest.approx([0.7310586, 0.5])


@every_basis
def test_the_posterior_is_the_textbooks(hills, rng, basis):
    (X, t), points = hills, rng.random((20, 2))
    model = gk.BayesianLinearRegression(basis, 2.0, 25.0, memory="64KiB").fit(X, t)
    Phi, phi = basis(X), basis(points)
    S = np.linalg.inv(2 * np.eye(Phi.shape[1]) + 25 * Phi.T @ Phi)
    mean, std = model.predict(points, return_std=True)
    np.testing.assert_allclose(model.coef_, 25 * S @ Phi.T @ t, atol=1e-10)
    np.testing.assert_allclose(model.cholesky_, np.linalg.cholesky(np.linalg.inv(S)), atol=1e-9)
    np.testing.assert_allclose(mean, phi @ model.coef_)
    np.testing.assert_allclose(std**2, 1 / 25 + np.diag(phi @ S @ phi.T))
    np.testing.assert_allclose(
        gk.kernel_matrix(model.equivalent_kernel_, points) / 25, phi @ S @ phi.T, atol=1e-12
    )
    marginal = multivariate_normal(cov=np.eye(200) / 25 + Phi @ Phi.T / 2)
    assert model.log_evidence_ == pytest.approx(marginal.logpdf(t))


def test_the_equivalent_kernel_sums_the_targets_to_the_predictive_mean(hills, backend):
    X, t = hills
    model = gk.BayesianLinearRegression(BASES["gaussian"], backend=backend).fit(X, t)
    grid = gk.Grid([(0, 1), (0, 1)], shape=(7, 5))
    summed = gk.kernel_sum(model.equivalent_kernel_, grid, X, t, backend=backend)
    np.testing.assert_allclose(summed.ravel(), model.predict(grid.points()), atol=1e-10)


@every_basis
def test_the_weights_sum_to_one_as_alpha_vanishes(hills, basis):
    X, t = hills
    misses = []
    for alpha in (1, 1e-4, 1e-12):
        kernel = gk.BayesianLinearRegression(basis, alpha, 25.0).fit(X, t).equivalent_kernel_
        misses.append(np.abs(gk.kernel_sum(kernel, X[:20] + 0.05, X, np.ones(200)) - 1).max())
    assert misses[0] > misses[1] > misses[2] and misses[2] < 1e-9


def test_the_equivalent_kernel_can_be_tiled_combined_gridded_and_saved(hills, tmp_path):
    X, t = hills
    model = gk.BayesianLinearRegression(BASES["polynomial"], 1e-10, 25.0).fit(X, t)
    kernel = model.equivalent_kernel_
    whole = gk.kernel_matrix(kernel, X)
    for rows, columns, block in gk.tiles(2 * kernel, X, memory="100kB"):
        np.testing.assert_allclose(block, 2 * whole[rows, columns], atol=1e-12)
    gk.GridRegressor(kernel, shape=6).fit(X, t).save(tmp_path / "m.npz")
    gridded = gk.load(tmp_path / "m.npz")
    np.testing.assert_allclose(gridded.values_.ravel(), model.predict(gridded.grid_.points()), atol=1e-8)
    np.testing.assert_allclose(
        gridded.node_weights(X[0]).ravel(), gk.kernel_matrix(kernel, X[:1], gridded.grid_.points())[0]
    )


@pytest.mark.parametrize(
    ("columns", "basis"),
    [
        (("mcycle.csv", "times", "accel"), gk.bases.Gaussian(np.linspace(0, 60, 15), 4)),
        (("faithful.csv", "eruptions", "waiting"), gk.bases.Polynomial(2)),
        (
            ("quakes.csv", "long", "lat", "depth"),
            gk.bases.Sigmoidal(gk.Grid([(165, 190), (-40, -10)], shape=5), 2),
        ),
    ],
    ids=["mcycle", "faithful", "quakes"],
)
def test_the_evidence_sets_the_precisions_of_bayesian_ridge(table, columns, basis):
    data = table(*columns)
    X, t = data[:, :-1], data[:, -1]
    flat = dict.fromkeys(["alpha_1", "alpha_2", "lambda_1", "lambda_2"], 0)
    peer = BayesianRidge(fit_intercept=False, tol=1e-11, max_iter=2000, **flat).fit(basis(X), t)
    model = gk.BayesianLinearRegression(basis).fit(X, t)
    assert (model.alpha_, model.beta_) == pytest.approx((peer.lambda_, peer.alpha_), rel=1e-6)
    np.testing.assert_allclose(
        model.predict(X, return_std=True), peer.predict(basis(X), return_std=True), 1e-6
    )


@pytest.mark.parametrize("given", [{}, {"alpha": 3.0}, {"beta": 3.0}], ids=str)
def test_a_free_precision_is_at_the_peak_of_the_evidence_of_all_targets(hills, given):
    X, t = hills
    T = np.column_stack([t, X[:, 0] - t])
    model = gk.BayesianLinearRegression(BASES["gaussian"], **given).fit(X, T)
    found = {"alpha": model.alpha_, "beta": model.beta_}
    assert found | given == found
    for name in found.keys() - given.keys():
        for factor in (0.999, 1.001):
            near = gk.BayesianLinearRegression(BASES["gaussian"], **found | {name: found[name] * factor})
            assert sum(near.fit(X, column).log_evidence_ for column in T.T) < model.log_evidence_


def test_an_ill_conditioned_basis_keeps_its_digits(rng):
    x, basis = np.linspace(0, 1, 40), gk.bases.Polynomial(11)
    t = np.sin(6 * x) + rng.normal(0, 0.1, 40)
    with mpmath.workdps(50):
        Phi = mpmath.matrix(basis(x).tolist())
        mean = Phi * mpmath.lu_solve(Phi.T * Phi + mpmath.eye(12) * 1e-18, Phi.T * mpmath.matrix(t.tolist()))
    model = gk.BayesianLinearRegression(basis, 1e-18, 1.0).fit(x[:, None], t)
    np.testing.assert_allclose(model.predict(x[:, None]), [float(m) for m in mean], atol=1e-7)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("slope", [0, 2e-9, 3e9])
@pytest.mark.parametrize("count", [5, 200])
def test_exact_targets_are_fitted_at_any_scale(hills, slope, count):
    X = hills[0]
    mean, std = gk.BayesianLinearRegression().fit(X[:count], slope * X[:count, 0]).predict(X, return_std=True)
    np.testing.assert_allclose(mean, slope * X[:, 0], atol=1e-9 * slope)
    assert np.isfinite(std).all()


def test_a_transformer_is_cloned_and_fitted(hills):
    splines = SplineTransformer()
    assert gk.BayesianLinearRegression(splines).fit(*hills).score(*hills) > 0.9
    assert not hasattr(splines, "bsplines_")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"alpha": 0}, "alpha must be positive"),
        ({"beta": "auto"}, "beta must be a number"),
        ({"basis": "rbf"}, "basis must be a function"),
        ({"basis": lambda X: X.sum()}, "one row per point"),
        ({"basis": lambda X: np.where(X > 0.9, np.inf, X)}, "finite features"),
        ({"basis": gk.bases.Gaussian([0, 1, 2], 1)}, "centres must be .* 2 axes"),
        ({"basis": gk.bases.Sigmoidal(CENTRES, -1)}, "bandwidth must be positive"),
        ({"basis": gk.bases.Polynomial(1.5)}, "degree must be a whole number"),
        ({"basis": gk.bases.Polynomial(0, constant=False)}, "at least one feature"),
        ({"basis": gk.bases.Polynomial(1000)}, "at most 10,000 features"),
    ],
)
def test_a_bad_argument_is_named(hills, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        gk.BayesianLinearRegression(**options).fit(*hills)
