"""What the commands say of a map: how wrong it is, and how it was made."""

import numpy as np
import pandas as pd
import pytest
import rasterio
import xarray as xr

import gpukern as gk

pytestmark = pytest.mark.usefixtures("survey")
XYZ = "survey.csv --inputs x,y --targets z --backend numpy"


def test_build_info_and_tune_show_one_held_out_error(cli):
    search = "--cv blocks --block-size 0.25 --limits 0.01:1 --no-per-axis --kernel exponential"
    built, tuned = cli.json(f"build {XYZ} {search} --shape 9 -o m.npz"), cli.json(f"tune {XYZ} {search}")
    assert built["bandwidth"] == pytest.approx(tuned["bandwidth"])
    assert built["kernel"].startswith("Exponential")
    assert built["held_out"]["block_size"] == [0.25, 0.25]
    assert tuned["held_out_rmse"] == {"z": pytest.approx(tuned["error"] ** 0.5)}
    (lookup,) = gk.load("m.npz").held_out_.lookup_rmse
    for report in (built, cli.json("info m.npz")):
        assert report["held_out_rmse"] == {"z": pytest.approx((tuned["error"] + lookup**2) ** 0.5)}
    assert "blocks of 0.25 x 0.25" in cli.ok("info m.npz").out


@pytest.mark.parametrize("output", ["m.npz", "m.zarr"])
def test_score_says_when_it_is_given_the_training_rows(cli, survey, output):
    cli.ok(f"build {XYZ} --gamma 50 --shape 9 -o {output}")
    shown = cli.ok(f"score {output} survey.csv").out
    assert "these are the training rows" in shown
    assert "held-out RMSE" in shown
    survey.assign(z=survey.z + 0.01).to_csv("revisited.csv", index=False)
    assert "training" not in cli.ok(f"score {output} revisited.csv").out


@pytest.mark.parametrize("output", ["m.npz", "m.zarr"])
def test_info_gives_the_range_and_the_blank_share(cli, output):
    cli.ok(f"build {XYZ} --targets z,w --gamma 50 --shape 30 --max-distance 0.06 -o {output}")
    report, values = cli.json(f"info {output}"), np.asarray(gk.load(output).values_)[..., 1]
    assert report["value_range"]["w"] == [np.nanmin(values), np.nanmax(values)]
    assert 0 < report["blank_share"]["w"] == pytest.approx(np.isnan(values).mean())
    assert (report["samples"], report["max_distance"], report["version"]) == (200, [0.06] * 2, gk.__version__)


@pytest.mark.parametrize("output", ["m.tif", "m.nc", "m.zarr"])
def test_every_raster_says_how_it_was_made(cli, output):
    report = cli.json(
        f"build {XYZ} --interpolator barnes --bandwidth 0.2 --max-distance 0.5 --shape 9 --cv loo -o {output}"
    )
    if output == "m.tif":
        with rasterio.open(output) as raster:
            tags = raster.tags()
    else:
        with xr.open_dataset(output, engine="zarr" if "zarr" in output else "netcdf4") as dataset:
            tags = dataset.attrs
    expected = {
        "interpolator": "barnes, passes 2, convergence 0.3",
        "kernel": "Gaussian",
        "bandwidth": "0.2, 0.2",
        "chosen_by": "the user",
        "max_distance": "0.5, 0.5",
        "samples": "200",
        "held_out_rmse": f"{report['held_out_rmse']['z']:.4g} (z)",
        "held_out_by": "samples, 1/10 of them at a time (200 scored)",
        "gpukern_version": gk.__version__,
    }
    assert {key: tags[key] for key in expected} == expected


@pytest.mark.full
def test_predict_adds_standard_errors_and_intervals_for_a_smooth(cli, survey):
    build = f"build {XYZ} --targets w --transform log --bandwidth 0.1,0.3 --angle 20 --shape 9 -o m.npz"
    cli.ok(build)
    assert "build it with --std" in cli.error("predict m.npz survey.csv --interval")
    cli.ok(f"{build} --std")
    assert "medians" in cli.ok("predict m.npz survey.csv --std --interval 0.8 -o p.csv").out
    table, model, X = pd.read_csv("p.csv"), gk.load("m.npz"), survey[["x", "y"]]
    assert model.kernel_ == gk.Gaussian(bandwidth=(0.1, 0.3), angle=20)
    expected = np.transpose([*model.predict(X, return_std=True), *model.predict_interval(X, 0.8)])
    np.testing.assert_allclose(table[["w_predicted", "w_std", "w_low", "w_high"]], expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--power 2", "--power applies to the interpolator idw"),
        ("--interpolator kriging --limits 1:2", "limits applies to the interpolator smooth or barnes"),
        ("--bandwidth 1 --tune", "--tune chooses a bandwidth"),
        ("--bandwidth 1 --limits 1:2", "has no effect with --kernel"),
        ("--bandwidth 1 --cv blocks --no-assess", "has no effect with --no-assess"),
        ("--bandwidth 1 --angle 30", "has no effect with one bandwidth"),
        ("--bandwidth 1 --dry-run --workers 2", "--workers 2 has no effect with --dry-run"),
        ("--bandwidth 6h", "holds plain numbers"),
        ("--bandwidth 6m", "a duration such as 6h"),
        ("--geometry globe", "is not plane, sphere"),
        ("--by x", "is --by, so no input or target"),
    ],
)
def test_a_flag_that_cannot_act_says_so(cli, flags, message):
    assert message in cli(f"build {XYZ} --shape 5 -o m.npz {flags}").err
