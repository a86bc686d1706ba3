"""A grid model fitted to samples that are spilled to disk: into memory, or chunk by chunk into a store."""

from __future__ import annotations

import copy
import json
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gpukern import operations
from gpukern.engine.job import Progress
from gpukern.geometry.tiles import count_tiles, size_of, tiles_of
from gpukern.io.store import Header, StoreBuild, array_names
from gpukern.models import storage
from gpukern.models.maps import layout
from gpukern.models.maps.regressor import INCIDENTAL, GridPlan, GridRegressor
from gpukern.models.maps.setup import FAR_BANDWIDTHS
from gpukern.models.selection.bandwidth import Curve, Selection
from gpukern.scale.batches import require_samples, task_memory
from gpukern.scale.chunks import batches_for, chunks
from gpukern.scale.cluster.blocks import TASKS_PER_SLOT
from gpukern.scale.reach import chunk_sides
from gpukern.scale.recipe import Block
from gpukern.scale.sinks import Totals, assembled, warn_of_lost
from gpukern.scale.spill import Spill

_ATTRIBUTES = {"values": "values_", "gradients": "gradients_", "sizes": "effective_size_"}


def _parameters(model: GridRegressor) -> dict[str, Any]:
    """Those that a store depends on, as they come back from its header."""
    own = {
        k: v
        for k, v in model.get_params(deep=False).items()
        if k not in INCIDENTAL or k in ("lookup", "outside")
    }
    return json.loads(json.dumps(storage.encode(own, {})))["dict"]


def require_same_parameters(store: StoreBuild, model: GridRegressor, sides: Any) -> None:
    if store.header is None:
        return
    before, now = store.header["parameters"], _parameters(model)
    if sides is not None:
        chunks, shape = store.header["chunks"], store.header["shape"]
        before, now = before | {"chunks": chunks}, now | {"chunks": list(_stated_sides(sides, shape))}
    for name, value in now.items():
        if before.get(name) != value:
            was, given = (storage.decode(data, {}) for data in (before.get(name), value))
            raise ValueError(
                f"{store.label} is a build with other parameters: {name} was {was!r}, and is now {given!r}"
            )


def _stated_sides(sides: Any, shape: Any) -> tuple[int, ...]:
    if np.size(sides) not in (1, len(shape)) or np.min(sides) < 1:
        raise ValueError(
            f"--chunks must be one positive number, or one for each of {len(shape)} axes, not {sides}"
        )
    return tuple(np.minimum(sides, shape).tolist())


