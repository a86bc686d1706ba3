"""The NumPy backend: always available, and the plainest statement of each primitive."""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from gpukern import costs
from gpukern.backends.protocol import (
    BLOCK,
    WIDE,
    Backend,
    Pace,
    Partial,
    Patches,
    Program,
    RadialStencil,
    Status,
    Stencil,
    Taps,
    moment_count,
    no_shift,
)
from gpukern.backends.tree import Runs

#: Pairs in one temporary, so that a few of them stay in a core's own cache.
_PAIRS = 1 << 16
#: Terms summed in the working type before the sum moves to float64.
_TERMS = 1024
#: Nodes that are carried by one full matrix.
_NODES = 96


def _decay(x: np.ndarray) -> np.ndarray:
    scaled = x * -math.log(2)  # NumPy's exp is vectorised on more CPUs than its exp2
    return np.exp(scaled, out=scaled)


OPERATIONS: dict[str, Callable[..., Any]] = {
    "constant": float,
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "min": np.minimum,
    "max": np.maximum,
    "sqrt": np.sqrt,
    "log2": np.log2,
    "tanh": np.tanh,
    "decay": _decay,
}


class _Tile:
    """The pairs of some rows and some samples."""

    def __init__(self, program: Program, parameters: np.ndarray, rows: np.ndarray, samples: np.ndarray):
        self.program, self.parameters, self.rows, self.samples = program, parameters, rows, samples

    def render(self, *outputs: Any) -> list[Any]:
        sources: dict[str, Any] = {"metric": self.metric, "parameter": self.parameters.__getitem__}
        with np.errstate(under="ignore"):
            return self.program.formula.render(outputs, OPERATIONS | sources)

    def offset(self, index: int, axis: int) -> np.ndarray:
        """sample - row along one axis of a metric."""
        coarse = self.program.offsets[index] + axis
        offset = np.ascontiguousarray(self.samples[:, coarse]) - self.rows[:, coarse, None]
        if self.program.is_split(index):
            fine = coarse + self.program.formula.metrics[index].width
            offset += np.ascontiguousarray(self.samples[:, fine]) - self.rows[:, fine, None]
        return offset

    def metric(self, index: int) -> np.ndarray:
        metric = self.program.formula.metrics[index]
        features = slice(*self.program.offsets[index : index + 2])
        x, y = self.rows[:, features], self.samples[:, features]
        if metric.function is not None:
            arguments = self.parameters[list(metric.arguments)]
            return np.array([[metric.function(a, b, *arguments) for b in y] for a in x], dtype=x.dtype)
        if metric.kind == "dot":
            return x @ y.T
        if metric.kind == "squared" and metric.width >= WIDE and not self.program.split:
            return self._expanded(x, y)
        fold = np.square if metric.kind == "squared" else np.abs
        for axis in range(metric.width):
            term = self.offset(index, axis)
            fold(term, out=term)
            if axis == 0:
                total = term if metric.width < WIDE else term.astype(np.float64)
            else:
                total += term
        return total.astype(x.dtype, copy=False)

    def _expanded(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        norms = np.square(x).sum(axis=1)[:, None] + np.square(y).sum(axis=1)
        squared = norms - 2 * (x @ y.T)
        i, j = np.nonzero(squared < norms * np.clip(norms / 16, *self.program.closeness))
        for part in _pieces(len(i), max(1, squared.size // x.shape[1])):
            squared[i[part], j[part]] = np.square(x[i[part]] - y[j[part]]).sum(axis=1)
        return squared

    def contract(self, weights: np.ndarray, values: np.ndarray, moments: bool) -> np.ndarray:
        """The sums of this tile, (sums, rows)."""
        sums = [weights @ values]
        if moments:
            offsets = [self.offset(0, a) for a in range(self.program.formula.metrics[0].width)]
            first = [weights * offset for offset in offsets]
            sums += [term @ values for term in first]
            pairs = itertools.combinations_with_replacement(range(len(offsets)), 2)
            sums += [(first[a] * offsets[b]) @ values[:, :1] for a, b in pairs]
        return np.hstack(sums).T


def _pieces(count: int, size: int) -> Iterator[slice]:
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


def _visits(
    program: Program, rows: int, samples: int, runs: Runs | None, budget: int
) -> Iterator[tuple[slice, Any]]:
    """Each tile's rows, and its samples as a slice or as indices."""
    pairs = max(min(_PAIRS, budget // (4 * 8 * (len(program.formula.steps) + 4))), BLOCK)
    width = min(
        samples, _TERMS if program.features < WIDE else math.isqrt(pairs), pairs // (BLOCK if runs else 1)
    )
    height = pairs // width
    if runs is None:
        yield from itertools.product(_pieces(rows, height), _pieces(samples, width))
        return
    for block, part in enumerate(_pieces(rows, BLOCK)):
        indices = runs.part(slice(block, block + 1)).indices()
        yield from ((part, indices[piece]) for piece in _pieces(len(indices), width))


def _cells(
    stencil: Stencil | RadialStencil, positions: np.ndarray, lattice: np.ndarray, budget: int
) -> Iterator[tuple[tuple[slice, ...], Iterator[tuple[np.ndarray, list[np.ndarray]]]]]:
    """For each cell of nearby positions: the part of the lattice that they touch, and small groups of
    their indices with their weights on that part along each axis, (positions, lattice points). For a
    radial stencil those are the squares that add up to r²."""
    first = np.floor(positions).astype(np.int64) - (stencil.width // 2 - 1)
    each = (2 * stencil.width) ** (positions.shape[1] - isinstance(stencil, Stencil))
    size = min(_TERMS, max(16 if isinstance(stencil, Stencil) else 1, min(4 * _PAIRS, budget // 256) // each))

    def groups(cell: np.ndarray, spans: list[slice]) -> Iterator[tuple[np.ndarray, list[np.ndarray]]]:
        for piece in _pieces(len(cell), size):
            group = cell[piece]
            factors: list[np.ndarray] = []
            for span, start, u in zip(spans, first[group].T[..., None], positions[group].T, strict=True):
                z = np.arange(span.start, span.stop)
                inside = (z >= start) & (z < start + stencil.width)
                squares = np.where(inside, z - u[:, None], np.inf) ** 2
                factors.append(
                    np.exp2(-stencil.rate * squares)
                    if isinstance(stencil, Stencil)
                    else squares * stencil.scales[len(factors)] ** 2
                )
            yield group, factors

    keys = np.ravel_multi_index(tuple((first // stencil.width).T), lattice.shape[1:])
    order = np.argsort(keys, kind="stable")
    for cell in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1):
        spans = [slice(start.min(), start.max() + stencil.width) for start in first[cell].T]
        yield (slice(None), *spans), groups(cell, spans)


def _radial_weights(stencil: RadialStencil, squares: list[np.ndarray]) -> np.ndarray:
    """(positions, lattice points of all axes)."""
    total = functools.reduce(lambda a, b: (a[:, :, None] + b[:, None]).reshape(len(a), -1), squares)
    weights, inside = np.zeros_like(total), total < 1
    r = np.sqrt(total[inside])
    weights[inside] = (1 - r) * np.polyval(stencil.polynomial[::-1], 2 * r - 1)
    if stencil.power:
        r, (whole, fraction) = np.maximum(r, stencil.least), divmod(stencil.power, 1)
        weights[inside] = (weights[inside] + (r**-fraction - 1)) / r**whole
    return weights


def _cholesky(covariance: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """The factor that `Patches` describes. LAPACK's is the same unless rounding has eaten into a pivot."""
    with contextlib.suppress(np.linalg.LinAlgError):
        factor = np.linalg.cholesky(covariance + np.diag(noise))
        if (np.square(factor.diagonal()) >= noise * (1 - 1e-9)).all():
            return factor
    factor = np.zeros_like(covariance)
    for j in range(len(noise)):
        left = covariance[j:, j] - factor[j:, :j] @ factor[j, :j]
        factor[j, j] = math.sqrt(max(left[0], 0) + noise[j])
        factor[j + 1 :, j] = left[1:] / factor[j, j]
    return factor


def _solve(factor: np.ndarray, right: np.ndarray, transposed: bool = False) -> np.ndarray:
    from scipy.linalg import solve_triangular  # slow to import, and only patches need it

    return solve_triangular(factor, right, trans=int(transposed), lower=True, check_finite=False)


class NumpyBackend(Backend):
    name = "numpy"

    def __init__(self) -> None:
        speeds = costs.NUMPY_PAIRS, costs.NUMPY_PRODUCTS, costs.NUMPY_STENCIL_POINTS, costs.NUMPY_ELEMENTS
        self.pace = Pace(*speeds, tile_seconds=0.05, tile_bytes=1 << 20)

    def fill(
        self, program: Program, parameters: np.ndarray, rows: np.ndarray, samples: np.ndarray, out: np.ndarray
    ) -> None:
        for i, j in _visits(program, len(rows), len(samples), None, self.budget):
            (out[i, j],) = _Tile(program, parameters, rows[i], samples[j]).render(program.formula.value)

    def reduce(
        self,
        program: Program,
        parameters: np.ndarray,
        rows: np.ndarray,
        samples: np.ndarray,
        values: np.ndarray,
        *,
        shifted: bool = False,
        moments: bool = False,
        labels: tuple[np.ndarray, np.ndarray] | None = None,
        runs: Runs | None = None,
        line: int = 0,
    ) -> Partial:
        formula, columns = program.formula, values.shape[1]
        sums = np.zeros((moment_count(formula.metrics[0].width, columns) if moments else columns, len(rows)))
        shift = np.full(len(rows), no_shift(program.dtype), program.dtype)
        for i, j in _visits(program, len(rows), len(samples), runs, self.budget):
            tile = _Tile(program, parameters, rows[i], samples[j])
            left_out = None if labels is None else labels[0][i, None] == labels[1][j]
            if shifted:
                depth, factor = tile.render(formula.depth, formula.factor)
                if left_out is not None:
                    depth[left_out] = no_shift(program.dtype)
                least = np.minimum(shift[i], depth.min(axis=1))
                with np.errstate(under="ignore"):
                    sums[:, i] *= _decay(shift[i].astype(np.float64) - least)
                    weights = _decay(depth - least[:, None]) * factor
                shift[i] = least
            else:
                (weights,) = tile.render(formula.value)
            if left_out is not None:
                weights[left_out] = 0
            sums[:, i] += tile.contract(weights, values[j], moments)
        return Partial(sums.astype(program.dtype, copy=False), shift if shifted else None)

    def matmul(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return a @ b

    def carry(
        self, lattice: np.ndarray, taps: Taps, out: np.ndarray | None = None, *, add: bool = False
    ) -> np.ndarray:
        (outer, length, inner), (constant, linear, square) = lattice.shape, taps.polynomial
        positions = (taps.coordinates() - taps.origin) / taps.step - taps.first
        out = np.empty((outer, len(positions), inner), lattice.dtype) if out is None else out
        for nodes in _pieces(len(positions), _NODES):
            x = positions[nodes, None]
            start = max(math.ceil(x[0, 0] - taps.radius), 0)
            stop = max(min(math.floor(x[-1, 0] + taps.radius) + 1, length), start)
            u = np.arange(start, stop) - x
            # Zeros, and not merely small numbers, outside the band: denormals are slow on many CPUs.
            inside = np.abs(u) <= taps.radius
            u *= inside
            weights = _decay(taps.rate * u * u) * inside * (constant + u * (linear + u * square))
            weights, reached = weights.astype(lattice.dtype), lattice[:, start:stop]
            found = (reached[..., 0] @ weights.T)[..., None] if inner == 1 else weights @ reached
            out[:, nodes] = out[:, nodes] + found if add else found
        return out

    def scatter(
        self, stencil: Stencil | RadialStencil, positions: np.ndarray, values: np.ndarray, lattice: np.ndarray
    ) -> None:
        for window, groups in _cells(stencil, positions, lattice, self.budget):
            total = np.zeros(lattice[window].shape)
            for group, factors in groups:
                left = values[group]
                if isinstance(stencil, RadialStencil):
                    factors = [_radial_weights(stencil, factors)]
                for factor in factors[:-1]:
                    left = (left[:, :, None] * factor[:, None, :]).reshape(len(group), -1)
                total += (left.T @ factors[-1]).reshape(total.shape)
            lattice[window] += total

    def gather(self, stencil: Stencil, positions: np.ndarray, lattice: np.ndarray) -> np.ndarray:
        sums = np.empty((len(lattice), len(positions)), lattice.dtype)
        for window, groups in _cells(stencil, positions, lattice, self.budget):
            for group, factors in groups:
                part = lattice[window] @ factors[-1].T
                for factor in reversed(factors[:-1]):
                    part = (part * factor.T).sum(axis=-2)
                sums[:, group] = part
        return sums

    def _factor(
        self, program: Program, parameters: np.ndarray, patches: Patches, patch: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Which of a patch's samples are not padding, their factor, and their whitened values (m, C)."""
        real = np.flatnonzero(np.isfinite(patches.noise[patch]))
        samples, covariance = patches.samples[patch, real], np.empty((len(real), len(real)))
        if len(real):
            self.fill(program, parameters, samples, samples, covariance)
        factor = _cholesky(covariance, patches.noise[patch, real])
        return real, factor, _solve(factor, patches.values[patch].T[real])

    def whiten(
        self, program: Program, parameters: np.ndarray, patches: Patches
    ) -> tuple[np.ndarray, np.ndarray]:
        whitened, pivots = np.zeros_like(patches.values), np.full_like(patches.noise, np.inf)
        for patch in range(len(pivots)):
            real, factor, solved = self._factor(program, parameters, patches, patch)
            whitened[patch, :, real], pivots[patch, real] = solved, np.square(factor.diagonal())
        return whitened, pivots

    def krige(
        self,
        program: Program,
        parameters: np.ndarray,
        patches: Patches,
        rows: np.ndarray,
        offsets: np.ndarray,
        *,
        variance: bool = False,
    ) -> np.ndarray:
        columns = patches.values.shape[1]
        out = np.zeros((columns + variance, len(rows)))
        for patch in np.flatnonzero((np.diff(offsets) > 0) & np.isfinite(patches.noise).any(axis=1)).tolist():
            real, factor, whitened = self._factor(program, parameters, patches, patch)
            weights, own = _solve(factor, whitened, transposed=True), slice(*offsets[patch : patch + 2])
            for part in _pieces(own.stop - own.start, _PAIRS // len(real)):
                some, results = rows[own][part], out[:, own][:, part]
                covariances = np.empty((len(some), len(real)))
                self.fill(program, parameters, some, patches.samples[patch, real], covariances)
                results[:columns] = (covariances @ weights).T
                if variance:
                    results[columns] = np.square(_solve(factor, covariances.T)).sum(axis=0)
        return out


def status() -> Status:
    return Status("numpy", True, f"NumPy {np.__version__}")


def start(device_arrays: Sequence[Any]) -> Backend:
    return NumpyBackend()
