"""A raster as a template: the grid of its cells, in its CRS."""

from __future__ import annotations

import os
import warnings
from typing import NamedTuple

from gpukern.extras import require
from gpukern.geometry.crs import file_crs


class RasterCells(NamedTuple):
    """The outer edges and the size of the cells, along x and then y."""

    edges: list[list[float]]
    sizes: list[float]
    crs: str | None


def read_template(path: str | os.PathLike[str], called: str = "the template") -> RasterCells:
    """No values are read. A NetCDF file of several variables gives the cells that they share."""
    label = f"{called} {os.fspath(path)}"
    rasterio = require("rasterio", f"Reading {label}")
    os.stat(path)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
        try:
            names, found = [os.path.abspath(path)], set()  # GDAL may take a relative name for an address
            for name in names:
                with rasterio.open(name) as raster:
                    names += [] if raster.count else raster.subdatasets
                    if not raster.transform.is_identity:
                        found.add((raster.transform, raster.width, raster.height, raster.crs))
        except rasterio.errors.RasterioError as error:
            raise ValueError(f"{label} cannot be read as a raster: {error}") from None
    if len(found) != 1:
        why = "holds several different grids" if found else "does not say where its cells are"
        raise ValueError(f"{label} {why}")
    ((transform, width, height, crs),) = found
    if transform.b or transform.d:
        raise ValueError(f"{label} is rotated, and a grid runs along x and y: gdalwarp straightens it")
    axes = (transform.c, transform.a, width), (transform.f, transform.e, height)
    edges = [sorted((start, start + step * count)) for start, step, count in axes]
    return RasterCells(edges, [abs(step) for _, step, _ in axes], file_crs(crs, label))
