"""The covariates at the places that a surface is asked for, coded as those of the samples are."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from gpukern.engine.rows import Where, shape_of
from gpukern.geometry.grid import Grid
from gpukern.io.read.rasters import ArrayRaster, RasterFile
from gpukern.kriging.covariates import CovariateCoding


class PlacedRaster(NamedTuple):
    """A raster, the inputs that its axes run along, their CRS, and whether its values name categories."""

    raster: RasterFile | ArrayRaster
    axes: list[int]
    crs: str | None
    is_coded: bool

    def at(self, where: Where) -> np.ndarray:
        if not isinstance(where, Grid):
            return self.raster.at(where[:, self.axes], self.crs, self.is_coded)
        own = Grid.from_definition(where.definition[axis] for axis in self.axes)
        values = self.raster.on(own, self.crs, self.is_coded).transpose(np.argsort(self.axes))
        others = [axis for axis in range(where.ndim) if axis not in self.axes]
        return np.broadcast_to(np.expand_dims(values, others), where.shape)

    def slopes(self, grid: Grid) -> np.ndarray:
        """Central differences between nodes, (*shape, d). Beside a blank they are one-sided."""
        wider = Grid.from_definition(
            axis._replace(nodes=range(axis.nodes.start - 1, axis.nodes.stop + 1)) for axis in grid.definition
        )
        values, slopes = self.at(wider), np.zeros((*grid.shape, grid.ndim))
        for axis in (axis for axis in self.axes if grid.resolution[axis]):
            line = values[tuple(slice(None) if a == axis else slice(1, -1) for a in range(grid.ndim))]
            steps = np.diff(line, axis=axis) / grid.resolution[axis]
            sides = np.array([np.delete(steps, end, axis) for end in (0, -1)])
            slopes[..., axis] = np.nansum(sides, axis=0) / np.maximum((~np.isnan(sides)).sum(axis=0), 1)
        return slopes


@dataclass(frozen=True)
class Covariates:
    coding: CovariateCoding
    rasters: Mapping[str, PlacedRaster]
    #: In place of the rasters' values: those of the very points that will be asked for, or one row for all.
    known: np.ndarray | None = None
    #: Those of the last grid, which each set of targets asks for in turn.
    recent: dict[Grid, np.ndarray] = field(default_factory=dict, init=False)

    def at(self, where: Where) -> np.ndarray:
        """(*shape, K). They are NaN where a raster is blank, or has a category that no sample has."""
        shape = shape_of(where)
        if self.known is not None:
            return np.broadcast_to(self.known, (*shape, self.known.shape[-1])).copy()
        if isinstance(where, Grid) and (coded := self.recent.get(where)) is not None:
            return coded
        self.recent.clear()
        coded = self.coded({name: raster.at(where) for name, raster in self.rasters.items()}, shape)
        if isinstance(where, Grid):
            self.recent[where] = coded
        return coded

    def coded(self, columns: Mapping[str, np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
        """With no warning of unknown categories, which every chunk would repeat."""
        return self.coding.encode(columns, shape, np.zeros(shape, bool))

    def slopes_through(self, coefficients: np.ndarray, grid: Grid) -> np.ndarray:
        """What they add to a map's slopes, (*shape, C, d), from their ``coefficients``, (*shape, C, K)."""
        return sum(
            (
                coefficients[..., [self.coding.columns.index(name)]] * raster.slopes(grid)[..., None, :]
                for name, raster in self.rasters.items()
                if not raster.is_coded
            ),
            np.zeros(()),
        )
