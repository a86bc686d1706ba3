"""Where in a store each plane lies. A plane is one column of a table, at every node."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np

Part = TypeVar("Part")


class Slot(NamedTuple):
    """A plane is a whole ``array``, or one ``layer`` of it. The array has the grid's axes in ``order``."""

    array: str
    layer: tuple[int, ...]
    order: tuple[int, ...]
    #: The name and the length of each axis that ``layer`` indexes. They come before the grid's.
    leading: tuple[tuple[str, int], ...] = ()

    def arranged(self, parts: Sequence[Part]) -> tuple[Part, ...]:
        """One thing for each of the grid's axes, in the array's order."""
        return tuple(parts[axis] for axis in self.order)


def plane_keys(table: Mapping[str, Any]) -> list[str]:
    """One for each plane of a header's table, in order. No array has a slash in its name."""
    if "dimension" not in table:
        return table["arrays"]
    return [f"{name}/{entry}" for name in table["arrays"] for entry in range(table["trailing"][-1])]


def slots_of(header: Mapping[str, Any]) -> dict[str, Slot]:
    """By the `plane_keys` of the header's tables."""
    slots, layers = dict[str, Slot](), header.get("layers")
    for name, table in header["tables"].items():
        own = [Slot(array, (), tuple(range(len(header["shape"])))) for array in table["arrays"]]
        if layers is not None and name in layers["arrays"]:
            order, leading = tuple(layers["order"]), ((layers["axis"], layers["count"]),)
            own = [
                Slot(array, (field,), order, leading)
                for array in layers["arrays"][name]
                for field in range(layers["count"])
            ]
        if "dimension" in table:
            axis = table["dimension"], table["trailing"][-1]
            own = [
                Slot(slot.array, (entry, *slot.layer), slot.order, (axis, *slot.leading))
                for slot in own
                for entry in range(axis[1])
            ]
        slots.update(zip(plane_keys(table), own, strict=True))
    return slots


class ArrayLayout(NamedTuple):
    dimensions: tuple[str, ...]
    shape: tuple[int, ...]
    chunks: tuple[int, ...]


def layouts_of(header: Mapping[str, Any]) -> dict[str, ArrayLayout]:
    """Those of the arrays that hold planes, by name."""
    layouts = {}
    for slot in slots_of(header).values():
        layout = ArrayLayout(*(slot.arranged(header[key]) for key in ("axes", "shape", "chunks")))
        for axis, count in reversed(slot.leading):
            layout = ArrayLayout((axis, *layout.dimensions), (count, *layout.shape), (1, *layout.chunks))
        layouts[slot.array] = layout
    return layouts


@dataclass(frozen=True)
class StoredPlane:
    """A plane of an open Zarr array, with the grid's axes in their own order."""

    array: Any
    slot: Slot

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.array.shape[len(self.slot.layer) + at] for at in np.argsort(self.slot.order))

    @property
    def chunks(self) -> tuple[int, ...]:
        return tuple(self.array.chunks[len(self.slot.layer) + at] for at in np.argsort(self.slot.order))

    def part(self, index: Sequence[int | slice]) -> np.ndarray:
        part = np.asarray(self.array[self.slot.layer + self.slot.arranged(index)])
        return part.transpose(np.argsort([a for a in self.slot.order if isinstance(index[a], slice)]))

    def at(self, nodes: Sequence[np.ndarray]) -> np.ndarray:
        """The values at nodes, given as an array of indices for each axis."""
        layer = tuple(np.full_like(nodes[0], number) for number in self.slot.layer)
        return np.asarray(self.array.vindex[layer + self.slot.arranged(nodes)])
