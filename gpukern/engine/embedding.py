"""Points as a kernel's formula wants them: centred, scaled and in the working type."""

from __future__ import annotations

import functools
import math
from collections.abc import Hashable
from typing import Any

import numpy as np

from gpukern.backends.protocol import BLOCK, WIDE, Array, Backend, Program
from gpukern.geometry.charts import Turn
from gpukern.kernels.base import Kernel
from gpukern.kernels.formula import Tracer


def _leading_half(x: Any) -> Any:
    """x with its last 27 bits cleared (Veltkamp), so that a product of two such numbers is exact."""
    spread = x * (2.0**27 + 1)
    return spread - (spread - x)


def whole_reach(dtype: np.dtype, tol: float) -> float:
    """The bandwidths from the centre within which a coordinate keeps ``tol`` in one part.

    Its rounding, half an eps of it, is multiplied in the kernel by up to 6 bandwidths, for both points.
    """
    return tol / float(np.finfo(dtype).eps) / 7


def _pack(backend: Backend, points: Array, centre: np.ndarray, scale: np.ndarray, out: Array) -> None:
    """`Backend.pack`. A CPU takes points of a few axes twice as fast if `BLOCK` of them make one long row."""
    count, dim = points.shape
    whole = count - count % BLOCK
    if (
        backend.on_host
        and dim < 8
        and whole >= 64 * BLOCK
        and points.flags.c_contiguous
        and out.flags.c_contiguous
    ):
        long_points, long_out = (array[:whole].reshape(-1, BLOCK * dim) for array in (points, out))
        axes = np.arange(BLOCK * dim) % dim
        backend.pack(long_points, centre[axes], scale[axes], long_out)
        points, out = points[whole:], out[whole:]
    if len(points):
        backend.pack(points, centre, scale, out)


class Embedding:
    """A traced kernel, and the map from points to the features that its program reads.

    ``exact`` says that the points fit the working type as they are, so that plain differences of them
    are better left uncentred. Coordinates are ``split`` in two parts if that is asked for, or if the samples'
    ``box`` reaches so many bandwidths from the centre that one part would not keep ``tol``.
    """

    def __init__(
        self,
        backend: Backend,
        kernel: Kernel,
        dtype: np.dtype,
        centre: np.ndarray,
        *,
        split: bool = False,
        exact: bool = False,
        box: np.ndarray | None = None,
        tol: float = 0.0,
    ) -> None:
        tracer = Tracer(centre[None])
        formula = tracer.formula(kernel.to_formula(tracer))
        self.backend, self.centre, self.exact, self.leaves = backend, centre, exact, tracer.leaves
        if box is not None and not split:
            split = self._reach(np.abs(box - centre).max(axis=0)) > whole_reach(dtype, tol)
        self.program = Program(formula, dtype, split)
        self.parameters = np.array(tracer.parameters, dtype)

    def _reach(self, offsets: np.ndarray) -> float:
        """The most that a distance's features can be, so far from the centre along each axis."""
        reaches = [
            math.inf
            if leaf.chart
            else (leaf.scale * (np.linalg.norm(offsets) if leaf.angle else offsets)).max()
            for leaf in self.leaves
            if leaf.metric.kind in ("squared", "l1")
        ]
        return max(reaches, default=0.0)

    @functools.cached_property
    def key(self) -> Hashable:
        """Among one plan's embeddings, those with equal keys give equal features."""
        return (
            self.backend.name,
            self.program,
            self.centre.tobytes(),
            *((leaf.scale.tobytes(), leaf.angle, leaf.chart) for leaf in self.leaves),
        )

    @property
    def by_axis(self) -> bool:
        """Whether each feature comes from the one coordinate in its place."""
        return not any(leaf.angle or leaf.chart for leaf in self.leaves)

    @property
    def point_bytes(self) -> int:
        """What one point takes while it is packed: its features, itself, and float64 temporaries."""
        widest = max(len(self.centre), *(leaf.metric.width for leaf in self.leaves))
        temporaries = 2 * widest + 3 * self.program.split + (0 if self.by_axis else 2 * widest + 6)
        return self.program.features * self.program.dtype.itemsize + 8 * temporaries

    @property
    def pair_cost(self) -> float:
        """The work for one pair, in 2-D float32 Gaussian pairs."""
        formula = self.program.formula
        steps = [formula.steps[i].operation for i in formula.needed([formula.value])]
        slow = sum(step in ("decay", "sqrt", "div", "log2", "tanh") for step in steps)
        functions = sum(metric.function is not None for metric in formula.metrics)
        per_function = 2000 if self.backend.name == "numpy" else 100
        cost = (self.program.features + 5 * slow + len(steps) / 2) / 8 + per_function * functions
        return cost * self.program.dtype.itemsize / 4

    def pack(self, points: Array) -> Array:
        """The features of a backend array of points."""
        backend, program = self.backend, self.program
        packed = backend.xp.empty((len(points), program.features), program.dtype)
        for index, leaf in enumerate(self.leaves):
            out = packed[:, program.offsets[index] : program.offsets[index + 1]]
            own, centre = points, self.centre
            for chart in filter(None, [leaf.chart, Turn(leaf.angle) if leaf.angle else None]):
                own, centre = chart.placed(backend.xp, own, centre), np.zeros(leaf.metric.width)
            if program.is_split(index):
                for axis, scale in enumerate(leaf.scale.tolist()):
                    self._split(own[:, axis], float(centre[axis]), scale, out[:, axis :: len(leaf.scale)])
            elif leaf.transform is not None:
                out[...] = backend.upload(leaf.transform(backend.to_host(points).astype(np.float64)))
            else:
                as_given = (
                    self.exact and own is points and leaf.metric.width < WIDE and (leaf.scale == 1).all()
                )
                centred = leaf.metric.kind in ("squared", "l1") and not as_given
                _pack(backend, own, centre * centred, leaf.scale, out)
        return packed

    def pack_axis(self, x: Array, axis: int) -> Array:
        """Each split metric's coarse and fine feature, (n, 2 * metrics), of coordinates along one axis."""
        out = self.backend.xp.empty((len(x), 2 * len(self.leaves)), self.program.dtype)
        for index, leaf in enumerate(self.leaves):
            self._split(x, float(self.centre[axis]), float(leaf.scale[axis]), out[:, 2 * index :])
        return out

    def _split(self, coordinates: Array, centre: float, scale: float, out: Array) -> None:
        x = coordinates.astype(np.float64)
        if self.program.dtype == np.float32:
            x -= centre
            x *= scale
            out[:, 0] = x
            out[:, 1] = x - out[:, 0]
        else:  # there is no wider type to centre in, so keep the whole product, in two parts
            head, scale_head = _leading_half(x), _leading_half(scale)
            out[:, 0] = head * scale_head
            out[:, 1] = (x - head) * scale + head * (scale - scale_head)
