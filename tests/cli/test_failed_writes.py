"""A write that fails, or is ended by a signal, leaves the earlier file and nothing else."""

import contextlib
import io
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import gpukern as gk
from gpukern.io.atomic import atomic_path

resource = pytest.importorskip("resource", reason="it limits the size of files")

BUILD = "build survey.csv --inputs x,y --targets z --gamma 50 --backend numpy"
EXPORTS = ("tif", "nc", "npy", "mat", "csv", "tsv", "xyz", "parquet", "csv.gz", "csv.xz", "csv.bz2")
EXPORTS += ("gpkg", "geojson", "asc", "grd", "vti")
WRITES = [
    (f"{BUILD} --shape 30", "npz"),
    *(("export m.npz" + " --crs 4326" * (suffix == "geojson"), suffix) for suffix in EXPORTS),
    *(("predict m.npz survey.csv", suffix) for suffix in ("npy", "csv", "parquet")),
    ("plot m.npz", "jpg"),
    *(pytest.param("plot m.npz", suffix, marks=pytest.mark.full) for suffix in ("png", "pdf", "svg")),
]


@contextlib.contextmanager
def files_of_at_most(size):
    """The system then fails a write as it does on a full disk: short at first, and then with an error."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def contents():
    return {str(path): path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@pytest.fixture
def here(cli, survey, monkeypatch):
    monkeypatch.setenv("GPUKERN_BACKEND", "numpy")
    cli.ok(f"{BUILD} --shape 300,8 -o m.npz")  # wide enough for a GeoTIFF to have an overview
    return cli


@pytest.mark.parametrize(("command", "suffix"), WRITES)
def test_a_failure_at_the_start_the_middle_or_the_last_byte_leaves_the_old_file(here, command, suffix):
    output = Path(f"out.{suffix}")
    here.ok(command, "-o", output)
    size = output.stat().st_size
    output.write_text("earlier")
    before = contents()
    for limit in (0, size // 2, size - 1):
        with files_of_at_most(limit):
            line = here.error(command, "-o", output)
        assert line == f"gpukern: error: {output}: File too large"
        assert contents() == before


def test_standard_output_is_named_when_it_fills(here, monkeypatch):
    with open("out.csv", "wb", buffering=0) as file, monkeypatch.context() as patch, files_of_at_most(0):
        patch.setattr(sys, "stdout", io.TextIOWrapper(file))
        assert "standard output: File too large" in here.error("export m.npz -o -")


def test_a_store_that_fails_at_any_size_of_file_never_opens_and_can_go_on(here):
    build = f"{BUILD} --shape 100 --chunks 100"
    here.ok(f"{build} -o whole.zarr")
    largest = max(path.stat().st_size for path in Path("whole.zarr").rglob("*") if path.is_file())
    for limit in (0, largest // 2, largest - 1):
        with files_of_at_most(limit):
            assert "g.zarr: File too large" in here.error(f"{build} -o g.zarr --resume")
        assert not Path("g.zarr/zarr.json").exists()
    here.ok(f"{build} -o g.zarr --resume")
    np.testing.assert_array_equal(gk.load("g.zarr").values_, gk.load("whole.zarr").values_)


@pytest.mark.parametrize("grid", ["--shape 10000000", "--inputs x --shape 100000000000000"])
def test_a_store_larger_than_the_disk_is_refused_before_it_is_begun(here, grid):
    before = contents()
    assert "g.zarr: 100,000,000,000,000 nodes need" in here.error(f"{BUILD} {grid} -o g.zarr")
    assert contents() == before


def test_a_resumed_store_needs_room_only_for_what_it_lacks(here, monkeypatch):
    build = f"{BUILD} --shape 20 --chunks 10 -o g.zarr --resume"
    with monkeypatch.context() as patch:
        patch.setattr("gpukern.io.store.StoreBuild.finish", lambda self: os.close(-1))
        here.error(build)
    Path("g.zarr/z/c/0/0").unlink()
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=399))
    assert "100 nodes need" in here.error(build)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=400))
    assert here.json(build)["resumed"] == 3


#: Runs each command in a child, which sends itself SIGTERM as it first flushes a file or reads a spill.
TERMINATED = """
import os, signal, sys
import gpukern.building.build, gpukern.scale.spill
from gpukern.cli import main

def end(*_):
    assert any(name.startswith(".") for _, *names in os.walk(".") for name in sum(names, []))
    os.kill(os.getpid(), signal.SIGTERM)

os.fsync = gpukern.scale.spill.SpillFiles.__call__ = end
for command in sys.argv[1:]:
    if not os.fork():
        os._exit(gpukern.load("m.npz").save("old.npz") or 0 if command == "save" else main(command.split()))
    print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it forks")
def test_sigterm_leaves_no_hidden_files_and_still_ends_the_process(here):
    for name in ("old.csv", "old.npz"):
        Path(name).write_text("earlier")
    commands = ["save", "export m.npz -o old.csv"]
    commands += [f"{BUILD} --shape 20 --chunks 10 -o {name}" for name in ("old.npz", "new.zarr")]
    before = contents()
    statuses = subprocess.check_output([sys.executable, "-c", TERMINATED, *commands], text=True).split()
    assert statuses == [str(-signal.SIGTERM)] * len(commands)
    assert contents() == before


@pytest.mark.parametrize("handler", [signal.SIG_DFL, print])
def test_a_program_s_handling_of_signals_is_left_as_it_was(tmp_path, request, handler):
    earlier = signal.signal(signal.SIGTERM, handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGTERM, earlier))
    with atomic_path(tmp_path / "a") as temporary:
        temporary.touch()
        assert (signal.getsignal(signal.SIGTERM) == handler) is (handler is print)
    assert signal.getsignal(signal.SIGTERM) == handler
