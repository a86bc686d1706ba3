"""The compact kernels that scikit-learn's densities have besides ours. r is the distance in bandwidths."""

from __future__ import annotations

import math

from gpukern.kernels.formula import Form, Term, maximum, minimum, sqrt
from gpukern.kernels.stationary import Compact

#: cos(π r / 2) as a series in r². The first term left out is below 2e-17.
_COSINE = [(-((math.pi / 2) ** 2)) ** k / math.factorial(2 * k) for k in range(11)]


class Tophat(Compact):
    """1 within one bandwidth."""

    def _formula(self, s: Term) -> Form:
        return Form(minimum(maximum(1 - s, 0) * 2.0**60, 1))  # 1 - s is 0, or at least 2 ** -53

    def _log_radial(self, d: int) -> float:
        return -math.log(d)


class Triangular(Compact):
    """1 - r within one bandwidth."""

    def _formula(self, s: Term) -> Form:
        return Form(maximum(1 - sqrt(s), 0))

    def _log_radial(self, d: int) -> float:
        return -math.log(d * (d + 1))


class Cosine(Compact):
    """cos(π r / 2) within one bandwidth."""

    def _formula(self, s: Term) -> Form:
        # The series is divided by 1 - r², so that it ends at exactly 0.
        s, quotient = minimum(s, 1), [-math.fsum(_COSINE[k:]) for k in range(1, len(_COSINE))]
        total = s.tracer.term(quotient.pop())
        while quotient:
            total = total * s + quotient.pop()
        return Form((1 - s) * total)

    def _log_radial(self, d: int) -> float:
        # Term by term, less the series at r = 1 over d. That is 0, and the terms would cancel down to it.
        return math.log(-math.fsum(c * 2 * k / (d * (d + 2 * k)) for k, c in enumerate(_COSINE)))
