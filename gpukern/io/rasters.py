"""Write a grid for other programs: xarray, NetCDF, GeoTIFF, NumPy, MATLAB, or a row for each node."""

import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from gpukern.io.atomic import atomic_path
from gpukern.io.crs import crs_label, parse_crs, same_crs
from gpukern.io.extras import require
from gpukern.io.names import distinct, grid_names, is_latitude, is_longitude, map_axes, model_names, std_names

if TYPE_CHECKING:
    import pyarrow
    import xarray

_GEOTIFF, _NETCDF = (".tif", ".tiff"), (".nc", ".nc4")
RASTER_SUFFIXES = (*_GEOTIFF, *_NETCDF)
_TILE = 256  # GDAL's own choice of tile side
_NODES_AT_ONCE = 1 << 20
_MAT_BYTES = 2**31  # MATLAB reads no larger variable from a v5 file
_MAT_NAME = 63


def to_xarray(
    axes: Sequence[np.ndarray],
    values: np.ndarray,
    input_names: Sequence[str] | None = None,
    target_names: Sequence[str] | None = None,
) -> "xarray.Dataset":
    """A variable for each target, with a dimension and a coordinate for each input, in their order."""
    xr = require("xarray", "to_xarray")
    stack = _stacked(axes, values)
    inputs, targets = grid_names(len(axes), stack.shape[-1], input_names, target_names)
    return xr.Dataset(
        {name: (inputs, stack[..., c]) for c, name in enumerate(targets)},
        {name: (name, axis, _geographic(name, axis)) for name, axis in zip(inputs, axes, strict=True)},
    )


def check_raster(path: str | os.PathLike[str], dim: int | None = None) -> None:
    """Refuse, before any work, a file that cannot hold a grid (of `dim` inputs, if that is known)."""
    from gpukern.io.sheets import SHEET_SUFFIXES, is_sheet

    suffix = Path(path).suffix.lower()
    if suffix in _GEOTIFF:
        if dim not in (None, 2):
            raise ValueError(f"a GeoTIFF holds a grid of two inputs, and this has {dim}; write NetCDF (.nc)")
        require("rasterio", "Writing a GeoTIFF")
    elif suffix in _NETCDF:
        require("netCDF4", "Writing NetCDF")
    elif suffix not in (".npy", ".mat") and not is_sheet(path):
        known = ", ".join((".nc", ".tif", ".npy", ".mat", *SHEET_SUFFIXES))
        raise ValueError(f"{path}: the suffix must be one of {known}")


def write_model(
    path: str | os.PathLike[str],
    model: Any,
    *,
    crs: str | None = None,
    nodata: float | None = None,
    std: bool | None = None,
    effective_size: bool = False,
    label: str = "the model",
) -> None:
    """Write a fitted grid model's values and standard errors, or the one of its tables that is asked for."""
    (inputs, targets), values, suffix = model_names(model), model.values_, Path(path).suffix.lower()
    if effective_size:
        values, targets = model.effective_size_, ["effective_size"]
        if values is None:
            raise ValueError(f"{label} holds no effective sample sizes; build it with --effective-size")
    if std and (effective_size or model.std_ is None):
        raise ValueError(f"{label} holds no standard errors; build it with --interpolator kriging")
    if std:
        values, targets = model.std_, std_names(model)
    elif std is None and model.std_ is not None and suffix != ".npy":
        both = [np.reshape(np.asarray(table), (*model.grid_.shape, -1)) for table in (values, model.std_)]
        values, targets = np.concatenate(both, axis=-1), targets + std_names(model)
    own = getattr(model, "crs_", None)
    if own and crs and not same_crs(own, crs := parse_crs(crs)):
        raise ValueError(
            f"{label} is in {crs_label(own)}, but --crs says {crs_label(crs)}; "
            "a grid is not reprojected, so build it with --to-crs"
        )
    crs = crs or (own if suffix in RASTER_SUFFIXES else None)
    write_grid(path, model.grid_.axes, values, inputs, targets, crs=crs, nodata=nodata)


