"""Polygons to clip a map by."""

from __future__ import annotations

import functools
import itertools
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gpukern.geometry.crs import check_coordinates, is_geographic, projected, warn_of_ballpark
from gpukern.io.compass import map_axes, warn_of_guess
from gpukern.io.read.options import ReadOptions
from gpukern.io.read.shapes import gdal_layer, has_layers, load_shapely, parquet_layer
from gpukern.io.read.sources import format_of, open_table
from gpukern.io.read.typed import open_parquet

_BLOCK = 32  # nodes a side: judging a block costs as much as testing some tens of nodes
_BOX_POINTS = 4096  # round an outline, which is projected to find its box


@dataclass(frozen=True)
class Region:
    """Polygons to clip by, as WKB in hexadecimal, and their CRS if it is known. An edge counts as inside."""

    wkb: str
    crs: str | None = None

    def contains(self, x: np.ndarray, y: np.ndarray, crs: str | None = None) -> np.ndarray:
        """Whether each point is inside. Where either CRS is unknown, they are taken to be the same."""
        return _Stencil(self, crs).contains(x, y)

    def box(self, crs: str | None, middle: float) -> np.ndarray:
        """Its least and greatest x and y in `crs`, (2, 2). Longitudes are counted within 180 of `middle`."""
        shapely = load_shapely()
        shape = shapely.from_wkb(self.wkb)
        x, y = shapely.get_coordinates(
            shapely.segmentize(shape, shape.length / _BOX_POINTS)
        ).T  # edges may bend
        x, y = projected(x, y, self.crs, crs) if self.crs and crs else (x, y)
        if (own := crs or self.crs) and is_geographic(own) and abs(middle) <= 360:
            x = np.where(np.abs(x - middle) > 180, (x - middle + 180) % 360 + middle - 180, x)
        return np.array([[x.min(), x.max()], [y.min(), y.max()]])

    def warn_of_ballpark(self, crs: str | None) -> None:
        """If the polygons cannot be placed exactly on a map in `crs`."""
        if crs and self.crs:
            box = np.array(load_shapely().from_wkb(self.wkb).bounds)
            warn_of_ballpark(box[::2], box[1::2], self.crs, crs)

    def mask(self, x: np.ndarray, y: np.ndarray, crs: str | None = None) -> np.ndarray:
        """Whether each node of the grid with these axes is inside, shaped (len(x), len(y)).

        Most blocks of nodes are wholly in or out, and only those on an edge are tested node by node.
        """
        stencil, inside = _Stencil(self, crs), np.empty((len(x), len(y)), bool)
        ys = np.pad(y, (0, -len(y) % _BLOCK), "edge").reshape(-1, _BLOCK)
        for start in range(0, len(x), _BLOCK):
            xs = x[start : start + _BLOCK]
            sides = [
                np.broadcast_arrays(*side) for end in (0, -1) for side in ((xs, ys[:, [end]]), (xs[end], ys))
            ]
            within, doubtful = stencil.judge(*map(np.hstack, zip(*sides, strict=True)))
            inside[start : start + _BLOCK] = within.repeat(_BLOCK)[: len(y)]
            on_edge = doubtful.repeat(_BLOCK)[: len(y)]
            inside[start : start + _BLOCK, on_edge] = stencil.contains(xs[:, None], y[on_edge])
        return inside


