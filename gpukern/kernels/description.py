"""Kernels as plain data, for files that hold no pickle."""

from __future__ import annotations

from typing import Any

from gpukern.kernels.base import Kernel, Product, Scaled, Sum
from gpukern.kernels.dot import Linear, Polynomial, Sigmoid
from gpukern.kernels.stationary import (
    Cressman,
    Epanechnikov,
    Exponential,
    Gaussian,
    Laplacian,
    Matern,
    Tricube,
    Wendland,
)

_WITH_A_WIDTH = (Gaussian, Exponential, Laplacian, Matern, Epanechnikov, Tricube, Cressman, Wendland)
_TYPES: dict[str, type[Kernel]] = {
    kind.__name__: kind for kind in (*_WITH_A_WIDTH, Linear, Polynomial, Sigmoid, Sum, Product, Scaled)
}


def describe(kernel: Kernel) -> dict[str, Any]:
    """A JSON-ready description. A kernel that holds Python code has none, and raises TypeError."""
    name = type(kernel).__name__
    if _TYPES.get(name) is not type(kernel):
        raise TypeError(f"{kernel!r} holds Python code, which a file without pickle cannot store")
    arguments = [(k, v) for k, v in kernel.get_params(deep=False).items() if v is not None]
    return {"type": name} | {k: describe(v) if isinstance(v, Kernel) else v for k, v in arguments}


def rebuild(description: dict[str, Any]) -> Kernel:
    """The kernel that `describe` described."""
    arguments: dict[str, Any] = {k: rebuild(v) if isinstance(v, dict) else v for k, v in description.items()}
    name = arguments.pop("type", None)
    if name not in _TYPES:
        raise ValueError(f"unknown kernel type {name!r}")
    return _TYPES[name](**arguments)
