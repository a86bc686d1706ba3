"""Warnings, for every layer."""

from __future__ import annotations

import inspect
import warnings


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """A warning that points at the user's line, however deep in the package it arises."""
    level, frame = 1, inspect.currentframe()
    while frame is not None and frame.f_globals.get("__name__", "").partition(".")[0] == "gpukern":
        level, frame = level + 1, frame.f_back
    warnings.warn(message, category, stacklevel=level)
