"""A map's profile along some lines."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from gpukern.geometry.crs import is_geographic, unit_of
from gpukern.geometry.spaces import Sphere
from gpukern.io.layers import STD
from gpukern.io.maps import Map
from gpukern.maps.transects import Transects
from gpukern.models.grids.profiles import predicted_columns, transects_for
from gpukern.plot.canvas import label, map_of, panels

if TYPE_CHECKING:
    from gpukern.models.grids.regressor import GridRegressor

#: Matplotlib has so many colours. More lines than that get no legend.
_MOST_NAMED = 10


def _distance_label(mapped: Map) -> str:
    crs = mapped.legend.crs
    if isinstance(mapped.geometry, Sphere):
        return "distance (km)" if mapped.geometry == Sphere() else "distance"
    if crs is None:
        return "distance"
    if is_geographic(crs):
        return "distance (degrees)"
    unit = {1.0: "m", 1000.0: "km", 0.3048: "ft"}.get(round(unit_of(crs), 4))
    return f"distance ({unit})" if unit else "distance"


def _line_name(along: Transects, feature: int) -> str:
    names = [name for name in along.attributes.column_names if name.casefold() == "name"]
    name = along.attributes[names[0]][feature].as_py() if names else None
    return f"line {feature + 1}" if name in (None, "") else str(name)


def profile(
    model: GridRegressor,
    line: Any,
    *,
    target: int | str = 0,
    interval: float | None = 0.95,
    crs: Any = None,
    ax: Any = None,
) -> Any:
    """Draw the map against the distance along a Shapely line, or each line of a GeoDataFrame or a file.

    If the model has standard errors, a band holds a new measurement with the probability ``interval``.
    """
    mapped = map_of(model)
    column, along = mapped.column(target), transects_for(model, line, crs)
    parts = predicted_columns(model, along.points, False, interval if STD in mapped.tables else None)
    table = np.column_stack([along.distances, *(part[:, column] for part in parts.values())])
    (ax,) = panels(ax)
    handles, names = [], []
    for rows in np.split(np.arange(len(table)), np.flatnonzero(np.diff(along.features)) + 1):
        gaps = np.flatnonzero(np.diff(along.parts[rows])) + 1
        distances, values, *ends = np.insert(table[rows], gaps, np.nan, axis=0).T
        handles += ax.plot(distances, values)
        names.append(_line_name(along, int(along.features[rows[0]])))
        if ends:
            band = ax.fill_between(distances, *ends, color=handles[-1].get_color(), alpha=0.25, linewidth=0)
    if not 1 < len(names) <= _MOST_NAMED:
        handles, names = [], []
    if ends and interval is not None:
        handles, names = [*handles, band], [*names, f"{100 * interval:g}% interval"]
    if handles:
        for text in ax.legend(handles, names).get_texts():
            text.set_parse_math(False)
    ax.margins(x=0)
    label(ax, _distance_label(mapped), mapped.legend.column_names[column])
    return ax
