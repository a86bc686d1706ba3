"""The variogram's numbers, against every pair counted one by one."""

import itertools

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure

import gpukern as gk
from gpukern.cli import main
from gpukern.plot import directions
from tests import oracle
from tests.kriging.fields import field


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    pyplot.close("all")


def fitted(kernel, X, y, noise=0.1, **options):
    return gk.Kriging(kernel, noise, backend="numpy", **options).fit(X, y)


def legend(ax):
    return " | ".join(text.get_text() for text in [ax.get_legend().get_title(), *ax.get_legend().get_texts()])


def assert_pairs(ax, y, lags, kept, count=15, row=0):
    """``lags`` and ``kept`` are square, with an entry for each ordered pair of samples."""
    edges, halves = np.linspace(0, ax.get_xlim()[1], count + 1), np.subtract.outer(y, y) ** 2 / 2
    classes = [np.triu(kept & (low < lags) & (lags <= high)) for low, high in itertools.pairwise(edges)]
    dots = [(lags[own].mean(), halves[own].mean()) for own in classes if own.sum() >= 10]
    assert len(dots) > 3
    np.testing.assert_allclose(ax.lines[2 * row].get_xydata(), dots, rtol=1e-6)
    counts = [text.get_text() for text in ax.texts if text.get_text()[0].isdigit()][row * count :][:count]
    for text, own in zip(counts, classes, strict=True):
        assert float(text.replace("k", "e3")) == pytest.approx(own.sum(), rel=0.05 * ("k" in text))


def test_it_has_equal_lags_from_zero_and_states_nugget_sill_and_range(rng):
    X, kernel = 1000 * rng.random((150, 2)), 2 * gk.Spherical(bandwidth=300)
    y = field(rng, kernel, X, 0.1)
    ax = gk.plot.variogram(fitted(kernel, X, y))
    assert (ax.get_xscale(), ax.get_yscale(), ax.get_ylim()[0]) == ("linear", "linear", 0)
    assert ax.get_xlim() == pytest.approx((0, np.hypot(*np.ptp(X, axis=0)) / 3))
    assert_pairs(ax, y, np.linalg.norm(X[:, None] - X, axis=2), True)
    distances, curve = ax.lines[1].get_data()
    r = np.minimum(distances / 300, 1)
    assert r[0] == 0
    np.testing.assert_allclose(curve, 0.1 + 2 * (1.5 * r - 0.5 * r**3))
    assert legend(ax) == "nugget 0.1, sill 2.1 | all directions: range 300"
    range_mark, nugget, sill = (marks.get_segments()[0][0] for marks in ax.collections)
    assert (range_mark[0], nugget[1], sill[1]) == pytest.approx((300, 0.1, 2.1), rel=1e-4)


def test_directions_are_drawn_together_without_the_trend(rng):
    X, kernel = rng.random((300, 2)), 2 * gk.Exponential(bandwidth=(0.1, 0.03), angle=30)
    y = field(rng, kernel, X, 0.1) + 50 * X[:, 0]
    model = fitted(kernel, X, y, trend="linear")
    ax = gk.plot.variogram(model, angle=[30, 120], lags=8, max_lag=0.4)
    steps = (X[:, None] - X) @ [1, 1j]
    for row, turn in enumerate([30, 120]):
        off = np.abs((np.angle(steps, deg=True) - turn + 90) % 180 - 90)
        assert_pairs(ax, y - X @ model.trend_[1:], np.abs(steps), off <= 22.5, 8, row)
    # An exponential has 5% left at log(20) = 2.996 bandwidths.
    assert legend(ax).endswith("30°: practical range 0.3 | 120°: practical range 0.0899")
    one_by_one = Figure().subplots()
    for turn in (30, 120):
        assert gk.plot.variogram(model, angle=turn, lags=8, max_lag=0.4, ax=one_by_one) is one_by_one
    assert legend(one_by_one) == legend(ax)


