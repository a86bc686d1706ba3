"""The bandwidth search holds a sample's twins out with it."""

import warnings

import numpy as np
import pytest
from scipy.signal import lfilter

import gpukern as gk
from gpukern.validation import twins
from tests.models.test_bandwidth import held_out_error

pytestmark = pytest.mark.filterwarnings("ignore:.*disagree widely")


def surface(X):
    return np.sin(6 * X[:, 0]) + np.cos(3 * X[:, 1])


def map_error(found, X, y):
    points = gk.Grid([(0, 1), (0, 1)], shape=30).points()
    return np.sqrt(np.mean((gk.smooth(found.kernel, points, X, y) - surface(points)) ** 2))


@pytest.mark.parametrize("options", [{}, {"degree": 1}, {"per_axis": False}], ids=str)
def test_rows_given_twice_change_nothing(hills, rng, options):
    (X, y), order = hills, rng.permutation(400) % 200
    once, twice = gk.select_bandwidth(X, y, **options), gk.select_bandwidth(X[order], y[order], **options)
    assert (*twice.bandwidth, twice.error) == pytest.approx((*once.bandwidth, once.error), rel=1e-4)
    assert (once.places, twice.places) == (None, 200)


def test_the_error_is_that_of_holding_out_all_visits_to_a_station(hills, rng):
    station = rng.integers(60, size=240)
    X, y, weights = (
        hills[0][station],
        hills[1][station, None] + rng.normal(0, 0.05, (240, 2)),
        rng.random(240),
    )
    found = gk.select_bandwidth(X, y, sample_weight=weights)
    expected = [held_out_error(bandwidth, X, y, weights, station) for bandwidth in found.curve.bandwidths]
    np.testing.assert_allclose(found.curve.errors, expected, rtol=1e-8)


@pytest.mark.full_unless(
    cell=lambda scatter, visits: (scatter == 1e-3) == (visits == "uneven") and scatter > 1e-9
)
@pytest.mark.parametrize("scatter", [1e-9, 1e-5, 1e-3])
@pytest.mark.parametrize("visits", ["two", "uneven", "of a few"])
def test_visits_at_nearly_one_place_map_as_well_as_labelled_ones(hills, rng, scatter, visits):
    counts = {"two": 2, "uneven": rng.geometric(0.2, 200), "of a few": 1 + (np.arange(200) < 70)}[visits]
    X, y = (np.repeat(array, counts, axis=0) for array in hills)
    X, y = X + rng.normal(0, scatter, X.shape), y + rng.normal(0, 0.02, len(y))
    labelled = gk.select_bandwidth(X, y, groups=np.repeat(np.arange(200), counts))
    assert map_error(gk.select_bandwidth(X, y), X, y) < 1.1 * map_error(labelled, X, y)


def test_twins_are_found_among_more_samples_than_are_viewed(rng, monkeypatch):
    monkeypatch.setattr(twins, "_VIEWED", 300)
    for stations, visits in ((3000, 2), (30, 200)):
        X = np.repeat(rng.random((stations, 2)), visits, axis=0) + rng.normal(0, 1e-7, (6000, 2))
        labels = twins.find_twins(X, X).labels(6000).reshape(stations, visits)
        assert (labels == labels[:, :1]).all() and labels.max() > 0.8 * stations


@pytest.mark.parametrize("turn", [0, 0.6], ids=["along an axis", "oblique"])
def test_dense_tracks_get_a_kernel_that_bridges_them(rng, turn):
    lines = gk.Grid([(-0.6, 0.6)] * 2, shape=(12, 120)).points() @ [1, 1j] * np.exp(1j * turn)
    X = np.column_stack([lines.real, lines.imag]) + 0.5
    y = surface(X) + lfilter([0.06], [1, -0.95], rng.normal(size=len(X)))  # errors that drift along a track
    found, fooled = gk.select_bandwidth(X, y), gk.select_bandwidth(X, y, groups=range(len(X)))
    assert min(found.bandwidth) > 0.11 / 4  # of the distance between tracks
    assert map_error(found, X, y) < 0.9 * map_error(fooled, X, y)


def test_a_stations_readings_in_time_are_held_out_together_and_keep_their_detail(hills, rng):
    station, day = np.divmod(np.arange(80 * 12), 12)
    X, y = np.column_stack([hills[0][station], day]), hills[1][station] + rng.normal(size=12)[day]
    found = gk.select_bandwidth(X, y)
    assert found.places == 80
    assert found.error == pytest.approx(held_out_error(found.bandwidth, X, y, None, station))
    assert found.bandwidth[:2] == pytest.approx(gk.select_bandwidth(X, y, groups=station).bandwidth[:2], 0.01)
    assert found.bandwidth[2] < 0.5


