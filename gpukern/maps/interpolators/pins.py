"""Kriging passes through the samples of lines, though the points beside them have noise."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from gpukern.io.samples import Samples
from gpukern.maps.survey import Survey
from gpukern.scale.source import Source

#: Over the best point's. It held a lake's map to 5 mm of its shore, where soundings had 0.2 m of noise. A
#: hundred times more gained little, and flattened the map further beside a shore that was drawn unsteadily.
_PINNED_WEIGHT = 100.0


def pinned(samples: Samples, noise: ArrayLike | None) -> Samples:
    """With far more weight on the samples of lines, since a sample's noise is ``noise`` over its weight."""
    if (lines := samples.further.get("line")) is None:
        return samples
    weights = np.ones(len(samples)) if samples.weights is None else samples.weights
    best = weights[lines < 0].max(initial=0) or 1.0
    factor = 1.0 if noise is not None and not np.any(noise) else _PINNED_WEIGHT
    return samples.replace(weights=np.where((lines >= 0) & (weights > 0), factor * best, weights))


def pinned_for_search(survey: Survey, noise: ArrayLike | None) -> Survey:
    """Unpinned, exact lines would lower the points' fitted noise by their share of the samples.

    Where lines are most of the samples it is the other way round: their own small errors would settle the
    noise, and the points would be given a hundred times that.
    """
    sparse = survey.source.searched
    if sparse is None or "line" not in sparse.further or np.mean(sparse.further["line"] < 0) < 0.5:
        return survey.for_search
    return survey.replace(source=Source(pinned(sparse, noise)))
