"""Places at which a map is tried, and how far a lookup between its nodes strays from the surface there."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy.spatial import KDTree

from gpukern.geometry.grid import Grid
from gpukern.maps.survey import Survey
from gpukern.sizes import some_rows

#: A surface's values at some points, (M, C).
ValuesAt = Callable[[np.ndarray], np.ndarray]
#: The neighbours of a probe's sample are looked for among so many.
_SEARCHED = 200_000
#: Enough for the root mean square of a lookup's error, to about a tenth.
_PROBES = 128
#: Samples that are simulated from a usual seed, such as 0, would lie on the places that it gives.
_SEED = 0x9E3779B9


def anywhere_in(box: np.ndarray, count: int) -> np.ndarray:
    return np.random.default_rng(_SEED).uniform(box[:, 0], box[:, 1], (count, len(box)))


def among_samples(survey: Survey, count: int) -> np.ndarray:
    """Where new samples would lie: halfway from some of them to one of their nearest. A map is rough
    there."""
    points = survey.source.glimpse(_SEARCHED).points.astype(np.float64)
    if survey.geometry is not None:
        points = survey.geometry.about(np, points, survey.box.mean(axis=1))
    spans = np.ptp(survey.box, axis=1)
    scaled, rng = points / np.where(spans > 0, spans, 1), np.random.default_rng(0)
    rows = np.resize(some_rows(len(points), count), count)
    near = KDTree(scaled, balanced_tree=False, compact_nodes=False).query(scaled[rows], [1, 2, 3])[1]
    others = near[np.arange(count), rng.integers(1, 3, count)].clip(max=len(points) - 1)
    return ((points[rows] + points[others]) / 2).clip(*survey.box.T)


def _between(values_at: ValuesAt, below: np.ndarray, above: np.ndarray, share: np.ndarray) -> np.ndarray:
    """Straight lines between pairs of places, at a ``share`` of the way. All have the same leading axes."""
    ends = values_at(np.stack([below, above]).reshape(-1, below.shape[-1])).astype(np.float64)
    first, second = ends.reshape(2, *share.shape, -1)
    return first + share[..., None] * (second - first)


def linear_errors(values_at: ValuesAt, box: np.ndarray, probes: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """For K sizes of cell (K, d), a linear lookup's mean square error along each axis alone: (K, d, C)."""
    shares = np.random.default_rng(1).random((len(probes), 1))
    steps = cells[:, :, None, None] * np.eye(len(box))[:, None]  # (K, d, 1, d)
    below, above = ((probes + side * steps).clip(*box.T) for side in (-shares, 1 - shares))
    widths = (above - below).sum(axis=-1)
    share = np.divide((probes - below).sum(axis=-1), widths, out=np.zeros(widths.shape), where=widths > 0)
    return np.square(_between(values_at, below, above, share) - values_at(probes)).mean(axis=2)


def looked_up(values_at: ValuesAt, survey: Survey, grid: Grid) -> dict[str, np.ndarray]:
    """At some probes: the ``"surface"``, and what the ``"nearest"`` and ``"linear"`` lookups would give."""
    box, steps = np.array(grid.bounds), np.array(grid.resolution)
    probes = np.vstack([anywhere_in(box, _PROBES), among_samples(survey, _PROBES).clip(*box.T)])
    places = np.divide(probes - box[:, 0], steps, out=np.zeros(probes.shape), where=steps > 0)
    share, along = (places % 1).T, np.eye(grid.ndim)[:, None] * steps
    below = probes - share[..., None] * along
    surface, nearest = np.split(values_at(np.vstack([probes, box[:, 0] + np.rint(places) * steps])), 2)
    # The errors along the axes add up, but for terms of a higher order.
    errors = _between(values_at, below, (below + along).clip(*box.T), share) - surface
    return {"surface": surface.astype(np.float64), "nearest": nearest, "linear": surface + errors.sum(axis=0)}
