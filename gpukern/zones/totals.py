"""Sums over each zone's cells, of a map that is read a window at a time."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from gpukern.geometry.tiles import Tile, halved, size_of, tiles_of
from gpukern.io.layers import REALIZATIONS, VALUES
from gpukern.io.maps import Map
from gpukern.io.read.shapes import load_shapely
from gpukern.operations.arguments import FLOAT64, Call
from gpukern.sizes import pieces
from gpukern.zones.cells import MapCells
from gpukern.zones.edges import Edges, ranges
from gpukern.zones.placing import PlacedZones

#: So many of a map's numbers, and so many shares of cells, are held at once. Each takes some tens of bytes.
_AT_ONCE = 1 << 21
#: A cell that an edge passes through takes as much memory, while it is worked out, as so many shares.
_CROSSING_COST = 8


class Limits(NamedTuple):
    """``side`` is "above" or "below". A value that equals a limit is not beyond it."""

    side: str
    levels: Sequence[float]

    def are_passed(self, values: np.ndarray, level: float | np.ndarray) -> np.ndarray:
        return values > level if self.side == "above" else values < level


@dataclass(frozen=True, eq=False)
class ZoneTotals:
    """Each is shaped (zones, columns, times, limits, draws), with 1 along what it does not depend on."""

    size: np.ndarray
    blank: np.ndarray
    integral: np.ndarray
    size_beyond: np.ndarray
    integral_beyond: np.ndarray


def totals_of(
    mapped: Map, cells: MapCells, zones: PlacedZones | None, columns: range, limits: Limits
) -> ZoneTotals:
    """Without realizations, the values are the one draw. Without ``zones``, the whole map is the one zone."""
    values, draws, shape = mapped.tables[VALUES], mapped.tables.get(REALIZATIONS), mapped.grid.shape
    count, levels = 1 if draws is None else draws.shape[-1], len(limits.levels)
    rows = (
        1 if zones is None else len(zones.areas),
        len(columns),
        1 if cells.time is None else shape[cells.time],
    )
    # The figures that are worked out from the totals take as much again, twice over.
    Call((), dtype=FLOAT64).require_room(
        (*rows, 3 + 6 * levels, count), "take fewer zones, limits or targets"
    )
    totals = ZoneTotals(*(np.zeros((*rows, *s)) for s in [(1, 1)] * 2 + [(1, count)] + [(levels, count)] * 2))
    outlines = None if zones is None else _Outlines(zones, cells)

    sides = getattr(values, "chunk_sides", shape)
    sides = halved(sides, [1.0] * len(shape), lambda own: math.prod(own) <= 2 * _AT_ONCE)
    for tile in tiles_of(shape, sides):
        times = slice(None) if cells.time is None else tile[cells.time]
        for owners, window in [([0], _Window(cells, tile))] if outlines is None else outlines.windows(tile):
            for at, column in enumerate(columns):
                index, row = (
                    (*window.tile, *([column] if mapped.legend.trailing else [])),
                    (owners, at, times),
                )
                own = window.arranged(values[index][..., None])
                is_blank = np.isnan(own)
                totals.size[(*row, 0)] += window.sums(~is_blank)
                totals.blank[(*row, 0)] += window.sums(is_blank)
                for some in pieces(count, max(_AT_ONCE // size_of(window.tile), 1)):
                    drawn = own if draws is None else window.arranged(draws[(*index, some)])
                    drawn = np.where(is_blank, 0, drawn)
                    totals.integral[(*row, 0, some)] += window.sums(drawn)
                    for k, level in enumerate(limits.levels):
                        is_beyond = limits.are_passed(drawn, level) & ~is_blank
                        totals.size_beyond[(*row, k, some)] += window.sums(is_beyond)
                        totals.integral_beyond[(*row, k, some)] += window.sums(drawn * is_beyond)
    return totals


class _Window:
    """Some nodes, and the area that some zones have in each of their cells. Without ``shares``, it is all."""

    def __init__(self, cells: MapCells, tile: Tile, shares: sparse.csr_array | None = None) -> None:
        self.tile, times = tile, [] if cells.time is None else [cells.time]
        others = [axis for axis in cells.sizes if axis not in cells.plane]
        self._order = [*cells.plane, *times, *others, len(tile)]
        areas, self._depths = (
            _products([cells.sizes[a][tile[a]] for a in axes]) for axes in (cells.plane, others)
        )
        if shares is not None:
            shares.data *= areas[shares.indices]
        self._areas = areas[None] if shares is None else shares

    def arranged(self, table: np.ndarray) -> np.ndarray:
        """From (*nodes, draws) to (cells of the plane, times, cells of a column, draws)."""
        shape = self._areas.shape[1], -1, len(self._depths), table.shape[-1]
        return table.transpose(self._order).reshape(shape)

    def sums(self, table: np.ndarray) -> np.ndarray:
        """From an `arranged` table to (zones, times, draws)."""
        cells, times, depths, draws = table.shape
        columns = (
            table[:, :, 0] * self._depths if depths == 1 else np.einsum("ctdr,d->ctr", table, self._depths)
        )
        return (self._areas @ columns.reshape(cells, -1)).reshape(-1, times, draws)


def _products(factors: Sequence[np.ndarray]) -> np.ndarray:
    product = np.ones(1)
    for factor in factors:
        product = np.outer(product, factor).ravel()
    return product


class _Outlines:
    """The zones' edges, from which each window takes those of the zones that reach it."""

    def __init__(self, zones: PlacedZones, cells: MapCells) -> None:
        shapely, self._cells, self._owners = load_shapely(), cells, zones.owners
        self._edges, self._boxes = Edges.of(zones.parts), shapely.bounds(zones.parts)
        self._starts = np.searchsorted(self._edges.owner, np.arange(len(zones.parts) + 1))
        width, height = (np.diff(lines).max() for lines in cells.lines)
        self._inside = shapely.area(zones.parts) / (width * height)
        self._crossed = 2 * shapely.length(zones.parts) / min(width, height)

    def windows(self, tile: Tile) -> Iterator[tuple[np.ndarray, _Window]]:
        """Groups of the zones that reach a tile, each with the part of it that they cover."""
        (x, y), (west, south, east, north) = self._lines(tile), self._boxes.T
        if x[0] == x[-1] or y[0] == y[-1]:  # these nodes lie beyond a pole, or a whole turn
            return
        parts = np.flatnonzero((west < x[-1]) & (east > x[0]) & (south < y[-1]) & (north > y[0]))
        cost = np.minimum(self._inside[parts] + _CROSSING_COST * self._crossed[parts], len(x) * len(y))
        cost += _CROSSING_COST * np.diff(self._starts)[parts]
        for group in np.split(parts, np.flatnonzero(np.diff(np.cumsum(cost) // (4 * _AT_ONCE))) + 1):
            if len(group):
                yield self._window(group, self._narrowed(tile, group))

    def _lines(self, tile: Tile) -> list[np.ndarray]:
        cells = self._cells
        return [
            own[tile[a].start : tile[a].stop + 1] for a, own in zip(cells.plane, cells.lines, strict=True)
        ]

    def _narrowed(self, tile: Tile, parts: np.ndarray) -> Tile:
        narrowed, low, high = (
            list(tile),
            self._boxes[parts, :2].min(axis=0),
            self._boxes[parts, 2:].max(axis=0),
        )
        for axis, lines, start, end in zip(self._cells.plane, self._lines(tile), low, high, strict=True):
            first = max(np.searchsorted(lines, start, "right") - 1, 0)
            last = np.searchsorted(lines, min(end, lines[-1]), "left")
            narrowed[axis] = slice(tile[axis].start + int(first), tile[axis].start + int(last))
        return tuple(narrowed)

    def _window(self, parts: np.ndarray, tile: Tile) -> tuple[np.ndarray, _Window]:
        assert self._cells.ground is not None
        owners, owner_of = np.unique(self._owners[parts], return_inverse=True)
        counts, (x, y) = np.diff(self._starts)[parts], self._lines(tile)
        edges = self._edges.take(ranges(self._starts[parts], counts))._replace(owner=owner_of.repeat(counts))
        return owners, _Window(self._cells, tile, edges.shares(self._cells.ground, x, y, len(owners)))