def stations(rng):
    """A day number, and the place of one of 30 stations in kilometres, for 25 days."""
    places = np.repeat(
        gk.Grid([(0, 500), (0, 400)], shape=(6, 5)).points() + rng.normal(0, 9, (30, 2)), 25, 0
    )
    return np.c_[places, np.tile(np.arange(25.0), 30)], rng.normal(size=750)


@pytest.mark.parametrize("scale", [(1, 1, 1), (1e3, 1e3, 1), (1e-2, 1e-2, 86400)])
def test_space_and_time_have_a_panel_each_in_any_units(scale, rng):
    X, y = stations(rng)
    X = X * scale
    model = fitted(gk.Exponential(bandwidth=np.array([200, 200, 3]) * scale), X, y)
    on_map, in_time = gk.plot.variogram(model)
    apart, later = np.linalg.norm(X[:, None, :2] - X[:, :2], axis=2), np.abs(X[:, None, 2] - X[:, 2])
    assert_pairs(on_map, y, apart, later == 0)
    assert_pairs(in_time, y, later * (1 - 1e-12), apart == 0)
    assert legend(gk.plot.variogram(model, angle=[(0, 90)])) == legend(in_time)
    assert legend(gk.plot.variogram(model, ax=Figure().subplots())) == legend(on_map)


def test_dates_are_found_in_any_column_and_counted_in_days(rng):
    X, y = stations(rng)
    frame = pd.DataFrame({"when": pd.to_datetime(X[:, 2], unit="D"), "$x$": X[:, 0], "y": X[:, 1]})
    model = fitted(gk.Spherical(bandwidth=("3d", 200, 200)), frame, y)
    on_map, in_time = gk.plot.variogram(model, max_lag=(300, "10d"))
    assert (in_time.get_xlabel(), in_time.get_xlim()) == ("distance along when (d)", (0, 10))
    assert "along when: range 3\n$x$ within" in legend(in_time) and "range 200" in legend(on_map)
    assert not in_time.get_legend().get_texts()[0].get_parse_math()
    with pytest.raises(ValueError, match=r"dip 45° runs across axes in different units: .* when in dates"):
        gk.plot.variogram(model, angle=[(0, 45)])


def test_a_section_of_distance_and_depth_is_no_map(rng):
    X = pd.DataFrame(gk.Grid([(0, 200), (0, 200)], shape=(9, 40)).points(), columns=["distance", "depth"])
    model = fitted(gk.Spherical(bandwidth=(80, 20)), X, rng.normal(size=360))
    across, down = gk.plot.variogram(model)
    assert "along distance: range 80" in legend(across) and "along depth: range 20" in legend(down)
    assert legend(gk.plot.variogram(model, angle=90)) == legend(down)


def test_a_direction_that_dips_with_the_layers_differs_least(rng):
    X, kernel = rng.random((900, 3)), gk.Spherical(bandwidth=(2, 2, 0.2), angle=(30, 35, 0))
    model = fitted(kernel, X, field(rng, kernel, X, 0.01), 0.01)
    ax = gk.plot.variogram(model, angle=[(30, 35), (30, -55)], max_lag=0.5)
    along, across = (np.median(line.get_ydata()) for line in ax.lines[::2])
    assert along < 0.4 * across
    assert "30°, dip 35°: range 2\n" in legend(ax) and "30°, dip -55°: range 0.2\n" in legend(ax)


def test_crosses_show_what_the_model_expects_of_pairs_that_stray_from_the_direction(rng):
    X, kernel = rng.random((60, 2)), gk.Spherical(bandwidth=(5, 0.1))
    ax = gk.plot.variogram(fitted(kernel, X, X[:, 0]), angle=0, lags=1, max_lag=0.4)
    steps = (X[:, None] - X) @ [1, 1j]
    kept = (np.abs(steps) <= 0.4) & (steps.real > 0) & (np.abs(np.angle(steps, deg=True)) <= 22.5)
    ((_, cross),) = ax.collections[0].get_offsets()
    assert cross == pytest.approx(1.1 - oracle.matrix(kernel, X, X)[kept].mean())
    assert cross > 2 * ax.lines[1].get_ydata().max() and legend(ax).endswith("the model, for the same pairs")


