"""The library names arguments, and the command line prints them as flags."""

from pathlib import Path

import pytest

import gpukern as gk
from gpukern.cli import all_flags
from gpukern.cli.spelling import in_flags


@pytest.mark.parametrize(
    ("argument", "flag"),
    [
        ("inputs", "--inputs"),
        ("drop_missing=True", "--drop-missing"),
        ("header=False", "--no-header"),
        ("normalize=False", "no --normalize"),
        ("crs='EPSG:4326'", "--crs EPSG:4326"),
        ("missing='skip'", "--missing skip"),
        ("below_limit=0.5", "--below-limit 0.5"),
        ("output='grid.zarr'", "--output grid.zarr"),
        ("variables", "--variable"),
        ("sample_weight", "--weights"),
        ("hillshade=True", "--hillshade"),
        ("shape=(5, 7)", "--shape 5,7"),
        ("limits=(1, 2)", "--limits 1:2"),
        ("bounds=[(0, 1), (0, 2)]", "--bounds"),
        ("trend=None", "--trend none"),
        ("geometry=Sphere()", "--geometry sphere"),
        ("decimal=','", "--decimal ','"),
        ("thousands=' '", "--thousands space"),
        ("delimiter='\\t'", "--delimiter tab"),
        ("layer='my `crs` a=b'", "--layer 'my `crs` a=b'"),
    ],
)
def test_an_argument_becomes_its_flag(argument, flag):
    sentence = "the map's error: give {}, or the samples' own 'x'"
    assert in_flags(sentence.format(f"`{argument}`"), all_flags) == sentence.format(flag)


@pytest.mark.parametrize(
    "text",
    ["give `client`", "no column 'the `crs` code'", 'column "it\'s `std=True` "', "a/`crs`.csv", "crs=1.csv"],
)
def test_other_text_stays_as_it_is(text):
    assert in_flags(text, all_flags) == text


def test_a_message_without_arguments_loads_no_other_command():
    assert in_flags("no column 'x'", pytest.fail) == "no column 'x'"


def test_one_error_names_an_argument_in_python_and_a_flag_on_the_command_line(cli):
    path = Path("my `std=True` file.csv")
    path.write_text("x,y,`crs`\n1,2,3\n4,5,\n")
    start = f"{path}: row 3 has no value in column '`crs`'; "
    with pytest.raises(ValueError) as refusal:
        gk.build(path)
    assert str(refusal.value) == start + "`drop_missing=True` leaves such rows out"
    assert cli.error("build -o m.npz", path).endswith(start + "--drop-missing leaves such rows out")


def test_a_warning_names_flags(cli, survey):
    survey.to_parquet("s.parquet")
    said = cli.ok("build s.parquet --inputs x,y --targets z --bandwidth 1 --no-header --dry-run").err
    assert "--no-header has no effect with s.parquet" in said
