"""Where a volume is sliced to be drawn: across its third input as maps, or across x or y as sections."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpukern.geometry.coordinates import plain_numbers
from gpukern.geometry.grid import Grid
from gpukern.io.cf import MapFrame
from gpukern.io.names import folded
from gpukern.kernels.units import SECONDS, date_text, dates_of, in_ticks


@dataclass(frozen=True)
class VolumeCut:
    """The inputs that run across and up the page. A map of two inputs is a cut with nothing more."""

    plane: tuple[int, int]
    #: The input that is held at a ``level``, which lies at ``node``: 2.5 is halfway from node 2 to node 3.
    axis: int | None = None
    level: float = 0
    node: float = 0
    #: How far from it a sample may be and still be drawn.
    reach: float = 0
    title: str | None = None

    def image(self, table: Any, shown: Sequence[slice], last: tuple[int, ...]) -> np.ndarray:
        """The ``shown`` nodes of a table, as rows up the page. ``last`` picks its column."""

        def layer(node: int) -> np.ndarray:
            return np.asarray(
                table[(*(node if a == self.axis else part for a, part in enumerate(shown)), *last)]
            )

        below, share = int(self.node), self.node % 1
        image = layer(below) * (1 - share) + layer(below + 1) * share if share else layer(below)
        return image.T if self.plane[0] < self.plane[1] else image

    def near(self, points: np.ndarray) -> np.ndarray | slice:
        return slice(None) if self.axis is None else np.abs(points[:, self.axis] - self.level) <= self.reach


def cuts_of(grid: Grid, frame: MapFrame, along: int | str | None, at: Any, slices: int) -> list[VolumeCut]:
    """Those ``at`` some levels of the input ``along``, or else through the middles of equal slabs."""
    third, north, east = frame.raster_order
    axis = third if along is None else _axis(along, list(frame.names))
    across, up = (a for a in (east, north, third) if a != axis)
    name, nodes = frame.names[axis], grid.axes[axis]

    def text(level: float) -> str:
        if grid.times[axis] and (unit := grid.units[axis]) is not None:
            return date_text(round(float(in_ticks(dates_of(np.array(level), unit), SECONDS))))
        return f"{level:.{6 if at is None else 10}g}"

    if at is None:
        if slices < 1:
            raise ValueError(f"slices must be at least 1, not {slices!r}")
        levels = nodes[sorted({int((i + 0.5) * len(nodes) / slices) for i in range(slices)})]
        reach = np.ptp(nodes) / (2 * len(levels))
    else:
        given = [[level] for level in (at if np.ndim(at) else [at])]
        levels = np.asarray(
            plain_numbers("at", given, grid.units[axis : axis + 1] or (None,))[0], float
        ).ravel()
        (low, high), reach = grid.extent[axis], grid.resolution[axis]
        if not len(levels) or not ((low <= levels) & (levels <= high)).all():
            raise ValueError(f"at must be values of {name} from {text(low)} to {text(high)}, not {at!r}")
    # Rounded, or a level on a node would take in its neighbour, which may be blank.
    places = np.interp(levels, nodes, np.arange(len(nodes))).round(6)
    return [
        VolumeCut((across, up), axis, level, node, reach, f"{name} = {text(level)}")
        for level, node in zip(levels.tolist(), places.tolist(), strict=True)
    ]


def _axis(along: int | str, names: list[str]) -> int:
    for axis, name in enumerate(names):
        if along == axis or (folded(str(along)) == folded(name) and (along == name or along not in names)):
            return axis
    raise ValueError(f"along must be one of the inputs {', '.join(names)}, not {along!r}")
