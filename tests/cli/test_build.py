import io
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.io
from scipy.spatial.distance import cdist

import gpukern as gk

XYZ = "build survey.csv --inputs x,y --targets z -o m.npz"
SMALL = f"{XYZ} --shape 9,5 --backend numpy"


def smooth(weights, values):
    return (weights @ values) / weights.sum(axis=1).reshape(-1, *[1] * (values.ndim - 1))


def gaussian(points, samples, gamma):
    return np.exp(-gamma * cdist(points, samples, "sqeuclidean"))


def test_build_saves_the_smooth_and_says_what_it_used(built, survey):
    model = gk.load("model.npz")
    expected = smooth(gaussian(model.grid_.points(), survey[["x", "y"]], 50), survey["z"].to_numpy())
    np.testing.assert_allclose(model.values_, expected.reshape(21, 11), atol=3e-5)
    assert model.values_.dtype == np.float32
    assert (list(model.feature_names_in_), list(model.target_names_)) == (["x", "y"], ["z"])
    assert (built["samples"], built["shape"]) == (200, [21, 11])
    assert built["bandwidth"] == built["cell_size"] == pytest.approx([0.1, 0.1])
    assert built["backend"] in ("cuda", "numba", "numpy")


def test_build_reports_the_share_of_nodes_far_from_any_sample(cli, survey):
    command = f"{XYZ} --bandwidth 0.1,0.05 --bounds -1:3,0:1 --shape 41,21"
    share = cli.json(command)["far_share"]
    scale = np.array([0.1, 0.05])
    distances = cdist(gk.load("m.npz").grid_.points() / scale, survey[["x", "y"]] / scale).min(axis=1)
    assert share == pytest.approx(np.mean(distances > 3))
    printed = cli.ok(command)
    assert f"{share:.1%} are more than 3 bandwidths" in printed.out
    assert printed.err == ""


@pytest.mark.parametrize("stretch", [False, True], ids=["in the unit box", "normalized"])
def test_a_matlab_users_whole_job_is_one_command(cli, stretch):
    rng = np.random.default_rng(1)
    X = rng.random((10_000, 2))
    T = np.column_stack([np.sin(5 * X[:, 0]), X[:, 0] * X[:, 1]]) + rng.normal(0, 0.1, (10_000, 2))
    scipy.io.savemat(
        "data.mat", {"DATA": np.hstack([X * [300, 2] - [100, 0] if stretch else X, T]), "A": np.eye(3)}
    )
    report = cli.json(
        "build data.mat --variable DATA --inputs 1,2 --targets 3,4 --train-rows 7500 "
        "--gamma 50 --resolution 0.1 "
        + ("--bounds -100:200,0:2 --normalize" if stretch else "--bounds 0:1,0:1")
        + " -o model.npz"
    )
    nodes, nearest = np.unique(np.round(X[7500:], 1), axis=0, return_inverse=True)
    predicted = smooth(gaussian(nodes, X[:7500], 50), T[:7500])[nearest.ravel()]
    assert report["mse_sum"] == pytest.approx(np.mean(np.sum((predicted - T[7500:]) ** 2, axis=1)), rel=1e-5)
    assert (report["samples"], report["scored"], report["shape"]) == (7500, 2500, [11, 11])


@pytest.mark.parametrize(
    ("arguments", "kernel"),
    [
        ("--gamma 50,20", gk.Gaussian(gamma=(50, 20))),
        ("--kernel Exponential --gamma 9", gk.Exponential(gamma=9)),
        ("--kernel laplacian --bandwidth 0.2", gk.Laplacian(bandwidth=0.2)),
        ("--kernel matern --nu 2.5 --bandwidth 0.2", gk.Matern(nu=2.5, bandwidth=0.2)),
        ("--kernel epanechnikov --bandwidth 0.4", gk.Epanechnikov(bandwidth=0.4)),
        ("--kernel tricube --bandwidth 0.4", gk.Tricube(bandwidth=0.4)),
        ("--kernel cressman --bandwidth 0.4", gk.Cressman(bandwidth=0.4)),
        ("--kernel wendland --bandwidth 0.4", gk.Wendland(bandwidth=0.4)),
        ("--kernel spherical --bandwidth 0.4", gk.Spherical(bandwidth=0.4)),
        ("--kernel linear", gk.Linear()),
        ("--kernel polynomial --degree 3 --coef0 2", gk.Polynomial(degree=3, coef0=2)),
        ("--kernel sigmoid --gamma 2 --coef0 0.5", gk.Sigmoid(gamma=2, coef0=0.5)),
        (
            "--kernel 2*Gaussian(bandwidth=(1,2))+matern(gamma=3)*linear",
            2 * gk.Gaussian(bandwidth=(1, 2)) + gk.Matern(gamma=3) * gk.Linear(),
        ),
    ],
)
def test_every_kernel_is_reachable_by_flag(cli, survey, arguments, kernel):
    cli.ok(f"{SMALL} {arguments}")
    assert gk.load("m.npz").kernel_ == kernel


def test_every_argument_of_the_estimator_has_a_flag(cli):
    text = cli.ok("build --help").out
    flags = [f"--{name.replace('_', '-')}" for name in gk.GridRegressor().get_params(deep=False)]
    others = {"--client": "--scheduler", "--covariates": "--covariate"}
    assert [flag for flag in flags if others.get(flag, flag) not in text] == []


