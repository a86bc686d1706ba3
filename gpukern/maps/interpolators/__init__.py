"""The interpolators. To add one, write its class in a file of its own, and name it here."""

from __future__ import annotations

import dataclasses
import functools
import importlib
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from gpukern.maps.interpolators.base import Interpolator
    from gpukern.maps.parts import Arguments

#: Each one's class, in the module of its name. The command line's help reads this, so none is imported here.
INTERPOLATORS = {
    "smooth": "KernelSmooth",
    "kriging": "KrigingInterpolator",
    "idw": "InverseDistanceWeighting",
    "barnes": "Barnes",
    "nearest": "NearestSample",
}


@functools.cache
def named(name: str) -> type[Interpolator]:
    return getattr(importlib.import_module(f"{__name__}.{name}"), INTERPOLATORS[name])


def taking(argument: str) -> list[str]:
    """The interpolators that an argument applies to."""
    return [name for name in INTERPOLATORS if argument in named(name).__dataclass_fields__]


def refuse_unless_taken(argument: str, interpolator: str) -> None:
    if interpolator not in (served := taking(argument)):
        raise ValueError(
            f"`{argument}` applies to the interpolator {' or '.join(served)}, not to {interpolator}"
        )


def changed_arguments(arguments: Arguments) -> list[str]:
    """Those that some interpolator takes, and that differ from their defaults."""
    return [
        name
        for name, default in _defaults().items()
        if (given := arguments.get(name, default)) is not default and not np.array_equal(given, default)
    ]


@functools.cache
def _defaults() -> dict[str, Any]:
    fields = (field for name in INTERPOLATORS for field in dataclasses.fields(named(name)))
    return {field.name: field.default for field in fields if not field.kw_only}
