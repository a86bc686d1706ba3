"""Each case is `gpukern build` from shuffled float32 Parquet files of uniform samples, with a Gaussian.

A time includes reading the files and writing the model. The error is the worst at nodes on either side of
chunks' seams, as a share of the values' range. Workers are running before the clock starts.
"""

from __future__ import annotations

import contextlib
import io
import itertools
import json
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import psutil

import gpukern as gk
from bench import oracle
from bench.case import Accuracy, Case, Tool
from bench.targets import Faster, Under
from bench.workloads import field, uniform

TITLE = "Beyond memory, and on a cluster"

_BATCH = 1_000_000
#: In bandwidths: among dense samples, those farther from a node cannot show in float64.
_REACH = 12


def _batches(count: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    for seed, start in enumerate(range(0, count, _BATCH)):
        samples = uniform(min(_BATCH, count - start), 2, "float32", seed + 3)
        yield samples, field(samples)


def _survey(count: int, side: int, bandwidth: float, output: str, quick: bool) -> SimpleNamespace:
    import pyarrow
    import pyarrow.parquet

    count, side, bandwidth = (3000, 40, 0.05) if quick else (count, side, bandwidth)
    folder, tables = Path(tempfile.mkdtemp()), []
    for samples, values in _batches(count):
        tables.append(folder / f"{len(tables)}.parquet")
        table = pyarrow.table({"x": samples[:, 0], "y": samples[:, 1], "z": values})
        pyarrow.parquet.write_table(table, tables[-1], use_dictionary=False)
    flags = f"--bandwidth {bandwidth} --shape {side} --bounds 0:1,0:1 --json".split()
    flags += ["--chunks", "24", "--backend", "numpy"] * quick
    command = ["build", *map(str, tables), *flags, "-o", str(folder / output)]
    sizes = {"count": count, "side": side, "bandwidth": bandwidth}
    return SimpleNamespace(**sizes, tables=tables, output=folder / output, command=command)


def _build(data: SimpleNamespace, *flags: str) -> dict[str, Any]:
    from gpukern.cli import main

    shutil.rmtree(data.output, ignore_errors=True)
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        if main([*data.command, *flags]):
            raise RuntimeError("gpukern build failed")
    return json.loads(printed.getvalue())


def _samples_near(data: SimpleNamespace, boxes: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    rim, kept = _REACH * data.bandwidth, []
    for samples, values in _batches(data.count):
        x, y = samples.T.copy()
        inside = [(x > a - rim) & (x < c + rim) & (y > b - rim) & (y < d + rim) for (a, b), (c, d) in boxes]
        near = np.logical_or.reduce(inside)
        kept.append((samples[near], values[near]))
    return np.concatenate([part[0] for part in kept]), np.concatenate([part[1] for part in kept])


def _error(data: SimpleNamespace, report: dict[str, Any]) -> Accuracy:
    model = gk.load(data.output)
    (x, y), (height, width) = model.grid_.axes, report["chunk_shape"]
    corners = [(0, 0), (height - 1, width - 1), (height - 1, len(y) - 2), (len(x) - 2, len(y) - 2)]
    steps = list(itertools.product((0, 1), (0, 1)))
    index = [(min(i + a, len(x) - 1), min(j + b, len(y) - 1)) for i, j in corners for a, b in steps]
    nodes = np.array([(x[i], y[j]) for i, j in index])
    samples, values = _samples_near(data, [four[[0, -1]] for four in nodes.reshape(-1, 4, 2)])
    found = np.array([model.values_[place] for place in index])
    checks = [
        oracle.smooth_accuracy("gaussian", data.bandwidth, nodes[four], samples, values, found[four])
        for four in np.arange(len(nodes)).reshape(-1, 4)
    ]
    return max(checks, key=lambda check: (not check.right, check.error))


def _chunks(data: SimpleNamespace, report: dict[str, Any]) -> dict[str, Any]:
    return {"method": report["method"], "chunks": report["chunks"]}


def _on_workers(count: int, data: SimpleNamespace) -> Callable[[], dict[str, Any]]:
    import atexit

    from distributed import get_task_stream

    from gpukern.scale.cluster.workers import local_cluster

    running = contextlib.ExitStack()
    atexit.register(running.close)
    client = running.enter_context(local_cluster(count))
    client.run(_load_compiled_code)

    def build() -> dict[str, Any]:
        before, start = _bytes_read(client), time.process_time()
        with get_task_stream(client) as stream:
            report = _build(data, "--scheduler", client.scheduler.address)
        used = {"coordinating": time.process_time() - start, "read": _bytes_read(client) - before}
        return report | used | {"tasks": stream.data}

    return build


def _load_compiled_code() -> None:
    samples = uniform(1000, 2, "float32")
    grid = gk.Grid([(0, 1), (0, 1)], shape=64)
    gk.smooth(gk.Gaussian(bandwidth=0.1), grid, samples, samples[:, 0], method="spread", backend="numba")


def _bytes_read(client: Any) -> int:
    """By the workers, from files and sockets. Only Linux counts them."""

    def read() -> int:
        process = psutil.Process()
        return getattr(process.io_counters(), "read_chars", 0) if hasattr(process, "io_counters") else 0

    return sum(client.run(read).values())


def _task_costs(data: SimpleNamespace, report: dict[str, Any]) -> dict[str, Any]:
    """What the manual's estimate for a large cluster is worked out from."""

    def seconds(name: str) -> float:
        spans = (span for task in report["tasks"] if name in str(task["key"]) for span in task["startstops"])
        return sum(span["stop"] - span["start"] for span in spans if span["action"] == "compute")

    chunks = report["chunks"]
    return {
        "chunks": chunks,
        "sorting_seconds": seconds("spill"),
        "chunk_seconds": seconds("chunk") / chunks,
        "chunk_smooth_seconds": _bare_smooth(data, report["chunk_shape"]),
        "chunk_scheduling_seconds": report["coordinating"] / chunks,
        "chunk_read_bytes": report["read"] / chunks,
        "chunk_written_bytes": sum(file.stat().st_size for file in data.output.rglob("*/c/*/*")) / chunks,
    }


def _bare_smooth(data: SimpleNamespace, sides: list[int]) -> float:
    """The seconds of one chunk on one thread, from samples in memory: the part that a GPU would take over."""
    low, step = 0.25, gk.load(data.output).grid_.resolution[0]
    grid = gk.Grid([(low, low + (side - 1) * step) for side in sides], shape=sides)
    samples, values = _samples_near(data, [np.transpose(grid.bounds)])
    times = []
    for _ in range(4):
        start = time.perf_counter()
        gk.smooth(gk.Gaussian(bandwidth=data.bandwidth), grid, samples, values, threads=1)
        times.append(time.perf_counter() - start)
    return min(times)


def _allowance(data: SimpleNamespace) -> Callable[[], dict[str, float]]:
    """What a store may cost: the same build twice into memory, and Zarr's own write of its table."""
    import zarr

    codecs = [zarr.codecs.BloscCodec(cname="lz4", shuffle="shuffle"), zarr.codecs.Crc32cCodec()]
    kernel, bare = gk.Gaussian(bandwidth=data.bandwidth), data.output.with_name("bare.zarr")

    def call() -> dict[str, float]:
        start = time.perf_counter()
        for _ in range(2):
            table = gk.build(data.tables, None, kernel, shape=data.side, bounds=[(0, 1)] * 2).values_
        built, sides = time.perf_counter(), (min(data.side, 2048),) * 2
        zarr.create_array(bare, data=table, chunks=sides, compressors=codecs, overwrite=True)
        return {"in_memory_seconds": (built - start) / 2, "bare_write_seconds": time.perf_counter() - built}

    return call


_ALONE = Tool("gpukern", lambda data: partial(_build, data), needs="zarr", once=True, facts=_chunks)
_ON_DASK = {"needs": "distributed", "once": True, "spawns": True}
_LARGE = partial(_survey, 10_000_000, 30_000, 0.0005, "grid.zarr")

CASES = [
    Case(
        name="scale/samples",
        title="4096² from 100 million samples in 100 files, bandwidth 0.002",
        workload=partial(_survey, 100_000_000, 4096, 0.002, "model.npz"),
        tools=[_ALONE],
        error=_error,
        targets=[Under(2e9)],
        last=True,
    ),
    Case(
        name="scale/store",
        title="8192² into a Zarr store from 750,000 samples, bandwidth 0.002",
        workload=partial(_survey, 750_000, 8192, 0.002, "grid.zarr"),
        tools=[
            Tool("gpukern", lambda data: partial(_build, data), needs="zarr", facts=_chunks),
            Tool(
                "allowance",
                _allowance,
                needs="zarr",
                note="two builds in memory, and Zarr's bare write",
                judged=False,
                facts=lambda data, seconds: seconds,
            ),
        ],
        error=_error,
        targets=[Faster(1, than="allowance")],
        together=True,
        repeats=2,
    ),
    Case(
        name="scale/nodes",
        title="30,000² into a Zarr store from 10 million samples, bandwidth 0.0005",
        workload=_LARGE,
        tools=[_ALONE],
        error=_error,
        targets=[Under(2e9)],
        last=True,
    ),
    Case(
        name="scale/workers",
        title="The same store on Dask, with one thread a worker",
        workload=_LARGE,
        tools=[
            Tool("gpukern", partial(_on_workers, 2), note="two workers", **_ON_DASK),
            Tool("gpukern-one", partial(_on_workers, 1), note="one worker", facts=_task_costs, **_ON_DASK),
        ],
        error=_error,
        targets=[Faster(1.8, than="gpukern-one")],
        last=True,
    ),
]
