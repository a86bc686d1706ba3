"""A raster's values at points and on other grids. It is read by windows, so it need not fit in memory."""

from __future__ import annotations

import functools
import itertools
import math
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpukern.extras import require
from gpukern.geometry.crs import is_geographic, projected, same_crs, turned
from gpukern.geometry.grid import Grid
from gpukern.geometry.templates import read_template

#: The side of the windows in which cells are read for points.
_WINDOW = 256
#: A grid whose cells are this many times as wide as a raster's takes the mean of those that each covers.
_COARSER = 1.25
#: GDAL warps only between CRSs. Where x and y mean the same on both sides, any plane will do for both.
_ANY_PLANE = "EPSG:3857"
#: In cells. GDAL's usual eighth of a cell would make a node's value depend on the window that it is read in.
_WARP_TOLERANCE = 1e-9


def _looked_up(
    cells_at: Callable[[np.ndarray], np.ndarray], places: np.ndarray, shape: tuple[int, ...], is_coded: bool
) -> np.ndarray:
    """At ``places`` that are counted in cells from the first one's centre, (N, d).

    It is blank off the cells and in a blank one. Numbers are linear between the centres that have any.
    """
    last = np.array(shape) - 1
    is_inside = (np.abs(places - last / 2) <= last / 2 + 0.5 + 1e-9).all(axis=1)
    places = places[is_inside].clip(0, last)
    corners = np.array(list(itertools.product((0, 1), repeat=len(shape))))[:, None]
    own = np.floor(places + 0.5)[None]
    indices = own if is_coded else np.concatenate([own, np.minimum(np.floor(places) + corners, last)])
    values, *around = cells_at(indices.reshape(-1, len(shape)).astype(np.intp)).reshape(indices.shape[:2])
    if around:
        weights = np.where(corners, places % 1, 1 - places % 1).prod(axis=2) * ~np.isnan(around)
        total = np.where(np.isnan(values), np.nan, weights.sum(axis=0))
        values = values + (weights * np.nan_to_num(around - values)).sum(axis=0) / total
    found = np.full(len(is_inside), None if values.dtype == object else np.nan)
    found[is_inside] = values
    return found


@dataclass(frozen=True, eq=False)
class ArrayRaster:
    """A value for each node of a grid: floats with NaN for a blank, or objects with None."""

    values: np.ndarray
    cells: Grid

    def at(self, points: np.ndarray, crs: str | None, is_coded: bool) -> np.ndarray:
        """The points are in the grid's own CRS. Values that are ``is_coded`` are never blended."""
        steps = np.array(self.cells.resolution)
        places = (points - np.array(self.cells.bounds)[:, 0]) / np.where(steps > 0, steps, np.inf)
        return _looked_up(lambda indices: self.values[tuple(indices.T)], places, self.cells.shape, is_coded)

    def on(self, grid: Grid, crs: str | None, is_coded: bool) -> np.ndarray:
        return self.at(grid.points(), crs, is_coded).reshape(grid.shape)