def test_of_too_many_pairs_some_are_taken_and_that_is_said(rng, monkeypatch):
    monkeypatch.setattr(directions, "_MOST_PAIRS", 20_000)
    X = rng.random((900, 2))
    ax = gk.plot.variogram(fitted(gk.Matern(bandwidth=0.3), X, rng.normal(0, 3, 900)))
    assert "of 900 samples" in legend(ax)
    assert np.median(ax.lines[0].get_ydata()) == pytest.approx(9, rel=0.25)


def test_a_long_series_is_shown_where_its_curve_rises(rng):
    ax = gk.plot.variogram(
        fitted(gk.Spherical(bandwidth=20), np.arange(1500.0)[:, None], rng.normal(size=1500))
    )
    assert 20 < ax.get_xlim()[1] < 60


def test_a_model_with_no_sill_states_none(rng):
    X = rng.random((60, 2))
    ax = gk.plot.variogram(fitted(gk.Linear() + gk.Matern(bandwidth=0.3), X, X[:, 0]))
    assert legend(ax) == "nugget 0.1 | all directions"


def test_what_cannot_be_drawn_is_named(rng):
    X = rng.random((40, 2))
    model = fitted(gk.Matern(bandwidth=0.3), X, X[:, 0])
    for options, message in [
        ({"angle": [(0, 90)]}, "dips, but the samples have only two axes"),
        ({"angle": [(0, 1, 2)]}, "a turn, or a turn and a dip"),
        ({"angle": np.nan}, "angle must be finite"),
        ({"angle": []}, "no direction"),
        ({"lags": 0}, "lags must be"),
        ({"max_lag": -1}, "max_lag must be positive"),
        ({"max_lag": (1, 2)}, "max_lag has 2 values"),
    ]:
        with pytest.raises(ValueError, match=message):
            gk.plot.variogram(model, **options)
    with pytest.raises(ValueError, match="samples at different places"):
        gk.plot.variogram(fitted(gk.Matern(bandwidth=0.3), X * 0, X[:, 0]))
    with pytest.raises(ValueError, match="is a direction in the plane"):
        gk.plot.variogram(fitted(gk.Matern(bandwidth=30), X, X[:, 0], geometry=gk.Sphere()), angle=30)
    with pytest.raises(TypeError, match="must be a fitted Kriging"):
        gk.plot.variogram(gk.Kriging())


def test_the_command_line_takes_directions_and_keeps_names_and_dates(rng, tmp_path, monkeypatch, capsys):
    (X, y), drawn = stations(rng), []
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("gpukern.interface.files.save_picture", lambda axes, *_: drawn.extend(axes))
    days = pd.to_datetime(X[:, 2], unit="D")
    pd.DataFrame({"x": X[:, 0], "y": X[:, 1], "day": days, "pm": y}).to_csv("s.csv", index=False)
    build = "build s.csv --inputs x,y,day --targets pm --interpolator kriging --shape 3 --no-assess -o m.npz"
    assert main(f"{build} --kernel spherical --bandwidth 200,100,3d --noise 0.5".split()) == 0
    plot = "plot m.npz --samples s.csv -o v.png --direction 0 --direction -90 --direction 0,90"
    assert main(f"{plot} --kind variogram --lags 5 --max-lag 250,10d".split()) == 0
    on_map, in_time = drawn
    assert "0°: range 200\nday within" in legend(on_map) and "-90°: range 100" in legend(on_map)
    assert in_time.get_title() == "Variogram of pm" and "along day: range 3\n" in legend(in_time)
    assert_pairs(in_time, y, np.abs(X[:, None, 2] - X[:, 2]), X[:, None, 0] == X[:, 0], 5)
    assert main(plot.split()) != 0
    assert "--direction does not apply to --kind map" in capsys.readouterr().err
