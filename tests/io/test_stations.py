"""Stations in NetCDF, laid out as in appendix H of the CF conventions."""

import netCDF4
import numpy as np
import pyproj
import pytest
import xarray as xr

from gpukern.io.read.options import ReadOptions
from gpukern.io.read.samples import Roles, read_samples

STATIONS = {
    "phi": ("station", [50.0, 51], {"standard_name": "latitude"}),
    "lam": ("station", [10.0, 11], {"standard_name": "longitude"}),
    "name": ("station", np.array([b"Aa", b"B"]), {"cf_role": "timeseries_id"}),
}
HOURS = {"units": "hours since 1970-01-01 01:00 +01:00"}
RAGGED = {"time": ("obs", [0, 1, 1], HOURS), "t": ("obs", [1.5, 2.5, 3.5])}
LAYOUTS = {
    "orthogonal": {"time": ("time", [0, 1], HOURS), "t": (("station", "time"), [[1.5, 2.5], [np.nan, 3.5]])},
    "contiguous": RAGGED | {"count": ("station", [2, 1], {"sample_dimension": "obs"})},
    "indexed": RAGGED | {"owner": ("obs", [0, 0, 1], {"instance_dimension": "station"})},
}


def numbers(samples):
    return np.hstack([samples.points, samples.values]).tolist()


@pytest.mark.parametrize("kind", ["NETCDF4", "NETCDF3_CLASSIC"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_reading_is_a_row_with_its_station_and_its_time(tmp_path, layout, kind):
    packed = {"t": {"dtype": "int16", "scale_factor": 0.5, "_FillValue": -99}}
    xr.Dataset(STATIONS | LAYOUTS[layout]).to_netcdf(
        path := tmp_path / "a.nc", engine="netcdf4", format=kind, encoding=packed
    )
    roles = Roles(["lam", "phi", "time"], ["t"], groups="name")
    samples = read_samples(path, roles, ReadOptions(drop_missing=True))
    assert numbers(samples) == [[10, 50, 0, 1.5], [10, 50, 3600, 2.5], [11, 51, 3600, 3.5]]
    assert (samples.legend.times, samples.groups.tolist()) == ((False, False, True), ["Aa", "Aa", "B"])
    with pytest.raises(ValueError, match="choose with `inputs` and `targets`"):
        read_samples(path, Roles())


def test_a_variable_of_the_stations_alone_has_a_row_for_each(tmp_path):
    xr.Dataset(STATIONS | LAYOUTS["orthogonal"] | {"height": ("station", [7, 8])}).to_netcdf(
        tmp_path / "a.nc", engine="netcdf4"
    )
    samples = read_samples(tmp_path / "a.nc", Roles(), ReadOptions(variables=("height",)))
    assert numbers(samples) == [[10, 50, 7], [11, 51, 8]]
    with pytest.raises(ValueError, match="'rain' is not among its variables: t, height"):
        read_samples(tmp_path / "a.nc", Roles(), ReadOptions(variables=("rain",)))


def test_points_bring_their_crs_and_a_value_that_was_never_written_is_missing(tmp_path):
    with netCDF4.Dataset(tmp_path / "a.nc", "w") as file:
        file.createDimension("obs", 2)
        file.createVariable("utm", "i4").setncatts(pyproj.CRS(32633).to_cf())
        for name, values in (("y", [5e6, 6e6]), ("x", [5e5, 6e5]), ("depth", [7])):
            file.createVariable(name, "f8", "obs")[: len(values)] = values
        file["depth"].grid_mapping = "utm"
    samples = read_samples(tmp_path / "a.nc", Roles(), ReadOptions(drop_missing=True))
    assert (numbers(samples), samples.legend.crs) == ([[5e5, 5e6, 7]], "EPSG:32633")


@pytest.mark.parametrize("kind", ["NETCDF4", "NETCDF3_CLASSIC"])
@pytest.mark.parametrize("share", [0, 0.1, 0.9])
def test_a_file_that_is_cut_short_is_refused(tmp_path, kind, share):
    xr.Dataset({name: ("obs", np.ones(500)) for name in "xyz"}).to_netcdf(
        path := tmp_path / "a.nc", engine="netcdf4", format=kind
    )
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(ValueError, match=r"a\.nc: the file is damaged, cut short or not NetCDF"):
        read_samples(path, Roles())


def test_a_classic_file_that_is_nearly_all_header_is_read_unless_it_is_cut_short(tmp_path):
    dataset = xr.Dataset({name: ("obs", [1.0, 2]) for name in "xyz"}, attrs={"history": "." * 5000})
    dataset.to_netcdf(path := tmp_path / "a.nc", engine="netcdf4", format="NETCDF3_CLASSIC")
    assert numbers(read_samples(path, Roles())) == [[1, 1, 1], [2, 2, 2]]
    path.write_bytes(path.read_bytes()[:-8])
    with pytest.raises(ValueError, match="cut short"):
        read_samples(path, Roles())