def test_weights_and_float64_reach_the_fit(cli, survey):
    cli.ok(f"{SMALL} --gamma 5 --weights w --dtype float64")
    model = gk.load("m.npz")
    weights = gaussian(model.grid_.points(), survey[["x", "y"]], 5) * survey["w"].to_numpy()
    np.testing.assert_allclose(model.values_.ravel(), smooth(weights, survey["z"].to_numpy()), atol=1e-10)


def test_degree_one_reproduces_a_plane(cli, survey):
    cli.ok(f"{SMALL} --gamma 5 --degree 1 --targets w --dtype float64")
    model = gk.load("m.npz")
    np.testing.assert_allclose(model.values_.ravel(), 1 + model.grid_.points()[:, 0], atol=1e-5)


def test_without_a_kernel_build_chooses_one_and_says_so(cli, survey):
    assert "chosen by --cv loo" in cli.ok(f"{XYZ} --interpolator smooth --backend numpy").out
    chosen = gk.GridRegressor(interpolator="smooth", dtype="float32", backend="numpy").fit(
        survey[["x", "y"]], survey["z"]
    )
    assert gk.load("m.npz").kernel_.bandwidths(2) == pytest.approx(chosen.kernel_.bandwidths(2), rel=1e-3)


def test_a_dry_run_shows_the_plan_and_writes_nothing(cli, survey):
    plan = cli.json(f"{XYZ} --gamma 50 --shape 300,200 --method direct --backend numpy --dry-run")
    assert (plan["method"], plan["backend"], plan["shape"]) == ("direct", "numpy", [300, 200])
    assert not Path("m.npz").exists()


def test_samples_can_come_down_a_pipe_with_gaps(cli, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"0 0 1\n1 0 -9999\n0 1 nan\n1 1 3\n")))
    report = cli.json("build - --nodata -9999 --drop-missing --bandwidth 1 --shape 3 -o m.npz")
    assert (report["samples"], report["dropped"]) == (2, 2)
    assert gk.load("m.npz").values_[1, 1] == pytest.approx(2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--bandwidth 0", "bandwidth must be positive"),
        ("--bandwidth -1,2", "bandwidth must be positive"),
        ("--bandwidth nan", "bandwidth must be positive"),
        ("--bandwidth 1,2,3", "3 values"),
        ("--bandwidth wide", "'wide' is not a number"),
        ("--bandwidth 1 --gamma 1", "not allowed with"),
        ("--gamma 1 --targets depth", "no column 'depth'"),
        ("--gamma 1 --targets site", "row 2 has 's0' in column 'site'"),
        ("--gamma 1 --bounds 0:1", "bounds"),
        ("--gamma 1 --bounds 1:0,0:1", "bounds"),
        ("--gamma 1 --bounds 0,1", "LOW:HIGH"),
        ("--gamma 1 --shape 10000000", "TB"),
        ("--gamma 1 --resolution 0", "resolution"),
        ("--gamma 1 --memory lots", "memory"),
        ("--gamma 1 --train-rows 200", "leaves none of the 200 rows"),
        ("--gamma 1 --nu 2.5", "--nu does not apply to the gaussian kernel"),
        ("--cv loo --block-size 1", "block_size applies only to cv='blocks'"),
        ("--kernel matern(nu=0.5)", "needs bandwidth or gamma"),
        ("--kernel gauss --gamma 1", "'gauss' is not one of gaussian"),
        ("--kernel print(1)", "neither a name nor a formula"),
        ("--kernel 2+linear", "neither a name nor a formula"),
        ("--gamma 1 --weights 4-5", "one column"),
        ("--cv groups", "--groups"),
        ("--gamma 1 --plot map.docx", "suffix"),
        ("--gamma 1 --plot nowhere/map.png", "folder nowhere does not exist"),
        ("--gamma 1 -o m.csv", "gpukern export"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_the_earlier_model_whole(cli, survey, arguments, message):
    Path("m.npz").write_text("earlier")
    assert message in cli.error(f"{XYZ} {arguments}")
    assert Path("m.npz").read_text() == "earlier"
    assert sorted(path.name for path in Path().iterdir()) == ["m.npz", "survey.csv"]


def test_a_model_never_replaces_its_own_samples(cli):
    np.savez("data.npz", data=np.eye(3))
    assert "would replace data.npz" in cli.error("build data.npz --gamma 1 -o ./data.npz")


@pytest.mark.parametrize(
    "arguments",
    [
        "pressure-europe.csv --bandwidth 1 --resolution 0.5",
        "meuse.csv --inputs x,y --targets zinc,lead --bandwidth 150 --resolution 40 --max-distance 300",
        "quakes.csv --inputs long,lat,depth --targets mag --normalize --bandwidth 0.1 --shape 12",
        "mcycle.csv --inputs times --targets accel",
    ],
)
def test_real_tables_build_draw_and_beat_their_mean(cli, data_dir, arguments):
    name, _, rest = arguments.partition(" ")
    cli.ok(f"build {rest} -o m.npz --plot m.png --backend numpy", data_dir / name)
    assert min(cli.json("score m.npz", data_dir / name)["r2"].values()) > 0.05
    assert Path("m.png").read_bytes().startswith(b"\x89PNG")
