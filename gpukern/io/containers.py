"""Files that hold several named things. To write one anew must not cost a user those that are not ours."""

from __future__ import annotations

import os
import re
import zipfile
from pathlib import Path

from gpukern.extras import require

#: The attribute in which a NetCDF file of ours lists its variables, with slashes between: no name has one.
OWN_VARIABLES = "gpukern_variables"
#: How a .mat file of ours begins. Variables that are added later come after those that it counts.
MAT_TITLE = "MATLAB 5.0 MAT-file, in which gpukern wrote {} variables"
_NOT_NETCDF = -51  # the library's NC_ENOTNC
_LISTED = 8


def _others_in_netcdf(path: Path) -> list[str]:
    try:
        file = require("netCDF4", "Writing NetCDF").Dataset(path)
    except OSError as error:
        return [] if error.errno == _NOT_NETCDF else ["variables that cannot be read now"]
    with file:
        unlisted = "/".join(file.variables) if str(getattr(file, "source", "")).startswith("gpukern") else ""
        own = getattr(file, OWN_VARIABLES, unlisted).split("/")
        return [name for name in (*file.variables, *file.groups) if name not in own]


def _others_in_mat(path: Path) -> list[str]:
    from scipy.io import matlab

    with open(path, "rb") as file:
        title = file.read(128).decode("latin-1")
        try:
            names = [name for name, *_ in matlab.whosmat(file)]
        except Exception:  # SciPy has many for a file that is damaged, of version 7.3, or of another kind
            return ["MATLAB variables"] if title.startswith("MATLAB") else []
    counted = re.match(MAT_TITLE.format(r"(\d+)"), title)
    return names[int(counted[1]) if counted else 0 :]


def _others_in_npz(path: Path) -> list[str]:
    try:
        with zipfile.ZipFile(path) as archive:
            names = [name.removesuffix(".npy") for name in archive.namelist()]
            is_model = "header" in names and "gpukern".encode("utf-32-le") in archive.read("header.npy")
    except zipfile.BadZipFile:
        return []
    return [] if is_model else names


_OTHERS_IN = {
    ".nc": _others_in_netcdf,
    ".nc4": _others_in_netcdf,
    ".mat": _others_in_mat,
    ".npz": _others_in_npz,
}


def check_replaceable(path: str | os.PathLike[str]) -> None:
    """Refuse a file that holds variables which gpukern did not write. Their names may well be a map's too."""
    others_in = _OTHERS_IN.get(Path(path).suffix.lower())
    if others_in is not None and Path(path).is_file() and (others := others_in(Path(path))):
        listed = ", ".join(others[:_LISTED]) + (", ..." if len(others) > _LISTED else "")
        raise ValueError(
            f"{os.fspath(path)} holds {listed}, which writing there would delete: "
            "choose another name, or delete the file"
        )
