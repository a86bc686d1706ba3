"""How far along each axis is near, whatever units the samples came in.

One Matérn term is fitted, which may stretch any distance from the axes' own spreads, and the samples are
grouped again in its shape until that settles. Nothing in that depends on their units. Their numbers are
looked at only if the values cannot tell: axes are then given one unit, as on a map, unless that fits worse.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from gpukern.kriging.fit.climbing import Climber, Guess
from gpukern.kriging.fit.family import MOST_TURNED_AXES, MaternTerm, stretches, turned_axes, with_one_unit
from gpukern.kriging.frame import Frame

#: The prior's standard deviation for a stretch: a factor of 400 between two axes.
_DOUBT = 3.0
#: The samples are grouped again if their shape is out by more than this factor, up to so many times.
_OUT_OF_SHAPE, _MOST_GROUPINGS = 2.0, 4
#: A stretch whose standard deviation is above this is not told: it leaves a factor of 1.6 between two axes.
_UNTOLD = 0.25
#: The log-likelihood, in all and for each sample, that axes must gain by differing, and layers by dipping.
_TO_DIFFER, _TO_DIP = (3.0, 0.01), (6.0, 0.05)


class _Pilot:
    """The one term, whose size starts at ``place``."""

    def __init__(self, climber: Climber, place: float) -> None:
        self.climber, self.space, self.place = climber, climber.question.space, place

    def start(self, units: np.ndarray, groups: Sequence[int], turned: int = 0) -> Guess:
        scales, ways = self.climber.scales(np.diag(units)), stretches(self.space, groups, turned)
        return self.climber.start([MaternTerm(scales, 1.5, self.place, ways, _DOUBT)])

    def shape(self, guess: Guess) -> np.ndarray:
        (term,), (own,) = guess.terms, guess.places
        assert isinstance(term, MaternTerm)
        return term.shape(guess.numbers[own])

    def regroup(self, shape: np.ndarray) -> bool:
        centre, flat = self.climber.question.basis.centre, self.space.geometry is None
        frame = Frame.shaped(centre, shape) if flat else Frame(centre, shape.diagonal()[self.space.sources])
        return self.climber.regroup(frame, _OUT_OF_SHAPE)

    def settled(self, guess: Guess) -> Guess:
        guess = self.climber.climb(guess)
        for _ in range(_MOST_GROUPINGS):
            if not self.regroup(self.shape(guess)):
                break
            guess = self.climber.climb(guess)
        return guess

    def gains(self, more: Guess, fewer: Guess, needed: tuple[float, float]) -> bool:
        before, after = (self.climber.errors(*guess[:2]).misfit for guess in (fewer, more))
        return before - after > needed[0] + needed[1] * len(self.climber.evidence)


def shape_of(climber: Climber, units: np.ndarray, place: float) -> np.ndarray:
    """A matrix whose columns are steps over which the field changes alike. The search starts from ``units``,
    and leaves the samples grouped in about that shape."""
    pilot, dim = _Pilot(climber, place), climber.question.space.dim
    units, groups = units[:dim], climber.question.space.sources[:dim]
    pilot.regroup(np.diag(units))
    if len(set(groups)) < 2 or dim > MOST_TURNED_AXES or climber.flat:
        return np.diag(units)
    upright = pilot.settled(pilot.start(units, groups))
    if climber.turns_normal(upright, pilot=True):
        upright = pilot.settled(upright)
    units = pilot.shape(upright).diagonal()
    if turned_axes(pilot.space) == 3:
        dipping = climber.climb(pilot.start(units, groups, 3))
        if pilot.gains(dipping, upright, _TO_DIP):
            return pilot.shape(pilot.settled(dipping))
    if (climber.doubts(upright)[upright.places[0]][2:] < _UNTOLD).all():
        return np.diag(units)
    for count in range(dim, 1, -1):
        shared = with_one_unit(units, count)
        if not pilot.gains(
            upright, climber.climb(pilot.start(shared, [0] * count + groups[count:])), _TO_DIFFER
        ):
            pilot.regroup(np.diag(shared))
            return np.diag(shared)
    return np.diag(units)
