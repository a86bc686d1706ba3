"""A grid model's values: a curve, a map, or slices."""

from typing import Any

import numpy as np

from gpukern.io.names import is_latitude, is_longitude, map_axes, model_names
from gpukern.plot.canvas import PIXELS, PLAIN, as_columns, label, panels, stride, target_index
from gpukern.sizes import some_rows

_MOST_SAMPLES = 20_000  # more dots hide the map, and take longer to draw than it does
_LONGEST = 8  # sides in a greater ratio than this are not in the same unit


def grid(
    model: Any,
    X: Any = None,
    y: Any = None,
    *,
    target: int | str = 0,
    slices: int = 3,
    cmap: Any = "viridis",
    ax: Any = None,
) -> Any:
    """Draw a fitted `GridRegressor`, with the samples `X` over it.

    One input gives a curve (and the samples if `y` is given too), and two a map with a colour bar. Three give
    maps at `slices` levels of the last input; `ax` and the result are then arrays of that many axes.

    A kriged curve has a band of two standard errors. A kriged map has a second panel of them, and so twice
    the axes; give `ax` for the values alone to leave that out.
    """
    inputs, targets = model_names(model)
    column = target_index(target, targets)
    axes = model.grid_.axes
    if len(axes) > 3:
        raise ValueError(f"model has {len(axes)} inputs, and a picture shows at most 3")
    points = None if X is None else as_columns("X", X, inputs)
    if len(axes) == 1:
        heights = None if y is None else as_columns("y", y, targets)[:, column]
        return _curve(model, column, points, heights, panels(ax)[0], inputs[0], targets[column])

    levels = [()] if len(axes) == 2 else [(i,) for i in _levels(len(axes[2]), slices)]
    # Given axes say for themselves whether there is room for the standard errors.
    both = model.std_ is not None and (ax is None or np.size(ax) != len(levels))
    drawn = panels(ax, len(levels) * (1 + both), rows=1 + (both and len(levels) > 1))
    _maps(model, model.values_, column, levels, points, drawn[: len(levels)], cmap, targets[column])
    if both:
        name = f"standard error of {targets[column]}"
        _maps(model, model.std_, column, levels, None, drawn[len(levels) :], "magma", name)
    return drawn[0] if len(drawn) == 1 and len(axes) == 2 else np.array(drawn)


def _maps(
    model: Any,
    table: Any,
    column: int,
    levels: list[Any],
    points: np.ndarray | None,
    drawn: list[Any],
    cmap: Any,
    name: str,
) -> None:
    """One column of a table at each of ``levels``, on one colour scale."""
    axes, inputs = model.grid_.axes, model_names(model)[0]
    shown = [slice(None, None, stride(len(axis))) for axis in axes[:2]]
    last = (column,) if table.ndim > len(axes) else ()
    images = [np.asarray(table[(*shown, *level, *last)]) for level in levels]
    known = np.concatenate([image[np.isfinite(image)] for image in images])
    limits = {"vmin": known.min(), "vmax": known.max()} if known.size else {}
    east, north = map_axes(inputs[:2])
    for panel, image, level in zip(drawn, images, levels, strict=True):
        picture = panel.imshow(
            image.transpose(north, east),
            origin="lower",
            extent=(*_edges(axes[east][shown[east]]), *_edges(axes[north][shown[north]])),
            aspect=_aspect(axes[east], axes[north], inputs[east], inputs[north]),
            cmap=cmap,
            **limits,
        )
        label(panel, inputs[east], inputs[north])
        panel.ticklabel_format(useOffset=False, scilimits=(-4, 8))
        panel.locator_params(nbins=6)
        if level:
            panel.set_title(f"{inputs[2]} = {axes[2][level]:.6g}", **PLAIN)
        if points is not None:
            near = points if not level else points[_within(points[:, 2], axes[2], level[0], len(levels))]
            _dots(panel, near[:, east], near[:, north], _radius(len(points) // len(levels)))
    # Inset in the last map, the bar is as tall as the map whatever its aspect.
    bar = drawn[-1].figure.colorbar(picture, cax=drawn[-1].inset_axes((1.03, 0, 0.035, 1)))
    bar.set_label(name, **PLAIN)
    bar.formatter.set_useOffset(False)


def _curve(
    model: Any, column: int, points: np.ndarray | None, heights: np.ndarray | None, ax: Any, x: str, y: str
) -> Any:
    axis = model.grid_.axes[0]
    shown = slice(None, None, stride(len(axis), 16 * PIXELS))
    if points is not None and heights is not None:
        rows = some_rows(len(points), _MOST_SAMPLES)
        ax.plot(points[rows, 0], heights[rows], ".", color="0.55", markersize=2 * _radius(len(rows)))
    values = np.asarray(model.values_[shown])
    values = values.reshape(len(values), -1)[:, column]
    (line,) = ax.plot(axis[shown], values, linewidth=2)
    if model.std_ is not None:
        margin = 2 * np.asarray(model.std_[shown]).reshape(len(values), -1)[:, column]
        ax.fill_between(
            axis[shown], values - margin, values + margin, color=line.get_color(), alpha=0.2, lw=0
        )
    label(ax, x, y)
    return ax


def _levels(count: int, slices: int) -> list[int]:
    """The middles of `slices` equal slabs."""
    if slices < 1:
        raise ValueError(f"slices must be at least 1, not {slices!r}")
    return sorted({int((i + 0.5) * count / slices) for i in range(slices)})


def _within(heights: np.ndarray, axis: np.ndarray, level: int, slices: int) -> np.ndarray:
    return np.abs(heights - axis[level]) <= (axis[-1] - axis[0]) / (2 * slices)


def _edges(nodes: np.ndarray) -> tuple[float, float]:
    half = (nodes[1] - nodes[0]) / 2 if len(nodes) > 1 else 0.5
    return nodes[0] - half, nodes[-1] + half


def _aspect(x: np.ndarray, y: np.ndarray, x_name: str, y_name: str) -> float | str:
    width, height = np.ptp(x), np.ptp(y)
    if not (width < _LONGEST * height and height < _LONGEST * width):
        return "auto"
    if is_longitude(x_name) and is_latitude(y_name) and np.abs(y).max() <= 90:
        return 1 / max(np.cos(np.radians(y.mean())), 0.2)  # meridians draw together towards the poles
    return 1.0


def _radius(count: int) -> float:
    """In points, so that the dots cover about the same small share of the picture however many they are."""
    return float(np.clip(30 / np.sqrt(max(count, 1)), 0.35, 2.5))


def _dots(ax: Any, x: np.ndarray, y: np.ndarray, radius: float) -> None:
    rows = some_rows(len(x), _MOST_SAMPLES)
    ax.plot(
        x[rows],
        y[rows],
        "o",
        color="black",
        markersize=2 * radius,
        markeredgecolor="white",
        markeredgewidth=0.4 if radius > 1 else 0,
        scalex=False,
        scaley=False,
    )
