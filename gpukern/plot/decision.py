"""A classifier's regions and boundaries over two inputs."""

import warnings
from typing import Any

import numpy as np

from gpukern.extras import require
from gpukern.geometry.grid import Grid
from gpukern.plot.canvas import PLAIN, label, panels, points_for
from gpukern.sizes import some_rows

_MOST_SAMPLES = 5000
_MARGIN = 0.08  # of the samples' span, on each side


def _frame(points: np.ndarray) -> np.ndarray:
    low, high = points.min(axis=0), points.max(axis=0)
    pad = np.where(high > low, _MARGIN * (high - low), 1.0)
    return np.column_stack([low - pad, high + pad])


def decision(
    model: Any, X: Any, y: Any = None, *, bounds: Any = None, shape: Any = 300, ax: Any = None
) -> Any:
    """Draw where a fitted classifier of two inputs predicts each class, under the samples `X` and labels `y`.

    Any scikit-learn classifier or pipeline will do. A support vector machine also gets its support vectors
    ringed and, with two classes, its margins dashed. `bounds` and `shape` are those of the `Grid` drawn.
    """
    if not hasattr(model, "classes_"):
        raise TypeError(f"model must be a fitted classifier, not {model!r}")
    if model.n_features_in_ != 2:
        raise ValueError(f"a decision boundary needs a model of 2 inputs, not {model.n_features_in_}")
    names = list(map(str, getattr(model, "feature_names_in_", getattr(X, "columns", ("x1", "x2")))))
    points, classes = points_for(model, X, names), np.asarray(model.classes_)
    if y is not None:
        y = np.ravel(y)
        if len(y) != len(points):
            raise ValueError(f"X has {len(points)} rows but y has {len(y)}")
        if len(strange := y[~np.isin(y, classes)]):
            raise ValueError(f"y holds {strange.tolist()[0]!r}, which is none of the model's classes")
    grid = Grid(_frame(points) if bounds is None else bounds, shape=shape)
    final = model.steps[-1][1] if hasattr(model, "steps") else model

    (ax,) = panels(ax)
    colours = _colours(len(classes))
    _draw_regions(ax, model, grid, colours, margins=hasattr(final, "n_support_"))
    _draw_samples(ax, points, y, classes, colours)
    if hasattr(final, "n_support_") and final is model:
        rings = model.support_vectors_[some_rows(len(model.support_vectors_), _MOST_SAMPLES)]
        ax.scatter(*rings.T, s=60, facecolors="none", edgecolors="0.15", linewidths=0.6)
    ax.set(xlim=grid.bounds[0], ylim=grid.bounds[1])
    label(ax, *names)
    return ax


def _colours(count: int) -> np.ndarray:
    maps = require("matplotlib", "Plotting").colormaps
    return maps["tab10"](np.arange(count)) if count <= 10 else maps["turbo"](np.linspace(0, 1, count))


def _draw_regions(ax: Any, model: Any, grid: Grid, colours: np.ndarray, *, margins: bool) -> None:
    scored = len(colours) == 2 and hasattr(model, "decision_function")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "X does not have valid feature names")  # the order is the model's
        values = (model.decision_function if scored else model.predict)(grid.points()).reshape(grid.shape).T
    if scored:
        # The score's contour falls between nodes, so it is smooth however coarse the grid.
        reach = 1 + np.abs(values).max()
        ax.contourf(*grid.axes, values, [-reach, 0, reach], colors=colours, alpha=0.2)
        ax.contour(*grid.axes, values, [0], colors="black", linewidths=1.2)
        if margins:
            ax.contour(*grid.axes, values, [-1, 1], colors="0.3", linewidths=0.7, linestyles="dashed")
        return
    for name, colour in zip(model.classes_, colours, strict=True):
        if (inside := (values == name).astype(float)).any():
            ax.contourf(*grid.axes, inside, [0.5, 1.5], colors=[colour], alpha=0.2)
            ax.contour(*grid.axes, inside, [0.5], colors="black", linewidths=0.8)


def _draw_samples(ax: Any, points: np.ndarray, y: Any, classes: np.ndarray, colours: np.ndarray) -> None:
    rows = some_rows(len(points), _MOST_SAMPLES)
    style = {"s": 60 if len(rows) <= 20 else 16 if len(rows) <= 1000 else 5, "linewidths": 0, "zorder": 3}
    if y is None:
        ax.scatter(*points[rows].T, color="0.3", **style)
        return
    dots = [
        ax.scatter(*points[rows[y[rows] == name]].T, color=colour, **style)
        for name, colour in zip(classes, colours, strict=True)
    ]
    # Set afterwards, because matplotlib hides labels that start with an underscore.
    legend = ax.legend(dots, ["class"] * len(dots), loc="upper right", ncols=1 + (len(dots) - 1) // 10)
    for text, name in zip(legend.get_texts(), classes, strict=True):
        text.set(text=str(name), **PLAIN)