def model_to_xarray(model: Any, north_up: bool = False) -> "xarray.Dataset":
    """A fitted grid model's values and standard errors. A table that is in a store stays there."""
    tables = [table for table in (model.values_, model.std_) if table is not None]
    (inputs, targets), axes = model_names(model), model.grid_.axes
    first, *others = (
        table.to_xarray() if hasattr(table, "to_xarray") else to_xarray(axes, table, inputs, names)
        for table, names in zip(tables, (targets, std_names(model)), strict=False)
    )
    dataset = first.assign(*others)
    if north_up and len(axes) > 1:
        dims = next(iter(dataset.values())).dims
        east, north = map_axes(inputs)
        dataset = dataset.transpose(..., dims[north], dims[east])
    return dataset


def write_grid(
    path: str | os.PathLike[str],
    axes: Sequence[np.ndarray],
    values: np.ndarray,
    input_names: Sequence[str] | None = None,
    target_names: Sequence[str] | None = None,
    *,
    crs: str | None = None,
    nodata: float | None = None,
) -> None:
    """Write the grid as the suffix of `path` says, with `nodata` in place of NaN if it is given."""
    from gpukern.io.sheets import SHEET_SUFFIXES, is_sheet, write_sheet

    suffix = Path(path).suffix.lower()
    stack = _stacked(axes, values)
    inputs, targets = grid_names(len(axes), stack.shape[-1], input_names, target_names)
    if crs is not None and (suffix not in _GEOTIFF + _NETCDF or len(axes) != 2):
        raise ValueError("--crs applies only to a GeoTIFF or NetCDF file of a grid with two inputs")
    if nodata is not None and abs(nodata) > float(np.finfo(stack.dtype).max):
        raise ValueError(f"--nodata {nodata:g} does not fit in {stack.dtype}")
    if is_sheet(path):
        write_sheet(path, _node_rows(axes, stack, [*inputs, *targets], nodata))
        return
    if suffix not in (*_GEOTIFF, *_NETCDF, ".npy", ".mat"):
        known = ", ".join((".nc", ".tif", ".npy", ".mat", *SHEET_SUFFIXES))
        raise ValueError(f"{path}: the suffix must be one of {known}")
    with atomic_path(path) as temporary:
        if suffix in _GEOTIFF:
            _write_geotiff(temporary, axes, stack, inputs, targets, crs, nodata)
        elif suffix in _NETCDF:
            _write_netcdf(temporary, axes, stack, inputs, targets, crs, nodata)
        elif suffix == ".mat":
            _write_mat(temporary, axes, _filled(stack, nodata), [*inputs, *targets])
        else:
            with open(temporary, "wb") as file:
                np.save(file, _filled(values, nodata))


def _stacked(axes: Sequence[np.ndarray], values: np.ndarray) -> np.ndarray:
    return values[..., None] if values.ndim == len(axes) else values


def _filled(values: np.ndarray, nodata: float | None) -> np.ndarray:
    return values if nodata is None else np.where(np.isnan(values), values.dtype.type(nodata), values)


def _geographic(name: str, axis: np.ndarray) -> dict[str, str]:
    """The CF attributes by which GIS programs know a latitude or a longitude."""
    reach = np.abs(axis).max()
    if is_latitude(name) and reach <= 90:
        return {"standard_name": "latitude", "units": "degrees_north"}
    if is_longitude(name) and reach <= 360:
        return {"standard_name": "longitude", "units": "degrees_east"}
    return {}


def _parse_crs(crs: str) -> Any:
    rasterio = require("rasterio", "--crs")
    try:
        with rasterio.Env():  # routes GDAL's complaint into the exception, off the terminal
            return rasterio.CRS.from_user_input(crs)
    except ValueError as error:
        raise ValueError(f"--crs {crs!r} is not a coordinate system, such as EPSG:4326: {error}") from None


