"""Saying that an argument does nothing, because another one overrides it."""

from __future__ import annotations

import inspect
from numbers import Real
from typing import Any

from gpukern.messages import warn


def warn_overridden(by: str, **given: Any) -> None:
    """Warn that each of ``given``, unless it is None, has no effect with ``by``.

    Any argument in ``by`` goes in backticks, as in "`kernel='rbf'`". The text holds the values, so Python
    does not take the candidates of a grid search for repeats of one warning.
    """
    named = [_spelled(name, value) for name, value in given.items() if value is not None]
    if named:
        warn(f"{' and '.join(named)} {'have' if len(named) > 1 else 'has'} no effect with {by}")


def changed(model: Any, *names: str) -> dict[str, Any]:
    """Those of an estimator's parameters ``names`` that differ from its constructor's defaults."""
    parameters = inspect.signature(type(model)).parameters
    values = {name: getattr(model, name) for name in names}
    return {
        name: value
        for name, value in values.items()
        if not (isinstance(value, str | Real | None) and value == parameters[name].default)
    }


def _spelled(name: str, value: Any) -> str:
    text = repr(value.item() if getattr(value, "shape", None) == () else value)
    return f"`{name}`" if len(text) > 60 or "\n" in text else f"`{name}={text}`"
