"""``clip``: the nodes outside some polygons are blank."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from gpukern.geometry.grid import Grid
from gpukern.geometry.spaces import Sphere
from gpukern.io.frames import crs_of, has_shapes
from gpukern.io.layers import Layer
from gpukern.io.samples import Samples
from gpukern.maps.parts import Arguments
from gpukern.maps.steps.base import Step
from gpukern.maps.survey import Survey
from gpukern.operations.lookup import Blanks

if TYPE_CHECKING:
    from gpukern.io.read.vectors import Region

#: Most regions show among so many nodes a side.
_FEW_NODES = 64


def region_from(clip: Any, crs: str | None = None) -> Region:
    """``crs`` is that of a file which names none."""
    from gpukern.io.read.vectors import Region, read_region, region_of

    if isinstance(clip, str | os.PathLike):
        return read_region(clip, crs)
    if has_shapes(clip):
        return region_of(np.array(clip.geometry), crs_of(clip), "clip")
    if not hasattr(clip, "wkb"):
        raise TypeError(f"clip must be a file of polygons, a GeoDataFrame or a Shapely polygon, not {clip!r}")
    return clip if isinstance(clip, Region) else region_of(clip, None, "clip")


@dataclass(frozen=True)
class Clip(Step):
    clip: Any = None
    #: The map's x and y among its axes, and their CRS.
    plane: tuple[int, int] = (0, 1)
    plane_crs: str | None = None

    @classmethod
    def opened(cls, arguments: Arguments) -> Arguments:
        clip = arguments.get("clip")
        return {} if clip is None else {"clip": region_from(clip, arguments.get("crs"))}

    def fitted(self, samples: Samples, settings: Any) -> Clip:
        if samples.dim < 2:
            raise ValueError("clip needs two inputs that hold x and y, and there is only one")
        degrees = "EPSG:4326" if isinstance(settings["geometry"], Sphere) else None
        return self.replace(plane=samples.legend.plane, plane_crs=samples.legend.crs or degrees)

    def box_to_cover(self, box: np.ndarray) -> np.ndarray | None:
        """The polygons' box. One that misses the samples is most likely in another CRS."""
        own, plane = self.clip.box(self.plane_crs, box[self.plane[0]].mean()), list(self.plane)
        if not ((own[:, 0] <= box[plane, 1]) & (own[:, 1] >= box[plane, 0])).all():
            hint = "" if self.plane_crs else "; if the two are in different systems, give the samples' `crs`"
            raise ValueError(
                f"clip's polygons, over {own.tolist()}, lie beside the samples, over "
                f"{box[plane].tolist()}{hint}"
            )
        box = box.copy()
        box[plane] = own
        return box

    def on_grid(self, survey: Survey, grid: Grid) -> Clip:
        self.clip.warn_of_ballpark(grid.crs)
        x, y = (grid.axes[axis] for axis in self.plane)
        few = x[:: len(x) // _FEW_NODES + 1], y[:: len(y) // _FEW_NODES + 1]
        if not any(self.clip.mask(*axes, self.plane_crs).any() for axes in (few, (x, y))):
            hint = "" if grid.crs else "; if the two are in different systems, give the samples' `crs`"
            raise ValueError(f"no node of the grid over {list(grid.extent)} is inside clip's polygons{hint}")
        return self

    def covers(self, points: np.ndarray) -> np.ndarray:
        return self.clip.contains(*points[:, list(self.plane)].T, self.plane_crs)

    def backward(self, grid: Grid | None, tables: dict[Layer, np.ndarray]) -> None:
        if grid is None:
            return
        outside = ~self.clip.mask(*(grid.axes[axis] for axis in self.plane), self.plane_crs)
        for table in tables.values():
            np.moveaxis(table, self.plane, (0, 1))[outside] = np.nan

    def blanks(self, grid: Grid, distance: np.ndarray | None, settings: Any) -> Blanks | None:
        return lambda points: np.ones((len(points), 1), bool)
