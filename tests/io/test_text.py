import bz2
import csv
import gzip
import io
import lzma
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpukern.io.read import table, text
from gpukern.io.read.options import ReadOptions
from gpukern.io.read.samples import Roles, read_samples, sample_batches
from gpukern.io.read.sources import open_table

VALUES = [[1.5, -2.25, 1030], [2.5, 3, 1040.5], [4, 5.75, 1050]]
CLEAN = "x,y,z\n1.5,-2.25,1030\n2.5,3,1040.5\n4,5.75,1050\n"
BODY = CLEAN.partition("\n")[2]
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
BY_NAME, BY_POSITION = Roles(["x", "y"], ["z"]), Roles(["1", "2"], ["3"])


@pytest.fixture
def read(tmp_path):
    def read(content, roles=BY_NAME, name="table.csv", **options):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_samples(path, roles, ReadOptions(**options))

    return read


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(text, "_HEAD_BYTES", 150)
    monkeypatch.setattr(table, "BATCH_BYTES", 101)


def numbers(samples):
    return np.hstack([samples.points, samples.values]).tolist()


SAVED_AS = {
    "clean": CLEAN,
    "windows line ends": CLEAN.replace("\n", "\r\n"),
    "old mac line ends": CLEAN.replace("\n", "\r"),
    "no final line end": CLEAN.rstrip(),
    "byte-order mark": "\ufeff" + CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "semicolons": CLEAN.replace(",", ";"),
    "semicolons and decimal commas": EUROPEAN,
    "tabs and decimal commas": EUROPEAN.replace(";", "\t"),
    "spaces and decimal commas": EUROPEAN.replace(";", " "),
    "quoted decimal commas": '"' + EUROPEAN.replace(";", '","').replace("\n", '"\n"')[:-1],
    "aligned with spaces and tabs": "  " + CLEAN.replace(",", "  \t ").replace("\n", " \n  "),
    "aligned with two tabs": "x\ty\tz\n" + BODY.replace(",", "\t\t"),
    "space after commas": CLEAN.replace(",", ", "),
    "title": "Survey of May 2020\n\n" + CLEAN,
    "title padded by a spreadsheet": "Survey,,\n,,\n" + CLEAN,
    "details above": "Site,North field,\nYear,2020,\nBy,Lab,Room\n\n" + CLEAN,
    "excel's separator line": "sep=;\n" + EUROPEAN,
    "units below the names": "x,y,z\nm,m,hPa\n" + BODY,
    "groups above the names": "place,place,reading\n" + CLEAN,
    "empty rows": CLEAN.replace("\n2.5", "\n\n,,\n   \n2.5") + ",,\n\n",
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators on data only": "x,y,z\n" + BODY.replace("\n", ",\n"),
    "other case and spacing": "X , Y,Z \n" + BODY,
    "numpy's commented header": "# made by savetxt\n# x y z\n" + BODY.replace(",", " "),
    "comments and segment marks": CLEAN.replace("\n2.5", "\n# 9,9,9\n> track 2\n2.5"),
    "typographic minus": CLEAN.replace("-", "\u2212"),
    "plus signs and exponents": CLEAN.replace("1030", "+1.03E+03"),
    "text beside the numbers": 'x,y,z,note\n1.5,-2.25,1030,"a, b"\n2.5,3,1040.5,"two\nlines"\n4,5.75,1050,\n',
    "numbered text beside tabs": "x\ty\tz\tsite\n" + BODY.replace(",", "\t").replace("\n", "\tSite 12\n"),
}


@pytest.mark.parametrize("roles", [BY_NAME, BY_POSITION], ids=["by name", "by position"])
@pytest.mark.parametrize("form", SAVED_AS)
def test_a_table_reads_the_same_however_it_was_saved(read, form, roles):
    assert numbers(read(SAVED_AS[form], roles)) == VALUES


