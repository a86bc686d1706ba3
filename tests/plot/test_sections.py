"""A volume's slices at chosen levels, along any input."""

import matplotlib
import numpy as np
import pandas as pd
import pytest

import gpukern as gk
from gpukern.cli import main

ENDS = {"depth": [0, 10], "northing": [5e6, 5e6 + 300], "easting": [5e5, 5e5 + 200]}


def grade(depth, northing, easting):
    return depth + 2 * (northing - 5e6) + 3 * (easting - 5e5)


@pytest.fixture
def model():
    matplotlib.use("agg")
    model = gk.GridRegressor(gk.Gaussian(bandwidth=99), shape=(3, 4, 5), crs=32633, backend="numpy")
    model.fit(pd.DataFrame(ENDS), [0, 1])
    model.values_ = grade(*np.meshgrid(*model.grid_.axes, indexing="ij"))
    yield model
    pytest.importorskip("matplotlib.pyplot").close("all")


def test_a_section_is_at_its_level_with_depth_downward_and_the_samples_beside_it(model):
    samples = pd.DataFrame({"depth": [1, 2], "northing": [5e6 + 100, 5e6 + 290], "easting": [5e5, 5e5]})
    (panel,) = gk.plot.grid(model, samples, along="Northing", at=5_000_125)
    depth, _, east = model.grid_.axes
    np.testing.assert_allclose(panel.images[0].get_array(), grade(depth[:, None], 5_000_125, east))
    assert (panel.get_xlabel(), panel.get_ylabel()) == ("easting", "depth")
    assert (panel.get_title(), panel.get_ylim(), panel.get_aspect()) == (
        "northing = 5000125",
        (12.5, -2.5),
        "auto",
    )
    assert panel.lines[-1].get_xydata().tolist() == [[5e5, 1]]


def test_chosen_levels_are_maps_unless_another_input_is_named(model):
    model.values_[1] = np.nan
    _, north, east = model.grid_.axes
    for panel, level in zip(gk.plot.grid(model, at=[10, 0]), [10, 0], strict=True):
        np.testing.assert_array_equal(
            panel.images[0].get_array().filled(), grade(level, north[:, None], east)
        )
    assert [panel.get_xlabel() for panel in gk.plot.grid(model, along=2, slices=2)] == ["northing"] * 2


def test_a_level_of_time_is_a_date(tmp_path):
    frame = pd.DataFrame({"x": [0, 1], "y": [0, 1], "when": pd.to_datetime(["2024-03-01", "2024-03-03"])})
    gk.GridRegressor(gk.Gaussian(bandwidth=(1, 1, "6h")), shape=3).fit(frame, [0, 1]).save(tmp_path / "m.npz")
    command = ["plot", str(tmp_path / "m.npz"), "--along", "3", "--at", "2024-03-01T06:00"]
    assert main([*command, "-o", str(tmp_path / "p.svg")]) == 0
    assert "when = 2024-03-01T06:00" in (tmp_path / "p.svg").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"at": 11}, "values of depth from 0 to 10, not 11"),
        ({"at": []}, "values of depth"),
        ({"along": "z"}, "one of the inputs depth, northing, easting, not 'z'"),
    ],
)
def test_a_slice_that_is_not_in_the_volume_is_refused(model, options, message):
    with pytest.raises(ValueError, match=message):
        gk.plot.grid(model, **options)
