"""A lattice, and scattering a problem's samples onto it."""

from __future__ import annotations

import itertools
import math
from typing import NamedTuple

import numpy as np

from gpukern import costs
from gpukern.backends.protocol import Array, RadialStencil, Stencil
from gpukern.engine.job import Job
from gpukern.engine.problem import Problem
from gpukern.engine.rows import Where, rows_of
from gpukern.methods.lattice.footprint import Footprint
from gpukern.sizes import pieces

#: The most chunks of samples that are added up in float32. More would drop each stencil's faint rim.
_FEW_CHUNKS = 8


class Lattice(NamedTuple):
    origin: np.ndarray
    step: np.ndarray
    shape: tuple[int, ...]
    #: Whether some points of those it was made for lie off it.
    partial: bool

    @classmethod
    def under(
        cls, box: np.ndarray, others: np.ndarray, footprint: Footprint, bandwidths: np.ndarray
    ) -> Lattice:
        """A lattice for the footprints of the points in ``box`` that are within reach of ``others``."""
        origin, shape, partial, width = [], [], False, footprint.stencil.width
        # In plain floats, which for two or three axes take a fraction of the time of arrays.
        for start, stop, first, last, h in zip(
            *box.tolist(), *others.tolist(), bandwidths.tolist(), strict=True
        ):
            low, high = (
                min(max(x, start), stop) for x in (first - footprint.reach * h, last + footprint.reach * h)
            )
            step = footprint.spacing * h
            origin.append(low - width // 2 * step)
            shape.append(int((high - low) / step) + width + 2)
            partial = partial or low > start or high < stop
        return cls(np.array(origin), footprint.spacing * bandwidths, tuple(shape), partial)

    @property
    def key(self) -> tuple[bytes, bytes, tuple[int, ...]]:
        return self.origin.tobytes(), self.step.tobytes(), self.shape

    def locate(self, job: Job, points: Where, part: slice, width: int) -> tuple[Array, Array | None]:
        """The lattice coordinates of the points whose footprint is on it, and which they are, unless all."""
        xp, points = job.backend.xp, rows_of(points).take(job.backend, part)
        positions = xp.empty(points.shape, np.float64)
        job.backend.pack(points, self.origin, 1 / self.step, positions)
        if not self.partial:
            return positions, None
        inside = True
        for axis, count in enumerate(self.shape):
            inside = (
                inside & (positions[:, axis] >= width // 2 - 1) & (positions[:, axis] < count - width // 2)
            )
        (kept,) = xp.nonzero(inside)
        return positions.take(kept, axis=0), kept


class Traffic(NamedTuple):
    """For plans: what it takes to move one point's sums to a lattice or from it."""

    seconds: float
    memory: int
    #: Points to handle at once: at least enough to outweigh a pass over the lattice.
    chunk: int

    @classmethod
    def of(cls, job: Job, lattice: Lattice, stencil: Stencil | RadialStencil, sums: int) -> Traffic:
        pace, dim, size = job.backend.pace, len(lattice.shape), job.dtype.itemsize
        each, points = float(sums), math.prod(lattice.shape)
        if isinstance(stencil, RadialStencil):
            each += costs.RADIAL_POINT
        elif dim == 3:
            each *= costs.VOLUME_POINT
        seconds = each * stencil.width**dim * size / 4 / pace.stencil_points
        seconds += (10 + 12 * dim + 3 * sums) / pace.elements
        seconds *= costs.UNCACHED_LATTICE if job.backend.on_host and dim < 3 and points > 1 << 18 else 1
        memory = 24 * dim + 16 + 3 * sums * size
        wished = max(job.scratch(4, 4) // memory, points // 2)
        most = min(wished, 6 * pace.tile_seconds / seconds, job.memory // (4 * job.threads) // memory)
        return cls(seconds, memory, max(int(most), 1))


class Scatter:
    """Each of some threads, the *owners*, scatters its share of the samples onto a lattice of its own."""

    def __init__(
        self, job: Job, problem: Problem, lattice: Lattice, stencil: Stencil | RadialStencil
    ) -> None:
        self.job, self.problem, self.lattice, self.stencil = job, problem, lattice, stencil
        width, count, size = problem.columns.width, len(problem.samples), job.dtype.itemsize
        each, elements = Traffic.of(job, lattice, stencil, width), width * math.prod(lattice.shape)
        work, passing = count * each.seconds, elements / job.backend.pace.elements
        worthwhile = min(math.sqrt(work / passing), work / 5e-4, job.memory // (2 * elements * (size + 8)))
        self._owners, self._chunk = max(int(min(job.threads, worthwhile)), 1), each.chunk
        chunks = math.ceil(count / each.chunk / self._owners)
        many = chunks > _FEW_CHUNKS
        self.seconds = work / self._owners + (10 + 2 * chunks) * costs.CALL
        self.seconds += passing * (chunks * (0.2 + 3 * many) + self._owners)
        self.memory = self._owners * (elements * (size + 8 * many) + min(each.chunk, count) * each.memory)

    def _located(self, part: slice) -> tuple[Array, Array | None]:
        job, problem, lattice, stencil = self.job, self.problem, self.lattice, self.stencil

        def locate() -> tuple[Array, Array | None]:
            positions, kept = lattice.locate(job, problem.samples, part, stencil.width)
            shape = problem.columns.width, *lattice.shape
            return job.backend.binned(stencil, positions, shape, job.dtype), kept

        key = "samples", job.backend.name, job.dtype, lattice.key, stencil.width, part.start, part.stop
        return problem.sites.keep(key, locate)

    def _spans(self) -> list[list[slice]]:
        """The chunks of samples of each owner."""
        count = len(self.problem.samples)
        spans = pieces(count, math.ceil(count / self._owners))
        return [pieces(span.stop, self._chunk, span.start) for span in spans]

    def prepare(self) -> None:
        """Locate the samples, for the sites to keep."""
        for part in itertools.chain(*self._spans()):
            self._located(part)

    def run(self, share: float) -> Array:
        """The lattice, (C, *shape). This is ``share`` of the job."""
        job, columns, backend = self.job, self.problem.columns, self.job.backend

        def own(parts: list[slice]) -> Array:
            lattice = backend.xp.zeros((columns.width, *self.lattice.shape), job.dtype)
            many = len(parts) > _FEW_CHUNKS
            total = backend.xp.zeros(lattice.shape, np.float64) if many else None
            for part in parts:
                positions, kept = self._located(part)
                if len(positions):
                    values = columns.take(backend, part, job.dtype)
                    values = values if kept is None else values.take(kept, axis=0)
                    backend.scatter(self.stencil, positions, values, lattice)
                    if total is not None:
                        total += lattice
                        lattice[...] = 0
                job.advance(share * (part.stop - part.start) / len(self.problem.samples))
            if total is not None:
                lattice[...] = total
            return lattice

        lattice, *others = job.map(own, self._spans())
        if others:
            flat = [array.reshape(-1) for array in (lattice, *others)]

            def add(part: slice) -> None:
                for other in flat[1:]:
                    flat[0][part] += other[part]

            job.map(add, pieces(lattice.size, max(-(-lattice.size // job.threads), 1 << 20)))
        return lattice
