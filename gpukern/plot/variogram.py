"""The variogram: how much values differ at each distance, beside what a fitted kriging model expects."""

import math
import string
from typing import Any

import numpy as np

from gpukern.io.names import grid_names, target_index
from gpukern.kernels.base import distance_per_axis
from gpukern.kernels.units import Unit, amount_of, duration_text
from gpukern.operations.arguments import whole_number
from gpukern.plot.canvas import PLAIN, label, panels
from gpukern.plot.directions import Compass, Direction
from gpukern.plot.semivariance import Semivariance

#: A class of lag with fewer pairs has its count shown, but no dot, unless none has more.
_FEWEST = 10
#: What the model expects of the pairs is shown too, where it is this share of the curve's height off it.
_ASTRAY = 0.15
#: In points: the size of the pair counts, and the height of a row of them.
_COUNT_SIZE, _ROW = 6.5, 9
_MARK: dict[str, Any] = {"linestyles": "dashed", "linewidths": 0.8}


def variogram(
    model: Any,
    *,
    angle: Any = None,
    lags: int = 15,
    max_lag: Any = None,
    target: int | str = 0,
    ax: Any = None,
) -> Any:
    """Draw half the mean squared difference of a fitted `Kriging`'s samples, less their trend, by distance.

    The line is the model's, with its nugget, sill and range. The numbers along the top count the pairs. The
    first panel has all directions on the map, and each other axis, such as depth or time, has its own. With
    several panels, `ax` and the result are arrays of axes; one `ax` takes the first panel alone.

    Parameters
    ----------
    angle
        A direction, in degrees anticlockwise from the first axis, or a list of them. In a list, a direction
        may be a ``(turn, dip)``: ``[30, 120, (0, 90)]`` ends with the one along the third axis.
    lags, max_lag
        The number of equal classes of distance, and where they end: one distance, or one for each panel.
    """
    from gpukern.models.base import length_units_of, stored_names

    if not hasattr(model, "trend_") or hasattr(model, "grid_"):
        raise TypeError(f"model must be a fitted Kriging, not {model!r}")
    lags, dim = whole_number("lags", lags, 1), model.n_features_in_
    inputs, targets = grid_names(dim, math.prod(model.targets_.shape[1:]), *stored_names(model))
    column, units = target_index(target, targets), length_units_of(model, dim) or (None,) * dim
    data = Semivariance(model, column)
    compass = Compass(data.space, inputs, units, np.ptp(model.samples_, axis=0))
    groups: dict[tuple[int, ...], list[Direction]] = {}
    for direction in compass.usual() if angle is None else compass.towards(angle):
        if data.extent(direction.lag_axes):
            groups.setdefault(direction.panel, []).append(direction)
    if not groups:
        raise ValueError("a variogram needs samples at different places along its direction")
    shown = list(groups)[:1] if angle is None and ax is not None and np.size(ax) == 1 else list(groups)

    if max_lag is None:
        max_lags = [max(map(data.usual_max_lag, groups[panel])) for panel in shown]
    elif isinstance(max_lag, list | tuple) and len(max_lag) != len(shown):
        raise ValueError(f"max_lag has {len(max_lag)} values, but the variogram has {len(shown)} panels")
    else:
        lag_units = tuple(units[panel[0]] for panel in shown)
        max_lags = distance_per_axis("max_lag", max_lag, len(shown), lag_units).tolist()
    drawn = panels(ax, len(shown))
    for own, panel, longest in zip(drawn, shown, max_lags, strict=True):
        per, word = _readable(longest, units[panel[0]])
        for direction in groups[panel]:
            _draw_direction(own, data, compass, direction, longest, lags, per)
        _mark_levels(own, data, longest / per)
        along = f" along {inputs[panel[0]]}" if len(panel) == 1 else " on the map"
        label(own, f"distance{along if len(panel) < dim else ''}{word}", "semivariance")
        own.set_title(f"Variogram of {targets[column]}", pad=8 + _ROW * len(own.lines) // 2, **PLAIN)
    return drawn[0] if len(drawn) == 1 else np.array(drawn)


def _readable(length: float, unit: Unit | None) -> tuple[float, str]:
    """How many of an axis's numbers are drawn as one, and what that is called. Times get a unit to suit."""
    if unit is None:
        return 1.0, ""
    if unit.kind not in ("date", "second"):
        return 1.0, f" ({unit.name})"
    word = duration_text(length * unit.size).lstrip(string.digits + ".e+-")
    return amount_of(f"1{word}").number / unit.size, f" ({word})"


def _number(value: float) -> str:
    return f"{float(f'{value:.3g}'):,.12g}"


def _count(count: int) -> str:
    return str(count) if count < 1000 else f"{count / 1000:.1f}k" if count < 9950 else f"{count / 1000:.0f}k"


def _draw_direction(
    ax: Any,
    data: Semivariance,
    compass: Compass,
    direction: Direction,
    max_lag: float,
    count: int,
    per: float,
) -> None:
    """Its dots, curve, range and row of counts. Distances are divided by ``per``."""
    pairs, bands = data.pairs(direction, max_lag)
    lags, row = data.lags(pairs, max_lag, count), len(ax.lines) // 2
    shown = lags.counts >= np.clip(lags.counts.max(), 1, _FEWEST)
    reach, notes = data.range(direction), [direction.name]
    if math.isfinite(reach):
        notes[0] += f": {'range' if data.reaches_sill else 'practical range'} {_number(reach / per)}"
    elif data.partial_sill:
        notes[0] += ": range far beyond the samples"
    notes += compass.describe_bands(direction, bands)
    if pairs.samples < len(data.points):
        notes.append(f"pairs among a random {pairs.samples:,} of {len(data.points):,} samples")
    x, observed, expected = (each[shown] for each in lags[1:])
    (dots,) = ax.plot(x / per, observed, "o", markersize=4.5, label="\n".join(notes))
    colour, distances = dots.get_color(), max_lag * np.linspace(0, 1, 200) ** 2
    curve = data.nugget + data.rise(direction.spokes(), distances)
    ax.plot(distances / per, curve, color=colour)
    if reach <= max_lag:
        ax.vlines(reach / per, 0, np.interp(reach, distances, curve), colour, **_MARK)
    if (np.abs(expected - np.interp(x, distances, curve)) > _ASTRAY * curve.max()).any():
        ax.scatter(
            x / per,
            expected,
            25,
            color=colour,
            marker="x",
            linewidths=0.8,
            label="the model, for the same pairs",
        )
    _write_counts(ax, lags.counts, max_lag / per, row, colour)


def _write_counts(ax: Any, counts: np.ndarray, max_lag: float, row: int, colour: Any) -> None:
    style = {"textcoords": "offset points", "color": colour, "size": _COUNT_SIZE, "annotation_clip": False}
    for middle, pair_count in zip(
        (np.arange(len(counts)) + 0.5) * max_lag / len(counts), counts, strict=True
    ):
        where = (middle, 1), (0, 3 + _ROW * row), ("data", "axes fraction")
        ax.annotate(_count(pair_count), *where, ha="center", **style)
    ax.annotate("pairs", (0, 1), (-4, 3 + _ROW * row), "axes fraction", ha="right", **style)


def _mark_levels(ax: Any, data: Semivariance, max_lag: float) -> None:
    """The nugget and the sill, and the legend that states them. A sill far above the rest is only stated."""
    levels = {"nugget": data.nugget}
    if data.partial_sill:
        levels["sill"] = data.nugget + data.partial_sill
    highest = max(np.max(line.get_ydata(), initial=0) for line in ax.lines)
    for name, level in levels.items():
        if level <= 1.5 * highest:
            ax.hlines(level, 0, max_lag, "grey", **_MARK)
            ax.annotate(
                name, (0.1 * max_lag, level), (0, 2), textcoords="offset points", color="grey", size="small"
            )
    ax.set(xlim=(0, ax.dataLim.x1), ylim=(0, 1.1 * ax.dataLim.y1 or 1))
    ax.yaxis.set_major_formatter("{x:,.12g}")  # a common factor would be written over the counts
    title = ", ".join(f"{name} {_number(level)}" for name, level in levels.items())
    for text in ax.legend(title=title, fontsize="small", title_fontsize="small").get_texts():
        text.set(**PLAIN)
