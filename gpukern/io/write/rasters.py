"""Write a grid for other programs, as the suffix says: a raster, arrays, a table of nodes, or contours."""

import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from gpukern.extras import require
from gpukern.geometry.crs import crs_label, parse_crs, same_crs
from gpukern.geometry.grid import Grid
from gpukern.io.atomic import atomic_path, save_array
from gpukern.io.cf import MapFrame, filled, global_attributes
from gpukern.io.compass import map_axes, warn_of_guess
from gpukern.io.containers import MAT_TITLE
from gpukern.io.layers import LAYERS, Layer
from gpukern.io.maps import LayerTable, Map
from gpukern.io.names import distinct, grid_names
from gpukern.io.write.contours import CONTOUR_SUFFIXES, write_contours
from gpukern.io.write.drivers import driver_for, write_by_driver
from gpukern.io.write.geotiff import geotiff_of
from gpukern.io.write.netcdf import dataset_of, write_netcdf
from gpukern.io.write.vti import write_vti
from gpukern.operations.overrides import warn_overridden

if TYPE_CHECKING:
    import pyarrow
    import xarray

_GEOTIFF, _NETCDF = (".tif", ".tiff"), (".nc", ".nc4")
_VTI = ".vti"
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
    dataset = dataset_of(frame, frame.stacked(values), targets)
    return (
        dataset.transpose(*(frame.names[axis] for axis in frame.raster_order)) if frame.layered else dataset
    )


def is_raster(path: str | os.PathLike[str]) -> bool:
    """Whether the suffix is that of a format that places a map, and holds nothing else of the model."""
    suffix = Path(path).suffix.lower()
    return suffix in (*_GEOTIFF, *_NETCDF, _VTI) or _is_gdals(path)


def _is_gdals(path: str | os.PathLike[str]) -> bool:
    """Whether it is left to GDAL to say what the suffix means."""
    from gpukern.io.write.sheets import is_sheet

    own = (*_GEOTIFF, *_NETCDF, _VTI, *CONTOUR_SUFFIXES, ".npy", ".mat", ".npz", ".zarr", "")
    return Path(path).suffix.lower() not in own and not is_sheet(path) and driver_for(path) is not None


def check_raster(path: str | os.PathLike[str], dim: int | None = None) -> None:
    """Refuse, before any work, a file that cannot hold a grid (of `dim` inputs, if that is known)."""
    from gpukern.io.write.sheets import SHEET_SUFFIXES, is_sheet

    suffix = Path(path).suffix.lower()
    if suffix in _GEOTIFF or _is_gdals(path):
        if dim not in (None, 2):
            raise ValueError(
                f"a {suffix} file holds a grid of two inputs, and this has {dim}; write NetCDF (.nc)"
            )
        require("rasterio", "Writing a GeoTIFF")
    elif suffix in _NETCDF:
        require("netCDF4", "Writing NetCDF")
    elif suffix == _VTI:
        if dim is not None and dim > 3:
            raise ValueError(f"a .vti file holds up to three inputs, and this has {dim}; write NetCDF (.nc)")
    elif suffix not in (".npy", ".mat", *CONTOUR_SUFFIXES) and not is_sheet(path):
        known = ", ".join((".nc", ".tif", _VTI, ".npy", ".mat", *SHEET_SUFFIXES, *CONTOUR_SUFFIXES))
        raise ValueError(
            f"{path}: the suffix must be one of {known}; or with the extra geotiff, that of another raster "
            "that GDAL writes, such as .asc or .grd"
        )


def _holds_crs(path: str | os.PathLike[str]) -> bool:
    return is_raster(path) and Path(path).suffix.lower() != _VTI


def write_map(
    path: str | os.PathLike[str],
    mapped: Map,
    *,
    target: int | str | None = None,
    crs: str | None = None,
    nodata: float | None = None,
    contours: bool | float | None = None,
    levels: Any = None,
    layer: str | None = None,
    label: str = "the model",
    **wanted: bool | None,
) -> None:
    """Write a map's usual layers. Each keyword of ``wanted`` asks for its layer alone, or leaves it out."""
    grid, legend, suffix = mapped.grid, mapped.legend, Path(path).suffix.lower()
    is_lines, is_gdals, inputs = suffix in CONTOUR_SUFFIXES, _is_gdals(path), legend.axis_names
    if not is_lines and any(given is not None for given in (contours, levels, layer)):
        raise ValueError(f"{path}: contours are written to a {' or '.join(CONTOUR_SUFFIXES)} file")
    layers = _chosen_layers(mapped, wanted, holds_one=is_lines or is_gdals or suffix == ".npy")
    tables = [mapped.table(each, label) for each in layers]
    if not layers[0].per_target:
        warn_overridden(f"{layers[0].keyword}, which all the targets share", target=target)
    columns, variables = _chosen_columns(mapped, target)
    has_bands = is_gdals or suffix in (*_GEOTIFF, _VTI, ".npy")  # a band or a column for each field
    is_stacked = variables is not None and not has_bands and all(each.is_like_values for each in layers)
    fields, names = legend.fields if is_stacked else None, list[str]()
    for each in layers:
        own = np.reshape(mapped.names(each), (legend.columns if each.per_target else 1, -1))
        names += (
            each.names(variables or ())
            if is_stacked
            else own[columns if each.per_target else 0].ravel().tolist()
        )
    values = _joined(dict(zip(layers, tables, strict=True)), mapped, columns)

    if legend.crs and crs and not same_crs(legend.crs, crs := parse_crs(crs)):
        raise ValueError(
            f"{label} is in {crs_label(legend.crs)}, but `crs` says {crs_label(crs)}; "
            "a grid is not reprojected, so build it with `to_crs`"
        )
    if crs and not legend.crs and len(inputs) > 1:
        warn_of_guess(inputs, map_axes(inputs, grid.times))
    crs, tags = crs or (legend.crs if is_lines or _holds_crs(path) else None), global_attributes(mapped.tags)
    if not is_lines:
        write_grid(path, grid, values, inputs, names, crs=crs, nodata=nodata, fields=fields, tags=tags)
        return
    warn_overridden("contours, which end at blank nodes", nodata=nodata)
    frame, names = _described(grid, values, inputs, names, crs, fields)
    write_contours(
        path,
        frame,
        frame.stacked(values),
        names,
        tags,
        contours,
        levels,
        mapped.is_logarithmic,
        layer or "contours",
    )


