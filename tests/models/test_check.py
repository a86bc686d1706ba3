"""Finding bad samples: single rows, and tracks that agree with themselves."""

import numpy as np
import pandas as pd
import pytest

import gpukern as gk
from bench import surveys
from gpukern.kriging.measurements import Measurements
from gpukern.operations.arguments import Call
from gpukern.validation.suspects.judge import Judge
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


def hill(seed, width=0.003, dim=2, count=1, across=slice(None)):
    """Samples of hills and pits in turn, and their true heights. ``across`` one axis, a hill is a ridge."""
    rng = np.random.default_rng(seed)
    X = rng.random((600, dim))
    squares = ((X[:, None] - rng.uniform(0.1, 0.9, (count, dim)))[..., across] ** 2).sum(axis=2)
    heights = 100 * np.exp(-squares / width) @ (-1.0) ** np.arange(count)
    return X, heights + 0.1 * rng.standard_normal(600), heights


def test_a_prediction_is_kriging_without_that_sample_and_its_worst_neighbours(survey, backend):
    X, y = (array[:30] for array in survey)
    with Call((), backend) as call:
        judge = Judge(
            call.start(None, 2, 1, needs_float64=True), Measurements(X, y[:, None], np.ones(30)), None
        )
        judge._kernel, judge._noise = 900 * gk.Matern(bandwidth=0.3), 2.0
        found, neighbours = judge.left_out(np.ones(30, bool))
    K, centred = oracle.matrix(judge._kernel, X, X) + 2 * np.eye(30), y - np.median(y)

    def kriged(sample, without):
        rest = np.setdiff1d(np.arange(30), [sample, *without])
        weights = np.linalg.solve(K[np.ix_(rest, rest)], K[rest, sample])
        return centred[sample] - weights @ centred[rest], (
            K[sample, sample] - weights @ K[rest, sample]
        ) ** 0.5

    for sample in range(30):
        out = [sample]
        for errors, std, least, support in np.array(found)[:, sample].T:
            np.testing.assert_allclose([errors, std], kriged(sample, out), atol=1e-8)
            scores = {other: np.divide(*kriged(other, out)) for other in [sample, *neighbours[sample, :12]]}
            assert least == pytest.approx(min(abs(scores.pop(other)) for other in out), abs=1e-8)
            assert support == pytest.approx(max(0, *np.sign(errors) * np.array([*scores.values()])), abs=1e-8)
            out.append(max(scores, key=lambda other: abs(scores[other])))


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


def test_a_robust_map_keeps_the_top_of_a_clean_hill():
    X, y, heights = hill(0)
    model = gk.GridRegressor(interpolator="kriging", robust=True, shape=200).fit(X, y)
    assert model.suspects_.tolist() == [0]
    assert model.values_.max() > 0.98 * heights.max()


@pytest.mark.full
@pytest.mark.parametrize(
    "shape",
    [
        {},
        {"width": 0.0015},
        {"width": 0.01},
        {"width": 0.002, "count": 5},
        {"width": 0.0003, "across": slice(1)},
        {"width": 1e-4, "dim": 1},
        {"width": 0.015, "dim": 3},
    ],
    ids=["hill", "narrow", "wide", "hills-and-pits", "ridge", "1-D", "3-D"],
)
def test_the_upper_half_of_a_clean_hill_is_not_suspect(shape):
    for seed in range(5):
        X, y, heights = hill(seed, **shape)
        assert not gk.check(X, y).suspect[np.abs(heights) > np.abs(heights).max() / 2].any()


@pytest.mark.full
@pytest.mark.parametrize(("length", "height"), [(1e5, -1e-4), (1e-3, 1e6)])
def test_a_hill_is_kept_and_a_blunder_beside_it_found_in_any_units(length, height):
    X, y, heights = hill(1)
    y[bad := heights.argmin()] += 50
    assert gk.check(length * (X + 40), height * (y + 1000)).rows.tolist() == [bad]


