"""Maps of what a map says of the field's true value: the chance that it is above a limit, or a quantile.

On the scale that was mapped, the true value is normal about the map's. Every step brings that scale back by a
function that never falls, so a quantile comes back as a quantile, and a limit has one place on the scale.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable
from statistics import NormalDist
from typing import Any

import numpy as np
from scipy.special import ndtr

from gpukern.io.layers import FIELD_STD, VALUES
from gpukern.io.maps import Map
from gpukern.kernels.base import finite_number
from gpukern.operations.arguments import Call

#: From the mean and the standard error on the mapped scale, each (..., C).
Statement = Callable[[np.ndarray, np.ndarray], np.ndarray]
#: A limit is looked for between the hyperbolic sines of this and its negative, which span float64.
_WIDEST, _HALVINGS = 709.0, 120


class _StatedTable:
    """Shaped like a map's values, and worked out only where it is read. It takes integers and slices."""

    def __init__(self, mapped: Map, statement: Statement, label: str) -> None:
        mapped.table(FIELD_STD, label)
        self._mapped, self._statement, values = mapped, statement, mapped.tables[VALUES]
        self.shape, self.dtype, self.ndim, self.size = values.shape, values.dtype, values.ndim, values.size
        self.nbytes = self.size * self.dtype.itemsize
        #: A writer asks for the same nodes once for each column.
        self._last: tuple[tuple[Any, ...], np.ndarray] | None = None

    def _at(self, nodes: tuple[Any, ...]) -> np.ndarray:
        mapped = self._mapped
        shape = np.broadcast_to(0, mapped.grid.shape)[nodes].shape
        tables = {
            layer: np.asarray(table[nodes], np.float64).reshape(*shape, -1)
            for layer, table in mapped.tables.items()
            if layer.is_like_values and not layer.dimension
        }
        found = self._statement(mapped.scale.as_mapped(tables)[VALUES], tables[FIELD_STD])
        return found.astype(self.dtype).reshape(*shape, *mapped.legend.trailing)

    def __getitem__(self, index: Any) -> np.ndarray:
        index, dim = index if isinstance(index, tuple) else (index,), self._mapped.grid.ndim
        if self._last is None or self._last[0] != index[:dim]:
            self._last = index[:dim], self._at(index[:dim])
        return self._last[1][(..., *index[dim:])]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        Call((), dtype=self.dtype).require_room(self.shape, "export it to a file")
        whole, rows = (
            np.empty(self.shape, dtype or self.dtype),
            max((1 << 20) // math.prod(self.shape[1:]), 1),
        )
        for first in range(0, len(whole), rows):
            whole[first : first + rows] = self._at((slice(first, first + rows),))
        return whole


def _stated(mapped: Map, statement: Statement, suffix: str, meaning: str, label: str) -> Map:
    legend, fields = mapped.legend, mapped.legend.fields
    names = [name + suffix for name in legend.variables]
    if fields is not None:
        fields = dataclasses.replace(fields, targets=tuple(names))
        names = fields.column_names()
    return dataclasses.replace(
        mapped,
        legend=dataclasses.replace(legend, targets=names, fields=fields),
        tables={VALUES: _StatedTable(mapped, statement, label)},
        tags={**mapped.tags, "values": meaning},
    )


@np.errstate(over="ignore")
def _on_mapped_scale(mapped: Map, limits: np.ndarray) -> np.ndarray:
    """For each column, the greatest mapped value that comes back no higher than its limit."""
    low, high = np.full(len(limits), -_WIDEST), np.full(len(limits), _WIDEST)
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        is_above = mapped.scale.restored(np.sinh(middle)) > limits
        low, high = np.where(is_above, low, middle), np.where(is_above, middle, high)
    return np.sinh(low)


def probability_above(mapped: Map, limit: Any, label: str = "the model") -> Map:
    """``limit`` is one number, or one for each target."""
    limits, count = [finite_number("the limit", own) for own in np.ravel(limit)], len(mapped.legend.variables)
    if len(limits) not in (1, count):
        raise ValueError(f"give one limit, or one for each of {count} targets, not {len(limits)}")
    places = _on_mapped_scale(mapped, np.repeat(limits, mapped.legend.columns // len(limits)))

    @np.errstate(all="ignore")
    def chance(mean: np.ndarray, std: np.ndarray) -> np.ndarray:
        return np.where(std == 0, mean > places, ndtr((mean - places) / std))

    text = ", ".join(f"{own:g}" for own in limits)
    suffix = f"_above_{text if len(limits) == 1 else 'limit'}"
    found = _stated(mapped, chance, suffix, f"the probability that the true value is above {text}", label)
    return dataclasses.replace(found, is_logarithmic=False)


def quantile(mapped: Map, level: float, label: str = "the model") -> Map:
    if not 0 < finite_number("`quantile`", level) < 1:
        raise ValueError(f"`quantile` must be between 0 and 1, such as 0.9, not {level!r}")
    score, meaning = NormalDist().inv_cdf(level), f"the {level:g} quantile of the true value"
    return _stated(
        mapped,
        lambda mean, std: mapped.scale.restored(mean + score * std),
        f"_q{100 * level:g}",
        meaning,
        label,
    )


def as_asked(mapped: Map, target: Any, above: Any, level: float | None, label: str) -> tuple[Map, Any]:
    """The map itself, or the one of these that is asked for; and what ``target`` is called in that."""
    if above is None and level is None:
        return mapped, target
    if above is not None and level is not None:
        raise ValueError("give `probability_above` or `quantile`, not both")
    found = probability_above(mapped, above, label) if level is None else quantile(mapped, level, label)
    renamed = dict(zip(mapped.legend.variables, found.legend.variables, strict=True))
    return found, target if target is None else renamed.get(target) or mapped.column(target)
