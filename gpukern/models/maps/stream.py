"""What a grid model's `partial_fit` keeps from one batch to the next."""

from __future__ import annotations

import copy
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpukern.engine.rows import column_ranges
from gpukern.models.maps.setup import INCIDENTAL, Setup, require_room
from gpukern.operations.arguments import on_host
from gpukern.scale.accumulator import Accumulator
from gpukern.scale.batches import Batch, Outline, require_samples, task_memory


@dataclass(frozen=True)
class Stream:
    """The sums so far, and the setup and the parameters that they are for."""

    setup: Setup
    parameters: dict[str, Any]
    outline: Outline
    accumulator: Accumulator


def _parameters(model: Any) -> dict[str, Any]:
    return {name: value for name, value in model.get_params(deep=False).items() if name not in INCIDENTAL}


def check_can_continue(model: Any, stream: Stream | None) -> None:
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


def is_weightless(sample_weight: Any, count: int) -> bool:
    weights = np.asarray(on_host("sample_weight", sample_weight))
    return sample_weight is not None and weights.shape in ((), (count,)) and not weights.any()


def added(model: Any, setup: Setup, stream: Stream | None, batch: Batch) -> Stream:
    """Fit ``model`` to a stream and one more batch. The old stream stays whole if this is interrupted."""
    # The outline leaves the weights out, as one batch may have them and another not.
    plain = Batch(batch.rows[:, : batch.rows.shape[1] - batch.weighted], batch.dim, False)
    outline = Outline(len(batch), plain.holding(column_ranges(plain.rows)), np.empty((0, batch.dim)))
    outline = require_samples(Outline.merged(outline, None if stream is None else stream.outline))
    recipe = setup.recipe.in_batches(
        outline, backend=model.backend, memory=task_memory(model.memory), threads=model.threads
    )
    require_room(setup.grid, recipe.planes(batch.dim, math.prod(setup.trailing)), np.float64)
    accumulator = Accumulator(recipe, setup.nodes).add(batch, model.progress)
    block = (accumulator if stream is None else accumulator.merge(stream.accumulator)).finish()
    setup.warn_of(block.lost)
    setup.install(model, block.tables)
    return Stream(setup, copy.deepcopy(_parameters(model)), outline, accumulator)
