"""The commands that take a saved model."""

import csv
import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import rasterio
from sklearn.metrics import r2_score, root_mean_squared_error

import gpukern as gk

pytestmark = pytest.mark.usefixtures("built")


def node(i, j):
    return gk.load("model.npz").values_[i, j]


def test_predict_finds_columns_by_name_and_keeps_the_others_as_they_were(cli):
    Path("p.csv").write_text('Id,Y,note,X\n007,0.50,"a, b",1.2\n008,0.1,=1+1,0.3\n')
    rows = list(csv.reader(io.StringIO(cli.ok("predict model.npz p.csv").out)))
    assert [row[:4] for row in rows] == [
        ["Id", "Y", "note", "X"],
        ["007", "0.50", "a, b", "1.2"],
        ["008", "0.1", "'=1+1", "0.3"],
    ]
    assert (rows[0][4], np.float32(rows[1][4]), np.float32(rows[2][4])) == ("z", node(12, 5), node(3, 1))


def test_predict_answers_decimal_commas_in_kind_and_overwrites_no_column(cli):
    Path("p.csv").write_text("x;y;z\n1,2;0,5;-7,5\n")
    cli.ok("predict model.npz p.csv -o out.csv")
    frame = pd.read_csv("out.csv", sep=";", decimal=",")
    assert frame.iloc[0].to_dict() == pytest.approx(
        {"x": 1.2, "y": 0.5, "z": -7.5, "z_predicted": node(12, 5)}
    )


def test_predict_writes_arrays_and_typed_parquet(cli):
    np.save("p.npy", [[1.2, 0.5]])
    cli.ok("predict model.npz p.npy -o out.npy")
    assert np.load("out.npy").tolist() == [node(12, 5)]
    Path("p.csv").write_text("id,x,y\n007,1.2,0.5\n")
    cli.ok("predict model.npz p.csv -o out.parquet")
    assert pd.read_parquet("out.parquet").iloc[0].tolist() == ["007", 1.2, 0.5, node(12, 5)]


def test_predict_interpolates_and_treats_outside_points_as_told(cli):
    Path("p.csv").write_text("x,y\n1.25,0.5\n9,0.5\n")
    edge = cli.ok("predict model.npz p.csv --lookup linear")
    expected = [(node(12, 5) + node(13, 5)) / 2, node(20, 5)]
    assert pd.read_csv(io.StringIO(edge.out))["z"].tolist() == pytest.approx(expected, abs=1e-6)
    assert edge.err.startswith("gpukern: warning: 1 ") and edge.err.count("\n") == 1
    assert cli.ok("predict model.npz p.csv --outside nan").out.endswith("\n9,0.5,\n")
    assert "outside" in cli.error("predict model.npz p.csv --outside raise")


def test_predict_adds_the_slopes_of_a_plane(cli):
    assert "build it with --gradients" in cli.error("predict model.npz survey.csv --gradients")
    cli.ok("build survey.csv --inputs x,y --targets w --gamma 5 --shape 5 --degree 1 --gradients -o w.npz")
    cli.ok("predict w.npz survey.csv --gradients -o out.csv")
    np.testing.assert_allclose(pd.read_csv("out.csv")[["dw_dx", "dw_dy"]], [[1, 0]] * 200, atol=1e-3)


def test_a_model_built_by_position_remembers_the_positions(cli, survey):
    np.save("t.npy", survey[["z", "y", "x"]].to_numpy())
    cli.ok("build t.npy --inputs 3,2 --targets 1 --gamma 50 --bounds 0:2,0:1 --resolution 0.1 -o t.npz")
    assert cli.json("score t.npz t.npy")["mse_sum"] == pytest.approx(
        cli.json("score model.npz survey.csv")["mse_sum"]
    )


def test_score_agrees_with_scikit_learn(cli, survey):
    cli.ok("build survey.csv --inputs x,y --targets z,w --gamma 50 --shape 20 -o two.npz")
    report = cli.json("score two.npz survey.csv")
    truth, predicted = survey[["z", "w"]].to_numpy(), gk.load("two.npz").predict(survey[["x", "y"]])
    rmse = root_mean_squared_error(truth, predicted, multioutput="raw_values")
    assert report["rmse"] == pytest.approx(dict(zip("zw", rmse, strict=True)))
    assert list(report["r2"].values()) == pytest.approx(r2_score(truth, predicted, multioutput="raw_values"))
    assert report["mse_sum"] == pytest.approx(np.mean(np.sum((truth - predicted) ** 2, axis=1)))


