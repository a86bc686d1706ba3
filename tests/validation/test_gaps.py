"""The error at the rows that gap folds score is the map's own."""

import functools

import numpy as np
import pytest
from scipy.interpolate import RegularGridInterpolator
from scipy.spatial import KDTree

import gpukern as gk
from gpukern.validation.gaps import gap_folds
from gpukern.validation.twins import find_twins

FACTOR = 1.4
#: About what a fit finds for the terrain, in its cells. One kernel serves every layout.
TERRAIN = 6000 * gk.Matern(nu=0.5, bandwidth=120) + 5000 * gk.Matern(nu=1.5, bandwidth=8)
#: The cases that are known to fall just short.
MISSES = {
    (
        "lines",
        20_000,
        24,
        "kriging",
    ): "0.71: a hole in a line cannot show that the ground is rougher across it",
    ("tracks", 400, 22, "kriging"): "0.70: eight tracks leave few wide gaps to judge by",
}


@functools.cache
def terrain():
    from matplotlib.cbook import get_sample_data

    with get_sample_data("jacksboro_fault_dem.npz") as model:
        heights = model["elevation"][:344, :344].astype(float)
    return RegularGridInterpolator([np.arange(344)] * 2, heights)


def layout(kind, count, rng):
    """About so many places in the unit square."""
    if kind == "random":
        return rng.random((count, 2))
    if kind == "clusters":
        clusters = int(count**0.5)
        X = rng.random((clusters, 2))[rng.integers(clusters, size=count)]
        X += rng.normal(0, 0.1 / clusters**0.5, X.shape)
    elif kind == "lines":
        lines = max(6, count // 400)
        across = (np.arange(lines) + rng.normal(0.5, 0.1, lines)) / lines
        along = np.linspace(0, 1, count // lines)
        X = np.column_stack([np.repeat(across, len(along)), np.tile(along, lines)])
    else:
        tracks = max(8, count // 300)
        heading = np.pi * rng.random(tracks)
        along = np.linspace(-0.7, 0.7, 3 * count // tracks // 2)[:, None, None]
        X = (rng.random((tracks, 2)) + along * np.column_stack([np.cos(heading), np.sin(heading)])).reshape(
            -1, 2
        )
    return X[((X >= 0) & (X <= 1)).all(axis=1)]


def nodes_among(X, rng):
    return rng.uniform(X.min(axis=0), X.max(axis=0), (2000, X.shape[1]))


def kriging(kernel, noise):
    return lambda points, X, y: gk.Kriging(kernel, noise).fit(X, y).predict(points)


def smooth(X, y):
    return functools.partial(gk.smooth, gk.select_bandwidth(X, y).kernel)


def stated_over_true(predict, X, y, nodes, truth, lengths=None):
    folds = gap_folds(X, nodes, find_twins(X, y[:, None]).labels(len(X)), lengths)
    stated = sum(
        weights @ (predict(X[scored], X[~held], y[~held]) - y[scored]) ** 2 for held, scored, weights in folds
    )
    return np.sqrt(stated / np.mean((predict(nodes, X, y) - truth) ** 2))


@pytest.mark.filterwarnings("ignore:.*(disagree widely|end of the range)")
@pytest.mark.full_unless(
    cell=lambda kind, count, seed, method: (kind, count, seed, method) == ("clusters", 400, 20, "kriging")
)
@pytest.mark.parametrize("method", ["kriging", "smooth"])
@pytest.mark.parametrize(("count", "seed"), [(400, 20), (400, 21), (400, 22), (3000, 23), (20_000, 24)])
@pytest.mark.parametrize("kind", ["random", "clusters", "lines", "tracks"])
def test_the_stated_error_of_terrain_is_the_true_one(request, kind, count, seed, method):
    if reason := MISSES.get((kind, count, seed, method)):
        request.applymarker(pytest.mark.xfail(reason=reason, raises=AssertionError))
    rng = np.random.default_rng(seed)
    X = 343 * layout(kind, count, rng)
    y, nodes = terrain()(X), nodes_among(X, rng)
    predict = kriging(TERRAIN, 0.3) if method == "kriging" else smooth(X, y)
    assert 1 / FACTOR < stated_over_true(predict, X, y, nodes, terrain()(nodes)) < FACTOR


@pytest.mark.full
@pytest.mark.filterwarnings("ignore:.*disagree widely")
@pytest.mark.parametrize("method", ["kriging", "smooth"])
def test_walker_lakes_clusters_in_rich_ground_do_not_speak_for_the_map(data_dir, rng, method):
    from pandas import read_csv

    samples, truth = (
        read_csv(data_dir / name).to_numpy(float) for name in ("walker-samples.csv", "walker-truth.csv.xz")
    )
    X, y = samples[:, :2], samples[:, 2]
    truth = rng.choice(
        truth[((truth[:, :2] >= X.min(axis=0)) & (truth[:, :2] <= X.max(axis=0))).all(1)], 5000
    )
    if method == "kriging":
        model = gk.Kriging(stationary=True).fit(X, y)
        predict = kriging(model.kernel_, model.noise_)
    else:
        predict = smooth(X, y)
    assert 1 / FACTOR < stated_over_true(predict, X, y, truth[:, :2], truth[:, 2]) < FACTOR


@pytest.mark.full
@pytest.mark.parametrize("given", [False, True], ids=["unaided", "with lengths"])
@pytest.mark.parametrize("kind", ["bursts in 1-D", "boreholes", "stations and days"])
def test_the_stated_error_holds_on_other_numbers_of_axes_and_in_mixed_units(rng, kind, given):
    if kind == "bursts in 1-D":
        X, lengths = rng.random((80, 1)).repeat(8, axis=0) + rng.normal(0, 5e-4, (640, 1)), np.array([0.03])
    else:
        sides = [1000, 1000, 200] if kind == "boreholes" else [5e5, 5e5, 30]
        X = (
            np.column_stack([rng.random((40, 2)).repeat(20, axis=0), np.tile(np.linspace(0, 1, 20), 40)])
            * sides
        )
        lengths = np.multiply(sides, [0.4, 0.4, 0.15])
    nodes = nodes_among(X, rng)[:700]
    scaled = np.vstack([X, nodes]) / lengths
    covariance = np.exp(-np.linalg.norm(scaled[:, None] - scaled, axis=2))
    y, truth = np.split(np.linalg.cholesky(covariance) @ rng.normal(size=len(scaled)), [len(X)])
    predict = kriging(1.0 * gk.Matern(nu=0.5, bandwidth=lengths), 1e-6)
    assert 1 / FACTOR < stated_over_true(predict, X, y, nodes, truth, lengths if given else None) < FACTOR


def assert_sound(folds, twins):
    assert sum(fold.weights.sum() for fold in folds) == pytest.approx(1)
    for held, scored, weights in folds:
        assert held[scored].all() and (weights > 0).all() and len(scored) == len(weights)
        assert not set(twins[held]) & set(twins[~held])
        assert len(set(twins[held])) <= len(set(twins[~held]))


@pytest.mark.parametrize("reach", [0, 100], ids=["among the samples", "far beyond"])
@pytest.mark.parametrize("dim", [1, 2, 3])
@pytest.mark.parametrize("count", [2, 12, 100])
def test_twins_and_duplicates_stay_together_and_half_of_the_places_stay_in(rng, count, dim, reach):
    place = np.r_[:count, rng.integers(count, size=count)]
    X, nodes = rng.random((count, dim))[place], rng.uniform(-reach, 1 + reach, (100, dim))
    assert_sound(gap_folds(X, nodes, np.arange(len(X))), place)
    assert_sound(gap_folds(X + rng.normal(0, 1e-6, X.shape), nodes, 7 * place), place)


def test_there_are_no_folds_if_nothing_can_be_held_out(rng):
    X = rng.random((12, 2))
    assert gap_folds(np.ones((12, 2)), X, np.arange(12)) == []
    assert gap_folds(X / 1000, X, np.zeros(12, int)) == []
    assert gap_folds(X, X[:0], np.arange(12)) == []


def test_a_constant_axis_and_nodes_on_the_samples_do_no_harm():
    X = np.column_stack([np.arange(30, dtype=np.float32), np.full(30, 5e6, np.float32)])
    assert_sound(gap_folds(X, X, np.arange(30)), np.arange(30))


def test_a_dense_cluster_weighs_as_much_as_its_area(rng):
    X = np.vstack([rng.random((300, 2)), 0.2 * rng.random((1200, 2))])
    folds = gap_folds(X, nodes_among(X, rng), np.arange(1500))
    assert sum(weights @ (X[scored] < 0.2).all(axis=1) for _, scored, weights in folds) < 2 * 0.2**2


def test_whole_lines_are_cut_since_no_node_is_a_whole_spacing_from_them(rng):
    X = gk.Grid([(0, 1)] * 2, shape=(10, 200)).points()
    nodes = nodes_among(X, rng)
    folds = gap_folds(X, nodes, np.arange(2000) // 200)
    gap = sum(weights @ KDTree(X[~held]).query(X[scored])[0] for held, scored, weights in folds)
    assert 1 / FACTOR < gap / KDTree(X).query(nodes)[0].mean() < FACTOR  # whole lines would give 4


def test_many_samples_get_three_folds_and_always_the_same(rng):
    X = layout("clusters", 20_000, rng)
    nodes = nodes_among(X, rng)[:300]
    first, second = (gap_folds(X, nodes, np.arange(len(X))) for _ in range(2))
    assert len(first) == 3
    np.testing.assert_equal(first, second)
