"""Write a grid for other programs: xarray, NetCDF, GeoTIFF, NumPy, MATLAB, a table of nodes, or contours."""

import math
import os
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from gpukern.geometry.grid import Grid
from gpukern.io.atomic import atomic_path, failed_write, save_array
from gpukern.io.cf import MAPPING, MapFrame, global_attributes
from gpukern.io.compass import map_axes, warn_of_guess
from gpukern.io.containers import MAT_TITLE, OWN_VARIABLES
from gpukern.io.contours import CONTOUR_SUFFIXES, write_contours
from gpukern.io.crs import crs_label, grid_mapping, parse_crs, same_crs
from gpukern.io.extras import require
from gpukern.io.levels import value_range
from gpukern.io.names import distinct, grid_names, model_names, std_names, target_column
from gpukern.operations.overrides import warn_overridden

if TYPE_CHECKING:
    import pyarrow
    import xarray

_GEOTIFF, _NETCDF = (".tif", ".tiff"), (".nc", ".nc4")
RASTER_SUFFIXES = (*_GEOTIFF, *_NETCDF)
_TILE = 256  # GDAL's own choice of tile side
_NODES_AT_ONCE = 1 << 20
_MAT_BYTES = 2**31  # MATLAB reads no larger variable from a v5 file
_MAT_NAME = 63
_MAT_TITLE_BYTES = 116


def to_xarray(
    grid: Grid | Sequence[np.ndarray],
    values: np.ndarray,
    input_names: Sequence[str] | None = None,
    target_names: Sequence[str] | None = None,
    crs: str | None = None,
    fields: Any = None,
) -> "xarray.Dataset":
    """A variable for each target, with a dimension for each input in their order, or else (field, y, x)."""
    frame, targets = _described(grid, values, input_names, target_names, crs, fields)
    dataset = _dataset(frame, _stacked(frame, values), targets)
    return (
        dataset.transpose(*(frame.names[axis] for axis in frame.raster_order)) if frame.layered else dataset
    )


def _dataset(frame: MapFrame, stack: np.ndarray, targets: Sequence[str]) -> "xarray.Dataset":
    names = list(frame.names)
    dataset = require("xarray", "to_xarray").Dataset(
        {name: (names, stack[..., c]) for c, name in enumerate(targets)},
        {name: (name, frame.coordinates(axis), frame.attributes(axis)) for axis, name in enumerate(names)},
    )
    return _with_crs(dataset, frame.crs)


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
    elif suffix not in (".npy", ".mat", *CONTOUR_SUFFIXES) and not is_sheet(path):
        known = ", ".join((".nc", ".tif", ".npy", ".mat", *SHEET_SUFFIXES, *CONTOUR_SUFFIXES))
        raise ValueError(f"{path}: the suffix must be one of {known}")


