"""The cases. Each module has a ``TITLE`` and ``CASES``, and its docstring introduces them on the page.

A module imports only NumPy and gpukern at its top: every tool's process loads it, and pays in memory.
"""

from __future__ import annotations

import importlib
import pkgutil
from types import ModuleType

#: These lead the run and the page, and the rest follow by name.
_FIRST = ("grids", "sums", "matrices", "lookup", "scaling", "methods")


def modules() -> list[ModuleType]:
    names = sorted(found.name for found in pkgutil.iter_modules(__path__))
    names.sort(key=lambda name: _FIRST.index(name) if name in _FIRST else len(_FIRST))
    return [importlib.import_module(f"{__name__}.{name}") for name in names]
