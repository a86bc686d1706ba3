import io

import numpy as np
import pandas as pd
import pytest
from matplotlib.contour import ContourSet
from matplotlib.figure import Figure
from sklearn.pipeline import make_pipeline

import gpukern as gk
from tests.machines.problems import circles, overlapping

pytestmark = pytest.mark.filterwarnings("error")


def contours(ax, filled):
    return [c for c in ax.collections if isinstance(c, ContourSet) and c.filled == filled]


@pytest.mark.parametrize(
    "model", [gk.SVC(), make_pipeline(gk.features.Squares(), gk.SVC("linear"))], ids=repr
)
def test_boundary_and_margins_lie_where_the_decision_is_zero_and_one(model):
    X, y = circles()
    X = X * [1, 2] + [0.1, 0]
    ax = gk.plot.decision(model.fit(X, y), X, y, shape=(120, 90), ax=Figure().subplots())
    lines = [line for c in contours(ax, False) for line in zip(c.levels, c.get_paths(), strict=True)]
    assert [level for level, _ in lines] == [0, -1, 1]
    for level, path in lines:
        np.testing.assert_allclose(model.decision_function(path.vertices), level, atol=0.02)


def test_each_class_fills_its_own_region_in_its_samples_colour():
    X, y = overlapping(90, classes=3)
    model = gk.SVC("linear").fit(X, y)
    ax = gk.plot.decision(model, X, y, shape=100, ax=Figure().subplots())
    *dots, rings = [c for c in ax.collections if not isinstance(c, ContourSet)]
    np.testing.assert_array_equal(rings.get_offsets(), model.support_vectors_)
    for c, (region, own) in enumerate(zip(contours(ax, True), dots, strict=True)):
        assert np.mean(region.get_paths()[0].contains_points(X) == (model.predict(X) == c)) > 0.95
        np.testing.assert_array_equal(own.get_offsets(), X[y == c])
        np.testing.assert_array_equal(own.get_facecolor()[0, :3], region.get_facecolor()[0, :3])


def test_names_stay_text_and_columns_follow_the_model():
    X, y = circles(40)
    frame, labels = pd.DataFrame(X * [1, 10], columns=[r"$\bad$", "b"]), np.array([r"$\x$", "_outer"])[y]
    model = gk.KernelPerceptron("poly", degree=2, coef0=1, max_iter=1000).fit(frame, labels)
    ax = gk.plot.decision(model, frame[["b", r"$\bad$"]], labels, shape=20, ax=Figure().subplots())
    ax.figure.savefig(io.BytesIO(), format="png")
    assert (ax.get_xlabel(), ax.get_xlim()[1] < 5) == (r"$\bad$", True)
    assert [text.get_text() for text in ax.get_legend().get_texts()] == [r"$\x$", "_outer"]


def test_what_cannot_be_drawn_is_refused():
    X, y = overlapping(20, dim=3)
    with pytest.raises(TypeError, match="fitted classifier"):
        gk.plot.decision(gk.SVC(), X)
    with pytest.raises(ValueError, match="2 inputs, not 3"):
        gk.plot.decision(gk.SVC().fit(X, y), X)
    with pytest.raises(ValueError, match="y holds 2"):
        gk.plot.decision(gk.SVC().fit(X[:, :2], y), X[:, :2], y + 1)
