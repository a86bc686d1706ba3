"""Launching `whiten` and `krige`."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from gpukern.backends import BackendUnavailable
from gpukern.backends.cuda import variants
from gpukern.backends.cuda.launcher import Launcher
from gpukern.backends.protocol import BLOCK, Array, Patches, Program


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
    if names := [m.function.__name__ for m in program.formula.metrics if m.function is not None]:
        raise BackendUnavailable(
            f'the cuda backend cannot krige with the custom kernel {", ".join(names)}: use backend="numba"'
        )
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
    offsets: np.ndarray,
    variance: bool,
    upload: Callable[[np.ndarray], Array],
    room: int,
) -> Array:
    xp, (_, columns, size) = launcher.device.cupy, patches.values.shape
    out = xp.empty((columns + variance, len(rows)), program.dtype)
    blocks = np.concatenate([[0], np.cumsum(-(-np.diff(offsets) // BLOCK))])
    table = upload(np.stack([offsets, blocks], dtype=np.int64))
    passes = max(-(-columns // variants.KRIGE_COLUMNS), -(-size // variants.KRIGE_SPAN) * variance)
    pair = passes * variants.pair_instructions(program) + columns + size * variance
    weights, _ = results = xp.empty_like(patches.values), xp.empty_like(patches.noise)
    for some, inverse in _factored(
        launcher, program, parameters, patches, results, room, invert=variance, backwards=True
    ):
        launcher.run(
            variants.krige(program, variance),
            int(blocks[some.stop] - blocks[some.start]),
            launcher.card.seconds(BLOCK * size * pair, program.dtype),
            parameters,
            patches.samples[some],
            weights[some],
            inverse,
            np.int64(inverse.strides[1] // inverse.itemsize if variance else 0),
            *map(np.int32, (some.stop - some.start, size, columns)),
            rows,
            table[0, some.start :],
            table[1, some.start :],
            out,
            np.int64(len(rows)),
        )
    return out
