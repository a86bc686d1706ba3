"""Finding bad samples: single rows, and tracks that agree with themselves."""

import numpy as np
import pandas as pd
import pytest

import gpukern as gk
from bench import surveys
from gpukern.kriging.measurements import Measurements
from gpukern.models.checking.judge import Judge
from gpukern.operations.arguments import Call
from tests import oracle


def hills(X):
    return 100 * np.sin(5 * X[:, 0]) * np.cos(4 * X[:, -1])


@pytest.fixture
def survey(rng):
    X = rng.random((600, 2))
    return X, hills(X) + rng.standard_normal(600)


def tracks(rng, count=40, each=120):
    """Straight lines across the unit square. The first passes through its middle."""
    starts, turns = np.r_[[[0.5, 0.5]], rng.random((count - 1, 2))], rng.random(count) * np.pi
    X = starts[:, None] + np.linspace(-0.5, 0.5, each)[:, None] * np.c_[np.cos(turns), np.sin(turns)][:, None]
    inside = ((X >= 0) & (X <= 1)).all(axis=2)
    return X[inside], np.nonzero(inside)[0]


def test_a_prediction_is_kriging_without_that_sample(survey, backend):
    X, y = (array[:30] for array in survey)
    with Call((), backend) as call:
        judge = Judge(
            call.start(None, 2, 1, needs_float64=True), Measurements(X, y[:, None], np.ones(30)), None
        )
        judge._kernel, judge._noise = 900 * gk.Matern(bandwidth=0.3), 2.0
        predicted, std, _ = judge.left_out(np.ones(30, bool))
    inverse = np.linalg.inv(oracle.matrix(judge._kernel, X, X) + 2 * np.eye(30))
    np.testing.assert_allclose(y - predicted, inverse @ (y - np.median(y)) / inverse.diagonal(), atol=1e-8)
    np.testing.assert_allclose(std, inverse.diagonal() ** -0.5)


def test_good_samples_have_scores_of_about_one_and_none_is_suspect(survey):
    found = gk.check(*survey)
    assert not found.suspect.any()
    assert np.std(found.scores) == pytest.approx(1, abs=0.15)
    np.testing.assert_allclose(found.residuals / found.std, found.scores)


def test_gross_errors_are_found_the_worst_first_in_any_order(survey, rng):
    X, y = survey
    y[[7, 90, 300]] += [15, -9999, 60]
    found = gk.check(X, y)
    assert found.rows.tolist() == [90, 300, 7]
    np.testing.assert_allclose(found.residuals[found.rows], [-9999, 60, 15], atol=4)
    order = rng.permutation(len(y))
    np.testing.assert_array_equal(gk.check(X[order], y[order]).scores, found.scores[order])


def test_a_bad_row_that_is_listed_twice_does_not_vouch_for_itself(survey):
    X, y = survey
    y[5] += 20
    assert gk.check(np.r_[X, X], np.r_[y, y]).rows.tolist() == [5, 605]


def test_a_track_that_disagrees_with_all_that_cross_it_is_found_whole(rng):
    X, track = tracks(rng)
    found = gk.check(X, hills(X) + rng.standard_normal(len(X)) - 200 * (track == 0))
    np.testing.assert_array_equal(found.suspect, track == 0)
    np.testing.assert_array_equal(found.group, np.where(track == 0, 0, -1))
    assert np.median(found.residuals[track == 0]) == pytest.approx(-200, abs=2)


@pytest.mark.full
def test_a_bad_track_is_followed_beyond_the_last_that_crosses_it(rng):
    X, track = tracks(rng)
    ends = X[track == 0][-2:]
    tail = ends[1] + np.arange(1, 60)[:, None] * (ends[1] - ends[0])
    X, bad = np.r_[X, tail], np.r_[track == 0, np.ones(len(tail), bool)]
    found = gk.check(X, hills(X) + rng.standard_normal(len(X)) - 200 * bad)
    np.testing.assert_array_equal(found.suspect, bad)


