"""Tests skip by the package that they lack, and no more widely; and in a complete environment they fail."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
MODULES = {
    "test_some.py": """
import importlib, sys
import absent_package.part as part
import pytest
from absent_package import given

UNIT = 3 * part.Registry().metre

def test_plain(): assert "absent_package" not in sys.modules
def test_wrong(): assert 1 == 2, "it needs positive values"
def test_calls(): part.function()
def test_uses_what_was_made(): UNIT.convert()
def test_imports(): importlib.import_module("absent_package")
def test_is_told():
    print("gpukern: error: this needs absent_package: in a clone of gpukern, run pip", file=sys.stderr)
    assert False
def test_is_told_wrongly(): raise ImportError("this needs pytest: in a clone of gpukern, run pip")

@given(part.integers())
def test_decorated(number): pass

@pytest.mark.parametrize("kind", [list, part.Frame], ids=["list", "frame"])
def test_each(kind): assert kind is list
""",
    "test_whole.py": "import absent_package\nSIZE = int(absent_package.size())\ndef test_size(): pass\n",
}


@pytest.fixture
def run(tmp_path):
    (tmp_path / "tests").mkdir()
    for name in ("conftest.py", "packages.py"):
        shutil.copy(HERE / name, tmp_path / "tests")
    for name, text in MODULES.items():
        (tmp_path / "tests" / name).write_text(text)
    command = [sys.executable, "-m", "pytest", "-v", "-rs", "--import-mode=importlib", "tests"]
    return lambda *more: subprocess.run([*command, *more], cwd=tmp_path, capture_output=True, text=True)


def test_only_the_tests_that_need_a_missing_package_are_skipped(run):
    said = run().stdout
    outcomes = dict(re.findall(r"::test_(\S+) (PASSED|FAILED|SKIPPED)", said))
    skipped = ["calls", "uses_what_was_made", "imports", "is_told", "decorated", "each[frame]"]
    others = {"plain": "PASSED", "each[list]": "PASSED", "wrong": "FAILED", "is_told_wrongly": "FAILED"}
    assert outcomes == dict.fromkeys(skipped, "SKIPPED") | others
    assert re.search(r"SKIPPED.*test_whole.py.*needs absent_package", said)


def test_in_a_complete_environment_a_missing_package_is_an_error(run):
    done = run("--complete")
    assert done.returncode == 2 and "2 errors" in done.stdout and "SKIPPED" not in done.stdout


def test_the_scripts_say_that_their_environments_are_complete():
    for script in ("scripts/test", ".ci/packaging"):
        assert "-m pytest --complete" in (HERE.parent / script).read_text()
