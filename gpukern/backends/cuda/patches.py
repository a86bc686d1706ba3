"""Launching kriging's kernels."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from gpukern.backends import BackendUnavailable
from gpukern.backends.cuda import variants
from gpukern.backends.cuda.diagnosis import cannot_factor
from gpukern.backends.cuda.launcher import Launcher
from gpukern.backends.partition import Cover, Partition
from gpukern.backends.protocol import BLOCK, Array, Patches, Program

#: Float64 instructions for a point's walk of a partition, along each axis: some fifty boxes.
_WALK_INSTRUCTIONS = 500


def _factored(
    launcher: Launcher,
    program: Program,
    parameters: Array,
    patches: Patches,
    results: tuple[Array, Array],
    room: int,
    *,
    invert: bool = False,
    backwards: bool = False,
) -> Iterator[tuple[slice, Array]]:
    """Fill ``results``, the solved values and the pivots, for as many patches at a time as ``room`` bytes
    hold. Yields which they are and, if ``invert``, their L⁻¹, which the next batch overwrites."""
    if functions := [metric.function for metric in program.formula.metrics if metric.function is not None]:
        raise BackendUnavailable(f'the cuda backend {cannot_factor(functions)}: use backend="numba"')
    count, columns, size = patches.values.shape
    identity = size + columns
    pitch = -(-(identity + size * invert) // 4) * 4
    batch = min(max(room // (size * pitch * program.dtype.itemsize), 1), count)
    work = launcher.device.cupy.empty((batch, size, pitch), program.dtype)
    seconds = launcher.card.seconds(size**2 * (variants.pair_instructions(program) + pitch), program.dtype)
    for first in range(0, count, batch):
        some = slice(first, min(first + batch, count))
        launcher.run(
            variants.factor(program),
            some.stop - first,
            seconds,
            parameters,
            *(array[some] for array in patches),
            *map(np.int32, (size, columns, invert, backwards)),
            work,
            np.int64(pitch),
            *(array[some] for array in results),
        )
        yield some, work[:, :, identity:] if invert else None


def whiten(
    launcher: Launcher, program: Program, parameters: Array, patches: Patches, room: int
) -> tuple[Array, Array]:
    xp = launcher.device.cupy
    results = xp.empty_like(patches.values), xp.empty_like(patches.noise)
    for _ in _factored(launcher, program, parameters, patches, results, room):
        pass
    return results


def krige(
    launcher: Launcher,
    program: Program,
    parameters: Array,
    patches: Patches,
    rows: Array,
    offsets: Array,
    variance: bool,
    room: int,
) -> Array:
    xp, (_, columns, size) = launcher.device.cupy, patches.values.shape
    out = xp.empty((columns + variance, len(rows)), program.dtype)
    blocks = xp.zeros(len(offsets), np.int64)
    xp.cumsum((offsets[1:] - offsets[:-1] + (BLOCK - 1)) // BLOCK, out=blocks[1:])
    passes = max(-(-columns // variants.KRIGE_COLUMNS), -(-size // variants.KRIGE_SPAN) * variance)
    pair = passes * variants.pair_instructions(program) + columns + size * variance
    weights, _ = results = xp.empty_like(patches.values), xp.empty_like(patches.noise)
    for some, inverse in _factored(
        launcher, program, parameters, patches, results, room, invert=variance, backwards=True
    ):
        launcher.run(
            variants.krige(program, variance),
            len(rows) // BLOCK + some.stop - some.start,
            launcher.card.seconds(BLOCK * size * pair, program.dtype),
            parameters,
            patches.samples[some],
            weights[some],
            inverse,
            np.int64(inverse.strides[1] // inverse.itemsize if variance else 0),
            *map(np.int32, (some.stop - some.start, size, columns)),
            rows,
            offsets[some.start :],
            blocks[some.start :],
            out,
            np.int64(len(rows)),
        )
    return out


def cover(launcher: Launcher, boxes: Partition, points: Array) -> Cover:
    """It waits twice: for the number of pairs, and of boxes."""
    xp, (count, dim) = launcher.device.cupy, points.shape
    variant, offsets = variants.cover(dim), xp.zeros(count + 1, np.int64)
    seconds = launcher.card.seconds(variant["THREADS"] * dim * _WALK_INSTRUCTIONS, variant.dtype)
    given = variant, -(-count // variant["THREADS"]), seconds, *boxes, points, np.int64(count)
    launcher.run(*given, offsets, None, None, None)
    offsets = xp.cumsum(offsets)
    (box, point), weights = xp.empty((2, pairs := int(offsets[-1])), np.int64), xp.empty(pairs, np.float64)
    launcher.run(*given, offsets, box, point, weights)
    order = xp.argsort(box, kind="stable")
    bounds = xp.searchsorted(box[order], xp.arange(len(boxes.children) + 1, dtype=np.int64))
    counts = bounds[1:] - bounds[:-1]
    met = xp.flatnonzero(counts)
    return Cover(met, counts[met], point[order], weights[order])


def first_distinct(launcher: Launcher, candidates: Array, count: int) -> Array:
    (rows, width), variant = candidates.shape, variants.distinct()
    out = launcher.device.cupy.empty((rows, count), np.int64)
    blocks = -(-rows // variant["THREADS"])
    seconds = launcher.card.seconds(variant["THREADS"] * width * count * 2, variant.dtype)
    launcher.run(variant, blocks, seconds, candidates, np.int64(rows), np.int32(width), np.int32(count), out)
    return out


def totals(launcher: Launcher, values: Array, starts: Array, least: bool) -> Array:
    out, variant = launcher.device.cupy.empty((len(starts), *values.shape[1:]), np.float64), variants.totals()
    given = values, np.int64(len(values)), np.int32(values[0].size), starts, np.int64(len(starts))
    launcher.run(variant, -(-out.size // variant["THREADS"]), 0, *given, np.int32(least), out)
    return out
