"""Stations in a NetCDF file: points, or time series and profiles in any of the CF conventions' layouts."""

from __future__ import annotations

import io
import math
from collections.abc import Callable, Sequence
from typing import Any, BinaryIO

import numpy as np

from gpukern.extras import require
from gpukern.geometry.crs import file_crs
from gpukern.io.compass import is_latitude, is_longitude
from gpukern.io.read.arrays import ArrayTable
from gpukern.io.read.options import ReadOptions
from gpukern.sizes import free_host_memory

#: netCDF4's variables, by name.
_Variables = dict[str, Any]
#: The attributes by which one variable names others as its coordinates, and so as no measurements.
_NAMING = ("coordinates", "bounds")
_PAGE = 1 << 13


def station_table(label: str, stream: BinaryIO, options: ReadOptions) -> ArrayTable:
    """A row for each value of the largest variable, or of those chosen, with its station's and its time's."""
    try:
        with _opened(stream.read()) as file:
            return _table(label, dict(file.variables), options)
    except (OSError, RuntimeError, IndexError) as error:
        raise ValueError(f"{label}: the file is damaged, cut short or not NetCDF ({error})") from None


def _opened(content: bytes) -> Any:
    """From memory: from a disk, the library would read zeros past the end of a file that is cut short."""
    from scipy.io import netcdf_file

    netcdf = require("netCDF4", "Reading a NetCDF file")
    try:
        return netcdf.Dataset("stations", memory=content)
    except PermissionError:  # it reads a classic file's header in pages, and the last may pass the end
        try:
            netcdf_file(io.BytesIO(content)).close()
        except (TypeError, ValueError) as error:
            raise OSError(error) from None
        return netcdf.Dataset("stations", memory=content + bytes(_PAGE))


def _table(label: str, variables: _Variables, options: ReadOptions) -> ArrayTable:
    measured = _measured(variables)
    for name in (name for name in options.variables if name not in variables):
        raise ValueError(f"{label}: `variables` {name!r} is not among its variables: {', '.join(measured)}")
    if not (chosen := options.variables or measured):
        raise ValueError(f"{label}: no rows of numbers")
    largest = max((variables[name] for name in chosen), key=lambda variable: variable.size)
    if 8 * math.prod(largest.shape) * (len(variables) + largest.ndim) > free_host_memory():
        raise MemoryError(f"{label}: the {largest.size:,} rows of {largest.name} do not fit in memory")
    index = _row_index(largest, variables)
    held = {name: v for name, v in variables.items() if _dimensions(v) and set(_dimensions(v)) <= set(index)}
    columns = [(name, _values(v)[tuple(index[d] for d in _dimensions(v))]) for name, v in held.items()]
    table = ArrayTable(label, columns, options)
    table.position, table.crs = _position(label, held, variables.get(getattr(largest, "grid_mapping", "")))
    alike = [name for name in chosen if variables[name].dimensions == largest.dimensions]
    if len(alike) == 1 and len(index) == 1:  # of a series, the user is to say what becomes of the times
        table.usual_target = table.names.index(largest.name)
    return table


def _measured(variables: _Variables) -> list[str]:
    """The variables of numbers that say neither where nor when."""
    named = {word for v in variables.values() for key in _NAMING for word in getattr(v, key, "").split()}
    return [
        name
        for name, variable in variables.items()
        if variable.ndim
        and np.dtype(variable.dtype).kind in "iuf"
        and name not in {*named, *variable.dimensions, "x", "y"}
        and not {"cf_role", "sample_dimension", "instance_dimension"} & set(variable.ncattrs())
        and not (_is_time(variable) or _is_east(variable) or _is_north(variable))
    ]


def _dimensions(variable: Any) -> Sequence[str]:
    """Without the one along which a text's characters lie."""
    return variable.dimensions[:-1] if variable.dtype == "S1" else variable.dimensions


def _row_index(rows: Any, variables: _Variables) -> dict[str, np.ndarray]:
    """Where each value of the variable `rows` lies along each dimension that it has, or is linked to."""
    index = dict(zip(rows.dimensions, np.indices(rows.shape).reshape(rows.ndim, -1), strict=True))
    for link in [*variables.values()] * 2:  # a reading may belong to a profile, and that to a station
        if (readings := getattr(link, "sample_dimension", None)) in index:  # it counts each one's readings
            owners = np.repeat(np.arange(link.size), np.ma.filled(link[:], 0))
            index[link.dimensions[0]] = owners[index[readings]]
        elif hasattr(link, "instance_dimension") and link.dimensions[0] in index:  # it names each one's owner
            index[link.instance_dimension] = np.asarray(link[:])[index[link.dimensions[0]]]
    return index


def _is_time(variable: Any) -> bool:
    return " since " in str(getattr(variable, "units", ""))


def _values(variable: Any) -> np.ndarray:
    """Unpacked, with NaN for no value. Times are dates, or stay numbers in a model's calendar of its own."""
    netcdf = require("netCDF4", "Reading a NetCDF file")
    variable.set_auto_chartostring(False)
    values = variable[:]
    if variable.dtype == "S1":
        return np.char.strip(netcdf.chartostring(np.ma.filled(values, b"")))
    if values.dtype.kind not in "iuf":
        return np.asarray(values).astype(str)
    numbers = (
        np.ma.filled(values.astype(np.float64), np.nan) if np.ma.is_masked(values) else np.asarray(values)
    )
    if not _is_time(variable):
        return numbers
    dates, known = np.full(numbers.shape, "NaT", "M8[us]"), np.isfinite(numbers)
    try:
        calendar = getattr(variable, "calendar", "standard")
        dates[known] = netcdf.num2date(numbers[known], variable.units, calendar, False, True)
    except ValueError:
        return numbers
    return dates


def _is_east(variable: Any) -> bool:
    return is_longitude(getattr(variable, "standard_name", variable.name))


def _is_north(variable: Any) -> bool:
    return is_latitude(getattr(variable, "standard_name", variable.name))


def _position(label: str, held: _Variables, mapping: Any) -> tuple[tuple[int, int] | None, str | None]:
    """The columns of the longitude and the latitude, or else of x and y; and their CRS, if it is named."""

    def only(is_so: Callable[[Any], bool]) -> int | None:
        found = [column for column, variable in enumerate(held.values()) if is_so(variable)]
        return found[0] if len(found) == 1 else None

    def planar(letter: str) -> int | None:
        return only(
            lambda v: getattr(v, "standard_name", v.name) in (f"projection_{letter}_coordinate", letter)
        )

    east, north = only(_is_east), only(_is_north)
    if not (in_degrees := east is not None and north is not None):
        east, north = planar("x"), planar("y")
    if east is None or north is None:
        return None, None
    if mapping is None or getattr(list(held.values())[east], "units", "") == "km":  # which a CRS seldom is in
        return (east, north), None
    try:
        crs = require("pyproj", "A CRS").CRS.from_cf(vars(mapping))
    except (KeyError, RuntimeError):  # a CRS that PROJ cannot make out is as good as none
        return (east, north), None
    return (east, north), file_crs(crs.geodetic_crs if in_degrees else crs, label)