@pytest.mark.parametrize("above", ["", "A title\n", "# one two three four\n"])
@pytest.mark.parametrize("body", [BODY, BODY.replace(",", " "), EUROPEAN.partition("\n")[2]])
def test_a_table_without_a_header_keeps_its_first_row(read, above, body):
    samples = read(above + body, Roles())
    assert numbers(samples) == VALUES
    assert samples.legend.inputs == ["column1", "column2"]


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("XZ", lzma), ("bz2", bz2)])
def test_compressed_text_is_read_and_a_cut_archive_is_named_as_damaged(read, suffix, module):
    packed = module.compress(EUROPEAN.encode())
    assert numbers(read(packed, name=f"t.csv.{suffix}")) == VALUES
    with pytest.raises(ValueError, match="damaged or cut short"):
        read(packed[:-12], name=f"t.csv.{suffix}")


def test_a_dash_is_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(CLEAN.encode())))
    assert numbers(read_samples("-", BY_NAME)) == VALUES


AMBIGUOUS = [
    ("x;y;z\n1,500;2,250;3\n", "`decimal=','`", {"decimal": ","}, [[1.5, 2.25, 3]]),
    ("x;y;z\n1,500;2,250;3\n", "`thousands=','`", {"thousands": ","}, [[1500, 2250, 3]]),
    ("x;y;z\n1.500;2.250;3\n", "`thousands='.'`", {"thousands": "."}, [[1500, 2250, 3]]),
    ('x,y,z\n1.5,2,"1,030.5"\n', "`thousands=','`", {"thousands": ","}, [[1.5, 2, 1030.5]]),
    ("x;y;z\n1,5;2;1.030\n", "`thousands='.'`", {"thousands": "."}, [[1.5, 2, 1030]]),
    ("x;y;z\n1,5;2;1\u00a0030\n", "`thousands=' '`", {"thousands": " "}, [[1.5, 2, 1030]]),
    ("time,1,2\n" + BODY, "`header=True`", {"header": True}, VALUES),
    ("0,1,2\n0.5,1.5,2.5\n", "`header=True`", {"header": True}, [[0.5, 1.5, 2.5]]),
    ("0,1,2\n0.5,1.5,2.5\n", "`header=False`", {"header": False}, [[0, 1, 2], [0.5, 1.5, 2.5]]),
    ("3\n" + BODY, "`skip_rows`", {"skip_rows": 1}, VALUES),
    (CLEAN.replace(",", ":"), "`delimiter`", {"delimiter": ":"}, VALUES),
    (CLEAN.replace("z", "höhe").encode("cp1252"), "`encoding`", {"encoding": "cp1252"}, VALUES),
    (CLEAN.encode("utf-16"), "`encoding`", {"encoding": "utf-16"}, VALUES),
    (CLEAN + "1,2,none yet\n", "`nodata`", {"nodata": ("none yet",), "drop_missing": True}, VALUES),
]


@pytest.mark.parametrize(("content", "flag", "options", "expected"), AMBIGUOUS)
def test_an_ambiguous_file_names_the_flag_that_settles_it(read, content, flag, options, expected):
    with pytest.raises(ValueError, match=flag):
        read(content, BY_POSITION)
    assert numbers(read(content, BY_POSITION, **options)) == expected


@pytest.mark.parametrize("cell", ["", "NaN", "n/a", "NA", "#N/A", "#DIV/0!", "inf", "-9999", "-9999.0"])
@pytest.mark.parametrize("header", ["", "x,y,z\n"])
def test_a_missing_value_is_refused_by_row_or_dropped_and_counted(read, header, cell):
    content = f"{header}{cell},1,2\n{BODY}"
    with pytest.raises(ValueError, match=f"row {1 + bool(header)} has .*`drop_missing=True`"):
        read(content, BY_POSITION, nodata=("-9999",))
    samples = read(content, BY_POSITION, nodata=("-9999",), drop_missing=True)
    assert (numbers(samples), samples.left_out["dropped"]) == (VALUES, 1)


def test_a_gap_in_a_column_that_is_not_used_costs_no_row(read):
    assert numbers(read("x,y,z,w\n" + BODY.replace("\n", ",\n", 2).replace("1050", "1050,7"))) == VALUES


def test_a_row_with_only_a_label_is_missing_not_empty(read):
    with pytest.raises(ValueError, match="row 3 has no value"):
        read("site,x,y,z\na,1,2,3\nb,,,\nc,4,5,6\n")