def write_model(
    path: str | os.PathLike[str],
    model: Any,
    *,
    target: int | str | None = None,
    crs: str | None = None,
    nodata: float | None = None,
    std: bool | None = None,
    effective_size: bool = False,
    contours: bool | float | None = None,
    levels: Any = None,
    layer: str | None = None,
    label: str = "the model",
) -> None:
    """Write a fitted grid model's values and standard errors, or the one of its tables that is asked for."""
    (inputs, targets), suffix = model_names(model), Path(path).suffix.lower()
    lines, fields, tags = suffix in CONTOUR_SUFFIXES, getattr(model, "fields_", None), _tags(model)
    if not lines and any(given is not None for given in (contours, levels, layer)):
        raise ValueError(f"{path}: contours are written to a {' or '.join(CONTOUR_SUFFIXES)} file")
    if std and (effective_size or model.std_ is None):
        raise ValueError(f"{label} holds no standard errors; build it with --std, or --interpolator kriging")
    if effective_size and model.effective_size_ is None:
        raise ValueError(f"{label} holds no effective sample sizes; build it with --effective-size")
    if suffix in (*_GEOTIFF, ".npy") or effective_size:
        fields = None  # these have a band or a column for each
    columns, names = _chosen(model, target)
    if names is None or fields is None:
        fields, names, errors = None, *([each[c] for c in columns] for each in (targets, std_names(model)))
    else:
        errors = [f"{name}_std" for name in names]
    tables = [(model.std_, errors)] if std else [(model.values_, names)]
    if std is None and model.std_ is not None and suffix != ".npy" and not lines:
        tables.append((model.std_, errors))
    if effective_size:
        warn_overridden("effective_size, which all the targets share", target=target)
        values, names = model.effective_size_, ["effective_size"]
    else:
        values = _joined([table for table, _ in tables], model.grid_, columns)
        names = [name for _, each in tables for name in each]
    own = getattr(model, "crs_", None)
    if own and crs and not same_crs(own, crs := parse_crs(crs)):
        raise ValueError(
            f"{label} is in {crs_label(own)}, but --crs says {crs_label(crs)}; "
            "a grid is not reprojected, so build it with --to-crs"
        )
    if crs and not own and len(inputs) > 1:
        warn_of_guess(inputs, map_axes(inputs, model.grid_.times))
    crs = crs or (own if lines or suffix in RASTER_SUFFIXES else None)
    if not lines:
        write_grid(path, model.grid_, values, inputs, names, crs=crs, nodata=nodata, fields=fields, tags=tags)
        return
    warn_overridden("contours, which end at blank nodes", nodata=nodata)
    frame, names = _described(model.grid_, values, inputs, names, crs, fields)
    log = getattr(model, "transform", None) == "log"
    write_contours(
        path, frame, _stacked(frame, values), names, tags, contours, levels, log, layer or "contours"
    )


def _tags(model: Any) -> dict[str, Any]:
    return global_attributes(model.provenance() if hasattr(model, "provenance") else None)


def _chosen(model: Any, target: int | str | None) -> tuple[range, list[str] | None]:
    """The columns that `target` means; and if they are all the fields of some variables, those."""
    fields = getattr(model, "fields_", None)
    if target is None:
        return range(len(model_names(model)[1])), None if fields is None else list(fields.targets)
    column = target_column(model, target)
    if fields is not None and target in fields.targets:
        return range(column, column + len(fields.labels)), [str(target)]
    return range(column, column + 1), None


def _joined(tables: list[Any], grid: Grid, columns: range) -> Any:
    """Those columns of each table, side by side. A whole table that is in a store stays there."""
    if tables[0].size > grid.size * len(columns):
        wanted = columns[0] if len(columns) == 1 else slice(columns.start, columns.stop)
        tables = [table[..., wanted] for table in tables]
    if len(tables) == 1:
        return tables[0]
    return np.concatenate([np.reshape(np.asarray(table), (*grid.shape, -1)) for table in tables], axis=-1)


def model_to_xarray(model: Any, north_up: bool = False) -> "xarray.Dataset":
    """A fitted grid model's values and standard errors. A table that is in a store stays there."""
    (inputs, targets), errors, fields = model_names(model), std_names(model), getattr(model, "fields_", None)
    if fields is not None:
        targets, errors = list(fields.targets), [f"{name}_std" for name in fields.targets]
    tables = [table for table in (model.values_, model.std_) if table is not None]
    grid, crs = model.grid_, getattr(model, "crs_", None)
    first, *others = (
        table.to_xarray()
        if hasattr(table, "to_xarray")
        else to_xarray(grid, table, inputs, names, crs, fields)
        for table, names in zip(tables, (targets, errors), strict=False)
    )
    dataset = first.assign(*others).assign_attrs(_tags(model))
    if not north_up or fields is not None:
        return dataset
    dims = next(iter(dataset.values())).dims  # a store may spell them otherwise
    return dataset.transpose(*(dims[axis] for axis in MapFrame.of(grid, inputs).raster_order))


