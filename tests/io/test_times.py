"""A column of times is read as seconds since 1970-01-01 UTC, whatever the format."""

import datetime

import geopandas
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st

from gpukern.io.read import many
from gpukern.io.read.cells import to_times
from gpukern.io.read.options import ReadOptions
from gpukern.io.read.samples import Roles, read_samples
from gpukern.io.read.sources import open_table

DAYS = pd.to_datetime(["1969-12-31", "2024-02-29", "2024-07-01"])
MOMENTS = DAYS + pd.Timedelta("13h 30min 15.25s")
TIMES = {
    "days": DAYS,
    "moments": MOMENTS,
    "utc": MOMENTS.tz_localize("UTC"),
    "summer time": MOMENTS.tz_localize("Europe/Zurich"),
}


def layer(frame, path):
    geopandas.GeoDataFrame(frame, geometry=shapely.points([[0, 0]] * 3), crs=4326).to_file(path)


WRITERS = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "tsv": lambda frame, path: frame.to_csv(path, index=False, sep="\t", decimal=","),
    "parquet": lambda frame, path: frame.to_parquet(path),
    "text.parquet": lambda frame, path: frame.astype({"when": str}).to_parquet(path),
    "gpkg": layer,
    "geojson": layer,
    "xlsx": lambda frame, path: frame.to_excel(path, index=False),
    "npz": lambda frame, path: np.savez(path, **frame),
}
NO_ZONES = ("xlsx", "npz")


@pytest.mark.parametrize(
    ("suffix", "kind"), [(s, k) for s in WRITERS for k in TIMES if not (s in NO_ZONES and TIMES[k].tz)]
)
def test_times_are_seconds_since_1970(tmp_path, suffix, kind):
    WRITERS[suffix](pd.DataFrame({"when": TIMES[kind], "a": 0.5, "v": 1.5}), tmp_path / f"t.{suffix}")
    samples = read_samples(tmp_path / f"t.{suffix}", Roles(["a", "when"], ["v"]))
    assert samples.legend.times == (False, True)
    assert samples.points[:, 1].tolist() == [moment.timestamp() for moment in TIMES[kind]]


@settings(deadline=None, derandomize=True, max_examples=30)
@given(st.lists(st.tuples(st.datetimes(), st.none() | st.integers(-720, 840)), min_size=1))
def test_each_cell_may_have_its_own_zone(cells):
    zones = [
        None if shift is None else datetime.timezone(datetime.timedelta(minutes=shift)) for _, shift in cells
    ]
    moments = [moment.replace(tzinfo=zone) for (moment, _), zone in zip(cells, zones, strict=True)]
    epoch = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)
    expected = [(m.replace(tzinfo=m.tzinfo or datetime.UTC) - epoch).total_seconds() for m in moments]
    found = to_times(pa.array([m.isoformat() for m in moments]), ReadOptions(), None)
    np.testing.assert_allclose(found, expected, rtol=1e-15, atol=1e-9)


@pytest.fixture
def read(tmp_path):
    def read(content, roles=None, **options):
        (tmp_path / "t.csv").write_text(content)
        return read_samples(tmp_path / "t.csv", roles or Roles(), ReadOptions(**options))

    return read


def test_the_plain_relatives_of_iso_dates_are_read_and_a_gap_is_a_missing_value(read):
    cells = ["1970-02", "1970/1/2 1:00", "1970-01-01 00:00:01 UTC", "1970-01-01T00:00-00:30", "NaT", ""]
    samples = read("t,v\n" + "".join(f"{cell},1\n" for cell in cells), drop_missing=True)
    assert (samples.points[:, 0].tolist(), samples.left_out["dropped"]) == ([31 * 86400, 90000, 1, 1800], 2)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("t,v\n2023-02-28,1\n2023-02-29,2\n", "row 3 has '2023-02-29' in column 't', which is not a date"),
        ("t,v\n2023-02-28,1\n17,2\n", "row 3 has '17' in column 't', which is not a date"),
        ("t,v\n01/02/2024,1\n", "row 2 has '01/02/2024' .* ISO dates"),
        ("v,t\n1,2023-02-28\n", "'t' holds times, which can only be inputs"),
    ],
)
def test_what_is_not_plainly_a_time_axis_is_refused(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content)


def test_dates_may_head_columns(read):
    samples = read("x,2024-01-01,2024-01-02\n1,2,3\n4,5,6\n", Roles(["x"]))
    assert (samples.legend.targets, samples.legend.times) == (["2024-01-01", "2024-01-02"], (False,))


@pytest.mark.parametrize("head", ["when\n", ""])
def test_a_table_of_times_alone_can_be_predicted_at_and_keeps_its_dates(tmp_path, head):
    (tmp_path / "t.csv").write_text(f"{head}1970-01-01 01:00:00\n1970-01-01 02:00:00\n")
    with open_table(tmp_path / "t.csv", ReadOptions()) as table:
        rows = table.read([0], keep=True)
    assert rows.values.tolist() == [[3600], [7200]]
    assert table.typed(rows.cells)[0].to_pylist() == [datetime.datetime(1970, 1, 1, h) for h in (1, 2)]


def test_times_in_one_file_and_numbers_in_another_are_refused(tmp_path):
    (tmp_path / "a.csv").write_text("t,v\n2024-01-01,1\n")
    (tmp_path / "b.csv").write_text("t,v\n2024,1\n")
    with pytest.raises(ValueError, match=r"gives inputs t and .* gives inputs t \(times\)"):
        list(many.read_files([str(tmp_path / name) for name in ("a.csv", "b.csv")], Roles(), ReadOptions()))
