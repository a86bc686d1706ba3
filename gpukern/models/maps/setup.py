"""A grid model's fit with everything settled but the samples, for each of the ways that they can come."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpukern.geometry.grid import Grid
from gpukern.kernels.base import Kernel, unscaled
from gpukern.models.selection.bandwidth import Selection
from gpukern.models.smoothing.effective_size import squared
from gpukern.scale.recipe import Recipe

#: The share of nodes that are more than this many bandwidths from any sample is reported.
FAR_BANDWIDTHS = 3


@dataclass(frozen=True)
class Frame:
    """The coordinates in which the kernel works: the data's own or, given ``scale``, the unit box."""

    grid: Grid
    scale: np.ndarray | None

    def nodes(self) -> Grid:
        if self.scale is None:
            return self.grid
        return Grid(self.points(np.transpose(self.grid.bounds)).T, shape=self.grid.shape)

    def points(self, X: np.ndarray) -> np.ndarray:
        return X if self.scale is None else (X - np.array(self.grid.bounds)[:, 0]) / self.scale


@dataclass(frozen=True)
class Setup:
    """``scale`` is the unit box's sides, or ones. ``distance`` is ``max_distance`` in the frame."""

    frame: Frame
    kernel: Kernel
    scale: np.ndarray
    distance: np.ndarray | None
    selection: Selection | None
    dtype: np.dtype

    @property
    def grid(self) -> Grid:
        return self.frame.grid

    def recipe(self, model: Any, box: np.ndarray, **changes: Any) -> Recipe:
        """For sums that are taken a batch of samples at a time. ``box`` bounds all the samples so far."""
        frame, names = self.frame, ("degree", "gradients", "method", "tol", "backend", "memory", "threads")
        return Recipe(
            self.kernel,
            self.dtype,
            self.distance,
            squared=squared(unscaled(self.kernel, self.grid.ndim)[0], self.grid.ndim)
            if model.effective_size
            else None,
            unit_box=None
            if frame.scale is None
            else np.array([np.array(self.grid.bounds)[:, 0], frame.scale]),
            box=box,
            **{name: getattr(model, name) for name in names} | changes,
        )