@pytest.mark.parametrize(
    ("content", "roles", "message"),
    [
        ("", BY_NAME, "empty"),
        ("x,y,z\n", BY_NAME, "no rows of numbers"),
        (CLEAN + "1,2\n", BY_NAME, "row 5 has 2 cells where the others have 3"),
        (CLEAN + "1,2,3,4\n", BY_NAME, "row 5 has 4 cells where the others have 3"),
        ("x,y,z\n1,5,2,5,3,5\n", BY_POSITION, "row 1 has 3 cells, but the rows below have 6"),
        ('x,y,z,note\n1,2,3,"open\n4,5,6,b\n', BY_NAME, "row 2 opens a quote and leaves it open"),
        (CLEAN + "1,2,about 3\n", BY_NAME, "row 5 has 'about 3' in column 'z'"),
        (CLEAN + "(1.5),2,3\n", BY_NAME, "leading minus"),
        ("1,two,3\n" + BODY, BY_POSITION, "row 1 .* could be column names or data"),
        (CLEAN, Roles(["x", "q"], ["z"]), "no column 'q'; its columns are 'x', 'y', 'z'"),
        (CLEAN, Roles(["0", "1"], ["3"]), "positions run from 1 to 3"),
        (CLEAN, Roles(["x", "y"], ["2"]), "'y' is given twice"),
        ("x,x,z\n" + BODY, Roles(["x"], ["z"]), "columns 1 and 2 are both called 'x'"),
        ("a,b,c,d\n1,2,3,4\n", Roles(), "choose with `inputs` and `targets`"),
    ],
)
def test_a_bad_table_is_refused_with_its_name_and_the_cause(read, content, roles, message):
    with pytest.raises(ValueError, match=f"table.csv: .*{message}"):
        read(content, roles, drop_missing=True)


def test_an_exact_name_wins_over_another_case_and_years_are_names(read):
    samples = read("x,X,2020\n" + BODY, Roles(["X"], ["2020"]))
    assert numbers(samples) == [row[1:] for row in VALUES]


def test_weights_and_text_groups_follow_their_rows(read):
    content = "track,x,z,w\na,1,2,0.5\nb,,3,1\nc,4,5,2\n"
    samples = read(content, Roles(weights="w", groups="track"), drop_missing=True)
    assert numbers(samples) == [[1, 2], [4, 5]]
    assert (samples.weights.tolist(), samples.groups.tolist()) == ([0.5, 2], ["a", "c"])


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_row_numbers_count_titles_and_blank_rows_across_blocks(read, small_blocks, newline):
    lines = ["Title", "", "x,y,z"] + [["", "  ", f"{i},1,2", f"{i},3,4"][i % 4] for i in range(300)]
    lines[250] = "1,,2"
    with pytest.raises(ValueError, match="row 251 has no value in column 'y'"):
        read(newline.join(lines))


@pytest.mark.parametrize("label", ["#a", "# 1", "> 5", "#12"])
def test_a_label_that_looks_like_a_comment_costs_no_row(read, label):
    assert numbers(read(f"id,x,y,z\n{label},1,2,3\n\nc,4,5,6\n")) == [[1, 2, 3], [4, 5, 6]]


def test_one_named_column_of_decimal_commas_is_not_two_columns(tmp_path):
    (tmp_path / "t.csv").write_text("x\n1,5\n2,5\n")
    with open_table(tmp_path / "t.csv", ReadOptions(), ["x"]) as points:
        assert points.read([0]).values.tolist() == [[1.5], [2.5]]


