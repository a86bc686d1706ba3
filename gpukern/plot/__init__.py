"""Pictures. Each function draws on the matplotlib axes `ax`, or on new ones, and returns them."""

from gpukern.plot.decision import decision
from gpukern.plot.diagnostics import matrix, residuals, tuning
from gpukern.plot.influence import hill, weights
from gpukern.plot.maps import grid
from gpukern.plot.profiles import profile
from gpukern.plot.suspects import suspects
from gpukern.plot.variogram import variogram

__all__ = [
    "decision",
    "grid",
    "hill",
    "matrix",
    "profile",
    "residuals",
    "suspects",
    "tuning",
    "variogram",
    "weights",
]
