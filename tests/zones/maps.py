"""Models whose tables are whatever a test says."""

import numpy as np
import pandas as pd

import gpukern as gk


def model_of(bounds, shape, values=None, names=None, **options):
    """``values`` is a table, or a function of the nodes' coordinates. By default they are random."""
    corners = pd.DataFrame(dict(zip(names or "xyz", map(pd.Series, bounds), strict=False)))
    model = gk.GridRegressor(
        interpolator="nearest", bounds=bounds, shape=shape, assess=False, backend="numpy", **options
    ).fit(corners, pd.Series([1.0, 2.0], name="v"))
    if callable(values):
        values = values(*np.meshgrid(*model.grid_.axes, indexing="ij"))
    given = np.random.default_rng(0).random(model.grid_.shape) if values is None else values
    model.values_ = np.broadcast_to(given, model.grid_.shape).astype(float)
    return model
