"""A grid model's `partial_fit`: sums that are kept from one batch to the next."""

from __future__ import annotations

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpukern.engine.job import Progress
from gpukern.engine.rows import column_ranges
from gpukern.models.base import check_weights, stage
from gpukern.models.maps.regressor import ADVICE, INCIDENTAL, GridRegressor
from gpukern.models.maps.setup import Setup
from gpukern.operations.arguments import Call, on_host
from gpukern.scale.accumulator import Tally
from gpukern.scale.batches import Batch
from gpukern.scale.sinks import warn_of_lost


@dataclass(frozen=True)
class Stream:
    """The sums so far, and what they are for. ``trailing`` is the shape of one sample's targets."""

    setup: Setup
    parameters: dict[str, Any]
    trailing: tuple[int, ...]
    box: np.ndarray
    tally: Tally


def _parameters(model: GridRegressor) -> dict[str, Any]:
    return {name: value for name, value in model.get_params(deep=False).items() if name not in INCIDENTAL}


def _stream_of(model: GridRegressor) -> Stream | None:
    """The stream to add to, or None to begin one."""
    stream = model._stream
    if model.client is not None:
        raise ValueError("partial_fit runs in this process: with client=, give fit a Dask array or frame")
    if stream is None and model.__sklearn_is_fitted__():
        raise ValueError(
            "this model came from fit or a file, which keep no sums for partial_fit to add to: "
            "give every batch to partial_fit, and pickle the model to go on later"
        )
    for name, value in _parameters(model).items():
        if stream is not None and not np.array_equal(value, stream.parameters[name]):
            raise ValueError(f"{name} has changed since the first partial_fit: start again with a new model")
    return stream


def _weightless(sample_weight: Any, count: int) -> bool:
    weights = np.asarray(on_host("sample_weight", sample_weight))
    return sample_weight is not None and weights.shape in ((), (count,)) and not weights.any()


def add_batch(model: GridRegressor, X: Any, y: Any, sample_weight: Any) -> None:
    stream = _stream_of(model)
    if stream is not None and np.shape(X)[:1] == np.shape(y)[:1] == (0,):
        return
    X, y = model._check_regression(X, y, reset=stream is None)
    if stream is not None and y.shape[1:] != stream.trailing:
        raise ValueError(f"y must have shape {(len(y), *stream.trailing)}, as before, not {y.shape}")
    if stream is not None and _weightless(sample_weight, len(X)):
        return
    weights = check_weights(sample_weight, len(X))
    batch = Batch.of(X, y, weights)
    box = column_ranges(batch.samples)
    box = box if stream is None else column_ranges(np.vstack([box, stream.box]))
    with Progress(model.progress) as bar:
        bounds, call, columns, _ = model._known_of(X, y, weights, None, bar)
        setup = model._set_up(bounds, call, columns) if stream is None else stream.setup
        recipe, nodes = setup.recipe(model, box), setup.frame.nodes()
        Call((), dtype=np.float64).require_room((*nodes.shape, recipe.planes(batch.dim, columns)), ADVICE)
        tally = recipe.tally(nodes, batch, stage(bar, 1.0))
    # The new sums take in the old, which stay whole if this is interrupted.
    block = recipe.finish(nodes, tally if stream is None else tally.absorb(stream.tally), batch)
    warn_of_lost(block.lost, nodes.size, "nodes", setup.kernel, stacklevel=4)
    model._keep(setup, block.tables, y.shape[1:])
    model._stream = Stream(setup, copy.deepcopy(_parameters(model)), y.shape[1:], box, tally)