def write_grid(
    path: str | os.PathLike[str],
    grid: Grid | Sequence[np.ndarray],
    values: np.ndarray,
    input_names: Sequence[str] | None = None,
    target_names: Sequence[str] | None = None,
    *,
    crs: str | None = None,
    nodata: float | None = None,
    fields: Any = None,
    tags: Mapping[str, Any] | None = None,
) -> None:
    """Write a grid, or its axes, as the suffix of `path` says, with any `nodata` in place of NaN.

    With `fields`, each target has a run of columns, one for each of their labels.
    """
    from gpukern.io.sheets import is_sheet, write_sheet

    suffix = Path(path).suffix.lower()
    if crs is not None and suffix not in RASTER_SUFFIXES:
        raise ValueError("--crs applies only to a GeoTIFF or NetCDF file, or to contours")
    frame, targets = _described(grid, values, input_names, target_names, crs, fields)
    check_raster(path, len(frame.axes))
    if nodata is not None and abs(nodata) > float(np.finfo(values.dtype).max):
        raise ValueError(f"--nodata {nodata:g} does not fit in {values.dtype}")
    if is_sheet(path):
        write_sheet(path, _node_rows(frame, _stacked(frame, values), targets, nodata))
    elif suffix == ".npy":
        save_array(path, _filled(np.asarray(values), nodata))
    else:
        with atomic_path(path) as temporary:
            if suffix == ".mat":
                _write_mat(temporary, frame, values, targets, nodata)
            else:
                write = _write_geotiff if suffix in _GEOTIFF else _write_netcdf
                write(temporary, frame, values, targets, nodata, tags or {})


def _described(
    grid: Grid | Sequence[np.ndarray],
    values: np.ndarray,
    input_names: Sequence[str] | None,
    target_names: Sequence[str] | None,
    crs: str | None,
    fields: Any = None,
) -> tuple[MapFrame, list[str]]:
    """The grid's frame, and a name for each target."""
    dim = grid.ndim if isinstance(grid, Grid) else len(grid)
    inputs, targets = grid_names(dim, math.prod(values.shape[dim:]), input_names, target_names)
    frame = MapFrame.of(grid, inputs, None if crs is None else parse_crs(crs))
    if fields is not None:
        frame = frame.with_layers(distinct([*inputs, *targets, fields.name])[-1], fields.labels)
    return frame, targets


def _stacked(frame: MapFrame, values: np.ndarray) -> np.ndarray:
    """The table in memory, with a last axis for the targets."""
    shape = tuple(map(len, frame.axes))
    if frame.layered:
        return np.asarray(values).reshape(*shape[:-1], -1, shape[-1]).swapaxes(-1, -2)
    return np.asarray(values).reshape(*shape, -1)


def _filled(values: np.ndarray, nodata: float | None) -> np.ndarray:
    return values if nodata is None else np.where(np.isnan(values), values.dtype.type(nodata), values)


