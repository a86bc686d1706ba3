"""Kernel regression at any points."""

import numpy as np
import pytest

import gpukern as gk
from tests import oracle

KERNEL = gk.Gaussian(bandwidth=(0.1, 0.2))


def test_predictions_are_the_weighted_smooth_however_far_out(hills, rng, backend):
    X, y = hills
    points, weights = np.vstack([rng.random((30, 2)), [[30, -8]]]), rng.random(200)
    model = gk.KernelRegressor(KERNEL, backend=backend).fit(X, y, weights)
    oracle.assert_smooth(model.predict(points), KERNEL, points, X, y, weights)


@pytest.mark.parametrize("kind", ["lc", "ll"])
@pytest.mark.parametrize(
    ("columns", "bandwidth"),
    [
        (("mcycle.csv", "times", "accel"), [1.5]),
        (("meuse.csv", "x", "y", "zinc"), [200, 300]),
        (("quakes.csv", "long", "lat", "depth", "mag"), [2, 3, 100]),
    ],
    ids=["mcycle", "meuse", "quakes"],
)
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_means_and_gradients_are_statsmodels(table, columns, bandwidth, kind):
    from statsmodels.nonparametric.kernel_regression import KernelReg

    data = table(*columns)
    X, y, points = data[:, :-1], data[:, -1], data[:120, :-1] + 0.3
    mean, slopes = KernelReg(y, X, "c" * X.shape[1], reg_type=kind, bw=bandwidth).fit(points)
    model = gk.KernelRegressor(gk.Gaussian(bandwidth=bandwidth), degree=int(kind == "ll")).fit(X, y)
    np.testing.assert_allclose(model.predict(points), mean, atol=1e-9 * np.ptp(y))
    if kind == "ll":
        np.testing.assert_allclose(
            (model.predict_gradient(points) - slopes) * bandwidth, 0, atol=1e-8 * np.ptp(y)
        )


def test_a_weighted_local_plane_is_weighted_least_squares_under_large_offsets(hills, rng):
    X, y = hills
    X, weights = X + np.array([5e5, 5.2e6]), rng.random(200)
    model = gk.KernelRegressor(KERNEL, degree=1).fit(X, y, weights)
    root = np.sqrt(weights * oracle.matrix(KERNEL, X[:1], X)[0])
    plane = np.linalg.lstsq(np.column_stack([np.ones(200), X - X[0]]) * root[:, None], y * root)[0]
    assert [*model.predict(X[:1]), *model.predict_gradient(X[:1])[0]] == pytest.approx(plane, rel=1e-8)


def test_samples_on_a_line_leave_the_plane_flat_across_it():
    X = np.column_stack([np.linspace(0, 1, 50), np.full(50, 0.5)])
    model = gk.KernelRegressor(KERNEL, degree=1).fit(X, 3 * X[:, 0])
    assert model.predict([[0.2, 0.9]]) == pytest.approx([0.6], abs=1e-5)
    assert model.predict_gradient([[0.2, 0.9]])[0] == pytest.approx([3, 0], abs=1e-5)


@pytest.mark.parametrize("wide", [3, 30, 1e3, 1e8])
def test_a_bandwidth_far_beyond_the_samples_keeps_that_axis_in_the_plane(hills, dtype, wide):
    (X, y), kernel = hills, gk.Gaussian(bandwidth=(0.1, wide))
    y, grid = y + 5 * X[:, 1], gk.Grid([(0, 1), (0, 1)], shape=4)
    expected = []
    for node, root in zip(grid.points(), np.sqrt(oracle.matrix(kernel, grid.points(), X)), strict=True):
        design = np.column_stack([np.ones(200), X - node]) * root[:, None]
        expected.append(np.linalg.lstsq(design, y * root)[0][0])
    options = {"degree": 1, "bounds": grid.bounds, "shape": 4, "dtype": dtype}
    found = [
        gk.KernelRegressor(kernel, degree=1, dtype=dtype).fit(X, y).predict(grid.points()),
        gk.GridRegressor(kernel, **options)
        .partial_fit(X[:1], y[:1])
        .partial_fit(X[1:], y[1:])
        .values_.ravel(),
    ]
    on_lattice = gk.GridRegressor(kernel, method="spread", **options)
    if wide <= (1e3 if dtype == np.float32 else 3):
        found.append(on_lattice.fit(X, y).values_.ravel())
    else:
        with pytest.raises(ValueError, match="span too little of a bandwidth"):
            on_lattice.fit(X, y)
    for values in found:
        assert values.dtype == dtype
        np.testing.assert_allclose(values, expected, atol=oracle.default_tol(values) * np.ptp(y), rtol=0)


