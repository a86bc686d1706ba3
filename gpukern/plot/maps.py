"""A grid model's values: a curve, a map, or slices."""

from typing import Any

import numpy as np

from gpukern.io.crs import is_geographic
from gpukern.io.names import folded, is_latitude, is_longitude, map_axes, model_names, stored_names
from gpukern.operations.overrides import warn_overridden
from gpukern.plot.canvas import PIXELS, PLAIN, as_columns, label, panels, points_for, stride, target_index
from gpukern.sizes import some_rows

_MOST_SAMPLES = 20_000  # more dots hide the map, and take longer to draw than it does
_LONGEST = 8  # sides in a greater ratio than this are not in the same unit, unless they are known to be
_SLICES = 3


def grid(
    model: Any,
    X: Any = None,
    y: Any = None,
    *,
    target: int | str = 0,
    slices: int = _SLICES,
    cmap: Any = "viridis",
    crs: Any = None,
    ax: Any = None,
) -> Any:
    """Draw a fitted `GridRegressor`, with the samples `X` over it, which may be in another `crs`.

    One input gives a curve (and the samples if `y` is given too), and two a map with a colour bar. Three give
    maps at `slices` levels of the one that is not x or y; `ax` and the result are then arrays of axes.

    A kriged curve has a band of two standard errors. A kriged map has a second panel of them, and so twice
    the axes; give `ax` for the values alone to leave that out.
    """
    inputs, targets = model_names(model)
    column = target_index(target, targets)
    axes = model.grid_.axes
    if len(axes) > 3:
        raise ValueError(f"model has {len(axes)} inputs, and a picture shows at most 3")
    points = None if X is None else points_for(model, X, inputs, crs)
    if len(axes) < 3:
        unused = {"slices": None if slices == _SLICES else slices}
        unused |= {"cmap": cmap} if len(axes) == 1 and cmap != "viridis" else {}
        warn_overridden(f"a model of {'one input' if len(axes) == 1 else 'two inputs'}", **unused)
    if len(axes) == 1:
        heights = None if y is None else as_columns("y", y, targets)[:, column]
        return _curve(model, column, points, heights, panels(ax)[0], inputs[0], targets[column])

    others = [axis for a, axis in enumerate(axes) if a not in map_axes(inputs)]
    levels = _levels(len(others[0]), slices) if others else [None]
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
    """One column of a table at each of ``levels`` of its third axis, on one colour scale."""
    axes, inputs = model.grid_.axes, model_names(model)[0]
    east, north = map_axes(inputs)
    third, shown = 3 - east - north, [slice(None, None, stride(len(axis))) for axis in axes]
    last = (column,) if table.ndim > len(axes) else ()
    images = [
        np.asarray(table[(*(part if a in (east, north) else level for a, part in enumerate(shown)), *last)])
        for level in levels
    ]
    known = np.concatenate([image[np.isfinite(image)] for image in images])
    limits = {"vmin": known.min(), "vmax": known.max()} if known.size else {}
    x, y = (_edges(axes[a][shown[a]], model.grid_.resolution[a]) for a in (east, north))
    aspect = _aspect(model, east, north)
    for panel, image, level in zip(drawn, images, levels, strict=True):
        image = image.T if east < north else image
        picture = panel.imshow(
            image, origin="lower", extent=(*x, *y), aspect=aspect or "auto", cmap=cmap, **limits
        )
        label(panel, inputs[east], inputs[north])
        panel.ticklabel_format(useOffset=False, scilimits=(-4, 8))
        if level is not None:
            panel.set_title(f"{inputs[third]} = {axes[third][level]:.6g}", **PLAIN)
        if points is not None:
            near = (
                points
                if level is None
                else points[_within(points[:, third], axes[third], level, len(levels))]
            )
            _dots(panel, near[:, east], near[:, north], _radius(len(points) // len(levels)))
    _dress(drawn, picture, name, aspect * np.ptp(y) / np.ptp(x) if aspect else 1.0)


def _dress(drawn: list[Any], picture: Any, name: str, tall: float) -> None:
    """Ticks and a colour bar for maps whose height is ``tall`` times their width."""
    for panel in drawn:
        panel.locator_params("x", nbins=int(np.clip(5 / tall, 1, 5)))
        panel.locator_params("y", nbins=int(np.clip(8 * tall, 1, 6)))
    # Inset in the last map, the bar is as tall as that is, but for a strip.
    width, height = 0.035 * max(tall, 1), max(1, 0.4 / tall)
    bar = drawn[-1].figure.colorbar(
        picture, cax=drawn[-1].inset_axes((1 + width, (1 - height) / 2, width, height))
    )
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


def _edges(nodes: np.ndarray, step: float) -> tuple[float, float]:
    half = (nodes[1] - nodes[0] if len(nodes) > 1 else step or 1) / 2
    return nodes[0] - half, nodes[-1] + half


def _aspect(model: Any, east: int, north: int) -> float | None:
    """The length on the page of a unit of y, over that of a unit of x; None where they do not compare."""
    (x, y), crs = (model.grid_.extent[a] for a in (east, north)), model.crs_
    names = stored_names(model)[0] or [""] * model.grid_.ndim
    named = is_longitude(names[east]) and is_latitude(names[north]) and np.abs(y).max() <= 91
    if not np.ptp(x) or not np.ptp(y):
        return None
    if is_geographic(crs) if crs else named:
        return 1 / max(np.cos(np.radians(np.mean(y))), 0.02)  # meridians draw together towards the poles
    if crs or (folded(names[east]), folded(names[north])) == ("easting", "northing"):
        return 1.0
    return 1.0 if 1 / _LONGEST < np.ptp(y) / np.ptp(x) < _LONGEST else None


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
