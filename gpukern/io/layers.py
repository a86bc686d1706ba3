"""The layers of a map. Each describes itself, so that no writer, store or picture lists them by name."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, Self

#: The further axis that has an entry for each of the grid's inputs.
INPUT = "input"


@dataclass(frozen=True)
class Layer:
    """A kind of table, which is shaped like a grid and then as `trailing` says."""

    #: Its key in a store's header, and its attribute in a model and in a model file.
    name: str
    attribute: str
    #: The name of each of its variables. It has one for each target, and each input, that this mentions.
    pattern: str
    #: What it is of the mapped quantity, from which a transform knows how to bring it back. One that
    #: is only kept holds the values as they were at some step, from which intervals are worked out.
    kind: Literal["value", "error", "slope", "count", "kept"]
    #: What its numbers are called, and how to build a map that has them.
    noun: str
    remedy: str = ""
    #: Whether an export holds it unasked. With a `dimension`, only a format that has dimensions does.
    exported: bool = False
    #: The label of a panel of its own beside the values' picture, if it gets one.
    panel: str | None = None
    #: The name of any further axis, which comes last: `INPUT`, or else a `dimension` of its own.
    axis: str | None = None
    #: The length of that dimension. A layer is the same key to a map's tables with it or without.
    count: int | None = field(default=None, compare=False)

    def with_count(self, count: int) -> Self:
        """As a part announces a layer that has a `dimension`."""
        return replace(self, count=count)

    def counted_from(self, shape: tuple[int, ...]) -> Self:
        """With the count that a table of that shape has."""
        return self.with_count(shape[-1]) if self.dimension else self

    @property
    def keyword(self) -> str:
        """That of `export` which asks for it alone, or leaves it out."""
        return self.attribute.rstrip("_")

    @property
    def per_target(self) -> bool:
        return "{target}" in self.pattern

    @property
    def per_input(self) -> bool:
        return self.axis == INPUT

    @property
    def dimension(self) -> str | None:
        """A further axis that stays whole within each variable, in NetCDF, Zarr and xarray."""
        return None if self.per_input else self.axis

    @property
    def is_like_values(self) -> bool:
        """Whether it has one variable for each target."""
        return self.per_target and not self.per_input

    def further(self, dim: int) -> tuple[int, ...]:
        """The shape of its further axis, if it has one."""
        if self.dimension is None:
            return (dim,) if self.per_input else ()
        assert self.count is not None, f"the {self.noun} must be announced `with_count`"
        return (self.count,)

    def trailing(self, targets: tuple[int, ...], dim: int) -> tuple[int, ...]:
        """From the shape of one sample's ``targets``."""
        return (*(targets if self.per_target else ()), *self.further(dim))

    def planes(self, columns: int, dim: int) -> int:
        """How many numbers it has at each node."""
        return math.prod(self.trailing((columns,), dim))

    def names(self, targets: Sequence[str], inputs: Sequence[str] = ()) -> list[str]:
        return [
            self.pattern.format(target=target, input=axis)
            for target in (targets if self.per_target else [""])
            for axis in (inputs if self.per_input else [""])
        ]


VALUES = Layer("values", "values_", "{target}", "value", "values", exported=True)
GRADIENTS = Layer(
    "gradients",
    "gradients_",
    "d{target}_d{input}",
    "slope",
    "gradients",
    "`gradients=True`",
    exported=True,
    axis=INPUT,
)
SIZES = Layer(
    "sizes", "effective_size_", "effective_size", "count", "effective sample sizes", "`effective_size=True`"
)
STD = Layer(
    "std",
    "std_",
    "{target}_std",
    "error",
    "standard errors",
    "`std=True`, or `interpolator='kriging'`",
    exported=True,
    panel="standard error of {target}",
)
REALIZATIONS = Layer(
    "realizations",
    "realizations_",
    "{target}_realization",
    "value",
    "realizations",
    "`realizations=100`",
    exported=True,
    axis="realization",  # CF's standard name
)
#: Of the true value, without a measurement's noise. It stays on the scale that was mapped.
FIELD_STD = Layer(
    "field_std",
    "field_std_",
    "{target}_field_std",
    "kept",
    "standard errors of the true value",
    "`interpolator='kriging'` or `std=True`, in this release",
)
UNLIMITED = Layer("unlimited", "unlimited_", "{target}_unlimited", "kept", "values before their limits")
TRANSFORMED = Layer("transformed", "transformed_", "{target}_transformed", "kept", "transformed values")
TRANSFORMED_STD = Layer(
    "transformed_std", "transformed_std_", "{target}_transformed_std", "kept", "transformed standard errors"
)
#: In the order in which a store holds them.
LAYERS = (VALUES, GRADIENTS, SIZES, STD, FIELD_STD, UNLIMITED, TRANSFORMED, TRANSFORMED_STD, REALIZATIONS)
