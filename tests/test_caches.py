"""A compile cache that is damaged, or cannot be written, never stops a result."""

import contextlib
import errno
import os
import subprocess
import sys
import tomllib
from pathlib import Path

import numba
import numpy as np
import pytest
from numba.core import caching, codegen
from packaging.requirements import Requirement

import gpukern as gk
from gpukern.backends.compiling import CompileNotice
from gpukern.backends.cuda import driver
from gpukern.backends.numba import jit
from tests.cuda.device import emulated


def doubled(x):
    return 2 * x


def compiles():
    """How many times a new process would compile."""
    function = jit.build(doubled, "test")
    assert function(21) == 42
    return sum(function.stats.cache_misses.values())


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    return tmp_path


@contextlib.contextmanager
def files_stop_at(size):
    resource = pytest.importorskip("resource")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize("kept", [0, 0.5, 0.999])
@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_a_cut_file_is_made_again(cache, suffix, kept):
    assert compiles() == 1
    (file,) = cache.rglob(f"*.{suffix}")
    os.truncate(file, int(kept * file.stat().st_size))
    assert [compiles(), compiles()] == [1, 0]


@pytest.mark.parametrize("room", [0, 100, 3000])
def test_a_disk_that_fills_costs_only_a_compile_and_leaves_no_part_of_a_file(cache, room):
    with files_stop_at(room):
        counts = [compiles(), compiles()]
    assert {file.suffix for file in cache.rglob("*") if file.is_file()} <= {".nbi"}
    assert [*counts, compiles(), compiles()] == [1, 1, 1, 0]


def test_a_cut_index_that_cannot_be_replaced_costs_only_a_compile(cache):
    compiles()
    os.truncate(next(cache.rglob("*.nbi")), 40)
    with files_stop_at(0):
        counts = [compiles(), compiles()]
    assert counts == [1, 1]


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_a_file_that_names_what_does_not_exist_is_made_again(cache, suffix):
    compiles()
    next(cache.rglob(f"*.{suffix}")).write_bytes(b"cos\nnothing\n.")  # unpickling raises AttributeError
    assert [compiles(), compiles()] == [1, 0]


@pytest.mark.parametrize(
    ("kind", "name"),
    [(caching.FunctionCache, "_load_overload"), (codegen.JITCodeLibrary, "_optimize_functions")],
)
def test_a_private_name_that_numba_drops_fails_loudly(cache, monkeypatch, kind, name):
    for base in kind.__mro__:
        if name in vars(base):
            monkeypatch.delattr(base, name)
    with pytest.raises(ImportError, match=f"Numba .* has no {name}"):
        compiles()


@pytest.mark.parametrize("name", ["_load_overload", "_save_overload"])
def test_a_private_method_whose_arguments_change_fails_loudly(cache, monkeypatch, name):
    monkeypatch.setattr(caching.Cache, name, lambda self: None)
    with pytest.raises(TypeError):
        compiles()


def test_the_numba_under_test_is_below_a_ceiling():
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text(encoding="utf-8"))
    (allowed,) = (
        r.specifier for r in map(Requirement, project["project"]["dependencies"]) if r.name == "numba"
    )
    assert numba.__version__ in allowed and "99" not in allowed


@pytest.mark.parametrize(("terminal", "patience", "lines"), [(True, 0, 1), (True, 60, 0), (False, 0, 0)])
def test_a_long_compile_says_so_once_on_a_terminal(terminal, patience, lines, cache, monkeypatch, capsys):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    for variants, expected in ((["a", "b"], lines), (["a"], 0)):  # the second time it is in the cache
        monkeypatch.setattr(jit, "compiling", CompileNotice(patience))
        assert [jit.build(doubled, variant)(21) for variant in variants] == [42] * len(variants)
        assert capsys.readouterr().err.count("compiling for this machine") == expected


@pytest.fixture
def cupy_cache(tmp_path, monkeypatch):
    pytest.importorskip("cupy")
    monkeypatch.setenv("CUPY_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("CUPY_CACHE_IN_MEMORY", "0")
    driver._check_cache.cache_clear()
    return tmp_path


@pytest.mark.parametrize(("room", "in_memory"), [(5000, "1"), (1 << 30, "0")])
def test_cupy_compiles_in_memory_only_if_its_cache_is_full(cupy_cache, room, in_memory):
    with files_stop_at(room):
        driver.load()
    assert os.environ["CUPY_CACHE_IN_MEMORY"] == in_memory and not list(cupy_cache.iterdir())


def test_a_kernel_that_cupy_fails_to_store_is_compiled_in_memory(cupy_cache):
    with emulated() as xp:
        module = xp.RawModule

        def storing(**given):
            if os.environ["CUPY_CACHE_IN_MEMORY"] != "1":
                raise OSError(errno.ENOSPC, "No space left on device")
            return module(**given)

        xp.RawModule = storing
        np.testing.assert_array_equal(gk.sqdist([[0.0], [3.0]], backend="cuda"), [[0, 9], [9, 0]])


@pytest.mark.full
def test_cupy_loads_although_its_cache_cannot_be_made(cupy_cache):
    (cupy_cache / "file").touch()
    locked = os.environ | {"CUPY_CACHE_DIR": str(cupy_cache / "file" / "cache")}
    codes = "import cupy", "from gpukern.backends.cuda import driver; driver.load()"
    runs = [subprocess.run([sys.executable, "-c", code], env=locked, capture_output=True) for code in codes]
    assert [run.returncode for run in runs] == [1, 0]
