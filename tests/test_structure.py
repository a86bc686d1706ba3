"""What the linters cannot hold: each name has one meaning, and methods know no kernel's class."""

import ast
import collections
import re
from pathlib import Path

import pytest

import gpukern as gk
from gpukern.cli import all_flags
from gpukern.kernels.catalogue import STORED

TREES = {path: ast.parse(path.read_text(encoding="utf-8")) for path in Path(gk.__file__).parent.rglob("*.py")}


def test_no_class_name_is_used_twice():
    names = [
        node.name for tree in TREES.values() for node in ast.walk(tree) if isinstance(node, ast.ClassDef)
    ]
    assert len(names) > 100
    assert [name for name, count in collections.Counter(names).items() if count > 1] == []


def test_no_module_imports_a_private_name():
    imports = [n for tree in TREES.values() for n in ast.walk(tree) if isinstance(n, ast.ImportFrom)]
    ours = [alias.name for node in imports if node.module.startswith("gpukern") for alias in node.names]
    assert len(ours) > 100
    assert [name for name in ours if name.startswith("_")] == []


def classes_tested(tree):
    """The names against which some code tests a class, in any of Python's ways."""
    for node in ast.walk(tree):
        match node:
            case ast.Call(func=ast.Name(id="isinstance" | "issubclass"), args=[_, classes]):
                against = [classes]
            case ast.MatchClass(cls=classes):
                against = [classes]
            case ast.Compare() if asks_a_class(node):
                against = [node]
            case ast.Match() if asks_a_class(node.subject):
                against = [case.pattern for case in node.cases]
            case _:
                against = []
        for part in (part for tested in against for part in ast.walk(tested)):
            yield from (getattr(part, field) for field in ("id", "attr") if hasattr(part, field))
            if isinstance(part, ast.Constant):
                yield part.value


def asks_a_class(tree):
    return any(
        getattr(node, "attr", "") == "__class__" or getattr(getattr(node, "func", None), "id", "") == "type"
        for node in ast.walk(tree)
    )


KERNEL_CLASSES = {*STORED, "Stationary", "Compact", "CustomKernel", "STORED", "SIMPLE", "DENSITIES"}


@pytest.mark.parametrize(
    "code",
    [
        "isinstance(k, Matern | int)",
        "isinstance(k, stationary.Matern)",
        "issubclass(kind, Compact)",
        "type(k) in STORED.values()",
        "type(k) is not Gaussian",
        "Gaussian == k.__class__",
        "type(k).__name__ == 'Gaussian'",
        "match k:\n case Sum(left=left): pass",
        "match type(k):\n case base.Sum: pass",
    ],
)
def test_every_way_to_test_a_class_is_seen(code):
    assert set(classes_tested(ast.parse(code))) & KERNEL_CLASSES


def test_no_method_tests_the_class_of_a_kernel():
    tested = {
        name
        for path, tree in TREES.items()
        if {"methods", "engine", "operations", "scale"} & set(path.parts[-3:])
        for name in classes_tested(tree)
    }
    assert "Grid" in tested
    assert not tested & KERNEL_CLASSES


def test_only_the_command_line_speaks_of_flags():
    flags = set(all_flags())
    assert {"--inputs", "--no-header", "--hillshade", "-o"} < flags
    spoken = [
        f"{path.name}:{node.lineno} {word}"
        for path, tree in TREES.items()
        if path.parent.name != "cli"
        for node in ast.walk(tree)
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
        for word in re.findall(r"(?<![\w-])--?[a-z][a-z-]*", node.value)
        if word in flags and not re.search(r"nvidia-smi|--std=c", node.value)  # other programs' own flags
    ]
    assert spoken == []
