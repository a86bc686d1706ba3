"""Memory, streams and launches: seen on emulated cards, whose size and record of work a test controls."""

import numpy as np
import pytest

import gpukern as gk
from gpukern.backends import cuda
from gpukern.backends.cuda import card, launcher, transfers
from gpukern.backends.protocol import Stencil
from tests import oracle
from tests.cuda.device import cuda_device, emulated, watched
from tools.sass import program

GAUSSIAN = gk.Gaussian(gamma=20)
DIRECT = {"backend": "cuda", "method": "direct"}


def logged(xp, *names):
    return [entry for entry in xp.machine.log if entry[0] in names]


def test_samples_results_and_matrices_larger_than_the_device_stream_through_it(rng):
    few, many = rng.random((9, 2)), rng.random((150_000, 2))
    with emulated(memory=1 << 20):
        oracle.assert_smooth(gk.smooth(GAUSSIAN, few, many, many, **DIRECT), GAUSSIAN, few, many, many)
        oracle.assert_sum(gk.kernel_sum(GAUSSIAN, many, few, few, **DIRECT), GAUSSIAN, many, few, few)
        X = many[:700]
        oracle.assert_matrix(gk.kernel_matrix(GAUSSIAN, X, backend="cuda"), GAUSSIAN, X, X)


@pytest.mark.parametrize("job", ["matrix", "rows", "samples", "direct", "spread", "separable", "nearby"])
def test_device_memory_stays_within_the_budget_and_is_all_returned(job, rng):
    few, many, budget = rng.random((121, 2), "f4"), rng.random((60_000, 2), "f4"), 1_000_000
    settings, k = {"backend": "cuda", "memory": budget}, gk.Gaussian(bandwidth=0.02)
    with emulated(processors=132) as xp:
        if job == "matrix":
            gk.kernel_matrix(k, many[:1500], **settings)
        elif job in ("rows", "samples"):
            rows, samples = (many, few) if job == "rows" else (few, many)
            gk.smooth(k, rows, samples, samples, method="direct", **settings)
        else:
            grid = gk.Grid([(0, 1), (0, 1)], shape=(150, 150))
            gk.smooth(k, grid, many[:1000], many[:1000, 0], method=job, **settings)
        assert budget / 20 < xp.machine.peak <= budget
        assert xp.machine.used == 0


@pytest.mark.parametrize("method", ["direct", "spread", "separable", "nearby"])
def test_running_out_of_memory_shrinks_the_tile_and_goes_on(method, rng):
    grid, Y = gk.Grid([(0, 1), (0, 1)], shape=(200, 200)), rng.random((200, 2))
    with emulated(memory=1 << 20, processors=132):
        found = gk.smooth(GAUSSIAN, grid, Y, Y[:, 0], method=method, backend="cuda", memory="1GB")
    oracle.assert_smooth(found.ravel()[::7], GAUSSIAN, grid.points()[::7], Y, Y[:, 0])


@pytest.mark.parametrize("method", ["spread", pytest.param("direct", marks=pytest.mark.full)])
def test_a_mask_and_a_result_too_large_for_the_device_stay_on_the_host(method, rng):
    grid, Y = gk.Grid([(0, 1), (0, 1)], shape=(300, 250)), rng.random((50, 2))
    with emulated(memory=1 << 20, processors=132):
        found = gk.smooth(GAUSSIAN, grid, Y, Y[:, 0], 0.1, method=method, backend="cuda", memory="1GB")
    truth = gk.smooth(GAUSSIAN, grid, Y, Y[:, 0], 0.1, method="direct", backend="numpy")
    assert 0.05 < np.isnan(truth).mean() < 0.5
    np.testing.assert_allclose(found, truth, rtol=0, atol=1e-11)


def test_running_out_of_memory_shrinks_a_matrixs_tile_too(rng):
    X = rng.random((600, 2))
    with emulated(memory=1 << 20):
        oracle.assert_matrix(gk.kernel_matrix(GAUSSIAN, X, backend="cuda", memory="1GB"), GAUSSIAN, X, X)


