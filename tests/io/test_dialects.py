"""Text as the programs and the people of the earth sciences write it."""

import numpy as np
import pandas as pd
import pytest

from gpukern.io.read import table, text
from gpukern.io.read.options import ReadOptions
from gpukern.io.read.samples import Roles, read_samples

ROWS = [[1, 2, 3], [4, 5, 6]]
GEOSOFT = """/ XYZ EXPORT
/ X Y MAG
/ === === ===
//Flight 7
Line 10.1
 1 2 3
 9 9 *

Line 10.10
/ again
 4 5 6
Tie 10.1
 7 8 9
"""


@pytest.fixture
def read(tmp_path):
    def read(content, inputs=(), targets=(), groups=None, **options):
        (tmp_path / "a.dat").write_bytes(content.encode() if isinstance(content, str) else content)
        return read_samples(tmp_path / "a.dat", Roles(inputs, targets, None, groups), ReadOptions(**options))

    return read


def numbers(samples):
    return np.hstack([samples.points, samples.values]).tolist()


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    "content",
    [
        "Survey 7, 2 holes\n3\neast\nnorth\ngold grade\n1 2 3\n 9  9 1.E31\n4 5 6\n",
        "\n3 1 1 2\neast      feet      F8.1\nnorth     feet\ngold grade\n1,2,3\n9,9,1e31\n4,5,6\n",
        "# 1: east\n# 2: north\n# 3: gold grade\n# - - - - -\n1\t2\t3\n9\t9\t1e30\n4\t5\t6\n",
    ],
    ids=["GSLIB", "GeoEAS", "OpendTect"],
)
def test_a_heading_gives_the_names_and_the_programs_own_blank_is_missing(read, content, newline):
    samples = read(content.replace("\n", newline), drop_missing=True)
    assert (samples.legend.inputs, samples.legend.targets) == (["east", "north"], ["gold grade"])
    assert numbers(samples) == ROWS
    with pytest.raises(ValueError, match=f"row {content.count(chr(10)) - 1} has"):
        read(content)


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_geosofts_lines_are_groups_and_no_target(read, newline, monkeypatch):
    monkeypatch.setattr(text, "_HEAD_BYTES", 80)
    monkeypatch.setattr(table, "BATCH_BYTES", 10)
    content = GEOSOFT.replace("\n", newline)
    assert numbers(read(content, drop_missing=True)) == [*ROWS, [7, 8, 9]]
    samples = read(content, targets=["mag"], groups="line", drop_missing=True)
    assert (samples.legend.inputs, samples.groups.tolist()) == (["X", "Y"], ["10.1", "10.10", "Tie10.1"])
    with pytest.raises(ValueError, match="row 7 has no value in column 'MAG'"):
        read(content)


@pytest.mark.parametrize("top", ["Line 10\nx y z", "# 1: a note\n# 2: another\nx y z", "Line 10\nx,y,z"])
def test_a_title_that_resembles_a_heading_is_a_title(read, top):
    body = "\n1 2 3\n4 5 6\n"
    samples = read(top + (body.replace(" ", ",") if "," in top else body))
    assert (samples.legend.targets, numbers(samples)) == (["z"], ROWS)


@pytest.mark.parametrize(
    ("name", "columns", "rows", "last"),
    [
        ("gslib.dat", ("Xlocation", "Ylocation", "Declustering Weight"), 140, [36.5, 32.5, 0.252]),
        ("opendtect.dat", ("X", "Y", "Inline"), 829, [618413.86, 6083461.42, 482]),
        ("geosoft.xyz", ("MGA-X", "MGA-Y", "line_2"), 80, [383126.65, 5966665.66, 8001.07]),
    ],
)
def test_the_programs_own_files_are_read(data_dir, name, columns, rows, last):
    found = numbers(read_samples(data_dir / "formats" / name, Roles(columns[:2], columns[2:])))
    assert (len(found), found[-1]) == (rows, last)


@pytest.mark.parametrize("ending", ["EOD", "EOD\r\n\r\n", "EOD,,\n"])
def test_a_last_line_of_eod_ends_the_table(read, ending):
    assert numbers(read(f"x,y,z\n1,2,3\n4,5,6\n{ending}")) == ROWS
    with pytest.raises(ValueError, match="row 3"):
        read(f"x,y,z\n1,2,3\n{ending}\n4,5,6\n")


