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

    def arranged(self, parts: Sequence[Part]) -> tuple[Part, ...]:
        """One thing for each of the grid's axes, in the array's order."""
        return tuple(parts[axis] for axis in self.order)


def slots_of(header: Mapping[str, Any]) -> dict[str, Slot]:
    """By the names that the header's tables give their planes."""
    slots, layers = {}, header.get("layers")
    for table, entry in header["tables"].items():
        for k, name in enumerate(entry["arrays"]):
            if layers is not None and table in layers["arrays"]:
                variable, layer = divmod(k, layers["count"])
                slots[name] = Slot(layers["arrays"][table][variable], (layer,), tuple(layers["order"]))
            else:
                slots[name] = Slot(name, (), tuple(range(len(header["shape"]))))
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
        if slot.layer:
            axis, count = header["layers"]["axis"], header["layers"]["count"]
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

    def part(self, index: Sequence[int | slice]) -> np.ndarray:
        part = np.asarray(self.array[self.slot.layer + self.slot.arranged(index)])
        return part.transpose(np.argsort([a for a in self.slot.order if isinstance(index[a], slice)]))

    def at(self, nodes: Sequence[np.ndarray]) -> np.ndarray:
        """The values at nodes, given as an array of indices for each axis."""
        layer = tuple(np.full_like(nodes[0], number) for number in self.slot.layer)
        return np.asarray(self.array.vindex[layer + self.slot.arranged(nodes)])