class SpilledFit:
    """``choose`` is the bandwidth search, for a model with no kernel. ``sides`` are a chunk's, if given.
    ``slots`` is how many tasks a cluster runs at once, if there is one."""

    def __init__(
        self,
        model: GridRegressor,
        spill: Spill,
        choose: Callable[[], Selection] | None,
        sides: Any,
        *,
        store: StoreBuild | None,
        in_memory: bool,
        slots: int | None,
    ) -> None:
        self.model, self.spill, self.store = model, spill, store
        extremes, self.columns = require_samples(spill.summary).extremes, len(spill.target_names)
        header = None if store is None else store.header
        if store is not None and header is not None:
            if (header["samples"], header["digest"]) != (
                [spill.input_names, spill.target_names],
                spill.digest,
            ):
                raise ValueError(f"{store.label} is a build from other samples than these")
            # A search need not end the same way on another backend, nor would chunks be cut the same.
            state, sides = header["model"]["state"], header["chunks"]
            kernel = storage.decode(state["kernel_"], {})
            choose = lambda: Selection(kernel.bandwidth, math.nan, Curve(*np.empty((3, 0))), model.cv)  # noqa: E731
        model.n_features_in_ = extremes.dim
        model._take_names(spill.input_names, spill.target_names)
        model._check_parameters(extremes.dim, None)
        box = layout.bounds_for(model.bounds, extremes.samples, None)
        self.setup = model._set_up(box, model._call(extremes.rows), self.columns, choose, in_memory=in_memory)
        self.nodes, widths = self.setup.frame.nodes(), self.setup.kernel.bandwidths(extremes.dim)
        self.recipe = self.setup.recipe(
            model,
            extremes.samples,
            far=None if widths is None else FAR_BANDWIDTHS * widths,
            threads=model.threads if slots is None else model.threads or 1,
        )
        # A store is cut the same way wherever it is built, so that its values are the same too.
        least_chunks = TASKS_PER_SLOT * slots if slots and in_memory else 1
        self.recipe.check(self.nodes, extremes)
        self.sides = (
            chunk_sides(self.recipe, self.nodes, self.columns, least_chunks)
            if sides is None
            else _stated_sides(sides, self.nodes.shape)
        )
        self.count = count_tiles(self.nodes.shape, self.sides)
        #: The chunks that an earlier run had written.
        self.resumed = 0
        self._trailing = () if self.columns == 1 else (self.columns,)

    def plan(self) -> GridPlan:
        """The middle chunk's plan, for its first batch, scaled up to every batch and chunk."""
        setup, model, nodes = self.setup, self.model, self.nodes
        middle = nodes._window(
            [slice((n - s) // 2, (n + s) // 2) for n, s in zip(nodes.shape, self.sides, strict=True)]
        )
        batches = batches_for(self.recipe, middle, self.spill)
        first = next(batches, require_samples(self.spill.summary).extremes)
        passes = 1 + sum(map(len, batches)) / len(first)
        options = model._options(
            dtype=setup.dtype, sample_weight=first.weights, memory=task_memory(model.memory)
        )
        arguments = setup.kernel, middle, setup.frame.points(first.samples), first.values, setup.distance
        each = operations.plan(*arguments, degree=model.degree, **options)
        whole: dict[str, Any] = {
            "tile": self.sides,
            "tiles": self.count,
            "result_memory": nodes.size * self.columns * setup.dtype.itemsize,
            "seconds": each.seconds * passes * nodes.size / middle.size,
        }
        return GridPlan(**vars(each) | whole, grid=setup.grid, kernel=setup.kernel)

    def into_memory(self, client: Any, bar: Progress) -> Totals:
        """Fit the model."""
        blocks = chunks(self.recipe, self.nodes, self.spill, tiles_of(self.nodes.shape, self.sides), client)
        tables, totals = assembled(self.recipe, self.nodes.shape, self.nodes.ndim, self.columns, blocks, bar)
        warn_of_lost(totals.lost, totals.rows, "nodes", self.setup.kernel, stacklevel=2)
        self.model._keep(self.setup, tables, self._trailing)
        return totals

    def into_store(self, client: Any, bar: Progress) -> Totals:
        """Write the chunks that the store lacks, and finish it."""
        store, totals = self.store, Totals()
        assert store is not None
        if store.header is None:
            store.begin(self._header(), self.setup.grid.axes)
        done, wanted = store.done(), []
        for tile in tiles_of(self.nodes.shape, self.sides):
            facts = done.get(tuple(part.start // side for part, side in zip(tile, self.sides, strict=True)))
            if facts is None:
                wanted.append(tile)
            else:
                totals.add(size_of(tile), Block({}, **facts))
        self.resumed = len(done)
        bar.advance(totals.rows / self.nodes.size)
        for tile, block in chunks(self.recipe, self.nodes, self.spill, wanted, client, store.writer()):
            totals.add(size_of(tile), block)
            bar.advance(size_of(tile) / self.nodes.size)
        store.finish()
        warn_of_lost(totals.lost, totals.rows, "nodes", self.setup.kernel, stacklevel=2)
        return totals

    def _header(self) -> Header:
        setup, inputs, targets = self.setup, self.spill.input_names, self.spill.target_names
        planes = {
            "values": (targets, self._trailing),
            "gradients": ([f"d{t}_d{x}" for t in targets for x in inputs], (*self._trailing, len(inputs))),
            "sizes": (["effective_size"], ()),
        }
        planes = {name: planes[name] for name in self.recipe.trailing_shapes(len(inputs), self.columns)}
        legal = iter(array_names([*inputs, *(name for names, _ in planes.values() for name in names)]))
        # The model is encoded with a token for each array, under the name by which loading will find it.
        arrays = {name: np.empty(0) for name in ("scale", *planes)}
        model = copy.copy(self.model)
        model.grid_, model.kernel_, model.scale_, model.selection_ = (
            setup.grid,
            setup.kernel,
            arrays["scale"],
            None,
        )
        for name, attribute in _ATTRIBUTES.items():
            setattr(model, attribute, arrays.get(name))
        return {
            "axes": [next(legal) for _ in inputs],
            "shape": setup.grid.shape,
            "chunks": self.sides,
            "dtype": setup.dtype.name,
            "tables": {
                name: {"arrays": [next(legal) for _ in names], "trailing": trailing}
                for name, (names, trailing) in planes.items()
            },
            "scale": setup.scale.tolist(),
            "model": storage.encode(model, arrays),
            "parameters": _parameters(self.model),
            "samples": [inputs, targets],
            "digest": self.spill.digest,
        }