def test_so_does_the_plain_memory_error_of_cupys_sort(rng):
    def argsort(cells, kind):
        if len(cells) > 1000:
            raise MemoryError("std::bad_alloc")
        return cells.argsort(kind=kind)

    grid, Y = gk.Grid([(0, 1), (0, 1)], shape=(9, 9)), rng.random((3000, 2), "f4")
    with emulated() as xp:
        xp.argsort = argsort
        found = gk.smooth(GAUSSIAN, grid, Y, Y[:, 0], method="spread", backend="cuda")
    oracle.assert_smooth(found.ravel(), GAUSSIAN, grid.points(), Y, Y[:, 0])


def test_free_memory_counts_what_the_pool_holds_and_keeps_its_limit():
    with emulated(memory=1 << 20) as xp:
        backend, held = cuda.start(()), xp.empty(1 << 18, "u1")
        xp.empty(1 << 19, "u1")  # dropped, but the pool keeps it from the driver
        assert xp.cuda.runtime.memGetInfo()[0] == 1 << 18
        assert backend.free_memory() == (1 << 20) - held.nbytes
        xp.get_default_memory_pool().set_limit(1 << 19)
        assert backend.free_memory() == 1 << 18


def test_copies_have_their_own_streams_and_the_host_runs_ahead_of_them(rng):
    X = rng.random((600, 2))
    with watched() as xp:
        gk.kernel_sum(GAUSSIAN, X[:9], rng.random((100_000, 2)), np.ones(100_000), memory="4MB", **DIRECT)
        large = [stream for _, stream, size in logged(xp, "upload") if size > transfers.SMALL_BYTES]
        assert len(large) > 3
        assert xp.machine.default_stream not in large

        xp.machine.log.clear()
        out, landed = np.full((600, 600), -1.0), []

        def look(share):
            landed.append((share, (out >= 0).mean()))

        gk.kernel_matrix(GAUSSIAN, X, out=out, backend="cuda", memory="4MB", progress=look)
        assert xp.machine.default_stream not in [stream for _, stream, _ in logged(xp, "download")]
        # When a tile's kernel has been queued, the tile before it has only just been copied out.
        queued, arrived = np.array(landed[:4]).T
        np.testing.assert_allclose(arrived, [0, *queued[:-1]])


@pytest.mark.parametrize("shape", [(), (5000,), (3, 2500), (40, 9, 30), (0, 3)], ids=str)
def test_strided_arrays_of_any_shape_cross_in_pieces(shape, monkeypatch, rng):
    monkeypatch.setattr(transfers, "PIECE_BYTES", 8000)
    monkeypatch.setattr(transfers, "SMALL_BYTES", 1000)
    given = np.array(rng.random(shape), ">f8", order="F")
    truth, out = given.copy(), np.zeros((*shape, 2))
    with cuda_device(), (backend := cuda.start(())).active():
        array = backend.upload(given)
        given[...] = 0  # neither side need stay as it was
        backend.download(array, out[..., 1])
        array[...] = 0
    np.testing.assert_array_equal(out, np.stack([0 * truth, truth], axis=-1))


def test_grid_nodes_are_never_uploaded(rng):
    grid, Y = gk.Grid([(0, 1), (0, 1)], shape=(200, 200)), rng.random((10, 2))
    with emulated() as xp:
        gk.smooth(GAUSSIAN, grid, Y, Y[:, 0], **DIRECT)
        assert sum(size for _, _, size in logged(xp, "upload")) < 1000


def test_few_rows_and_many_samples_fill_the_device_and_give_the_same_bits_each_time(rng):
    X, Y = rng.random((121, 2), "f4"), rng.random((300_000, 2), "f4")
    with emulated(processors=132) as xp:
        first, second = (gk.smooth(GAUSSIAN, X, Y, Y[:, 0], **DIRECT) for _ in range(2))
        assert min(blocks for _, _, blocks in logged(xp, "reduce")) >= 4 * 132
    np.testing.assert_array_equal(first, second)
    oracle.assert_smooth(first[:5], GAUSSIAN, X[:5], Y, Y[:, 0])


