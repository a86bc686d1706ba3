"""A step that stands in for a simulation: each draw is the map plus a wave that depends only on the place."""

from dataclasses import dataclass

import numpy as np

from gpukern.io.layers import REALIZATIONS, VALUES
from gpukern.maps import specification
from gpukern.maps.steps.base import Step
from gpukern.scale.surface import Surface

COUNT = 3


def waves(points, count=COUNT):
    """(M, count)."""
    return 0.1 * np.sin(points @ np.random.default_rng(0).normal(0, 3, (points.shape[1], count)))


@dataclass
class _WithDraws(Surface):
    surface: Surface
    count: int

    def __call__(self, where, progress=False):
        block = self.surface(where, progress)
        values = block.tables[VALUES]
        added = waves(where.points(), self.count).reshape(*values.shape[:-1], 1, self.count)
        block.tables[REALIZATIONS] = values[..., None] + added.astype(values.dtype)
        return block

    def describe(self, where):
        return self.surface.describe(where)


@dataclass(frozen=True)
class AddDraws(Step):
    count: int = COUNT

    @property
    def layers(self):
        return [REALIZATIONS.with_count(self.count)]

    def wrapped(self, surface, survey, task_settings):
        return _WithDraws(surface, self.count)


def add_draws(monkeypatch, count=COUNT):
    """To every map that is fitted from now on."""
    monkeypatch.setattr(AddDraws, "of", classmethod(lambda cls, arguments: cls(count)))
    monkeypatch.setattr(specification, "STEPS", tuple(dict.fromkeys([*specification.STEPS, AddDraws])))
