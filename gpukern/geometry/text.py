"""Coordinates and lengths as people read them, and as flags take them: times are dates and durations."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import Any

from gpukern.kernels.units import Unit, Units, date_text, duration_text


def _with_units(items: Iterable[Any], units: Units) -> Iterable[tuple[Any, Unit | None]]:
    items = list(items)
    return zip(items, units or [None] * len(items), strict=True)


def lengths_text(lengths: Iterable[float], units: Units, between: str = ", ", named: bool = True) -> str:
    """Unless they are ``named``, only durations have their unit, as in a flag."""

    def one(length: float, unit: Unit | None) -> str:
        if unit is not None and unit.kind in ("date", "second") and length:
            return duration_text(length * unit.size)
        name = "" if unit is None or not named or not length else unit.name.replace("kilometer", "km")
        return f"{float(f'{length:.4g}'):g} {name}".rstrip()

    return between.join(one(*pair) for pair in _with_units(lengths, units))


def spans_text(names: Sequence[str], box: Any, units: Units, digits: int = 10) -> str:
    def one(end: float, unit: Unit | None) -> str:
        return date_text(end, unit) if unit is not None and unit.kind == "date" else f"{end:.{digits}g}"

    spans = (":".join(one(end, unit) for end in ends) for ends, unit in _with_units(box, units))
    return ", ".join(f"{name} {span}" for name, span in zip(names, spans, strict=True))


def by_name(names: Sequence[str], figures: Iterable[Any], form: str = ".4g") -> str:
    return ", ".join(f"{figure:{form}} ({name})" for name, figure in zip(names, figures, strict=True))


def rounded(kernel: Any) -> str:
    """A fitted kernel, with four digits to a number."""
    return re.sub(r"\d+\.\d+(e[-+]\d+)?", lambda number: f"{float(number[0]):.4g}", repr(kernel))
