"""From a map and its zones to the rows of a summary."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa

from gpukern.extras import require
from gpukern.geometry.crs import crs_label
from gpukern.io.ground import Ellipsoid
from gpukern.io.layers import REALIZATIONS
from gpukern.io.maps import Map
from gpukern.io.names import distinct
from gpukern.kernels.base import finite_number
from gpukern.messages import warn
from gpukern.operations.overrides import warn_overridden
from gpukern.zones.cells import MapCells
from gpukern.zones.placing import PlacedZones, placed
from gpukern.zones.shapes import Zones, read_zones
from gpukern.zones.summary import ZoneSummary
from gpukern.zones.totals import Limits, ZoneTotals, totals_of

#: A smaller share of a zone is a sliver that rounding leaves where its edge runs along a cell's.
_SLIVER = 1e-7
#: A projection that changes areas by more than this share is remarked on. UTM's stay within it.
_DISTORTION = 0.02


def summarize(
    mapped: Map,
    zones: Any,
    above: Any,
    below: Any,
    level: float,
    target: int | str | None,
    layer: str | None,
    crs: Any,
    samples_crs: Any,
) -> ZoneSummary:
    """The arguments are those of `GridRegressor.summarize`."""
    if not 0 < finite_number("`level`", level) < 1:
        raise ValueError(f"`level` must be between 0 and 1, such as 0.9, not {level!r}")
    limits, columns, cells = _limits(above, below), mapped.columns_of(target), MapCells.of(mapped)
    given, on_map = None, None
    if zones is None:
        warn_overridden("no `zones`", layer=layer, crs=crs)
    elif cells.ground is None:
        raise ValueError("`zones` need a map: two inputs that hold x and y")
    else:
        given = read_zones(zones, layer, crs, samples_crs)
        map_crs = mapped.legend.crs or ("EPSG:4326" if isinstance(cells.ground, Ellipsoid) else None)
        on_map = placed(given, map_crs, cells.ground, cells.box)
    totals = totals_of(mapped, cells, on_map, columns, limits)

    sizes = _sizes(totals, cells, on_map)
    if given is not None and not (sizes[0] + sizes[1]).any():
        hint = "" if mapped.legend.crs else "; if the two are in different systems, build the map with `crs`"
        hint = hint or ("" if given.crs else "; if they are in another system than the map, give their `crs`")
        warn(f"none of the polygons of {given.label} reaches the map{hint}")
    has_draws, (size, blank, outside) = REALIZATIONS in mapped.tables, sizes
    figures = _figures(totals, cells.measure, size, limits, level if has_draws else None)
    figures[f"blank_{cells.measure}"] = blank
    if on_map is not None:
        figures[f"outside_{cells.measure}"] = outside

    shape = (*size.shape[:3], max(len(limits.levels), 1))
    zone, column, time, limit = np.indices(shape).reshape(4, -1)
    own = _labels(mapped, cells, np.array(columns)[column], time)
    own += [(limits.side, pa.array(np.array(limits.levels)[limit]))] if limits.levels else []
    # NaN becomes an empty cell.
    own += [
        (name, pa.array(np.broadcast_to(x, shape).ravel(), from_pandas=True)) for name, x in figures.items()
    ]
    notes = _row_notes(sizes, on_map)
    own += [("unit", pa.repeat(cells.unit, len(zone)))]
    own += [("note", pa.array(np.broadcast_to(notes, shape).ravel(), pa.string()))]
    table = _table(own, given, zone)
    if given is None:
        return ZoneSummary(
            table, _notes(mapped, cells, level), None, mapped.legend.crs, cells.box if cells.plane else None
        )
    return ZoneSummary(
        table, _notes(mapped, cells, level), given.shapes[zone], given.crs or mapped.legend.crs
    )


def _limits(above: Any, below: Any) -> Limits:
    if above is not None and below is not None:
        raise ValueError(
            "give one of `above` and `below`: what is not beyond a limit is the rest of the zone"
        )
    side, given = ("above", above) if below is None else ("below", below)
    if given is None:
        return Limits(side, [])
    if np.ndim(given) > 1 or not np.size(given):
        raise ValueError(f"`{side}` must be a number or a list of them, not {given!r}")
    return Limits(side, [float(finite_number(f"`{side}`", level)) for level in np.atleast_1d(given).tolist()])


def _sizes(totals: ZoneTotals, cells: MapCells, zones: PlacedZones | None) -> list[np.ndarray]:
    """How much of each zone has values, is blank, and is off the map."""
    whole = np.reshape(cells.total if zones is None else zones.areas * cells.depth, (-1, 1, 1, 1))
    size, blank = totals.size[..., 0], totals.blank[..., 0]
    outside, sliver = whole - size - blank, _SLIVER * np.minimum(whole, cells.total)
    return [size * (size > sliver), blank * (blank > sliver), np.where(outside > _SLIVER * whole, outside, 0)]


@np.errstate(invalid="ignore")
def _figures(
    totals: ZoneTotals, measure: str, size: np.ndarray, limits: Limits, level: float | None
) -> dict[str, np.ndarray]:
    """Each has an interval if there is a ``level``. A zone that has no values has no figures, and not 0."""
    figures = {measure: size}

    def add(name: str, draws: np.ndarray, middle: np.ndarray | None = None) -> None:
        figures[name] = draws.mean(axis=-1) if middle is None else middle
        if level is not None:
            figures[f"{name}_low"], figures[f"{name}_high"] = _interval(draws, level)

    means, side = totals.integral / totals.size, limits.side
    add("mean", means)
    add("integral", totals.integral)
    if limits.levels:
        levels, sizes, integrals = (
            np.array(limits.levels)[:, None],
            totals.size_beyond,
            totals.integral_beyond,
        )
        add(f"{measure}_{side}", sizes)
        # A draw counts by how much it has beyond the limit, so that this times that size is the integral.
        add(f"mean_{side}", integrals / sizes, integrals.sum(axis=-1) / sizes.sum(axis=-1))
        add(f"integral_{side}", integrals)
        add(f"excess_{side}", np.abs(integrals - levels * sizes))
        if level is not None:
            figures[f"chance_{side}"] = limits.are_passed(means, levels).mean(axis=-1)
    return {name: np.where(size > 0, figure, np.nan) for name, figure in figures.items()}


def _interval(draws: np.ndarray, level: float) -> tuple[np.ndarray, np.ndarray]:
    """As `numpy.nanquantile` would give it, which takes a row at a time."""
    ordered, last = np.sort(draws), np.maximum(np.count_nonzero(~np.isnan(draws), -1, keepdims=True) - 1, 0)
    places = last * np.array([1 - level, 1 + level]) / 2
    under, over = (np.take_along_axis(ordered, end(places).astype(int), -1) for end in (np.floor, np.ceil))
    ends = under + (over - under) * (places % 1)
    return ends[..., 0], ends[..., 1]


def _labels(mapped: Map, cells: MapCells, column: np.ndarray, time: np.ndarray) -> list[tuple[str, pa.Array]]:
    """What each row is of."""
    legend = mapped.legend
    target, field = np.divmod(column, legend.maps_of_each)
    labels = [("target", pa.array(legend.variables, pa.string()).take(target))]
    along = [] if legend.fields is None else [(legend.fields.name, legend.fields.labels[field])]
    if cells.time is not None:
        along.append((legend.axis_names[cells.time], mapped.grid.coordinates[cells.time][time]))
    return labels + [(name, pa.array(x.astype("M8[us]") if x.dtype.kind == "M" else x)) for name, x in along]


def _table(own: list[tuple[str, pa.Array]], zones: Zones | None, zone: np.ndarray) -> pa.Table:
    """The zones' columns give way, so that a figure always has the same name. A GIS ignores its case."""
    if zones is not None:
        taken = {"zone", *(name.lower() for name, _ in own)}
        theirs = [(f"zone_{n}" if n.lower() in taken else n, cells.take(zone)) for n, cells in zones.columns]
        own = [("zone", pa.array(zone + 1)), *theirs, *own]
    names = distinct([name for name, _ in reversed(own)])[::-1]
    return pa.table([cells for _, cells in own], names)


