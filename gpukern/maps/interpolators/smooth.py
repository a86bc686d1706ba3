"""The smooth: at each node, the kernel-weighted mean of the samples, or the plane that fits them so."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from gpukern.geometry.grid import Grid
from gpukern.io.layers import GRADIENTS, SIZES, VALUES, Layer
from gpukern.kernels.base import Kernel
from gpukern.maps.interpolators.bandwidths import KernelMean
from gpukern.maps.parts import Need, Wants, check_flags
from gpukern.maps.survey import Survey
from gpukern.operations.arguments import ShowProgress, check_degree
from gpukern.operations.estimates import require_unsigned
from gpukern.operations.smooths import require_flat_for
from gpukern.scale.recipe import Recipe
from gpukern.validation.bandwidth.selection import Selection


def _unit_box(kernel: Kernel, origin: np.ndarray, unit_sides: np.ndarray | None) -> np.ndarray | None:
    """Under ``normalize``, a kernel with no bandwidths to restate, such as a dot product, works in this."""
    if unit_sides is None or kernel.traits(len(origin)).stretches:
        return None
    return np.array([origin, unit_sides])


@dataclass(frozen=True)
class KernelSmooth(KernelMean):
    degree: int = 0
    gradients: bool = False
    effective_size: bool = False

    shown = ("degree",)

    def check(self) -> None:
        super().check()
        check_flags(self, "gradients", "effective_size")
        check_degree(self.degree)
        if self.gradients and self.degree != 1:
            raise ValueError(
                f"gradients are the slopes of local planes, and need `degree=1`, not {self.degree}"
            )
        require_flat_for(self.degree, self.geometry)

    @property
    def needs(self) -> list[Need]:
        return super().needs + ([Need(Wants.HOST, "`effective_size=True`")] if self.effective_size else [])

    @property
    def layers(self) -> list[Layer]:
        return [VALUES] + ([GRADIENTS] if self.gradients else []) + ([SIZES] if self.effective_size else [])

    @property
    def is_classic(self) -> bool:
        return self.is_given

    @property
    def overshoots(self) -> bool:
        return self.degree == 1 and not self.is_given

    def for_points(self) -> Self:
        return super().for_points().replace(gradients=False, effective_size=False)

    def usable(self, kernel: Kernel, survey: Survey) -> Kernel:
        if self.effective_size:
            require_unsigned(kernel, survey.dim)
        stays = not self.tune and _unit_box(kernel, survey.box[:, 0], survey.unit_sides) is not None
        return kernel if stays else super().usable(kernel, survey)

    def searched(self, form: Kernel | None, survey: Survey, progress: ShowProgress, degree: int = 0) -> Self:
        return super().searched(form, survey, progress, self.degree)

    def recipe(self, survey: Survey, **more: Any) -> Recipe:
        box = _unit_box(self.kernel_, survey.box[:, 0], survey.unit_sides)
        if box is not None and survey.max_distance is not None:
            more["max_distance"] = survey.max_distance / box[1]
        layers = {"gradients": self.gradients, "sizes": self.effective_size}
        return super().recipe(survey, degree=self.degree, unit_box=box, **layers, **more)

    def cell_sizes(self, survey: Survey) -> np.ndarray | None:
        widths, box = super().cell_sizes(survey), self.recipe(survey).unit_box
        return widths if widths is None or box is None else widths * box[1]

    def planes(self, survey: Survey) -> int:
        # Gradients come interleaved with the values, and are parted. A size comes from three float64 logs.
        each = 2 * (1 + survey.dim) if self.gradients else 1
        sizes = 1 + 24 // survey.settings["dtype"].itemsize if self.effective_size else 0
        return survey.legend.columns * each + sizes

    @property
    def own_search(self) -> Selection | None:
        return self.selection_ if isinstance(self.selection_, Selection) else None

    def weighing(self, grid: Grid, unit_sides: np.ndarray | None) -> tuple[Kernel, np.ndarray | None]:
        kernel = super().weighing(grid, unit_sides)[0]
        return kernel, _unit_box(kernel, np.array(grid.extent)[:, 0], unit_sides)