def _chosen_layers(mapped: Map, wanted: Mapping[str, bool | None], holds_one: bool) -> list[Layer]:
    known = {layer.keyword: layer for layer in LAYERS}
    if unknown := wanted.keys() - known.keys():
        raise TypeError(f"export got an unexpected keyword argument {min(unknown)!r}")
    if alone := [known[keyword] for keyword, is_wanted in wanted.items() if is_wanted]:
        if len(alone) > 1:
            raise ValueError(f"`{alone[0].keyword}` and `{alone[1].keyword}` each ask for their layer alone")
        return alone
    usual = [layer for layer in LAYERS if layer in mapped.tables and layer.exported]
    return [layer for layer in usual if wanted.get(layer.keyword) is None][: 1 if holds_one else None]


def _chosen_columns(mapped: Map, target: int | str | None) -> tuple[slice, list[str] | None]:
    """The columns that `target` means; and if they are all the fields of some variables, those."""
    fields = mapped.legend.fields
    if target is None:
        return slice(0, mapped.legend.columns), None if fields is None else list(fields.targets)
    column = mapped.column(target)
    if fields is not None and target in fields.targets:
        return slice(column, column + len(fields.labels)), [str(target)]
    return slice(column, column + 1), None


def _joined(tables: Mapping[Layer, LayerTable], mapped: Map, columns: slice) -> LayerTable:
    """Those columns of each table, side by side. A whole table that is in a store stays there."""
    count, nodes = columns.stop - columns.start, (slice(None),) * mapped.grid.ndim
    parts = [
        table[(*nodes, columns.start if count == 1 else columns)]
        if layer.per_target and count < mapped.legend.columns
        else table
        for layer, table in tables.items()
    ]
    if len(parts) == 1 and parts[0].ndim <= len(nodes) + 1:
        return parts[0]
    return np.concatenate([np.reshape(np.asarray(part), (*mapped.grid.shape, -1)) for part in parts], axis=-1)


def map_to_xarray(mapped: Map, north_up: bool = False) -> "xarray.Dataset":
    """The layers that an export holds. A table that is in a store stays there."""
    grid, legend = mapped.grid, mapped.legend
    first, *others = (
        table.to_xarray()
        if hasattr(table, "to_xarray")
        else to_xarray(
            grid,
            table,
            legend.axis_names,
            mapped.names(layer, legend.fields is not None),
            legend.crs,
            legend.fields,
        )
        for layer, table in mapped.tables.items()
        if layer.exported
    )
    for other in others:
        first = first.assign(other)
    dataset = first.assign_attrs(global_attributes(mapped.tags))
    if not north_up or legend.fields is not None:
        return dataset
    dims = next(iter(dataset.values())).dims  # a store may spell them otherwise
    return dataset.transpose(*(dims[axis] for axis in MapFrame.of(grid, legend.axis_names).raster_order))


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
    from gpukern.io.write.sheets import is_sheet, write_sheet

    suffix = Path(path).suffix.lower()
    if crs is not None and not _holds_crs(path):
        raise ValueError("`crs` applies only to a raster that can hold one, or to contours")
    frame, targets = _described(grid, values, input_names, target_names, crs, fields)
    check_raster(path, len(frame.axes))
    if nodata is not None and abs(nodata) > float(np.finfo(values.dtype).max):
        raise ValueError(f"`nodata={nodata:g}` does not fit in {values.dtype}")
    if is_sheet(path):
        write_sheet(path, _node_rows(frame, frame.stacked(values), targets, nodata))
    elif suffix == ".npy":
        save_array(path, filled(np.asarray(values), nodata))
    elif _is_gdals(path):
        write_by_driver(path, frame, values, targets, nodata, tags or {})
    else:
        with atomic_path(path) as temporary:
            if suffix in _GEOTIFF:
                with geotiff_of(frame, values, targets, nodata, tags or {}, overviews=True) as memory:
                    temporary.write_bytes(memory.getbuffer())
            elif suffix in _NETCDF:
                write_netcdf(temporary, frame, values, targets, nodata, tags or {})
            else:
                (write_vti if suffix == _VTI else _write_mat)(temporary, frame, values, targets, nodata)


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


def _write_mat(
    path: Path, frame: MapFrame, values: np.ndarray, targets: list[str], nodata: float | None
) -> None:
    from scipy.io import savemat

    if values.size // len(targets) * values.dtype.itemsize >= _MAT_BYTES:
        raise ValueError("a .mat file holds up to 2 GB a target; write NetCDF (.nc), which MATLAB also reads")
    axes, stack = frame.axes, filled(frame.stacked(values), nodata)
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
        values = filled(flat[start : start + _NODES_AT_ONCE], nodata)
        index = np.unravel_index(np.arange(start, start + len(values)), shape)
        yield pyarrow.table([*(axis[i] for axis, i in zip(axes, index, strict=True)), *values.T], names)
