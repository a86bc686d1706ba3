"""``transform``: skewed targets are mapped on a scale on which they are nearer normal, and brought back.

A mean on that scale comes back as a median. The mean in the target's own units, and the standard deviation,
are those of a normal distribution that is brought back whole.
"""

from __future__ import annotations

import abc
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtri

from gpukern.geometry.grid import Grid
from gpukern.io.layers import STD, TRANSFORMED, TRANSFORMED_STD, VALUES, Layer
from gpukern.io.samples import Legend, Samples
from gpukern.maps.choices import STATISTICS, TRANSFORMS
from gpukern.maps.interpolators.base import Interpolator
from gpukern.maps.parts import Need, Wants, check_choice
from gpukern.maps.steps.base import Step
from gpukern.sizes import pieces

#: A normal distribution as points that are evenly spaced, whose sum is right for a curve with corners too.
_NORMAL_POINTS = np.linspace(-5, 5, 41)
_NORMAL_WEIGHTS = np.exp(-(_NORMAL_POINTS**2) / 2) / np.exp(-(_NORMAL_POINTS**2) / 2).sum()
#: A table of normal scores has a knot at least every so far along them.
_KNOT_SPACING = 0.01
#: Values whose moments are summed at once, so that the temporaries stay in cache.
_AT_ONCE = 1 << 14


