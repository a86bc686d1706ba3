"""Without `inputs`, coordinates are taken by their names, and in any doubt the reader asks."""

import numpy as np
import pandas as pd
import pytest

from gpukern.io.read.samples import Roles, read_samples


@pytest.fixture(params=["csv", "parquet"])
def read(request, tmp_path):
    def inputs_and_targets(header, target):
        names = header.split(",")
        frame = pd.DataFrame(np.random.default_rng(0).random((6, len(names))), columns=names)
        if "town" in names:
            frame["town"] = [f"S{row}" for row in range(6)]
        if "when" in names:
            frame["when"] = pd.date_range("2024-01-01", periods=6)
        path = tmp_path / f"s.{request.param}"
        getattr(frame, f"to_{request.param}")(path, index=False)
        samples = read_samples(path, Roles(targets=[target] if target else ()))
        return ",".join(samples.legend.inputs), ",".join(samples.legend.targets)

    return inputs_and_targets


@pytest.mark.parametrize(
    ("header", "inputs"),
    [
        ("id,x,y,v", "x,y"),
        ("anything,town,Latitude,Longitude,held_out,v", "Latitude,Longitude"),
        ("x,y,z,v", "x,y,z"),
        ("hole,x_km,y_km,depth_m,v", "x_km,y_km,depth_m"),
        ("x,y,z,elevation,v", "x,y,z"),
        ("time,x,y,v", "time,x,y"),
        ("x,y,depth,when,v", "x,y,depth,when"),
        ("x,y,depth_flag,time_id,snow_depth,T,v", "x,y"),
        ("lon,lat,lat_error,wind_east,wind_north,N,v", "lon,lat"),
        ("id,E,N,v", "E,N"),
        ("dose,v", "dose"),
        ("a,b,v", "a,b"),
        ("x1,x2,x3,v", "x1,x2,x3"),
    ],
)
def test_coordinates_are_taken_by_their_names(read, header, inputs):
    assert read(header, "v") == (inputs, "v")


def test_an_elevation_is_no_axis_and_a_warning_says_so(read):
    with pytest.warns(UserWarning, match="'lon', 'lat'; if 'elevation' is an axis too, give `inputs`"):
        assert read("station,lon,lat,elevation,temp", "temp") == ("lon,lat", "temp")


@pytest.mark.parametrize(
    "header",
    [
        "id,dose,v",
        "StationID,a,b,v",
        "dose,qc_flag,v",
        "town,a,v",
        "a,b,c,v",
        "x,y,lon,lat,v",
        "x,y,year,day,v",
    ],
)
@pytest.mark.parametrize("target", ["v", None])
def test_in_doubt_the_reader_asks(read, header, target):
    with pytest.raises(ValueError, match=r"its columns are .* with `inputs`"):
        read(header, target)


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        ("id,x,y,rain", ("x,y", "rain")),
        ("town,lon,lat,z,qc", ("lon,lat", "z")),
        ("rain,x,y", ("x,y", "rain")),
        ("x,y", ("x", "y")),
        ("x,w,y", ("x,w", "y")),
        ("t,x,y", ("t,x", "y")),
        ("x,y,flag", ("x,y", "flag")),
    ],
)
def test_the_one_column_beside_the_coordinates_is_the_target(read, header, expected):
    assert read(header, None) == expected


def test_of_two_columns_beside_the_coordinates_neither_is_guessed(read):
    with pytest.raises(ValueError, match="choose with `inputs` and `targets`"):
        read("x,y,z,w", None)


def test_the_index_that_pandas_writes_is_no_axis(tmp_path):
    pd.DataFrame({"dose": [0.5, 1.5], "response": [2.5, 3.5]}).to_csv(tmp_path / "s.csv")
    with pytest.raises(ValueError, match="with `inputs`"):
        read_samples(tmp_path / "s.csv", Roles())
