"""What the linters cannot hold: each name has one meaning, and methods know no kernel's class."""

import ast
import collections
from pathlib import Path

import gpukern as gk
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


def test_no_method_tests_the_class_of_a_kernel():
    tested = {
        name.id
        for path, tree in TREES.items()
        if {"methods", "engine", "operations", "scale"} & set(path.parts[-3:])
        for call in ast.walk(tree)
        if isinstance(call, ast.Call) and getattr(call.func, "id", "") == "isinstance"
        for name in ast.walk(call.args[1])
        if isinstance(name, ast.Name)
    }
    assert "Grid" in tested
    assert not tested & {*STORED, "Stationary", "Compact"}
