"""What a grid model's `partial_fit` keeps from one batch to the next."""

from __future__ import annotations

import copy
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpukern.engine.job import Progress
from gpukern.models.maps.parameters import INCIDENTAL
from gpukern.models.maps.placement import as_stored
from gpukern.models.maps.setup import Setup, require_room
from gpukern.operations.arguments import on_host
from gpukern.operations.overrides import changed, warn_overridden
from gpukern.scale.accumulator import Accumulator
from gpukern.scale.batches import Batch, Outline, require_samples, task_memory
from gpukern.scale.targets import side_by_side


@dataclass(frozen=True)
class Stream:
    """The sums so far for each set of targets, and the setup and the parameters that they are for."""

    setup: Setup
    parameters: dict[str, Any]
    outline: Outline
    accumulators: list[Accumulator]


def _parameters(model: Any) -> dict[str, Any]:
    own = model.get_params(deep=False) | as_stored(model)
    return {name: value for name, value in own.items() if name not in INCIDENTAL}


def _same(a: Any, b: Any) -> bool:
    if isinstance(a, list | tuple) and isinstance(b, list | tuple):
        return len(a) == len(b) and all(map(_same, a, b))
    return bool(np.array_equal(a, b))


class _CannotStream(ValueError, AttributeError):
    """Also an AttributeError, as scikit-learn takes any model that has `partial_fit` to be able to use it."""


def check_can_stream(model: Any) -> None:
    if model.interpolator != "smooth":
        raise _CannotStream(f"partial_fit needs interpolator='smooth', not {model.interpolator!r}")
    for name in ("std", "tune", "robust"):
        if getattr(model, name):
            raise _CannotStream(f"{name}=True needs all the samples at once, which partial_fit never has")
    for name in ("bounds", "kernel"):
        if getattr(model, name) is None and (name == "kernel" or model.like is None):
            raise _CannotStream(f"partial_fit needs {name}=, which one batch of the samples cannot settle")


def check_can_continue(model: Any, stream: Stream | None) -> None:
    if model.client is not None:
        raise ValueError("partial_fit runs in this process: with client=, give fit a Dask array or frame")
    asked = changed(model, "assess", "cv", "block_size")
    warn_overridden("partial_fit, which keeps no samples to hold out", **asked)
    if stream is None and model.__sklearn_is_fitted__():
        raise ValueError(
            "this model came from fit or a file, which keep no sums for partial_fit to add to: "
            "give every batch to partial_fit, and pickle the model to go on later"
        )
    for name, value in _parameters(model).items():
        if stream is not None and not _same(value, stream.parameters[name]):
            raise ValueError(f"{name} has changed since the first partial_fit: start again with a new model")


def is_weightless(sample_weight: Any, count: int) -> bool:
    weights = np.asarray(on_host("sample_weight", sample_weight))
    return sample_weight is not None and weights.shape in ((), (count,)) and not weights.any()


def added(model: Any, setup: Setup, stream: Stream | None, batch: Batch) -> Stream:
    """Fit ``model`` to a stream and one more batch. The old stream stays whole if this is interrupted."""
    # The outline leaves the weights out, as one batch may have them and another not.
    plain = Batch(batch.rows[:, : batch.rows.shape[1] - batch.weighted], batch.dim, False)
    outline = require_samples(Outline.merged(Outline.of(plain), None if stream is None else stream.outline))
    owns = [outline.of_targets(targets) for targets in setup.sets]
    settings = {"backend": model.backend, "memory": task_memory(model.memory), "threads": model.threads}
    planes = setup.recipe.planes(batch.dim, math.prod(setup.trailing) // len(owns))
    require_room(setup.grid, planes * len(owns), np.float64)
    accumulators, blocks = [], []
    with Progress(model.progress) as bar:
        for i, (targets, own) in enumerate(zip(setup.sets, owns, strict=True)):
            # A target that has had no value yet is blank, whatever range it is said to have.
            known = own or Outline.of(Batch.of(outline.extremes.samples, np.zeros((2, 1)), None))
            accumulator = Accumulator(
                setup.recipe.in_batches(require_samples(known), **settings), setup.nodes
            )
            accumulator.add(batch.of_targets(targets), bar.part(1 / len(owns)))
            accumulators.append(accumulator if stream is None else accumulator.merge(stream.accumulators[i]))
            blocks.append(accumulator.finish())
            blocks[-1].lost *= own is not None
    block, setup = side_by_side(setup.sets, blocks), copy.copy(setup)
    if setup.counts is not None:
        setup.counts = np.array([0 if own is None else own.count for own in owns])
    if stream is not None and setup.rims is not None and setup.edges is not None:
        setup.rims = setup.edges.merged([setup.rims, setup.edges.of_batch(setup.sets, batch)])
    setup.rows, setup.marks = outline.count, None
    setup.warn_of(block.lost)
    setup.install(model, block.tables)
    return Stream(setup, copy.deepcopy(_parameters(model)), outline, accumulators)