@pytest.mark.parametrize(
    ("seed", "blunder"),
    [
        (0, -60),
        *(pytest.param(seed, size, marks=pytest.mark.full) for seed in (1, 2, 3) for size in (-200, 400)),
    ],
)
def test_a_blunder_on_a_flank_is_found_and_the_hill_is_kept(seed, blunder):
    X, y, heights = hill(seed)
    y[bad := np.abs(heights - 30).argmin()] += blunder
    assert gk.check(X, y).rows.tolist() == [bad]


@pytest.mark.parametrize(
    "blunders", [[50, 50], pytest.param([50, 50, 50], marks=pytest.mark.full), [200, -40, 90, 20]], ids=str
)
def test_blunders_side_by_side_do_not_vouch_for_each_other(blunders, survey):
    X, y = survey
    bad = np.argsort(((X - 0.5) ** 2).sum(axis=1))[: len(blunders)]
    y[bad] += blunders
    assert set(gk.check(X, y).rows) == set(bad)


@pytest.mark.full
@pytest.mark.parametrize(
    "skewed", [lambda g: np.exp(1.5 * g), lambda g: np.maximum(g - 1.4, 0)], ids=["lognormal", "mostly-dry"]
)
def test_the_high_values_of_a_skewed_field_are_not_suspect(skewed):
    for seed in range(4):
        rng = np.random.default_rng(seed)
        X = rng.random((600, 2))
        waves = rng.normal(size=(2, 400)) / 0.08 / np.sqrt(rng.chisquare(3, 400) / 3)
        y = skewed(np.cos(X @ waves + rng.uniform(0, 2 * np.pi, 400)).sum(axis=1) / 200**0.5)
        assert not gk.check(X, y).suspect[np.argsort(y)[-10:]].any()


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
        (50, {"transform": "cube"}, "transform must be one of log"),
    ],
)
def test_what_cannot_be_checked_is_refused(count, options, message, survey):
    with pytest.raises(ValueError, match=message):
        gk.check(*(array[:count] for array in survey), **options)


@pytest.mark.full
@pytest.mark.parametrize("count", [5_000, 60_000])
def test_without_its_suspects_terrain_with_gross_errors_maps_as_well_as_clean(count, rng):
    X, y, held_out, *_ = terrain = surveys.terrain(count)
    spoiled = np.where(rng.random(count) < 0.01, rng.uniform(y.min(), y.max(), count), y)

    def error(values, weights=None):
        return terrain.error(gk.Kriging().fit(X, values, weights).predict(held_out))

    clean = error(y)
    assert error(spoiled) > 1.15 * clean
    assert error(spoiled, 1.0 - gk.check(X, spoiled).suspect) <= 1.15 * clean
    assert error(y, 1.0 - gk.check(X, y).suspect) <= 1.03 * clean


@pytest.mark.full
@pytest.mark.parametrize("name", ["swiss-rainfall.csv", "babbitt-boreholes.csv.xz", "corn-yield.csv.xz"])
def test_leaving_out_the_suspects_costs_a_clean_survey_little(name, data_dir):
    table = pd.read_csv(data_dir / name).drop(columns=["hole", "altitude"], errors="ignore")
    held, X, y = table.pop("held_out").to_numpy() > 0, table.to_numpy()[:, :-1], table.to_numpy()[:, -1]
    survey = surveys.Survey(X[~held], y[~held], X[held], y[held])
    plain = gk.Kriging().fit(*survey[:2])
    robust = gk.Kriging(plain.kernel_, noise=plain.noise_).fit(
        *survey[:2], 1.0 - gk.check(*survey[:2]).suspect
    )
    assert survey.error(robust.predict(survey.held_out)) <= 1.03 * survey.error(
        plain.predict(survey.held_out)
    )


@pytest.mark.full
def test_the_bad_track_off_baja_is_found(data_dir):
    table = pd.read_csv(data_dir / "baja-bathymetry.csv.xz").to_numpy()
    suspect = gk.check(table[:, :2], table[:, 2]).suspect
    track = (table[:, 0] < 246.8) & (np.abs(table[:, 1] - 24.5) < 0.6) & (table[:, 2] < -5500)
    assert track.sum() > 250
    assert suspect[track].all()
    assert suspect.mean() < 0.02
