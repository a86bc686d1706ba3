"""Figures as people read them."""

from __future__ import annotations


def figure(value: float) -> str:
    """Three significant digits."""
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.0f}" if 1000 <= rounded < 1e7 else f"{rounded:.3g}"


def _scaled(value: float, units: dict[str, float]) -> str:
    unit = next((unit for unit, size in units.items() if float(f"{value:.3g}") >= size), list(units)[-1])
    return f"{figure(value / units[unit])} {unit}"


def duration(seconds: float) -> str:
    return _scaled(seconds, {"s": 1, "ms": 1e-3, "µs": 1e-6, "ns": 1e-9, "ps": 1e-12})


def size(count: float) -> str:
    return _scaled(count, {"GB": 1e9, "MB": 1e6, "kB": 1e3})


def in_units(measure: str, value: float) -> str:
    if measure.endswith("seconds"):
        return duration(value)
    return size(value) if measure.endswith("memory") else figure(value)
