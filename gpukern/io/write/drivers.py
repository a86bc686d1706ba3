"""A map in any other raster format that GDAL writes, such as Esri's ASCII grid or Surfer's.

Many formats round values, drop bands or lose their place without a word. So each file is read back first.
"""

from __future__ import annotations

import contextlib
import math
import os
import tempfile
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from gpukern.extras import require
from gpukern.geometry.crs import file_crs, same_crs
from gpukern.io.atomic import atomic_path, failed_write, tidied
from gpukern.io.cf import MapFrame
from gpukern.io.levels import value_range
from gpukern.io.write.geotiff import geotiff_of
from gpukern.messages import warn

#: Where several formats share a suffix, the one that people mean: Surfer 7's grid, and not R's.
#: A database holds other things too, so it is never written as a raster.
_MEANT = {"grd": "GS7BG", "sqlite": None, "mbtiles": None}
#: Few of these formats' readers know NaN. This is what they are used to, if the map does not reach it.
_USUAL_NODATA = -9999.0
_ROUNDING = 1e-5  # as a share of the values' range: the accuracy to which a map is built by default
_MISPLACEMENT = 0.01  # in pixels
#: The usual formats that have no float64.
_SINGLE_PRECISION = ("EHdr", "RST", "PCRaster")
#: The files that keep their CRS in a .prj of the same name.
_WITH_PRJ = (".shp", ".asc", ".bil", ".sdat", ".bt")


def driver_for(path: str | os.PathLike[str]) -> str | None:
    """GDAL's name for the format with this suffix, if it can write one."""
    suffix = Path(path).suffix.lower()
    rasterio = require("rasterio", f"Writing {suffix}, if that is a raster format,")
    return (rasterio.drivers.raster_driver_extensions() | _MEANT).get(suffix[1:])


def write_by_driver(
    path: str | os.PathLike[str],
    frame: MapFrame,
    values: np.ndarray,
    targets: list[str],
    nodata: float | None,
    tags: Mapping[str, Any],
) -> None:
    """Some formats are several files. All are made in a folder beside `path`, and then moved into place."""
    path, driver, values = Path(path), driver_for(path), np.asarray(values)
    if driver in _SINGLE_PRECISION:
        values = values.astype(np.float32, copy=False)
    if nodata is None:
        low = value_range(values)[0]
        nodata = -(10.0 ** math.ceil(math.log10(-low) + 1)) if low <= _USUAL_NODATA else _USUAL_NODATA
    with contextlib.ExitStack() as stack:
        main = stack.enter_context(atomic_path(path))
        folder = tempfile.TemporaryDirectory(prefix=".gpukern-", dir=main.parent)
        stack.enter_context(tidied(folder.cleanup))
        made = Path(folder.name, path.name)
        with (
            geotiff_of(frame, values, targets, nodata, tags, overviews=False) as memory,
            memory.open() as tiff,
        ):
            fault, crs = _copy(tiff, made, driver)
            (width, height), wanted = tiff.res, frame.crs
        lost = wanted is not None and not (crs and same_crs(crs, wanted))
        if fault or lost:
            size = sum(file.stat().st_size for file in made.parent.iterdir())
            if (cause := failed_write(main, size, OSError(fault))).errno:
                raise cause
        if fault:
            fault = fault.replace(folder.name + os.sep, "")
            raise ValueError(f"{path}: the {driver} format cannot hold this map: {fault}; write .tif or .nc")
        if lost:
            warn(
                f"the {driver} format does not keep the map's CRS: state it in the program that opens {path}"
            )
        if driver == "AAIGrid" and not math.isclose(width, height, abs_tol=1e-7):  # GDAL's own test
            warn(f"the cells of {path} are not square, which ArcGIS requires: build with one `resolution`")
        earlier = _files_of(path, driver)
        companions = {path.with_name(file.name): file for file in made.parent.iterdir() if file != made}
        for place, file in companions.items():
            if place.exists() and place.name not in earlier and place.read_bytes() != file.read_bytes():
                raise ValueError(
                    f"{path} would replace {place}, which is another file's: choose another name"
                )
        for place, file in companions.items():
            file.replace(stack.enter_context(atomic_path(place)))
        made.replace(main)
    for name in earlier - {path.name, *(place.name for place in companions)}:
        path.with_name(name).unlink(missing_ok=True)  # an old .prj would misplace the new map


def _copy(tiff: Any, made: Path, driver: str | None) -> tuple[str | None, str | None]:
    """Write `made` from an open GeoTIFF, and give what went wrong, if anything, and the CRS that it kept."""
    rasterio = require("rasterio", "Writing a raster")
    with warnings.catch_warnings(), rasterio.Env(GDAL_PAM_ENABLED=True, AAIGRID_DATATYPE="Float64"):
        warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
        try:
            require("rasterio.shutil", "Writing a raster").copy(tiff, made, driver=driver, strict=True)
            with rasterio.open(made) as copy:
                return _difference(tiff, copy), file_crs(copy.crs, made.name)
        except MemoryError:
            raise
        except Exception as error:  # rasterio does not export the classes of GDAL's own errors
            return str(error).strip().rstrip("."), None


def _difference(tiff: Any, copy: Any) -> str | None:
    if copy.count < tiff.count:
        return f"it keeps {copy.count} of the {tiff.count} bands, and `target` chooses one"
    if any(name.startswith("/vsimem") for name in copy.files):
        return "it only refers to other files"
    if copy.shape != tiff.shape or not np.allclose(
        copy.bounds, tiff.bounds, 0, _MISPLACEMENT * min(tiff.res)
    ):
        return "it moves the cells"
    for band in tiff.indexes:
        given, kept = (
            raster.read(band, masked=True).astype(np.float64).filled(np.nan) for raster in (tiff, copy)
        )
        margin = _ROUNDING * np.nan_to_num(np.ptp(value_range(given)))
        if not np.allclose(kept, given, np.finfo(tiff.dtypes[0]).eps, margin, equal_nan=True):
            return "it changes the values or the blanks"
    return None


def _files_of(path: Path, driver: str | None) -> set[str]:
    """The names of the files that make up the raster at `path`, if there is one of this format.

    A .prj file is not among them if another, such as a Shapefile, may rely on it.
    """
    shared = any(path.with_suffix(suffix).exists() for suffix in _WITH_PRJ if suffix != path.suffix.lower())
    rasterio = require("rasterio", "Writing a raster")
    with (
        contextlib.suppress(rasterio.errors.RasterioError),
        rasterio.open(path.absolute(), driver=driver) as old,
    ):
        own = (file for file in map(Path, old.files) if file.stem in (path.stem, f"{path.name}.aux"))
        return {file.name for file in own if not (shared and file.suffix.lower() == ".prj")}
    return set()
