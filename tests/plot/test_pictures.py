import sys

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.backend_bases import MouseEvent
from sklearn.metrics.pairwise import rbf_kernel

import gpukern as gk
from gpukern.plot.canvas import PIXELS

X = np.random.default_rng(0).random((150, 3))
UNIT = [(0, 1), (0, 1)]


@pytest.fixture(autouse=True)
def no_windows():
    matplotlib.use("agg")
    yield
    plt.close("all")


def fitted(inputs, targets, gamma=50, **options):
    options = options or {"resolution": 0.1, "bounds": UNIT}
    return gk.GridRegressor(gk.Gaussian(gamma=gamma), backend="numpy", **options).fit(inputs, targets)


def shown_at(ax, x, y):
    """The value that a pointer at (x, y) would read off the picture."""
    ax.figure.canvas.draw()
    return ax.images[0].get_cursor_data(
        MouseEvent("motion_notify_event", ax.figure.canvas, *ax.transData.transform((x, y)))
    )


@pytest.mark.parametrize("order", [["lon", "lat"], ["lat", "lon"]])
def test_a_map_is_north_up_with_its_samples_and_a_colour_bar(order):
    frame = pd.DataFrame({"lon": 10 + 3 * X[:, 0], "lat": 50 + X[:, 1], "a": X[:, 2], "b": X[:, 0] - X[:, 1]})
    model = fitted(frame[order], frame[["a", "b"]], shape=(9, 6))
    ax = gk.plot.grid(model, frame, target="b")
    assert (ax.get_xlabel(), ax.get_ylabel(), ax.images[0].colorbar.ax.get_ylabel()) == ("lon", "lat", "b")
    node = dict(zip(order, (model.grid_.axes[0][7], model.grid_.axes[1][1]), strict=True))
    assert shown_at(ax, node["lon"], node["lat"]) == model.values_[7, 1, 1]
    np.testing.assert_array_equal(ax.lines[0].get_xydata(), frame[["lon", "lat"]])


def test_a_large_grid_is_thinned_and_still_covers_its_bounds():
    model = fitted(X[:3, :2], X[:3, 2], shape=(3001, 40), bounds=UNIT)
    image = gk.plot.grid(model).images[0]
    assert max(image.get_array().shape) <= PIXELS
    assert image.get_extent()[:2] == pytest.approx((0, 1), abs=2e-3)


def test_one_input_is_a_curve_on_the_callers_axes():
    model = fitted(X[:, :1], X[:, 1], shape=30)
    ax = plt.subplot()
    assert gk.plot.grid(model, X[:, 0], X[:, 1], ax=ax) is ax
    np.testing.assert_array_equal(ax.lines[0].get_xydata(), X[:, :2])
    np.testing.assert_array_equal(ax.lines[1].get_ydata(), model.values_)


def test_three_inputs_are_slices_on_one_colour_scale():
    model = fitted(X, X[:, 2], shape=(5, 6, 9))
    axes = gk.plot.grid(model, X)
    for ax, level in zip(axes, (1, 4, 7), strict=True):
        np.testing.assert_array_equal(ax.images[0].get_array(), model.values_[..., level].T)
    assert len({ax.images[0].get_clim() for ax in axes}) == 1


def test_names_are_never_markup():
    frame = pd.DataFrame(X, columns=[r"$\nosuch$", "$a^$", r"cost in $ per \bad$"])
    model = fitted(frame.iloc[:, :2], frame.iloc[:, 2:])
    for ax in (
        gk.plot.grid(model),
        gk.plot.hill(model, [0.5, 0.5]),
        gk.plot.residuals(model, frame.iloc[:, :2], frame.iloc[:, 2:]),
    ):
        ax.figure.canvas.draw()  # raises if a label is parsed as mathematics
        assert any(name in ax.get_xlabel() for name in frame)


def test_weights_stand_at_their_node_index():
    ax = gk.plot.weights(fitted(X[:, :2], X[:, 2]), [0.396, 0.495])
    heights = ax.lines[0].get_ydata()
    assert heights[[49, 38, 60, 27, 71]] == pytest.approx([0.998, 0.630, 0.582, 0.146, 0.125], abs=5e-4)


def test_thinning_loses_no_peak():
    model = fitted(X[:2, :2], X[:2, 2], gamma=1e6, shape=401, bounds=UNIT)
    point = [123 / 400, 277 / 400]
    stems = gk.plot.weights(model, point).collections[0].get_segments()
    assert len(stems) <= 2 * PIXELS
    assert max(stem[1, 1] for stem in stems) == pytest.approx(1)
    assert gk.plot.hill(model, point).zz_dataLim.x1 == pytest.approx(1)


@pytest.mark.parametrize("span", [(1, 1), (300, 2)], ids=["unit box", "normalized"])
def test_hills_stand_side_by_side_one_for_each_gamma(span):
    bounds = [(0, span[0]), (0, span[1])]
    model = fitted(X[:, :2] * span, X[:, 2], resolution=0.1, bounds=bounds, normalize=span != (1, 1))
    axes = gk.plot.hill(model, np.array([0.37, 0.52]) * span, gammas=[5, 50, 500])
    peaks = [ax.zz_dataLim.x1 for ax in axes]
    assert peaks == pytest.approx(np.exp(-np.array([5, 50, 500]) * (0.03**2 + 0.02**2)))
    assert [ax.get_title() for ax in axes] == ["gamma = 5", "gamma = 50", "gamma = 500"]


def test_residuals_are_observed_minus_predicted():
    model = fitted(X[:, :2], X[:, 2])
    predicted, residual = gk.plot.residuals(model, X[:, :2], X[:, 2]).lines[0].get_data()
    np.testing.assert_array_equal(predicted, model.predict(X[:, :2]))
    np.testing.assert_allclose(predicted + residual, X[:, 2])


def test_a_kernel_matrix_is_drawn_without_forming_all_of_it():
    kernel = gk.Gaussian(gamma=2)
    np.testing.assert_allclose(
        gk.plot.matrix(kernel, X, X[:9]).images[0].get_array(), rbf_kernel(X, X[:9], 2)
    )
    image = gk.plot.matrix(kernel, np.linspace(0, 1, 1_000_000)[:, None]).images[0]
    assert max(image.get_array().shape) <= PIXELS
    assert image.get_extent()[1] == pytest.approx(1e6, rel=1e-3)


def test_what_cannot_be_drawn_is_refused():
    flat, solid = fitted(X[:, :2], X[:, 2]), fitted(X, X[:, 0], shape=3)
    for draw, message in [
        (lambda: gk.plot.grid(flat, X), "X must have a column for each"),
        (lambda: gk.plot.grid(flat, target=1), "target 1 is not among"),
        (lambda: gk.plot.grid(solid, ax=plt.subplot()), "ax must hold 3 axes"),
        (lambda: gk.plot.hill(solid, X[0]), "2 inputs"),
        (lambda: gk.plot.hill(flat, [0, 0], ax=plt.subplot()), "projection"),
        (lambda: gk.plot.grid(gk.GridRegressor()), "fitted"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            draw()


def test_missing_matplotlib_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(ImportError, match=r'pip install "\.\[plot\]"'):
        gk.plot.matrix(gk.Linear(), X)