def _write_geotiff(
    path: Path,
    frame: MapFrame,
    values: np.ndarray,
    targets: list[str],
    nodata: float | None,
    tags: Mapping[str, Any],
) -> None:
    rasterio = require("rasterio", "Writing a GeoTIFF")
    east, north = frame.plane
    (left, _, dx), (_, top, dy) = frame.cells(east), frame.cells(north)
    width, height = values.shape[east], values.shape[north]
    # GDAL does not report a write that fails as it closes a file, so the file is made in memory and copied.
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
                bands = _filled(strip.transpose(2, north, east)[:, ::-1], nodata)
                raster.write(bands, window=((row, row + bands.shape[1]), (0, width)))
            # Each overview halves the last, down to one that fits in a tile.
            halvings = ((max(width, height) - 1) // _TILE).bit_length()
            raster.build_overviews([2 << k for k in range(halvings)], rasterio.enums.Resampling.average)
        with memory.open() as written:
            if frame.crs is not None and written.crs is None:
                raise ValueError(f"a GeoTIFF cannot hold {crs_label(frame.crs)}; write NetCDF (.nc)")
        path.write_bytes(memory.getbuffer())


def _write_netcdf(
    path: Path,
    frame: MapFrame,
    values: np.ndarray,
    targets: list[str],
    nodata: float | None,
    tags: Mapping[str, Any],
) -> None:
    originals = [*frame.names, *targets]
    legal = distinct(list(map(_netcdf_name, originals)))
    dims, variables = legal[: len(frame.axes)], legal[len(frame.axes) :]
    plain = MapFrame(frame.axes, dims, [None] * len(dims), layered=frame.layered)
    dataset = _dataset(plain, _stacked(frame, values), variables)
    dataset = dataset.transpose(*(dims[axis] for axis in frame.raster_order))
    # node_offset and actual_range are GMT's, which would otherwise guess whether the nodes are pixels.
    dataset.attrs = {"Conventions": "CF-1.8", "node_offset": np.int32(frame.pixels is not None), **tags}
    for axis, (name, nodes) in enumerate(zip(dims, frame.axes, strict=True)):
        dataset[name].attrs = frame.stored_attributes(axis)
        if axis < frame.dim:
            as_cells = frame.pixels and axis in frame.raster_order[-2:]
            dataset[name].attrs["actual_range"] = np.array(
                frame.cells(axis)[:2] if as_cells else nodes[[0, -1]]
            )
    for name in variables:  # without it, GMT reports a range of 0 to 0
        if not np.isnan(ends := np.array(value_range(dataset[name].data), values.dtype)).any():
            dataset[name].attrs["actual_range"] = ends
    for name, original in zip(legal, originals, strict=True):
        dataset[name].attrs["long_name"] = original
    dataset = _with_crs(dataset, frame.crs)
    dataset.attrs[OWN_VARIABLES] = "/".join(map(str, dataset.variables))
    labelled: list[Any] = [dataset, *dataset.variables.values()]
    for variable in labelled:
        # Text that is not ASCII would be stored as a type that GMT fails on; its bytes are not.
        variable.attrs = {
            k: v.encode() if isinstance(v, str) and not v.isascii() else v for k, v in variable.attrs.items()
        }
    encoding: dict[str, dict[str, Any]] = {name: {"_FillValue": None} for name in dims}
    encoding |= {name: {"_FillValue": np.nan if nodata is None else nodata} for name in variables}
    try:
        dataset.to_netcdf(path, engine="netcdf4", encoding=encoding)
    except (OSError, RuntimeError) as error:
        raise failed_write(path, dataset.nbytes, error) from error


def _with_crs(dataset: "xarray.Dataset", crs: str | None) -> "xarray.Dataset":
    if crs is not None:
        mapping = distinct([*map(str, dataset.variables), MAPPING])[-1]
        dataset.coords[mapping] = ((), np.int32(0), grid_mapping(crs))
        for variable in dataset.values():
            variable.attrs["grid_mapping"] = mapping
    return dataset


def _netcdf_name(name: str) -> str:
    name = re.sub(r"[/\x00-\x1f\x7f]", "_", unicodedata.normalize("NFC", name)).strip()
    return name if re.match(r"\w", name) else f"_{name}"


def _write_mat(
    path: Path, frame: MapFrame, values: np.ndarray, targets: list[str], nodata: float | None
) -> None:
    from scipy.io import savemat

    if values.size // len(targets) * values.dtype.itemsize >= _MAT_BYTES:
        raise ValueError("a .mat file holds up to 2 GB a target; write NetCDF (.nc), which MATLAB also reads")
    axes, stack = frame.axes, _filled(_stacked(frame, values), nodata)
    plain = (re.sub(r"\W", "_", name, flags=re.ASCII) for name in (*frame.names, *targets))
    legal = distinct([(name if name[:1].isalpha() else f"x{name}")[: _MAT_NAME - 3] for name in plain])
    with open(path, "wb") as file:
        savemat(file, dict(zip(legal, [*axes, *np.moveaxis(stack, -1, 0)], strict=True)), oned_as="column")
        file.seek(0)
        file.write(MAT_TITLE.format(len(legal)).ljust(_MAT_TITLE_BYTES).encode())


def _node_rows(
    frame: MapFrame, stack: np.ndarray, targets: list[str], nodata: float | None
) -> Iterator["pyarrow.Table"]:
    import pyarrow

    axes, names = [frame.coordinates(axis) for axis in range(len(frame.axes))], [*frame.names, *targets]
    shape, flat = stack.shape[:-1], stack.reshape(-1, stack.shape[-1])
    for start in range(0, len(flat), _NODES_AT_ONCE):
        values = _filled(flat[start : start + _NODES_AT_ONCE], nodata)
        index = np.unravel_index(np.arange(start, start + len(values)), shape)
        yield pyarrow.table([*(axis[i] for axis, i in zip(axes, index, strict=True)), *values.T], names)
