"""Tables stored as numbers: NumPy, MATLAB and LIBSVM files."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import psutil
import pyarrow as pa

from gpukern.extras import require
from gpukern.io.read import table
from gpukern.io.read.options import MOST_COLUMNS, ReadOptions, too_wide
from gpukern.io.read.table import Records, Table
from gpukern.kernels.units import SECONDS, in_ticks

NamedColumns = list[tuple[str, np.ndarray]]  # a name, or "" for none, and the values

_MATLAB_NUMBERS = {"double", "single", "logical"} | {f"{u}int{n}" for u in ("", "u") for n in (8, 16, 32, 64)}


class ArrayTable(Table):
    def __init__(self, label: str, columns: NamedColumns, options: ReadOptions) -> None:
        if not columns:
            raise ValueError(f"{label}: no rows of numbers")
        super().__init__(label, [name for name, _ in columns], options)
        self._columns = [values for _, values in columns]

    def are_times(self, columns: Sequence[int]) -> tuple[bool, ...]:
        return tuple(self._columns[c].dtype.kind == "M" for c in columns)

    def _parse(self, columns: Sequence[int], keep: bool) -> Iterator[tuple[Records, Sequence[int]]]:
        for c in columns:
            if self._columns[c].dtype.kind not in "biufM":
                kind = self._columns[c].dtype.name
                raise ValueError(f"{self.label}: column {self.names[c]!r} holds {kind}, not real numbers")
        step = max(1, table.BATCH_BYTES // (8 * len(columns)))
        for start in range(0, len(self._columns[0]), step):
            part = [values[start : start + step] for values in self._columns]
            chosen = [in_ticks(part[c], SECONDS) if part[c].dtype.kind == "M" else part[c] for c in columns]
            values = np.array(chosen, np.float64).T
            native = (
                np.asarray(p, "M8[us]" if p.dtype.kind == "M" else p.dtype.newbyteorder("=")) for p in part
            )
            cells = pa.table(list(native), self.names) if keep else None
            yield Records(values, cells), range(start + 1, start + 1 + len(values))


def npy_columns(source: Path | BinaryIO) -> NamedColumns:
    array = (
        np.lib.format.open_memmap(source, "r")
        if isinstance(source, Path)
        else np.lib.format.read_array(source)
    )
    return _columns_of("", array)


def npz_columns(source: Any, variables: Sequence[str]) -> NamedColumns:
    with np.lib.npyio.NpzFile(source) as archive:
        return _choose(archive, variables)


def mat_columns(source: Path | BinaryIO, variables: Sequence[str]) -> NamedColumns:
    from scipy.io import matlab

    if matlab.matfile_version(source)[0] < 2:
        names = [name for name, _, kind in matlab.whosmat(source) if kind in {*_MATLAB_NUMBERS, "sparse"}]
        _check_present(variables, names)
        content = matlab.loadmat(source, variable_names=list(variables) or names)
        return _choose({name: _dense(content[name]) for name in variables or names}, variables)
    h5py = require("h5py", "Reading a MATLAB v7.3 file")
    with h5py.File(source, "r") as file:
        names = [
            name
            for name, item in file.items()
            if isinstance(item, h5py.Dataset)
            and np.bytes_(item.attrs.get("MATLAB_class", "double")).decode() in _MATLAB_NUMBERS
            and not item.attrs.get("MATLAB_empty")
        ]
        _check_present(variables, names)
        # MATLAB stores columns first, so HDF5 sees the transpose.
        return _choose({name: _joined(file[name][()]).T for name in variables or names}, variables)


def libsvm_columns(source: BinaryIO) -> NamedColumns:
    """Feature i is column i, and the label comes last."""
    from sklearn.datasets import load_svmlight_file

    features, labels = load_svmlight_file(source)
    return [*_columns_of("", _dense(features)), ("label", labels)]


def _joined(array: np.ndarray) -> np.ndarray:
    return array["real"] + 1j * array["imag"] if array.dtype.names == ("real", "imag") else array


def _dense(matrix: Any) -> np.ndarray:
    if isinstance(matrix, np.ndarray):
        return matrix
    rows, columns = matrix.shape
    if columns > MOST_COLUMNS:
        raise ValueError(too_wide(columns))
    if 8 * rows * columns > psutil.virtual_memory().available:
        raise ValueError(f"its sparse {rows:,} x {columns:,} matrix would not fit in memory as a table")
    return matrix.toarray()


def _check_present(variables: Sequence[str], names: Sequence[str]) -> None:
    if not names:
        raise ValueError("it holds no numeric matrix (tables, structs and cells must be saved as matrices)")
    for variable in variables:
        if variable not in names:
            raise ValueError(f"`variables` {variable!r} is not among its numeric arrays: {', '.join(names)}")


def _choose(arrays: Mapping[str, np.ndarray], variables: Sequence[str]) -> NamedColumns:
    """The `variables` side by side. Without any: the only matrix, or vectors that are all of one length."""
    _check_present(variables, list(arrays))
    chosen = {name: arrays[name] for name in variables or arrays}
    if not variables and len(chosen) > 1:
        chosen = {name: array for name, array in chosen.items() if array.size > 1} or chosen
        vectors = all(max(array.shape, default=1) == array.size for array in chosen.values())
        if len(chosen) > 1 and not (vectors and len({array.size for array in chosen.values()}) == 1):
            raise ValueError(f"it holds {_shapes(chosen)}; choose with `variables`")
    columns = []
    for name, array in chosen.items():
        # Beside other variables a 1 x N matrix is MATLAB's row vector; alone it is one row of a table.
        is_row_vector = len(chosen) > 1 and array.ndim == 2 and len(array) == 1
        columns += _columns_of(name, array[0] if is_row_vector else array)
    if len({len(values) for _, values in columns}) > 1:
        raise ValueError(f"the variables differ in their number of rows: {_shapes(chosen)}")
    return columns


def _shapes(arrays: Mapping[str, np.ndarray]) -> str:
    return ", ".join(f"{name} ({' x '.join(map(str, array.shape))})" for name, array in arrays.items())


def _columns_of(name: str, array: np.ndarray) -> NamedColumns:
    if array.dtype.names and array.ndim == 1:
        return [column for field in array.dtype.names for column in _columns_of(field, array[field])]
    if array.ndim == 1 or (array.ndim == 2 and array.shape[1] == 1):
        return [(name, array.reshape(-1))]
    if array.ndim != 2:
        raise ValueError(
            f"{name or 'the array'} has shape {array.shape}, but a table has a row for each sample"
        )
    if array.shape[1] > MOST_COLUMNS:
        raise ValueError(too_wide(array.shape[1]))
    return [("", column) for column in array.T]
