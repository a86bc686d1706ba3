"""A fitted kernel, noise and trend in words."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from gpukern.kernels.base import Kernel, Scaled, Sum
from gpukern.kernels.stationary import Matern, Stationary


def _numbers(values: Any, between: str) -> str:
    return between.join(f"{value:.4g}" for value in np.ravel(values))


def _terms(kernel: Kernel) -> list[str]:
    if isinstance(kernel, Sum):
        return _terms(kernel.left) + _terms(kernel.right)
    variance, shape = (kernel.scale, kernel.kernel) if isinstance(kernel, Scaled) else (1.0, kernel)
    if not isinstance(shape, Stationary):
        return [repr(kernel)]
    name = f"Matern {round(2 * shape.nu)}/2" if isinstance(shape, Matern) else type(shape).__name__
    turn = "" if shape.angle is None else f" at {_numbers(np.round(shape.angle) + 0, ', ')} degrees"
    return [f"{name}, variance {variance:.4g}, bandwidth {_numbers(shape.bandwidth, ' x ')}{turn}"]


def _noise(noise: np.ndarray) -> str:
    if noise.min() < noise.max():
        return f"variance {noise.min():.4g} to {noise.max():.4g}, by sample"
    return f"variance {noise.min():.4g} (standard deviation {noise.min() ** 0.5:.4g})"


def _trend(coefficients: np.ndarray, inputs: list[str]) -> str:
    if not len(coefficients):
        return "none: the mean is 0"
    slopes = zip(coefficients[1:], inputs, strict=False)
    return f"{coefficients[0]:.6g}" + "".join(
        f" {'+-'[int(s < 0)]} {abs(s):.6g} {name}" for s, name in slopes
    )


def _rows(rows: Iterable[tuple[str, str]]) -> list[str]:
    return [f"  {name:15}  {text}" for name, text in rows]


def _coefficient(coefficient: float, error: float, change: float) -> str:
    if np.isnan(error):
        return "left out: constant or collinear"
    changing = f", and changes along the series by a standard deviation of {change:.3g}" if change else ""
    return f"{coefficient:.6g} (standard error {error:.3g}){changing}"


def describe_drift(names: list[str], *numbers: np.ndarray) -> list[str]:
    """A line for each covariate, from one target's coefficients, their standard errors and their changes."""
    return _rows((f"+ {name}", _coefficient(*own)) for name, *own in zip(names, *numbers, strict=True))


def describe_regressor(regressor: Any, names: list[str]) -> list[str]:
    return _rows([("+ regressor", f"{' '.join(repr(regressor).split())} of {', '.join(names)}")])


def describe_target(
    kernel: Kernel, noise: np.ndarray, trend: np.ndarray, inputs: list[str], given: tuple[bool, bool]
) -> list[str]:
    """Lines for one target. ``given`` says whether the kernel, and the noise, were the user's."""
    kernel_source, noise_source = ("given" if each else "fitted" for each in given)
    first, *others = _terms(kernel)
    rows = [
        (f"kernel ({kernel_source})", first),
        *(("+".rjust(15), term) for term in others),
        (f"noise ({noise_source})", _noise(noise)),
        ("trend", _trend(trend, inputs)),
    ]
    return _rows(rows)
