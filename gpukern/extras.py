"""Optional dependencies, and the command that installs each."""

import importlib
from types import ModuleType

_EXTRA_OF = {
    "contourpy": "vector",
    "filelock": "zarr",
    "h5py": "matlab",
    "laspy": "las",
    "lazrs": "las",
    "matplotlib": "plot",
    "netCDF4": "netcdf",
    "openpyxl": "excel",
    "pyogrio": "vector",
    "pyproj": "crs",
    "rasterio": "geotiff",
    "shapely": "vector",
    "xarray": "netcdf",
    "zarr": "zarr",
    "dask": "dask",
    "distributed": "dask",
}


def require(module: str, purpose: str) -> ModuleType:
    """Import an optional `module`, or raise ImportError with the extra that `purpose` needs."""
    package = module.partition(".")[0]
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ImportError(
            f'{purpose} needs {package}: in a clone of gpukern, run pip install ".[{_EXTRA_OF[package]}]"'
        ) from error