@dataclass(frozen=True)
class RasterFile:
    """A file of one band, which is not held open, so it pickles. With no CRS, it is taken to be in any."""

    path: str
    cells: Grid

    @classmethod
    def opened(cls, path: str | os.PathLike[str], called: str) -> RasterFile:
        raster = cls(os.path.abspath(path), Grid.of_cells(read_template(path, called)))
        with raster._open() as file:
            if file.count != 1:
                raise ValueError(
                    f"{called} {path} has {file.count or 'several'} bands, and must have one: "
                    "gdal_translate picks one out"
                )
        return raster

    def __fspath__(self) -> str:
        return self.path

    def _open(self) -> Any:
        return require("rasterio", f"Reading {self.path}").open(self.path)

    def _is_in(self, crs: str | None) -> bool:
        return crs is None or self.cells.crs is None or same_crs(crs, self.cells.crs)

    def cells_in(self, crs: str | None) -> Grid:
        """Its own cells, or in another CRS about as many square ones that cover them."""
        if self._is_in(crs):
            return self.cells
        (west, east), (south, north) = self.cells.extent
        to, width, height = require("rasterio.warp", "Warping").calculate_default_transform(
            self.cells.crs, crs, *self.cells.shape, west, south, east, north
        )
        edges = (to.c, to.c + to.a * width), (to.f + to.e * height, to.f)
        cells = Grid(edges, shape=(width, height), registration="pixel")
        cells.crs = crs
        return cells

    def own_coordinates(self, points: np.ndarray, crs: str | None) -> np.ndarray:
        if not self._is_in(crs):
            points = np.column_stack(projected(points[:, 0], points[:, 1], str(crs), str(self.cells.crs)))
        points = np.where(np.isfinite(points), points, np.nan).astype(np.float64)
        return turned(points, 0, self.cells.crs, self.cells.extent[0])

    def at(self, points: np.ndarray, crs: str | None, is_coded: bool) -> np.ndarray:
        """At points (N, 2) of x and y. Values that are ``is_coded`` are never blended."""
        with self._open() as file:
            to = file.transform
            places = ((self.own_coordinates(points, crs) - (to.c, to.f)) / (to.a, to.e) - 0.5)[:, ::-1]
            return _looked_up(functools.partial(_cells_at, file), places, file.shape, is_coded)

    def _is_finer_than(self, grid: Grid, crs: str | None) -> bool:
        """It is judged in the middle of the whole grid, so that all the windows of that agree."""
        middle = np.array([(axis.low + axis.high) / 2 for axis in grid.definition])
        first, *others = self.own_coordinates(middle + np.diag([0, *grid.resolution])[:, 1:], crs)
        return bool((np.hypot(*((others - first) / self.cells.resolution).T) > _COARSER).any())

    def on(self, grid: Grid, crs: str | None, is_coded: bool) -> np.ndarray:
        """At a grid of x and y. It may be a window, which may reach one node past the whole grid's ends."""
        if not all(grid.resolution):  # a line has no cells to warp to
            return self.at(grid.points(), crs, is_coded).reshape(grid.shape)
        values = self._warped(grid, crs, is_coded, 0)
        # GDAL does not know that 350 degrees east is 10 west.
        for turn in (-360, 360) if self.cells.crs and is_geographic(self.cells.crs) else ():
            if np.isnan(values).any():
                values = np.where(np.isnan(values), self._warped(grid, crs, is_coded, turn), values)
        return values

    def _warped(self, grid: Grid, crs: str | None, is_coded: bool, shift: float) -> np.ndarray:
        """With ``shift`` added to the raster's x."""
        from rasterio import Affine
        from rasterio.enums import Resampling
        from rasterio.vrt import WarpedVRT

        x, y = grid.definition
        ways = ("nearest", "mode") if is_coded else ("bilinear", "average")
        is_plain = self.cells.crs is None or crs is None
        with (
            self._open() as file,
            WarpedVRT(
                file,
                src_crs=_ANY_PLANE if is_plain else self.cells.crs,
                crs=_ANY_PLANE if is_plain else self.cells.crs if self._is_in(crs) else crs,
                src_transform=Affine(*file.transform[:2], file.transform.c + shift, *file.transform[3:6]),
                transform=Affine(x.step, 0, x.low - 1.5 * x.step, 0, -y.step, y.high + 1.5 * y.step),
                width=x.total + 2,
                height=y.total + 2,
                resampling=Resampling[ways[self._is_finer_than(grid, crs)]],
                tolerance=_WARP_TOLERANCE,
                src_nodata=math.nan if file.nodata is None and "float" in file.dtypes[0] else file.nodata,
                nodata=math.nan,
                dtype="float64",
                # Or else GDAL would size its kernel anew for each window.
                XSCALE=1,
                YSCALE=1,
            ) as warped,
        ):
            rows = y.total + 1 - y.nodes.stop, y.total + 1 - y.nodes.start
            values = warped.read(1, window=(rows, (x.nodes.start + 1, x.nodes.stop + 1)))
            return _unpacked(file, values[::-1].T)


def _unpacked(file: Any, values: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(values), values * file.scales[0] + file.offsets[0], np.nan)


def _cells_at(file: Any, indices: np.ndarray) -> np.ndarray:
    """At some rows and columns, (N, 2)."""
    windows = indices // _WINDOW @ [file.width, 1]
    order, found = np.argsort(windows), np.empty(len(indices))
    for own in np.split(order, np.flatnonzero(np.diff(windows[order])) + 1) if len(order) else ():
        low, high = indices[own].min(axis=0), indices[own].max(axis=0) + 1
        cells = file.read(
            1, window=tuple(zip(low.tolist(), high.tolist(), strict=True)), masked=True, out_dtype="float64"
        )
        found[own] = cells.filled(np.nan)[tuple((indices[own] - low).T)]
    return _unpacked(file, found)
