"""Files of samples, read as a grid model needs them."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpukern.io.compass import map_axes
from gpukern.io.read import many
from gpukern.io.read.options import ReadOptions
from gpukern.io.read.samples import Roles, Samples
from gpukern.models.maps.placement import Longitudes, Placement
from gpukern.models.maps.transforms import is_logged, require_positive


@dataclass(frozen=True)
class SampleReader:
    """It pickles. On a sphere, it puts longitude and latitude first, unless the user gave the inputs."""

    roles: Roles
    options: ReadOptions
    logged: bool
    on_sphere: bool
    longitudes: Longitudes = dataclasses.field(default_factory=Longitudes)

    @classmethod
    def for_model(cls, model: Any, placement: Placement, roles: Roles, options: ReadOptions) -> SampleReader:
        return cls(roles, options, is_logged(model), placement.on_sphere, placement.longitudes)

    def __call__(self, paths: Sequence[str]) -> Iterator[Samples]:
        """The samples, with the targets as they are written."""
        check = _require_logarithms if self.logged else None
        for samples in many.read_files(paths, self.roles, self.options, check):
            if samples.crs is not None and len(samples.input_names) > 1:
                east = map_axes(samples.input_names, samples.times)[0]
                samples.inputs = self.longitudes.counted(samples.inputs, east, samples.crs)
            yield degrees_first(samples) if self.on_sphere and not self.roles.inputs else samples

    def mapped(self, samples: Samples) -> Samples:
        """With the targets as they are mapped."""
        return dataclasses.replace(samples, targets=np.log(samples.targets)) if self.logged else samples

    def as_mapped(self, paths: Sequence[str]) -> Iterator[Samples]:
        return map(self.mapped, self(paths))


def _require_logarithms(path: str, before: int, samples: Samples) -> None:
    where = functools.partial(_row_text, path, before, samples)
    require_positive(samples.targets, samples.target_names, where)


def _row_text(path: str, before: int, samples: Samples, row: int) -> str:
    place = ", ".join(f"{n} {x:.10g}" for n, x in zip(samples.input_names, samples.inputs[row], strict=True))
    return f"{path}, row {before + row + 1:,}{' of those kept' * bool(samples.left_out)} ({place})"


def degrees_first(samples: Samples) -> Samples:
    if len(names := samples.input_names) < 2:
        return samples
    first = map_axes(names, samples.times)
    order = [*first, *(axis for axis in range(len(names)) if axis not in first)]
    return dataclasses.replace(
        samples,
        inputs=samples.inputs[:, order],
        input_names=[names[axis] for axis in order],
        times=tuple(samples.times[axis] for axis in order),
    )