class BackTransform(abc.ABC):
    """A rising function from the scale that is mapped to one target's own units."""

    @abc.abstractmethod
    def back(self, mapped: np.ndarray) -> np.ndarray: ...

    @abc.abstractmethod
    def slope(self, mapped: np.ndarray) -> np.ndarray: ...

    def moments(self, mean: np.ndarray, std: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the standard deviation that a normal distribution has once it is brought back."""
        found, shape, mean, std = np.empty((2, mean.size)), mean.shape, mean.reshape(-1), std.reshape(-1)
        for part in pieces(len(mean), _AT_ONCE):
            values = self.back(mean[part, None] + std[part, None] * _NORMAL_POINTS)
            found[0, part] = values @ _NORMAL_WEIGHTS
            found[1, part] = np.sqrt(np.square(values - found[0, part, None]) @ _NORMAL_WEIGHTS)
        return found[0].reshape(shape), found[1].reshape(shape)


class _Exponential(BackTransform):
    def back(self, mapped: np.ndarray) -> np.ndarray:
        return np.exp(mapped)

    slope = back

    def moments(self, mean: np.ndarray, std: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        own = np.exp(mean + std**2 / 2)
        return own, own * np.sqrt(np.expm1(std**2))


class _Square(BackTransform):
    def back(self, mapped: np.ndarray) -> np.ndarray:
        return np.square(np.maximum(mapped, 0))

    def slope(self, mapped: np.ndarray) -> np.ndarray:
        return 2 * np.maximum(mapped, 0)


@dataclass
class _ScoreTable(BackTransform):
    """It is flat over the scores of values that tie, and beyond the least and the greatest sample."""

    scores: np.ndarray
    values: np.ndarray

    def back(self, mapped: np.ndarray) -> np.ndarray:
        return np.interp(mapped, self.scores, self.values)

    def slope(self, mapped: np.ndarray) -> np.ndarray:
        """Over a tenth of a standard deviation, since the table's own is as ragged as the samples."""
        return (self.back(mapped + 0.05) - self.back(mapped - 0.05)) / 0.1


def _ranked(values: np.ndarray, weights: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """The distinct values, and the normal scores of the first, middle and last sample of each, (3, K)."""
    known = ~np.isnan(values) & (True if weights is None else weights > 0)
    distinct, counts = np.unique(values[known].astype(np.float64), return_counts=True)
    above = np.cumsum(counts)
    return distinct, ndtri(
        np.array([above - counts + 0.5, above - counts / 2, above - 0.5]) / max(known.sum(), 1)
    )


def _score_knots(values: np.ndarray, weights: np.ndarray | None) -> tuple[tuple[float, ...], ...]:
    distinct, (first, _, last) = _ranked(values, weights)
    scores, values = np.column_stack([first, last]).ravel(), distinct.repeat(2)
    changes = np.flatnonzero(np.diff(scores // _KNOT_SPACING))
    kept = np.unique(np.r_[0, changes, changes + 1, len(scores) - 1]) if len(scores) else changes
    return tuple(scores[kept].tolist()), tuple(values[kept].tolist())


@dataclass(frozen=True)
class Transform(Step):
    transform: str | None = None
    statistic: str = "median"
    interpolator: Interpolator | None = None
    std: bool = False
    #: Under ``"normal-score"``, some scores and their values for each target.
    score_tables_: tuple[tuple[tuple[float, ...], ...], ...] | None = None

    @property
    def changes_values(self) -> bool:
        return True

    @property
    def is_logarithmic(self) -> bool:
        return self.transform == "log"

    @property
    def _is_kriged(self) -> bool:
        return self.interpolator is not None and STD in self.interpolator.layers

    def check(self) -> None:
        check_choice("statistic", self.statistic, STATISTICS)
        if self.transform is None:
            return
        check_choice("transform", self.transform, TRANSFORMS)
        if self.interpolator is not None and self.interpolator.is_of_cells:
            raise ValueError(
                "`support='cell'` does not go with a `transform`, on whose scale a cell's mean is not its "
                "own: "
                "give `realizations`, and `summarize` them over the cells"
            )
        if self.statistic == "mean" and not self._is_kriged:
            raise ValueError(
                "`statistic='mean'` needs the variance that `interpolator='kriging'` gives; "
                "any other interpolator gives means if it has no `transform`"
            )

    @property
    def needs(self) -> list[Need]:
        ranks = (
            [Need(Wants.ALL_SAMPLES, "`transform='normal-score'`")]
            if self.transform == "normal-score"
            else []
        )
        return ranks + super().needs

    @property
    def layers(self) -> list[Layer]:
        """A median and a standard deviation tell the logarithm's mean and its own. Nothing else does."""
        is_undone = self.transform == "log" and self.statistic == "median"
        return [] if is_undone or not (self.std or self._is_kriged) else [TRANSFORMED, TRANSFORMED_STD]

    def fitted(self, samples: Samples, settings: Any) -> Transform:
        if self.transform != "normal-score":
            return self
        return self.replace(
            score_tables_=tuple(_score_knots(own, samples.weights) for own in samples.values.T)
        )

    def forward(self, samples: Samples) -> Samples:
        values = samples.values
        if self.transform == "normal-score":
            ranked = (_ranked(own, samples.weights) for own in values.T)
            scores = [
                np.interp(own, distinct, middle[1]) if len(distinct) else own
                for own, (distinct, middle) in zip(values.T, ranked, strict=True)
            ]
            return samples.replace(values=np.column_stack(scores).astype(values.dtype))
        is_log = self.transform == "log"
        if len(refused := np.argwhere(values <= 0 if is_log else values < 0)):
            row, column = refused[0].tolist()
            others = f", nor have {len(refused) - 1:,} other values" if len(refused) > 1 else ""
            what, need = (
                ("logarithm", "positive values")
                if is_log
                else ("square root", "values that are not negative")
            )
            other = "; `transform='sqrt'` takes zeros" if values[row, column] == 0 else ""
            raise ValueError(
                f"{samples.row_text(row)}: {samples.legend.column_names[column]} is {values[row, column]:g}, "
                f"which has no {what}{others}; `transform={self.transform!r}` needs {need}{other}"
            )
        return samples.replace(values=np.log(values) if is_log else np.sqrt(values))

    def _curves(self, columns: int) -> list[tuple[slice, BackTransform]]:
        """Each with the columns that it serves: all of them, or those of one target's fields."""
        if self.score_tables_ is None:
            return [(slice(None), _Exponential() if self.transform == "log" else _Square())]
        each = pieces(columns, columns // len(self.score_tables_))
        return [
            (own, _ScoreTable(*map(np.array, table)))
            for own, table in zip(each, self.score_tables_, strict=True)
        ]

    def restored(self, values: np.ndarray) -> np.ndarray:
        parts = [curve.back(values[..., columns]) for columns, curve in self._curves(values.shape[-1])]
        return np.concatenate(parts, axis=-1).astype(values.dtype, copy=False)

    @np.errstate(over="ignore")
    def backward(self, grid: Grid | None, tables: dict[Layer, np.ndarray]) -> None:
        if self.layers and STD in tables:
            tables[TRANSFORMED], tables[TRANSFORMED_STD] = tables[VALUES].copy(), tables[STD].copy()
        rows = (slice(None),) * (tables[VALUES].ndim - 1)
        for columns, curve in self._curves(tables[VALUES].shape[-1]):
            own = {layer: table[(*rows, columns)] for layer, table in tables.items() if layer.per_target}
            for layer, table in own.items():
                if layer.kind == "slope":
                    table *= curve.slope(own[VALUES])[..., None]
            if STD in own:
                means, own[STD][...] = curve.moments(own[VALUES], own[STD])
            for layer, table in own.items():
                if layer.kind == "value":
                    table[...] = means if layer is VALUES and self.statistic == "mean" else curve.back(table)

    def as_mapped(self, tables: Mapping[Layer, np.ndarray]) -> Mapping[Layer, np.ndarray]:
        if TRANSFORMED in tables:
            return {**tables, VALUES: tables[TRANSFORMED], STD: tables[TRANSFORMED_STD]}
        # With w = exp(s²), a lognormal's standard deviation is its median times sqrt(w (w - 1)).
        squared = np.square(tables[STD] / tables[VALUES])
        std = np.sqrt(np.log1p(2 * squared / (1 + np.sqrt(1 + 4 * squared))))
        return {**tables, VALUES: np.log(tables[VALUES]), STD: std}

    def stated(self, legend: Legend) -> dict[str, Any]:
        return {"transform": self.transform, "values": f"{self.statistic}s"}

    def tags(self, legend: Legend) -> dict[str, str]:
        return {"transform": f"{self.transform}: the values are {self.statistic}s, in the targets' own units"}
