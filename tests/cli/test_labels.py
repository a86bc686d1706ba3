"""The labels of `--by`: each different one has its own map."""

import pandas as pd
import pytest

import gpukern as gk


def build(cli, labels, name="a.csv"):
    """Each label has two stations, whose value is its place in the list."""
    rows = [(x, x, label, value) for value, label in enumerate(labels) for x in (0, 1)]
    frame = pd.DataFrame(rows, columns=["x", "y", "plot", "v"])
    (frame.to_csv if name.endswith(".csv") else frame.to_parquet)(name, index=False)
    cli.ok(f"build {name} --by plot --bandwidth 1 --shape 2 --backend numpy --no-assess -o m.npz")
    model = gk.load("m.npz")
    return frame, dict(zip(model.fields_.texts, model.values_[0, 0].round().tolist(), strict=True))


@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
@pytest.mark.parametrize("labels", [["1.1", "1.10", "1.2"], ["001", "01", "2"], ["10", "1e1"]])
def test_texts_that_spell_one_number_stay_apart(cli, name, labels):
    frame, maps = build(cli, labels, name)
    assert maps == {label: value for value, label in enumerate(labels)}
    cli.ok(f"predict m.npz {name} -o p.parquet")
    predicted = pd.read_parquet("p.parquet")
    assert predicted["plot"].tolist() == frame["plot"].tolist()
    assert predicted["v_predicted"].round().tolist() == frame["v"].tolist()


def test_numbers_are_in_order_and_any_spelling_finds_one(cli):
    assert list(build(cli, ["10", "02", "1.50"])[1].items()) == [("1.5", 2), ("2", 1), ("10", 0)]
    assert gk.load("m.npz").predict([[0, 0]] * 2, by=["2", "2.0"]).round().tolist() == [1, 1]


def test_dates_are_in_order_and_one_day_is_one_map_however_it_is_spelt(cli):
    maps = build(cli, ["2024/3/10", "2024/3/2", "2024-03-10"])[1]
    assert list(maps.items()) == [("2024-03-02", 1), ("2024-03-10", 1)]
