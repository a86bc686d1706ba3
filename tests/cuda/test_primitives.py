"""Each primitive on the device agrees with the NumPy backend's statement of it, taken in float64."""

import itertools

import numpy as np
import pytest

import gpukern as gk
from gpukern.backends import cuda
from gpukern.backends.cuda.trees import DeviceRuns
from gpukern.backends.numpy import NumpyBackend
from gpukern.backends.protocol import BLOCK, Lookup, Stencil, no_shift
from gpukern.backends.tree import LEAF, Runs, Tree, levels_above
from gpukern.geometry.tiles import tiles_of
from gpukern.kernels.traits import Rule
from tests import lattices, oracle
from tests.cuda.device import cuda_device
from tools.sass import program

GAUSSIAN = gk.Gaussian(gamma=1)
PLAIN = NumpyBackend()
TOL = {np.float32: 3e-6, np.float64: 1e-13}


@pytest.fixture
def device():
    with cuda_device():
        backend = cuda.start(())
        with backend.active():
            yield backend


def short_runs(rng, rows, samples):
    """Runs of 0 to 200 samples, and a second block that has none."""
    counts = rng.integers(1, 25, size=-(-rows // BLOCK))
    counts[1] = 0
    starts = rng.integers(samples - 200, size=counts.sum())
    return Runs(np.r_[0, counts.cumsum()], starts, starts + 8 * rng.integers(26, size=len(starts)))


def on_device(device, runs):
    found = DeviceRuns(*map(device.upload, runs))
    found.before = device.upload(np.r_[0, np.cumsum(runs.stops - runs.starts)])
    found.longest, found.visited = int(runs.counts().max()), runs.total()
    return found


def scatter(device, stencil, positions, values, lattice):
    binned = device.binned(stencil, device.upload(positions), lattice.shape, lattice.dtype)
    device.scatter(stencil, binned, device.upload(values), lattice)


@pytest.mark.parametrize(
    ("shape", "sides", "columns"),
    [((70, 130), (64, 64), 2), ((9, 11, 20), (5, 6, 17), 3), ((100,), (64,), 1)],
)
def test_outer_sums_each_boxs_own_samples_at_its_nodes(shape, sides, columns, device, rng, dtype):
    axes, tiles = [rng.normal(size=n).astype(dtype) for n in shape], tiles_of(shape, sides)
    X, values = (rng.normal(size=(400, n)).astype(dtype) for n in (len(shape), columns))
    runs, line = short_runs(rng, len(tiles) * BLOCK, 400), program(GAUSSIAN, 1, dtype, True)
    nodes = [device.upload(np.c_[x, 0 * x]) for x in axes]
    given = device.upload(np.c_[X, 0 * X]), device.upload(values), device.listed(runs)
    found = device.to_host(device.outer(line, np.empty(0, dtype), nodes, sides, *given))
    for box, tile in enumerate(tiles):
        own = runs.part(slice(box, box + 1)).indices()
        points = np.stack(
            np.meshgrid(*(x[part] for x, part in zip(axes, tile, strict=True)), indexing="ij"), -1
        )
        K = 2.0 ** -np.square(points[..., None, :].astype(np.float64) - X[own]).sum(axis=-1)
        error = np.abs(np.moveaxis(found[:, *tile], 0, -1) - K @ values[own])
        assert (error <= TOL[dtype] * K @ np.abs(values[own])).all()


def assert_reduces(device, rng, dtype, dim, columns, *, split=False, labels=False, runs=False, **options):
    rows, samples = (rng.normal(size=(n, dim)) * 2 / np.sqrt(dim) for n in (150, 2300))
    if split:
        rows, samples = (np.c_[x, rng.normal(size=x.shape) * 1e-3] for x in (rows, samples))
    arrays = [x.astype(dtype) for x in (rows, samples, rng.normal(size=(2300, columns)))]
    both = tuple(rng.integers(3, size=n, dtype=np.int32) for n in (150, 2300)) if labels else None
    runs = short_runs(rng, 150, 2300) if runs else None
    found = device.reduce(
        program(GAUSSIAN, dim, dtype, split),
        np.zeros(0, dtype),
        *map(device.upload, arrays),
        labels=both and tuple(map(device.upload, both)),
        runs=runs and on_device(device, runs),
        **options,
    )
    exact = [x.astype(np.float64) for x in arrays]
    truth = PLAIN.reduce(
        program(GAUSSIAN, dim, np.float64, split), np.zeros(0), *exact, labels=both, runs=runs, **options
    )
    assert found.sums.dtype == dtype
    scale = np.abs(truth.sums).max(axis=0)
    assert (np.abs(device.to_host(found.sums) - truth.sums) <= 10 * TOL[dtype] * scale).all()
    if truth.shift is None:
        assert found.shift is None
    else:
        shift = np.minimum(truth.shift, no_shift(dtype))
        np.testing.assert_allclose(device.to_host(found.shift), shift, rtol=TOL[dtype], atol=TOL[dtype])


@pytest.mark.full_unless(cell=lambda options: sum(options) in (0, 1, 4))
@pytest.mark.parametrize("options", list(itertools.product([False, True], repeat=4)), ids=str)
def test_reduce_serves_every_combination_of_options(options, device, rng):
    named = dict(zip(["split", "shifted", "moments", "labels"], options, strict=True))
    for runs in (False, True):
        assert_reduces(device, rng, np.float32, 2, 2, runs=runs, **named)


@pytest.mark.full_unless(cell=lambda dim, dtype: (dim in (12, 37)) == (dtype is np.float32))
@pytest.mark.parametrize(
    ("dim", "columns", "options"),
    [
        (3, 19, "runs"),
        (3, 7, "moments shifted"),
        (12, 3, "moments labels"),
        (13, 2, "split shifted moments labels runs"),
        (37, 3, "shifted labels runs"),
        (37, 70, "split shifted"),
    ],
)
def test_reduce_serves_any_width_and_any_number_of_columns(dim, columns, options, device, dtype, rng):
    assert_reduces(device, rng, dtype, dim, columns, **dict.fromkeys(options.split(), True))


@pytest.mark.parametrize("shape", [(21, 30), pytest.param((3, 5, 13), marks=pytest.mark.full)], ids=str)
def test_reduce_gives_the_same_sums_when_told_of_a_grids_lines(shape, device, rng):
    coarse, fine = (
        np.stack(np.meshgrid(*(size * rng.random(n) for n in shape), indexing="ij"), -1) for size in (2, 0.01)
    )
    nodes = np.concatenate([coarse, fine], axis=-1).reshape(-1, 2 * len(shape))
    arrays = [x.astype("f4") for x in (nodes, rng.random((2300, nodes.shape[1])), rng.random((2300, 2)))]
    split = program(GAUSSIAN, len(shape), split=True)
    found = device.reduce(split, np.float32([]), *map(device.upload, arrays), line=shape[-1])
    truth = PLAIN.reduce(split, np.float32([]), *arrays)
    np.testing.assert_allclose(device.to_host(found.sums), truth.sums, rtol=TOL[np.float32])


@pytest.mark.parametrize("dim", [2, 37])
def test_fill_writes_its_window_and_nothing_else(dim, device, dtype, rng):
    X, Y = ((rng.random((n, dim)) / np.sqrt(dim)).astype(dtype) for n in (70, 131))
    whole, rows, samples = device.xp.zeros((72, 134), dtype), device.upload(X), device.upload(Y)
    device.fill(program(GAUSSIAN, dim, dtype), np.zeros(0, dtype), rows, samples, whole[1:-1, 1:-2])
    truth = np.pad(np.exp2(-oracle.sqdist(X, Y)), [(1, 1), (1, 2)])
    np.testing.assert_allclose(device.to_host(whole), truth, rtol=TOL[dtype])


@pytest.mark.parametrize("dim", [1, 30])
def test_a_shift_that_falls_with_every_sample_loses_nothing(dim, device):
    samples = np.zeros((20_000, dim), np.float32)
    samples[:, 0] = np.linspace(30, 29.9, len(samples))
    arrays = np.zeros((1, dim), np.float32), samples, np.ones((len(samples), 1), np.float32)
    found = device.reduce(program(GAUSSIAN, dim), np.float32([]), *map(device.upload, arrays), shifted=True)
    depths = np.square(samples[:, 0]).astype(np.float64)
    assert float(found.shift[0]) == depths.min()
    assert float(found.sums[0, 0]) == pytest.approx(np.exp2(depths.min() - depths).sum(), rel=1e-6)


def test_a_depth_too_large_to_have_a_fraction_still_weighs_one(device):
    arrays = np.float32([[0]]), np.float32([[1.2345678e7], [3e7]]), np.float32([[5], [7]])
    found = device.reduce(program(GAUSSIAN, 1), np.float32([]), *map(device.upload, arrays), shifted=True)
    assert float(found.sums[0, 0]) == 5


@pytest.mark.parametrize("shape", [(1, 1, 1), (70, 37, 130), (129, 16, 64), (3, 5000, 2)], ids=str)
def test_matmul_takes_views_whose_rows_are_apart(shape, device, dtype, rng):
    height, inner, width = shape
    a, b = rng.random((height, inner + 3)).astype(dtype), rng.random((2 * inner, width + 1)).astype(dtype)
    found = device.matmul(device.upload(a)[:, 3:], device.upload(b)[::2, 1:])
    assert found.dtype == dtype
    truth = a[:, 3:].astype(np.float64) @ b[::2, 1:]
    np.testing.assert_allclose(device.to_host(found), truth, rtol=TOL[dtype] / 5)


@pytest.mark.full_unless(cell=lambda columns, dtype: dtype is np.float32 or columns == 5)
@pytest.mark.parametrize(
    ("shape", "width", "columns"),
    [((300,), 16, 1), ((90,), 64, 2), ((41, 70), 16, 2), ((26, 25), 24, 5), ((19, 27, 21), 8, 2)],
    ids=str,
)
def test_scatter_and_gather_on_a_window_of_a_lattice(shape, width, columns, device, dtype, rng):
    stencil = Stencil(width, 60 / width**2)
    low, high = width // 2 - 1, np.array(shape) - width // 2
    positions = np.vstack([rng.uniform(low, high, (1500, len(shape))), [low] * len(shape), high - 1e-9])
    values = rng.random((len(positions), columns)).astype(dtype)
    whole = rng.random((columns, *np.add(shape, 3))).astype(dtype)
    window = (slice(None), *[slice(1, -2)] * len(shape))
    lattice, truth = device.upload(whole), whole.astype(np.float64)

    scatter(device, stencil, positions, values, lattice[window])
    PLAIN.scatter(stencil, positions, values.astype(np.float64), truth[window])
    np.testing.assert_allclose(device.to_host(lattice), truth, rtol=TOL[dtype])
    found = device.gather(stencil, device.upload(positions), lattice[window])
    np.testing.assert_allclose(
        device.to_host(found), PLAIN.gather(stencil, positions, truth[window]), TOL[dtype]
    )


def test_a_million_samples_on_one_lattice_point_sum_as_well_as_one(device):
    stencil, count = Stencil(8, 0.5), 1_000_000
    lattice, truth = device.xp.zeros((1, 8), np.float32), np.zeros((1, 8))
    positions, values = np.full((count, 1), 3.3), np.full((count, 1), 0.1, np.float32)
    scatter(device, stencil, positions, values, lattice)
    PLAIN.scatter(stencil, positions[:1], values[:1], truth)
    np.testing.assert_allclose(device.to_host(lattice), count * truth, rtol=2e-6)


@pytest.mark.parametrize("given", ["f4", "f8", "i2"])
def test_pack_rounds_once_between_strided_arrays(given, device, dtype, rng):
    points = (rng.random((300, 6)) * 100 + 5000).astype(given)
    centre, scale = rng.random(3) + 5050, rng.random(3)
    out = device.xp.zeros((300, 5), dtype)
    device.pack(device.upload(points)[::-1, ::2], centre, scale, out[:, 1:4])
    truth = np.pad((points[::-1, ::2] - centre) * scale, [(0, 0), (1, 1)])
    np.testing.assert_array_equal(device.to_host(out), truth.astype(dtype))


@pytest.mark.parametrize("shape", [(7,), (4, 1, 5)], ids=str)
@pytest.mark.parametrize(("linear", "blank"), [(False, True), (True, False)])
def test_look_up_reads_no_node_that_has_no_weight(shape, linear, blank, device, dtype, rng):
    values = rng.random((np.prod(shape), 3)).astype(dtype)
    values[3] = np.nan
    top, ones = np.array(shape) - 1.0, np.ones(len(shape))
    points = rng.uniform(-0.2, top + 0.2, (300, len(shape)))
    points[:150] = np.round(points[:150]) + 1e-12
    table = Lookup(values, shape, 0 * ones, ones, -0.1 * ones, top + 0.1, 1e-9 * ones, linear, blank)
    found, truth = device.xp.empty((300, 3), dtype), np.empty((300, 3), dtype)
    count = device.look_up(table._replace(values=device.upload(values)), device.upload(points), found)
    assert count == PLAIN.look_up(table, points, truth) > 0
    np.testing.assert_allclose(device.to_host(found), truth, rtol=TOL[dtype])


@pytest.mark.parametrize("stride", [0.07, 3.1])
@pytest.mark.parametrize("inner", [1, 70])
def test_carry_multiplies_as_the_full_matrix_does(stride, inner, device, dtype, rng):
    lattices.assert_carries(device, stride, inner, dtype, rng)


@pytest.mark.parametrize(("shape", "width"), [((90,), 24), ((41, 50), 16), ((12, 17, 21), 8)], ids=str)
def test_scatter_stamps_a_radial_stencil(shape, width, device, dtype, rng):
    lattices.assert_stamps(device, shape, width, dtype, rng)


@pytest.mark.parametrize("count", [1, 9, 2100])
def test_curve_and_boxes_give_the_hosts_tree(count, device, rng):
    points, frame = rng.random((count, 3)), (np.zeros(3), np.full(3, 16000.0), 14)
    places = device.curve(device.upload(points), *frame)
    np.testing.assert_array_equal(device.to_host(places), PLAIN.curve(points, *frame))
    found = device.branched(*device.boxed(device.upload(points), LEAF))
    np.testing.assert_array_equal(
        list(map(device.to_host, found)), PLAIN.branched(*PLAIN.boxed(points, LEAF))
    )


@pytest.mark.parametrize(
    ("rule", "labelled"),
    [(Rule(True, 2.0, 0.5, 0.1), False), (Rule(True, np.inf, cap=9.0), False), (Rule(False, 1.5), True)],
    ids=["growing", "compact", "l1-labelled"],
)
def test_search_keeps_each_sample_that_matters_and_few_others(rule, labelled, device, rng):
    points = rng.random((3001, 2)) * 30
    points = points[np.argsort(PLAIN.curve(points, np.zeros(2), np.full(2, 30.0), 10))]
    labels = (points[:, 0] // 4).astype(np.int32)[: len(points) * labelled]
    low, high = PLAIN.boxed(points, LEAF)
    host = Tree(points, labels, *PLAIN.branched(low, high), levels_above(len(low)))
    low = rng.uniform(-10, 40, (70, 2))
    high = low + rng.random((70, 2))
    tree = Tree(*map(device.upload, host[:4]), host.levels)
    found, farthest = device.search(tree, device.upload(low), device.upload(high), rule)
    runs, fold = Runs(*map(device.to_host, found)), np.square if rule.squared else np.abs

    np.testing.assert_array_equal(device.to_host(found.indices()), runs.indices())
    assert (found.total(), found.longest) == (runs.total(), runs.counts().max())
    assert runs.total() <= 1.05 * PLAIN.search(host, low, high, rule)[0].total() < 70 * len(points) / 4
    for box, bound in enumerate(device.to_host(farthest)):
        kept = runs.part(slice(box, box + 1)).indices()
        assert (np.diff(kept) > 0).all()
        for row in (low[box], high[box], rng.uniform(low[box], high[box])):
            distances = fold(points - row).sum(axis=1)
            assert distances.min() <= bound * (1 + 1e-12)
            if labelled:  # a row that leaves out the label of its nearest sample
                distances[labels == labels[distances.argmin()]] = np.inf
            power = 1 + rule.squared
            assert np.isin(
                np.flatnonzero(distances <= rule.limit(distances.min() ** (1 / power)) ** power), kept
            ).all()
