"""Points as a kernel's formula wants them: centred, scaled and in the working type."""

from __future__ import annotations

import functools
import math
from collections.abc import Hashable
from typing import Any

import numpy as np

from gpukern.backends.protocol import WIDE, Array, Backend, Program
from gpukern.kernels.base import Kernel
from gpukern.kernels.formula import Tracer


def _leading_half(x: Any) -> Any:
    """x with its last 27 bits cleared (Veltkamp), so that a product of two such numbers is exact."""
    spread = x * (2.0**27 + 1)
    return spread - (spread - x)


class Embedding:
    """A traced kernel, and the map from points to the features that its program reads.

    ``exact`` says that the points fit the working type as they are, so that plain differences of them
    are better left uncentred.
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
    ) -> None:
        tracer = Tracer(centre[None])
        self.backend, self.centre, self.exact = backend, centre, exact
        self.program = Program(tracer.formula(kernel.to_formula(tracer)), dtype, split)
        self.parameters = np.array(tracer.parameters, dtype)
        self.leaves = tracer.leaves

    @functools.cached_property
    def key(self) -> Hashable:
        """Among one plan's embeddings, those with equal keys give equal features."""
        return (
            self.backend.name,
            self.program,
            self.centre.tobytes(),
            *((leaf.scale.tobytes(), leaf.angle) for leaf in self.leaves),
        )

    @property
    def point_bytes(self) -> int:
        """What one point takes while it is packed: its features, itself, and float64 temporaries."""
        widest = max(len(self.centre), *(leaf.metric.width for leaf in self.leaves))
        turning = len(self.centre) + 4 if any(leaf.angle for leaf in self.leaves) else 0
        temporaries = 2 * widest + 3 * self.program.split + turning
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
            own, centre = self._turned(points, leaf.angle)
            if program.is_split(index):
                for axis, scale in enumerate(leaf.scale.tolist()):
                    self._split(own[:, axis], float(centre[axis]), scale, out[:, axis :: len(leaf.scale)])
            elif leaf.transform is not None:
                out[...] = backend.upload(leaf.transform(backend.to_host(points).astype(np.float64)))
            else:
                as_given = self.exact and leaf.metric.width < WIDE and (leaf.scale == 1).all()
                centred = leaf.metric.kind in ("squared", "l1") and not as_given
                backend.pack(own, centre * centred, leaf.scale, out)
        return packed

    def _turned(self, points: Array, angle: float) -> tuple[Array, np.ndarray]:
        """The points along axes turned about the centre, and where the centre then is."""
        if not angle:
            return points, self.centre
        turned = self.backend.xp.empty(points.shape, np.float64)
        self.backend.pack(points, self.centre, np.ones(len(self.centre)), turned)
        x, y = turned[:, 0], turned[:, 1]
        cos, sin = math.cos(math.radians(angle)), math.sin(math.radians(angle))
        turned[:, 0], turned[:, 1] = x * cos + y * sin, y * cos - x * sin
        return turned, np.zeros(len(self.centre))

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
