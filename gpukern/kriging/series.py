"""Whether samples lie in series: through time at stations, or down boreholes and casts."""

from __future__ import annotations

import numpy as np

from gpukern.backends.protocol import Array, Backend
from gpukern.engine.rows import column_ranges, fetched
from gpukern.kriging.space import KrigingSpace

#: Coordinates that differ by less than this share of their extent are one station's.
_SAME = 1e-3
#: Series are at most this share as many as they would be along any other axis. A lattice has none.
_FEWER = 0.5


def series_axis(backend: Backend, points: Array, space: KrigingSpace) -> int | None:
    """The axis along which they run, if there is one. It does not depend on the axes' units."""
    xp, (low, high), sources = backend.xp, column_ranges(points), np.array(space.sources)
    if len(axes := np.unique(sources[high > low])) < 2:
        return None
    origin, step = backend.upload(np.array([low, _SAME * np.where(high > low, high - low, 1)]))
    hashes = xp.rint((points - origin) / step) * backend.upload(np.random.default_rng(0).random(len(low)))
    keys = (sum(hashes[:, other] for other in np.flatnonzero(sources != axis).tolist()) for axis in axes)
    places = fetched(backend, xp.stack([(xp.diff(xp.sort(own)) != 0).sum() + 1 for own in keys]))
    first, second = np.argsort(places)[:2]
    straight = np.count_nonzero(sources == axes[first]) == 1
    return int(axes[first]) if straight and places[first] <= _FEWER * places[second] else None