def test_a_seamount_that_the_tracks_agree_on_is_no_error(rng):
    X, _ = tracks(rng)
    peak = 300 * np.exp(-0.5 * ((X - 0.5) ** 2).sum(axis=1) / 0.03**2)
    assert not gk.check(X, hills(X) + peak + rng.standard_normal(len(X))).suspect.any()


def test_each_target_is_judged_on_its_own_rows(survey):
    X, y = survey
    table = pd.DataFrame({"depth": y, "silt": np.exp(y / 40)})
    table.loc[3, "silt"] *= 4
    table.loc[8, "silt"] = np.nan
    found = gk.check(X, table.add([500, 0]), missing="skip", transform="log")
    assert np.argwhere(found.suspect).tolist() == [[3, 1]]
    assert np.argwhere(np.isnan(found.scores)).tolist() == [[8, 1]]
    assert found.predicted[3, 1] == pytest.approx(np.exp(y[3] / 40), rel=0.1)
    assert found.targets == ("depth", "silt")


def test_a_sample_of_little_weight_may_err_more(survey):
    X, y = survey
    y[:2] += 15
    assert gk.check(X, y, np.r_[0.01, np.ones(599)]).rows.tolist() == [1]


@pytest.mark.full
def test_an_error_in_a_series_of_dates_is_found_and_drawn(rng):
    days = np.datetime64("2021-01-01") + np.arange(200)
    y = np.sin(np.arange(200) / 15) + 0.02 * rng.standard_normal(200) + (np.arange(200) == 77)
    found = gk.check(days[:, None], y)
    assert found.rows.tolist() == [77]
    marks = gk.plot.suspects(found).lines[1]
    assert (marks.get_xdata(), marks.get_label()) == (days[77].astype(float), "1 too high")


@pytest.mark.parametrize("field", [lambda X: 0 * X[:, 0] + 7, lambda X: X @ [3, 4]], ids=["level", "plane"])
def test_exact_values_are_not_suspected_of_their_rounding(field, survey):
    assert not gk.check(survey[0], field(survey[0])).suspect.any()


@pytest.mark.full
def test_a_plateau_is_no_error_but_for_samples_on_its_very_edge(survey):
    X, y = survey
    suspect = gk.check(X, y + 300 * (X[:, 0] > 0.5)).suspect
    assert (np.abs(X[suspect, 0] - 0.5) < len(X) ** -0.5).all()


@pytest.mark.parametrize(
    ("count", "options", "message"),
    [
        (9, {}, "takes 10 different ones, but there are 9"),
        (50, {"threshold": 1}, "at least 3"),
        (50, {"transform": "log"}, r"row \d+ of y.*no logarithm"),
        (50, {"transform": "sqrt"}, "transform must be None or 'log'"),
    ],
)
def test_what_cannot_be_checked_is_refused(count, options, message, survey):
    with pytest.raises(ValueError, match=message):
        gk.check(*(array[:count] for array in survey), **options)


@pytest.mark.full
@pytest.mark.parametrize("count", [5_000, 60_000])
def test_without_its_suspects_terrain_with_gross_errors_maps_as_well_as_clean(count, rng):
    X, y, held_out, _ = terrain = surveys.terrain(count)
    spoiled = np.where(rng.random(count) < 0.01, rng.uniform(y.min(), y.max(), count), y)

    def error(values, weights=None):
        return terrain.error(gk.Kriging().fit(X, values, weights).predict(held_out))

    clean = error(y)
    assert error(spoiled) > 1.15 * clean
    assert error(spoiled, 1.0 - gk.check(X, spoiled).suspect) <= 1.15 * clean
    assert error(y, 1.0 - gk.check(X, y).suspect) <= 1.03 * clean


@pytest.mark.full
def test_the_bad_track_off_baja_is_found(data_dir):
    table = pd.read_csv(data_dir / "baja-bathymetry.csv.xz").to_numpy()
    suspect = gk.check(table[:, :2], table[:, 2]).suspect
    track = (table[:, 0] < 246.8) & (np.abs(table[:, 1] - 24.5) < 0.6) & (table[:, 2] < -5500)
    assert track.sum() > 250
    assert suspect[track].all()
    assert suspect.mean() < 0.02