def test_score_counts_rows_without_a_prediction_and_keeps_its_json_valid(cli):
    Path("t.csv").write_text("x,y,z\n1.2,0.5,0\n9,9,0\n")
    report = cli.json("score model.npz t.csv --outside nan")
    assert (report["scored"], report["unscored"], report["r2"]) == (1, 1, {"z": None})
    assert report["mse_sum"] == pytest.approx(node(12, 5) ** 2)


def test_export_puts_each_node_where_it_belongs(cli):
    cli.ok("export model.npz -o m.tif --crs EPSG:32632")
    with rasterio.open("m.tif") as raster:
        assert (next(raster.sample([(1.2, 0.3)]))[0], raster.crs.to_epsg()) == (node(12, 3), 32632)
    assert gk.load("model.npz").to_xarray()["z"].sel(x=1.2, y=0.3, method="nearest") == node(12, 3)


def test_export_writes_effective_sizes_when_the_model_has_them(cli):
    assert "--effective-size" in cli.error("export model.npz -o n.npy --effective-size")
    cli.ok(
        "build survey.csv --inputs x,y --targets z --bandwidth 1000 --shape 3 --effective-size -o wide.npz"
    )
    cli.ok("export wide.npz -o n.npy --effective-size")
    np.testing.assert_allclose(np.load("n.npy"), np.full((3, 3), 200), rtol=1e-4)


def test_info_describes_a_model(cli):
    report = cli.json("info model.npz")
    assert (report["inputs"], report["shape"], report["bounds"]) == (["x", "y"], [21, 11], [[0, 2], [0, 1]])


@pytest.mark.parametrize(
    ("arguments", "label"),
    [
        ("--samples survey.csv --target 1 --title $a$", "$a$"),
        ("--kind weights --point 0.396,0.495", "Heaviest: node 49, weight 0.998"),
        ("--kind hill --point 1,0.5 --gammas 5,50", "gamma = 50"),
        ("--kind residuals --samples survey.csv", "Held-out RMSE"),
        ("--kind matrix --samples survey.csv", "kernel value"),
    ],
)
def test_plot_draws_each_kind(cli, arguments, label):
    cli.ok(f"plot model.npz -o p.svg {arguments}")
    assert label in Path("p.svg").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("predict absent.npz survey.csv -o out.csv", "absent.npz: No such file"),
        ("predict model.npz absent.csv -o out.csv", "absent.csv: No such file"),
        ("predict cut.npz survey.csv -o out.csv", "cut.npz"),
        ("predict survey.csv model.npz -o out.csv", "survey.csv"),
        ("predict model.npz other.csv -o out.csv", "no column 'y'"),
        ("predict model.npz gap.csv -o out.csv", "row 3 has no value in column 'x'"),
        ("predict model.npz wide.npy -o out.csv", "say which 2 to use with --inputs"),
        ("predict model.npz survey.csv --inputs x -o out.csv", "--inputs must give 2"),
        ("predict model.npz survey.csv -o out.docx", "suffix"),
        ("predict model.npz out.csv -o out.csv", "would replace out.csv"),
        ("predict model.npz survey.csv --json", "--json needs -o"),
        ("score model.npz gap.csv", "no column 'z'"),
        ("score model.npz survey.csv --inputs z,x", "both an input and a target"),
        ("export cut.npz -o out.csv", "cut.npz"),
        ("plot model.npz -o p.png --kind hill", "needs --point"),
        ("plot model.npz -o p.png --kind hill --point 1", "--point needs a finite value for each of x, y"),
        ("plot model.npz -o p.png --point 1,1", "--point does not apply to --kind map"),
        ("plot model.npz -o p.png --target depth", "'depth' is not among"),
        ("plot model.npz -o p.png --cmap rainbows", "not a matplotlib colour map"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_earlier_output_whole(cli, command, message):
    Path("cut.npz").write_bytes(Path("model.npz").read_bytes()[:-200])
    Path("other.csv").write_text("x,depth\n1,2\n")
    Path("gap.csv").write_text("x,y\n1,1\n,1\n")
    np.save("wide.npy", np.ones((2, 5)))
    Path("out.csv").write_text("earlier")
    assert message in cli.error(command)
    assert Path("out.csv").read_text() == "earlier"
