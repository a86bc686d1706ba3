"""A grid model's values: a curve, a map, or slices."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from gpukern.io.cf import MapFrame
from gpukern.io.layers import STD, VALUES, Layer
from gpukern.io.levels import contour_levels, value_range
from gpukern.io.maps import Map
from gpukern.io.statements import as_asked
from gpukern.operations.overrides import warn_overridden
from gpukern.plot import canvas, colours
from gpukern.plot.aspect import aspect_of
from gpukern.plot.canvas import DOTS_PER_INCH, PIXELS, PLAIN, map_of, panels, points_for, stride, values_for
from gpukern.plot.cuts import VolumeCut, cuts_of
from gpukern.plot.dates import date_axis, on_page
from gpukern.plot.dots import draw_samples
from gpukern.plot.fading import draw_fade
from gpukern.plot.relief import draw_contours, draw_hillshade
from gpukern.sizes import some_rows

if TYPE_CHECKING:
    from gpukern.models.grids.regressor import GridRegressor

_MOST_SAMPLES = 20_000  # beside a curve; more take longer to draw than it does
_SLICES = 3
#: The widest gaps would otherwise take most of the colours, and hide which ground is rough.
_ERRORS_TOP = 0.98


@dataclass(frozen=True)
class _Look:
    """How one table is drawn."""

    name: str
    cmap: Any
    log: bool
    limits: tuple[float | None, float | None] = (None, None)
    contours: Any = None
    levels: Any = None
    hillshade: bool = False
    title: str | None = None
    #: The most nodes that are drawn along a side.
    pixels: int = PIXELS
    #: The quantile of the values at which the colours end.
    top: float = 1.0


def grid(
    model: GridRegressor,
    X: Any = None,
    y: Any = None,
    *,
    target: int | str = 0,
    probability_above: float | None = None,
    quantile: float | None = None,
    slices: int = _SLICES,
    along: int | str | None = None,
    at: Any = None,
    cmap: Any = "viridis",
    clim: Any = None,
    log: bool | None = None,
    label: str | None = None,
    contours: bool | float | None = None,
    levels: Any = None,
    hillshade: bool = False,
    fade: bool = True,
    crs: Any = None,
    size: Any = None,
    dpi: float | None = None,
    ax: Any = None,
) -> Any:
    """Draw a fitted `GridRegressor`, with the samples `X` over it, which may be in another `crs`.

    One input gives a curve (and the samples if `y` is given too), and two a map with a colour bar, on whose
    scale `y` colours the samples. Three give slices; `ax` and the result are then arrays of axes.

    A curve with standard errors has a band of two of them. A map has a second panel of them, and so twice
    the axes; give `ax` for the values alone to leave that out.

    Parameters
    ----------
    probability_above, quantile
        Draw that of the true value, in place of the map's values.
    slices, along, at
        Of three inputs: `slices` evenly spaced levels, or those `at` some values, `along` one input, by its
        name or index. By default that is the one that is not x or y, and either of those gives sections.
    clim, log, label
        The colour scale's ``(low, high)`` ends, either of which may be None; whether it is logarithmic, as it
        is by default under ``transform="log"``; and the colour bar's label. On a curve they set the y axis.
    contours, levels
        Labelled contour lines: at the interval `contours`, at round numbers if that is True, or at `levels`.
    hillshade
        Shade the relief, lit from the north-west.
    fade
        Pale the ground that is far from every sample, where the map is a guess.
    size, dpi
        A new figure's width and height in inches, and its pixels an inch.
    """
    whole = map_of(model)
    mapped, target = as_asked(whole, target, probability_above, quantile, "the model")
    inputs, targets = mapped.legend.axis_names, mapped.legend.column_names
    column, dim = mapped.column(target), len(inputs)
    if dim > 3:
        raise ValueError(f"model has {dim} inputs, and a picture shows at most 3")
    log = mapped.is_logarithmic if log is None else log
    name, title = targets[column], None
    if (fields := mapped.legend.fields) is not None:
        variable, field = divmod(column, len(fields.labels))
        name, title = fields.targets[variable], f"{fields.name} = {fields.texts[field]}"
    name, contours = name if label is None else label, None if contours is False else contours
    look = _Look(name, cmap, log, colours.limits_of(clim, log), contours, levels, hillshade, title)
    frame = MapFrame.of(mapped.grid, inputs)
    points, heights = _samples(model, whole, X, y, column, crs)
    if probability_above is not None:
        heights = None if heights is None else (heights > probability_above).astype(float)
        look = replace(look, limits=(0, 1)) if clim is None and not log else look
    if dim < 3:
        unused: dict[str, Any] = {"slices": None if slices == _SLICES else slices, "along": along, "at": at}
        if dim == 1:
            unused |= {"cmap": None if cmap == "viridis" else cmap, "hillshade": hillshade or None}
            unused |= {"contours": contours, "levels": levels}
        warn_overridden(f"a model of {'one input' if dim == 1 else 'two inputs'}", **unused)
    if dim == 1:
        return _curve(mapped, column, points, heights, panels(ax, size=size, dpi=dpi)[0], look)

    if dim == 3 and at is not None:
        warn_overridden("at", slices=None if slices == _SLICES else slices)
    cuts = cuts_of(mapped.grid, frame, along, at, slices) if dim == 3 else [VolumeCut(frame.plane)]
    # Given axes say for themselves whether there is room for more than the values.
    has_room = ax is None or np.size(ax) != len(cuts)
    beside = [layer for layer in mapped.tables if layer.panel and has_room]
    drawn = panels(ax, len(cuts) * (1 + len(beside)), 1 + len(beside) if len(cuts) > 1 else 1, size, dpi)
    figure = drawn[0].figure.figure
    if size is not None or dpi is not None or ax is not None:
        across = drawn[0].bbox.size.max() / figure.dpi * (dpi or max(figure.dpi, DOTS_PER_INCH))
        look = replace(look, pixels=max(PIXELS, round(across)))
    values = _Maps(mapped, VALUES, column, cuts, drawn[: len(cuts)], look)
    for number, layer in enumerate(beside, 1):
        own = _Look(
            str(layer.panel).format(target=name), "magma", log=False, pixels=look.pixels, top=_ERRORS_TOP
        )
        _Maps(mapped, layer, column, cuts, drawn[number * len(cuts) : (number + 1) * len(cuts)], own)
    if fade and cuts[0].plane == mapped.legend.plane:
        for panel in drawn[: len(cuts)]:
            draw_fade(panel, mapped)
    if ax is None:
        figure.get_layout_engine().execute(figure)  # dots and contours' labels are fitted to the page
    values.add_contours()
    if points is not None:
        values.add_samples(points, heights)
    return drawn[0] if len(drawn) == 1 and dim == 2 else np.array(drawn)


def _samples(
    model: GridRegressor, mapped: Map, X: Any, y: Any, column: int, crs: Any
) -> tuple[np.ndarray | None, np.ndarray | None]:
    """The points where the grid has them, and their values of the target that is drawn."""
    if X is None:
        warn_overridden("no X", y=y)
        return None, None
    inputs, targets = mapped.legend.axis_names, mapped.legend.column_names
    points = points_for(model, X, inputs, crs)
    if (geometry := mapped.geometry) is not None:
        points = geometry.about(np, points, np.mean(mapped.grid.extent, axis=1))
    heights = None if y is None else values_for(model, y, targets, column)
    if heights is not None and len(heights) != len(points):
        raise ValueError(f"X has {len(points)} rows but y has {len(heights)}")
    return points, heights


class _Maps:
    """Draws one column of a table at each of ``cuts``, on one colour scale."""

    def __init__(
        self, mapped: Map, layer: Layer, column: int, cuts: list[VolumeCut], drawn: list[Any], look: _Look
    ) -> None:
        grid, table = mapped.grid, mapped.tables[layer]
        frame = MapFrame.of(grid, mapped.legend.axis_names)
        self.grid, self.cuts, self.drawn, self.look = grid, cuts, drawn, look
        east, north = plane = cuts[0].plane
        shown = [slice(None, None, stride(count, look.pixels)) for count in grid.shape]
        last = (column,) if table.ndim > grid.ndim else ()
        self.images = np.stack([cut.image(table, shown, last) for cut in cuts])
        self.nodes = [on_page(grid, a, grid.axes[a][shown[a]]) for a in plane]
        x, y = (on_page(grid, a, _edges(grid.axes[a][shown[a]], grid.resolution[a])) for a in plane)
        norm = colours.colour_scale(self.images, look.limits, look.log, look.name)
        if look.top < 1 and norm.scaled() and (top := np.nanquantile(self.images, look.top)) > norm.vmin:
            norm.vmax = top
        aspect = aspect_of(grid, mapped.legend, mapped.geometry, east, north)
        tall = aspect * np.ptp(y) / np.ptp(x) if aspect else 1.0
        for panel, image, cut in zip(drawn, colours.drawable(self.images, norm), cuts, strict=True):
            self.picture = panel.imshow(
                image, origin="lower", extent=(*x, *y), aspect=aspect or "auto", cmap=look.cmap, norm=norm
            )
            if look.hillshade:
                draw_hillshade(panel, self.picture, np.log(image) if colours.is_log(norm) else image, tall)
            canvas.label(panel, frame.names[east], frame.names[north])
            panel.ticklabel_format(useOffset=False, scilimits=(-4, 8))
            ticks = int(np.clip(5 / tall, 1, 5)), int(np.clip(8 * tall, 1, 6))
            for side, a, count in zip((panel.xaxis, panel.yaxis), plane, ticks, strict=True):
                side.get_major_locator().set_params(nbins=count)
                if grid.times[a]:
                    date_axis(side)
            if frame.attributes(north).get("positive") == "down":
                panel.set_ylim(y[::-1])
            if look.title or cut.title:
                panel.set_title(", ".join(filter(None, (look.title, cut.title))), **PLAIN)
        colours.colour_bar(drawn[-1], self.picture, self.images, look.name, tall)

    def add_contours(self) -> None:
        look = self.look
        if look.contours is not None or look.levels is not None:
            levels = contour_levels(*value_range(self.images), look.contours, look.levels, look.log)
            for panel, image in zip(self.drawn, self.images, strict=True):
                draw_contours(panel, self.nodes[0], self.nodes[1], image, levels)

    def add_samples(self, points: np.ndarray, heights: np.ndarray | None) -> None:
        for panel, cut in zip(self.drawn, self.cuts, strict=True):
            near = cut.near(points)
            x, y = (on_page(self.grid, a, points[near, a]) for a in cut.plane)
            draw_samples(panel, x, y, None if heights is None else heights[near], self.picture)


def _curve(
    mapped: Map, column: int, points: np.ndarray | None, heights: np.ndarray | None, ax: Any, look: _Look
) -> Any:
    grid = mapped.grid
    shown = slice(None, None, stride(grid.size, 16 * PIXELS))
    if points is not None and heights is not None:
        rows = some_rows(len(points), _MOST_SAMPLES)
        diameter = float(np.clip(60 / np.sqrt(max(len(rows), 1)), 0.7, 5))
        ax.plot(on_page(grid, 0, points[rows, 0]), heights[rows], ".", color="0.55", markersize=diameter)
    x = on_page(grid, 0, grid.axes[0][shown])
    curves = {
        layer: np.asarray(table[shown]).reshape(len(x), -1)
        for layer, table in mapped.tables.items()
        if layer.is_like_values and not layer.dimension
    }
    (line,) = ax.plot(x, curves[VALUES][:, column], linewidth=2)
    if STD in curves:
        own = mapped.scale.as_mapped(curves)
        low, high = (mapped.scale.restored(own[VALUES] + z * own[STD])[:, column] for z in (-2, 2))
        ax.fill_between(x, low, high, color=line.get_color(), alpha=0.2, lw=0)
    if look.log:
        ax.set_yscale("log")
    if look.limits != (None, None):
        ax.set_ylim(*look.limits)
    if grid.times[0]:
        date_axis(ax.xaxis)
    if look.title:
        ax.set_title(look.title, **PLAIN)
    canvas.label(ax, mapped.legend.axis_names[0], look.name)
    return ax


def _edges(nodes: np.ndarray, step: float) -> np.ndarray:
    half = (nodes[1] - nodes[0] if len(nodes) > 1 else step or 1) / 2
    return np.array([nodes[0] - half, nodes[-1] + half])
