"""Formulas that the operations run on the same engine, but that are no kernels of the user's."""

from __future__ import annotations

import numpy as np

from gpukern.kernels.base import Kernel
from gpukern.kernels.formula import Form, Metric, Term, Tracer, maximum
from gpukern.kernels.stationary import Stationary


class SquaredDistance(Kernel):
    """|x - y|²."""

    def _trace(self, tracer: Tracer) -> Form:
        return Form(tracer.metric(Metric("squared", tracer.dim)))


class Magnitude(Kernel):
    """abs(kernel): the scale against which a signed kernel's sum has cancelled."""

    kernel: Kernel

    def _trace(self, tracer: Tracer) -> Form:
        value = self.kernel._trace(tracer).value
        return Form(maximum(value, 0 - value))


class Nearest(Stationary):
    """2 ** -r²: the shift of its sum is the squared distance to the nearest sample, in bandwidths."""

    def _formula(self, s: Term) -> Form:
        return Form.positive(s)

    def _reach(self, r: np.ndarray, fall: float) -> np.ndarray:
        return r  # only the shift is read, so nothing beyond the nearest sample matters
