"""What jobs ask of the bus and the driver. An emulated H100 runs small jobs as it would large ones."""

import copy
import pickle

import numpy as np
import pytest

import gpukern as gk
from gpukern.methods import nearby
from gpukern.methods.lattice import far
from tests import oracle
from tests.cuda.device import watched

pytest.importorskip("cupy")
from tools import ledger

GAUSSIAN, GRID = gk.Gaussian(bandwidth=0.02), gk.Grid([(0, 1), (0, 1)], shape=(90, 100))
#: The points from which a plan is made, or their indices, and a few numbers besides.
PLANNING_BYTES = 1024 * 8 + 2000


@pytest.fixture
def xp():
    with watched(**ledger.H100) as emulator:
        yield emulator


def test_the_ledger_counts_each_kind_of_crossing_wait_and_launch(xp):
    def counts(work):
        found = xp.new_ledger()
        work()
        return found.up, found.down, found.waits, found.launches

    a = xp.arange(100.0)
    mask = a > 3
    assert counts(lambda: xp.asarray(np.ones(5))) == (40, 0, 0, 1)
    assert counts(lambda: a[np.arange(3)]) == (24, 0, 0, 1)
    assert counts(lambda: a[::2].reshape(5, -1).T) == (0, 0, 0, 0)
    assert counts(lambda: (a + 1) * 2) == (0, 0, 0, 2)
    assert counts(a.get) == (0, 800, 1, 0)
    for waiting in (lambda: float(a.max()), lambda: a[mask], mask.nonzero, lambda: xp.flatnonzero(mask)):
        assert counts(waiting) == (0, 8, 1, 1)


@pytest.mark.parametrize(
    ("job", "launches"),
    [
        ("spread", 100),
        ("prepared", 50),
        ("fit", 150),
        ("predict", 20),
        ("nearby", 200),
        ("separable", 150),
        ("max_distance", 200),
        pytest.param("far nodes", 250, marks=pytest.mark.full),
    ],
)
def test_a_job_on_device_arrays_asks_little_and_no_more_for_more_samples(job, launches):
    few, many = (ledger.measure(ledger.WORKLOADS[job], 96, samples)[0] for samples in (30_000, 90_000))
    assert max(many.up, many.down) <= 2 * PLANNING_BYTES and many.waits <= 10 and many.launches <= launches
    assert (many.down, many.waits) == (few.down, few.waits) and many.launches <= few.launches
    assert many.up - few.up in (0, 8)  # the size of one more level of the tree


@pytest.mark.parametrize("kernel", [gk.Exponential(gamma=100), gk.Matern(bandwidth=0.01)], ids=str)
@pytest.mark.parametrize(
    ("side", "samples"), [(1024, 62_500), pytest.param(4096, 10**6, marks=pytest.mark.full)]
)
def test_a_mixture_asks_no_more_than_a_whole_grid_job_may(kernel, side, samples):
    job = ledger.Workload(lambda s: lambda: gk.smooth(kernel, s.grid, s.X, s.y, method="spread"))
    found, _ = ledger.measure(job, side, samples)
    assert max(found.up, found.down) <= 2 * PLANNING_BYTES and found.waits <= 10 and found.launches <= 200


def test_the_direct_method_moves_no_samples_or_nodes_either():
    found, _ = ledger.measure(ledger.WORKLOADS["direct"], 4 * 200, 16 * 30_000)
    assert max(found.up, found.down) < 40_000  # a byte for each node, or a sixth of the samples


@pytest.mark.parametrize(
    "job",
    [
        "periodic",
        "nearest",
        *(pytest.param(j, marks=pytest.mark.full) for j in ("angle", "sphere", "barnes", "idw")),
    ],
)
def test_geometries_and_interpolators_move_no_more_for_more_samples_or_nodes(job):
    workload = ledger.WORKLOADS[job]._replace(shrink=1)
    small, large = (ledger.measure(workload, side, count)[0] for side, count in ((64, 20_000), (200, 50_000)))
    assert large.up + large.down <= small.up + small.down + 2000 and max(small.up, small.down) < 10**6
    assert large.waits == small.waits