def _row_notes(sizes: list[np.ndarray], zones: PlacedZones | None) -> np.ndarray:
    (size, blank, outside), whole = sizes, sum(sizes)
    notes = np.full(size.shape, None, object)
    for zone, said in enumerate([] if zones is None else zones.notes):
        notes[zone] = "; ".join(said) or None
    for row in zip(*np.nonzero(blank + outside), strict=True):
        shares = {
            "blank": blank[row] / np.asarray(whole)[row],
            "off the map": outside[row] / np.asarray(whole)[row],
        }
        said = [
            what if share == 1 else f"{_percent(share)} {what}" for what, share in shares.items() if share
        ]
        notes[row] = "; ".join(filter(None, [notes[row], *said]))
    return notes


def _percent(share: float) -> str:
    return "under 1%" if share < 0.01 else "over 99%" if share > 0.99 else f"{share:.0%}"


def _notes(mapped: Map, cells: MapCells, level: float) -> list[str]:
    measure = cells.measure
    notes = [f"{measure.capitalize()}s are in {cells.unit}. An integral is a mean times its {measure}."]
    if (draws := mapped.tables.get(REALIZATIONS)) is not None:
        notes.append(
            f"Each figure is the mean over {draws.shape[-1]:,} realizations, and {100 * level:g}% of them "
            "lie between its low and its high."
        )
    else:
        notes.append(
            "The figures are from the map's values, which are smoother than the truth, so they misjudge "
            "how much is beyond a limit. For intervals and chances, build the map with "
            f"{REALIZATIONS.remedy}."
        )
        if mapped.facts["stated"].get("values") == "medians":
            notes.append("The values are medians, so means and integrals come out too low.")
    if (crs := mapped.legend.crs) and cells.plane and not isinstance(cells.ground, Ellipsoid):
        scale = _areal_scale(crs, cells)
        if abs(scale - 1) > _DISTORTION:
            notes.append(
                f"At the map's middle, {crs_label(crs)} makes areas {scale:.3g} times their true size: for "
                "true ones, build with `to_crs` of a local or an equal-area projection."
            )
    return notes


def _areal_scale(crs: str, cells: MapCells) -> float:
    """It is 1 if that is not known."""
    west, south, east, north = cells.box
    try:
        projection = require("pyproj", "Measuring a projection").Proj(crs)
        middle = projection((west + east) / 2, (south + north) / 2, inverse=True)
        scale = projection.get_factors(*middle).areal_scale
    except (ImportError, RuntimeError):
        return 1.0
    return scale if np.isfinite(scale) else 1.0
