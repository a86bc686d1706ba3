"""``transform``: skewed targets are mapped as their logarithms, and brought back to their own units.

The exponential of a mean logarithm is a median. A standard error s of the logarithm makes a lognormal
distribution, whose standard deviation is the median times sqrt(w (w - 1)), where w = exp(s²).
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpukern.geometry.grid import Grid
from gpukern.io.layers import STD, VALUES, Layer
from gpukern.io.samples import Legend, Samples
from gpukern.maps.choices import TRANSFORMS
from gpukern.maps.parts import check_choice
from gpukern.maps.steps.base import Step


@dataclass(frozen=True)
class Transform(Step):
    transform: str | None = None

    changes_values = True

    @property
    def is_logarithmic(self) -> bool:
        return True

    def check(self) -> None:
        if self.transform is not None:
            check_choice("transform", self.transform, TRANSFORMS)

    def forward(self, samples: Samples) -> Samples:
        if len(refused := np.argwhere(samples.values <= 0)):
            row, column = refused[0].tolist()
            others = f", nor have {len(refused) - 1:,} other values" if len(refused) > 1 else ""
            raise ValueError(
                f"{samples.row_text(row)}: {samples.legend.column_names[column]} is "
                f"{samples.values[row, column]:g}, which has no logarithm{others}; "
                "`transform='log'` needs positive values"
            )
        return samples.replace(values=np.log(samples.values))

    def restored(self, values: np.ndarray) -> np.ndarray:
        return np.exp(values)

    @np.errstate(over="ignore")
    def backward(self, grid: Grid, tables: dict[Layer, np.ndarray]) -> None:
        for layer, table in tables.items():  # the values come first
            if layer.kind == "value":
                np.exp(table, out=table)
            elif layer.kind == "slope":
                table *= tables[VALUES][..., None]
            elif layer.kind == "error":
                np.expm1(np.square(table, out=table), out=table)
                table *= 1 + table
                np.multiply(np.sqrt(table, out=table), tables[VALUES], out=table)

    def as_mapped(self, tables: Mapping[Layer, np.ndarray]) -> Mapping[Layer, np.ndarray]:
        squared = np.square(tables[STD] / tables[VALUES])
        std = np.sqrt(np.log1p(2 * squared / (1 + np.sqrt(1 + 4 * squared))))
        return {VALUES: np.log(tables[VALUES]), STD: std}

    def stated(self, legend: Legend) -> dict[str, Any]:
        return {"transform": self.transform, "values": "medians"}

    def tags(self, legend: Legend) -> dict[str, str]:
        return {"transform": "log: the values are medians, in the targets' own units"}