def test_points_and_weights_of_zero_stay_on_the_device(xp, rng):
    X, weights = rng.random((20_000, 2), "f4"), rng.integers(2, size=20_000).astype("f4")
    x, w, narrow = xp.asarray(X), xp.asarray(weights), gk.Gaussian(bandwidth=0.001)
    counted = xp.new_ledger()
    found = gk.smooth(narrow, x, x, x[:, 0], sample_weight=w, method="nearby")
    assert max(counted.up, counted.down) <= 2 * PLANNING_BYTES
    kept = X[weights > 0]
    oracle.assert_smooth(found.get()[:9], narrow, X[:9], kept, kept[:, 0], tol=1e-4)


def test_the_far_lattice_stays_on_the_device(xp, monkeypatch, rng):
    monkeypatch.setattr(far, "seconds", lambda *_: 0.0)
    monkeypatch.setattr(nearby, "preparation_seconds", lambda *_: 0.0)
    X, kernel = rng.random((3000, 2), "f4") / 4, gk.Gaussian(bandwidth=0.05)
    x, shapes, lattice = xp.asarray(X), [], far.FarField._lattice
    monkeypatch.setattr(far.FarField, "_lattice", lambda field: shapes.append(field.shape) or lattice(field))
    counted = xp.new_ledger()
    found = gk.smooth(kernel, GRID, x, x[:, 0], method="spread")
    assert counted.down < PLANNING_BYTES + np.prod(shapes[0]) * 2  # its sums take 24 bytes a point
    oracle.assert_smooth(found.get().ravel()[::11], kernel, GRID.points()[::11], X, X[:, 0])


@pytest.mark.parametrize(
    "options",
    [
        {"method": "spread"},
        {"method": "spread", "max_distance": 0.3},
        pytest.param({"method": "separable"}, marks=pytest.mark.full),
    ],
    ids=str,
)
def test_host_arrays_go_up_once_and_the_result_comes_down_once(options, xp, rng):
    """Most nodes are far from the samples, and are computed twice."""
    xp.machine.skipped = ("reduce",)
    X, grid = rng.random((20_000, 2), "f4") / 2, gk.Grid([(0, 1), (0, 1)], shape=150)
    counted = xp.new_ledger()
    found = gk.smooth(GAUSSIAN, grid, X, X[:, 0], backend="cuda", **options)
    assert 0 <= counted.up - 1.5 * X.nbytes < PLANNING_BYTES
    assert 0 <= counted.down - found.nbytes < PLANNING_BYTES


def test_a_model_fitted_on_the_device_stays_there_until_its_table_is_asked_for(xp, rng, tmp_path):
    X, weights = rng.random((500, 2)), rng.integers(3, size=500)
    model = gk.GridRegressor(gk.Gaussian(bandwidth=0.2), shape=100, degree=1, gradients=True, outside="edge")
    truth = copy.copy(model).set_params(backend="numpy").fit(X, X**2, weights)
    x, w = xp.asarray(X), xp.asarray(weights)
    counted = xp.new_ledger()
    model.fit(x, x**2, w)
    found = model.predict(x), model.predict_gradient(x)
    assert max(counted.up, counted.down) < PLANNING_BYTES < truth.values_.nbytes / 10

    np.testing.assert_allclose(found[0].get(), truth.predict(X), atol=1e-9)
    np.testing.assert_allclose(found[1].get(), truth.predict_gradient(X), atol=1e-7)
    assert type(model.values_) is np.ndarray
    model.save(tmp_path / "model.npz")
    for twin in (model, gk.load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(twin.predict(X), found[0].get())
        np.testing.assert_allclose(twin.gradients_, truth.gradients_, atol=1e-7)
    model.values_[:] = 0
    assert not model.predict(x).get().any()


@pytest.mark.full
def test_a_table_too_large_for_the_card_is_fitted_to_the_host(rng):
    X = rng.random((20, 2), "f4")
    with watched(memory=1 << 20) as xp:
        x = xp.asarray(X)
        model = gk.GridRegressor(gk.Gaussian(bandwidth=0.3), shape=520, method="direct").fit(x, x[:, 0])
    assert type(vars(model)["values_"]) is np.ndarray
    nodes = model.grid_.points()[::999]
    oracle.assert_smooth(model.values_.ravel()[::999], model.kernel_, nodes, X, X[:, 0])


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda x: (x[:, 0], x[:, 0], None), "2D array"),
        (lambda x: (x, x[1:, 0], None), "y has 8 rows, for 9 samples"),
        (lambda x: (x, x[:, 0] * np.nan, None), "y must be finite, but row 0 holds NaN"),
        (lambda x: (x, x[:, 0], -x[:, 0]), "must not be negative"),
    ],
)
def test_a_fit_on_the_device_refuses_bad_arrays(spoil, message, xp, rng):
    model = gk.GridRegressor(GAUSSIAN, shape=9)
    with pytest.raises(ValueError, match=message):
        model.fit(*spoil(xp.asarray(rng.random((9, 2)))))
    assert not hasattr(model, "values_") and not hasattr(model, "n_features_in_")