def test_a_column_that_varies_by_rounding_alone_gets_no_slope(hills):
    X, y = hills
    X = np.column_stack([X[:, 0], np.where(y > 0, 0.1 + 0.2, 0.3)])
    slopes = gk.KernelRegressor(KERNEL, degree=1).fit(X, y).predict_gradient(X)
    assert np.abs(slopes[:, 1]).max() < 1e-3


def test_neither_tol_nor_the_type_changes_where_a_plane_fades(hills):
    points = np.column_stack([np.linspace(0.5, 3, 200), np.full(200, 0.5)])
    *others, tight = (
        gk.KernelRegressor(KERNEL, degree=1, **options).fit(*hills).predict(points)
        for options in ({"dtype": "float32"}, {"tol": 1e-5}, {"tol": 1e-2}, {})
    )
    np.testing.assert_allclose(others, [tight] * 3, atol=2e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "fft"}, "method must be"),
        ({"max_distance": -1}, "max_distance must be positive"),
        ({"degree": 1, "kernel": KERNEL + KERNEL}, "needs a single kernel"),
    ],
)
def test_what_no_prediction_could_use_is_refused_by_fit(hills, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        gk.KernelRegressor(**{"kernel": KERNEL} | options).fit(*hills)


def test_a_grid_is_not_taken_for_an_array(hills):
    with pytest.raises(TypeError, match="pass its points"):
        gk.KernelRegressor(KERNEL).fit(*hills).predict(gk.Grid([(0, 1), (0, 1)], shape=3))


def test_effective_size_counts_the_samples_that_share_the_weight():
    model = gk.KernelRegressor(gk.Gaussian(bandwidth=0.1)).fit([[0], [0], [0], [9]], [1, 2, 3, 4])
    assert model.effective_size([[0], [4.5], [9]]) == pytest.approx([3, 4, 1])


def test_max_distance_blanks_far_points(hills):
    model = gk.KernelRegressor(KERNEL, max_distance=0.5).fit(*hills)
    assert np.isnan(model.predict([[0.5, 0.5], [2, 2]])).tolist() == [False, True]
    X, y = hills
    with pytest.warns(UserWarning, match=f"1 of {len(X) + 1} predictions are blank"):
        assert model.score([*X, [2, 2]], [*y, 99]) == model.score(X, y)
    with pytest.raises(ValueError, match=r"2 of 2 predictions are blank .* there is no R²"):
        model.score([[3, 3], [2, 2]], [0, 1])


def test_without_a_kernel_it_chooses_one_for_its_degree(hills):
    model = gk.KernelRegressor(degree=1).fit(*hills)
    assert model.kernel_ == gk.select_bandwidth(*hills, degree=1).kernel != gk.select_bandwidth(*hills).kernel


def test_changing_the_samples_afterwards_does_not_change_the_model(hills):
    X, y = hills
    model = gk.KernelRegressor(KERNEL).fit(X, y)
    before = model.predict([[0.5, 0.5]])
    X[:], y[:] = 0, 0
    assert model.predict([[0.5, 0.5]]) == before


def test_a_mean_has_no_gradient(hills):
    with pytest.raises(ValueError, match="need degree=1"):
        gk.KernelRegressor(KERNEL).fit(*hills).predict_gradient([[0, 0]])