class _Stencil:
    """A region made ready for points in `crs`, for one thread: Shapely's prepared shapes cannot be shared."""

    def __init__(self, region: Region, crs: str | None) -> None:
        self._shape, self._from, self._to = load_shapely().from_wkb(region.wkb), crs, region.crs
        load_shapely().prepare(self._shape)
        own = region.crs or crs
        self._geographic = bool(own and is_geographic(own))
        self._turns = (0, -360, 360) if self._geographic else (0,)

    def _placed(self, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        # The points move and the polygons stay, so that no edge bends or is torn at the date line.
        x, y = np.broadcast_arrays(np.asarray(x, float), np.asarray(y, float))
        return projected(x, y, self._from, self._to) if self._from and self._to and x.size else (x, y)

    def contains(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        (x, y), (west, south, east, north) = self._placed(x, y), self._shape.bounds
        inside = np.zeros(x.shape, bool)
        for moved in (x + turn for turn in self._turns):
            near = (west <= moved) & (moved <= east) & (south <= y) & (y <= north)
            inside[near] |= load_shapely().intersects_xy(self._shape, moved[near], y[near])
        return inside

    def judge(self, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Given a row of points round the rim of each block: which blocks are inside, and which in doubt."""
        shapely, rims = load_shapely(), np.stack(self._placed(x, y))
        doubtful = ~np.isfinite(rims).all(axis=(0, 2))
        rims[:, doubtful] = 0
        low, high = rims.min(axis=2), rims.max(axis=2)
        # A rim that is this wide may go round a pole, and so not bound what it encloses.
        doubtful |= self._geographic & (high[0] - low[0] > 90)
        bulge = 2 * (high - low).max(axis=0) / _BLOCK  # of a projected rim, between two of its points
        (west, south), (east, north) = low - bulge, high + bulge
        boxes = [shapely.box(west + turn, south, east + turn, north) for turn in self._turns]
        within = shapely.covers(self._shape, boxes).any(axis=0)
        return within, doubtful | (bulge == 0) | (
            shapely.intersects(self._shape, boxes).any(axis=0) & ~within
        )


def read_region(path: str | os.PathLike[str], crs: str | None = None) -> Region:
    """All the polygons of a file as one region, or the outline whose corners a table lists in `crs`."""
    label, path = os.fspath(path), Path(path)
    layer = None
    if format_of(path) == "parquet":
        layer = parquet_layer(label, open_parquet(path), "Polygon")
    elif format_of(path) == "vector" or has_layers(path):
        layer = gdal_layer(label, path, None, "Polygon", columns=[])
    if layer is None:
        return region_of(_outline(label), crs, label)
    return region_of(np.concatenate(list(map(layer.shapes, layer.batches()))), layer.crs, label)


def _outline(path: str) -> Any:
    """A ring ends where it comes back to its first corner, and one within another is a hole."""
    with open_table(path, ReadOptions()) as table:
        if len(table.names) < 2:
            raise ValueError(f"{path}: an outline's corners need a column for x and one for y")
        warn_of_guess(table.names, axes := table.position or map_axes(table.names))
        table.expect_inputs(axes)
        corners = table.read(axes).values
    shapely, rings = load_shapely(), [list[tuple[float, ...]]()]
    for corner, _ in itertools.groupby(map(tuple, corners.tolist())):
        rings[-1].append(corner)
        if len(rings[-1]) > 1 and corner == rings[-1][0]:
            rings.append([])
    polygons = [shapely.Polygon(ring) if len(set(ring)) > 2 else None for ring in rings if ring]
    for reason in (r for r in shapely.is_valid_reason(polygons) if not re.match("Valid|Ring Self", r or "")):
        raise ValueError(
            f"{path}: its rows are not an outline ({reason or 'too few corners'}); list the corners in "
            "order, and end each of several rings with its first corner again"
        )
    return functools.reduce(shapely.symmetric_difference, shapely.make_valid(polygons))


def region_of(shapes: Any, crs: str | None, label: str) -> Region:
    """One of Shapely's polygons, or an array of them, as one region."""
    shapely = load_shapely()
    parts = shapely.get_parts(shapely.get_parts(shapes))  # a collection may hold multipolygons
    parts = parts[~shapely.is_empty(parts)]
    for other in parts[shapely.get_type_id(parts) != shapely.GeometryType.POLYGON][:1]:
        raise ValueError(f"{label} holds a {other.geom_type}, and only polygons can clip")
    # An outline that crosses itself is a common slip, and a union fails on one.
    region = shapely.union_all(shapely.make_valid(shapely.force_2d(parts)))
    if not region.area:
        raise ValueError(f"{label} holds no polygons to clip by")
    if crs is not None:
        check_coordinates(crs, region.bounds[::2], region.bounds[1::2], f"the polygons of {label}")
    return Region(shapely.to_wkb(region, hex=True), crs)
