"""A map as a GeoTIFF."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from gpukern.extras import require
from gpukern.geometry.crs import crs_label
from gpukern.io.cf import MapFrame, filled

_TILE = 256  # GDAL's own choice of tile side


@contextlib.contextmanager
def geotiff_of(
    frame: MapFrame,
    values: np.ndarray,
    targets: list[str],
    nodata: float | None,
    tags: Mapping[str, Any],
    overviews: bool,
) -> Iterator[Any]:
    """The file in memory, as rasterio's `MemoryFile`."""
    rasterio = require("rasterio", "Writing a GeoTIFF")
    east, north = frame.plane
    (left, _, dx), (_, top, dy) = frame.cells(east), frame.cells(north)
    width, height = values.shape[east], values.shape[north]
    # GDAL does not report a write that fails as it closes a file, so the file is made in memory.
    # What a GeoTIFF cannot hold it would put in a second file, which PAM_ENABLED forbids.
    with rasterio.Env(GDAL_PAM_ENABLED=False, ZLEVEL_OVERVIEW=1), rasterio.MemoryFile() as memory:
        with memory.open(
            driver="GTiff",
            width=width,
            height=height,
            count=len(targets),
            dtype=values.dtype,
            transform=rasterio.Affine(dx, 0, left, 0, -dy, top),
            crs=frame.crs,
            nodata=np.nan if nodata is None else float(values.dtype.type(nodata)),
            tiled=True,
            compress="deflate",
            predictor=3,
            zlevel=1,
            bigtiff="if_safer",
        ) as raster:
            raster.descriptions = targets
            raster.update_tags(**tags)
            for row in range(0, height, _TILE):  # so a table that is in a store is never read whole
                rows = slice(max(0, height - row - _TILE), height - row)
                strip = np.atleast_3d(values[rows] if north == 0 else values[:, rows])
                bands = filled(strip.transpose(2, north, east)[:, ::-1], nodata)
                raster.write(bands, window=((row, row + bands.shape[1]), (0, width)))
            if overviews:  # each halves the last, down to one that fits in a tile
                halvings = ((max(width, height) - 1) // _TILE).bit_length()
                raster.build_overviews([2 << k for k in range(halvings)], rasterio.enums.Resampling.average)
        with memory.open() as written:
            if frame.crs is not None and written.crs is None:
                raise ValueError(f"a GeoTIFF cannot hold {crs_label(frame.crs)}; write NetCDF (.nc)")
        yield memory