@pytest.mark.full
def test_the_tools_print_a_line_for_each_job_asked_for(capsys):
    estimate = pytest.importorskip("tools.estimate")
    for tool, columns in ((ledger, 8), (estimate, 8)):
        tool.main(["direct", "predict", "--side", "64", "--samples", "2000", "--repeats", "1"])
        _, *lines = (line.split() for line in capsys.readouterr().out.splitlines())
        assert [(line[0], len(line)) for line in lines] == [("direct", columns), ("predict", columns)]
    pairs = 256**2 * 10_000
    seconds = estimate.estimate(ledger.WORKLOADS["direct"], 4 * 256, 16 * 10_000, 1).arithmetic
    assert pairs / seconds == pytest.approx(0.7 * 132 * 16 * 1.98e9)  # one special-function result a pair


def test_a_replay_runs_the_hosts_code_and_none_of_the_emulators(xp, rng):
    x, runs = xp.asarray(rng.random((500, 2), "f4")), []

    def job():
        counted = xp.new_ledger()
        found = gk.smooth(GAUSSIAN, GRID, x, x[:, 0], method="spread")
        runs.append((counted.launches > 0, found.shape))

    job()
    assert ledger.replayed(job, 2) > 0
    assert runs[1:] == [(True, GRID.shape), (False, GRID.shape), (False, GRID.shape)]


@pytest.mark.parametrize("method", ["exact", "patches"])
def test_a_kriged_grid_uploads_no_nodes_and_comes_down_once(method, xp, rng):
    X, grid = rng.random((90, 2)), gk.Grid([(-0.2, 1.2), (0, 1)], shape=(150, 120))
    model = gk.Kriging(gk.Matern(bandwidth=0.2), 0.01, "linear", method=method, backend="numpy")
    truth = model.fit(X, np.sin(5 * X[:, 0])).predict(grid, return_std=True)
    counted = xp.new_ledger()
    found = model.set_params(backend="cuda").predict(grid, return_std=True)
    assert counted.up < 8 * grid.size and 0 <= counted.down - 16 * grid.size < 100 and counted.waits <= 10
    np.testing.assert_allclose(found, truth, rtol=0, atol=1e-10)


def test_a_turned_kernel_shares_no_offsets_along_a_grids_lines(xp, rng):
    X, kernel = rng.random((50, 2), "f4"), gk.Gaussian(bandwidth=(0.3, 0.1), angle=30)
    found = gk.smooth(kernel, GRID, X, X[:, 0], method="direct", backend="cuda")
    oracle.assert_smooth(found.ravel(), kernel, GRID.points(), X, X[:, 0])


@pytest.mark.parametrize("method", ["exact", pytest.param("patches", marks=pytest.mark.full)])
def test_realizations_upload_no_nodes_and_come_down_once(method, xp, rng):
    xp.machine.skipped = ("reduce", "factor", "krige", "matmul", "fill")
    X, counts = rng.random((90, 2)), []
    model = gk.Kriging(gk.Matern(bandwidth=0.2), 0.01, method=method, backend="numpy").fit(X, X[:, 0])
    for side in (20, 60):
        counted = xp.new_ledger()
        found = model.set_params(backend="cuda").simulate(gk.Grid([(0, 1)] * 2, shape=side), 30)
        counts.append((counted.up, counted.down - found.nbytes, counted.waits))
    assert all(many <= few for few, many in zip(*counts, strict=True)) and counts[1][2] <= 15
