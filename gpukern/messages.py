"""Warnings, for every layer."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Callable
from contextvars import ContextVar, copy_context
from typing import Any, TypeVar

Outcome = TypeVar("Outcome")
#: A warning's text and category.
Message = tuple[str, type[Warning]]

_collected: ContextVar[list[Message] | None] = ContextVar("collected", default=None)


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """A warning that points at the user's line, however deep in the package it arises."""
    if (messages := _collected.get()) is not None:
        messages.append((message, category))
        return
    level, frame = 1, inspect.currentframe()
    while frame is not None and frame.f_globals.get("__name__", "").partition(".")[0] == "gpukern":
        level, frame = level + 1, frame.f_back
    warnings.warn(message, category, stacklevel=level)


def with_warnings(work: Callable[..., Outcome], *arguments: Any) -> tuple[Outcome, list[Message]]:
    """What ``work`` returns, and what it would have warned of: on a worker, no user would see that.

    `warnings.catch_warnings` would not do, since a worker may run several tasks at once.
    """
    context, messages = copy_context(), list[Message]()
    context.run(_collected.set, messages)
    return context.run(work, *arguments), messages