def test_a_card_slow_in_float64_gets_short_launches_and_a_short_queue(rng):
    X, Y, w = rng.random((2000, 2)), rng.random((2000, 2)), rng.random((2000, 1))
    with emulated(clock=1e7, float64_ratio=64) as xp, (backend := cuda.start(())).active():
        arrays = list(map(backend.upload, (X, Y, w)))
        sums = backend.reduce(program(GAUSSIAN, 2, "f8"), np.zeros(0), *arrays).sums
        launches = [blocks for _, _, blocks in logged(xp, "reduce")]
        # 48 instructions a pair is the compiled loop's count.
        seconds = 2000 * 2000 * 48 * 64 / (2 * 128 * 1e7)
        assert seconds * max(launches) / sum(launches) < 2 * card.LAUNCH_SECONDS
        assert len(xp.machine.default_stream.queue) <= 2 * launcher.QUEUED + 3 < len(launches)
        np.testing.assert_allclose(backend.to_host(sums).T, np.exp2(-oracle.sqdist(X, Y)) @ w, rtol=1e-12)


def test_an_interrupt_leaves_no_work_or_memory_behind(rng):
    def interrupt(share):
        if share > 0.3:
            raise KeyboardInterrupt

    with emulated() as xp:
        with pytest.raises(KeyboardInterrupt):
            gk.sqdist(rng.random((600, 2)), backend="cuda", memory="1MB", progress=interrupt)
        assert not any(stream.queue for stream in xp.machine.streams.values())
        assert gk.sqdist([[0], [3]], backend="cuda").tolist() == [[0, 9], [9, 0]]


def test_offsets_past_two_to_the_31(rng):
    """Rows of a result, an operand and a lattice lie 2^30 entries apart, in 13 GB barely touched."""
    pitch = 2**30 + 3
    with cuda_device(memory=1 << 35), (backend := cuda.start(())).active():
        if backend.free_memory() < 14e9:
            pytest.skip("the card has less than 14 GB free")
        far = backend.xp.empty((3, pitch), np.float32)[:, -16:]
        for dim in (2, 30):
            X, Y = rng.random((3, dim), "f4") / 4, rng.random((16, dim), "f4") / 4
            backend.fill(program(GAUSSIAN, dim), np.float32([]), backend.upload(X), backend.upload(Y), far)
            K = backend.to_host(far)
            np.testing.assert_allclose(K, np.exp2(-oracle.sqdist(X, Y)), rtol=1e-6)
        np.testing.assert_allclose(backend.to_host(backend.matmul(far[:, :3], far)), K[:, :3] @ K, rtol=1e-6)
        backend.pack(far, np.ones(16), np.full(16, 2.0), far)
        np.testing.assert_allclose(backend.to_host(far), 2 * K - 2, rtol=1e-6)

        stencil, position = Stencil(8, 0.5), backend.upload(np.array([[7.5]]))
        far[...] = 0
        binned = backend.binned(stencil, position, far.shape, far.dtype)
        backend.scatter(stencil, binned, backend.upload(np.float32([[1, 2, 3]])), far)
        overlap = np.exp2(-((np.arange(8) - 3.5) ** 2)).sum()
        found = backend.to_host(backend.gather(stencil, position, far))
        np.testing.assert_allclose(found[:, 0], overlap * np.array([1, 2, 3]), rtol=1e-6)


def test_blocks_numbered_past_two_to_the_31_entries_find_their_place(rng):
    """Only the last block of a 46,400 x 46,400 matrix, and of as many sums, is launched."""
    count = 46_400
    X = rng.random((count, 1), "f4")
    with emulated(memory=1 << 35), (backend := cuda.start(())).active():
        backend._launcher.slices = lambda launch, blocks, seconds: launch(blocks - 1, 1)
        points, out = backend.upload(X), backend.xp.empty((count, count), np.float32)
        backend.fill(program(GAUSSIAN, 1), np.float32([]), points, points, out)
        truth = np.exp2(-oracle.sqdist(X[-64:], X[-64:]))
        np.testing.assert_allclose(backend.to_host(out[-64:, -64:]), truth, rtol=1e-6)
        values = backend.xp.ones((1, count), np.float32)
        sums = backend.reduce(program(GAUSSIAN, 1), np.float32([]), points, points[-1:], values).sums
        np.testing.assert_allclose(backend.to_host(sums[-1, -64:]), truth[-1], rtol=1e-6)
