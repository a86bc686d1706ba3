"""A grid model's fit on a Dask cluster."""

from __future__ import annotations

from typing import Any

from gpukern.engine.job import Progress
from gpukern.models.base import check_weights, stage
from gpukern.models.maps import layout
from gpukern.models.maps.regressor import GridRegressor
from gpukern.scale.cluster.blocks import ClusterSamples
from gpukern.scale.cluster.parts import is_dask
from gpukern.scale.cluster.tasks import require_client
from gpukern.scale.sinks import assembled, warn_of_lost


def fit_on_cluster(
    model: GridRegressor, X: Any, y: Any, weights: Any, groups: Any, bar: Progress, share: float
) -> None:
    """The table is ``share`` of the ``bar``, and a bandwidth search, which runs here, the rest."""
    require_client(model.client)
    call, choose = model._call(), None
    if not any(map(is_dask, (X, y, weights))):
        X, y = model._check_regression(X, y)
        weights = check_weights(weights, len(X))
        *_, choose = model._known_of(X, y, weights, groups, bar)
    elif model.kernel is None:
        raise ValueError("a bandwidth is chosen from samples in memory: with Dask inputs, give a kernel")
    else:
        series = [getattr(y, "name", None)] * hasattr(y, "index")  # a Dask array's name is its graph's key
        model._take_names(getattr(X, "columns", ()), getattr(y, "columns", series))
    with call:
        runs = ClusterSamples(model.client, call, X, y, weights, for_grid=True)
    model.n_features_in_, extremes = runs.dim, runs.summary.extremes
    model._check_parameters(runs.dim, groups)
    setup = model._set_up(layout.bounds_for(model.bounds, extremes.samples, None), call, runs.columns, choose)
    recipe, nodes = setup.recipe(model, extremes.samples, threads=model.threads or 1), setup.frame.nodes()
    recipe.check(nodes, extremes)
    with Progress(stage(bar, share)) as own:
        tables, totals = assembled(
            recipe, nodes.shape, runs.dim, runs.columns, runs.chunks(recipe, nodes), own
        )
    warn_of_lost(totals.lost, nodes.size, "nodes", setup.kernel, stacklevel=4)
    model._keep(setup, tables, () if runs.vector else (runs.columns,))