def _write_geotiff(
    path: Path,
    axes: Sequence[np.ndarray],
    stack: np.ndarray,
    inputs: list[str],
    targets: list[str],
    crs: str | None,
    nodata: float | None,
) -> None:
    if len(axes) != 2:
        raise ValueError(
            f"a GeoTIFF holds a grid of two inputs, and this has {len(axes)}; write NetCDF (.nc)"
        )
    if min(map(len, axes)) < 2:
        raise ValueError("a GeoTIFF needs two nodes an axis to have a pixel size; write NetCDF (.nc)")
    rasterio = require("rasterio", "Writing a GeoTIFF")
    east, north = map_axes(inputs)
    x, y = axes[east], axes[north]
    dx, dy = (x[-1] - x[0]) / (len(x) - 1), (y[-1] - y[0]) / (len(y) - 1)
    bands = stack.transpose(2, north, east)[:, ::-1]
    with rasterio.open(
        path,
        "w",
        driver="GTiff",
        width=len(x),
        height=len(y),
        count=len(targets),
        dtype=stack.dtype,
        # The transform locates the outer corner of the first pixel, half a cell from its node.
        transform=rasterio.Affine(dx, 0, x[0] - dx / 2, 0, -dy, y[-1] + dy / 2),
        crs=None if crs is None else _parse_crs(crs),
        nodata=np.nan if nodata is None else float(stack.dtype.type(nodata)),
        tiled=True,
        compress="deflate",
        predictor=3,
        zlevel=1,
        bigtiff="if_safer",
    ) as raster:
        raster.descriptions = targets
        for top in range(0, len(y), _TILE):
            strip = _filled(bands[:, top : top + _TILE], nodata)
            raster.write(strip, window=((top, top + strip.shape[1]), (0, len(x))))


def _write_netcdf(
    path: Path,
    axes: Sequence[np.ndarray],
    stack: np.ndarray,
    inputs: list[str],
    targets: list[str],
    crs: str | None,
    nodata: float | None,
) -> None:
    require("netCDF4", "Writing NetCDF")
    originals = [*inputs, *targets]
    *legal, mapping = distinct([*map(_netcdf_name, originals), "spatial_ref"])
    dims, variables = legal[: len(axes)], legal[len(axes) :]
    dataset = to_xarray(axes, stack, dims, variables)
    dataset.attrs["Conventions"] = "CF-1.8"
    for name, original in zip(legal, originals, strict=True):
        dataset[name].attrs["long_name"] = original
    if len(axes) == 2:  # GDAL and GMT take the last dimension for x, whatever it is called
        east, north = map_axes(inputs)
        dataset = dataset.transpose(dims[north], dims[east])
        dataset[dims[east]].attrs["axis"], dataset[dims[north]].attrs["axis"] = "X", "Y"
    if crs is not None:
        dataset.coords[mapping] = ((), 0, {"crs_wkt": _parse_crs(crs).to_wkt()})
    encoding: dict[str, dict[str, Any]] = {name: {"_FillValue": None} for name in dims}
    for name in variables:
        encoding[name] = {"_FillValue": np.nan if nodata is None else nodata}
        if crs is not None:
            dataset[name].attrs["grid_mapping"] = mapping
    dataset.to_netcdf(path, engine="netcdf4", encoding=encoding)


def _netcdf_name(name: str) -> str:
    name = re.sub(r"[/\x00-\x1f\x7f]", "_", unicodedata.normalize("NFC", name)).strip()
    return name if re.match(r"\w", name) else f"_{name}"


def _write_mat(path: Path, axes: Sequence[np.ndarray], stack: np.ndarray, names: list[str]) -> None:
    from scipy.io import savemat

    if stack[..., 0].nbytes >= _MAT_BYTES:
        raise ValueError("a .mat file holds up to 2 GB a target; write NetCDF (.nc), which MATLAB also reads")
    plain = (re.sub(r"\W", "_", name, flags=re.ASCII) for name in names)
    legal = distinct([(name if name[:1].isalpha() else f"x{name}")[: _MAT_NAME - 3] for name in plain])
    with open(path, "wb") as file:
        savemat(file, dict(zip(legal, [*axes, *np.moveaxis(stack, -1, 0)], strict=True)), oned_as="column")


def _node_rows(
    axes: Sequence[np.ndarray], stack: np.ndarray, names: list[str], nodata: float | None
) -> Iterator["pyarrow.Table"]:
    import pyarrow

    shape, flat = stack.shape[:-1], stack.reshape(-1, stack.shape[-1])
    for start in range(0, len(flat), _NODES_AT_ONCE):
        values = _filled(flat[start : start + _NODES_AT_ONCE], nodata)
        index = np.unravel_index(np.arange(start, start + len(values)), shape)
        yield pyarrow.table([*(axis[i] for axis, i in zip(axes, index, strict=True)), *values.T], names)
