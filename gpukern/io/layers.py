"""The layers of a map. Each describes itself, so that no writer, store or picture lists them by name."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Layer:
    """A kind of table, which is shaped like a grid and then as `trailing` says."""

    #: Its key in a store's header, and its attribute in a model and in a model file.
    name: str
    attribute: str
    #: The name of each of its planes. It has one for each target, and for each input, that this mentions.
    pattern: str
    #: What it is of the mapped quantity, from which a transform knows how to bring it back. One that
    #: is only kept holds the values as they were at some step, from which intervals are worked out.
    kind: Literal["value", "error", "slope", "count", "kept"]
    #: What its numbers are called, and how to build a map that has them.
    noun: str
    remedy: str = ""
    #: Whether an export holds it unasked.
    exported: bool = False
    #: The label of a panel of its own beside the values' picture, if it gets one.
    panel: str | None = None

    @property
    def keyword(self) -> str:
        """That of `export` which asks for it alone, or leaves it out."""
        return self.attribute.rstrip("_")

    @property
    def per_target(self) -> bool:
        return "{target}" in self.pattern

    @property
    def per_input(self) -> bool:
        return "{input}" in self.pattern

    @property
    def is_like_values(self) -> bool:
        """Whether it has one plane for each target."""
        return self.per_target and not self.per_input

    def trailing(self, targets: tuple[int, ...], dim: int) -> tuple[int, ...]:
        """From the shape of one sample's ``targets``."""
        return (*(targets if self.per_target else ()), *((dim,) if self.per_input else ()))

    def names(self, targets: Sequence[str], inputs: Sequence[str] = ()) -> list[str]:
        return [
            self.pattern.format(target=target, input=axis)
            for target in (targets if self.per_target else [""])
            for axis in (inputs if self.per_input else [""])
        ]


VALUES = Layer("values", "values_", "{target}", "value", "values", exported=True)
GRADIENTS = Layer("gradients", "gradients_", "d{target}_d{input}", "slope", "gradients", "`gradients=True`")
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
UNLIMITED = Layer("unlimited", "unlimited_", "{target}_unlimited", "kept", "values before their limits")
TRANSFORMED = Layer("transformed", "transformed_", "{target}_transformed", "kept", "transformed values")
TRANSFORMED_STD = Layer(
    "transformed_std", "transformed_std_", "{target}_transformed_std", "kept", "transformed standard errors"
)
#: In the order in which a file holds them.
LAYERS = (VALUES, GRADIENTS, SIZES, STD, UNLIMITED, TRANSFORMED, TRANSFORMED_STD)
