"""A map: a grid, its layers and how it was made. It is all that a writer or a picture is given."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from gpukern.geometry.grid import Grid
from gpukern.geometry.spaces import Geometry, length_units
from gpukern.geometry.tiles import halved, tiles_of
from gpukern.io.layers import VALUES, Layer
from gpukern.io.names import distinct, target_index
from gpukern.io.samples import Legend
from gpukern.kernels.units import Units

#: An array, or what is indexed as one and stays in a store.
LayerTable = Any
#: So many values are read at once from a table that may be in a store.
_AT_ONCE = 1 << 23
#: The cells along each side of a map's footprint.
FOOTPRINT_SIDE = 96


class Scale(Protocol):
    """That on which the values were mapped, such as their logarithms. Arrays end with the map's columns."""

    def as_mapped(self, tables: Mapping[Layer, np.ndarray]) -> Mapping[Layer, np.ndarray]:
        """From finished layers, the values and the standard errors on this scale."""

    def restored(self, values: np.ndarray) -> np.ndarray:
        """From this scale to the targets' own."""


@dataclass(frozen=True, eq=False)
class Map:
    grid: Grid
    legend: Legend
    #: It is empty if the map is only planned.
    tables: Mapping[Layer, LayerTable]
    #: In the units of the grid's axes.
    geometry: Geometry | None
    #: How it was made, as text; and the same as numbers and kernels, by their names in a model.
    tags: Mapping[str, str]
    facts: Mapping[str, Any]
    scale: Scale
    #: Whether its values are best shown on a logarithmic scale.
    is_logarithmic: bool = False

    @property
    def length_units(self) -> Units:
        return length_units(self.geometry, self.legend.units, self.legend.dim)

    @property
    def footprint(self) -> np.ndarray | None:
        """Which of some equal cells of its plane hold a sample, by x and then y, if that is known."""
        if (text := self.facts.get("footprint_")) is None:
            return None
        return np.unpackbits(np.frombuffer(bytes.fromhex(text), np.uint8)).reshape(FOOTPRINT_SIDE, -1) > 0

    def table(self, layer: Layer, label: str = "the model") -> LayerTable:
        if layer not in self.tables:
            raise ValueError(missing_layer(layer, label))
        return self.tables[layer]

    def names(self, layer: Layer, by_variable: bool = False) -> list[str]:
        """One for each of a layer's planes, or ``by_variable`` for all the fields of a target together."""
        inputs = self.legend.axis_names
        targets = self.legend.variables if by_variable else self.legend.column_names
        own = layer.names(targets, inputs)
        return own if layer is VALUES else distinct([*inputs, *targets, *own])[-len(own) :]

    def column(self, target: int | str) -> int:
        """By name, or by index from 0. Of many fields, a label means its own, and a variable its first."""
        if (fields := self.legend.fields) is not None and isinstance(target, str):
            if target in fields.targets:
                return fields.targets.index(target) * len(fields.labels)
            with contextlib.suppress(TypeError, ValueError):
                return int(fields.index_of([target])[0])
        return target_index(target, self.legend.column_names)

    def columns_of(self, target: int | str | None) -> range:
        """As `column`, but a variable means all its fields, and None means everything."""
        if target is None:
            return range(self.legend.columns)
        first, fields = self.column(target), self.legend.fields
        return range(first, first + (len(fields.labels) if fields and target in fields.targets else 1))

    def ranges(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each variable's least and greatest value, and its share of blank nodes."""
        table, shape, count = self.tables[VALUES], self.grid.shape, len(self.legend.variables)
        (low, high), blank = np.full((2, count), np.nan), np.zeros(count)
        most = max(_AT_ONCE // self.legend.columns, 1)
        sides = halved(shape, [1.0] * len(shape), lambda sides: math.prod(sides) <= most)
        for tile in tiles_of(shape, sides):
            part = table[tile]
            for t, own in enumerate(np.split(part.reshape(*part.shape[: len(shape)], -1), count, axis=-1)):
                low[t] = np.fmin.reduce(own, None, initial=low[t])
                high[t] = np.fmax.reduce(own, None, initial=high[t])
                blank[t] += np.count_nonzero(np.isnan(own))
        return low, high, blank * count / table.size


def missing_layer(layer: Layer, label: str) -> str:
    return f"{label} holds no {layer.noun}: build it with {layer.remedy}"
