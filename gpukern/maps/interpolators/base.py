"""An interpolator turns samples into a surface. It must write `surface`; all else has a default."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np

from gpukern.geometry.grid import Grid
from gpukern.geometry.spaces import Geometry
from gpukern.io.layers import VALUES, Layer
from gpukern.io.samples import Legend
from gpukern.kernels.base import Kernel
from gpukern.kernels.units import Units
from gpukern.maps.cells import CELLS_PER_BANDWIDTH, mean_spacing
from gpukern.maps.parts import Need, Part, Wants
from gpukern.maps.survey import Survey
from gpukern.operations.arguments import ShowProgress, on_host
from gpukern.scale.reach import chunk_sides
from gpukern.scale.surface import Surface
from gpukern.validation.bandwidth.selection import Selection
from gpukern.validation.splits import HoldOut

NO_KERNEL = "Python code, which a model file does not hold"


@dataclass(frozen=True)
class Interpolator(Part):
    """Its fields are the arguments that it takes. Those that it only reads, as any may, are ``kw_only``."""

    geometry: Geometry | None = field(default=None, kw_only=True)
    #: In the data's units. If it is set before `fit`, as it is when a store is resumed, there is no search.
    kernel_: Any = field(default=None, kw_only=True)

    #: The arguments that are stated beside its name.
    shown: ClassVar[tuple[str, ...]] = ()
    #: Whether its held-out values are computed so, whatever the map's type.
    is_judged_in_float64: ClassVar[bool] = False

    # How it is fitted.

    @property
    def needs(self) -> list[Need]:
        return [Need(Wants.ALL_SAMPLES, f"`interpolator={self.name!r}`")]

    @property
    def layers(self) -> list[Layer]:
        return [VALUES]

    @property
    def is_given(self) -> bool:
        """Whether the user has settled its kernel."""
        return False

    @property
    def is_classic(self) -> bool:
        """Whether it is the plain lookup table of a given kernel, which takes its samples' box as it is."""
        return False

    @property
    def is_of_cells(self) -> bool:
        """Whether a node holds the mean over its cell, and not the value at its own place."""
        return False

    @property
    def overshoots(self) -> bool:
        """Whether ``value_range="auto"`` is to keep it from values beyond those of its samples."""
        return False

    @property
    def uses_cv(self) -> bool:
        """Whether its fit holds samples out."""
        return False

    @property
    def has_lengths(self) -> bool:
        """Whether ``normalize`` changes it."""
        return True

    @property
    def fit_share(self) -> float:
        """Of the progress bar."""
        return 0.0

    def fit(self, survey: Survey, progress: ShowProgress) -> Self:
        """With whatever was left open chosen."""
        return self

    def surface(self, survey: Survey) -> Surface:
        raise NotImplementedError

    # How its grid is chosen and cut.

    def cell_sizes(self, survey: Survey) -> np.ndarray | None:
        """The widest cells along each axis that show all of it, in the data's units, if it knows them."""
        return mean_spacing(survey.box, survey.source.count) / CELLS_PER_BANDWIDTH

    def finest_values(self) -> np.ndarray | None:
        """The least differences between values that its fit has found to mean something."""
        return None

    def planes(self, survey: Survey) -> int:
        """How many numbers it holds for each node while it works."""
        return sum(layer.planes(survey.legend.columns, survey.dim) for layer in self.layers)

    def chunk_sides(self, survey: Survey, grid: Grid, least: int) -> tuple[int, ...]:
        """So that the grid has at ``least`` so many chunks."""
        return chunk_sides(grid, self.planes(survey), survey.settings["memory"], least)

    def check_chunks(self, survey: Survey, grid: Grid) -> None:
        """Refuse, without starting a backend, what every chunk would refuse."""

    def counts_far_nodes(self, survey: Survey) -> bool:
        """Whether its blocks say how many of their nodes are far from every sample."""
        return False

    def warn_of_lost(self, count: int, grid: Grid) -> None:
        """Of so many nodes that it could give no value."""

    # How it is judged.

    def lengths(self, survey: Survey) -> np.ndarray | None:
        """Distances along each axis that count alike for it, if it has fitted such."""
        return None

    def values_at(self, survey: Survey) -> Callable[[np.ndarray], np.ndarray]:
        """What gives its values at any points, (M, C)."""
        surface = self.without(survey, np.zeros(survey.source.count, bool))
        return lambda points: on_host("values", surface(points).tables[VALUES])

    def without(self, survey: Survey, held: np.ndarray) -> Surface:
        """With the same kernel, but without a mask of the samples. It is asked for values at points."""
        return self.surface(survey.without(held))

    def each_held_out(self, survey: Survey, labels: np.ndarray, rows: np.ndarray) -> np.ndarray | None:
        """Each of ``rows`` from the samples with other labels than its own, if that takes only one pass."""
        return None

    @property
    def own_search(self) -> Selection | None:
        """A search whose held-out error is this very map's."""
        return None

    # How it is described.

    @property
    def name(self) -> str:
        return type(self).__module__.rpartition(".")[2]

    @property
    def subject(self) -> str:
        """What settles its weights, for a message."""
        return self.name

    @property
    def title(self) -> str:
        return ", ".join(
            [self.name, *(f"{name} {value}" for name, value in self._shown.items() if value != 0)]
        )

    @property
    def _shown(self) -> dict[str, object]:
        return {name: value for name in self.shown if (value := getattr(self, name)) is not None}

    def stated(self, legend: Legend) -> dict[str, Any]:
        return {"interpolator": self.name} | self._shown

    def tags(self, legend: Legend, units: Units, hold_out: HoldOut) -> dict[str, str]:
        """Its kernel, and how that was chosen. Lengths are in ``units``."""
        return {}

    def weighing(self, grid: Grid, unit_sides: np.ndarray | None) -> tuple[Kernel, np.ndarray | None]:
        """The one kernel that weighs its samples, and the unit box in which that works, if it does."""
        raise ValueError(f"under {self.name}, a sample's weight is no one kernel: it depends on the others")
