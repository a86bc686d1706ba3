"""The precisions that maximise a linear model's evidence (Bishop 2006, section 3.5)."""

from __future__ import annotations

import math
import warnings
from dataclasses import dataclass

import numpy as np
from sklearn.exceptions import ConvergenceWarning

_MOST_STEPS = 1_000
_SETTLED = 1e-10
#: Exact or useless features drive a precision to infinity. It stops where the noise, or the prior's reach,
#: is this share of the targets' size: any finer, and rounding in the factors would count as data.
_FINEST = 1e-10


@dataclass(frozen=True)
class Spectrum:
    """A least-squares problem in the axes of the singular value decomposition Φ = U Σ Vᵀ."""

    #: The eigenvalues of ΦᵀΦ, (M,).
    eigenvalues: np.ndarray
    #: The squares of Uᵀt, summed over targets, (M,).
    explained: np.ndarray
    #: The sum of squares that no weights can explain.
    unexplained: float
    samples: float
    targets: int

    def _squares(self, alpha: float, beta: float) -> tuple[float, float]:
        """The sums of squares of the posterior mean, and of its residuals."""
        shrink = alpha / (alpha + beta * self.eigenvalues)
        weights = self.explained @ (self.eigenvalues * (beta / alpha * shrink) ** 2)
        return float(weights), float(self.unexplained + self.explained @ shrink**2)

    def log_evidence(self, alpha: float, beta: float) -> float:
        weights, residuals = self._squares(alpha, beta)
        occam = np.log1p(beta / alpha * self.eigenvalues).sum()
        constant = self.samples * math.log(beta / (2 * math.pi)) - occam
        return float(self.targets * constant - alpha * weights - beta * residuals) / 2

    def maximise(self, alpha: float | None, beta: float | None) -> tuple[float, float]:
        """MacKay's fixed point for whichever precision is None."""
        if alpha is not None and beta is not None:
            return alpha, beta
        power = (self.unexplained + float(self.explained.sum())) / (self.samples * self.targets) or 1.0
        gain = float(self.eigenvalues.max()) / self.samples or 1.0
        most_alpha, most_beta = gain / power / _FINEST**2, 1 / power / _FINEST**2

        # The evidence can have several peaks, one for each scale of feature: start from the best of a scan.
        starts = [self._at_ratio(ratio, alpha, beta, most_beta) for ratio in gain * np.logspace(4, -26, 61)]
        a, b = max(starts, key=lambda start: self.log_evidence(*start))
        for _ in range(_MOST_STEPS):
            weights, residuals = self._squares(a, b)
            determined = float((b * self.eigenvalues / (a + b * self.eigenvalues)).sum())
            new_a = alpha or _capped(self.targets * determined, weights, most_alpha)
            new_b = beta or _capped(self.targets * (self.samples - determined), residuals, most_beta)
            moved = max(abs(new_a / a - 1), abs(new_b / b - 1))
            gained = self.log_evidence(new_a, new_b) - self.log_evidence(a, b)
            a, b = new_a, new_b
            if moved < _SETTLED:
                return a, b
        if gained > 1e-6:  # a precision may creep for ever along a ridge where nothing is gained
            warnings.warn(
                f"the evidence still rises after {_MOST_STEPS:,} steps, at alpha={a:.3g} and beta={b:.3g}",
                ConvergenceWarning,
                stacklevel=4,
            )
        return a, b

    def _at_ratio(
        self, ratio: float, alpha: float | None, beta: float | None, most_beta: float
    ) -> tuple[float, float]:
        """The best precisions for which alpha / beta is ``ratio``."""
        if alpha is not None:
            return alpha, alpha / ratio
        if beta is None:
            weights, residuals = self._squares(ratio, 1.0)
            beta = _capped(self.samples * self.targets, ratio * weights + residuals, most_beta)
        return ratio * beta, beta


def _capped(count: float, squares: float, most: float) -> float:
    return count / squares if 0 < count < most * squares else most
