"""The kernel that the flags describe."""

import argparse

import numpy as np
import pytest

import gpukern as gk
from gpukern.cli.kernel_flags import add_kernel, kernel_options
from tests import oracle


def described(flags, interpolator):
    parser = argparse.ArgumentParser()
    add_kernel(parser)
    options = kernel_options(parser.parse_args(flags.split(), argparse.Namespace(interpolator=interpolator)))
    return options["kernel"], options["tune"]


@pytest.mark.parametrize(
    ("flags", "kernel", "tune"),
    [
        ("", None, False),
        ("--kernel exponential", gk.Exponential(bandwidth=1), True),
        ("--kernel gaussian", gk.Gaussian(bandwidth=1), True),
        ("--kernel spherical --bandwidth 400", gk.Spherical(bandwidth=400), False),
        ("--kernel spherical --bandwidth 400,100 --tune", gk.Spherical(bandwidth=(400, 100)), True),
        ("--kernel matern --angle 30,35,0", gk.Matern(bandwidth=(1,), angle=(30, 35, 0)), True),
        ("--kernel 2*spherical(bandwidth=9) --tune", 2 * gk.Spherical(bandwidth=9), True),
    ],
)
def test_kriging_fits_the_width_of_a_kernel_that_has_none_or_is_to_be_tuned(flags, kernel, tune):
    assert described(flags, "kriging") == (kernel, tune)


def test_a_smooth_searches_a_gaussian_anyway_and_tunes_no_given_width():
    assert described("--kernel gaussian", "smooth") == (None, False)
    assert described("--kernel exponential", None) == (gk.Exponential(bandwidth=1), True)
    with pytest.raises(ValueError, match="--tune chooses a bandwidth"):
        described("--kernel exponential --bandwidth 4 --tune", "smooth")


@pytest.mark.parametrize(
    "flags",
    [
        "--bandwidth 0.6,0.3,0.1 --angle -30,35,5",
        "--kernel gaussian(bandwidth=(0.6,0.3,0.1),angle=(-30,35,5))",
    ],
)
def test_three_angles_reach_the_map_and_its_report(cli, flags, rng):
    table, k = rng.random((200, 4)), gk.Gaussian(bandwidth=(0.6, 0.3, 0.1), angle=(-30, 35, 5))
    np.save("samples.npy", table)
    said = cli.ok(f"build samples.npy --inputs 1,2,3 --targets 4 {flags} --shape 4 --backend numpy -o m.npz")
    model = gk.load("m.npz")
    assert model.kernel_ == k and "angle=(-30, 35, 5)" in said.out
    oracle.assert_smooth(model.values_, k, model.grid_.points(), table[:, :3], table[:, 3])