def test_an_inch_mark_is_not_an_open_quote(read, small_blocks):
    rows = [f"{i},1,2," + ('5" pipe' if i == 40 else "pipe") for i in range(100)]
    assert read("x,y,z,note\n" + "\n".join(rows)).points[:, 0].tolist() == list(range(100))


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    rows=st.lists(
        st.tuples(*[st.floats(-1e9, 1e9)] * 3, st.text('ab ,;"\n', max_size=6)), min_size=1, max_size=40
    ),
    dialect=st.sampled_from([(",", "."), (";", ","), ("\t", "."), ("\t", ",")]),
    newline=st.sampled_from(["\n", "\r\n"]),
)
def test_batches_return_exactly_what_the_csv_module_wrote(tmp_path_factory, rows, dialect, newline):
    delimiter, decimal = dialect
    path = tmp_path_factory.getbasetemp() / "property.csv"
    with open(path, "w", newline="") as file:
        writer = csv.writer(file, delimiter=delimiter, lineterminator=newline)
        writer.writerow(["x", "y", "z", "note"])
        writer.writerows([*(f"{v:.17e}".replace(".", decimal) for v in row[:3]), row[3]] for row in rows)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text, "_HEAD_BYTES", 400)
        patch.setattr(table, "BATCH_BYTES", 257)
        batches = list(sample_batches(path, BY_NAME))
    assert [row for batch in batches for row in numbers(batch)] == [list(row[:3]) for row in rows]
    assert max(len(batch.points) for batch in batches) <= 6


@pytest.mark.parametrize("name", ["meuse.csv", "quakes.csv", "pressure-europe.csv", "baja-bathymetry.csv.xz"])
def test_real_tables_read_as_pandas_reads_them(data_dir, name):
    import pandas as pd

    frame = pd.read_csv(data_dir / name)
    samples = read_samples(data_dir / name, Roles(list(frame.columns.delete(2)), ["3"]))
    assert samples.legend.targets == [frame.columns[2]]
    np.testing.assert_allclose(samples.points, frame.drop(columns=frame.columns[2]), rtol=1e-15)


def test_gaps_in_targets_pass_as_nan_only_when_they_are_to_be_skipped(read):
    content, roles = "x,a,b,w\n1,,2,5\n2,3,-9,6\n,4,4,7\n", Roles(["x"], ["a", "b"], "w")
    with pytest.raises(ValueError, match=r"row 2 has no value in column 'a'.* `missing='skip'`"):
        read(content, roles)
    with pytest.raises(ValueError, match=r"row 4 has no value in column 'x'.* rows out$"):
        read(content, roles, missing="skip")
    samples = read(content, roles, missing="skip", drop_missing=True, nodata=("-9",))
    np.testing.assert_array_equal(numbers(samples), [[1, np.nan, 2], [2, 3, np.nan]])
    assert (samples.weights.tolist(), samples.left_out["dropped"]) == ([5, 6], 1)


def wide(columns, cell="0.123456789012345"):
    return "\n".join(
        [",".join(f"a_long_column_name_{c}" for c in range(columns)), *[",".join([cell] * columns)] * 2]
    )


def test_the_widest_table_is_read(read):
    assert read(wide(16_384), Roles(["1"])).values.shape == (2, 16_383)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda: wide(16_385), "16,385 columns, and a table may have at most 16,384"),
        (lambda: "1 " * 50_000, "50,000 columns"),
        (lambda: wide(50_000), "line is too long.* 16,384 columns"),
        (lambda: CLEAN * 20_000 + "1," * 600_000 + "\n" + BODY, "line is too long"),
        (lambda: CLEAN + "1" * 200_000, "a cell has more than 131,072 characters"),
    ],
)
def test_a_wider_table_is_refused_by_name(read, content, message):
    with pytest.raises(ValueError, match=rf"table\.csv: .*{message}"):
        read(content().replace("\nx,y,z", ""))


def test_an_endless_line_is_refused_before_much_of_it_is_read():
    stream = io.BytesIO(b"1," * 20_000_000)
    with pytest.raises(ValueError, match="line is too long"):
        next(text.blocks_of(stream, "utf-8", "it"))
    assert stream.tell() < 2_000_000


def test_a_row_of_dashes_for_units_is_passed_over_and_one_of_totals_is_pointed_out(tmp_path):
    rows = "".join(f"s{i},{i},{10 - i},{i / 8}\n" for i in range(1, 7))
    (tmp_path / "t.csv").write_text(f"site,x,y,z\n,-,-,-\n{rows}Total,21,39,2.625\n")
    with pytest.warns(UserWarning, match="t.csv: row 9 holds the sums of the rows above"):
        samples = read_samples(tmp_path / "t.csv", Roles(["x", "y"], ["z"]))
    assert samples.points[0].tolist() == [1, 9]