@pytest.mark.parametrize("header", ["lon;lat;z\n", ""])
@pytest.mark.parametrize(
    "place",
    [
        "69:27:07.92W;41:30S",
        "69°27'07.92\"W;41°30'00\"S",
        "69° 27′ 07,92″ W;41.5° S",
        "W 69°27.132';S41°30'",
        "69.4522W;41.5S",
        "-69°27'07.92\";-41.5",
    ],
)
def test_degrees_are_read_as_they_are_written(read, header, place):
    found = numbers(read(f"{header}{place};7\n0:30E;0:00:36N;8\n"))
    np.testing.assert_allclose(found, [[-69.4522, -41.5, 7], [0.5, 0.01, 8]], rtol=1e-14)


def test_degrees_without_a_letter_need_a_column_named_for_them(read):
    assert numbers(read("lat,lon,z\n-0:30:00,12 15 00,1\n")) == [[-0.5, 12.25, 1]]
    with pytest.raises(ValueError, match="row 2 has '12:30' in column 'a', which is not a number"):
        read("a,b,z\n12:30,1,1\n")


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("69:61W,41N,1", "'69:61W' in column 'x', which is not a number"),
        ("69.5:30W,41N,1", "not a number"),
        ("-69.5W,41N,1", "not a number"),
        ("E69W,41N,1", "not a number"),
        ("69W,41N,60W", "'60W' in column 'z', which is not a number"),
        ("41.5N,69.5W,1", "'41.5N' in column 'x', which is taken as x, or longitude; swap the `inputs`"),
    ],
)
def test_what_is_no_angle_or_is_on_the_wrong_axis_is_refused(read, row, message):
    with pytest.raises(ValueError, match=message):
        read(f"x,y,z\n1,2,3\n{row}\n")


@pytest.mark.parametrize("header", ["x,cu,zn\n", ""])
def test_a_value_beyond_a_limit_is_refused_until_a_flag_says_what_to_take(read, header):
    content, columns = f"{header}1,<0.5,< 2\n2,≤0.2,>100\n3,1.5,7\n", (["1"], ["2", "3"])
    with pytest.raises(ValueError, match=r"'<0\.5' .* below a detection limit.*`below_limit=0.5`") as refusal:
        read(content, *columns, drop_missing=True)
    assert "`nodata`" not in str(refusal.value)
    with pytest.raises(ValueError, match=r"'>100' .*`above_limit=1`"):
        read(content, *columns, below_limit=0.5)
    samples = read(content, *columns, below_limit=0.5, above_limit=1)
    assert samples.values.tolist() == [[0.25, 1], [0.1, 100], [1.5, 7]]


def test_a_limit_follows_the_tables_marks_and_a_word_for_one_is_named(read, tmp_path):
    assert numbers(read("x;z\n1;<0,5\n2;3\n", below_limit=1)) == [[1, 0.5], [2, 3]]
    with pytest.raises(ValueError, match="could be"):
        read("x;z\n1;<1,000\n2;3\n", below_limit=1)
    with pytest.raises(ValueError, match=r"'<LOD' .* write that limit"):
        read("x,z\n1,2\n2,<LOD\n", below_limit=1)
    with pytest.raises(ValueError, match="`below_limit` is a share"):
        read("", below_limit=50)
    pd.DataFrame({"x": [1, 2], "z": ["<0.5", "3"]}).to_parquet(tmp_path / "a.parquet")
    samples = read_samples(tmp_path / "a.parquet", Roles(), ReadOptions(below_limit=0))
    assert numbers(samples) == [[1, 0], [2, 3]]


@pytest.mark.parametrize(
    "content", [b"II*\0\x08\0\0\0", b"\x89HDF\r\n\x1a\n", b"SEG\0\0\n1 2\n", bytes(1 << 21)], ids=len
)
def test_a_binary_file_is_told_what_is_read(read, content):
    with pytest.raises(ValueError, match=r"a\.dat is not a table that gpukern reads: .* LAS \(\.las\)"):
        read(content)


def test_a_stray_nul_in_a_cell_of_text_does_not_make_a_file_binary(read):
    assert numbers(read("site,x,y,z\na\0,1,2,3\nb,4,5,6\n", ["x", "y"], ["z"])) == ROWS