@pytest.mark.parametrize("dim", [1, 2, 3, 8])
@pytest.mark.parametrize("count", [15, 150, 1500])
def test_scattered_samples_have_no_twins(rng, count, dim):
    even, bell = rng.random((count, dim)), rng.normal(size=(count, dim))
    two_sites, strays = even + 1e5 * (bell[:, :1] > 0), np.where(even[:, :1] < 0.03, 1e4 * bell, bell)
    for X in (even, bell, np.exp(bell), two_sites, strays, even[:, :1] + bell / 100):
        assert twins.find_twins(X, X).labels(count).max() == count - 1


def test_a_lattice_and_a_lone_transect_have_no_twins():
    along = np.linspace(0, 1, 900)
    for X in (gk.Grid([(0, 1)] * 2, shape=(40, 25)).points(), np.column_stack([along, along**2])):
        assert twins.find_twins(X, X).labels(len(X)).max() == len(X) - 1


def test_the_few_levels_of_an_experiment_keep_their_own_means(rng):
    dose, chances = np.repeat([0, 1, 2, 3], 100), np.array([0.1, 0.9, 0.2, 0.8])
    model = gk.KernelRegressor().fit(dose[:, None], rng.random(400) < chances[dose])
    assert model.predict([[0], [1], [2], [3]]) == pytest.approx(chances, abs=0.12)


def replicated(layout, rng, offset=0.0):
    """Readings with independent noise of 0.3, and an offset for each place or series."""
    if layout == "doses":
        group = np.repeat(np.arange(30), 5)
        X = group[:, None] / 29
    elif layout == "stations":
        group = np.repeat(np.arange(80), 4)
        X = rng.random((80, 2))[group]
    elif layout == "factorial":
        group = np.repeat(np.arange(64), 4)
        X = np.column_stack(np.divmod(group, 8)) / 7
    else:
        group = rng.integers(30, size=500)
        X = np.column_stack([group / 29, rng.random(500)])
    errors = rng.normal(0, 0.3, len(X)) + rng.normal(0, offset, group.max() + 1)[group]
    return X, surface(X[:, [0, -1]]) + errors


def has_twins(X, y):
    return twins.find_twins(X, y[:, None]).labels(len(X)).max() + 1 < len(X)


LAYOUTS = ["doses", "stations", "factorial", "ages with a covariate"]


@pytest.mark.full_unless(cell=lambda layout: layout == "doses")
@pytest.mark.parametrize("layout", LAYOUTS)
def test_replicates_are_twins_only_if_they_share_an_offset(layout):
    def share(offset):
        seeds = map(np.random.default_rng, range(100, 140))
        return np.mean([has_twins(*replicated(layout, rng, offset)) for rng in seeds])

    assert share(0) <= 0.1 and share(0.4) >= 0.9


@pytest.mark.parametrize("layout", LAYOUTS)
def test_independent_replicates_get_plain_leave_one_out(rng, layout):
    X, y = replicated(layout, rng)
    found = gk.select_bandwidth(X, y)
    assert found.places is None
    assert found.error == pytest.approx(held_out_error(found.bandwidth, X, y))
    assert found.bandwidth == pytest.approx(gk.select_bandwidth(X, y, groups=range(len(X))).bandwidth, 1e-3)


def test_rare_events_that_tie_are_no_copies_even_in_a_sorted_file(rng):
    age = rng.integers(18, 80, size=5000)
    event = (rng.random(5000) < (age / 200) ** 3).astype(float)
    for rows in (slice(300), np.argsort(event)):
        assert not has_twins(age[rows, None].astype(float), event[rows])


@pytest.mark.parametrize("turn", [0, 0.6], ids=["along an axis", "oblique"])
def test_tracks_with_independent_noise_have_no_twins(rng, turn):
    lines = gk.Grid([(-0.6, 0.6)] * 2, shape=(12, 120)).points() @ [1, 1j] * np.exp(1j * turn)
    X = np.column_stack([lines.real, lines.imag]) + 0.5
    assert not has_twins(X, surface(X) + rng.normal(0, 0.3, len(X)))


@pytest.mark.full_unless(cell=lambda source: source == "mcycle")
@pytest.mark.parametrize("source", ["mcycle", "survey", "doses"])
def test_tied_inputs_get_the_bandwidth_of_statsmodels(table, rng, source):
    from statsmodels.datasets import anes96
    from statsmodels.nonparametric.kernel_regression import KernelReg

    if source == "mcycle":
        x, y = table("mcycle.csv", "times", "accel").T
    elif source == "survey":
        x, y = anes96.load_pandas().data[["age", "income"]].to_numpy().T
    else:
        x, y = replicated("doses", rng)
    with warnings.catch_warnings(action="ignore"):
        peer = KernelReg(y, x, "c", reg_type="lc", bw="cv_ls")
    assert gk.select_bandwidth(x, y).bandwidth == pytest.approx(peer.bw, rel=0.01)


@pytest.mark.full
def test_the_assays_of_a_borehole_share_their_errors(table):
    data = table("babbitt-boreholes.csv.xz", "x", "y", "z", "cu_percent")
    assert twins.find_twins(data[:, :3], data[:, 3:]).series is not None
