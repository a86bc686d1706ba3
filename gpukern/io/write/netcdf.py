"""A grid as an xarray dataset, and as a NetCDF file."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from gpukern.extras import require
from gpukern.geometry.crs import grid_mapping
from gpukern.io.atomic import failed_write
from gpukern.io.cf import MAPPING, MapFrame
from gpukern.io.containers import OWN_VARIABLES
from gpukern.io.levels import value_range
from gpukern.io.names import distinct

if TYPE_CHECKING:
    import xarray


def dataset_of(frame: MapFrame, stack: np.ndarray, targets: Sequence[str]) -> "xarray.Dataset":
    names = list(frame.names)
    dataset = require("xarray", "to_xarray").Dataset(
        {name: (names, stack[..., c]) for c, name in enumerate(targets)},
        {name: (name, frame.coordinates(axis), frame.attributes(axis)) for axis, name in enumerate(names)},
    )
    return _with_crs(dataset, frame.crs)


def write_netcdf(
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
    dataset = dataset_of(plain, frame.stacked(values), variables)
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
